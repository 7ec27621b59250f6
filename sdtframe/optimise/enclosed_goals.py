"""Goals as functions on boxes of states, with the constraints that bear on them."""

from __future__ import annotations

import functools
import math
from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from sdtframe.graph.boxes import Boxes, Remainder
from sdtframe.graph.enclosures import conjuncts, required_outcomes
from sdtframe.graph.frame import Frame, widen
from sdtframe.graph.node import Node
from sdtframe.graph.parts import Parts
from sdtframe.model.focus import squared
from sdtframe.model.separable.base import SeparatedGuess
from sdtframe.numerics.arrays import Array, product
from sdtframe.numerics.enclosure import Enclosure, NoEnclosure, Variables, above, within
from sdtframe.numerics.enclosure.piecewise import certain
from sdtframe.numerics.rounding import TOLERANCE
from sdtframe.optimise.zoom import may_jump
from sdtframe.risk.enclosure import row_moments
from sdtframe.risk.enclosure.base import EnclosedRisk
from sdtframe.risk.enclosure.choice import enclosed_risk
from sdtframe.risk.enclosure.samplewise import SamplewiseRisk
from sdtframe.risk.enclosure.tabulated import WORK_PER_SECOND
from sdtframe.risk.engine import Effort
from sdtframe.risk.function import Goal, RiskFunction
from sdtframe.risk.plan import Plan
from sdtframe.states.space import Space

_ORDERS = {0: 1, 1: 6, 2: 5, 3: 4, 4: 3}  # of the polynomials, by the number of their variables; then 2
_INTEGRAL_ORDERS = {1: 7, 2: 7, 3: 6, 4: 5, 5: 3}
_ORDER_AMONG_JUMPS = 3  # boxes that tell the samples' jumps apart are narrow anyway
_MOST_VARIABLES, _MOST_COMBINATIONS = 12, 100_000
_lower: Any = np.minimum  # which takes enclosures too


class EnclosedGoals:
    """One goal, or several that differ only in their tables or in the parameters of a formula. `points` holds a feasible state for each.

    Such parameters are further columns. So are those that a rival oracle tunes: against its lowest risk, the maximum is over them too.
    `plainly` forgoes the features that the planner found for a loss.
    """

    def __init__(
        self,
        space: Space,
        risk: RiskFunction,
        goals: Sequence[Goal],
        effort: Effort,
        points: Array,
        plainly: bool = False,
    ) -> None:
        self.space, self.risk, self.goals, self.effort, goal = space, risk, goals, effort, goals[0]
        self.mean = None if goal.rivals else goal.rule.centre  # if the goal is a variance
        tuned = [rule for rule in goal.rules if rule.is_oracle and rule.intervals and not self.mean]
        if tuned and (tuned != list(goal.rivals) or goal.sign < 0 or goal.rule in tuned or tuned[0].tuned_by):
            raise NoEnclosure(
                "an oracle's parameters are found by a search in each state", tuned[0].answer.span
            )
        if goal.objective.level is not None and (goal.rivals or goal.sign < 0):
            raise NoEnclosure("only the maximum of a quantile has an enclosure")
        self.tuned = tuned[0] if tuned else None
        rules = [[own.rule for own in goals], *([rival] for rival in goal.rivals if rival is not goal.rule)]
        integrands = [list(map(risk.integrand, own)) for own in rules]
        if self.mean:
            integrands = [[replace(self.mean, answer=squared(self.mean.answer))], [self.mean]]
        if len(goals) > 1 and (family := risk.in_one_formula(goal.rule)) and family.formula:
            self._plans, self._parameters = [[family.formula]], family.columns(rules[0])
        else:
            self._plans = [list(map(risk.evaluator.plan, own)) for own in integrands]
            self._parameters = np.zeros((len(goals), 0))
        self.is_separated = any(isinstance(plans[0].integrand.task, SeparatedGuess) for plans in self._plans)
        if plainly:
            self._plans = [list(map(_with_plain_loss, plans)) for plans in self._plans]
        read = {k for plans in self._plans for plan in plans for k in plan.integrand.coordinates}
        self.constraints, read = _linked(space, read | set(getattr(goal.objective.within, "coordinates", ())))
        ends = np.array([*(self.tuned.intervals.values() if self.tuned else ())]).reshape(-1, 2)
        low, high = np.append(space.lower, ends[:, 0]), np.append(space.upper, ends[:, 1])
        read |= set(range(len(space.lower), len(low)))
        varying = [k for k in range(len(low)) if k in read and k not in space.values and low[k] < high[k]]
        self.sums = {
            last: Remainder(unknown.region.fixed_sum, others, np.array([low[last], high[last]]))
            for unknown in space.regions
            for *others, last in [range(unknown.columns.start, unknown.columns.stop)]
            if unknown.region and unknown.region.fixed_sum is not None and last in varying
        }
        self.free = [k for k in varying if k not in self.sums]
        finite = [k for k in space.values if k in read]
        if (
            len(self.free) > _MOST_VARIABLES
            or math.prod(len(space.values[k]) for k in finite) > _MOST_COMBINATIONS
        ):
            raise NoEnclosure("the unknowns are too many to rule out a higher peak")
        # A box for each combination of the finite unknowns. What nothing reads stays as it is.
        values = product([space.values[k] for k in finite])
        start = self.extended(points[:1])
        lows, highs = (np.tile(start, (len(values), 1)) for _ in range(2))
        for own, end in ((lows, low), (highs, high)):
            own[:, varying], own[:, finite] = end[varying], values
        kept = space.satisfied(
            lows, [node for node in self.constraints if not node.coordinates & set(varying)]
        )
        self.whole = Parts.of(lows, highs, np.zeros(len(lows), int))[kept]
        seconds = sum(risk.seconds(rule, effort) for rule in goal.rules) * goal.passes
        answers = (plans[0].integrand.answer for plans in self._plans)
        self._work_on_rows = sum(row_moments.work_per_box(own, start) for own in answers)
        self.may_jump = may_jump(risk, goal)
        # Where nothing jumps, the polynomials tell which states are worth measuring.
        self.work_per_state = seconds * WORK_PER_SECOND if self.may_jump else math.inf
        self.required: dict[Hashable, int] = {}
        for node in self.constraints:
            self.required |= required_outcomes(node)

    def parts(self) -> Parts:
        parts = self.whole[np.tile(np.arange(len(self.whole)), len(self.goals))]
        parts.owner = np.repeat(np.arange(len(self.goals)), len(self.whole))
        for end in (parts.low, parts.high):
            end[:, end.shape[1] - self._parameters.shape[1] :] = self._parameters[parts.owner]
        return parts

    def extended(self, points: Array) -> Array:
        """With the further columns, from a state for each of the first goals."""
        if self.tuned:
            return self.risk.with_best_parameters(points, self.tuned)
        return np.hstack([points, self._parameters[: len(points)]])

    def _everywhere(self) -> Boxes:
        boxes = self.whole.boxes(Variables(len(self.free), 1), self.free)
        boxes.sums = self.sums
        return boxes

    @functools.cached_property
    def _binding(self) -> list[Node]:
        """The constraints that some state of the whole box may fail."""
        frame = Frame(self._everywhere())
        return [node for node in self.constraints if not certain(frame[node])[0].all()]

    @functools.cached_property
    def risks(self) -> list[EnclosedRisk]:
        risks = []
        for plans in self._plans:
            try:
                risks.append(enclosed_risk(plans, self._everywhere(), self.goals[0].objective.level))
            except NoEnclosure as error:
                error.span = error.span or plans[0].integrand.answer.span
                raise
        return risks

    @functools.cached_property
    def variables(self) -> Variables:
        integrals = max(own.integrals for own in self.risks)
        count = len(self.free) + integrals
        order = (_INTEGRAL_ORDERS if integrals else _ORDERS).get(count, 2)
        if not integrals and self.may_jump and all(isinstance(own, SamplewiseRisk) for own in self.risks):
            order = min(order, _ORDER_AMONG_JUMPS)
        variables = Variables(count, order)
        variables.meter.work += sum(own.setup for own in self.risks)
        return variables

    def work_per_box(self) -> float:
        return self._work_on_rows + sum(own.work_per_box(self.variables.terms) for own in self.risks)

    def enclose(self, boxes: Boxes, accuracy: Array) -> tuple[Enclosure, list[Any]]:
        boxes.sums = self.sums
        goal, frame, branches = self.goals[0], Frame(boxes), boxes.variables.branches
        conditions = [
            widen(frame[node], (len(boxes), 1, *node.shape)).reshape(len(boxes), -1) for node in self._binding
        ]
        if goal.cell is not None:
            events = widen(frame[goal.objective.within], (len(boxes), 1, *goal.objective.within.shape))
            conditions.append(1.0 * (events.reshape(len(boxes), -1) == np.array(goal.cell)))
        for unknown in self.space.regions:
            assert unknown.region is not None
            if set(columns := range(unknown.columns.start, unknown.columns.stop)) & set(self.free):
                margins = unknown.region.margins(boxes.take(columns, 1))
                if own := self.sums.get(columns[-1]):
                    outward = np.array([-1, 1]) / (abs(own.total) + np.ptp(own.ends))
                    margins = [*margins, (boxes.remainder(columns[-1])[:, None] - own.ends) * outward]
                for k, margin in enumerate(margins):
                    self.required[(unknown.name, k), 0] = -1
                    with branches.at((unknown.name, k)):
                        conditions.append(~above(margin, TOLERANCE).reshape(len(boxes), -1))
        return self.value(boxes, accuracy), conditions

    def value(self, boxes: Boxes, accuracy: Array) -> Enclosure:
        boxes.sums, goal, branches = self.sums, self.goals[0], boxes.variables.branches
        # The benchmark cancels from a difference, and may be known only from a search.
        measure = "risk" if goal.rivals else goal.objective.measure
        value, *rivals = (own(boxes, measure, accuracy / len(self.risks)) for own in self.risks)
        with branches.at("rivals"):
            if self.mean:
                value = within(value - rivals[0] ** 2, 0, np.inf)
            elif rivals:
                value = value - functools.reduce(_lower, rivals)
        if goal.rivals == (goal.rule,):
            value = boxes.enclose(np.zeros(()))
        return value if goal.sign > 0 else -value

    def values(self, owner: Array, points: Array) -> tuple[Array, Array]:
        for last, (total, others, _) in self.sums.items():
            points[:, last] = total - points[:, others].sum(1)
        points, values = self.space.retract(points[:, : len(self.space.lower)]), np.full(len(points), -np.inf)
        if (rows := np.flatnonzero(self.space.feasible(points))).size:
            values[rows] = self.risk.values(self.goals, owner[rows], points[rows], self.effort)[0]
        return values, points


def _with_plain_loss(plan: Plan) -> Plan:
    task = plan.integrand.task
    return (
        replace(plan, integrand=replace(plan.integrand, task=task.plain))
        if isinstance(task, SeparatedGuess)
        else plan
    )


def _linked(space: Space, read: set[int]) -> tuple[list[Node], set[int]]:
    """The constraints that bear on some coordinates, directly or through others, and all that they read."""
    conditions = [own for node in space.problem.constraints for own in conjuncts(node)]
    groups = [set(node.coordinates) for node in conditions]
    groups += [set(range(u.columns.start, u.columns.stop)) for u in space.regions]
    for _ in groups:
        read = read.union(*(group for group in groups if group & read))
    return [node for node in conditions if node.coordinates & read], read
