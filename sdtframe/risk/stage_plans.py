"""Chooses the exact engine for a sample that follows its own data."""

from __future__ import annotations

from typing import Any

import numpy as np

from sdtframe.experiment.finite import factorise_in_turn
from sdtframe.experiment.stages.exits import one_exit
from sdtframe.experiment.stages.listing import Listings
from sdtframe.experiment.stages.walk import Work
from sdtframe.graph.enumeration import is_discrete
from sdtframe.graph.node import Node, draws_of
from sdtframe.graph.stages import chain_of, parts_read
from sdtframe.model.problem import Problem
from sdtframe.model.tasks import Integrand
from sdtframe.risk.engine import Effort, Engine
from sdtframe.risk.stage_integrals import StageIntegrals
from sdtframe.risk.stage_sums import StageSums

View = tuple[Node, ...]


class StagePlans:
    """Those of one design, for a run that visits about `states` states in at most `seconds`."""

    def __init__(self, problem: Problem, states: float, seconds: float) -> None:
        self.problem, self.states, self.seconds = problem, states, seconds
        self._engines: dict[View, StageSums | StageIntegrals | str] = {}
        self._walks: dict[Any, StageIntegrals | str] = {}  # by the end, and the carried values that matter
        self.listings: Listings = {}

    def share_with(self, other: StagePlans) -> None:
        """Another measure of the same sample needs the same recursions, and mostly the same tables."""
        if self.states == other.states and np.array_equal(self.problem.reference, other.problem.reference):
            self._engines, self._walks = other._engines, other._walks
        self.listings = other.listings

    def engine(self, integrand: Integrand, view: View) -> Engine | str:
        """Or why there is none. `view` holds the variables that the integrand reads."""
        if any("order" in node.traits for node in (integrand.answer, *integrand.task.inputs)):
            return "it may depend on the order of the rows"
        if view not in self._engines:
            self._engines[view] = self._build(view)
        if isinstance(engine := self._engines[view], str):
            return engine
        if isinstance(engine, StageSums):
            affordable = engine.total_seconds(integrand, self.states) <= self.seconds
            return engine if affordable else "its stages or blocks carry too many distinct values"
        if self.problem.needs_quantiles and engine.steps(integrand) is None:
            return "a criterion needs quantiles of a loss that is continuous"
        affordable = self.states * engine.seconds(integrand, Effort()) <= self.seconds
        return engine if affordable else "its stages are too many to integrate over"

    def _build(self, view: View) -> StageSums | StageIntegrals | str:
        reference = self.problem.reference
        if not isinstance(
            factors := factorise_in_turn(view, reference, as_trials=True, kept=self.listings), str
        ):
            return StageSums(factors)
        end = next((draw for draw in reversed(draws_of(view)) if chain_of(draw)), None)
        if end is None or any(variable.args[0].args != (end,) for variable in view):
            return factors
        if all(map(is_discrete, (chain := end.args[0].detail.chain).draws)):
            return factors
        read = parts_read(end, view)
        ways = (tuple(one_exit(chain, read, early)[1].items()) for early in (False, True))
        if (key := (end, *ways)) not in self._walks:
            self._walks[key] = StageIntegrals.of(end, read, reference, Work(self.seconds, self.states))
        return self._walks[key]
