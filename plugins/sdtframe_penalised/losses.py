"""Smooth losses of an outcome and a linear index."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

import sdtframe

Derivatives = tuple[np.ndarray, np.ndarray, np.ndarray]


class FitError(sdtframe.SdtError, ValueError):
    """Settings or data that cannot be fitted. A ValueError too, as scikit-learn's callers expect."""


@dataclass(frozen=True)
class SmoothLoss:
    """A loss m(y, η) that is twice differentiable in the index η = a + x'b.

    `derivatives(y, index)` gives the loss and its first two derivatives in the index, element by element.
    `mean(index)` is the prediction, and `outcomes` the interval in which y must lie.
    """

    derivatives: Callable[[np.ndarray, np.ndarray], Derivatives]
    mean: Callable[[np.ndarray], np.ndarray] = np.asarray
    outcomes: tuple[float, float] = (-np.inf, np.inf)

    def at(self, y: np.ndarray, index: np.ndarray) -> Derivatives:
        # A trial step may overflow; the caller rejects it by its infinite loss.
        with np.errstate(all="ignore"):
            value, slope, curvature = self.derivatives(y, index)
        if np.shape(curvature) != index.shape:
            curvature = np.broadcast_to(curvature, index.shape)
        return value, slope, curvature

    def check_derivatives(self, y: np.ndarray, index: np.ndarray) -> None:
        """Refuse derivatives that central differences contradict, since they would tune wrongly, silently."""
        step = 1e-5 * (1 + np.abs(index))
        below, here, above = (self.at(y, index + move * step) for move in (-1, 0, 1))
        for order, name in enumerate(("first", "second")):
            measured = (above[order] - below[order]) / (2 * step)
            stated = np.stack([point[order + 1] for point in (below, here, above)])
            slack = 1e-3 * np.abs(measured) + 1e-12 * (1 + np.abs(here[order])) / step
            if np.any((measured < stated.min(0) - slack) | (measured > stated.max(0) + slack)):
                raise FitError(f"the loss's {name} derivative in the index disagrees with finite differences")


def _squared(y: np.ndarray, index: np.ndarray) -> Derivatives:
    error = index - y
    return 0.5 * error * error, error, np.ones_like(error)


def _logit(y: np.ndarray, index: np.ndarray) -> Derivatives:
    # Written in the smaller of the two probabilities, which keeps its digits when classes separate.
    odds = np.exp(-np.abs(index))
    larger = 1 / (1 + odds)
    smaller = odds * larger
    wrong = (index > 0) - y
    slope = wrong + np.where(index > 0, -smaller, smaller)
    return np.log1p(odds) + wrong * index, slope, smaller * larger


def _logistic(index: np.ndarray) -> np.ndarray:
    odds = np.exp(-np.abs(index))
    return np.where(index > 0, 1, odds) / (1 + odds)


def _poisson(y: np.ndarray, index: np.ndarray) -> Derivatives:
    rate = np.exp(index)
    return rate - y + y * (np.log(np.where(y > 0, y, 1)) - index), rate - y, rate


SQUARED = SmoothLoss(_squared)
LOSSES = {
    "squared": SQUARED,
    "logit": SmoothLoss(_logit, _logistic, (0, 1)),
    "poisson": SmoothLoss(_poisson, np.exp, (0, np.inf)),
}
