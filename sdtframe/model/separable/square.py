"""A written loss weight × (scale × h(answer) + shift)², as a relative or a logarithmic squared error is.

Its mean is weight × (scale² × the variance of h + (scale × the mean of h + shift)²), whatever the outcome and the
state do to the three coefficients.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from sdtframe.graph import arithmetic
from sdtframe.graph.algebra import Forms
from sdtframe.graph.frame import Frame
from sdtframe.graph.node import Node
from sdtframe.model.separable.base import SeparatedGuess, written_estimate
from sdtframe.model.tasks import Guess, Task
from sdtframe.numerics.arrays import Array, numeric
from sdtframe.numerics.enclosure import within


class SquareGuess(SeparatedGuess):
    def __init__(self, plain: Guess, function: Node, coefficients: list[Node]) -> None:
        super().__init__(plain)
        self.function, self.coefficients = function, coefficients

    @classmethod
    def of(cls, task: Task) -> SquareGuess | None:
        if (plain := written_estimate(task)) is None:
            return None
        body, answer, _ = plain.loss.args
        forms = Forms(lambda node: answer in node.leaves)
        if len((outer := forms[body]).terms) != 1 or outer.offset.constant != 0:
            return None
        ((square, weight),) = outer.terms.items()
        if arithmetic.function_of(square) is not arithmetic.power or not square.args[1].is_constant:
            return None
        if square.core or square.args[1].value != 2 or len((inner := forms[square.args[0]]).terms) != 1:
            return None
        ((function, scale),) = inner.terms.items()
        suits = function.leaves == {answer} and not function.core and body.present is None
        return cls(plain, function, [weight.node, scale.node, inner.offset.node]) if suits else None

    def _of_answer(self, value: Array) -> Array:
        return numeric(Frame(bound={self.loss.args[1]: numeric(value)})[self.function])

    def _about(self, centre: Array) -> Array:
        return np.nan_to_num(self._of_answer(centre), posinf=0, neginf=0)

    def features(self, frame: Frame, answer: Node, centre: Array) -> list[Array]:
        centred = self._of_answer(self._answer(frame, answer)) - self._about(centre)
        return self._with_cost(frame, [centred, centred * centred])

    def regret_from(self, frame: Frame, expected: list[Array], centre: Array) -> Array:
        (mean, second), known = (
            self._own(expected),
            frame.child({self.loss.args[2]: self.outcome(frame).mean()}),
        )
        weight, scale, shift = (numeric(known[node]) for node in self.coefficients)
        bias: Any = scale * (mean + self._about(centre)) + shift
        risk = weight * (scale * scale * within(second - mean * mean, 0, np.inf) + bias * bias)
        largest = 0 if frame.encloses else weight * scale * scale * second
        return self._finished(frame, risk - self.lowest(frame), largest, expected)
