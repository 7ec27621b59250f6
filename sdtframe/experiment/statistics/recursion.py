"""Lets the forward recursion over discrete draws run up to the answer, so that it merges more histories.

The recursion carries the variables that an answer reads. If those are its totals and scores, and not the draws
behind them, then waves of a trial that end in equal totals are one sample.
"""

from __future__ import annotations

import functools

from sdtframe.graph import algebra, arithmetic, variables
from sdtframe.graph.enumeration import is_discrete
from sdtframe.graph.node import Block, Node, draws_of

_BLOCK = Block("the scores", None)


def _in_order(node: Node) -> Node | None:
    """A sum as running totals, in the order in which its terms are drawn."""
    if arithmetic.function_of(node) is not arithmetic.add_terms or node.present is not None:
        return None
    terms = sorted(
        zip(node.args, node.detail[1], strict=True),
        key=lambda term: max((draw.detail.order for draw in term[0].draws), default=-1),
    )
    total = functools.reduce(lambda a, b: (arithmetic.add([a[0], b[0]], [a[1], b[1]], node.span), 1), terms)
    return total[0]


def with_scores(answer: Node, kept: frozenset[Node]) -> Node | None:
    """None unless the answer reads several single discrete draws, and nothing else of the sample."""
    draws = draws_of([answer])
    if len(draws) < 3 or not kept.isdisjoint(draws) or any(d.core or not is_discrete(d) for d in draws):
        return None
    done: dict[Node, Node] = {}

    def visit(node: Node) -> Node:
        if node.variable or not node.draws:
            return node
        if node not in done:
            is_score = node.kind == "number" and not node.shape and node.roles <= {"visible", "hidden"}
            done[node] = (
                variables.variable(
                    f"the value at {node.span.line}:{node.span.column}",
                    "visible",
                    _BLOCK,
                    node,
                    node.span,
                    (),
                )
                if is_score
                else algebra.rebuilt(node, visit)
            )
        return done[node]

    return visit(algebra.rewrite(answer, _in_order))
