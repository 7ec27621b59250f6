"""Reads what a draw's family declares, and makes the draws that stand in for others."""

from __future__ import annotations

import hashlib
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from sdtframe.graph import algebra, distributions, variables
from sdtframe.graph.algebra import Expression, Law
from sdtframe.graph.node import Block, Draw, Node, draws_of, walk
from sdtframe.numerics.arrays import Array
from sdtframe.plugin.operation import rules_of


@dataclass(frozen=True)
class Setting:
    """What a step needs to know of the problem."""

    kept: frozenset[Node]  # draws that something besides the answer reads, and that must therefore stay
    reference: Array  # states at which supports are listed
    states: float  # about how many will be visited
    is_positive: Callable[[Node], bool]  # true only of a function of the state that is proved to be above 0


def is_draw(node: Node) -> bool:
    return isinstance(node.detail, Draw)


def declared(draw: Node, rule: str) -> Any:
    """What the family of a draw declares, if the draw is one number that is never missing."""
    plain = not draw.shape and draw.present is None and all(a.kind == "number" for a in draw.args[0].args)
    return getattr(rules_of(distributions.kind_of(draw)), rule) if plain else None


def parameters(draw: Node) -> dict[str, Expression]:
    law = draw.args[0]
    return dict(zip(law.detail.parameters, map(algebra.of, law.args), strict=True))


def has_fixed_rows(draw: Node) -> bool:
    return draw.rows is None or (type(draw.rows) is Block and bool(draw.rows.count))


def free_draws(answer: Node, kept: frozenset[Node]) -> list[Node]:
    """The single numbers, of a row or on their own, that nothing but the answer reads."""
    every = draws_of([answer])
    parents = kept.union(*(draw.args[0].draws for draw in every))
    reached = set(algebra.above_draws(answer)) - parents
    return [d for d in every if d in reached and not d.shape and d.present is None and has_fixed_rows(d)]


def linked(terms: dict[Node, Expression], reads: Callable[[Node], Any]) -> list[dict[Node, Expression]]:
    """The terms of a sum in groups, so that no two groups share a member of the sets that `reads` gives."""
    groups: list[dict[Node, Expression]] = []
    for term, own in terms.items():
        joins = [any(reads(term) & reads(other) for other in group) for group in groups]
        joined = {key: value for group in itertools.compress(groups, joins) for key, value in group.items()}
        groups = [group for group, gone in zip(groups, joins, strict=True) if not gone] + [
            joined | {term: own}
        ]
    return groups


def draw_from(law: Node, name: str, sources: Sequence[Node], rows: Block | None = None) -> Node:
    """A draw that stands in for `sources`: a single one, or one for each of `rows`."""
    digest = hashlib.blake2b(" ".join(source.key for source in sources).encode(), digest_size=6).hexdigest()
    block = rows or Block(f"{sources[0].detail.block.name} {digest}", None)
    # After all that it may depend on, and level with no other draw: sums must run in the same order in every
    # process. A family with a location has the quickest quantiles, so it goes last, to the innermost integral.
    inner = rules_of(law.detail.kind).location is not None
    order = max(draw.detail.order for draw in (*sources, *law.draws)) + (1 + inner << 64)
    order += int(hashlib.blake2b((name + digest).encode(), digest_size=6).hexdigest(), 16)
    return variables.draw(Draw(name, block, order), law, (), law.span)


def drawn(law: Law, name: str, sources: Sequence[Node], rows: Block | None = None) -> Expression:
    like = algebra.of(sources[0].args[0])
    args = {key: like.like(value).node for key, value in law.parameters.items()}
    return (
        algebra.of(draw_from(distributions.construct(law.kind, args, like.span), name, sources, rows))
        * law.scale
    )


def replaced(answer: Node, changes: dict[Node, Node]) -> Node:
    return algebra.rewrite(answer, changes.get)


def named(answer: Node, original: Node) -> Node:
    """Engines find the sample by its variables, so each bare draw gets one: its own, if it had one."""
    own = {n.args[0]: n for n in walk([original], through_variables=True) if n.variable and len(n.args) == 1}
    done: dict[Node, Node] = {}

    def visit(node: Node) -> Node:
        if node.variable or not node.draws:
            return node
        if node not in done and is_draw(node):
            detail = node.detail
            done[node] = own.get(node) or variables.variable(
                detail.name, "visible", detail.block, node, node.span, node.shape
            )
        elif node not in done:
            done[node] = algebra.rebuilt(node, visit)
        return done[node]

    return visit(answer)
