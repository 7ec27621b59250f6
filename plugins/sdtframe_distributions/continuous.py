"""Continuous distributions whose quantiles are quick to compute."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

import sdtframe

Array = NDArray[Any]


def phi(z: Array) -> Array:
    return np.exp(-0.5 * (z * z)) / np.sqrt(2 * np.pi)


class ByScore(sdtframe.Distribution):
    """Drawn as an increasing function of a standard normal score, which keeps both tails accurate."""

    noise: Any = "normal"

    def quantile(self, level: Array) -> Array:
        from scipy.special import ndtri

        return self.from_score(ndtri(level))


class Normal(ByScore):
    """With sd = 0 it is the mean itself."""

    name = "normal"
    requirement = "a finite mean, and an sd of at least 0"

    def __init__(self, mean: Array, sd: Array) -> None:
        self.centre, self.sd = mean, sd

    def valid(self) -> Any:
        everywhere = (
            isinstance(self.sd, np.ndarray) and 0 <= self.sd.min(initial=0) <= self.sd.max(initial=0) < np.inf
        )
        spread = np.True_ if everywhere else (self.sd >= 0) & (self.sd < np.inf)
        return spread if np.isfinite(self.centre.sum()) else spread & np.isfinite(self.centre)

    def from_score(self, score: Array) -> Array:
        scaled = score if self.sd.ndim == 0 and self.sd == 1 else self.sd * score
        if self.centre.ndim == 0 and self.centre == 0:
            return scaled
        spare = (
            scaled is not score and scaled.ndim and np.broadcast(self.centre, scaled).shape == scaled.shape
        )
        return np.add(self.centre, scaled, out=scaled if spare else None)

    def density(self, x: Array) -> Array:
        return phi((x - self.centre) / self.sd) / self.sd

    def cdf(self, x: Array) -> Array:
        from scipy.special import ndtr

        below, spread = ndtr((x - self.centre) / self.sd), self.sd > 0
        return (
            np.asarray(below)
            if np.all(spread)
            else np.where(spread, below, ~sdtframe.exceeds(self.centre, x))
        )

    def survival(self, x: Array) -> Array:
        return np.where(self.sd > 0, Normal(-self.centre, self.sd).cdf(-x), 1 - self.cdf(x))

    def shortfall(self, x: Array) -> Array:
        gap = x - self.centre
        return gap * self.cdf(x) + np.where(self.sd > 0, self.sd * phi(gap / self.sd), 0)

    def mean(self) -> Array:
        return self.centre

    def var(self) -> Array:
        return self.sd**2

    def log_affinity(self, other: Normal) -> Array:
        total = self.var() + other.var()
        spread = np.log1p(-(sdtframe.difference(self.sd, other.sd) ** 2) / total)
        return spread / 2 - sdtframe.difference(self.centre, other.centre) ** 2 / (4 * total)


class Uniform(sdtframe.Distribution):
    """Equally likely between lo and hi."""

    name = "uniform"
    requirement = "finite ends with lo at most hi"
    noise = "uniform"

    def __init__(self, lo: Array, hi: Array) -> None:
        self.lo, self.width = lo, sdtframe.difference(hi, lo)

    def valid(self) -> Any:
        return (self.width >= 0) & (self.width < np.inf)

    def quantile(self, level: Array) -> Array:
        return self.lo + self.width * level

    def density(self, x: Array) -> Array:
        return ~(sdtframe.exceeds(self.lo, x) | sdtframe.exceeds(x, self.lo + self.width)) / self.width

    def cdf(self, x: Array) -> Array:
        return np.where(self.width > 0, np.clip((x - self.lo) / self.width, 0, 1), x >= self.lo)

    def shortfall(self, x: Array) -> Array:
        below = self.cdf(x)
        return below * (x - self.lo - below * self.width / 2)

    def mean(self) -> Array:
        return self.lo + self.width / 2

    def var(self) -> Array:
        return self.width**2 / 12


class Exponential(ByScore):
    """A waiting time with mean 1 / rate."""

    name = "exponential"
    requirement = "a rate above 0"
    noise = "uniform"

    def __init__(self, rate: Array) -> None:
        self.rate = rate

    def valid(self) -> Any:
        return (self.rate > 0) & (self.rate < np.inf)

    def quantile(self, level: Array) -> Array:
        return -np.log1p(-level) / self.rate

    def from_score(self, score: Array) -> Array:
        from scipy.special import log_ndtr

        return -log_ndtr(-score) / self.rate

    def density(self, x: Array) -> Array:
        return np.where(x >= 0, self.rate * np.exp(-self.rate * x), 0)

    def cdf(self, x: Array) -> Array:
        return -np.expm1(-self.rate * np.maximum(x, 0))

    def survival(self, x: Array) -> Array:
        return np.exp(-self.rate * np.maximum(x, 0))

    def mean(self) -> Array:
        return 1 / self.rate

    def var(self) -> Array:
        return self.rate**-2


class Weibull(ByScore):
    """A lifetime that outlasts x with probability exp(−(x / scale)^shape)."""

    name = "weibull"
    requirement = "a shape and a scale above 0"
    noise = "uniform"

    def __init__(self, shape: Array, scale: Array) -> None:
        self.shape, self.scale, self.hazard = shape, scale, Exponential(np.ones(()))

    def valid(self) -> Any:
        return (self.shape > 0) & (self.scale > 0) & (self.shape + self.scale < np.inf)

    def quantile(self, level: Array) -> Array:
        return self.scale * self.hazard.quantile(level) ** (1 / self.shape)

    def from_score(self, score: Array) -> Array:
        return self.scale * self.hazard.from_score(score) ** (1 / self.shape)

    def _cumulative_hazard(self, x: Array) -> Array:
        return (np.maximum(x, 0) / self.scale) ** self.shape

    def density(self, x: Array) -> Array:
        from scipy.special import xlogy

        logs = xlogy(self.shape - 1, x / self.scale) - self._cumulative_hazard(x)
        return np.where(x >= 0, self.shape / self.scale * np.exp(logs), 0)

    def cdf(self, x: Array) -> Array:
        return self.hazard.cdf(self._cumulative_hazard(x))

    def survival(self, x: Array) -> Array:
        return self.hazard.survival(self._cumulative_hazard(x))

    def shortfall(self, x: Array) -> Array:
        from scipy.special import gammainc

        return x * self.cdf(x) - self.mean() * gammainc(1 + 1 / self.shape, self._cumulative_hazard(x))

    def mean(self) -> Array:
        from scipy.special import gamma

        return self.scale * gamma(1 + 1 / self.shape)

    def var(self) -> Array:
        from scipy.special import gammaln

        return self.mean() ** 2 * np.expm1(gammaln(1 + 2 / self.shape) - 2 * gammaln(1 + 1 / self.shape))


class Lognormal(ByScore):
    """exp of a normal(mu, sigma)."""

    name = "lognormal"
    requirement = "a finite mu, and a sigma of at least 0"

    def __init__(self, mu: Array, sigma: Array) -> None:
        self.log = Normal(mu, sigma)

    def valid(self) -> Any:
        return self.log.valid()

    def from_score(self, score: Array) -> Array:
        return np.exp(self.log.from_score(score))

    def density(self, x: Array) -> Array:
        return np.where(x > 0, self.log.density(np.log(x)) / x, 0)

    def cdf(self, x: Array) -> Array:
        return np.where(x > 0, self.log.cdf(np.log(x)), 0)

    def survival(self, x: Array) -> Array:
        return np.where(x > 0, self.log.survival(np.log(x)), 1)

    def mean(self) -> Array:
        return np.exp(self.log.mean() + self.log.var() / 2)

    def var(self) -> Array:
        return np.expm1(self.log.var()) * self.mean() ** 2

    def log_affinity(self, other: Lognormal) -> Array:
        return self.log.log_affinity(other.log)


class MultivariateNormal(sdtframe.Distribution):
    """A normal vector. The covariance may be singular."""

    name = "mvnormal"
    ranks = {"mean": 1, "cov": 2}
    multivariate = True
    requirement = "a symmetric, positive semi-definite cov"
    noise = "normal"

    def __init__(self, mean: Array, cov: Array) -> None:
        self.centre, self.cov = mean, cov
        self.spectrum, self.axes = np.linalg.eigh(np.nan_to_num(cov, posinf=0, neginf=0))

    def valid(self) -> Any:
        scale = 1e-10 * np.abs(self.cov).max((-2, -1))
        symmetric = np.abs(self.cov - self.cov.swapaxes(-2, -1)).max((-2, -1)) <= scale
        return symmetric & (self.spectrum.min(-1) >= -scale) & np.isfinite(self.centre).all(-1)

    def from_score(self, score: Array) -> Array:
        # The symmetric root, since it alone varies smoothly with the covariance.
        root = self.axes * np.sqrt(np.maximum(self.spectrum, 0))[..., None, :] @ self.axes.swapaxes(-2, -1)
        if root.size == root.shape[-1] ** 2:
            return self.centre + (score.reshape(-1, score.shape[-1]) @ root.reshape(root.shape[-2:])).reshape(
                score.shape
            )
        return self.centre + (root @ score[..., None])[..., 0]

    def density(self, x: Array) -> Array:
        scores = ((x - self.centre)[..., None, :] @ self.axes)[..., 0, :] / np.sqrt(self.spectrum)
        return (phi(scores) / np.sqrt(self.spectrum)).prod(-1)

    def expect(self, function: Any) -> Array:
        """Of a function that works element by element, which only the marginals matter to."""
        return Normal(self.centre, np.sqrt(self.var())).expect(function)

    def quantile(self, level: Array) -> Array:
        return Normal(self.centre, np.sqrt(self.var())).quantile(level)

    def mean(self) -> Array:
        return self.centre

    def var(self) -> Array:
        return np.diagonal(self.cov, axis1=-2, axis2=-1)
