"""Checks `cost`, and finds a cost that was written into the loss, where the benchmark pays it too."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from sdtframe.graph import arithmetic
from sdtframe.graph.arithmetic import describe_type
from sdtframe.graph.node import Node
from sdtframe.language.syntax import Syntax
from sdtframe.model.expressions import Scope
from sdtframe.model.names import Names
from sdtframe.model.stages import filled


def check_cost(scope: Scope, body: Syntax, earlier: Node | None) -> Node:
    """The sum of the costs so far."""
    node = scope.number(body)
    if node.core:
        problem = f"a cost is one number, and this is {describe_type(node)}"
        raise body.span.error(problem, "Reduce it, as in 0.01 * count(y).")
    if "new" in node.roles:
        advice = "It is paid once for the sample. What differs by member belongs in the loss."
        raise body.span.error("a cost cannot depend on the member", advice)
    node = filled(node)
    return node if earlier is None else arithmetic.add([earlier, node], [1, 1], body.span)


def _terms(syntax: Syntax, sign: int, lets: dict[str, Syntax]) -> Iterator[tuple[int, Syntax]]:
    """What an expression adds and subtracts, looking through brackets and through names for sums."""
    parts = syntax.children
    if syntax.kind == "sum":
        for operator, part in zip((None, *parts[1::2]), parts[::2], strict=True):
            yield from _terms(part, -sign if operator and operator.kind == "MINUS" else sign, lets)
    elif syntax.kind == "signed":
        yield from _terms(parts[1], -sign if parts[0].kind == "MINUS" else sign, lets)
    elif syntax.kind == "group":
        yield from _terms(parts[0], sign, lets)
    elif syntax.kind == "NAME" and syntax.text in lets and lets[syntax.text].kind == "sum":
        yield from _terms(lets[syntax.text], sign, lets)
    elif syntax.kind == "term" and (place := _scaled_sum(parts)) is not None:
        for own, inner in _terms(parts[place], sign, lets):
            text = syntax.text.replace(parts[place].text, inner.text, 1)
            yield own, replace(syntax, text=text, children=(*parts[:place], inner, *parts[place + 1 :]))
    else:
        yield sign, syntax


def _scaled_sum(parts: Sequence[Syntax]) -> int | None:
    """The place of a product's one bracket, if it is multiplied and the other factors are numbers or names."""
    places = [k for k in range(0, len(parts), 2) if parts[k].kind not in ("NUMBER", "NAME")]
    plain = len(places) == 1 and (not places[0] or parts[places[0] - 1].kind == "TIMES")
    if not plain or parts[places[0]].kind != "group" or parts[places[0]].children[0].kind != "sum":
        return None
    return None if any(part.text == "outcome" for part in parts[places[0]].walk()) else places[0]


def _spelt(sign: int, term: Syntax) -> tuple[int, list[str]]:
    """The same for products that differ in spacing or in the order of their factors."""
    parts = term.children if term.kind == "term" else (term,)
    operators = ["TIMES", *(operator.kind for operator in parts[1::2])]
    factors = ["".join(part.text.split()) for part in parts[::2]]
    if factors[0].startswith("-"):
        sign, factors[0] = -sign, factors[0][1:]
    return sign, sorted(map(" ".join, zip(operators, factors, strict=True)))


def cancelled_costs(statements: Sequence[Syntax], scope: Scope, names: Names) -> list[str]:
    """A caution for each term of the loss that no answer changes, and that follows a design or the sample."""
    lets = {s.children[0].text: s.children[1] for s in statements if s.kind == "let"}
    losses = [(1, s.children[1]) for s in statements if s.kind == "loss_expression"]
    for choice in (s for s in statements if s.kind == "choose"):
        lines = (line.children for line in choice.children[1:])
        losses += [(1 if sense.kind == "LOSS" else -1, body) for _, _, sense, body in lines]
    first, *others = [list(_terms(body, sign, lets)) for sign, body in losses] or [[]]
    cautions = []
    for sign, term in first:
        used = [part.text for part in term.walk() if part.kind == "NAME"]
        nodes = [scope.names[name] for name in used if name in scope.names]
        if "answer" in used or any(_spelt(sign, term) not in [_spelt(*t) for t in own] for own in others):
            continue
        if any(node.shape and node.rows is None for node in nodes) and not others:
            continue  # it may differ among the actions of one line
        if names.reads_design(term) or any("visible" in node.roles for node in nodes):
            text = " ".join(term.text.split())
            cautions.append(
                f"{term.span.file}:{term.span.line}: '{text}' is in the loss whatever the answer, so the benchmark pays it too, "
                f"and it cancels from regret. If it is a cost of sampling, move it to a line of its own: "
                f"cost {text.removeprefix('-') if sign < 0 else text}"
            )
    return cautions
