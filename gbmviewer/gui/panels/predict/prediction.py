"""The prediction page: the open visit's scores, their evaluation, and one voxel's features."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from PySide6.QtCore import QEvent, Qt
from PySide6.QtWidgets import QSlider

from gbmviewer.core.errors import InputError
from gbmviewer.core.progress import Progress
from gbmviewer.core.roles import PREDICTION_ROLE
from gbmviewer.core.sampling import resample_mask
from gbmviewer.core.visit import Roi, Scan, Visit, create_roi
from gbmviewer.gui.banner import Banner
from gbmviewer.gui.controllers.analysis import AnalysisRunner
from gbmviewer.gui.panels.model_selector import ModelSelector
from gbmviewer.gui.panels.panel import AnalysisPanel
from gbmviewer.gui.panels.predict.training import MODEL_TITLES
from gbmviewer.gui.preconditions import JOB_FINISHED, apply_preconditions
from gbmviewer.gui.widgets import (
    STRETCH,
    ListTable,
    MessageLabel,
    format_tooltip,
    make_checkbox,
    make_column,
    make_container,
    make_label,
    set_properties,
)
from gbmviewer.io.patient import Patient
from gbmviewer.workspace.display import format_number, get_thresholded_mask, prepare_for_display
from gbmviewer.workspace.slicing import Layer

if TYPE_CHECKING:
    from gbmviewer.workflows.enhancement.ground_truth import GroundTruth
    from gbmviewer.workflows.enhancement.model import EnhancementModel
    from gbmviewer.workflows.enhancement.prediction import Prediction
_PREDICT_CHANNEL, _GROUND_TRUTH_CHANNEL, _EVALUATION_CHANNEL = "predict", "ground truth", "evaluation"


class PredictionPage(AnalysisPanel):
    def __init__(self, analyses: AnalysisRunner, banner: Banner) -> None:
        super().__init__(analyses, banner)
        self.model_selector = ModelSelector(self, "enhancement", _load_model, _describe_model)
        self._prediction: Prediction | None = None
        self._ground_truth: GroundTruth | None = None
        self._last_evaluation: object = None
        tooltip = "Score the voxels around the tumour"
        self.predict = self.make_button(
            "Predict for this visit", "target", tooltip, self._start_prediction, primary=True
        )
        self.threshold = set_properties(QSlider(Qt.Orientation.Horizontal), minimum=1, maximum=100)
        self.threshold.actionTriggered.connect(self._apply_threshold)
        self.volume, self.notes, self.metrics = make_label(), MessageLabel(), MessageLabel("")
        tooltip = "Show true positives, false positives and false negatives"
        self.compare = make_checkbox("Compare with the follow-up", tooltip)
        self.compare.clicked.connect(banner.make_slot(self._load_ground_truth))
        tooltip = "Create an editable label from the voxels above the threshold"
        self.convert_to_label = self.make_button("Convert to label", "draw", tooltip, self._create_label)
        self.features = ListTable(("Feature", "Voxel", "Negative", "Positive"))
        self.hint = make_label(variant="muted", wrap=True)
        comparison = (self.compare, self.metrics, self.convert_to_label)
        self.result = make_container(
            make_column(self.notes, self.volume, self.threshold, *comparison, self.hint, self.features)
        )
        self.setLayout(make_column(self.model_selector, self.predict, self.result, STRETCH))
        workspace = self.workspace
        self.refresh_on(workspace.scans_changed, workspace.display_changed, workspace.cursor_moved)
        self.refresh_on(self.model_selector.changed, self.jobs.changed)
        self.state.visit_changed.connect(self._reset_results)

    def hideEvent(self, event: QEvent) -> None:
        self._clear_evaluation()

    def refresh(self) -> None:
        layer = self.workspace.get_layer(PREDICTION_ROLE)
        preconditions = {
            "a model. Train one, or load one": self.model_selector.model,
            JOB_FINISHED: not self.jobs.is_running(_PREDICT_CHANNEL),
        }
        apply_preconditions(preconditions, self.predict)
        self.result.setVisible(layer is not None)
        if layer is None or self._ground_truth is None:
            self._clear_evaluation()
        if layer is None:
            return
        is_outdated = PREDICTION_ROLE in self.workspace.get_stale_roles()
        stale_message = "Stale: its inputs have changed. Predict again." if is_outdated else ""
        self.notes.set_messages(stale_message, *layer.scan.notes)
        threshold = layer.display.threshold or 0
        self.threshold.setValue(round(100 * threshold))
        volume_ml = get_thresholded_mask(layer.scan, layer.display).volume_ml
        self.volume.setText(f"Score ≥ {threshold:.2f}: {volume_ml:.2f} ml")
        self._show_features(layer)
        if self._ground_truth is not None and self._last_evaluation != (layer.scan, threshold):
            self._last_evaluation = (layer.scan, threshold)
            self._start_evaluation(layer.scan, self._ground_truth, threshold)

    def _reset_results(self) -> None:
        self._prediction = self._ground_truth = None
        self.compare.setChecked(False)

    def _clear_evaluation(self) -> None:
        if self._last_evaluation:
            self._last_evaluation = None
            self.jobs.cancel(_EVALUATION_CHANNEL)
            self.workspace.comparison.set_highlights()
        self.metrics.set_messages()

    def _start_prediction(self) -> None:
        model, current = self.model_selector.model, self.state.require_visit()
        assert model

        def compute_prediction(visit: Visit, progress: Progress) -> "Prediction":
            from gbmviewer.workflows.enhancement.prediction import predict_with_features

            prediction = predict_with_features(
                model, visit, current.directory.name, current.synthetic, progress
            )
            prepare_for_display([prediction.scan])
            return prediction

        def show_prediction(prediction: "Prediction") -> None:
            self._prediction = prediction
            self.workspace.put_scan(prediction.scan)
            self.workspace.isolate_overlay(PREDICTION_ROLE)
            self.banner.show_message(
                "Coloured voxels are predicted to enhance. A score is not a probability."
            )

        roles = [layer.scan.role for layer in self.workspace.layers]
        self.analyses.start_analysis(_PREDICT_CHANNEL, compute_prediction, show_prediction, roles)

    def _apply_threshold(self) -> None:
        threshold = self.threshold.sliderPosition() / 100
        self.workspace.set_display(PREDICTION_ROLE, threshold=threshold, visible=True)

    def _create_label(self) -> None:
        layer, editor = self.workspace.get_layer(PREDICTION_ROLE), self.workspace.editor
        assert layer
        mask = resample_mask(get_thresholded_mask(layer.scan, layer.display), self.workspace.base.scan.grid)
        if not mask:
            raise InputError(
                f"No voxel reaches the threshold of {layer.display.threshold or 0:.2f}. Lower it."
            )
        editor.insert_roi(replace(create_roi(mask, editor.rois, name="Predicted enhancement"), filled=False))

    def _load_ground_truth(self) -> None:
        directory = self.state.require_visit().directory
        self.jobs.cancel(_GROUND_TRUTH_CHANNEL)
        self._set_ground_truth(None)

        def load_truth(visit: Visit, progress: Progress) -> "GroundTruth":
            from gbmviewer.workflows.enhancement.ground_truth import find_ground_truth

            patient = Patient.open(directory)
            if (followup := patient.get_marked_visit("followup")) and followup.name == visit.name:
                raise InputError(f"{visit.name} is the follow-up visit. Open the baseline.")
            return find_ground_truth(patient, visit, progress=progress)

        def handle_error(message: str) -> None:
            self.compare.setChecked(False)
            raise InputError(f"This visit cannot be compared: {message}")

        if self.compare.isChecked():
            self.analyses.start_query(_GROUND_TRUTH_CHANNEL, load_truth, self._set_ground_truth, handle_error)

    def _set_ground_truth(self, ground_truth: "GroundTruth | None") -> None:
        self._ground_truth = ground_truth
        self.schedule_refresh()

    def _start_evaluation(self, scan: Scan, ground_truth: "GroundTruth", threshold: float) -> None:
        def evaluate_scores(visit: Visit, progress: Progress) -> tuple[list[Roi], str]:
            from gbmviewer.workflows.enhancement.inspection import CONFUSION_COLOURS, compute_confusion_masks

            result = compute_confusion_masks(scan, ground_truth, threshold)
            masks = (result.true_positive, result.false_positive, result.missed)
            rois = [
                Roi(mask, name, colour=colour)
                for mask, (name, colour) in zip(masks, CONFUSION_COLOURS.items(), strict=True)
            ]
            metrics = (result.confusion.sensitivity, result.confusion.specificity, result.confusion.precision)
            return rois, "Sensitivity {}, specificity {}, precision {}".format(*map(format_number, metrics))

        def show_evaluation(result: tuple[list[Roi], str]) -> None:
            self.workspace.comparison.set_highlights(result[0])
            self.metrics.set_messages(result[1])

        self.analyses.start_query(_EVALUATION_CHANNEL, evaluate_scores, show_evaluation)

    def _show_features(self, layer: Layer) -> None:
        features, hint = [], "Predict again to see each voxel's features."
        if self._prediction and self._prediction.scan is layer.scan:
            from gbmviewer.workflows.enhancement.inspection import get_features_at

            features = get_features_at(self._prediction, self.workspace.cursor_mm)
            features = sorted(features, key=lambda feature: feature.weight == 0)
            hint = "Click inside the white outline to see a voxel's features."
        if features:
            hint = "The voxel at the crosshair, and the means of the training set's two classes:"
        self.hint.setText(hint)
        rows = [
            (feature.name, *map(format_number, (feature.value, feature.negative[0], feature.positive[0])))
            for feature in features
        ]
        for item, feature in zip(self.features.set_rows(rows), features, strict=True):
            item.setDisabled(feature.weight == 0)
            sds = " and ".join(format_number(sd) for _, sd in (feature.negative, feature.positive))
            weight = "" if feature.weight is None else f"; weight {feature.weight:g}"
            item.setToolTip(
                0, format_tooltip(f"{feature.name} ({feature.unit or 'no unit'}): SD {sds}{weight}")
            )
        self.features.fit_rows(1, 9)
        self.features.setVisible(bool(features))


def _load_model(path: Path) -> "EnhancementModel":
    from gbmviewer.workflows.enhancement.model import EnhancementModel

    return EnhancementModel.load(path)


def _describe_model(model: "EnhancementModel") -> str:
    card, text = model.card, MODEL_TITLES[model.card.kind]
    if card.k:
        used_count = sum(weight > 0 for weight in model.weights.values())
        text += f" with k = {card.k}, using {used_count} of {len(card.features)} features"
    text += f". Training set: {len(card.trained_on)} {'synthetic ' if card.synthetic else ''}patients."
    if card.holdout is None:
        return f"{text} There is no test set."
    metrics = (
        f"{'AUC' if name == 'az' else name} {value:.2f}" for name, value in card.holdout if value is not None
    )
    return f"{text} Test set of {len(card.held_out)}: {', '.join(metrics)}."
