"""The best design and predictor together."""

from __future__ import annotations

import dataclasses
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from sdtframe.cube.entries import Entry
from sdtframe.cube.reduction import EXACT_TIE, title_of
from sdtframe.errors import PredictorFailure, SdtError, suggest
from sdtframe.model.model import Model
from sdtframe.model.problem import CriterionUse
from sdtframe.optimal.optima import Optimum
from sdtframe.runtime.checkpoints import Setting
from sdtframe.runtime.context import running
from sdtframe.study.interval_designs import with_chosen_designs
from sdtframe.study.run import checked_effort
from sdtframe.study.screen import Screen, Screened, can_screen
from sdtframe.study.single_criterion import Options, judged, stated_criterion
from sdtframe.study.solve import solve

if TYPE_CHECKING:
    import pandas as pd

BEST_POSSIBLE = "best possible"
LEADERS = 10  # so many of the best eligible pairs are always studied in full
_FEW = 64  # and so is every design, if there are no more than this, or no more that may be eligible


def best_design(
    model: Model,
    over: str | Sequence[str] | None = None,
    *,
    criterion: str | None = None,
    best_possible: bool = False,
    tolerance: float = 1e-4,
    draws: int | None = None,
    seed: int = 0,
    method: str = "auto",
    client: Any = None,
    workers: int | None = None,
    progress: bool | None = None,
    checkpoint: Setting = None,
    prove: bool = False,
) -> pd.DataFrame:
    """Every pair of a design that `require` allows and a predictor, the best first.

    `over` names the designs to choose, by default all; the choice is made for each value of the others.
    The columns are the designs, `predictor`, `value`, `se`, and `best`, which marks the pairs that cannot be
    told from the lowest. With `best_possible`, or if the model has no predictor, each design gets the rule
    from `solve` in place of the predictors: `value` is its upper bound, and a column `lower` is added.
    Then come the evidence for each value, and under constraints `eligible` and each one's worst value.

    Of many designs under constraints, one is dropped at its first violation, and has no value. One that
    cannot be among the best ten is not `searched`, unless `prove` is set: its figures are those of a grid.
    """
    options = Options(draws, seed, method, client, workers, progress, checkpoint, prove)
    table, _, failures = ranked_designs(model, over, criterion, best_possible, tolerance, options)
    if failures:
        raise failures[0]
    return table


def ranked_designs(
    model: Model,
    over: str | Sequence[str] | None,
    criterion: str | None,
    best_possible: bool,
    tolerance: float,
    options: Options,
) -> tuple[pd.DataFrame, list[Entry], list[PredictorFailure]]:
    """The table of `best_design`, an entry for each of its rows, and the failures of those that have no value."""
    import pandas as pd

    checked_effort(model, options.draws, options.seed, options.method, options.workers, not best_possible)
    options = options.steady(model)
    chosen = list(model.designs) if over is None else [over] if isinstance(over, str) else list(over)
    if not chosen:
        raise SdtError(f"{model.file}: there is no design to choose. Add a line such as: design n0 in 1..99")
    for name in chosen:
        if name not in model.designs:
            raise SdtError(f"the model has no design '{name}'. {suggest(name, model.designs)}".strip())
    use = stated_criterion(model, criterion)
    if use.arguments.get("against") == "best":
        raise SdtError(f"{use.label} has another yardstick in each design, so it cannot compare designs")
    if model.intervals:
        chosen = list(dict.fromkeys([*chosen, *model.intervals]))
        model = with_chosen_designs(model, use, options)
    known = [name for name in model.designs if name not in chosen]

    def setting(design: Mapping[str, Any]) -> tuple[int, ...]:
        return tuple(model.designs[name].index(design[name]) for name in known)

    failures: list[PredictorFailure] = []
    if best_possible or all(rule.is_oracle for rule in model.first.rules):
        if use.arguments.keys() - {"prior", "measure", "where"}:
            raise SdtError(f"the best possible rule cannot be found under {use.label}")
        solution = solve(
            model,
            use.label if use.arguments.keys() - {"prior"} else use.offer.name,
            tolerance=tolerance,
            prior=use.arguments.get("prior"),
            compare=False,
            **{name: getattr(options, name) for name in ("client", "workers", "progress", "checkpoint")},
        )
        found = list(map(_best_possible, solution.optima))
    else:
        found = _entries(model, use, options, setting, failures)
    ranked = sorted(found, key=lambda entry: (setting(entry.design), *_rank(entry)))
    for _, group in itertools.groupby(ranked, lambda entry: setting(entry.design)):
        _mark_best(list(group))
    table = pd.DataFrame(map(_row, ranked))
    table.attrs = {"criterion": use.label, "title": title_of(use), "over": chosen, "known": known}
    return table, ranked, failures


@dataclasses.dataclass
class _BestPossible(Entry):
    floor: float = -math.inf  # the solver's lower bound, whether or not it is proved


def _best_possible(optimum: Optimum) -> Entry:
    grounds = (True, True, optimum.certified, optimum.evidence, optimum.value_lower, optimum.value_upper)
    return _BestPossible(
        optimum.design,
        BEST_POSSIBLE,
        optimum.upper,
        0.0,
        False,
        False,
        optimum.method,
        *grounds,
        {},
        {},
        floor=optimum.lower,
    )


def _entries(
    model: Model,
    use: CriterionUse,
    options: Options,
    setting: Callable[[Any], Any],
    failures: list[PredictorFailure],
) -> list[Entry]:
    """Of many designs under constraints, those that a first look leaves in the running are studied, the best first."""
    if math.prod(map(len, model.designs.values())) <= _FEW or not can_screen(model.first, options.method):
        return judged(model, use, options, failures=failures)
    with running(model, options.seed, options.client, options.workers, options.progress, False) as (
        run,
        display,
    ):
        screened = list(Screen(model, use, options.method, run).all(display))
    found: list[Entry] = []
    for _, group in itertools.groupby(
        sorted(screened, key=lambda s: (setting(s.design), s.promise)), lambda s: setting(s.design)
    ):
        waiting, studied = list(group), list[Entry]()
        every = bool(options.prove) or sum(own.promise < math.inf for own in waiting) <= _FEW
        while due := _due(waiting, studied, every):
            studied += judged(
                model, use, options, only=[own.design for own in waiting[:due]], failures=failures
            )
            waiting = waiting[due:]
        found += [*studied, *(entry for own in waiting for entry in own.entries)]
    return found


def _due(waiting: list[Screened], studied: list[Entry], every: bool) -> int:
    """How many to study next: as many as could still be among the leaders, or tie with the best."""
    values = sorted(entry.value for entry in studied if entry.eligible)
    promises = np.array([own.promise for own in waiting])
    if every or len(values) < LEADERS:
        count, unknown = int((promises < math.inf).sum()), int((promises == -math.inf).sum())
        return count if every else min(count, max(LEADERS, unknown))
    return int(np.count_nonzero((promises < values[LEADERS - 1]) | _ties(promises, values[0])))


def _ties(lowest: Any, best: float, noise: float = 0.0) -> Any:
    return lowest <= best + EXACT_TIE * abs(best) + noise


def _rank(entry: Entry) -> tuple[bool, bool, float, bool]:
    missing = math.isnan(entry.value)
    return not entry.eligible, missing, 0.0 if missing else entry.value, not entry.searched


def _mark_best(group: list[Entry]) -> None:
    leader, decidable = group[0], all(entry.trusted for entry in group if entry.eligible)
    for entry in group:
        lowest = entry.floor if isinstance(entry, _BestPossible) else entry.value
        near = entry.searched and _ties(lowest, leader.value, 2 * math.hypot(entry.se, leader.se))
        entry.best = bool(decidable and entry.eligible and near)


def _row(entry: Entry) -> dict[str, Any]:
    row = entry.design | {"predictor": entry.label, "value": entry.value, "se": entry.se}
    row |= {"lower": entry.floor} if isinstance(entry, _BestPossible) else {}
    row |= {f"parameter_{name}": float(value) for name, value in entry.tuned.items()}
    return (
        row | {"best": entry.best} | entry.grounds | {"searched": entry.searched} | entry.constraint_columns
    )
