"""Two continuous numbers of which one combination may be all that matters, as the difference is in a normal trial.

Any rule that reads the combination is a rule, so the smaller problem gives an upper bound. Its least favourable
prior is then moved onto a line along which the combination is sufficient (Donoho's hardest one-dimensional
subfamily). If it stays among the states, and keeps its Bayes value, no rule that reads both numbers is better.
"""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass

import numpy as np

from sdtframe.experiment.binned import ContinuousNumber
from sdtframe.experiment.statistics import combinations
from sdtframe.graph import algebra, variables
from sdtframe.graph.distributions import kind_of
from sdtframe.graph.frame import Frame, widen
from sdtframe.graph.node import Node
from sdtframe.model.tasks import Choose, Guess
from sdtframe.numerics.arrays import Array, distinct_rows
from sdtframe.optimal import bins
from sdtframe.optimal.lower import LowerBound, Prior
from sdtframe.optimal.question import DecisionProblem
from sdtframe.optimal.samples import Decisions, sample_space
from sdtframe.optimal.solved import Solved
from sdtframe.plugin.operation import rules_of
from sdtframe.states.space import Space

_STEP = 1 / 16  # of each unknown's range, for slopes
_OFF_LINE = 1e-8  # standard errors: rounding
_SCORES = np.array([-1.0, 0.0, 1.0])


@dataclass(frozen=True, eq=False)
class Projection:
    """`question` sees only Σ weights × the two numbers, which `argument` computes from them."""

    whole: DecisionProblem
    question: DecisionProblem
    argument: Node
    weights: Array
    slopes: Array  # of each number's median, by coordinate of the state

    def lifted(self, solved: Solved) -> Solved | None:
        """The solution of the smaller problem as one of the whole, if a prior shows that it is."""
        (states, weights), space = solved.prior[0], Space(self.whole.problem)
        width = np.maximum(space.upper - space.lower, 1e-300)
        for through in ((space.lower + space.upper) / 2, weights @ states):
            lifted = states + self._off_line(states, through)[0] @ np.linalg.pinv(self.slopes).T
            # States that differed only across the line have come together.
            first, group = distinct_rows(np.round(lifted / width, 9))
            prior = Prior.over(lifted := space.retract(lifted[first]), np.bincount(group, weights))
            if not (space.feasible(lifted).all() and self._is_sufficient(lifted, through)):
                continue
            samples, needed = self.question.samples, solved.upper - solved.allowed
            decisions, allowed = Decisions(samples, bins.first_edges(samples, prior.points)), solved.allowed
            allowed = max(allowed / 2, solved.gap / 2)
            bound = LowerBound(
                self.whole.act(), decisions, self.whole.most_cases, allowed, 0, abs(solved.upper)
            )
            lower, proved = bound.of(prior, needed)
            lower -= 10 * _OFF_LINE * abs(lower)
            if proved and lower >= (needed if solved.closed else solved.lower - solved.gap):
                arguments = [self.argument, *solved.arguments[1:]]
                ends = np.vstack([solved.extent, lifted])
                extent, parts = np.array([ends.min(0), ends.max(0)]), [prior.part(0)]
                return Solved(
                    solved.table, arguments, lower, lower, solved.value, solved.allowed, parts, extent
                )
        return None

    def _off_line(self, states: Array, through: Array) -> tuple[Array, Array]:
        """state × number: how far its median must move to lie on the line through `through`, and its spread."""
        centres, errors = medians(self.whole, np.vstack([through, states]))
        direction, offsets = self.weights * errors[1] ** 2, centres[1:] - centres[0]
        return np.outer(offsets @ self.weights / (direction @ self.weights), direction) - offsets, errors[1:]

    def _is_sufficient(self, states: Array, through: Array) -> bool:
        """For two normal numbers of fixed spread, the likelihood along the line depends on the combination alone."""
        moves, errors = self._off_line(states, through)
        return bool((np.abs(moves) + np.abs(errors - errors[0]) <= _OFF_LINE * errors).all())


def medians(question: DecisionProblem, points: Array) -> tuple[Array, Array]:
    """state × number: its median, and its spread, which for a normal number is its standard deviation."""
    low, middle, high = np.stack(
        [own.quantiles(Frame(points), 0, _SCORES) for own in question.samples.lines], -1
    )
    return middle, (high - low) / 2


def decisive(question: DecisionProblem, points: Array) -> Array:
    """By state, the one number that the best answer follows: what is estimated, or the gain from an action.

    NaN where there is no such number.
    """
    task, frame = question.problem.task, Frame(points)
    if task.population is not None and task.population.members > 1:
        value = np.full((), np.nan)
    elif isinstance(task, Choose) and len(task.losses) == 2:
        value = 1.0 * task.enter(frame)[task.losses[0]] - task.enter(frame)[task.losses[1]]
    elif isinstance(task, Guess) and not task.target.core:
        value = task.outcome(task.enter(frame)).mean()
    else:
        value = np.full((), np.nan)
    return widen(value, (len(points), 1))[:, 0]


def _is_normal(line: ContinuousNumber) -> bool:
    """No other family has a location for which the sum of its draws is sufficient."""
    rules = rules_of(kind_of(line.draw))
    return (rules.sufficient or {}).get(rules.location or "") == ("sum",)


def projection(question: DecisionProblem) -> Projection | None:
    """None unless the two numbers are normal, and the loss suggests a combination."""
    problem, samples = question.problem, question.samples
    lines = [line.marginal for line in samples.lines]
    if len(lines) != 2 or samples.factors or any(line.variable.core for line in lines):
        return None
    if not question.is_plain or not samples.separable or not all(map(_is_normal, lines)):
        return None
    space = Space(problem)
    steps = np.diag(_STEP * (space.upper - space.lower))[space.free]
    points = (space.lower + space.upper) / 2 + np.vstack([steps, -steps])
    if not len(steps) or not space.contains(points).all():
        return None
    if not np.isfinite(followed := decisive(question, points)).all():
        return None
    ahead, behind = np.split(np.column_stack([medians(question, points)[0], followed]), 2)
    change = (ahead - behind) / (2 * steps.sum(1, keepdims=True))
    weights = np.linalg.lstsq(change[:, :2], change[:, 2])[0]
    if not (np.abs(weights) > 1e-9 * np.abs(weights).max()).all():
        return None
    weights = np.array([float(f"{weights[0] / weights[1]:.10g}"), 1.0])
    one, other = (algebra.of(line.variable.args[0]) for line in lines)
    seen = combinations.combined((one * weights[0] + other).node, frozenset())
    if len(seen.draws) != 1:
        return None
    multiple = f"{abs(weights[0]):.10g} * " * bool(abs(weights[0]) != 1)
    name = f"{lines[1].name} {'+' if weights[0] > 0 else '-'} {multiple}{lines[0].name}"
    variable = variables.variable(name, "visible", next(iter(seen.draws)).detail.block, seen, seen.span, ())
    smaller = dataclasses.replace(problem, variables=[variable])
    slopes = np.zeros((2, len(space.lower)))
    slopes[:, space.free] = change[:, :2].T
    one, other = (algebra.of(line.argument) for line in samples.lines)
    narrow = dataclasses.replace(question, problem=smaller, samples=sample_space(smaller, [], samples.counts))
    return Projection(question, narrow, (one * weights[0] + other).node, weights, slopes)
