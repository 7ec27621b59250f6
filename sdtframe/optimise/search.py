"""Finds where each goal is highest: a scan, then a proof, and a climb to the top of the peak that it found.

Where no proof closes, every promising peak of the scan is climbed.
"""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from sdtframe.model.problem import Rule
from sdtframe.numerics.arrays import Array, distinct_rows
from sdtframe.numerics.bound import PROVED_GAP, Bound, closed
from sdtframe.numerics.enclosure import NoEnclosure
from sdtframe.optimise.climb import climb
from sdtframe.optimise.paired import together
from sdtframe.optimise.prove import Proof, groups, is_sound, prove
from sdtframe.optimise.scan import Scan, plan_scan
from sdtframe.optimise.simulated import SimulatedSearch
from sdtframe.optimise.zoom import may_jump, zoom
from sdtframe.risk.engine import Effort, Estimate
from sdtframe.risk.function import Goal, RiskFunction
from sdtframe.states import resolution
from sdtframe.states.grid import Grid
from sdtframe.states.space import Space

# Of estimated work on each rule: where the sample needs a fine scan, and in any case.
_SCAN_SECONDS = (3.0, 0.03)
_WHOLE_TABLE_SECONDS, _ZOOM_SECONDS = 4.0, 0.5
_CELLS_AT_ONCE = 2**21
_NEAR_THE_TOP = 0.01  # the first radius of a climb after a proof


@dataclass
class Peaks:
    """The best states found for a goal, the highest first. Values are signed so that higher is better."""

    points: Array
    value: Array
    se: Array
    lower: float = -math.inf  # true bounds on the highest value
    upper: float = math.inf
    doubt: float = 0.0  # of a simulated goal: how far the first state may lie below its own peak

    @property
    def bound(self) -> Bound:
        """Of an exact goal."""
        return Bound.between(float(self.value[0]), self.lower, self.upper, self.points[0])

    @property
    def certified(self) -> bool:
        return bool(closed(self.lower, self.upper))

    def before(self, others: Peaks) -> Peaks:
        """These states and the others, for an exact goal."""
        points, value = np.vstack([self.points, others.points]), np.append(self.value, others.value)
        return Peaks.ranked(points, value)

    @classmethod
    def ranked(cls, points: Array, value: Array) -> Peaks:
        rows = np.argsort(-value, kind="stable")
        rows = rows[np.sort(distinct_rows(points[rows])[0])]
        return cls(points[rows], value[rows], np.zeros(len(rows)))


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
            self._refuse(goals[simulated[0]], NoEnclosure(f"it is simulated, since {reason}"))
        found = self._simulated([goals[index] for index in simulated], effort, on_grid or {})
        results = dict(zip(simulated, found, strict=True))
        for budget, indices in plans.items():
            scan, chosen = (
                self._plan(budget.affordable, budget.plentiful),
                [goals[index] for index in indices],
            )
            known = on_grid if on_grid and budget.level is None else {}
            scanning = dataclasses.replace(effort, draws=0, rough=True)
            surfaces = self._surfaces(scan, chosen, scanning, known)
            most = max(6, min(48, 1000 // (1 + len(self.space.free)) ** 2, 8 + 4000 // len(chosen)))
            scanned = [
                self._promising(scan, goal, value, most, known)
                for goal, (value, _) in zip(chosen, surfaces, strict=True)
            ]
            results.update(zip(indices, self._exact(scan, chosen, scanned, effort, gap), strict=True))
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

    def _exact(
        self, scan: Scan, goals: Sequence[Goal], starts: list[Array], effort: Effort, gap: float
    ) -> list[Peaks]:
        """`starts` holds each goal's promising states, the best first."""
        space, risk = self.space, self.risk
        wanted = [
            k
            for k, goal in enumerate(goals)
            if len(starts[k]) and (effort.proof != "none" or (len(space.free) and may_jump(risk, goal)))
        ]
        # A proof tries few states on a constraint's edge, and a climb follows it.
        climbed = not (wanted and len(space.free)) or space.pieces != [()] or bool(space.regions)
        peaks = self._climb(
            scan, goals, starts if climbed else [own[:1] for own in starts], effort, 80 * climbed
        )
        left = set(range(len(goals)))

        def finish(indices: list[int], proofs: list[Proof], near: Array) -> list[Proof]:
            """Climbs from what the proof found, and unless that is `near` the top from all other starts too."""
            left.difference_update(indices)
            wanting = [
                not climbed or own.value > peaks[k].value[0] for k, own in zip(indices, proofs, strict=True)
            ]
            for close in (True, False):
                some = [
                    (k, own)
                    for k, own, *are in zip(indices, proofs, wanting, near, strict=True)
                    if are == [True, close]
                ]
                rows = [
                    np.vstack([own.point, starts[k][: 0 if close or climbed else None]]) for k, own in some
                ]
                radius = _NEAR_THE_TOP if close else 0.5
                for (k, _), top in zip(
                    some,
                    self._climb(scan, [goals[k] for k, _ in some], rows, effort, 80, radius),
                    strict=True,
                ):
                    peaks[k] = top.before(peaks[k])
            for k in (k for k, close in zip(indices, near, strict=True) if not close):
                peaks[k] = self._zoomed(scan, goals[k], peaks[k], effort)
            return [Proof(float(peaks[k].value[0]), peaks[k].points[0]) for k in indices]

        wanted = [k for k in wanted if is_sound(risk, goals[k])]
        for group in groups(risk, [goals[k] for k in wanted]):
            indices = [wanted[k] for k in group]
            best = [Proof(float(peaks[k].value[0]), peaks[k].points[0]) for k in indices]
            try:
                proofs = prove(
                    space,
                    risk,
                    [goals[k] for k in indices],
                    effort,
                    best,
                    gap,
                    functools.partial(finish, indices),
                )
            except NoEnclosure as error:
                if effort.proof == "exhaustive":
                    self._refuse(goals[indices[0]], error)
                continue
            for k, proof in zip(indices, proofs, strict=True):
                peaks[k].value[0], peaks[k].lower, peaks[k].upper = proof.value, proof.lower, proof.upper
        rest = sorted(k for k in left if len(starts[k]))
        finish(
            rest,
            [Proof(float(peaks[k].value[0]), peaks[k].points[0]) for k in rest],
            np.zeros(len(rest), bool),
        )
        return peaks

    @staticmethod
    def _refuse(goal: Goal, error: NoEnclosure) -> NoReturn:
        problem = f"the maximum for '{goal.rule.label}' cannot be proved: {error}"
        raise (error.span or goal.rule.answer.span).error(problem, "Run it without --prove.") from None

    def _zoomed(self, scan: Scan, goal: Goal, peaks: Peaks, effort: Effort) -> Peaks:
        """After a closer look, if the goal may jump."""
        risk, value = self.risk, peaks.value[0]
        if not (np.isfinite(value) and len(self.space.free) and may_jump(risk, goal)):
            return peaks
        each = sum(risk.seconds(rule, effort) for rule in goal.rules) * goal.passes

        def values(points: Array) -> Array:
            return risk.values([goal], np.zeros(len(points), int), points, effort)[0]

        higher, point = zoom(self.space, values, value, peaks.points[0], _ZOOM_SECONDS / each)
        return self._climb(scan, [goal], [point[None]], effort)[0].before(peaks) if higher > value else peaks

    def _budget(self, goal: Goal, effort: Effort) -> _Budget:
        risk, level = self.risk, goal.objective.level
        each = np.mean([risk.seconds(rule, effort) for rule in goal.rules]) * goal.passes
        # Rounded to powers of four, so that rules of about equal cost share a scan.
        affordable, plentiful = (
            4.0 ** min(10, round(math.log(allowed / each, 4))) for allowed in _SCAN_SECONDS
        )
        budget = _Budget(affordable, min(plentiful, 4.0**6), level)
        one, whole = risk.evaluator.spreading_seconds(risk.integrand(goal.rule))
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

    def _climb(
        self,
        scan: Scan,
        goals: Sequence[Goal],
        starts: Sequence[Array],
        effort: Effort,
        rounds: int = 80,
        radius: float = 0.5,
    ) -> list[Peaks]:
        """In no rounds, it only measures the starts."""
        if not goals:
            return []
        space, points = self.space, np.vstack(starts)
        owner = np.repeat(np.arange(len(goals)), list(map(len, starts)))
        value, left = np.full(len(points), -np.inf), np.ones(len(points), bool)
        values = functools.partial(self.risk.values, goals, effort=dataclasses.replace(effort, draws=0))
        if not rounds or (scan.complete and not len(space.free)):  # or every state has been seen
            value, left = values(owner, points)[0] if len(points) else value, ~left
        for piece in [*space.pieces, ()]:
            if (rows := np.flatnonzero(left & space.within(piece, points))).size:
                found = climb(space, piece, scan, values, owner[rows], points[rows], first_radius=radius)
                points[rows], value[rows], left[rows] = found.points, found.value, False
        edges = np.cumsum(list(map(len, starts)))[:-1]
        return list(map(Peaks.ranked, np.split(points, edges), np.split(value, edges)))
