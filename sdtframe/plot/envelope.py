"""Evaluates a cube's model again, on a grid that is fine enough to draw.

A run's own grid is coarse, and at a large sample size regret lives wholly between its lines. Here each
cell of the figure climbs over the state variables that are not drawn, by random steps of every size and
by trying what suits its neighbours. So every value is attained in a feasible state, and none is too high.
"""

from __future__ import annotations

import dataclasses
import math
from typing import TYPE_CHECKING

import numpy as np

from sdtframe.cube.summaries import competitors
from sdtframe.graph import enumeration
from sdtframe.graph.node import draws_of
from sdtframe.model.focus import focus
from sdtframe.model.problem import Problem
from sdtframe.model.tasks import Integrand, Statistic
from sdtframe.numerics.arrays import Array, product
from sdtframe.plot import jumps
from sdtframe.plot.quantity import Quantity
from sdtframe.risk.function import Goal
from sdtframe.runtime.executor import Executor
from sdtframe.states.grid import scatter
from sdtframe.states.space import Space
from sdtframe.study.parts import plain
from sdtframe.study.revisit import risk_as_run

if TYPE_CHECKING:
    import xarray as xr

_LINES = {1: (201, 121, 61, 41), 2: (121, 81, 51, 35, 21)}  # tried in turn; a climb skips the finest
_ROUNDS = {1: 20, 2: 6}
_STARTS, _STEPS, _MOST_LISTED = 10, 3, 100
_OVERHEAD = 3e-6  # seconds a state, beside the engine's own
_ALTERNATIONS = 30
_MOST_ADDED = 100_000  # points on one curve
_FRESH_STREAM = 77


class Envelope:
    """Values are signed, so that higher is worse."""

    def __init__(
        self, problem: Problem, cube: xr.Dataset, labels: list[str], columns: list[int], quantity: Quantity
    ) -> None:
        """`problem` is the cube's model at one design, as it was tuned."""
        problem = focus(problem, quantity.measure)
        by_label = {rule.label: rule for rule in problem.rules}
        rivals = competitors(cube) if quantity.against == "best" else filter(None, [quantity.against])
        self.rules, self.rivals = [by_label[label] for label in labels], [by_label[label] for label in rivals]
        self.goals = [Goal(rule, plain(quantity.objective), tuple(self.rivals)) for rule in self.rules]
        self.cube, self.space, self.columns = cube, Space(problem), columns
        self.rest = [
            k for k in np.flatnonzero(self.space.upper > self.space.lower).tolist() if k not in columns
        ]
        finite = math.prod(
            len(self.space.values[k]) if k in self.space.values else math.inf for k in self.rest
        )
        self.listed = product([self.space.values[k] for k in self.rest]) if finite <= _MOST_LISTED else None
        self.rng = np.random.default_rng(0)
        self.failed = bool((cube["method"].sel(predictor=labels) == "failed").any())

    def trace(
        self, coarse: list[Array], starts: Array, peaks: Array, seconds: float, sharp: bool
    ) -> tuple[list[Array], Array, Array, float, dict[int, tuple[Array, Array]]] | None:
        """The fields of a Surface, or None if it would take more than `seconds`.

        `starts` holds each rule's worst state in each cell of `coarse`, and `peaks` its worst of all.
        With `sharp`, each exact curve gets the further points that its jumps need.
        """
        with Executor() as executor:
            self.risk = risk_as_run(self.space.problem, self.cube, executor)
            self.effort = self.risk.effort
            if self.failed or (axes := self._affordable(peaks, seconds)) is None:
                return None
            shape = tuple(map(len, axes))
            self.targets = product(axes)
            self.best = np.repeat(peaks[:, None], len(self.targets), 1)
            self.value, self.se = (np.full(self.best.shape[:2], np.nan) for _ in range(2))
            self._climb(shape, coarse, starts, peaks)
            sharp &= self.listed is not None and self.columns[0] in self.space.free and not self.space.regions
            exact = [k for k, goal in enumerate(self.goals) if sharp and self.risk.is_exact(*goal.rules)]
            curves = {k: self._curve(self.goals[k], axes[0], peaks[k], seconds / len(exact)) for k in exact}
        if np.isnan(self.value).mean() > 0.95:  # a thin set of states, which a grid misses
            return None
        value, se = (table.T.reshape(*shape, -1) for table in (self.value, self.se))
        return axes, value, se, 1e-3 if self.listed is None else 1e-8, curves

    def _curve(self, goal: Goal, places: Array, peak: Array, seconds: float) -> tuple[Array, Array]:
        assert self.listed is not None
        listed, risk, task = self.listed, self.risk, Statistic(None)
        own = risk.integrand(goal.rule)
        discrete = any(map(enumeration.is_discrete, draws_of(own.variables))) and not goal.rule.intervals
        switches = [Integrand("comparison", task, node) for node in jumps.switches(own) if discrete]

        def curves(places: Array) -> Array:
            """The goal, and then each switch in each of the listed states."""
            points = np.tile(peak, (len(places), len(listed), 1))
            points[..., self.rest], points[..., self.columns[0]] = listed, places[:, None]
            inside = self.space.feasible(points.reshape(-1, len(peak))).reshape(points.shape[:2])
            values = np.full((*inside.shape, 1 + len(switches)), np.nan)
            if inside.any():
                value = goal.combine(risk.measure(points[inside], goal.rules, None, self.effort))[0]
                chances = risk.evaluator.evaluate(points[inside], switches) if switches else []
                values[inside] = np.column_stack([value, *(chance.value[:, 0] for chance in chances)])
            return np.column_stack(
                [np.fmax.reduce(values[..., 0], 1), values[..., 1:].reshape(len(places), -1)]
            )

        each = sum(risk.seconds(rule, self.effort) + _OVERHEAD for rule in goal.rules)
        most = min(_MOST_ADDED, seconds / (each * len(listed) * (1 + len(switches))))
        places, values = jumps.refined(curves, places, most)
        return places, values[:, 0]

    def _affordable(self, peaks: Array, seconds: float) -> list[Array] | None:
        space, rank = self.space, len(self.columns)
        tries = _STARTS + 2 + _ROUNDS[rank] * (_STEPS + 2) if self.listed is None else len(self.listed)
        each = sum(self.risk.seconds(rule, self.effort) + _OVERHEAD for rule in (*self.rules, *self.rivals))
        each += _OVERHEAD * _ALTERNATIONS * len(space.regions)
        once = sum(self.risk.evaluator.table_seconds(self.risk.integrand(rule)) for rule in self.rules)
        for lines in _LINES[rank][0 if self.listed is not None else rank :]:
            axes = [
                np.unique(
                    space.values[k]
                    if k in space.values
                    else np.linspace(space.lower[k], space.upper[k], lines)
                )
                for k in self.columns
            ]
            if rank == 1:  # a curve passes through its own maximum
                axes = [np.union1d(axes[0], peaks[:, self.columns[0]])]
            if once + math.prod(map(len, axes)) * tries * each <= seconds:
                return axes
        return None

    def _climb(self, shape: tuple[int, ...], coarse: list[Array], starts: Array, peaks: Array) -> None:
        if self.listed is not None:
            trials = np.tile(peaks[0], (len(self.listed), 1))
            trials[:, self.rest] = self.listed
            self._try(trials[None, :, None])
        else:
            near = tuple(np.abs(self.targets[:, [k]] - lines).argmin(1) for k, lines in enumerate(coarse))
            self._try(np.stack([self.best, starts[near].swapaxes(0, 1)], 1))
            self._try(scatter(self.space, _STARTS)[None, :, None])
            rounds = _ROUNDS[len(shape)]
            for turn in range(rounds):
                self._try(np.concatenate([self._borrowed(shape, turn), self._stepped(turn / rounds)], 1))
        if self.rest and not self.risk.is_exact(*self.rules, *self.rivals):
            # The largest of noisy estimates is biased up, so the states found are measured on fresh draws.
            found = np.where(np.isnan(self.value)[..., None], np.nan, self.best)
            self.value[:] = np.nan
            self.effort = dataclasses.replace(self.effort, stream=_FRESH_STREAM)
            self._keep_best(found[:, None])

    def _borrowed(self, shape: tuple[int, ...], turn: int) -> Array:
        """From each side: a neighbour's state, or the line through the next two, carried on to this cell."""
        grid, axis = self.best.reshape(len(self.rules), *shape, -1), turn % len(shape)
        sides = []
        for side in (-1, 1):
            reach = side * self.rng.choice([1, 1, 2, 5], shape[axis])
            near, far = (grid.take(np.arange(shape[axis]) + k * reach, axis + 1, mode="clip") for k in (1, 2))
            sides.append(np.where(self.rng.random((*shape, 1)) < 0.5, near, 2 * near - far))
        return np.stack(sides, 1).reshape(len(self.rules), 2, len(self.targets), -1)

    def _stepped(self, progress: float) -> Array:
        shape = (len(self.rules), _STEPS, *self.best.shape[1:])
        size = 10 ** self.rng.uniform(-1.5 - 2 * progress, -progress, (*shape[:-1], 1))
        moves = self.rng.random(shape) < max(0.2, 1.5 / len(self.rest))
        return self.best[:, None] + moves * size * self.rng.standard_normal(shape) * (
            self.space.upper - self.space.lower
        )

    def _try(self, trials: Array) -> None:
        """`trials` broadcasts to rule × trial × cell × coordinate. Each is moved into its cell, if it can be."""
        space = self.space
        shape = (*trials.shape[:2], *self.best.shape[1:])
        points = np.broadcast_to(trials, shape).reshape(-1, shape[-1]).copy()
        targets = np.tile(self.targets, (math.prod(shape[:2]), 1))
        for column, values in space.values.items():
            ordered = np.sort(values)
            points[:, column] = ordered[np.searchsorted((ordered[1:] + ordered[:-1]) / 2, points[:, column])]
        # A family's projection moves the drawn elements too, so it alternates with putting them back.
        for _ in range(_ALTERNATIONS if space.regions else 1):
            points[:, self.columns] = targets
            points = space.retract(points)
        if self.listed is None and len(outside := np.flatnonzero(~space.feasible(points))):
            frozen = np.isin(space.free, self.columns)
            piece = self.rng.integers(len(space.pieces), size=len(outside))
            for k in np.unique(piece):
                rows = outside[piece == k]
                points[rows] = space.project(
                    points[rows], space.pieces[k], frozen=np.tile(frozen, (len(rows), 1))
                )
        slack = 1e-4 * (space.upper - space.lower)[self.columns]
        points[~(space.feasible(points) & (np.abs(points[:, self.columns] - targets) <= slack).all(1))] = (
            np.nan
        )
        self._keep_best(points.reshape(shape))

    def _keep_best(self, trials: Array) -> None:
        """Trials that are NaN are passed over. With one set of trials, all rules share it."""
        usable = np.asarray(~np.isnan(trials).any(-1))
        owners = [k % len(trials) for k in range(len(self.rules))]
        if not usable.any((1, 2)).all():
            return
        picks = None if len(trials) == 1 else [np.flatnonzero(np.nonzero(usable)[0] == k) for k in owners]
        cells = np.arange(len(self.targets))
        every = picks and [*picks, *[np.arange(usable.sum())] * len(self.rivals)]
        estimates = self.risk.measure(trials[usable], [*self.rules, *self.rivals], every, self.effort)
        for k, goal in enumerate(self.goals):
            rivals = (own if picks is None else own[picks[k]] for own in estimates[len(self.rules) :])
            value, se = np.full(usable.shape[1:], -np.inf), np.zeros(usable.shape[1:])
            value[usable[owners[k]]], se[usable[owners[k]]] = goal.combine([estimates[k], *rivals])
            top = value.argmax(0)
            better = value[top, cells] > np.where(np.isnan(self.value[k]), -np.inf, self.value[k])
            for kept, found in ((self.value, value), (self.se, se), (self.best, trials[owners[k]])):
                kept[k, better] = found[top, cells][better]
