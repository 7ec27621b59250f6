"""Fits learners on samples of a table's rows, and adds up their losses on the rows that they did not see.

Samples come in cycles. The rows are shuffled, and each sample of the cycle leaves out the next run of them, so
each is a simple random sample and every row is left out at least once. Cycles are independent.
"""

import contextlib
import io
import math
import random
import threading
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

import sdtframe

from ..estimators import answers_of, classifies, quietly, seeded
from .table import Scoring, Table

GROUPS = 32  # of cycles, whose spread gives the errors
SPLITS = 5  # of the K-fold validation whose claim is shown
_FIRST_CLAIMS, _CLAIM_EVERY = 6, 16  # the cycles in which a smaller sample is fitted too, for that claim
_TURN = threading.RLock()


@dataclass(frozen=True)
class Cycle:
    """The first `draws` samples of n rows in one cycle."""

    seed: int
    rows: int
    n: int
    number: int
    draws: int

    @staticmethod
    def length(rows: int, n: int) -> int:
        return math.ceil(rows / (rows - n))

    def samples(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """The training rows of each, in random order, and the other rows."""
        order = np.random.default_rng([self.seed, self.n, self.number]).permutation(self.rows)
        samples = []
        for draw in range(self.draws):
            training = order[np.arange(self.n) - (draw + 1) * self.n % self.rows]
            unseen = np.ones(self.rows, bool)
            unseen[training] = False
            samples.append((training, np.flatnonzero(unseen)))
        return samples


@dataclass
class Scored:
    """One learner in one cycle."""

    sums: np.ndarray  # of each row's losses
    excess: float | None = None  # by how much the mean loss rises when a fold of the first sample is left out
    failure: str = ""


@contextlib.contextmanager
def _on_its_own() -> Iterator[None]:
    """Fits are silenced and seeded through settings of the whole process, so its threads take turns."""
    with _TURN, quietly(), contextlib.redirect_stdout(io.StringIO()):  # some estimators log every fit
        states = np.random.get_state(), random.getstate()
        try:
            yield
        finally:
            np.random.set_state(states[0])
            random.setstate(states[1])


def score_cycle(estimator: Any, table: Table, scoring: Scoring, cycle: Cycle) -> Scored:
    scored = Scored(np.zeros(cycle.rows))

    def losses(draw: int, training: np.ndarray, unseen: np.ndarray) -> np.ndarray:
        rng = np.random.default_rng([cycle.seed, cycle.n, cycle.number, draw + 1])
        fresh, data = seeded(estimator, rng), (table.rows(training), table.y[training], table.rows(unseen))
        if scoring.needs_probabilities and classifies(fresh) and not hasattr(fresh, "predict_proba"):
            raise sdtframe.SdtError(f"{scoring.name} loss needs probabilities, and it has no predict_proba")
        np.random.seed(seed := int(rng.integers(2**32)))  # for what shuffles without a random_state
        random.seed(seed)
        answers = (
            answers_of(fresh, *data, scoring.cutoff)
            if scoring.name
            else fresh.fit(*data[:2]).predict(data[2])
        )
        return scoring(answers, table.y[unseen])

    try:
        with _on_its_own():
            for draw, (training, unseen) in enumerate(cycle.samples()):
                own = losses(draw, training, unseen)
                scored.sums[unseen] += own
                if not draw and (cycle.number < _FIRST_CLAIMS or cycle.number % _CLAIM_EVERY == 0):
                    scored.excess = math.nan  # if K-fold fails, the learner itself has not
                    with contextlib.suppress(Exception):
                        kept = training[max(1, round(cycle.n / SPLITS)) :]
                        scored.excess = float(losses(draw, kept, unseen).mean() - own.mean())
    except Exception as error:
        cause = "" if isinstance(error, sdtframe.SdtError) else f"{type(error).__name__}: "
        return Scored(np.zeros(0), failure=cause + (str(error).strip().splitlines() or [""])[0])
    return scored


@dataclass
class Tally:
    """All that the fits on samples of one size have shown."""

    sums: np.ndarray  # group × learner × row
    counts: np.ndarray  # group × row: how often it was left out
    excess: list[list[float]]  # by learner
    failures: dict[int, str] = field(default_factory=dict)
    cycles: int = 0
    draws: int = 0

    @classmethod
    def empty(cls, learners: int, rows: int) -> "Tally":
        return cls(
            np.zeros((GROUPS, learners, rows)), np.zeros((GROUPS, rows)), [[] for _ in range(learners)]
        )

    @property
    def working(self) -> np.ndarray:
        return ~np.isin(np.arange(len(self.excess)), list(self.failures))

    def count(self, cycle: Cycle) -> None:
        self.cycles, self.draws = self.cycles + 1, self.draws + cycle.draws
        for _, unseen in cycle.samples():
            self.counts[cycle.number % GROUPS, unseen] += 1

    def add(self, cycle: Cycle, learner: int, scored: Scored) -> None:
        if scored.failure:
            self.failures.setdefault(learner, scored.failure)
            return
        self.sums[cycle.number % GROUPS, learner] += scored.sums
        self.excess[learner] += [] if scored.excess is None else [scored.excess]
