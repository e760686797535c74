"""Auto-contouring of the open visit, and the review of its draft lesions one by one."""

from functools import reduce
from operator import or_
from typing import TYPE_CHECKING

from psygnal import Signal

from gbmviewer.core.errors import InputError
from gbmviewer.core.mask import Mask
from gbmviewer.core.progress import Progress
from gbmviewer.core.roles import COMPARTMENT_LABELS
from gbmviewer.core.sampling import resample_mask
from gbmviewer.core.visit import Roi
from gbmviewer.workflows.segmenting import create_draft_rois
from gbmviewer.workspace.segmentation import SegmenterCache
from gbmviewer.workspace.state import Workspace

if TYPE_CHECKING:
    from gbmviewer.analysis.segmentation.lesions import Lesion

AUTO_CONTOUR_CHANNEL, _LISTING_CHANNEL = "auto-contour", "lesion-list"


def _find_draft_lesions(rois: list[Roi], drafts: list[Roi]) -> "list[Lesion]":
    """Non-draft ROIs are included so that, for example, draft necrosis is grouped by a manual rim."""
    from gbmviewer.analysis.segmentation.lesions import find_lesions

    grid = drafts[0].mask.grid

    def merge_masks(selected: list[Roi]) -> Mask:
        return reduce(or_, (resample_mask(roi.mask, grid) for roi in selected), Mask.empty(grid))

    masks = {role: merge_masks([roi for roi in rois if roi.role == role]) for role in COMPARTMENT_LABELS}
    draft_mask = merge_masks(drafts)
    return [lesion for lesion in find_lesions(masks) if lesion.extent & draft_mask]


class LesionReview:
    """The drafts are ordinary ROIs, saved and undoable immediately. The lesion list is derived from them."""

    changed = Signal()
    contoured = Signal(str)
    """Emitted when auto-contouring ends, with a message for the user, which may be empty."""

    def __init__(self, workspace: Workspace, cache: SegmenterCache) -> None:
        self._workspace, self._cache, self._editor = workspace, cache, workspace.editor
        self.lesions: list[Lesion] = []
        self.current: Lesion | None = None
        self._accepted: list[Mask] = []
        self._listed_masks: list[Mask] = []
        self._moves_cursor = False
        workspace.loaded.connect(self._reset_review)
        workspace.editor.committed.connect(self._update_list)

    @property
    def drafts(self) -> list[Roi]:
        return [
            roi for roi in self._editor.committed_rois if roi.is_unreviewed and roi.role in COMPARTMENT_LABELS
        ]

    def is_accepted(self, lesion: "Lesion") -> bool:
        return any(resample_mask(mask, lesion.core.grid) & lesion.core for mask in self._accepted)

    def start_auto_contour(self) -> None:
        segmenter, rois = self._cache.get_segmenter(), self._editor.committed_rois

        def compute_drafts(progress: Progress) -> tuple[list[Roi], list[str]]:
            compartments = segmenter.get_compartments(progress)
            drafts, notes = create_draft_rois(compartments, rois), list(compartments.warnings)
            if not any(compartments.masks.values()):
                notes.insert(0, "Auto-contour found no enhancing tumour. If you see one, draw a line (2).")
            elif not any(roi.mask for roi in drafts):
                notes.insert(0, "Auto-contour found nothing that is not contoured already.")
            return drafts, notes

        def insert_drafts(result: tuple[list[Roi], list[str]]) -> None:
            if self._cache.get_segmenter() is not segmenter or self._editor.rois != rois:
                self.start_auto_contour()  # the drafts exclude ROIs that have changed since
                return
            with self._editor.transaction():
                for roi in sorted(result[0], key=lambda roi: roi.role == "enhancing"):
                    self._editor.insert_roi(roi)
                self._moves_cursor = bool(result[0])
            self._workspace.set_rois_hidden(False)
            self.contoured.emit(" ".join(result[1]))

        self._workspace.runner.start(AUTO_CONTOUR_CHANNEL, compute_drafts, insert_drafts)

    def select(self, lesion: "Lesion | None") -> None:
        self.current = lesion
        if lesion:
            self._workspace.move_cursor(lesion.core.centre_mm())
        self.changed.emit()

    def accept_current(self) -> None:
        self._accepted.append(self._require_current().core)
        self.select(self._find_undecided())

    def reject_current(self) -> None:
        """Erase the lesion from every draft, as one undo step."""
        lesion, editor = self._require_current(), self._editor
        self._accepted = [
            mask for mask in self._accepted if not resample_mask(mask, lesion.core.grid) & lesion.core
        ]
        with editor.transaction():
            for roi in self.drafts:
                if removed := roi.mask & resample_mask(lesion.extent, roi.mask.grid):
                    if (remainder := roi.mask - removed) or roi.role == "enhancing":
                        editor.set_mask(roi.key, remainder)
                    else:
                        editor.delete_roi(roi.key)
            self.current, self._moves_cursor = None, True

    def _require_current(self) -> "Lesion":
        if self.current is None:
            raise InputError("Select a lesion in the Contour panel first.")
        return self.current

    def _find_undecided(self) -> "Lesion | None":
        return next((lesion for lesion in self.lesions if not self.is_accepted(lesion)), None)

    def _reset_review(self) -> None:
        self._workspace.runner.cancel(AUTO_CONTOUR_CHANNEL)
        self._accepted, self._listed_masks, self._moves_cursor = [], [], False
        self._show_lesions([])
        self._update_list()

    def _update_list(self) -> None:
        rois, drafts = list(self._editor.committed_rois), self.drafts
        masks = [roi.mask for roi in drafts]
        if masks == self._listed_masks:
            return
        self._listed_masks = masks
        if drafts:
            self._workspace.runner.start(
                _LISTING_CHANNEL,
                lambda progress: _find_draft_lesions(rois, drafts),
                self._show_lesions,
                quiet=True,
            )
        else:
            self._accepted = []
            self._show_lesions([])

    def _show_lesions(self, lesions: "list[Lesion]") -> None:
        self._workspace.runner.cancel(_LISTING_CHANNEL)
        previous, self.lesions = self.current, lesions
        matches = (
            lesion
            for lesion in lesions
            if previous and resample_mask(previous.core, lesion.core.grid) & lesion.core
        )
        self.current = next(matches, None) or self._find_undecided()
        if self._moves_cursor and lesions:
            self._moves_cursor = False
            self.select(self._find_undecided())
        self.changed.emit()
