"""Solves one design. Nature's states and the rule take turns until the two bounds meet.

Each round solves the game on the states found so far, then adds the states in which the resulting
rule does worst (Kempthorne, 1987; Chamberlain, 2000).
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from sdtframe.errors import SdtError
from sdtframe.graph.frame import Frame, widen
from sdtframe.model.problem import Problem
from sdtframe.numerics.arrays import Array, distinct_rows
from sdtframe.optimal.game import Background, Game, bayes_choices
from sdtframe.optimal.judge import Judge
from sdtframe.optimal.samples import Samples
from sdtframe.optimal.table import Table
from sdtframe.optimise.scan import plan_scan
from sdtframe.plugin.offers import Objective
from sdtframe.states.grid import Grid
from sdtframe.states.space import Space

_MOST_ROUNDS = 80
_PATIENCE = 12  # rounds in which the gap does not narrow
_MOST_STATES = 1500
_MOST_WORK = 3e12  # multiplications: a few minutes
_MOST_NUMBERS = 1e8  # in the blocks of one game
_ALL_STATES = 150  # a scan no larger than this starts the game whole
_SPREAD = 40  # states from all over the scan that start the game otherwise
_HEAVY = 12
_BACKGROUND_LAWS = 9000.0, 500.0  # sampling distributions: if the sample needs them, and in any case
_ROUNDING = 1e-13  # of the largest loss


@dataclass
class Found:
    table: Table
    lower: float
    upper: float
    closed: bool
    certified: bool  # the search was fine enough that no higher peak can have been missed
    states: Array
    weights: Array


def solve_problem(problem: Problem, grid: Grid, objective: Objective, tolerance: float) -> Found:
    for fineness in (1, 8):  # a density with jumps needs narrower bins
        solver = _Solver(problem, grid, objective, tolerance, fineness)
        found = solver.bayes() if objective.summary == "mean" else solver.minimax()
        if solver.judge.risk.unsettled:
            raise SdtError(
                "the risk of the best possible rule cannot be integrated: it may be infinite, "
                "or the states may span too many standard errors of the sample"
            )
        if found.closed or solver.samples.line is None or not solver.samples.separable:
            break
    return found


class _Solver:
    def __init__(
        self, problem: Problem, grid: Grid, objective: Objective, tolerance: float, fineness: int
    ) -> None:
        self.space, self.tolerance = Space(problem), tolerance
        self.judge = Judge(self.space, grid, objective)
        lengths = self.judge.searcher.lengths
        overview = plan_scan(self.space, grid, lengths, *_BACKGROUND_LAWS).points
        self.samples = Samples(problem).prepared(overview, 0 if lengths is None else lengths.sum(), fineness)
        most = (
            len(overview) if self.samples.separable else max(30, int(2e7 / self.samples.tiles[0].cases.size))
        )
        overview = overview[np.sort(np.random.default_rng(0).permutation(len(overview))[:most])]
        mass, mean, bayes_regret = self.samples.pooled(
            overview, np.full(len(overview), 1 / len(overview)), everywhere=True
        )
        self.table = self._consider(bayes_choices(mean, self.samples.quadratic, tie=1e-4))
        # A value of 0 is reached only to rounding: of the losses, or of the answers that are squared.
        rounding = bayes_regret + (
            _ROUNDING * mass @ mean[0] ** 2 if self.samples.quadratic else mass @ mean.max(0)
        )
        self.rounding = _ROUNDING * float(rounding) + 1e-200
        self.background = Background(mass, mean, 1.0)

    def _consider(self, choices: Array) -> Table:
        table = self.samples.table(choices)
        self.judge.consider(self.samples.answer(table))
        return table

    def _allowed(self, lower: float, upper: float) -> float:
        return self.tolerance * min(abs(lower), abs(upper)) + self.rounding

    def _nearly_closed(self, lower: float, upper: float) -> bool:
        return upper - lower <= 0.9 * self._allowed(lower, upper)

    def _floor(self, states: Array) -> Array:
        """What the criterion adds to regret in each state."""
        if self.judge.objective.measure == "regret":
            return np.zeros(len(states))
        if self.samples.separable:
            task = self.space.problem.task
            return widen(task.oracle_risk(task.enter(Frame(states))), (len(states), 1))[:, 0]
        (estimate,) = self.judge.risk.measure(states, [self.judge.goal.rule], None, self.judge.effort)
        return estimate.value[:, 1] - estimate.value[:, 0]

    def _lower(self, states: Array, weights: Array) -> float:
        """The Bayes value of a prior."""
        floor = float(weights @ self._floor(states))
        if self.samples.line is None:
            return floor + self.samples.pooled(states, weights)[2]
        # Bins hide a little from the rule, and the value falls as they narrow: twice the last fall covers the rest.
        times = int(np.clip(3e7 / (len(states) * self.samples.layout.size), 1, 8))
        coarse, fine = (self.samples.refined(k).pooled(states, weights)[2] for k in (times, 2 * times))
        return floor + max(0.0, fine - 2 * abs(coarse - fine))

    def bayes(self) -> Found:
        """The rule for the nodes that integrate the last rule, until the nodes stop mattering."""
        integral = self.judge.integrated()
        for round_ in range(1, 4):
            states, weights = integral.points, integral.weights
            mass, mean, _ = self.samples.pooled(states, weights)
            table = self._consider(
                bayes_choices(np.where(mass > 0, mean, self.background.mean), self.samples.quadratic)
            )
            # On the nodes that it was fitted to, a rule for a continuous draw looks better than it is.
            integral = self.judge.integrated(1 if self.samples.line is None else 1.7**round_)
            (summary,) = integral.summaries
            # Three standard errors where the prior has too many dimensions for quadrature.
            lower = self._lower(integral.points, integral.weights) - 3 * summary.bound.se
            upper = summary.bound.value + 3 * summary.bound.se
            if closed := upper - lower <= self._allowed(lower, upper):
                break
        return Found(
            table, min(lower, upper), upper, closed, summary.certified, integral.points, integral.weights
        )

    def minimax(self) -> Found:
        judge = self.judge
        peaks, heights = judge.scanned()
        self.background.size = float((heights - self._floor(peaks)).max()) + self.rounding
        if (found := self._by_symmetry(peaks, heights)) is not None:
            return found
        everything = len(judge.scan.points) <= _ALL_STATES
        states = judge.scan.points if everything else np.vstack([peaks, judge.spread_above(-np.inf, _SPREAD)])
        states = states[distinct_rows(states)[0]]
        weights, gap, top = np.full(len(states), 1 / len(states)), self.background.size, float(heights.max())
        lower, prior = -np.inf, (states, weights)
        upper, best, certified = np.inf, self.table, False
        work, narrowest, waited = 0.0, np.inf, 0
        for round_ in range(_MOST_ROUNDS):
            blocks, constant = self.samples.blocks(states)
            game = Game(blocks, constant + self._floor(states), self.background, self.samples.quadratic)
            allowed = self._allowed(top, top)
            # Along a continuous draw a rough choice is many small steps, which are slow to integrate.
            wanted = allowed / 3 if self.samples.line else max(allowed / 2, gap / 30)
            weights, choices, regret = game.solve(weights, max(wanted / 2, gap / 4), wanted)
            for least in (0, 0.01, 0.99):
                kept = np.where(weights >= least * weights.max(), weights, 0)
                if (value := game.bayes_value(kept / kept.sum())) > lower:
                    lower, prior = value, (states[kept > 0], kept[kept > 0] / kept.sum())
            work += game.work
            spent = work > _MOST_WORK or sum(block.mass.size for block in blocks) > _MOST_NUMBERS
            last = spent or round_ == _MOST_ROUNDS - 1 or waited >= _PATIENCE or len(states) > _MOST_STATES

            table = self._consider(choices)
            peaks, heights = judge.scanned()
            others = judge.spread_above(regret.max(), _SPREAD // 2)
            # While the scan alone shows a wide gap, a climb would tell nothing more.
            if last or heights.max() - regret.max() < 0.01 * abs(top):
                near = regret > regret.max() - 0.003 * self.background.size - wanted
                starts = self._apart(np.vstack([peaks, states[near]]), 0.2)
                accuracy = max(allowed / 10, (max(heights.max(), regret.max()) - lower) / 30)
                # One step shows where to add states. Only a bound needs the very top.
                peaks, heights = judge.climbed(starts, accuracy, rounds=1)
                if last or self._nearly_closed(lower, heights.max()):
                    peaks, heights = judge.climbed(self._apart(peaks[np.argsort(-heights)], 0.05), accuracy)
                others = np.vstack([others, self._on_the_way(states, weights, peaks[heights > regret.max()])])
                if last or self._nearly_closed(lower, heights.max()):
                    peaks, heights, sure = self._searched(peaks, heights, accuracy)
                    if heights.max() < upper:
                        upper, best, certified = float(heights.max()), table, sure
            top = float(max(heights.max(), regret.max()))
            gap = max(top - lower, self.rounding)
            if last or upper - lower <= self._allowed(lower, upper):
                break
            narrowest, waited = min(narrowest, gap), 0 if gap < 0.9 * narrowest else waited + 1
            order = np.argsort(-heights, kind="stable")
            new = self._apart(peaks[order][heights[order] > regret.max()], 0.05)
            states, weights = self._renewed(states, weights, np.vstack([new, others]), gap)
        states, weights, lower = self._tidied(*prior, upper)
        closed = upper - lower <= self._allowed(lower, upper)
        return Found(best, min(lower, upper), upper, closed, certified, states, weights)

    def _by_symmetry(self, peaks: Array, heights: Array) -> Found | None:
        """The background's own rule, if equal weights on its equal peaks prove it the best.

        That is usual for a symmetric choice, whose many exact ties make the game slow.
        """
        highest = heights >= heights.max() - 1e-6 * abs(heights.max())
        if self.samples.quadratic or highest.sum() < 2:
            return None
        tops, values = self.judge.climbed(peaks[highest][:_HEAVY], 0.0)
        top, order = float(values.max()), np.argsort(-values, kind="stable")
        states = self._apart(tops[order][values[order] >= top - self._allowed(top, top)], 0.5)
        weights = np.full(len(states), 1 / len(states))
        if top - (lower := self._lower(states, weights)) > self._allowed(lower, top):
            return None
        accuracy = self._allowed(top, top) / 10
        _, values, certified = self._searched(*self.judge.climbed(peaks, accuracy), accuracy)
        upper = max(top, float(values.max()))
        if upper - lower > self._allowed(lower, upper):
            return None
        return Found(self.table, min(lower, upper), upper, True, certified, states, weights)

    def _searched(self, peaks: Array, heights: Array, accuracy: float) -> tuple[Array, Array, bool]:
        """Adds the driver's own search, and finishes any rough climb that may have found what that missed."""
        found = self.judge.searched()
        every = np.vstack([found.points, peaks])
        apart = self._groups(every, 0.2)[len(found.points) :] >= len(found.points)
        if (doubtful := apart & (heights > found.value.max() - 3 * accuracy)).any():
            peaks[doubtful], heights[doubtful] = self.judge.climbed(peaks[doubtful], 0.0)
        return np.vstack([found.points, peaks]), np.append(found.value, heights), found.certified

    def _on_the_way(self, states: Array, weights: Array, peaks: Array) -> Array:
        """A peak overshoots the place to which the weight beside it should move, so these lie between."""
        space, heavy = self.space, states[np.argsort(-weights, kind="stable")[:_HEAVY]]
        heavy = self._apart(heavy[: np.count_nonzero(weights > 0.01 * weights.max())], 0.05)
        if not len(peaks) or not len(space.free):
            return peaks[:0]
        reach = np.full(heavy.shape, 1e-300)
        reach[:, space.free] = self.judge.spacing(heavy)
        distance = (np.abs(peaks - heavy[:, None]) / reach[:, None]).max(2)
        near = distance.min(1) < 3
        start, end = heavy[near], peaks[distance.argmin(1)[near]]
        between = space.retract(np.vstack([start + share * (end - start) for share in (0.15, 0.35, 0.65)]))
        for piece in space.pieces:
            outside = ~space.feasible(between)
            between[outside] = space.project(between[outside], piece)
        return between[space.feasible(between)]

    def _groups(self, points: Array, share: float) -> Array:
        """For each state, the first that lies within `share` of the scan's spacing from it and leads a group."""
        space = self.space
        reach = np.zeros(points.shape)
        reach[:, space.free] = share * self.judge.spacing(points)
        leader = np.full(len(points), -1)
        for row in range(len(points)):
            if leader[row] < 0:
                leader[(leader < 0) & (np.abs(points - points[row]) <= reach[row]).all(1)] = row
        return leader

    def _apart(self, points: Array, share: float) -> Array:
        return points[np.unique(self._groups(points, share))]

    def _renewed(self, states: Array, weights: Array, new: Array, gap: float) -> tuple[Array, Array]:
        share = min(0.3, gap / self.background.size)
        joined = np.vstack([states, new])
        weights = np.append(weights, np.zeros(len(new))) + share / len(joined)
        first = distinct_rows(joined)[0]
        return joined[first], weights[first] / weights[first].sum()

    def _tidied(self, states: Array, weights: Array, upper: float) -> tuple[Array, Array, float]:
        """The prior on as few states as leave its bound nearly as good."""
        order = np.argsort(-weights, kind="stable")
        states, weights = states[order], weights[order]
        lower = self._lower(states, weights)
        spare = max(0.0, lower - upper + self._allowed(lower, upper))
        least = lower - min(spare / 2, self._allowed(lower, upper) / 10)
        for share in (0.8, 0.3, 0.1):
            leaders, group = np.unique(self._groups(states, share), return_inverse=True)
            total, centres = np.bincount(group, weights), states[leaders].copy()
            np.add.at(centres, group, (states - centres[group]) * (weights / total[group])[:, None])
            centres = np.where(
                self.space.feasible(centres)[:, None], self.space.retract(centres), states[leaders]
            )
            if (
                len(leaders) < len(states)
                and self.space.feasible(centres).all()
                and (value := self._lower(centres, total)) >= least
            ):
                states, weights, lower = centres, total, value
                break
        for smallest in (1e-3, 1e-4, 1e-5, 1e-6, 1e-8):
            kept = weights >= smallest * weights.max()
            if kept.all():
                break
            if (value := self._lower(states[kept], weights[kept] / weights[kept].sum())) >= least:
                return states[kept], weights[kept] / weights[kept].sum(), value
        return states, weights, lower
