"""What a forward recursion has to remember."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Collection, Iterable, Mapping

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


def frontier(targets: Iterable[Node], nodes: Collection[Node], beyond: Iterable[Node] = ()) -> list[Node]:
    """The largest parts of `targets` that follow from `nodes`: samples that agree on these can be merged.

    An expression with rows is no one value, so of those only members of `nodes` are given. What is read only
    through `beyond` is left out.
    """
    known, seen, found = Known(nodes), set(beyond), []

    def visit(node: Node) -> None:
        if node in seen or node.is_constant:
            return
        seen.add(node)
        if node in nodes or (node.kind == "number" and node.rows is None and node in known):
            found.append(node)
            if node.present is not None:
                visit(node.present)
            return
        for part in node.parts:
            visit(part)

    for target in targets:
        visit(target)
    return found


def reached(
    targets: Iterable[Node],
    stops: Callable[[Node], bool],
    parts: Callable[[Node], Iterable[Node]] = lambda node: node.parts,
) -> list[Node]:
    """Each node once, parts before the whole, without looking into those at which it `stops`."""
    seen: dict[str, Node] = {}  # by key, since hashing a node is a call

    def visit(nodes: Iterable[Node]) -> None:
        for node in nodes:
            if node.key not in seen:
                if not stops(node):
                    visit(parts(node))
                seen.setdefault(node.key, node)

    visit(targets)
    return list(seen.values())


def substituted(targets: Iterable[Node], changes: Mapping[Node, Node | Callable[[Node], Node]]) -> list[Node]:
    """With each key of `changes` replaced by a node, or by a function of itself once its parts have been."""
    targets, new = list(targets), {}
    for node in reached(targets, lambda node: isinstance(changes.get(node), Node)):
        if isinstance(change := changes.get(node), Node):
            new[node] = change
            continue
        args, present = tuple(new[arg] for arg in node.args), node.present and new[node.present]
        same = args == node.args and present == node.present
        own = node if same else dataclasses.replace(node, args=args, present=present)
        new[node] = own if change is None else change(own)
    return [new[target] for target in targets]
