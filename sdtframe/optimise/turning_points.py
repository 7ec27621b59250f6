"""Where a simulated rule changes its ways, on a range too wide to scan at the sample's resolution.

A rule that treats some samples specially, such as those near 777, has a part that changes sign there. So one
sample's noise is carried along each axis, each change of sign is found by bisection, and the scan gains states at
shrinking distances from it.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable

import numpy as np

from sdtframe.numerics.arrays import Array, distinct_rows
from sdtframe.numerics.roots import bisect
from sdtframe.optimise.scan import Scan
from sdtframe.risk.function import Goal, RiskFunction
from sdtframe.risk.simulation.engine import SimulationEngine
from sdtframe.states import resolution
from sdtframe.states.space import Space

_COARSE = 4  # standard errors between a scan's states, past which a peak may leave no trace on it
_MOST_UNKNOWNS, _MOST_TURNS = 3, 48
_MOST_RUNGS = 26  # of a ladder: a third as often is about the last digits that states can be told apart by


def with_turning_points(
    scan: Scan, space: Space, risk: RiskFunction, goal: Goal, lengths: Array | None
) -> Scan:
    """`lengths` are those of `resolution.standard_errors`, where they are known."""
    if scan.complete or scan.axes is None or lengths is None or len(space.free) > _MOST_UNKNOWNS:
        return scan
    anchors, found = scan.points[np.linspace(0, scan.inside.sum() - 1, 3).astype(int)], [scan.points[:0]]
    plans = [risk.evaluator.plan(risk.integrand(rule)) for rule in goal.rules if not rule.intervals]
    for index, column in enumerate(space.free):
        # An axis that seems to have no length may move a sample of which nothing is known.
        total = lengths[index].sum() or (math.inf if not resolution.is_measurable(space) else 0)
        if total < _COARSE * len(scan.axes[column]):
            continue
        lines = np.repeat(anchors[:, None], len(places := np.unique(resolution.lines(space)[index])), 1)
        lines[..., column] = places
        lines = lines[distinct_rows(lines[:, 0])[0]]
        rungs = int(min(_MOST_RUNGS, np.log(total) / np.log(3) + 2))
        for plan in plans:
            if isinstance(engine := plan.engine, SimulationEngine):
                found.append(_ladders(space, lambda at: engine.signs(plan.integrand, at), lines, rungs))  # noqa: B023
    extra = np.vstack(found)
    extra = extra[distinct_rows(extra)[0]]
    if not len(extra := extra[space.contains(extra)]):
        return scan
    regimes = np.append(scan.regimes, space.problem.task.regime(extra))
    return dataclasses.replace(scan, points=np.vstack([scan.points, extra]), regimes=regimes)


def _ladders(space: Space, signs_at: Callable[[Array], Array], lines: Array, rungs: int) -> Array:
    """`lines` run line × place × coordinate."""
    flat = lines.reshape(-1, lines.shape[2])
    line = np.repeat(np.arange(len(lines)), lines.shape[1])[inside := space.contains(flat)]
    if not len(flat := flat[inside]):
        return flat
    signs = signs_at(flat)
    changes = (signs[1:] != signs[:-1]) & (line[1:] == line[:-1])[:, None]
    # A part that changes sign often only follows the noise.
    cell, part = np.nonzero(changes)
    chosen = np.argsort(changes.sum(0)[part], kind="stable")[:_MOST_TURNS]
    if not len(cell := cell[chosen]):
        return flat[:0]
    start, step, part = flat[cell], flat[cell + 1] - flat[cell], part[chosen]

    def unchanged(share: Array) -> Array:
        points = start + share[:, None] * step
        points = np.where(space.contains(points)[:, None], points, start)
        return signs_at(points)[np.arange(len(part)), part] == signs[cell, part]

    share = bisect(unchanged, np.ones(len(part)), np.zeros(len(part)), math.ceil(rungs * math.log2(3)))[1]
    first = distinct_rows(np.column_stack([cell, share]))[0]
    distances = 3.0 ** -np.arange(rungs)
    shares = share[first, None] + np.concatenate([distances, -distances])
    return (start[first, None] + shares[..., None] * step[first, None]).reshape(-1, flat.shape[1])
