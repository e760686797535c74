"""The only code that modifies ROIs. It enforces locks, and records every change for undo."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from psygnal import Signal

from gbmviewer.core.errors import InputError
from gbmviewer.core.grid import Grid
from gbmviewer.core.mask import Mask
from gbmviewer.core.roles import TISSUE_ROLES
from gbmviewer.core.sampling import resample_mask
from gbmviewer.core.visit import Roi, RoiStatus, create_roi

MAX_UNDO_STEPS = 500


@dataclass(frozen=True)
class _Change:
    """One ROI's change in an undo step. `roi` has an empty mask; a status of None means nonexistent."""

    roi: Roi
    position: int
    toggled: Mask
    before: RoiStatus | None
    after: RoiStatus | None


class RoiEditor:
    changed = Signal()
    """Emitted on every change to the ROIs, including during a stroke."""
    committed = Signal()
    """Emitted when a change is complete and should be saved."""

    def __init__(self) -> None:
        self.rois: tuple[Roi, ...] = ()
        self._active_key = ""
        self._undo_stack: deque[list[_Change]] = deque(maxlen=MAX_UNDO_STEPS)
        self._redo_stack: list[list[_Change]] = []
        self._rois_at_begin: tuple[Roi, ...] | None = None

    def reset_rois(self, rois: Sequence[Roi]) -> None:
        self.rois, self._rois_at_begin = tuple(rois), None
        self._active_key = next((roi.key for roi in rois if roi.role == "enhancing"), "")
        self._undo_stack.clear()
        self._redo_stack.clear()
        self.changed.emit()

    @property
    def active(self) -> Roi | None:
        """The ROI that tools edit. If there is none, the first edit creates an enhancing tumour ROI."""
        return self.find_roi(self._active_key)

    @property
    def committed_rois(self) -> tuple[Roi, ...]:
        """The ROIs without the changes of an open transaction, such as a stroke in progress."""
        return self.rois if self._rois_at_begin is None else self._rois_at_begin

    @property
    def can_undo(self) -> bool:
        return bool(self._undo_stack)

    @property
    def can_redo(self) -> bool:
        return bool(self._redo_stack)

    def find_roi(self, key: str) -> Roi | None:
        return next((roi for roi in self.rois if roi.key == key), None)

    def require_active(self) -> Roi:
        if self.active is None:
            raise InputError("No label is selected. Select one in the Contour panel.")
        return self.active

    def select_roi(self, key: str) -> None:
        self._active_key = key
        self.changed.emit()

    def get_drawing_grid(self, base: Grid) -> Grid:
        """Return the active ROI's grid, or `base` if that ROI is empty or absent."""
        return self.active.mask.grid if self.active and self.active.mask else base

    def begin(self) -> None:
        """Open a transaction that lasts until `commit` or `rollback`, for example during a drag."""
        self._rois_at_begin = self.committed_rois

    def commit(self) -> None:
        before, self._rois_at_begin = self.committed_rois, None
        if changes := _compute_changes(before, self.rois):
            self._undo_stack.append(changes)
            self._redo_stack.clear()
        self._emit_committed()

    def rollback(self) -> None:
        self.rois, self._rois_at_begin = self.committed_rois, None
        self.changed.emit()

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Group changes into one undo step, or join the transaction that is already open."""
        if self._rois_at_begin is not None:
            yield
            self.changed.emit()
            return
        self.begin()
        try:
            yield
        except BaseException:
            self.rollback()
            raise
        self.commit()

    def add_voxels(self, mask: Mask) -> None:
        """Add voxels to the active ROI."""
        if not mask:
            return
        with self.transaction():
            roi = self.active or self._ensure_tumour_roi(mask.grid)
            self.set_mask(roi.key, roi.mask | resample_mask(mask, roi.mask.grid) if roi.mask else mask)

    def erase_voxels(self, mask: Mask) -> None:
        if roi := self.active:
            self.set_mask(roi.key, roi.mask - resample_mask(mask, roi.mask.grid))

    def set_mask(self, key: str, mask: Mask) -> None:
        """Replace an ROI's voxels. New voxels are removed from other tissue ROIs, unless those are locked."""
        roi = self._require_unlocked(key)
        if roi.mask:
            mask = resample_mask(mask, roi.mask.grid)
        old = resample_mask(roi.mask, mask.grid)
        tissue_rois = [
            other for other in self.rois if other.key != key and {roi.role, other.role} <= set(TISSUE_ROLES)
        ]
        for tissue_roi in tissue_rois:
            if tissue_roi.locked:
                mask -= resample_mask(tissue_roi.mask, mask.grid) - old
        with self.transaction():
            if mask ^ old:
                self._replace_roi(replace(roi, mask=mask, status="draft", visible=True))
            for tissue_roi in tissue_rois:
                if not tissue_roi.locked and (
                    overlap := tissue_roi.mask & resample_mask(mask - old, tissue_roi.mask.grid)
                ):
                    self._replace_roi(replace(tissue_roi, mask=tissue_roi.mask - overlap, status="draft"))

    def insert_roi(self, roi: Roi) -> Roi:
        """Add and select `roi`, replacing its name, number or colour if another ROI uses them."""
        unique = create_roi(roi.mask, self.rois, role=roi.role, name=roi.name, number=roi.number)
        colour = unique.colour if roi.colour in (other.colour for other in self.rois) else roi.colour
        roi = replace(roi, key=unique.key, name=unique.name, number=unique.number, colour=colour)
        with self.transaction():
            self.rois, self._active_key = (*self.rois, roi), roi.key
        return roi

    def add_empty_roi(self, grid: Grid, role: str | None) -> Roi:
        return self.insert_roi(create_roi(Mask.empty(grid), self.rois, role=role))

    def delete_roi(self, key: str) -> None:
        self._require_unlocked(key)
        with self.transaction():
            self.rois = tuple(roi for roi in self.rois if roi.key != key)

    def mark_reviewed(self, grid: Grid) -> None:
        """Mark all drafts reviewed. Without a contour, an empty one records that there is no tumour."""
        with self.transaction():
            self._ensure_tumour_roi(grid)
            self.rois = tuple(
                replace(roi, status="reviewed") if roi.status == "draft" else roi for roi in self.rois
            )

    def set_properties(self, key: str, **properties: Any) -> None:
        """Change the name, colour, role, lock or style. These changes are not recorded for undo."""
        if roi := self.find_roi(key):
            self._replace_roi(replace(roi, **properties))
            self._emit_committed()

    def transform_masks(self, move_mask: Callable[[Roi, Mask], Mask]) -> None:
        """Apply `move_mask` to each ROI and to the undo history, after their images were registered."""
        masks = [move_mask(roi, roi.mask) for roi in self.rois]
        self.rois = tuple(
            roi if mask is roi.mask else replace(roi, mask=mask)
            for roi, mask in zip(self.rois, masks, strict=True)
        )
        for step in (*self._undo_stack, *self._redo_stack):
            step[:] = [replace(change, toggled=move_mask(change.roi, change.toggled)) for change in step]
        self.changed.emit()

    def merge_rois(self, rois: Sequence[Roi]) -> None:
        """Adopt `rois` from another process. Undo history ends at the last step on an ROI that it changed."""
        old, new = ({roi.key: roi.mask.hash for roi in state} for state in (self.rois, rois))
        modified_keys = {key for key in old | new if old.get(key) != new.get(key)}
        for history in (self._undo_stack, self._redo_stack):
            while any(change.roi.key in modified_keys for step in history for change in step):
                del history[0]
        self.rois = tuple(rois)
        if self.active is None:
            self._active_key = next(
                (roi.key for roi in rois if roi.role == "enhancing" and roi.key not in old), ""
            )
        self.changed.emit()

    @property
    def is_in_transaction(self) -> bool:
        return self._rois_at_begin is not None

    def undo(self) -> None:
        if self._rois_at_begin is None and self._undo_stack:
            self._redo_stack.append(self._revert_changes(self._undo_stack[-1]))
            self._undo_stack.pop()
            self._emit_committed()

    def redo(self) -> None:
        if self._rois_at_begin is None and self._redo_stack:
            self._undo_stack.append(self._revert_changes(self._redo_stack[-1]))
            self._redo_stack.pop()
            self._emit_committed()

    def _revert_changes(self, changes: list[_Change]) -> list[_Change]:
        """Revert `changes`, and return the inverse changes."""
        before = self.rois
        for change in changes:
            if change.toggled and self.find_roi(change.roi.key):
                self._require_unlocked(change.roi.key)
        for change in sorted(changes, key=lambda change: change.position):
            roi = self.find_roi(change.roi.key)
            if change.before is None:
                self.rois = tuple(other for other in self.rois if other is not roi)
            elif roi is None:
                restored = replace(change.roi, mask=change.toggled, status=change.before)
                self.rois = (*self.rois[: change.position], restored, *self.rois[change.position :])
                self._active_key = restored.key
            else:
                mask = (
                    resample_mask(roi.mask, change.toggled.grid) ^ change.toggled
                    if change.toggled
                    else roi.mask
                )
                self._replace_roi(replace(roi, mask=mask, status=change.before))
        return _compute_changes(before, self.rois)

    def _ensure_tumour_roi(self, grid: Grid) -> Roi:
        """Return the enhancing tumour ROI, creating it if needed. It is selected if no ROI is."""
        roi = next((roi for roi in self.rois if roi.role == "enhancing"), None) or self.add_empty_roi(
            grid, "enhancing"
        )
        self._active_key = self._active_key if self.active else roi.key
        return roi

    def _require_unlocked(self, key: str) -> Roi:
        roi = self.find_roi(key)
        if roi is None:
            raise InputError("The label has been deleted.")
        if roi.locked:
            raise InputError(f"{roi.name} is locked. Unlock it in the Contour panel to change it.")
        return roi

    def _replace_roi(self, roi: Roi) -> None:
        self.rois = tuple(roi if old.key == roi.key else old for old in self.rois)

    def _emit_committed(self) -> None:
        self.changed.emit()
        self.committed.emit()


def _compute_changes(before: Sequence[Roi], after: Sequence[Roi]) -> list[_Change]:
    old, new = ({roi.key: roi for roi in rois} for rois in (before, after))
    changes = []
    for position, (key, roi) in enumerate((old | new).items()):
        statuses = [rois[key].status if key in rois else None for rois in (old, new)]
        toggled = roi.mask
        if key in old and key in new:
            first, second = old[key].mask, new[key].mask
            if first is second:
                toggled = Mask.empty(first.grid)
            else:
                toggled = first ^ second if first and second else first or second
        if toggled or statuses[0] != statuses[1]:
            changes.append(
                _Change(replace(roi, mask=Mask.empty(roi.mask.grid)), position, toggled, *statuses)
            )
    return changes
