"""Losses for an outcome that is one of many classes. An answer holds a probability for each, on its last axis."""

from __future__ import annotations

from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

import sdtframe
from sdtframe import Distribution

Array = NDArray[Any]


class OverClasses(sdtframe.LossFunction):
    joint = linear = True
    proper: ClassVar[bool] = True  # the true probabilities are the best answer, so learners give theirs

    def __init__(self, classes: Any, **costs: Any) -> None:
        self.classes = np.asarray(classes)
        if costs:
            raise sdtframe.SdtError(f"{min(costs)} is for an outcome that is 0 or 1")
        if self.classes.ndim != 1 or not 2 <= len(self.classes) == len(np.unique(self.classes)):
            raise sdtframe.SdtError("classes must list two or more different values, such as [1, 2, 3]")

    def by_class(self, answer: Array) -> Array:
        """The loss if the outcome is each class in turn."""
        raise NotImplementedError

    def entropy(self, chances: Any) -> Any:
        """The lowest expected loss, in a form that proofs can enclose."""
        raise NotImplementedError

    def chances(self, outcome: Distribution) -> Array:
        each = [outcome.expect(lambda y, label=label: 1.0 * (y == label)) for label in self.classes]  # type: ignore[misc]
        return np.stack(np.broadcast_arrays(*each), -1)

    def __call__(self, answer: Array, outcome: Array) -> Array:
        return np.where(np.asarray(outcome)[..., None] == self.classes, self.by_class(answer), 0).sum(-1)

    def check(self, outcome: Distribution) -> None:
        if not np.all(np.abs(self.chances(outcome).sum(-1) - 1) <= 1e-8):
            raise sdtframe.SdtError("the outcome takes a value that is not among the classes")

    def expected(self, answer: Array, outcome: Distribution) -> Array:
        chances = self.chances(outcome)
        return (chances * np.where(chances > 0, self.by_class(answer), 0)).sum(-1)

    def best(self, outcome: Distribution) -> Array:
        chances = self.chances(outcome)
        return chances if self.proper else np.eye(len(self.classes))[chances.argmax(-1)]


class WrongClass(OverClasses):
    bounded, proper = True, False

    def by_class(self, answer: Array) -> Array:
        return 1 - answer

    def entropy(self, chances: Any) -> Any:
        return 1 - chances.max(-1)


class LogOverClasses(OverClasses):
    def by_class(self, answer: Array) -> Array:
        with np.errstate(divide="ignore"):
            return -np.log(np.maximum(answer, 0))

    def entropy(self, chances: Any) -> Any:
        from scipy.special import entr

        return entr(chances).sum(-1)


class BrierOverClasses(OverClasses):
    """Σ (probability − indicator)² over the classes; half of that for two, as when they are 0 and 1."""

    bounded = True

    def by_class(self, answer: Array) -> Array:
        total = (answer**2).sum(-1, keepdims=True) - 2 * answer + 1
        return total / 2 if len(self.classes) == 2 else total

    def entropy(self, chances: Any) -> Any:
        return (1 - (chances * chances).sum(-1)) / (2 if len(self.classes) == 2 else 1)
