"""The best possible rule of a model, design by design."""

from __future__ import annotations

import itertools
import math
import numbers
import time
import warnings
from pathlib import PurePath
from typing import Any

import numpy as np

from sdtframe.cube.entries import Entry
from sdtframe.cube.reduction import criterion_use, title_of
from sdtframe.errors import ModelError, PredictorFailure, SdtError
from sdtframe.graph.variables import assignments
from sdtframe.model.model import Model
from sdtframe.model.problem import CriterionUse, Problem, Rule
from sdtframe.model.resampling import table_row
from sdtframe.model.tasks import Guess
from sdtframe.numerics.arrays import Array
from sdtframe.numerics.bound import Bound
from sdtframe.optimal.beside import Rivals
from sdtframe.optimal.optima import Binding, Optimum, Standing
from sdtframe.optimal.question import DecisionProblem, question
from sdtframe.optimal.routes import solve_question
from sdtframe.optimal.rule import OptimalRule
from sdtframe.optimal.solved import Solved
from sdtframe.report.solutions import cautions
from sdtframe.runtime.checkpoints import Setting
from sdtframe.runtime.context import running
from sdtframe.runtime.jobs import Job
from sdtframe.runtime.shipping import array_settings
from sdtframe.study import goals
from sdtframe.study.run import checked_effort
from sdtframe.study.single_criterion import Options, judged, stated_criterion
from sdtframe.study.solution import Solution

CRITERIA = ("minimax_regret", "minimax", "bayes", "bayes_regret")


def solve(
    model: Model,
    criterion: str | None = None,
    *,
    tolerance: float = 1e-4,
    prior: str | None = None,
    compare: bool = True,
    draws: int | None = None,
    seed: int = 0,
    method: str = "auto",
    client: Any = None,
    workers: int | None = None,
    progress: bool | None = None,
    checkpoint: Setting = None,
) -> Solution:
    """For each design, the rule that is best among all rules, and bounds on its value.

    The lower bound is the Bayes value of a prior, which no rule can beat. The upper bound is the
    rule's own value, proved as for any predictor. A warning says if they are not within the relative
    `tolerance`. The rule keeps the model's constraints. `criterion` is one of CRITERIA, with the model's
    own arguments for it; by default minimax_regret, or the first criterion of a model that has
    `subject to`, `where` or `measure`. `prior` names the prior of a Bayes criterion.
    With `compare`, the model's predictors are judged too; `draws`, `seed` and `method` apply to them.
    """
    options = Options(draws, seed, method, client, workers, progress, checkpoint)
    solution, failures = solution_of(model, criterion, tolerance, prior, compare, options)
    if failures:
        raise failures[0]
    for caution in cautions(solution):
        warnings.warn(caution, stacklevel=2)
    return solution


def solution_of(
    model: Model, criterion: str | None, tolerance: float, prior: str | None, compare: bool, options: Options
) -> tuple[Solution, list[PredictorFailure]]:
    """What `solve` gives, and the failures of the model's predictors that are left out of it."""
    checked_effort(model, options.draws, options.seed, options.method, options.workers)
    options = options.steady(model)
    if not (isinstance(tolerance, numbers.Real) and 1e-8 <= tolerance <= 0.5):
        raise SdtError(f"the tolerance must be a number from 1e-08 to 0.5, not {tolerance!r}")
    use, started = _criterion(model, criterion, prior), time.monotonic()
    with array_settings():
        questions, rules = zip(*_questions(model, use), strict=True)
    jobs = [
        Job(
            solve_question,
            (own, float(tolerance)),
            0.3 + 1e-4 * math.exp(own.samples.log_cases),
            holds_gil=True,
        )
        for own in questions
    ]
    rivals = compare and any(not rule.is_oracle for rule in model.first.rules)
    failures: list[PredictorFailure] = []
    try:
        entries = (
            [own for own in judged(model, use, options, failures=failures) if not own.failed]
            if rivals
            else []
        )
    except PredictorFailure as failure:  # of them all
        entries, failures = [], [failure]
    where = options.client, options.workers, options.progress, options.checkpoint
    with running(model, options.seed, *where) as (executor, display):
        display.count_from(started)
        display.phase("solving" if len(jobs) == 1 else f"solving {len(jobs):,} designs")
        every: list[Solved | None] = executor(jobs)
    if not (results := [solved for solved in every if solved]):
        raise questions[0].impossible()
    impossible = [own.problem.design for own, solved in zip(questions, every, strict=True) if not solved]
    questions, rules = (tuple(itertools.compress(own, every)) for own in (questions, rules))
    problems = [own.problem for own in questions]
    optima = [_optimum(problem, found, entries) for problem, found in zip(problems, results, strict=True)]
    beside = [_rivals(*own, entries) for own in zip(questions, rules, results, strict=True)]
    about = {
        "file": PurePath(model.file).name,
        "model": model.text,
        "overrides": {
            name: np.asarray(sorted(v) if isinstance(v, set) else v).astype(str).tolist()
            for name, v in model.settings.overrides.items()
        },
        "criterion": use.label,
        "bounds": [[optimum.lower, optimum.upper] for optimum in optima],
    }
    actions = getattr(model.first.task, "actions", ())
    rule = OptimalRule(
        [problem.design for problem in problems], [found.table for found in results], actions, about
    )
    return Solution(
        use.label, title_of(use), float(tolerance), model.designs, optima, impossible, rule, beside
    ), failures


def _criterion(model: Model, name: str | None, prior: str | None) -> CriterionUse:
    if name is None:
        first = stated_criterion(model, None)
        focused = model.first.subject_to or first.arguments.keys() & {"measure", "where"}
        name = first.label if focused else CRITERIA[0]
    known = name.partition("(")[0].strip() in CRITERIA or any(
        use.label == name for use in model.first.criteria
    )
    if not known or (use := stated_criterion(model, name)).offer.name not in CRITERIA:
        raise SdtError(
            f"the best possible rule can be found under {', '.join(CRITERIA)}, and not under {name!r}"
        )
    if use.arguments.get("against") is not None:
        if name != use.offer.name:
            raise SdtError(f"the best possible rule cannot be found under {use.label}")
        use = criterion_use(model.registry, name, {k: v for k, v in use.arguments.items() if k == "prior"})
    if prior is None or prior == use.arguments.get("prior"):
        return use
    if not use.offer.name.startswith("bayes"):
        raise SdtError(f"{name} uses no prior. Ask for the criterion bayes.")
    if use.arguments.keys() - {"prior"}:
        raise SdtError(f"{use.label} is the model's own statement: name the prior there")
    return criterion_use(model.registry, use.offer.name, {"prior": prior})


def _refuse_memorising(model: Model, problem: Problem) -> None:
    """A run scores a rule on rows that it has not seen, and the game knows nothing of that."""
    task = problem.task
    if not isinstance(task, Guess) or task.population is None or not task.population.given:
        return
    if any(table_row(task.target, variable, model.statements) for variable in problem.variables):
        raise task.target.span.error(
            "the sample and the member are rows of one table, so the best possible rule would memorise it",
            "If the table lists the kinds of member, and is no sample of them, draw the outcome with '~', "
            f"as in {task.target.detail.name} ~ bernoulli(…).",
        )


def _questions(model: Model, use: CriterionUse) -> list[tuple[DecisionProblem, list[Rule]]]:
    """With each design's predictors. Any design that cannot be solved is refused here, before the work on the others."""
    questions = []
    for _, problem in model.problems():
        _refuse_memorising(model, problem)
        # A condition may read the design.
        own = next((stated for stated in problem.criteria if stated.label == use.label), use)
        (objective,) = goals.objectives(problem, [own])
        try:
            asked = question(problem, objective)
        except ModelError:
            raise
        except SdtError as error:
            where = f"at {assignments(problem.design)}, " * bool(problem.design)
            raise SdtError(f"{model.file}: {where}{error}") from None
        if asked is not None:
            questions.append((asked, problem.rules))
    if not questions:
        raise model.first.constraints[-1].span.error(
            "no state meets the requirements: the set of states is empty",
            "Loosen a require, or widen a state's range.",
        )
    return questions


def _rivals(asked: DecisionProblem, rules: list[Rule], solved: Solved, entries: list[Entry]) -> Rivals:
    """A predictor that is tuned has an answer only once it has been judged."""
    tuned = {entry.label: entry.tuned for entry in entries if entry.design == asked.problem.design}
    answers = {
        rule.label: rule.at(tuned.get(rule.label, {})).answer
        for rule in rules
        if not rule.is_oracle and (rule.label in tuned or not rule.intervals)
    }
    heavy = [states[weights >= 0.02 * weights.max(initial=0)] for states, weights in solved.prior]
    return Rivals(asked.samples, answers, np.vstack(heavy), solved.arguments)


def _columns(problem: Problem, states: Array, weights: Array, heading: str) -> dict[str, Array]:
    """A column for each element of the state, then the weights; sorted by state."""
    order = np.lexsort([weights, *states.T[::-1]])
    columns: dict[str, Array] = {}
    for unknown in problem.unknowns:
        for position, column in zip(np.ndindex(unknown.shape), states.T[unknown.columns], strict=True):
            name = unknown.name + "".join(f"[{k}]" for k in position)
            columns[f"state {name}" if name == heading else name] = column[order]
    return columns | {heading: weights[order]}


def _optimum(problem: Problem, solved: Solved, entries: list[Entry]) -> Optimum:
    lower, upper = solved.lower, solved.upper

    def standing(entry: Entry) -> Standing:
        if (
            entry.eligible
            and entry.trusted
            and entry.evidence == "proved"
            and solved.value.evidence != "simulated"
        ):
            # A rule below the lower bound is an error.
            Bound(entry.value, "found", solved.surely, entry.upper)
        vanishes = upper - lower >= abs(lower)
        above = (
            (entry.value - lower) / abs(lower) if not vanishes else 0.0 if entry.value <= upper else math.inf
        )
        return Standing(
            entry.value, entry.se, above, entry.trusted, entry.evidence, entry.method, entry.eligible
        )

    constraints = {
        constraint.name: Binding(constraint.label, worst, _columns(problem, *part, "multiplier"))
        for constraint, worst, part in zip(problem.subject_to, solved.worst, solved.prior[1:], strict=True)
    }
    predictors = {entry.label: standing(entry) for entry in entries if entry.design == problem.design}
    support = _columns(problem, *solved.prior[0], "weight")
    *ends, _ = _columns(problem, solved.extent, np.arange(2), "weight").items()
    extent = {name: (float(low), float(high)) for name, (low, high) in ends}
    return Optimum(
        problem.design,
        lower,
        upper,
        solved.closed,
        solved.surely,
        solved.value,
        support,
        extent,
        predictors,
        constraints,
    )
