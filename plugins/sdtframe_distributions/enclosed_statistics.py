"""The distributions of statistics, for parameters that are ranges."""

from __future__ import annotations

import itertools
import math
from typing import Any

import numpy as np

import sdtframe
from sdtframe import EnclosedDistribution, Enclosure, encloses, monotone, ranges, within

from . import statistics
from .enclosures import _ByLogs, _Gamma

_SPECIAL_ERROR = 1e-14  # allowed to a probability from SciPy
_CRAMER = 1.0865  # |He_k(x)| exp(−x² / 4) ≤ this × √k!


def _fixed(*values: Any) -> None:
    if any(isinstance(value, Enclosure) for value in values):
        raise sdtframe.NoEnclosure("degrees of freedom must not vary continuously")


def _near(polynomial: Any, error: Any, rough: Any, *arguments: Any) -> Any:
    """What lies within `error` of a polynomial in the arguments, and within the range of `rough`."""
    blame = sum(
        own.model.spread * np.ones(np.shape(error)) for own in arguments if isinstance(own, Enclosure)
    )
    smooth = polynomial + rough.variables.between(-error, error, blame)
    return rough.variables.tightest(smooth.model, rough.low, rough.high, lambda: rough.model.spread)


@encloses(statistics.SumOfSquares)
class _SumOfSquares(_Gamma):
    def __init__(self, df: Any, sd: Any) -> None:
        self.df, self.square = df, within(sd, 0, np.inf) ** 2
        super().__init__(df / 2, 0.5 / self.square)

    def from_score(self, score: Any) -> Any:
        return self.square * _Gamma(self.df / 2, np.asarray(0.5)).from_score(score)

    def mean(self) -> Any:
        return self.df * self.square

    def var(self) -> Any:
        return 2 * self.df * self.square**2


@encloses(statistics.GammaRatio)
class _GammaRatio(_ByLogs):
    def __init__(self, a: Any, b: Any, scale: Any) -> None:
        _fixed(a, b)
        self.standard, self.scale = statistics.GammaRatio(a, b, np.ones(())), within(scale, 0, np.inf)

    def from_score(self, score: Any) -> Any:
        return self.scale * monotone(self.standard.from_score, score)

    def log_density(self, x: Any) -> Any:
        from scipy.special import betaln

        a, b, ratio = self.standard.a, self.standard.b, x / self.scale
        return (a - 1) * np.log(ratio) - (a + b) * np.log1p(ratio) - betaln(a, b) - np.log(self.scale)

    def cdf(self, x: Any) -> Any:
        return monotone(self.standard.cdf, x / self.scale)


@encloses(statistics.NoncentralT)
class _NoncentralT(EnclosedDistribution):
    """Its cdf is E Φ(x S − shift), so its derivatives in the shift are no larger than those of Φ. That bounds the
    error of the polynomial through its values at Chebyshev's points."""

    def __init__(self, df: Any, shift: Any, scale: Any) -> None:
        _fixed(df)
        self.df, self.shift, self.scale = df, shift, scale

    def _at(self, x: Any, shift: Any) -> Any:
        return statistics.NoncentralT(self.df, np.clip(shift, -1e6, 1e6), np.ones(())).cdf(x)

    def cdf(self, x: Any) -> Any:
        x, shift = x / self.scale, self.shift
        rough = monotone(self._at, x, shift)
        if (
            isinstance(x, Enclosure)
            or not isinstance(shift, Enclosure)
            or not np.isfinite(shift.magnitude.sum())
        ):
            return rough
        points = shift.variables.order + 1
        middle, radius = shift.low / 2 + shift.high / 2, np.maximum(shift.high / 2 - shift.low / 2, 1e-300)
        nodes = np.cos(np.pi * (np.arange(points) + 0.5) / points)
        values = np.array([self._at(x, middle + radius * node) for node in nodes])
        place, polynomial = within((shift - middle) * (1 / radius), -1, 1), np.zeros(())
        for coefficient in np.tensordot(np.linalg.inv(np.vander(nodes)), values, 1):
            polynomial = place * polynomial + coefficient
        steepest = _CRAMER * math.sqrt(math.factorial(points - 1) / (2 * math.pi))
        error = 2 * steepest * (radius / 2) ** points / math.factorial(points) + 2**points * _SPECIAL_ERROR
        return _near(polynomial, error, rough, shift)


@encloses(statistics.Skellam)
class _Skellam(EnclosedDistribution):
    """A derivative in either rate is a difference along x, and the ith is at most min(2ⁱ, √(i! / rateⁱ)) in size:
    the norms of the Charlier polynomials. So the Taylor series has a known remainder."""

    def __init__(self, plus: Any, minus: Any) -> None:
        self.rates = within(plus, 0, np.inf), within(minus, 0, np.inf)

    def cdf(self, x: Any) -> Any:
        rough = monotone(lambda a, b: statistics.Skellam(a, b).cdf(x), *self.rates)
        if not isinstance(rough, Enclosure):
            return rough
        order, ends = rough.variables.order, [ranges(rate) for rate in self.rates]
        middles, radii = [a / 2 + b / 2 for a, b in ends], [b / 2 - a / 2 for a, b in ends]
        values = np.array([statistics.Skellam(*middles).cdf(x + step) for step in range(-order, order + 1)])
        powers = [
            list(itertools.accumulate([rate - middle] * order, np.multiply, initial=np.ones(())))
            for rate, middle in zip(self.rates, middles, strict=True)
        ]
        polynomial, error = np.zeros(()), np.zeros(())
        for i, j in itertools.product(range(order + 2), repeat=2):
            ways = math.factorial(i) * math.factorial(j)
            size = radii[0] ** i * radii[1] ** j / ways
            if i + j <= order:
                derivative = (-1) ** i * np.diff(values[order - i : order + j + 1], i + j, 0)[0]
                polynomial = polynomial + powers[0][i] * powers[1][j] * (derivative / ways)
                error = error + size * 2 ** (i + j) * _SPECIAL_ERROR
            elif i + j == order + 1:
                for k, (low, _) in zip((i, j), ends, strict=True):
                    size = size * np.minimum(2.0**k, np.sqrt(math.factorial(k) / low**k))
                error = error + size
        return _near(polynomial, error, rough, *self.rates)
