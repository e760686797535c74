"""Registration quality, from the local optimality of each region of the head.

An optimisation always ends at some overall optimum. Only at the correct one is every region also at its
own optimum.
"""

import numpy as np
from scipy import special

from gbmviewer.analysis.registration.preprocessing import get_head_mask, interpolate_at_points
from gbmviewer.core.alignment import transform_points
from gbmviewer.core.volume import Volume

MIN_REGISTRATION_QUALITY = 0.4

_SHIFT_MM = 4.0
_SAMPLE_COUNT = 30_000
_REGIONS_PER_AXIS = 3
_BIN_COUNT = 10
_MIN_SAMPLE_COUNT = 1000


def compute_registration_quality(fixed: Volume, moving: Volume, to_moving: np.ndarray) -> float:
    """Return the weighted fraction of 27 regions whose mutual information no 4 mm shift would increase.

    A region's weight is the square root of the range of its mutual information over the shifts.
    """
    points_mm = get_head_mask(fixed, 2).get_points_mm()
    rng = np.random.default_rng(0)
    points_mm = points_mm[np.sort(rng.integers(len(points_mm), size=2 * _SAMPLE_COUNT))]
    # Jitter the samples, or interpolation would blur only the shifted ones.
    points_mm += rng.uniform(-0.5, 0.5, points_mm.shape) @ fixed.grid.affine[:3, :3].T
    points_mm = points_mm[moving.grid.contains(transform_points(points_mm, to_moving))]
    if len(points_mm) < _MIN_SAMPLE_COUNT:
        return 0.0
    points_mm = points_mm[:: round(len(points_mm) / _SAMPLE_COUNT) or 1]
    regions = np.zeros(len(points_mm), int)
    for coordinates_mm in points_mm.T:
        regions = regions * _REGIONS_PER_AXIS + _assign_quantile_bins(coordinates_mm, _REGIONS_PER_AXIS)
    rows = (
        regions * _BIN_COUNT + _assign_quantile_bins(interpolate_at_points(fixed, points_mm), _BIN_COUNT)
    ) * _BIN_COUNT
    moving_points_mm = transform_points(points_mm, to_moving)
    shifted_values = [
        interpolate_at_points(moving, moving_points_mm + shift)
        for shift in _SHIFT_MM * np.r_[[[0, 0, 0]], np.eye(3), -np.eye(3)]
    ]
    information = np.array(
        [
            _compute_region_information(rows + _assign_quantile_bins(values, _BIN_COUNT, shifted_values[0]))
            for values in shifted_values
        ]
    )
    sensitivity = np.ptp(information, axis=0)
    is_optimal = information[0] >= information[1:].max(axis=0)
    return float(np.average(is_optimal, weights=np.sqrt(sensitivity))) if sensitivity.any() else 0.0


def _assign_quantile_bins(
    values: np.ndarray, bin_count: int, reference: np.ndarray | None = None
) -> np.ndarray:
    """Return the bin index of each of `values`, with edges at quantiles of `reference` or `values`."""
    edges = np.quantile(
        (values if reference is None else reference)[::7], np.arange(1, bin_count) / bin_count
    )
    return np.searchsorted(edges, values)


def _compute_region_information(cells: np.ndarray) -> np.ndarray:
    """Return each region's mutual information multiplied by its sample count."""
    counts = np.bincount(cells, minlength=_REGIONS_PER_AXIS**3 * _BIN_COUNT**2).reshape(
        -1, _BIN_COUNT, _BIN_COUNT
    )
    joint, rows, columns, total = (
        special.xlogy(sums, sums).reshape(len(counts), -1).sum(axis=1)
        for sums in (counts, counts.sum(axis=2), counts.sum(axis=1), counts.sum(axis=(1, 2)))
    )
    return joint - rows - columns + total
