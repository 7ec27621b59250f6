"""Constraints, and criteria on a report or on some of the states. Each is a small study of its own."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

import numpy as np

from sdtframe.cube.eligibility import allowance
from sdtframe.cube.findings import Summary
from sdtframe.cube.objectives import constraint_key
from sdtframe.graph.node import Node
from sdtframe.graph.variables import assignments
from sdtframe.model.focus import LOSS_MEASURES, focus, measured
from sdtframe.model.problem import Constraint, Problem, Rule
from sdtframe.numerics.arrays import Array, distinct_rows
from sdtframe.optimise.tuning import Rank
from sdtframe.optimise.zoom import may_jump
from sdtframe.plugin.offers import Objective
from sdtframe.risk.engine import Effort
from sdtframe.risk.evaluator import Evaluator
from sdtframe.risk.function import Goal
from sdtframe.states.grid import Grid, starting_grid
from sdtframe.states.space import Space
from sdtframe.study import goals
from sdtframe.study.survey import Survey

_INELIGIBLE = 1e30  # a rank above any criterion's value, which does not vary with the other candidates
_LEARNT_STATES = 3  # of each search, on which later candidates are tried
_FIRST_STATES = 8  # of a constraint's grid, on which candidates are tried before any search


def is_focused(objective: Objective) -> bool:
    return objective.where is not None or objective.measure not in LOSS_MEASURES


def objective_of(constraint: Constraint) -> Objective:
    return Objective("max" if constraint.sign > 0 else "min", constraint.measure, where=constraint.where)


def plain(objective: Objective) -> Objective:
    """As the study of its own part sees it."""
    measure = objective.measure if objective.measure in LOSS_MEASURES else "risk"
    return dataclasses.replace(objective, measure=measure, where=None)


def states_of(problem: Problem, measure: str, where: Node | None) -> tuple[Space, Grid]:
    space = Space(focus(problem, measure, where))
    if (grid := starting_grid(space)) is None:
        assert where is not None
        raise where.span.error(
            "no state meets this condition" + f" at {assignments(problem.design)}" * bool(problem.design),
            "Widen a state's range, or loosen the condition.",
        )
    return space, grid


class Parts:
    """For each measure and condition that a design's constraints and criteria name, a study of just that."""

    def __init__(self, whole: Survey, objectives: Sequence[Objective]) -> None:
        self.whole, self.objectives = whole, list(objectives)
        self._studies: dict[tuple[str, Node | None], Survey] = {}
        self._suspects: dict[str, Array] = {}  # by constraint: the states in which candidates are tried
        self._learnt: set[tuple[str, str]] = set()  # the candidates that were searched

    def study(self, objective: Objective) -> Survey:
        if (key := (objective.measure, objective.where)) not in self._studies:
            whole, outer = self.whole, self.whole.risk.evaluator
            space, grid = states_of(whole.problem, *key)
            evaluator = Evaluator(space.problem, outer.method, outer.run, outer.failures)
            evaluator.planner.stages.share_with(outer.planner.stages)
            self._studies[key] = Survey(space, grid, evaluator, whole.effort, whole.announce)
        return self._studies[key]

    def rules(self, objective: Objective, rules: Sequence[Rule]) -> list[Rule]:
        return measured(self.whole.problem, objective.measure, rules)

    def summaries(self, precision: float | None) -> dict[tuple[str, str], Summary]:
        """Of the rules as they were tuned, under the keys that the cube has for them."""
        rules = self.whole.rules
        wanted = [(constraint_key(c.name), objective_of(c)) for c in self.whole.problem.subject_to]
        wanted += [(goals.key_of(Goal(rules[0], o), rules), o) for o in self.objectives if o.search]
        found: dict[tuple[str, str], Summary] = {}
        for study in dict.fromkeys(self.study(objective) for _, objective in wanted):
            own = [(key, objective) for key, objective in wanted if self.study(objective) is study]
            study.rules = self.rules(own[0][1], rules)
            study.objectives = list(dict.fromkeys(plain(objective) for _, objective in own))
            study.run(precision)
            for key, objective in own:
                inner = goals.key_of(Goal(rules[0], plain(objective)), rules)
                found |= {
                    (key, label): own for (name, label), own in study.summaries.items() if name == inner
                }
        self._studies.clear()  # with their tables
        return found

    def explore(
        self, objective: Objective, member: Rule, effort: Effort, nodes: dict[str, tuple[Array, Array]]
    ) -> Array:
        """For tuning: the peaks of one candidate. If the objective is a mean, `nodes` gets its prior's instead."""
        study = self.study(objective)
        study.rules = self.rules(objective, self.whole.rules if objective.against else [])
        wanted = study.goals_for([plain(objective)], self.rules(objective, [member]))
        if objective.summary != "mean":
            return np.vstack([peaks.points[:8] for peaks in study.search(wanted, effort)])
        own: dict[str, tuple[Array, Array]] = {}
        study.integrate(wanted, effort, own)
        (nodes[goals.weights_name(objective)],) = own.values()
        return study.grid.points[:0]

    def learn_constraints(self, member: Rule, effort: Effort) -> None:
        """Adds the states in which a candidate comes nearest to breaking each constraint."""
        if (key := _identity(member)) in self._learnt:
            return
        self._learnt.add(key)
        # With a proof where one is cheap: a peak that is missed here leaves the tuned predictor ineligible.
        effort = dataclasses.replace(effort, proof="affordable")
        for constraint in self.whole.problem.subject_to:
            peaks = self.explore(objective_of(constraint), member, effort, {})
            states = np.vstack([self._states(constraint), peaks[:_LEARNT_STATES]])
            self._suspects[constraint.name] = states[distinct_rows(states)[0]]

    def _states(self, constraint: Constraint) -> Array:
        if constraint.name in self._suspects:
            return self._suspects[constraint.name]
        return spread_rows(self.study(objective_of(constraint)).grid.points, _FIRST_STATES)

    def ranked(self, members: Sequence[Rule], criterion: Rank, effort: Effort) -> Array:
        """The criterion's values, with each candidate that breaks a constraint put behind all that do not."""
        excess, values = self._excess(members, effort), np.full(len(members), np.nan)
        if len(hopeful := np.flatnonzero(excess == 0)):
            values[hopeful] = criterion([members[k] for k in hopeful.tolist()])
        # Where a measure jumps, as coverage does, its worst states move with the candidate, and those of others
        # miss them. So the best that seems eligible is searched, until one is.
        jumps = any(self._jumps(constraint, members[0]) for constraint in self.whole.problem.subject_to)
        while jumps and len(hopeful := np.flatnonzero((excess == 0) & ~np.isnan(values))):
            if _identity(leader := members[int(hopeful[values[hopeful].argmin()])]) in self._learnt:
                break
            self.learn_constraints(leader, effort)
            excess[hopeful] = self._excess([members[k] for k in hopeful.tolist()], effort)
        return np.where(excess > 0, _INELIGIBLE * (1 + np.minimum(excess, _INELIGIBLE)), values)

    def _jumps(self, constraint: Constraint, member: Rule) -> bool:
        objective = objective_of(constraint)
        study, (rule,) = self.study(objective), self.rules(objective, [member])
        exact = bool(len(study.space.free)) and study.risk.is_exact(rule)
        return exact and may_jump(study.risk, Goal(rule, plain(objective)))

    def _excess(self, members: Sequence[Rule], effort: Effort) -> Array:
        """How far each candidate is past the bounds in the states learnt so far, as shares of them; 0 if nowhere."""
        total = np.zeros(len(members))
        for constraint in self.whole.problem.subject_to:
            objective = objective_of(constraint)
            risk, rules = self.study(objective).risk, self.rules(objective, members)
            estimates = risk.measure(self._states(constraint), rules, None, effort)
            worst = [
                Goal(r, plain(objective)).combine([e])[0].max() for r, e in zip(rules, estimates, strict=True)
            ]
            # Half of what a verdict allows, since the final search rounds differently.
            beyond = np.array(worst) - constraint.sign * constraint.bound - allowance(constraint.bound) / 2
            total += np.where(beyond > 0, beyond / (abs(constraint.bound) or 1), 0)
        return total


def _identity(member: Rule) -> tuple[str, str]:
    return member.label, repr(member.parameters)


def spread_rows(points: Array, most: int) -> Array:
    """At most `most`, evenly spaced from the first to the last."""
    return points[np.unique(np.linspace(0, len(points) - 1, most).astype(int))]
