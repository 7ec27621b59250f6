"""Finds the draws in which an expression is affine, once all the other draws are known."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any

from sdtframe.graph import arithmetic, logic, reductions, vectors
from sdtframe.graph.calls import Call
from sdtframe.graph.enumeration import is_discrete
from sdtframe.graph.node import Draw, Node, walk


def affine_draws(root: Node, candidates: Collection[Node]) -> set[Node]:
    """Those of `candidates` in which `root` is jointly affine, and that no other draw or missing value hangs on."""
    affine = set(candidates)
    behind: dict[Node, set[Node]] = {}  # the candidates that each value moves with
    for node in walk([root], through_variables=True):
        moving = [behind[arg] & affine for arg in node.args]
        # A continuous factor has first claim, since only discrete draws can be summed over.
        kept = affine_arguments(node, [(not all(map(is_discrete, own)), len(own)) for own in moving])
        if node.present is not None:
            affine -= behind[node.present]
        if _ignores_values(node):
            kept, moving = (0,), moving[:1]
        affine.difference_update(*(draws for place, draws in enumerate(moving) if place not in kept))
        behind[node] = {node} if isinstance(node.detail, Draw) else set().union(*moving)
        if reductions.method_of(node) == "count":
            behind[node] = set()
    return affine & root.draws


def _ignores_values(node: Node) -> bool:
    """All arguments but the first give only a shape."""
    return arithmetic.function_of(node) is arithmetic.first


def affine_arguments(node: Node, claims: Sequence[Any]) -> Collection[int]:
    """The places of the arguments in which the operation is jointly affine. Of factors, it is the one with most claim."""
    function, every = arithmetic.function_of(node), range(len(node.args))
    if node.variable or function is arithmetic.add_terms or vectors.is_list(node):
        return every
    if function is logic.select:
        return (1, 2)
    if function is arithmetic.multiply_factors or arithmetic.is_matrix_product(node):
        above = [k for k in every if function is None or node.detail[1][k] > 0]
        return [max(above, key=lambda k: (claims[k], k))]
    if node.kind == "column" or vectors.is_selection(node):
        return (0,)
    if reductions.method_of(node) in ("sum", "mean", "count"):
        return every
    if isinstance(node.detail, Call) and getattr(node.detail.offer, "affine", False):
        return [k for k in every if node.args[k].kind == "column"]
    return ()
