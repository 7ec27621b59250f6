"""A model cut down to one criterion, and the verdict of the driver on it."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from sdtframe.cube.entries import Entry, entries
from sdtframe.cube.objectives import objectives_of
from sdtframe.cube.reduction import apply_criterion, criterion_use, finish_verdict, title_of
from sdtframe.errors import PredictorFailure
from sdtframe.model.model import Model
from sdtframe.model.problem import CriterionUse, Problem
from sdtframe.runtime.checkpoints import Setting
from sdtframe.study.default_draws import steady_draws
from sdtframe.study.failed import despite_failure
from sdtframe.study.goals import stored_arguments
from sdtframe.study.run import evaluate


@dataclass(frozen=True)
class Options:
    """As for `evaluate`."""

    draws: int | None = None
    seed: int = 0
    method: str = "auto"
    client: Any = None
    workers: int | None = None
    progress: bool | None = False
    checkpoint: Setting = None
    prove: bool | Literal["never"] = False

    def steady(self, model: Model) -> Options:
        """With as many draws at every design, since their values are held against a target or one another."""
        return dataclasses.replace(self, draws=self.draws or steady_draws(model.first))


class _Narrowed(Model):
    def __init__(self, model: Model, use: CriterionUse, design: Mapping[str, Any], label: str | None) -> None:
        vars(self).update(vars(model))
        self._use, self._label = use, label
        self.designs = model.designs | {name: [value] for name, value in design.items()}
        self.first = next(self.problems())[1]

    def problem(self, design: Mapping[str, Any]) -> Problem | None:
        if (problem := super().problem(design)) is None:
            return None
        rules = [rule for rule in problem.rules if self._label in (None, rule.label)]
        asked = {own.measure.partition("[")[0] for own in objectives_of(self._use.offer, self._use.arguments)}
        asked |= {constraint.measure for constraint in problem.subject_to}
        reports = [report for report in problem.reports if report.name in asked]
        return dataclasses.replace(problem, rules=rules, reports=reports, criteria=[self._use])


def stated_criterion(model: Model, name: str | None) -> CriterionUse:
    """The model's own statement of it, if there is one; by default its first. `name` may have arguments."""
    stated = [use for use in model.first.criteria if name in (None, use.label, use.offer.name)]
    if stated:
        return stated[0]
    return model.criterion(str(name)) if "(" in str(name) else criterion_use(model.registry, str(name), {})


def judged(
    model: Model,
    use: CriterionUse,
    options: Options,
    design: Mapping[str, Any] | None = None,
    label: str | None = None,
    only: Sequence[Mapping[str, Any]] = (),
    failures: list[PredictorFailure] | None = None,
) -> list[Entry]:
    """Every predictor, or the one with `label`, at every design that agrees with `design`, or at `only` these.

    With a list `failures`, a predictor's failure goes there, and the others are judged.
    """
    narrowed = _Narrowed(model.only(only) if only else model, use, design or {}, label)
    cube, failure = despite_failure(lambda: evaluate(narrowed, **vars(options)))
    if failure is not None:
        if failures is None:
            raise failure
        failures.append(failure)
    result = apply_criterion(cube, use.offer, stored_arguments(use.arguments))
    verdict = finish_verdict(cube, result, use.label, title_of(use))
    return [entry for entry in entries(verdict, failed=True) if not entry.is_oracle]
