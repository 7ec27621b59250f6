"""The denominators whose zeros `poles.py` can follow to the loss."""

from __future__ import annotations

import math

from sdtframe.graph import arithmetic, enumeration, reductions, scored_stages, stages, vectors
from sdtframe.graph.distributions import kind_of
from sdtframe.graph.node import Node, draws_of, walk
from sdtframe.graph.quotients import denominators, divisors, is_increasing
from sdtframe.graph.signs import never_negative
from sdtframe.graph.singular import declared_zero
from sdtframe.model.tasks import Integrand

# Numbers in a sum of squares: one is a factor, and more would need a steeper loss than any in use.
_SQUARES = range(2, 5)
_MOST_STAGES = 100  # a longer chain is not followed, since each step of a bisection runs it


def continuous_draws(node: Node) -> list[Node]:
    return [draw for draw in draws_of([node]) if not enumeration.is_discrete(draw)]


def may_touch_zero(node: Node) -> bool:
    """It is one number, of a few continuous ones, and nothing fixed is added to it or set below it."""
    floored = arithmetic.function_of(node) in (arithmetic.add_terms, arithmetic.highest)
    if node.core or any(map(stages.chain_of, node.draws)) or floored and not all(a.draws for a in node.args):
        return False
    return sum(math.prod(draw.full_shape) for draw in continuous_draws(node)) in _SQUARES


def candidates(integrand: Integrand) -> list[Node]:
    """The denominators that move with a continuous draw, and whose quotient meets only algebraic operations."""
    roots = [integrand.answer, *integrand.task.inputs]
    found = [integrand.answer if _is_answer(own) else own for own in denominators(roots)]
    found = [own for own in found if own.draws and "placeholder" not in own.roles]
    found = [own for own in found if not never_negative(own) or may_touch_zero(own)]
    if not found or integrand.draws_members:
        return []
    draws = draws_of(integrand.variables)
    chains = list(filter(None, map(stages.chain_of, draws)))
    nodes = walk([*roots, *(node for chain in chains for node in chain.roots)], through_variables=True)
    if (
        any(node.own_traits & {"rng", "opaque"} for node in nodes)
        or not all(chain.count.is_constant and 0 < chain.count.value <= _MOST_STAGES for chain in chains)
        or not all(kind_of(d).integrable() or enumeration.is_discrete(d) for d in stages.single_draws(draws))
    ):
        return []
    return [
        own
        for own in found
        if own.draws <= set(draws) and scored_stages.slides(own) and _stays_algebraic(integrand, own)
    ]


def _is_answer(node: Node) -> bool:
    return node.variable is not None and (node.variable.role, node.variable.name) == ("placeholder", "answer")


def _stays_algebraic(integrand: Integrand, denominator: Node) -> bool:
    large: set[Node] = set()
    others = [node for node in integrand.task.inputs if node.kind != "loss"]
    losses = [node for node in integrand.task.inputs if node.kind == "loss"]
    for node in walk([integrand.answer, *others, *losses], through_variables=True):
        if "placeholder" in node.roles and node.variable:
            reached = integrand.answer in large if _is_answer(node) else bool(large.intersection(others))
        else:
            own = (integrand.answer if _is_answer(part) else part for part in divisors(node))
            reached = denominator in own or bool(large.intersection(node.args))
        if node.kind == "loss" and node.detail.offer is not None and not node.detail.kind.power_law:
            return False
        if reached and not _is_algebraic(node):
            return False
        large |= {node} if reached else set()
    return True


def _is_algebraic(node: Node) -> bool:
    return bool(
        node.variable
        or node.kind in ("column", "loss")
        or arithmetic.function_of(node)
        or arithmetic.is_matrix_product(node)
        or reductions.method_of(node)
        or is_increasing(node)
        or declared_zero(node, "divides_by")
        or vectors.is_list(node)
        or vectors.is_selection(node)
    )
