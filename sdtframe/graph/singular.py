"""Where a function is declared to be infinite."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Literal

from sdtframe.graph import arithmetic
from sdtframe.graph.calls import Call
from sdtframe.graph.node import Node
from sdtframe.plugin.operation import rules_of


def _applied(value: Any, function: Callable[[Any], Any], owner: str) -> Any:
    """`owner` tells one unnamed function from another."""
    return function(value)


def declared_zero(
    node: Node, rule: Literal["divides_by", "log_of"], answer: Node | None = None
) -> Node | None:
    """What is 0 where a function of one number, or a named loss of `answer`, is infinite by that rule."""
    offer = getattr(node.detail, "offer", None)
    args = [answer] if node.kind == "loss" and answer else node.args if isinstance(node.detail, Call) else []
    if offer is None or len(args) != 1 or (function := getattr(rules_of(offer.function), rule, None)) is None:
        return None
    return arithmetic.elementwise(_applied, args, node.span, function, offer.name)
