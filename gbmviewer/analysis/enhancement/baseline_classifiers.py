"""The baseline classifiers for the k-NN: a threshold on one feature, and gradient boosting."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from gbmviewer.analysis.enhancement.cost import compute_cost, find_min_cost_index
from gbmviewer.analysis.enhancement.knn import apply_softsign
from gbmviewer.analysis.enhancement.voxels import PatientVoxels
from gbmviewer.analysis.trees import TreeEnsemble
from gbmviewer.analysis.validation.metrics import compute_auc
from gbmviewer.analysis.voxelwise import iterate_blocks
from gbmviewer.core.errors import InputError
from gbmviewer.core.progress import Progress, ignore_progress

DISTANCE_COLUMN = -1
"""A column index that selects the distance from the tumour instead of a feature."""

THRESHOLD_COUNT = 1000
_BOOSTING_VOXELS = 8000
_BLOCK_VOXELS = 10_000


def _require_distance(distance_mm: np.ndarray | None) -> np.ndarray:
    if distance_mm is None:
        raise InputError("the model needs the distance from the tumour. Contour the enhancing tumour first.")
    return distance_mm


def _get_column(values: np.ndarray, distance_mm: np.ndarray | None, column: int) -> np.ndarray:
    return (_require_distance(distance_mm) if column == DISTANCE_COLUMN else values[:, column]).astype(float)


@dataclass(frozen=True)
class ThresholdClassifier:
    """Positive at or above `level` if `scale` is positive, and at or below it otherwise."""

    column: int
    level: float
    scale: float

    @classmethod
    def fit(cls, patients: Sequence[PatientVoxels], column: int) -> tuple[ThresholdClassifier, float]:
        """Return the best of 1,000 evenly spaced thresholds of either sign, and its cost (section 2.7)."""
        columns = [_get_column(patient.values, patient.distance_mm, column) for patient in patients]
        low, high = min(map(np.min, columns)), max(map(np.max, columns))
        levels = np.linspace(low, high, THRESHOLD_COUNT)
        metrics = np.full((len(patients), 2, THRESHOLD_COUNT, 3), np.nan)
        for (ascending, descending), patient, values in zip(metrics, patients, columns, strict=True):
            for metric_index, label in enumerate((True, False)):
                if (sorted_values := np.sort(values[patient.positive == label])).size:
                    above = 1 - np.searchsorted(sorted_values, levels, "left") / sorted_values.size
                    below = np.searchsorted(sorted_values, levels, "right") / sorted_values.size
                    ascending[:, metric_index], descending[:, metric_index] = (
                        (above, below) if label else (1 - above, 1 - below)
                    )
            ascending[:, 2] = compute_auc(patient.positive, values)
            descending[:, 2] = 1 - ascending[:, 2]
        costs = compute_cost(metrics, 1).ravel()
        inverted, level_index = divmod(find_min_cost_index(costs), THRESHOLD_COUNT)
        scale = float(np.hstack(columns).std()) or 1.0
        return cls(column, float(levels[level_index]), -scale if inverted else scale), float(costs.min())

    def predict_scores(
        self, values: np.ndarray, distance_mm: np.ndarray | None = None, progress: Progress = ignore_progress
    ) -> np.ndarray:
        """Return scores from 0 to 1 that are monotonic in the feature, and 0.5 at `level`."""
        return apply_softsign((_get_column(values, distance_mm, self.column) - self.level) / self.scale)

    def to_arrays(self) -> dict[str, np.ndarray]:
        return {name: np.asarray(value) for name, value in vars(self).items()}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray], feature_count: int) -> ThresholdClassifier:
        are_scalars = all(np.shape(arrays.get(name, [])) == () for name in ("column", "level", "scale"))
        if not (are_scalars and DISTANCE_COLUMN <= arrays["column"] < feature_count and arrays["scale"]):
            raise InputError(
                f"the model's column, level and scale do not fit its card of {feature_count} features. "
                "Train the model again."
            )
        return cls(int(arrays["column"]), float(arrays["level"]), float(arrays["scale"]))


@dataclass(frozen=True)
class BoostingClassifier:
    trees: TreeEnsemble
    with_distance: bool
    """Whether the distance from the tumour is appended to the features."""

    @classmethod
    def fit(cls, patients: Sequence[PatientVoxels], seed: int) -> BoostingClassifier:
        """Fit a voxel sample, weighted equally by class and, within a class, by patient."""
        from sklearn.ensemble import GradientBoostingClassifier

        sample = [
            patient.subsample(max(50, _BOOSTING_VOXELS // (2 * len(patients))), seed) for patient in patients
        ]
        with_distance = sample[0].distance_mm is not None
        values = np.vstack(
            [_stack_inputs(patient.values, patient.distance_mm, with_distance) for patient in sample]
        )
        positive = np.hstack([patient.positive for patient in sample])
        weight = np.hstack(
            [1 / np.bincount(patient.positive)[patient.positive.astype(int)] for patient in sample]
        )
        weight /= np.bincount(positive, weight)[positive.astype(int)]
        booster = GradientBoostingClassifier(
            n_estimators=60, subsample=0.5, max_features=0.3, min_samples_leaf=10, random_state=seed % 2**32
        )
        booster.fit(values, positive, sample_weight=weight * len(weight))
        return cls(TreeEnsemble.from_boosting(booster), with_distance)

    def predict_scores(
        self, values: np.ndarray, distance_mm: np.ndarray | None = None, progress: Progress = ignore_progress
    ) -> np.ndarray:
        inputs = _stack_inputs(values, distance_mm, self.with_distance)
        blocks = iterate_blocks(len(inputs), _BLOCK_VOXELS, progress, "Classifying voxels")
        return np.hstack([np.empty(0), *(self.trees.predict_scores(inputs[block]) for block in blocks)])

    def to_arrays(self) -> dict[str, np.ndarray]:
        return self.trees.to_arrays() | {"with_distance": np.array(self.with_distance)}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray], feature_count: int) -> BoostingClassifier:
        with_distance = bool(np.any(arrays.get("with_distance", False)))
        return cls(TreeEnsemble.from_arrays(arrays, feature_count + with_distance), with_distance)


def _stack_inputs(values: np.ndarray, distance_mm: np.ndarray | None, with_distance: bool) -> np.ndarray:
    return np.column_stack([values, _require_distance(distance_mm)]) if with_distance else values
