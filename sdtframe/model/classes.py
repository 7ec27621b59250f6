"""Predicting one of many classes. An answer is a class, or a probability for each."""

from __future__ import annotations

import numpy as np

from sdtframe.graph import vectors
from sdtframe.graph.distributions import kind_of
from sdtframe.graph.frame import Frame, widen
from sdtframe.graph.node import Draw, Node
from sdtframe.model.population import Population
from sdtframe.model.tasks import DrawnGuess, Guess
from sdtframe.numerics.arrays import Array
from sdtframe.numerics.rounding import TOLERANCE
from sdtframe.plugin.distribution import Pick

_SUM_TOLERANCE = 1e-6  # some estimators give their probabilities in single precision


def classes_of(outcome: Node) -> Array | None:
    """The values of an outcome that is a categorical draw or a table's column of whole numbers, unless 0 and 1."""
    while outcome.variable and outcome.args:
        outcome = outcome.args[0]
    if outcome.shape:
        return None
    if isinstance(outcome.detail, Draw) and kind_of(outcome) is Pick:
        values = np.arange(float(outcome.args[0].args[0].shape[-1]))
    elif vectors.is_selection(outcome) and outcome.args[0].is_constant:
        values = np.unique(outcome.args[0].detail.value)
    else:
        return None
    return None if np.isin(values, (0, 1)).all() or (values % 1).any() else values


class Classify(Guess):
    """The loss takes the probabilities on a last axis; a class stands for certainty of it."""

    def __init__(self, target: Node, loss: Node, population: Population | None) -> None:
        super().__init__(target, loss, population)
        self.classes: Array = loss.args[loss.detail.parameters.index("classes")].value
        self.requirement = f"one of the {len(self.classes)} classes, or a probability for each"

    def _answer(self, frame: Frame, answer: Node) -> Array:
        value = frame.filled(answer)
        return widen(value, answer.shape) if answer.shape else 1.0 * (value[..., None] == self.classes)

    def unusable(self, frame: Frame, answer: Node) -> Array:
        shares = self._answer(frame, answer)
        return ~((shares >= -TOLERANCE).all(-1) & (np.abs(shares.sum(-1) - 1) <= _SUM_TOLERANCE))


def guess(target: Node, loss: Node, population: Population | None) -> Guess:
    """The task that goes with this loss."""
    if population is not None and population.outcome_draws and not loss.detail.over_classes:
        return DrawnGuess(target, loss, population)
    return (Classify if loss.detail.over_classes else Guess)(target, loss, population)
