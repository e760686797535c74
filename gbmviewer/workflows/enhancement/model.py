"""A trained model with its card, to and from a file."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Literal, get_args

import numpy as np

from gbmviewer.analysis.enhancement.assessment import Classifier
from gbmviewer.analysis.enhancement.baseline_classifiers import BoostingClassifier, ThresholdClassifier
from gbmviewer.analysis.enhancement.knn import Knn
from gbmviewer.core.errors import InputError
from gbmviewer.io import model_file
from gbmviewer.io.files import report_read_errors
from gbmviewer.io.manifest import Record

TASK = "enhancement"
Kind = Literal["knn", "boosting", "distance", "cni"]
KINDS: tuple[Kind, ...] = get_args(Kind)

_CLASSIFIERS: dict[Kind, type[Classifier]] = {
    "knn": Knn,
    "boosting": BoostingClassifier,
    "distance": ThresholdClassifier,
    "cni": ThresholdClassifier,
}


class MeanMetrics(Record):
    """Means over patients. None if no patient has the class that a metric needs."""

    sensitivity: float | None
    specificity: float | None
    az: float | None


class ModelCard(model_file.Card):
    task: str = TASK
    kind: Kind
    k: int | None
    grid: str
    """The title of the map that defined the sampling grid; empty for a table."""
    header_only: bool
    held_out: list[str]
    design: MeanMetrics | None
    """The k-NN's leave-one-patient-out metrics on the training set."""
    holdout: MeanMetrics | None


@dataclass(frozen=True, eq=False)
class FeatureStatistics:
    """Statistics of each feature in the training set. Each array has the shape (2, feature count)."""

    class_means: np.ndarray
    class_deviations: np.ndarray
    """Both over voxels: the negative class, then the positive."""
    mean_range: np.ndarray
    """The minimum and maximum of the k-NN's training points."""
    value_range: np.ndarray
    """The minimum and maximum of all voxels."""


@dataclass(frozen=True)
class EnhancementModel:
    """A trained model of new enhancement, from `train_enhancement` or `EnhancementModel.load`.

    Attributes
    ----------
    card : ModelCard
        The kind, features and their units, patient IDs, and test set metrics in `holdout`.
    classifier : Classifier
    statistics : FeatureStatistics
        Of the training set, in the features' units.
    """

    card: ModelCard
    classifier: Classifier
    statistics: FeatureStatistics

    @property
    def weights(self) -> dict[str, float]:
        """The k-NN's weights by feature; empty for another classifier."""
        if not isinstance(self.classifier, Knn):
            return {}
        return dict(zip(self.card.features, self.classifier.weights.tolist(), strict=True))

    def save(self, path: str | Path) -> None:
        model_file.write_model(Path(path), self.card, self.classifier.to_arrays() | vars(self.statistics))

    @classmethod
    def load(cls, path: str | Path) -> EnhancementModel:
        """Read a model file, or the model in a training output directory."""
        card, arrays = model_file.read_model(Path(path), ModelCard)
        feature_count, names = len(card.features), FeatureStatistics.__annotations__
        with report_read_errors(Path(path)):
            if len(card.units) != feature_count or any(
                np.shape(arrays.get(n, 0)) != (2, feature_count) for n in names
            ):
                raise InputError("the model's arrays do not fit its card. Train the model again.")
            classifier = _CLASSIFIERS[card.kind].from_arrays(arrays, feature_count)
        return cls(card, classifier, FeatureStatistics(*(arrays[name] for name in names)))
