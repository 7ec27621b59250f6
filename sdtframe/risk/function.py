"""Measures rules, and the goals of a search, at any states."""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from sdtframe.graph.frame import Frame, widen
from sdtframe.graph.node import Node
from sdtframe.model.problem import Family, Rule
from sdtframe.model.tasks import Integrand
from sdtframe.numerics.arrays import Array
from sdtframe.plugin.offers import Objective
from sdtframe.risk import oracles
from sdtframe.risk.engine import MEASURES, Effort, Estimate
from sdtframe.risk.evaluator import Evaluator
from sdtframe.risk.families import Members

_FEWEST_MEMBERS = 4  # of a family, that repay checking and planning it as a whole


@dataclass(frozen=True, eq=False)
class Goal:
    """To maximise over states: a rule's measure less the lowest of its rivals', negated for a minimum."""

    rule: Rule
    objective: Objective
    rivals: tuple[Rule, ...] = ()
    cell: tuple[float, ...] | None = None  # the value that `objective.within` must have

    @property
    def rules(self) -> tuple[Rule, ...]:
        return (self.rule, *self.rivals)

    @property
    def sign(self) -> int:
        return -1 if self.objective.summary == "min" else 1

    @property
    def passes(self) -> int:
        """Over the samples in one state, roughly: a quantile is searched for."""
        return 1 if self.objective.level is None else 50

    def allows(self, points: Array) -> Array:
        if self.cell is None:
            return np.ones(len(points), bool)
        return (state_values(self.objective.within, points) == self.cell).all(1)

    def combine(self, estimates: Sequence[Estimate]) -> tuple[Array, Array]:
        """Value and a bound on its standard error, from an estimate for each of `rules`."""
        measure = MEASURES.index(self.objective.measure)
        value, se = estimates[0].value[:, measure], estimates[0].se[:, measure]
        if self.rivals:
            values = np.array([estimate.value[:, measure] for estimate in estimates[1:]])
            errors = np.array([estimate.se[:, measure] for estimate in estimates[1:]])
            value = np.where(value == values.min(0), 0, value - values.min(0))
            se = np.hypot(se, errors[values.argmin(0), np.arange(len(value))])
        return self.sign * value, se


def _are_alike(goals: Sequence[Goal]) -> bool:
    """They differ only in their rule."""
    objective = goals[0].objective
    return all(goal.objective is objective and not goal.rivals and goal.cell is None for goal in goals)


def state_values(node: Node, points: Array) -> Array:
    """state × element, for an expression of the state."""
    return (
        widen(Frame(points)[node], (len(points), 1, *node.shape))
        .reshape(len(points), node.size)
        .astype(float)
    )


class RiskFunction:
    def __init__(self, evaluator: Evaluator, effort: Effort) -> None:
        self.evaluator, self.effort = evaluator, effort
        self.heavy: set[str] = set()  # labels of the rules whose tails must always be sampled
        self.untrusted: set[str] = set()  # labels of those whose tails do not die out in some state
        self.unsettled: set[str] = set()  # and of those for which a minimum or an integral did not converge
        self._integrands: dict[tuple[str, str], Integrand] = {}
        self._members: dict[Family, Members] = {}
        self._sizes = Counter(rule.family for rule in evaluator.problem.rules if not rule.intervals)

    def integrand(self, rule: Rule) -> Integrand:
        key = (rule.label, rule.answer.key)
        if key not in self._integrands:
            self._integrands[key] = self.evaluator.problem.integrand(rule)
        return self._integrands[key]

    def typical(self, rule: Rule) -> Integrand:
        """Its own; or, where all its family have one kind of plan, that of one member, which spares planning each."""
        members = self._family_of(rule, self._sizes[rule.family])
        return members.example if members and members.are_alike else self.integrand(rule)

    def _family_of(self, rule: Rule, members: int = 0) -> Members | None:
        """If it is measured as a whole, as it is once so many `members` are wanted together."""
        if (family := rule.family) is None or rule.intervals:
            return None
        if family not in self._members and members >= _FEWEST_MEMBERS:
            self._members[family] = Members(self.evaluator, rule, self.integrand)
        return self._members.get(family)

    def is_exact(self, *rules: Rule) -> bool:
        return all(self.evaluator.is_exact(self.typical(rule)) for rule in rules)

    def seconds(self, rule: Rule, effort: Effort) -> float:
        """For one more sampling distribution."""
        integrand = self.typical(rule)
        tries = (
            oracles.evaluations(self.evaluator, rule, integrand) if rule.is_oracle and rule.intervals else 1
        )
        return self.evaluator.seconds(integrand, effort) * tries

    def has_pole(self, goal: Goal, state: Array) -> bool:
        """The goal is a largest expectation, and a denominator that can be 0 makes it infinite in this state."""
        if goal.rivals or goal.sign < 0 or goal.objective.level is not None or goal.rule.intervals:
            return False
        return bool(self.evaluator.poles.infinities(self.integrand(goal.rule), state[None])[0] == np.inf)

    def measure(
        self,
        points: Array,
        rules: Sequence[Rule],
        picks: Sequence[Array] | None,
        effort: Effort,
        levels: Array | None = None,
    ) -> list[Estimate]:
        results = self._by_family(points, rules, picks, effort, levels)
        groups: dict[float, list[int]] = {}
        for index, rule in ((index, rule) for index, rule in enumerate(rules) if index not in results):
            if rule.is_oracle and rule.intervals:
                own = self.with_best_parameters(points if picks is None else points[picks[index]], rule)
                (results[index],) = self.evaluator.evaluate(own, [self.integrand(rule)], None, effort, levels)
            else:
                groups.setdefault(1.0 if rule.label in self.heavy else effort.tails, []).append(index)
        for tails, indices in groups.items():
            integrands = [self.integrand(rules[index]) for index in indices]
            chosen = None if picks is None else [picks[index] for index in indices]
            found = self.evaluator.evaluate(
                points, integrands, chosen, dataclasses.replace(effort, tails=tails), levels
            )
            results.update(zip(indices, found, strict=True))
        self.unsettled.update(rules[index].label for index in results if results[index].unsettled)
        return [results[index] for index in range(len(rules))]

    def _by_family(
        self,
        points: Array,
        rules: Sequence[Rule],
        picks: Sequence[Array] | None,
        effort: Effort,
        levels: Array | None,
    ) -> dict[int, Estimate]:
        """For those of the rules that can be measured together with others of their family."""
        families: dict[Family, list[int]] = {}
        results: dict[int, Estimate] = {}
        failed = self.evaluator.failures or ()
        for index, rule in enumerate(rules):
            if rule.family is not None and not rule.intervals and rule.label not in failed:
                families.setdefault(rule.family, []).append(index)
        for indices in families.values():
            if members := self._family_of(rules[indices[0]], len(indices)):
                own = [rules[index] for index in indices]
                chosen = None if picks is None else [picks[index] for index in indices]
                found = members.measure(points, own, chosen, effort, levels)
                results.update(zip(indices, found or (), strict=False))
        return results

    def in_one_formula(self, rule: Rule) -> Members | None:
        """Its family, if that has been measured as a whole and has a `formula`."""
        members = self._family_of(rule)
        return members if members and members.usable and members.formula else None

    def with_best_parameters(self, points: Array, rule: Rule) -> Array:
        """The states, with a column for each parameter that an oracle tunes to its lowest risk there."""
        if not (rule.is_oracle and rule.intervals):
            return points
        if rule.centre is not None:
            (mean,) = self.evaluator.evaluate(points, [rule.centre], None, self.effort)
            return np.hstack([points, mean.value[:, :1]])
        integrand = rule.tuned_by or self.integrand(rule)
        best = oracles.best_parameters(self.evaluator, rule, integrand, points, self.effort)
        if not best.converged.all():
            self.unsettled.add(rule.label)
        return np.hstack([points, best.point])

    def estimates(
        self, goals: Sequence[Goal], points: Sequence[Array], effort: Effort
    ) -> list[list[Estimate]]:
        """For each goal, an estimate for each of its rules at its own states."""
        results: dict[int, list[Estimate]] = {}
        for level in dict.fromkeys(goal.objective.level for goal in goals):
            indices = [k for k, goal in enumerate(goals) if goal.objective.level == level]
            edges = np.cumsum([0, *(len(points[k]) for k in indices)]).tolist()
            wanted: dict[int, tuple[Rule, list[Array]]] = {}
            for k, start, stop in zip(indices, edges, edges[1:], strict=False):
                for rule in {id(rule): rule for rule in goals[k].rules}.values():
                    wanted.setdefault(id(rule), (rule, []))[1].append(np.arange(start, stop))
            rules, picks = (
                [rule for rule, _ in wanted.values()],
                [np.concatenate(rows) if len(rows) > 1 else rows[0] for _, rows in wanted.values()],
            )
            found = self.at_level(np.concatenate([points[k] for k in indices]), rules, picks, effort, level)
            by_rule = dict(zip(wanted, zip(found, picks, strict=True), strict=True))
            for k, start, stop in zip(indices, edges, edges[1:], strict=False):
                parts = (by_rule[id(rule)] for rule in goals[k].rules)
                results[k] = [
                    estimate
                    if len(rows) == stop - start
                    else estimate[slice(*rows.searchsorted([start, stop]))]
                    for estimate, rows in parts
                ]
        return [results[k] for k in range(len(goals))]

    def at_level(
        self,
        points: Array,
        rules: Sequence[Rule],
        picks: Sequence[Array] | None,
        effort: Effort,
        level: float | None,
    ) -> list[Estimate]:
        """Expectations, or with a level that quantile in their place."""
        if level is None:
            return self.measure(points, rules, picks, effort)
        return [
            Estimate(e.value[..., 0], e.se[..., 0])
            for e in self.measure(points, rules, picks, effort, np.array([level]))
        ]

    def values(
        self, goals: Sequence[Goal], owner: Array, points: Array, effort: Effort
    ) -> tuple[Array, Array]:
        """The value of goal `owner[k]` at `points[k]`, and its standard error; −∞ outside the goal's cell."""
        value, se = np.full(len(points), -np.inf), np.zeros(len(points))
        order = np.argsort(owner, kind="stable")
        owners, starts = np.unique(owner[order], return_index=True)
        if len(owners) > 1 and _are_alike(alike := [goals[index] for index in owners.tolist()]):
            picks = np.split(np.arange(len(order)), starts[1:])
            found = self.at_level(
                points[order], [g.rule for g in alike], picks, effort, alike[0].objective.level
            )
            value[order], se[order] = alike[0].combine([Estimate.joined(found)])
            return value, se
        chosen, runs = [], []
        for index, (start, stop) in zip(
            owners.tolist(), pairwise([*starts.tolist(), len(order)]), strict=True
        ):
            goal, rows = goals[index], order[start:stop]
            if goal.cell is None or len(rows := rows[goal.allows(points[rows])]):
                chosen.append(goal)
                runs.append(rows)
        for goal, rows, estimates in zip(
            chosen, runs, self.estimates(chosen, [points.take(r, 0) for r in runs], effort), strict=True
        ):
            value[rows], se[rows] = goal.combine(estimates)
        return value, se
