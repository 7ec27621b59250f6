"""mean, sum and their kin, over the rows of a column or the elements of a vector."""

from __future__ import annotations

from typing import Any

import numpy as np

from sdtframe.errors import Span
from sdtframe.graph.arithmetic import fold, joint_rows, numbers
from sdtframe.graph.frame import Frame, core_shape, widen
from sdtframe.graph.logic import tainted
from sdtframe.graph.node import Block, Node
from sdtframe.graph.varying import varies
from sdtframe.numerics.arrays import Array, numeric
from sdtframe.plugin.column import Column

FEWEST_ROWS = {
    "mean": 1,
    "median": 1,
    "quantile": 1,
    "min": 1,
    "max": 1,
    "var": 2,
    "sd": 2,
    "sum": 0,
    "count": 0,
}


def _mask(frame: Frame, node: Node) -> Array:
    return numeric(frame[node.args[0]])


def _rows_last(frame: Frame, value: Array, block: Block, rank: int) -> Array:
    value = value.reshape((1,) * (rank + 1 - value.ndim) + value.shape)
    return widen(np.moveaxis(value, -rank - 1, -1) if rank else value, (frame.height(block),))


def _column_of_rows(frame: Frame, node: Node) -> Column:
    source, *mask = node.args
    assert source.rows is not None
    block, rank = source.rows, len(source.shape)
    values = _rows_last(frame, widen(frame[source], core_shape(frame, source)), block, rank)
    weights = frame.counts.get(block)
    if weights is not None:
        weights = weights.reshape(*weights.shape[:-1], *(1,) * rank, weights.shape[-1])
    rows: Any = weights.sum(-1) if weights is not None and varies(block) else block.count
    if mask:
        present = _rows_last(frame, frame.lifted(mask[0], block, rank), block, rank)
        if weights is None:
            count = frame.derived(f"count {rank}", mask[0], lambda: Column(present).sum())
            return Column(values, present, block.count, count)
        return Column(values, _weighted(weights, present), rows)
    return Column(values, weights, rows, None if weights is None else numeric(rows))


def _weighted(counts: Array, present: Array) -> Array:
    product = counts * present
    # An undefined condition matters only in a row that is there.
    return np.where(counts > 0, product, 0) if np.isnan(present).any() else product


def _column_of_elements(frame: Frame, node: Node) -> Column:
    source = node.args[0]

    def flat(part: Node) -> Array:
        value = widen(frame.lifted(part, source.rows, len(source.shape)), source.shape)
        return value.reshape(*value.shape[: value.ndim - len(source.shape)], source.size)

    values, *mask = map(flat, node.args)
    return Column(values, mask[0] if mask else None)


def column(source: Node, over_rows: bool, span: Span) -> Node:
    """`source` as a Column, which all reductions of it share."""
    numbers(source)
    mask = source.present
    # Masks are converted once, in a node of their own, for all columns and states that share them.
    masks = () if mask is None else (Node(_mask, (mask,), span, None, mask.shape, mask.rows),)
    if over_rows:
        return Node(_column_of_rows, (source, *masks), span, None, source.shape, kind="column")
    return Node(_column_of_elements, (source, *masks), span, rows=source.rows, kind="column")


def _reduce(frame: Frame, node: Node) -> Array:
    method, options = node.detail
    data: Column = frame[node.args[0]]
    given = {
        o: frame.lifted(a, node.rows, len(node.shape)) for o, a in zip(options, node.args[1:], strict=True)
    }
    result = data.quantile(given["level"]) if method == "quantile" else getattr(data, method)()
    if "default" in given:
        result = np.where(data.count() < FEWEST_ROWS[method], given["default"], result)
    if data.weights is not None:  # they are undefined where a condition on the rows is
        result = tainted(np.asarray(result), np.asarray(data.count()))
    return widen(result, node.shape)


def reduce(method: str, data: Node, options: dict[str, Node], span: Span) -> Node:
    """`options` may hold `level` and `default`."""
    numbers(*options.values())
    for name, option in options.items():
        if option.shape not in ((), data.shape) or option.rows not in (None, data.rows):
            raise option.span.error(f"the {name} of {method} must be one number")
    rows, _ = joint_rows([data], span)
    return fold(Node(_reduce, (data, *options.values()), span, (method, tuple(options)), data.shape, rows))


def method_of(node: Node) -> str | None:
    return node.detail[0] if node.op is _reduce else None


def rows_reduced(column: Node) -> Block | None:
    """The block whose rows a column holds."""
    return column.args[0].rows if column.op is _column_of_rows else None


def lacks_rows(frame: Frame, node: Node) -> Array | None:
    """For a reduction, where it had too few rows to be defined."""
    if node.op is not _reduce:
        return None
    return widen(frame[node.args[0]].count() < FEWEST_ROWS[node.detail[0]], node.shape)


def reduced(node: Node, method: str) -> Node | None:
    """What `node` applies `method` to, if it is such a reduction and nothing is missing."""
    if node.op is not _reduce or node.detail[0] != method or len(node.args[0].args) > 1:
        return None
    return node.args[0].args[0]
