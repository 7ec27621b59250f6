"""Writes calls of plugins out as the formulas that they declare."""

from __future__ import annotations

from typing import Any

import numpy as np

from sdtframe.graph import algebra, arithmetic, logic, reductions, vectors
from sdtframe.graph.algebra import Expression
from sdtframe.graph.calls import Call
from sdtframe.graph.node import Block, Node
from sdtframe.graph.varying import varies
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


def _argument(node: Node, counts: dict[Block, int], may_be_empty: bool) -> Any:
    """None for one that a formula cannot take. `counts` are those of the blocks whose rows follow the data."""
    if node.is_constant:
        return node.value
    if node.kind == "column":
        block = reductions.rows_reduced(node)
        if block is None or len(node.args) > 1 or node.shape:
            return None
        rows = counts[block] if varies(block) else block.count or 0
        return _Column(node, rows) if rows or (may_be_empty and varies(block)) else None
    return algebra.of(node) if node.kind == "number" and not node.shape and node.present is None else None


def _written_out(node: Node) -> Node | None:
    if node.shape:
        return None
    if (position := vectors.fixed_position(node)) is not None:
        items = algebra.elements_of(node.args[0])
        return items[position] if items else None
    if arithmetic.function_of(node) is np.subtract and node.present is None:
        return (algebra.of(node.args[0]) - node.args[1]).node
    has_formula = isinstance(node.detail, Call) and rules_of(node.detail.offer.function).formula
    return _called(node, {}) if has_formula else None


def _called(node: Node, counts: dict[Block, int]) -> Node | None:
    """A formula takes counts as numbers. So where one follows the data, it is written out for each branch of that."""
    rows = [reductions.rows_reduced(arg) for arg in node.args if arg.kind == "column"]
    if block := next((own for own in rows if varies(own) and own not in counts), None):

        def given(count: Node) -> Node | None:
            if count.is_constant:
                return _called(node, counts | {block: count.value}) if isinstance(count.value, int) else None
            if arithmetic.function_of(count) is not logic.select:
                return None
            yes, no = map(given, count.args[1:])
            return yes and no and arithmetic.choose_between(count.args[0], yes, no, node.span)

        return given(next(leaf for leaf in node.leaves if leaf.rows == block).args[1])
    function, formula = node.detail.offer.function, rules_of(node.detail.offer.function).formula
    # Only a function that is its own formula is sure to agree with it on no rows.
    values = [_argument(arg, counts, formula is function) for arg in node.args]
    if any(value is None for value in values):
        return None
    return algebra.of(node).like(node.detail.invoke(values, function=formula)).node


def written_out(answer: Node) -> Node:
    """With formulas for calls, and with each element that is taken from a vector computed on its own."""
    return algebra.rewrite(answer, _written_out)
