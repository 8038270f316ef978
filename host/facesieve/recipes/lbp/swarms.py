"""The paper's searches: GA, PSO and ACO for the best subset of features, and PSO for the best K."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from pymoo.algorithms.soo.nonconvex.ga import GA
from pymoo.algorithms.soo.nonconvex.pso import PSO
from pymoo.operators.crossover.ux import UniformCrossover
from pymoo.operators.mutation.bitflip import BitflipMutation
from pymoo.operators.sampling.rnd import BinaryRandomSampling
from pymoo.optimize import minimize
from pymoo.problems.functional import FunctionalProblem

Fitness = Callable[[np.ndarray], float]  # of a boolean mask; higher is better

EVAPORATION = 0.2


class Effort(NamedTuple):
    population: int
    generations: int
    seed: int


def _maximise(algorithm: Any, score: Fitness, dim: int, effort: Effort) -> np.ndarray:
    problem = FunctionalProblem(dim, lambda x: -score(x), xl=0, xu=1)
    return minimize(problem, algorithm, ("n_gen", effort.generations), seed=effort.seed).opt[0].X


def _swarm(effort: Effort) -> PSO:
    """The paper's fixed weights W, C1 and C2, at Clerc's usual values."""
    return PSO(effort.population, w=0.7298, c1=1.4962, c2=1.4962, adaptive=False, pertube_best=False)


def genetic(fitness: Fitness, dim: int, effort: Effort) -> np.ndarray:
    breeding = {"crossover": UniformCrossover(), "mutation": BitflipMutation()}
    return _maximise(GA(effort.population, BinaryRandomSampling(), **breeding), fitness, dim, effort)


def particles(fitness: Fitness, dim: int, effort: Effort) -> np.ndarray:
    return _maximise(_swarm(effort), lambda x: fitness(x > 0.5), dim, effort) > 0.5


def ants(fitness: Fitness, dim: int, effort: Effort) -> np.ndarray:
    """An ant takes or leaves each feature in proportion to the pheromone on those two paths."""
    random, taking = np.random.default_rng(effort.seed), np.full(dim, 0.5)  # leaving has 1 − taking
    elite: list[tuple[float, np.ndarray]] = []
    for _ in range(effort.generations):
        elite += [(fitness(mask), mask) for mask in random.random((effort.population, dim)) < taking]
        elite = sorted(elite, key=lambda ant: -ant[0])[: effort.population // 4]
        taking += EVAPORATION * (np.mean([mask for _, mask in elite], 0) - taking)
    return elite[0][1]


SELECTORS = {"GA": genetic, "PSO": particles, "ACO": ants}


def tune(fitness: Callable[[int], float], most: int, effort: Effort) -> int:
    """The best whole number from 1 to `most`."""

    def whole(position: np.ndarray) -> int:
        return min(most, 1 + int(position[0] * most))

    return whole(_maximise(_swarm(effort), lambda position: fitness(whole(position)), 1, effort))
