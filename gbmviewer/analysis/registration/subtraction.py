"""Subtraction of two registered images of the same contrast."""

import numpy as np

from gbmviewer.analysis.tissue import is_foreground
from gbmviewer.core.errors import InputError
from gbmviewer.core.sampling import resample
from gbmviewer.core.volume import Volume

_MIN_VOXEL_COUNT, _MAX_SAMPLE_COUNT = 1000, 500_000


def subtract_images(later: Volume, earlier: Volume, normalise: bool) -> np.ndarray:
    """Return `later` minus `earlier` on the grid of `later`; NaN where either is missing or both are air.

    With `normalise`, the median and interquartile range of `earlier` in the common tissue are first matched
    to those of `later`, and the difference is in percent of that median.
    """
    later_values, earlier_values = later.data, resample(earlier, later.grid)
    foregrounds = is_foreground(later_values, later), is_foreground(earlier_values, earlier)
    overlap_indices = np.flatnonzero((foregrounds[0] & foregrounds[1]).T)
    if len(overlap_indices) < _MIN_VOXEL_COUNT:
        raise InputError(
            f"the images have only {len(overlap_indices)} tissue voxels in common. Check their registration."
        )
    gain, offset, scale = 1.0, 0.0, 1.0
    if normalise:
        sample_indices = overlap_indices[:: len(overlap_indices) // _MAX_SAMPLE_COUNT + 1]
        later_quartiles, earlier_quartiles = (
            np.percentile(values.T.ravel()[sample_indices], (25, 50, 75))
            for values in (later_values, earlier_values)
        )
        if later_quartiles[2] == later_quartiles[0] or earlier_quartiles[2] == earlier_quartiles[0]:
            raise InputError("one of the two images is uniform, so their scales cannot be matched.")
        gain = (later_quartiles[2] - later_quartiles[0]) / (earlier_quartiles[2] - earlier_quartiles[0])
        offset = later_quartiles[1] - gain * earlier_quartiles[1]
        # Standardised images have no true zero, so their lowest value is used as the origin.
        scale = 100 / (later_quartiles[1] - min(0, np.percentile(later.sample, 0.5)))
    # In place, because a high-resolution image takes hundreds of megabytes.
    difference = np.multiply(earlier_values, np.float32(-gain), out=earlier_values)
    difference += later_values
    difference -= np.float32(offset)
    difference *= np.float32(scale)
    np.copyto(difference, np.nan, where=~(foregrounds[0] | foregrounds[1]))
    return difference
