"""The brush and the eraser."""

from dataclasses import dataclass

import numpy as np

from gbmviewer.analysis.editing.shapes import rasterize_stroke
from gbmviewer.core.mask import Mask
from gbmviewer.core.plane import Plane
from gbmviewer.core.sampling import resample
from gbmviewer.workspace.state import Workspace
from gbmviewer.workspace.tools.tool import ADD_COLOUR, REMOVE_COLOUR, Pointer, Polyline, Tool

MIN_DIAMETER_MM, MAX_DIAMETER_MM = 0.5, 60.0

_UNIT_CIRCLE = np.array([(np.cos(angle), np.sin(angle)) for angle in np.linspace(0, 2 * np.pi, 49)])


@dataclass
class BrushSettings:
    """Shared by the brush and the eraser."""

    diameter_mm: float = 6.0
    is_spherical: bool = False
    limits: tuple[float, float] | None = None
    """If set, only voxels whose base image intensity is in this range are edited."""


class BrushTool(Tool):
    edits_rois = uses_secondary_button = True

    def __init__(self, workspace: Workspace, settings: BrushSettings, erases: bool) -> None:
        super().__init__(workspace)
        self.brush_settings, self._erases = settings, erases
        self.title = "Eraser" if erases else "Brush"
        self.hint = (
            f"Left {'erases, right paints' if erases else 'paints, right erases'}. − and + change the size."
        )
        self._previous_pointer: Pointer | None = None
        self._hover_pointer: Pointer | None = None

    def resize(self, steps: int) -> None:
        diameter_mm = self.brush_settings.diameter_mm
        new_diameter_mm = diameter_mm + steps * max(0.5, round(0.3 * diameter_mm) / 2)
        self.brush_settings.diameter_mm = float(np.clip(new_diameter_mm, MIN_DIAMETER_MM, MAX_DIAMETER_MM))
        self.changed.emit()

    def press(self, pointer: Pointer) -> None:
        self.workspace.set_rois_hidden(False)
        self.workspace.editor.begin()
        self._previous_pointer = pointer
        self.drag(pointer)

    def drag(self, pointer: Pointer) -> None:
        if self._previous_pointer is None:
            return
        editor, base = self.workspace.editor, self.workspace.base
        # If the slice changed during the stroke, do not join points of different slices.
        start = self._previous_pointer if pointer.plane.contains(self._previous_pointer.point_mm) else pointer
        grid = editor.get_drawing_grid(base.scan.grid)
        mask = rasterize_stroke(
            grid,
            pointer.plane,
            start.point_mm,
            pointer.point_mm,
            self.brush_settings.diameter_mm / 2,
            ball=self.brush_settings.is_spherical,
        )
        if mask and self.brush_settings.limits:
            values = resample(
                base.scan.volume.get_frame(base.display.frame), grid.crop(mask.box), linear=False
            )
            low, high = self.brush_settings.limits
            mask = Mask.of(grid, mask.voxels & (values >= low) & (values <= high), mask.box)
        (editor.erase_voxels if self._erases != pointer.is_secondary else editor.add_voxels)(mask)
        self._previous_pointer = pointer
        self.hover(pointer)

    def release(self, pointer: Pointer) -> None:
        if self._previous_pointer is not None:
            self._previous_pointer = None
            self.workspace.editor.commit()

    def hover(self, pointer: Pointer | None) -> None:
        self._hover_pointer = pointer
        self.changed.emit()

    def cancel(self) -> None:
        if self._previous_pointer is not None:
            self._previous_pointer = None
            self.workspace.editor.rollback()

    def get_polylines(self, plane: Plane) -> list[Polyline]:
        """Return the brush outline. A spherical brush has one in every plane that it intersects."""
        pointer, radius_mm = self._hover_pointer, self.brush_settings.diameter_mm / 2
        if pointer is None:
            return []
        if pointer.plane.normal @ plane.normal < 0.99:
            offset_mm = float(plane.get_offset_mm(pointer.point_mm))
            if not self.brush_settings.is_spherical or abs(offset_mm) >= radius_mm:
                return []
            radius_mm = np.sqrt(radius_mm**2 - offset_mm**2)
        circle = plane.to_world(plane.to_plane(pointer.point_mm) + radius_mm * _UNIT_CIRCLE)
        return [Polyline(circle, REMOVE_COLOUR if self._erases != pointer.is_secondary else ADD_COLOUR)]
