"""The base class of losses. A subclass must give the loss itself; all else is derived."""

from __future__ import annotations

from typing import Any, ClassVar

import numpy as np

from sdtframe.numerics.arrays import Array
from sdtframe.numerics.roots import minimise
from sdtframe.plugin.distribution import Certain, Distribution


class LossFunction:
    """The arguments of `__init__` are the arguments in a model file. All methods broadcast."""

    joint: ClassVar[bool] = False  # takes whole vectors on the last axis, and is not averaged over elements
    answers: ClassVar[tuple[float, float]] = (-np.inf, np.inf)  # any other answer is a failure
    bounded: ClassVar[bool] = False  # simulation need not look for heavy tails
    classifies: ClassVar[bool] = False  # an answer is the probability of saying 1

    def __call__(self, answer: Array, outcome: Array) -> Array:
        raise NotImplementedError

    def check(self, outcome: Distribution) -> None:
        """Raises SdtError if the loss makes no sense for such outcomes."""

    def expected(self, answer: Array, outcome: Distribution) -> Array:
        return outcome.expect(lambda value: self(answer, value))

    def best(self, outcome: Distribution) -> Array:
        """The answer with the lowest expected loss.

        By default the outcome itself when it is known, and otherwise a search across its range.
        """
        if isinstance(outcome, Certain):
            return outcome.value
        low, high = (outcome.quantile(np.asarray(level)) for level in (1e-9, 1 - 1e-9))
        low, high = np.clip(2 * low - high, *self.answers), np.clip(2 * high - low, *self.answers)
        return minimise(lambda answer: self.expected(answer, outcome), low, high, points=31)

    def lowest(self, outcome: Distribution) -> Array:
        return self.expected(self.best(outcome), outcome)

    def regret(self, answer: Array, outcome: Distribution, lowest: Array) -> Array:
        return self.expected(answer, outcome) - lowest

    @staticmethod
    def features(answer: Array, centre: Array) -> list[Array]:
        """Functions of the answer alone whose expectations give the regret in every state.

        With them, exact evaluation visits each sample once and not once a state. `centre` is a
        typical answer, to subtract before squaring.
        """
        raise NotImplementedError

    def regret_from(self, expected: list[Array], centre: Array, outcome: Distribution) -> Array:
        """The regret, from the expectation of each of `features`."""
        raise NotImplementedError


class PlainLoss(LossFunction):
    """A loss given as `function(answer, outcome, …)`."""

    def __init__(self, function: Any, arguments: dict[str, Any]) -> None:
        self.function, self.arguments = function, arguments

    def __call__(self, answer: Array, outcome: Array) -> Array:
        return np.asarray(self.function(answer, outcome, **self.arguments), float)
