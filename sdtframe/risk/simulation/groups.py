"""Scores that are simulated together, and how values pass from sampling distributions to the states that share them."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sdtframe.experiment.finite import Factor
from sdtframe.graph.node import Node, draws_of
from sdtframe.model.tasks import Integrand
from sdtframe.numerics.arrays import Array
from sdtframe.numerics.caching import cached_property
from sdtframe.risk.counts.tiles import private_nodes

NUMBERS_AT_ONCE = 2**17


@dataclass
class Group:
    """Scores that are wanted at the same states. `law` ascends, and indexes `laws`."""

    integrands: Sequence[Integrand]
    factors: Sequence[Factor]  # the blocks that are drawn as counts
    laws: Array  # one state for each sampling distribution
    points: Array
    law: Array

    @cached_property
    def exports(self) -> list[list[Node]]:
        """For each integrand, the largest parts that depend on the sample alone."""
        return [list(dict.fromkeys(_exports([s.answer, *s.task.inputs], s))) for s in self.integrands]

    @cached_property
    def draws(self) -> list[Node]:
        counted = {factor.block for factor in self.factors}
        every = draws_of(variable for integrand in self.integrands for variable in integrand.variables)
        return [draw for draw in every if draw.detail.block not in counted]

    @cached_property
    def numbers(self) -> int:
        """In one sample."""
        return max([1, *(math.prod(d.full_shape) for d in self.draws), *(len(f.atoms) for f in self.factors)])

    @cached_property
    def coordinates(self) -> frozenset[int]:
        return frozenset().union(
            *(v.coordinates for integrand in self.integrands for v in integrand.variables)
        )

    @cached_property
    def private(self) -> list[list[str]]:
        return private_nodes(self.integrands)

    @cached_property
    def states_at_once(self) -> list[float]:
        """For each integrand: states × draws whose losses are computed together."""

        def room(integrand: Integrand) -> float:
            population = integrand.task.population
            members = 1 if population is None else population.members * max(1, population.outcome_draws)
            widest = max(
                1, *(math.prod(node.full_shape) for node in (integrand.answer, *integrand.task.inputs))
            )
            # A learner is fitted once for each run of states, so those are as long as memory allows.
            return NUMBERS_AT_ONCE * (32 if integrand.draws_members else 1) / (members * widest)

        return list(map(room, self.integrands))

    def states_of(self, laws: Array) -> Array:
        chosen = np.zeros(len(self.laws), bool)
        chosen[laws] = True
        return chosen[self.law].nonzero()[0]


def _exports(nodes: Sequence[Node], integrand: Integrand) -> Iterator[Node]:
    state_free = {"visible", "hidden"} if integrand.draws_members else {"visible", "hidden", "new"}
    for node in nodes:
        if not node.roles & {"visible", "hidden"}:
            continue
        if node.kind in ("number", "action") and node.roles <= state_free:
            yield from (node,) if node.present is None else (node, node.present)
        else:
            yield from _exports(node.parts, integrand)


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
