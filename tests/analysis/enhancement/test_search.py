from dataclasses import replace
from itertools import product

import numpy as np
import pytest

from gbmviewer.analysis.enhancement.assessment import evaluate_patient
from gbmviewer.analysis.enhancement.chc import (
    Chc,
    apply_cataclysm,
    apply_hux_crossover,
    decode_weights,
    mate_population,
)
from gbmviewer.analysis.enhancement.model_selection import ModelSelectionSettings, select_models
from gbmviewer.analysis.enhancement.search import (
    EARLY_STOP_GENERATIONS,
    SearchCallbacks,
    SearchSettings,
    search_weights,
)
from gbmviewer.analysis.validation.folds import create_patient_folds
from gbmviewer.core.workers import INLINE_WORKERS
from tests.support.voxel_cohorts import compute_reference_score, create_synthetic_cohort


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def parse_bits(*texts):
    return np.array([[letter == "1" for letter in text] for text in texts])


def test_gray_codes_decode_as_in_the_papers_figure():
    assert decode_weights(parse_bits("1010", "0110"), 2).tolist() == [[3, 3], [1, 3]]
    assert decode_weights(parse_bits(*(f"{n ^ n >> 1:04b}" for n in range(16))), 4).ravel().tolist() == list(
        range(16)
    )


def test_hux_swaps_half_the_differing_bits_rounding_up(rng):
    mothers, fathers = rng.random((2, 2000, 21)) < 0.5
    first, second = np.split(apply_hux_crossover(mothers, fathers, rng), 2)
    differing, swapped = mothers != fathers, first != mothers
    assert np.array_equal(swapped.sum(axis=1), np.ceil(differing.sum(axis=1) / 2))
    assert np.array_equal(swapped, second != fathers) and not (swapped & ~differing).any()
    assert np.ptp(swapped.sum(axis=0) / differing.sum(axis=0)) < 0.1


def test_only_parents_beyond_the_hamming_threshold_mate(rng):
    assert [len(mate_population(parse_bits("00011", "11111"), threshold, rng)) for threshold in (3, 4)] == [
        2,
        0,
    ]
    population = np.eye(50, dtype=bool)
    assert mate_population(population, 2, rng).sum(axis=0).tolist() == [1] * 50  # everyone is a parent once


def test_a_cataclysm_flips_35_percent_of_the_best(rng):
    best = rng.random(2000) < 0.3
    mutants = apply_cataclysm(best, rng)
    assert len(mutants) == 49 and (mutants != best).mean() == pytest.approx(0.35, abs=0.01)


def run_generation(chc, cost):
    proposed = chc.propose()
    chc.accept(proposed, np.array([cost(row) for row in proposed]))
    return proposed


def test_the_best_of_parents_and_offspring_survive(rng):
    chc = Chc(38, rng, paper=True)
    parents = run_generation(chc, np.sum)
    assert parents.shape == (50, 38) and parents.mean() == pytest.approx(0.5, abs=0.04)
    offspring = run_generation(chc, np.sum)
    assert chc.costs.tolist() == sorted(np.vstack([parents, offspring]).sum(axis=1))[:50]
    assert np.array_equal(chc.population.sum(axis=1), chc.costs)


def test_the_threshold_falls_to_one_and_a_cataclysm_resets_it(rng):
    chc, thresholds = Chc(38, rng, paper=True), []
    run_generation(chc, np.sum)
    chc.population[:] = best = chc.population[0].copy()
    for _ in range(11):
        thresholds.append(chc.threshold)
        run_generation(chc, lambda row: 99)
    assert thresholds == [*range(10, 0, -1), 1] and chc.threshold == 10
    assert np.array_equal(chc.population[0], best) and len(np.unique(chc.population, axis=0)) == 50


@pytest.mark.parametrize(("paper", "threshold"), [(True, 10), (False, 9)])
def test_no_surviving_offspring_lowers_the_threshold_except_in_paper_mode(rng, paper, threshold):
    chc = Chc(38, rng, paper)
    run_generation(chc, np.sum)
    assert len(run_generation(chc, lambda row: 99)) and chc.threshold == threshold


def run_search(patients, folds=(), callbacks=None, **settings):
    selection_settings = ModelSelectionSettings(
        features=range(patients[0].values.shape[1]), search=SearchSettings(**settings)
    )
    scorer = selection_settings.create_scorer(patients)
    shared, all_indices = INLINE_WORKERS.share(scorer), np.arange(len(patients))
    ones = np.ones(len(selection_settings.features))
    arguments = (INLINE_WORKERS, shared, all_indices, folds, lambda _: ones, selection_settings.search)
    return scorer, search_weights(*arguments, callbacks=callbacks or SearchCallbacks())


def test_the_search_finds_the_optimum_and_computes_no_cost_twice():
    patients = create_synthetic_cohort(6, 1800, 9, 3, fraction=0.2)
    scorer, result = run_search(patients, paper=True, generations=80)
    best = min(
        scorer.score_leave_one_out(np.array(weights)).cost
        for weights in product((0.0, 1.0), repeat=9)
        if any(weights)
    )
    costs = result.best_run.best_costs
    assert len(costs) == 81 and costs == sorted(costs, reverse=True) and result.evaluations < 2**9
    assert (
        costs[-1]
        == best
        == pytest.approx(compute_reference_score(patients, *result.best_run.get_best(80))[0])
    )


def test_early_stopping_selects_the_generation_with_the_lowest_validation_cost():
    patients = create_synthetic_cohort(8, 1600, 20, 3, fraction=0.2)
    folds = create_patient_folds([1] * 8, 2, 0)
    scorer, result = run_search(patients, folds, bits=3, restarts=2)
    assert len(result.validation_costs) - result.generation == EARLY_STOP_GENERATIONS + 2
    assert result.validation_costs[result.generation] == min(result.validation_costs)
    for generation in (0, result.generation):
        costs = [
            scorer.compute_held_out_cost(*history.get_best(generation), *fold)
            for history, fold in zip(result.folds, folds, strict=True)
        ]
        assert result.validation_costs[generation] == pytest.approx(np.mean(costs))


def test_a_stop_keeps_the_best_so_far():
    generations = []
    callbacks = SearchCallbacks(on_generation=generations.append, should_stop=lambda: len(generations) == 4)
    _, result = run_search(
        create_synthetic_cohort(5, 1000, 12, 3, fraction=0.2), callbacks=callbacks, restarts=2
    )
    assert result.stopped and [state.number for state in generations] == [0, 1, 2, 3]
    assert np.array_equal(result.best_run.get_best(result.generation)[0], generations[-1].population[0])
    assert generations[-1].best_cost < generations[-1].mean_cost < generations[0].mean_cost


def test_the_test_auc_is_one_half_with_shuffled_labels(rng):
    patients = [
        replace(patient, positive=rng.permutation(patient.positive))
        for patient in create_synthetic_cohort(16, 9600, 8, fraction=0.3)
    ]
    selection_settings = ModelSelectionSettings(
        features=list("abcdefgh"), search=SearchSettings(generations=15)
    )
    selection = select_models(INLINE_WORKERS, patients[:6], selection_settings, compare=False)
    results = [evaluate_patient(patient, selection.classifiers) for patient in patients[6:]]
    for model in ("knn", "boosting", "distance"):
        assert np.mean([patient_metrics[model].az for patient_metrics in results]) == pytest.approx(
            0.5, abs=0.03
        )
