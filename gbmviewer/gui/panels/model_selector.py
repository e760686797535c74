"""Selects the model for a task: the project's newest, a newly trained one, or one from a file."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Generic, TypeVar

from PySide6.QtCore import QEvent, QUrl, Signal
from PySide6.QtGui import QDesktopServices
from PySide6.QtWidgets import QWidget

from gbmviewer.gui.dialogs import prompts
from gbmviewer.gui.glossary import AUC_DESCRIPTION
from gbmviewer.gui.panels.panel import AnalysisPanel
from gbmviewer.gui.preconditions import apply_preconditions
from gbmviewer.gui.widgets import format_tooltip, make_button, make_column, make_label, make_row
from gbmviewer.io.model_file import list_project_models

Model = TypeVar("Model")


class ModelSelector(QWidget, Generic[Model]):
    changed = Signal()

    def __init__(
        self,
        page: AnalysisPanel,
        task: str,
        load_model: Callable[[Path], Model],
        describe_model: Callable[[Model], str],
    ) -> None:
        """`load_model` runs in a job."""
        super().__init__()
        self._state, self._jobs, self._task, self._channel = page.state, page.jobs, task, f"{task} model"
        self._load_model, self._describe_model = load_model, describe_model
        self.model: Model | None = None
        self._report_path: Path | None = None
        self._searched_project: Path | None = None
        self.summary = make_label("There is no model yet. Train or load one.", wrap=True)
        self.summary.setToolTip(format_tooltip(AUC_DESCRIPTION))
        tooltip = "A .gbmmodel file, from any project"
        self.load = page.make_button("Load model…", "folder-open-outline", tooltip, self._choose_file)
        tooltip = "Open the training report in the browser"
        self.report = make_button("Training report", "file-chart-outline", tooltip, self._open_report)
        apply_preconditions({"a model": False}, self.report)
        self.setLayout(make_column(self.summary, make_row(self.load, self.report)))
        self._state.project_changed.connect(self._load_newest_model)

    def set_model(self, model: Model, path: Path) -> None:
        self._jobs.cancel(self._channel)
        self.model, self._report_path = model, path.with_name("report.html")
        self._searched_project = self._state.project
        self.summary.setText(self._describe_model(model))
        apply_preconditions({"report.html beside the model file": self._report_path.is_file()}, self.report)
        self.changed.emit()

    def showEvent(self, event: QEvent) -> None:
        self._load_newest_model()

    def _load_newest_model(self) -> None:
        project = self._state.project
        if project and project != self._searched_project and self.isVisible():
            self._searched_project = project
            if paths := list_project_models(project, self._task):
                self._start_loading(paths[-1])

    def _choose_file(self) -> None:
        if path := prompts.choose_file(self, "Load a model", "Models (*.gbmmodel)"):
            self._start_loading(path)

    def _start_loading(self, path: Path) -> None:
        set_model = partial(self.set_model, path=path)
        self._jobs.start(self._channel, lambda progress: self._load_model(path), set_model, quiet=True)

    def _open_report(self) -> None:
        QDesktopServices.openUrl(QUrl.fromLocalFile(str(self._report_path)))
