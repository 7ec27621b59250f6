"""Expressions in the variables of a repeated sample, which are checked once for each of its blocks."""

from __future__ import annotations

import dataclasses
import inspect
from collections.abc import Iterator

from sdtframe.graph import groups
from sdtframe.graph.node import Node
from sdtframe.graph.reductions import FEWEST_ROWS
from sdtframe.language.syntax import Syntax
from sdtframe.model.expressions import Scope
from sdtframe.plugin.offers import Predictor


def reduces(scope: Scope, call: Syntax) -> bool:
    """Whether a call takes whole columns."""
    name, *arguments = call.children
    if name.text in ("min", "max"):
        return sum(argument.kind != "keyword" for argument in arguments) == 1
    offer = scope.context.registry.callables.get(name.text)
    return name.text in (*FEWEST_ROWS, "all", "any") or isinstance(offer, Predictor)


def takes_every_block(scope: Scope, call: Syntax) -> bool:
    """A predictor with *arguments gets the blocks side by side, and not one at a time."""
    offer = scope.context.registry.callables.get(call.children[0].text)
    return isinstance(offer, Predictor) and any(
        parameter.kind is inspect.Parameter.VAR_POSITIONAL
        for parameter in offer.signature().parameters.values()
    )


def _sizes(scope: Scope, syntax: Syntax | None, shadowed: frozenset[str]) -> Iterator[int]:
    """The number of blocks behind each use of a repeated variable that is neither picked nor reduced."""
    if syntax is None or (syntax.kind == "call" and reduces(scope, syntax)):
        return
    parts = syntax.children
    name = parts[0] if syntax.kind == "index" else syntax
    node = scope.names.get(name.text) if name.kind == "NAME" and name.text not in shadowed else None
    if node is not None and node.kind == "samples":
        if name is syntax or parts[1].kind == "slice":
            yield len(scope.node(syntax).args)
        return
    if syntax.kind in ("call", "keyword", "attribute"):
        parts = () if syntax.kind == "attribute" else parts[1:]
    if syntax.kind == "comprehension":
        shadowed |= {parts[1].text}
    for part in parts:
        yield from _sizes(scope, part, shadowed)


def each_block(scope: Scope, syntax: Syntax, *parts: Syntax) -> list[Scope]:
    """A scope for each block that `parts` of `syntax` range over; none if they use no repeated variable."""
    if not scope.context.repeats:
        return []
    sizes = sorted({size for part in parts for size in _sizes(scope, part, frozenset())})
    if len(sizes) > 1:
        raise syntax.span.error(f"{sizes[0]} samples cannot be paired with {sizes[1]}")
    return [dataclasses.replace(scope, block=block) for block in range(sizes[0] if sizes else 0)]


def members(scope: Scope, syntax: Syntax) -> list[Node]:
    """The expression in each block, or alone if it uses no repeated variable."""
    return [node for own in each_block(scope, syntax, syntax) or [scope] for node in own.nodes(syntax)]


def named(scope: Scope, syntax: Syntax) -> Node:
    """What a `let` stands for."""
    scopes = each_block(scope, syntax, syntax)
    return groups.group([own.node(syntax) for own in scopes], syntax.span) if scopes else scope.node(syntax)
