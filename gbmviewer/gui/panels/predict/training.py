"""The training page: selection of patients and features, and the training job."""

from collections import deque
from collections.abc import Callable
from threading import Event
from typing import TYPE_CHECKING, Any

from PySide6.QtCore import QEvent, QTimer

from gbmviewer.core.errors import InputError
from gbmviewer.core.progress import Progress
from gbmviewer.core.roles import get_image_role
from gbmviewer.gui.banner import Banner
from gbmviewer.gui.controllers.analysis import AnalysisRunner
from gbmviewer.gui.controllers.saving import SaveController
from gbmviewer.gui.panels.panel import AnalysisPanel
from gbmviewer.gui.panels.predict.plots import SearchPlots
from gbmviewer.gui.preconditions import JOB_FINISHED, apply_preconditions
from gbmviewer.gui.widgets import (
    Checklist,
    make_button,
    make_checkbox,
    make_column,
    make_combo,
    make_form,
    make_label,
    make_row,
    make_tabs,
)
from gbmviewer.io.model_file import get_next_model_directory

if TYPE_CHECKING:
    from gbmviewer.analysis.enhancement.search import Generation
    from gbmviewer.workflows.enhancement.eligibility import Eligibility
    from gbmviewer.workflows.enhancement.training import TrainingResult
_TRAIN_CHANNEL, _ELIGIBILITY_CHANNEL = "train", "eligibility"
_NO_PROJECT_MESSAGE = (
    "Training needs a project of several patients. Import one, or load a model under Predict."
)
_BIT_TITLES = {1: "1 bit", 2: "2 bits", 3: "3 bits", 4: "4 bits"}
_WEIGHT_PARAMETERS: dict[str, dict[str, Any]] = {
    **{f"Genetic search, {title}": {"bits": bits} for bits, title in _BIT_TITLES.items()},
    "Equal": {"generations": 0},
    **{f"Published, {title}": {"preset": bits, "maps": None} for bits, title in _BIT_TITLES.items()},
}
_VALIDATION_PARAMETERS: dict[str, dict[str, Any]] = {
    "40% test set": {},
    "Test set and nested folds": {"validate": ["nested"]},
    "Test set and leave-site-out": {"validate": ["sites"]},
}
MODEL_TITLES = {
    "knn": "k-NN",
    "boosting": "Gradient boosting",
    "distance": "Distance only",
    "cni": "CNI only",
}


class TrainingPage(AnalysisPanel):
    def __init__(
        self,
        analyses: AnalysisRunner,
        banner: Banner,
        saver: SaveController,
        on_trained: Callable[["TrainingResult"], None],
    ) -> None:
        super().__init__(analyses, banner)
        self._saver, self._on_trained = saver, on_trained
        self._eligibility: Eligibility | None = None
        self._pending_generations: deque[Generation] = deque()
        self._stop_event = Event()
        self.cohort = make_label(variant="muted", wrap=True)
        self.maps, self.patients = Checklist(("Map", "Patients")), Checklist(("Patient", "Missing"))
        tooltip = "Feature weights of the k-NN. With 1 bit a feature is included or not; more bits grade it."
        self.weights = make_combo(tooltip, ((title, title) for title in _WEIGHT_PARAMETERS))
        tooltip = "How the model is tested. Nested cross-validation repeats the search, and takes longer."
        self.validation = make_combo(tooltip, ((title, title) for title in _VALIDATION_PARAMETERS))
        tooltip = "The model to save. The report compares all of them."
        self.kind = make_combo(tooltip, ((title, kind) for kind, title in MODEL_TITLES.items()))
        self.paper = make_checkbox(
            "Use the published method", "No early stopping, restarts or standardisation"
        )
        self.hold_out_open_patient = make_checkbox(
            "Put the open patient in the test set", "So that its prediction is unbiased", checked=True
        )
        tooltip = "Train on the ticked patients and maps, and write a report"
        self.train = self.make_button("Train", "school-outline", tooltip, self._start_training, primary=True)
        self.stop = make_button(
            "Stop", "stop", "Stop the search, and keep the best weights", self._stop_search
        )
        self.plots = SearchPlots()
        form = make_form({"Weights": self.weights, "Validation": self.validation, "Model": self.kind})
        self._tabs = make_tabs({"Features": self.maps, "Patients": self.patients})
        self._tabs.setMinimumHeight(200)
        options, buttons = (form, self.paper, self.hold_out_open_patient), make_row(self.train, self.stop)
        layout = make_column(self.cohort, self._tabs, *options, buttons, self.plots)
        layout.setStretchFactor(self._tabs, 1)
        self.setLayout(layout)
        self.plots.hide()
        self._plot_timer = QTimer(self, interval=200)
        self._plot_timer.timeout.connect(self._plot_pending_generations)
        self.maps.itemClicked.connect(self._list_patients)
        for signal in (self.state.project_changed, saver.work_saved):
            signal.connect(self._update_eligibility)
        self.refresh_on(self.jobs.changed)

    def showEvent(self, event: QEvent) -> None:
        self._update_eligibility()
        super().showEvent(event)

    def refresh(self) -> None:
        is_running = self.jobs.is_running(_TRAIN_CHANNEL)
        candidates = self._eligibility and self._eligibility.candidates
        preconditions = {
            "a project of several patients": self.state.project,
            "patients with reviewed contours at a baseline and a follow-up visit": candidates,
            JOB_FINISHED: not is_running,
        }
        apply_preconditions(preconditions, self.train)
        is_searching = is_running and self.plots.costs and not self._stop_event.is_set()
        apply_preconditions({"a running search": is_searching}, self.stop)

    def _update_eligibility(self) -> None:
        project = self.state.project

        def assess_project(progress: Progress) -> "Eligibility | None":
            from gbmviewer.workflows.enhancement.eligibility import assess_eligibility

            return assess_eligibility(project) if project else None

        if self.isVisible():
            self.jobs.start(_ELIGIBILITY_CHANNEL, assess_project, self._show_eligibility, quiet=True)

    def _show_eligibility(self, eligibility: "Eligibility | None") -> None:
        self._eligibility = eligibility
        if eligibility is None:
            self.cohort.setText(_NO_PROJECT_MESSAGE)
            self.maps.set_items({}, ())
            self.patients.set_items({}, ())
            return
        eligible_count = len(eligibility.candidates)
        total_count = eligible_count + len(eligibility.left_out)
        self.cohort.setText(
            f"{eligible_count} of {total_count} patients are contoured at baseline and follow-up."
        )
        counts = sorted(eligibility.count_maps().items(), key=lambda item: -item[1])
        rows = {role: (get_image_role(role).title, str(count)) for role, count in counts}
        self.maps.set_items(rows, eligibility.get_common_maps())
        self._list_patients()
        if total_count and not eligible_count:
            self._tabs.setCurrentWidget(self.patients)

    def _list_patients(self) -> None:
        if eligibility := self._eligibility:
            patient_ids = [candidate.patient.id for candidate in eligibility.candidates]
            missing_roles = eligibility.get_missing_roles(self.maps.get_checked_keys())
            reasons = {name: ", ".join(missing_roles.get(name, ())) for name in patient_ids}
            rows = {name: (name, reason) for name, reason in {**reasons, **eligibility.left_out}.items()}
            self.patients.set_items(rows, patient_ids, eligibility.left_out)

    def _start_training(self) -> None:
        project, current = self.state.require_project(), self.state.require_visit()
        self.state.require_first_reader()
        roles, patient_ids = self.maps.get_checked_keys(), self.patients.get_checked_keys()
        if not roles:
            raise InputError("No feature is selected. Tick at least one map.")
        uses_all_patients = self._eligibility and len(patient_ids) == len(self._eligibility.candidates)
        settings: dict[str, Any] = {
            "maps": roles,
            "patients": None if uses_all_patients else patient_ids,
            "paper": self.paper.isChecked(),
            "model": self.kind.currentData(),
            "hold_out_first": [current.directory.name] if self.hold_out_open_patient.isChecked() else [],
            **_WEIGHT_PARAMETERS[self.weights.currentData()],
            **_VALIDATION_PARAMETERS[self.validation.currentData()],
        }
        self._saver.flush()
        generations = self._pending_generations = deque()
        stop_event = self._stop_event = Event()

        def train_model(progress: Progress) -> "TrainingResult":
            from gbmviewer.analysis.enhancement.search import SearchCallbacks
            from gbmviewer.workflows.enhancement.training import TrainingParameters, train_enhancement

            callbacks = SearchCallbacks(on_generation=generations.append, should_stop=stop_event.is_set)
            parameters = TrainingParameters(**settings)
            output_directory = get_next_model_directory(project, "enhancement")
            return train_enhancement(project, output_directory, parameters, progress, callbacks)

        self.plots.costs = []
        self.plots.hide()
        self._plot_timer.start()
        self.jobs.start(_TRAIN_CHANNEL, train_model, self._finish_training)

    def _stop_search(self) -> None:
        self._stop_event.set()
        self.schedule_refresh()

    def _plot_pending_generations(self) -> None:
        if generations := [
            self._pending_generations.popleft() for _ in range(len(self._pending_generations))
        ]:
            self.plots.add_generations(generations)
            self.plots.show()
            self.schedule_refresh()
        if not self.jobs.is_running(_TRAIN_CHANNEL):
            self._plot_timer.stop()

    def _finish_training(self, result: "TrainingResult") -> None:
        self._plot_pending_generations()
        self._on_trained(result)
        self.banner.show_summary("The model is trained, and saved in the project.", result.left_out)
