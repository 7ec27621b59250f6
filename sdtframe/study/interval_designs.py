"""Chooses the designs that range over intervals, such as the constant of a stopping boundary.

Such a design changes the experiment, so each candidate is a study of its own. One value is chosen for each predictor
and each combination of the other designs, and the model is then studied at those, like any with listed designs.
"""

from __future__ import annotations

import dataclasses
import itertools
import math
from collections.abc import Sequence
from typing import Any

from sdtframe.cube.eligibility import allowance
from sdtframe.cube.entries import Worst
from sdtframe.errors import SdtError
from sdtframe.model.model import Model
from sdtframe.model.problem import CriterionUse
from sdtframe.optimise.constrained import Trial, lowest_within
from sdtframe.study.single_criterion import Options, judged

_EXACT_TOLERANCE, _SIMULATED_TOLERANCE = 1e-8, 2e-3
_OUTER_TOLERANCE = 1e-6  # of the first of two intervals, whose values hold the errors of the second's search
_MOST_INTERVALS = 2  # each multiplies the studies by about 25


def _margin(worst: Worst) -> float:
    """With half of what a verdict allows, since the final search rounds differently."""
    beyond = worst.sign * (worst.value - worst.bound) - float(allowance(worst.bound)) / 2
    return beyond / (abs(worst.bound) or 1)


def with_chosen_designs(model: Model, use: CriterionUse, options: Options) -> Model:
    """The model at the values of its intervals that are best under the criterion, within the constraints."""
    if len(model.intervals) > _MOST_INTERVALS:
        raise SdtError(
            f"{model.file}: {_MOST_INTERVALS} designs at most can range over intervals. "
            "List the values of the others, as in linspace(2, 3, 11)."
        )
    if all(rule.is_oracle for rule in model.first.rules):
        model.refuse_intervals()
    # On draws of its own, or the choice would flatter the final estimate.
    options = dataclasses.replace(
        options, seed=options.seed + 1, progress=False, checkpoint=False, prove="never"
    )
    listed = {name: values for name, values in model.designs.items() if name not in model.intervals}
    chosen = []
    for values, rule in itertools.product(itertools.product(*listed.values()), model.first.rules):
        if not rule.is_oracle:
            search = _Search(model, use, options, rule.label)
            chosen.append(search.best(dict(zip(listed, values, strict=True)), list(model.intervals)).result)
    return model.only(chosen)


@dataclasses.dataclass
class _Search:
    model: Model
    use: CriterionUse
    options: Options
    label: str

    def trial(self, design: dict[str, Any]) -> tuple[Trial, bool]:
        """And whether it was simulated."""
        if self.model.problem(design) is None:
            return Trial(math.inf, math.inf, design), False
        (entry,) = judged(self.model, self.use, self.options, label=self.label, only=[design])
        noisy = "simulated" in (entry.evidence, *(own.evidence for own in entry.worst))
        return Trial(entry.value, max(map(_margin, entry.worst), default=-1), design), noisy

    def best(self, design: dict[str, Any], free: Sequence[str]) -> Trial:
        if not free:
            return self.trial(design)[0]
        name, *rest = free
        noisy = self.trial(self.model.first.design | design)[1]
        tolerance = _SIMULATED_TOLERANCE if noisy else _OUTER_TOLERANCE if rest else _EXACT_TOLERANCE
        return lowest_within(
            lambda x: self.best(design | {name: x}, rest), *self.model.intervals[name], tolerance
        )
