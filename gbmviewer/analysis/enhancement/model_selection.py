"""Model selection on the training patients: weights, k, early stopping and baseline classifiers."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gbmviewer.analysis.enhancement.assessment import Classifier, evaluate_patient
from gbmviewer.analysis.enhancement.baseline_classifiers import (
    DISTANCE_COLUMN,
    BoostingClassifier,
    ThresholdClassifier,
)
from gbmviewer.analysis.enhancement.cost import Score, Scorer
from gbmviewer.analysis.enhancement.knn import Knn
from gbmviewer.analysis.enhancement.search import (
    NO_CALLBACKS,
    SearchCallbacks,
    SearchResult,
    SearchSettings,
    search_weights,
)
from gbmviewer.analysis.enhancement.voxels import Moments, PatientVoxels
from gbmviewer.analysis.validation.folds import Fold, create_patient_folds
from gbmviewer.core.progress import Progress, ignore_progress, scale_progress
from gbmviewer.core.workers import Shared, Workers

FOLD_COUNT = 5
MIN_PATIENTS_FOR_FOLDS = 4
MAX_K = 31
"""The time to evaluate every k is quadratic in the patient count, and 31 neighbours smooth enough."""

UNWEIGHTED = "unweighted"
SINGLE_FEATURE_PREFIX = "alone:"
"""Prefixes a feature's name to name the threshold classifier on it."""

_SINGLE_FEATURE_COUNT = 5
_SAMPLED_VOXELS = 20_480
_MIN_SAMPLE_SIZE = 256


def get_sample_size(patient_count: int) -> int:
    """Return the voxels per class and patient that the search scores. Training points use all voxels.

    The cost is a mean over patients, so more patients need fewer voxels each for the same precision.
    """
    return _MIN_SAMPLE_SIZE * max(1, _SAMPLED_VOXELS // (_MIN_SAMPLE_SIZE * patient_count))


@dataclass(frozen=True, kw_only=True)
class ModelSelectionSettings:
    features: Sequence[str]
    search: SearchSettings
    standardise: bool = True
    fixed_weights: np.ndarray | None = None
    """If given, no search is run."""
    other_bits: Sequence[int] = ()
    """Further bit depths to search at, for comparison."""

    @property
    def cni_column(self) -> int | None:
        return next((index for index, name in enumerate(self.features) if name.lower() == "cni"), None)

    def compute_scales(self, moments: Moments) -> np.ndarray:
        return moments.compute_scales() if self.standardise else np.ones(len(self.features))

    def create_scorer(self, patients: Sequence[PatientVoxels]) -> Scorer:
        if self.search.paper:
            return Scorer(patients, Moments.from_patients(patients), np.float32)
        sample = [patient.subsample(get_sample_size(len(patients)), self.search.seed) for patient in patients]
        return Scorer(sample, Moments.from_patients(patients), np.float32, MAX_K)


@dataclass(frozen=True, eq=False)
class ModelSelection:
    knn: Knn
    score: Score
    """The k-NN's leave-one-patient-out score. It selected the weights, so it is optimistic."""
    classifiers: dict[str, Classifier]
    """The k-NN, as "knn", followed by the baseline classifiers."""
    searches: dict[int, SearchResult]
    """By bit depth."""
    cross_validated: dict[str, np.ndarray]
    """For each model that can be saved, the out-of-fold AUC of every training patient."""
    moments: Moments

    @property
    def recommended(self) -> str | None:
        means = {name: np.nanmean(aucs) for name, aucs in self.cross_validated.items()}
        return max(means, key=means.__getitem__, default=None)

    @property
    def stopped(self) -> bool:
        return any(result.stopped for result in self.searches.values())


def get_knn_name(bits: int) -> str:
    return f"knn-{bits}-bit"


def select_models(
    workers: Workers,
    patients: Sequence[PatientVoxels],
    settings: ModelSelectionSettings,
    progress: Progress = ignore_progress,
    callbacks: SearchCallbacks = NO_CALLBACKS,
    compare: bool = True,
) -> ModelSelection:
    """Fit the k-NN and the baselines. Without `compare`, fit only savable models and recommend none."""
    progress(0, "Preparing the voxels")
    local_scorer, search_settings = settings.create_scorer(patients), settings.search
    scorer, all_indices = workers.share(local_scorer), np.arange(len(patients))
    has_both_classes = [patient.has_both_classes for patient in patients]
    uses_folds = sum(has_both_classes) >= MIN_PATIENTS_FOR_FOLDS and not search_settings.paper
    folds = (
        create_patient_folds(has_both_classes, min(FOLD_COUNT, sum(has_both_classes)), search_settings.seed)
        if uses_folds
        else []
    )

    def compute_scales(training: np.ndarray) -> np.ndarray:
        return settings.compute_scales(local_scorer.moments[training])

    searches: dict[int, SearchResult] = {}
    depths = (
        [search_settings.bits, *(settings.other_bits if compare else ())]
        if settings.fixed_weights is None
        else []
    )
    for depth_index, bits in enumerate(depths):
        step_progress = scale_progress(
            scale_progress(progress, 0.05, 0.8), depth_index / len(depths), (depth_index + 1) / len(depths)
        )
        if not (searches and callbacks.should_stop()):
            depth_settings = replace(search_settings, bits=bits)
            searches[bits] = search_weights(
                workers, scorer, all_indices, folds, compute_scales, depth_settings, step_progress, callbacks
            )
    weights = {
        get_knn_name(bits): result.best_run.get_best(result.generation)[0]
        for bits, result in searches.items()
    }
    selected_weights = weights.pop(get_knn_name(search_settings.bits), settings.fixed_weights)
    assert selected_weights is not None
    weights = {"knn": selected_weights} | weights
    if compare and (searches or np.ptp(selected_weights)):
        weights[UNWEIGHTED] = np.ones(len(settings.features))
    main_search = searches.get(search_settings.bits)
    fold_weights = (
        [history.get_best(main_search.generation)[0] for history in main_search.folds]
        if main_search
        else [selected_weights] * len(folds)
    )
    weighted_folds = list(zip(folds, fold_weights, strict=True)) if compare else []
    tasks: list[tuple[Any, ...]] = [
        (_fit_baselines, scorer, settings, all_indices, compare),
        *((_fit_knn, scorer, settings, all_indices, vector) for vector in weights.values()),
        *((_evaluate_fold, scorer, settings, fold, vector) for fold, vector in weighted_folds),
    ]
    baselines, *results = workers.map(
        operator.call, tasks, scale_progress(progress, 0.8, 1), "Fitting the comparison models"
    )
    knns = dict(zip(weights, results, strict=False))
    cross_validated: dict[str, np.ndarray] = {}
    for (fold, _), aucs in zip(weighted_folds, results[len(weights) :], strict=True):
        for name, values in aucs.items():
            cross_validated.setdefault(name, np.empty(len(patients)))[fold[1]] = values
    classifiers = {name: knn for name, (knn, _) in knns.items()} | baselines
    return ModelSelection(
        knns["knn"][0], knns["knn"][1], classifiers, searches, cross_validated, local_scorer.moments
    )


def _fit_knn(
    scorer: Shared[Scorer], settings: ModelSelectionSettings, training: np.ndarray, weights: np.ndarray
) -> tuple[Knn, Score]:
    moments = scorer.get().moments[training]
    score = scorer.get().score_leave_one_out(weights / settings.compute_scales(moments), training)
    return Knn.from_moments(
        moments, weights, settings.compute_scales(moments), score.k, graded=not settings.search.paper
    ), score


def _fit_baselines(
    scorer: Shared[Scorer], settings: ModelSelectionSettings, training: np.ndarray, single_features: bool
) -> dict[str, Classifier]:
    patients = [scorer.get().patients[index] for index in training]
    baselines: dict[str, Classifier] = {"boosting": BoostingClassifier.fit(patients, settings.search.seed)}
    if patients[0].distance_mm is not None:
        baselines["distance"] = ThresholdClassifier.fit(patients, DISTANCE_COLUMN)[0]
    if settings.cni_column is not None:
        baselines["cni"] = ThresholdClassifier.fit(patients, settings.cni_column)[0]
    fits = [
        ThresholdClassifier.fit(patients, column)
        for column in range(len(settings.features) if single_features else 0)
    ]
    for threshold, _ in sorted(fits, key=lambda fit: fit[1])[:_SINGLE_FEATURE_COUNT]:
        if threshold.column != settings.cni_column:
            baselines[SINGLE_FEATURE_PREFIX + settings.features[threshold.column]] = threshold
    return baselines


def _evaluate_fold(
    scorer: Shared[Scorer], settings: ModelSelectionSettings, fold: Fold, weights: np.ndarray
) -> dict[str, list[float]]:
    training, test = fold
    models = {"knn": _fit_knn(scorer, settings, training, weights)[0]} | _fit_baselines(
        scorer, settings, training, False
    )
    results = [evaluate_patient(scorer.get().patients[index], models) for index in test]
    return {name: [result[name].az for result in results] for name in models}


def compute_test_costs(
    scorer: Scorer, training_count: int, result: SearchResult, scales: np.ndarray
) -> list[float]:
    """Return the cost of each generation's best weights on the patients after `training_count`."""
    training, test = np.split(np.arange(len(scorer.patients)), [training_count])
    history, costs = result.best_run, list[float]()
    for generation, cost in enumerate(history.best_costs):
        weights, k = history.get_best(generation)
        is_unchanged = generation and cost == history.best_costs[generation - 1]
        costs.append(
            costs[-1] if is_unchanged else scorer.compute_held_out_cost(weights / scales, k, training, test)
        )
    return costs
