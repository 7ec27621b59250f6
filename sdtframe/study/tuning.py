"""Tunes a predictor within a study: what `optimise.tuning` needs to know of the criterion and the constraints."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Sequence

import numpy as np

from sdtframe.cube.assemble import bare_cube
from sdtframe.cube.findings import Findings
from sdtframe.cube.reduction import apply_criterion
from sdtframe.graph.node import walk
from sdtframe.model.problem import Rule
from sdtframe.numerics.arrays import Array, distinct_rows
from sdtframe.optimise.tuning import tune
from sdtframe.plugin.offers import Objective
from sdtframe.risk.engine import MEASURES, Estimate
from sdtframe.risk.evaluator import Evaluator
from sdtframe.risk.function import RiskFunction, state_values
from sdtframe.risk.oracles import may_have_steps
from sdtframe.study import goals
from sdtframe.study.parts import Parts, is_focused, plain, spread_rows
from sdtframe.study.reports import record_reports
from sdtframe.study.survey import Survey

_STREAM = 3  # of its own, or the choice would flatter the final estimate
_EXACT_TOLERANCE, _SIMULATED_TOLERANCE = 3e-8, 2e-3  # relative to the criterion
_JUMPS = 3  # of a step function, that are looked into


class Tuner:
    """Ranks the members of one predictor on a few states: part of the grid, each leader's peaks, each prior's nodes."""

    def __init__(self, survey: Survey, parts: Parts, rule: Rule) -> None:
        self.survey, self.parts, self.rule, self.risk = survey, parts, rule, survey.risk
        self.criterion = survey.problem.criteria[0]
        self.objectives = goals.objectives(survey.problem, [self.criterion])
        self.effort = dataclasses.replace(survey.effort, stream=_STREAM, proof="none")
        self.exact = self.risk.is_exact(rule)
        self.ranking = self.risk
        if not self.exact:  # to try each candidate for an exact plan would take longer than to simulate it
            outer = self.risk.evaluator
            self.ranking = RiskFunction(
                Evaluator(outer.problem, "simulate", outer.run, outer.failures), self.effort
            )
            self.ranking.heavy = self.risk.heavy
        compared = any(objective.against for objective in self.objectives)
        self.rivals = [other for other in survey.rules if compared and other is not rule]
        most = int(np.clip(0.01 / self.risk.seconds(rule, self.effort), 4, 150 if self.exact else 30))
        self.states = spread_rows(survey.grid.points, most)
        self.nodes: dict[str, tuple[Array, Array]] = {}
        self._known: dict[int, Estimate] = {}  # by the id of the rule

    def tuned(self) -> Rule:
        risk, rule = self.risk, self.rule
        middle = {name: (low + high) / 2 for name, (low, high) in rule.intervals.items()}
        self.learn(rule.at(middle))
        each = risk.seconds(rule, self.effort) * len(self.states)
        candidates = 1 + 2 ** int(
            np.clip(-np.log2(each + risk.evaluator.table_seconds(risk.integrand(rule))), 3, 8)
        )
        tolerance = _EXACT_TOLERANCE if self.exact else _SIMULATED_TOLERANCE
        # Nodes are equal by content, so what two members share holds no parameter.
        other = rule.at(
            {name: low + 0.382 * (high - low) for name, (low, high) in rule.intervals.items()}
        ).answer
        steps = _JUMPS * (self.exact and may_have_steps(risk.integrand(rule), set(walk([other]))))
        count = (candidates if steps else min(candidates, 33)) * len(rule.intervals)
        best, converged = tune(rule, self.rank, self.learn, count, tolerance, steps)
        risk.unsettled.discard(rule.label)  # of members that were not chosen
        if not converged:
            risk.unsettled.add(rule.label)
        return best

    def rank(self, members: Sequence[Rule]) -> Array:
        first = self.objectives[0] if self.criterion.offer.worst_case else None
        alone = first and first.summary == "max" and first.against is first.level is first.within is None
        criterion = functools.partial(self._highest, first) if first and alone else self._judged
        return self.parts.ranked(members, criterion, self.effort)

    def _highest(self, objective: Objective, members: Sequence[Rule]) -> Array:
        """A criterion that is just a maximum needs no cube."""
        points = self.states
        if objective.where is not None:
            points = points[np.nan_to_num(state_values(objective.where, points)).all(1)]
        if not len(points):
            return np.full(len(members), np.nan)
        values = np.array([own.value for own in self._measured(points, members, objective)])
        highest = np.fmax.reduce(values[..., MEASURES.index(plain(objective).measure)], 1)
        return np.where(highest > -np.inf, highest, np.nan)

    def _judged(self, members: Sequence[Rule]) -> Array:
        points = np.vstack([self.states, *(states for states, _ in self.nodes.values())])
        rules = [*members, *self.rivals]
        findings = Findings(rules, self._measured(points, rules, Objective()))
        findings.arguments, start = goals.argument_values(self.survey.problem, points), len(self.states)
        for name, (_, weights) in self.nodes.items():
            findings.weights[name] = np.pad(weights, (start, len(points) - start - len(weights)))
            start += len(weights)
        if len(levels := goals.levels(self.objectives)):
            findings.levels = levels
            findings.quantiles = self.risk.measure(points, rules, None, self.effort, levels)
        if reports := {objective.measure for objective in self.objectives} - {*MEASURES}:
            findings.statistics = record_reports(self.risk, rules, points, reports)
        arguments = goals.stored_arguments(self.criterion.arguments)
        result = apply_criterion(bare_cube(findings, len(members)), self.criterion.offer, arguments)
        return result["value"].values[: len(members)]

    def _measured(self, points: Array, rules: Sequence[Rule], objective: Objective) -> list[Estimate]:
        """The states only grow, so a rule that was ranked before needs only the states that are new."""
        if self.nodes:  # but a prior's do not
            self._known.clear()
        behind: dict[tuple[int, bool], list[Rule]] = {}
        for rule in {id(rule): rule for rule in rules}.values():
            seen = len(self._known[id(rule)].value) if id(rule) in self._known else 0
            if seen < len(points):
                behind.setdefault((seen, rule.label == self.rule.label), []).append(rule)
        for (seen, is_candidate), some in behind.items():
            risk = self.ranking if is_candidate else self.risk
            risk = risk if objective.measure in MEASURES else self.parts.study(objective).risk
            found = risk.measure(points[seen:], self.parts.rules(objective, some), None, self.effort)
            for rule, new in zip(some, found, strict=True):
                self._known[id(rule)] = Estimate.joined([self._known[id(rule)], new] if seen else [new])
        return [self._known[id(rule)] for rule in rules]

    def learn(self, member: Rule) -> None:
        parts = self.parts
        parts.learn_constraints(member, self.effort)
        focused = [
            parts.explore(o, member, self.effort, self.nodes) for o in self.objectives if is_focused(o)
        ]
        wanted = self.survey.goals_for([o for o in self.objectives if not is_focused(o)], [member])
        extremes = [goal for goal in wanted if goal.objective.summary != "mean"]
        peaks = self.survey.searcher.search(extremes, self.effort)
        states = np.vstack(
            [self.states, *focused, *(found.points[: 8 if self.exact else 2] for found in peaks)]
        )
        self.states = states[distinct_rows(states)[0]]
        self.survey.integrate(wanted, self.effort, self.nodes)
