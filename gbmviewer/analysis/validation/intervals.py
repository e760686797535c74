"""95% percentile bootstrap confidence intervals, resampling patients."""

import math
from collections.abc import Sequence

import numpy as np

_RESAMPLE_COUNT = 2000

Interval = tuple[float, float]


def compute_mean_interval(values: Sequence[float] | np.ndarray, seed: int) -> Interval:
    """Return the interval of the mean of `values`, one per patient, ignoring NaN."""
    finite_values = np.asarray(values, float)[~np.isnan(values)]
    if len(finite_values) < 2:  # one patient would give a zero-width interval
        return math.nan, math.nan
    from scipy.stats import bootstrap  # slow to import

    low, high = bootstrap(
        (finite_values,), np.mean, n_resamples=_RESAMPLE_COUNT, method="percentile", rng=seed
    ).confidence_interval
    return float(low), float(high)
