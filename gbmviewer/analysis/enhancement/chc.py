"""Eshelman's CHC genetic algorithm, as the paper's section 2.5 states it. A chromosome is a row of bits."""

import math

import numpy as np

POPULATION_SIZE = 50
MUTATION_RATE = 0.35


def decode_weights(chromosomes: np.ndarray, bits: int) -> np.ndarray:
    """Return the weights encoded by (…, features × bits) reflected Gray codes."""
    codes = chromosomes.reshape(*chromosomes.shape[:-1], chromosomes.shape[-1] // bits, bits)
    return np.logical_xor.accumulate(codes, axis=-1) @ (1 << np.arange(bits))[::-1]


def apply_hux_crossover(mothers: np.ndarray, fathers: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return two offspring per pair, by swapping a random half of the differing bits, rounded up."""
    differing = mothers != fathers
    rank = np.where(differing, rng.random(differing.shape), 2).argsort(axis=1).argsort(axis=1)
    swapped = rank < (differing.sum(axis=1, keepdims=True) + 1) // 2
    return np.vstack([mothers ^ swapped, fathers ^ swapped])


def mate_population(population: np.ndarray, threshold: int, rng: np.random.Generator) -> np.ndarray:
    """Return the offspring of disjoint random pairs with a Hamming distance of at least `threshold`."""
    mothers, fathers = np.split(rng.permutation(population), 2)
    is_distant = (mothers != fathers).sum(axis=1) >= threshold
    return apply_hux_crossover(mothers[is_distant], fathers[is_distant], rng)


def select_survivors(costs: np.ndarray) -> np.ndarray:
    """Return the indices of the lowest `costs`, ascending. Parents precede offspring, and win ties."""
    return np.argsort(costs, kind="stable")[:POPULATION_SIZE]


def apply_cataclysm(best: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return the mutated copies of `best` that complete a restarted population."""
    return best ^ (rng.random((POPULATION_SIZE - 1, len(best))) < MUTATION_RATE)


class Chc:
    """One search. A generation is `propose`, then `accept` with the costs of the proposed chromosomes.

    The paper lowers the Hamming threshold only when no pair mates, which can stall indefinitely.
    Unless `paper`, it is also lowered when no offspring survives.
    """

    def __init__(self, length: int, rng: np.random.Generator, paper: bool) -> None:
        self._rng, self._paper, self._converged = rng, paper, False
        self.population, self.costs = np.empty((0, length), bool), np.empty(0)
        self.threshold = self._initial_threshold = math.ceil(length / 4)

    def propose(self) -> np.ndarray:
        if not len(self.population):
            return self._rng.random((POPULATION_SIZE, self.population.shape[1])) < 0.5
        if self._converged:
            return apply_cataclysm(self.population[0], self._rng)
        return mate_population(self.population, self.threshold, self._rng)

    def accept(self, proposed: np.ndarray, costs: np.ndarray) -> None:
        parent_count = 1 if self._converged else len(self.population)
        costs = np.r_[self.costs[:parent_count], costs]
        survivors = select_survivors(costs)
        self.population, self.costs = (
            np.vstack([self.population[:parent_count], proposed])[survivors],
            costs[survivors],
        )
        if self._converged:
            self.threshold, self._converged = self._initial_threshold, False

        elif not (len(proposed) if self._paper else (survivors >= parent_count).any()):
            self._converged = self.threshold == 1
            self.threshold = max(1, self.threshold - 1)
