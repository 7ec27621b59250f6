"""`fallback(first, second)`: a second answer for the samples on which the first fails, and how often that is."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce

import numpy as np

from sdtframe.errors import Span
from sdtframe.graph import actions, arithmetic, logic
from sdtframe.graph.frame import Frame
from sdtframe.graph.node import Node, walk
from sdtframe.model.problem import Report, Rule
from sdtframe.model.tasks import Choose, Task
from sdtframe.numerics.arrays import Array

RATE = "fallback_rate"


def _fails(frame: Frame, node: Node) -> Array:
    (first,) = node.args
    return np.asarray((Choose({}) if first.kind == "action" else Task()).unusable(frame, first))


def fallback(first: Node, second: Node, span: Span) -> Node:
    if first.kind != second.kind or first.kind not in ("number", "action"):
        raise span.error("fallback takes two numbers, or two actions")
    pick = actions.either if first.kind == "action" else arithmetic.choose_between
    return pick(Node(_fails, (first,), span), second, first, span)


def _failures(answer: Node) -> list[Node]:
    return [node for node in walk([answer]) if node.op is _fails]


def rate_report(rules: Sequence[Rule]) -> list[Report]:
    """If any rule has a fallback: the chance, in each state, that the first argument of one of its own fails."""

    def nodes(answer: Node) -> list[Node]:
        fails = _failures(answer) or [arithmetic.constant(0, answer.span)]
        return [reduce(lambda a, b: arithmetic.elementwise(logic.either, [a, b], a.span), fails)]

    return [Report(RATE, nodes)] * any(_failures(rule.answer) for rule in rules)
