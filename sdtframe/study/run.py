"""Evaluates a model: a study of each design, then one cube."""

from __future__ import annotations

import dataclasses
import functools
import numbers
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from sdtframe import limits
from sdtframe.cube.assemble import assemble
from sdtframe.cube.findings import Findings
from sdtframe.cube.reduction import criterion_use
from sdtframe.cube.spill import SpillFile
from sdtframe.cube.storage import check_cube_path, is_zarr, load_cube, save_cube
from sdtframe.errors import SdtError, suggest
from sdtframe.graph.variables import assignments
from sdtframe.model.model import Model
from sdtframe.model.problem import CriterionUse
from sdtframe.numerics.arrays import Array, distinct_rows
from sdtframe.risk.counts.tile_sums import CACHE_BYTES
from sdtframe.risk.engine import Effort
from sdtframe.risk.evaluator import METHODS, Evaluator
from sdtframe.risk.function import RiskFunction
from sdtframe.runtime.checkpoints import Setting
from sdtframe.runtime.context import running
from sdtframe.runtime.executor import Executor
from sdtframe.runtime.jobs import Runner
from sdtframe.runtime.progress import Progress
from sdtframe.states.grid import Grid, starting_grid
from sdtframe.states.space import Space
from sdtframe.study.default_draws import starting_effort, steady_draws
from sdtframe.study.failed import first_of
from sdtframe.study.goals import stored_arguments
from sdtframe.study.study import Study
from sdtframe.study.survey import ON_THE_GRID, SLAB_CELLS

if TYPE_CHECKING:
    import xarray as xr


def evaluate(
    model: Model,
    draws: int | None = None,
    seed: int = 0,
    method: str = "auto",
    client: Any = None,
    *,
    precision: float | None = None,
    prove: bool | Literal["never"] = False,
    criteria: Sequence[str | tuple[str, Mapping[str, Any]]] = (),
    workers: int | None = None,
    progress: bool | None = None,
    checkpoint: Setting = None,
    out: str | os.PathLike[str] | None = None,
) -> xr.Dataset:
    """The cube of risk and regret, by state × predictor × each design.

    `draws` and `seed` matter only to simulated predictors. By default there are 2,000 draws, but fewer in the
    cells of a dear grid; learners get as many as decide their ranking, or bring its errors to 2%. With `precision`, draws are added until
    each criterion has at most that standard error. `method` is "auto", "exact" or "simulate".
    An exact maximum is proved where that is cheap; `prove` spends whatever a proof takes, or says what prevents one,
    and `prove="never"` only searches.
    `criteria` are searched for besides the model's own, each a name or (name, arguments).
    Work runs on a `dask.distributed` `client`, or else on `workers` cores (default: all).
    `progress` is by default shown in a terminal or a notebook. A long run is checkpointed, and resumes
    when it is called again; `checkpoint` is a folder for that, or False for none. The cube is saved
    to `out`; if that ends in .zarr, it is never whole in memory, and the result reads it lazily.
    If a predictor fails, the others are finished, and the `PredictorFailure` holds their results as `cube`.
    """
    effort = checked_effort(
        model, Effort.draws if draws is None and precision else draws, seed, method, workers, chooses=True
    )
    if prove:
        effort = dataclasses.replace(effort, proof="none" if prove == "never" else "exhaustive")
    if precision is not None and not (isinstance(precision, numbers.Real) and precision > 0):
        raise SdtError(f"precision must be a positive number, not {precision!r}")
    asked = [criteria] if isinstance(criteria, str) else criteria
    extra = [criterion_use(model.registry, *((c, {}) if isinstance(c, str) else c)) for c in asked]
    if out is not None:
        check_cube_path(out)
    if model.intervals:
        from sdtframe.study.interval_designs import Options, with_chosen_designs  # which evaluates in turn

        settings = Options(draws or steady_draws(model.first), seed, method, client, workers)
        model = with_chosen_designs(model, model.first.criteria[0], settings)
    streams = out is not None and is_zarr(out)
    uses = [*model.first.criteria, *extra]
    stored = [
        {"name": use.offer.name, "label": use.label, "arguments": stored_arguments(use.arguments)}
        for use in uses
    ]
    options = {
        "draws": effort.draws,
        "seed": effort.seed,
        "method": method,
        "precision": precision,
        "prove": "never" if prove == "never" else bool(prove),
    }
    with ExitStack() as stack:
        spill = stack.enter_context(closing(SpillFile(out))) if out is not None and streams else None
        with running(model, effort.seed, client, workers, progress, checkpoint) as (executor, display):
            most = limits.STREAMED_CELLS if streams else limits.CUBE_CELLS
            studies = dict(plan_studies(model, method, effort, executor, display, extra, most))
            if any(s.effort.frugal or s.effort.for_cells.draws != effort.draws for s in studies.values()):
                options["draws"] = None
            points, origins, findings = _Campaign(studies, executor, spill).run(precision)
            failures = [failure for study in studies.values() for failure in study.failures.values()]
            if failures and all(
                rule.is_oracle or rule.label in study.failures
                for study in studies.values()
                for rule in study.rules
            ):
                raise first_of(failures, None)
            if out is not None:
                display.phase(f"writing {out}")
            cube = assemble(model, points, origins, findings, stored, options, streams)
            cube.attrs["draws"] = min(study.effort.for_cells.draws for study in studies.values())
            if out is not None:
                save_cube(cube, out)
    cube = load_cube(out) if out is not None and streams else cube
    if failures:
        raise first_of(failures, cube)
    return cube


class _Campaign:
    """The studies of all designs."""

    def __init__(
        self, studies: dict[tuple[int, ...], Study], executor: Executor, spill: SpillFile | None
    ) -> None:
        self.positions, self.studies = list(studies), list(studies.values())
        self.executor, self.spill = executor, spill
        self.room: float = CACHE_BYTES  # for the tables of finished studies
        self.cells = max(len(study.grid.points) * len(study.rules) for study in self.studies)

    def run(self, precision: float | None) -> tuple[Array, Array, dict[tuple[int, ...], Findings]]:
        """The states, where each came from, and each design's findings at them."""
        self._each(lambda index: self._study(index, precision))
        grids = {id(study.grid): study.grid for study in self.studies}.values()
        # Sorted, so that the order of the predictors does not show in the order of the states.
        found = np.unique(np.vstack([study.found_states() for study in self.studies]), axis=0)
        points = np.concatenate([*(grid.points for grid in grids), found])
        origins = np.concatenate([*(grid.origins for grid in grids), np.full(len(found), "search")])
        first = distinct_rows(points)[0]
        points, origins = points[first], origins[first]
        findings = self._each(lambda index: self._findings(self.studies[index], points))
        priors = max((own.weights for own in findings), key=len)
        for own in findings:  # a design at which every predictor failed has integrated nothing
            own.weights = {name: own.weights.get(name, np.zeros(own.feasible.sum())) for name in priors}
        return points, origins, dict(zip(self.positions, findings, strict=True))

    def _each(self, action: Callable[[int], Any]) -> list[Any]:
        actions = [functools.partial(action, index) for index in range(len(self.studies))]
        return self.executor.together(actions, max(1, SLAB_CELLS // self.cells))

    def _study(self, index: int, precision: float | None) -> None:
        study = self.studies[index]
        if self.spill is not None:
            study.keep = self.spill.keep
        study.run(precision)
        study.risk.evaluator.forget_scans()
        self.room -= study.risk.evaluator.forget_tables(self.room)

    def _findings(self, study: Study, points: Array) -> Findings:
        findings = study.findings(points)
        study.risk.evaluator.forget_tables(0)
        study.risk.evaluator.forget_scans()
        study.on_grid.clear()
        if self.spill is not None:
            self.spill.keep_rest(findings)
        return findings


def checked_effort(
    model: Model, draws: int | None, seed: int, method: str, workers: int | None, chooses: bool = False
) -> Effort:
    """Designs may range over intervals only for a caller that `chooses` them."""
    if not isinstance(model, Model):
        raise SdtError(f"expected a model from sdtframe.load or sdtframe.parse, not {type(model).__name__}")
    if method not in METHODS:
        raise SdtError(f"unknown method {method!r}. {suggest(str(method), METHODS)}")
    check_counts(draws, seed, workers)
    if not chooses:
        model.refuse_intervals()
    return Effort(seed=int(seed), frugal=True) if draws is None else Effort(int(draws), int(seed))


def check_counts(draws: int | None, seed: int, workers: int | None) -> None:
    ranges = {
        "draws": (2 if draws is None else draws, 2, limits.DRAWS),
        "seed": (seed, 0, 2**63 - 1),
        "workers": (1 if workers is None else workers, 1, 4096),
    }
    for name, (value, low, high) in ranges.items():
        if not (isinstance(value, numbers.Real) and low <= value <= high and value == int(value)):
            raise SdtError(f"{name} must be a whole number from {low} to {high:,}, not {value!r}")


def plan_studies(
    model: Model,
    method: str,
    effort: Effort,
    run: Runner,
    display: Progress,
    extra: Sequence[CriterionUse] = (),
    most_cells: int = limits.CUBE_CELLS,
) -> Iterator[tuple[tuple[int, ...], Study]]:
    """A study for each design that has a feasible state, with its engines chosen; nothing is computed yet."""
    labels = [rule.label for rule in model.first.rules]
    if not labels:
        raise SdtError(
            f"{model.file}: the model has no predictor. Add a line such as: predictor average = mean(y)"
        )
    total, cells, planned = int(np.prod([len(values) for values in model.designs.values()])), 0, 0
    previous: Grid | None = None
    for position, problem in model.problems():
        if [rule.label for rule in problem.rules] != labels:
            raise SdtError(f"{model.file}: the members of a family of predictors cannot vary with the design")
        problem = dataclasses.replace(problem, criteria=[*problem.criteria, *extra])
        space = Space(problem)
        grid: Grid | None = starting_grid(space)
        if grid is None:
            continue
        planned += 1
        grid = previous = previous if previous is not None and _same(grid, previous) else grid
        if (cells := max(cells, len(grid.points) * len(labels) * total)) > most_cells:
            raise SdtError(
                f"the cube would have {cells:,} cells, and the limit is {most_cells:,}. Use a smaller grid"
                + (", or stream it with --out CUBE.zarr." if cells <= limits.STREAMED_CELLS else ".")
            )
        evaluator = Evaluator(problem, method, run, failures={})
        where = assignments(problem.design) + (f" ({planned} of {total})" if total > 1 else "")
        own = starting_effort(RiskFunction(evaluator, effort), grid.points) if effort.frugal else effort
        study = Study(space, grid, evaluator, own, functools.partial(_announce, display, where))
        for rule in problem.rules:
            evaluator.engine(study.risk.typical(rule))
        yield position, study
    if not planned:
        raise model.first.constraints[-1].span.error(
            "no state meets the requirements: the set of states is empty",
            "Loosen a require, or widen a state's range.",
        )


def _announce(display: Progress, where: str, text: str) -> None:
    display.phase(f"{where}: {text}" if where else text, paced=text == ON_THE_GRID)


def _same(grid: Grid, other: Grid) -> bool:
    """Designs mostly have one grid, and then hold it once."""
    arrays, others = ([g.points, g.origins, *(g.axes or ())] for g in (grid, other))
    return len(arrays) == len(others) and all(map(np.array_equal, arrays, others))
