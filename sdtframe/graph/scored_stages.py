"""Runs a chain on given normal scores in place of random draws, so that its end can be followed as they move."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

import numpy as np

from sdtframe.errors import SdtError
from sdtframe.graph import arithmetic, enumeration, stages
from sdtframe.graph.frame import Frame
from sdtframe.graph.node import Node, draws_of
from sdtframe.numerics.arrays import Array
from sdtframe.plugin.distribution import Distribution


class _Scored(stages.Running):
    scores: Mapping[Node, Array]

    def draw(self, node: Node, distribution: Distribution, states: int) -> Array:
        own = np.take(self.scores[node], self.stage - 1, len(self.batch))
        return np.asarray(distribution.from_score(self.flat(own, node.shape)[self.rows]))


def end_at(frame: Frame, chain: stages.Chain, scores: Mapping[Node, Array], batch: tuple[int, ...]) -> Array:
    """The scores of each of its draws run batch × stage × elements. All is NaN if a stage is undefined on any."""
    running = _Scored(frame, chain, np.random.default_rng(0), batch)
    running.scores = scores
    try:
        return running.to_the_end()
    except SdtError:
        return np.full((*batch, chain.width), np.nan)


def slides(node: Node, draws: Iterable[Node] = ()) -> bool:
    """It may move by small steps with some draw, where a count or a comparison only jumps.

    For a node inside a stage, `draws` hold the end of its chain.
    """
    seen: set[Node] = set()
    values: dict[Node, list[Node]] = {}
    for chain in filter(None, map(stages.chain_of, draws_of([node, *draws]))):
        for k, own in enumerate(chain.carried):
            values[own] = [chain.start[k], *(way.values[k] for way in chain.exits)]

    def moves(own: Node) -> bool:
        if own in seen or arithmetic.is_comparison(own):
            return False
        seen.add(own)
        if (place := stages.place_in_end(own)) is not None:
            return any(map(moves, own.args[0].args[0].detail.chain.carried[place : place + 1]))
        if own in own.draws:
            return not enumeration.is_discrete(own)
        return any(map(moves, values.get(own, own.args)))

    return moves(node)
