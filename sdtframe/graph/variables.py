"""Leaves: unknowns, random draws, and the named variables of a block."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from sdtframe.errors import Span
from sdtframe.graph.frame import Frame, core_shape, widen
from sdtframe.graph.node import Block, Draw, Node, Role, Variable, leaves_of
from sdtframe.numerics.arrays import Array
from sdtframe.plugin.distribution import Distribution


def _state(frame: Frame, node: Node) -> Array:
    return frame.points.take(node.detail.columns, 1).reshape(len(frame.points), 1, *node.shape)


def state(name: str, columns: Array, span: Span, ends: Iterable[tuple[float, float]] = ()) -> Node:
    detail = Variable(name, "state", None, tuple(columns.ravel().tolist()), tuple(ends))
    return Node(_state, (), span, detail, columns.shape)


def _variable(frame: Frame, node: Node) -> Array:
    definition = node.args[0]
    return widen(frame.lifted(definition, node.rows, len(node.shape)), core_shape(frame, node))


def variable(
    name: str, role: Role, block: Block, definition: Node, span: Span, shape: tuple[int, ...]
) -> Node:
    """A named variable. Whether it is missing is a leaf too: predictors see that, but not why."""
    rows = None if block.count is None else block
    present = None
    if definition.present is not None:
        detail = Variable(f"observed({name})", role, block)
        present = Node(_variable, (definition.present,), span, detail, definition.present.shape, rows)
    return Node(_variable, (definition,), span, Variable(name, role, block), shape, rows, present=present)


def _placeholder(frame: Frame, node: Node) -> Any:
    raise LookupError(f"{node.detail.name} has no value here")


def placeholder(name: str, like: Node, span: Span) -> Node:
    """A leaf that whoever evaluates the expression binds."""
    return Node(_placeholder, (), span, Variable(name, "placeholder"), like.shape, like.rows)


def _draw(frame: Frame, node: Node) -> Array:
    assert frame.randomness is not None, "an engine left a draw unbound"
    return frame.randomness.draw(node, checked_distribution(frame, node), len(frame.points))


def draw(detail: Draw, distribution: Node, shape: tuple[int, ...], span: Span) -> Node:
    rows = None if detail.block.count is None else detail.block
    # Typed like the draw, the distribution lines its parameters up with the drawn array.
    aligned = reshaped(distribution, rows, shape)
    return Node(_draw, (aligned,), span, detail, shape, rows, present=distribution.present)


def reshaped(distribution: Node, rows: Block | None, shape: tuple[int, ...]) -> Node:
    args = tuple(reshaped(a, rows, shape) if a.kind == "distribution" else a for a in distribution.args)
    return dataclasses.replace(distribution, args=args, rows=rows, shape=shape)


def checked_distribution(frame: Frame, node: Node, possible: Any = True) -> Distribution:
    """The distribution of a draw, refused if its parameters are invalid where they are `possible`."""
    source = node.args[0]
    distribution: Distribution = frame[source]
    invalid = ~np.asarray(distribution.valid())
    if invalid.any():
        own = source.core - distribution.multivariate
        invalid = invalid.any(tuple(range(-min(own, invalid.ndim), 0))) & possible
        if invalid.any():
            row = int(np.argwhere(invalid)[0][-2]) if invalid.ndim >= 2 else 0
            raise source.span.error(
                f"{distribution.name} needs {distribution.requirement}, which fails{state_words(frame, [source], row)}",
                "Narrow the range of the states, or add a require." if source.coordinates else "",
            )
    return distribution


def state_words(frame: Frame, nodes: list[Node], row: int) -> str:
    """ " at p = 0.5, …", for the unknowns that `nodes` read."""
    leaves = leaves_of(nodes, "state")
    values = [frame.points[row, leaf.detail.columns].reshape(leaf.shape) for leaf in leaves]
    words = assignments({leaf.detail.name: value for leaf, value in zip(leaves, values, strict=True)})
    return f" at {words}" if words else " here"


def assignments(values: Mapping[str, Any]) -> str:
    """As in "n = 10, p = 0.5"."""
    return ", ".join(f"{name} = {shown(value)}" for name, value in values.items())


def shown(value: Any, most: int = 24) -> str:
    """A value as it would be typed in a model, cut short if it is long."""
    value = np.asarray(value)
    if value.ndim:
        rest = [f"… {len(value) - most} more"] * (len(value) > most)
        return "[" + ", ".join([*(shown(item, 6) for item in value[:most]), *rest]) + "]"
    return str(value) if value.dtype.kind == "U" else f"{float(value) + 0:.10g}"
