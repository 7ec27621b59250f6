"""Proves that a goal is nowhere higher than the best state found, or finds the state where it is."""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from sdtframe.graph.boxes import Boxes
from sdtframe.graph.enclosures import required_outcomes
from sdtframe.graph.frame import Frame, widen
from sdtframe.numerics.arrays import Array, product
from sdtframe.numerics.bound import PROVED_GAP, CrossedBounds
from sdtframe.numerics.enclosure import Enclosure, NoEnclosure, Variables, above
from sdtframe.numerics.rounding import TOLERANCE
from sdtframe.optimise.branch_and_bound import Parts, Search
from sdtframe.risk.enclosure.base import EnclosedRisk
from sdtframe.risk.enclosure.choice import enclosed_risk
from sdtframe.risk.engine import Effort
from sdtframe.risk.function import Goal, RiskFunction
from sdtframe.states.space import Space

_ROUNDING = 0.1 * PROVED_GAP  # allowed to a value that an engine computed
_MOST_DISAGREEMENT = 1e-5  # between an engine and an enclosure: quadrature accepts no worse
_ORDERS = {0: 1, 1: 6, 2: 5, 3: 4, 4: 3}  # of the polynomials, by the number of their variables; then 2
_INTEGRAL_ORDERS = {1: 8, 2: 7, 3: 6, 4: 4}
_MOST_VARIABLES, _MOST_COMBINATIONS = 12, 100_000
# The work that a proof may take by default, by the number of unknowns: beyond four, few would close.
_AFFORDABLE_WORK = dict.fromkeys(range(5), 3e8) | {5: 6e7, 6: 3e7}


class EnclosedGoal:
    """A goal over boxes. The parameters that a rival oracle tunes are further columns: against the lowest of
    its risks, the maximum is over them too."""

    def __init__(self, space: Space, risk: RiskFunction, goal: Goal, effort: Effort) -> None:
        self.space, self.risk, self.goal, self.effort = space, risk, goal, effort
        tuned = [rule for rule in goal.rules if rule.is_oracle and rule.intervals]
        if tuned and (tuned != list(goal.rivals) or goal.sign < 0 or goal.rule in tuned or tuned[0].tuned_by):
            raise NoEnclosure(
                "an oracle's parameters are found by a search in each state", tuned[0].answer.span
            )
        if goal.objective.level is not None and (goal.rivals or goal.sign < 0):
            raise NoEnclosure("only the maximum of a quantile has an enclosure")
        self.tuned = tuned[0] if tuned else None
        plans = [risk.evaluator.plan(risk.integrand(rule)) for rule in goal.rules]
        read = {k for plan in plans for k in plan.integrand.coordinates}
        self.constraints, read = _linked(space, read | set(getattr(goal.objective.within, "coordinates", ())))
        ends = np.array([*(self.tuned.intervals.values() if self.tuned else ())]).reshape(-1, 2)
        low, high = np.append(space.lower, ends[:, 0]), np.append(space.upper, ends[:, 1])
        finite = [k for k in space.values if k in read]
        self.free = [k for k in range(len(low)) if k not in space.values and low[k] < high[k]]
        self.free = [k for k in self.free if k in read or k >= len(space.lower)]
        if (
            len(self.free) > _MOST_VARIABLES
            or math.prod(len(space.values[k]) for k in finite) > _MOST_COMBINATIONS
        ):
            raise NoEnclosure("the unknowns are too many to rule out a higher peak")
        self.columns, self.ends, self.finite = [*self.free, *finite], (low, high), finite
        self._plans = plans

    def parts(self, point: Array) -> Parts:
        """A box for each combination of the finite unknowns. What nothing reads stays as at `point`."""
        values = product([self.space.values[k] for k in self.finite])
        low, high = (np.tile(self.extended(point), (len(values), 1)) for _ in range(2))
        for own, end in zip((low, high), self.ends, strict=True):
            own[:, self.free], own[:, self.finite] = end[self.free], values
        decided = [node for node in self.constraints if not node.coordinates & set(self.free)]
        kept = self.space.satisfied(low, decided)
        return Parts(low[kept], high[kept], np.zeros((kept.sum(), 0), np.int8), np.full(kept.sum(), np.inf))

    def extended(self, point: Array) -> Array:
        return self.risk.with_best_parameters(point[None], self.tuned)[0] if self.tuned else point

    def prepare(self, parts: Parts) -> Variables:
        whole = Boxes(Variables(len(self.free), 2), self.free, parts.low, parts.high)
        self.risks: list[EnclosedRisk] = []
        for plan in self._plans:
            try:
                self.risks.append(enclosed_risk(plan, whole, self.goal.objective.level))
            except NoEnclosure as error:
                error.span = error.span or plan.integrand.answer.span
                raise
        integrals = max(own.integrals for own in self.risks)
        count = len(self.free) + integrals
        return Variables(count, (_INTEGRAL_ORDERS if integrals else _ORDERS).get(count, 2))

    @property
    def work(self) -> float:
        return sum(own.work + own.setup for own in self.risks)

    def enclose(self, boxes: Boxes, accuracy: Array) -> tuple[Enclosure, list[Any]]:
        goal, frame = self.goal, Frame(boxes)
        conditions = [
            widen(frame[node], (len(boxes), 1, *node.shape)).reshape(len(boxes), -1)
            for node in self.constraints
        ]
        if goal.cell is not None:
            events = widen(frame[goal.objective.within], (len(boxes), 1, len(goal.cell)))
            conditions.append(1 - (events[:, 0] - np.array(goal.cell)) ** 2)
        for unknown in self.space.regions:
            assert unknown.region is not None
            if set(columns := range(unknown.columns.start, unknown.columns.stop)) & set(self.free):
                for k, margin in enumerate(unknown.region.margins(boxes.take(columns, 1))):
                    with boxes.variables.branches.at((unknown.name, k)):
                        conditions.append(~above(margin, TOLERANCE).reshape(len(boxes), -1))
        # The benchmark cancels from a difference, and may be known only from a search.
        measure = "risk" if goal.rivals else goal.objective.measure
        value, *rivals = (own(boxes, measure, accuracy / len(self.risks)) for own in self.risks)
        with boxes.variables.branches.at("rivals"):
            value = value - functools.reduce(np.minimum, rivals) if rivals else value
        return (value if goal.sign > 0 else -value), conditions

    def best_of(self, points: Array) -> tuple[float, Array]:
        space = self.space
        points = space.retract(points[:, : len(space.lower)])
        points = points[space.feasible(points)]
        if not len(points):
            return -math.inf, points
        values = self.risk.values([self.goal], np.zeros(len(points), int), points, self.effort)[0]
        return float(values.max()), points[values.argmax()]


def _linked(space: Space, read: set[int]) -> tuple[list[Any], set[int]]:
    """The constraints that bear on some coordinates, directly or through others, and all that they read."""
    groups = [set(node.coordinates) for node in space.problem.constraints]
    groups += [set(range(u.columns.start, u.columns.stop)) for u in space.regions]
    for _ in groups:
        read = read.union(*(group for group in groups if group & read))
    return [node for node in space.problem.constraints if node.coordinates & read], read


@dataclass
class Proof:
    """The bound on one goal's maximum, which `point` attains or approaches."""

    value: float
    point: Array
    lower: float = -math.inf
    upper: float = math.inf


def prove(
    space: Space, risk: RiskFunction, goal: Goal, effort: Effort, value: float, point: Array, gap: float
) -> Proof:
    """From the best state so far. Raises NoEnclosure if something in the model has no rule, or is too large."""
    enclosed = EnclosedGoal(space, risk, goal, effort)
    most = math.inf if effort.proof == "exhaustive" else _AFFORDABLE_WORK.get(len(enclosed.free), 0)
    if not most:
        raise NoEnclosure("the unknowns are too many")
    parts = enclosed.parts(point)
    variables = enclosed.prepare(parts)
    if not enclosed.work < most:
        raise NoEnclosure("its samples are too many to hold in one table", goal.rule.answer.span)
    required = {key: own for node in enclosed.constraints for key, own in required_outcomes(node).items()}
    required |= {((u.name, k), 0): -1 for u in space.regions for k in range(len(u.lower) + 2)}
    search = Search(enclosed, variables, enclosed.free, required, value, point, 0.4 * gap)
    sums = not any(own.integrals for own in enclosed.risks)
    if math.isinf(value):  # a sum is infinite only if one of its terms is
        return Proof(value, point, value if sums else -math.inf, value if value > 0 else math.inf)
    each = sum(own.work_per_box(variables.terms) for own in enclosed.risks)
    if not each + enclosed.work < most:
        raise NoEnclosure("its samples are too many", goal.rule.answer.span)
    upper = search.run(parts, each, most)
    value, point = search.value, search.point
    allowance = _ROUNDING * abs(value)
    if sums and goal.sign > 0 and value and upper >= value:
        return Proof(value, point, value - allowance, upper)
    # An engine's integral is only estimated, and a benchmark that was searched for may not be the best.
    own = enclosed.extended(point)[None]
    at_point = Parts(own, own, np.zeros((1, 0), np.int8), np.zeros(1))
    found = enclosed.enclose(search.boxes(at_point), np.full(1, allowance + 1e-300))[0]
    low, high = found.low.item(), found.high.item()
    if (
        not low - _MOST_DISAGREEMENT * abs(low) - 1e-13
        <= value
        <= high + _MOST_DISAGREEMENT * abs(high) + 1e-13
    ):
        raise CrossedBounds(
            f"{goal.rule.label} was computed as {value:.9g} where it lies from {low:.9g} to {high:.9g}"
        )
    return Proof(value, point, min(low, value), max(upper, value))
