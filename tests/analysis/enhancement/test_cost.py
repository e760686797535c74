from dataclasses import astuple, replace

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score
from sklearn.neighbors import KNeighborsClassifier

from gbmviewer.analysis.enhancement.assessment import compute_coverage
from gbmviewer.analysis.enhancement.baseline_classifiers import (
    DISTANCE_COLUMN,
    BoostingClassifier,
    ThresholdClassifier,
)
from gbmviewer.analysis.enhancement.cost import Scorer, check_cohort
from gbmviewer.analysis.enhancement.knn import Knn
from gbmviewer.analysis.enhancement.voxels import Moments, PatientVoxels
from gbmviewer.core.errors import InputError
from tests.support.voxel_cohorts import (
    compute_mean_points,
    compute_paper_cost,
    compute_reference_score,
    create_synthetic_cohort,
)


def set_all_labels(patient, label):
    return replace(patient, positive=np.full(len(patient.positive), label))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("patient_count", "feature_count"), [(2, 1), (5, 3), (7, 11)])
def test_the_cost_matches_a_scikit_learn_reference(patient_count, feature_count, dtype):
    patients = create_synthetic_cohort(
        patient_count, 330 * patient_count, feature_count, 2, fraction=0.2, seed=patient_count
    )
    patients += [
        set_all_labels(create_synthetic_cohort(1, 256, feature_count, seed=n)[0], patient_count == 7)
        for n in range(2)
    ]
    weights = np.roll(np.arange(1, feature_count + 1) % 4, 1).astype(float)
    score = Scorer(patients, Moments.from_patients(patients), dtype).score_leave_one_out(weights)
    # The smallest fold has two points from all but one of the mixed patients, and one from each other.
    expected = min(compute_reference_score(patients, weights, k) for k in range(1, 2 * patient_count, 2))
    assert astuple(score) == pytest.approx(expected)


def test_a_large_offset_loses_no_precision():
    patients = create_synthetic_cohort(4, 1200, 3, 2, fraction=0.2)
    offset_patients = [replace(patient, values=patient.values + 1e6) for patient in patients]
    scores = [
        Scorer(cohort, Moments.from_patients(cohort), np.float32).score_leave_one_out(np.ones(3))
        for cohort in (patients, offset_patients)
    ]
    assert scores[0] == scores[1]


def test_the_lowest_k_wins_a_tie():
    patients = [
        PatientVoxels(str(n), np.array([[100.0 + n], [n]]), np.array([True, False])) for n in range(5)
    ]
    score = Scorer(patients, Moments.from_patients(patients)).score_leave_one_out(np.ones(1))
    assert (score.k, score.cost) == (1, pytest.approx(0.002))


@pytest.mark.parametrize("patient_count", [2, 3, 9, 17, 40])
def test_votes_match_scikit_learn_for_any_point_count(patient_count):
    patients = create_synthetic_cohort(patient_count, 40 * patient_count, 10, fraction=0.3)
    patients[0] = set_all_labels(patients[0], False)
    values, weights = np.random.default_rng(0).normal(size=(4500, 10)), np.arange(10.0)
    points, labels = compute_mean_points(patients)
    for k in (1, patient_count // 2 * 2 + 1, 2 * patient_count - 1):
        expected = KNeighborsClassifier(k).fit(points * weights, labels).predict_proba(values * weights)[:, 1]
        knn = Knn.from_moments(Moments.from_patients(patients), 2 * weights, np.full(10, 2.0), k)
        np.testing.assert_allclose(knn.predict_scores(values), expected)
        assert np.array_equal(replace(knn, graded=True).predict_scores(values) > 0.5, expected > 0.5)


def test_too_few_patients_with_growth_are_rejected():
    first, second = create_synthetic_cohort(2, 200, 2, fraction=0.2)
    with pytest.raises(InputError, match="1 of these 2"):
        check_cohort([first, set_all_labels(second, False)])


def test_the_scale_is_the_pooled_sd():
    patients = create_synthetic_cohort(3, 500, 4, fraction=0.2)
    np.testing.assert_allclose(
        Moments.from_patients(patients).compute_scales(),
        np.vstack([patient.values for patient in patients]).std(axis=0),
    )


@pytest.mark.parametrize("column", [0, DISTANCE_COLUMN])
def test_the_threshold_matches_an_exhaustive_search(column):
    patients = create_synthetic_cohort(3, 450, 2, fraction=0.2)
    columns = [
        (patient.distance_mm if column == DISTANCE_COLUMN else patient.values[:, 0], patient.positive)
        for patient in patients
    ]
    pooled, candidates = np.hstack([values for values, _ in columns]), []
    for sign in (1, -1):
        aucs = [roc_auc_score(truth, sign * values) for values, truth in columns]
        for level in np.linspace(pooled.min(), pooled.max(), 1000):
            predictions = [(sign * values >= sign * level, truth) for values, truth in columns]
            rates = [
                (predicted[truth].mean(), 1 - predicted[~truth].mean()) for predicted, truth in predictions
            ]
            candidates.append((round(compute_paper_cost(*np.transpose(rates), aucs, 1), 12), level, sign))
    threshold, cost = ThresholdClassifier.fit(patients, column)
    assert (cost, threshold.level, np.sign(threshold.scale)) == pytest.approx(min(candidates))
    predicted = threshold.predict_scores(patients[0].values, patients[0].distance_mm) >= 0.5
    assert np.array_equal(predicted, min(candidates)[2] * (columns[0][0] - threshold.level) >= 0)


def test_boosting_uses_the_distance_when_features_are_uninformative():
    *training, test_patient = create_synthetic_cohort(4, 2000, 2, informative=0, fraction=0.2)
    boosting = BoostingClassifier.fit(training, seed=0)
    assert (
        roc_auc_score(
            test_patient.positive, boosting.predict_scores(test_patient.values, test_patient.distance_mm)
        )
        > 0.7
    )
    with pytest.raises(InputError, match="Contour"):
        boosting.predict_scores(test_patient.values)


def test_coverage_counts_ties_proportionally():
    positive, scores = np.array([1, 1, 0, 0, 1, 1], bool), np.array([9, 5, 5, 5, 5, 1])
    assert [compute_coverage(positive, scores, voxels) for voxels in (0, 1, 3, 6)] == [0, 0.25, 0.5, 1]
