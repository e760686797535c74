"""Scoring weights, and training with a test set."""

import math
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path

import numpy as np

from gbmviewer.analysis.enhancement.assessment import Classifier, PatientMetrics, evaluate_patient
from gbmviewer.analysis.enhancement.cost import Score, Scorer, check_cohort
from gbmviewer.analysis.enhancement.feature_definitions import get_preset_weights, parse_feature
from gbmviewer.analysis.enhancement.model_selection import (
    ModelSelection,
    ModelSelectionSettings,
    compute_test_costs,
    select_models,
)
from gbmviewer.analysis.enhancement.search import NO_CALLBACKS, SearchCallbacks
from gbmviewer.analysis.enhancement.voxels import Moments, PatientVoxels
from gbmviewer.analysis.validation.folds import Fold
from gbmviewer.core.cluster import connect_to_cluster
from gbmviewer.core.errors import InputError
from gbmviewer.core.progress import Progress, ignore_progress, scale_progress, split_progress
from gbmviewer.core.versions import get_library_versions
from gbmviewer.core.workers import Workers, start_workers
from gbmviewer.io.files import report_read_errors, write_atomically
from gbmviewer.io.model_file import MODEL_NAME
from gbmviewer.io.report_directory import check_report_directory
from gbmviewer.workflows.enhancement.cohort import Cohort, load_cohort
from gbmviewer.workflows.enhancement.model import EnhancementModel, FeatureStatistics, MeanMetrics, ModelCard
from gbmviewer.workflows.enhancement.parameters import Scheme, TrainingParameters
from gbmviewer.workflows.enhancement.results import EvaluationResult, TrainingResult

__all__ = ["SearchCallbacks", "TrainingParameters", "TrainingResult", "score_weights", "train_enhancement"]


def score_weights(
    cohort: Cohort, weights: Sequence[float] | None = None, progress: Progress = ignore_progress
) -> Score:
    """Compute the paper's leave-one-patient-out cost of a set of weights, on unstandardised features.

    Parameters
    ----------
    cohort : Cohort
    weights : sequence of float, optional
        One non-negative weight per feature; all 1 by default.
    progress : callable

    Returns
    -------
    Score
        `cost`, `k`, and the mean `sensitivity`, `specificity` and `az` (AUC) over patients.
    """
    values = np.ones(len(cohort.features)) if weights is None else np.array(weights, float)
    if len(values) != len(cohort.features):
        raise InputError(
            f"{len(values)} weights were given for {len(cohort.features)} features. "
            f"Give one for each of {', '.join(cohort.features)}."
        )
    if not np.isfinite(values).all() or (values < 0).any() or not values.any():
        raise InputError(f"weights must be non-negative, and one must be positive; got {values.tolist()}.")
    check_cohort(cohort.patients)
    progress(0, "Scoring")
    return Scorer(cohort.patients, Moments.from_patients(cohort.patients)).score_leave_one_out(values)


def train_enhancement(
    source: str | Path,
    output: str | Path,
    parameters: TrainingParameters | None = None,
    progress: Progress = ignore_progress,
    callbacks: SearchCallbacks = NO_CALLBACKS,
) -> TrainingResult:
    """Train a model of new enhancement, and write it with its report.

    Parameters
    ----------
    source : str or Path
        A project or a voxel table.
    output : str or Path
        The output directory.
    parameters : TrainingParameters, optional
    progress : callable
        Cancelling through it writes nothing.
    callbacks : SearchCallbacks
        Receives notes and each generation. Stopping through it keeps the best weights so far.

    Returns
    -------
    TrainingResult
        The `model`, its `path`, the test set's metrics in `test_result`, and `left_out`.
    """
    source, output = Path(source), Path(output)
    parameters = parameters or TrainingParameters()
    existing_directory = check_report_directory(output, "enhancement.html")
    preset = get_preset_weights(parameters.preset) if parameters.preset else None
    selection = replace(parameters, preset=None, features=list(preset)) if preset else parameters
    load_fraction = 0.5 if source.is_dir() else 0.05
    if parameters.scheduler is None:
        pool: AbstractContextManager[Workers] = start_workers(parameters.workers)
    else:  # cluster workers have their own working directory
        source, output = source.absolute(), output.absolute()
        pool = connect_to_cluster(parameters.scheduler, existing_directory, progress)
    with pool as workers:
        cohort = load_cohort(
            source, selection, scale_progress(progress, 0, load_fraction), workers, parameters.get_test_count
        )
        with report_read_errors(source):
            cohort = _drop_constant_features(cohort, parameters.split_patients(cohort.patients)[0])
            folds = parameters.create_outer_folds(cohort.patients)
            settings = _create_settings(cohort, parameters)
        for note in cohort.format_notes():
            callbacks.on_note(note)
        training = _train(
            cohort,
            settings,
            folds,
            output,
            parameters,
            workers,
            scale_progress(progress, load_fraction, 0.95),
            callbacks,
        )
        progress(0.95, "Writing the report")
        examples = _select_examples(cohort, training.model.card)
        # Neither the model nor the report is replaced until both are written.
        with write_atomically(training.path) as temporary_path:
            training.model.save(temporary_path)
            workers.executor.submit(_write_report, training, examples).result()
    return training


def _write_report(training: TrainingResult, examples: Cohort) -> None:
    # Only the worker needs matplotlib.
    from gbmviewer.workflows.enhancement.report import write_training_report

    write_training_report(training, examples)


def _drop_constant_features(cohort: Cohort, training_set: Sequence[PatientVoxels]) -> Cohort:
    check_cohort(training_set)
    constant = [
        name
        for name, is_constant in zip(
            cohort.features, Moments.from_patients(training_set).find_constant_features(), strict=True
        )
        if is_constant
    ]
    if constant == cohort.features:
        raise InputError("every feature is the same in every voxel. Choose features that vary.")
    reason = "the feature is constant in the training set."
    return cohort.drop_features(dict.fromkeys(constant, reason)) if constant else cohort


def _create_settings(cohort: Cohort, parameters: TrainingParameters) -> ModelSelectionSettings:
    fixed_weights = None if parameters.generations else np.ones(len(cohort.features))
    if parameters.preset:
        fixed_weights = np.array(
            [get_preset_weights(parameters.preset)[name.lower()] for name in cohort.features]
        )
    settings = ModelSelectionSettings(
        features=cohort.features,
        search=parameters.search,
        standardise=not (parameters.paper or parameters.preset),
        fixed_weights=fixed_weights,
        other_bits=[bits for bits in (1, 2, 3, 4) if parameters.compare_bits and bits != parameters.bits],
    )
    if parameters.model == "cni" and settings.cni_column is None:
        raise InputError("model 'cni' requires the feature cni, which is missing. Choose another.")
    if parameters.model == "distance" and cohort.patients[0].distance_mm is None:
        raise InputError(
            "model 'distance' requires the distance from a baseline tumour, which is missing. Choose another."
        )
    return settings


def _train(
    cohort: Cohort,
    settings: ModelSelectionSettings,
    folds: Mapping[Scheme, Sequence[Fold]],
    output: Path,
    parameters: TrainingParameters,
    workers: Workers,
    progress: Progress,
    callbacks: SearchCallbacks,
) -> TrainingResult:
    patients, test_set = parameters.split_patients(cohort.patients)
    run_fraction = 1 / (1 + sum(map(len, folds.values())))
    selection = select_models(
        workers, patients, settings, scale_progress(progress, 0, 0.8 * run_fraction), callbacks
    )
    # The test set is first used here, after model selection has finished.
    step = scale_progress(progress, 0.8 * run_fraction, run_fraction)
    test_result = EvaluationResult(_evaluate(workers, test_set, selection.classifiers, step), parameters.seed)
    costs = {}
    if test_set and selection.searches:
        scorer = settings.create_scorer([*patients, *test_set])
        tasks = [
            (scorer, len(patients), search, selection.knn.spread) for search in selection.searches.values()
        ]
        curves = workers.map(compute_test_costs, tasks, scale_progress(step, 1, 1), "Testing each generation")
        costs = dict(zip(selection.searches, curves, strict=True))
    validations, notes = {}, cohort.notes
    for scheme, step in split_progress(folds, scale_progress(progress, run_fraction, 1)):
        if results := _cross_validate(workers, cohort.patients, folds[scheme], settings, step, callbacks):
            validations[scheme] = EvaluationResult(results, parameters.seed)
    test_means = {
        name: estimate.mean
        for name, estimate in test_result.get_estimates().get(parameters.model, {}).items()
    }
    card = ModelCard(
        kind=parameters.model,
        features=cohort.features,
        units=[parse_feature(name).unit if cohort.grid else "as in the table" for name in cohort.features],
        k=selection.knn.k if parameters.model == "knn" else None,
        grid=cohort.grid,
        header_only=parameters.header_only,
        synthetic=cohort.synthetic,
        trained_on={patient.id: patient.fingerprint for patient in patients},
        held_out=[patient.id for patient in test_set],
        design=_create_mean_metrics(vars(selection.score)) if parameters.model == "knn" else None,
        holdout=_create_mean_metrics(test_means) if test_set else None,
        seed=parameters.seed,
        versions=get_library_versions() | {"scikit-learn": version("scikit-learn")},
    )
    model = EnhancementModel(
        card, selection.classifiers[parameters.model], _compute_feature_statistics(patients, selection)
    )
    path = output / MODEL_NAME
    return TrainingResult(
        model, path, parameters, selection, test_result, costs, validations, cohort.left_out, notes
    )


def _evaluate(
    workers: Workers, patients: Sequence[PatientVoxels], models: Mapping[str, Classifier], progress: Progress
) -> dict[str, dict[str, PatientMetrics]]:
    tasks = [(patient, models) for patient in patients]
    results = workers.map(evaluate_patient, tasks, progress, "Evaluating on the test set")
    return {patient.id: result for patient, result in zip(patients, results, strict=True)}


def _cross_validate(
    workers: Workers,
    patients: Sequence[PatientVoxels],
    folds: Sequence[Fold],
    settings: ModelSelectionSettings,
    progress: Progress,
    callbacks: SearchCallbacks,
) -> dict[str, dict[str, PatientMetrics]]:
    """Return each patient's metrics from models selected without that patient's fold; empty if stopped."""
    results: dict[str, dict[str, PatientMetrics]] = {}
    for index, (training_indices, test_indices) in enumerate(folds):
        if callbacks.should_stop():
            return {}

        def step(fraction: float, message: str, index: int = index) -> None:
            progress((index + fraction) / len(folds), f"Fold {index + 1} of {len(folds)}. {message}")

        stop_only = SearchCallbacks(should_stop=callbacks.should_stop)
        selection = select_models(
            workers, [patients[n] for n in training_indices], settings, step, stop_only, compare=False
        )
        if selection.stopped:
            return {}
        results |= _evaluate(
            workers, [patients[n] for n in test_indices], selection.classifiers, scale_progress(step, 1, 1)
        )
    return {patient.id: results[patient.id] for patient in patients}


def _create_mean_metrics(means: Mapping[str, float]) -> MeanMetrics:
    return MeanMetrics(
        **{name: None if math.isnan(means[name]) else means[name] for name in MeanMetrics.model_fields}
    )


def _compute_feature_statistics(
    patients: Sequence[PatientVoxels], selection: ModelSelection
) -> FeatureStatistics:
    means, deviations = np.swapaxes(
        [selection.moments[:, label].compute_pooled_moments() for label in (0, 1)], 0, 1
    )
    points = selection.knn.points
    extremes = np.vstack([extreme(p.values, axis=0) for p in patients for extreme in (np.min, np.max)])
    return FeatureStatistics(
        means, deviations, *(np.array([a.min(axis=0), a.max(axis=0)]) for a in (points, extremes))
    )


def _select_examples(cohort: Cohort, card: ModelCard) -> Cohort:
    """Return the patients to show in the report: the first with new enhancement, to avoid selection bias."""
    eligible = [patient for patient in cohort.patients if patient.has_both_classes]
    training_set, test_set = (
        [p for p in eligible if p.id in ids] for ids in (card.trained_on, card.held_out)
    )
    examples = training_set[:2] + test_set[:1]
    example_slices = {p.id: cohort.example_slices[p.id] for p in examples if p.id in cohort.example_slices}
    return replace(cohort, patients=examples, example_slices=example_slices)
