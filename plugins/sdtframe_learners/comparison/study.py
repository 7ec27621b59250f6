"""Which learner is safest under shift, on a real table."""

import itertools
import json
import warnings
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

import sdtframe

from ..estimators import classifies, need_scikit_learn
from .fits import Cycle, Tally, score_cycle
from .record import NOTES, record
from .shifts import Shift, ShiftReader
from .table import Scoring, Table, checked_table, scoring_for
from .worst import FOLDS, Estimates, Risks, States, WorstCases

if TYPE_CHECKING:
    import xarray as xr

SHIFTS = ("none", "kl(0.1)", "cvar(0.25)")
FIRST_DRAWS, MOST_DRAWS = 32, 1024  # when none are asked for
# Draws are added until neighbours in each ranking are this many errors apart, or their errors this share of the risk.
DECIDED, ACCURACY = 3, 0.02
_MOST_SUMS = 50_000_000  # rows × learners × sizes, for each of which the sums of all groups are held
_NUMBERS_AT_ONCE = 2**23  # in the results of one round of jobs


def compare(
    learners: Mapping[str, Any] | Sequence[Any],
    X: Any,  # noqa: N803
    y: Any,
    n: int | Sequence[int] | None = None,
    loss: Any = None,
    shifts: str | Sequence[str] = SHIFTS,
    draws: int | None = None,
    seed: int = 0,
    *,
    groups: Any = None,
    client: Any = None,
    workers: int | None = None,
    progress: bool | None = None,
    checkpoint: Any = None,
    command: str | None = None,
) -> "xr.Dataset":
    """The cube of risk, and of regret against the best of the learners, by state × predictor × n × shift.

    The table stands in for the population. A training sample is `n` of its rows (by default four fifths), and a
    row's risk is its mean loss under the fits that did not see it. Each shift is a set of weights on the rows.
    `loss` is as in a model, or a function of predictions and outcomes; by default misclassification for
    classifiers, and otherwise squared. Without `draws`, they are added until each ranking is decided or the
    errors are about 2%. `groups` is a table of more columns for shifts to name, which the learners do not see.
    `command` is kept for a report to show. The other keywords are those of `sdtframe.evaluate`.
    """
    estimators, table = _estimators(learners), checked_table(X, y)
    rows, outcome = len(table.y), str(getattr(y, "name", None) or "y")
    scoring = scoring_for(loss, table.y, all(map(classifies, estimators.values())))
    sizes = _sizes(n, rows)
    if rows * len(estimators) * len(sizes) > _MOST_SUMS:
        raise sdtframe.SdtError(f"rows × learners × sizes may be {_MOST_SUMS:,} at most")
    typed = list(dict.fromkeys([shifts] if isinstance(shifts, str) else shifts)) or ["none"]
    read = list(map(ShiftReader([table.features, _more_columns(groups, rows)], table.y, outcome), typed))
    states, labels = States(len(estimators)), list(estimators)
    options = {"client": client, "workers": workers, "progress": progress, "checkpoint": checkpoint}
    designs: dict[str, list[Any]] = {"n": sizes, "shift": typed}
    with sdtframe.ExternalStudy(
        "compare", labels, designs, states.names(labels), draws=draws, seed=seed, **options
    ) as study:
        study.expect([*estimators.values(), scoring])
        fitter = _Fitter(study, list(estimators.values()), table, scoring, sizes)
        found = fitter.until_settled(read, states, None if draws is None else int(draws))
    failures = {
        (labels[k], size): why for size, tally in fitter.tallies.items() for k, why in tally.failures.items()
    }
    said = [f"{label} fails at n = {size}: {why}" for (label, size), why in failures.items()]
    if len(failures) == len(labels) * len(sizes):
        raise sdtframe.SdtError("\n".join(["no learner could be fitted.", *said]))
    for message in said:
        warnings.warn(message, stacklevel=2)
    variables = record(study, fitter.tallies, found, table, outcome)
    asked = f"n={sizes}, loss={scoring.label!r}, shifts={typed}, draws={draws}, seed={seed}"
    most = max(tally.draws for tally in fitter.tallies.values())
    cube = study.cube(
        ["minimax", "minimax_regret"], most, NOTES, command or f"compare(learners, X, y, {asked})"
    )
    described = {label: " ".join(repr(estimator).split()) for label, estimator in estimators.items()}
    return cube.assign(variables).assign_attrs(loss=scoring.label, learners=json.dumps(described))


def _estimators(learners: Any) -> dict[str, Any]:
    need_scikit_learn("compare")
    from sklearn.base import clone

    if not isinstance(learners, Mapping):
        listed = list(learners) if isinstance(learners, list | tuple) else [learners]
        learners = {type(estimator).__name__: estimator for estimator in listed}
        if len(learners) < len(listed):
            raise sdtframe.SdtError('two learners are of one class. Name them: {"first": …, "second": …}')
    if not learners:
        raise sdtframe.SdtError("there is no learner to compare")
    for name, estimator in learners.items():
        if not isinstance(name, str) or name in ("", "best"):
            raise sdtframe.SdtError(f"a learner cannot be named {name!r}")
        if isinstance(estimator, type) or not all(hasattr(estimator, own) for own in ("fit", "predict")):
            raise sdtframe.SdtError(
                f"the learner '{name}' must be an estimator with fit and predict, such as Ridge()"
            )
        try:
            clone(estimator)
        except (TypeError, RuntimeError) as error:
            raise sdtframe.SdtError(f"the learner '{name}' cannot be cloned: {error}") from None
    return dict(learners)


def _sizes(n: Any, rows: int) -> list[int]:
    sizes = [rows * 4 // 5] if n is None else np.atleast_1d(n).tolist()
    if not sizes or not all(
        isinstance(size, int | float) and 2 <= size < rows and size % 1 == 0 for size in sizes
    ):
        raise sdtframe.SdtError(
            f"n must be a whole number from 2 to {rows - 1:,}, so that some of the table's {rows:,} rows are left "
            f"to score on, not {n!r}"
        )
    return list(dict.fromkeys(map(int, sizes)))


def _more_columns(groups: Any, rows: int) -> Any:
    import pandas as pd

    if groups is None:
        return None
    if len(frame := pd.DataFrame(groups)) != rows:
        raise sdtframe.SdtError(f"X has {rows:,} rows, and groups has {len(frame):,}")
    return frame


class _Fitter:
    def __init__(
        self,
        study: sdtframe.ExternalStudy,
        estimators: list[Any],
        table: Table,
        scoring: Scoring,
        sizes: list[int],
    ) -> None:
        self.study, self.estimators, self.table, self.scoring = study, estimators, table, scoring
        self.rows = len(table.y)
        self.tallies = {n: Tally.empty(len(estimators), self.rows) for n in sizes}

    def until_settled(
        self, shifts: list[Shift], states: States, draws: int | None
    ) -> dict[int, list[WorstCases]]:
        """Each fold of the draws must leave every row out, which sets their least number."""
        lengths = {n: Cycle.length(self.rows, n) for n in self.tallies}
        wanted = {
            n: max(draws, FOLDS * length) if draws else length * max(2 * FOLDS, -(-FIRST_DRAWS // length))
            for n, length in lengths.items()
        }
        found: dict[int, list[WorstCases]] = {}
        while wanted:
            self._fit(wanted)
            for n, count in list(wanted.items()):
                found[n] = self._worst_cases(self.tallies[n], shifts, states)
                del wanted[n]
                if not draws and 2 * count <= MOST_DRAWS and not all(map(_settled, found[n])):
                    wanted[n] = 2 * count
        return found

    @staticmethod
    def _worst_cases(tally: Tally, shifts: list[Shift], states: States) -> list[WorstCases]:
        by_row = Risks.of_rows(tally)
        risks = {grouping: by_row.of_groups(grouping) for grouping in {shift.grouping for shift in shifts}}
        return [WorstCases(shift, risks[shift.grouping], states, tally.working) for shift in shifts]

    def _fit(self, wanted: dict[int, int]) -> None:
        cycles = [
            Cycle(self.study.seed, self.rows, n, start // length, min(length, draws - start))
            for n, draws in wanted.items()
            for length in [Cycle.length(self.rows, n)]
            for start in range(self.tallies[n].draws, draws, length)
        ]
        cycles.sort(key=lambda cycle: cycle.number)
        step = max(1, _NUMBERS_AT_ONCE // (self.rows * len(self.estimators)))
        for start in range(0, len(cycles), step):
            work = [
                (cycle, learner)
                for cycle, learner in itertools.product(
                    cycles[start : start + step], range(len(self.estimators))
                )
                if learner not in self.tallies[cycle.n].failures
            ]
            phase = f"fitting on up to {max(wanted.values()):,} samples"
            results = self.study.run([self._job(*own) for own in work], phase)
            for (cycle, learner), scored in zip(work, results, strict=True):
                self.tallies[cycle.n].add(cycle, learner, scored)
        for cycle in cycles:
            self.tallies[cycle.n].count(cycle)

    def _job(self, cycle: Cycle, learner: int) -> Any:
        """The guess at its seconds only sizes tasks: the executor times how far off such guesses are."""
        estimator = self.estimators[learner]
        return self.study.Job(
            score_cycle,
            (estimator, self.table, self.scoring, cycle),
            cycle.draws * (2e-3 + 1e-5 * cycle.n + 1e-6 * self.rows),
            holds_gil=True,
            identity=(estimator, self.table.digest, self.scoring, cycle),
            kind="fits",
        )


def _settled(found: WorstCases) -> bool:
    risk = found.highest_risk()[found.working]

    def ranked(own: Estimates) -> bool:
        order = np.argsort(own.value)
        steps, fine = own[order[1:]] - own[order[:-1]], (own.se <= ACCURACY * np.abs(risk.value))[order]
        if len(order) < 2:
            return bool(fine.all())
        return bool(((steps.value > DECIDED * steps.se) | (fine[1:] & fine[:-1])).all())

    return ranked(risk) and ranked(found.highest_regret()[0][found.working])
