"""Contouring from drawn lines, with a preview whose threshold is adjustable."""

import numpy as np
from psygnal import Signal

from gbmviewer.analysis.segmentation.inputs import NetworkInputs
from gbmviewer.analysis.segmentation.methods import LineSegmenter, Method
from gbmviewer.analysis.segmentation.network import NetworkUnavailableError
from gbmviewer.analysis.segmentation.profile import Profile, sample_profile
from gbmviewer.analysis.segmentation.proposal import Line, Proposal, SegmentationResult
from gbmviewer.core.errors import Cancelled
from gbmviewer.core.plane import Plane
from gbmviewer.core.progress import Progress
from gbmviewer.core.roles import IMAGE_ROLES
from gbmviewer.core.volume import Volume
from gbmviewer.workspace.segmentation import SegmenterCache
from gbmviewer.workspace.state import Workspace
from gbmviewer.workspace.tools.tool import (
    ADD_COLOUR,
    HIT_RADIUS_PIXELS,
    REMOVE_COLOUR,
    Pointer,
    Polyline,
    Tool,
)

_CHANNEL = "line"


class LineTool(Tool):
    network_failed = Signal(str)
    """The lines are retained, so that the receiver can call `set_method` or `discard`."""

    title = "Line"
    hint = "Drag from inside the tumour to outside it. More lines add; right-drag over a leak to remove it."
    uses_secondary_button = True

    def __init__(self, workspace: Workspace, cache: SegmenterCache) -> None:
        super().__init__(workspace)
        self._cache = cache
        self.method: Method = "auto"
        self.profile: Profile | None = None
        """The intensity profile of the newest inclusion line."""
        self.result: SegmentationResult | None = None
        self.is_busy = False
        self._lines: list[tuple[Line, bool]] = []
        """In the order drawn; True marks an exclusion."""
        self._drag_pointers: tuple[Pointer, Pointer] | None = None
        self._proposal: Proposal | None = None
        self._requested_threshold: float | None = None
        self._accept_when_ready = False
        workspace.frame_changed.connect(self.discard)

    @property
    def has_preview(self) -> bool:
        """Whether a preview exists or is being computed."""
        return bool(self._lines)

    def press(self, pointer: Pointer) -> None:
        self._drag_pointers = pointer, pointer

    def drag(self, pointer: Pointer) -> None:
        if self._drag_pointers:
            self._drag_pointers = self._drag_pointers[0], pointer
            self.changed.emit()

    def release(self, pointer: Pointer) -> None:
        drag_pointers, self._drag_pointers = self._drag_pointers, None
        self.changed.emit()
        if drag_pointers is None:
            return
        line, is_exclusion = Line(drag_pointers[0].point_mm, pointer.point_mm), pointer.is_secondary
        if line.length_mm < HIT_RADIUS_PIXELS * pointer.pixel_mm / 2:
            self.workspace.move_cursor(pointer.point_mm)
        elif self._lines or not is_exclusion:
            if not is_exclusion:
                sample_profile(
                    self._get_base_image(), line
                )  # raises for an invalid line, before it is stored
                self.workspace.move_cursor(line.start_mm)  # so that all three panes show the result
            self._lines.append((line, is_exclusion))
            self._start_proposal()

    def set_method(self, method: Method) -> None:
        self.method = method
        self._start_proposal()

    def set_threshold(self, threshold: float) -> None:
        """Request `threshold`. While one is being applied, only the newest request is kept."""
        self._requested_threshold = threshold
        if not self.is_busy:
            self._process_pending_request()

    def remove_last_line(self) -> None:
        self._lines = self._lines[:-1]
        self._start_proposal()

    def accept(self) -> None:
        if self.is_busy:
            self._accept_when_ready = True
        elif self.result:
            self._accept_when_ready = False
            self.workspace.editor.add_voxels(self.result.mask)
            self.workspace.set_rois_hidden(False)
            self.discard()

    def cancel(self) -> None:
        if self._drag_pointers:
            self._drag_pointers = None
            self.changed.emit()
        else:
            self.discard()

    def discard(self) -> None:
        self.workspace.runner.cancel(_CHANNEL)
        self._lines, self._drag_pointers, self._proposal, self._requested_threshold = [], None, None, None
        self.profile = self.result = None
        self.is_busy = self._accept_when_ready = False
        self.changed.emit()

    def get_polylines(self, plane: Plane) -> list[Polyline]:
        lines = [(np.array([line.start_mm, line.end_mm]), is_exclusion) for line, is_exclusion in self._lines]
        if self._drag_pointers:
            lines.append(
                (np.array([end.point_mm for end in self._drag_pointers]), self._drag_pointers[0].is_secondary)
            )
        return [
            Polyline(endpoints, REMOVE_COLOUR if is_exclusion else ADD_COLOUR, handles=True)
            for endpoints, is_exclusion in lines
            if plane.contains(endpoints)
        ]

    def _get_base_image(self) -> Volume:
        base = self.workspace.base
        return base.scan.volume.get_frame(base.display.frame)

    def _start_proposal(self) -> None:
        lines, exclusions = (
            [line for line, is_exclusion in self._lines if is_exclusion == kind] for kind in (False, True)
        )
        if not lines:
            self.discard()
            return
        image, method = self._get_base_image(), self.method
        scan = self.workspace.base.scan
        uses_companions = method == "auto" and scan.role == "t1ce" and scan.stored.frame_count == 1
        visit_segmenter = self._cache.get_segmenter() if uses_companions else None
        is_other_sequence = scan.role in IMAGE_ROLES and scan.role != "t1ce"
        warnings = (
            (f"The network is trained on T1CE, and the base image is {scan.title}.",)
            if is_other_sequence
            else ()
        )
        self._cache.cancel_compartments()  # the preview needs the cores

        def compute_preview(progress: Progress) -> tuple[Proposal, SegmentationResult]:
            if visit_segmenter:
                segmenter = visit_segmenter.get_line_segmenter(progress)
            else:
                segmenter = LineSegmenter(NetworkInputs(image, warnings=warnings))
            proposal = segmenter.propose(lines, exclusions, method, progress)
            return proposal, proposal.apply_threshold(proposal.threshold)

        self.profile, self._requested_threshold, self.is_busy = sample_profile(image, lines[-1]), None, True
        self.changed.emit()
        self.workspace.runner.start(
            _CHANNEL, compute_preview, self._show_preview, on_error=self._handle_failure
        )

    def _show_preview(self, preview: tuple[Proposal, SegmentationResult]) -> None:
        (self._proposal, self.result), self.is_busy = preview, False
        self.changed.emit()
        self._process_pending_request()

    def _process_pending_request(self) -> None:
        proposal, threshold, self._requested_threshold = self._proposal, self._requested_threshold, None
        if proposal and threshold is not None:
            self.is_busy = True
            self.workspace.runner.start(
                _CHANNEL,
                lambda progress: (proposal, proposal.apply_threshold(threshold)),
                self._show_preview,
                on_error=self._handle_failure,
                quiet=True,
            )
        elif self._accept_when_ready:
            self.accept()

    def _handle_failure(self, error: Exception) -> None:
        """Restore the preview from before the last line."""
        self._accept_when_ready = False
        if isinstance(error, Cancelled):
            self.discard()
        elif isinstance(error, NetworkUnavailableError):
            self.network_failed.emit(str(error))
        else:
            self.remove_last_line()
            raise error
