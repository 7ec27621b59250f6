"""Chooses an engine for each integrand by reading the model, and shares requests out among them."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

from sdtframe import limits
from sdtframe.errors import SdtError
from sdtframe.experiment.finite import Factor, factorise
from sdtframe.graph import enumeration
from sdtframe.graph.node import Node, draws_of, walk
from sdtframe.model.problem import Problem
from sdtframe.model.tasks import Integrand
from sdtframe.numerics.arrays import Array
from sdtframe.numerics.quadrature import NotConverged
from sdtframe.risk import integration
from sdtframe.risk.counts import cost
from sdtframe.risk.counts.engine import CountsEngine
from sdtframe.risk.counts.tile_sums import Tables
from sdtframe.risk.engine import (
    LEARNER_SECONDS,
    Effort,
    Engine,
    Estimate,
    Request,
    Unsuitable,
    python_seconds,
)
from sdtframe.risk.failures import Failed
from sdtframe.risk.independent_arms import independent_arms
from sdtframe.risk.integration import IntegrationEngine
from sdtframe.risk.moments import Moments
from sdtframe.risk.simulation.engine import SimulationEngine
from sdtframe.runtime.jobs import Job, Runner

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
        self.why_simulated: dict[str, str] = {}  # by the key of the integrand
        self._chosen: dict[str, Engine] = {}
        self._engines: dict[object, Engine] = {}
        self._factors: dict[object, list[Factor] | None] = {}
        self._unsuitable: set[str] = set()
        self._moments = Moments(problem, self._states)
        self.asked = 0.0  # the guessed seconds of its jobs so far, for telling the time left

    def engine(self, integrand: Integrand) -> Engine:
        if integrand.key not in self._chosen:
            exact = "the method is 'simulate'" if self.method == "simulate" else self._exact(integrand)
            if isinstance(exact, str) and self.method == "exact":
                raise integrand.answer.span.error(
                    f"the {integrand.subject} cannot be evaluated exactly: {exact}",
                    "Use the method 'auto' or 'simulate'.",
                )
            if isinstance(exact, str):
                self.why_simulated[integrand.key], exact = exact, self._simulation(integrand)
            self._chosen[integrand.key] = exact
        return self._chosen[integrand.key]

    def give_up_exact(self, error: Unsuitable) -> None:
        self._unsuitable.add(error.args[0])
        del self._chosen[error.args[0]]

    def _shared(self, key: object, make: Callable[[], Engine]) -> Engine:
        if key not in self._engines:
            self._engines[key] = make()
        return self._engines[key]

    def factors(self, integrand: Integrand) -> list[Factor] | None:
        """The independent parts of the sample that the integrand reads, if counts of rows can stand in for it."""
        if any("order" in node.traits for node in (integrand.answer, *integrand.task.inputs)):
            return None
        view = _view(integrand)
        if view not in self._factors:
            self._factors[view] = factorise(list(view), self.problem.reference, as_trials=True)
        return self._factors[view]

    def _exact(self, integrand: Integrand) -> Engine | str:
        """An engine, or why there is none."""
        if "rng" in integrand.answer.traits:
            return "it is random"
        if integrand.draws_members:
            return "the members of the population are too many to list"
        if integrand.key in self._unsuitable:
            return "its integral does not converge, so its risk may be infinite"
        most, draws = _MOST_SECONDS[self.method], draws_of(integrand.variables)
        factors = self.factors(integrand)
        seconds = 0 if factors is None else cost.total_seconds(factors, integrand, self._states)
        # On finite rows 'exact' stands for the sum over samples, so it refuses one that is too large.
        refused = self.method == "exact" and seconds > most
        if not refused and (from_moments := self._moments.engine(integrand, factors, most)) is not None:
            return from_moments
        if factors is not None:
            apart = (
                independent_arms(integrand, factors)
                if seconds > 0.5 and not self.problem.needs_quantiles
                else None
            )
            if apart and self._states * apart.seconds(integrand, Effort()) < min(seconds, most / 30):
                return apart
            if seconds <= most:
                return self._shared(("counts", _view(integrand)), lambda: CountsEngine(factors))
            cells = sum(factor.log_cells for factor in factors) / math.log(10)
            return f"it has about {10 ** (cells % 1):.2f}e+{int(cells)} distinct samples, which is too many"
        if {"plugin rows", "order"} <= integrand.answer.traits:
            return "it calls a plugin that does not promise order_invariant=True"
        if enumeration.integrals(draws) <= enumeration.MOST_INTEGRALS:
            engine = self._shared("integration", lambda: IntegrationEngine(self.problem.reference))
            # Discrete draws beside the integrals are summed in a Python loop.
            loops = integration.branches(draws, self.problem.reference)
            if loops * 0.3 + self._states * engine.seconds(integrand, Effort()) <= most:
                return engine
            return "its sample has too many values to sum and integrate over"
        if all(map(enumeration.is_discrete, draws)):
            return (
                "its rows take too many values"
                if "order" not in integrand.answer.traits
                else "it may depend on the order of the rows"
            )
        return f"its sample holds more than {enumeration.MOST_INTEGRALS} continuous numbers"

    def _simulation(self, integrand: Integrand) -> Engine:
        blocks = [
            f for f in self.factors(integrand) or () if f.block.count is not None and f.successes is None
        ]
        # Counts cost about as much to draw as 30 rows for each kind of row; two kinds have a faster way.
        factors = [f for f in blocks if len(f.atoms) <= 2 or f.rows > 30 * len(f.atoms)]
        counted = (
            {factor.block for factor in factors} if "plugin rows" not in integrand.answer.traits else set()
        )
        for draw in draws_of(integrand.variables):
            if draw.detail.block not in counted and math.prod(draw.full_shape) > limits.SAMPLE_NUMBERS:
                raise draw.span.error(
                    f"the {integrand.subject} needs whole samples, and one may hold {limits.SAMPLE_NUMBERS:,} numbers at most"
                )
        factors = [factor for factor in factors if factor.block in counted]
        python = min(python_seconds(integrand.answer), LEARNER_SECONDS)
        key = ("simulation", _view(integrand) if factors else None, python > 0, python == LEARNER_SECONDS)
        return self._shared(key, lambda: SimulationEngine(self.problem.variables, factors, python))

    def table_seconds(self, integrand: Integrand) -> float:
        """A guess at the work that an integrand takes once, however few states it is wanted at."""
        engine = self.engine(integrand)
        if isinstance(engine, IntegrationEngine):
            return 1e-2  # each round of refinement is a pass through the interpreter
        return 1e-3 + (
            cost.total_seconds(engine.factors, integrand, 20) if isinstance(engine, CountsEngine) else 0
        )

    def spreading_seconds(self, integrand: Integrand) -> tuple[float, float]:
        """Guesses at the work of tabulating for one state that is far from all others, and for all states."""
        engine = self.engine(integrand)
        return cost.table_seconds(engine.factors, integrand) if isinstance(engine, CountsEngine) else (0, 0)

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

    def is_exact(self, integrand: Integrand) -> bool:
        return self.engine(integrand).method == "exact"

    def _company(self, integrand: Integrand, request: Request, index: int) -> tuple[object, ...]:
        """Scores that agree in this share their jobs. A dear plugin gets jobs of its own, which are the same
        whatever other predictors the model has: so a checkpoint can supply them, and no digit changes."""
        engine, traits = self.engine(integrand), integrand.answer.traits
        calls: frozenset[str] = frozenset()
        if "opaque" in traits:
            calls = frozenset(node.key for node in walk([integrand.answer]) if "opaque" in node.own_traits)
        elif (
            "plugin rows" in traits
            and engine.seconds(integrand, request.effort) * len(request.rows(index)) > 2
        ):
            calls = frozenset(
                n.detail.offer.name for n in walk([integrand.answer]) if "plugin rows" in n.own_traits
            )
        return id(engine), id(integrand.task), calls

    def evaluate(
        self,
        points: Array,
        integrands: Sequence[Integrand],
        picks: Sequence[Array] | None = None,
        effort: Effort = Effort(),  # noqa: B008
        levels: Array | None = None,
    ) -> list[Estimate]:
        """Expected regret and risk, or with `levels` their quantiles across samples."""
        request = Request(points, integrands, picks, effort)
        shares: dict[tuple[object, ...], list[int]] = {}
        # Sorted by content, so that the order of the predictors changes no digit.
        for index in sorted(range(len(integrands)), key=lambda index: integrands[index].key):
            shares.setdefault(self._company(integrands[index], request, index), []).append(index)
        results: dict[int, Estimate] = {}

        def run(jobs: list[Job]) -> list[Any]:
            if jobs and not jobs[0].earlier:
                self.asked += sum(job.seconds for job in jobs) + jobs[0].later
            return self.run(jobs)

        def share(indices: list[int]) -> list[Estimate]:
            engine, part = self.engine(integrands[indices[0]]), request.only(indices)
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
        return [results[index] for index in range(len(integrands))]


def _view(integrand: Integrand) -> tuple[Node, ...]:
    """The variables that an integrand reads. Whether one is missing comes with it anyway."""
    implied = {variable.present for variable in integrand.variables}
    return tuple(variable for variable in integrand.variables if variable not in implied)
