"""Judges a rule by one measure, as any predictor is judged: by the engines, the scan, the climb and the proof."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable

import numpy as np

from sdtframe.experiment.binned import Tiling
from sdtframe.graph.node import Node
from sdtframe.model.focus import focus
from sdtframe.model.problem import DEFAULT_PRIOR, Problem, Rule
from sdtframe.numerics.arrays import Array
from sdtframe.numerics.enclosure import NoEnclosure
from sdtframe.optimal.costs import Term
from sdtframe.optimise import integrate
from sdtframe.optimise.climb import climb
from sdtframe.optimise.prove import Proof, prove
from sdtframe.optimise.scan import plan_scan
from sdtframe.optimise.search import Peaks, Searcher
from sdtframe.plugin.offers import Objective
from sdtframe.risk.engine import MEASURES, Effort
from sdtframe.risk.evaluator import Evaluator
from sdtframe.risk.function import Goal, RiskFunction
from sdtframe.risk.steps import StepsEngine
from sdtframe.runtime.executor import Executor
from sdtframe.states.grid import Grid
from sdtframe.states.priors import PriorMap
from sdtframe.states.space import Space

_MOST_PEAKS = 200
_MOST_LAWS = 9000.0  # sampling distributions that are scanned if the sample needs them
_LAWS, _LAWS_ON_A_LINE = 500.0, 1400.0  # and in any case: along one unknown, the prior may need them all
_IN_SIGHT = 100  # spacings of the scan
_LABEL = "best possible"


def focused(problem: Problem, objective: Objective) -> Problem:
    """The problem whose risk is the objective's measure, on its states. A rule may tell members apart."""
    if objective.measure in MEASURES:
        return focus(problem, objective.measure, objective.where)
    reports = [dataclasses.replace(report, per_member=True) for report in problem.reports]
    return focus(dataclasses.replace(problem, reports=reports), objective.measure, objective.where)


class Judge:
    """`space` is that of the focused problem. Values are signed, so that higher is worse."""

    def __init__(self, space: Space, grid: Grid, objective: Objective, term: Term) -> None:
        self.space, self.term, self.effort = space, term, Effort()
        measure = objective.measure if term.report is None else "risk"
        self.objective = dataclasses.replace(objective, measure=measure, where=None)
        self.searcher = Searcher(space, grid, self._fresh())
        plentiful = _LAWS_ON_A_LINE if len(space.free) == 1 else _LAWS
        self.scan = plan_scan(space, grid, self.searcher.lengths, _MOST_LAWS, plentiful)
        self._steps: StepsEngine | None = None

    def _fresh(self) -> RiskFunction:
        return RiskFunction(Evaluator(self.space.problem, "exact", Executor(workers=1)), self.effort)

    def consider(
        self, answer: Node, bins: Tiling | None = None, risks: Callable[[Array], Array] | None = None
    ) -> None:
        """All other methods speak of this rule.

        With `bins`, `values` takes each continuous number at a bin's centre. `risks` gives the same values sooner.
        """
        self.risk = self.searcher.risk = RiskFunction(self.searcher.risk.evaluator, self.effort)
        self.risk.evaluator.forget_tables(0)
        if self.term.report is not None:
            (answer,) = self.term.report.nodes(answer)
        self.goal = Goal(Rule(_LABEL, _LABEL, False, {}, answer), self.objective)
        reference = self.space.problem.reference[:1]
        self._steps = (
            None if bins is None else StepsEngine(bins, self.risk.integrand(self.goal.rule), reference)
        )
        self._risks = risks

    def values(self, points: Array) -> Array:
        if self._risks is not None:
            return self._risks(points)
        if self._steps is not None:
            return self.goal.sign * self._steps.measures(points)[:, MEASURES.index(self.objective.measure)]
        return self.goal.combine(self.risk.measure(points, [self.goal.rule], None, self.effort))[0]

    def scanned(self) -> tuple[Array, Array]:
        """The peaks of the scan, and their values."""
        values = self.surface = self.values(self.scan.points)
        rows = self.scan.starts(self.space, values, _MOST_PEAKS)
        return self.scan.points[rows], values[rows]

    def climbed(self, starts: Array, accuracy: float, rounds: int = 80) -> tuple[Array, Array]:
        """Up from each start. Those that cannot reach the highest peak give up, unless there is only one round."""
        space, points = self.space, starts.copy()
        if not len(space.free):
            return points, self.values(points)

        def values(_: Array, points: Array) -> Array:
            return self.values(points) if len(points) else np.zeros(0)

        owner = np.arange(len(points)) * (rounds == 1)
        found = climb(space, self.scan, values, owner, points, rounds, accuracy=accuracy)
        return found.points, found.value

    def groups(self, points: Array, share: float) -> Array:
        """For each state, the first that lies within `share` of the scan's spacing from it and leads a group."""
        reach = np.zeros(points.shape)
        reach[:, self.space.free] = share * self.scan.spacing(self.space, points)
        near = np.ones((len(points),) * 2, bool)
        for values, own in zip(points.T, reach.T, strict=True):
            near &= np.abs(values - values[:, None]) <= own[:, None]
        leader, free = np.arange(len(points)), np.ones(len(points), bool)
        for row in np.flatnonzero(np.triu(near, 1).any(1)):
            if leader[row] == row:
                free[:row] = False
                joining = free & near[row]
                leader[joining], free[joining] = row, False
        return leader

    def around(self, states: Array) -> Array:
        """2 × coordinate: the range of the states, or where that is vast, the part of it that is near `states`."""
        space, reach = self.space, np.full(states.shape, np.inf)
        reach[:, space.free] = _IN_SIGHT * self.scan.spacing(space, states)
        return np.clip([(states - reach).min(0), (states + reach).max(0)], space.lower, space.upper)

    def apart(self, points: Array, share: float) -> Array:
        return points[np.unique(self.groups(points, share))]

    def proved(self, value: float, point: Array, gap: float) -> Proof:
        """Bounds on the highest value, from the best that is known; infinite where the model prevents a proof."""
        try:
            return prove(self.space, self.risk, [self.goal], self.effort, [Proof(value, point)], gap)[0]
        except NoEnclosure:
            return Proof(value, point)

    def searched(self) -> Peaks:
        return self.searcher.search([self.goal], dataclasses.replace(self.effort, proof="none"))[0]

    def integrated(self, fineness: float = 1) -> integrate.Integral:
        priors, name = self.space.problem.priors, self.objective.prior or DEFAULT_PRIOR
        prior = PriorMap(self.space, priors.get(DEFAULT_PRIOR, {}) | priors.get(name, {}))
        lengths = None if self.searcher.lengths is None else fineness * self.searcher.lengths
        return integrate.integrate(self.risk, [self.goal], prior, name, lengths, self.effort)
