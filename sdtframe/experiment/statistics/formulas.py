"""Writes calls of plugins out as the formulas that they declare."""

from __future__ import annotations

from typing import Any

import numpy as np

from sdtframe.graph import algebra, arithmetic, reductions, vectors
from sdtframe.graph.algebra import Expression
from sdtframe.graph.calls import Call
from sdtframe.graph.node import Node
from sdtframe.plugin.column import Column
from sdtframe.plugin.operation import rules_of


class _Column(Column):
    """A column with nothing missing, whose count is a number and whose other reductions are Expressions."""

    def __init__(self, node: Node, rows: int) -> None:
        self.node, self.rows = node, rows

    def _reduce(self, method: str, **options: Node) -> Any:
        return algebra.of(reductions.reduce(method, self.node, options, self.node.span))

    def count(self) -> Any:
        return np.asarray(float(self.rows))

    def sum(self) -> Any:
        return self._reduce("sum")

    def mean(self) -> Any:
        return self._reduce("mean")

    def var(self) -> Any:
        return self._reduce("var")

    def sd(self) -> Any:
        return self._reduce("sd")

    def sum_of_squares(self) -> Any:
        return self.var() * (self.rows - 1) if self.rows > 1 else Expression(0.0, self.node.span)

    def min(self) -> Any:
        return self._reduce("min")

    def max(self) -> Any:
        return self._reduce("max")

    def quantile(self, level: Any) -> Any:
        return self._reduce("quantile", level=algebra.of(self.node).like(level).node)


def _argument(node: Node) -> Any:
    """None for one that a formula cannot take."""
    if node.is_constant:
        return node.value
    if node.kind == "column":
        block = reductions.rows_reduced(node)
        whole = block is not None and len(node.args) == 1 and not node.shape
        return _Column(node, block.count) if whole and block and block.count else None
    return algebra.of(node) if node.kind == "number" and not node.shape and node.present is None else None


def _written_out(node: Node) -> Node | None:
    if node.shape:
        return None
    if (position := vectors.fixed_position(node)) is not None:
        items = algebra.elements_of(node.args[0])
        return items[position] if items else None
    if arithmetic.function_of(node) is np.subtract and node.present is None:
        return (algebra.of(node.args[0]) - node.args[1]).node
    if (
        not isinstance(call := node.detail, Call)
        or (formula := rules_of(call.offer.function).formula) is None
    ):
        return None
    values = list(map(_argument, node.args))
    if any(value is None for value in values):
        return None
    return algebra.of(node).like(call.invoke(values, function=formula)).node


def written_out(answer: Node) -> Node:
    """With formulas for calls, and with each element that is taken from a vector computed on its own."""
    return algebra.rewrite(answer, _written_out)
