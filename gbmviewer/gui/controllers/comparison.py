"""Comparison of the open visit with another visit of the same patient."""

from dataclasses import replace
from functools import partial

from PySide6.QtCore import QObject, Signal

from gbmviewer.core.alignment import Alignment
from gbmviewer.core.errors import InputError, StorageError
from gbmviewer.core.progress import Progress, scale_progress
from gbmviewer.core.visit import Roi, Scan, Visit, get_contoured_roles
from gbmviewer.gui.banner import Banner
from gbmviewer.gui.controllers.analysis import AnalysisRunner
from gbmviewer.workflows.opening import open_visit
from gbmviewer.workflows.registration import visits
from gbmviewer.workspace.comparison import transform_visit
from gbmviewer.workspace.display import prepare_for_display

_CHANNEL = "comparison"


class ComparisonController(QObject):
    changed = Signal()

    def __init__(self, analyses: AnalysisRunner, banner: Banner) -> None:
        super().__init__(banner)
        self._analyses, self._state, self._workspace = analyses, analyses.state, analyses.workspace
        self._banner = banner
        self.other: Visit | None = None
        self.transform: Alignment | None = None
        """The registration of `other` to the open visit."""
        self.requested_name = ""
        """The other visit's name, which is set while it is still being registered."""
        self._state.visit_changed.connect(self.close_comparison)

    def toggle_comparison(self) -> None:
        if self.other:
            self.close_comparison()
        else:
            self.open_comparison()

    def open_comparison(self, visit_name: str = "") -> None:
        """Register and show `visit_name`, which defaults to the previous visit, or else the next."""
        current, names = self._state.require_visit(), self._state.list_visit_names()
        if len(names) < 2:
            raise InputError(f"Patient {current.directory.name} has only one visit. Import another.")
        visit_name = self.requested_name = visit_name or names[abs(names.index(current.visit.name) - 1)]

        def load_other(visit: Visit, progress: Progress) -> tuple[Visit, Alignment, Visit]:
            load_progress, search_progress = (
                scale_progress(progress, 0, 0.2),
                scale_progress(progress, 0.2, 1),
            )
            other = open_visit(current.directory, visit_name, current.reader, load_progress).visit
            transform = visits.ensure_visit_transform(current.directory, visit, other, search_progress)
            return other, transform, transform_visit(other, transform)

        def handle_error(message: str) -> None:
            self.close_comparison()
            raise InputError(message)

        self._analyses.start_query(
            _CHANNEL, load_other, lambda result: self._show_other(*result), handle_error
        )

    def close_comparison(self) -> None:
        self._analyses.jobs.cancel(_CHANNEL)
        self.other, self.transform, self.requested_name = None, None, ""
        self._workspace.comparison.set_other(None)
        self.changed.emit()

    def register_again(self) -> None:
        other, _ = self._require_comparison()
        self._analyses.start_analysis(
            _CHANNEL,
            lambda visit, progress: visits.register_visits(visit, other, progress),
            self.set_transform,
        )

    def set_transform(self, transform: Alignment) -> None:
        other, _ = self._require_comparison()
        self._state.require_first_reader()
        try:
            visits.store_visit_transform(self._state.require_visit().directory, other, transform)
        except StorageError as error:
            self._banner.show_message(f"This registration is shown, but not saved. {error}")
        self.transform = transform
        # Subtraction maps under the previous transform are invalid, and fast to recompute.
        other_hashes = {scan.registered_hash for scan in other.scans}
        for scan in self._workspace.get_snapshot().scans:
            if scan.provenance and scan.provenance.parameters.get("less") in other_hashes:
                self._workspace.remove_scan(scan.role)
        self._analyses.start_query(
            _CHANNEL,
            lambda visit, progress: transform_visit(other, transform),
            partial(self._show_other, other, transform),
        )

    def subtract_layer(self) -> None:
        """Subtract the selected layer if both visits have it, and otherwise their highest-ranked image."""
        other, transform = self._require_comparison()
        roles = visits.get_subtractable_roles(self._workspace.get_snapshot(), other)
        selected_role = self._workspace.selected_layer.scan.role
        role = selected_role if selected_role in roles else next(iter(roles), None)

        def compute_map(visit: Visit, progress: Progress) -> Scan:
            scan = visits.compute_subtraction_map(visit, other, transform, role, progress)
            prepare_for_display([scan])
            return scan

        def show_map(scan: Scan) -> None:
            self._workspace.put_scan(scan)
            self._workspace.isolate_overlay(scan.role)
            self._banner.show_message(" ".join(scan.notes))

        self._analyses.start_analysis("subtraction", compute_map, show_map, [role] if role else ())

    def propagate_contours(self) -> None:
        other, transform = self._require_comparison()
        editor = self._workspace.editor
        source_rois = [roi for roi in other.rois if roi.role == "enhancing" and roi.mask]
        if not source_rois:
            raise InputError(f"Visit {other.name} has no contour of enhancing tumour to propagate.")

        def transform_rois(visit: Visit, progress: Progress) -> list[Roi]:
            return [visits.transform_roi(roi, visit, transform) for roi in source_rois]

        def insert_rois(rois: list[Roi]) -> None:
            message = "The propagated contour is a draft. Correct it, and mark it reviewed."
            if "enhancing" in get_contoured_roles(editor.rois):
                rois = [replace(roi, role=None, name=f"{roi.name} of {other.name}") for roi in rois]
                message = "This visit already has a contour, so the propagated one is a custom label."
            with editor.transaction():
                for roi in rois:
                    editor.insert_roi(roi)
            self._banner.show_message(message)

        self._analyses.start_query("propagation", transform_rois, insert_rois)

    def _require_comparison(self) -> tuple[Visit, Alignment]:
        if self.other is None or self.transform is None:
            raise InputError("No comparison visit is open. Choose one in the Registration panel.")
        return self.other, self.transform

    def _show_other(self, other: Visit, transform: Alignment, transformed: Visit) -> None:
        self.other, self.transform = other, transform
        self._workspace.comparison.set_other(transformed, "" if transform.is_usable else "NOT REGISTERED")
        self.changed.emit()
