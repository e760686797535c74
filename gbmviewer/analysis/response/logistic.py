"""A calibrated ridge logistic model, quick enough to refit thousands of times for a permutation test."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

PENALTIES = np.geomspace(1000, 0.1, 9)
CLIP_SDS = 3.0
"""A rate of change has long tails, so values are clipped at this many robust SDs from the median."""

_IQR_OF_GAUSSIAN = 1.349
_MAX_STEPS = 50


@dataclass(frozen=True, eq=False)
class Logistic:
    centre: np.ndarray
    spread: np.ndarray
    weights: np.ndarray
    """Log-odds per robust SD of each feature."""
    intercept: np.ndarray

    @classmethod
    def fit(cls, values: np.ndarray, response: np.ndarray) -> Logistic:
        """Fit the scaling, the penalty, the weights and the calibration, all from these patients alone."""
        centre, spread = compute_robust_scale(values)
        design = np.column_stack([np.ones(len(values)), standardize_values(values, centre, spread)])
        weights, held_out = fit_ridge_path(design, response, PENALTIES)
        best_index = int(np.logaddexp(0, np.where(response, -held_out, held_out)).sum(axis=1).argmin())
        # Platt scaling of the held-out log-odds, shrunk towards the identity since cohorts are small.
        log_odds = held_out[best_index]
        calibration_design = np.column_stack([np.ones(len(log_odds)), log_odds])
        shift, slope_offset = fit_ridge_path(calibration_design, response, np.ones(1), log_odds)[0][0]
        slope = max(1 + slope_offset, 0)
        return cls(
            centre, spread, slope * weights[best_index, 1:], np.array(slope * weights[best_index, 0] + shift)
        )

    def predict_scores(self, values: np.ndarray) -> np.ndarray:
        """Return the probability of response for each row."""
        return expit(standardize_values(values, self.centre, self.spread) @ self.weights + self.intercept)


def compute_robust_scale(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each column's median, and the smaller of its SD and its IQR-based SD."""
    low, centre, high = np.percentile(values, (25, 50, 75), axis=0)
    spread = np.minimum(np.where(high > low, (high - low) / _IQR_OF_GAUSSIAN, np.inf), values.std(axis=0))
    return centre, np.where(np.ptp(values, axis=0) > 0, spread, 1)


def standardize_values(values: np.ndarray, centre: np.ndarray, spread: np.ndarray) -> np.ndarray:
    return ((values - centre) / spread).clip(-CLIP_SDS, CLIP_SDS)


def fit_ridge_path(
    design: np.ndarray, response: np.ndarray, penalties: np.ndarray, offset: np.ndarray | float = 0.0
) -> tuple[np.ndarray, np.ndarray]:
    """Return, for each of `penalties`, the weights and each row's leave-one-out log-odds.

    The first column is the intercept, and is not penalised. Leaving a row out is one Newton step from the
    whole fit (Pregibon's approximation).
    """
    ridge = np.outer(penalties, np.arange(design.shape[1]) > 0)
    weights = np.zeros(ridge.shape)
    for _ in range(_MAX_STEPS):
        log_odds = weights @ design.T + offset
        probability = expit(log_odds)
        variance, residual = probability * (1 - probability), response - probability
        hessian = (design.T * variance[:, None]) @ design + ridge[:, None] * np.eye(design.shape[1])
        step = np.linalg.solve(hessian, (residual @ design - ridge * weights)[..., None])[..., 0]
        max_step = np.abs(step).max(axis=1, keepdims=True)
        if max_step.max() < 1e-6:
            break
        weights += step / np.maximum(max_step, 1)
    leverage = ((design @ np.linalg.inv(hessian)) * design).sum(axis=2)
    return weights, log_odds - residual * leverage / (1 - variance * leverage)
