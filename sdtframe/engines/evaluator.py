"""Chooses an engine for each score by reading the model, and shares requests out among them."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

from sdtframe import limits
from sdtframe.engines import base, counts, counts_cost, integration
from sdtframe.engines.base import Effort, Engine, Estimate, Job, Request, Runner, Unsuitable
from sdtframe.engines.contest import contest
from sdtframe.engines.counts import CountsEngine
from sdtframe.engines.failures import Failed
from sdtframe.engines.integration import IntegrationEngine
from sdtframe.engines.lattice import Factor, factorise
from sdtframe.engines.moments import Moments
from sdtframe.engines.simulation import SimulationEngine
from sdtframe.engines.tile_sums import Tables
from sdtframe.errors import SdtError
from sdtframe.graph import enumeration
from sdtframe.graph.node import Node, draws_of, walk
from sdtframe.model.problem import Problem
from sdtframe.model.tasks import Score
from sdtframe.numerics.arrays import Array
from sdtframe.numerics.quadrature import NotConverged

METHODS = ("auto", "exact", "simulate")
_MOST_SECONDS = {"auto": 60.0, "exact": 7200.0}  # of estimated work on one predictor and design
_SEARCHED_STATES = 1000


class Evaluator:
    def __init__(self, problem: Problem, method: str, run: Runner) -> None:
        self.problem, self.method, self.run = problem, method, run
        finite = [
            len(u.values) ** len(u.lower) if u.values is not None else math.inf for u in problem.unknowns
        ]
        self._states = min(_SEARCHED_STATES, math.prod(min(count, _SEARCHED_STATES) for count in finite))
        self.why_simulated: dict[str, str] = {}  # by the key of the score
        self._chosen: dict[str, Engine] = {}
        self._engines: dict[object, Engine] = {}
        self._factors: dict[object, list[Factor] | None] = {}
        self._unsuitable: set[str] = set()
        self._moments = Moments(problem, self._states)
        self.asked = 0.0  # the guessed seconds of its jobs so far, for telling the time left

    def engine(self, score: Score) -> Engine:
        if score.key not in self._chosen:
            exact = "the method is 'simulate'" if self.method == "simulate" else self._exact(score)
            if isinstance(exact, str) and self.method == "exact":
                raise score.answer.span.error(
                    f"the {score.subject} cannot be evaluated exactly: {exact}",
                    "Use the method 'auto' or 'simulate'.",
                )
            if isinstance(exact, str):
                self.why_simulated[score.key], exact = exact, self._simulation(score)
            self._chosen[score.key] = exact
        return self._chosen[score.key]

    def give_up_exact(self, error: Unsuitable) -> None:
        self._unsuitable.add(error.args[0])
        del self._chosen[error.args[0]]

    def _shared(self, key: object, make: Callable[[], Engine]) -> Engine:
        if key not in self._engines:
            self._engines[key] = make()
        return self._engines[key]

    def factors(self, score: Score) -> list[Factor] | None:
        """The independent parts of the sample that the score reads, if counts of rows can stand in for it."""
        if any("order" in node.traits for node in (score.answer, *score.task.inputs)):
            return None
        view = _view(score)
        if view not in self._factors:
            self._factors[view] = factorise(list(view), self.problem.reference, as_trials=True)
        return self._factors[view]

    def _exact(self, score: Score) -> Engine | str:
        """An engine, or why there is none."""
        if "rng" in score.answer.traits:
            return "it is random"
        if score.draws_members:
            return "the members of the population are too many to list"
        if score.key in self._unsuitable:
            return "its integral does not converge, so its risk may be infinite"
        most, draws = _MOST_SECONDS[self.method], draws_of(score.variables)
        factors = self.factors(score)
        seconds = 0 if factors is None else counts.total_seconds(factors, score, self._states)
        # On finite rows 'exact' stands for the sum over samples, so it refuses one that is too large.
        refused = self.method == "exact" and seconds > most
        if not refused and (from_moments := self._moments.engine(score, factors, most)) is not None:
            return from_moments
        if factors is not None:
            apart = contest(score, factors) if seconds > 0.5 and not self.problem.needs_quantiles else None
            if apart and self._states * apart.seconds(score, Effort()) < min(seconds, most / 30):
                return apart
            if seconds <= most:
                return self._shared(("counts", _view(score)), lambda: CountsEngine(factors))
            cells = sum(factor.log_cells for factor in factors) / math.log(10)
            return f"it has about {10 ** (cells % 1):.2f}e+{int(cells)} distinct samples, which is too many"
        if {"plugin rows", "order"} <= score.answer.traits:
            return "it calls a plugin that does not promise order_invariant=True"
        if enumeration.integrals(draws) <= enumeration.MOST_INTEGRALS:
            engine = self._shared("integration", lambda: IntegrationEngine(self.problem.reference))
            # Discrete draws beside the integrals are summed in a Python loop.
            loops = integration.branches(draws, self.problem.reference)
            if loops * 0.3 + self._states * engine.seconds(score, Effort()) <= most:
                return engine
            return "its sample has too many values to sum and integrate over"
        if all(map(enumeration.is_discrete, draws)):
            return (
                "its rows take too many values"
                if "order" not in score.answer.traits
                else "it may depend on the order of the rows"
            )
        return f"its sample holds more than {enumeration.MOST_INTEGRALS} continuous numbers"

    def _simulation(self, score: Score) -> Engine:
        blocks = [f for f in self.factors(score) or () if f.block.count is not None and f.successes is None]
        # Counts cost about as much to draw as 30 rows for each kind of row; two kinds have a faster way.
        factors = [f for f in blocks if len(f.atoms) <= 2 or f.rows > 30 * len(f.atoms)]
        counted = {factor.block for factor in factors} if "plugin rows" not in score.answer.traits else set()
        for draw in draws_of(score.variables):
            if draw.detail.block not in counted and math.prod(draw.full_shape) > limits.SAMPLE_NUMBERS:
                raise draw.span.error(
                    f"the {score.subject} needs whole samples, and one may hold {limits.SAMPLE_NUMBERS:,} numbers at most"
                )
        factors = [factor for factor in factors if factor.block in counted]
        python = min(base.python_seconds(score.answer), base.LEARNER_SECONDS)
        key = ("simulation", _view(score) if factors else None, python > 0, python == base.LEARNER_SECONDS)
        return self._shared(key, lambda: SimulationEngine(self.problem.variables, factors, python))

    def table_seconds(self, score: Score) -> float:
        """A guess at the work that a score takes once, however few states it is wanted at."""
        engine = self.engine(score)
        if isinstance(engine, IntegrationEngine):
            return 1e-2  # each round of refinement is a pass through the interpreter
        return 1e-3 + (
            counts.total_seconds(engine.factors, score, 20) if isinstance(engine, CountsEngine) else 0
        )

    def spreading_seconds(self, score: Score) -> tuple[float, float]:
        """Guesses at the work of tabulating for one state that is far from all others, and for all states."""
        engine = self.engine(score)
        return (
            counts_cost.table_seconds(engine.factors, score) if isinstance(engine, CountsEngine) else (0, 0)
        )

    def forget_tables(self, keep_bytes: float) -> int:
        """Frees tabulated answers, unless they take at most `keep_bytes`; gives what they take now."""
        engines = self._tabulating()
        for engine in engines if sum(engine.tables.bytes for engine in engines) > keep_bytes else ():
            engine.tables = Tables()
        return sum(engine.tables.bytes for engine in engines)

    def forget_scans(self) -> None:
        for engine in self._tabulating():
            engine.forget_scan()

    def _tabulating(self) -> list[CountsEngine]:
        every = (*self._engines.values(), *self._moments.engines.values())
        return [engine for engine in every if isinstance(engine, CountsEngine)]

    def is_exact(self, score: Score) -> bool:
        return self.engine(score).method == "exact"

    def _company(self, score: Score, request: Request, index: int) -> tuple[object, ...]:
        """Scores that agree in this share their jobs. A dear plugin gets jobs of its own, which are the same
        whatever other predictors the model has: so a checkpoint can supply them, and no digit changes."""
        engine, traits = self.engine(score), score.answer.traits
        calls: frozenset[str] = frozenset()
        if "opaque" in traits:
            calls = frozenset(node.key for node in walk([score.answer]) if "opaque" in node.own_traits)
        elif "plugin rows" in traits and engine.seconds(score, request.effort) * len(request.rows(index)) > 2:
            calls = frozenset(
                n.detail.offer.name for n in walk([score.answer]) if "plugin rows" in n.own_traits
            )
        return id(engine), id(score.task), calls

    def evaluate(
        self,
        points: Array,
        scores: Sequence[Score],
        picks: Sequence[Array] | None = None,
        effort: Effort = Effort(),  # noqa: B008
        levels: Array | None = None,
    ) -> list[Estimate]:
        """Expected regret and risk, or with `levels` their quantiles across samples."""
        request = Request(points, scores, picks, effort)
        shares: dict[tuple[object, ...], list[int]] = {}
        # Sorted by content, so that the order of the predictors changes no digit.
        for index in sorted(range(len(scores)), key=lambda index: scores[index].key):
            shares.setdefault(self._company(scores[index], request, index), []).append(index)
        results: dict[int, Estimate] = {}

        def run(jobs: list[Job]) -> list[Any]:
            if jobs and not jobs[0].earlier:
                self.asked += sum(job.seconds for job in jobs) + jobs[0].later
            return self.run(jobs)

        def share(indices: list[int]) -> list[Estimate]:
            engine, part = self.engine(scores[indices[0]]), request.only(indices)
            return engine.estimate(part, run) if levels is None else engine.quantiles(part, levels, run)

        try:
            every = self.run.together([functools.partial(share, indices) for indices in shares.values()])
            for indices, found in zip(shares.values(), every, strict=True):
                results.update(zip(indices, found, strict=True))
        except Failed as failed:
            raise failed.for_user(self.problem) from None
        except NotConverged:
            raise SdtError(
                "an integral over the population does not converge: the risk may be infinite"
            ) from None
        return [results[index] for index in range(len(scores))]


def _view(score: Score) -> tuple[Node, ...]:
    """The variables that a score reads. Whether one is missing comes with it anyway."""
    implied = {variable.present for variable in score.variables}
    return tuple(variable for variable in score.variables if variable not in implied)
