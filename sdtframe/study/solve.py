"""The best possible rule of a model, design by design."""

from __future__ import annotations

import dataclasses
import math
import numbers
import warnings
from pathlib import PurePath
from typing import Any

import numpy as np

from sdtframe.cube.entries import Entry
from sdtframe.cube.reduction import criterion_use
from sdtframe.errors import ModelError, SdtError
from sdtframe.graph.variables import assignments
from sdtframe.model.model import Model
from sdtframe.model.problem import CriterionUse, Problem
from sdtframe.numerics.arrays import Array
from sdtframe.optimal.exchange import Found, solve_problem
from sdtframe.optimal.optima import Optimum, Standing
from sdtframe.optimal.rule import OptimalRule
from sdtframe.optimal.samples import Samples
from sdtframe.plugin.offers import Objective
from sdtframe.report.solutions import cautions
from sdtframe.runtime.checkpoints import Setting
from sdtframe.runtime.context import running
from sdtframe.runtime.jobs import Job
from sdtframe.runtime.shipping import array_settings
from sdtframe.states.grid import starting_grid
from sdtframe.states.space import Space
from sdtframe.study import goals
from sdtframe.study.run import checked_effort
from sdtframe.study.single_criterion import Options, judged, stated_criterion
from sdtframe.study.solution import Solution

CRITERIA = ("minimax_regret", "minimax", "bayes", "bayes_regret")


def solve(
    model: Model,
    criterion: str = "minimax_regret",
    *,
    tolerance: float = 1e-4,
    prior: str | None = None,
    compare: bool = True,
    draws: int = 2000,
    seed: int = 0,
    method: str = "auto",
    client: Any = None,
    workers: int | None = None,
    progress: bool = False,
    checkpoint: Setting = None,
) -> Solution:
    """For each design, the rule that is best among all rules, and bounds on its value.

    The lower bound is the Bayes value of a prior, which no rule can beat. The upper bound is the
    rule's own value, found as for any predictor. A warning says if they are not within the relative
    `tolerance`. `criterion` is one of CRITERIA, and `prior` names the prior of a Bayes criterion.
    With `compare`, the model's predictors are judged too; `draws`, `seed` and `method` apply to them.
    """
    checked_effort(model, draws, seed, method, workers)
    if not (isinstance(tolerance, numbers.Real) and 1e-8 <= tolerance <= 0.5):
        raise SdtError(f"the tolerance must be a number from 1e-08 to 0.5, not {tolerance!r}")
    use = _criterion(model, criterion, prior)
    (objective,) = goals.objectives(model.first, [use])
    with array_settings():
        jobs = _jobs(model, objective, float(tolerance))
    rivals = compare and any(not rule.is_oracle for rule in model.first.rules)
    options = Options(draws, seed, method, client, workers, progress, checkpoint)
    entries = judged(model, use, options) if rivals else []
    with running(model, seed, client, workers, progress, checkpoint) as (executor, display):
        display.phase("solving")
        results: list[Found] = executor(jobs)
    problems: list[Problem] = [job.arguments[0] for job in jobs]
    optima = [_optimum(problem, found, entries) for problem, found in zip(problems, results, strict=True)]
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
    solution = Solution(use.label, use.offer.title, float(tolerance), model.designs, optima, rule)
    for caution in cautions(solution):
        warnings.warn(caution, stacklevel=2)
    return solution


def _criterion(model: Model, name: str, prior: str | None) -> CriterionUse:
    if name not in CRITERIA:
        raise SdtError(
            f"the best possible rule can be found under {', '.join(CRITERIA)}, and not under {name!r}"
        )
    if not name.startswith("bayes") and prior is not None:
        raise SdtError(f"{name} uses no prior. Ask for the criterion bayes.")
    prior = stated_criterion(model, name).arguments.get("prior") if prior is None else prior
    return criterion_use(model.registry, name, {} if prior is None else {"prior": prior})


def _jobs(model: Model, objective: Objective, tolerance: float) -> list[Job]:
    """Any design that cannot be solved is refused here, before the work on the others."""
    jobs = []
    for _, whole in model.problems():
        problem = dataclasses.replace(whole, rules=[], reports=[], criteria=[])
        if (grid := starting_grid(Space(problem))) is None:
            continue
        try:
            samples = Samples(problem)
        except ModelError:
            raise
        except SdtError as error:
            where = f"at {assignments(problem.design)}, " * bool(problem.design)
            raise SdtError(f"{model.file}: {where}{error}") from None
        samples.check_loss(grid.points[:: 1 + len(grid.points) // 8])
        seconds = 0.3 + 1e-4 * math.exp(sum(factor.log_cells for factor in samples.factors))
        jobs.append(Job(solve_problem, (problem, grid, objective, tolerance), seconds, holds_gil=True))
    if not jobs:
        raise model.first.constraints[-1].span.error(
            "no state meets the requirements: the set of states is empty",
            "Loosen a require, or widen a state's range.",
        )
    return jobs


def _optimum(problem: Problem, found: Found, entries: list[Entry]) -> Optimum:
    order = np.lexsort([found.weights, *found.states.T[::-1]])
    support: dict[str, Array] = {}
    for unknown in problem.unknowns:
        for position, column in zip(np.ndindex(unknown.shape), found.states.T[unknown.columns], strict=True):
            name = unknown.name + "".join(f"[{k}]" for k in position)
            support["state weight" if name == "weight" else name] = column[order]
    support["weight"] = found.weights[order]

    def standing(entry: Entry) -> Standing:
        excess = entry.value - found.lower if entry.se else max(0.0, entry.value - found.lower)
        vanishes = found.upper - found.lower >= abs(found.lower)
        above = excess / abs(found.lower) if not vanishes else 0.0 if entry.value <= found.upper else math.inf
        return Standing(entry.value, entry.se, above, entry.trusted)

    predictors = {entry.label: standing(entry) for entry in entries if entry.design == problem.design}
    return Optimum(
        problem.design,
        found.lower,
        found.upper,
        bool(found.closed),
        bool(found.certified),
        support,
        predictors,
    )
