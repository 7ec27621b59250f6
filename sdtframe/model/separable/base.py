"""What such tasks have in common."""

from __future__ import annotations

from typing import Any

import numpy as np

from sdtframe.graph.frame import Frame
from sdtframe.model.tasks import Guess, Task
from sdtframe.numerics.arrays import Array

_LOST = 1e-8  # a regret below this share of its largest part has too few digits left


class SeparatedGuess(Guess):
    """The task `plain`, with features."""

    steep = True

    def __init__(self, plain: Guess) -> None:
        vars(self).update(vars(plain))
        self.plain, self.has_features = plain, True

    def _finished(self, frame: Frame, regret: Any, largest: Any, expected: list[Array]) -> Array:
        """NaN asks for a direct sum instead."""
        regret = regret if frame.encloses else np.where(regret < _LOST * largest, np.nan, regret)
        return self._paid_from(frame, self._average(frame, regret), expected)


def written_estimate(task: Task) -> Guess | None:
    """The task, if it estimates one function of the state under a written loss."""
    if type(task) is not Guess or task.loss.detail.offer or task.population is not None:
        return None
    return None if task.target.core or task.target.draws or task.loss.draws else task
