"""A search that assumes nothing of the function, for a goal that may jump and cannot be proved.

Lines through the best state are scanned as densely as the budget allows, and then ever more closely around
their highest points.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from sdtframe.graph.actions import is_best
from sdtframe.graph.arithmetic import is_comparison
from sdtframe.graph.calls import Call
from sdtframe.graph.enumeration import is_discrete
from sdtframe.graph.node import draws_of, walk
from sdtframe.numerics.arrays import Array
from sdtframe.plugin.loss import PlainLoss
from sdtframe.plugin.operation import rules_of
from sdtframe.risk.function import Goal, RiskFunction
from sdtframe.states.space import Space

_FEWEST, _MOST = 257, 16_411  # points on a line; primes, so that they keep no step with a lattice of jumps
_PARTS, _LEVELS = 8, 12  # each level is so many times closer than the last


def may_jump(risk: RiskFunction, goal: Goal) -> bool:
    """False where the state acts through arithmetic alone, or is compared only with itself, as a climb follows."""
    quantile = goal.objective.level is not None  # jumps wherever the loss has gaps between its values
    for integrand in (risk.evaluator.plan(risk.typical(rule)).integrand for rule in goal.rules):
        discrete = any(map(is_discrete, draws_of(integrand.variables)))
        if quantile and discrete:
            return True
        roots = [integrand.answer, *integrand.task.inputs, *integrand.variables]
        for node in walk(roots, through_variables=True):
            moves = quantile or bool(node.roles & {"state", "placeholder"})
            if node.kind == "loss" and node.detail.kind is PlainLoss:
                return True
            if (
                moves
                and isinstance(node.detail, Call)
                and not rules_of(node.detail.offer.function).continuous
            ):
                return True
            if (
                moves
                and (discrete or quantile)
                and (is_comparison(node) or is_best(node))
                and node.roles != {"state"}
            ):
                return True
    return False


def zoom(
    space: Space, values: Callable[[Array], Array], value: float, point: Array, states: float
) -> tuple[float, Array]:
    """The highest value and its state, after about `states` more. `values` takes feasible states."""
    count = int(np.clip(states / 2 / len(space.free), _FEWEST, _MOST))
    for column in space.free:
        low, high = space.lower[column], space.upper[column]
        places, step, kept = np.linspace(low, high, count + 1), (high - low) / count, max(4, count // 40)
        for _ in range(_LEVELS):
            points = np.tile(point, (len(places), 1))
            points[:, column] = places
            if not len(points := points[space.contains(points)]):
                break
            found = values(points)
            if found.max() > value:
                value, point = float(found.max()), points[found.argmax()]
            beside = np.pad(found, 1, constant_values=-np.inf)
            peaks = np.flatnonzero((found >= beside[:-2]) & (found >= beside[2:]))
            centres = points[peaks[np.argsort(-found[peaks], kind="stable")[:kept]], column]
            places = np.unique(
                np.clip(centres[:, None] + step * np.linspace(-1, 1, 2 * _PARTS + 1), low, high)
            )
            step, kept = step / _PARTS, max(2, kept // 4)
    return value, point
