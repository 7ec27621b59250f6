"""From noisy risks of rows to the worst case of a shift, without the bias of having chosen it from that noise.

With r the rows' risks, the worst case is f(r) = max w·r over the shift's weights. f is convex, so f at the
estimate r + e is too high, on average by ½E[e′He], where H is f's curvature. Weights that are chosen on part of
the draws and judged on the rest give a value that is too low, by the same term for the noise of that part.
With F folds the two biases stand as F − 1 to F, so the point (F − 1)/(2F − 1) of the way from the first value
to the second has neither.

The way is measured in the logarithm of the rise above the central weights. That matters where noise is large:
if risks are normal across rows with variance s², and their noise has variance v, the first rise is proportional
to √(s² + v), the second to about s²/√(s² + v), and the truth, s, is their geometric mean.

Where f has a kink, as when groups tie, some bias is left, but the truth still lies between the two values on
average: so a quarter of their gap is added to the standard error.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from .fits import GROUPS, Tally
from .shifts import Grouping, Shift

FOLDS = 4
_CORRECTION, _DOUBT = (FOLDS - 1) / (2 * FOLDS - 1), 1 / 4  # shares of the gap
_NUMBERS_AT_ONCE = 2**16


def widening(terms: int) -> float:
    """An error from few terms is itself uncertain. Widened by this, two of them cover as often as with GROUPS."""
    from scipy.special import stdtrit

    return float(stdtrit(terms - 1, 0.975) / stdtrit(GROUPS - 1, 0.975))


@dataclass(frozen=True)
class Risks:
    """Estimates for each learner × row, or × group of rows."""

    whole: np.ndarray
    held: np.ndarray  # fold × …: from the draws of one fold
    rest: np.ndarray  # fold × …: from those of the others
    errors: np.ndarray  # group of draws × …: independent terms that add up to the error of `whole`
    shares: np.ndarray  # of the draws, by fold

    @classmethod
    def of_rows(cls, tally: Tally) -> "Risks":
        sums, counts = tally.sums[: tally.cycles], tally.counts[: tally.cycles, None]
        by_fold = [np.array([own[fold::FOLDS].sum(0) for fold in range(FOLDS)]) for own in (sums, counts)]
        total, count = (own.sum(0) for own in by_fold)
        errors = counts * (-total / count)
        errors += sums
        errors *= widening(len(sums)) * np.sqrt(len(sums) / (len(sums) - 1)) / count
        rest, shares = (total - by_fold[0]) / (count - by_fold[1]), by_fold[1].sum((1, 2)) / count.sum()
        return cls(total / count, by_fold[0] / by_fold[1], rest, errors, shares)

    def of_groups(self, grouping: Grouping | None) -> "Risks":
        if grouping is None:
            return self
        whole, held, rest, errors = map(grouping.means, (self.whole, self.held, self.rest, self.errors))
        return Risks(whole, held, rest, errors, self.shares)


@dataclass(frozen=True)
class Estimates:
    """Means under some weights, as if those had not been chosen from the same draws. They subtract as pairs."""

    plain: np.ndarray
    bias: np.ndarray
    gap: np.ndarray  # by how much more they flatter these draws than weights from other draws do
    errors: np.ndarray  # … × group of draws

    def __getitem__(self, index: Any) -> "Estimates":
        return Estimates(*(own[index] for own in vars(self).values()))

    def __sub__(self, other: "Estimates") -> "Estimates":
        return Estimates(*map(np.subtract, vars(self).values(), vars(other).values()))

    @property
    def value(self) -> np.ndarray:
        return self.plain - self.bias

    @property
    def se(self) -> np.ndarray:
        return np.sqrt((self.errors**2).sum(-1) + (_DOUBT * self.gap) ** 2)


class States:
    """The weights that a comparison records: the central ones, and those under which a contrast is highest.

    The contrasts are each learner's risk, minus that, and its risk less each rival's.
    """

    def __init__(self, learners: int) -> None:
        own, rival = np.nonzero(~np.eye(learners, dtype=bool))
        one = np.eye(learners)
        self.contrasts = np.vstack([np.zeros(learners), one, -one, one[own] - one[rival]])
        self.highest, self.lowest = 1 + np.arange(learners), 1 + learners + np.arange(learners)
        self.against = np.zeros((learners, learners), int)  # a learner against itself has the centre
        self.against[own, rival] = 1 + 2 * learners + np.arange(len(own))

    def names(self, labels: list[str]) -> list[str]:
        pairs = (f"worst for {a} against {b}" for a in labels for b in labels if a != b)
        return ["central", *(f"{end} for {label}" for end in ("worst", "best") for label in labels), *pairs]


def _corrections(rise: np.ndarray, gap: np.ndarray) -> np.ndarray:
    """The share of each gap that is bias. A gap that is next to nothing leaves the geometric mean to rounding."""
    with np.errstate(all="ignore"):
        lost = gap / rise
        shares = (1 - np.maximum(1 - lost, 0) ** _CORRECTION) / lost
    return np.where((lost > 1e-8) & (rise > 0), shares, _CORRECTION)


class WorstCases:
    """One shift at one sample size. Only the learners that are `working` are rivals."""

    def __init__(self, shift: Shift, risks: Risks, states: States, working: np.ndarray) -> None:
        self.shift, self.states, self.working, self.unit_risks = shift, states, working, risks.whole
        count, (learners, units) = len(states.contrasts), risks.whole.shape
        self.weights = np.empty((count, units))
        self.weights[0] = shift.weights.centre
        # By fold, state and learner: the mean on the other folds, and on this one, under the others' weights.
        self._chosen_on, self._judged_on = np.empty((2, FOLDS, count, learners))
        step = max(1, _NUMBERS_AT_ONCE // ((1 + FOLDS) * units))
        sources = np.concatenate([risks.whole[None], risks.rest])
        for part in (slice(start, start + step) for start in range(1, count, step)):
            values = states.contrasts[part] @ sources
            chosen = shift.weights.worst(values.reshape(-1, units)).reshape(values.shape)
            self.weights[part] = chosen[0]
            self._chosen_on[:, part], self._judged_on[:, part] = (
                chosen[1:] @ own.mT for own in (risks.rest, risks.held)
            )
        self._flattered = self.weights @ risks.held.mT
        self._chosen_on[:, 0], self._judged_on[:, 0] = risks.rest @ self.weights[0], self._flattered[:, 0]
        self._shares = risks.shares
        errors = (risks.errors.reshape(-1, units) @ self.weights.T).reshape(-1, learners, count).T
        gap = np.tensordot(risks.shares, self._flattered - self._judged_on, 1)
        plain = self.weights @ risks.whole.T
        self._corrections = _corrections(
            *((states.contrasts * own).sum(1) for own in (plain - plain[0], gap))
        )
        self.risk = Estimates(plain, self._corrections[:, None] * gap, gap, errors)  # state × learner

    def regret(self) -> Estimates:
        """state × learner, against the best of the learners in that state."""
        best = np.where(self.working, self.risk.value, np.inf).argmin(1)
        return self.risk - self.risk[np.arange(len(best))[:, None], best[:, None]]

    def highest_risk(self) -> Estimates:
        return self.risk[self.states.highest, np.arange(len(self.working))]

    def highest_regret(self) -> tuple[Estimates, np.ndarray]:
        """By learner, and the state of each. The rival is chosen from the noise too, so it is chosen in each fold."""
        learners, against = np.arange(len(self.working)), self.states.against

        def excess(risks: np.ndarray) -> np.ndarray:
            """From … × state × learner to … × learner × rival, each in the state that is worst for the pair."""
            return risks[..., against, learners[:, None]] - risks[..., against, learners]

        def toughest(risks: np.ndarray) -> np.ndarray:
            return np.where(self.working, excess(risks), -np.inf).argmax(-1)

        rival, rivals = toughest(self.risk.plain), toughest(self._chosen_on)
        judged = np.take_along_axis(excess(self._judged_on), rivals[..., None], -1)[..., 0]
        gap = self._shares @ (excess(self._flattered)[:, learners, rival] - judged)
        state = against[learners, rival]
        found = self.risk[state, learners] - self.risk[state, rival]
        return Estimates(
            found.plain, np.minimum(self._corrections[state] * gap, found.plain), gap, found.errors
        ), state
