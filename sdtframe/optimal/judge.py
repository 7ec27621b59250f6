"""Judges a table as the driver judges any predictor: by the engines, the scan and the climb."""

from __future__ import annotations

import numpy as np

from sdtframe.graph.node import Node
from sdtframe.model.problem import DEFAULT_PRIOR, Rule
from sdtframe.numerics.arrays import Array, distinct_rows
from sdtframe.optimise import integrate
from sdtframe.optimise.climb import climb
from sdtframe.optimise.search import Peaks, Searcher
from sdtframe.plugin.offers import Objective
from sdtframe.risk.engine import Effort
from sdtframe.risk.evaluator import Evaluator
from sdtframe.risk.function import Goal, RiskFunction
from sdtframe.runtime.executor import Executor
from sdtframe.states.grid import Grid
from sdtframe.states.priors import PriorMap
from sdtframe.states.space import Space

_MOST_PEAKS = 200


class Judge:
    def __init__(self, space: Space, grid: Grid, objective: Objective) -> None:
        self.space, self.objective, self.effort = space, objective, Effort()
        self.risk = RiskFunction(Evaluator(space.problem, "exact", Executor(workers=1)), self.effort)
        self.searcher = Searcher(space, grid, self.risk)

    def consider(self, answer: Node) -> None:
        """All other methods speak of this rule."""
        self.risk = self.searcher.risk = RiskFunction(self.risk.evaluator, self.effort)
        self.risk.evaluator.forget_tables(0)
        self.goal = Goal(Rule("best possible", "best possible", False, {}, answer), self.objective)
        self.scan = self.searcher.scan_for(self.goal, self.effort)

    def values(self, points: Array) -> Array:
        return self.goal.combine(self.risk.measure(points, [self.goal.rule], None, self.effort))[0]

    def scanned(self) -> tuple[Array, Array]:
        """The peaks of the scan, and their values."""
        values = self.surface = self.values(self.scan.points)
        rows = self.scan.starts(self.space, values, _MOST_PEAKS)
        return self.scan.points[rows], values[rows]

    def spread_above(self, level: float, most: int) -> Array:
        """From all over the last scan, the worst state of some sampling distributions in which it exceeds `level`."""
        rows = np.flatnonzero(self.surface > level)
        rows = rows[np.argsort(-self.surface[rows], kind="stable")]
        sampled = sorted(frozenset().union(*(v.coordinates for v in self.space.problem.variables)))
        rows = rows[distinct_rows(self.scan.points[rows][:, sampled])[0]]
        ranks = np.unique((np.linspace(0, 1, most, endpoint=False) ** 3 * len(rows)).astype(int))
        return self.scan.points[rows[ranks[: len(rows)]]]

    def climbed(self, starts: Array, accuracy: float, rounds: int = 80) -> tuple[Array, Array]:
        """The peak above each start. A rule near the best has many of one height, so none may give up."""
        space, points = self.space, starts.copy()
        if not len(space.free):
            return points, self.values(points)
        heights, left = np.empty(len(points)), np.ones(len(points), bool)

        def values(_: Array, points: Array) -> tuple[Array, Array]:
            # Given as a standard error, the accuracy tells the climb when to stop.
            return self.values(points) if len(points) else np.zeros(0), np.full(len(points), accuracy)

        for piece in [*space.pieces, ()]:
            if (rows := np.flatnonzero(left & space.within(piece, points))).size:
                found = climb(
                    space, piece, self.scan, values, np.arange(len(rows)), points[rows], False, rounds
                )
                points[rows], heights[rows], left[rows] = found.points, found.value, False
        return points, heights

    def spacing(self, points: Array) -> Array:
        return self.scan.spacing(self.space, points)

    def searched(self) -> Peaks:
        return self.searcher.search([self.goal], self.effort)[0]

    def integrated(self, fineness: float = 1) -> integrate.Integral:
        priors, name = self.space.problem.priors, self.objective.prior or DEFAULT_PRIOR
        prior = PriorMap(self.space, priors.get(DEFAULT_PRIOR, {}) | priors.get(name, {}))
        lengths = None if self.searcher.lengths is None else fineness * self.searcher.lengths
        return integrate.integrate(self.risk, [self.goal], prior, name, lengths, self.effort)
