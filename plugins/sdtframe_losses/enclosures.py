"""What each loss can be when the answer, the outcome or an argument is a range."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

import sdtframe
from sdtframe import Distribution, EnclosedLoss, encloses, within

from .binary import Brier, Log, Misclassification
from .classes import BrierOverClasses, LogOverClasses, OverClasses, WrongClass
from .distance import Absolute, Pinball, Squared, WeightedQuadratic


@encloses(Squared)
class _Squared(EnclosedLoss):
    def __init__(self, weight: Any = 1) -> None:
        self.weight = weight

    def lowest(self, outcome: Distribution) -> Any:
        return self.weight * outcome.var()

    def regret(self, answer: Any, outcome: Distribution, lowest: Any) -> Any:
        return self.weight * (answer - outcome.mean()) ** 2

    def expected(self, answer: Any, outcome: Distribution) -> Any:
        return self.regret(answer, outcome, None) + self.lowest(outcome)

    def regret_from(self, expected: list[Any], centre: Any, outcome: Distribution) -> Any:
        first, second = expected
        return self.weight * (within(second - first**2, 0, np.inf) + (first - (outcome.mean() - centre)) ** 2)


@encloses(WeightedQuadratic)
class _WeightedQuadratic(EnclosedLoss):
    def __init__(self, weights: Any) -> None:
        self.matrix = weights if weights.ndim in (2, 4) else weights[..., None] * np.eye(weights.shape[-1])

    def lowest(self, outcome: Distribution) -> Any:
        return 0.0

    def __call__(self, answer: Any, outcome: Any) -> Any:
        error = answer - outcome
        return ((error[..., None] * self.matrix).sum(-2) * error).mean(-1)


@encloses(Pinball)
class _Pinball(EnclosedLoss):
    scale = 1

    def __init__(self, level: Any) -> None:
        self.level = level

    def __call__(self, answer: Any, outcome: Any) -> Any:
        error = outcome - answer
        return self.scale * np.maximum(self.level * error, (self.level - 1) * error)

    def expected(self, answer: Any, outcome: Distribution) -> Any:
        if isinstance(outcome, sdtframe.Certain):
            return self(answer, outcome.value)
        return self.scale * (self.level * (outcome.mean() - answer) + outcome.shortfall(answer))

    def lowest(self, outcome: Distribution) -> Any:
        if isinstance(outcome, sdtframe.Certain):
            return 0.0
        if hasattr(outcome, "values") and type(outcome).values is not sdtframe.EnclosedDistribution.values:
            return np.stack([self.expected(value, outcome) for value in outcome.values()], -1).min(-1)
        return self.expected(outcome.quantile(np.asarray(self.level)), outcome)


@encloses(Absolute)
class _Absolute(_Pinball):
    scale = 2

    def __init__(self) -> None:
        super().__init__(0.5)


class _Binary(EnclosedLoss):
    def __init__(self, classes: Any = None) -> None:
        pass

    def expected(self, answer: Any, outcome: Distribution) -> Any:
        return self(answer, within(outcome.mean(), 0, 1))

    def lowest(self, outcome: Distribution) -> Any:
        return self.expected(within(outcome.mean(), 0, 1), outcome)


@encloses(Misclassification)
class _Misclassification(_Binary):
    __call__ = Misclassification.__call__

    def __init__(self, false_positive: Any = 1, false_negative: Any = 1, classes: Any = None) -> None:
        self.false_positive, self.false_negative = false_positive, false_negative
        self._least: Any = None

    def lowest(self, outcome: Distribution) -> Any:
        self._least = np.minimum(self.expected(0.0, outcome), self.expected(1.0, outcome))
        return self._least

    def regret_from(self, expected: list[Any], centre: Any, outcome: Distribution) -> Any:
        return self.regret(expected[0], outcome, self._least)


@encloses(Log)
class _Log(_Binary):
    __call__ = Log.__call__

    def lowest(self, outcome: Distribution) -> Any:
        from scipy.special import entr

        chance = within(outcome.mean(), 0, 1)
        return entr(chance) + entr(1 - chance)


@encloses(Brier)
class _Brier(_Binary):
    __call__ = Brier.__call__

    def regret_from(self, expected: list[Any], centre: Any, outcome: Distribution) -> Any:
        return _Squared().regret_from(expected, centre, outcome)


class _OverClasses(EnclosedLoss):
    """A proof's answers are plain numbers, unless they read the state or a continuous draw."""

    def __init__(self, kind: type[OverClasses], classes: Any) -> None:
        self.plain = kind(classes)

    def expected(self, answer: Any, outcome: Distribution) -> Any:
        if isinstance(answer, sdtframe.Enclosure):
            raise sdtframe.NoEnclosure("a loss over classes has no rule for ranges of answers")
        return (self.plain.chances(outcome) * self.plain.by_class(answer)).sum(-1)

    def lowest(self, outcome: Distribution) -> Any:
        return self.plain.entropy(within(self.plain.chances(outcome), 0, 1))


for _kind in (WrongClass, LogOverClasses, BrierOverClasses):
    sdtframe.declare(_kind, enclosure=functools.partial(_OverClasses, _kind))


sdtframe.declare(Log, log_of=lambda answer: answer * (1 - answer))
sdtframe.declare(
    WeightedQuadratic,
    growth=lambda length, answer, outcome, weights: length * abs(weights) * (answer - outcome) ** 2,
)
