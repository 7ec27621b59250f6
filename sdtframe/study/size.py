"""The smallest sample size at which each predictor meets a target."""

from __future__ import annotations

import dataclasses
import itertools
import math
import numbers
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from sdtframe import limits
from sdtframe.cube.reduction import title_of
from sdtframe.errors import SdtError, suggest
from sdtframe.model.model import Model
from sdtframe.runtime.checkpoints import Setting
from sdtframe.runtime.context import running
from sdtframe.study.run import checked_effort
from sdtframe.study.single_criterion import Options, stated_criterion
from sdtframe.study.size_limits import Sizes
from sdtframe.study.size_search import Answer, SizeSearch

if TYPE_CHECKING:
    import pandas as pd

_COLUMNS = ("stays", "checked_from", "checked_to")


@dataclass(frozen=True)
class Row:
    over: str
    design: dict[str, Any]  # the others
    target: float | None
    answer: Answer

    @property
    def columns(self) -> dict[str, Any]:
        answer, entry = self.answer, self.answer.entry
        row = {
            "predictor": entry.label,
            **self.design,
            self.over: answer.size,
            "value": entry.value,
            "se": entry.se,
        }
        row |= {name: getattr(answer, name) for name in _COLUMNS} | entry.grounds
        added = {"below": self.target, "approximate": answer.approximate}
        row |= {f"size_{name}" if name in row else name: value for name, value in added.items()}
        return row | entry.constraint_columns


class Question:
    """Making one checks it. Its arguments are those of `size`."""

    def __init__(
        self,
        model: Model,
        over: str,
        below: Any,
        criterion: str | None,
        start: Any,
        up_to: Any,
        options: Options,
    ) -> None:
        effort = checked_effort(model, options.draws, options.seed, options.method, options.workers)
        options = options.steady(model)
        self.effort = dataclasses.replace(effort, draws=options.draws or effort.draws, frugal=False)
        self.targets = _targets(below, bool(model.first.subject_to))
        if not (
            isinstance(start, numbers.Integral)
            and isinstance(up_to, numbers.Integral)
            and 0 <= int(start) <= int(up_to) <= limits.ROWS
        ):
            raise SdtError(
                f"the sizes to try must be whole numbers in order, from 0 to {limits.ROWS:,}, not {start} to {up_to}"
            )
        self.model = _sweeping(model, over)
        self.over = over
        self.ends, self.options = (int(start), int(up_to)), options
        self.use = stated_criterion(self.model, criterion)
        self.title = title_of(self.use)
        self.labels = [rule.label for rule in self.model.first.rules if not rule.is_oracle]
        self.others = {name: values for name, values in self.model.designs.items() if name != over}
        if not self.labels:
            raise SdtError(
                f"{model.file}: the model has no predictor. Add a line such as: predictor average = mean(y)"
            )

    def rows(self) -> Iterator[Row]:
        """Each as soon as it is known."""
        model, options, found = self.model, self.options, False
        quiet = dataclasses.replace(options, progress=False)
        with running(
            model, options.seed, options.client, options.workers, options.progress, options.checkpoint
        ) as (
            executor,
            display,
        ):
            for values in itertools.product(*self.others.values()):
                sizes = Sizes(model, self.over, dict(zip(self.others, values, strict=True)), *self.ends)
                for label in self.labels if sizes.smallest is not None else ():
                    search = SizeSearch(sizes, label, self.use, quiet, self.effort, executor, display)
                    for target in self.targets:
                        found, answer = True, search.answer(target)
                        display.close()
                        yield Row(self.over, sizes.design, target, answer)
        if not found:
            raise sizes.fault or SdtError(
                f"{model.file}: the model allows no value of {self.over} from {self.ends[0]} on"
            )


def size(
    model: Model,
    over: str = "n",
    below: float | Sequence[float] | None = None,
    *,
    criterion: str | None = None,
    start: int = 1,
    up_to: int = 100_000,
    draws: int | None = None,
    seed: int = 0,
    method: str = "auto",
    client: Any = None,
    workers: int | None = None,
    progress: bool | None = None,
    checkpoint: Setting = None,
) -> pd.DataFrame:
    """For each predictor, each other design and each target in `below`, the first whole value of `over` at which
    the predictor keeps the model's constraints and its value is at most the target. Constraints need no target.

    The columns are `predictor`, the other designs, `over`, its `value` and `se`; `stays`, from which no larger
    size that was tried fails; and `checked_from` and `checked_to`, between which every size was tried. Where
    the target is never met, the size is missing and `value` is that at `checked_to`, the largest size tried; if a
    search there is dear and one state rules it out, `value` is missing too, and `value_lower` is what that state shows.
    Then come the evidence for the value, the target `below`, whether simulation makes the size `approximate`, and
    each constraint's worst value. `criterion` is by default the model's first. The other arguments are those of `evaluate`.
    """
    import pandas as pd

    options = Options(draws, seed, method, client, workers, progress, checkpoint)
    question = Question(model, over, below, criterion, start, up_to, options)
    table = pd.DataFrame([row.columns for row in question.rows()]).astype(
        dict.fromkeys([over, *_COLUMNS], "Int64")
    )
    table.attrs = {"criterion": question.use.label, "title": question.title, "over": over}
    table.attrs["below"] = (
        question.targets if isinstance(below, Sequence | np.ndarray) else question.targets[0]
    )
    return table


def _targets(below: Any, constrained: bool) -> list[float | None]:
    if below is None and constrained:
        return [None]
    given = list(below) if isinstance(below, list | tuple | np.ndarray) and len(below) else [below]
    for target in (own for own in given if not (isinstance(own, numbers.Real) and math.isfinite(own))):
        raise SdtError(f"the target must be a number, such as below=0.01, not {target!r}")
    return list(dict.fromkeys(map(float, given)))


def _sweeping(model: Model, over: str) -> Model:
    """The model, with `over` as a design even if it is written as a constant."""
    if over in _COLUMNS:
        raise SdtError(f"'{over}' is the name of a column of the answer. Rename it in the model.")
    if over not in model.designs:
        constants = [
            statement.children[0].text for statement in model.statements if statement.kind == "const"
        ]
        if over not in constants:
            advice = suggest(
                str(over), [*model.designs, *constants], "" if model.designs or constants else "It has none."
            )
            raise SdtError(f"the model has no design or constant '{over}'. {advice}")
        settings = dataclasses.replace(
            model.settings, overrides={**model.settings.overrides, over: [120, 60]}
        )
        model = Model(model.text, model.file, model.registry, settings)
    if over not in model.designs or isinstance(model.designs[over][0], str):
        raise SdtError(f"'{over}' must be one number, such as a sample size")
    return model
