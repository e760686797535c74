"""The 14 features of a tumour's ADC histogram, and their change between two visits."""

import math
from dataclasses import dataclass

import numpy as np

from gbmviewer.analysis.response.mixture import Mixture, fit_mixture
from gbmviewer.core.notes import select_notes
from gbmviewer.core.roles import ADC_UNIT

FEATURE_TITLES = {
    "mean": "Mean",
    "sd": "Standard deviation",
    "skewness": "Skewness",
    "kurtosis": "Excess kurtosis",
    "median": "Median",
    "iqr": "Interquartile range",
    "p25": "25th percentile",
    "p75": "75th percentile",
    "lpm": "ADC-L mean",
    "lpv": "ADC-L variance",
    "lpp": "ADC-L proportion",
    "hpm": "ADC-H mean",
    "hpv": "ADC-H variance",
    "hpp": "ADC-H proportion",
}
MIXTURE_FEATURES = ("lpm", "lpv", "lpp", "hpm", "hpv", "hpp")
SHAPE_FEATURES = ("skewness", "kurtosis")
"""They cross zero, where a rate of change diverges."""
CHANGE_TITLES = FEATURE_TITLES | {"emd": "Earth mover's distance"}

MIN_STABLE_VOXELS = 100
ADC_L_THRESHOLD = 1240.0

_BIN_WIDTHS = (10, 20, 25, 50, 100, 200)


@dataclass(frozen=True, eq=False)
class Histogram:
    values: np.ndarray
    """Ascending, in 10⁻⁶ mm²/s."""
    features: dict[str, float]
    mixture: Mixture

    @property
    def voxel_count(self) -> int:
        return len(self.values)

    @property
    def is_tiny(self) -> bool:
        return self.voxel_count < MIN_STABLE_VOXELS

    @property
    def flags(self) -> tuple[str, ...]:
        voxels = "voxel" if self.voxel_count == 1 else "voxels"
        return select_notes(
            {
                f"The ROI has only {self.voxel_count} ADC {voxels}: its features are unstable.": self.is_tiny,
                "The mixture has only one real component, so its six features are unreliable.": (
                    not self.mixture.has_two_components
                ),
            }
        )

    @property
    def lower_peak_text(self) -> str:
        mean = self.mixture.lower.mean
        side, displayed_mean = (
            ("below", min(mean, ADC_L_THRESHOLD - 1)) if mean < ADC_L_THRESHOLD else ("at or above", mean)
        )
        return (
            f"The ADC-L mean, {displayed_mean:.0f}, is {side} the published cut-off of {ADC_L_THRESHOLD:g} "
            "× 10⁻⁶ mm²/s. The cut-off is prognostic only."
        )

    def compute_density(self, edges: np.ndarray) -> np.ndarray:
        """Return the probability density in each bin of `edges`, on the scale of `Peak.compute_density`."""
        return np.diff(np.searchsorted(self.values, edges)) / np.diff(edges) / self.voxel_count


def get_feature_unit(name: str) -> str:
    if name in (*SHAPE_FEATURES, "lpp", "hpp"):
        return ""
    return f"({ADC_UNIT})²" if name in ("lpv", "hpv") else ADC_UNIT


def get_change_unit(name: str, paper: bool = False) -> str:
    if name == "emd":
        return ADC_UNIT
    return "difference" if name in SHAPE_FEATURES and not paper else "rate of change"


def compute_histogram(values: np.ndarray) -> Histogram:
    """Summarise at least one finite value. SD divides by n - 1; skewness and kurtosis are as in SciPy."""
    sorted_values = np.sort(np.asarray(values, float))
    mixture, mean = fit_mixture(sorted_values), sorted_values.mean()
    offsets = sorted_values - mean
    squares = offsets * offsets
    variance = squares.mean() if sorted_values[0] < sorted_values[-1] else math.nan
    p25, median, p75 = np.percentile(sorted_values, (25, 50, 75))
    feature_values = (
        mean,
        math.sqrt(squares.sum() / (len(sorted_values) - 1)) if len(sorted_values) > 1 else math.nan,
        (squares * offsets).mean() / variance**1.5,
        (squares * squares).mean() / variance**2 - 3,
        *(median, p75 - p25, p25, p75),
        *(
            value
            for peak in (mixture.lower, mixture.higher)
            for value in (peak.mean, peak.variance, peak.proportion)
        ),
    )
    return Histogram(
        sorted_values, dict(zip(FEATURE_TITLES, map(float, feature_values), strict=True)), mixture
    )


def compute_shared_edges(*histograms: Histogram) -> np.ndarray:
    """Return round bin edges for all `histograms`. The outer 0.1% of the values may lie beyond them."""
    low = min(histogram.values[histogram.voxel_count // 1000] for histogram in histograms)
    high = max(histogram.values[-1 - histogram.voxel_count // 1000] for histogram in histograms)
    bin_count = np.clip(2 * math.sqrt(min(histogram.voxel_count for histogram in histograms)), 15, 100)
    width = next(
        (candidate for candidate in _BIN_WIDTHS if candidate * bin_count >= high - low),
        (high - low) / bin_count,
    )
    return np.arange(low // width, high // width + 2) * width


def compute_earth_movers_distance(first: Histogram, second: Histogram) -> float:
    """Return the area between the two quantile functions, in 10⁻⁶ mm²/s. It needs no bins."""
    steps = np.concatenate(
        [np.arange(first.voxel_count) * second.voxel_count, np.arange(second.voxel_count) * first.voxel_count]
    )
    steps.sort(kind="stable")
    differences = np.abs(
        first.values[steps // second.voxel_count] - second.values[steps // first.voxel_count]
    )
    step_count = first.voxel_count * second.voxel_count
    return float((differences * np.diff(steps, append=step_count)).sum() / step_count)


def compute_feature_changes(before: Histogram, after: Histogram, paper: bool = False) -> dict[str, float]:
    """Return (after - before) / before for each feature, NaN if before is 0, followed by "emd".

    Skewness and kurtosis are plain differences, except with `paper`.
    """
    changes = {}
    for name, first in before.features.items():
        divisor = first if paper or name not in SHAPE_FEATURES else 1
        changes[name] = (after.features[name] - first) / divisor if divisor else math.nan
    return changes | {"emd": compute_earth_movers_distance(before, after)}
