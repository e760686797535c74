"""The 3D view's content: ROIs and the prediction inside a translucent brain, with the slices."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import count

import numpy as np

from gbmviewer.core.mask import Mask
from gbmviewer.core.roles import PREDICTION_ROLE
from gbmviewer.core.visit import Roi
from gbmviewer.workspace.display import get_colour_table, get_thresholded_mask, parse_rgb
from gbmviewer.workspace.planes import ORIENTATIONS, ViewFrame
from gbmviewer.workspace.scene.messages import Slice, Surface
from gbmviewer.workspace.slicing import Layer, Slicer

_BRAIN_RGB = (190, 200, 215)
_PART_IDS = count()


@dataclass(frozen=True, eq=False)
class SceneState:
    """An immutable snapshot of the workspace, for the rendering job."""

    layers: Sequence[Layer]
    rois: Sequence[Roi]
    frame: ViewFrame
    cursor_mm: np.ndarray
    show_slices: bool


class SceneContent:
    """Caches each scene part until its inputs change."""

    def __init__(self) -> None:
        self._slicers = [Slicer(orientation) for orientation in ORIENTATIONS]
        self._cache: dict[object, tuple[str, Surface | Slice]] = {}

    def get_parts(self, state: SceneState) -> dict[str, Surface | Slice | None]:
        factories = self._get_surface_factories(state) | (
            self._get_slice_factories(state) if state.show_slices else {}
        )
        self._cache = {
            cache_key: self._cache.get(cache_key) or (str(next(_PART_IDS)), factory())
            for cache_key, factory in factories.items()
        }
        return dict(self._cache.values())

    def _get_surface_factories(self, state: SceneState) -> dict[object, Callable[[], Surface | Slice]]:
        base = state.layers[0].scan
        brain = next((roi.mask for roi in state.rois if roi.role == "brain" and roi.mask), None)
        factories: dict[object, Callable[[], Surface | Slice]] = {
            (brain or base, "brain"): lambda: Surface(
                brain or _estimate_brain_mask(state.layers[0]), _BRAIN_RGB, 0.16, pickable=False
            )
        }
        for roi in state.rois:
            if roi.visible and roi.mask and roi.role != "brain":
                opacity = 0.3 if roi.role == "region" else 1.0
                factories[roi.mask, roi.colour, opacity] = partial(
                    Surface, roi.mask, parse_rgb(roi.colour), opacity
                )
        for layer in state.layers:
            if layer.scan.role == PREDICTION_ROLE and layer.display.visible:
                factories[layer.scan, layer.display.threshold, layer.display.colormap] = partial(
                    _make_prediction_surface, layer
                )
        return factories

    def _get_slice_factories(self, state: SceneState) -> dict[object, Callable[[], Surface | Slice]]:
        factories: dict[object, Callable[[], Surface | Slice]] = {}
        for slicer in self._slicers:
            slicer.move_to(state.frame, state.cursor_mm, state.layers)
            slice_image = slicer.render_layers(state.layers)
            left, right, bottom, top = slice_image.extent
            plane = state.frame.get_plane(slicer.orientation, state.cursor_mm)
            factories[slice_image] = partial(
                Slice, slice_image.rgba, plane.to_world([(left, bottom), (right, bottom), (left, top)])
            )
        return factories


def _estimate_brain_mask(base: Layer) -> Mask:
    from gbmviewer.analysis.tissue import estimate_brain_outline

    return estimate_brain_outline(base.scan.volume.get_frame(0))


def _make_prediction_surface(layer: Layer) -> Surface:
    mask = get_thresholded_mask(layer.scan, layer.display)
    return Surface(mask, tuple(get_colour_table(layer.display)[140].tolist()), 0.4)
