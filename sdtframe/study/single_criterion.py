"""A model cut down to one criterion, and the verdict of the driver on it."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from sdtframe.cube.entries import Entry, entries
from sdtframe.cube.objectives import objectives_of
from sdtframe.cube.reduction import apply_criterion, criterion_use, finish_verdict, title_of
from sdtframe.model.model import Model
from sdtframe.model.problem import CriterionUse, Problem
from sdtframe.runtime.checkpoints import Setting
from sdtframe.study.goals import stored_arguments
from sdtframe.study.run import evaluate


@dataclass(frozen=True)
class Options:
    """As for `evaluate`."""

    draws: int = 2000
    seed: int = 0
    method: str = "auto"
    client: Any = None
    workers: int | None = None
    progress: bool = False
    checkpoint: Setting = None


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
        asked = [*problem.subject_to, *objectives_of(self._use.offer, self._use.arguments)]
        reports = [report for report in problem.reports if any(own.measure == report.name for own in asked)]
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
) -> list[Entry]:
    """Every predictor, or the one with `label`, at every design that agrees with `design`."""
    cube = evaluate(_Narrowed(model, use, design or {}, label), **vars(options))
    result = apply_criterion(cube, use.offer, stored_arguments(use.arguments))
    verdict = finish_verdict(cube, result, use.label, title_of(use))
    return [entry for entry in entries(verdict) if not entry.is_oracle]
