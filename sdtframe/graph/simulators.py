"""The rows of a user's simulator, as one draw whose elements are all their columns."""

from __future__ import annotations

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
        return repr((self.offer.name, self.parameters, self.layout, self.offer.batched))


class Simulated(Distribution):
    """Nothing is known of it, not even that its rows are independent, so it can only be drawn.

    One call makes all the rows of a sample, or all the members that it predicts. The first number of their
    noise seeds that call, so states share their random numbers, and no batching changes a sample. A batched
    simulator makes all the samples in one call, seeded by the first, unless its arguments differ between them.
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
        shared = all(
            value.ndim - node.args[k].core < len(batch) or len(value) == 1 for k, value in varying.items()
        )
        samples = batch[0] if offer.batched and shared else 1  # in a call
        shape = (samples, rows) if offer.batched else (rows,)
        seeds = np.broadcast_to((seeds * 2**63).astype(np.uint64), batch)

        def generator(index: tuple[int, ...]) -> np.random.Generator:
            return np.random.Generator(np.random.PCG64(seeds.item(index)))

        def one(index: tuple[int, ...]) -> Array:
            given = {
                name: pick(varying[k], index, arg.core).copy()[()] if k in varying else arg.value
                for k, (name, arg) in enumerate(zip(node.detail.parameters, node.args, strict=True))
            }
            return offer.rows(generator(index), shape, given, node.detail.layout)

        def every() -> Array:
            result = np.empty((*batch, rows, node.size))
            for index in np.ndindex(batch[0] // samples, *batch[1:]):
                result[(slice(index[0], index[0] + samples), *index[1:])] = one(index)
            return result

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
