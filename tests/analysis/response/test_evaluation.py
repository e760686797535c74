import numpy as np
import pytest
from scipy import stats
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from gbmviewer.analysis.response.evaluation import (
    HeldOutScores,
    compute_mcnemar_p,
    compute_proportions_p,
    cross_validate,
    run_permutation_test,
)
from gbmviewer.analysis.response.logistic import Logistic, fit_ridge_path
from gbmviewer.analysis.validation.folds import create_patient_folds
from tests.support.response_projects import create_feature_table


def create_samples(*arguments, **options):
    table = create_feature_table(*arguments, **options)
    return table.iloc[:, 2:].to_numpy(), table["response"].to_numpy(bool)


def fit_logistic(values, response):
    return Logistic.fit(values, response).predict_scores


def test_the_ridge_and_its_held_out_odds_match_scikit_learn():
    values, response = create_samples(60)
    (weights,), (held_out,) = fit_ridge_path(np.c_[np.ones(60), values], response, np.array([5.0]))
    reference = LogisticRegression(C=1 / 5, tol=1e-10)
    assert weights[1:] == pytest.approx(reference.fit(values, response).coef_[0], abs=1e-5)
    for row in range(5):
        reference.fit(np.delete(values, row, 0), np.delete(response, row))
        assert held_out[row] == pytest.approx(reference.decision_function(values[[row]])[0], abs=0.03)


def test_probabilities_are_calibrated_on_new_patients():
    values, response = create_samples(20_000, 1.5, seed=9)
    scores = np.concatenate([fit_logistic(*create_samples(85, 1.5, seed))(values) for seed in range(8)])
    for low in (0, 0.25, 0.5, 0.75):
        in_bin = (low <= scores) & (scores < low + 0.25)
        assert np.tile(response, 8)[in_bin].mean() == pytest.approx(scores[in_bin].mean(), abs=0.06)


def test_separable_classes_give_finite_probabilities():
    values, response = create_samples(24, signal=100)
    assert np.array_equal(fit_logistic(values, response)(values) > 0.5, response)


def test_the_auc_matches_scikit_learn_within_folds_and_pooled():
    values, response = create_samples(50, 1)
    folds = create_patient_folds(response, 5, 0, repeats=2)
    within, pooled = (
        cross_validate(fit_logistic, values, response, folds, 0.5, is_pooled) for is_pooled in (False, True)
    )
    fold_aucs = [
        roc_auc_score(response[test], within.scores[n // 5, test]) for n, (_, test) in enumerate(folds)
    ]
    assert within.compute_auc() == pytest.approx(
        np.average(fold_aucs, weights=[response[test].sum() for _, test in folds])
    )
    assert pooled.compute_auc() == pytest.approx(
        np.mean([roc_auc_score(response, row) for row in pooled.scores])
    )
    assert np.trapezoid(*within.compute_roc_curve()[::-1]) == pytest.approx(within.compute_auc(), abs=0.01)
    low, high = within.compute_intervals(0)["az"]
    assert low < within.compute_auc() < high and 0.15 < high - low < 0.5


def test_permuted_labels_give_chance_and_true_labels_are_significant():
    p, shuffled = run_permutation_test(
        fit_logistic, *create_samples(85), fold_count=10, permutation_count=20, seed=0
    )
    assert shuffled.mean() == pytest.approx(0.5, abs=0.05) and p == 1 / 21


def test_the_tests_of_accuracy_match_scipy():
    expected = stats.chi2_contingency([[59, 26], [45, 40]], correction=False).pvalue
    assert compute_proportions_p(59 / 85, 45 / 85, 85) == pytest.approx(expected)
    truth = np.ones(12, bool)
    first, second = (
        HeldOutScores(truth, np.array([scores]), 0.5, ())
        for scores in ([1] * 10 + [0] * 2, [0] * 9 + [1] * 3)
    )
    assert compute_mcnemar_p(first, second) == pytest.approx(2 * stats.binom.cdf(2, 11, 0.5))
