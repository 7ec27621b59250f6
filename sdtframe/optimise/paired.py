"""Simulated values with errors that pair.

States share their random numbers, so a gap between two is known much better than either value. Each estimate
therefore comes with the errors of its replicates, which are equal groups of its draws, and those can be subtracted.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Generator, Sequence
from typing import Any, TypeVar

import numpy as np

from sdtframe.model.problem import Rule
from sdtframe.numerics.arrays import Array, distinct_rows
from sdtframe.risk.engine import MEASURES, REPLICATES, Effort, Estimate
from sdtframe.risk.function import Goal, RiskFunction

T = TypeVar("T")
# A search that asks for its goal at some states with some effort, and is sent values and their replicates' errors.
Asking = Generator[tuple[Array, Effort], tuple[Array, Array], T]

MOST_CONFIRMING = 512  # a frugal run estimates each value on at most twice as many draws
_REQUEST_SECONDS = 3e-3  # that any request takes
_STREAMS = 16  # a search's requests add multiples of this to its stream


def affordable_draws(
    risk: RiskFunction, rules: Sequence[Rule], effort: Effort, seconds: float, least: float, most: float
) -> int:
    """The draws, as a power of two times the run's, that cost about `seconds` in one state."""
    cost = sum(risk.seconds(rule, effort) for rule in rules if not risk.is_exact(rule))
    factor = 2.0 ** math.floor(math.log2(seconds / cost)) if cost else 1
    return max(min(effort.draws, 100), int(effort.draws * min(most, max(least, factor))))


def noise_of(estimate: Estimate, measure: int) -> Array:
    """state × replicate. An estimate without replicates gets patterns of its own size that pair with no other."""
    if estimate.noise is not None:
        return estimate.noise[:, measure]
    rng = np.random.default_rng(np.frombuffer(estimate.value.tobytes(), np.uint32)[:8])
    patterns = rng.permuted(np.resize([-1.0, 1.0], (len(estimate.value), REPLICATES)), axis=1)
    return estimate.se[:, measure, None] * patterns * np.sqrt(REPLICATES - 1)


def standard_error(noise: Array) -> Array:
    """From the errors of the replicates, on the last axis."""
    return np.sqrt((noise**2).sum(-1) / (REPLICATES * (REPLICATES - 1)))


class Meter:
    """Asks for one goal's values, and counts their cost. Seconds are estimated from the model, never by a clock."""

    def __init__(self, risk: RiskFunction, goal: Goal, effort: Effort) -> None:
        self.effort, self.spent, self._requests = effort, 0.0, 0
        self.final_draws = 2 * (max(effort.draws, MOST_CONFIRMING) if effort.frugal else effort.draws)
        self._fixed, whole = (
            goal.passes * sum(risk.seconds(rule, own) for rule in goal.rules) / len(goal.rules)
            for own in (dataclasses.replace(effort, draws=0), effort)
        )
        self._each = (whole - self._fixed) / effort.draws

    def price(self, draws: int) -> float:
        """Of one state."""
        return self._fixed + self._each * draws

    def measured(self, points: Array, draws: int) -> Asking[tuple[Array, Array]]:
        """Values and the errors of their replicates, in the shape of `points`, from fresh draws."""
        first, place = distinct_rows(flat := points.reshape(-1, points.shape[-1]))
        self.spent += len(first) * self.price(draws) + _REQUEST_SECONDS
        self._requests += 1
        stream = self.effort.stream + _STREAMS * self._requests
        effort = dataclasses.replace(self.effort, draws=draws, stream=stream, replicates=True)
        value, noise = yield flat[first], effort
        return value[place].reshape(points.shape[:-1]), noise[place].reshape(*points.shape[:-1], REPLICATES)


def together(risk: RiskFunction, goals: Sequence[Goal], searches: Sequence[Asking[T]]) -> list[T]:
    """Runs each goal's search. What they ask for with one effort is one request, which can share samples."""
    results: dict[int, T] = {}
    answers: dict[int, Any] = dict.fromkeys(range(len(goals)))
    while answers:
        asked: dict[Effort, dict[int, Array]] = {}
        for index, answer in answers.items():
            try:
                points, effort = searches[index].send(answer)
                asked.setdefault(effort, {})[index] = points
            except StopIteration as end:
                results[index] = end.value
        answers = {}
        for effort, wanted in asked.items():
            found = risk.estimates([goals[index] for index in wanted], list(wanted.values()), effort)
            for (index, points), estimates in zip(wanted.items(), found, strict=True):
                answers[index] = _paired(goals[index], points, estimates)
    return [results[index] for index in range(len(goals))]


def _paired(goal: Goal, points: Array, estimates: Sequence[Estimate]) -> tuple[Array, Array]:
    measure = MEASURES.index(goal.objective.measure)
    own, *rivals = (noise_of(estimate, measure) for estimate in estimates)
    if rivals:
        best = np.argmin([estimate.value[:, measure] for estimate in estimates[1:]], 0)
        own = own - np.array(rivals)[best, np.arange(len(best))]
    value = np.where(goal.allows(points), goal.combine(estimates)[0], -np.inf)
    return value, goal.sign * np.nan_to_num(own, posinf=0, neginf=0)
