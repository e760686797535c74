"""The paper's leave-one-patient-out cost (equations 5-7), and its metrics."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gbmviewer.analysis.enhancement.voxels import Moments, PatientVoxels
from gbmviewer.analysis.validation.metrics import compute_mean_and_sd
from gbmviewer.core.errors import InputError

MIN_PATIENTS = 2
MAX_PATIENTS = 500


@dataclass(frozen=True)
class Score:
    """The cost at the best `k`. The metrics are means over patients; `az` is the AUC."""

    cost: float
    k: int
    sensitivity: float
    specificity: float
    az: float


def compute_cost(metrics: np.ndarray, feature_count: int) -> np.ndarray:
    """Return the cost of (patients, …, 3) sensitivities, specificities and AUCs. NaN means add no cost."""
    return _combine_cost_terms(*compute_mean_and_sd(metrics), feature_count)


def _combine_cost_terms(mean: np.ndarray, sd: np.ndarray, feature_count: int) -> np.ndarray:
    shortfall, imbalance = np.fmax(1 - mean, 0), np.fmax(np.abs(mean[..., 0] - mean[..., 1]), 0)
    return shortfall**2 @ (1, 1, 0.01) + 0.5 * imbalance + sd @ (0.05, 0.05, 0) + 0.002 * feature_count


def find_min_cost_index(costs: np.ndarray) -> int:
    """Return the index of the first minimum of `costs`, compared at 12 decimals."""
    return int(np.round(costs, 12).argmin())


def check_cohort(patients: Sequence[PatientVoxels]) -> None:
    two_class_count = sum(patient.has_both_classes for patient in patients)
    if two_class_count < MIN_PATIENTS:
        raise InputError(
            f"Leaving one patient out needs {MIN_PATIENTS} patients with both positive and negative voxels, "
            f"and {two_class_count} of these {len(patients)} have both. Add patients with new enhancement."
        )
    if len(patients) > MAX_PATIENTS:
        raise InputError(
            f"the cohort has {len(patients):,} patients; the limit is {MAX_PATIENTS}. Choose fewer."
        )


@dataclass(frozen=True, eq=False)
class Scorer:
    """Computes the cost of feature weights on subsets of `patients`, given by index.

    `moments` gives the training points, which may come from more voxels than `patients` hold.
    """

    patients: Sequence[PatientVoxels]
    moments: Moments
    dtype: type = np.float64
    max_k: int = 2 * MAX_PATIENTS

    @cached_property
    def _packed_voxels(self) -> tuple[np.ndarray, ...]:
        from gbmviewer.analysis.enhancement import kernel

        # Centring changes no distance, and keeps the products small enough for single precision.
        centre = self.moments[np.array([0])].compute_pooled_moments()[0]
        sizes = np.array([np.count_nonzero(p.positive == label) for p in self.patients for label in (0, 1)])
        starts = np.r_[0, np.cumsum(-(-sizes // kernel.BLOCK_SIZE))]
        blocks = kernel.allocate_aligned_blocks((starts[-1], len(centre)), self.dtype)
        for group, start in enumerate(starts[:-1]):
            patient = self.patients[group // 2]
            values = patient.values[patient.positive == group % 2]
            kernel.pack_blocks(values, np.arange(len(centre)), centre, blocks[start:])
        return blocks, starts, sizes, self.moments.means.reshape(-1, len(centre)) - centre

    def compute_metrics(
        self, weights: np.ndarray, training: np.ndarray, test: np.ndarray, max_k: int
    ) -> np.ndarray:
        """Return sensitivity, specificity and AUC as (test patients, odd k up to `max_k`, 3)."""
        from gbmviewer.analysis.enhancement import kernel

        metrics = np.empty((len(test), (max_k + 1) // 2, 3))
        scratch = kernel.allocate_aligned_blocks((2, len(training)), self.dtype)
        # Only the weights' ratios matter, and their squares must not overflow.
        kernel.compute_patient_metrics(
            *self._packed_voxels, weights / weights.max(), training, test, scratch, metrics
        )
        return metrics

    def score_leave_one_out(self, weights: np.ndarray, patients: np.ndarray | None = None) -> Score:
        """Return the cost at the best k: any odd k below the number of points in the smallest fold."""
        patients = np.arange(len(self.patients)) if patients is None else patients
        point_counts = (self.moments.counts[patients] > 0).sum(axis=1)
        max_k = min(max(1, point_counts.sum() - point_counts.max() - 1), self.max_k)
        metrics = self.compute_metrics(weights, patients, patients, max_k)
        mean, sd = compute_mean_and_sd(metrics)
        costs = _combine_cost_terms(mean, sd, int(np.count_nonzero(weights)))
        best_index = find_min_cost_index(costs)
        return Score(float(costs[best_index]), 2 * best_index + 1, *mean[best_index].tolist())

    def compute_held_out_cost(
        self, weights: np.ndarray, k: int, training: np.ndarray, test: np.ndarray
    ) -> float:
        """Return the cost on the patients `test`, with training points from the patients `training`."""
        return float(
            compute_cost(
                self.compute_metrics(weights, training, test, k)[:, -1], int(np.count_nonzero(weights))
            )
        )
