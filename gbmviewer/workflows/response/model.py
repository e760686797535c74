"""A trained response model, to and from a file, and its prediction for one patient."""

from __future__ import annotations

import math
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from gbmviewer.analysis.response.logistic import Logistic
from gbmviewer.analysis.trees import TreeEnsemble
from gbmviewer.core.diagnostics import get_messages
from gbmviewer.core.errors import InputError
from gbmviewer.core.notes import select_notes
from gbmviewer.core.progress import Progress, ignore_progress
from gbmviewer.io.files import report_read_errors
from gbmviewer.io.model_file import Card, read_model, write_model
from gbmviewer.io.patient import Patient
from gbmviewer.io.tables import normalise_heading
from gbmviewer.workflows.response.adc import has_draft_contour
from gbmviewer.workflows.response.change import AdcChange, measure_patient_change

TASK = "response"
SavedKind = Literal["logistic", "random_forest"]


class ResponseCard(Card):
    task: str = TASK
    kind: SavedKind
    paper: bool
    """Whether a patient's features are to be computed as the paper did."""
    labels: str
    validation: dict[str, float]
    ranges: list[tuple[float, float]]
    """Each feature's lowest and highest training value."""


@dataclass(frozen=True)
class ResponseModel:
    """A trained response model, from `train_response` or `ResponseModel.load`.

    Attributes
    ----------
    card : ResponseCard
        The kind, features and their units, training patient IDs, and cross-validated metrics.
    classifier : Logistic or TreeEnsemble
    """

    card: ResponseCard
    classifier: Logistic | TreeEnsemble

    def save(self, path: str | Path) -> None:
        classifier = self.classifier
        write_model(
            Path(path),
            self.card,
            classifier.to_arrays() if isinstance(classifier, TreeEnsemble) else asdict(classifier),
        )

    @classmethod
    def load(cls, path: str | Path) -> ResponseModel:
        """Read a model file, or the model in a training output directory."""
        card, arrays = read_model(Path(path), ResponseCard)
        feature_count = len(card.features)
        expected_shapes = dict.fromkeys(("centre", "spread", "weights"), (feature_count,)) | {"intercept": ()}
        with report_read_errors(Path(path)):
            if len(card.ranges) == feature_count:
                if card.kind == "random_forest":
                    return cls(card, TreeEnsemble.from_arrays(arrays, feature_count))
                shapes = {name: array.shape for name, array in arrays.items()}
                if shapes == expected_shapes and arrays["spread"].min() > 0:
                    return cls(card, Logistic(**arrays))
            raise InputError("the model's arrays do not fit its card. Train the model again.")


@dataclass(frozen=True)
class ResponsePrediction:
    probability: float
    calibrated: bool
    """False for a random forest, whose output is an uncalibrated score."""
    notes: tuple[str, ...]


def predict_response(
    model: ResponseModel, patient: Patient, progress: Progress = ignore_progress
) -> ResponsePrediction:
    """Predict response from the stored visits marked baseline and early.

    Parameters
    ----------
    model : ResponseModel
    patient : Patient
    progress : callable

    Returns
    -------
    ResponsePrediction
        The `probability` from 0 to 1, whether it is `calibrated`, and caveats in `notes`.
    """
    with report_read_errors(patient.folder):
        model.card.check_patient(patient.record.synthetic)
        return predict_change(model, measure_patient_change(patient, model.card.paper, progress), patient)


def predict_change(model: ResponseModel, change: AdcChange, patient: Patient) -> ResponsePrediction:
    """Predict from `change`, which must be measured with the card's `paper`, and from clinical columns."""
    card = model.card
    card.check_patient(patient.record.synthetic)
    clinical = {
        normalise_heading(name): _parse_number(text) for name, text in patient.record.clinical.items()
    }
    available = clinical | change.features
    values = np.array([available.get(normalise_heading(name), math.nan) for name in card.features])
    if missing_features := [
        name for name, value in zip(card.features, values, strict=True) if not math.isfinite(value)
    ]:
        raise InputError(
            f"the patient has no value for {', '.join(missing_features)}, which the model needs. "
            "Check the ROIs, and keep any "
            "further column of the model's table with 'gbmviewer clinical --keep'."
        )
    low, high = np.array(card.ranges).T
    outlying = [
        card.features[column] for column in np.flatnonzero(np.abs(values - (low + high) / 2) > high - low)
    ]
    drafts = [visit.name for visit in change.visits if has_draft_contour(visit)]
    notes = {
        "The model was trained on this patient, so the prediction is optimistic.": (
            card.was_trained_on(patient.id, change.fingerprint)
        ),
        "The model was trained on synthetic patients.": card.synthetic,
        "A forest's output is a score, not a calibrated probability.": card.kind != "logistic",
        f"Far outside the training range: {', '.join(outlying)}.": outlying,
        f"Contours that are still drafts: {', '.join(drafts)}.": drafts,
        "The model came from a table, whose features must be those of "
        f"'response features{' --paper' if card.paper else ''}'.": card.labels == "table",
    }
    return ResponsePrediction(
        float(model.classifier.predict_scores(values[None])[0]),
        card.kind == "logistic",
        (*select_notes(notes), *get_messages(change.diagnostics)),
    )


def _parse_number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan
