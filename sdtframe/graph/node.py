"""A typed expression: its axes, and what it depends on.

Every value is laid out as (samples…, state, member, [rows], elements…). The axes up to the member
broadcast from the right, so an engine may add as many sample axes on the left as it likes. Whether
there is a row axis, and the shape of the elements, is known from the node.
"""

from __future__ import annotations

import hashlib
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from sdtframe import limits
from sdtframe.errors import Span

Kind = Literal["number", "text", "action", "distribution", "column", "loss", "samples", "actions"]
Role = Literal["state", "visible", "hidden", "population", "new", "placeholder"]

_NONE: frozenset[Any] = frozenset()


@dataclass(frozen=True)
class Block:
    """A sample or population block. `count` is None for one draw with no row axis."""

    name: str
    count: int | None


@dataclass(frozen=True)
class Variable:
    """The detail of a leaf: a name whose definition a reader of the expression does not see through."""

    name: str
    role: Role
    block: Block | None = None
    columns: tuple[int, ...] = ()  # of the matrix of states
    ends: tuple[tuple[float, float], ...] = field(default=(), repr=False)  # of each, if it is an interval


@dataclass(eq=False)
class Node:
    op: Callable[..., Any]  # op(frame, node)
    args: tuple[Node, ...]
    span: Span
    detail: Any = None
    shape: tuple[int, ...] = ()
    rows: Block | None = None
    kind: Kind = "number"
    present: Node | None = None  # where the value is not missing; None for everywhere
    # "order": needs the rows in order; "rng": is random; "opaque": runs Python once a sample.
    own_traits: frozenset[str] = frozenset()

    key: str = field(init=False)  # equal for equal computations
    parts: tuple[Node, ...] = field(init=False)  # its arguments, and where it is present
    variable: Variable | None = field(init=False)
    depth: int = field(init=False)
    traits: frozenset[str] = field(init=False)
    roles: frozenset[Role] = field(init=False)  # of its leaves
    coordinates: frozenset[int] = field(init=False)  # of the state, through all definitions
    _leaves: frozenset[Node] = field(init=False)
    _draws: frozenset[Node] = field(init=False)

    def __post_init__(self) -> None:
        parts = self.parts = self.args if self.present is None else (*self.args, self.present)
        variable = self.variable = self.detail if isinstance(self.detail, Variable) else None
        self.depth = 1 + max([0, *[part.depth for part in parts]])
        self._check_size()
        identity = (self.op.__name__, _token(self.detail), self.shape, self.rows, [p.key for p in parts])
        self.key = hashlib.blake2b(repr(identity).encode(), digest_size=12).hexdigest()
        self.traits = self.own_traits if variable else _union(self.own_traits, [p.traits for p in parts])
        self.roles = frozenset([variable.role]) if variable else _union(_NONE, [p.roles for p in parts])
        self.coordinates = _union(
            frozenset(variable.columns) if variable else _NONE, [p.coordinates for p in parts]
        )
        self._leaves = _union(_NONE, [part.leaves for part in parts])
        self._draws = _union(_NONE, [part.draws for part in parts])

    def _check_size(self) -> None:
        if self.depth > limits.GRAPH_DEPTH:
            raise self.span.error(f"this builds on more than {limits.GRAPH_DEPTH} steps, one inside another")
        if not self.shape:
            return
        most = limits.ELEMENTS
        if self.size > most and not isinstance(self.detail, Draw) and all(a.is_constant for a in self.args):
            # A table may be larger, and so may a constant that is no larger than those it is made from.
            given = self.size if self.is_constant else sum(arg.size for arg in self.args)
            most = max(most, min(given, limits.DATA_NUMBERS))
        if self.size > most or len(self.shape) > limits.DIMENSIONS:
            raise self.span.error(f"a value may hold {most:,} numbers on {limits.DIMENSIONS} axes at most")

    def __hash__(self) -> int:
        return hash(self.key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Node) and self.key == other.key

    def __repr__(self) -> str:
        return f"Node({self.op.__name__}, {self.span.file}:{self.span.line}:{self.span.column})"

    @property
    def leaves(self) -> frozenset[Node]:
        """The variables that are read directly."""
        return frozenset([self]) if self.variable else self._leaves

    @property
    def draws(self) -> frozenset[Node]:
        """The random draws behind the value, through all definitions."""
        return self._draws | {self} if isinstance(self.detail, Draw) else self._draws

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def core(self) -> int:
        """How many axes follow the member axis."""
        return len(self.shape) + (self.rows is not None)

    @property
    def full_shape(self) -> tuple[int, ...]:
        return self.shape if self.rows is None else (self.rows.count or 0, *self.shape)

    @property
    def is_constant(self) -> bool:
        return isinstance(self.detail, Constant)

    @property
    def value(self) -> Any:
        """A constant as a plugin gets it: an int where it is whole, a float, a string or an array."""
        value = self.detail.value
        if self.shape:
            return value.copy()
        return int(value) if self.kind == "number" and float(value).is_integer() else value.item()


@dataclass(frozen=True)
class Constant:
    value: Any


@dataclass(frozen=True)
class Draw:
    """The detail of a random draw. Its name seeds it; `order` is its place in the model."""

    name: str
    block: Block
    order: int = field(repr=False)


def walk(nodes: Iterable[Node], *, through_variables: bool = False) -> list[Node]:
    """Each distinct node once, parts before the whole."""
    seen: dict[str, Node] = {}  # by key, since hashing a node is a call

    def visit(node: Node) -> None:
        for part in node.parts if through_variables or not node.variable else ():
            if part.key not in seen:
                visit(part)
        seen.setdefault(node.key, node)

    for node in nodes:
        visit(node)
    return list(seen.values())


def draws_of(nodes: Iterable[Node]) -> list[Node]:
    """The draws behind `nodes`, each after those that it depends on."""
    return sorted(_union(_NONE, (node.draws for node in nodes)), key=lambda draw: draw.detail.order)


def coordinates_of(nodes: Iterable[Node]) -> list[int]:
    """The coordinates of the state that any of `nodes` reads, in order."""
    return sorted(_union(_NONE, (node.coordinates for node in nodes)))


def leaves_of(nodes: Iterable[Node], *roles: Role) -> list[Node]:
    leaves = _union(_NONE, (node.leaves for node in nodes))
    chosen = (leaf for leaf in leaves if leaf.detail.role in roles)
    return sorted(chosen, key=lambda leaf: (leaf.detail.name, leaf.key))


def _union(first: frozenset[Any], others: Iterable[frozenset[Any]]) -> frozenset[Any]:
    for other in others:
        if not other <= first:
            first = other if first <= other else first | other
    return first


def _token(detail: Any) -> Any:
    if detail is None or type(detail) is int:
        return repr(detail)
    if isinstance(detail, Constant):
        return hashlib.blake2b(np.ascontiguousarray(detail.value).tobytes()).hexdigest()
    if isinstance(detail, tuple):
        return tuple(map(_token, detail))
    if isinstance(detail, Variable | Draw):
        return repr(detail)
    return getattr(detail, "token", None) or getattr(detail, "__name__", None) or repr(detail)
