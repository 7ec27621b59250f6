"""What a forward recursion has to remember."""

from __future__ import annotations

from collections.abc import Collection, Iterable

from sdtframe.graph.node import Draw, Node


class Known:
    """Tells which expressions follow from the values of `nodes`, whatever the state and the other draws."""

    def __init__(self, nodes: Collection[Node]) -> None:
        self._follows = dict.fromkeys(nodes, True)

    def __contains__(self, node: Node) -> bool:
        if (follows := self._follows.get(node)) is None:
            source = isinstance(node.detail, Draw) or (node.variable and not node.args)
            follows = self._follows[node] = not source and all(part in self for part in node.parts)
        return follows


def frontier(targets: Iterable[Node], nodes: Collection[Node]) -> list[Node]:
    """The largest parts of `targets` that follow from `nodes`: samples that agree on these can be merged.

    An expression with rows is no one value, so of those only members of `nodes` are given.
    """
    known, seen, found = Known(nodes), set(), []

    def visit(node: Node) -> None:
        if node in seen or node.is_constant:
            return
        seen.add(node)
        if node in nodes or (node.kind == "number" and node.rows is None and node in known):
            found.append(node)
            parts = () if node.present is None else (node.present,)
        else:
            parts = node.parts
        for part in parts:
            visit(part)

    for target in targets:
        visit(target)
    return found
