"""Lists, indexing, and the passage between a column and a vector."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence

import numpy as np

from sdtframe.errors import Span
from sdtframe.graph import arithmetic, variables
from sdtframe.graph.arithmetic import ORDERED, all_present, constant, fold, with_presence
from sdtframe.graph.frame import Frame, core_shape, widen
from sdtframe.graph.node import Block, Constant, Node
from sdtframe.numerics.arrays import Array, numeric
from sdtframe.numerics.rounding import whole

FROM_ROWS = ORDERED | {"from rows"}


def _alike(build: Callable[[Node], Node], node: Node) -> Node:
    """Applies a rearrangement to a value and to the mask of where it is present."""
    present = None if node.present is None else fold(build(arithmetic.presence(node, node.span)))
    return with_presence(build(node), present)


def _stack(frame: Frame, node: Node) -> Array:
    items = [numeric(frame.lifted(arg, node.rows, len(node.shape) - 1)) for arg in node.args]
    # Each item stays in one piece of memory: NumPy is slow along a short last axis.
    return np.moveaxis(np.stack(np.broadcast_arrays(*items)), 0, -len(node.shape))


def stack(items: Sequence[Node], span: Span) -> Node:
    if not items or all(item.kind == "text" and item.shape == items[0].shape for item in items):
        return constant([item.detail.value for item in items], span)
    arithmetic.numbers(*items)
    for item in items:
        if item.shape != items[0].shape:
            first, other = map(arithmetic.describe_type, (items[0], item))
            raise item.span.error(
                f"a list cannot hold both {first} and {other}", "Join vectors with concat(…)."
            )
    rows, traits = arithmetic.joint_rows(items, span)
    node = Node(_stack, tuple(items), span, None, (len(items), *items[0].shape), rows, own_traits=traits)
    if all(item.present is None for item in items):
        return fold(node)
    return with_presence(node, stack([arithmetic.presence(item, span) for item in items], span))


def _take(frame: Frame, node: Node) -> Array:
    positions, axis = node.detail
    return np.take(widen(frame[node.args[0]], node.args[0].shape), positions.value, axis)


def take(node: Node, positions: Array, axis: int, span: Span) -> Node:
    """Fixed positions along one element axis."""
    if node.kind == "text":
        return constant(np.take(node.detail.value, positions, axis), span)
    if node.variable and node.variable.role == "state":
        # A leaf of its own, so that what reads one element does not seem to depend on all.
        columns = np.take(np.reshape(node.variable.columns, node.shape), positions, axis)
        ends = dict(zip(node.variable.columns, node.variable.ends, strict=False))
        own = [ends[column] for column in columns.ravel().tolist() if ends]
        return variables.state(f"{node.variable.name}[{variables.shown(positions)}]", columns, span, own)
    if node.op is _stack and axis == 0 and positions.ndim == 0 and node.args[positions].rows == node.rows:
        return node.args[positions]
    shape = node.shape[:axis] + positions.shape + node.shape[axis + 1 :]
    detail = (Constant(positions), axis - len(node.shape))
    return _alike(lambda source: Node(_take, (source,), span, detail, shape, node.rows), node)


def elements(node: Node, length: int, what: str) -> list[Node]:
    """One number for each of `length` actions."""
    if node.kind != "number" or node.rows is not None or node.shape != (length,):
        problem = f"{what} needs a vector of {length}, one for each action"
        raise node.span.error(f"{problem}, and this is {arithmetic.describe_type(node)}")
    return [_element(node, k, {}) for k in range(length)]


def _element(node: Node, position: int, done: dict[Node, Node]) -> Node:
    """Taken inside elementwise operations, so that it reads only what it needs of the state and the sample."""
    if not node.shape:
        return node
    if node not in done:
        if arithmetic.function_of(node) is None or node.present is not None or node.shape == (1,):
            done[node] = take(node, np.asarray(min(position, node.size - 1)), 0, node.span)
        else:
            args = tuple(_element(arg, position, done) for arg in node.args)
            done[node] = fold(dataclasses.replace(node, args=args, shape=()))
    return done[node]


def _gather(frame: Frame, node: Node) -> Array:
    source, position = node.args
    rank, axis = len(source.shape), node.detail
    values = numeric(widen(frame.lifted(source, node.rows, rank), source.shape))
    wanted = whole(frame.lifted(position, node.rows, rank))
    valid = (wanted >= 0) & (wanted < values.shape[axis]) & (wanted == np.floor(wanted))
    index = np.where(valid, wanted, 0).astype(np.intp)
    ndim = max(values.ndim, index.ndim)
    values, index = (x.reshape((1,) * (ndim - x.ndim) + x.shape) for x in (values, index))
    return np.where(valid, np.take_along_axis(values, index, axis), np.nan).squeeze(axis)


def gather(node: Node, position: Node, axis: int, span: Span) -> Node:
    """A position that varies; one outside the vector gives an undefined value."""
    arithmetic.numbers(node, position)
    rows, traits = arithmetic.joint_rows([node, position], span)
    shape, detail = node.shape[:axis] + node.shape[axis + 1 :], axis - len(node.shape)
    result = _alike(
        lambda x: Node(_gather, (x, position), span, detail, shape, rows, own_traits=traits), node
    )
    return with_presence(result, all_present([result.present, position.present], span))


def is_list(node: Node) -> bool:
    return node.op is _stack


def is_selection(node: Node) -> bool:
    """Whether `node` picks elements of its first argument."""
    return node.op in (_take, _gather)


def fixed_position(node: Node) -> int | None:
    """If `node` is one element of its argument at a fixed position, that position."""
    return int(node.detail[0].value) if node.op is _take and not node.detail[0].value.ndim else None


def _same_array(frame: Frame, node: Node) -> Array:
    return widen(frame[node.args[0]], core_shape(frame, node.args[0]))


def as_vector(column: Node, span: Span) -> Node:
    """The rows of a column, in order, as the first element axis."""
    shape = column.full_shape
    return _alike(lambda x: Node(_same_array, (x,), span, None, shape, None, own_traits=FROM_ROWS), column)


def as_column(vector: Node, rows: Block, span: Span) -> Node:
    shape = vector.shape[1:]
    return _alike(lambda x: Node(_same_array, (x,), span, None, shape, rows, own_traits=ORDERED), vector)


def _everywhere(frame: Frame, node: Node) -> Array:
    return numeric(frame[node.args[0]]).min(tuple(range(-len(node.args[0].shape), 0)), initial=1)


def wholly_present(nodes: Sequence[Node], span: Span) -> Node | None:
    """Where no element of any of `nodes` is missing."""
    masks = [node.present for node in nodes if node.present is not None]
    return all_present(
        [fold(Node(_everywhere, (m,), span, rows=m.rows)) if m.shape else m for m in masks], span
    )
