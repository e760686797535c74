"""The Response panel's three pages, and the export of the patient report."""

from PySide6.QtWidgets import QWidget

from gbmviewer.core.progress import Progress
from gbmviewer.gui.banner import Banner
from gbmviewer.gui.controllers.analysis import AnalysisRunner
from gbmviewer.gui.controllers.saving import SaveController
from gbmviewer.gui.dialogs import prompts
from gbmviewer.gui.panels.panel import make_scrolling_tabs
from gbmviewer.gui.panels.response.adc import AdcPage
from gbmviewer.gui.panels.response.classifier import ClassifierPage
from gbmviewer.gui.panels.response.criteria import CriteriaPage
from gbmviewer.gui.widgets import make_button, make_column, make_container, make_row
from gbmviewer.workflows.exporting import build_file_name
from gbmviewer.workflows.response.longitudinal import load_course


class ResponsePanel(QWidget):
    def __init__(self, analyses: AnalysisRunner, banner: Banner, saver: SaveController) -> None:
        super().__init__()
        self._state, self._jobs, self._banner, self._saver = analyses.state, analyses.jobs, banner, saver
        self.adc, self.criteria = AdcPage(analyses, banner), CriteriaPage(analyses, banner)
        self.classifier = ClassifierPage(analyses, banner, saver)
        self.tabs = make_scrolling_tabs(
            {"ADC": self.adc, "Criteria": self.criteria, "Model": self.classifier}
        )
        export_report = banner.make_slot(self._export_report)
        self.report = make_button(
            "Report…", "file-document-outline", "A printable patient report", export_report
        )
        corner = make_container(make_row(self.report))
        corner.setContentsMargins(0, 2, 10, 0)
        self.tabs.setCornerWidget(corner)
        self.setLayout(make_column(self.tabs))

    def _export_report(self) -> None:
        directory = self._state.require_visit().directory
        self._state.require_first_reader()
        stem = build_file_name(directory.name, "response")
        path = prompts.choose_output_path(self, "Save the patient's report", stem, {"Web page": (".html",)})
        if path is None:
            return
        self._saver.flush()
        model, threshold = self.classifier.model_selector.model, self.adc.threshold.value()

        def write_report(progress: Progress) -> str:
            from gbmviewer.workflows.response.patient_report import write_patient_report
            from gbmviewer.workspace.figure import render_figure

            course = load_course(directory, progress=progress)
            write_patient_report(directory, course, path, render_figure, model, threshold, progress)
            return f"Exported {path}"

        self._jobs.start(f"export {path}", write_report, self._banner.show_message)
