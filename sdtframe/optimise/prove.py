"""Proves that goals are nowhere higher than the best states found, or finds the states where they are."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from sdtframe.graph.parts import Parts
from sdtframe.numerics.arrays import Array, chunks
from sdtframe.numerics.bound import PROVED_GAP, CrossedBounds
from sdtframe.numerics.enclosure import NoEnclosure
from sdtframe.numerics.rounding import TOLERANCE
from sdtframe.optimise.branch_and_bound import Search
from sdtframe.optimise.enclosed_goals import EnclosedGoals
from sdtframe.risk.enclosure.choice import company
from sdtframe.risk.engine import Effort
from sdtframe.risk.function import Goal, RiskFunction
from sdtframe.states.space import Space

_ROUNDING = 0.1 * PROVED_GAP  # allowed to a value that an engine computed
_MOST_DISAGREEMENT = 1e-5  # between an engine and an enclosure: quadrature accepts no worse
# The work that one proof may take by default, by the number of unknowns: beyond four, few would close.
_AFFORDABLE_WORK = dict.fromkeys(range(4), 3e8) | {4: 2e8, 5: 4e7, 6: 2e7}
_FOR_JUMPS = 2  # times as much, since a scan may well miss the highest tooth of a saw
_FOR_ZERO = 0.08  # times as much for a maximum of 0, which only a bound of exactly 0 can prove
_CELLS_TOGETHER = 2**21


@dataclass
class Proof:
    """What is known of one goal's maximum, which `point` attains or approaches."""

    value: float
    point: Array
    lower: float = -math.inf
    upper: float = math.inf
    work: float = 0.0  # that it took, with those of its group
    rise: float = math.inf  # about the most that a higher state could add


def groups(risk: RiskFunction, goals: Sequence[Goal]) -> list[list[int]]:
    """The positions of goals that can be proved together, in an order that their own does not change."""
    alike: dict[Hashable, tuple[float, list[int]]] = {}
    for index, goal in sorted(enumerate(goals), key=lambda item: item[1].rule.answer.key):
        found: tuple[Hashable, float] | None = None
        if not (goal.rivals or goal.rule.intervals) and goal.objective.level is None:
            family = risk.in_one_formula(goal.rule)
            found = (family, 1.0) if family else company(risk.evaluator.plan(risk.integrand(goal.rule)))
        key, cells = (index, 1) if found is None else ((found[0], goal.objective, goal.cell), found[1])
        alike.setdefault(key, (cells, []))[1].append(index)
    return [own[part] for cells, own in alike.values() for part in chunks(len(own), _CELLS_TOGETHER / cells)]


def is_sound(risk: RiskFunction, goal: Goal) -> bool:
    """No rule has failed, and every minimum and integral behind its values has converged."""
    return not any(
        risk.evaluator.has_failed(risk.integrand(rule)) or rule.label in risk.unsettled for rule in goal.rules
    )


def prove(
    space: Space,
    risk: RiskFunction,
    goals: Sequence[Goal],
    effort: Effort,
    found: Sequence[Proof],
    gap: float,
    improve: Callable[[list[Proof], Array], list[Proof]] = lambda proofs, closed: proofs,
    plainly: bool = False,
) -> list[Proof]:
    """For one of `groups`, from the best states so far. Raises NoEnclosure if something has no rule, or is too large.

    `improve` may look for higher states once the upper bounds are known. It is told which of them are close.
    """
    value, point = np.array([own.value for own in found]), np.array([own.point for own in found])
    enclosed, noise = (
        EnclosedGoals(space, risk, goals, effort, point, plainly),
        _noise(risk, goals[0], point[:1], effort),
    )
    most = _affordable(enclosed, bool((np.abs(value) <= noise).all()))
    # Regret against the best of all, itself included, is never below 0.
    floored = goals[0].objective.against == "best" and goals[0].sign > 0 and not goals[0].rule.is_oracle
    search = Search(enclosed, value, point, 0.4 * gap, 100 * noise + 1e-300, 0 if floored else -np.inf)
    parts = enclosed.parts()
    upper = search.run(parts[np.isfinite(value[parts.owner])], enclosed.work_per_box(), most)
    close = upper <= value + gap * np.abs(value)
    # Beside a jump, the highest states may lie in what was trimmed from a box.
    rises = (np.maximum(search.dropped, np.inf if enclosed.may_jump else search.settled) - value).tolist()
    best = [Proof(top, at, rise=rise) for top, at, rise in zip(value.tolist(), point, rises, strict=True)]
    for k, own in enumerate(improve(best, close)):
        value[k], point[k] = own.value, own.point
    # A climb may gain what is only the engine's own error. A higher bound is still a true one.
    upper = np.where(value - upper <= noise + _ROUNDING * np.abs(value), np.maximum(upper, value), upper)
    usable = np.isfinite(value) & [is_sound(risk, goal) for goal in goals]
    # An engine's integral is only estimated, and a benchmark that was searched for may not be the best.
    summed = not (any(own.integrates for own in enclosed.risks) or noise or goals[0].sign < 0) and value.all()
    least = _least(enclosed, search, noise, usable, bool(summed)) if usable.any() else value
    lower = np.where(usable, value * (1 - _ROUNDING * np.sign(value)) if summed else least, -np.inf)
    ends = zip(value.tolist(), point, lower.tolist(), np.where(usable, upper, np.inf).tolist(), strict=True)
    proofs = [Proof(*own, search.meter.work) for own in ends]
    # One series for a steep table may be too rough, where a sum over the samples is only slow.
    if effort.proof == "exhaustive" and enclosed.is_separated and not plainly:
        for k in np.flatnonzero(~close).tolist():
            with contextlib.suppress(NoEnclosure):
                (proofs[k],) = prove(space, risk, [goals[k]], effort, [proofs[k]], gap, plainly=True)
    return proofs


def _affordable(enclosed: EnclosedGoals, at_zero: bool) -> float:
    """The work that a proof may take. Raises NoEnclosure if that could not begin to do."""
    goals, count = enclosed.goals, len(enclosed.free)
    most = _AFFORDABLE_WORK.get(count, 0) * math.sqrt(len(goals))
    most *= _FOR_ZERO if at_zero else _FOR_JUMPS if enclosed.may_jump else 1
    most = math.inf if enclosed.effort.proof == "exhaustive" else most
    if not most:
        raise NoEnclosure("the unknowns are too many")
    meter = enclosed.variables.meter
    foreseen = sum(own.foreseen for own in enclosed.risks)
    if not (meter.work + foreseen < most and meter.work + 3 ** (1 + count) * enclosed.work_per_box() < most):
        raise NoEnclosure("it would take too long", goals[0].rule.answer.span)
    return most


def _noise(risk: RiskFunction, goal: Goal, point: Array, effort: Effort) -> float:
    """The error that a difference of two risks inherits from them."""
    if not goal.rivals or not risk.is_exact(*goal.rules):
        return 0.0
    (own,) = risk.at_level(point, [goal.rule], None, effort, None)
    return _ROUNDING * float(np.abs(own.value).max())


def _least(enclosed: EnclosedGoals, search: Search, noise: float, usable: Array, summed: bool) -> Array:
    """The least that each goal can be at its best state. An engine that disagrees there is an error.

    Where it missed a tail so heavy that the enclosure overflows, the value becomes infinite.
    """
    value, points = search.value, enclosed.extended(search.point)
    boxes = search.boxes(Parts.of(points, points, np.arange(len(points))))
    if summed:  # at a point, each term is its polynomial's constant
        boxes = boxes.in_terms_of(replace(boxes.variables, order=1))
    found = enclosed.value(boxes, _ROUNDING * search.size)
    distance = np.maximum(found.low - value, value - found.high) - found.model.error[-1]
    for k in np.flatnonzero(usable & (distance > _MOST_DISAGREEMENT * np.abs(value) + noise + 1e-13)):
        if found.high[k] < np.inf:
            raise CrossedBounds.of(value[k], found.low[k], found.high[k])
        value[k] = np.inf
    return np.fmin(found.low, value - TOLERANCE * np.abs(value))
