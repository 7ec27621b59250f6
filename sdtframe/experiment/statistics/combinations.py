"""Merges draws that the answer reads only through one linear combination, where that has a declared law.

A difference of two normal means becomes one normal draw, and two sums of squares that are pooled become one.
"""

from __future__ import annotations

import dataclasses
from typing import Any

from sdtframe.experiment.statistics.draws import declared, drawn, free_draws, is_draw, parameters, replaced
from sdtframe.graph import actions, algebra, arithmetic
from sdtframe.graph.algebra import Expression, Forms, Law, Linear
from sdtframe.graph.distributions import kind_of
from sdtframe.graph.enumeration import is_discrete
from sdtframe.graph.node import Node, draws_of


def centred(answer: Node, kept: frozenset[Node]) -> Node:
    """A draw about a location that is itself random becomes that location plus a draw about 0."""
    for draw in reversed(draws_of([answer])):
        location = declared(draw, "location")
        if location and (given := parameters(draw))[location].node.draws and draw in free_draws(answer, kept):
            noise = drawn(Law(kind_of(draw), given | {location: 0}), draw.detail.name, [draw], draw.rows)
            answer = replaced(answer, {draw: (given[location] + noise).node})
    return answer


def _may_gain(node: Node) -> bool:
    """Other discrete draws are best left as they are written, each on an axis of its own."""
    return any(not is_discrete(draw) or declared(draw, "law_of_combination") for draw in node.draws)


def _difference(node: Node) -> Node | None:
    """A comparison, or the better of two scores, reads only the difference of its sides."""
    if not (arithmetic.is_comparison(node) or actions.is_best(node)) or len(node.args) != 2:
        return None
    left, right = node.args
    if node.shape or left.present or right.present or right.is_constant or not _may_gain(node):
        return None
    gap = arithmetic.add([left, right], [1, -1], node.span)
    return dataclasses.replace(node, args=(gap, arithmetic.constant(0, node.span)))


def _uses(answer: Node, forms: Forms) -> dict[Node, Linear]:
    """The largest linear expressions in the answer, each as a form in draws and in what is not linear."""
    uses: dict[Node, Linear] = {}
    inside = set(algebra.above_draws(answer))

    def visit(node: Node) -> None:
        if node not in uses and node.draws:
            uses[node] = forms[node]
            for term in forms[node].terms:
                outer = is_draw(term) or (term.variable and inside.isdisjoint(term.parts))
                for part in () if outer else term.parts:
                    visit(part)

    visit(answer)
    return uses


def _pattern(draw: Node, uses: dict[Node, Linear]) -> tuple[tuple[Node, float], ...] | None:
    """The uses that hold a draw, and its coefficient in each as a multiple of the first; None unless those are fixed."""
    found = [(use, form.terms[draw]) for use, form in uses.items() if draw in form.terms]
    ratios = [own.multiple_of(found[0][1]) for _, own in found]
    if not found or not all(ratios):
        return None
    return tuple((use, float(f"{ratio:.14g}")) for (use, _), ratio in zip(found, ratios, strict=True))


def _shared_offset(forms: list[Linear], ratios: list[float]) -> list[Expression] | None:
    """What is left of each offset once the first has gone into the draw, if that is a fixed number."""
    in_state = Forms(lambda node: not node.is_constant)
    left = [
        in_state[(form.offset - forms[0].offset * ratio).node]
        for form, ratio in zip(forms, ratios, strict=True)
    ]
    return None if any(own.numbers().keys() - {None} for own in left) else [own.offset for own in left]


def _merge(group: list[Node], forms: list[Linear], ratios: list[float]) -> None:
    """Changes `forms`, the uses that hold the draws of `group`."""
    first, location = group[0], declared(group[0], "location")
    weights, offset = [forms[0].terms[draw] for draw in group], forms[0].offset
    left = _shared_offset(forms, ratios) if location else None
    # One draw alone is worth replacing only to take the state out of the answer, or an offset out of a ratio.
    shifts = left is not None and (offset.constant is None or (first.rows is None and offset.constant != 0))
    if len(group) == 1 and not (location and (shifts or weights[0].constant is None)):
        return
    law = declared(first, "law_of_combination")(list(zip(weights, map(parameters, group), strict=True)))
    if law is None:
        return
    if left is not None:
        law = dataclasses.replace(
            law, parameters=law.parameters | {location: law.parameters[location] + offset / law.scale}
        )
    name = "a combination of " + " and ".join(draw.detail.name for draw in group)
    merged = drawn(dataclasses.replace(law, scale=1), name, group, first.rows).node
    for place, (form, ratio) in enumerate(zip(forms, ratios, strict=True)):
        others = {term: own for term, own in form.terms.items() if term not in group}
        form.terms = {merged: offset.like(law.scale) * ratio, **others}
        form.offset = form.offset if left is None else left[place]


def combined(answer: Node, kept: frozenset[Node]) -> Node:
    if not _may_gain(answer):
        return answer
    answer = algebra.rewrite(answer, _difference)
    uses = {use: dataclasses.replace(form) for use, form in _uses(answer, Forms(lambda n: n.draws)).items()}
    groups: dict[Any, list[Node]] = {}
    for draw in free_draws(answer, kept):
        if declared(draw, "law_of_combination") and (pattern := _pattern(draw, uses)):
            groups.setdefault((pattern, kind_of(draw), draw.rows), []).append(draw)
    for (pattern, _, _), group in groups.items():
        _merge(group, [uses[use] for use, _ in pattern], [ratio for _, ratio in pattern])
    done: dict[Node, Node] = {}

    def term(node: Node) -> Node:
        return node if is_draw(node) else algebra.rebuilt(node, use)

    def use(node: Node) -> Node:
        if node in uses and node not in done:
            new = Linear(uses[node].offset, {})
            for old, own in uses[node].terms.items():
                new = new.plus(Linear(own.like(0), {term(old): own}))
            done[node] = new.expression().node
            if done[node].rows != node.rows:  # all its rows have cancelled
                done[node] = arithmetic.elementwise(arithmetic.first, [done[node], node], node.span)
        return done.get(node, node)

    return use(answer)
