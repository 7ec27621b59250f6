"""The rows of a user's simulator, as one draw whose elements are all their columns."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from sdtframe.errors import Span, describe
from sdtframe.graph.distributions import Family
from sdtframe.graph.frame import Frame, pick, widen
from sdtframe.graph.node import Node
from sdtframe.numerics.arrays import Array
from sdtframe.plugin.distribution import Distribution
from sdtframe.plugin.repeatable import Unrepeatable, repeatably
from sdtframe.plugin.simulator import Layout, Simulator


@dataclass(frozen=True, kw_only=True)
class _Use(Family):
    offer: Simulator
    layout: Layout

    @property
    def token(self) -> str:
        return repr((self.offer.name, self.parameters, self.layout))


class Simulated(Distribution):
    """Nothing is known of it, not even that its rows are independent, so it can only be drawn.

    One call makes all the rows of a sample, or all the members that it predicts. The first number of their
    noise seeds that call, so states share their random numbers, and no batching changes a sample.
    """

    name = "simulator"
    multivariate = True
    noise = "uniform"

    def __init__(self, node: Node, values: list[Any]) -> None:
        self.node, self.values = node, values

    def transform(self, noise: Array) -> Array:
        node = self.node
        rows = noise.shape[-2]  # or members, where the block has no rows
        seeds = noise[..., 0, 0] if node.rows else noise[..., :1, 0]
        varying = {k: value for k, value in enumerate(self.values) if not node.args[k].is_constant}
        batch = np.broadcast_shapes(
            seeds.shape, *(value.shape[: value.ndim - node.args[k].core] for k, value in varying.items())
        )
        offer, first = node.detail.offer, (0,) * len(batch)

        def generator(index: tuple[int, ...]) -> np.random.Generator:
            return np.random.default_rng(math.floor(pick(seeds, index, 0).item() * 2**63))

        def one(index: tuple[int, ...]) -> Array:
            given = {
                name: pick(varying[k], index, arg.core).copy()[()] if k in varying else arg.value
                for k, (name, arg) in enumerate(zip(node.detail.parameters, node.args, strict=True))
            }
            return offer.rows(generator(index), rows, given, node.detail.layout)

        def every() -> Array:
            return np.reshape(list(map(one, np.ndindex(batch))), (*batch, rows, node.size))

        if not rows:
            return np.zeros((*batch, 0, node.size))
        try:
            result = repeatably(
                offer.function, every, lambda: generator(first).spawn(1)[0], lambda: one(first)
            )
        except Unrepeatable as fault:
            raise node.span.error(f"{offer.name} {fault}", "Draw from its first argument, 'rng'.") from None
        except Exception as error:
            raise node.span.error(f"{offer.name} failed: {describe(error)}") from error
        return result if node.rows else result[..., 0, :, :]


def _simulated(frame: Frame, node: Node) -> Distribution:
    return Simulated(
        node, [None if arg.is_constant else widen(frame.filled(arg), arg.shape) for arg in node.args]
    )


def simulated(offer: Simulator, args: dict[str, Node], layout: Layout, span: Span) -> Node:
    detail = _Use(Simulated, tuple(args), offer=offer, layout=layout)
    shape = (sum(size for _, size in layout),)
    return Node(_simulated, tuple(args.values()), span, detail, shape, kind="distribution")
