"""The results of training, for the report, the window and the command line."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from gbmviewer.analysis.enhancement.assessment import METRIC_NAMES, PatientMetrics
from gbmviewer.analysis.enhancement.model_selection import ModelSelection
from gbmviewer.analysis.validation.intervals import Interval, compute_mean_interval
from gbmviewer.analysis.validation.metrics import compute_mean_and_sd
from gbmviewer.workflows.enhancement.model import EnhancementModel
from gbmviewer.workflows.enhancement.parameters import Scheme, TrainingParameters


@dataclass(frozen=True)
class Estimate:
    """A metric's distribution over patients. NaN if it is undefined in all of them."""

    mean: float
    sd: float
    interval: Interval


def compute_estimate(values: Sequence[float] | np.ndarray, seed: int) -> Estimate:
    mean, sd = compute_mean_and_sd(np.array(values, float))
    return Estimate(float(mean), float(sd), compute_mean_interval(values, seed))


@dataclass(frozen=True)
class EvaluationResult:
    """The metrics of patients, each scored by models that were trained without that patient."""

    patients: dict[str, dict[str, PatientMetrics]]
    """By patient, then model."""
    seed: int

    def get_estimates(self) -> dict[str, dict[str, Estimate]]:
        """Return the estimates by model, then metric. "gap" is |sensitivity - specificity|."""
        return {model: self._estimate_metrics(model) for model in next(iter(self.patients.values()), {})}

    def estimate_auc_gain(self, model: str, baseline: str) -> Estimate:
        """Return the paired difference in AUC between `model` and `baseline`."""
        return compute_estimate(
            [metrics[model].az - metrics[baseline].az for metrics in self.patients.values()], self.seed
        )

    def get_summary(self) -> dict[str, dict[str, object]]:
        """Return each model's mean metrics and their 95% intervals, as plain values."""
        return {
            model: {name: estimate.mean for name, estimate in estimates.items()}
            | {f"{name}_interval": estimate.interval for name, estimate in estimates.items()}
            for model, estimates in self.get_estimates().items()
        }

    def _estimate_metrics(self, model: str) -> dict[str, Estimate]:
        results = [metrics[model] for metrics in self.patients.values()]
        values_by_metric = {name: [getattr(result, name) for result in results] for name in METRIC_NAMES}
        values_by_metric["gap"] = [abs(result.sensitivity - result.specificity) for result in results]
        return {name: compute_estimate(values, self.seed) for name, values in values_by_metric.items()}


@dataclass(frozen=True)
class TrainingResult:
    model: EnhancementModel
    path: Path
    parameters: TrainingParameters
    model_selection: ModelSelection
    """The k-NN, the models that it is compared with, and the record of the search."""
    test_result: EvaluationResult
    test_costs: dict[int, list[float]]
    """By bits and generation, computed after the search."""
    validations: dict[Scheme, EvaluationResult]
    left_out: dict[str, str]
    notes: dict[str, list[str]]

    @property
    def evaluations(self) -> int:
        """The number of cost evaluations: those of the searches, and one to select k."""
        return 1 + sum(search.evaluations for search in self.model_selection.searches.values())

    @property
    def weights(self) -> dict[str, float]:
        """The k-NN's weights, whichever model was saved."""
        return dict(zip(self.model.card.features, self.model_selection.knn.weights.tolist(), strict=True))

    @property
    def selection_frequency(self) -> dict[str, float]:
        """The fraction of restarts in which each feature had a non-zero weight. Empty without a search."""
        if not (search := self.model_selection.searches.get(self.parameters.bits)):
            return {}
        used = [run.get_best(search.generation)[0] > 0 for run in search.restarts]
        return dict(zip(self.model.card.features, np.mean(used, axis=0).tolist(), strict=True))

    def get_details(self) -> dict[str, object]:
        """Return the search's outcome and every classifier's metrics, under their `--json` keys."""
        search = self.model_selection.searches.get(self.parameters.bits)
        return {
            "cost": self.model_selection.score.cost,
            "generation": search.generation if search else 0,
            "chosen_share": self.selection_frequency,
            "classifiers": self.test_result.get_summary(),
            "validation": {scheme: result.get_summary() for scheme, result in self.validations.items()},
            "left_out": self.left_out,
        }
