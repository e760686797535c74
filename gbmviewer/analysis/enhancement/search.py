"""The search for weights: restarts on all training patients, stopped early by searches on folds of them.

All searches advance one generation at a time. Random numbers are drawn here and costs computed by the
workers, so the result is independent of the worker count.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from gbmviewer.analysis.enhancement.chc import Chc, decode_weights
from gbmviewer.analysis.enhancement.cost import Scorer, find_min_cost_index
from gbmviewer.analysis.validation.folds import Fold
from gbmviewer.core.progress import Progress, ignore_progress
from gbmviewer.core.workers import Shared, Workers, wait_for_result

EARLY_STOP_GENERATIONS = 50
"""The search stops after this many generations without a lower cost."""


@dataclass(frozen=True, kw_only=True)
class SearchSettings:
    bits: int = 1
    generations: int = 1000
    restarts: int = 1
    paper: bool = False
    """The paper's rule for the Hamming threshold, and no early stop."""
    seed: int = 0


@dataclass(frozen=True, eq=False)
class Generation:
    """The state of the restart with the lowest cost. Generation 0 is the random population."""

    number: int
    best_cost: float
    mean_cost: float
    population: np.ndarray
    """The weights, (chromosomes, features), best first."""
    validation_cost: float
    """The mean over the folds' held-out patients, a generation earlier; NaN if there are none."""
    bits: int


def _ignore_event(event: object) -> None:
    pass


@dataclass(frozen=True)
class SearchCallbacks:
    """Callbacks that monitor and stop training. They are called on the training thread."""

    on_generation: Callable[[Generation], object] = _ignore_event
    on_note: Callable[[str], object] = _ignore_event
    """Called for each excluded patient and feature, before the search starts."""
    should_stop: Callable[[], bool] = bool
    """Once it returns True the search ends, and training finishes with the best weights so far."""


NO_CALLBACKS = SearchCallbacks()


@dataclass(eq=False)
class SearchHistory:
    """One search's record, with an entry for each generation."""

    populations: list[np.ndarray] = field(default_factory=list)
    best_costs: list[float] = field(default_factory=list)
    mean_costs: list[float] = field(default_factory=list)
    ks: list[int] = field(default_factory=list)

    def get_best(self, generation: int) -> tuple[np.ndarray, int]:
        """Return the best weights and their k."""
        return self.populations[generation][0].astype(float), self.ks[generation]


@dataclass(frozen=True, eq=False)
class SearchResult:
    restarts: list[SearchHistory]
    folds: list[SearchHistory]
    validation_costs: list[float]
    generation: int
    """The generation whose weights are selected."""
    evaluations: int
    stopped: bool

    @property
    def best_run(self) -> SearchHistory:
        return self.restarts[
            find_min_cost_index(np.array([history.best_costs[self.generation] for history in self.restarts]))
        ]


def _score_batch(
    scorer: Shared[Scorer], weights: np.ndarray, patients: np.ndarray
) -> list[tuple[float, int]]:
    return [
        (score.cost, score.k)
        for score in (scorer.get().score_leave_one_out(row, patients) for row in weights)
    ]


def _score_held_out(scorer: Shared[Scorer], weights: np.ndarray, k: int, fold: Fold) -> float:
    return scorer.get().compute_held_out_cost(weights, k, *fold)


@dataclass(eq=False)
class _Search:
    """One CHC search whose costs are computed asynchronously by the workers."""

    chc: Chc
    bits: int
    fold: Fold
    scales: np.ndarray
    workers: Workers
    scorer: Shared[Scorer]
    cost_cache: dict[bytes, tuple[float, int]]
    history: SearchHistory = field(default_factory=SearchHistory)
    held_out_costs: list[Future[float]] = field(default_factory=list)
    evaluations: int = 0

    def submit(self, function: Callable[..., Any], *arguments: object) -> Future[Any]:
        return self.workers.executor.submit(function, self.scorer, *arguments)

    def propose(self, batch_count: int) -> None:
        self._proposed = self.chc.propose()
        self._keys = [row.tobytes() for row in np.packbits(self._proposed, axis=1)]
        uncached = {key: row for row, key in enumerate(self._keys) if key not in self.cost_cache}
        self._uncached_keys = list(uncached)
        weights = decode_weights(self._proposed[list(uncached.values())], self.bits) / self.scales
        batches = np.array_split(weights, batch_count)
        self._pending = [self.submit(_score_batch, batch, self.fold[0]) for batch in batches if len(batch)]

    def accept(self, wait: Callable[[Future[Any]], Any]) -> None:
        self.cost_cache.update(
            zip(
                self._uncached_keys,
                (result for future in self._pending for result in wait(future)),
                strict=True,
            )
        )
        self.evaluations += len(self._uncached_keys)
        chc, history = self.chc, self.history
        chc.accept(self._proposed, np.array([self.cost_cache[key][0] for key in self._keys]))
        history.populations.append(decode_weights(chc.population, self.bits).astype(np.uint8))
        history.best_costs.append(float(chc.costs[0]))
        history.mean_costs.append(float(chc.costs[np.isfinite(chc.costs)].mean()))
        history.ks.append(self.cost_cache[np.packbits(chc.population[0]).tobytes()][1])
        if len(self.fold[1]):
            weights, k = history.get_best(-1)
            is_unchanged = self.held_out_costs and history.best_costs[-1] == history.best_costs[-2]
            self.held_out_costs.append(
                self.held_out_costs[-1]
                if is_unchanged
                else self.submit(_score_held_out, weights / self.scales, k, self.fold)
            )


def search_weights(
    workers: Workers,
    scorer: Shared[Scorer],
    patients: np.ndarray,
    folds: Sequence[Fold],
    compute_scales: Callable[[np.ndarray], np.ndarray],
    settings: SearchSettings,
    progress: Progress = ignore_progress,
    callbacks: SearchCallbacks = NO_CALLBACKS,
) -> SearchResult:
    """Search on `patients`, and keep the generation with the lowest validation cost on `folds`.

    `compute_scales` returns the features' scales for a set of training patients.
    """
    splits = [*[(patients, patients[:0])] * settings.restarts, *folds]
    seeds = np.random.SeedSequence(settings.seed).spawn(len(splits))
    searches = []
    for split, seed in zip(splits, seeds, strict=True):
        scales = compute_scales(split[0])
        chc = Chc(len(scales) * settings.bits, np.random.default_rng(seed), settings.paper)
        cost_cache = {bytes(math.ceil(len(scales) * settings.bits / 8)): (math.inf, 1)}  # no feature at all
        searches.append(_Search(chc, settings.bits, split, scales, workers, scorer, cost_cache))
    restarts, fold_searches = searches[: settings.restarts], searches[settings.restarts :]
    batch_count = math.ceil(workers.count / len(searches))
    validation_costs: list[float] = []
    for search in searches:
        search.propose(batch_count)
    for generation in range(settings.generations + 1):
        state = (generation / (settings.generations + 1), f"Searching for weights: generation {generation}")
        progress(*state)
        wait = partial(wait_for_result, progress=progress, fraction=state[0], message=state[1])
        for search in searches:
            search.accept(wait)
            if generation < settings.generations:
                search.propose(batch_count)
        # Lags by one generation, so that the workers always have costs to compute.
        if fold_searches and generation:
            validation_costs.append(
                float(np.mean([wait(search.held_out_costs[-2]) for search in fold_searches]))
            )
        leader = min((search.history for search in restarts), key=lambda history: history.best_costs[-1])
        costs = (leader.best_costs[-1], leader.mean_costs[-1])
        validation_cost = (validation_costs or [math.nan])[-1]
        callbacks.on_generation(
            Generation(generation, *costs, leader.populations[-1], validation_cost, settings.bits)
        )
        monitored_costs = np.array(validation_costs or leader.best_costs)
        stopped = generation < settings.generations and callbacks.should_stop()
        if stopped or (
            not settings.paper
            and len(monitored_costs) - 1 - find_min_cost_index(monitored_costs) >= EARLY_STOP_GENERATIONS
        ):
            break
    if fold_searches:
        validation_costs.append(float(np.mean([wait(search.held_out_costs[-1]) for search in fold_searches])))
    return SearchResult(
        [search.history for search in restarts],
        [search.history for search in fold_searches],
        validation_costs,
        find_min_cost_index(np.array(validation_costs)) if fold_searches else generation,
        sum(search.evaluations for search in searches),
        stopped,
    )
