"""A loss that is linear in the outcome's probabilities, as log loss is. Its risk needs only the mean loss at each outcome."""

from __future__ import annotations

from typing import Any

import numpy as np

from sdtframe.graph.frame import Frame
from sdtframe.graph.node import Node
from sdtframe.model.classes import Classify
from sdtframe.model.separable.base import SeparatedGuess
from sdtframe.model.tasks import Guess, Task
from sdtframe.numerics.arrays import Array, weigh
from sdtframe.numerics.enclosure import within


class LinearGuess(SeparatedGuess):
    def __init__(self, plain: Guess) -> None:
        super().__init__(plain)
        self.outcomes = plain.classes if isinstance(plain, Classify) else np.arange(2.0)

    @classmethod
    def of(cls, task: Task) -> LinearGuess | None:
        if not isinstance(task, Guess) or type(task) not in (Guess, Classify):
            return None
        return cls(task) if task.kind.linear and not (task.loss.leaves or task.target.core) else None

    def _answer(self, frame: Frame, answer: Node) -> Array:
        return self.plain._answer(frame, answer)

    def unusable(self, frame: Frame, answer: Node) -> Array:
        return self.plain.unusable(frame, answer)

    def features(self, frame: Frame, answer: Node, centre: Array) -> list[Array]:
        loss, value = frame[self.loss], self._answer(frame, answer)
        return self._with_cost(frame, [loss(value, np.asarray(outcome)) for outcome in self.outcomes])

    def _chances(self, frame: Frame) -> list[Array]:
        outcome = self.outcome(frame)
        if isinstance(self.plain, Classify):
            return [outcome.expect(lambda y, own=own: 1.0 * (y == own)) for own in self.outcomes]  # type: ignore[misc]
        return [1 - (chance := within(outcome.mean(), 0, 1)), chance]

    def regret_from(self, frame: Frame, expected: list[Array], centre: Array) -> Array:
        lowest = self.lowest(frame)
        regret: Any = sum(map(weigh, self._chances(frame), self._own(expected))) - lowest
        return self._finished(frame, regret, lowest, expected)
