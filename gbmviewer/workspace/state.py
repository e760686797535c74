"""The mutable, observable view state. It is modified on the GUI thread only."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from psygnal import Signal

from gbmviewer.core.errors import InputError
from gbmviewer.core.grid import Grid
from gbmviewer.core.mask import Mask
from gbmviewer.core.plane import Plane
from gbmviewer.core.roles import PREDICTION_ROLE, get_base_rank, get_image_role
from gbmviewer.core.visit import Drawings, Scan, View, Visit
from gbmviewer.workflows.preprocessing import get_stale_roles
from gbmviewer.workspace.comparison import Comparison
from gbmviewer.workspace.display import get_default_display
from gbmviewer.workspace.editor import RoiEditor
from gbmviewer.workspace.planes import Orientation, ViewFrame
from gbmviewer.workspace.runner import Runner
from gbmviewer.workspace.slicing import Layer

_OPERATION_CHANNEL = "operation"


class Workspace:
    loaded = Signal()
    """Another visit was loaded, or the visit was unloaded."""
    scans_changed = Signal()
    """An image was added, removed or replaced."""
    frame_changed = Signal()
    """The base image's grid changed, and with it the viewing planes."""
    display_changed = Signal()
    cursor_moved = Signal()
    drawings_changed = Signal()

    def __init__(self, runner: Runner) -> None:
        self.runner = runner
        self.editor = RoiEditor()
        self.comparison = Comparison()
        self.layers: list[Layer] = []
        """The base, then the overlays from the bottom up."""
        self.frame = ViewFrame(Grid((1, 1, 1), np.eye(4)))
        self.cursor_mm = np.zeros(3)
        self.drawings = Drawings()
        self.synthetic = False
        self.rois_hidden = False
        self.crosshair_hidden = False
        self.mrsi_grid_visible = False
        self.selected_role = ""
        self.orientation: Orientation = "axial"
        """The orientation of the active pane, which is the one last clicked."""
        self._stale_cache: tuple[object, set[str]] | None = None
        self.visit_name = ""
        self.source_paths: dict[str, Path] = {}
        """The file of each standalone image, by hash. They may name the patient, so they are not saved."""

    @property
    def base(self) -> Layer:
        return self.layers[0]

    @property
    def selected_layer(self) -> Layer:
        return self.get_layer(self.selected_role) or self.base

    @property
    def spectroscopy_scan(self) -> Scan | None:
        """An image on the MRSI grid: the raw spectra, or else a metabolite map."""
        maps = (layer.scan for layer in self.layers if get_image_role(layer.scan.role).kind == "spectroscopy")
        return raw.scan if (raw := self.get_layer("mrsi")) else next(maps, None)

    def get_layer(self, role: str) -> Layer | None:
        return next((layer for layer in self.layers if layer.scan.role == role), None)

    def get_plane(self, orientation: Orientation) -> Plane:
        return self.frame.get_plane(orientation, self.cursor_mm)

    def load(
        self, visit: Visit | None, synthetic: bool = False, is_visible: Callable[[Scan], bool] | None = None
    ) -> None:
        """Load `visit` with its saved view. `is_visible` selects overlays that have no saved settings."""
        self.runner.cancel(_OPERATION_CHANNEL)
        visit = visit or Visit("")
        displays = visit.view.displays if visit.view else {}
        saved_roles = list(displays)
        scans = sorted(
            visit.scans,
            key=lambda scan: (
                saved_roles.index(scan.role) if scan.role in saved_roles else len(saved_roles),
                get_base_rank(scan.role),
            ),
        )
        self.layers, self._stale_cache = [], None
        for scan in scans:
            display = displays.get(scan.role)
            if display is None or display.frame >= scan.stored.frame_count:
                visible = not self.layers or (is_visible or _choose_default_overlay(scans))(scan)
                display = replace(get_default_display(scan, base=not self.layers), visible=visible)
            self.layers.append(Layer(scan, display))
        self.visit_name, self.synthetic, self.drawings = visit.name, synthetic, visit.drawings
        self.rois_hidden, self.selected_role, self.source_paths = False, "", {}
        if self.layers:
            self.frame = ViewFrame.from_grid(self.base.scan.grid)
            self.orientation = self.frame.native_orientation
            tumour = visit.mask("enhancing") or visit.mask("region")
            start_mm = tumour.centre_mm() if tumour else self.frame.grid.centre_mm
            self.cursor_mm = self.frame.snap_to_voxel(
                np.array(visit.view.cursor_mm) if visit.view else start_mm
            )
        self.comparison.clear()
        self.editor.reset_rois(visit.rois)
        self.loaded.emit()

    def get_snapshot(self) -> Visit:
        """Return the visit with its view and committed ROIs, as an immutable value."""
        displays = {layer.scan.role: layer.display for layer in self.layers}
        view = View(tuple(self.cursor_mm.tolist()), displays) if self.layers else None
        scans = tuple(layer.scan for layer in self.layers)
        return Visit(self.visit_name, scans, self.editor.committed_rois, view, self.drawings)

    def get_stale_roles(self) -> set[str]:
        """Return the roles of the computed images that are stale. This is cached, since each paint asks."""
        visit = self.get_snapshot()
        if self._stale_cache is None or self._stale_cache[0] != (visit.scans, visit.rois):
            self._stale_cache = (visit.scans, visit.rois), get_stale_roles(visit)
        return self._stale_cache[1]

    def move_cursor(self, point_mm: np.ndarray) -> None:
        snapped = self.frame.snap_to_voxel(point_mm)
        if not np.allclose(snapped, self.cursor_mm):
            self.cursor_mm = snapped
            self.cursor_moved.emit()

    def step_slice(self, orientation: Orientation, steps: int) -> None:
        plane = self.get_plane(orientation)
        self.move_cursor(self.cursor_mm + steps * plane.thickness_mm * plane.normal)

    def select_layer(self, role: str) -> None:
        self.selected_role = role
        self.display_changed.emit()

    def set_display(self, role: str, **settings: Any) -> None:
        self.layers = [
            Layer(layer.scan, replace(layer.display, **settings)) if layer.scan.role == role else layer
            for layer in self.layers
        ]
        self.display_changed.emit()

    def reset_window(self) -> None:
        layer = self.selected_layer
        default = get_default_display(layer.scan, base=layer is self.base)
        self.set_display(layer.scan.role, low=default.low, high=default.high)

    def set_rois_hidden(self, hidden: bool) -> None:
        self.rois_hidden = hidden
        self.display_changed.emit()

    def set_crosshair_hidden(self, hidden: bool) -> None:
        self.crosshair_hidden = hidden
        self.display_changed.emit()

    def set_mrsi_grid_visible(self, is_visible: bool) -> None:
        self.mrsi_grid_visible = is_visible
        self.display_changed.emit()

    def cycle_overlay(self, steps: int) -> None:
        """Show only the overlay at `steps` from the current one. The cycle includes no overlay."""
        top_index = max(
            (index for index, layer in enumerate(self.layers) if layer.display.visible), default=0
        )
        self.isolate_overlay(self.layers[(top_index + steps) % len(self.layers)].scan.role)

    def isolate_overlay(self, role: str) -> None:
        """Show and select the overlay `role`, and hide the others."""
        self.layers = [
            Layer(layer.scan, replace(layer.display, visible=layer is self.base or layer.scan.role == role))
            for layer in self.layers
        ]
        self.select_layer(role)

    def put_scan(self, scan: Scan) -> None:
        """Add an image as the top layer, replacing any with the same role."""
        others = [layer for layer in self.layers if layer.scan.role != scan.role]
        self.selected_role = scan.role
        self._set_layers([*others, Layer(scan, get_default_display(scan, base=False))])

    def update_scans(self, scans: Sequence[Scan]) -> None:
        """Replace images by role. Re-registered ones keep their display settings; new ones are hidden."""
        layers = {layer.scan.role: layer for layer in self.layers}
        for scan in scans:
            previous = layers.get(scan.role)
            default = replace(
                get_default_display(scan, base=previous is self.base),
                visible=bool(previous and previous.display.visible),
            )
            layers[scan.role] = Layer(
                scan, previous.display if previous and previous.scan.stored is scan.stored else default
            )
        self._set_layers(list(layers.values()))

    def remove_scan(self, role: str) -> None:
        if len(self.layers) == 1:
            raise InputError("A visit needs at least one image. Add another before removing this one.")
        self._set_layers([layer for layer in self.layers if layer.scan.role != role])

    def change_scan(self, role: str, scan: Scan) -> None:
        """Replace the image `role` by `scan`, which is the same image with another role or unit."""
        if scan.role != role and self.get_layer(scan.role):
            raise InputError(f"This visit already has a {scan.title}. Change that image's role first.")
        self.selected_role = scan.role
        self._set_layers(
            [
                Layer(scan, get_default_display(scan, base=layer is self.base))
                if layer.scan.role == role
                else layer
                for layer in self.layers
            ]
        )

    def set_base(self, role: str) -> None:
        self._set_layers(sorted(self.layers, key=lambda layer: layer.scan.role != role))

    def set_drawings(self, drawings: Drawings) -> None:
        self.drawings = drawings
        self.drawings_changed.emit()

    def get_slice_axis(self, grid: Grid) -> int:
        """Return the axis of `grid` that is closest to the active pane's normal."""
        return int(
            np.argmax(np.abs(self.get_plane(self.orientation).normal @ grid.affine[:3, :3]) / grid.spacing_mm)
        )

    def start_mask_operation(
        self, operation: Callable[[Mask], Mask], on_result: Callable[[Mask], None] | None = None
    ) -> None:
        """Run `operation` on the active ROI in a job. The result replaces it, or goes to `on_result`."""
        roi = self.editor.active
        if roi is None or not roi.mask:
            raise InputError("The selected label is empty. Draw it first.")

        def apply_result(mask: Mask) -> None:
            current = self.editor.find_roi(roi.key)
            if current is None or current.mask is not roi.mask:
                raise InputError(
                    f"{roi.name} changed during the operation, which was not applied. Try again."
                )
            if on_result:
                on_result(mask)
            elif mask.hash == roi.mask.hash:
                raise InputError(f"The operation does not change {roi.name}.")
            else:
                self.editor.set_mask(roi.key, mask)

        self.runner.start(_OPERATION_CHANNEL, lambda progress: operation(roi.mask), apply_result)

    def _set_layers(self, layers: Sequence[Layer]) -> None:
        old_base, grid = self.base.scan.stored, self.base.scan.grid
        is_new_base = layers[0].scan.stored is not old_base
        self.layers = list(layers)
        if is_new_base:
            for index, layer in enumerate(layers):
                if index == 0 or layer.scan.stored is old_base:
                    display = get_default_display(layer.scan, base=index == 0)
                    self.layers[index] = Layer(layer.scan, replace(display, visible=index == 0))
        if is_new_base or not grid.matches(self.base.scan.grid):
            self.frame = ViewFrame.from_grid(self.base.scan.grid)
            self.cursor_mm = self.frame.snap_to_voxel(self.cursor_mm)
            self.frame_changed.emit()
        self.scans_changed.emit()


def _choose_default_overlay(scans: Sequence[Scan]) -> Callable[[Scan], bool]:
    """Select the prediction, or else one metabolite map: several overlays would obscure the anatomy."""
    roles = [scan.role for scan in scans]
    metabolite_roles = [role for role in roles if get_image_role(role).kind == "spectroscopy"]
    default_role = next((role for role in (PREDICTION_ROLE, "cni", *metabolite_roles) if role in roles), None)
    return lambda scan: scan.role == default_role
