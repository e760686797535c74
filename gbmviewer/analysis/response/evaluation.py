"""Cross-validation of a patient classifier, and tests against another classifier or chance."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from gbmviewer.analysis.response.classifiers import Scorer
from gbmviewer.analysis.validation.folds import Fold, create_patient_folds
from gbmviewer.analysis.validation.intervals import Interval, compute_mean_interval
from gbmviewer.analysis.validation.metrics import (
    Confusion,
    compute_class_fractions,
    compute_roc_curve,
    count_scores_by_class,
)
from gbmviewer.core.progress import Progress, ignore_progress

FitFunction = Callable[[np.ndarray, np.ndarray], Scorer]
"""Maps training values and responses to a score function."""

_ROC_POINTS = np.linspace(0, 1, 201)


@dataclass(frozen=True, eq=False)
class HeldOutScores:
    """Each patient's out-of-fold scores."""

    response: np.ndarray
    scores: np.ndarray
    """(repeats, patients)."""
    threshold: float
    groups: Sequence[tuple[int, np.ndarray]]
    """Pairs of a repeat's index and the patients whose scores are ranked together for the AUC."""

    @property
    def correct_fraction(self) -> np.ndarray:
        """For each patient, the fraction of repeats that classified it correctly."""
        return ((self.scores > self.threshold) == self.response).mean(axis=0)

    def compute_metrics(self) -> dict[str, float]:
        confusion = Confusion.from_predictions(
            np.broadcast_to(self.response, self.scores.shape), self.scores > self.threshold
        )
        names = ("accuracy", "sensitivity", "specificity")
        return {name: getattr(confusion, name) for name in names} | {"az": self.compute_auc()}

    def compute_intervals(self, seed: int) -> dict[str, Interval]:
        """Return 95% confidence intervals: by bootstrap over patients, and by DeLong's method for the AUC."""
        placements, classes = self._compute_placements(), (self.response, ~self.response)
        half_width = 1.96 * math.sqrt(
            sum(placements[in_class].var(ddof=1) / in_class.sum() for in_class in classes)
        )
        return {
            "accuracy": compute_mean_interval(self.correct_fraction, seed),
            "sensitivity": compute_mean_interval(self.correct_fraction[classes[0]], seed),
            "specificity": compute_mean_interval(self.correct_fraction[classes[1]], seed),
            "az": (max(self.compute_auc() - half_width, 0.0), min(self.compute_auc() + half_width, 1.0)),
        }

    def compute_auc(self) -> float:
        return float(self._compute_placements()[self.response].mean())

    def compute_roc_curve(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the ROC curve's false-positive rates and sensitivities, averaged over the groups."""
        curves = [
            compute_roc_curve(self.response[rows], self.scores[repeat, rows]) for repeat, rows in self.groups
        ]
        if len(curves) == 1:
            return curves[0].false_positive_rate, curves[0].sensitivity
        sensitivities = [
            np.interp(_ROC_POINTS, curve.false_positive_rate, curve.sensitivity) for curve in curves
        ]
        responders = [self.response[rows].sum() for _, rows in self.groups]
        return np.r_[0, _ROC_POINTS], np.r_[0, np.average(sensitivities, axis=0, weights=responders)]

    def _compute_placements(self) -> np.ndarray:
        """Return DeLong's placement values: the fraction of the other class that a patient outranks."""
        placements = np.zeros(self.scores.shape)
        for repeat, rows in self.groups:
            response, scores = self.response[rows], self.scores[repeat, rows]
            levels, counts = count_scores_by_class(response, scores)
            below = [
                (np.cumsum(fraction) - fraction / 2)[levels.searchsorted(scores)]
                for fraction in compute_class_fractions(counts)
            ]
            placements[repeat, rows] = np.where(response, below[0], 1 - below[1])
        return placements.mean(axis=0)


def cross_validate(
    fit: FitFunction,
    values: np.ndarray,
    response: np.ndarray,
    folds: Sequence[Fold],
    threshold: float,
    pooled: bool,
    progress: Progress = ignore_progress,
) -> HeldOutScores:
    """Return out-of-fold scores. The AUC is per fold, which needs both classes, unless `pooled`.

    Pooling mixes the scores of different models, which biases the AUC of a weak model below 0.5.
    """
    patient_count = len(response)
    scores = np.empty((sum(len(test) for _, test in folds) // patient_count, patient_count))
    groups, scored_count = [], 0
    for fold_index, (training, test) in enumerate(folds):
        progress(fold_index / len(folds), "Cross-validating")
        scores[scored_count // patient_count, test] = fit(values[training], response[training])(values[test])
        groups.append((scored_count // patient_count, test))
        scored_count += len(test)
    pooled_groups = [(repeat, np.arange(patient_count)) for repeat in range(len(scores))]
    return HeldOutScores(response, scores, threshold, pooled_groups if pooled else groups)


def run_permutation_test(
    fit: FitFunction,
    values: np.ndarray,
    response: np.ndarray,
    fold_count: int,
    permutation_count: int,
    seed: int,
    progress: Progress = ignore_progress,
) -> tuple[float, np.ndarray]:
    """Return the p-value of the cross-validated AUC, and the AUC of each permutation, refitted in full."""
    rng, aucs = np.random.default_rng([seed, 1]), np.empty(permutation_count + 1)
    for index in range(permutation_count + 1):
        progress(index / (permutation_count + 1), "Shuffling the labels")
        labels = rng.permutation(response) if index else response
        folds = create_patient_folds(labels, fold_count, seed + index)
        aucs[index] = cross_validate(fit, values, labels, folds, 0.5, pooled=False).compute_auc()
    return float((aucs >= aucs[0] - 1e-12).mean()), aucs[1:]


def compute_proportions_p(first: float, second: float, patient_count: int) -> float:
    """Return the p-value of the paper's two-sided test, which treats two accuracies as independent."""
    pooled = (first + second) / 2
    if first == second:
        return 1.0
    return math.erfc(abs(first - second) / math.sqrt(4 * pooled * (1 - pooled) / patient_count))


def compute_mcnemar_p(first: HeldOutScores, second: HeldOutScores) -> float:
    """Return the exact two-sided p-value. A patient counts as correct if most repeats were."""
    from scipy.stats import binomtest

    first_correct, second_correct = first.correct_fraction > 0.5, second.correct_fraction > 0.5
    discordant_count = int((first_correct != second_correct).sum())
    return (
        float(binomtest(int((first_correct & ~second_correct).sum()), discordant_count).pvalue)
        if discordant_count
        else 1.0
    )
