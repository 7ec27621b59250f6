"""Finds where each goal is highest: a scan, then a climb from every promising peak."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from sdtframe.model.problem import Rule
from sdtframe.numerics.arrays import Array, distinct_rows
from sdtframe.numerics.bound import PROVED_GAP, Bound, closed
from sdtframe.numerics.enclosure import NoEnclosure
from sdtframe.optimise.climb import climb
from sdtframe.optimise.prove import Proof, groups, prove
from sdtframe.optimise.scan import Scan, plan_scan
from sdtframe.optimise.zoom import may_jump, zoom
from sdtframe.risk.engine import Effort, Estimate
from sdtframe.risk.function import Goal, RiskFunction
from sdtframe.states import resolution
from sdtframe.states.grid import Grid
from sdtframe.states.space import Space

# Of estimated work on each rule: where the sample needs a fine scan, and in any case.
_SCAN_SECONDS, _NOISY_SCAN_SECONDS = (3.0, 0.03), (0.1, 0.01)
_WHOLE_TABLE_SECONDS, _ZOOM_SECONDS = 4.0, 0.5
_CELLS_AT_ONCE = 2**21
_REFEREE = 16  # added to the stream of a climb
_NOISY_STARTS, _NOISY_CLIMB_SECONDS = 3, 5.0


@dataclass
class Peaks:
    """The best states found for a goal, the highest first. Values are signed so that higher is better."""

    points: Array
    value: Array
    se: Array
    lower: float = -math.inf  # true bounds on the highest value
    upper: float = math.inf

    @property
    def bound(self) -> Bound:
        """Of an exact goal."""
        return Bound.between(float(self.value[0]), self.lower, self.upper, self.points[0])

    @property
    def certified(self) -> bool:
        return bool(closed(self.lower, self.upper))

    def led_by(self, point: Array, value: float) -> Peaks:
        """With a higher state, whose value is exact."""
        points, values = np.vstack([point, self.points]), np.append(value, self.value)
        return dataclasses.replace(self, points=points, value=values, se=np.append(0, self.se))


@dataclass(frozen=True)
class _Budget:
    affordable: float  # sampling distributions to scan if need be
    plentiful: float  # and in any case
    scan_draws: int  # 0 for exact rules
    climb_draws: int
    level: float | None
    rounds: int = 80  # of climbing
    noisy_starts: int = 0
    polish_draws: int = 0  # for a second climb from the best states, if that is affordable
    referee_draws: int = 0  # for checking each step of both climbs


def affordable_draws(
    risk: RiskFunction, rules: Sequence[Rule], effort: Effort, seconds: float, least: float, most: float
) -> int:
    """The draws, as a power of two times the run's, that cost about `seconds` in one state."""
    cost = sum(risk.seconds(rule, effort) for rule in rules if not risk.is_exact(rule))
    factor = 2.0 ** math.floor(math.log2(seconds / cost)) if cost else 1
    return max(min(effort.draws, 100), int(effort.draws * min(most, max(least, factor))))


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

    def scan_for(self, goal: Goal, effort: Effort) -> Scan:
        """The scan from which `search` starts."""
        budget = self._budget(goal, effort)
        return self._plan(budget.affordable, budget.plentiful)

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
        # Sorted by content, so that the order of the predictors changes no digit.
        for index, goal in sorted(enumerate(goals), key=lambda item: item[1].rule.answer.key):
            plans.setdefault(self._budget(goal, effort), []).append(index)
        results: dict[int, Peaks] = {}
        for budget, indices in plans.items():
            scan, chosen = (
                self._plan(budget.affordable, budget.plentiful),
                [goals[index] for index in indices],
            )
            known = on_grid if on_grid and budget.level is None else {}
            scanning = dataclasses.replace(effort, draws=budget.scan_draws, rough=True)
            surfaces = self._surfaces(scan, chosen, scanning, known)
            most = min(48, 1000 // (1 + len(self.space.free)) ** 2, 8 + 4000 // len(chosen))
            most = budget.noisy_starts or max(6, most)
            scanned = [
                self._promising(scan, goal, *own, most, known)
                for goal, own in zip(chosen, surfaces, strict=True)
            ]
            climbing = dataclasses.replace(effort, draws=budget.climb_draws)
            rough = dataclasses.replace(
                budget, referee_draws=min(budget.referee_draws, 8 * budget.climb_draws)
            )
            found = self._climb(scan, chosen, scanned, climbing, rough)
            if budget.polish_draws:  # few draws cannot tell the way along a flat ridge
                polishing = dataclasses.replace(effort, draws=budget.polish_draws)
                leaders = [self._leaders(*own, known) for own in zip(chosen, found, strict=True)]
                found = self._climb(scan, chosen, leaders, polishing, budget)
            results.update(zip(indices, found, strict=True))
        return self._proved(goals, [results[index] for index in range(len(goals))], effort, gap)

    def _leaders(self, goal: Goal, peaks: Peaks, on_grid: dict[int, Estimate]) -> tuple[Array, Peaks]:
        """The best state, and the next if noise may have put it second; then all the others.

        A climb that ends in the corner where the grid is highest too leaves nothing to polish.
        """
        count = int((peaks.value[:2] + 2 * peaks.se[:2] >= peaks.value[:1]).sum())
        if count and all(id(rule) in on_grid for rule in goal.rules):
            space, values = self.space, goal.combine([on_grid[id(rule)] for rule in goal.rules])[0]
            top = self.grid.points[values.argmax()]
            cornered = ((top == space.lower) | (top == space.upper))[space.free].all()
            count = 0 if cornered and (top == peaks.points[0]).all() else count
        return peaks.points[:count], Peaks(peaks.points[count:], peaks.value[count:], peaks.se[count:])

    def _proved(self, goals: Sequence[Goal], peaks: list[Peaks], effort: Effort, gap: float) -> list[Peaks]:
        """With bounds, and with any higher state that the proof, or a closer look in its place, turned up."""
        risk, exhaustive = self.risk, effort.proof == "exhaustive"
        wanted = [
            k
            for k, goal in enumerate(goals)
            if len(peaks[k].points)
            and not any(risk.evaluator.has_failed(risk.integrand(rule)) for rule in goal.rules)
            and not any(rule.label in risk.unsettled for rule in goal.rules)
            and (exhaustive or risk.is_exact(*goal.rules))
            and (effort.proof != "none" or (len(self.space.free) and may_jump(risk, goal)))
        ]
        for group in groups(risk, [goals[k] for k in wanted]):
            indices = [wanted[k] for k in group]
            own = [goals[k] for k in indices]
            proofs = [Proof(float(peaks[k].value[0]), peaks[k].points[0]) for k in indices]
            try:
                proofs = prove(self.space, risk, own, effort, proofs, gap)
            except NoEnclosure as error:
                if exhaustive:
                    problem = f"the maximum for '{own[0].rule.label}' cannot be proved: {error}"
                    raise (error.span or own[0].rule.answer.span).error(
                        problem, "Run it without --prove."
                    ) from None
            higher: dict[_Budget, list[int]] = {}
            for k, proof in zip(indices, proofs, strict=True):
                value, point = self._zoomed(goals[k], proof, effort)
                peaks[k] = dataclasses.replace(peaks[k], lower=proof.lower, upper=proof.upper)
                if value > peaks[k].value[0]:
                    peaks[k] = peaks[k].led_by(point, value)
                    higher.setdefault(self._budget(goals[k], effort), []).append(k)
            for budget, own_indices in higher.items():
                scan, exact = (
                    self._plan(budget.affordable, budget.plentiful),
                    dataclasses.replace(effort, draws=0),
                )
                starts = [(peaks[k].points[:1], peaks[k]) for k in own_indices]
                tops = self._climb(scan, [goals[k] for k in own_indices], starts, exact, budget)
                for k, top in zip(own_indices, tops, strict=True):
                    if top.value[0] > peaks[k].value[0]:
                        peaks[k].points[0], peaks[k].value[0] = top.points[0], top.value[0]
        return peaks

    def _zoomed(self, goal: Goal, proof: Proof, effort: Effort) -> tuple[float, Array]:
        """The proof's best value and state, after a closer look if it did not close and the goal may jump."""
        risk, value, point = self.risk, proof.value, proof.point
        if closed(proof.lower, proof.upper) or not (
            np.isfinite(value) and len(self.space.free) and may_jump(risk, goal)
        ):
            return value, point
        each = sum(risk.seconds(rule, effort) for rule in goal.rules) * goal.passes

        def values(points: Array) -> Array:
            return risk.values([goal], np.zeros(len(points), int), points, effort)[0]

        return zoom(self.space, values, value, point, _ZOOM_SECONDS / each)

    def _budget(self, goal: Goal, effort: Effort) -> _Budget:
        risk, level = self.risk, goal.objective.level
        scan_draws = climb_draws = 0
        if not risk.is_exact(*goal.rules):
            scan_draws = affordable_draws(risk, goal.rules, effort, 2e-4, 1 / 8, 1)
            climb_draws = affordable_draws(risk, goal.rules, effort, 5e-4, 1 / 4, 2)
        scanning = dataclasses.replace(effort, draws=scan_draws)
        each = np.mean([risk.seconds(rule, scanning) for rule in goal.rules]) * goal.passes
        seconds = _NOISY_SCAN_SECONDS if scan_draws else _SCAN_SECONDS
        # Rounded to powers of four, so that rules of about equal cost share a scan.
        affordable, plentiful = (4.0 ** min(10, round(math.log(allowed / each, 4))) for allowed in seconds)
        budget = _Budget(affordable, min(plentiful, 4.0**6), scan_draws, climb_draws, level)
        one, whole = risk.evaluator.spreading_seconds(risk.integrand(goal.rule))
        if whole > max(_WHOLE_TABLE_SECONDS, 3 * one * len(self.grid.points)):
            # A fine scan would tabulate every sample. This leaves the grid, and ladders to where decisions change.
            budget = dataclasses.replace(budget, affordable=1.0, plentiful=1.0)
        if not climb_draws:
            return budget
        # A noisy climb may cost a few seconds, or else twice what the grid did.
        states = (
            max(2 * len(self.grid.points) * effort.draws, _NOISY_CLIMB_SECONDS * scan_draws / each)
            / climb_draws
        )
        rounds = states / (_NOISY_STARTS * (2 * len(self.space.free) + 4))
        budget = dataclasses.replace(
            budget,
            rounds=int(2 ** np.clip(np.log2(rounds), 1, 4).round()),
            noisy_starts=_NOISY_STARTS * int(2 ** np.clip(np.log2(rounds / 256), 0, 2).round()),
        )
        referee = affordable_draws(risk, goal.rules, effort, 0.01, 0, 8)
        if len(self.space.free) < 2 or referee < 4 * climb_draws:
            return budget
        return dataclasses.replace(
            budget, polish_draws=4 * climb_draws * (rounds >= 32), referee_draws=referee
        )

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
        self, scan: Scan, goal: Goal, value: Array, se: Array, most: int, on_grid: dict[int, Estimate]
    ) -> tuple[Array, Peaks]:
        """States to climb from, and the scan's highest states."""
        value = np.where(goal.allows(scan.points), value, -np.inf)
        rows = scan.starts(self.space, value, most, 4 * se[value.argmax()])
        starts = scan.points[rows]
        if all(id(rule) in on_grid for rule in goal.rules):  # the user's grid may be the finer one
            own, errors = goal.combine([on_grid[id(rule)] for rule in goal.rules])
            own = np.where(goal.allows(self.grid.points), own - 2 * errors, -np.inf)
            if own.max() > value.max() + 1e-6 * abs(value.max()):
                starts = np.vstack([starts, self.grid.points[own.argmax()]])
        if not self.risk.is_exact(*goal.rules):  # noise may have ranked the true peak a little lower
            rows = np.concatenate([rows, np.argsort(-value)[:8]])
            rows = rows[value[rows] > -np.inf]
        return starts, Peaks(scan.points[rows], value[rows], se[rows])

    def _climb(
        self,
        scan: Scan,
        goals: Sequence[Goal],
        scanned: Sequence[tuple[Array, Peaks]],
        effort: Effort,
        budget: _Budget,
    ) -> list[Peaks]:
        space, noisy = self.space, bool(effort.draws)
        if scan.complete and not len(space.free):  # every state has been seen
            return [peaks for _, peaks in scanned]
        owner = np.repeat(np.arange(len(goals)), [len(starts) for starts, _ in scanned])
        points = np.vstack([starts for starts, _ in scanned])
        value, se, left = np.full(len(points), -np.inf), np.zeros(len(points)), np.ones(len(points), bool)

        values, referee = functools.partial(self.risk.values, goals, effort=effort), None
        if budget.referee_draws:
            other = dataclasses.replace(effort, draws=budget.referee_draws, stream=effort.stream + _REFEREE)
            referee = functools.partial(self.risk.values, goals, effort=other)
        for piece in [*space.pieces, ()]:
            if (rows := np.flatnonzero(left & space.within(piece, points))).size:
                found = climb(
                    space, piece, scan, values, owner[rows], points[rows], noisy, budget.rounds, referee
                )
                points[rows], value[rows], se[rows], left[rows] = found.points, found.value, found.se, False
        results = []
        for index, (_, earlier) in enumerate(scanned):
            rows = np.flatnonzero(owner == index)
            rows = rows[np.argsort(-value[rows], kind="stable")]
            parts = [
                (points[rows], value[rows], se[rows]),
                *[(earlier.points, earlier.value, earlier.se)] * noisy,
            ]
            states, own, errors = (np.concatenate(side) for side in zip(*parts, strict=True))
            first = distinct_rows(states)[0]
            results.append(Peaks(states[first], own[first], errors[first]))
        return results
