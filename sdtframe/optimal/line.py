"""The one continuous draw of a sample, cut into bins whose probabilities come from its distribution."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from sdtframe.graph import enumeration
from sdtframe.graph.distributions import kind_of
from sdtframe.graph.frame import Frame
from sdtframe.graph.node import Node, draws_of, leaves_of, walk
from sdtframe.graph.variables import checked_distribution
from sdtframe.numerics.arrays import Array, numeric

_SCORES = np.linspace(-6.5, 6.5, 53)  # beyond these, a difference of two probabilities near 1 is noise
_ADVICE = "The best possible rule needs rows that take finitely many values, or one continuous draw, such as a mean."


class Line:
    """The seen `variable` is the `draw`, shifted and scaled by the state and by discrete variables."""

    def __init__(self, seen: Sequence[Node], read: Sequence[Node]) -> None:
        draws = [draw for draw in draws_of([*seen, *read]) if not enumeration.is_discrete(draw)]
        if (count := sum(int(np.prod(draw.full_shape)) for draw in draws)) != 1:
            raise draws[0].span.error(f"the sample holds {count:,} continuous numbers", _ADVICE)
        self.draw = draws[0]
        own = [v for v in seen if self.draw in v.draws and not _is_computed_from_seen(v)]
        if len(own) != 1 or own[0].shape or own[0].present is not None:
            raise self.draw.span.error(
                "this draw must be seen whole, as one number that is never missing", _ADVICE
            )
        self.variable = own[0]
        if not (kind_of(self.draw).offers("cdf") and kind_of(self.draw).integrable()):
            raise self.draw.span.error(
                "the best possible rule needs the cdf and quantile of this distribution"
            )

    def discrete_beside(self, variables: Sequence[Node]) -> list[Node]:
        """The discrete variables that `variables` are, or that those on the line are made from."""
        found = [v for v in variables if self.draw not in v.draws]
        for variable in (v for v in variables if self.draw in v.draws):
            found += self.discrete_beside(leaves_of(variable.args, "visible", "hidden"))
        return list(dict.fromkeys(found))

    def _at(self, frame: Frame, value: Array | float) -> Array:
        value = np.asarray(value, float)
        value = value.reshape((1,) * self.draw.core) if not value.ndim else value
        return numeric(frame.child({self.draw: value})[self.variable])

    def _shift_and_scale(self, frame: Frame) -> tuple[Array, Array]:
        shift = self._at(frame, 0)
        scale = self._at(frame, 1) - shift
        straight = all(
            np.allclose(self._at(frame, x), shift + scale * x, rtol=1e-9)
            for x in (-310, -2.3, -0.4, 0.6, 3.7, 520)
        )
        if not straight or (scale == 0).any():
            raise self.variable.span.error(
                f"'{self.variable.detail.name}' must be a continuous draw, or one that is shifted and scaled",
                _ADVICE,
            )
        return shift, scale

    def _leading(self, values: Array, axes: int) -> Array:
        return values.reshape(-1, *(1,) * (axes + 2 + self.draw.core))

    def edges(self, frame: Frame, axes: int, bins: int) -> Array:
        """Dense where the states of `frame` put their draws, and varying smoothly in width."""
        from scipy.interpolate import PchipInterpolator

        shift, scale = self._shift_and_scale(frame)
        scores = self._leading(_SCORES, axes)
        pooled = shift + scale * checked_distribution(frame, self.draw).from_score(scores)
        pooled = np.unique(pooled[np.isfinite(pooled)])
        knots = np.unique(np.quantile(pooled, np.linspace(0, 1, 33)))
        if len(knots) < 3:
            raise self.draw.span.error("this draw takes only one value", "Write it with '='.")
        return np.unique(PchipInterpolator(np.linspace(0, 1, len(knots)), knots)(np.linspace(0, 1, bins + 1)))

    def probabilities(self, frame: Frame, axes: int, edges: Array) -> Array:
        """bin × samples… × state × 1, after `axes` other sample axes. An infinite edge takes in the tail."""
        shift, scale = self._shift_and_scale(frame)
        x = (self._leading(edges, axes) - shift) / scale
        below = checked_distribution(frame, self.draw).cdf(np.where(np.isinf(x), 0, x))
        mass = np.abs(np.diff(np.where(np.isinf(x), x > 0, below), axis=0))
        return mass[..., 0] if self.draw.core else mass

    def bound(self, frame: Frame, axes: int, values: Array) -> Frame:
        """The frame, with the variable at `values` along a new leading axis."""
        shift, scale = self._shift_and_scale(frame)
        x = self._leading(values, axes)
        return frame.child({self.variable: x, self.draw: (x - shift) / scale})


def _is_computed_from_seen(variable: Node) -> bool:
    definition = variable.args[0]
    return definition.roles <= {"visible"} and not any(node in node.draws for node in walk([definition]))
