"""Keeps the digits of a carried probability that comes close to 1, as Bayes's rule brings it.

There 1 − p rounds to 0, and p could never come down again. So q = 1 − p is carried too. An update that is a ratio
of straight lines in p is (N₁ p + N₀ q) / (D₁ p + D₀ q), with each line's values at p = 1 and at p = 0; and the next
q is the same with D − N above. Neither takes a difference of p and 1.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Sequence
from typing import NamedTuple

from sdtframe.graph import algebra, arithmetic, logic, stages
from sdtframe.graph.algebra import Expression
from sdtframe.graph.enumeration import is_discrete
from sdtframe.graph.frontier import reached
from sdtframe.graph.node import Draw, Node
from sdtframe.graph.stages import Chain, Exit

_Line = tuple[Expression, Expression]  # at 1 and at 0


class _Ratio(NamedTuple):
    above: _Line
    below: _Line


class _NoRatio(Exception):
    pass


def with_complement(chain: Chain, place: int, updates: Sequence[Node]) -> Chain:
    """If the carried value at `place` needs it. `updates` are its values after each `next` of a stage."""
    p, first = chain.carried[place], chain.start[place]
    if p.shape or not any(map(_divides, reached(updates, _is_closed))):
        return chain
    if not any(ratios := list(map(_ratio, updates, [p, *updates]))):
        return chain
    q = leaf = stages.at_start(f"1 - {p.detail.name}", "hidden", chain.block, (), p.span)
    for new, ratio in zip(updates, ratios, strict=True):
        p, q = _updated(ratio, new, p, q) if ratio else (new, _complement(new))
    exits, finer = (
        [Exit(way.condition, (*way.values, leaf)) for way in chain.exits],
        {place: p, len(chain.carried): q},
    )
    if not any(map(_is_continuous, [first, *updates])):  # otherwise an integral has room for one number only
        last = exits.pop()
        exits.append(Exit(last.condition, tuple(finer.pop(k, own) for k, own in enumerate(last.values))))
    return dataclasses.replace(
        chain,
        carried=(*chain.carried, leaf),
        start=(*chain.start, _complement(first)),
        exits=tuple(exits),
        finer={**chain.finer, **finer},
    )


def _complement(node: Node) -> Node:
    return (1 - algebra.of(node)).node


def _is_closed(node: Node) -> bool:
    """A draw or a comparison is a coefficient like any other, even if it reads p."""
    return isinstance(node.detail, Draw) or arithmetic.is_comparison(node)


def _divides(node: Node) -> bool:
    return arithmetic.function_of(node) is arithmetic.multiply_factors and min(node.detail[1]) < 0


def _is_continuous(node: Node) -> bool:
    """It reads a continuous draw other than by comparing it."""
    parts = reached([node], _is_closed)
    return any(isinstance(part.detail, Draw) and not is_discrete(part) for part in parts)


def _ratio(new: Node, old: Node) -> _Ratio | None:
    """None unless `new` is one in `old`, with that below."""
    try:
        ratio = _Ratios(old)[new]
    except _NoRatio:
        return None
    return ratio if ratio and ratio.below[0].node != ratio.below[1].node else None


def _updated(ratio: _Ratio, new: Node, p: Node, q: Node) -> tuple[Node, Node]:
    """Outside [0, 1] these terms would cancel, so there it is `new` as it was written."""
    (n1, n0), (d1, d0) = ratio
    total, inside = d1 * p + d0 * q, ((algebra.of(p) >= 0) & (algebra.of(q) >= 0)).node
    value, complement = (n1 * p + n0 * q) / total, (_sum(d1, -n1) * p + _sum(d0, -n0) * q) / total
    return (
        arithmetic.choose_between(inside, value.node, new, new.span),
        arithmetic.choose_between(inside, complement.node, _complement(new), new.span),
    )


def _sum(*terms: Expression) -> Expression:
    """Without what cancels, as the ones of l + 1 − 1 do: they would take the digits of a small l."""
    forms = algebra.Forms(lambda node: not node.is_constant)
    total = functools.reduce(algebra.Linear.plus, (forms[term.node] for term in terms))
    return algebra.Linear(
        total.offset, {n: c for n, c in total.terms.items() if c.constant != 0}
    ).expression()


def _same(*lines: _Line) -> bool:
    return len({tuple(end.node for end in line) for line in lines}) == 1


class _Ratios:
    """Reads expressions as ratios in p; None stands for one that does not move with it."""

    def __init__(self, p: Node) -> None:
        one = Expression(1.0, p.span)
        self.level = one, one
        self._known: dict[Node, _Ratio | None] = {p: _Ratio((one, 0 * one), self.level)}

    def __getitem__(self, node: Node) -> _Ratio | None:
        if node not in self._known:
            parts = [] if _is_closed(node) else [self[part] for part in node.parts]
            self._known[node] = self._of(node, parts) if any(parts) else None
        return self._known[node]

    def _of(self, node: Node, parts: list[_Ratio | None]) -> _Ratio:
        function, moving = arithmetic.function_of(node), [own for own in parts if own]
        if node.core or node.present is not None:
            raise _NoRatio
        if node.variable and len(parts) == 1:
            return moving[0]
        if function is logic.select and not parts[0]:
            yes, no = (self._over(self.level, *own) for own in zip(node.args[1:], parts[1:], strict=True))
            return _Ratio(*(_chosen(node.args[0], a, b) for a, b in zip(yes, no, strict=True)))
        below = moving[0].below
        if function not in (arithmetic.add_terms, arithmetic.multiply_factors):
            raise _NoRatio
        if not _same(*(own.below for own in moving)):
            raise _NoRatio
        triples = list(zip(node.args, parts, node.detail[1], strict=True))
        if function is arithmetic.add_terms:
            lines = [(self._over(below, arg, own).above, sign) for arg, own, sign in triples]
            at_1, at_0 = (_sum(*(line[k] * sign for line, sign in lines)) for k in (0, 1))
            return _Ratio((at_1, at_0), below)
        by_power = {power: own.above for _, own, power in triples if own}
        if len(by_power) < len(moving):
            raise _NoRatio
        factor, (at_1, at_0) = self.level[0], by_power.get(1, below)
        for arg, own, power in triples:
            factor = factor if own else factor * arg if power > 0 else factor / arg
        return _Ratio((factor * at_1, factor * at_0), by_power.get(-1, below))

    def _over(self, below: _Line, node: Node, own: _Ratio | None) -> _Ratio:
        return own or _Ratio((below[0] * node, below[1] * node), below)


def _chosen(condition: Node, yes: _Line, no: _Line) -> _Line:
    at_1, at_0 = (
        a if a.node == b.node else algebra.of(arithmetic.choose_between(condition, a.node, b.node, a.span))
        for a, b in zip(yes, no, strict=True)
    )
    return at_1, at_0
