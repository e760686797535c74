"""The classifiers that are compared. Each is fitted on the training patients alone, scaling included."""

from collections.abc import Callable
from typing import Any, Literal

import numpy as np

from gbmviewer.analysis.response.logistic import Logistic, compute_robust_scale, standardize_values

ClassifierKind = Literal["majority", "mean_adc", "adaboost", "random_forest", "svm", "logistic"]
Scorer = Callable[[np.ndarray], np.ndarray]

TITLES: dict[ClassifierKind, str] = {
    "majority": "Majority class",
    "mean_adc": "Mean ADC change",
    "adaboost": "AdaBoost",
    "random_forest": "Random forest",
    "svm": "SVM",
    "logistic": "Logistic",
}


def get_decision_threshold(kind: ClassifierKind) -> float:
    """Return the score above which a classifier of this `kind` predicts a responder."""
    return 0.0 if kind in ("mean_adc", "adaboost", "svm") else 0.5


def fit_forest(values: np.ndarray, response: np.ndarray, paper: bool, seed: int) -> Any:
    from sklearn.ensemble import RandomForestClassifier

    if paper:
        forest = RandomForestClassifier(
            10, criterion="entropy", max_features=min(5, values.shape[1]), random_state=seed
        )
    else:
        forest = RandomForestClassifier(100, min_samples_leaf=3, random_state=seed)
    return forest.fit(values, response)


def fit_classifier(
    kind: ClassifierKind, values: np.ndarray, response: np.ndarray, paper: bool, seed: int
) -> Scorer:
    """Return a fitted score function. For the two baselines, `values` is one column: the score itself."""
    if kind in ("majority", "mean_adc"):
        return lambda rows: rows[:, 0]
    if kind == "logistic":
        return Logistic.fit(values, response).predict_scores
    if kind == "random_forest":
        from gbmviewer.analysis.trees import TreeEnsemble

        return TreeEnsemble.from_forest(fit_forest(values, response, paper, seed)).predict_scores
    return (
        _fit_adaboost(values, response, paper, seed)
        if kind == "adaboost"
        else _fit_svm(values, response, paper)
    )


def _fit_adaboost(values: np.ndarray, response: np.ndarray, paper: bool, seed: int) -> Scorer:
    from sklearn.ensemble import AdaBoostClassifier

    stump_count, learning_rate = (10, 1.0) if paper else (25, 0.5)
    try:
        adaboost = AdaBoostClassifier(
            n_estimators=stump_count, learning_rate=learning_rate, random_state=seed
        )
        return adaboost.fit(values, response).decision_function
    except ValueError:  # no stump beats chance on these patients
        return lambda rows: np.zeros(len(rows))


def _fit_svm(values: np.ndarray, response: np.ndarray, paper: bool) -> Scorer:
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import MinMaxScaler
    from sklearn.svm import SVC

    if paper:
        pipeline = make_pipeline(MinMaxScaler(), SVC(kernel="poly", degree=2, gamma=1))
        return pipeline.fit(values, response).decision_function
    scale = compute_robust_scale(values)
    svm = SVC().fit(standardize_values(values, *scale), response)
    return lambda rows: svm.decision_function(standardize_values(rows, *scale))
