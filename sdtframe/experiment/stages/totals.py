"""Normal rows whose number follows earlier ones, as in a second stage, read through their totals.

Given the earlier data, the sum of m such rows is one normal draw, with mean m μ and standard deviation √m σ.
"""

from __future__ import annotations

from collections.abc import Sequence

from sdtframe import limits
from sdtframe.experiment.stages import pieces
from sdtframe.experiment.statistics.draws import draw_from
from sdtframe.graph import algebra, arithmetic, distributions, reductions, variables, varying
from sdtframe.graph.arithmetic import constant
from sdtframe.graph.frame import Frame
from sdtframe.graph.frontier import substituted
from sdtframe.graph.node import Draw, Node, walk
from sdtframe.numerics.arrays import Array


def _checked(frame: Frame, node: Node) -> Array:
    return varying.checked_count(frame[node.args[0]], node, "rows", limits.ROWS)


def _through_total(node: Node) -> Node:
    method, span = reductions.method_of(node) or "", node.span
    rows = reductions.reduced(node, method)
    if rows is None or rows.rows is None or rows.shape or not rows.variable:
        return node
    draw = rows.args[0]
    if (
        not isinstance(draw.detail, Draw)
        or not pieces.is_normal(draw)
        or any(a.rows for a in draw.args[0].args)
    ):
        return node
    count = constant(rows.rows.count, span)
    if varying.varies(rows.rows):
        # A count that takes many values would cut the integrals around it into as many pieces.
        if pieces.forms([rows.args[1]], {})[rows.args[1]] > pieces.Form.STEPS:
            return node
        count = Node(_checked, (rows.args[1],), rows.args[1].span)
    if method == "count":
        return count
    given, m = dict(zip(draw.args[0].detail.parameters, draw.args[0].args, strict=True)), algebra.of(count)
    parameters = {"mean": (m * given["mean"]).node, "sd": (m**0.5 * given["sd"]).node}
    drawn = draw_from(
        distributions.construct(distributions.kind_of(draw), parameters, draw.span), "a total", [draw]
    )
    total = variables.variable(f"sum({draw.detail.name})", "visible", drawn.detail.block, drawn, span, ())
    if method == "sum":
        return total
    mean, none = (algebra.of(total) / m).node, arithmetic.compare("==", count, constant(0, span), span)
    return arithmetic.choose_between(none, node.args[1], mean, span) if len(node.args) > 1 else mean


def through_totals(nodes: Sequence[Node]) -> list[Node] | None:
    """The same expressions, of single draws alone; None if some rows are read in another way."""
    every = walk(nodes, through_variables=True)
    sums = (node for node in every if reductions.method_of(node) in ("sum", "mean", "count"))
    new = substituted(nodes, dict.fromkeys(sums, _through_total))
    return None if any(node.rows for node in walk(new, through_variables=True)) else new
