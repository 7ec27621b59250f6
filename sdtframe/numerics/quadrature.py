"""Adaptive expectation over a standard normal score, for a whole array of integrands in step.

Each integrand keeps panels of its own, so a jump that sits elsewhere in every state costs no
more than one that does not. The rule is Clenshaw–Curtis: it includes the ends of a panel, so no
jump hides between the last node and the edge, as it can with Gauss rules.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Literal

import numpy as np

from sdtframe.numerics import thresholds
from sdtframe.numerics.arrays import Array, weigh

_DEGREE = 16
_ANGLES = np.pi * np.arange(_DEGREE, -1, -1) / _DEGREE
_NODES = (np.cos(_ANGLES) + 1) / 2
_TO_CHEBYSHEV = np.linalg.inv(np.cos(np.outer(_ANGLES, np.arange(_DEGREE + 1))))
_WEIGHTS = np.array([1 / (1 - k * k) if k % 2 == 0 else 0 for k in range(_DEGREE + 1)]) @ _TO_CHEBYSHEV
_RULES = np.vstack([_WEIGHTS, _TO_CHEBYSHEV[-3:]])

BODY = 8.0  # the scores within this are always covered
# Lopsided, so that no node falls on a round number where a rule may be undefined.
_BODY = (-8.03, 8.11)
_TAILS = (12.0, 18.0, 26.0, 37.0)
_FEW_THRESHOLDS = 3
_MOST_ROUNDS, _ROUNDS_IN_DOUBT = 80, 3
_WORST_ERROR = 1e-5
_INNER_SHARE = 1e-5  # of what an inner integral summed: times the outer one's tolerance, that is its rounding
_NEGLIGIBLE = 1e-200  # an integral this small may lie wholly in the last of the tails, and still be finite


class NotConverged(ArithmeticError):
    """The integral did not settle; `where` marks the integrands concerned."""

    def __init__(self, where: Array) -> None:
        super().__init__("an integral did not converge")
        self.where = where


_doubts = ContextVar[list[NotConverged] | None]("doubts", default=None)


@contextmanager
def doubting() -> Iterator[list[NotConverged]]:
    """Within it, an integral that does not converge gives what it has, and lists its error. Later ones are rough."""
    doubts: list[NotConverged] = []
    token = _doubts.set(doubts)
    try:
        yield doubts
    finally:
        _doubts.reset(token)


def normal_expectation(
    function: Callable[[Array], Any],
    *,
    vector: bool = False,
    tolerance: float = 1e-10,
    panels: int = 16,
    reach: float = 0.0,
    whole: Any = 0.0,
    nested: Literal["inner", "outer"] | None = None,
) -> Array:
    """E function(Z) for a standard normal Z; infinite where the tails do not die out.

    `function` broadcasts: it gets scores with one leading axis more than its own result has.
    With `vector`, the last axis of the result holds several integrands that share their scores.
    The scores within ±`reach` are covered even where the integrand seems to have died out before.
    If the result is one part of a `whole`, its error need only be small beside that.
    An inner integral may cancel to mere rounding. So it gives its `vector` and then the sizes of what was summed,
    and the outer one pursues no error that is rounding beside those.
    """

    def outputs(scores: Array) -> Array:
        result = np.asarray(function(scores), float)
        return result if vector else result[..., None]

    # This call's comparisons are seen by the integral around this one, to whose nodes they belong.
    shape = outputs(np.asarray(0.137)).shape
    far = np.minimum(_TAILS, reach) if reach > _BODY[1] else np.zeros(0)
    edges = np.unique([*-far, *np.linspace(*_BODY, panels + 1), *far])
    integral = _Panels(outputs, shape, edges, whole, nested == "outer")
    diverges = integral.extend_tails(tolerance)
    integral.refine(tolerance, ~diverges)
    integral.thresholds.report()
    total = integral.value.sum(0)
    unsettled = (integral.relative_error().sum(0) > _WORST_ERROR) & ~diverges
    if unsettled.any():
        error = NotConverged(unsettled.reshape(shape[:-1]))
        if (doubts := _doubts.get()) is None:
            raise error
        doubts.append(error)
    total = np.where(diverges[:, None], np.sign(total) * np.inf, total)[:, : integral.outputs]
    total = (np.hstack([total, integral.sizes]) if nested == "inner" else total).reshape(*shape[:-1], -1)
    return total if vector else total[..., 0]


def _normal(scores: Array) -> Array:
    return np.exp(-0.5 * scores * scores) / np.sqrt(2 * np.pi)


class _Panels:
    """Arrays run panel × integrand [× output]."""

    def __init__(
        self,
        function: Callable[[Array], Array],
        shape: tuple[int, ...],
        edges: Array,
        whole: Any,
        sized: bool,
    ) -> None:
        """If `sized`, the second half of the outputs are the sizes of the first."""
        self.outputs = shape[-1] // (1 + sized)
        self.function, self.shape, self.ends = function, shape, edges[[0, -1]]
        self.count = int(np.prod(shape[:-1]))
        self.least = (np.zeros(shape) + whole).reshape(self.count, -1)[:, : self.outputs] + _NEGLIGIBLE
        self.thresholds = thresholds.Thresholds(_NODES, shape[:-1])
        self.fields = self._measure(edges[:-1, None], edges[1:, None])

    @property
    def value(self) -> Array:
        return self.fields[4]

    @property
    def sizes(self) -> Array:
        """integrand × output."""
        return self._weighed(np.abs(self.value).sum(0))

    def _weighed(self, sizes: Array) -> Array:
        own, inner = sizes[:, : self.outputs], sizes[:, self.outputs :]
        return own + _INNER_SHARE * inner if inner.size else own

    def _density(self, scores: Array) -> tuple[Array, list[Array]]:
        """The integrands times the density, and the margins of their comparisons."""
        batch = self.shape[:-1] if scores.shape[1] > 1 else (1,) * (len(self.shape) - 1)
        with thresholds.watching() as margins:
            values = self.function(scores.reshape(len(scores), *batch))
        values = np.broadcast_to(values, (len(scores), *self.shape)).reshape(len(scores), self.count, -1)
        return weigh(_normal(scores)[..., None], values), margins

    def _measure(self, low: Array, high: Array) -> list[Array]:
        """Ends, two cuts, integral and error of each panel, and the probability of what its nodes may miss."""
        width = high - low
        scores = low + _NODES[:, None, None] * width
        values, margins = self._density(scores.reshape(-1, low.shape[1]))
        values = values.reshape(len(_NODES), len(low), self.count, -1)
        sums = (_RULES @ values.reshape(len(_NODES), -1)).reshape(-1, *values.shape[1:]) * width[..., None]
        low, high, width = (side + np.zeros(values.shape[1:3]) for side in (low, high, width))
        # Where one step between nodes carries most of the variation, cut out that step: it is a jump.
        steps = np.abs(np.diff(values[..., 0], axis=0))
        at, jump = steps.argmax(0), steps.max(0) > 0.5 * steps.sum(0)
        first, second = np.where(jump, _NODES[at], 1 / 3), np.where(jump, _NODES[at + 1], 2 / 3)
        unseen = np.zeros(at.shape)
        if (found := self.thresholds.brackets(margins, len(low))) is not None:
            cell, length = found.cell, width.flat[found.cell]
            chance = found.unseen * length * _normal(low.flat[cell] + length * found.low)
            unseen += np.bincount(cell, chance, at.size).reshape(at.shape)
            # Among many thresholds, thirds make more headway. Of a few, one that may hide most goes first.
            order = np.argsort(chance, kind="stable")
            order = order[np.bincount(cell)[cell[order]] <= _FEW_THRESHOLDS]
            first.flat[cell[order]], second.flat[cell[order]] = found.low[order], found.high[order]
        # A step at an end needs one cut, which leaves the other for what may lie just beside it.
        first, second = np.where(first == 0, [second, first + 0.2], [first, second])
        first, second = np.where(second == 1, [second - 0.2, first], [first, second])
        error = np.abs(sums[1:]).sum(0)
        return [low, high, low + first * width, low + second * width, sums[0], error, unseen]

    def _append(self, fields: list[Array]) -> None:
        self.fields = [np.concatenate(pair) for pair in zip(self.fields, fields, strict=True)]

    def relative_error(self) -> Array:
        ratio = self.fields[5][..., : self.outputs] / (self.sizes + self.least)
        return np.maximum(np.where(np.isfinite(ratio), ratio, 0).max(-1), self.fields[6])

    def extend_tails(self, tolerance: float) -> Array:
        """Widens the range while its ends matter, and tells where they still do at the widest."""
        ends = self.ends
        for reach in (*(own for own in _TAILS if own > ends[1]), None):
            at_ends = self._weighed(np.abs(self._density(ends[:, None])[0]).max(0))
            heavy = (at_ends > tolerance * self.sizes).any(-1)
            if reach is None or not heavy.any():
                break
            self._append(self._measure(np.array([[-reach], [ends[1]]]), np.array([[ends[0]], [reach]])))
            ends = np.array([-reach, reach])
        return np.asarray((at_ends > _WORST_ERROR * self.sizes + _NEGLIGIBLE).any(-1))

    def refine(self, tolerance: float, wanted: Array) -> None:
        history: list[Array] = []
        everyone = np.arange(self.count)
        for _ in range(_MOST_ROUNDS):
            if len(history) >= _ROUNDS_IN_DOUBT and _doubts.get():
                return
            error = self.relative_error()
            history.append(error.sum(0))
            open_ = wanted & (history[-1] > tolerance)
            if len(history) > 4:  # rounding noise in the integrand stops progress; accept what there is
                open_ &= (history[-1] < 0.5 * history[-5]) | (history[-1] > _WORST_ERROR / 10)
            if not open_.any() or len(error) > 3000:
                return
            floor = np.maximum(error.max(0) / 30, tolerance / len(error))
            splits = min(64, int((error >= floor)[:, open_].sum(0).max()))
            worst = np.argpartition(-error, splits - 1, axis=0)[:splits]
            low, high, first, second = (field[worst, everyone] for field in self.fields[:4])
            parts = self._measure(np.concatenate([low, first, second]), np.concatenate([first, second, high]))
            for field, part in zip(self.fields, parts, strict=True):
                field[worst, everyone] = part[:splits]
            self._append([part[splits:] for part in parts])
