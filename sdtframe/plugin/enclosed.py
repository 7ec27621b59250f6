"""Base classes for the enclosures of distributions and losses: the same formulas, for parameters that are ranges."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from sdtframe.numerics.arrays import Array, Enclosed
from sdtframe.numerics.enclosure import NoEnclosure, Variables, ranges, stack
from sdtframe.numerics.sums import add_up
from sdtframe.plugin.distribution import Distribution, Mixture, Pick
from sdtframe.plugin.loss import LossFunction
from sdtframe.plugin.operation import encloses

NEGLIGIBLE = 1e-200  # a proof leaves out samples that are together no more probable than this
_MOST_VALUES = 5000


class EnclosedDistribution(Distribution, Enclosed):
    """Every argument may be an Enclosure or an array. A method that a subclass leaves out is unknown.

    A discrete distribution gives `density` and either `values` or `beyond`. A continuous one gives `from_score`,
    and `density` where that is smooth between the quantiles.
    """

    def _lacks(self, method: str) -> Any:
        return NoEnclosure(f"the distribution '{self.name}' declares no enclosure of its {method}")

    def values(self) -> Array:
        """All that it can take, whatever the parameters. With `beyond`, they are 0, 1, … as far as a proof goes."""
        if type(self).beyond is EnclosedDistribution.beyond:
            raise self._lacks("values")
        last = np.asarray(16.0)
        while not (self.beyond(last) <= NEGLIGIBLE).all():
            if (last := np.ceil(1.25 * last)) > _MOST_VALUES:
                raise NoEnclosure("this draw has too many values to sum over for ranges of states")
        return np.arange(last + 1)

    def beyond(self, value: Array) -> Array:
        """The most that the probability of anything larger than `value` can be."""
        return 1.0 * (self.values().max() > value)

    def density(self, x: Any) -> Any:
        raise self._lacks("density")

    def cdf(self, x: Any) -> Any:
        return self.expect(lambda value: 1.0 * (value <= x))

    def quantile(self, level: Any) -> Any:
        from scipy.special import ndtri

        return self.from_score(ndtri(level))

    def from_score(self, score: Any) -> Any:
        raise self._lacks("quantiles")

    def on_cell(self, score: Any) -> tuple[Any, Any] | None:
        """Where the quantile function has no formula: any smooth way through the same values as `score` runs through
        its range, and the probability for each unit of `score` along that way."""
        return None

    def expect(self, function: Callable[[Any], Any]) -> Any:
        values = self.values()
        return add_up(
            lambda k: self.density(np.asarray(values[k])) * function(np.asarray(values[k])),
            len(values),
            len(values) > 16,
        )


@encloses(Pick)
class _EnclosedPick(EnclosedDistribution):
    def __init__(self, probs: Any) -> None:
        self.probs = probs

    def values(self) -> Array:
        return np.arange(float(self.probs.shape[-1]))

    def density(self, x: Array) -> Any:
        return (self.probs * stack([1.0 * (x == value) for value in self.values()], -1)).sum(-1)


class EnclosedMixture(Mixture, Enclosed):
    def valid(self) -> Any:
        return True


class EnclosedLoss(LossFunction, Enclosed):
    """`__call__` takes Enclosures. So may `expected`, `lowest`, `regret` and `regret_from`."""

    variables: Variables  # set by the interpreter
    shape: tuple[int, ...] = ()  # of an answer

    def regret(self, answer: Any, outcome: Distribution, lowest: Any) -> Any:
        return self.expected(answer, outcome) - lowest

    def lowest(self, outcome: Distribution) -> Any:
        """No lower than any answer could make it, and no higher than the mean does."""
        anything: Any = self.variables.between(*self.answers).spanning(self.shape)
        low, high = (
            ranges(self.expected(anything, outcome))[0],
            ranges(self.expected(outcome.mean(), outcome))[1],
        )
        return self.variables.between(low, high)


class EnclosedPlainLoss(EnclosedLoss):
    def __init__(self, function: Callable[..., Any], arguments: dict[str, Any]) -> None:
        self.function, self.arguments = function, arguments

    def __call__(self, answer: Any, outcome: Any) -> Any:
        return self.function(answer, outcome, **self.arguments)
