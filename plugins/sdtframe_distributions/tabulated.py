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
_CELLS = _KNOTS * _FINER
_SCORES = (np.arange(-2, _KNOTS + 4) / _KNOTS * 2 - 1) * _REACH
_STEEPEST = 0.06  # change of the straightened quantile across a cell; the relative error is its square over 8
_FAR, _PANELS, _TERMS = 9.0, 36, 11  # of the polynomials that stand in for the function in integrals
_LAST_TERM = 1e-11  # of their Chebyshev series, and so about their error, which is that of SciPy's inverses
_TINY, _BELOW_ONE = 1e-300, 1 - 2.0**-53


@functools.cache
def _lagrange() -> Array:
    """Six-point interpolation from the knots to the finer cells."""
    return np.vander(np.arange(_FINER) / _FINER, 6) @ np.linalg.inv(np.vander(np.arange(-2.0, 4), 6))


class _Scores:
    """Scores, and their places in the table, which are the same for all parameters."""

    def __init__(self, values: Array) -> None:
        self.values = values

    @sdtframe.cached_property
    def places(self) -> tuple[Array, Array, Array]:
        """The cell of each score, how far into it, and which scores lie beyond the table."""
        position = self.values.ravel() * (_CELLS / (2 * _REACH))
        position += _CELLS / 2
        beyond = np.zeros(0, int)
        if position.min() < 0 or position.max() >= _CELLS:
            beyond = np.flatnonzero((position < 0) | (position >= _CELLS))
            position[beyond] = 0
        cell = position.astype(np.intp)
        position -= cell
        return cell, position, beyond


@functools.lru_cache(maxsize=256)
def _table(kind: Any, parameters: tuple[float, ...]) -> tuple[Array, Array] | None:
    """The quantile at the start of each cell and its rise across it; None if that would not be accurate."""
    law = kind(*map(np.asarray, parameters))
    knots = np.lib.stride_tricks.sliding_window_view(law.straightened(_SCORES), 6)
    straight = (knots @ _lagrange().T).ravel()[: _CELLS + 1]
    if not (np.isfinite(straight).all() and np.diff(straight)[_CELLS // 6 : -_CELLS // 6].max() <= _STEEPEST):
        return None
    values = law.bent(straight)
    return values, np.diff(values)


@functools.lru_cache(maxsize=1024)
def _series(kind: Any, parameters: tuple[float, ...]) -> Array | None:
    """power × panel: the straightened quantile as a polynomial on each panel; None unless it is as good as the function."""
    nodes = np.polynomial.chebyshev.chebpts1(_TERMS)
    scores = (np.arange(_PANELS) + (nodes[:, None] + 1) / 2) * (2 * _FAR / _PANELS) - _FAR
    values = kind(*map(np.asarray, parameters)).straightened(scores)
    last = np.linalg.solve(np.polynomial.chebyshev.chebvander(nodes, _TERMS - 1), values)[-1]
    return np.linalg.solve(np.vander(nodes), values) if (np.abs(last) <= _LAST_TERM).all() else None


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
        """Nested integrals ask for a great many quantiles of few distributions, and get them from polynomials."""
        together = np.broadcast_arrays(*self.parameters)
        if np.broadcast(score, together[0]).size < 4 * _TERMS * _PANELS * together[0].size:
            return self.bent(self.straightened(score))
        kind: Any = type(self)
        series = [_series(kind, own) for own in zip(*(p.ravel().tolist() for p in together), strict=True)]
        if any(own is None for own in series) or not np.abs(score).max() < _FAR:
            return self.bent(self.straightened(score))
        panel, share = np.divmod((score + _FAR) * (_PANELS / (2 * _FAR)), 1)
        place = np.minimum(panel, _PANELS - 1).astype(np.intp) + _PANELS * np.arange(len(series)).reshape(
            together[0].shape
        )
        share, total = 2 * (share + (panel == _PANELS)) - 1, np.zeros(place.shape)
        for coefficients in np.hstack(series):  # type: ignore[arg-type]
            total *= share
            total += coefficients.take(place)
        return self.bent(total)

    @staticmethod
    def prepare(noise: Array) -> _Scores:
        return _Scores(noise)

    def transform(self, noise: _Scores) -> Array:
        together = np.broadcast_arrays(*self.parameters)
        shape = np.broadcast_shapes(noise.values.shape, together[0].shape)
        if np.prod(shape) < 200 * together[0].size:
            return self.from_score(noise.values)
        if together[0].size == 1:
            return self._through_table(tuple(p.item() for p in together), noise).reshape(shape)
        result, scores = np.empty(shape), np.broadcast_to(noise.values, shape)
        for index in np.ndindex(together[0].shape):
            own = (
                ...,
                *(
                    slice(None) if size == 1 else at
                    for at, size in zip(index, together[0].shape, strict=True)
                ),
            )
            part = noise if scores[own].size == noise.values.size else _Scores(scores[own])
            parameters = tuple(float(parameter[index]) for parameter in together)
            result[own] = self._through_table(parameters, part).reshape(result[own].shape)
        return result

    def _through_table(self, parameters: tuple[float, ...], scores: _Scores) -> Array:
        kind: Any = type(self)
        law, table = kind(*map(np.asarray, parameters)), _table(kind, parameters)
        if table is None:
            return law.from_score(scores.values)
        (values, rises), (cell, share, beyond) = table, scores.places
        result = rises.take(cell)
        result *= share
        result += values.take(cell)
        if len(beyond):
            result[beyond] = law.from_score(scores.values.ravel()[beyond])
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
        return sdtframe.beta_logit(self.a, self.b, score)

    def bent(self, straight: Array) -> Array:
        return np.clip(1 / (1 + np.exp(-straight)), _TINY, _BELOW_ONE)

    def density(self, x: Array) -> Array:
        from scipy.special import betaln, xlog1py, xlogy

        logs = xlogy(self.a - 1, x) + xlog1py(self.b - 1, -x) - betaln(self.a, self.b)
        return np.where((x >= 0) & (x <= 1), np.exp(logs), 0)

    def cdf(self, x: Array) -> Array:
        from scipy.special import betainc

        return betainc(self.a, self.b, np.clip(x, 0, 1))

    def survival(self, x: Array) -> Array:
        return Beta(self.b, self.a).cdf(1 - x)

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

        shape, score = np.broadcast_arrays(self.shape, score)
        standard, lower = np.empty(score.shape), score <= 0
        standard[lower] = gammaincinv(shape[lower], ndtr(score[lower]))
        standard[~lower] = gammainccinv(shape[~lower], ndtr(-score[~lower]))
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

    def survival(self, x: Array) -> Array:
        from scipy.special import gammaincc

        return gammaincc(self.shape, self.rate * np.maximum(x, 0))

    def shortfall(self, x: Array) -> Array:
        return x * self.cdf(x) - self.mean() * Gamma(self.shape + 1, self.rate).cdf(x)

    def mean(self) -> Array:
        return self.shape / self.rate

    def var(self) -> Array:
        return self.shape / self.rate**2


class ChiSquare(Gamma):
    """The sum of the squares of df standard normals."""

    name = "chi_square"
    requirement = "a finite df above 0"

    def __init__(self, df: Array) -> None:
        super().__init__(df / 2, np.asarray(0.5))
        self.parameters = (df,)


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

    def survival(self, x: Array) -> Array:
        return self.cdf(-x)

    def mean(self) -> Array:
        return np.where(self.df > 1, 0.0, np.nan)

    def var(self) -> Array:
        return np.where(self.df > 2, self.df / (self.df - 2), np.where(self.df > 1, np.inf, np.nan))
