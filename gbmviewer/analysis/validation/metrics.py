"""Confusion metrics, AUC and the ROC curve. A metric is NaN if a class that it needs is absent."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np


def _divide_or_nan(numerator: int, denominator: int) -> float:
    return numerator / denominator if denominator else math.nan


@dataclass(frozen=True)
class Confusion:
    true_positives: int
    false_positives: int
    false_negatives: int
    true_negatives: int

    @classmethod
    def from_predictions(cls, positive: np.ndarray, predicted: np.ndarray) -> Confusion:
        """Count the outcomes of the binary labels `positive` and predictions `predicted`."""
        cells = 2 * np.asarray(predicted, bool).ravel() + np.asarray(positive, bool).ravel()
        return cls(*np.bincount(cells, minlength=4)[::-1].tolist())

    @property
    def sensitivity(self) -> float:
        return _divide_or_nan(self.true_positives, self.true_positives + self.false_negatives)

    @property
    def specificity(self) -> float:
        return _divide_or_nan(self.true_negatives, self.true_negatives + self.false_positives)

    @property
    def precision(self) -> float:
        return _divide_or_nan(self.true_positives, self.true_positives + self.false_positives)

    @property
    def accuracy(self) -> float:
        correct_count = self.true_positives + self.true_negatives
        return _divide_or_nan(correct_count, correct_count + self.false_positives + self.false_negatives)


@dataclass(frozen=True, eq=False)
class RocCurve:
    """From (0, 0) to (1, 1): the rates when scores at or above each threshold are called positive."""

    false_positive_rate: np.ndarray
    sensitivity: np.ndarray
    thresholds: np.ndarray


def count_scores_by_class(positive: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct `scores`, ascending, and their counts of negatives (row 0) and positives."""
    levels, level_indices = np.unique(scores, return_inverse=True)
    counts = np.bincount(level_indices + len(levels) * np.asarray(positive, bool), minlength=2 * len(levels))
    return levels, counts.reshape(2, -1)


def compute_class_fractions(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Normalise `counts` of shape (…, 2, levels) to the fractions of negatives and of positives."""
    with np.errstate(invalid="ignore"):
        fractions = counts / counts.sum(axis=-1, keepdims=True)
    return fractions[..., 0, :], fractions[..., 1, :]


def compute_auc(positive: np.ndarray, scores: np.ndarray) -> float:
    """Return the area under the ROC curve: Wilcoxon's statistic, with ties counting 0.5."""
    if not len(scores):
        return math.nan
    negatives, positives = compute_class_fractions(count_scores_by_class(positive, scores)[1])
    return float((positives * (np.cumsum(negatives) - negatives / 2)).sum())


def compute_roc_curve(positive: np.ndarray, scores: np.ndarray) -> RocCurve:
    levels, counts = count_scores_by_class(positive, scores)
    negatives, positives = (
        np.r_[0, np.cumsum(fractions[::-1])] for fractions in compute_class_fractions(counts)
    )
    return RocCurve(negatives, positives, np.r_[np.inf, levels[::-1]])


def compute_mean_and_sd(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean and sample SD of `values` over axis 0, ignoring NaN. One value has an SD of 0."""
    is_present = ~np.isnan(values)
    count = is_present.sum(axis=0)
    with np.errstate(invalid="ignore"):
        mean = np.where(is_present, values, 0).sum(axis=0) / count
    squares = (np.where(is_present, values - mean, 0) ** 2).sum(axis=0)
    return mean, np.sqrt(squares / np.maximum(count - 1, 1))
