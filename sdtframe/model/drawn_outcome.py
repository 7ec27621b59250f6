"""An outcome whose distribution can only be sampled.

Each simulated sample gets draws of the outcome of its own, and their empirical distribution stands in for the
true one. So the noise that they add is part of the standard error.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from sdtframe.graph.distributions import kind_of
from sdtframe.graph.frame import Frame, Randomness
from sdtframe.graph.node import Node
from sdtframe.numerics.arrays import Array
from sdtframe.plugin.distribution import Distribution, Mixture

# For each sample, and at least for each of its members. More would lessen the noise and what is left of the bias.
_DRAWS, _MEMBER_DRAWS = 512, 64


def only_samples(node: Node) -> bool:
    """Whether a draw, or a distribution, offers nothing from which to work out an expectation."""
    if (kind := kind_of(node)) is Mixture:
        return any(map(only_samples, (node if node.kind == "distribution" else node.args[0]).args[1:]))
    return not (kind.integrable() or any(map(kind.offers, ("support", "expect", "mean"))))


def draws_for(members: int) -> int:
    return max(_MEMBER_DRAWS, _DRAWS // members)


class Empirical(Distribution):
    """Equal probability on each of `draws`, which run along the first axis."""

    def __init__(self, draws: Array) -> None:
        self.draws = draws

    def halves(self) -> list[Empirical]:
        return [Empirical(half) for half in np.array_split(self.draws, 2)]

    def expect(self, function: Callable[[Array], Any]) -> Array:
        return np.asarray(sum(1.0 * function(draw) for draw in self.draws) / len(self.draws))

    def mean(self) -> Array:
        return np.asarray(self.draws.mean(0))

    def var(self) -> Array:
        return np.asarray(self.draws.var(0))

    def cdf(self, x: Array) -> Array:
        return self.expect(lambda draw: draw <= x)

    def quantile(self, level: Array) -> Array:
        shape = np.broadcast_shapes(np.shape(level), self.draws.shape[1:])
        rank = np.clip(np.ceil(level * len(self.draws)) - 1, 0, len(self.draws) - 1).astype(int)
        ordered = np.broadcast_to(np.moveaxis(np.sort(self.draws, 0), 0, -1), (*shape, len(self.draws)))
        return np.take_along_axis(ordered, np.broadcast_to(rank, shape)[..., None], -1)[..., 0]


class _Repeated:
    """Draws anything on one more leading axis."""

    def __init__(self, source: Randomness, count: int, members: int) -> None:
        self.generator, self.batch_shape = source.generator, (count, *source.batch_shape[:-1], members)

    def draw(self, node: Node, distribution: Distribution, states: int) -> Array:
        shape = (*self.batch_shape[:-2], states, self.batch_shape[-1], *node.shape)
        name = f"{node.detail.block.name}: outcome {node.detail.name}"
        return np.asarray(distribution.sample(self.generator(name), shape))


def drawn_outcome(frame: Frame, outcome: Node, known: Mapping[Node, Any], members: int) -> Empirical:
    if frame.randomness is None:
        raise outcome.span.error(
            f"the distribution of '{outcome.detail.name}' can only be sampled, and this needs its exact expectations",
            "Give it support() or quantile().",
        )
    randomness = _Repeated(frame.randomness, draws_for(members), members)
    return Empirical(Frame(frame.points, known, None, randomness).filled(outcome))
