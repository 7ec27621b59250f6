"""The base class of losses. A subclass must give the loss itself; all else is derived."""

from __future__ import annotations

from typing import Any, ClassVar

import numpy as np

from sdtframe.numerics.arrays import Array
from sdtframe.numerics.roots import minimise_among
from sdtframe.plugin.distribution import Certain, Distribution

_QUANTILES, _MOST_VALUES = 24, 1000
_AT_ONCE = 2**13  # expectations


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

        By default the outcome itself when it is known, and otherwise a search across its range and values.
        """
        if isinstance(outcome, Certain):
            return outcome.value
        tried = self._candidates(outcome)
        return minimise_among(lambda answer: self.expected(answer, outcome), tried, _AT_ONCE, steps=36)

    def _candidates(self, outcome: Distribution) -> Array:
        """Answers along a leading axis: evenly spread, and where the outcome lies, since a loss may forgive
        only a hit or a near miss."""
        low, high = (outcome.quantile(np.asarray(level)) for level in (1e-9, 1 - 1e-9))
        shape = np.broadcast_shapes(low.shape, high.shape, np.shape(self.expected(low, outcome)))

        def leading(values: Array) -> Array:
            return values.reshape(-1, *(1,) * len(shape))

        if outcome.offers("support") and len(values := outcome.support()[0]) <= _MOST_VALUES:
            likely = leading(values)
        else:  # a quantile that was searched for may miss an atom by rounding
            levels = leading((np.arange(_QUANTILES) + 0.5) / _QUANTILES)
            likely = outcome.quantile(levels)
            likely = np.where(np.abs(likely - likely.round(6)) < 1e-9 * (high - low), likely.round(6), likely)
        spread = 2 * low - high + 3 * (high - low) * leading(np.linspace(0, 1, 31))
        parts = (likely, (likely[1:] + likely[:-1]) / 2, spread)
        return np.clip(np.concatenate([np.broadcast_to(p, (len(p), *shape)) for p in parts]), *self.answers)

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
