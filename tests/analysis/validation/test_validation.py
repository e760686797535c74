import numpy as np
import pytest
from scipy import stats
from sklearn import metrics

from gbmviewer.analysis.validation.folds import create_patient_folds, create_site_folds
from gbmviewer.analysis.validation.intervals import compute_mean_interval
from gbmviewer.analysis.validation.metrics import (
    Confusion,
    compute_auc,
    compute_mean_and_sd,
    compute_roc_curve,
)
from gbmviewer.core.errors import InputError


def test_metrics_match_scikit_learn_with_tied_scores():
    rng = np.random.default_rng(0)
    positive = rng.random(500) < 0.3
    scores = np.round(rng.normal(positive, 1.0), 1)
    predicted, curve = scores > 0.4, compute_roc_curve(positive, scores)
    confusion = Confusion.from_predictions(positive, predicted)
    assert confusion.sensitivity == pytest.approx(metrics.recall_score(positive, predicted))
    assert confusion.specificity == pytest.approx(metrics.recall_score(~positive, ~predicted))
    assert confusion.precision == pytest.approx(metrics.precision_score(positive, predicted))
    assert confusion.accuracy == pytest.approx(metrics.accuracy_score(positive, predicted))
    assert compute_auc(positive, scores) == pytest.approx(metrics.roc_auc_score(positive, scores))
    actual = (curve.false_positive_rate, curve.sensitivity, curve.thresholds)
    np.testing.assert_allclose(actual, metrics.roc_curve(positive, scores, drop_intermediate=False))


def test_an_absent_class_gives_nan_which_the_mean_ignores():
    assert np.isnan(
        [
            compute_auc(np.zeros(3), np.arange(3)),
            Confusion.from_predictions(np.zeros(3), np.ones(3)).sensitivity,
        ]
    ).all()
    mean, sd = compute_mean_and_sd(np.array([[1, np.nan, np.nan], [3, 5, np.nan], [np.nan] * 3]))
    np.testing.assert_allclose([mean, sd], [[2, 5, np.nan], [2**0.5, 0, 0]])


def test_folds_are_stratified_and_test_each_patient_once():
    strata = np.arange(23) < 8
    folds = create_patient_folds(strata, 4, seed=1, repeats=2)
    for repeat in (folds[:4], folds[4:]):
        assert sorted(np.hstack([test for _, test in repeat])) == list(range(23))
    assert all(
        strata[test].sum() == 2 and sorted([*train, *test]) == list(range(23)) for train, test in folds
    )
    assert set(folds[0][1]) != set(folds[4][1])
    with pytest.raises(InputError, match="3 patients"):
        create_patient_folds([0, 1, 1], 4, seed=0)


def test_each_site_is_held_out_completely():
    assert {site: list(test) for site, (_, test) in create_site_folds(list("baab")).items()} == {
        "a": [1, 2],
        "b": [0, 3],
    }
    for sites in (["a", "a"], ["a", "b", ""]):
        with pytest.raises(InputError, match="site"):
            create_site_folds(sites)


def test_the_bootstrap_interval_of_a_normal_sample_matches_the_z_interval():
    values = np.random.default_rng(0).normal(size=40)
    expected = stats.norm.interval(0.95, values.mean(), stats.sem(values))
    assert compute_mean_interval([*values, np.nan], seed=0) == pytest.approx(expected, abs=0.03)
    assert np.isnan([compute_mean_interval([0.7], seed=0), compute_mean_interval([], seed=0)]).all()
