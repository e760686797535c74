"""Synthetic labelled voxels, and a plain reference implementation of the paper's cost."""

import numpy as np
from sklearn.metrics import roc_auc_score
from sklearn.neighbors import KNeighborsClassifier

from gbmviewer.analysis.enhancement.voxels import PatientVoxels


def create_synthetic_cohort(
    patients=15, voxels=62_303, features=38, informative=7, fraction=0.03, seed=0, shift=0.9
):
    """Return patients whose first `informative` features are higher in positive voxels."""
    rng, cohort = np.random.default_rng(seed), []
    for index, rows in enumerate(np.array_split(np.arange(voxels), patients)):
        positive = np.arange(len(rows)) < fraction * rng.uniform(0.5, 1.5) * len(rows)
        effect = (np.arange(features) < informative) * rng.normal(shift, 0.3, features)
        values = rng.normal(size=(len(rows), features)) + rng.normal(0, 0.4, features)
        distance_mm = rng.gamma(np.where(positive, 2, 4), 5)
        values += np.outer(positive, effect)
        cohort.append(PatientVoxels(f"P{index + 1}", values, positive, distance_mm, "AB"[index % 2]))
    return cohort


def compute_mean_points(patients):
    pairs = [(other, label) for other in patients for label in np.unique(other.positive)]
    points = [other.values[other.positive == label].mean(axis=0) for other, label in pairs]
    return np.array(points), np.array([label for _, label in pairs])


def compute_paper_cost(sensitivity, specificity, auc, features):
    mean_sensitivity, mean_specificity, mean_auc = np.mean(sensitivity), np.mean(specificity), np.mean(auc)
    cost = (
        (1 - mean_sensitivity) ** 2
        + (1 - mean_specificity) ** 2
        + 0.5 * abs(mean_sensitivity - mean_specificity)
        + 0.01 * (1 - mean_auc) ** 2
    )
    return cost + 0.05 * (np.std(sensitivity, ddof=1) + np.std(specificity, ddof=1)) + 0.002 * features


def compute_reference_score(patients, weights, k):
    """Return cost, k, sensitivity, specificity and AUC by the paper's equations 3-7, with scikit-learn."""
    sensitivity, specificity, auc = [], [], []
    for patient in patients:
        points, labels = compute_mean_points([other for other in patients if other is not patient])
        classifier = KNeighborsClassifier(k).fit(points * weights, labels)
        fraction = classifier.predict_proba(patient.values * weights)[:, 1]
        if not patient.positive.all():
            specificity.append(np.mean(fraction[~patient.positive] < 0.5))
        if patient.positive.any():
            sensitivity.append(np.mean(fraction[patient.positive] > 0.5))
        if patient.has_both_classes:
            auc.append(roc_auc_score(patient.positive, fraction))
    cost = compute_paper_cost(sensitivity, specificity, auc, np.count_nonzero(weights))
    return cost, k, np.mean(sensitivity), np.mean(specificity), np.mean(auc)
