"""Evaluates what `report` statements ask for, and what oracles tuned."""

from __future__ import annotations

from collections.abc import Collection, Sequence

import numpy as np

from sdtframe.cube.findings import Recorded
from sdtframe.graph.node import Node
from sdtframe.model.focus import squared
from sdtframe.model.problem import Report, Rule
from sdtframe.model.tasks import Integrand, Statistic
from sdtframe.numerics.arrays import Array
from sdtframe.risk.function import RiskFunction

_CANCELLED = (
    1e-4  # where this share of the mean square outweighs every variance, squares are taken about the mean
)


def record_reports(
    risk: RiskFunction, rules: Sequence[Rule], points: Array, names: Collection[str] | None = None
) -> dict[str, Recorded]:
    """All reports, or those with `names`."""
    problem = risk.evaluator.problem
    states = [risk.with_best_parameters(points, rule) for rule in rules]
    tasks = {False: Statistic(None), True: Statistic(problem.task.population)}

    def expectations(report: Report, nodes: list[list[Node]]) -> tuple[Array, Array]:
        """state × rule × element."""
        value, se = np.full((2, len(points), len(rules), max(1, *map(len, nodes))), np.nan)
        for own in {id(own): own for own in states}.values():
            places = [(k, e) for k in range(len(rules)) if states[k] is own for e in range(len(nodes[k]))]
            integrands: dict[Node, Integrand] = {}
            for k, e in places:
                task = tasks[report.per_member or "new" in nodes[k][e].roles]
                integrands.setdefault(
                    nodes[k][e], problem.reported(f"report '{report.name}'", task, nodes[k][e])
                )
            found = dict(
                zip(
                    integrands,
                    risk.evaluator.evaluate(own, list(integrands.values()), None, risk.effort),
                    strict=True,
                )
            )
            for k, e in places:
                value[:, k, e], se[:, k, e] = found[nodes[k][e]].value[:, 0], found[nodes[k][e]].se[:, 0]
                se[:, k, e] += np.inf if found[nodes[k][e]].unsettled else 0
        return value, se

    def about_mean(report: Report, node: Node, own: Array, mean: Array) -> tuple[Array, Array]:
        integrand = Integrand(f"report '{report.name}'", tasks[True], squared(node, own.shape[1]))
        (found,) = risk.evaluator.evaluate(np.column_stack([own, mean]), [integrand], None, risk.effort)
        return found.value[:, 0], found.se[:, 0]

    recorded = {}
    for report in (
        report
        for report in problem.reports
        if names is None or report.name in [name.partition("[")[0] for name in names]
    ):
        failed = risk.evaluator.failures or ()
        nodes = [[] if rule.label in failed else problem.report_nodes(report, rule) for rule in rules]
        value, se = expectations(report, nodes)
        if report.variance:
            mean = value
            squares, se_of_squares = expectations(report, [[squared(node) for node in own] for own in nodes])
            value, se = np.maximum(squares - value**2, 0), se_of_squares + 2 * np.abs(value) * se
            lost = _CANCELLED * squares > np.fmax.reduce(value, 0)
            for k, e in zip(*lost.any(0).nonzero(), strict=True):
                rows = lost[:, k, e]
                value[rows, k, e], se[rows, k, e] = about_mean(
                    report, nodes[k][e], states[k][rows], mean[rows, k, e]
                )
        recorded[report.name] = Recorded(value, se, report.labels)
    for index, (rule, own) in enumerate(zip(rules, states, strict=True)):
        for column, name in enumerate(rule.intervals, points.shape[1]):
            empty = Recorded(np.full((len(points), len(rules), 1), np.nan), None)
            recorded.setdefault(f"parameter_best_{name}", empty).value[:, index, 0] = own[:, column]
    return recorded
