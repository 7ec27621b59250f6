"""Rewrites a stage that seems to read several continuous numbers, so that it reads one.

Sums of the same continuous terms are made to share them, and a choice of the larger of two numbers becomes their `max`.
Where a draw is both compared by itself and added to what is carried, as a censored lifetime is, it becomes two: between
which cuts it falls, and its value given that. A comparison of the carried number, as for a new sample size, is made a
stage sooner, and its outcome carried.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from sdtframe.experiment.stages import pieces
from sdtframe.experiment.stages.exits import in_first_stage
from sdtframe.experiment.stages.increments import Reader, Within
from sdtframe.experiment.statistics import bins
from sdtframe.graph import arithmetic, logic, stages, variables, vectors
from sdtframe.graph.distributions import Family
from sdtframe.graph.frame import Frame
from sdtframe.graph.frontier import Known, reached, substituted
from sdtframe.graph.node import Node
from sdtframe.graph.stages import Chain


def settled_sooner(chain: Chain, roots: Sequence[Node], reader: Reader) -> dict[Node, Node]:
    """For each comparison that the carried values settle as a stage begins, a value to carry its outcome in."""

    def is_settled(node: Node) -> bool:
        plain = (
            pieces.jumps(node) and node.kind == "number" and not (node.core or node.draws or node.coordinates)
        )
        return plain and bool(reader.sources([node])) and in_first_stage(chain, [node])[0] in Known(())

    found = filter(is_settled, reached(roots, is_settled))
    return {node: stages.at_start(node.key, "visible", chain.block, (), node.span) for node in found}


def _never_missing(roots: Sequence[Node]) -> list[Node]:
    """Where only operators read what may be missing, the stage's own lines already say what follows from that."""
    every = reached(roots, lambda _: False)
    readers = [node for node in every if any(own.present is not None for own in (node, *node.args))]
    if any(node.core or not (node.variable or arithmetic.function_of(node)) for node in readers):
        return list(roots)

    def plain(node: Node) -> Node:
        passes_on = arithmetic.function_of(node) is arithmetic.first  # as `observed` does with a mask
        return node.args[0] if passes_on else dataclasses.replace(node, present=None)

    return substituted(roots, dict.fromkeys(readers, plain))


def through_one_number(roots: Sequence[Node], reader: Reader) -> list[Node]:
    roots = _never_missing(roots)
    choices = (own for own in reached(roots, lambda _: False) if arithmetic.function_of(own) is logic.select)
    roots = substituted(roots, dict.fromkeys(choices, _as_extreme))
    for draw in sorted(filter(None, reader.sources(roots)), key=lambda draw: -draw.detail.order):
        roots = _by_sides(roots, draw, reader)

    def shared(node: Node) -> Node:
        terms = list(zip(node.args, node.detail[1], strict=True))
        moving = sorted((term for term in terms if reader.sources([term[0]])), key=lambda term: term[0].key)
        if len(moving) < 2 or node.present is not None:
            return node
        sign, rest = moving[0][1], [term for term in terms if term not in moving]
        inner = arithmetic.add([own for own, _ in moving], [sign * own for _, own in moving], node.span)
        args, signs = zip((inner, sign), *rest, strict=True)
        return arithmetic.add(args, signs, node.span)

    sums = (
        own for own in reached(roots, lambda _: False) if arithmetic.function_of(own) is arithmetic.add_terms
    )
    return substituted(roots, dict.fromkeys(sums, shared))


def _as_extreme(choice: Node) -> Node:
    condition, yes, no = choice.args
    larger = logic.LARGER_SIDE.get(arithmetic.function_of(condition))
    if larger is None or {*condition.args} != {yes, no} or choice.present is not None:
        return choice
    function = arithmetic.highest if condition.args[larger] == yes else arithmetic.lowest
    return arithmetic.raw(function, [yes, no], choice.span)


def _within(frame: Frame, node: Node) -> Within:
    return Within(*(frame[arg] for arg in node.args))


def _by_sides(roots: Sequence[Node], draw: Node, reader: Reader) -> list[Node]:
    if draw.core or draw.present is not None or reader.sources(draw.args):
        return list(roots)
    jumps = (node for node in reached(roots, lambda _: False) if pieces.jumps(node))
    found = {node: bins.cuts_of(node, draw) for node in jumps if reader.sources([node]) == {draw}}
    found = {node: own for node, own in found.items() if own and not any(cut.coordinates for cut in own)}
    if not found:
        return list(roots)
    law, cuts, values = bins.binned_law(draw, frozenset().union(*filter(None, found.values())))
    side = variables.draw(
        dataclasses.replace(draw.detail, name=f"the side of {draw.detail.name}"), law, (), draw.span
    )
    given = dataclasses.replace(
        draw.args[0], op=_within, args=(draw.args[0], cuts, side), detail=Family(Within)
    )
    decided = substituted(found, {draw: vectors.gather(values, side, 0, draw.span)})
    changes = dict(zip(found, decided, strict=True)) | {draw: dataclasses.replace(draw, args=(given,))}
    return substituted(roots, changes)
