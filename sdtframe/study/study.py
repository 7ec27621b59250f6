"""All the work on one design: tuning, a survey of the states, its constraints, and the cells of the cube."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from sdtframe.cube.findings import Findings
from sdtframe.numerics.arrays import Array, find_rows
from sdtframe.optimise.search import Searcher
from sdtframe.risk.engine import Effort, Estimate
from sdtframe.risk.evaluator import Evaluator
from sdtframe.states.grid import Grid
from sdtframe.states.nearest import nearest_weights
from sdtframe.states.space import Space
from sdtframe.study import goals
from sdtframe.study.failed import blanked
from sdtframe.study.parts import Parts, is_focused
from sdtframe.study.reports import record_reports
from sdtframe.study.survey import Survey
from sdtframe.study.tuning import Tuner


class Study(Survey):
    def __init__(
        self, space: Space, grid: Grid, evaluator: Evaluator, effort: Effort, announce: Callable[[str], None]
    ) -> None:
        super().__init__(space, grid, evaluator, effort, announce)
        objectives = goals.objectives(self.problem, self.problem.criteria)
        self.objectives = [objective for objective in objectives if not is_focused(objective)]
        self.focused = list(filter(is_focused, objectives))

    def run(self, precision: float | None) -> None:
        # No field holds the parts, which hold this study: a cycle would keep its tables after the run.
        failed, parts = len(self.failures), Parts(self, self.focused)
        self._run(parts, precision)
        # What was measured against a rival is measured again without it.
        while len(self.failures) > failed and any(o.against for o in (*self.objectives, *self.focused)):
            failed, self.summaries = len(self.failures), {}
            self._run(parts, precision)
        self.searcher = Searcher(self.space, self.grid, self.risk)  # without its scans, which may be large

    def _run(self, parts: Parts, precision: float | None) -> None:
        for index, rule in enumerate(self.rules):
            if rule.intervals and not rule.is_oracle:
                self.announce(f"tuning {rule.label}")
                self.rules[index] = Tuner(self, parts, rule).tuned()
        super().run(precision)
        self.summaries |= parts.summaries(precision)

    def found_states(self) -> Array:
        points = [
            summary.bound.witness for summary in self.summaries.values() if summary.bound.witness is not None
        ]
        return np.array(points).reshape(len(points), len(self.space.lower))

    def findings(self, states: Array) -> Findings:
        """Every rule at those of `states` that are feasible in this design."""
        self.announce("filling the cube")
        own = find_rows(states, np.vstack([self.grid.points, self.found_states()])) >= 0
        feasible = own.copy()
        feasible[~own] = self.space.contains(states[~own])
        points = states[feasible]
        known = find_rows(points, self.grid.points)
        fresh, estimates = known < 0, []
        new = self._cells(points[fresh], self.rules, self.effort) if fresh.any() else []
        known[fresh] = len(self.grid.points) + np.arange(fresh.sum())
        for index, rule in enumerate(self.rules):
            joined = Estimate.joined([self.on_grid[id(rule)], *new[index : index + 1]])
            estimate = Estimate(joined.value.take(known, 0), joined.se.take(known, 0))
            for point, better in self.confirmed.get(rule.label, ()):
                if (row := find_rows(point[None], points)[0]) >= 0:
                    estimate.value[row], estimate.se[row] = better.value[0], better.se[0]
            estimates.append(self.keep(estimate))
        findings = Findings(
            self.rules,
            estimates,
            feasible,
            self.summaries,
            arguments=goals.argument_values(self.problem, states),
        )
        findings.methods = ["exact" if self.risk.is_exact(rule) else "simulated" for rule in self.rules]
        findings.weights = {
            name: nearest_weights(*nodes, points, ~fresh, self.space) for name, nodes in self.priors.items()
        }
        if len(levels := goals.levels(self.objectives)):
            findings.levels, findings.quantiles = levels, self._cells(points, self.rules, self.effort, levels)
        findings.bounds = [constraint.bound for constraint in self.problem.subject_to]
        findings.statistics = record_reports(self.risk, self.rules, points)
        return blanked(findings, self.failures)
