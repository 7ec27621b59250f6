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
from sdtframe.graph import algebra, arithmetic, distributions, enumeration, logic, variables
from sdtframe.graph.frame import NO_STATE, Frame, widen
from sdtframe.graph.node import Draw, Node, coordinates_of, draws_of
from sdtframe.numerics.arrays import Array, numeric
from sdtframe.numerics.enclosure import NoEnclosure, ranges


def line_moments(function: Node, points: Any) -> Any:
    """moment × state × 1, in states or in boxes of them. States get a third entry: the size of the terms in the second.

    Raises NoEnclosure unless it is such a line, once the row's discrete draws are given.
    """
    discrete = list(filter(enumeration.is_discrete, draws_of([function])))
    if any(enumeration.integrals(list(draw.draws)) for draw in discrete):
        raise NoEnclosure("a discrete draw follows a continuous one")
    read = [node for node in algebra.above_draws(function) if node in discrete]  # not only by a distribution

    def given_discrete(frame: Frame) -> Any:
        if any(frame[draw].size > 1 for draw in discrete):
            raise NoEnclosure("its discrete draws have many values")
        line = _Line.of(function, tuple((draw, frame[draw].item()) for draw in read))
        if not frame.encloses:
            variables.checked_distribution(frame, line.draw, frame.possible)
        law = {name: _plain(own) for name, own in distributions.parameters(frame, line.draw.args[0]).items()}
        unit = pieces.unit_for(ranges(law["sd"])[1].max(keepdims=True))
        return _moments(*line.pieces(points, unit), sized=not frame.encloses, **law)

    return enumeration.expect_over(Frame(points), discrete, given_discrete)


def _plain(value: Any) -> Any:
    """An enclosure that does not vary, as a branch of an `if` may not, is quicker as an array."""
    low, high = ranges(value)
    return low if (low == high).all() else value


class _Line:
    """`function` is straight in `draw` between the zeros of the operations that are `turning`."""

    def __init__(self, function: Node, draw: Node, turning: list[Node]) -> None:
        self.function, self.draw, self.turning = function, draw, turning
        parts = (part for node in algebra.above_draws(function) if node != draw for part in node.parts)
        self.columns = coordinates_of(part for part in parts if not part.draws)
        self._in_every_state: dict[float, tuple[Array, Array]] = {}

    @staticmethod
    @functools.lru_cache(16)
    def of(function: Node, given: tuple[tuple[Node, float], ...]) -> _Line:
        values = dict(given)

        def settled(node: Node) -> Node | None:
            if arithmetic.function_of(node) is logic.select and node.args[0].is_constant and not node.core:
                return node.args[1 if node.args[0].value else 2]
            return arithmetic.constant(values[node], node.span) if node in values else None

        line = algebra.rewrite(function, settled)
        draws = [node for node in algebra.above_draws(line) if isinstance(node.detail, Draw)]
        if len(draws) == 1 and pieces.is_normal(draws[0]):
            found = pieces.forms([line], known := {draws[0]: Form.AFFINE})
            plain = not any(node.core or node.present or "new" in node.roles for node in (function, *found))
            alone = all(map(enumeration.is_discrete, draws[0].args[0].draws))
            if Form.OTHER not in found.values() and plain and alone:
                return _Line(line, draws[0], pieces.turning(found, known))
        raise NoEnclosure("it is no broken line in a normal draw")

    def pieces(self, points: Any, unit: float) -> tuple[Array, Array]:
        """The cuts; and the line and its square × the coefficients of 1, y and y² × piece. Each × state × 1."""
        if not self.columns:
            if unit not in self._in_every_state:
                self._in_every_state[unit] = self._pieces(NO_STATE, unit)
            return self._in_every_state[unit]
        if isinstance(points, np.ndarray):
            return self._pieces(points, unit)
        if not {*points.free, *points.sums}.isdisjoint(self.columns):
            raise NoEnclosure("its cuts move within a box")
        return self._pieces(points.low, unit)

    def _pieces(self, points: Array, unit: float) -> tuple[Array, Array]:
        def at(y: Array) -> Frame:
            return Frame(points, {self.draw: y.reshape(-1, len(points), 1)})

        cuts = np.zeros((1, len(points)))
        for node in self.turning:
            cuts = pieces.with_cuts_by_state(cuts, node, at, unit)
        inner = pieces.inner_points(cuts, unit)
        values = widen(numeric(at(inner)[self.function]), (2 * len(cuts) + 2, len(points), 1))
        values = values.reshape(inner.shape)
        slope = np.where(inner[1] > inner[0], (values[1] - values[0]) / (inner[1] - inner[0]), 0)
        offset = values[0] - slope * inner[0]
        powers = np.array([[offset, slope, 0 * slope], [offset**2, 2 * offset * slope, slope**2]])
        return cuts[..., None], powers[..., None]


def _moments(cuts: Array, powers: Array, mean: Any, sd: Any, sized: bool) -> Any:
    from scipy.special import ndtr

    z, square = (cuts - mean) / sd, mean * mean + sd * sd
    below, edge = ndtr(z), sd * np.exp(-0.5 * (z * z)) / math.sqrt(2 * math.pi)
    changes, last = -np.diff(powers, axis=2), powers[:, :, -1]
    total = changes[:, 0] * below + changes[:, 1] * (mean * below - edge)
    total = total + changes[:, 2] * (square * below - edge * (cuts + mean))
    both = np.sum(total, 1) + (last[:, 0] + last[:, 1] * mean + last[:, 2] * square)
    if not sized:
        return both
    sizes = powers[1, 0] + powers[1, 2] * square
    size = ((sizes[:-1] + sizes[1:]) * below).sum(0) + sizes[-1]
    return np.concatenate([both, size[None]])
