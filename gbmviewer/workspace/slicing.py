"""A pane's content as pixels and line segments, shared by the window and exported figures."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from PIL import Image

from gbmviewer.core.grid import Box, Grid, get_box_start, get_box_stop
from gbmviewer.core.mask import Mask
from gbmviewer.core.plane import Plane
from gbmviewer.core.sampling import resample, resample_mask
from gbmviewer.core.visit import Display, Scan
from gbmviewer.workspace import patterns
from gbmviewer.workspace.display import apply_colormap, format_number
from gbmviewer.workspace.planes import Orientation, ViewFrame

FILL_OPACITY = 0.3
_MAX_PIXEL_MM = 1.0

Extent = tuple[float, float, float, float]
"""Left, right, bottom and top, in the plane's millimetres."""


@dataclass(frozen=True)
class Layer:
    """Compared by value, so that a pane's cached image stays valid when equal layers are recreated."""

    scan: Scan
    display: Display
    pattern: Literal["plain", "checkerboard", "edges"] = "plain"


def format_voxel_value(layer: Layer, point_mm: np.ndarray) -> str:
    """Format the layer's nearest voxel value at `point_mm`, with its unit if that is physical."""
    volume = layer.scan.volume.get_frame(layer.display.frame)
    value = volume.get_value_at(point_mm)
    unit = "" if np.isnan(value) or volume.unit in ("a.u.", "z-score", "score") else volume.unit
    if unit[:1].isdigit():
        unit = f"× {unit}"
    return f"{layer.scan.title} {format_number(value)} {unit}".rstrip()


@dataclass(frozen=True, eq=False)
class SliceImage:
    """`rgba` is (rows, columns, 4) uint8, with the bottom row first."""

    rgba: np.ndarray
    extent: Extent


@dataclass(frozen=True, eq=False)
class MaskSection:
    """A mask's cross-section: `inside` is (rows, columns); `edges` is (n, 2, 2) boundary segments."""

    inside: np.ndarray
    extent: Extent
    edges: np.ndarray


class Slicer:
    """Slices in one orientation, and caches the last slice so that only changes are recomputed."""

    def __init__(self, orientation: Orientation) -> None:
        self.orientation = orientation
        self._cache_key: tuple[ViewFrame, float, float, bool] | None = None
        self._plane: Plane
        self._raster: Grid
        self._values: dict[tuple[Scan, int, bool], np.ndarray] = {}
        self._cached_image: tuple[list[Layer], SliceImage] | None = None
        self._sections: dict[Mask, MaskSection | None] = {}

    def move_to(
        self, frame: ViewFrame, cursor_mm: np.ndarray, layers: Sequence[Layer], low_resolution: bool = False
    ) -> None:
        plane = frame.get_plane(self.orientation, cursor_mm)
        pixel_mm = min(_MAX_PIXEL_MM, *(float(layer.scan.stored.grid.spacing_mm.min()) for layer in layers))
        cache_key = (frame, round(plane.depth_mm, 4), pixel_mm, low_resolution)
        if cache_key != self._cache_key:
            self._cache_key, self._plane = cache_key, plane
            self._raster = frame.get_raster(self.orientation, cursor_mm, pixel_mm, low_resolution)
            self._values, self._cached_image, self._sections = {}, None, {}

    def render_layers(self, layers: Sequence[Layer]) -> SliceImage:
        """Composite the visible layers over black, each sampled from its own grid."""
        visible_layers = [layer for layer in layers if layer.display.visible]
        if self._cached_image is None or self._cached_image[0] != visible_layers:
            canvas = Image.new("RGBA", list(self._raster.shape[:2]), "black")
            sampled = {}
            for layer in visible_layers:
                key = (layer.scan, layer.display.frame, layer.display.smooth)
                if key not in self._values:
                    volume = layer.scan.volume.get_frame(layer.display.frame)
                    self._values[key] = resample(volume, self._raster, linear=layer.display.smooth)[:, :, 0].T
                sampled[key] = self._values[key]
                canvas = Image.alpha_composite(
                    canvas, Image.fromarray(self._colour_layer(sampled[key], layer))
                )
            self._values = sampled
            self._cached_image = (
                visible_layers,
                SliceImage(np.asarray(canvas), self._get_extent(self._raster.box)),
            )
        return self._cached_image[1]

    def get_sections(self, masks: Sequence[Mask]) -> list[MaskSection | None]:
        """Return each mask's cross-section, or None if the slice does not intersect it."""
        self._sections = {
            mask: self._sections[mask] if mask in self._sections else self._compute_section(mask)
            for mask in masks
        }
        return [self._sections[mask] for mask in masks]

    def _colour_layer(self, values: np.ndarray, layer: Layer) -> np.ndarray:
        rgba = apply_colormap(values, layer.display)
        if layer.pattern == "checkerboard":
            return patterns.apply_checkerboard(rgba, self._raster.spacing_mm)
        return patterns.detect_edges(rgba) if layer.pattern == "edges" else rgba

    def _compute_section(self, mask: Mask) -> MaskSection | None:
        slice_mask = resample_mask(mask, self._raster)
        if not slice_mask:
            return None
        inside, extent = slice_mask.voxels[:, :, 0], self._get_extent(slice_mask.box)
        edges = _trace_boundary(inside) * self._raster.spacing_mm[:2] + (extent[0], extent[2])
        return MaskSection(inside.T, extent, edges)

    def _get_extent(self, box: Box) -> Extent:
        corners = self._raster.to_world([get_box_start(box) - 0.5, get_box_stop(box) - 0.5])
        (left, bottom), (right, top) = self._plane.to_plane(corners).tolist()
        return left, right, bottom, top


def _trace_boundary(inside: np.ndarray) -> np.ndarray:
    """Return the boundary of a boolean (x, y) array as straight segments, in pixel coordinates."""
    segments = []
    for transpose in (False, True):
        crossings = np.diff(np.pad(inside.T if transpose else inside, 1), axis=0)
        endpoints = np.argwhere(np.diff(crossings, axis=1)).reshape(-1, 2, 2)
        segments.append(endpoints[:, :, ::-1] if transpose else endpoints)
    return np.concatenate(segments)
