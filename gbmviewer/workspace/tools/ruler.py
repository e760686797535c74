"""The tool for rulers, and for computing, displaying and adjusting lesion diameters."""

import math
from dataclasses import replace

import numpy as np
from psygnal import Signal

from gbmviewer.core.mask import Mask
from gbmviewer.core.plane import Plane
from gbmviewer.core.visit import Diameters, Drawings, Segment, create_segment
from gbmviewer.workflows.lesions import Lesion, measure_lesions
from gbmviewer.workspace.state import Workspace
from gbmviewer.workspace.tools.tool import HIT_RADIUS_PIXELS, RULER_COLOUR, Pointer, Polyline, Tool

_CHANNEL = "measure"
_MAX_LESION_COUNT = 20
_MIN_LESION_ML = 0.01


class RulerTool(Tool):
    lesions_changed = Signal()

    title = "Ruler"
    hint = "Drag to measure. Drag the end of a ruler or diameter to adjust it; right-click to remove it."
    uses_secondary_button = True

    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        self._computed_lesions: list[Lesion] = []
        self.small_lesions: list[Lesion] = []
        """Components too small or numerous for their diameters to be displayed."""
        self._measured_mask: Mask | None = None
        self._is_measuring = False
        self._dragged_handle: tuple[int | Lesion, int] | None = None
        """The dragged ruler's index or lesion, and the endpoint's index."""
        self._drawings_at_press = Drawings()
        workspace.editor.changed.connect(self._update_lesions)

    @property
    def lesions(self) -> list[Lesion]:
        """The largest connected components of the active ROI, with manually adjusted diameters applied."""
        manual_diameters = self.workspace.drawings.diameters
        return [
            Lesion(lesion.mask, manual_diameters[lesion.mask.hash], True)
            if lesion.mask.hash in manual_diameters
            else lesion
            for lesion in self._computed_lesions
        ]

    def set_measuring(self, is_enabled: bool) -> None:
        """Enable or disable the computation and display of diameters."""
        self._is_measuring = is_enabled
        self._update_lesions()

    def _update_lesions(self) -> None:
        editor = self.workspace.editor
        is_committed = editor.rois is editor.committed_rois
        mask = editor.active.mask if editor.active and self._is_measuring and is_committed else None
        if mask is self._measured_mask:
            return
        self._measured_mask = mask
        self._set_lesions([])
        if mask:
            self.workspace.runner.start(
                _CHANNEL,
                lambda progress: measure_lesions(mask, None, progress),
                self._set_lesions,
                quiet=True,
            )
        else:
            self.workspace.runner.cancel(_CHANNEL)

    def _set_lesions(self, lesions: list[Lesion]) -> None:
        large_lesions = lesions[:1] + [
            lesion for lesion in lesions[1:_MAX_LESION_COUNT] if lesion.mask.volume_ml >= _MIN_LESION_ML
        ]
        self._computed_lesions, self.small_lesions = large_lesions, lesions[len(large_lesions) :]
        self.lesions_changed.emit()
        self.changed.emit()

    def _find_handle(self, pointer: Pointer) -> tuple[int | Lesion, int] | None:
        owners: list[tuple[int | Lesion, tuple[tuple[float, ...], ...]]] = [
            *enumerate(self.workspace.drawings.rulers),
            *(
                (lesion, (*lesion.diameters.longest, *lesion.diameters.perpendicular))
                for lesion in self.lesions
            ),
        ]
        candidates = [
            (math.dist(endpoint, pointer.point_mm), owner, end_index)
            for owner, endpoints in owners
            for end_index, endpoint in enumerate(endpoints)
            if pointer.is_near(endpoint) and pointer.plane.contains(endpoints)
        ]
        return min(candidates, key=lambda candidate: candidate[0])[1:] if candidates else None

    def press(self, pointer: Pointer) -> None:
        self._drawings_at_press = drawings = self.workspace.drawings
        handle = self._find_handle(pointer)
        if pointer.is_secondary:
            if handle:
                self._remove_measurement(handle[0])
        elif handle:
            self._dragged_handle = handle
        else:
            self._dragged_handle = len(drawings.rulers), 1
            rulers = (*drawings.rulers, create_segment(pointer.point_mm, pointer.point_mm))
            self.workspace.set_drawings(replace(drawings, rulers=rulers))

    def drag(self, pointer: Pointer) -> None:
        if self._dragged_handle is None:
            return
        (owner, end_index), drawings = self._dragged_handle, self.workspace.drawings
        if isinstance(owner, Lesion):
            adjusted = {owner.mask.hash: _adjust_diameters(owner.diameters, end_index, pointer)}
            self.workspace.set_drawings(replace(drawings, diameters=drawings.diameters | adjusted))
        else:
            rulers = list(drawings.rulers)
            rulers[owner] = _move_endpoint(rulers[owner], end_index, pointer)
            self.workspace.set_drawings(replace(drawings, rulers=tuple(rulers)))

    def release(self, pointer: Pointer) -> None:
        owner, self._dragged_handle = self._dragged_handle[0] if self._dragged_handle else None, None
        if (
            isinstance(owner, int)
            and math.dist(*self.workspace.drawings.rulers[owner]) < HIT_RADIUS_PIXELS * pointer.pixel_mm / 2
        ):
            self._remove_measurement(owner)

    def cancel(self) -> None:
        if self._dragged_handle:
            self._dragged_handle = None
            self.workspace.set_drawings(self._drawings_at_press)

    def _remove_measurement(self, owner: int | Lesion) -> None:
        drawings = self.workspace.drawings
        if isinstance(owner, Lesion):
            remaining = {key: value for key, value in drawings.diameters.items() if key != owner.mask.hash}
            self.workspace.set_drawings(replace(drawings, diameters=remaining))
        else:
            self.workspace.set_drawings(
                replace(drawings, rulers=drawings.rulers[:owner] + drawings.rulers[owner + 1 :])
            )

    def get_polylines(self, plane: Plane) -> list[Polyline]:
        diameters = [
            line
            for lesion in self.lesions
            for line in (lesion.diameters.longest, lesion.diameters.perpendicular)
        ]
        return [
            Polyline(np.array(line), RULER_COLOUR, f"{math.dist(*line):.1f} mm", handles=True)
            for line in (*self.workspace.drawings.rulers, *diameters)
            if plane.contains(line)
        ]


def _move_endpoint(line: Segment, end_index: int, pointer: Pointer) -> Segment:
    """Move endpoint `end_index` to the pointer, within its own slice even if another is displayed."""
    point = pointer.point_mm + pointer.plane.get_offset_mm(line[end_index]) * pointer.plane.normal
    return create_segment(line[0], point) if end_index else create_segment(point, line[1])


def _adjust_diameters(diameters: Diameters, end_index: int, pointer: Pointer) -> Diameters:
    """Move one of the four endpoints, keeping the two diameters perpendicular."""
    longest = _move_endpoint(diameters.longest, end_index, pointer) if end_index < 2 else diameters.longest
    perpendicular = np.array(
        diameters.perpendicular
        if end_index < 2
        else _move_endpoint(diameters.perpendicular, end_index - 2, pointer)
    )
    direction = np.subtract(longest[1], longest[0])
    if not direction.any():
        return diameters
    direction /= np.linalg.norm(direction)
    anchor = perpendicular.mean(axis=0) if end_index < 2 else perpendicular[end_index - 2]
    return Diameters(
        longest, create_segment(*(perpendicular - np.outer((perpendicular - anchor) @ direction, direction)))
    )
