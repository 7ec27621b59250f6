"""Answers under `choose`. A value is a tuple with the probability of each action.

A tuple, and bool where it can be, because tables of millions of samples are mostly plain decisions.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce

import numpy as np

from sdtframe.errors import Span
from sdtframe.graph import logic
from sdtframe.graph.arithmetic import compare, constant, describe_type
from sdtframe.graph.frame import Frame
from sdtframe.graph.node import Node
from sdtframe.numerics.arrays import Array, arraylike
from sdtframe.numerics.rounding import exceeds

Choice = tuple[Array, ...]


def _single(*nodes: Node) -> None:
    for node in nodes:
        if node.kind != "number" or node.core:
            advice = "Reduce it first, as in mean(y)." if node.core else ""
            raise node.span.error(f"expected one number, and this is {describe_type(node)}", advice)


def placed(node: Node, shares: Sequence[Array]) -> Choice:
    positions, count = node.detail
    placed = dict(zip(positions, shares, strict=True))
    return tuple(arraylike(placed.get(position, False)) for position in range(count))


def _action(frame: Frame, node: Node) -> Choice:
    return placed(node, [np.asarray(True)])


def action(position: int, count: int, span: Span) -> Node:
    return Node(_action, (), span, ((position,), count), kind="action")


def _mix(frame: Frame, node: Node) -> Choice:
    return placed(node, [frame.filled(arg) for arg in node.args])


def _best(frame: Frame, node: Node) -> Choice:
    scores = [frame.filled(arg) for arg in node.args]
    if len(scores) == 2:
        leading = [~exceeds(scores[1], scores[0]), ~exceeds(scores[0], scores[1])]
    else:
        top = reduce(np.maximum, scores)
        leading = [~exceeds(top, score) for score in scores]
    if sum(map(np.count_nonzero, leading)) > leading[0].size:
        tied = sum(lead.astype(float) for lead in leading)
        leading = [lead / tied for lead in leading]
    return placed(node, [logic.tainted(lead, *scores) for lead in leading])


def is_best(node: Node) -> bool:
    return node.op is _best


def combine(how: str, args: dict[int, Node], count: int, span: Span) -> Node:
    """best(…) or mix(…), given an argument for some of the actions."""
    _single(*args.values())
    return Node(
        _best if how == "best" else _mix, tuple(args.values()), span, (tuple(args), count), kind="action"
    )


def position_of(single: Node) -> int:
    return single.detail[0][0]


def numbered(options: Sequence[Node], index: Node, span: Span) -> Node:
    """The option at a position that varies. At any other position the shares sum to 0, which is a failure."""
    shares = {position_of(o): compare("==", index, constant(k, span), span) for k, o in enumerate(options)}
    return combine("mix", shares, options[0].detail[1], span)


def _either(frame: Frame, node: Node) -> Choice:
    condition, yes, no = node.args
    holds = frame[condition] if condition.present is None else frame.filled(condition)
    return tuple(_share(holds, a, b) for a, b in zip(frame[yes], frame[no], strict=True))


def _share(holds: Array, yes: Array, no: Array) -> Array:
    if holds.dtype == yes.dtype == no.dtype == bool and yes.ndim == no.ndim == 0:
        return yes if yes == no else holds if yes else ~holds
    return logic.select(holds, yes, no)


def either(condition: Node, yes: Node, no: Node, span: Span) -> Node:
    _single(condition)
    return Node(_either, (condition, yes, no), span, kind="action")


def is_conditional(node: Node) -> bool:
    return node.op is _either


def _from_vector(frame: Frame, node: Node) -> Choice:
    return tuple(frame.filled(node.args[0])[..., k] for k in range(node.args[0].size))


def from_vector(probabilities: Node) -> Node:
    return Node(_from_vector, (probabilities,), probabilities.span, kind="action")


def _probability(frame: Frame, node: Node) -> Array:
    return frame[node.args[0]][node.detail]


def probability(choice: Node, position: int) -> Node:
    return Node(_probability, (choice,), choice.span, position)
