"""Distributions on the whole numbers."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

import sdtframe

Array = NDArray[Any]

_ROUNDING = 1e-12
_MOST_VALUES = 5_000_000


def _probability(p: Array) -> Array:
    """What only rounding keeps from being 0 or 1, as 0.1 + 0.2 + 0.7 is, becomes so."""
    return np.where(p >= 1 - 4e-16, 1.0, np.maximum(p, 0))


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
        self.noise = "uniform" if np.broadcast(*parameters).size <= 64 and self.largest() <= 2000 else None

    def largest(self) -> float:
        raise NotImplementedError

    def log_density(self, k: Array) -> Array:
        raise NotImplementedError

    def density(self, x: Array) -> Array:
        k = sdtframe.whole(x)
        logs = self.log_density(k)
        # What can occur keeps a probability above 0, so that a failure there is seen.
        return np.where((k >= 0) & (k == np.floor(k)) & (logs > -np.inf), np.exp(np.maximum(logs, -300)), 0)

    def _listed(self) -> tuple[Array, Array]:
        if self.largest() > _MOST_VALUES:
            raise sdtframe.SdtError(
                f"{self.name} has too many values to list here: the limit is {_MOST_VALUES:,}"
            )
        values = np.arange(self.largest() + 1)
        return values, np.exp(type(self)(*(p[..., None] for p in self.parameters)).log_density(values))

    def transform(self, noise: Array) -> Array:
        reach = self._listed()[1].cumsum(-1)
        tables = reach.reshape(-1, reach.shape[-1])
        if len(tables) == 1:
            return np.searchsorted(tables[0], noise * tables[0, -1], side="right").astype(float)
        # One search serves all tables, laid end to end.
        table = np.arange(len(tables)).reshape(reach.shape[:-1])
        joined = (tables / tables[:, -1:] + 2 * np.arange(len(tables))[:, None]).ravel()
        found = np.searchsorted(joined, noise * (1 - 1e-13) + 2 * table, side="right")
        return (found - table * reach.shape[-1]).astype(float)


class Binomial(_Counts):
    """The number of successes in n trials."""

    name = "binomial"
    requirement = "a whole n of at least 0, and p between 0 and 1"

    def __init__(self, n: Array, p: Array) -> None:
        self.n, self.given, self.p = sdtframe.whole(n), p, _probability(p)
        super().__init__(self.n, self.p)

    def valid(self) -> Any:
        return (
            (self.n >= 0)
            & (self.n == np.floor(self.n))
            & np.isfinite(self.n)
            & (np.abs(self.given - self.p) <= _ROUNDING)
        )

    def largest(self) -> float:
        return float(np.floor(self.n[np.isfinite(self.n)].max(initial=0)))

    def log_density(self, k: Array) -> Array:
        from scipy.special import gammaln, xlog1py, xlogy

        rest = self.n - k
        logs = (
            gammaln(self.n + 1)
            - gammaln(k + 1)
            - gammaln(rest + 1)
            + xlogy(k, self.p)
            + xlog1py(rest, -self.p)
        )
        return np.where(rest >= 0, logs, -np.inf)

    def support(self) -> tuple[Array, Array]:
        return self._listed()

    def trials(self) -> tuple[Array, Array]:
        return self.n, self.p

    def sample(self, rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
        return rng.binomial(self.n.astype(np.int64), self.p, shape).astype(float)

    def mean(self) -> Array:
        return self.n * self.p

    def var(self) -> Array:
        return self.n * self.p * (1 - self.p)


class Poisson(_Counts):
    """A count with mean `rate`. Its support is listed until less than 1e-25 is left."""

    name = "poisson"
    requirement = "a rate from 0 to 1e15"

    def __init__(self, rate: Array) -> None:
        self.rate = rate
        super().__init__(rate)

    def valid(self) -> Any:
        return (self.rate >= 0) & (self.rate <= 1e15)

    def largest(self) -> float:
        rate = self.rate[np.isfinite(self.rate)].max(initial=0)
        return float(np.ceil(rate + 11 * np.sqrt(rate) + 20))

    def log_density(self, k: Array) -> Array:
        from scipy.special import gammaln, xlogy

        return xlogy(k, self.rate) - self.rate - gammaln(k + 1)

    def support(self) -> tuple[Array, Array]:
        return self._listed()

    def sample(self, rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
        return rng.poisson(self.rate, shape).astype(float)

    def mean(self) -> Array:
        return self.rate

    def var(self) -> Array:
        return self.rate
