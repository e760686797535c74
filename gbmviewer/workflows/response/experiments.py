"""The paper's three experiments on a cohort, with site-wise validation and a permutation test."""

import operator
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from gbmviewer.analysis.response import classifiers
from gbmviewer.analysis.response.classifiers import ClassifierKind
from gbmviewer.analysis.response.evaluation import (
    FitFunction,
    HeldOutScores,
    cross_validate,
    run_permutation_test,
)
from gbmviewer.analysis.response.histogram import MIXTURE_FEATURES
from gbmviewer.analysis.validation.folds import create_patient_folds, create_site_folds
from gbmviewer.core.errors import InputError
from gbmviewer.core.progress import Progress, ignore_progress, split_progress
from gbmviewer.core.workers import INLINE_WORKERS, Workers
from gbmviewer.workflows.response.cohort import Labels, ResponseCohort
from gbmviewer.workflows.response.model import SavedKind

NO_MIXTURE = "_no_mixture"
MIN_CLASS_SIZE = 3

_TRAINED_KINDS: tuple[ClassifierKind, ...] = ("adaboost", "random_forest", "svm", "logistic")


@dataclass(frozen=True)
class ResponseParameters:
    """The parameters of `train_response`.

    Parameters
    ----------
    paper : bool
        Use the paper's features and classifiers, and one cross-validation with a pooled AUC.
    model : {"logistic", "random_forest"}
        The classifier to save.
    labels : {"auto", "clinical", "volume", "rano-volume"}
        As for `load_response_cohort`.
    folds, repeats : int
        Of the stratified cross-validation.
    permutations : int, optional
        By default 199 for the logistic model, 49 for the forest, and 0 with `paper`.
    seed : int
    """

    paper: bool = False
    model: SavedKind = "logistic"
    labels: Labels = "auto"
    folds: int = 10
    repeats: int = 5
    permutations: int | None = None
    seed: int = 0


@dataclass(frozen=True, eq=False)
class Experiments:
    cohort: ResponseCohort
    parameters: ResponseParameters
    """With the folds, repeats and permutations that were used."""
    held_out: dict[str, HeldOutScores]
    """By classifier. A name that ends in `NO_MIXTURE` had none of the mixture's features."""
    by_site: HeldOutScores | None
    """The saved classifier's leave-one-site-out scores."""
    site_problem: str
    permutation_p: float | None
    permuted_aucs: np.ndarray


def run_experiments(
    cohort: ResponseCohort,
    parameters: ResponseParameters,
    progress: Progress = ignore_progress,
    workers: Workers = INLINE_WORKERS,
) -> Experiments:
    """Cross-validate every classifier. The result does not depend on `workers`."""
    parameters = _resolve_parameters(cohort, parameters)
    cohort = _drop_constant_features(cohort)
    values, response, seed = cohort.values, cohort.response, parameters.seed
    folds = create_patient_folds(response, parameters.folds, seed, parameters.repeats)
    jobs: dict[str, Callable[..., Any]] = {}
    for name, (kind, inputs) in _get_classifier_inputs(cohort).items():
        # The baselines are not fitted, so all patients' scores are on one scale.
        pooled = parameters.paper or kind not in _TRAINED_KINDS
        fit, threshold = _create_fit_function(kind, parameters), classifiers.get_decision_threshold(kind)
        jobs[name] = partial(cross_validate, fit, inputs, response, folds, threshold, pooled)
    fit_saved, site_problem = _create_fit_function(parameters.model, parameters), ""
    try:
        sites = create_site_folds([sample.site for sample in cohort.samples])
        if dominant_sites := [
            name
            for name, (training_indices, _) in sites.items()
            if _count_minority_class(response[training_indices]) < 2
        ]:
            raise InputError(f"Without the site {dominant_sites[0]}, one class has fewer than 2 patients.")
        jobs["sites"] = partial(cross_validate, fit_saved, values, response, list(sites.values()), 0.5, True)
    except InputError as error:
        site_problem = str(error)
    if parameters.permutations:
        fold_count = min(parameters.folds, _count_minority_class(response))
        jobs["shuffles"] = partial(
            run_permutation_test, fit_saved, values, response, fold_count, parameters.permutations, seed
        )
    results = dict(zip(jobs, _run_jobs(list(jobs.values()), workers, progress), strict=True))
    by_site, (p, permuted_aucs) = results.pop("sites", None), results.pop("shuffles", (None, np.empty(0)))
    return Experiments(cohort, parameters, results, by_site, site_problem, p, permuted_aucs)


def _run_jobs(jobs: list[Callable[..., Any]], workers: Workers, progress: Progress) -> list[Any]:
    if workers is INLINE_WORKERS:  # where a job can be cancelled midway
        return [job(step) for job, step in split_progress(jobs, progress)]
    return workers.map(operator.call, [(job,) for job in jobs], progress, "Cross-validating")


def _count_minority_class(response: np.ndarray) -> int:
    return int(min(response.sum(), (~response).sum()))


def _resolve_parameters(cohort: ResponseCohort, requested: ResponseParameters) -> ResponseParameters:
    patient_count, responder_count = len(cohort.samples), int(cohort.response.sum())
    hint = f" {len(cohort.left_out)} were left out; 'response features' says why." if cohort.left_out else ""
    if requested.folds < 2 or requested.repeats < 1 or (requested.permutations or 0) < 0:
        raise InputError(
            "folds must be at least 2, repeats at least 1 and permutations at least 0; "
            f"got {requested.folds}, {requested.repeats} and {requested.permutations}."
        )
    if responder_count in (0, patient_count):
        kind = "responders" if responder_count else "non-responders"
        raise InputError(
            f"all {patient_count} patients are {kind}: one class only. Add the other class.{hint}"
        )
    if patient_count < requested.folds:
        raise InputError(
            f"{patient_count} patients are fewer than the {requested.folds} folds. "
            f"Add patients, or choose fewer folds.{hint}"
        )
    if (minority_count := _count_minority_class(cohort.response)) < MIN_CLASS_SIZE:
        raise InputError(
            f"{responder_count} of {patient_count} patients are responders. "
            f"Each class needs {MIN_CLASS_SIZE}, so add patients.{hint}"
        )
    permutations = requested.permutations
    if permutations is None:
        permutations = 0 if requested.paper else 199 if requested.model == "logistic" else 49
    if requested.paper:
        return replace(requested, repeats=1, permutations=permutations)
    return replace(requested, folds=min(requested.folds, minority_count), permutations=permutations)


def _drop_constant_features(cohort: ResponseCohort) -> ResponseCohort:
    varies = np.ptp(cohort.values, axis=0) > 0
    if not varies.any():
        raise InputError("no feature differs between the patients. Check the features.")
    names = np.array(cohort.features)
    return replace(
        cohort,
        features=names[varies].tolist(),
        samples=[
            replace(sample, values=tuple(np.compress(varies, sample.values))) for sample in cohort.samples
        ],
        left_out=cohort.left_out | dict.fromkeys(names[~varies].tolist(), "The feature is constant."),
    )


def _get_classifier_inputs(cohort: ResponseCohort) -> dict[str, tuple[ClassifierKind, np.ndarray]]:
    """Return the kind and input matrix of each classifier, by name."""
    values, names = cohort.values, np.array(cohort.features)
    # Of the whole cohort: with even classes, a training fold's majority is the held-out fold's minority.
    majority = np.full((len(values), 1), float(cohort.response.mean() > 0.5))
    inputs: dict[str, tuple[ClassifierKind, np.ndarray]] = {"majority": ("majority", majority)}
    if "mean" in cohort.features:
        inputs["mean_adc"] = "mean_adc", values[:, names == "mean"]
    is_basic = ~np.isin(names, MIXTURE_FEATURES)
    if is_basic.any() and not is_basic.all():
        inputs |= {kind + NO_MIXTURE: (kind, values[:, is_basic]) for kind in _TRAINED_KINDS}
    return inputs | {kind: (kind, values) for kind in _TRAINED_KINDS}


def _create_fit_function(kind: ClassifierKind, parameters: ResponseParameters) -> FitFunction:
    return partial(classifiers.fit_classifier, kind, paper=parameters.paper, seed=parameters.seed)
