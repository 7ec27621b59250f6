"""Evaluates a model: a study of each design, then one cube."""

from __future__ import annotations

import dataclasses
import numbers
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from typing import TYPE_CHECKING, Any

import numpy as np

from sdtframe import limits
from sdtframe.cube.assemble import assemble
from sdtframe.cube.reduction import criterion_use
from sdtframe.driver.grid import Grid, starting_grid
from sdtframe.driver.progress import Progress
from sdtframe.driver.space import Space
from sdtframe.driver.study import Study, stored_arguments
from sdtframe.engines.base import Effort, Run
from sdtframe.engines.counts import CACHE_BYTES
from sdtframe.engines.evaluator import METHODS, Evaluator
from sdtframe.engines.executor import Executor
from sdtframe.errors import SdtError, suggest
from sdtframe.graph.variables import shown
from sdtframe.model.model import Model
from sdtframe.model.problem import CriterionUse, Problem
from sdtframe.numerics.arrays import distinct_rows

if TYPE_CHECKING:
    import xarray as xr


def evaluate(
    model: Model,
    draws: int = 2000,
    seed: int = 0,
    method: str = "auto",
    client: Any = None,
    *,
    precision: float | None = None,
    criteria: Sequence[str | tuple[str, Mapping[str, Any]]] = (),
    workers: int | None = None,
    progress: bool = False,
) -> xr.Dataset:
    """The cube of risk and regret, by state × predictor × each design.

    `draws` and `seed` matter only to simulated predictors; with `precision`, draws are added until
    each criterion has at most that standard error. `method` is "auto", "exact" or "simulate".
    `criteria` are searched for besides the model's own, each a name or (name, arguments).
    Work runs on a `dask.distributed` `client`, or else on `workers` cores (default: all).
    """
    effort = checked_effort(model, draws, seed, method, workers)
    if precision is not None and not (isinstance(precision, numbers.Real) and precision > 0):
        raise SdtError(f"precision must be a positive number, not {precision!r}")
    asked = [criteria] if isinstance(criteria, str) else criteria
    extra = [criterion_use(model.registry, *((c, {}) if isinstance(c, str) else c)) for c in asked]
    with closing(Progress(progress)) as display, Executor(workers, client, display.advance) as executor:
        studies = dict(plan_studies(model, method, effort, executor, display, extra))
        room: float = CACHE_BYTES
        for study in studies.values():
            study.run(precision)
            room -= study.gauge.evaluator.forget_tables(room)
        every = [(s.grid.points, s.grid.origins) for s in studies.values()]
        # Sorted, so that the order of the predictors does not show in the order of the states.
        found = np.unique(np.vstack([study.found_states() for study in studies.values()]), axis=0)
        points, origins = (
            np.concatenate(side) for side in zip(*every, (found, np.full(len(found), "search")), strict=True)
        )
        first = distinct_rows(points)[0]
        findings = {}
        for position, study in studies.items():
            findings[position] = study.findings(points[first], precision)
            study.gauge.evaluator.forget_tables(0)
    uses = [*model.first.criteria, *extra]
    stored = [
        {"name": use.offer.name, "label": use.label, "arguments": stored_arguments(use.arguments)}
        for use in uses
    ]
    options = {"draws": effort.draws, "seed": effort.seed, "method": method, "precision": precision}
    return assemble(model, points[first], origins[first], findings, stored, options)


def checked_effort(model: Model, draws: int, seed: int, method: str, workers: int | None) -> Effort:
    if not isinstance(model, Model):
        raise SdtError(f"expected a model from sdtframe.load or sdtframe.parse, not {type(model).__name__}")
    if method not in METHODS:
        raise SdtError(f"unknown method {method!r}. {suggest(str(method), METHODS)}")
    ranges = {
        "draws": (draws, 2, limits.DRAWS),
        "seed": (seed, 0, 2**63 - 1),
        "workers": (1 if workers is None else workers, 1, 4096),
    }
    for name, (value, low, high) in ranges.items():
        if not (isinstance(value, numbers.Real) and low <= value <= high and value == int(value)):
            raise SdtError(f"{name} must be a whole number from {low} to {high:,}, not {value!r}")
    return Effort(int(draws), int(seed))


def plan_studies(
    model: Model, method: str, effort: Effort, run: Run, display: Progress, extra: Sequence[CriterionUse] = ()
) -> Iterator[tuple[tuple[int, ...], Study]]:
    """A study for each design that has a feasible state, with its engines chosen; nothing is computed yet."""
    labels = [rule.label for rule in model.first.rules]
    if not labels:
        raise SdtError(
            f"{model.file}: the model has no predictor. Add a line such as: predictor average = mean(y)"
        )
    total, cells, planned = int(np.prod([len(values) for values in model.designs.values()])), 0, 0
    for position, problem in model.problems():
        if [rule.label for rule in problem.rules] != labels:
            raise SdtError(f"{model.file}: the members of a family of predictors cannot vary with the design")
        problem = dataclasses.replace(problem, criteria=[*problem.criteria, *extra])
        space = Space(problem)
        grid: Grid | None = starting_grid(space)
        if grid is None:
            continue
        planned += 1
        if (cells := max(cells, len(grid.points) * len(labels) * total)) > limits.CUBE_CELLS:
            raise SdtError(
                f"the cube would have {cells:,} cells, and the limit is {limits.CUBE_CELLS:,}. Use a smaller grid."
            )
        evaluator = Evaluator(problem, method, run)
        where = design_words(problem) + (f" ({planned} of {total})" if total > 1 else "")
        study = Study(
            space,
            grid,
            evaluator,
            effort,
            lambda text, where=where: display.phase(f"{where}: {text}" if where else text),
        )  # type: ignore[misc]
        for rule in problem.rules:
            evaluator.engine(study.gauge.score(rule))
        yield position, study
    if not planned:
        raise model.first.constraints[-1].span.error(
            "no state meets the requirements: the set of states is empty",
            "Loosen a require, or widen a state's range.",
        )


def design_words(problem: Problem) -> str:
    return ", ".join(f"{name} = {shown(value)}" for name, value in problem.design.items())
