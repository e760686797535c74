"""The Model page: training the response classifier, and its prediction for the open patient."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from PySide6.QtWidgets import QSpinBox

from gbmviewer.core.progress import Progress
from gbmviewer.core.visit import Visit
from gbmviewer.gui.banner import Banner
from gbmviewer.gui.controllers.analysis import AnalysisRunner
from gbmviewer.gui.controllers.exporting import TABLE_FILE_TYPES
from gbmviewer.gui.controllers.saving import SaveController
from gbmviewer.gui.dialogs import prompts
from gbmviewer.gui.panels.model_selector import ModelSelector
from gbmviewer.gui.panels.panel import AnalysisPanel
from gbmviewer.gui.preconditions import JOB_FINISHED, apply_preconditions
from gbmviewer.gui.widgets import (
    STRETCH,
    MessageLabel,
    format_tooltip,
    make_checkbox,
    make_column,
    make_combo,
    make_form,
    make_label,
)
from gbmviewer.io.model_file import get_next_model_directory
from gbmviewer.io.patient import Patient

if TYPE_CHECKING:
    from gbmviewer.workflows.response.model import ResponseModel, ResponsePrediction
    from gbmviewer.workflows.response.training import ResponseTraining
_TRAIN_CHANNEL, _PREDICT_CHANNEL = "train response", "predict response"
_MAX_FOLD_COUNT = 10
_MODEL_TITLES = {"logistic": "Logistic regression", "random_forest": "Random forest"}
_LABEL_SOURCES = {
    "Clinical, else volume": "auto",
    "Clinical table": "clinical",
    "Volume, published rule": "volume",
    "Volume, RANO 2.0": "rano-volume",
}


class ClassifierPage(AnalysisPanel):
    """Its jobs import the workflows, so that scikit-learn loads in the background."""

    def __init__(self, analyses: AnalysisRunner, banner: Banner, saver: SaveController) -> None:
        super().__init__(analyses, banner)
        self._saver, self._needs_prediction = saver, True
        self.model_selector = ModelSelector(self, "response", _load_model, _describe_model)
        self.probability, self.notes = MessageLabel("strong"), MessageLabel()
        self.labels = make_combo("The definition of a responder", _LABEL_SOURCES.items())
        tooltip = "The model to save. The report compares all of them."
        self.kind = make_combo(tooltip, ((title, kind) for kind, title in _MODEL_TITLES.items()))
        self.folds = QSpinBox(minimum=2, maximum=_MAX_FOLD_COUNT)
        self.folds.setToolTip(format_tooltip("The number of cross-validation folds"))
        tooltip = "The paper's features, classifiers and folds. See Methods in the manual."
        self.paper = make_checkbox("Use the published method", tooltip)
        tooltip = "Cross-validate, and write a report"
        self.train = self.make_button("Train", "school-outline", tooltip, self._start_training, primary=True)
        self.export = self.make_button(
            "Export features…", "table-arrow-right", "One row per patient", self._export_features
        )
        hint = "Each patient needs reviewed contours and an ADC at the baseline and early time points."
        self.setLayout(
            make_column(
                self.model_selector,
                self.probability,
                self.notes,
                make_label("Train on this project", "heading"),
                make_label(hint, "muted", wrap=True),
                make_form({"Responders": self.labels, "Model": self.kind, "Folds": self.folds}),
                self.paper,
                self.train,
                self.export,
                STRETCH,
            )
        )
        for signal in (self.model_selector.changed, self.state.visit_changed, saver.work_saved):
            signal.connect(self._invalidate_prediction)
        self.refresh_on(self.jobs.changed)
        self.state.patients_listed.connect(self._reset_fold_count)
        self._reset_fold_count()

    def _reset_fold_count(self) -> None:
        self.folds.setValue(min(_MAX_FOLD_COUNT, len(self.state.patient_directories)))

    def refresh(self) -> None:
        model, current = self.model_selector.model, self.state.current
        preconditions = {
            "a project of several patients": self.state.project,
            JOB_FINISHED: not self.jobs.is_running(_TRAIN_CHANNEL),
        }
        apply_preconditions(preconditions, self.train, self.export)
        if not (self._needs_prediction and model and current and current.reader == "first"):
            return
        self._needs_prediction = False

        def predict_patient(visit: Visit, progress: Progress) -> "ResponsePrediction":
            from gbmviewer.workflows.response.model import predict_response

            return predict_response(model, Patient.open(current.directory), progress)

        self.analyses.start_query(
            _PREDICT_CHANNEL, predict_patient, self._show_prediction, self.notes.set_messages
        )

    def _invalidate_prediction(self) -> None:
        self._needs_prediction = True
        self.jobs.cancel(_PREDICT_CHANNEL)
        self.probability.set_messages()
        self.notes.set_messages()
        self.schedule_refresh()

    def _show_prediction(self, prediction: "ResponsePrediction") -> None:
        quantity = "Probability" if prediction.calibrated else "Score"
        self.probability.set_messages(
            f"{quantity} of response for this patient: {prediction.probability:.2f}"
        )
        self.notes.set_messages(*prediction.notes)

    def _prepare_cohort(self) -> tuple[Path, dict[str, Any]]:
        """Save the open visit, and return the project with the settings that define its cohort."""
        self.state.require_first_reader()
        self._saver.flush()
        settings = {"paper": self.paper.isChecked(), "labels": self.labels.currentData()}
        return self.state.require_project(), settings

    def _start_training(self) -> None:
        project, settings = self._prepare_cohort()
        settings.update(model=self.kind.currentData(), folds=self.folds.value())

        def train_model(progress: Progress) -> "ResponseTraining":
            from gbmviewer.workflows.response.experiments import ResponseParameters
            from gbmviewer.workflows.response.training import train_response

            parameters = ResponseParameters(**settings)
            output_directory = get_next_model_directory(project, "response")
            return train_response(project, output_directory, parameters, progress, workers=None)

        def use_model(result: "ResponseTraining") -> None:
            self.model_selector.set_model(result.model, result.path)
            summary = "The model is trained, and saved in the project."
            self.banner.show_summary(summary, result.experiments.cohort.left_out)

        self.jobs.start(_TRAIN_CHANNEL, train_model, use_model)

    def _export_features(self) -> None:
        project, settings = self._prepare_cohort()
        path = prompts.choose_output_path(self, "Export the features", "response-features", TABLE_FILE_TYPES)
        if path is None:
            return

        def write_table(progress: Progress) -> dict[str, str]:
            from gbmviewer.workflows.response.cohort import load_response_cohort, write_response_features

            cohort = load_response_cohort(project, progress=progress, **settings)
            write_response_features(path, cohort)
            return cohort.left_out

        self.jobs.start(_TRAIN_CHANNEL, write_table, partial(self.banner.show_summary, f"Exported {path}"))


def _load_model(path: Path) -> "ResponseModel":
    from gbmviewer.workflows.response.model import ResponseModel

    return ResponseModel.load(path)


def _describe_model(model: "ResponseModel") -> str:
    card = model.card
    metrics = f"accuracy {card.validation['accuracy']:.2f}, AUC {card.validation['az']:.2f}"
    patients = f"{len(card.trained_on)} {'synthetic ' if card.synthetic else ''}patients"
    return f"{_MODEL_TITLES[card.kind]}, trained on {patients}. Cross-validated: {metrics}."
