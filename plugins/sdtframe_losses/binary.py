"""Losses for an outcome that is 0 or 1. All are linear in the outcome, so only its probability matters."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

import sdtframe
from sdtframe import Distribution

from .classes import BrierOverClasses, LogOverClasses, WrongClass
from .distance import Squared

Array = NDArray[Any]


class _Binary(sdtframe.LossFunction):
    """With `classes`, or an outcome that is known to have others, `over_classes` takes its place."""

    answers = (0.0, 1.0)

    def __init__(self, classes: Any = None) -> None:
        pass

    def check(self, outcome: Distribution) -> None:
        mean = outcome.mean()
        if not np.all(np.abs(outcome.var() - mean * (1 - mean)) <= 1e-8):
            raise sdtframe.SdtError(
                "the outcome must be 0 or 1, unless you list its values, as in classes = [1, 2, 3]"
            )

    def expected(self, answer: Array, outcome: Distribution) -> Array:
        return self(answer, np.clip(outcome.mean(), 0, 1))


class Misclassification(_Binary):
    """The cost of a wrong label. An answer is the probability with which the predictor says 1."""

    bounded = classifies = True
    over_classes = WrongClass

    def __init__(self, false_positive: Any = 1, false_negative: Any = 1, classes: Any = None) -> None:
        if not np.all(np.minimum(false_positive, false_negative) >= 0):
            raise sdtframe.SdtError("costs must not be negative")
        self.false_positive, self.false_negative = false_positive, false_negative

    def __call__(self, answer: Array, outcome: Array) -> Array:
        return self.false_positive * answer * (1 - outcome) + self.false_negative * (1 - answer) * outcome

    def _excess(self, outcome: Distribution) -> Array:
        """What saying 1 costs more than saying 0."""
        mean = outcome.mean()
        return sdtframe.difference(self.false_positive * (1 - mean), self.false_negative * mean)

    def best(self, outcome: Distribution) -> Array:
        return 1.0 * (self._excess(outcome) < 0)

    def regret(self, answer: Array, outcome: Distribution, lowest: Any = None) -> Array:
        excess = self._excess(outcome)
        return np.abs(excess * (answer - (excess < 0)))

    @staticmethod
    def features(answer: Array, centre: Array) -> list[Array]:
        return [answer]

    def regret_from(self, expected: list[Array], centre: Array, outcome: Distribution) -> Array:
        return self.regret(expected[0], outcome)


class Log(_Binary):
    """Minus the log of the probability that the answer gave to the outcome; infinite if that was 0."""

    convex, linear, over_classes = True, True, LogOverClasses

    def __call__(self, answer: Array, outcome: Array) -> Array:
        from scipy.special import xlog1py, xlogy

        return -xlogy(outcome, answer) - xlog1py(1 - outcome, -answer)

    def check(self, outcome: Distribution) -> None:
        # A probability that is estimated is scored as if a 0 or 1 were drawn with it.
        if not (
            isinstance(outcome, sdtframe.Certain) and np.all((outcome.value >= 0) & (outcome.value <= 1))
        ):
            super().check(outcome)

    def best(self, outcome: Distribution) -> Array:
        return np.clip(outcome.mean(), 0, 1)


class Brier(_Binary):
    """The squared distance between the probability that the answer gave to 1 and the outcome."""

    bounded = quadratic = True
    over_classes = BrierOverClasses

    def __call__(self, answer: Array, outcome: Array) -> Array:
        return answer**2 + outcome * (1 - 2 * answer)

    def best(self, outcome: Distribution) -> Array:
        return np.clip(outcome.mean(), 0, 1)

    def regret(self, answer: Array, outcome: Distribution, lowest: Any = None) -> Array:
        return (answer - outcome.mean()) ** 2

    features = staticmethod(Squared.features)

    def regret_from(self, expected: list[Array], centre: Array, outcome: Distribution) -> Array:
        return Squared().regret_from(expected, centre, outcome)
