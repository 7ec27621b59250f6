"""Scores that are simulated together, and how values pass from sampling distributions to the states that share them."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sdtframe.engines.lattice import Factor
from sdtframe.engines.tiles import private_nodes
from sdtframe.graph.node import Node, draws_of
from sdtframe.model.tasks import Score
from sdtframe.numerics.arrays import Array
from sdtframe.numerics.caching import cached_property

NUMBERS_AT_ONCE = 2**17


@dataclass
class Group:
    """Scores that are wanted at the same states. `law` ascends, and indexes `laws`."""

    scores: Sequence[Score]
    factors: Sequence[Factor]  # the blocks that are drawn as counts
    laws: Array  # one state for each sampling distribution
    points: Array
    law: Array

    @cached_property
    def exports(self) -> list[list[Node]]:
        """For each score, the largest parts that depend on the sample alone."""
        return [list(dict.fromkeys(_exports([s.answer, *s.task.inputs], s))) for s in self.scores]

    @cached_property
    def draws(self) -> list[Node]:
        counted = {factor.block for factor in self.factors}
        every = draws_of(variable for score in self.scores for variable in score.variables)
        return [draw for draw in every if draw.detail.block not in counted]

    @cached_property
    def numbers(self) -> int:
        """In one sample."""
        return max([1, *(math.prod(d.full_shape) for d in self.draws), *(len(f.atoms) for f in self.factors)])

    @cached_property
    def coordinates(self) -> frozenset[int]:
        return frozenset().union(*(v.coordinates for score in self.scores for v in score.variables))

    @cached_property
    def private(self) -> list[list[str]]:
        return private_nodes(self.scores)

    @cached_property
    def states_at_once(self) -> list[float]:
        """For each score: states × draws whose losses are computed together."""

        def room(score: Score) -> float:
            members = 1 if score.task.population is None else score.task.population.members
            widest = max(1, *(math.prod(node.full_shape) for node in (score.answer, *score.task.inputs)))
            # A learner is fitted once for each run of states, so those are as long as memory allows.
            return NUMBERS_AT_ONCE * (32 if score.draws_members else 1) / (members * widest)

        return list(map(room, self.scores))

    def states_of(self, laws: Array) -> Array:
        chosen = np.zeros(len(self.laws), bool)
        chosen[laws] = True
        return chosen[self.law].nonzero()[0]


def _exports(nodes: Sequence[Node], score: Score) -> Iterator[Node]:
    state_free = {"visible", "hidden"} if score.draws_members else {"visible", "hidden", "new"}
    for node in nodes:
        if not node.roles & {"visible", "hidden"}:
            continue
        if node.kind in ("number", "action") and node.roles <= state_free:
            yield from (node,) if node.present is None else (node, node.present)
        else:
            yield from _exports(node.parts, score)


def by_state(value: Any, place: Array | slice | None, core: int) -> Any:
    """From one value a law to one a state; `place` gives each state's law, or is None if there is one."""
    if isinstance(value, tuple):  # the shares of actions
        return tuple(by_state(share, place, 0) for share in value)
    axis = value.ndim - core - 2
    return (
        value
        if place is None or axis < 0 or value.shape[axis] == 1
        else value[(slice(None),) * axis + (place,)]
    )


def joined(values: Sequence[Any], shapes: Sequence[tuple[int, ...]]) -> Any:
    """The values of several runs of laws, side by side."""
    if isinstance(values[0], tuple):
        return tuple(joined(shares, shapes) for shares in zip(*values, strict=True))
    # Draws run fastest in memory, since every later pass is along them.
    result = np.empty(
        (sum(shape[1] for shape in shapes), *shapes[0][2:], shapes[0][0]), np.result_type(*values)
    )
    result, start = np.moveaxis(result, -1, 0), 0
    for value, shape in zip(values, shapes, strict=True):
        result[:, start : start + shape[1]], start = value, start + shape[1]
    return result
