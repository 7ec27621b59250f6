"""Runs a chain on given normal scores in place of random draws, so that its end can be followed as they move."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from sdtframe.errors import SdtError
from sdtframe.graph import arithmetic, enumeration, reductions, stages
from sdtframe.graph.calls import Call, picks
from sdtframe.graph.frame import Frame
from sdtframe.graph.linearity import affine_arguments
from sdtframe.graph.node import Node, draws_of
from sdtframe.numerics.arrays import Array
from sdtframe.plugin.distribution import Distribution
from sdtframe.plugin.operation import rules_of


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


def _sliding(node: Node, draws: Iterable[Node]) -> dict[Node, Sequence[Node]]:
    """The nodes on the way from continuous draws to `node`, past no comparison. Each has those that it is made of."""
    values: dict[Node, list[Node]] = {}
    for chain in filter(None, map(stages.chain_of, draws_of([node, *draws]))):
        for k, own in enumerate(chain.carried):
            values[own] = [chain.start[k], *(way.values[k] for way in chain.exits)]

    def parts(own: Node) -> Sequence[Node]:
        if (place := stages.place_in_end(own)) is not None:
            return own.args[0].args[0].detail.chain.carried[place : place + 1]
        jumps = arithmetic.is_comparison(own) or picks(own)
        return () if jumps or own in own.draws else values.get(own, own.args)

    every, waiting, users = {node: parts(node)}, [node], defaultdict(list)
    for own in waiting:
        for part in every[own]:
            users[part].append(own)
            if part not in every:
                every[part] = parts(part)
                waiting.append(part)
    found = {own: every[own] for own in every if own in own.draws and not enumeration.is_discrete(own)}
    for own in (waiting := list(found)):
        waiting += (fresh := [user for user in users[own] if user not in found])
        found |= {user: every[user] for user in fresh}
    return found


def slides(node: Node, draws: Iterable[Node] = ()) -> bool:
    """It may move by small steps with some draw, where a count or a comparison only jumps.

    For a node inside a stage, `draws` hold the end of its chain.
    """
    return node in _sliding(node, draws)


def sliding_draws(node: Node, draws: Iterable[Node] = ()) -> set[Node]:
    """Those with which it `slides`."""
    return {own for own in _sliding(node, draws) if own in own.draws}


def has_sharp_range(node: Node, draws: Iterable[Node] = ()) -> bool:
    """It slides, and interval arithmetic finds its true range.

    That is so for a weighted sum of the continuous draws, and for a formula that reads each of them once.
    """
    sliding = _sliding(node, draws)
    operations = [own for own, parts in sliding.items() if parts == own.args]

    def is_affine(own: Node) -> bool:
        moving = [arg in sliding for arg in own.args]
        return set(np.flatnonzero(moving)) <= set(affine_arguments(own, moving))

    curved = [own for own in operations if not is_affine(own)]
    read = [arg for own in operations for arg in own.args if arg in sliding]
    return node in sliding and (not curved or len(read) == len(set(read)) and all(map(_has_range, curved)))


def _has_range(node: Node) -> bool:
    """Its rule gives the range of its value from those of its arguments, as a variance's does not."""
    if isinstance(node.detail, Call):
        return [arg.kind for arg in node.args] == ["number"] and bool(
            rules_of(node.detail.offer.function).enclosure
        )
    return bool(arithmetic.function_of(node)) or reductions.method_of(node) not in (None, "var", "sd")
