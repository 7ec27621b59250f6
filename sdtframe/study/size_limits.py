"""What a sample size must keep within: the target, and each constraint. Each is a maximum over states.

One state shows that a maximum is too high, and neighbouring sizes fail in much the same states. So a size is
tried first in those *witnesses*, and searched only if they do not rule it out.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from sdtframe.errors import ModelError, SdtError
from sdtframe.model.focus import focus
from sdtframe.model.model import Model
from sdtframe.model.problem import Problem, Rule
from sdtframe.numerics.arrays import Array, distinct_rows
from sdtframe.numerics.caching import cached_property
from sdtframe.optimise.search import Searcher
from sdtframe.optimise.zoom import may_jump
from sdtframe.plugin.offers import Objective
from sdtframe.risk.across_sizes import AcrossSizes, OpenSize
from sdtframe.risk.engine import Effort, Estimate
from sdtframe.risk.evaluator import Evaluator
from sdtframe.risk.function import Goal, RiskFunction
from sdtframe.runtime.jobs import Runner
from sdtframe.states.grid import starting_grid
from sdtframe.states.space import Space
from sdtframe.study.parts import plain

LONGEST_GAP = 200  # between two sizes that the model allows
_KEPT_PROBLEMS, _SIZES_AT_ONCE = 256, 1024
_WITNESSES, _NEIGHBOURS = 2, 2  # kept from each search; and the nearest searches whose witnesses a size meets
_SIZE = "the size"
_FEW_STATES = 16  # are all witnesses, and then no size needs a search
_RUNGS, _CLIMBS = 4.0 ** np.arange(-1, 3), 3  # steps from a witness, in ranges over √n; and rounds of them
_NEAR = 1e-8  # of a bound: a quick sum that comes so close leaves the matter to an engine
_PASS_SECONDS, _SEARCH_SECONDS, _SEARCHED_STATES = 5e-3, 0.06, 300  # for guessing work


class Sizes:
    """The sizes that make a model, with the other designs fixed."""

    def __init__(self, model: Model, over: str, design: dict[str, Any], start: int, up_to: int) -> None:
        self.model, self.over, self.design, self.start, self.up_to = model, over, design, start, up_to
        self.fault: ModelError | None = None
        self.opened: OpenSize | None = None
        self._problems: dict[int, Problem | None] = {}
        self._allows: dict[int, bool] = {}
        own = sorted(int(n) for n in model.designs[over] if start <= n <= up_to)
        self.smallest = next(
            self.allowed(range(start, max([start + LONGEST_GAP, *own[:1]]) + 1), gaps=False), None
        )
        if self.smallest is not None:
            with contextlib.suppress(SdtError):  # then each size is checked apart
                self.opened = OpenSize(model, design | {over: self.smallest}, over)

    def problem(self, n: int) -> Problem | None:
        if n not in self._problems:
            self._problems = dict(list(self._problems.items())[-_KEPT_PROBLEMS:])
            try:
                self._problems[n] = self.model.problem(self.design | {self.over: n})
            except ModelError as error:  # such as an odd n, where each arm has n / 2 rows
                self._problems[n], self.fault = None, error
        return self._problems[n]

    def allows(self, n: int) -> bool:
        if n not in self._allows and self.opened is not None:
            near = n - n % _SIZES_AT_ONCE + np.arange(_SIZES_AT_ONCE)
            self._allows = (
                dict(zip(near.tolist(), self.opened.allows(near).tolist(), strict=True)) | self._allows
            )
        elif n not in self._allows:
            self._allows[n] = self.problem(n) is not None
        return self._allows[n]

    def same_conditions(self) -> bool:
        """No constraint changes with the size."""
        parts = [s for s in self.model.statements if s.kind == "subject"]
        derived = {self.over}
        for statement in (s for s in self.model.statements if s.kind in ("const", "let")):
            if any(part.text in derived for part in statement.children[1].walk()):
                derived.add(statement.children[0].text)
        return not any(part.kind == "NAME" and part.text in derived for s in parts for part in s.walk())

    def allowed(self, candidates: Iterable[int], gaps: bool = True) -> Iterator[int]:
        """With `gaps`, it ends at a long run that is not allowed."""
        missed = 0
        for n in candidates:
            if not self.start <= n <= self.up_to or gaps and missed > LONGEST_GAP:
                return
            missed += 1
            if self.allows(n):
                missed = 0
                yield n

    def between(self, low: int, high: int, near: int) -> int | None:
        """A size above `low` and below `high`, close to `near`."""
        near = min(near, self.up_to)
        upwards, downwards = (
            self.allowed(range(near, high)),
            self.allowed(range(near - 1, low, -1), gaps=False),
        )
        return next((n for own in (upwards, downwards) for n in own if n > low), None)


class _NotSummed(Exception):
    """An engine must say why."""


class _BySize(RiskFunction):
    """Its rules are one predictor, each at the size in its parameters. Budgets are those of the `largest`."""

    def __init__(self, largest: RiskFunction, across: AcrossSizes, measure: str) -> None:
        super().__init__(largest.evaluator, largest.effort)
        self.across, self.wanted = across, measure

    def measure(
        self,
        points: Array,
        rules: Sequence[Rule],
        picks: Sequence[Array] | None,
        effort: Effort,
        levels: Any = None,
    ) -> list[Estimate]:
        picks = [np.arange(len(points))] * len(rules) if picks is None else picks
        counts = list(map(len, picks))
        sizes = np.repeat([rule.parameters[_SIZE] for rule in rules], counts)
        values = self.across.values(points[np.concatenate(picks)], sizes, self.wanted)
        if np.isnan(values).any():
            raise _NotSummed
        return list(map(Estimate.exact, np.split(np.column_stack([values, values]), np.cumsum(counts[:-1]))))


class Limit:
    """One maximum of one predictor, at any size. A minimum is negated, so that higher is always worse."""

    def __init__(
        self, sizes: Sizes, label: str, objective: Objective, method: str, effort: Effort, run: Runner
    ) -> None:
        self.sizes, self.label, self.objective = sizes, label, objective
        self.method, self.effort, self.run = method, effort, run
        self.sign = -1 if objective.summary == "min" else 1
        self.at_least: dict[int, float] = {}  # by size, from its witnesses
        self.maxima: dict[int, float] = {}  # by size, from a search
        self.witnesses: dict[int, Array] = {}  # by the size at which they were the worst
        self._tried: set[tuple[int, int]] = set()
        self._everywhere: dict[int, float] = {}  # by size, the maximum of the quick sums

    def _rule(self, problem: Problem) -> tuple[Problem, Rule]:
        where = self.objective.where
        problem = focus(problem, self.objective.measure, where)
        for rule in (rule for rule in problem.rules if rule.label == self.label):
            return problem, rule
        raise SdtError(
            f"{self.sizes.model.file}: the members of a family of predictors cannot vary with the design"
        )

    def _at(self, n: int) -> tuple[Space, RiskFunction, Goal]:
        if (whole := self.sizes.problem(n)) is None:
            raise self.sizes.fault or SdtError(f"the model does not allow {self.sizes.over} = {n}")
        problem, rule = self._rule(whole)
        risk = RiskFunction(Evaluator(problem, self.method, self.run), self.effort)
        return Space(problem), risk, Goal(rule, plain(self.objective))

    @cached_property
    def _across(self) -> AcrossSizes | None:
        if (
            (opened := self.sizes.opened) is None
            or self.method == "simulate"
            or self.objective.level is not None
        ):
            return None
        problem, rule = self._rule(opened.problem)
        across = AcrossSizes.of(opened, problem.integrand(rule))
        if across is None or (grid := starting_grid(self._space)) is None:
            return None
        try:
            with np.errstate(all="ignore"):
                across.values(grid.points[:1], np.full(2, self.sizes.smallest), "regret")
        except ModelError:  # a plugin may need the size as a plain number
            return None
        return across

    @cached_property
    def _space(self) -> Space:
        """Where the size is open, every size has the same."""
        assert self.sizes.opened is not None
        return Space(self._rule(self.sizes.opened.problem)[0])

    @cached_property
    def _all_states(self) -> Array | None:
        """If they are few, and the quick sums serve."""
        if self._across is None:
            return None
        space = self._space
        grid = None if len(space.free) or space.regions else starting_grid(space)
        few = grid is not None and grid.axes is not None and len(grid.points) <= _FEW_STATES
        return grid.points if grid is not None and few else None

    @property
    def needs_search(self) -> bool:
        return self._all_states is None

    @property
    def is_quick(self) -> bool:
        return self._across is not None

    def learn(self, n: int, states: Array) -> None:
        if self._across is not None:  # a supremum may have been approached at a state that does not count
            states = states[self._space.contains(states)]
        states = np.vstack([states, *self.witnesses.get(n, ())])
        self.witnesses[n] = states[distinct_rows(states.round(5))[0]][:_WITNESSES]

    def fails(self, n: int, bound: float) -> bool:
        return self.at_least.get(n, -math.inf) > bound + _NEAR * abs(bound) + 1e-12

    def passes(self, n: int, bound: float) -> bool:
        return self._everywhere.get(n, math.inf) < bound - _NEAR * abs(bound) - 1e-12

    def glance(self, sizes: Sequence[int], bound: float) -> None:
        """Tries `sizes`, which are neighbours, in the witnesses that they have not met."""
        if self._all_states is not None:
            if fresh := [n for n in sizes if n not in self._everywhere]:
                highest = np.max([self._quickly(state, fresh) for state in self._all_states], 0).tolist()
                self._everywhere.update(zip(fresh, highest, strict=True))
                self._note(fresh, highest)
            return
        middle = sizes[len(sizes) // 2] + 0.5
        for source in sorted(self.witnesses, key=lambda n: abs(math.log((n + 0.5) / middle)))[:_NEIGHBOURS]:
            fresh = [n for n in sizes if (n, source) not in self._tried and n not in self.maxima]
            for state in self.witnesses[source] if self._across is not None else ():
                if open_ := [n for n in fresh if not self.fails(n, bound)]:
                    self._note(open_, self._quickly(state, open_).tolist())
            for n in (n for n in fresh if self._across is None and not self.fails(n, bound)):
                self._note([n], [self._by_engine(n, self.witnesses[source]).max(initial=-math.inf)])
            self._tried.update((n, source) for n in fresh if not self.fails(n, bound))

    def _note(self, sizes: Sequence[int], values: Sequence[float]) -> None:
        for n, value in zip(sizes, values, strict=True):
            if value > self.at_least.get(n, -math.inf):
                self.at_least[n] = value

    def _quickly(self, state: Array, sizes: Sequence[int]) -> Array:
        assert self._across is not None
        with np.errstate(all="ignore"):
            return self.sign * self._across.values(
                state[None], np.array(sizes), plain(self.objective).measure
            )

    def _by_engine(self, n: int, states: Array) -> Array:
        space, risk, goal = self._at(n)
        values, inside = np.full(len(states), -math.inf), space.contains(states)
        if inside.any():
            value, se = risk.values([goal], np.zeros(inside.sum(), int), states[inside], self.effort)
            values[inside] = value - 4 * se
        return values

    def is_exact(self, n: int) -> bool:
        _, risk, goal = self._at(n)
        return risk.is_exact(goal.rule)

    def follow(self, n: int, bound: float) -> None:
        """Steps uphill from the nearest witness, since the worst state moves as the sample grows."""
        if not (
            known := [size for size, states in self.witnesses.items() if len(states)]
        ) or not self.is_exact(n):
            return
        space, source = self._at(n)[0], min(known, key=lambda size: abs(size - n))
        state = self.witnesses[source][0]
        axes = np.diag(space.upper - space.lower)[space.free] / math.sqrt(n + 1)
        steps = np.vstack([np.zeros_like(state), *(rung * axes for rung in (*_RUNGS, *-_RUNGS))])
        # Near an end of its range, a worst state keeps its expected count of rare rows.
        end = np.where(state - space.lower < space.upper - state, space.lower, space.upper)
        scaled = end + (state - end) * (source + 1) / (n + 1)
        if self._by_engine(n, scaled[None])[0] > self.at_least.get(n, -math.inf):
            state = scaled
        for _ in range(_CLIMBS):
            states = np.clip(state + steps, space.lower, space.upper)
            values = self._by_engine(n, states)
            self._note([n], [float(values.max())])
            state = states[best := values.argmax()]
            if not best or self.fails(n, bound):
                break
        if self.fails(n, bound):
            self.learn(n, state[None])

    def surely(self, n: int) -> float:
        """A true lower bound on the maximum, from the states that were tried."""
        value = self.at_least.get(n, -math.inf)
        return value - _NEAR * abs(value) if math.isfinite(value) and self.is_exact(n) else -math.inf

    def search(self, n: int) -> float | None:
        """None where only a whole run can tell."""
        if n not in self.maxima:
            space, risk, goal = self._at(n)
            if not risk.is_exact(goal.rule) or (grid := starting_grid(space)) is None:
                return None
            (peaks,) = Searcher(space, grid, risk).search([goal], self.effort)
            if risk.unsettled or not len(peaks.points):
                return None
            self.learn(n, peaks.points)
            self.maxima[n] = math.inf if risk.has_pole(goal, peaks.points[0]) else float(peaks.value[0])
            self._note([n], [self.maxima[n]])
        return self.maxima[n]

    def search_together(self, sizes: Sequence[int], bound: float) -> None:
        """One search for neighbouring sizes, where the quick sums make that cheaper than a search for each."""
        sizes = [n for n in sizes if not (n in self.maxima or n in self._everywhere or self.fails(n, bound))]
        if len(sizes) < 2 or self._across is None or (grid := starting_grid(self._space)) is None:
            return
        space, largest, goal = self._at(max(sizes))
        if not largest.is_exact(goal.rule) or may_jump(largest, goal):
            return
        searcher = Searcher(space, grid, _BySize(largest, self._across, goal.objective.measure))
        if self._across.seconds(searcher.overview(), max(sizes)) > _PASS_SECONDS:
            return
        goals = [replace(goal, rule=replace(goal.rule, parameters={_SIZE: n})) for n in sizes]
        with contextlib.suppress(_NotSummed):
            for n, peaks in zip(sizes, searcher.search(goals, self.effort), strict=True):
                if len(peaks.points):
                    self.learn(n, peaks.points)
                    self._everywhere[n] = float(peaks.value[0])
                    self._note([n], [self._everywhere[n]])

    def seconds(self, n: int) -> tuple[float, float]:
        """Guesses at the work of a glance at one size near `n`, and of a search."""
        _, risk, goal = self._at(n)
        integrand = risk.integrand(goal.rule)
        tables = risk.evaluator.table_seconds(integrand) + min(
            1, risk.evaluator.spreading_seconds(integrand)[1]
        )
        each = risk.seconds(goal.rule, self.effort)
        states = (
            self._all_states if self._all_states is not None else next(reversed(self.witnesses.values()), ())
        )
        glance = _NEIGHBOURS * (_PASS_SECONDS + tables + _WITNESSES * each)
        if self._across is not None:
            glance = _NEIGHBOURS * sum(self._across.seconds(state[None], n) for state in states)
        return glance, (_SEARCH_SECONDS + tables + _SEARCHED_STATES * each) * self.needs_search
