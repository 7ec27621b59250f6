"""A study whose risks a plugin estimates itself, with a run's workers, checkpoints and cube."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from sdtframe.cube.assemble import Subject, assemble
from sdtframe.cube.findings import Findings, Summary
from sdtframe.cube.objectives import objective_key
from sdtframe.errors import Span
from sdtframe.graph.arithmetic import constant
from sdtframe.model.problem import Rule
from sdtframe.numerics.arrays import Array
from sdtframe.numerics.bound import Bound
from sdtframe.plugin.offers import Objective
from sdtframe.risk.engine import MEASURES, REPLICATES, Estimate
from sdtframe.runtime import jobs
from sdtframe.runtime.checkpoints import Setting, named_checkpoint
from sdtframe.runtime.content import Opaque
from sdtframe.runtime.context import working
from sdtframe.study.run import check_counts

if TYPE_CHECKING:
    import xarray as xr


@dataclass
class _Design:
    cells: dict[str, tuple[Array, Array]]
    failed: Sequence[str]
    summaries: dict[tuple[str, str], Summary] = field(default_factory=dict)


class ExternalStudy:
    """Use it as a context, inside which `run` does jobs. Then `record` each design, and ask for the `cube`.

    The keywords are those of `evaluate`. States are known by their position in `states`, which names them.
    """

    Job = jobs.Job

    def __init__(
        self,
        name: str,
        predictors: Sequence[str],
        designs: Mapping[str, list[Any]],
        states: Sequence[str],
        *,
        draws: int | None = None,
        seed: int = 0,
        client: Any = None,
        workers: int | None = None,
        progress: bool | None = None,
        checkpoint: Setting = None,
    ) -> None:
        check_counts(draws, seed, workers)
        self.name, self.predictors, self.designs, self.states = name, list(predictors), designs, states
        self.seed, self._where, self._checkpoint = int(seed), (client, workers, progress), checkpoint
        self._stack = ExitStack()
        self._found: dict[tuple[int, ...], _Design] = {}

    def __enter__(self) -> ExternalStudy:
        kept = named_checkpoint([self.name], self.name, self.seed, self._checkpoint)
        self._executor, self._display = self._stack.enter_context(working(kept, *self._where))
        return self

    def __exit__(self, *details: Any) -> None:
        self._stack.close()

    def expect(self, work: Any) -> None:
        """Fails now if a cluster could not take the user's code in `work`, and digests it before it can change."""
        self._executor.expect(work)
        if self._executor.checkpoint is not None:
            with suppress(Opaque):
                self._executor.checkpoint.content(work)

    def run(self, work: list[jobs.Job], phase: str) -> list[Any]:
        """The results, in order. `phase` says what is being done, in the line of progress."""
        self._display.phase(phase, paced=True)
        return self._executor(work)

    def record(
        self, design: tuple[int, ...], cells: dict[str, tuple[Array, Array]], failed: Sequence[str] = ()
    ) -> None:
        """`cells` has the value and the standard error of "risk" and "regret", each by state × predictor."""
        self._found[design] = _Design(cells, failed)

    def summarise(
        self,
        design: tuple[int, ...],
        objective: Objective,
        predictor: str,
        estimate: tuple[float, float, Array],
        state: int | None = None,
    ) -> None:
        """`estimate` is a value, its standard error, and up to 32 independent terms of its error, for pairing."""
        value, se, terms = estimate
        noise = np.zeros(REPLICATES)
        noise[: len(terms)] = terms * se * np.sqrt(REPLICATES * (REPLICATES - 1) / ((terms @ terms) or 1))
        witness = None if state is None else np.array([float(state)])
        summary = Summary(Bound(float(value), "simulated", witness=witness, se=float(se)), noise)
        self._found[design].summaries[objective_key(objective, self.predictors), predictor] = summary

    def cube(self, criteria: Sequence[str], draws: int, notes: Sequence[str], command: str) -> xr.Dataset:
        """A report gives `notes` as the method, and `command` as the way to reproduce it."""
        unread = constant(np.nan, Span(self.name, 1, 1, 0, ""))
        rules = [Rule(label, label, False, {}, unread) for label in self.predictors]
        findings = {position: self._findings(rules, design) for position, design in self._found.items()}
        cube = assemble(
            Subject("", self.name, self.designs),
            np.arange(float(len(self.states)))[:, None],
            np.where(np.arange(len(self.states)), "search", "grid"),
            findings,
            [{"name": name, "label": name, "arguments": {}} for name in criteria],
            {"draws": draws, "seed": self.seed, "method": "simulate", "precision": None},
        )
        cube = cube.assign_coords(state_name=("state", np.array(self.states)))
        return cube.assign_attrs(notes=json.dumps(notes, ensure_ascii=False), command=command)

    def _findings(self, rules: list[Rule], design: _Design) -> Findings:
        failed = np.isin(self.predictors, design.failed)
        value, se = (
            np.where(failed[:, None], np.nan, np.stack([design.cells[name][side] for name in MEASURES], -1))
            for side in (0, 1)
        )
        estimates = [Estimate(value[:, k], se[:, k]) for k in range(len(rules))]
        methods = np.where(failed, "failed", "simulated").tolist()
        return Findings(rules, estimates, np.ones(len(self.states), bool), design.summaries, methods)
