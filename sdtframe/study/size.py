"""The smallest sample size at which each predictor meets a target."""

from __future__ import annotations

import dataclasses
import itertools
import math
import numbers
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from sdtframe import limits
from sdtframe.errors import ModelError, PredictorFailure, SdtError, suggest
from sdtframe.graph.variables import assignments
from sdtframe.model.model import Model
from sdtframe.model.problem import CriterionUse, Problem
from sdtframe.numerics.arrays import Array
from sdtframe.numerics.rounding import exceeds
from sdtframe.optimise.search import Searcher
from sdtframe.risk.engine import Effort
from sdtframe.risk.evaluator import Evaluator
from sdtframe.risk.function import Goal, RiskFunction
from sdtframe.runtime.checkpoints import Setting
from sdtframe.runtime.context import running
from sdtframe.runtime.executor import Executor
from sdtframe.runtime.progress import Progress
from sdtframe.states.grid import starting_grid
from sdtframe.states.space import Space
from sdtframe.study import goals
from sdtframe.study.run import checked_effort
from sdtframe.study.single_criterion import Options, judged, stated_criterion

if TYPE_CHECKING:
    import pandas as pd

_ALL_BELOW = 2000  # every size is tried up to here, where one state can show that it fails
_SMALL = 40  # tried one by one before any doubling: a rule may meet the target only when the sample is small
_LONGEST_GAP = 200  # between two sizes that the model allows
_WITNESSES = 24


def size(
    model: Model,
    over: str = "n",
    below: float | None = None,
    *,
    criterion: str | None = None,
    start: int = 1,
    up_to: int = 100_000,
    draws: int = 2000,
    seed: int = 0,
    method: str = "auto",
    client: Any = None,
    workers: int | None = None,
    progress: bool = False,
    checkpoint: Setting = None,
) -> pd.DataFrame:
    """For each predictor and each other design, the first whole value of `over` whose value is at most `below`.

    The columns are `predictor`, the other designs, `over`, its `value` and `se`; `stays`, from which no larger
    size that was tried fails; and `checked_from` and `checked_to`, between which every size was tried. Where
    the target is never met, the size is missing and `value` is that at `checked_to`, the largest size tried.
    `criterion` is by default the model's first. The other arguments are those of `evaluate`.
    """
    import pandas as pd

    effort = checked_effort(model, draws, seed, method, workers)
    if not (isinstance(below, numbers.Real) and math.isfinite(below)):
        raise SdtError(f"the target must be a number, such as below=0.01, not {below!r}")
    if not (
        isinstance(start, numbers.Integral)
        and isinstance(up_to, numbers.Integral)
        and 0 <= start <= up_to <= limits.ROWS
    ):
        raise SdtError(
            f"the sizes to try must be whole numbers in order, from 0 to {limits.ROWS:,}, not {start} to {up_to}"
        )
    model = _sweeping(model, over)
    use = stated_criterion(model, criterion)
    options = Options(draws, seed, method, client, workers, checkpoint=checkpoint)
    labels = [rule.label for rule in model.first.rules if not rule.is_oracle]
    if not labels:
        raise SdtError(
            f"{model.file}: the model has no predictor. Add a line such as: predictor average = mean(y)"
        )
    others, rows = {name: values for name, values in model.designs.items() if name != over}, []
    with running(model, seed, client, workers, progress, checkpoint) as (executor, display):
        for values in itertools.product(*others.values()):
            sizes = _Sizes(model, over, dict(zip(others, values, strict=True)), int(start), int(up_to))
            for label in labels if sizes.smallest is not None else ():
                trials = _Trials(sizes, label, float(below), use, options, effort, executor, display)
                rows.append({"predictor": label, **sizes.design, **trials.answer()})
    if not rows:
        raise sizes.fault or SdtError(f"{model.file}: the model allows no value of {over} from {start} on")
    table = pd.DataFrame(rows).astype(dict.fromkeys([over, "stays", "checked_from", "checked_to"], "Int64"))
    table.attrs = {"criterion": use.label, "title": use.offer.title, "over": over, "below": float(below)}
    return table


def _sweeping(model: Model, over: str) -> Model:
    """The model, with `over` as a design even if it is written as a constant."""
    if over in ("stays", "checked_from", "checked_to"):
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


class _Sizes:
    """The sizes that make a model, with the other designs fixed."""

    def __init__(self, model: Model, over: str, design: dict[str, Any], start: int, up_to: int) -> None:
        self.model, self.over, self.design, self.start, self.up_to = model, over, design, start, up_to
        self.fault: ModelError | None = None
        self._problems: dict[int, Problem | None] = {}
        own = sorted(int(n) for n in model.designs[over] if start <= n <= up_to)
        self.smallest = next(
            self.allowed(range(start, max([start + _LONGEST_GAP, *own[:1]]) + 1), gaps=False), None
        )

    def problem(self, n: int) -> Problem | None:
        if n not in self._problems:
            try:
                self._problems[n] = self.model.problem(self.design | {self.over: n})
            except ModelError as error:  # such as an odd n, where each arm has n / 2 rows
                self._problems[n], self.fault = None, error
        return self._problems[n]

    def allowed(self, candidates: Iterable[int], gaps: bool = True) -> Iterator[int]:
        """With `gaps`, it ends at a long run that is not allowed."""
        missed = 0
        for n in candidates:
            if not self.start <= n <= self.up_to or gaps and missed > _LONGEST_GAP:
                return
            missed += 1
            if self.problem(n) is not None:
                missed = 0
                yield n

    def between(self, low: int, high: int, near: int) -> int | None:
        """A size above `low` and below `high`, close to `near`."""
        near = min(near, self.up_to)
        upwards, downwards = (
            self.allowed(range(near, high)),
            self.allowed(range(near - 1, low, -1), gaps=False),
        )
        return next((n for n in itertools.chain(upwards, downwards) if n > low), None)


@dataclass
class _Reading:
    value: float
    se: float
    met: bool
    whole: bool  # otherwise the value is that in some state, and only shows that the target is missed


class _Trials:
    """One predictor at many sizes."""

    def __init__(
        self,
        sizes: _Sizes,
        label: str,
        target: float,
        use: CriterionUse,
        options: Options,
        effort: Effort,
        run: Executor,
        display: Progress,
    ) -> None:
        self.sizes, self.label, self.target, self.use = sizes, label, target, use
        self.options, self.effort, self.run, self.display = options, effort, run, display
        self.objectives = goals.objectives(sizes.model.first, [use])
        rule = next(rule for rule in sizes.model.first.rules if rule.label == label)
        # The value is a maximum over states, so one state can show that it is too high.
        self.is_maximum = (
            use.offer.name in ("minimax_regret", "minimax") and not use.arguments and not rule.intervals
        )
        self.witnesses: Array | None = None
        self.readings: dict[int, _Reading] = {}
        self.failure: PredictorFailure | None = None

    def met(self, n: int, whole: bool = False) -> bool:
        if n not in self.readings or whole and not self.readings[n].whole:
            self.display.phase(f"{self.label}: {assignments(self.sizes.design | {self.sizes.over: n})}")
            try:
                self.readings[n] = self._by_search(n, whole) or self._by_driver(n)
            except PredictorFailure as failure:  # a variance needs two rows, say
                if n > _SMALL:
                    raise
                self.readings[n], self.failure = _Reading(math.nan, 0, False, True), failure
        return self.readings[n].met

    def _by_search(self, n: int, whole: bool) -> _Reading | None:
        """None where only a whole run can tell."""
        problem = self.sizes.problem(n)
        assert problem is not None
        rule = next((rule for rule in problem.rules if rule.label == self.label), None)
        if rule is None:
            raise SdtError(
                f"{self.sizes.model.file}: the members of a family of predictors cannot vary with the design"
            )
        if not self.is_maximum:
            return None
        space, goal = Space(problem), Goal(rule, self.objectives[0])
        risk = RiskFunction(Evaluator(problem, self.options.method, self.run), self.effort)
        if not whole and self.witnesses is not None and (inside := space.contains(self.witnesses)).any():
            value, se = goal.combine(risk.measure(self.witnesses[inside], [rule], None, self.effort))
            if exceeds(value - 4 * se, self.target).any():
                return _Reading(float(value.max()), float(se[value.argmax()]), False, False)
        if not risk.is_exact(rule) or (grid := starting_grid(space)) is None:
            return None
        (peaks,) = Searcher(space, grid, risk).search([goal], self.effort)
        if risk.unsettled:
            return None
        self._remember(peaks.points[:6])
        return self._reading(float(peaks.value[0]), 0.0)

    def _by_driver(self, n: int) -> _Reading:
        alone = self.label if not any(objective.against for objective in self.objectives) else None
        found = judged(
            self.sizes.model, self.use, self.options, self.sizes.design | {self.sizes.over: n}, alone
        )
        (entry,) = (entry for entry in found if entry.label == self.label)
        if self.is_maximum and entry.has_state:
            self._remember(np.concatenate([np.ravel(value) for value in entry.state.values()])[None])
        return self._reading(entry.value, entry.se, entry.trusted)

    def _reading(self, value: float, se: float, trusted: bool = True) -> _Reading:
        return _Reading(value, se, trusted and not exceeds(np.asarray(value), np.asarray(self.target)), True)

    def _remember(self, states: Array) -> None:
        self.witnesses = np.vstack([states, *([] if self.witnesses is None else [self.witnesses])])[
            :_WITNESSES
        ]

    def _bracket(self) -> int:
        """A size that meets the target and follows one that does not; or else the largest tried."""
        sizes = self.sizes
        assert sizes.smallest is not None
        low = high = sizes.smallest
        while not self.met(high):
            step = (
                high + 1 if self.is_maximum and high < _SMALL and not self.readings[high].se else 2 * high + 1
            )
            if (larger := sizes.between(high, sizes.up_to + 1, step)) is None:
                return high
            low, high = high, larger
        while (middle := sizes.between(low, high, (low + high + 1) // 2)) is not None:
            low, high = (low, middle) if self.met(middle) else (middle, high)
        return high

    def answer(self) -> dict[str, Any]:
        sizes, first = self.sizes, self._bracket()
        if not self.met(first, whole=True):
            reading = self.readings[first]
            if self.failure is not None and math.isnan(reading.value):
                raise self.failure
            return self._row(None, reading, None, None, first)
        bottom = top = first
        stays: int | None = first
        if not self.readings[first].se:  # with simulation, a step of one is lost in the noise
            for bottom in sizes.allowed(range(first, -1, -1)):
                first = bottom if self.met(bottom) else first
                if first - bottom > _window(first) and not (self.is_maximum and first <= _ALL_BELOW):
                    break
            stays, top = self._settled(first)
        return self._row(first, self.readings[first], stays, bottom, top)

    def _settled(self, first: int) -> tuple[int | None, int]:
        """Where the last failure ends, and how far every size was tried to show it."""
        stays: int | None = first
        top = first
        for top in self.sizes.allowed(itertools.count(first)):
            stays = None if not self.met(top) else top if stays is None else stays
            failures = [n for n, reading in self.readings.items() if n > top and not reading.met]
            if stays is not None and top - stays >= _window(stays) and not failures:
                farther = (
                    self.sizes.between(top, self.sizes.up_to + 1, int(top * times)) for times in (1.5, 2)
                )
                if all(n is None or self.met(n) for n in farther):
                    break
            if top > 4 * first + _ALL_BELOW // 4:  # it may never stay met
                return None, top
        return stays, top

    def _row(
        self, n: int | None, reading: _Reading, stays: int | None, bottom: int | None, top: int
    ) -> dict[str, Any]:
        return {
            self.sizes.over: n,
            "value": reading.value,
            "se": reading.se,
            "stays": stays,
            "checked_from": bottom,
            "checked_to": top,
        }


def _window(n: int) -> int:
    """A run of sizes long enough to span several teeth of the saw that a test's regret draws."""
    return 10 + min(n // 4, int(4 * math.sqrt(n)))
