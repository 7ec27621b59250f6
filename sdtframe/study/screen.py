"""A first look at many designs, which spares most of them a study.

One state in which a constraint is broken rules a predictor out at a design, and the largest value of a measure in
any states is a lower bound on its maximum. Both are exact sums here, for a whole group of designs at a time.
Designs mostly fail where their neighbours did, so those states are tried first.
"""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from sdtframe.cube.eligibility import STANDINGS, standing
from sdtframe.cube.entries import Entry, Worst
from sdtframe.errors import SdtError
from sdtframe.graph.node import Node
from sdtframe.graph.variables import assignments
from sdtframe.model.focus import focus
from sdtframe.model.model import Model
from sdtframe.model.open_designs import OpenProblem, open_problem
from sdtframe.model.problem import CriterionUse, Problem, box
from sdtframe.numerics.arrays import Array, product
from sdtframe.plugin.offers import Objective
from sdtframe.risk.engine import MEASURES, Effort
from sdtframe.risk.evaluator import Evaluator
from sdtframe.risk.function import RiskFunction
from sdtframe.runtime.jobs import Runner
from sdtframe.runtime.progress import Progress
from sdtframe.states.grid import starting_grid
from sdtframe.states.space import Space
from sdtframe.study import goals
from sdtframe.study.parts import objective_of, plain, spread_rows, states_of

_MOST_STATES = 128  # of a grid, in which each design is tried
_SUSPECTS = 2  # states in which the last designs failed, for each constraint
_VIOLATED = STANDINGS.index("violated")


@dataclass
class Screened:
    """`entries` hold what some states show; their value is NaN where none was computed."""

    design: dict[str, Any]
    entries: list[Entry] = field(default_factory=list)  # none, if the design could not be looked at

    @property
    def promise(self) -> float:
        """No eligible predictor has a lower value at this design."""
        values = [-math.inf if math.isnan(e.value) else e.value for e in self.entries if e.eligible]
        return min(values, default=math.inf if self.entries else -math.inf)


class _NotExact(SdtError):
    """Noise could rule out a design that is eligible."""


class _Group:
    """The designs that share one check of the model: a row of `designs` for each."""

    def __init__(self, opened: OpenProblem, designs: Array, method: str, run: Runner) -> None:
        self.problem, self.designs, self.method, self.run = opened.problem, designs, method, run
        self._risks: dict[str, RiskFunction] = {}

    def risk(self, measure: str) -> RiskFunction:
        if measure not in self._risks:
            risk = RiskFunction(Evaluator(focus(self.problem, measure), self.method, self.run), Effort())
            if not risk.is_exact(*risk.evaluator.problem.rules):
                raise _NotExact
            self._risks[measure] = risk
        return self._risks[measure]

    def highest(self, objective: Objective, states: Array, rows: Array) -> tuple[Array, Array]:
        """design × rule: the objective's extreme over `states`, and the state that has it."""
        risk = self.risk(objective.measure)
        points = np.hstack([np.tile(states, (len(rows), 1)), np.repeat(self.designs[rows], len(states), 0)])
        estimates = risk.measure(points, risk.evaluator.problem.rules, None, risk.effort)
        column = MEASURES.index(plain(objective).measure)
        values = np.stack([own.value[:, column].reshape(len(rows), -1) for own in estimates], 1)
        at = values.argmin(2) if objective.summary == "min" else values.argmax(2)
        return np.take_along_axis(values, at[..., None], 2)[..., 0], states[at]


class Screen:
    def __init__(self, model: Model, use: CriterionUse, method: str, run: Runner) -> None:
        self.model, self.method, self.run = model, method, run
        first = goals.objectives(model.first, [use])[0]
        self.objective = (
            first if use.offer.worst_case and first.against is None and first.level is None else None
        )
        self._grids: dict[object, Array | None] = {}
        self._suspects: dict[str, Array] = {}
        self.open: list[str] = []
        for name in model.designs:
            with contextlib.suppress(SdtError):
                self._try_open([*self.open, name])
                self.open.append(name)

    def _try_open(self, names: list[str]) -> None:
        """Raises SdtError unless the model can be summed exactly with these designs open."""
        first = self.model.first
        if isinstance(first.design[names[-1]], str) or first.task.population is not None:
            raise SdtError("the design is text, or may say who is in the population")
        opened = open_problem(self.model, {k: v for k, v in first.design.items() if k not in names}, names)
        assert opened is not None
        group = _Group(
            opened, np.array([[first.design[name] for name in names]], float), self.method, self.run
        )
        for constraint in opened.problem.subject_to:  # a plugin may take a design only as a fixed number
            if (states := self._states(opened.states, constraint.where)) is not None:
                group.highest(objective_of(constraint), states[:1], np.zeros(1, int))

    def all(self, display: Progress) -> Iterator[Screened]:
        """Each design that `require` allows."""
        designs = self.model.designs
        fixed = [name for name in designs if name not in self.open]
        every = itertools.product(*(designs[name] for name in self.open))
        rows = [dict(zip(self.open, row, strict=True)) for row in every]
        for values in itertools.product(*(designs[name] for name in fixed)):
            shared = dict(zip(fixed, values, strict=True))
            display.phase(f"looking for violations at {assignments(shared)}")
            group = [{name: (shared | row)[name] for name in designs} for row in rows]
            try:
                yield from self._group(shared, group)
            except SdtError:  # a study says what is wrong, in the model's own words, or simulates
                yield from (Screened(design) for design in group if self.model.problem(design) is not None)

    def _states(self, problem: Problem, where: Node | None) -> Array | None:
        """None if the model has no state at all."""
        ranges = (*box(problem.unknowns), *(u.values for u in problem.unknowns if u.values is not None))
        regions = tuple(u.region for u in problem.unknowns if u.region is not None)
        key = (tuple(own.tobytes() for own in ranges), tuple(problem.constraints), where)
        if regions or key not in self._grids:
            grid = starting_grid(Space(problem)) if where is None else states_of(problem, "risk", where)[1]
            self._grids[key] = None if grid is None else spread_rows(grid.points, _MOST_STATES)
        return self._grids[key]

    def _group(self, shared: dict[str, Any], designs: list[dict[str, Any]]) -> list[Screened]:
        if (opened := open_problem(self.model, shared, self.open)) is None:
            return []
        if (anywhere := self._states(opened.states, None)) is None:
            return []
        table = product([np.array(self.model.designs[name], float) for name in self.open])
        points = np.hstack([np.tile(anywhere[0], (len(table), 1)), table])
        allowed = Space(opened.states).satisfied(points, opened.requirements)
        designs, group = (
            list(itertools.compress(designs, allowed)),
            _Group(opened, table[allowed], self.method, self.run),
        )
        problem, rules = opened.states, opened.problem.rules
        entries = [[_entry(design, rule.label) for rule in rules] for design in designs]
        alive = np.ones((len(designs), len(rules)), bool)

        def look(objective: Objective, states: Array) -> Iterator[tuple[int, int, float, Array]]:
            if len(rows := np.flatnonzero(alive.any(1))):
                values, places = group.highest(objective, states, rows)
                for k, rule in np.argwhere(alive[rows]).tolist():
                    yield rows[k], rule, float(values[k, rule]), places[k, rule]

        for whole, constraint in itertools.product((False, True), problem.subject_to):
            grid = self._states(problem, constraint.where)
            assert grid is not None
            states = grid if whole else _among(self._suspects.get(constraint.name, grid[:0]), grid)
            found = list(look(objective_of(constraint), states)) if len(states) else []
            standings = standing(np.array([own[2] for own in found]), 0.0, constraint.sign, constraint.bound)
            failures = []
            for (row, rule, value, place), verdict in zip(found, standings.tolist(), strict=True):
                if verdict == _VIOLATED:
                    alive[row, rule] = False
                    failures.append(place)
                if verdict == _VIOLATED or whole:  # keeping it in these states leaves the others open
                    own = (constraint.name, constraint.label, constraint.sign, constraint.bound)
                    word = "violated" if verdict == _VIOLATED else "open"
                    worst = Worst(
                        *own, word, value, 0.0, "found", -math.inf, math.inf, problem.describe(place)
                    )
                    entries[row][rule].worst.append(worst)
            if whole and failures:
                places, counts = np.unique(failures, axis=0, return_counts=True)
                earlier = self._suspects.get(constraint.name, grid[:0])
                self._suspects[constraint.name] = np.vstack([places[[counts.argmax()]], earlier])[:_SUSPECTS]
        if self.objective is not None:
            grid = self._states(problem, self.objective.where)
            assert grid is not None
            for row, rule, value, place in look(self.objective, grid):
                entry = entries[row][rule]
                entry.value, entry.se, entry.evidence, entry.state = (
                    value,
                    0.0,
                    "found",
                    problem.describe(place),
                )
        return list(map(Screened, designs, entries))


def _among(states: Array, grid: Array) -> Array:
    """Those that this group's grid has too: in any other state, the constraint may not apply."""
    return states[(states[:, None] == grid).all(2).any(1)]


def _entry(design: dict[str, Any], label: str) -> Entry:
    flags = {"best": False, "is_oracle": False, "trusted": True, "searched": False, "certified": False}
    bounds = {"evidence": "", "lower": -math.inf, "upper": math.inf}
    return Entry(design, label, math.nan, math.nan, method="exact", state={}, details={}, **flags, **bounds)  # type: ignore[arg-type]


def can_screen(problem: Problem, method: str) -> bool:
    """A predictor with a parameter to tune has no one value in a state."""
    tuned = any(rule.intervals for rule in problem.rules if not rule.is_oracle)
    return bool(problem.subject_to) and method != "simulate" and not tuned
