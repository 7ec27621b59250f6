"""Bounds on the quantiles at exp(−y) and 1 − exp(−y), for the distributions that have no formula for them."""

from __future__ import annotations

from typing import Any

import numpy as np

from sdtframe import declare

from .discrete import NegativeBinomial, Poisson
from .distances import cdf, hellinger, total_variation
from .statistics import GammaRatio, SumOfSquares
from .tabulated import Beta, ChiSquare, Gamma, StudentT

_TINY = 1e-15  # keeps a bound defined where the count is always 0


def _gamma(y: Any, shape: Any, rate: Any) -> tuple[Any, Any]:
    """Below, the cdf is at most xᵃ / Γ(a + 1), and Γ(a + 1) is at least (a / e)ᵃ. Above, it is Chernoff's bound."""
    return shape * np.exp(-1 - y / shape) / rate, (shape + np.sqrt(2 * shape * y) + y) / rate


def _ratio(y: Any, a: Any, b: Any, scale: Any) -> tuple[Any, Any]:
    """A ratio beyond these needs one of the two gammas beyond its own bound for y + 1."""
    above, below = _gamma(y + 1, a, 1), _gamma(y + 1, b, 1)
    return scale * above[0] / below[1], scale * above[1] / below[0]


def _beta(y: Any, a: Any, b: Any) -> tuple[Any, Any]:
    """The upper bound is written through its log odds, which keeps what is known of its distance from 1."""
    from scipy.special import expit

    return a / (a + b) * np.exp(-1 - (y + 1) / a), expit(1 + (y + 1) / b + np.log(1 + a / b))


def _student(y: Any, df: Any) -> tuple[Any, Any]:
    """The probability beyond x is at most (√df / x) to the power df."""
    most = np.sqrt(df) * np.exp(y / df)
    return -most, most


def _poisson(y: Any, rate: Any) -> tuple[Any, Any]:
    """Chernoff's bound is (y + rate × (eᵗ − 1)) / t for any t. This takes one near the best; Bernstein's needs none."""
    some = rate + _TINY
    spread = np.sqrt(2 * y * some)
    gain = spread + y / (1 + np.log1p(y / some))
    return 0.0, np.sign(rate) * np.minimum((y + gain) / np.log1p(gain / some), rate + spread + y)


def _negative_binomial(y: Any, r: Any, p: Any) -> tuple[Any, Any]:
    """Chernoff's bound, at the t for which the moment generating function is (1 + gain)ʳ."""
    gain = y / r + np.sqrt(2 * y / r)
    return 0.0, np.sign(1 - p) * (y + r * np.log1p(gain)) / np.log1p(p / (1 - p + _TINY) / (1 + 1 / gain))


declare(Gamma, tails=_gamma)
declare(ChiSquare, tails=lambda y, df: _gamma(y, df / 2, 0.5))
declare(SumOfSquares, tails=lambda y, df, sd: [sd**2 * end for end in _gamma(y, df / 2, 0.5)])
declare(GammaRatio, tails=_ratio)
declare(Poisson, tails=_poisson)
declare(NegativeBinomial, tails=_negative_binomial)
declare(StudentT, tails=_student)
declare(Beta, tails=_beta)
for _share in (cdf, hellinger, total_variation):
    declare(_share, growth=lambda length, *arguments, **named: np.array([0, 1]))
