"""The first two moments of a broken line in a normal draw, as a clipped or winsorised row is, in closed form.

Below a cut c, with z = (c − μ) / σ, the draw has the partial moments Φ(z), μ Φ(z) − σ φ(z) and
(μ² + σ²) Φ(z) − σ φ(z) (c + μ). The line is its last piece, plus a change of line below each cut.
"""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from sdtframe.experiment.stages import pieces
from sdtframe.experiment.stages.pieces import Form
from sdtframe.graph import algebra, arithmetic, distributions, enumeration, logic
from sdtframe.graph.boxes import Boxes
from sdtframe.graph.frame import Frame, widen
from sdtframe.graph.frontier import Known
from sdtframe.graph.node import Draw, Node, draws_of
from sdtframe.numerics.arrays import Array, numeric
from sdtframe.numerics.enclosure import NoEnclosure, ranges


def line_moments(function: Node, boxes: Boxes) -> Any:
    """2 × box × 1. Raises NoEnclosure unless it is such a line, once the row's discrete draws are given."""
    discrete = list(filter(enumeration.is_discrete, draws_of([function])))

    def given_discrete(frame: Frame) -> Any:
        if any(frame[draw].size > 1 for draw in discrete):
            raise NoEnclosure("its discrete draws have many values")
        line, draw, turning = _line(function, tuple((draw, frame[draw].item()) for draw in discrete))
        law = {name: _plain(own) for name, own in distributions.parameters(frame, draw.args[0]).items()}
        unit = pieces.unit_for(ranges(law["sd"])[1].max(keepdims=True))
        return _moments(*_pieces(line, draw, turning, unit), **law)

    return enumeration.enclosed_sum(Frame(boxes), discrete, given_discrete)


def _plain(value: Any) -> Any:
    """An enclosure that does not vary, as a branch of an `if` may not, is quicker as an array."""
    low, high = ranges(value)
    return low if (low == high).all() else value


@functools.lru_cache(16)
def _line(function: Node, given: tuple[tuple[Node, float], ...]) -> tuple[Node, Node, tuple[Node, ...]]:
    """The function at those values, the one draw that it then reads, and the operations in which it turns."""
    values = dict(given)

    def settled(node: Node) -> Node | None:
        if arithmetic.function_of(node) is logic.select and node.args[0].is_constant and not node.core:
            return node.args[1 if node.args[0].value else 2]
        return arithmetic.constant(values[node], node.span) if node in values else None

    line = algebra.rewrite(function, settled)
    draws = [node for node in algebra.above_draws(line) if isinstance(node.detail, Draw)]
    if len(draws) == 1 and pieces.is_normal(draws[0]) and line in Known(draws):
        found = pieces.forms([line], known := {draws[0]: Form.AFFINE})
        if Form.OTHER not in found.values() and not any(
            node.core or node.present for node in (function, *found)
        ):
            return line, draws[0], tuple(pieces.turning(found, known))
    raise NoEnclosure("it is no broken line in a normal draw")


@functools.lru_cache(16)
def _pieces(function: Node, draw: Node, turning: tuple[Node, ...], unit: float) -> tuple[Array, Array]:
    """The cuts; and the line and its square × the coefficients of 1, y and y² × piece."""

    def at(y: Array) -> Frame:
        return Frame(bound={draw: y[:, None, None]})

    cuts = np.zeros(1)
    for node in turning:
        cuts = pieces.with_cuts(cuts, node, at, None, unit)
    points = pieces.inner_points(cuts, unit)
    values = widen(numeric(at(points.ravel())[function]), (points.size, 1, 1)).reshape(points.shape)
    slope = (values[1] - values[0]) / (points[1] - points[0])
    offset = values[0] - slope * points[0]
    powers = np.array([[offset, slope, 0 * slope], [offset**2, 2 * offset * slope, slope**2]])
    return cuts[:, None, None], powers[..., None, None]


def _moments(cuts: Array, powers: Array, mean: Any, sd: Any) -> Any:
    from scipy.special import ndtr

    z, square = (cuts - mean) / sd, mean * mean + sd * sd
    below, edge = ndtr(z), sd * np.exp(-0.5 * (z * z)) / math.sqrt(2 * math.pi)
    changes, last = -np.diff(powers, axis=2), powers[:, :, -1]
    total = changes[:, 0] * below + changes[:, 1] * (mean * below - edge)
    total = total + changes[:, 2] * (square * below - edge * (cuts + mean))
    return np.sum(total, 1) + (last[:, 0] + last[:, 1] * mean + last[:, 2] * square)
