"""Distributions on the whole numbers."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

import sdtframe

Array = NDArray[Any]

_ROUNDING = 1e-12
_MOST_VALUES = 5_000_000
_LEFT_OUT = 1e-300  # of an endless support; only a loss near the largest float could make that matter
_NEVER_DRAWN = 1e-25  # far below the steps of a uniform random number
_STIRLING_FROM = 20  # where four terms of Stirling's series are good to 1e-15


def _probability(p: Array) -> Array:
    """What only rounding keeps from being 0 or 1, as 0.1 + 0.2 + 0.7 is, becomes so."""
    return np.where(p >= 1 - 4e-16, 1.0, np.maximum(p, 0))


def _is_count(n: Array) -> Array:
    return (n >= 0) & (n == np.floor(n)) & np.isfinite(n)


def _log_poisson(k: Array, rate: Array) -> Array:
    """log(rate^k e^−rate / k!), as its value at rate = k less the deviance, so that no large terms cancel."""
    from scipy.special import gammaln, xlog1py, xlogy

    with np.errstate(all="ignore"):
        square = 1 / (k * k)
        series = (1 / 12 - (1 / 360 - (1 / 1260 - square / 1680) * square) * square) / k
        peak = np.where(
            k < _STIRLING_FROM, xlogy(k, k) - k - gammaln(k + 1), -np.log(2 * np.pi * k) / 2 - series
        )
        gap = k - rate
        return peak + gap - xlog1py(k, np.where(k == 0, 0, gap / rate))


def _log_binomial(k: Array, rest: Array, p: Array) -> Array:
    """Of k successes and `rest` failures: two Poisson counts, given their total."""
    n = k + rest
    return _log_poisson(k, n * p) + _log_poisson(rest, n * (1 - p)) - _log_poisson(n, n)


class Bernoulli(sdtframe.Distribution):
    """1 with probability p, and otherwise 0."""

    name = "bernoulli"
    requirement = "p between 0 and 1"
    noise = "uniform"

    def __init__(self, p: Array) -> None:
        self.given, self.p = p, _probability(p)

    def valid(self) -> Any:
        return np.abs(self.given - self.p) <= _ROUNDING

    def transform(self, noise: Array) -> Array:
        return noise < self.p

    def support(self) -> tuple[Array, Array]:
        return np.array([0.0, 1.0]), np.stack([1 - self.p, self.p], -1)

    def density(self, x: Array) -> Array:
        return (x == 1) * self.p + (x == 0) * (1 - self.p)

    def mean(self) -> Array:
        return self.p

    def var(self) -> Array:
        return self.p * (1 - self.p)


class _Counts(sdtframe.Distribution):
    """Drawn by inversion where all rows share the parameters, so that nearby states get nearby draws."""

    parameters: tuple[Array, ...]

    def __init__(self, *parameters: Array) -> None:
        self.parameters = parameters
        shared = np.broadcast(*parameters).size <= 64
        self.noise = "uniform" if shared and self.largest(_NEVER_DRAWN) <= 2000 else None

    def ends(self) -> tuple[Any, Any]:
        """The lowest and the highest value that can occur."""
        raise NotImplementedError

    def largest(self, left_out: float) -> float:
        """A value beyond which no distribution of the array has more probability than `left_out`."""
        raise NotImplementedError

    def log_density(self, k: Array) -> Array:
        """For a value that can occur."""
        raise NotImplementedError

    def tail(self, k: Array, upper: bool) -> Array:
        """P(X > k) if `upper`, and otherwise P(X ≤ k), for k from the lowest value to just below the highest."""
        raise NotImplementedError

    def can_occur(self, x: Array) -> Array:
        k, (low, high) = sdtframe.whole(x), self.ends()
        return _is_count(k) & (k >= low) & (k <= high)

    def density(self, x: Array) -> Array:
        with np.errstate(all="ignore"):
            return np.where(self.can_occur(x), np.exp(self.log_density(sdtframe.whole(x))), 0)

    def _tail(self, x: Array, upper: bool) -> Array:
        k, (low, high) = np.floor(sdtframe.whole(x)), self.ends()
        return np.where(k < low, 1.0 * upper, np.where(k >= high, 1.0 - upper, self.tail(k, upper)))

    def cdf(self, x: Array) -> Array:
        return self._tail(x, upper=False)

    def survival(self, x: Array) -> Array:
        return self._tail(x, upper=True)

    def _first(self, holds: Callable[[Array], Array], left_out: float) -> Array:
        """The lowest value at which a condition that stays true holds, by bisection."""
        largest = self.largest(left_out)
        low, high = self.ends()
        below, at = low - 1.0, np.minimum(high, largest)
        for _ in range(int(largest + 1).bit_length()):
            middle = np.ceil((below + at) / 2)
            within = holds(middle)
            below, at = np.where(within, below, middle), np.where(within, middle, at)
        return at

    def quantile(self, level: Array) -> Array:
        found = self._first(lambda k: ~sdtframe.exceeds(level, self.cdf(k)), _NEVER_DRAWN)
        return np.where((level >= 0) & (level <= 1), found, np.nan)

    def _listed(self, left_out: float) -> tuple[Array, Array]:
        if (largest := self.largest(left_out)) > _MOST_VALUES:
            raise sdtframe.SdtError(
                f"{self.name} has too many values to list here: the limit is {_MOST_VALUES:,}"
            )
        values = np.arange(largest + 1)
        return values, type(self)(*(p[..., None] for p in self.parameters)).density(values)

    def support(self) -> tuple[Array, Array]:
        return self._listed(_LEFT_OUT)

    def support_size(self) -> float:
        return self.largest(_LEFT_OUT) + 1

    def transform(self, noise: Array) -> Array:
        reach = self._listed(_NEVER_DRAWN)[1].cumsum(-1)
        tables = reach.reshape(-1, reach.shape[-1])
        if len(tables) == 1:
            return np.searchsorted(tables[0], noise * tables[0, -1], side="right").astype(float)
        # One search serves all tables, laid end to end.
        table = np.arange(len(tables)).reshape(reach.shape[:-1])
        joined = (tables / tables[:, -1:] + 2 * np.arange(len(tables))[:, None]).ravel()
        found = np.searchsorted(joined, noise * (1 - 1e-13) + 2 * table, side="right")
        return (found - table * reach.shape[-1]).astype(float)


def _highest(values: Array) -> float:
    return float(values[np.isfinite(values)].max(initial=0))


def _chernoff(k: Any, exponent: Callable[[Any], tuple[Any, Any]], left_out: float) -> float:
    """A value beyond which lies at most `left_out`, where P(X ≥ k) ≤ exp(−exponent(k)) above the mean.

    The exponent comes with its slope. It is convex, so from a `k` above the mean every Newton step lands
    above its root.
    """
    for _ in range(4):
        value, slope = exponent(k)
        k = k - (np.log(left_out) + value) / slope
    return float(np.ceil(np.max(k, initial=0)))


class Binomial(_Counts):
    """The number of successes in n trials."""

    name = "binomial"
    requirement = "a whole n of at least 0, and p between 0 and 1"

    def __init__(self, n: Array, p: Array) -> None:
        self.n, self.given, self.p = sdtframe.whole(n), p, _probability(p)
        super().__init__(self.n, self.p)

    def valid(self) -> Any:
        return _is_count(self.n) & (np.abs(self.given - self.p) <= _ROUNDING)

    def ends(self) -> tuple[Any, Any]:
        return self.n * (self.p == 1), self.n * (self.p > 0)

    def largest(self, left_out: float) -> float:
        return float(np.floor(_highest(self.n)))

    def log_density(self, k: Array) -> Array:
        return _log_binomial(k, self.n - k, self.p)

    def tail(self, k: Array, upper: bool) -> Array:
        from scipy.special import betainc, betaincc

        return (betainc if upper else betaincc)(k + 1, self.n - k, self.p)

    def trials(self) -> tuple[Array, Array]:
        return self.n, self.p

    def sample(self, rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
        return rng.binomial(self.n.astype(np.int64), self.p, shape).astype(float)

    def mean(self) -> Array:
        return self.n * self.p

    def var(self) -> Array:
        return self.n * self.p * (1 - self.p)


class Poisson(_Counts):
    """A count with mean `rate`."""

    name = "poisson"
    requirement = "a rate from 0 to 1e15"

    def __init__(self, rate: Array) -> None:
        self.rate = rate
        super().__init__(rate)

    def valid(self) -> Any:
        return (self.rate >= 0) & (self.rate <= 1e15)

    def ends(self) -> tuple[Any, Any]:
        return 0.0, np.where(self.rate > 0, np.inf, 0)

    def largest(self, left_out: float) -> float:
        rate = min(_highest(self.rate), 1e15)

        def exponent(k: float) -> tuple[float, float]:
            slope = np.log(k) - np.log(rate) if k > 2 * rate else np.log1p((k - rate) / rate)
            return k * slope - (k - rate), slope

        return _chernoff(rate + 10 * np.sqrt(rate) + 10, exponent, left_out) if rate else 0.0

    def log_density(self, k: Array) -> Array:
        return _log_poisson(k, self.rate)

    def tail(self, k: Array, upper: bool) -> Array:
        from scipy.special import gammainc, gammaincc

        return (gammainc if upper else gammaincc)(k + 1, self.rate)

    def sample(self, rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
        return rng.poisson(self.rate, shape).astype(float)

    def mean(self) -> Array:
        return self.rate

    def var(self) -> Array:
        return self.rate


class NegativeBinomial(_Counts):
    """The number of failures before the r-th success. r need not be whole; the mean is r (1 − p) / p."""

    name = "negative_binomial"
    requirement = "a finite r above 0, and p above 0 and at most 1"

    def __init__(self, r: Array, p: Array) -> None:
        self.r, self.given, self.p = r, p, _probability(p)
        super().__init__(r, self.p)

    def valid(self) -> Any:
        return (self.r > 0) & (self.r < np.inf) & (self.p > 0) & (np.abs(self.given - self.p) <= _ROUNDING)

    def ends(self) -> tuple[Any, Any]:
        return 0.0, np.where(self.p < 1, np.inf, 0)

    def largest(self, left_out: float) -> float:
        r, p = (x.ravel() for x in np.broadcast_arrays(self.r, self.p))
        endless = (r > 0) & (r < np.inf) & (p > 0) & (p < 1)
        r, p = r[endless], p[endless]

        def exponent(k: Array) -> tuple[Array, Array]:
            slope = -np.log1p(r / k) - np.log1p(-p)
            return k * slope + r * np.log(r / ((k + r) * p)), slope

        return _chernoff((r * (1 - p) + 10 * np.sqrt(r * (1 - p)) + 10) / p, exponent, left_out)

    def log_density(self, k: Array) -> Array:
        return np.log(self.r / (self.r + k)) + _log_binomial(self.r, k, self.p)

    def tail(self, k: Array, upper: bool) -> Array:
        from scipy.special import betainc, betaincc

        return (betaincc if upper else betainc)(self.r, k + 1, self.p)

    def sample(self, rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
        return rng.negative_binomial(self.r, self.p, shape).astype(float)

    def mean(self) -> Array:
        return self.r * (1 - self.p) / self.p

    def var(self) -> Array:
        return self.mean() / self.p


class Hypergeometric(_Counts):
    """The successes among `draws` taken without replacement from `total` items, of which `successes` are such."""

    name = "hypergeometric"
    requirement = "whole numbers, with successes and draws from 0 to the total"

    def __init__(self, total: Array, successes: Array, draws: Array) -> None:
        self.total, self.successes, self.draws = map(sdtframe.whole, (total, successes, draws))
        super().__init__(self.total, self.successes, self.draws)

    def valid(self) -> Any:
        whole = _is_count(self.total) & _is_count(self.successes) & _is_count(self.draws)
        return whole & (np.maximum(self.successes, self.draws) <= self.total)

    def ends(self) -> tuple[Any, Any]:
        return np.maximum(self.successes + self.draws - self.total, 0), np.minimum(self.successes, self.draws)

    def largest(self, left_out: float) -> float:
        return float(np.floor(_highest(np.asarray(self.ends()[1]))))

    def log_density(self, k: Array) -> Array:
        """Two binomial counts, given their total. Their common chance is free, and is chosen to keep digits."""
        share, others = self.draws / np.maximum(self.total, 1), self.draws - k
        return (
            _log_binomial(k, self.successes - k, share)
            + _log_binomial(others, self.total - self.successes - others, share)
            - _log_binomial(self.draws, self.total - self.draws, share)
        )

    def _tail(self, x: Array, upper: bool) -> Array:
        return (sdtframe.Distribution.survival if upper else sdtframe.Distribution.cdf)(self, x)

    def quantile(self, level: Array) -> Array:
        return sdtframe.Distribution.quantile(self, level)

    def sample(self, rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
        counts = (x.astype(np.int64) for x in (self.successes, self.total - self.successes, self.draws))
        good, bad, draws = counts
        return rng.hypergeometric(good, bad, draws, shape).astype(float)

    def mean(self) -> Array:
        return self.draws * self.successes / np.maximum(self.total, 1)

    def var(self) -> Array:
        failures = 1 - self.successes / np.maximum(self.total, 1)
        return self.mean() * failures * (self.total - self.draws) / np.maximum(self.total - 1, 1)
