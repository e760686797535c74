"""Abnormality indices: a metabolite's excess over its normal ratio to another (McKnight, JMRI 2001)."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

INDEX_PAIRS = {"cni": ("cho", "naa"), "crni": ("cr", "naa"), "ccri": ("cho", "cr")}
MIN_VOXELS = 10

_OUTLIER_Z = 2
_MIN_RELATIVE_SIGNAL = 0.25
_SD_PER_MEDIAN = 1.4826
_MAX_ITERATIONS = 100


@dataclass(frozen=True, eq=False)
class AbnormalityIndex:
    """`normal_fraction` of the measured voxels define normal tissue. Both are NaN with too few voxels."""

    z: np.ndarray
    normal_fraction: float


def compute_abnormality_index(metabolite: np.ndarray, reference: np.ndarray) -> AbnormalityIndex:
    """Return each residual from a line through the origin, divided by the RMS residual where z ≤ 2."""
    # Other programs leave zeros where they measured nothing.
    measured = np.isfinite(metabolite) & np.isfinite(reference) & ((metabolite != 0) | (reference != 0))
    y, x = metabolite[measured].astype(float), reference[measured].astype(float)
    z = np.full(metabolite.shape, np.nan, np.float32)
    if np.count_nonzero(x > 0) < MIN_VOXELS:
        return AbnormalityIndex(z, np.nan)
    # Low-signal voxels, at the box's edge or in CSF, fit any line and would reduce the RMS residual.
    has_signal = x > _MIN_RELATIVE_SIGNAL * np.percentile(x[x > 0], 75)
    is_normal = has_signal.copy()
    is_normal[has_signal] = _find_initial_inliers(x[has_signal], y[has_signal])
    for _ in range(_MAX_ITERATIONS):
        residual = y - x * (x[is_normal] @ y[is_normal]) / (x[is_normal] @ x[is_normal])
        rms_residual = np.sqrt(np.mean(residual[is_normal] ** 2))
        if not rms_residual > 1e-6 * np.abs(y).max():
            return AbnormalityIndex(z, np.nan)
        was_normal, is_normal = is_normal, has_signal & (residual <= _OUTLIER_Z * rms_residual)
        if np.array_equal(was_normal, is_normal):
            break
    z[measured] = residual / rms_residual
    return AbnormalityIndex(z, float(is_normal.mean()))


def _find_initial_inliers(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Return the inliers of a least-median fit. A fit to all voxels would be biased by a large tumour."""
    slopes = np.percentile(y / x, np.arange(5, 75, 2.5))
    medians = [np.median(np.abs(y - slope * x)) for slope in slopes]
    residual = y - slopes[np.argmin(medians)] * x
    return residual <= _OUTLIER_Z * _SD_PER_MEDIAN * min(medians)


def compute_abnormality_indices(heights: Mapping[str, np.ndarray]) -> dict[str, AbnormalityIndex]:
    """Return each of CNI, CrNI and CCrI whose two metabolites are in `heights`."""
    return {
        role: compute_abnormality_index(*(heights[name] for name in pair))
        for role, pair in INDEX_PAIRS.items()
        if set(pair) <= set(heights)
    }
