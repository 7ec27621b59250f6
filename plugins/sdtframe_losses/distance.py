"""Losses that grow with the distance between answer and outcome."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

import sdtframe
from sdtframe import Distribution

Array = NDArray[Any]


def _needs_mean(outcome: Distribution) -> None:
    if not np.isfinite(outcome.mean()).all():
        raise sdtframe.SdtError("the outcome has no finite mean, so every answer has infinite risk")


class Squared(sdtframe.LossFunction):
    """weight × (answer − outcome)². The best answer is the mean."""

    power_law = True
    quadratic = True

    def __init__(self, weight: Any = 1) -> None:
        if not (np.asarray(weight) >= 0).all():
            raise sdtframe.SdtError("the weight must not be negative")
        self.weight = weight

    def _weighted(self, value: Array) -> Array:
        return value if isinstance(self.weight, int) and self.weight == 1 else self.weight * value

    def __call__(self, answer: Array, outcome: Array) -> Array:
        return self._weighted((answer - outcome) ** 2)

    def check(self, outcome: Distribution) -> None:
        _needs_mean(outcome)

    def best(self, outcome: Distribution) -> Array:
        return outcome.mean()

    def lowest(self, outcome: Distribution) -> Array:
        variance = outcome.var()
        return np.where(variance == 0, 0, self._weighted(variance))  # even where the weight is infinite

    def regret(self, answer: Array, outcome: Distribution, lowest: Array) -> Array:
        return self(answer, outcome.mean())

    @staticmethod
    def features(answer: Array, centre: Array) -> list[Array]:
        centred = answer - centre
        return [centred, centred * centred]

    def regret_from(self, expected: list[Array], centre: Array, outcome: Distribution) -> Array:
        first, second = expected
        regret = np.maximum(second - first**2, 0) + (first - (outcome.mean() - centre)) ** 2
        # Where the variance cancelled nearly all its digits, NaN asks for a direct sum instead,
        # unless the error is below 1e-13 and negligible beside the regret in other states too.
        lost, regret = regret < 1e-8 * second, self._weighted(regret)
        if lost.any():
            small = self._weighted(second) <= min(
                1e3, 1e5 * regret.max(initial=0, where=~lost & np.isfinite(regret))
            )
            regret = np.where(lost & ~small, np.nan, regret)
        return regret


class Pinball(sdtframe.LossFunction):
    """level × the error when the answer is too low, and (1 − level) × it when too high. Best is that quantile."""

    power_law = True
    scale, convex = 1, True

    def __init__(self, level: Any) -> None:
        if not np.all((np.asarray(level) > 0) & (np.asarray(level) < 1)):
            raise sdtframe.SdtError("the level must be between 0 and 1")
        self.level = np.asarray(level, float)

    def __call__(self, answer: Array, outcome: Array) -> Array:
        error = outcome - answer
        return np.maximum(self.scale * self.level * error, self.scale * (self.level - 1) * error)

    def check(self, outcome: Distribution) -> None:
        _needs_mean(outcome)

    def expected(self, answer: Array, outcome: Distribution) -> Array:
        if isinstance(outcome, sdtframe.Certain) or outcome.offers("support"):
            return super().expected(answer, outcome)
        return self.scale * (self.level * (outcome.mean() - answer) + outcome.shortfall(answer))

    def best(self, outcome: Distribution) -> Array:
        return outcome.quantile(self.level)


class Absolute(Pinball):
    """|answer − outcome|. The best answer is the median."""

    scale = 2

    def __init__(self) -> None:
        super().__init__(0.5)


class WeightedQuadratic(sdtframe.LossFunction):
    """e′We divided by the length of the error vector e. A vector of weights is the diagonal of W."""

    power_law = True
    joint = True

    def __init__(self, weights: Any) -> None:
        weights = np.asarray(weights, float)
        # Weights that vary with the state come with two leading axes.
        self.matrix = weights if weights.ndim in (2, 4) else weights[..., None] * np.eye(weights.shape[-1])
        lowest = np.linalg.eigvalsh(self.matrix + self.matrix.swapaxes(-2, -1)).min()
        if lowest < -1e-10 * np.abs(self.matrix).max():
            raise sdtframe.SdtError("the weights must be positive semi-definite")

    def __call__(self, answer: Array, outcome: Array) -> Array:
        error = answer - outcome
        return ((error[..., None, :] @ self.matrix)[..., 0, :] * error).mean(-1)

    def best(self, outcome: Distribution) -> Array:
        return outcome.mean()

    def check(self, outcome: Distribution) -> None:
        if not isinstance(outcome, sdtframe.Certain):
            raise sdtframe.SdtError("it is a loss for estimate; under predict, use squared(weight = […])")
        if outcome.value.shape[-1] != self.matrix.shape[-1]:
            raise sdtframe.SdtError(
                f"there are {self.matrix.shape[-1]} weights for {outcome.value.shape[-1]} elements"
            )
