"""Evaluates a cube's model again, on a grid that is fine enough to draw.

A run's own grid is coarse, and at a large sample size regret lives wholly between its lines. Here each
cell of the figure climbs over the state variables that are not drawn, by random steps of every size and
by trying what suits its neighbours. So every value is attained in a feasible state, and none is too high.
"""

from __future__ import annotations

import dataclasses
import json
import math
from typing import TYPE_CHECKING, Any

import numpy as np

from sdtframe.model.model import Model
from sdtframe.model.problem import Rule
from sdtframe.numerics.arrays import Array, product
from sdtframe.risk.engine import MEASURES, Effort, Unsuitable
from sdtframe.risk.evaluator import Evaluator
from sdtframe.risk.function import RiskFunction
from sdtframe.runtime.executor import Executor
from sdtframe.states.grid import scatter
from sdtframe.states.space import Space

if TYPE_CHECKING:
    import xarray as xr

_LINES = {1: (201, 121, 61, 41), 2: (121, 81, 51, 35, 21)}  # tried in turn; a climb skips the finest
_ROUNDS = {1: 20, 2: 6}
_STARTS, _STEPS, _MOST_LISTED = 10, 3, 100
_OVERHEAD = 3e-6  # seconds a state, beside the engine's own
_ALTERNATIONS = 30
_FRESH_STREAM = 77


class Envelope:
    def __init__(
        self, model: Model, own: xr.Dataset, design: dict[str, Any], columns: list[int], measure: str
    ) -> None:
        """`own` is the cube at `design`, with the predictors to draw."""
        problem = model.problem(design)
        assert problem is not None
        by_label = {rule.label: rule for rule in problem.rules}
        self.rules = [
            _as_tuned(by_label[label], own.sel(predictor=label)) for label in own["predictor"].values
        ]
        options = json.loads(own.attrs["options"])
        self.method, self.effort = options["method"], Effort(options["draws"], options["seed"])
        self.space, self.columns, self.measure = Space(problem), columns, MEASURES.index(measure)
        self.rest = [
            k for k in np.flatnonzero(self.space.upper > self.space.lower).tolist() if k not in columns
        ]
        finite = math.prod(
            len(self.space.values[k]) if k in self.space.values else math.inf for k in self.rest
        )
        self.listed = product([self.space.values[k] for k in self.rest]) if finite <= _MOST_LISTED else None
        self.rng = np.random.default_rng(0)
        self.failed = bool((own["method"] == "failed").any())

    def trace(
        self, coarse: list[Array], starts: Array, peaks: Array, seconds: float
    ) -> tuple[list[Array], Array, Array, float] | None:
        """The fields of a Surface, or None if it would take more than `seconds`.

        `starts` holds each rule's worst state in each cell of `coarse`, and `peaks` its worst of all.
        """
        with Executor() as executor:
            self.risk = RiskFunction(Evaluator(self.space.problem, self.method, executor), self.effort)
            if self.failed or (axes := self._affordable(peaks, seconds)) is None:
                return None
            shape = tuple(map(len, axes))
            self.targets = product(axes)
            self.best = np.repeat(peaks[:, None], len(self.targets), 1)
            self.value, self.se = (np.full(self.best.shape[:2], np.nan) for _ in range(2))
            try:
                self._climb(shape, coarse, starts, peaks)
            except Unsuitable:  # an integral that the run, too, had to simulate
                return None
        if np.isnan(self.value).mean() > 0.95:  # a thin set of states, which a grid misses
            return None
        value, se = (table.T.reshape(*shape, -1) for table in (self.value, self.se))
        return axes, value, se, 1e-3 if self.listed is None else 1e-8

    def _affordable(self, peaks: Array, seconds: float) -> list[Array] | None:
        space, rank = self.space, len(self.columns)
        tries = _STARTS + 2 + _ROUNDS[rank] * (_STEPS + 2) if self.listed is None else len(self.listed)
        each = sum(self.risk.seconds(rule, self.effort) + _OVERHEAD for rule in self.rules)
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
        if self.rest and not self.risk.is_exact(*self.rules):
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
        for k, estimate in enumerate(self.risk.measure(trials[usable], self.rules, picks, self.effort)):
            value, se = np.full(usable.shape[1:], -np.inf), np.zeros(usable.shape[1:])
            value[usable[owners[k]]] = estimate.value[:, self.measure]
            se[usable[owners[k]]] = estimate.se[:, self.measure]
            top = value.argmax(0)
            better = value[top, cells] > np.where(np.isnan(self.value[k]), -np.inf, self.value[k])
            for kept, found in ((self.value, value), (self.se, se), (self.best, trials[owners[k]])):
                kept[k, better] = found[top, cells][better]


def _as_tuned(rule: Rule, own: xr.Dataset) -> Rule:
    if rule.member is None or rule.is_oracle:
        return rule
    values = {
        name: float(own[f"parameter_{name}" if f"parameter_{name}" in own else name])
        for name in rule.intervals
    }
    return dataclasses.replace(rule, answer=rule.member(values), intervals={})
