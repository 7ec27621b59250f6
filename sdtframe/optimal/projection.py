"""Two continuous numbers of which one combination may be all that matters, as the difference is in a normal trial.

Any rule that reads the combination is a rule, so the smaller problem gives an upper bound. Its least favourable
prior is then moved onto a line along which the combination is sufficient (Donoho's hardest one-dimensional
subfamily). That is a guess, and is used only through its Bayes value on the whole sample, which is a true bound.
"""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass

import numpy as np

from sdtframe.experiment.statistics import combinations
from sdtframe.graph import algebra, variables
from sdtframe.graph.frame import Frame, widen
from sdtframe.graph.node import Node, leaves_of
from sdtframe.model.tasks import Choose, Guess
from sdtframe.numerics.arrays import Array
from sdtframe.optimal.question import DecisionProblem
from sdtframe.optimal.samples import sample_space
from sdtframe.states.space import Space

_STEP = 1 / 16  # of each unknown's range, for slopes
_SCORES = np.array([-1.0, 0.0, 1.0])


@dataclass(frozen=True, eq=False)
class Projection:
    """`question` sees only Σ weights × the two numbers, which `argument` computes from them."""

    whole: DecisionProblem
    question: DecisionProblem
    argument: Node
    weights: Array
    slopes: Array  # of each number's median, by coordinate of the state

    def lifted(self, states: Array, through: Array) -> Array:
        """With the same combination as each of `states`, on the line through the state `through`."""
        medians, spreads = _medians(self.whole, np.vstack([through, states]))
        direction = self.weights * spreads[0] ** 2
        offsets = medians[1:] - medians[0]
        wanted = np.outer(offsets @ self.weights / (direction @ self.weights), direction)
        return states + (wanted - offsets) @ np.linalg.pinv(self.slopes).T


def _medians(question: DecisionProblem, points: Array) -> tuple[Array, Array]:
    """state × number: its median, and how widely it is spread."""
    low, middle, high = np.stack(
        [own.quantiles(Frame(points), 0, _SCORES) for own in question.samples.lines], -1
    )
    return middle, high - low


def _decisive(question: DecisionProblem, points: Array) -> Array | None:
    """By state, the one number that the best answer follows: what is estimated, or the gain from an action."""
    task, frame = question.problem.task, Frame(points)
    if task.population is not None and task.population.members > 1:
        return None
    if isinstance(task, Choose) and len(task.losses) == 2:
        value = 1.0 * task.enter(frame)[task.losses[0]] - task.enter(frame)[task.losses[1]]
    elif isinstance(task, Guess) and not task.target.core:
        value = task.outcome(task.enter(frame)).mean()
    else:
        return None
    return widen(value, (len(points), 1))[:, 0]


def projection(question: DecisionProblem) -> Projection | None:
    """None unless the two numbers' families declare the law of a combination, and the loss suggests one."""
    problem, samples = question.problem, question.samples
    lines = [line.marginal for line in samples.lines]
    if len(lines) != 2 or samples.factors or any(line.variable.core for line in lines):
        return None
    if (
        question.is_bayes
        or len(question.terms) > 1
        or leaves_of(question.act().costs.reads, "visible", "hidden")
    ):
        return None
    space = Space(problem)
    steps = np.diag(_STEP * (space.upper - space.lower))[space.free]
    points = (space.lower + space.upper) / 2 + np.vstack([steps, -steps])
    if (
        not len(steps)
        or not space.contains(points).all()
        or (decisive := _decisive(question, points)) is None
    ):
        return None
    ahead, behind = np.split(np.column_stack([_medians(question, points)[0], decisive]), 2)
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
