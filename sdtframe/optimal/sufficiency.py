"""Puts sufficient statistics in place of rows. No rule gains by seeing more (Rao and Blackwell), nor does any prior."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from sdtframe.experiment.statistics import sufficient
from sdtframe.graph import algebra, enumeration, variables
from sdtframe.graph.node import Block, Node, draws_of
from sdtframe.model.problem import Problem


def reduced(problem: Problem, reads: Sequence[Node], discrete: bool) -> tuple[Problem, dict[str, int]]:
    """The problem whose variables are the statistics, named as a model writes them; and the rows that each sums up.

    Rows stay if anything else depends on them, or if they are discrete and `discrete` is not set.
    """
    kept: list[Node] = []
    counts = {}
    for variable in problem.variables:
        others = [*reads, *(other for other in problem.variables if other != variable)]
        rows = variable.rows and variable.rows.count or 0
        free = variable.detail.role == "visible" and not variable.draws & set(draws_of(others))
        wanted = rows > 1 and free and (discrete or not all(map(enumeration.is_discrete, variable.draws)))
        if not wanted or variable.present is not None or (statistics := sufficient(variable)) is None:
            kept.append(variable)
            continue
        name = variable.detail.name
        counts[f"count({name})"] = rows
        written = {"sum": (f"mean({name})", rows), "sum_of_squares": (f"var({name})", rows - 1)}
        for method, node in statistics.items():
            label, divisor = written[method]
            bare = algebra.rewrite(node, lambda part: part.args[0] if part.variable and part.draws else None)
            (draw,) = bare.draws
            block: Block = draw.detail.block
            kept.append(
                variables.variable(label, "visible", block, (algebra.of(bare) / divisor).node, node.span, ())
            )
    return dataclasses.replace(problem, variables=kept), counts
