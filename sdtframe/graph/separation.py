"""Writes an expression as Σ g(state) × h(sample), so that its mean needs only the means of the h."""

from __future__ import annotations

import itertools
import math

from sdtframe.graph import arithmetic
from sdtframe.graph.node import Node

_MOST_TERMS = 16

Term = tuple[list[Node], list[Node]]  # factors of the state, and of the sample


def _terms(node: Node) -> list[Term] | None:
    if node.roles <= {"state"}:
        return [([node], [])]
    if "state" not in node.roles:
        return [([], [node])]
    function, span = arithmetic.function_of(node), node.span
    if function not in (arithmetic.add_terms, arithmetic.multiply_factors) or node.present is not None:
        return None
    parts = []
    for arg, sign in zip(node.args, node.detail[1], strict=True):
        if function is arithmetic.multiply_factors and sign < 0:
            arg = arithmetic.elementwise(function, [arithmetic.constant(1, span), arg], span, (1, -1))
            own = None if "state" in arg.roles and arg.roles != {"state"} else _terms(arg)
        else:
            own = _terms(arg)
        if own is None:
            return None
        negated = function is arithmetic.add_terms and sign < 0
        parts.append([([*g, *[arithmetic.constant(-1, span)] * negated], h) for g, h in own])
    if function is arithmetic.add_terms:
        return [term for own in parts for term in own]
    if math.prod(map(len, parts)) > _MOST_TERMS:
        return None
    picks = itertools.product(*parts)
    return [([g for own, _ in pick for g in own], [h for _, own in pick for h in own]) for pick in picks]


def separated(node: Node) -> list[tuple[Node, Node]] | None:
    """The pairs (g, h) of one number, through sums and products; None where state and sample meet otherwise."""

    def product(factors: list[Node]) -> Node:
        if len(factors) < 2:
            return factors[0] if factors else arithmetic.constant(1, node.span)
        return arithmetic.elementwise(arithmetic.multiply_factors, factors, node.span, (1,) * len(factors))

    terms = None if node.core or "new" in node.roles else _terms(node)
    if terms is None:
        return None
    # Terms with one function of the state share a mean.
    shared: dict[tuple[Node, bool], list[Node]] = {}
    for g, h in terms:
        fixed = [factor for factor in g if factor.is_constant and h]
        coefficient = product([factor for factor in g if factor not in fixed])
        shared.setdefault((coefficient, bool(h)), []).append(product([*fixed, *h]))
    sums = [(g, arithmetic.add(own, [1] * len(own), node.span)) for (g, _), own in shared.items()]
    pairs = [(product([g, h]), product([])) if h.is_constant else (g, h) for g, h in sums]
    return pairs if len(pairs) <= _MOST_TERMS else None
