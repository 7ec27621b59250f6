"""The base class of distributions. A subclass must sample; all else is optional or derived."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Literal

import numpy as np

from sdtframe.errors import SdtError
from sdtframe.numerics import thresholds
from sdtframe.numerics.arrays import Array, arraylike, weigh
from sdtframe.numerics.quadrature import normal_expectation
from sdtframe.numerics.roots import first_reaching
from sdtframe.numerics.rounding import TOLERANCE, difference, exceeds
from sdtframe.numerics.sums import add_up, look_up
from sdtframe.plugin.repeatable import seeded_sampler
from sdtframe.plugin.sources import is_bundled

_BELOW_ONE = 1 - 2.0**-53


def _how_many_reach(values: Array, x: Array) -> Array:
    """How many of the increasing `values` are at most x, but for rounding."""
    x = np.asarray(x, float)
    thresholds.compared(lambda: x[..., None] - values)
    return np.asarray(np.searchsorted(values, x * (1 + TOLERANCE * np.sign(x)), side="right"))


def _running_total(probabilities: Array, count: Array, x: Array) -> Array:
    """Of the first `count` probabilities; undefined where x is."""
    total = look_up(probabilities.cumsum(-1), np.maximum(count - 1, 0))
    return np.where(np.isnan(x), np.nan, np.minimum(total, 1) * (count > 0))


class Distribution:
    """An array of distributions of one kind. Its parameters are arrays that broadcast.

    The arguments of `__init__` are the arguments in a model file.
    """

    name: ClassVar[str] = ""
    ranks: ClassVar[dict[str, int]] = {}  # parameters that are vectors (1) or matrices (2)
    multivariate: ClassVar[bool] = False  # a draw is a vector as long as the first parameter
    requirement: ClassVar[str] = "valid parameters"
    noise: Literal["normal", "uniform"] | None = None  # what `transform` turns into a draw

    def __init_subclass__(cls) -> None:
        if inspect.isfunction(sample := vars(cls).get("sample")) and not is_bundled(sample.__module__):
            cls.sample = seeded_sampler(sample)  # type: ignore[method-assign]

    def valid(self) -> Any:
        """Where the parameters meet `requirement`."""
        return True

    def sample(self, rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
        """Draws an array of `shape`, against which the parameters broadcast."""
        if self.noise is None:
            raise self._lacks("sample")
        noise = rng.standard_normal(shape) if self.noise == "normal" else rng.random(shape)
        return self.transform(self.prepare(noise))

    @staticmethod
    def prepare(noise: Array) -> Any:
        """The part of `transform` that needs no parameters, which is then done once for all states."""
        return noise

    def transform(self, noise: Any) -> Array:
        """Turns `noise` into draws, so that all states can share their random numbers."""
        return self.from_score(noise) if self.noise == "normal" else self.quantile(noise)

    def support(self) -> tuple[Array, Array]:
        """For a discrete distribution: its values (k,) in increasing order, and their probabilities (…, k)."""
        raise self._lacks("support")

    def trials(self) -> tuple[Array, Array]:
        """For a count of successes in independent trials: their number, and the chance of each."""
        raise self._lacks("trials")

    def support_size(self) -> float:
        """How many values `support` lists. Override it where listing them is dear."""
        return len(self.support()[0])

    def _listing(self, purpose: str) -> tuple[Array, Array]:
        if not self.offers("support"):
            raise self._lacks(purpose)
        return self.support()

    def density(self, x: Array) -> Array:
        """The density at x; for a discrete distribution, the probability of x."""
        values, probabilities = self._listing("density")
        nearest = np.maximum(_how_many_reach(values, x) - 1, 0)
        return np.where(difference(x, values[nearest]) == 0, look_up(probabilities, nearest), 0)

    def can_occur(self, x: Array) -> Array:
        """For a discrete distribution. Override it where a probability may be too small for a float."""
        return self.density(x) > 0

    def cdf(self, x: Array) -> Array:
        values, probabilities = self._listing("cdf")
        return _running_total(probabilities, _how_many_reach(values, x), x)

    def survival(self, x: Array) -> Array:
        """1 − cdf(x). Override it where the far upper tail of a continuous one matters: here that counts as empty."""
        if self.offers("support"):
            values, probabilities = self.support()
            return _running_total(probabilities[..., ::-1], len(values) - _how_many_reach(values, x), x)
        rest = 1 - self.cdf(x)
        return np.where(rest > 1e-11, rest, 0)

    def quantile(self, level: Array) -> Array:
        values, probabilities = self._listing("quantile")
        reach = probabilities.cumsum(-1)
        below = np.zeros((), int)  # how many values fall short, found bit by bit
        for bit in reversed(range(len(values).bit_length())):
            tried = np.minimum(below + 2**bit, len(values) - 1)
            reached = look_up(reach, tried - 1)
            below = np.where(exceeds(level, reached) | (reached == 0), tried, below)
        return values[below]

    def from_score(self, score: Array) -> Array:
        """The quantile at Φ(score). Override it where the far upper tail matters."""
        from scipy.special import ndtr

        return self.quantile(np.minimum(ndtr(score), _BELOW_ONE))

    def expect(self, function: Callable[[Array], Any]) -> Array:
        if self.offers("support"):
            return self._sum(function)
        return normal_expectation(lambda score: function(self.from_score(score)))

    def mean(self) -> Array:
        return self.expect(lambda x: x)

    def var(self) -> Array:
        mean = self.mean()
        return self.expect(lambda x: (x - mean) ** 2)

    def shortfall(self, x: Array) -> Array:
        """E max(x − X, 0)."""
        return self.expect(lambda value: np.maximum(x - value, 0))

    @classmethod
    def offers(cls, method: str) -> bool:
        return getattr(cls, method) is not getattr(Distribution, method)

    @classmethod
    def integrable(cls) -> bool:
        return cls.offers("from_score") or cls.offers("quantile")

    def _sum(self, function: Callable[[Array], Any]) -> Array:
        values, probabilities = self.support()
        return add_up(
            lambda k: weigh(look_up(probabilities, k), function(np.asarray(values[k]))), len(values)
        )

    def _lacks(self, method: str) -> SdtError:
        return SdtError(f"the distribution '{self.name or type(self).__name__}' does not define {method}()")


class Certain(Distribution):
    """All probability on one value."""

    def __init__(self, value: Array) -> None:
        self.value = value

    def expect(self, function: Callable[[Array], Any]) -> Array:
        return arraylike(function(self.value))

    def var(self) -> Array:
        return np.zeros(())

    def cdf(self, x: Array) -> Array:
        return 1.0 - exceeds(self.value, x)

    def quantile(self, level: Array) -> Array:
        return self.value + 0 * level


class Blend(Distribution):
    """A weighted average of other distributions. A subclass says how to take that average."""

    def average(self, function: Callable[[Distribution], Any]) -> Array:
        raise NotImplementedError

    def expect(self, function: Callable[[Array], Any]) -> Array:
        return self.average(lambda part: part.expect(function))

    def mean(self) -> Array:
        if "_mean" not in vars(self):
            self._mean = self.average(lambda part: part.mean())
        return self._mean

    def var(self) -> Array:
        if "_var" not in vars(self):
            mean = self.mean()
            self._var = self.average(lambda part: part.var() + (part.mean() - mean) ** 2)
        return self._var

    def density(self, x: Array) -> Array:
        return self.average(lambda part: part.density(x))

    def cdf(self, x: Array) -> Array:
        return self.average(lambda part: part.cdf(x))

    def shortfall(self, x: Array) -> Array:
        return self.average(lambda part: part.shortfall(x))

    def quantile(self, level: Array) -> Array:
        centre = self.average(lambda part: part.quantile(np.asarray(0.5)))
        return first_reaching(self.cdf, level * (1 - TOLERANCE), centre, 1e-3 * np.abs(centre) + 1e-3)


class Mixture(Blend):
    """One of `parts`, picked with probabilities `weights` (…, parts)."""

    name = "mixture"
    requirement = "weights that are not negative and sum to 1, and valid parts"

    def __init__(self, weights: Array, parts: Sequence[Distribution]) -> None:
        self.weights, self.parts = weights, parts

    def valid(self) -> Any:
        good = (self.weights >= 0).all(-1) & (np.abs(self.weights.sum(-1) - 1) <= 1e-9)
        for index, part in enumerate(self.parts):
            good = good & (part.valid() | (self.weights[..., index] == 0))
        return good

    def average(self, function: Callable[[Distribution], Any]) -> Array:
        terms = (weigh(self.weights[..., k], function(part)) for k, part in enumerate(self.parts))
        return arraylike(sum(terms))

    def sample(self, rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
        picked = (rng.random(shape)[..., None] >= self.weights.cumsum(-1)[..., :-1]).sum(-1)
        drawn = self.parts[0].sample(rng, shape)
        for index, part in enumerate(self.parts[1:], 1):  # np.choose takes 64 parts at most
            drawn = np.where(picked == index, part.sample(rng, shape), drawn)
        return drawn


class Pick(Distribution):
    """The numbers 0, 1, …, k − 1, with the given probabilities."""

    name = "categorical"
    ranks = {"probs": 1}
    requirement = "probabilities that are not negative and sum to 1"
    noise = "uniform"

    def __init__(self, probs: Array) -> None:
        self.probs = probs

    def valid(self) -> Any:
        return (self.probs >= -TOLERANCE).all(-1) & (np.abs(self.probs.sum(-1) - 1) <= 1e-9)

    def support(self) -> tuple[Array, Array]:
        probs = np.maximum(self.probs, 0)
        return np.arange(float(probs.shape[-1])), probs / probs.sum(-1, keepdims=True)

    def transform(self, noise: Array) -> Array:
        reach = self.support()[1].cumsum(-1)
        if reach.shape[-1] > max(32, reach.size / reach.shape[-1]):  # as with a table's rows, in a few states
            return _searched(reach, noise)
        picked = np.zeros(
            np.broadcast_shapes(noise.shape, reach.shape[:-1]), np.min_scalar_type(reach.shape[-1])
        )
        for index in range(reach.shape[-1] - 1):
            picked += noise >= reach[..., index]
        return picked.astype(float)


def _searched(reach: Array, levels: Array) -> Array:
    """Where each level falls in its own table of cumulative probabilities, a table at a time."""
    places = np.empty(np.broadcast_shapes(levels.shape, reach.shape[:-1]))
    levels = np.broadcast_to(levels, places.shape)
    for index in np.ndindex(reach.shape[:-1]):
        own = (..., *(at if size > 1 else slice(None) for at, size in zip(index, reach.shape, strict=False)))
        places[own] = reach[index][:-1].searchsorted(levels[own], side="right")
    return places
