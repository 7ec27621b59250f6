"""Reads constraints as numbers, so that a search can follow them.

A condition becomes pieces whose union it is, and each piece a list of margins that are at most 0
inside it. Margins only guide: whether a state is feasible is always decided by the condition itself.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np

from sdtframe.graph import arithmetic, logic, reductions, vectors
from sdtframe.graph.arithmetic import function_of, signed_terms
from sdtframe.graph.frame import Frame, widen
from sdtframe.graph.node import Node, walk
from sdtframe.graph.ties import tolerance_for
from sdtframe.numerics.arrays import Array, numeric
from sdtframe.numerics.rounding import TOLERANCE

_MOST_PIECES = 32
_OPPOSITE = {
    logic.at_most: logic.greater,
    logic.less: logic.at_least,
    logic.equal: logic.unequal,
    logic.both: logic.either,
}
_OPPOSITE |= {value: key for key, value in _OPPOSITE.items()}


@dataclass(frozen=True)
class Margin:
    """Σ sign × term is ≤ 0, < 0 or = 0, in each element."""

    terms: tuple[tuple[Node, int], ...]
    strict: bool = False
    equality: bool = False

    @property
    def shape(self) -> tuple[int, ...]:
        return np.broadcast_shapes(*(term.shape for term, _ in self.terms))

    @property
    def coordinates(self) -> frozenset[int]:
        return frozenset().union(*(term.coordinates for term, _ in self.terms))

    @cached_property
    def strictness(self) -> float:
        return tolerance_for(*(term for term, _ in self.terms)) / TOLERANCE

    def measure(self, frame: Frame) -> tuple[Array, Array]:
        """The margin and the size of its largest term, each state × element.

        That size is less where the comparison forgives less than usual, so TOLERANCE times it is always forgiven.
        """
        shape = self.shape
        values = [sign * numeric(frame.lifted(term, None, len(shape))) for term, sign in self.terms]
        scale = reduce(np.maximum, map(np.abs, values)) * self.strictness
        total = sum(values) + self.strict * (4 * TOLERANCE * scale + 1e-14)
        full = (len(frame.points), 1, *shape)
        return widen(total, full).reshape(full[0], -1), widen(scale, full).reshape(full[0], -1)


Piece = tuple[Margin, ...]


def measure(piece: Sequence[Margin], points: Array) -> tuple[Array, Array]:
    frame = Frame(points)
    totals, scales = zip(*(margin.measure(frame) for margin in piece), strict=True)
    return np.hstack(totals), np.hstack(scales)


def pieces(constraints: Sequence[Node], switches: Sequence[Node]) -> list[Piece]:
    """The feasible set, cut where `switches` change, since the loss may jump there."""
    required = _all_of(_pieces(node, True) for node in constraints)
    # The elements of a vector may also disagree.
    cuts = (_pieces(node, True) + _pieces(node, False) + [()] * bool(node.shape) for node in switches)
    return _all_of([required, *cuts])


def switches(nodes: Iterable[Node]) -> list[Node]:
    """The comparisons of states within `nodes`; those of a short vector element by element."""
    found: list[Node] = []
    for node in filter(arithmetic.is_comparison, walk(nodes, through_variables=True)):
        if node.roles == {"state"} and not node.draws:
            short = len(node.shape) == 1 and 3**node.size <= _MOST_PIECES
            found += vectors.elements(node, node.size, "comparison") if short else [node]
    return found


def _all_of(conditions: Iterable[list[Piece]]) -> list[Piece]:
    result: list[Piece] = [()]
    for options in conditions:
        if len(result) * len(options) <= _MOST_PIECES:
            result = [(*piece, *option) for piece in result for option in options]
    return result


def _any_of(conditions: Iterable[list[Piece]], node: Node) -> list[Piece]:
    result = [piece for options in conditions for piece in options]
    return result if not node.shape and len(result) <= _MOST_PIECES else [()]


def _pieces(node: Node, holds: bool) -> list[Piece]:
    function = function_of(node)
    if node.is_constant:
        return [()] if np.all((node.detail.value != 0) == holds) else []
    if function in (logic.negate, logic.truth):
        return _pieces(node.args[0], holds == (function is logic.truth))
    if function is logic.select:
        test, yes, no = node.args
        cases = (
            [_pieces(test, taken), _pieces(branch, holds)] for taken, branch in ((True, yes), (False, no))
        )
        return _any_of(map(_all_of, cases), node)
    if (inner := reductions.reduced(node, "min" if holds else "max")) is not None:
        return _pieces(inner, holds)
    function = function if holds else _OPPOSITE.get(function)
    if function in (logic.both, logic.either):
        parts = [_pieces(arg, holds) for arg in node.args]
        return _all_of(parts) if function is logic.both else _any_of(parts, node)
    if function is logic.equal:
        return [(Margin((*signed_terms(node.args[0], 1), *signed_terms(node.args[1], -1)), equality=True),)]
    if function in (logic.at_most, logic.less, logic.at_least, logic.greater):
        sign = 1 if function in (logic.at_most, logic.less) else -1
        terms = (*signed_terms(node.args[0], sign), *signed_terms(node.args[1], -sign))
        return _smoothed(terms, function in (logic.less, logic.greater), node, 3)
    return [()]


def _smoothed(terms: tuple[tuple[Node, int], ...], strict: bool, node: Node, depth: int) -> list[Piece]:
    """Splits abs, max and min into their branches, whose margins have no kink."""
    for index, (term, sign) in enumerate(terms if depth else ()):
        function, others = function_of(term), terms[:index] + terms[index + 1 :]
        if function is arithmetic.absolute:
            branches, upper = [(term.args[0], 1), (term.args[0], -1)], True
        elif function in (arithmetic.highest, arithmetic.lowest):
            branches, upper = [(arg, 1) for arg in term.args], function is arithmetic.highest
        elif not node.shape and (inner := reductions.reduced(term, "max" if sign > 0 else "min")) is not None:
            if any(other.shape for other, _ in others):
                continue
            branches, upper = [(inner, 1)], sign > 0
        else:
            continue
        parts = [
            _smoothed((*others, *signed_terms(arg, sign * own)), strict, node, depth - 1)
            for arg, own in branches
        ]
        return _all_of(parts) if upper == (sign > 0) else _any_of(parts, node)
    return [(Margin(terms, strict),)]
