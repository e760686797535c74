"""Batched solvers for many small least-squares problems."""

from collections.abc import Callable
from typing import NamedTuple

import numba
import numpy as np

Linearise = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""Maps rows and their parameters to each row's AᵀA, where A is [Jacobian, residual] in noise SDs."""

_MAX_STEPS = 40
_INITIAL_DAMPING = 1e-3
# A step that would lower χ² by this much moves the parameters by a fifth of their standard error.
_CONVERGENCE_TOLERANCE = 0.05


class Parameter(NamedTuple):
    """Bounds, and the SD of a Gaussian prior that regularises a poorly constrained fit."""

    low: float = -np.inf
    high: float = np.inf
    prior_sd: float = np.inf


@numba.njit(cache=True, nogil=True, error_model="numpy")
def _solve_cholesky(matrix: np.ndarray, vector: np.ndarray) -> None:
    """Solve by Cholesky decomposition in place: `vector` becomes the solution. Reads the lower triangle."""
    size = len(vector)
    for row in range(size):
        for column in range(row + 1):
            value = matrix[row, column]
            for k in range(column):
                value -= matrix[row, k] * matrix[column, k]
            # The diagonal holds reciprocals.
            matrix[row, column] = value * matrix[column, column] if column < row else 1 / np.sqrt(value)
        value = vector[row]
        for k in range(row):
            value -= matrix[row, k] * vector[k]
        vector[row] = value * matrix[row, row]
    for row in range(size - 1, -1, -1):
        value = vector[row]
        for k in range(row + 1, size):
            value -= matrix[k, row] * vector[k]
        vector[row] = value * matrix[row, row]


@numba.njit(cache=True, nogil=True)
def solve_in_place(matrices: np.ndarray, vectors: np.ndarray) -> None:
    """Solve a stack of positive definite systems. `vectors` become the solutions, or NaN."""
    for index in range(len(vectors)):
        _solve_cholesky(matrices[index], vectors[index])


@numba.njit(cache=True, nogil=True, error_model="numpy")
def _advance_iteration(
    rows: np.ndarray,
    moments: np.ndarray,
    trial: np.ndarray,
    best: np.ndarray,
    best_moments: np.ndarray,
    best_cost: np.ndarray,
    damping: np.ndarray,
    prior: np.ndarray,
    bounds: np.ndarray,
) -> np.ndarray:
    """Accept or reject each row's `trial` and propose the next. Return which rows have not converged."""
    size = trial.shape[1]
    matrix, gradient, step = np.empty((size, size)), np.empty(size), np.empty(size)
    is_unconverged = np.empty(len(rows), np.bool_)
    for index in range(len(rows)):
        row = rows[index]
        cost = moments[index, size, size]
        for i in range(size):
            cost += ((trial[row, i] - prior[row, i]) / bounds[i, 2]) ** 2
        if cost < best_cost[row]:
            best_cost[row] = cost
            damping[row] *= 0.3
            for i in range(size + 1):
                for j in range(i + 1):
                    best_moments[row, i, j] = moments[index, i, j]
            for i in range(size):
                best[row, i] = trial[row, i]
        else:
            damping[row] = max(10 * damping[row], 0.05)
        for i in range(size):
            weight = 1 / bounds[i, 2] ** 2
            step[i] = gradient[i] = best_moments[row, size, i] - weight * (best[row, i] - prior[row, i])
            for j in range(i):
                matrix[i, j] = best_moments[row, i, j]
            matrix[i, i] = (best_moments[row, i, i] + weight) * (1 + damping[row]) + 1e-12
            if best[row, i] == (bounds[i, 0] if gradient[i] < 0 else bounds[i, 1]):
                matrix[i, i] = 1e30  # fixed at its bound
        _solve_cholesky(matrix, step)
        gain = 0.0
        for i in range(size):
            gain += step[i] * gradient[i]
        failed = np.isnan(gain)
        for i in range(size):
            value = best[row, i] + (0.0 if failed else step[i])
            trial[row, i] = min(max(value, bounds[i, 0]), bounds[i, 1])
        is_unconverged[index] = failed or gain > _CONVERGENCE_TOLERANCE
    return is_unconverged


def fit_least_squares(
    linearise: Linearise, start: np.ndarray, prior: np.ndarray, parameters: tuple[Parameter, ...]
) -> tuple[np.ndarray, np.ndarray]:
    """Return the Levenberg-Marquardt parameters and χ² for each row of `start`, with prior means `prior`."""
    row_count, size = start.shape
    bounds = np.array(parameters, float)
    trial = np.ascontiguousarray(start.clip(bounds[:, 0], bounds[:, 1]), float)
    best, moments = trial.copy(), np.zeros((row_count, size + 1, size + 1))
    cost, damping = np.full(row_count, np.inf), np.full(row_count, _INITIAL_DAMPING)
    prior = np.array(np.broadcast_to(prior, start.shape), float, order="C")
    rows = np.arange(row_count)
    for _ in range(_MAX_STEPS):
        trial_moments = linearise(rows, trial[rows])
        rows = rows[
            _advance_iteration(rows, trial_moments, trial, best, moments, cost, damping, prior, bounds)
        ]
        if not len(rows):
            break
    trial[rows] = best[rows]
    return trial, cost
