"""The base class of losses. A subclass must give the loss itself; all else is derived."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from sdtframe.errors import SdtError
from sdtframe.numerics.arrays import Array, chunks
from sdtframe.numerics.bound import PROVED_GAP
from sdtframe.numerics.minimise import minimise
from sdtframe.numerics.rounding import LAST_PLACES, TOLERANCE, difference
from sdtframe.plugin.distribution import Certain, Distribution

_QUANTILES, _MOST_VALUES = 24, 1000
_AT_ONCE = 2**13  # expectations
_NEARBY = 2.0**-10  # the first step away from a known outcome, as a share of it
_MOST_SOUGHT = 32  # elements of an answer that are sought together


class LossFunction:
    """The arguments of `__init__` are the arguments in a model file. All methods broadcast."""

    joint: ClassVar[bool] = False  # takes whole vectors on the last axis, and is not averaged over elements
    answers: ClassVar[tuple[float, float]] = (-np.inf, np.inf)  # any other answer is a failure
    bounded: ClassVar[bool] = False  # simulation need not look for heavy tails
    classifies: ClassVar[bool] = False  # an answer is the probability of saying 1
    linear: ClassVar[bool] = (
        False  # in an outcome from 0 to 1 or in those of classes, and at most logarithmic in the answer
    )
    # Its form in the answer, for every outcome. That gives its Bayes act, which the best possible rule needs.
    quadratic: ClassVar[bool] = False  # a parabola, so the act is a weighted posterior mean
    convex: ClassVar[bool] = False  # the act is the one dip of the posterior loss
    power_law: ClassVar[bool] = (
        False  # it grows like a power of a far-off answer, so a pole shows as infinite risk
    )
    least: float = -np.inf  # the loss is never lower, so the search for the best answer can stop there

    def __call__(self, answer: Array, outcome: Array) -> Array:
        raise NotImplementedError

    def check(self, outcome: Distribution) -> None:
        """Raises SdtError if the loss makes no sense for such outcomes."""

    def expected(self, answer: Array, outcome: Distribution) -> Array:
        return outcome.expect(lambda value: self(answer, value))

    def best(self, outcome: Distribution) -> Array:
        """The answer with the lowest expected loss.

        By default it is sought among the outcome's values, and beyond them for as long as the loss falls.
        """
        if self.joint:
            return self._best_vector(outcome)
        if isinstance(outcome, Certain) and self._dips_at(outcome.value):
            return outcome.value
        starts = self._candidates(outcome)
        return self._sought(outcome, starts[..., None], lambda answers: answers[..., 0])[..., 0]

    def _dips_at(self, outcome: Array) -> bool:
        """A search from each known outcome would end where it began. Most losses are so, and this is far cheaper."""
        level = np.asarray(self(outcome, outcome))
        if (level <= self.least).all():
            return True
        size = np.maximum(np.abs(outcome), np.abs(outcome).mean())

        def rise(step: float) -> Array:
            return (
                np.minimum(self(outcome + step * size, outcome), self(outcome - step * size, outcome)) - level
            )

        if self._meetings(outcome) or not ((clear := rise(_NEARBY)) > 0).all():
            return False
        noise = np.minimum(LAST_PLACES, _NEARBY**2 * clear)
        return all((rise(step) >= -noise).all() for step in (_NEARBY**2, _NEARBY**3))

    def _sought(self, outcome: Distribution, starts: Array, as_answer: Callable[[Array], Array]) -> Array:
        """`starts` run candidate × the axes of the expected loss × the elements that are sought together."""
        shape, size = starts.shape[1:-1], starts.shape[-1]

        def expected(points: Array, wanted: Array) -> Array:
            answers = as_answer(points.reshape(len(points), *shape, size))
            parts = (answers[part] for part in chunks(len(points), _AT_ONCE / max(1, points.shape[1])))
            values = [np.broadcast_to(self.expected(part, outcome), (len(part), *shape)) for part in parts]
            return np.concatenate(values).reshape(wanted.shape)

        found = minimise(expected, starts.reshape(len(starts), -1, size), *self.answers, floor=self.least)
        if not found.converged.all():
            answer = ", ".join(f"{x:.3g}" for x in found.point[found.converged.argmin()])
            raise SdtError(
                f"no answer is the best, so regret has no meaning: the loss is still falling at answer = {answer}. "
                "If answers are confined to a range, clip them in the loss; to record a signed error, use report"
            )
        return found.point.reshape(*shape, size)

    def _best_vector(self, outcome: Distribution) -> Array:
        centre = outcome.mean()
        at_centre = np.asarray(self.expected(centre, outcome))
        centre = np.broadcast_to(centre, np.broadcast_shapes(centre.shape, (*at_centre.shape, 1)))
        size = centre.shape[-1]
        if size <= _MOST_SOUGHT:
            return self._sought(outcome, centre[None], lambda answers: answers)
        for move in (
            sign * unit for unit in np.eye(size) for sign in (1, -1) if (at_centre > self.least).any()
        ):
            if (
                difference(
                    self.expected(centre + move * _NEARBY * np.abs(centre).max(initial=_NEARBY), outcome),
                    at_centre,
                )
                < 0
            ).any():
                raise SdtError(
                    f"the outcome itself is not the best answer, and that is sought for at most {_MOST_SOUGHT} "
                    "elements at once. Give the loss of each element, without the sum"
                )
        return centre

    def _meetings(self, outcomes: Array) -> list[Array]:
        """The answers at which the loss sees no error in these outcomes, if they are not the outcomes themselves."""
        return []

    def _candidates(self, outcome: Distribution) -> Array:
        """Answers along a leading axis: evenly spread, and where the outcome lies, since a loss may forgive
        only a hit or a near miss."""
        certain = isinstance(outcome, Certain)
        low, high = (outcome.quantile(np.asarray(level)) for level in (1e-9, 1 - 1e-9))
        at_low = self.expected(low, outcome)
        shape = np.broadcast_shapes(low.shape, high.shape, np.shape(at_low))

        def leading(values: Array) -> Array:
            return values.reshape(-1, *(1,) * len(shape))

        if certain:
            likely = np.broadcast_to(low, (1, *shape))
        elif outcome.offers("support") and len(values := outcome.support()[0]) <= _MOST_VALUES:
            likely = leading(values)
        else:  # a quantile that was searched for may miss an atom by rounding
            levels = leading((np.arange(_QUANTILES) + 0.5) / _QUANTILES)
            likely = outcome.quantile(levels)
            likely = np.where(np.abs(likely - likely.round(6)) < 1e-9 * (high - low), likely.round(6), likely)
        parts = [likely, *(np.where(np.isfinite(own), own, likely) for own in self._meetings(likely))]
        parts = [np.broadcast_to(part, (len(likely), *shape)) for part in parts]
        parts += [(part[1:] + part[:-1]) / 2 for part in parts]
        if not certain:
            parts.append(low + (high - low) * leading(np.linspace(0, 1, 11)))
        return np.clip(np.concatenate([np.broadcast_to(p, (len(p), *shape)) for p in parts]), *self.answers)

    def lowest(self, outcome: Distribution) -> Array:
        return self.expected(self.best(outcome), outcome)

    def regret(self, answer: Array, outcome: Distribution, lowest: Array) -> Array:
        regret = self.expected(answer, outcome) - lowest
        if not (regret < 0).any():
            return regret
        if (crossed := regret < -PROVED_GAP * np.abs(lowest) - TOLERANCE * np.abs(answer).max()).any():
            raise SdtError(
                f"a predictor's answer has a lower loss, by {-regret[crossed].min():.3g}, than the best that was "
                "found for the benchmark. The loss has a second dip, far from the outcome or beyond a pole"
            )
        return np.maximum(regret, 0)  # two equal losses, but for the last digits

    @staticmethod
    def features(answer: Array, centre: Array) -> list[Array]:
        """Functions of the answer alone whose expectations give the regret in every state.

        With them, exact evaluation visits each sample once and not once a state. `centre` is a
        typical answer, to subtract before squaring.
        """
        raise NotImplementedError

    def regret_from(self, expected: list[Array], centre: Array, outcome: Distribution) -> Array:
        """The regret, from the expectation of each of `features`."""
        raise NotImplementedError


class PlainLoss(LossFunction):
    """A loss given as `function(answer, outcome, …)`."""

    def __init__(self, function: Any, arguments: dict[str, Any]) -> None:
        self.function, self.arguments = function, arguments

    def __call__(self, answer: Array, outcome: Array) -> Array:
        return np.asarray(self.function(answer, outcome, **self.arguments), float)
