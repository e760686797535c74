"""Mattes mutual information at displaced voxels, with its analytic gradient in each displacement."""

import numpy as np
from numba import njit

BIN_COUNT = 40


@njit(nogil=True, cache=True, fastmath=True)
def _interpolate_with_gradient(image: np.ndarray, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return values and gradients under a quadratic B-spline, whose blur does not depend on position."""
    sample_count = indices.shape[1]
    values, gradients = np.empty(sample_count), np.empty((3, sample_count))
    weights, derivatives, taps = np.empty((3, 3)), np.empty((3, 3)), np.empty((3, 3), np.int64)
    for sample in range(sample_count):
        for axis in range(3):
            nearest = int(np.floor(indices[axis, sample] + 0.5))
            t = indices[axis, sample] - nearest
            weights[axis, 0], weights[axis, 1] = 0.5 * (0.5 - t) ** 2, 0.75 - t * t
            weights[axis, 2] = 0.5 * (0.5 + t) ** 2
            derivatives[axis, 0], derivatives[axis, 1], derivatives[axis, 2] = t - 0.5, -2 * t, t + 0.5
            for tap in range(3):
                taps[axis, tap] = min(max(nearest + tap - 1, 0), image.shape[axis] - 1)
        value = gradient_i = gradient_j = gradient_k = 0.0
        for k in range(3):
            for j in range(3):
                row = row_derivative = 0.0
                for i in range(3):
                    voxel = image[taps[0, i], taps[1, j], taps[2, k]]
                    row += weights[0, i] * voxel
                    row_derivative += derivatives[0, i] * voxel
                value += row * weights[1, j] * weights[2, k]
                gradient_i += row_derivative * weights[1, j] * weights[2, k]
                gradient_j += row * derivatives[1, j] * weights[2, k]
                gradient_k += row * weights[1, j] * derivatives[2, k]
        values[sample] = value
        gradients[0, sample], gradients[1, sample], gradients[2, sample] = gradient_i, gradient_j, gradient_k
    return values, gradients


@njit(nogil=True, cache=True, fastmath=True)
def compute_mutual_information(
    fixed_bins: np.ndarray, image: np.ndarray, indices: np.ndarray
) -> tuple[float, np.ndarray]:
    """Return the mutual information of `fixed_bins` and `image` at `indices`, and its gradient in them.

    `fixed_bins` are below `BIN_COUNT`, `image` ranges from 0 to 1, and `indices` has shape (3, n).
    """
    values, gradients = _interpolate_with_gradient(image, indices)
    bin_positions = values * (BIN_COUNT - 1) + 1
    joint = np.full((BIN_COUNT, BIN_COUNT + 2), 1e-9)
    for sample in range(len(bin_positions)):
        nearest = int(bin_positions[sample] + 0.5)
        t = bin_positions[sample] - nearest
        joint[fixed_bins[sample], nearest - 1] += 0.5 * (0.5 - t) ** 2
        joint[fixed_bins[sample], nearest] += 0.75 - t * t
        joint[fixed_bins[sample], nearest + 1] += 0.5 * (0.5 + t) ** 2
    joint /= len(bin_positions)
    log_ratio = np.log(joint / np.outer(joint.sum(axis=1), joint.sum(axis=0)))
    for sample in range(len(bin_positions)):
        nearest = int(bin_positions[sample] + 0.5)
        t, row = bin_positions[sample] - nearest, fixed_bins[sample]
        derivative = (t - 0.5) * log_ratio[row, nearest - 1] - 2 * t * log_ratio[row, nearest]
        derivative += (t + 0.5) * log_ratio[row, nearest + 1]
        for axis in range(3):
            gradients[axis, sample] *= derivative * (BIN_COUNT - 1) / len(bin_positions)
    return (joint * log_ratio).sum(), gradients
