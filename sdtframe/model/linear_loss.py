"""A loss that is linear in the outcome, as log loss is. Its risk needs only the mean losses at outcomes of 0 and 1."""

from __future__ import annotations

from typing import Any

import numpy as np

from sdtframe.graph.frame import Frame
from sdtframe.graph.node import Node
from sdtframe.model.exponential_loss import LOST
from sdtframe.model.tasks import Guess, Task
from sdtframe.numerics.arrays import Array, weigh
from sdtframe.numerics.enclosure import within


class LinearGuess(Guess):
    def __init__(self, plain: Guess) -> None:
        vars(self).update(vars(plain))
        self.has_features = True

    @classmethod
    def of(cls, task: Task) -> LinearGuess | None:
        suits = type(task) is Guess and task.kind.linear and not (task.loss.leaves or task.target.core)
        return cls(task) if suits and isinstance(task, Guess) else None

    def log_range(self, reach: float) -> float:
        return 10  # the logarithm of a float is within 745 of 0

    def features(self, frame: Frame, answer: Node, centre: Array) -> list[Array]:
        loss, value = frame[self.loss], self._answer(frame, answer)
        return self._with_cost(frame, [loss(value, np.asarray(outcome)) for outcome in (0.0, 1.0)])

    def regret_from(self, frame: Frame, expected: list[Array], centre: Array) -> Array:
        (at_zero, at_one), lowest = self._own(expected), self.lowest(frame)
        chance = within(self.outcome(frame).mean(), 0, 1)
        regret: Any = weigh(1 - chance, at_zero) + weigh(chance, at_one) - lowest
        regret = regret if frame.encloses else np.where(regret < LOST * lowest, np.nan, regret)
        return self._paid_from(frame, self._average(frame, regret), expected)
