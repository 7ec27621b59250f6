"""Chooses an engine for each integrand by reading the model, before any work."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable
from dataclasses import dataclass

from sdtframe import limits
from sdtframe.experiment.finite import Factor, factorise, follows_a_draw
from sdtframe.experiment.statistics import convolving_seconds
from sdtframe.graph import enumeration
from sdtframe.graph.node import Node, draws_of
from sdtframe.graph.stages import is_adaptive
from sdtframe.model.problem import Problem
from sdtframe.model.separable.exponential import exponential_guess
from sdtframe.model.separable.linear import LinearGuess
from sdtframe.model.separable.square import SquareGuess
from sdtframe.model.tasks import Integrand, Task
from sdtframe.risk import statistics
from sdtframe.risk.counts import cost, tails
from sdtframe.risk.counts.engine import CountsEngine
from sdtframe.risk.engine import (
    LEARNER_SECONDS,
    Effort,
    Engine,
    python_seconds,
)
from sdtframe.risk.independent_arms import independent_arms
from sdtframe.risk.integration import IntegrationEngine
from sdtframe.risk.moments import Moments, MomentsEngine
from sdtframe.risk.simulation.engine import SimulationEngine
from sdtframe.risk.stage_plans import StagePlans
from sdtframe.risk.stage_sums import StageSums
from sdtframe.risk.steps import steps_engine

METHODS = ("auto", "exact", "simulate")
_MOST_SECONDS = {"auto": 60.0, "exact": 7200.0}  # of estimated work on one predictor and design
_SEARCHED_STATES = 1000
_CANDIDATES = 30  # searches that tuning takes, roughly
_LONG_SECONDS = 1.0  # a sum that takes longer leaves out the values that add nothing to it
_FEW_KINDS = 8  # of row; up to so many, a proof interpolates in place of listing
# With fewer rows a proof may as well go sample by sample, and with more a regret is too small beside its table.
_TABULATED_ROWS = range(30, 5001)
_QUICK_SECONDS = 0.2  # a plan that takes no longer is not worth improving


@dataclass(frozen=True)
class Plan:
    """How one expectation is computed. `integrand` is what the engine averages: the one asked for, or its equal."""

    integrand: Integrand
    engine: Engine
    reason: str  # what the engine does, or why no exact one would
    replaced: tuple[Node, ...] = ()  # draws that others stand in for; their parameters must still be valid
    asked: Integrand | None = None  # where `integrand` is its equal


class Planner:
    """Makes the plans of one design. Integrands that read the same sample share an engine, and so its tables."""

    def __init__(self, problem: Problem, method: str) -> None:
        self.problem, self.method = problem, method
        finite = [
            len(u.values) ** len(u.lower) if u.values is not None else math.inf for u in problem.unknowns
        ]
        self._states = min(_SEARCHED_STATES, math.prod(min(count, _SEARCHED_STATES) for count in finite))
        self._plans: dict[tuple[str, int], Plan] = {}  # by the key of the integrand, and its task
        self._engines: dict[object, Engine] = {}
        self._factors: dict[object, list[Factor] | None] = {}
        self._featured: dict[tuple[Task, bool], Task | None] = {}
        self.stages = StagePlans(problem, self._states, _MOST_SECONDS.get(method, 0))
        self._moments = Moments(problem, self._states)

    def plan(self, integrand: Integrand) -> Plan:
        if (key := (integrand.key, id(integrand.task))) not in self._plans:
            self._plans[key] = self._choose(integrand)
        plan = self._plans[key]
        # Two predictors with one answer share a plan, but a failure names each by its own label.
        subject = integrand.subject
        if plan.integrand.subject == subject:
            return plan
        return dataclasses.replace(plan, integrand=dataclasses.replace(plan.integrand, subject=subject))

    def follow(self, integrand: Integrand, other: Plan) -> None:
        """Gives it the engine of one that differs only in its constants, and that stands for no other."""
        key = integrand.key, id(integrand.task)
        self._plans.setdefault(key, Plan(integrand, other.engine, other.reason))

    def _exactly(self, integrand: Integrand) -> tuple[Plan | None, str]:
        """An exact plan, or why there is none."""
        exact = self._exact(integrand)
        plan, reason = (
            (None, exact) if isinstance(exact, str) else (Plan(integrand, exact, exact.description), "")
        )
        return self._through_statistics(integrand, plan), reason

    def _choose(self, integrand: Integrand) -> Plan:
        if self.method == "simulate":
            return Plan(integrand, self._simulation(integrand), "the method is 'simulate'")
        plan, exact = self._exactly(integrand)
        if plan := self._through_features(integrand, plan):
            return plan
        if self.method == "exact":
            raise integrand.answer.span.error(
                f"the {integrand.subject} cannot be evaluated exactly: {exact}",
                "Use the method 'auto' or 'simulate'.",
            )
        return Plan(integrand, self._simulation(integrand), exact)

    def _seconds(self, plan: Plan | None) -> float:
        if plan is None:
            return math.inf
        if isinstance(plan.engine, MomentsEngine | StageSums):
            return plan.engine.total_seconds(plan.integrand, self._states)
        if isinstance(plan.engine, CountsEngine):
            factors = plan.engine.factors  # a sum that has left values out gives way to one that need not
            whole = all(getattr(factor.atoms, "whole", True) for factor in factors)
            seconds = cost.total_seconds(factors, plan.integrand, self._states)
            seconds += self._states * convolving_seconds(plan.integrand.answer)
            # A proof lists the count of every kind of row in every sample.
            listed = (f for f in factors if len(f.atoms) > _FEW_KINDS and f.rows > 1)
            seconds += 1e-6 * sum(math.exp(min(f.log_cells, 99)) * len(f.atoms) for f in listed)
            return max(seconds, 0 if whole else _LONG_SECONDS)
        return self._states * plan.engine.seconds(plan.integrand, Effort())

    def _through_statistics(self, integrand: Integrand, plan: Plan | None) -> Plan | None:
        """`plan`, unless it is slow or missing and an equal integrand takes under half as long."""
        equals = statistics.equals(self.problem, integrand, self._states)
        while self._seconds(plan) > _QUICK_SECONDS and (equal := next(equals, None)):
            if not isinstance(engine := self._exact(equal), str):
                gone = (d for d in draws_of([integrand.answer]) if d not in equal.answer.draws)
                reason = f"{engine.description}, through the distribution of its statistics"
                own = Plan(equal, engine, reason, tuple(d for d in gone if not d.args[0].draws), integrand)
                # Tuning pays for each candidate, so there simulation beats an exact plan that is slow.
                tuned = (
                    plan is None and self.method == "auto" and any(r.intervals for r in self.problem.rules)
                )
                room = _MOST_SECONDS["auto"] / _CANDIDATES if tuned else self._seconds(plan) / 2
                plan = own if self._seconds(own) < room else plan
        return plan

    def _separated(self, integrand: Integrand, slow: bool) -> Integrand | None:
        """With features from the form of its loss. Those of a written one lose digits, and must save much."""
        task = integrand.task
        if self.problem.needs_quantiles:
            return None
        if (task, slow) not in self._featured:
            written = (
                (SquareGuess.of(task) or exponential_guess(task, self.problem.reference)) if slow else None
            )
            self._featured[task, slow] = written or LinearGuess.of(task)
        equal = dataclasses.replace(integrand, task=self._featured[task, slow] or task)
        return equal if equal.separable else None

    def _through_features(self, integrand: Integrand, plan: Plan | None) -> Plan | None:
        """`plan`, unless it is a long sum or is missing, and the loss can be tabulated once for all states."""
        if integrand.task.has_features or (plan is not None and type(plan.engine) is not CountsEngine):
            return plan
        slow, own = self._seconds(plan) > _QUICK_SECONDS, None
        rows = sum(factor.rows for factor in getattr(plan and plan.engine, "factors", ()))
        if (slow or rows in _TABULATED_ROWS) and (equal := self._separated(integrand, slow)):
            own = self._exactly(equal)[0]
        return (
            own
            if own and type(own.engine) is CountsEngine and own.engine.looks_finite(own.integrand)
            else plan
        )

    def engines(self) -> list[Engine]:
        return list({id(plan.engine): plan.engine for plan in self._plans.values()}.values())

    def _shared(self, key: object, make: Callable[[], Engine]) -> Engine:
        if key not in self._engines:
            self._engines[key] = make()
        return self._engines[key]

    def factors(self, integrand: Integrand) -> list[Factor] | None:
        """The independent parts of the sample that the integrand reads, if counts of rows can stand in for it."""
        if any("order" in node.traits for node in (integrand.answer, *integrand.task.inputs)):
            return None
        view = _view(integrand)
        if any(map(is_adaptive, view)):
            return None
        if view not in self._factors:
            self._factors[view] = factorise(list(view), self.problem.reference, as_trials=True)
        return self._factors[view]

    def _exact(self, integrand: Integrand) -> Engine | str:
        """An engine, or why there is none."""
        if "rng" in integrand.answer.traits:
            return "it is random"
        if integrand.task.population is not None and integrand.task.population.outcome_draws:
            return "the outcome's distribution can only be sampled"
        if integrand.draws_members:
            return "the members of the population are too many to list"
        if any(map(is_adaptive, integrand.variables)):
            return self.stages.engine(integrand, _view(integrand))
        if not self.problem.needs_quantiles and (stepped := steps_engine(integrand, self.problem.reference)):
            return stepped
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
            if seconds > _QUICK_SECONDS and any(map(follows_a_draw, integrand.variables)):
                # Counts its paths once for all states.
                ends = self.stages.engine(integrand, _view(integrand))
                if not isinstance(ends, str) and self._seconds(Plan(integrand, ends, "")) < seconds:
                    return ends
            if seconds > _LONG_SECONDS:
                factors = tails.shortened(integrand, factors, self.problem.reference)
            if cost.total_seconds(factors, integrand, self._states) <= most:
                key = ("counts", _view(integrand), *(len(factor.atoms) for factor in factors))
                return self._shared(key, functools.partial(CountsEngine, factors))
            cells = sum(factor.log_cells for factor in factors) / math.log(10)
            return f"it has about {10 ** (cells % 1):.2f}e+{int(cells)} distinct samples, which is too many"
        if {"plugin rows", "order"} <= integrand.answer.traits:
            return "it calls a plugin that does not promise order_invariant=True"
        if all(map(enumeration.is_discrete, draws)) and len({draw.rows for draw in draws}) > 1:
            ends = self.stages.engine(integrand, _view(integrand))  # rows that follow a single draw
            if not isinstance(ends, str):
                return ends
        if enumeration.integrals(draws) <= enumeration.MOST_INTEGRALS:
            engine = self._shared("integration", lambda: IntegrationEngine(self.problem.reference))
            # Discrete draws beside the integrals are summed in a Python loop.
            loops = enumeration.branches(draws, self.problem.reference)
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


def _view(integrand: Integrand) -> tuple[Node, ...]:
    """The variables that an integrand reads. Whether one is missing comes with it anyway."""
    implied = {variable.present for variable in integrand.variables}
    return tuple(variable for variable in integrand.variables if variable not in implied)
