"""The two-component Gaussian mixture of a tumour's ADC values (Huo et al., Algorithms 2:1350, 2009)."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

MIN_PEAK_PROPORTION = 0.05
"""A peak with a smaller proportion is a tail or a few outliers."""

# The likelihood is unbounded as a peak narrows onto one value, so its SD has a floor, in SDs of all values.
_MIN_LOG_SD = math.log(0.005)
_BIN_COUNT = 96
# Each initialisation assigns the values between two quantiles to one peak, and the rest to the other.
_INITIAL_QUANTILES = (
    *((0, stop) for stop in (0.01, 0.05, 0.15, 0.3, 0.5, 0.7, 0.85, 0.95, 0.99)),
    *((0.1, 0.4), (0.35, 0.65), (0.6, 0.9), (0.1, 0.9), (0.01, 0.99)),
)


@dataclass(frozen=True)
class Peak:
    mean: float
    variance: float
    proportion: float

    def compute_density(self, values: np.ndarray) -> np.ndarray:
        """Return this peak's weighted density at `values`; zeros if its variance is 0."""
        if not self.variance:
            return np.zeros(np.shape(values))
        height = self.proportion / math.sqrt(2 * math.pi * self.variance)
        return height * np.exp(-0.5 * (values - self.mean) ** 2 / self.variance)


@dataclass(frozen=True)
class Mixture:
    lower: Peak
    higher: Peak

    has_two_components: bool
    """False if BIC prefers one Gaussian, a peak is minor, or a peak sits on a single value."""


def fit_mixture(values: np.ndarray) -> Mixture:
    """Return the maximum-likelihood mixture of at least one finite value. The result is deterministic.

    Many initialisations are optimised on binned values, and the best are refined on the exact values.
    """
    from gbmviewer.analysis.response.likelihood import maximize_likelihood

    sorted_values = np.sort(np.asarray(values, float))
    size, centre, sd = len(sorted_values), float(sorted_values.mean()), float(sorted_values.std())
    if sorted_values[0] == sorted_values[-1]:
        return Mixture(Peak(centre, 0.0, 0.5), Peak(centre, 0.0, 0.5), False)
    scaled = (sorted_values - centre) / sd
    exact = _group_values(scaled, np.flatnonzero(np.diff(scaled, prepend=-np.inf)))
    coarse = exact if len(exact[0]) <= 3 * _BIN_COUNT else _group_values(scaled, _find_bin_starts(scaled))
    coarse_maxima = _rank_maxima(
        [
            maximize_likelihood(*coarse, start, _MIN_LOG_SD, 1.0)
            for start in _generate_initial_parameters(scaled)
        ]
    )
    # Binning shifts each maximum a little, so all that are near the best are refined.
    candidates = {
        round(log_likelihood, 2): parameters
        for log_likelihood, parameters in coarse_maxima
        if log_likelihood > coarse_maxima[0][0] - 2 - 1e-4 * size
    }
    log_likelihood, parameters = _rank_maxima(
        [maximize_likelihood(*exact, parameters, _MIN_LOG_SD, 0.0) for parameters in candidates.values()]
    )[0]

    proportion = 1 / (1 + math.exp(-parameters[0]))
    peaks = [
        Peak(centre + sd * float(mean), (sd * math.exp(log_sd)) ** 2, peak_proportion)
        for mean, log_sd, peak_proportion in (
            (parameters[1], parameters[2], proportion),
            (parameters[3], parameters[4], 1 - proportion),
        )
    ]
    lower, higher = sorted(peaks, key=lambda peak: (peak.mean, peak.variance))
    gain = log_likelihood + size * 0.5 * math.log(2 * math.pi * math.e)
    has_two_components = (
        2 * gain > 3 * math.log(size)
        and min(proportion, 1 - proportion) >= MIN_PEAK_PROPORTION
        and not _is_collapsed(parameters)
    )
    return Mixture(lower, higher, has_two_components)


def _is_collapsed(parameters: np.ndarray) -> bool:
    return bool(min(parameters[2], parameters[4]) <= _MIN_LOG_SD)


def _rank_maxima(maxima: list[tuple[float, np.ndarray]]) -> list[tuple[float, np.ndarray]]:
    """Sort by descending likelihood. Drop a collapsed peak with under 25% of the values, unless all are."""
    valid_maxima = [
        (log_likelihood, parameters)
        for log_likelihood, parameters in maxima
        if not _is_collapsed(parameters) or _get_narrow_peak_proportion(parameters) >= 0.25
    ]
    return sorted(valid_maxima or maxima, key=lambda maximum: -maximum[0])


def _get_narrow_peak_proportion(parameters: np.ndarray) -> float:
    return 1 / (1 + math.exp(-parameters[0] if parameters[2] < parameters[4] else parameters[0]))


def _group_values(sorted_values: np.ndarray, starts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    counts = np.diff(starts, append=len(sorted_values)).astype(float)
    return np.add.reduceat(sorted_values, starts) / counts, counts


def _find_bin_starts(sorted_values: np.ndarray) -> np.ndarray:
    """Return bin starts that bound both width and count, so that neither tails nor peaks are blurred."""
    by_width = np.searchsorted(sorted_values, np.linspace(sorted_values[0], sorted_values[-1], _BIN_COUNT))
    return np.union1d(by_width, np.arange(_BIN_COUNT) * len(sorted_values) // _BIN_COUNT)


def _generate_initial_parameters(sorted_values: np.ndarray) -> Iterator[np.ndarray]:
    size = len(sorted_values)
    sums, squares = (
        np.concatenate([[0], np.cumsum(powers)]) for powers in (sorted_values, sorted_values * sorted_values)
    )
    below = np.arange(1, size)
    two_means_split = 1 + int(np.argmax(sums[1:-1] ** 2 / below / (size - below)))
    for first, last in [
        (0, two_means_split),
        *((round(low * size), round(high * size)) for low, high in _INITIAL_QUANTILES),
    ]:
        if 0 < (count := last - first) < size:
            inside = np.array([count, sums[last] - sums[first], squares[last] - squares[first]])
            start = [math.log(count / (size - count))]
            for member_count, total, squared in (inside, (size, sums[-1], squares[-1]) - inside):
                mean = total / member_count
                start += [mean, 0.5 * math.log(max(squared / member_count - mean**2, 0.01))]
            yield np.array(start)
