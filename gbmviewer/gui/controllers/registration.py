"""Registration of the open visit's images. A role of None denotes the comparison visit."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from gbmviewer.analysis.registration.resampling import TransformedMask
from gbmviewer.core.alignment import AlignmentStatus
from gbmviewer.core.errors import InputError
from gbmviewer.core.progress import Progress
from gbmviewer.core.visit import Roi, Visit
from gbmviewer.gui.banner import Banner
from gbmviewer.gui.controllers.analysis import AnalysisRunner
from gbmviewer.gui.controllers.comparison import ComparisonController
from gbmviewer.workflows.registration import images
from gbmviewer.workflows.registration.policy import find_alignments
from gbmviewer.workflows.registration.roi_mapping import map_roi
from gbmviewer.workspace.display import prepare_for_display
from gbmviewer.workspace.tools.toolbox import Toolbox
from gbmviewer.workspace.updates import REGISTRATION_CHANNEL, apply_scans


class RegistrationController:
    def __init__(
        self, analyses: AnalysisRunner, comparison: ComparisonController, tools: Toolbox, banner: Banner
    ) -> None:
        self._analyses, self._comparison, self._banner = analyses, comparison, banner
        self._tools, self._workspace = tools, tools.workspace
        self._pending_nudges: list[tuple[str, np.ndarray, np.ndarray]] = []
        """Each new job applies all of them, so that rapid clicks accumulate."""
        analyses.state.visit_changed.connect(self._pending_nudges.clear)

    def register(self, roles: list[str] | None, undistort: bool) -> None:
        """Register the images of `roles`, or with None every unregistered image."""

        def register_images(visit: Visit, progress: Progress) -> Visit:
            alignments = find_alignments(visit, roles, undistort, progress)
            if not alignments:
                raise InputError("No image needs registration. Select an image to register it again.")
            return images.with_alignments(visit, alignments)

        self._update_visit(register_images, self._report_failures)

    def nudge(self, role: str | None, right_mm: float, up_mm: float, degrees: float) -> None:
        """Translate and rotate an image in the active pane's plane. Positive `degrees` are anticlockwise."""
        plane = self._workspace.get_plane(self._workspace.orientation)
        shift_mm = right_mm * plane.right + up_mm * plane.up
        rotation_degrees = degrees * np.cross(plane.right, plane.up)
        if role is None:
            transform, centre_mm = self._comparison.transform, self._workspace.frame.grid.centre_mm
            assert transform
            self._comparison.set_transform(
                images.nudge_alignment(transform, shift_mm, rotation_degrees, centre_mm)
            )
            return
        nudges = [*self._pending_nudges, (role, shift_mm, rotation_degrees)]

        def apply_nudges(visit: Visit, progress: Progress) -> Visit:
            for nudge in nudges:
                visit = images.nudge_scan(visit, *nudge)
            return visit

        self._update_visit(apply_nudges)
        self._pending_nudges[:] = nudges

    def set_status(self, role: str | None, status: AlignmentStatus) -> None:
        if role is not None:
            self._update_visit(lambda visit, progress: images.set_alignment_status(visit, role, status))
        elif transform := self._comparison.transform:
            self._comparison.set_transform(replace(transform, status=status))

    def map_contour(self) -> None:
        """Copy the tumour contour to the ADC's grid, after registering the ADC if that is pending."""
        self._tools.require_no_preview()

        def insert_roi(result: tuple[Roi, TransformedMask]) -> None:
            roi = self._workspace.editor.insert_roi(result[0])
            self._workspace.isolate_overlay("adc")
            self._banner.show_message(
                f"{roi.name} has {roi.mask.count:,} ADC voxels; {result[1].coverage:.0%} of the contour is "
                "within the ADC's slices. The tools now edit it on the ADC's grid."
            )

        self._analyses.start_analysis(
            REGISTRATION_CHANNEL, lambda visit, progress: map_roi(visit), insert_roi, ["adc"]
        )

    def _update_visit(
        self, update: Callable[[Visit, Progress], Visit], on_applied: Callable[[], None] | None = None
    ) -> None:
        def compute_update(visit: Visit, progress: Progress) -> tuple[Visit, Visit]:
            updated = update(visit, progress)
            prepare_for_display(updated.scans)
            return visit, updated

        def apply_update(result: tuple[Visit, Visit]) -> None:
            self._pending_nudges.clear()
            before, after = result
            if not set(before.scans) <= set(self._workspace.get_snapshot().scans):
                raise InputError("The images changed during registration, so it was not applied. Try again.")
            apply_scans(self._tools, [scan for scan in after.scans if scan not in before.scans])
            if on_applied:
                on_applied()

        self._pending_nudges.clear()
        self._analyses.start_analysis(REGISTRATION_CHANNEL, compute_update, apply_update)

    def _report_failures(self) -> None:
        scans = self._workspace.get_snapshot().scans
        if titles := [scan.title for scan in scans if scan.alignment and scan.alignment.status == "failed"]:
            raise InputError(f"Registration failed, and the header geometry is kept: {', '.join(titles)}.")
        self._banner.show_message("Registered. Review each image, then accept or reject its registration.")
