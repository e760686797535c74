"""Comparing a prediction with the ground truth, and inspecting one voxel's features."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from gbmviewer.analysis.enhancement.assessment import POSITIVE_SCORE
from gbmviewer.analysis.validation.metrics import Confusion
from gbmviewer.core.mask import Mask
from gbmviewer.core.sampling import resample_mask
from gbmviewer.core.visit import Scan
from gbmviewer.workflows.enhancement.ground_truth import GroundTruth
from gbmviewer.workflows.enhancement.prediction import Prediction

CONFUSION_COLOURS = {"True positive": "#f0e442", "False positive": "#0072b2", "False negative": "#d55e00"}
"""These also differ in lightness, for colour-blind readers."""


@dataclass(frozen=True)
class ConfusionMasks:
    """Masks on the prediction's grid."""

    true_positive: Mask
    false_positive: Mask
    missed: Mask
    confusion: Confusion


@dataclass(frozen=True)
class FeatureAtVoxel:
    name: str
    unit: str
    value: float
    weight: float | None
    """None unless the model is a k-NN."""
    negative: tuple[float, float]
    positive: tuple[float, float]
    """Like `negative`, the mean and standard deviation over that class's training voxels."""


def compute_confusion_masks(
    prediction: Scan, truth: GroundTruth, threshold: float = POSITIVE_SCORE
) -> ConfusionMasks:
    """Classify the voxels that have a score and lie inside the follow-up image."""
    evaluated = prediction.measured & truth.get_observed_mask(prediction.grid)
    predicted = prediction.get_threshold_mask(threshold) & evaluated
    positive = resample_mask(truth.positive, prediction.grid) & evaluated
    masks = (predicted & positive, predicted - positive, positive - predicted)
    counts = [mask.count for mask in masks]
    return ConfusionMasks(*masks, Confusion(counts[0], counts[1], counts[2], evaluated.count - sum(counts)))


def get_features_at(prediction: Prediction, point_mm: ArrayLike) -> list[FeatureAtVoxel]:
    """Return a voxel's features with both classes' statistics; empty if the voxel has no score."""
    row, model = prediction.features.get_row_index(point_mm), prediction.model
    if row is None:
        return []
    classes = np.stack(
        [model.statistics.class_means.T, model.statistics.class_deviations.T], axis=-1
    ).tolist()
    return [
        FeatureAtVoxel(name, unit, value, model.weights.get(name), tuple(negative), tuple(positive))
        for name, unit, value, (negative, positive) in zip(
            model.card.features,
            model.card.units,
            prediction.features.values[row].tolist(),
            classes,
            strict=True,
        )
    ]
