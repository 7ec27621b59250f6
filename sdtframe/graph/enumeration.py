"""Exact expectations over draws: sums over the discrete ones and integrals over the others."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from sdtframe.graph.boxes import is_enclosed
from sdtframe.graph.distributions import kind_of
from sdtframe.graph.frame import Frame, core_shape, widen
from sdtframe.graph.node import Node
from sdtframe.graph.variables import checked_distribution
from sdtframe.numerics.arrays import Array, product, weigh
from sdtframe.numerics.enclosure import NoEnclosure
from sdtframe.numerics.quadrature import normal_expectation
from sdtframe.numerics.sums import add_up

MOST_PATHS = 300_000
MOST_INTEGRALS = 2
_MOST_APART = 16  # values that a proof takes one at a time
# Marks what can occur but is too improbable for a float. It weighs nothing, but a failure there counts.
POSSIBLE = 1e-306


def is_discrete(draw: Node) -> bool:
    return kind_of(draw).offers("support")


def integrals(draws: Sequence[Node]) -> float:
    """How many nested integrals the draws need; infinite if one of them can only be sampled."""
    continuous = [draw for draw in draws if not is_discrete(draw)]
    if not all(kind_of(draw).integrable() for draw in continuous):
        return math.inf
    return sum(math.prod(draw.full_shape) for draw in continuous)


def branches(draws: Sequence[Node], reference: Array) -> float:
    """How many combinations of values the discrete draws have, or a guess where that varies with another draw."""

    def values(draw: Node) -> float:
        return 10 if draw.args[0].draws else Frame(reference)[draw.args[0]].support_size()

    logs = (math.prod(d.full_shape) * math.log(values(d)) for d in draws if is_discrete(d))
    return math.exp(min(700, sum(logs)))


def likelihood(frame: Frame, draw: Node, value: Array, possible: Array | bool = True) -> Array:
    """The density or probability of a whole value of a draw, given what it depends on."""
    distribution = checked_distribution(frame, draw, possible)
    own = core_shape(frame, draw)[: draw.core - distribution.multivariate]
    return widen(distribution.density(value), own).prod(tuple(range(-len(own), 0)))


def chance(frame: Frame, draw: Node, possible: Array | bool = True) -> Array:
    """The probability of the value that `frame` gives a discrete draw; at least POSSIBLE if that can occur."""
    weight = likelihood(frame, draw, frame[draw], possible)
    if not (weight < POSSIBLE).any():
        return weight
    distribution = frame[draw.args[0]]
    own = core_shape(frame, draw)[: draw.core - distribution.multivariate]
    occurs = widen(distribution.can_occur(frame[draw]), own).all(tuple(range(-len(own), 0)))
    return np.where(occurs, np.maximum(weight, POSSIBLE), weight)


def outcomes_of(frame: Frame, draw: Node, most: float) -> Array | None:
    """Every value of a discrete draw, one a row; None if there are more than `most`."""
    distribution, shape = frame[draw.args[0]], core_shape(frame, draw)
    if most < 1 or math.prod(shape) * math.log(max(1, distribution.support_size())) > math.log(most):
        return None
    if (values := distribution.support()[0]).ndim != 1:
        return None
    combinations = product([values] * math.prod(shape))
    return combinations.reshape(len(combinations), *shape)


def enclosed_sum(frame: Frame, draws: Sequence[Node], function: Callable[[Frame], Any]) -> Any:
    """E function(frame with `draws` bound) over boxes of states, for single draws with finitely many values."""
    if not draws:
        return function(frame)
    draw, *rest = draws
    if not is_discrete(draw) or math.prod(draw.full_shape) > 1:
        raise NoEnclosure("the sum or integral over this draw has no rule for ranges of states", draw.span)
    distribution: Any = frame[draw.args[0]]
    values = distribution.values() if is_enclosed(distribution) else distribution.support()[0]

    def term(position: Array) -> Any:
        own = frame.child({draw: values[position].reshape(position.shape + draw.full_shape)})
        return weigh(likelihood(own, draw, own[draw]), enclosed_sum(own, rest, function))

    return add_up(term, len(values), together=len(values) > _MOST_APART)


def expect_over(
    frame: Frame,
    draws: Sequence[Node],
    function: Callable[[Frame], Array],
    vector: bool = False,
    reach: float = 0.0,
) -> Array:
    """E function(frame with `draws` bound). With `vector`, the result has one axis after the member."""
    if frame.encloses:
        return enclosed_sum(frame, draws, function)
    nested = integrals(draws) > 1
    if nested and not vector:
        means = expect_over(frame, draws, lambda own: np.asarray(function(own))[..., None], True, reach)
        return means[..., 0]

    def over(
        frame: Frame, remaining: Sequence[Node], possible: Array | bool, outer: tuple[int, ...]
    ) -> Array:
        if not remaining:
            frame.possible = possible
            return function(frame)
        draw, *rest = remaining
        if is_discrete(draw):
            outcomes = outcomes_of(frame, draw, MOST_PATHS)
            if outcomes is None:
                raise draw.span.error("this draw has too many values to sum over")

            def term(position: Array) -> Array | None:
                own = frame.child(
                    {draw: outcomes[position[..., 0] if vector and position.ndim else position]}
                )
                weight = chance(own, draw, possible)
                if not weight.any():
                    return None
                inner = np.asarray(over(own, rest, possible & (weight > 0), outer))
                # The result must span every axis of the draws so far, or the next values would line up wrongly.
                weight = np.broadcast_to(weight, np.broadcast_shapes(weight.shape, np.shape(possible), outer))
                weight = weight[..., None] if vector else weight
                return weigh(np.where((weight > POSSIBLE) | ~np.isfinite(inner), weight, 0), inner)

            return add_up(term, len(outcomes), together=not integrals(rest))
        distribution = checked_distribution(frame, draw, possible)

        def with_scores(scores: list[Array]) -> Array:
            if len(scores) < math.prod(draw.full_shape):
                outermost = nested and not scores and integrals(remaining) > 1
                return normal_expectation(
                    lambda score: with_scores([*scores, score]),
                    vector=vector,
                    tolerance=1e-8 if outermost else 1e-9 if nested else 1e-10,
                    panels=8 if nested else 24,
                    reach=reach,
                    nested="outer" if outermost else "inner" if nested else None,
                )
            stacked = np.stack(np.broadcast_arrays(*scores), -1) if scores else np.zeros(0)
            value = distribution.from_score(stacked.reshape(stacked.shape[:-1] + draw.full_shape))
            # The result must span every axis of the draws so far, or the next scores would line up wrongly.
            batch = np.broadcast_shapes(value.shape[: value.ndim - draw.core], outer)
            result = np.asarray(over(frame.child({draw: value}), rest, possible, batch))
            batch += (1,) * vector
            return np.broadcast_to(result, np.broadcast_shapes(result.shape, batch))

        return with_scores([])

    return over(frame, draws, True, (1, 1))
