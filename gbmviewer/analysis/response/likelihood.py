"""The maximum likelihood of two Gaussians, by damped Newton steps.

EM needs thousands of passes where the peaks overlap, as they do in tumours; this needs about three from a
good start. Parameters are the logit of the first proportion, and then each peak's mean and log SD.
"""

import numpy as np
from numba import njit

from gbmviewer.analysis.fitting import solve_in_place

_MAX_STEPS = 400
_CONVERGENCE_TOLERANCE = 1e-8
_MAX_STEP = 1.5
_LOG_ROOT_TWO_PI = 0.5 * np.log(2 * np.pi)


@njit(cache=True, nogil=True, error_model="numpy")
def _compute_derivatives(
    values: np.ndarray, counts: np.ndarray, parameters: np.ndarray
) -> tuple[float, np.ndarray, np.ndarray]:
    """Return the log-likelihood, its gradient and its negative Hessian, with means in units of SD."""
    proportion = 1 / (1 + np.exp(-parameters[0]))
    first_level = np.log(proportion) - parameters[2]
    second_level = np.log(proportion) - parameters[0] - parameters[4]
    first_scale, second_scale = np.exp(-parameters[2]), np.exp(-parameters[4])
    total = a0 = a1 = a2 = b0 = b1 = b2 = m0 = m1 = m2 = m3 = m4 = 0.0
    for index in range(len(values)):
        count = counts[index]
        y, z = (values[index] - parameters[1]) * first_scale, (values[index] - parameters[3]) * second_scale
        first, second = first_level - 0.5 * y * y, second_level - 0.5 * z * z
        odds = np.exp(-abs(first - second))
        total += count * (max(first, second) + np.log(1 + odds))
        membership = (1 if first > second else odds) / (1 + odds)
        a, b = count * membership, count * (1 - membership)
        a0, a1, a2 = a0 + a, a1 + a * y, a2 + a * y * y
        b0, b1, b2 = b0 + b, b1 + b * z, b2 + b * z * z
        m = a * (1 - membership)
        m0, m1, m2, m3, m4 = m0 + m, m1 + m * y, m2 + m * y**2, m3 + m * y**3, m4 + m * y**4
    gradient = np.array([a0 - (a0 + b0) * proportion, a1, a2 - a0, b1, b2 - b0])
    # Louis' identity: observed information = complete information - missing information. The two
    # peaks' scores differ by a quadratic in y, so five moments determine the missing information.
    u, v = (parameters[1] - parameters[3]) * second_scale, second_scale / first_scale
    scores = np.array(
        [[1.0, 0.0, 0.0], [0.0, 1.0, 0.0], [-1.0, 0.0, 1.0], [-u, -v, 0.0], [1 - u * u, -2 * u * v, -v * v]]
    )
    moments, information = (m0, m1, m2, m3, m4), np.zeros((5, 5))
    for row in range(5):
        for column in range(row + 1):
            for power in range(9):
                weight = scores[row, power // 3] * scores[column, power % 3]
                information[row, column] -= weight * moments[power // 3 + power % 3]
    information[0, 0] += (a0 + b0) * proportion * (1 - proportion)
    for row, members, sums, squares in ((1, a0, a1, a2), (3, b0, b1, b2)):
        information[row, row] += members
        information[row + 1, row] += 2 * sums
        information[row + 1, row + 1] += 2 * squares
    return total - (a0 + b0) * _LOG_ROOT_TWO_PI, gradient, information


@njit(cache=True, nogil=True, error_model="numpy")
def maximize_likelihood(
    values: np.ndarray, counts: np.ndarray, start: np.ndarray, min_log_sd: float, damping: float
) -> tuple[float, np.ndarray]:
    """Return the log-likelihood at the maximum nearest to `start`, and its parameters."""
    parameters, size = start.copy(), counts.sum()
    log_likelihood, gradient, information = _compute_derivatives(values, counts, parameters)
    matrix, step = np.empty((1, 5, 5)), np.empty((1, 5))
    for _ in range(_MAX_STEPS):
        proportion = 1 / (1 + np.exp(-parameters[0]))
        # Damping by the complete information turns a Newton step into a short EM step.
        complete_information = (
            proportion * (1 - proportion),
            proportion,
            2 * proportion,
            1 - proportion,
            2 * (1 - proportion),
        )
        for row in range(5):
            for column in range(5):
                matrix[0, row, column] = information[row, column]
            is_at_bound = row in (2, 4) and parameters[row] <= min_log_sd and gradient[row] < 0
            matrix[0, row, row] += size * (1e12 if is_at_bound else damping * complete_information[row])
            step[0, row] = gradient[row]
        solve_in_place(matrix, step)
        gain = max_step = 0.0
        for row in range(5):
            gain, max_step = gain + step[0, row] * gradient[row], max(max_step, abs(step[0, row]))
        if gain < _CONVERGENCE_TOLERANCE:
            break
        if np.isfinite(gain) and max_step < _MAX_STEP:
            trial = parameters.copy()
            trial[0] += step[0, 0]
            for row in (1, 3):
                trial[row] += step[0, row] * np.exp(parameters[row + 1])
                trial[row + 1] = max(parameters[row + 1] + step[0, row + 1], min_log_sd)
            trial_derivatives = _compute_derivatives(values, counts, trial)
            if trial_derivatives[0] > log_likelihood:
                log_likelihood, gradient, information = trial_derivatives
                parameters, damping = trial, damping / 4
                continue
        damping = max(4 * damping, 1e-5)
    return log_likelihood, parameters
