"""Background jobs on every patient of a project. Each imports its workflow, which is slow to load."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from PySide6.QtCore import QObject, Signal

from gbmviewer.core.errors import InputError
from gbmviewer.core.progress import Progress
from gbmviewer.gui.banner import Banner
from gbmviewer.gui.controllers.navigation import NavigationController
from gbmviewer.gui.controllers.saving import SaveController
from gbmviewer.gui.dialogs import prompts
from gbmviewer.gui.dialogs.clinical import ClinicalColumnsDialog
from gbmviewer.gui.jobs import JobRunner
from gbmviewer.workspace.tools.toolbox import Toolbox

if TYPE_CHECKING:
    from gbmviewer.workflows.batch.project import BatchResult
    from gbmviewer.workflows.clinical import ClinicalTable
    from gbmviewer.workflows.tissue import AdcCheck
_BATCH_CHANNEL, _CLINICAL_CHANNEL = "batch", "clinical"


class BatchController(QObject):
    batch_finished = Signal()
    """Also emitted after an error or a cancellation, which keep the patients that were completed."""

    def __init__(
        self,
        navigation: NavigationController,
        saver: SaveController,
        tools: Toolbox,
        jobs: JobRunner,
        banner: Banner,
    ) -> None:
        super().__init__(banner)
        self._navigation, self._state, self._saver = navigation, navigation.state, saver
        self._tools, self._jobs, self._banner = tools, jobs, banner

    def compute_missing(self) -> None:
        def compute(project: Path, progress: Progress) -> "BatchResult":
            from gbmviewer.workflows.batch.project import run_batch

            return run_batch(project, progress=progress)

        self._start_batch(compute, "Computed {} patients; {} were up to date.")

    def auto_contour_project(self) -> None:
        def segment(project: Path, progress: Progress) -> "BatchResult":
            from gbmviewer.workflows.batch.project import segment_project

            return segment_project(project, progress=progress)

        summary = "Drafted contours for {} patients; {} needed none. The least certain are listed first."
        self._start_batch(segment, summary)

    def join_clinical_table(self) -> None:
        project, window = self._state.require_project(), self._banner.window()
        path = prompts.choose_file(window, "Join a clinical table", "Tables (*.csv *.tsv *.txt *.xlsx)")
        if path is None:
            return

        def read_table(progress: Progress) -> "ClinicalTable":
            from gbmviewer.workflows.clinical import read_clinical

            return read_clinical(path, project)

        self._jobs.start(_CLINICAL_CHANNEL, read_table, self._store_clinical_table)

    def check_scanners(self) -> None:
        """Compare white-matter ADC between scanners."""
        project = self._state.require_project()

        def compare_scanners(progress: Progress) -> "AdcCheck":
            from gbmviewer.workflows import tissue

            return tissue.check_scanners(project, progress)

        self._saver.flush()
        self._jobs.start("scanners", compare_scanners, self._show_scanner_check)

    def _start_batch(self, task: Callable[[Path, Progress], "BatchResult"], summary_format: str) -> None:
        """Close the visit, so that the worklist is shown, and run `task` on the project."""
        project = self._state.require_project()
        self._state.require_first_reader()
        self._tools.require_no_preview()
        if self._jobs.is_running(_BATCH_CHANNEL):
            raise InputError("A batch is already running. Its progress is in the status bar.")

        def report_result(result: "BatchResult") -> None:
            self.batch_finished.emit()
            failures = [f"{patient_id} failed: {cause}" for patient_id, cause in result.failed.items()]
            summary = summary_format.format(len(result.done), len(result.up_to_date))
            self._banner.show_summary(summary, {}, failures)

        def report_error(error: Exception) -> None:
            self.batch_finished.emit()
            raise error

        if self._navigation.open_project(project):
            self._jobs.start(_BATCH_CHANNEL, partial(task, project), report_result, on_error=report_error)

    def _store_clinical_table(self, table: "ClinicalTable") -> None:
        from gbmviewer.workflows.clinical import store_clinical

        def report_result(result: object) -> None:
            self._banner.show_message(f"Stored clinical data for {len(table.rows)} patients.")
            self._state.project_changed.emit()

        dialog = ClinicalColumnsDialog(self._banner.window(), table)
        if dialog.run_modal():
            task = partial(store_clinical, table, dialog.get_checked_columns())
            self._jobs.start(_CLINICAL_CHANNEL, task, report_result)

    def _show_scanner_check(self, result: "AdcCheck") -> None:
        lines = [
            f"{row.scanner}\t{row.median:.0f} ({row.low:.0f}–{row.high:.0f}) in {row.visits} visits"
            + (", over 10% from the other scanners" if row.differs else "")
            for row in result.scanners
        ]
        lines += [
            f"Outlier: {row.patient}, {row.visit}\t{row.adc:.0f}" for row in result.visits if row.unusual
        ]
        lines += [f"Excluded {name}: {reason}" for name, reason in result.skipped.items()]
        summary = "Median ADC of normal-appearing white matter, in 10⁻⁶ mm²/s"
        prompts.show_details(self._banner.window(), "ADC by scanner", summary, lines)
