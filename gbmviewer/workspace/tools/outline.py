"""Tools that use a closed outline, drawn freehand by dragging or as a polygon by clicking."""

import numpy as np

from gbmviewer.analysis.editing.shapes import clip_to_outline, rasterize_polygon
from gbmviewer.core.mask import Mask
from gbmviewer.core.plane import Plane
from gbmviewer.workspace.state import Workspace
from gbmviewer.workspace.tools.tool import ADD_COLOUR, REMOVE_COLOUR, Pointer, Polyline, Tool

_FREEHAND_STEP_PIXELS = 3
_GESTURE_HINT = "Drag around it, or click its corners and press Enter."


class _PolygonTool(Tool):
    edits_rois = uses_secondary_button = True

    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        self._first_pointer: Pointer | None = None
        self._vertices: list[np.ndarray] = []
        self._click_count = 0
        self._hover_pointer: Pointer | None = None

    def _apply_polygon(self, plane: Plane, vertices_mm: np.ndarray, inverted: bool) -> None:
        raise NotImplementedError

    def _is_erasing(self, inverted: bool) -> bool:
        return inverted

    def _is_start_slice(self, plane: Plane) -> bool:
        first_pointer = self._first_pointer
        return (
            first_pointer is not None
            and plane.normal @ first_pointer.plane.normal > 0.99
            and plane.contains(first_pointer.point_mm)
        )

    def press(self, pointer: Pointer) -> None:
        if not self._is_start_slice(pointer.plane):
            self._first_pointer, self._vertices, self._click_count = pointer, [], 0
        elif len(self._vertices) > 2 and pointer.is_near(self._vertices[0]):
            self.accept()
            return
        self._vertices.append(pointer.point_mm)
        self._click_count += 1
        self.hover(pointer)

    def drag(self, pointer: Pointer) -> None:
        if not self._is_start_slice(pointer.plane):
            return
        if np.linalg.norm(pointer.point_mm - self._vertices[-1]) >= _FREEHAND_STEP_PIXELS * pointer.pixel_mm:
            self._vertices.append(pointer.point_mm)
        self.hover(pointer)

    def release(self, pointer: Pointer) -> None:
        if self._click_count == 1 and len(self._vertices) > 3:
            self.accept()

    def hover(self, pointer: Pointer | None) -> None:
        self._hover_pointer = pointer
        if self._first_pointer:
            self.changed.emit()

    def double_click(self, pointer: Pointer) -> bool:
        is_closed = len(self._vertices) > 2
        self.accept()
        return is_closed

    def accept(self) -> None:
        first_pointer, vertices = self._first_pointer, np.array(self._vertices)
        self.cancel()
        if first_pointer and len(vertices) > 2:
            self.workspace.set_rois_hidden(False)
            self._apply_polygon(first_pointer.plane, vertices, self.inverted != first_pointer.is_secondary)

    def cancel(self) -> None:
        self._first_pointer, self._vertices, self._click_count = None, [], 0
        self.changed.emit()

    def get_polylines(self, plane: Plane) -> list[Polyline]:
        if self._first_pointer is None or not self._is_start_slice(plane):
            return []
        colour = (
            REMOVE_COLOUR
            if self._is_erasing(self.inverted != self._first_pointer.is_secondary)
            else ADD_COLOUR
        )
        hover_points = (
            [self._hover_pointer.point_mm]
            if self._hover_pointer and self._is_start_slice(self._hover_pointer.plane)
            else []
        )
        return [
            Polyline(np.array(self._vertices), colour, handles=self._click_count == len(self._vertices)),
            Polyline(np.array([self._vertices[-1], *hover_points, self._vertices[0]]), colour, dashed=True),
        ]


class OutlineTool(_PolygonTool):
    title = "Outline"
    hint = f"{_GESTURE_HINT} The right button does the opposite."

    def _apply_polygon(self, plane: Plane, vertices_mm: np.ndarray, inverted: bool) -> None:
        editor = self.workspace.editor
        mask = rasterize_polygon(editor.get_drawing_grid(self.workspace.base.scan.grid), plane, vertices_mm)
        (editor.erase_voxels if inverted else editor.add_voxels)(mask)


class ScissorsTool(_PolygonTool):
    title = "Scissors"
    hint = f"{_GESTURE_HINT} The cut goes through all slices."

    def _is_erasing(self, inverted: bool) -> bool:
        return not inverted

    def _apply_polygon(self, plane: Plane, vertices_mm: np.ndarray, inverted: bool) -> None:
        def cut_mask(mask: Mask) -> Mask:
            inside = clip_to_outline(mask, plane, vertices_mm)
            return inside if inverted else mask - inside

        self.workspace.start_mask_operation(cut_mask)
