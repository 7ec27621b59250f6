"""Finds where each goal is highest: a scan, then a climb from every promising peak."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sdtframe.driver import resolution
from sdtframe.driver.climb import climb
from sdtframe.driver.gauge import Gauge, Goal
from sdtframe.driver.grid import Grid
from sdtframe.driver.scan import Scan, plan_scan
from sdtframe.driver.space import Space
from sdtframe.engines.base import Effort, Estimate
from sdtframe.model.problem import Rule
from sdtframe.numerics.arrays import Array, distinct_rows

_SCAN_SECONDS = 3.0  # of estimated work for each exact rule, where the sample needs a fine scan
_CELLS_AT_ONCE = 2**21
_NOISY_STARTS = 3


@dataclass
class Peaks:
    """The best states found for a goal, the highest first. Values are signed so that higher is better."""

    points: Array
    value: Array
    se: Array
    certified: bool  # the scan was fine enough that no higher peak can have been missed


def affordable_draws(
    gauge: Gauge, rules: Sequence[Rule], effort: Effort, seconds: float, least: float, most: float
) -> int:
    """The draws, as a power of two times the run's, that cost about `seconds` in one state."""
    cost = sum(gauge.seconds(rule, effort) for rule in rules if not gauge.is_exact(rule))
    factor = 2.0 ** math.floor(math.log2(seconds / cost)) if cost else 1
    return max(min(effort.draws, 100), int(effort.draws * min(most, max(least, factor))))


class Searcher:
    def __init__(self, space: Space, grid: Grid, gauge: Gauge) -> None:
        self.space, self.grid, self.gauge = space, grid, gauge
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

    def scan_for(self, goal: Goal, effort: Effort) -> Scan:
        """The scan from which `search` starts."""
        return self._plan(*self._budget(goal, effort)[:2])

    def _plan(self, affordable: float, plentiful: float) -> Scan:
        if (affordable, plentiful) not in self._scans:
            self._scans[affordable, plentiful] = plan_scan(
                self.space, self.grid, self.lengths, affordable, plentiful
            )
        return self._scans[affordable, plentiful]

    def search(
        self, goals: Sequence[Goal], effort: Effort, on_grid: dict[int, Estimate] | None = None
    ) -> list[Peaks]:
        """`on_grid` holds estimates at the grid that need not be made again, by the id of their rule."""
        plans: dict[tuple[float, float, int, int, float | None], list[int]] = {}
        # Sorted by content, so that the order of the predictors changes no digit.
        for index, goal in sorted(enumerate(goals), key=lambda item: item[1].rule.answer.key):
            plans.setdefault((*self._budget(goal, effort), goal.objective.level), []).append(index)
        results: dict[int, Peaks] = {}
        for (affordable, plentiful, scan_draws, climb_draws, _), indices in plans.items():
            scan, chosen = self._plan(affordable, plentiful), [goals[index] for index in indices]
            scanned = self._scan(
                scan,
                chosen,
                dataclasses.replace(effort, draws=scan_draws, rough=True),
                on_grid or {},
                bool(scan_draws),
            )
            found = self._climb(
                scan, chosen, scanned, dataclasses.replace(effort, draws=climb_draws), bool(scan_draws)
            )
            results.update(zip(indices, found, strict=True))
        return [results[index] for index in range(len(goals))]

    def _budget(self, goal: Goal, effort: Effort) -> tuple[float, float, int, int]:
        """Sampling distributions to scan if need be and in any case, and the draws to scan and climb with."""
        gauge = self.gauge
        draws = (0, 0)
        if not gauge.is_exact(*goal.rules):
            draws = (
                affordable_draws(gauge, goal.rules, effort, 2e-4, 1 / 8, 1),
                affordable_draws(gauge, goal.rules, effort, 5e-4, 1 / 4, 2),
            )
        scanning = dataclasses.replace(effort, draws=draws[0])
        each = (
            sum(gauge.seconds(rule, scanning) for rule in goal.rules)
            / len(goal.rules)
            * (1 if goal.objective.level is None else 50)
        )
        seconds = (0.15, 0.02) if draws[0] else (_SCAN_SECONDS, 0.03)
        # Rounded to powers of four, so that rules of about equal cost share a scan.
        affordable, plentiful = (
            4.0 ** min(10, math.floor(math.log(budget / each, 4) + 0.5)) for budget in seconds
        )
        return affordable, min(plentiful, 4.0**6), *draws

    def _scan(
        self, scan: Scan, goals: Sequence[Goal], effort: Effort, on_grid: dict[int, Estimate], noisy: bool
    ) -> list[tuple[Peaks, int]]:
        """For each goal the highest states of the scan, and how many of them to climb from."""
        results = []
        known = len(self.grid.points) if scan.axes is None or scan.axes is self.grid.axes else 0
        known *= goals[0].objective.level is None
        most = (
            _NOISY_STARTS
            if noisy
            else max(6, min(48, 1000 // (1 + len(self.space.free)) ** 2, 8 + 4000 // len(goals)))
        )
        estimates: dict[int, Estimate] = {}
        for position, goal in enumerate(goals):
            if any(id(rule) not in estimates for rule in goal.rules):
                rules: dict[int, Rule] = {}
                for later in goals[position:]:
                    if not rules or len(rules) * len(scan.points) < _CELLS_AT_ONCE:
                        rules |= {id(rule): rule for rule in later.rules}
                reused = known if all(key in on_grid for key in rules) else 0
                fresh = scan.points[reused:]
                found = (
                    self.gauge.at_level(fresh, list(rules.values()), None, effort, goal.objective.level)
                    if len(fresh)
                    else []
                )
                estimates = dict(zip(rules, found, strict=False))
                for key in rules if reused else ():
                    parts = [on_grid[key], *([estimates[key]] if found else [])]
                    estimates[key] = Estimate(
                        np.vstack([p.value for p in parts]), np.vstack([p.se for p in parts])
                    )
            value, se = goal.combine([estimates[id(rule)] for rule in goal.rules])
            value = np.where(goal.allows(scan.points), value, -np.inf)
            rows = scan.starts(self.space, value, most, 4 * se[value.argmax()])
            starts = len(rows)
            if noisy:  # noise may have ranked the true peak a little lower
                rows = np.concatenate([rows, np.argsort(-value)[:8]])
                rows = rows[value[rows] > -np.inf]
            results.append((Peaks(scan.points[rows], value[rows], se[rows], scan.complete), starts))
        return results

    def _climb(
        self,
        scan: Scan,
        goals: Sequence[Goal],
        scanned: Sequence[tuple[Peaks, int]],
        effort: Effort,
        noisy: bool,
    ) -> list[Peaks]:
        space = self.space
        chosen = [peaks.points[:count] for peaks, count in scanned]
        owner = np.repeat(np.arange(len(goals)), [len(points) for points in chosen])
        starts = np.vstack(chosen)
        value, se = np.full(len(starts), -np.inf), np.zeros(len(starts))
        left = np.ones(len(starts), bool)

        def values(owner: Array, points: Array) -> tuple[Array, Array]:
            return self.gauge.values(goals, owner, points, effort)

        if scan.complete and not len(space.free):  # every state has been seen
            return [peaks for peaks, _ in scanned]
        for piece in [*space.pieces, ()]:
            if (rows := np.flatnonzero(left & space.within(piece, starts))).size:
                found = climb(
                    space,
                    piece,
                    lambda points: scan.spacing(space, points),
                    values,
                    owner[rows],
                    starts[rows],
                    noisy,
                )
                starts[rows], value[rows], se[rows], left[rows] = found.points, found.value, found.se, False
        results = []
        for index, (earlier, _) in enumerate(scanned):
            rows = np.flatnonzero(owner == index)
            rows = rows[np.argsort(-value[rows], kind="stable")]
            parts = [
                (starts[rows], value[rows], se[rows]),
                *([(earlier.points, earlier.value, earlier.se)] if noisy else []),
            ]
            points, own, errors = (np.concatenate(side) for side in zip(*parts, strict=True))
            first = distinct_rows(points)[0]
            results.append(Peaks(points[first], own[first], errors[first], earlier.certified))
        return results
