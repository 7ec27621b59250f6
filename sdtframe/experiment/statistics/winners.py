"""The best of several independent continuous scores is one discrete draw, whose probabilities take one integral each.

Score j wins with probability E Π_{i≠j} P(score i < score j). Where scores can tie, P(<) gains a uniform share t of
P(=), which splits ties evenly; a score that does not vary leaves its own quantile's level free to serve as t.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from sdtframe.experiment.statistics.draws import draw_from, free_draws
from sdtframe.graph import actions, algebra, arithmetic
from sdtframe.graph.algebra import Forms
from sdtframe.graph.distributions import Family, kind_of
from sdtframe.graph.enumeration import integrals
from sdtframe.graph.frame import Frame
from sdtframe.graph.node import Node
from sdtframe.numerics.arrays import Array, numeric
from sdtframe.numerics.quadrature import normal_expectation
from sdtframe.numerics.rounding import difference
from sdtframe.plugin.distribution import Distribution
from sdtframe.plugin.operation import rules_of

Score = tuple[Distribution, Array, float]  # shift + slope × a draw


def _beaten(score: Score, value: Array, share: Array) -> Array:
    law, shift, slope = score
    atom, at = rules_of(type(law)).atom, difference(value, shift) / slope
    assert atom is not None
    return (
        law.cdf(at) - (1 - share) * atom(law, at) if slope > 0 else law.survival(at) + share * atom(law, at)
    )


class Winner(Distribution):
    """The position of the highest of independent scores."""

    name, requirement = "a score", "valid parameters"

    def __init__(self, scores: Sequence[Score]) -> None:
        self.scores = scores

    def valid(self) -> Any:
        return np.all(np.broadcast_arrays(*(law.valid() for law, _, _ in self.scores)), 0)

    def support_size(self) -> float:
        return len(self.scores)

    def _wins(self, own: Score) -> Array:
        from scipy.special import ndtr

        def given(level: Array) -> Array:
            law, shift, slope = own
            value, chance = shift + slope * law.from_score(level), np.ones(())
            for other in self.scores:
                chance = chance if other is own else chance * _beaten(other, value, ndtr(level))
            return np.nan_to_num(chance)

        return normal_expectation(given, tolerance=1e-9, panels=6)

    def support(self) -> tuple[Array, Array]:
        if "_table" not in vars(self):
            self._table = np.stack(np.broadcast_arrays(*map(self._wins, self.scores)), -1)
        return np.arange(float(len(self.scores))), self._table


@dataclasses.dataclass(frozen=True)
class _Slopes(Family):
    slopes: tuple[float, ...] = ()

    @property
    def token(self) -> str:
        return f"winner{self.slopes}"


def _winner(frame: Frame, node: Node) -> Winner:
    parts = zip(node.args[::2], node.args[1::2], node.detail.slopes, strict=True)
    return Winner([(frame[law], numeric(frame[shift]), slope) for law, shift, slope in parts])


def _as_one_draw(best: Node, free: list[Node]) -> tuple[Node, list[Node]] | None:
    forms = [Forms(lambda node: node.draws)[arg] for arg in best.args]
    if any(len(form.terms) != 1 for form in forms):
        return None
    draws = [draw for form in forms for draw in form.terms]
    slopes = tuple(own.constant or 0.0 for form in forms for own in form.terms.values())
    if len(set(draws).intersection(free)) < len(draws) or not all(slopes):
        return None
    if not all(rules_of(kind_of(draw)).atom and integrals([draw]) == 1 for draw in draws):
        return None
    args = tuple(
        arg for draw, form in zip(draws, forms, strict=True) for arg in (draw.args[0], form.offset.node)
    )
    law = Node(_winner, args, best.span, _Slopes(Winner, (), slopes), kind="distribution")
    winner, (positions, count) = draw_from(law, "the highest score", draws), best.detail
    shares = {
        position: arithmetic.compare("==", winner, arithmetic.constant(k, best.span), best.span)
        for k, position in enumerate(positions)
    }
    return actions.combine("mix", shares, count, best.span), draws


def decided(answer: Node, kept: frozenset[Node]) -> Node:
    for best in filter(actions.is_best, algebra.above_draws(answer)):
        if len(best.args) > 2 and (found := _as_one_draw(best, free_draws(answer, kept))):
            new = algebra.rewrite(answer, {best: found[0]}.get)
            if new.draws.isdisjoint(found[1]):  # nothing else reads the scores
                return new
    return answer
