"""Where a simulated model changes its ways too suddenly for a scan to see.

A rule that treats some samples specially, such as those near 777, has a part that changes sign there. So has a
formula for the sample's distribution that treats some states specially. One sample's noise is carried along each
axis, each change of sign is found by bisection, and the scan gains states at shrinking distances from it.
"""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable

import numpy as np

from sdtframe.graph.arithmetic import add_terms, function_of
from sdtframe.graph.node import Node, walk
from sdtframe.numerics.arrays import Array, distinct_rows
from sdtframe.numerics.roots import bisect
from sdtframe.optimise.scan import Scan
from sdtframe.risk.function import Goal, RiskFunction, state_values
from sdtframe.risk.simulation.engine import SimulationEngine
from sdtframe.states import resolution
from sdtframe.states.space import Space

_COARSE = 4  # standard errors between a scan's states, past which a peak may leave no trace on it
_MOST_UNKNOWNS, _MOST_TURNS, _MOST_ANCHORS = 3, 48, 6
_MOST_RUNGS = 26  # of a ladder, each a third of the last: finer states differ only in rounding


def with_turning_points(
    scan: Scan, space: Space, risk: RiskFunction, goal: Goal, lengths: Array | None
) -> Scan:
    """`lengths` are those of `resolution.standard_errors`, where they are known."""
    if scan.axes is None or lengths is None or len(space.free) > _MOST_UNKNOWNS:
        return scan
    anchors, found = scan.points[np.linspace(0, scan.inside.sum() - 1, 3).astype(int)], [scan.points[:0]]
    plans = [risk.evaluator.plan(risk.integrand(rule)) for rule in goal.rules if not rule.intervals]
    of_rules = [
        functools.partial(p.engine.signs, p.integrand)
        for p in plans
        if isinstance(p.engine, SimulationEngine)
    ]
    sums = _inner_sums(space)

    def of_laws(points: Array) -> Array:
        return np.nan_to_num(np.sign(np.hstack([state_values(node, points) for node in sums])))

    # Each axis is searched through the turning points of the others too, for what is special in several at once.
    axes = list(enumerate(space.free))
    for index, column in axes + axes[:-1]:
        readers = [(of_laws, _MOST_RUNGS // 2)] if any(column in node.coordinates for node in sums) else []
        # An axis that seems to have no length may move a sample of which nothing is known.
        total = lengths[index].sum() or (0 if resolution.is_measurable(space) else math.inf)
        if not scan.complete and total > _COARSE * len(scan.axes[column]):
            readers += [(signs, int(min(_MOST_RUNGS, math.log(total, 3) + 2))) for signs in of_rules]
        for signs, rungs in readers:
            lines = np.repeat(anchors[:, None], len(places := np.unique(resolution.lines(space)[index])), 1)
            lines[..., column] = places
            turns, ladders = _ladders(space, signs, lines[distinct_rows(lines[:, 0])[0]], rungs)
            turns = turns[distinct_rows(turns[:, [column]])[0]]
            anchors, found = np.vstack([anchors, turns[:_MOST_ANCHORS]]), [*found, ladders]
    extra = np.vstack(found)
    if not len(extra := extra[space.contains(extra)]):
        return scan
    extra = extra[distinct_rows(extra)[0]]
    regimes = np.append(scan.regimes, space.problem.task.regime(extra))
    return dataclasses.replace(scan, points=np.vstack([scan.points, extra]), regimes=regimes)


def _inner_sums(space: Space) -> list[Node]:
    """Sums of states and constants that the sample's distribution reads through some other function."""
    nodes = walk(space.problem.variables, through_variables=True)
    inner = (
        arg
        for node in nodes
        if node.kind == "number" and function_of(node) is not add_terms
        for arg in node.args
    )
    sums = (
        node
        for node in inner
        if function_of(node) is add_terms and node.roles == {"state"} and not node.draws
    )
    return [node for node in dict.fromkeys(sums) if node.rows is None]


def _ladders(
    space: Space, signs_at: Callable[[Array], Array], lines: Array, rungs: int
) -> tuple[Array, Array]:
    """The turning points, and the states around them. `lines` run line × place × coordinate."""
    flat = lines.reshape(-1, lines.shape[2])
    line = np.repeat(np.arange(len(lines)), lines.shape[1])[inside := space.contains(flat)]
    if not len(flat := flat[inside]):
        return flat, flat
    signs = signs_at(flat)
    changes = (signs[1:] != signs[:-1]) & (line[1:] == line[:-1])[:, None]
    # A part that changes sign often only follows the noise.
    cell, part = np.nonzero(changes)
    chosen = np.argsort(changes.sum(0)[part], kind="stable")[:_MOST_TURNS]
    if not len(cell := cell[chosen]):
        return flat[:0], flat[:0]
    start, step, part = flat[cell], flat[cell + 1] - flat[cell], part[chosen]

    def unchanged(share: Array) -> Array:
        points = start + share[:, None] * step
        points = np.where(space.contains(points)[:, None], points, start)
        return signs_at(points)[np.arange(len(part)), part] == signs[cell, part]

    share = bisect(unchanged, np.ones(len(part)), np.zeros(len(part)), math.ceil(rungs * math.log2(3)))[1]
    first = distinct_rows(np.column_stack([cell, share]))[0]
    distances = 3.0 ** -np.arange(rungs)
    shares = share[first, None] + np.concatenate([distances, -distances])
    ladders = start[first, None] + shares[..., None] * step[first, None]
    return (start + share[:, None] * step)[first], ladders.reshape(-1, flat.shape[1])
