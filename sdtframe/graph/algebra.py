"""Arithmetic on expressions themselves, for the rules by which plugins say what a statistic is."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sdtframe.errors import Span
from sdtframe.graph import arithmetic, logic, reductions, vectors
from sdtframe.graph.node import Draw, Node
from sdtframe.numerics.rounding import TOLERANCE
from sdtframe.plugin.distribution import Distribution

_LONGEST_VECTOR = 64  # that is taken apart into its elements


class Expression:
    """A number that may vary with the state and the sample. Python's operators on it build larger ones."""

    __array_ufunc__ = None  # NumPy's numbers then leave the operators to this class

    def __init__(self, value: Node | float, span: Span) -> None:
        if isinstance(value, Node) and value.is_constant and not value.core and value.present is None:
            value = float(value.detail.value)
        self._value, self.span = value, span

    @property
    def constant(self) -> float | None:
        """Its value, if that is fixed."""
        return None if isinstance(self._value, Node) else self._value

    @property
    def node(self) -> Node:
        return self._value if isinstance(self._value, Node) else arithmetic.constant(self._value, self.span)

    def multiple_of(self, other: Expression) -> float | None:
        """The fixed c with self = c × other, if the way that both are written shows one."""
        forms = Forms(lambda node: not node.is_constant)
        own, others = (forms[side.node].numbers() for side in (self, other))
        if not others or own.keys() != others.keys():
            return None if own else 0.0
        ratios = [own[atom] / others[atom] for atom in own]
        return ratios[0] if all(math.isclose(r, ratios[0], rel_tol=TOLERANCE) for r in ratios) else None

    def like(self, value: Any) -> Expression:
        if isinstance(value, Expression):
            return value
        return Expression(value if isinstance(value, Node) else float(value), self.span)

    def _apply(self, function: Any, operands: Sequence[Any], *options: Any) -> Expression:
        parts = list(map(self.like, operands))
        if any(part.constant is None for part in parts):
            return self.like(arithmetic.elementwise(function, [p.node for p in parts], self.span, *options))
        with np.errstate(all="ignore"):
            return self.like(function(*(np.asarray(part.constant) for part in parts), *options))

    def _sum(self, other: Any, sign: int) -> Expression:
        other = self.like(other)
        if other.constant == 0 or self.constant == 0:
            return self if other.constant == 0 else other * sign
        return self._apply(arithmetic.add_terms, [self, other], (1, sign))

    def _product(self, other: Any, power: int) -> Expression:
        other = self.like(other)
        if other.constant == 1 or (self.constant == 1 and power > 0):
            return self if other.constant == 1 else other
        return self._apply(arithmetic.multiply_factors, [self, other], (1, power))

    def _compare(self, symbol: str, other: Any) -> Expression:
        return self.like(arithmetic.compare(symbol, self.node, self.like(other).node, self.span))

    def __add__(self, other: Any) -> Expression:
        return self._sum(other, 1)

    def __sub__(self, other: Any) -> Expression:
        return self._sum(other, -1)

    def __rsub__(self, other: Any) -> Expression:
        return self.like(other) - self

    def __mul__(self, other: Any) -> Expression:
        return self._product(other, 1)

    __radd__, __rmul__ = __add__, __mul__

    def __truediv__(self, other: Any) -> Expression:
        return self._product(other, -1)

    def __rtruediv__(self, other: Any) -> Expression:
        return self.like(other) / self

    def __pow__(self, other: Any) -> Expression:
        return self._apply(arithmetic.power, [self, other])

    def __neg__(self) -> Expression:
        return self * -1

    def __abs__(self) -> Expression:
        return self._apply(arithmetic.absolute, [self])

    def __gt__(self, other: Any) -> Expression:
        return self._compare(">", other)

    def __ge__(self, other: Any) -> Expression:
        return self._compare(">=", other)

    def __lt__(self, other: Any) -> Expression:
        return self._compare("<", other)

    def __le__(self, other: Any) -> Expression:
        return self._compare("<=", other)

    def __and__(self, other: Any) -> Expression:
        return self._apply(logic.both, [self, other])

    def __or__(self, other: Any) -> Expression:
        return self._apply(logic.either, [self, other])

    def __bool__(self) -> bool:
        raise TypeError("an Expression has no one truth value: join conditions with & and |")


def of(node: Node) -> Expression:
    return Expression(node, node.span)


@dataclass(frozen=True)
class Law:
    """The distribution of `scale` times a draw from `kind`, in all states where each of `positive` is above 0."""

    kind: type[Distribution]
    parameters: dict[str, Any]
    scale: Any = 1
    positive: tuple[Expression, ...] = ()


@dataclass
class Linear:
    """offset + Σ coefficient × term."""

    offset: Expression
    terms: dict[Node, Expression]

    def times(self, factor: Expression | float) -> Linear:
        offset = self.offset if self.offset.constant == 0 else self.offset * factor
        return Linear(offset, {term: own * factor for term, own in self.terms.items()})

    def plus(self, other: Linear) -> Linear:
        terms = dict(self.terms)
        for term, own in other.terms.items():
            terms[term] = terms[term] + own if term in terms else own
        # A draw that cancels is gone. Anything else might be undefined, which cancelling must not hide.
        kept = {t: own for t, own in terms.items() if own.constant != 0 or not isinstance(t.detail, Draw)}
        return Linear(self.offset + other.offset, kept)

    def numbers(self) -> dict[Node | None, float]:
        """Those of the coefficients, and under None the offset, that are fixed and not 0."""
        every: list[tuple[Node | None, Expression]] = [(None, self.offset), *self.terms.items()]
        return {term: own.constant for term, own in every if own.constant}

    def expression(self) -> Expression:
        """As one sum, so that its largest part sets the scale of the rounding."""
        parts = [own * of(term) for term, own in self.terms.items()]
        parts += [self.offset] * (self.offset.constant != 0 or not parts)
        if len(parts) == 1:
            return parts[0]
        return of(arithmetic.add([part.node for part in parts], [1] * len(parts), self.offset.span))


class Forms:
    """Writes single numbers as linear forms. What `moves` is a term, unless it is itself linear in others."""

    def __init__(self, moves: Callable[[Node], Any]) -> None:
        self.moves = moves
        self._known: dict[Node, Linear] = {}

    def __getitem__(self, node: Node) -> Linear:
        if node not in self._known:
            zero = Expression(0.0, node.span)
            if not self.moves(node):
                self._known[node] = Linear(of(node), {})
            else:
                self._known[node] = self._opened(node, zero) or Linear(zero, {node: zero + 1})
        return self._known[node]

    def _opened(self, node: Node, zero: Expression) -> Linear | None:
        if node.shape or node.present is not None or node.kind != "number":
            return None
        function = arithmetic.function_of(node)
        if node.variable and node.variable.role in ("visible", "hidden") and len(node.args) == 1:
            return self[node.args[0]]
        if function is arithmetic.add_terms:
            return self._total(zip(node.args, node.detail[1], strict=True), zero)
        if function is arithmetic.multiply_factors:
            pairs = list(zip(node.args, node.detail[1], strict=True))
            moving = [arg for arg, power in pairs if self.moves(arg) for _ in range(1 if power > 0 else 2)]
            if len(moving) != 1:
                return None
            factor = zero + 1
            for arg, power in pairs:
                factor = factor if self.moves(arg) else factor * arg if power > 0 else factor / arg
            return self[moving[0]].times(factor)
        for method in ("sum", "mean"):
            vector = reductions.reduced(node, method)
            if vector is not None and len(node.args) == 1 and (items := elements_of(vector)):
                return self._total(
                    ((item, 1 / len(items) if method == "mean" else 1) for item in items), zero
                )
        return None

    def _total(self, parts: Iterable[tuple[Node, float]], zero: Expression) -> Linear:
        total = Linear(zero, {})
        for part, weight in parts:
            total = total.plus(self[part].times(weight))
        return total


def elements_of(vector: Node) -> list[Node]:
    """Those of a short vector that has no rows; none of anything else."""
    if vector.kind != "number" or vector.rows or len(vector.shape) != 1 or vector.size > _LONGEST_VECTOR:
        return []
    return vectors.elements(vector, vector.size, "")


def above_draws(root: Node) -> list[Node]:
    """The nodes that vary with the sample, down to the draws and not into their distributions; parts first."""
    seen: dict[Node, None] = {}

    def visit(node: Node) -> None:
        if node not in seen and node.draws:
            is_sampled = node.variable is None or node.variable.role in ("visible", "hidden")
            for part in node.parts if is_sampled and not isinstance(node.detail, Draw) else ():
                visit(part)
            seen[node] = None

    visit(root)
    return list(seen)


def rewrite(root: Node, change: Callable[[Node], Node | None]) -> Node:
    """Offers each node of `above_draws`, built from its changed parts, to `change`."""
    done: dict[Node, Node] = {}
    for node in above_draws(root):
        new = node if isinstance(node.detail, Draw) else rebuilt(node, lambda part: done.get(part, part))
        done[node] = change(new) or new
    return done.get(root, root)


def rebuilt(node: Node, changed: Callable[[Node], Node]) -> Node:
    """`node` with each of its parts `changed`. A variable that now stands for something else gives way to that."""
    args, present = tuple(map(changed, node.args)), node.present and changed(node.present)
    if args == node.args and present == node.present:
        return node
    if node.variable and not node.core and len(args) == 1:
        return args[0]
    return arithmetic.fold(dataclasses.replace(node, args=args, present=present))
