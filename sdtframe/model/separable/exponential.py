"""A written loss that is a square and exponentials of the error, as LINEX is. Its risk needs only a few means.

With φ(u) = exp(u) − 1 − u, and an answer of mean m,

    E φ(b (answer − outcome)) = exp(−b outcome) × (E φ(b answer) − φ(b m)) + φ(b (m − outcome)),

which is to φ what variance plus squared bias is to the square.
"""

from __future__ import annotations

import math
from collections import defaultdict
from functools import reduce
from typing import Any

import numpy as np

from sdtframe.graph import arithmetic
from sdtframe.graph.frame import Frame
from sdtframe.graph.node import Node
from sdtframe.graph.shifts import ignores_shifts
from sdtframe.model.separable.base import SeparatedGuess, written_estimate
from sdtframe.model.tasks import Guess, Task
from sdtframe.numerics.arrays import Array
from sdtframe.numerics.enclosure import within
from sdtframe.numerics.rounding import TOLERANCE
from sdtframe.plugin.operation import rules_of

_MOST_GROWTH = 8  # of an exponent over the outcomes; a steeper table would swamp the bounds of a proof
_MOST_TERMS = 16

Terms = dict[tuple[int, float], float]  # Σ c × errorᵏ × exp(b × error), by (k, b)


def _times(left: Terms, right: Terms) -> Terms:
    terms: Terms = defaultdict(float)
    for (k, b), c in left.items():
        for (j, a), d in right.items():
            terms[k + j, b + a] += c * d
    return terms


def _terms(node: Node, answer: Node, outcome: Node) -> Terms | None:
    """Of a function of the error alone, so with the outcome at 0."""
    if node in (answer, outcome):
        return {(1, 0.0): 1.0} if node == answer else {}
    if node.is_constant and node.kind == "number" and not node.core and node.present is None:
        return {(0, 0.0): float(node.detail.value)}
    found = [_terms(arg, answer, outcome) for arg in node.args]
    if node.core or node.present is not None or not found or None in found:
        return None
    parts, function = [own or {} for own in found], arithmetic.function_of(node)
    if function is arithmetic.add_terms:
        total: Terms = defaultdict(float)
        for own, sign in zip(parts, node.detail[1], strict=True):
            for key, c in own.items():
                total[key] += sign * c
        return total
    if math.prod(max(1, len(own)) for own in parts) > _MOST_TERMS:
        return None
    if function is arithmetic.multiply_factors:
        for k in (k for k, power in enumerate(node.detail[1]) if power < 0):
            if not (node.args[k].is_constant and node.args[k].value):
                return None
            parts[k] = {(0, 0.0): 1 / node.args[k].value}
        return reduce(_times, parts)
    if function is arithmetic.power and node.args[1].is_constant and node.args[1].value == 2:
        return _times(parts[0], parts[0])
    offer = getattr(node.detail, "offer", None)
    if offer is None or len(parts) > 1 or not parts[0].keys() <= {(0, 0.0), (1, 0.0)}:
        return None
    if not (rules_of(offer.function).log_convex and rules_of(offer.function).log_concave):
        return None
    # Its logarithm is a straight line.
    rate = math.log(offer.function(np.ones(())) / offer.function(np.zeros(())))
    return {
        (0, rate * parts[0].get((1, 0.0), 0)): float(offer.function(np.asarray(parts[0].get((0, 0.0), 0))))
    }


def _phi(u: Any) -> Any:
    return np.expm1(u) - u


class ExponentialGuess(SeparatedGuess):
    """The loss is `least` + `square` × error² + Σ weight × φ(rate × error), with no weight below 0."""

    def __init__(self, written: Guess, least: float, square: float, weights: dict[float, float]) -> None:
        super().__init__(written)
        self.least, self.square, self.weights = least, square, weights

    def lowest(self, frame: Frame) -> Array:
        return np.asarray(self.least)

    def features(self, frame: Frame, answer: Node, centre: Array) -> list[Array]:
        x = self._answer(frame, answer) - centre
        squares = [x * x] if self.square else []
        return self._with_cost(frame, [x, *(_phi(rate * x) for rate in self.weights), *squares])

    def regret_from(self, frame: Frame, expected: list[Array], centre: Array) -> Array:
        (mean, *others), outcome = self._own(expected), self.outcome(frame).mean() - centre
        parts = [
            (weight, np.exp(-b * outcome), _phi(b * mean), _phi(b * (mean - outcome)))
            for b, weight in self.weights.items()
        ]
        parts += [(self.square, 1, mean * mean, (mean - outcome) ** 2)] if self.square else []
        regret: Any = 0
        largest: Any = 0
        for (weight, scale, at_mean, bias), own in zip(parts, others, strict=True):
            regret = regret + weight * (scale * within(own - at_mean, 0, np.inf) + within(bias, 0, np.inf))
            largest = 0 if frame.encloses else largest + weight * scale * own
        return self._finished(frame, regret, largest, expected)


def exponential_guess(task: Task, reference: Array) -> ExponentialGuess | None:
    """The same task, if it has such a loss, whose best answer is the outcome."""
    if (plain := written_estimate(task)) is None:
        return None
    body, *leaves = plain.loss.args
    with np.errstate(all="ignore"):
        if not ignores_shifts(body, leaves) or not (terms := _terms(body, *leaves)):
            return None
        reach = np.ptp(Frame(reference)[plain.target])
    constant, slope, square = (terms.pop((k, 0.0), 0.0) for k in range(3))
    weights = {b: c for (k, b), c in terms.items() if not k and c > 0 and abs(b) * reach <= _MOST_GROWTH}
    slopes, levels = [slope, *(b * c for b, c in weights.items())], [constant, *weights.values()]
    if len(weights) < len(terms) or not square >= 0 or not (square or weights):
        return None
    if not abs(sum(slopes)) <= TOLERANCE * max(map(abs, slopes)) < math.inf:
        return None
    least = sum(levels) * (abs(sum(levels)) > TOLERANCE * max(map(abs, levels)))
    return ExponentialGuess(plain, least, square, weights)
