"""Writes the exits of a stage as one: a condition, and the values as they stand when it holds or the stage ends."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Sequence

from sdtframe.graph import arithmetic, logic, stages
from sdtframe.graph.frame import Frame
from sdtframe.graph.frontier import Known, substituted
from sdtframe.graph.node import Node
from sdtframe.graph.stages import Chain, Exit


def one_exit(chain: Chain, read: Collection[int], early: bool = False) -> tuple[Node, dict[int, Node]]:
    """The values that matter go by their place, with the stage at −1. `read` holds those that are read after the block.

    The others matter only where the chain goes on. With `early`, a stop before any draw is taken a stage sooner.
    """
    exits = [Exit(way.condition, (*way.values, chain.stage)) for way in chain.exits]
    *others, last = _looking_ahead(chain, exits) if early else exits
    condition, values = last.condition, {k: last.values[k] for k in (*chain.needed(read), -1)}
    for way in reversed(others):
        for k, later in values.items():
            if (k in read or k < 0) and (own := way.values[k]) != later:
                values[k] = arithmetic.choose_between(way.condition, own, later, own.span)
        condition = arithmetic.connect(logic.either, [way.condition, condition], way.condition.span)
    return condition, values


def _looking_ahead(chain: Chain, exits: list[Exit]) -> list[Exit]:
    """Those that open a stage are moved to the end of the one before, if the first stage is sure to pass them."""

    def is_opening(way: Exit) -> bool:
        return not any(node.draws for node in (way.condition, *way.values))

    opening, last = list(itertools.takewhile(is_opening, exits[:-1])), exits[-1]
    at_first = in_first_stage(chain, [way.condition for way in opening])
    if not opening or any(own not in Known(()) or stages.decided(Frame(), own).any() for own in at_first):
        return exits
    values = dict(zip(chain.carried, last.values, strict=False))
    moved = (in_next_stage(chain, [way.condition, *way.values], values) for way in opening)
    return [*exits[len(opening) :], *(Exit(condition, tuple(values)) for condition, *values in moved), last]


def in_first_stage(chain: Chain, nodes: Sequence[Node]) -> list[Node]:
    starts = dict(zip(chain.carried, chain.start, strict=True))
    return substituted(nodes, starts | {chain.stage: arithmetic.constant(1.0, chain.stage.span)})


def in_next_stage(chain: Chain, nodes: Sequence[Node], values: dict[Node, Node]) -> list[Node]:
    """`values` holds what each carried value becomes."""
    span = chain.stage.span
    coming = arithmetic.add([chain.stage, arithmetic.constant(1.0, span)], [1, 1], span)
    # No stage follows the last, and its number might be an index out of range.
    coming = arithmetic.elementwise(arithmetic.lowest, [coming, chain.count], span)
    return substituted(nodes, values | {chain.stage: coming})
