"""How expressions follow continuous numbers, read from their operations; and where they jump or bend."""

from __future__ import annotations

import contextlib
import enum
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from sdtframe.experiment.stages.panels import ROUNDING
from sdtframe.graph import actions, arithmetic, logic
from sdtframe.graph.boxes import Boxes
from sdtframe.graph.calls import Call, declared_steps
from sdtframe.graph.distributions import kind_of
from sdtframe.graph.frame import NO_STATE, Frame, widen
from sdtframe.graph.frontier import reached
from sdtframe.graph.linearity import affine_arguments
from sdtframe.graph.node import Draw, Node
from sdtframe.numerics.arrays import Array, numeric
from sdtframe.numerics.enclosure import Enclosure, NoEnclosure, Variables, ranges
from sdtframe.plugin.operation import rules_of

_SCAN, _SECTIONS, _ROUNDS = 4096, 64, 7  # of a margin that is not straight: 4096 × 64⁷ exhausts a float
_MOST_RANGES = 256  # that may hold a zero, at once
_THIRDS = np.array([1 / 3, 2 / 3])
_KINKED = (arithmetic.absolute, arithmetic.lowest, arithmetic.highest)


class Form(enum.IntEnum):
    FIXED = 0
    STEPS = 1  # constant between the places where a comparison changes
    AFFINE = 2
    BROKEN = 3  # affine between such places
    OTHER = 4


def is_normal(draw: Node) -> bool:
    return kind_of(draw).name == "normal"


def jumps(node: Node) -> bool:
    return arithmetic.is_comparison(node) or actions.is_best(node) or bool(declared_steps(node))


def _bends(node: Node) -> bool:
    if isinstance(node.detail, Call):
        return rules_of(node.detail.offer.function).broken_line
    return arithmetic.function_of(node) in _KINKED


def forms(targets: Sequence[Node], given: Mapping[Node, Form]) -> dict[Node, Form]:
    """Of every node behind `targets`, parts before the whole. A normal draw is affine in its own score."""
    found: dict[Node, Form] = {}
    for node in reached(targets, given.__contains__):
        found[node] = given[node] if node in given else _form(node, found)
    return found


def _form(node: Node, found: Mapping[Node, Form]) -> Form:
    own = [found[arg] for arg in node.args]
    highest, function = max(own, default=Form.FIXED), arithmetic.function_of(node)
    if isinstance(node.detail, Draw):
        named = dict(zip(node.args[0].detail.parameters, node.args[0].args, strict=False))
        straight = (
            is_normal(node) and found[named["mean"]] in (Form.FIXED, Form.AFFINE) and not found[named["sd"]]
        )
        return Form.AFFINE if straight and node.present is None else Form.OTHER
    if node.present is not None and (found[node.present] or highest):
        return Form.OTHER
    if highest <= Form.STEPS:
        return highest
    if steps := declared_steps(node):
        return (
            Form.STEPS if all(k in steps or form <= Form.STEPS for k, form in enumerate(own)) else Form.OTHER
        )
    if jumps(node):
        return Form.STEPS
    if _bends(node):
        return max(highest, Form.BROKEN)
    moving = [form > Form.STEPS for form in own]
    if function is logic.select and moving[0]:
        return Form.OTHER
    if not set(np.flatnonzero(moving)) <= set(affine_arguments(node, moving)):
        return Form.OTHER
    return max(highest, Form.BROKEN) if Form.STEPS in own else highest


def turning(found: Mapping[Node, Form], given: Mapping[Node, Form]) -> list[Node]:
    """The operations that jump or bend where a margin between their arguments is 0."""
    turns = (node for node in found if jumps(node) or _bends(node))
    return [node for node in turns if node not in given and any(found[arg] > Form.STEPS for arg in node.args)]


def is_straight(node: Node, found: Mapping[Node, Form]) -> bool:
    return all(found[arg] < Form.OTHER for arg in node.args)


def states_for(z: Any) -> Any:
    """What a frame needs that reads no state: for an enclosure of z, boxes, so that it runs the enclosure rules."""
    return Boxes(z.variables, [], NO_STATE, NO_STATE) if isinstance(z, Enclosure) else NO_STATE


def margins_at(frame: Frame, node: Node, count: int, read: Callable[[Any], Array] = np.asarray) -> Array:
    """(point and state) × margin."""
    if steps := declared_steps(node):
        gaps = [(numeric(frame[node.args[k]])[..., None] - own, own.shape) for k, own in steps.items()]
    else:
        values = [numeric(frame.lifted(arg, None, len(node.shape))) for arg in node.args]
        gaps = [(gap, node.shape) for gap in [a - b for a, b in itertools.combinations(values, 2)] or values]
    states = len(frame.points)
    return np.hstack(
        [widen(read(gap), (count, states, 1, *shape)).reshape(count * states, -1) for gap, shape in gaps]
    )


def unit_for(sizes: Array) -> float:
    """About the least of them, but coarse, so that like states share their cuts."""
    return 16.0 ** ((math.frexp(sizes.min())[1] + 1) // 4)


def inner_points(cuts: Array, unit: float) -> Array:
    """2 × piece [× state]: two points within each piece of the line. `unit` is about the size of what falls on it."""
    if not len(cuts):
        return np.array([[0.0], [unit]])
    first, last = cuts[0], cuts[-1]
    ends = np.array([first - 3 * (unit + abs(first)), *cuts, last + 3 * (unit + abs(last))])
    return ends[:-1] + np.multiply.outer(_THIRDS, ends[1:] - ends[:-1])


def with_cuts(
    cuts: Array, node: Node, at: Callable[[Any], Frame], scanned: Sequence[float] | None, unit: float
) -> Array:
    """Adds the zeros of a node's margins, which are affine between `cuts`, or else are looked for in `scanned`."""

    def margins(points: Array) -> Array:
        return margins_at(at(points.ravel()), node, points.size).reshape(*points.shape, -1)

    def may_vanish(low: Array, high: Array) -> Array:
        frame = at(Variables(1, 2).variable(0, low, high))
        return margins_at(frame, node, len(low), lambda gap: ~((ranges(gap)[0] > 0) | (ranges(gap)[1] < 0)))

    if scanned is None:
        return np.union1d(cuts, _solved(cuts, margins, unit))
    grid = np.union1d(cuts, _isolating(margins, may_vanish, scanned[0], scanned[-1], unit))
    return np.union1d(cuts, _searched(grid, margins, scanned))


def with_cuts_by_state(cuts: Array, node: Node, at: Callable[[Any], Frame], unit: float) -> Array:
    """The same for affine margins, with cut × state. A state that lacks a cut repeats another."""
    points = inner_points(cuts, unit)
    margins = margins_at(at(points), node, 2 * len(points[0])).reshape(*points.shape, -1)
    far = np.full_like(cuts[:1], np.inf)
    zeros, ends = _zeros(points, margins), np.vstack([-far, cuts, far])
    inside = (ends[:-1, :, None] < zeros) & (zeros < ends[1:, :, None])
    new = np.where(inside, zeros, cuts[0, :, None]).swapaxes(1, 2)[inside.any(1)]
    return np.sort(np.vstack([cuts, new]), 0)


def _zeros(points: Array, margins: Array) -> Array:
    """Of the straight lines through the margins at two points."""
    (first, second), (here, there) = points[..., None], margins
    return first + (second - first) * (here / (here - there))


def _isolating(
    margins: Callable[[Array], Array],
    may_vanish: Callable[[Array, Array], Array],
    first: float,
    last: float,
    unit: float,
) -> Array:
    """Points that part the zeros: a range is split for as long as the enclosure of a margin on it holds 0."""
    low, high, points = np.array([first]), np.array([last]), [np.zeros(0)]
    with contextlib.suppress(NoEnclosure):
        while 0 < len(low) <= _MOST_RANGES:
            points.append((edges := np.linspace(low, high, _SECTIONS + 1)).ravel())
            # Where a margin is 0 or undefined throughout, splitting would never end.
            signed = np.abs(margins(edges)) > 0
            low, high, signed = edges[:-1].ravel(), edges[1:].ravel(), signed[:-1] | signed[1:]
            kept = (may_vanish(low, high) & signed.reshape(len(low), -1)).any(1)
            kept &= high - low > _SECTIONS * ROUNDING * np.maximum(np.abs(low), unit)
            low, high = low[kept], high[kept]
    return np.concatenate(points)


def _solved(cuts: Array, margins: Callable[[Array], Array], unit: float) -> Array:
    points = inner_points(cuts, unit)
    here, _ = both = margins(points)
    zeros = _zeros(points, both)
    piece, column = np.nonzero(np.isfinite(zeros))
    zeros, start, here = zeros[piece, column], points[0, piece], here[piece, column]
    inside = np.searchsorted(cuts, zeros) == piece
    if (far := inside & (np.abs(zeros - start) > 100 * (points[1, piece] - start))).any():
        # A long step loses digits: take another.
        there = margins(zeros[far])[np.arange(far.sum()), column[far]]
        zeros[far] = start[far] + (zeros[far] - start[far]) * (here[far] / (here[far] - there))
    return zeros[inside]


def _searched(cuts: Array, margins: Callable[[Array], Array], scanned: Sequence[float]) -> Array:
    """Evenly over the range. If that holds a narrower one, also over this, and ever more sparsely away from it."""

    def signs(points: Array) -> Array:
        return np.nan_to_num(np.sign(margins(points)), nan=2)

    low, *inner, high = scanned
    grid = np.union1d(np.linspace(low, high, _SCAN + 1), cuts)
    if inner:
        shares, (first, last) = np.geomspace(1e-30, 1, _SCAN), inner
        ladders = (
            first + (low - first) * shares,
            np.linspace(first, last, _SCAN),
            last + (high - last) * shares,
        )
        grid = np.union1d(grid, np.concatenate(ladders))
    step, column = np.nonzero(np.diff(signs(grid), axis=0))
    left, right, rows = grid[step], grid[step + 1], np.arange(len(step))
    for _ in range(_ROUNDS * bool(len(step))):
        points = np.linspace(left, right, _SECTIONS + 1)
        own = signs(points)[:, rows, column]
        first = np.maximum((own != own[0]).argmax(0), 1)
        left, right = points[first - 1, rows], points[first, rows]
    return (left + right) / 2
