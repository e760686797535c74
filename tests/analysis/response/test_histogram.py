import math

import numpy as np
import pytest
from scipy import stats
from sklearn.mixture import GaussianMixture

from gbmviewer.analysis.response.histogram import (
    compute_earth_movers_distance,
    compute_feature_changes,
    compute_histogram,
    compute_shared_edges,
)
from gbmviewer.analysis.response.mixture import fit_mixture


def draw_values(seed, size=1500):
    rng = np.random.default_rng(seed)
    first_count = round(size * rng.uniform(0.2, 0.8))
    values = np.r_[
        rng.normal(950, rng.uniform(60, 200), first_count), 700 + rng.gamma(9, 80, size - first_count)
    ]
    return values.round() if seed % 2 else values


def test_statistics_match_scipy():
    values, other = draw_values(0), draw_values(1, 701)
    expected = {
        "mean": stats.tmean(values),
        "sd": stats.tstd(values),
        "skewness": stats.skew(values),
        "kurtosis": stats.kurtosis(values),
        "iqr": stats.iqr(values),
    } | dict(zip(("p25", "median", "p75"), stats.scoreatpercentile(values, (25, 50, 75)), strict=True))
    result = compute_histogram(values)
    assert {name: result.features[name] for name in expected} == pytest.approx(expected, rel=1e-10)
    distance = compute_earth_movers_distance(result, compute_histogram(other))
    assert distance == pytest.approx(stats.wasserstein_distance(values, other), rel=1e-10)


@pytest.mark.parametrize(("seed", "size"), [(0, 200), (1, 300), (2, 1500), (3, 1500), (4, 4000), (5, 800)])
def test_the_mixture_is_as_likely_as_a_converged_scikit_learn_fit(seed, size):
    values = draw_values(seed, size)
    reference = GaussianMixture(2, tol=1e-9, max_iter=5000, random_state=0).fit(values[:, None])
    result = fit_mixture(values)
    peaks = result.lower, result.higher
    density = sum(
        peak.proportion * stats.norm.pdf(values, peak.mean, math.sqrt(peak.variance)) for peak in peaks
    )
    assert np.log(density).mean() >= reference.score(values[:, None]) - 1e-9
    assert result.lower.mean < result.higher.mean
    assert fit_mixture(np.random.default_rng(0).permutation(values)) == result


def test_flags_mark_a_tiny_roi_and_a_single_component():
    rng = np.random.default_rng(0)
    assert compute_histogram(draw_values(2)).flags == ()
    assert "one real component" in compute_histogram(rng.normal(1000, 100, 5000)).flags[0]
    assert (
        "only 99 ADC voxels" in compute_histogram(draw_values(2, 99)).flags[0]
        and not compute_histogram(draw_values(2, 100)).is_tiny
    )


def test_a_single_outlier_does_not_become_a_peak():
    values = draw_values(2)
    assert fit_mixture(np.r_[values, 2900]).lower.mean == pytest.approx(
        fit_mixture(values).lower.mean, abs=10
    )


@pytest.mark.parametrize("values", [[800], [800] * 9, [800, 900], [700] * 50 + [900] * 50])
def test_degenerate_values_give_finite_peaks_and_a_flag(values):
    result = compute_histogram(np.array(values))
    assert (result.features["lpm"], result.features["hpm"]) == pytest.approx((values[0], values[-1]))
    assert not result.mixture.has_two_components
    edges = compute_shared_edges(result)
    assert (result.compute_density(edges) * np.diff(edges)).sum() == pytest.approx(1)


def test_changes_are_rates_except_for_shape_features_by_default():
    before, after = compute_histogram(draw_values(0)), compute_histogram(draw_values(2))
    default = compute_feature_changes(before, after)
    paper = compute_feature_changes(before, after, paper=True)
    first, second = stats.skew(draw_values(0)), stats.skew(draw_values(2))
    assert (default["skewness"], paper["skewness"]) == pytest.approx((second - first, second / first - 1))
    assert (
        default["mean"] == paper["mean"] == pytest.approx(draw_values(2).mean() / draw_values(0).mean() - 1)
    )
    assert len(default) == 15
