"""Order statistics. The k-th smallest of n uniform numbers is beta(k, n − k + 1), and a quantile function keeps order.

They are drawn as normal scores, which keeps both tails accurate, and turned into rows by `from_score`.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from sdtframe.experiment.statistics.draws import drawn
from sdtframe.graph import algebra, arithmetic, distributions, variables
from sdtframe.graph.algebra import Expression, Law
from sdtframe.graph.frame import Frame
from sdtframe.graph.node import Node
from sdtframe.numerics.arrays import Array, numeric
from sdtframe.numerics.special import beta_logit
from sdtframe.plugin.distribution import Distribution
from sdtframe.plugin.operation import declare, rules_of

_SMALLEST_TAIL = 1e-305


def _score(lower: Array, upper: Array) -> Array:
    """The normal score with these two tails, from the smaller."""
    from scipy.special import ndtri

    return np.copysign(ndtri(np.maximum(np.minimum(lower, upper), _SMALLEST_TAIL)), lower - upper)


class OrderedScore(Distribution):
    """The `rank`-th smallest of `count` standard normal scores, given that all lie `above` a value."""

    name = "an order statistic"

    def __init__(self, rank: Array, count: Array, above: Array) -> None:
        self.rank, self.count, self.above = rank, count, above

    def from_score(self, score: Array) -> Array:
        from scipy.special import expit, log_ndtr, ndtr

        if self.count == 1 and np.all(self.above == -np.inf):
            return score + np.zeros(self.above.shape)
        if self.rank == 1:
            logs = log_ndtr(-score) / self.count
            share, rest = -np.expm1(logs), np.exp(logs)
        else:
            logit = beta_logit(self.rank, self.count - self.rank + 1, score)
            share, rest = expit(logit), expit(-logit)
        room = ndtr(-self.above)
        lower, upper = ndtr(self.above) + room * share, room * rest
        return _score(lower, upper)

    def _tail(self, x: Array, upper: bool) -> Array:
        from scipy.special import betainc, ndtr

        x, room, others = np.maximum(x, self.above), ndtr(-self.above), self.count - self.rank + 1
        if upper:
            return betainc(others, self.rank, np.minimum(ndtr(-x) / room, 1))
        passed = np.where(x < 0, ndtr(x) - ndtr(self.above), room - ndtr(-x))
        return betainc(self.rank, others, np.clip(passed / room, 0, 1))

    def cdf(self, x: Array) -> Array:
        return self._tail(x, upper=False)

    def survival(self, x: Array) -> Array:
        return self._tail(x, upper=True)


def _tails(y: Any, rank: Array, count: Array, above: Any) -> tuple[Any, Any]:
    """That k of n scores pass z has a probability of at most C(n, k) exp(−k z² / 2). Given that they pass a > 0, z² − a² counts."""

    def square(k: Array) -> Any:
        return 2 * (y + math.lgamma(count + 1) - math.lgamma(k + 1) - math.lgamma(count - k + 1)) / k

    return -np.sqrt(square(rank)), np.sqrt(square(count - rank + 1) + np.maximum(above, 0) ** 2)


declare(OrderedScore, atom=lambda law, x: np.zeros(()), tails=_tails)


def _score_at(frame: Frame, node: Node) -> Array:
    law, value = frame[node.args[0]], numeric(frame[node.args[1]])
    return _score(law.cdf(value), law.survival(value))


def crossing(node: Node, level: Expression) -> Expression | None:
    """If `node` is a continuous quantile at a score, the score at which it reaches `level`."""
    if distributions.summary_of(node) != "from_score" or node.core or level.node.core:
        return None
    law = node.args[0]
    if rules_of(distributions.kind_of(law)).atom is None or not law.draws.isdisjoint(node.args[1].draws):
        return None
    return algebra.of(arithmetic.fold(Node(_score_at, (law, level.node), node.span)))


class Ranks:
    """The order statistics of the rows of one draw. Given the first asked for, the rows on either side of it are
    independent draws from that part of the distribution."""

    MOST = 2

    def __init__(self, draw: Node, count: int) -> None:
        self.draw, self.count = draw, count
        self.scores: dict[int, Expression] = {}

    def _score(self, rank: int, count: int, above: Expression | float, label: int) -> Expression:
        name = f"the normal score of rank {label} in {self.draw.detail.name}"
        return drawn(Law(OrderedScore, {"rank": rank, "count": count, "above": above}), name, [self.draw])

    def value(self, rank: int) -> Expression | None:
        """`rank` counts from 1."""
        if rank not in self.scores:
            if len(self.scores) == self.MOST:
                return None
            first, score = next(iter(self.scores.items()), (0, None))
            if score is None and rank == self.count:  # the mirror image of the smallest, which is quicker
                self.scores[rank] = -self._score(1, self.count, -np.inf, rank)
            elif score is None or rank > first:
                above = -np.inf if score is None else score
                self.scores[rank] = self._score(rank - first, self.count - first, above, rank)
            else:
                self.scores[rank] = -self._score(first - rank, first - 1, -score, rank)
        law = variables.reshaped(self.draw.args[0], None, ())
        return algebra.of(distributions.summary("from_score", law, [self.scores[rank].node], law.span))
