"""Continuous distributions whose quantiles take about a microsecond each.

Large batches are drawn through a table of the quantile function instead, ten times faster than
NumPy's own samplers, and smooth in the parameters, which a search on common random numbers needs.
"""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

import sdtframe

from .continuous import ByScore

Array = NDArray[Any]

_REACH, _KNOTS, _FINER = 6.0, 100, 64
_SCORES = (np.arange(-2, _KNOTS + 4) / _KNOTS * 2 - 1) * _REACH
_STEEPEST = 0.06  # change of the straightened quantile across a cell; the relative error is its square over 8
_CHUNK = 2**14
_TINY, _BELOW_ONE = 1e-300, 1 - 2.0**-53


@functools.cache
def _lagrange() -> Array:
    """Six-point interpolation from the knots to the finer cells."""
    return np.vander(np.arange(_FINER) / _FINER, 6) @ np.linalg.inv(np.vander(np.arange(-2.0, 4), 6))


class _Tabulated(ByScore):
    def __init__(self, *parameters: Array) -> None:
        self.parameters = parameters
        # Parameters that differ from row to row have no table in common.
        self.noise = "normal" if np.broadcast(*parameters).size <= 128 else None

    def straightened(self, score: Array) -> Array:
        """The quantile, on a scale on which it is close to a low polynomial in the score."""
        raise NotImplementedError

    def bent(self, straight: Array) -> Array:
        raise NotImplementedError

    def from_score(self, score: Array) -> Array:
        return self.bent(self.straightened(score))

    def transform(self, noise: Array) -> Array:
        together = np.broadcast_arrays(*self.parameters)
        shape = np.broadcast_shapes(noise.shape, together[0].shape)
        if np.prod(shape) < 500 * together[0].size:
            return self.from_score(noise)
        result, noise = np.empty(shape), np.broadcast_to(noise, shape)
        for index in np.ndindex(together[0].shape):
            own = (
                ...,
                *(
                    slice(None) if size == 1 else at
                    for at, size in zip(index, together[0].shape, strict=True)
                ),
            )
            one = type(self)(*(np.asarray(parameter[index]) for parameter in together))
            result[own] = one._through_table(noise[own].ravel()).reshape(result[own].shape)
        return result

    def _through_table(self, scores: Array) -> Array:
        knots = np.lib.stride_tricks.sliding_window_view(self.straightened(_SCORES), 6)
        straight = (knots @ _lagrange().T).ravel()[: _KNOTS * _FINER + 1]
        middle = np.diff(straight)[len(straight) // 6 : -len(straight) // 6]
        if not (np.isfinite(straight).all() and middle.max() <= _STEEPEST):
            return self.from_score(scores)
        values = self.bent(straight)
        steps, result = np.append(np.diff(values), 0), np.empty(len(scores))
        for start in range(0, len(scores), _CHUNK):
            own, out = scores[start : start + _CHUNK], result[start : start + _CHUNK]
            position = own * (_KNOTS * _FINER / (2 * _REACH))
            position += _KNOTS * _FINER / 2
            cell = position.astype(np.intp)
            position -= cell
            position *= steps.take(cell, mode="clip")
            np.add(position, values.take(cell, mode="clip"), out=out)
            if own.min() < -_REACH or own.max() > _REACH:
                far = np.abs(own) > _REACH
                out[far] = self.from_score(own[far])
        return result


class Beta(_Tabulated):
    """On (0, 1), with mean a / (a + b)."""

    name = "beta"
    requirement = "a and b above 0"

    def __init__(self, a: Array, b: Array) -> None:
        self.a, self.b = a, b
        super().__init__(a, b)

    def valid(self) -> Any:
        return (self.a > 0) & (self.b > 0) & (self.a + self.b < np.inf)

    def sample(self, rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
        return np.clip(rng.beta(self.a, self.b, shape), _TINY, _BELOW_ONE)

    def straightened(self, score: Array) -> Array:
        from scipy.special import betainc, betainccinv, betaincinv, ndtr

        # Work with whichever of x and 1 − x is small, and with whichever tail is.
        low = ndtr(score) <= betainc(self.a, self.b, 0.5)
        a, b, score = (
            np.where(low, self.a, self.b),
            np.where(low, self.b, self.a),
            np.where(low, score, -score),
        )
        small, lower = np.empty(score.shape), score <= 0
        small[lower] = betaincinv(a[lower], b[lower], ndtr(score[lower]))
        small[~lower] = betainccinv(a[~lower], b[~lower], ndtr(-score[~lower]))
        logit = np.log(np.maximum(small, _TINY)) - np.log1p(-small)
        return np.where(low, logit, -logit)

    def bent(self, straight: Array) -> Array:
        return np.clip(1 / (1 + np.exp(-straight)), _TINY, _BELOW_ONE)

    def density(self, x: Array) -> Array:
        from scipy.special import betaln, xlog1py, xlogy

        logs = xlogy(self.a - 1, x) + xlog1py(self.b - 1, -x) - betaln(self.a, self.b)
        return np.where((x >= 0) & (x <= 1), np.exp(logs), 0)

    def cdf(self, x: Array) -> Array:
        from scipy.special import betainc

        return betainc(self.a, self.b, np.clip(x, 0, 1))

    def shortfall(self, x: Array) -> Array:
        return x * self.cdf(x) - self.mean() * Beta(self.a + 1, self.b).cdf(x)

    def mean(self) -> Array:
        return self.a / (self.a + self.b)

    def var(self) -> Array:
        return self.a * self.b / (self.a + self.b) ** 2 / (self.a + self.b + 1)

    def log_affinity(self, other: Beta) -> Array:
        from scipy.special import betaln

        between = betaln((self.a + other.a) / 2, (self.b + other.b) / 2)
        return sdtframe.difference(between, (betaln(self.a, self.b) + betaln(other.a, other.b)) / 2)


class Gamma(_Tabulated):
    """Positive, with mean shape / rate."""

    name = "gamma"
    requirement = "a shape and a rate above 0"

    def __init__(self, shape: Array, rate: Array) -> None:
        self.shape, self.rate = shape, rate
        super().__init__(shape, rate)

    def valid(self) -> Any:
        return (self.shape > 0) & (self.rate > 0) & (self.shape + self.rate < np.inf)

    def sample(self, rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
        return np.maximum(rng.standard_gamma(self.shape, shape) / self.rate, _TINY)

    def straightened(self, score: Array) -> Array:
        from scipy.special import gammainccinv, gammaincinv, ndtr

        standard = np.where(
            score <= 0, gammaincinv(self.shape, ndtr(score)), gammainccinv(self.shape, ndtr(-score))
        )
        return np.log(np.maximum(standard / self.rate, _TINY))

    def bent(self, straight: Array) -> Array:
        return np.exp(straight)

    def density(self, x: Array) -> Array:
        from scipy.special import gammaln, xlogy

        logs = xlogy(self.shape - 1, self.rate * x) - self.rate * x - gammaln(self.shape)
        return np.where(x >= 0, self.rate * np.exp(logs), 0)

    def cdf(self, x: Array) -> Array:
        from scipy.special import gammainc

        return gammainc(self.shape, self.rate * np.maximum(x, 0))

    def shortfall(self, x: Array) -> Array:
        return x * self.cdf(x) - self.mean() * Gamma(self.shape + 1, self.rate).cdf(x)

    def mean(self) -> Array:
        return self.shape / self.rate

    def var(self) -> Array:
        return self.shape / self.rate**2


class StudentT(_Tabulated):
    """Centred on 0. The mean needs df above 1, and a finite variance df above 2."""

    name = "student_t"
    requirement = "a finite df above 0"

    def __init__(self, df: Array) -> None:
        self.df = df
        super().__init__(df)

    def valid(self) -> Any:
        return (self.df > 0) & (self.df < np.inf)

    def sample(self, rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
        return rng.standard_t(self.df, shape)

    def straightened(self, score: Array) -> Array:
        from scipy.special import betainccinv, betaincinv, ndtr

        # t² / (df + t²) is Beta(½, df / 2); its two ends are inverted apart, to keep their digits.
        outside = 2 * ndtr(-np.abs(score))
        squared = (
            self.df
            * betainccinv(0.5, self.df / 2, outside)
            / np.maximum(betaincinv(self.df / 2, 0.5, outside), _TINY)
        )
        return np.sign(score) * np.arcsinh(np.sqrt(squared))

    def bent(self, straight: Array) -> Array:
        return np.sinh(straight)

    def density(self, x: Array) -> Array:
        from scipy.special import betaln

        return np.exp(-(self.df + 1) / 2 * np.log1p(x * x / self.df) - betaln(0.5, self.df / 2)) / np.sqrt(
            self.df
        )

    def cdf(self, x: Array) -> Array:
        from scipy.special import stdtr

        return stdtr(self.df, x)

    def mean(self) -> Array:
        return np.where(self.df > 1, 0.0, np.nan)

    def var(self) -> Array:
        return np.where(self.df > 2, self.df / (self.df - 2), np.where(self.df > 1, np.inf, np.nan))
