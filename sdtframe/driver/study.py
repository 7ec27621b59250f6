"""All the work on one design."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence

import numpy as np

from sdtframe import limits
from sdtframe.cube.assemble import bare_cube
from sdtframe.cube.findings import Findings, Summary
from sdtframe.cube.objectives import argument_name
from sdtframe.cube.reduction import apply_criterion
from sdtframe.driver import bayes, goals
from sdtframe.driver.confirm import confirm
from sdtframe.driver.gauge import Gauge, Goal, state_values
from sdtframe.driver.grid import Grid
from sdtframe.driver.prior_nodes import PriorMap
from sdtframe.driver.search import Searcher
from sdtframe.driver.space import Space
from sdtframe.driver.statistics import record_reports
from sdtframe.driver.tuning import tune
from sdtframe.engines.base import REPLICATES, Effort, Estimate, Unsuitable
from sdtframe.engines.evaluator import Evaluator
from sdtframe.graph.node import Node
from sdtframe.model.problem import DEFAULT_PRIOR, Rule
from sdtframe.numerics.arrays import Array, chunks, distinct_rows, find_rows
from sdtframe.plugin.offers import Objective

SLAB_CELLS = 2**22


class Study:
    def __init__(
        self, space: Space, grid: Grid, evaluator: Evaluator, effort: Effort, announce: Callable[[str], None]
    ) -> None:
        self.problem, self.space, self.grid = evaluator.problem, space, grid
        self.effort, self.announce = effort, announce
        self.gauge = Gauge(evaluator, effort)
        self.searcher = Searcher(space, grid, self.gauge)
        self.objectives = goals.objectives(self.problem, self.problem.criteria)
        self.rules = list(self.problem.rules)
        self.on_grid: dict[int, Estimate] = {}  # by the id of the rule
        self.summaries: dict[tuple[str, str], Summary] = {}  # by objective and label
        self.confirmed: dict[str, list[tuple[Array, Estimate]]] = {}  # better estimates of single cells
        self.priors: dict[str, tuple[Array, Array]] = {}  # nodes and weights
        self.keep: Callable[[Estimate], Estimate] = lambda estimate: estimate  # or puts it on disk

    def seconds(self) -> float:
        """A guess at the work of `run`, on one core."""
        total = 0.0
        for rule in self.rules:
            score = self.gauge.score(rule)
            sampled = sorted(
                {coordinate for variable in score.variables for coordinate in variable.coordinates}
            )
            laws = len(distinct_rows(self.grid.points[:, sampled])[0])
            searched = len(sampled) * len(self.objectives) * (300 if self.gauge.is_exact(rule) else 5)
            tuning = 40 if rule.member is not None else 1
            total += tuning * (
                self.gauge.evaluator.table_seconds(score)
                + (laws + searched) * self.gauge.seconds(rule, self.effort)
            )
        return total

    def run(self, precision: float | None) -> None:
        self._patiently(lambda: self._run(precision))
        self.searcher = Searcher(self.space, self.grid, self.gauge)  # without its scans, which may be large

    def _patiently(self, action: Callable[[], object]) -> None:
        """An integral that does not converge shows only at work; that rule is then simulated instead."""
        while True:
            try:
                action()
                return
            except Unsuitable as error:
                self.gauge.evaluator.give_up_exact(error)

    def _run(self, precision: float | None) -> None:
        for index, rule in enumerate(self.rules):
            if rule.intervals and not rule.is_oracle:
                self.announce(f"tuning {rule.label}")
                self.rules[index] = self._tuned(rule)
        self._look(self.rules, self.effort, grid=True)
        if heavy := [rule for rule in self.rules if rule.label in self.gauge.heavy]:
            self._look(heavy, self.effort, grid=True)
        effort = self.effort
        while precision is not None and effort.draws < limits.DRAWS:
            errors = [
                (summary.se, label) for (_, label), summary in self.summaries.items() if summary.trusted
            ]
            unsure = [
                r
                for r in self.rules
                if any(se > precision for se, label in errors if label == r.label)
                and not self.gauge.is_exact(r)
            ]
            if not unsure:
                break
            # The search is repeated too: a precise estimate at a roughly placed peak would be too low.
            factor = np.clip(1.15 * (max(errors)[0] / precision) ** 2, 1.5, 64)
            effort = dataclasses.replace(effort, draws=int(min(limits.DRAWS, np.ceil(effort.draws * factor))))
            self._look(unsure, effort, grid=False)

    def _look(self, rules: Sequence[Rule], effort: Effort, grid: bool) -> None:
        if grid:
            self.announce("evaluating the grid")
            self.on_grid.update(
                zip(map(id, rules), self._cells(self.grid.points, rules, effort), strict=True)
            )
        wanted = self._goals(self.objectives, rules)
        for goal, summary in self._summarise(wanted, effort, self.on_grid if grid else {}):
            self.summaries[goals.key_of(goal, self.rules), goal.rule.label] = summary

    def _cells(
        self, points: Array, rules: Sequence[Rule], effort: Effort, levels: Array | None = None
    ) -> list[Estimate]:
        """A huge grid is measured for a few rules at a time, so that it need not fit in memory."""
        found: dict[int, Estimate] = {}
        ordered = sorted(rules, key=lambda rule: rule.answer.key)
        for slab in chunks(
            len(rules), SLAB_CELLS / max(1, len(points) * (1 if levels is None else len(levels)))
        ):
            estimates = self.gauge.measure(points, ordered[slab], None, effort, levels)
            found.update(zip(map(id, ordered[slab]), map(self.keep, estimates), strict=True))
        return [found[id(rule)] for rule in rules]

    def _goals(self, objectives: Sequence[Objective], rules: Sequence[Rule]) -> list[Goal]:
        states = (
            self.searcher.overview() if any(o.within is not None for o in objectives) else self.grid.points
        )
        wanted = []
        for objective in (objective for objective in objectives if objective.search):
            for rule in rules:
                own = goals.goals(objective, rule, self.rules, states)
                wanted += [
                    goal for goal in own if objective.against != "each" or not self._settled_on_grid(goal)
                ]
        return wanted

    def _settled_on_grid(self, goal: Goal) -> bool:
        """One state in which a rule is clearly the worse of two shows that it does not dominate the other."""
        if any(id(rule) not in self.on_grid for rule in goal.rules):
            return False
        estimates = [self.on_grid[id(rule)] for rule in goal.rules]
        value, se = goal.combine(estimates)
        row = int((value - 5 * se).argmax())
        if not value[row] - 5 * se[row] > 1e-6 * np.abs(estimates[1].value[:, 0]).max():
            return False
        summary = Summary(value[row], se[row], self.grid.points[row], np.zeros(REPLICATES), True, True)
        self.summaries[goals.key_of(goal, self.rules), goal.rule.label] = summary
        return True

    def _summarise(
        self, wanted: Sequence[Goal], effort: Effort, on_grid: dict[int, Estimate]
    ) -> list[tuple[Goal, Summary]]:
        results = []
        extremes = [goal for goal in wanted if goal.objective.summary != "mean"]
        if extremes:
            self.announce("searching for the worst states")
        noisy = []
        for goal, peaks in zip(extremes, self.searcher.search(extremes, effort, on_grid), strict=True):
            if len(peaks.points) and self.gauge.is_exact(*goal.rules):
                results.append(
                    (
                        goal,
                        Summary(
                            goal.sign * peaks.value[0],
                            0,
                            peaks.points[0],
                            np.zeros(REPLICATES),
                            peaks.certified,
                            True,
                        ),
                    )
                )
            elif len(peaks.points):
                noisy.append((goal, peaks))
        if noisy:
            self.announce("confirming on fresh draws")
            for (goal, _), (summary, estimate) in zip(
                noisy, confirm(self.gauge, *zip(*noisy, strict=True), effort), strict=True
            ):
                results.append((goal, summary))
                if goal.objective.level is None and summary.point is not None:
                    self.confirmed.setdefault(goal.rule.label, []).append((summary.point, estimate))
        return results + self._integrate(
            [goal for goal in wanted if goal.objective.summary == "mean"], effort, self.priors
        )

    def _integrate(
        self, wanted: Sequence[Goal], effort: Effort, nodes: dict[str, tuple[Array, Array]]
    ) -> list[tuple[Goal, Summary]]:
        groups: dict[tuple[str, bool], list[Goal]] = {}
        for goal in sorted(wanted, key=lambda goal: (self.gauge.is_exact(*goal.rules), goal.rule.answer.key)):
            groups.setdefault(
                (goal.objective.prior or DEFAULT_PRIOR, self.gauge.is_exact(*goal.rules)), []
            ).append(goal)
        results: list[tuple[Goal, Summary]] = []
        for (name, _), group in groups.items():
            self.announce("integrating against the prior")
            # A named prior says only where it differs from the default one.
            prior = PriorMap(
                self.space, self.problem.priors.get(DEFAULT_PRIOR, {}) | self.problem.priors.get(name, {})
            )
            integral = bayes.integrate(self.gauge, group, prior, name, self.searcher.lengths, effort)
            nodes[name] = integral.points, integral.weights
            results += zip(group, integral.summaries, strict=True)
        return results

    def _tuned(self, rule: Rule) -> Rule:
        use = self.problem.criteria[0]
        objectives = goals.objectives(self.problem, [use])
        levels = _levels(objectives)
        effort = dataclasses.replace(self.effort, stream=3)
        exact = self.gauge.is_exact(rule)
        rivals = [r for r in self.rules if r is not rule] if any(o.against for o in objectives) else []
        seen = self.grid.points[:: 1 + len(self.grid.points) // (150 if exact else 30)]
        nodes: dict[str, tuple[Array, Array]] = {}

        def rank(members: Sequence[Rule]) -> Array:
            points = np.vstack([seen, *(own for own, _ in nodes.values())])
            edges = np.cumsum([len(seen), *(len(own) for own, _ in nodes.values())])
            weights = {
                n: np.pad(w, (start, len(points) - start - len(w)))
                for (n, (_, w)), start in zip(nodes.items(), edges, strict=False)
            }
            rules = [*members, *rivals]
            findings = Findings(
                rules,
                self.gauge.measure(points, rules, None, effort),
                weights=weights,
                arguments=self._arguments(points),
            )
            if len(levels):
                findings.levels, findings.quantiles = (
                    levels,
                    self.gauge.measure(points, rules, None, effort, levels),
                )
            return apply_criterion(
                bare_cube(findings, len(members)), use.offer, stored_arguments(use.arguments)
            )["value"].values[: len(members)]

        def learn(member: Rule) -> None:
            nonlocal seen
            wanted = self._goals(objectives, [member])
            peaks = self.searcher.search(
                [goal for goal in wanted if goal.objective.summary != "mean"], effort
            )
            seen = np.vstack([seen, *(found.points[: 8 if exact else 2] for found in peaks)])
            seen = seen[distinct_rows(seen)[0]]
            self._integrate([goal for goal in wanted if goal.objective.summary == "mean"], effort, nodes)

        learn(dataclasses.replace(rule, intervals={}))
        each = self.gauge.seconds(rule, effort) * len(seen) + self.gauge.evaluator.table_seconds(
            self.gauge.score(rule)
        )
        candidates = 1 + 2 ** int(np.clip(np.log2(1 / each), 3, 8))
        return tune(rule, rank, learn, candidates * len(rule.intervals), 1e-7 if exact else 5e-3)

    def _arguments(self, points: Array) -> dict[str, Array]:
        nodes = (a for use in self.problem.criteria for a in use.arguments.values() if isinstance(a, Node))
        return {argument_name(node.key): state_values(node, points) for node in nodes}

    def found_states(self) -> Array:
        points = [summary.point for summary in self.summaries.values() if summary.point is not None]
        return np.array(points).reshape(len(points), len(self.space.lower))

    def findings(self, states: Array, precision: float | None) -> Findings:
        """Every rule at those of `states` that are feasible in this design."""
        while True:
            try:
                return self._findings(states)
            except Unsuitable as error:
                self.gauge.evaluator.give_up_exact(error)
                self.run(precision)

    def _findings(self, states: Array) -> Findings:
        self.announce("filling the cube")
        own = find_rows(states, np.vstack([self.grid.points, self.found_states()])) >= 0
        feasible = own.copy()
        feasible[~own] = self.space.contains(states[~own])
        points = states[feasible]
        known = find_rows(points, self.grid.points)
        fresh, estimates = known < 0, []
        new = self._cells(points[fresh], self.rules, self.effort) if fresh.any() else None
        for index, rule in enumerate(self.rules):
            estimate = Estimate(self.on_grid[id(rule)].value[known], self.on_grid[id(rule)].se[known])
            if new is not None:
                estimate.value[fresh], estimate.se[fresh] = new[index].value, new[index].se
            for point, better in self.confirmed.get(rule.label, ()):
                if (row := find_rows(point[None], points)[0]) >= 0:
                    estimate.value[row], estimate.se[row] = better.value[0], better.se[0]
            estimates.append(self.keep(estimate))
        findings = Findings(
            self.rules, estimates, feasible, self.summaries, arguments=self._arguments(states)
        )
        findings.methods = ["exact" if self.gauge.is_exact(rule) else "simulated" for rule in self.rules]
        findings.weights = {
            name: _gathered(*nodes, points, known >= 0, self.space) for name, nodes in self.priors.items()
        }
        if len(levels := _levels(self.objectives)):
            findings.levels, findings.quantiles = levels, self._cells(points, self.rules, self.effort, levels)
        findings.statistics = record_reports(self.gauge, self.rules, points)
        return findings


def stored_arguments(arguments: dict[str, object]) -> dict[str, object]:
    """As a cube stores them: one that varies with the state is the name of a variable."""
    return {
        key: {"variable": argument_name(value.key)} if isinstance(value, Node) else value
        for key, value in arguments.items()
    }


def _levels(objectives: Sequence[Objective]) -> Array:
    return np.unique([objective.level for objective in objectives if objective.level is not None])


def _gathered(nodes: Array, weights: Array, points: Array, on_grid: Array, space: Space) -> Array:
    """The prior's weight on each state of the grid: that of the nodes nearest to it."""
    rows = np.flatnonzero(on_grid)
    nearest = find_rows(nodes, points[rows])
    scale = np.where(space.upper > space.lower, space.upper - space.lower, 1)
    grid = (points[rows] - space.lower) / scale
    loose = np.flatnonzero(nearest < 0)
    for part in np.array_split(loose, 1 + len(loose) * len(grid) // 2**20):
        nearest[part] = ((grid**2).sum(1) - 2 * (nodes[part] - space.lower) / scale @ grid.T).argmin(1)
    return np.bincount(rows[nearest], weights, len(points))
