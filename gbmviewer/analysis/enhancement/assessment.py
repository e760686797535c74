"""Metrics of a score map as a prediction of one patient's new enhancement."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from gbmviewer.analysis.enhancement.baseline_classifiers import BoostingClassifier, ThresholdClassifier
from gbmviewer.analysis.enhancement.knn import Knn
from gbmviewer.analysis.enhancement.voxels import PatientVoxels
from gbmviewer.analysis.validation.metrics import (
    Confusion,
    compute_auc,
    compute_roc_curve,
    count_scores_by_class,
)

Classifier = Knn | ThresholdClassifier | BoostingClassifier

POSITIVE_SCORE = 0.5
"""The decision threshold: a score at or above it is classified as positive."""
MARGIN_MM = 15.0
METRIC_NAMES = ("sensitivity", "specificity", "az", "precision", "coverage")
ROC_STEPS = np.linspace(0, 1, 101)


@dataclass(frozen=True, eq=False)
class PatientMetrics:
    """A metric is NaN if the patient lacks a class or a contour that it needs. `az` is the AUC."""

    sensitivity: float
    specificity: float
    az: float
    precision: float
    coverage: float
    """The fraction of positive voxels among the top-scoring ones, as many as a 15 mm margin holds."""
    roc: np.ndarray
    """The sensitivity at each false-positive rate of `ROC_STEPS`."""


def compute_coverage(positive: np.ndarray, scores: np.ndarray, voxel_count: int) -> float:
    """Return the fraction of positives among the top `voxel_count` scores. Ties count proportionally."""
    if not positive.any():
        return math.nan
    counts = count_scores_by_class(positive, scores)[1][:, ::-1]
    cumulative_total = np.r_[0, np.cumsum(counts.sum(axis=0))]
    cumulative_positives = np.r_[0, np.cumsum(counts[1])]
    return float(np.interp(voxel_count, cumulative_total, cumulative_positives) / cumulative_positives[-1])


def evaluate_scores(patient: PatientVoxels, scores: np.ndarray) -> PatientMetrics:
    positive, distance_mm = patient.positive, patient.distance_mm
    confusion = Confusion.from_predictions(positive, scores >= POSITIVE_SCORE)
    curve = compute_roc_curve(positive, scores)
    return PatientMetrics(
        confusion.sensitivity,
        confusion.specificity,
        compute_auc(positive, scores),
        confusion.precision if positive.any() else math.nan,
        math.nan
        if distance_mm is None
        else compute_coverage(positive, scores, int((distance_mm <= MARGIN_MM).sum())),
        np.interp(ROC_STEPS, curve.false_positive_rate, curve.sensitivity),
    )


def evaluate_patient(
    patient: PatientVoxels, classifiers: Mapping[str, Classifier]
) -> dict[str, PatientMetrics]:
    return {
        name: evaluate_scores(patient, classifier.predict_scores(patient.values, patient.distance_mm))
        for name, classifier in classifiers.items()
    }
