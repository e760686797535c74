"""Normalisation of a patient's map to a scale that is comparable between patients."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from gbmviewer.analysis.enhancement.feature_definitions import HEIGHT_ROLES, ROBUST_Z_UNIT, Feature
from gbmviewer.analysis.tissue.white_matter import PureValues
from gbmviewer.core.errors import InputError

_MIN_SAMPLES = 20
_MIN_MEASURED_VOXELS = 5
_IQR_PER_SD = 1.349


@dataclass(frozen=True)
class References:
    """Lazy getters of the reference values for normalising a map. Each may raise `InputError`."""

    get_normal_brain: Callable[[], np.ndarray]
    get_white_matter: Callable[[], np.ndarray]
    """Like `get_normal_brain`, it returns the map's interpolated values in the tissue."""
    native_voxel_fraction: float
    """The fraction of one native voxel of the map that each of those values represents."""
    get_noise: Callable[[], float | None]
    get_pure_values: Callable[[], PureValues]


def compute_offset_and_scale(feature: Feature, references: References) -> tuple[float, float]:
    """Return the terms of feature = (map - offset) / scale. Raise `InputError` if they are unreliable."""
    if feature.normalisation == "noise":
        if not (noise := references.get_noise()):
            raise InputError(f"the spectral noise for {feature.role} is missing or zero.")
        return 0, noise
    if feature.normalisation == "tissue":
        pure = references.get_pure_values()
        if abs(pure.grey - pure.white) <= 2 * math.hypot(pure.grey_error, pure.white_error):
            raise InputError(
                f"grey and white matter cannot be told apart in {feature.role} "
                f"({pure.grey:.3g} and {pure.white:.3g})."
            )
        return pure.white, pure.grey - pure.white
    if feature.needs_white_matter:
        return _compute_white_matter_scaling(feature, references)
    if feature.unit != ROBUST_Z_UNIT:
        return 0, 1
    values = references.get_normal_brain()
    low, median, high = np.percentile(values, (25, 50, 75)) if values.size >= _MIN_SAMPLES else (0, 0, 0)
    if high == low:
        raise InputError(f"{feature.role} has too little normal tissue with varying values to be normalised.")
    return median, (high - low) / _IQR_PER_SD


def _compute_white_matter_scaling(feature: Feature, references: References) -> tuple[float, float]:
    values = references.get_white_matter()
    native_voxel_count = values.size * references.native_voxel_fraction
    if native_voxel_count < _MIN_MEASURED_VOXELS:
        raise InputError(
            f"only {native_voxel_count:.1f} voxels lie in normal white matter, "
            f"of {_MIN_MEASURED_VOXELS} needed."
        )
    mean, sd = float(values.mean(dtype=float)), float(values.std(ddof=1, dtype=float))
    if feature.normalisation == "z":
        if sd <= 1e-6 * abs(mean):
            raise InputError(f"{feature.role} does not vary in normal white matter.")
        return mean, sd
    # A fitted height is never negative, so noise alone gives it a mean above zero.
    noise_floor = (references.get_noise() or 0) if feature.role in HEIGHT_ROLES else 0
    if mean <= max(noise_floor, 2 * sd / math.sqrt(native_voxel_count)):
        raise InputError(
            f"the mean of {feature.role} in normal white matter, {mean:.3g}, is not clearly above zero."
        )
    return 0, mean
