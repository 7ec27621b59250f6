"""Finds where each goal is highest. It plans the scans that exact and simulated searches start from."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sdtframe.model.problem import Rule
from sdtframe.numerics.arrays import Array
from sdtframe.numerics.bound import PROVED_GAP
from sdtframe.numerics.enclosure import NoEnclosure
from sdtframe.optimise.exact import ExactSearch, refuse
from sdtframe.optimise.paired import together
from sdtframe.optimise.peaks import Peaks
from sdtframe.optimise.scan import Scan, plan_scan
from sdtframe.optimise.simulated import SimulatedSearch
from sdtframe.risk.enclosure.choice import is_tabulated
from sdtframe.risk.engine import Effort, Estimate
from sdtframe.risk.function import Goal, RiskFunction
from sdtframe.states import resolution
from sdtframe.states.grid import Grid
from sdtframe.states.space import Space

# Of estimated work on each rule: where the sample needs a fine scan, and in any case.
_SCAN_SECONDS = (3.0, 0.03)
_WHOLE_TABLE_SECONDS = 4.0
_CELLS_AT_ONCE = 2**21


@dataclass(frozen=True)
class _Budget:
    affordable: float  # sampling distributions to scan if need be
    plentiful: float  # and in any case
    level: float | None


class Searcher:
    def __init__(self, space: Space, grid: Grid, risk: RiskFunction) -> None:
        self.space, self.grid, self.risk = space, grid, risk
        self._scans: dict[tuple[float, float], Scan] = {}

    @functools.cached_property
    def lengths(self) -> Array | None:
        """Of each free coordinate, in standard errors."""
        if self.grid.axes is None:
            return None
        points = self.grid.points
        return resolution.standard_errors(
            self.space, points[np.unique([0, len(points) // 2, len(points) - 1])]
        )

    def overview(self) -> Array:
        """Many feasible states, from every piece of the space."""
        return self._plan(4.0**6, 4.0**6).points

    def _plan(self, affordable: float, plentiful: float) -> Scan:
        if (affordable, plentiful) not in self._scans:
            self._scans[affordable, plentiful] = plan_scan(
                self.space, self.grid, self.lengths, affordable, plentiful
            )
        return self._scans[affordable, plentiful]

    def search(
        self,
        goals: Sequence[Goal],
        effort: Effort,
        on_grid: dict[int, Estimate] | None = None,
        gap: float = PROVED_GAP,
    ) -> list[Peaks]:
        """`on_grid` holds estimates at the grid that need not be made again, by the id of their rule.

        The proof of an exact maximum ends once its bounds agree to the share `gap`.
        """
        plans: dict[_Budget, list[int]] = {}
        simulated: list[int] = []
        # Sorted by content, so that the order of the predictors changes no digit.
        for index, goal in sorted(enumerate(goals), key=lambda item: item[1].rule.answer.key):
            exact = self.risk.is_exact(*goal.rules)
            (plans.setdefault(self._budget(goal, effort), []) if exact else simulated).append(index)
        if simulated and effort.proof == "exhaustive":
            rules = (rule for rule in goals[simulated[0]].rules if not self.risk.is_exact(rule))
            reason = self.risk.evaluator.plan(self.risk.integrand(next(rules))).reason
            refuse(goals[simulated[0]], NoEnclosure(f"it is simulated, since {reason}"))
        found = self._simulated([goals[index] for index in simulated], effort, on_grid or {})
        results = dict(zip(simulated, found, strict=True))
        for budget, indices in plans.items():
            chosen, known = (
                [goals[index] for index in indices],
                on_grid if on_grid and budget.level is None else {},
            )
            grid = Scan(self.grid.points, self.grid.axes, np.zeros(0, bool), complete=False)
            scanner, peaks = (
                functools.partial(self._scanned, budget, effort, known),
                self._on_grid(chosen, effort, known),
            )
            search = ExactSearch(self.space, self.risk, chosen, effort, grid, scanner, peaks)
            results.update(zip(indices, search.run(gap), strict=True))
        return [results[index] for index in range(len(goals))]

    def _simulated(self, goals: Sequence[Goal], effort: Effort, on_grid: dict[int, Estimate]) -> list[Peaks]:
        alike: dict[tuple[int, int, float | None], list[SimulatedSearch]] = {}
        every = [
            SimulatedSearch(self.space, self.grid, self.risk, goal, effort, self._plan, self.lengths)
            for goal in goals
        ]
        for own in every:
            alike.setdefault((id(own.scan), own.scan_draws, own.goal.objective.level), []).append(own)
        searches: dict[SimulatedSearch, Any] = {}
        for (_, draws, level), some in alike.items():
            scanning, known = (
                dataclasses.replace(effort, draws=draws, rough=True),
                on_grid if level is None else {},
            )
            surfaces = self._surfaces(some[0].scan, [own.goal for own in some], scanning, known)
            searches |= {own: own.run(surface, known) for own, surface in zip(some, surfaces, strict=True)}
        found = together(self.risk, goals, [searches[own] for own in every])
        return [Peaks(own.points, own.value, own.se, doubt=own.doubt) for own in found]

    def _on_grid(self, goals: Sequence[Goal], effort: Effort, known: dict[int, Estimate]) -> dict[int, Peaks]:
        """The grid's best state, by position: if the grid has every state, and for the goals that are tabulated,
        whose proofs hardly depend on the start."""
        found, risk, whole = {}, self.risk, not len(self.space.free)
        for k, goal in enumerate(goals if self.grid.axes is not None else ()):
            plans = (risk.evaluator.plan(risk.typical(rule)) for rule in goal.rules)
            suits = whole or (effort.proof != "none" and all(map(is_tabulated, plans)))
            if suits and all(id(rule) in known for rule in goal.rules):
                value = goal.combine([known[id(rule)] for rule in goal.rules])[0]
                row = np.where(allowed := goal.allows(self.grid.points), value, -np.inf).argmax()
                if allowed[row] and (whole or value[row]):
                    found[k] = Peaks.ranked(self.grid.points[[row]], value[[row]])
        return found

    def _scanned(
        self, budget: _Budget, effort: Effort, known: dict[int, Estimate], goals: Sequence[Goal]
    ) -> tuple[Scan, list[Array]]:
        scan = self._plan(budget.affordable, budget.plentiful)
        surfaces = self._surfaces(scan, goals, dataclasses.replace(effort, draws=0, rough=True), known)
        most = max(6, min(48, 1000 // (1 + len(self.space.free)) ** 2, 8 + 4000 // len(goals)))
        return scan, [
            self._promising(scan, goal, value, most, known)
            for goal, (value, _) in zip(goals, surfaces, strict=True)
        ]

    def _budget(self, goal: Goal, effort: Effort) -> _Budget:
        risk, level = self.risk, goal.objective.level
        each = sum(risk.seconds(rule, effort) for rule in goal.rules) / len(goal.rules) * goal.passes
        # Rounded to powers of four, so that rules of about equal cost share a scan.
        affordable, plentiful = (
            4.0 ** min(10, round(math.log(allowed / each, 4))) for allowed in _SCAN_SECONDS
        )
        budget = _Budget(affordable, min(plentiful, 4.0**6), level)
        one, whole = risk.evaluator.spreading_seconds(risk.typical(goal.rule))
        if whole > max(_WHOLE_TABLE_SECONDS, 3 * one * len(self.grid.points)):
            # A fine scan would tabulate every sample. This leaves the grid, and ladders to where decisions change.
            budget = dataclasses.replace(budget, affordable=1.0, plentiful=1.0)
        return budget

    def _surfaces(
        self, scan: Scan, goals: Sequence[Goal], effort: Effort, on_grid: dict[int, Estimate]
    ) -> Iterator[tuple[Array, Array]]:
        """Each goal's values and standard errors on the scan. Rules are evaluated as many at a time as fit."""
        starts_with_grid = scan.axes is None or scan.axes is self.grid.axes
        estimates: dict[int, Estimate] = {}
        for position, goal in enumerate(goals):
            if any(id(rule) not in estimates for rule in goal.rules):
                rules: dict[int, Rule] = {}
                for later in goals[position:]:
                    if not rules or len(rules) * len(scan.points) < _CELLS_AT_ONCE:
                        rules |= {id(rule): rule for rule in later.rules}
                reuse = starts_with_grid and rules.keys() <= on_grid.keys()
                parts = [[on_grid[key] for key in rules]] if reuse else []
                if len(fresh := scan.points[len(self.grid.points) * reuse :]):
                    parts.append(
                        self.risk.at_level(fresh, list(rules.values()), None, effort, goal.objective.level)
                    )
                estimates = {key: Estimate.joined(own) for key, *own in zip(rules, *parts, strict=True)}
            yield goal.combine([estimates[id(rule)] for rule in goal.rules])

    def _promising(
        self, scan: Scan, goal: Goal, value: Array, most: int, on_grid: dict[int, Estimate]
    ) -> Array:
        """States to climb from, the highest first."""
        value = np.where(goal.allows(scan.points), value, -np.inf)
        rows = scan.starts(self.space, value, most)
        starts = scan.points[rows[np.argsort(-value[rows], kind="stable")]]
        if all(id(rule) in on_grid for rule in goal.rules):  # the user's grid may be the finer one
            own = goal.combine([on_grid[id(rule)] for rule in goal.rules])[0]
            own = np.where(goal.allows(self.grid.points), own, -np.inf)
            if own.max() > value.max() + 1e-6 * abs(value.max()):
                starts = np.vstack([self.grid.points[own.argmax()], starts])
        return starts
