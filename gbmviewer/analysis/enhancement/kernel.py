"""The k-NN's inner loops. Each runs across a block of voxels, so that the compiler vectorises it.

There is no argsort. A voxel's distances to each class are sorted by a min/max network. It has at least v
positives among its k nearest neighbours exactly when its v-th positive is nearer than its (k-v+1)-th
negative, so counting one comparison over a block gives one entry of the cumulative vote histogram.
"""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np

BLOCK_SIZE = 256
"""Voxels per block, chosen so that its features and distances fit the L1 cache."""

_UNROLL_COUNT = 8
_compiled: Callable[[Any], Any] = numba.njit(
    cache=True, nogil=True, fastmath={"contract"}, error_model="numpy"
)


def allocate_aligned_blocks(shape: tuple[int, ...], dtype: type) -> np.ndarray:
    """Return zeros of shape (…, BLOCK_SIZE), aligned so that no vector load spans two cache lines."""
    size = int(np.prod(shape)) * BLOCK_SIZE * np.dtype(dtype).itemsize
    memory = np.zeros(size + 64, np.uint8)
    start = -memory.ctypes.data % 64
    return memory[start : start + size].view(dtype).reshape(*shape, BLOCK_SIZE)


@_compiled
def pack_blocks(values: np.ndarray, columns: np.ndarray, centre: np.ndarray, blocks: np.ndarray) -> None:
    """Write `columns` of the (voxels, features) `values`, minus `centre`, to `blocks`, transposed."""
    for start in range(0, len(values), BLOCK_SIZE):
        rows, block = values[start : start + BLOCK_SIZE], blocks[start // BLOCK_SIZE]
        for feature in columns:
            feature_centre = centre[feature]
            for voxel in range(len(rows)):
                block[feature, voxel] = rows[voxel, feature] - feature_centre


@_compiled
def _create_sorting_network(size: int) -> np.ndarray:
    """Return the pairs of Batcher's merge-exchange sort (Knuth's algorithm 5.2.2M)."""
    top = 1
    while 2 * top < size:
        top *= 2
    pairs, count, p = np.empty((size * size, 2), np.int64), 0, top
    while p:
        q, r, d = top, 0, p
        while d:
            for index in range(size - d):
                if index & p == r:
                    pairs[count, 0], pairs[count, 1] = index, index + d
                    count += 1
            d, q, r = q - p, q // 2, p
        p //= 2
    return pairs[:count]


@_compiled
def _create_linear_form(
    points: np.ndarray, weights: np.ndarray, dtype_template: np.ndarray
) -> tuple[np.ndarray, ...]:
    """Return the terms of |w(x - p)|² - |wx|² = `offsets + slopes · x[used]`. Zero weights are skipped."""
    active = np.flatnonzero(weights)
    used = np.full(-(-len(active) // _UNROLL_COUNT) * _UNROLL_COUNT, active[0])
    slopes = np.zeros((len(points), len(used)), dtype_template.dtype)
    offsets = np.empty(len(points), dtype_template.dtype)
    for point in range(len(points)):
        square = 0.0
        for output_index, feature in enumerate(active):
            used[output_index] = feature
            slopes[point, output_index] = -2 * weights[feature] ** 2 * points[point, feature]
            square += (weights[feature] * points[point, feature]) ** 2
        offsets[point] = square
    return used, slopes, offsets


@_compiled
def _compute_sorted_distances(
    block: np.ndarray, form: tuple[np.ndarray, ...], points: np.ndarray, network: np.ndarray, out: np.ndarray
) -> None:
    """Fill the first rows of `out` with each voxel's distances to `points`, nearest first."""
    used, slopes, offsets = form
    for row in range(len(points)):
        offset = offsets[points[row]]
        for v in range(BLOCK_SIZE):
            out[row, v] = offset
    for start in range(0, len(used), _UNROLL_COUNT):
        a = block[used[start]]
        b = block[used[start + 1]]
        c = block[used[start + 2]]
        d = block[used[start + 3]]
        e = block[used[start + 4]]
        f = block[used[start + 5]]
        g = block[used[start + 6]]
        h = block[used[start + 7]]
        for row in range(len(points)):
            p = points[row]
            sa = slopes[p, start]
            sb = slopes[p, start + 1]
            sc = slopes[p, start + 2]
            sd = slopes[p, start + 3]
            se = slopes[p, start + 4]
            sf = slopes[p, start + 5]
            sg = slopes[p, start + 6]
            sh = slopes[p, start + 7]
            for v in range(BLOCK_SIZE):
                k_index = out[row, v] + sa * a[v] + sb * b[v] + sc * c[v] + sd * d[v]
                out[row, v] = k_index + se * e[v] + sf * f[v] + sg * g[v] + sh * h[v]
    for pair in range(len(network)):
        lower, upper = network[pair, 0], network[pair, 1]
        for v in range(BLOCK_SIZE):
            first, second = out[lower, v], out[upper, v]
            out[lower, v] = first if first < second else second
            out[upper, v] = first if first > second else second


@_compiled
def count_votes(
    blocks: np.ndarray,
    points: np.ndarray,
    positive: np.ndarray,
    weights: np.ndarray,
    k: int,
    margins: bool,
    scratch: np.ndarray,
    votes: np.ndarray,
) -> None:
    """Fill `votes`, (blocks, BLOCK), with the positives among each voxel's k nearest points.

    With `margins`, fill it with the squared-distance margin of the majority vote instead.
    """
    form = _create_linear_form(points, weights, scratch)
    negatives, positives = np.flatnonzero(~positive), np.flatnonzero(positive)
    networks = (_create_sorting_network(len(negatives)), _create_sorting_network(len(positives)))
    guaranteed_votes = max(0, k - len(negatives))
    for index in range(len(blocks)):
        _compute_sorted_distances(blocks[index], form, negatives, networks[0], scratch[0])
        _compute_sorted_distances(blocks[index], form, positives, networks[1], scratch[1])
        if margins:
            for voxel in range(BLOCK_SIZE):
                votes[index, voxel] = scratch[0, k // 2, voxel] - scratch[1, k // 2, voxel]
            continue
        votes[index] = guaranteed_votes
        for rank in range(guaranteed_votes, min(k, len(positives))):
            near, far, block_votes = scratch[1, rank], scratch[0, k - 1 - rank], votes[index]
            for voxel in range(BLOCK_SIZE):
                block_votes[voxel] += near[voxel] < far[voxel]


@_compiled
def _count_nearer(near: np.ndarray, far: np.ndarray) -> int:
    count = np.int32(0)
    for voxel in range(BLOCK_SIZE):
        count = np.int32(count + (near[voxel] < far[voxel]))
    return int(count)


@_compiled
def compute_patient_metrics(
    blocks: np.ndarray,
    starts: np.ndarray,
    sizes: np.ndarray,
    points: np.ndarray,
    weights: np.ndarray,
    training: np.ndarray,
    test: np.ndarray,
    scratch: np.ndarray,
    metrics: np.ndarray,
) -> None:
    """Fill `metrics`, (test, odd k, 3), with leave-one-patient-out sensitivity, specificity and AUC.

    Group 2p holds patient p's negative voxels and 2p + 1 its positive ones: `sizes[group]` of them, from the
    block `starts[group]` on, with their mean in `points[group]`.
    """
    form = _create_linear_form(points, weights, scratch)
    cumulative_votes = np.empty(
        (2, metrics.shape[1], 2 * metrics.shape[1] + 1)
    )  # the fraction with at least v votes
    for output_index, patient in enumerate(test):
        others = 2 * training[training != patient]
        negatives, positives = others[sizes[others] > 0], others[sizes[others + 1] > 0] + 1
        networks = _create_sorting_network(len(negatives)), _create_sorting_network(len(positives))
        for label in range(2):
            group, counts = 2 * patient + label, cumulative_votes[label]
            counts[:] = 0
            for index in range(starts[group], starts[group + 1]):
                _compute_sorted_distances(blocks[index], form, negatives, networks[0], scratch[0])
                _compute_sorted_distances(blocks[index], form, positives, networks[1], scratch[1])
                voxel_count = sizes[group] - (index - starts[group]) * BLOCK_SIZE
                if voxel_count < BLOCK_SIZE:
                    scratch[1, : len(positives), voxel_count:] = np.inf
                for k_index in range(len(counts)):
                    for rank in range(
                        max(0, 2 * k_index + 1 - len(negatives)), min(2 * k_index + 1, len(positives))
                    ):
                        counts[k_index, rank + 1] += _count_nearer(
                            scratch[1, rank], scratch[0, 2 * k_index - rank]
                        )
            for k_index in range(len(counts)):
                counts[k_index, : max(0, 2 * k_index + 1 - len(negatives)) + 1] = sizes[group]
            counts /= sizes[group]  # NaN for an absent class
        for k_index in range(metrics.shape[1]):
            false_positive_rate = cumulative_votes[0, k_index]
            true_positive_rate = cumulative_votes[1, k_index]
            auc = 0.0
            for votes in range(2 * k_index + 2):
                auc += (
                    (false_positive_rate[votes] - false_positive_rate[votes + 1])
                    * (true_positive_rate[votes] + true_positive_rate[votes + 1])
                    / 2
                )
            metrics[output_index, k_index, 0], metrics[output_index, k_index, 1] = (
                true_positive_rate[k_index + 1],
                1 - false_positive_rate[k_index + 1],
            )
            metrics[output_index, k_index, 2] = auc
