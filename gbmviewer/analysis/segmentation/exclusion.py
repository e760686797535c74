"""Exclusion lines for region growing: each cuts off the leak that it lies on."""

from collections.abc import Sequence
from heapq import heappop, heappush

import numba
import numpy as np
from scipy import ndimage

from gbmviewer.analysis.segmentation.profile import (
    STROKE_RADIUS_MM,
    compute_line_distance_mm,
    rasterize_stroke,
)
from gbmviewer.analysis.segmentation.proposal import Line
from gbmviewer.core.mask import Mask
from gbmviewer.core.volume import Volume

# Crossing an intensity step of one standard deviation of the mask costs as much as this distance.
_MM_PER_SD = 5.0
_KEPT, _REMOVED = 1, 2


@numba.njit(cache=True, nogil=True)
def _propagate_labels(
    labels: np.ndarray, costs: np.ndarray, weights: np.ndarray, steps: np.ndarray, steps_mm: np.ndarray
) -> None:
    """Give each voxel of flat, padded arrays the label of the seed with the cheapest path (Dijkstra)."""
    queue = [(0.0, voxel) for voxel in range(len(costs)) if labels[voxel]]
    while queue:
        cost, voxel = heappop(queue)
        if cost > costs[voxel]:
            continue
        for side in range(len(steps)):
            neighbour = voxel + steps[side]
            total = cost + steps_mm[side] * weights[neighbour]
            if total < costs[neighbour]:
                costs[neighbour], labels[neighbour] = total, labels[voxel]
                heappush(queue, (total, neighbour))


def _find_removed_region(mask: Mask, seeds: np.ndarray, weights: np.ndarray) -> Mask:
    """`seeds` and `weights` have one element for each voxel of `mask`."""
    inside = np.pad(np.ascontiguousarray(mask.voxels), 1)
    labels, costs, dense = np.zeros(inside.shape, np.uint8), np.zeros(inside.shape), np.zeros(inside.shape)
    labels[inside], costs[inside], dense[inside] = seeds, np.where(seeds, 0, np.inf), weights
    steps = np.array([inside.shape[1] * inside.shape[2], inside.shape[2], 1])
    steps_mm = np.tile(mask.grid.spacing_mm, 2)
    _propagate_labels(labels.ravel(), costs.ravel(), dense.ravel(), np.r_[steps, -steps], steps_mm)
    return Mask.of(mask.grid, labels[1:-1, 1:-1, 1:-1] == _REMOVED, mask.box)


def find_excluded_region(image: Volume, mask: Mask, lines: Sequence[Line], exclusion: Line) -> Mask:
    """Return the part of `mask` that is geodesically nearer to `exclusion` than to the side of `lines`."""
    stroke = rasterize_stroke(image.grid, exclusion)
    if not stroke & mask:
        return stroke
    points_mm, values = mask.get_points_mm(), image.data[mask.box][mask.voxels].astype(float)
    to_line_mm = compute_line_distance_mm(points_mm, lines)
    is_kept = (to_line_mm < compute_line_distance_mm(points_mm, [exclusion])) & (values >= np.median(values))
    is_kept |= to_line_mm < max(STROKE_RADIUS_MM, image.grid.spacing_mm.max() / 2)
    seeds = np.where(stroke.crop(mask.box)[mask.voxels], _REMOVED, is_kept * _KEPT)
    gradient = ndimage.morphological_gradient(np.nan_to_num(image.data[mask.box].astype(np.float32)), 2)
    weights = 1 + _MM_PER_SD * gradient[mask.voxels] / (values.std() or 1) / image.grid.spacing_mm.min()
    return stroke | _find_removed_region(mask, seeds, weights)
