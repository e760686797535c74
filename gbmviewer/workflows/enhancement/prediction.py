"""One patient's map of predicted new enhancement."""

from dataclasses import dataclass

import numpy as np

from gbmviewer.analysis.enhancement.feature_definitions import parse_column_feature
from gbmviewer.analysis.enhancement.features import MASK_INPUTS, Features
from gbmviewer.core.diagnostics import get_messages
from gbmviewer.core.errors import InputError
from gbmviewer.core.progress import Progress, ignore_progress, scale_progress
from gbmviewer.core.provenance import Provenance
from gbmviewer.core.roles import PREDICTION_ROLE
from gbmviewer.core.versions import get_library_versions
from gbmviewer.core.visit import Scan, Visit
from gbmviewer.core.volume import Volume
from gbmviewer.io.files import report_read_errors
from gbmviewer.io.patient import Patient
from gbmviewer.workflows.enhancement.eligibility import get_baseline_record
from gbmviewer.workflows.enhancement.feature_extraction import (
    compute_fingerprint,
    extract_visit_features,
    get_source_roles,
)
from gbmviewer.workflows.enhancement.model import EnhancementModel
from gbmviewer.workflows.preprocessing import load_inputs

_OUTLYING_PERCENT = 2

TRAINED_ON = "The model was trained on this patient, so the map is optimistic."
SYNTHETIC = "The model was trained on synthetic patients."
NOT_CONTOURED = "The visit has no contour of enhancing tumour, so what enhances already is scored too."


@dataclass(frozen=True, eq=False)
class Prediction:
    scan: Scan
    """Scores from 0 to 1, and NaN outside the scored region. Its notes hold the caveats."""
    features: Features
    model: EnhancementModel


def _get_input_roles(model: EnhancementModel) -> list[str]:
    return [*get_source_roles(list(map(parse_column_feature, model.card.features))), *MASK_INPUTS]


def predict_enhancement(
    model: EnhancementModel, patient: Patient, progress: Progress = ignore_progress
) -> Scan:
    """Predict new enhancement from a stored patient's baseline visit. Nothing is stored.

    Parameters
    ----------
    model : EnhancementModel
    patient : Patient
    progress : callable

    Returns
    -------
    Scan
        Scores from 0 to 1, positive from 0.5, and NaN outside the scored region. Caveats are in `notes`.
    """
    with report_read_errors(patient.folder):
        baseline = get_baseline_record(patient)
    visit = load_inputs(
        patient, baseline.name, _get_input_roles(model), progress=scale_progress(progress, 0, 0.1)
    )
    synthetic, step = patient.record.synthetic, scale_progress(progress, 0.1, 1)
    return predict_with_features(model, visit, patient.id, synthetic, step).scan


def predict_with_features(
    model: EnhancementModel,
    visit: Visit,
    patient_id: str,
    synthetic: bool,
    progress: Progress = ignore_progress,
) -> Prediction:
    """Predict from `visit`. Missing maps and registrations are computed as in training, and not stored."""
    card, definitions = model.card, list(map(parse_column_feature, model.card.features))
    try:
        card.check_patient(synthetic)
        registered, features, diagnostics = extract_visit_features(
            visit, definitions, card.header_only, scale_progress(progress, 0, 0.8)
        )
        for name, reason in features.missing.items():
            raise InputError(f"the model needs {name}, which is missing since {reason}")
        notes = [*get_messages(diagnostics), *_check_feature_ranges(model, features.values)]
        scores = model.classifier.predict_scores(
            features.values, features.distance_mm, scale_progress(progress, 0.8, 1)
        )
    except InputError as error:
        raise InputError(f"Patient {patient_id}: {error}") from error
    is_training_patient, hashes = (
        card.was_trained_on(patient_id, compute_fingerprint(registered)),
        visit.get_input_hashes(),
    )
    provenance = Provenance(
        inputs={
            role: hashes.get(role, "")
            for role in _get_input_roles(model)
            if role in hashes or role in MASK_INPUTS
        },
        parameters={
            "model": card.kind,
            "features": ",".join(card.features),
            "trained_on_this_patient": is_training_patient,
        },
        versions=get_library_versions(),
    )
    if card.synthetic:
        notes.insert(0, SYNTHETIC)
    if is_training_patient:
        notes.insert(0, TRAINED_ON)
    if hashes.keys().isdisjoint(("enhancing", "region")):
        notes.append(NOT_CONTOURED)
    volume = Volume(features.to_image(scores), features.region.grid, synthetic=synthetic)
    return Prediction(
        Scan(PREDICTION_ROLE, volume, notes=tuple(notes), provenance=provenance), features, model
    )


def _check_feature_ranges(model: EnhancementModel, values: np.ndarray) -> list[str]:
    """Return a note for each feature that is far outside its training range."""
    card, (lowest, highest), means = model.card, model.statistics.value_range, model.statistics.mean_range
    low, high = np.percentile(
        values[:: 1 + len(values) // 50_000], (_OUTLYING_PERCENT, 100 - _OUTLYING_PERCENT), 0
    )
    is_disjoint = (low > means[1]) | (high < means[0])
    is_extreme = (low < lowest - (highest - lowest) / 2) | (high > highest + (highest - lowest) / 2)
    notes = []
    for index in np.flatnonzero(is_disjoint | is_extreme):
        name = card.features[index]
        finding = (
            f"{name} runs from {low[index]:.3g} to {high[index]:.3g}, far outside the training range, where "
            f"patients' means ran from {means[0, index]:.3g} to {means[1, index]:.3g}."
        )
        # A table's columns state no unit, so they may be on another scale than the maps.
        if is_disjoint[index] and not card.grid and model.weights.get(name, 1):
            raise InputError(
                f"the feature {finding} Train on the project, or on a table from 'enhancement features'."
            )
        notes.append(f"This patient's {finding} Check its unit, and do not trust the map.")
    return notes
