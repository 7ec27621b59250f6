"""What is asked at one design: a criterion and its constraints. What cannot be solved is refused before any work."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from sdtframe.errors import SdtError, Span
from sdtframe.graph.node import Node
from sdtframe.model.focus import LOSS_MEASURES, report_named
from sdtframe.model.problem import Problem
from sdtframe.model.tasks import Choose, Guess, Task
from sdtframe.optimal.acts import BayesAct, CheapestAction, PosteriorMean
from sdtframe.optimal.convex import ConvexMinimum
from sdtframe.optimal.costs import ActionCosts, ConvexCosts, QuadraticCosts, Term, is_quadratic, unsolvable
from sdtframe.optimal.judge import focused
from sdtframe.optimal.samples import MOST_ANSWERS, MOST_JOINT_CASES, SampleSpace, sample_space
from sdtframe.optimal.sufficiency import reduced
from sdtframe.plugin.offers import Objective
from sdtframe.states.grid import Grid, starting_grid
from sdtframe.states.space import Space

_MOST_UNREDUCED = 100_000
_ROUNDING = 1e-6  # of the logarithm of a number of cases


@dataclass(frozen=True, eq=False)
class DecisionProblem:
    """The first of `objectives`, `terms` and `grids` is the criterion's, and the others are the constraints'."""

    problem: Problem
    samples: SampleSpace
    objectives: list[Objective]
    terms: list[Term]
    grids: list[Grid]
    most_cases: int

    @property
    def is_bayes(self) -> bool:
        return self.objectives[0].summary == "mean"

    @property
    def is_plain(self) -> bool:
        """It asks for the lowest maximum, with no constraint."""
        return not self.is_bayes and len(self.terms) == 1

    @property
    def wants_curve(self) -> bool:
        """An estimate along a continuous draw is a curve, unless steps let its maximum be summed and proved."""
        return self.is_bayes and len(self.terms) == 1 or self.samples.reads_lines

    @property
    def least(self) -> float:
        """No rule's value is lower."""
        return 0.0 if self.terms[0].measure == "regret" and self.problem.task.cost is None else -math.inf

    def act(self) -> BayesAct:
        return bayes_act(self.problem.task, self.terms)

    def measures(self) -> Iterator[tuple[Space, Grid, Objective, Term]]:
        for objective, term, grid in zip(self.objectives, self.terms, self.grids, strict=True):
            yield Space(focused(self.problem, objective)), grid, objective, term

    def impossible(self) -> SdtError:
        labels = " and ".join(constraint.label for constraint in self.problem.subject_to)
        return self.problem.subject_to[-1].span.error(f"no rule can keep to {labels}", "Loosen a bound.")


def question(whole: Problem, criterion: Objective) -> DecisionProblem | None:
    """None if the design has no state."""
    problem = dataclasses.replace(whole, rules=[], criteria=[])
    if (every := starting_grid(Space(problem))) is None:
        return None
    span = check_task(problem.task)
    objectives = [criterion]
    objectives += [
        Objective("max" if c.sign > 0 else "min", c.measure, where=c.where) for c in problem.subject_to
    ]
    stated = [(span, 1, 0.0), *((c.span, c.sign, c.bound) for c in problem.subject_to)]
    terms, grids = [], []
    for objective, (at, sign, bound) in zip(objectives, stated, strict=True):
        report = None if objective.measure in LOSS_MEASURES else report_named(problem, objective.measure)
        terms.append(Term(objective.measure, report, at, sign, bound))
        grid = every if objective.where is None else starting_grid(Space(focused(problem, objective)))
        if grid is None:
            raise objective.where.span.error("no state meets this condition")
        grids.append(grid)
    costs = bayes_act(problem.task, terms).costs
    # Counts tell a reader more than their mean does, so they stay unless there are too many.
    samples = _summarised(problem, costs.reads, False)
    if samples.log_cases > math.log(_MOST_UNREDUCED):
        fewer = _summarised(problem, costs.reads, True)
        samples = fewer if fewer.log_cases < samples.log_cases - _ROUNDING else samples
    problem = samples.problem
    most = MOST_ANSWERS if samples.separable and not costs.needs_answers else MOST_JOINT_CASES
    samples.refuse_if_large(most)
    points = grids[0].points[:: 1 + len(grids[0].points) // 8]
    costs.check(problem.task.enter(samples.survey(np.column_stack([points, np.zeros(len(points))]))))
    return DecisionProblem(problem, samples, objectives, terms, grids, most)


def _summarised(problem: Problem, reads: Sequence[Node], discrete: bool) -> SampleSpace:
    summary, counts = reduced(problem, reads, discrete)
    return sample_space(summary, reads, counts)


def check_task(task: Task) -> Span:
    """Gives the place of its loss."""
    if not isinstance(task, Choose | Guess):
        raise SdtError("the best possible rule can be found under estimate, predict and choose")
    return task.inputs[0].span


def bayes_act(task: Task, terms: Sequence[Term]) -> BayesAct:
    """Refuses a task whose loss has no form that is known."""
    if isinstance(task, Choose):
        return CheapestAction(ActionCosts(task, terms))
    assert isinstance(task, Guess)
    if task.kind.joint:
        raise unsolvable(task, "it must be a loss on each element of the answer")
    if task.kind.classifies:
        return CheapestAction(ActionCosts(task, terms))
    if is_quadratic(task) and len(terms) == 1 and terms[0].report is None:
        return PosteriorMean(QuadraticCosts(task, terms))
    return ConvexMinimum(ConvexCosts(task, terms))
