"""Functions of numbers, applied to each element."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

import sdtframe


def _plain(name: str, summary: str, special: bool = False) -> Callable[[Any], Any]:
    def function(x: Any) -> Any:
        if special:
            import scipy.special

            return getattr(scipy.special, name)(x * 1.0)
        return getattr(np, name)(x * 1.0)

    function.__doc__ = summary
    return function


def sign(x: Any) -> Any:
    """−1, 0 or 1."""
    if isinstance(x, np.ndarray):
        sdtframe.exceeds(x, 0)  # shows quadrature the jump
    return np.sign(x * 1.0)


def floor(x: Any) -> Any:
    """The largest whole number that is not above x."""
    return np.floor(sdtframe.whole(x))


def ceil(x: Any) -> Any:
    """The smallest whole number that is not below x."""
    return np.ceil(sdtframe.whole(x))


def rounded(x: Any, digits: Any = 0) -> Any:
    """The nearest number with that many decimals; halves go away from zero."""
    return np.sign(x) * floor(np.abs(x) * 10.0**digits + 0.5) / 10.0**digits


def mod(x: Any, divisor: Any) -> Any:
    """The remainder, with the sign of the divisor."""
    return sdtframe.difference(x, divisor * floor(np.true_divide(x, divisor)))


def clip(x: Any, lo: Any, hi: Any) -> Any:
    """x, kept between lo and hi."""
    return sdtframe.clipped(x, lo, hi)


def comb(n: Any, k: Any) -> Any:
    """The binomial coefficient."""
    from scipy.special import binom

    return sdtframe.whole(binom(n, k))


_ALL: dict[str, Callable[..., Any]] = {
    "exp": _plain("exp", "The exponential."),
    "log": _plain("log", "The natural logarithm."),
    "log2": _plain("log2", "The logarithm to base 2."),
    "log10": _plain("log10", "The logarithm to base 10."),
    "log1p": _plain("log1p", "log(1 + x), accurate for small x."),
    "expm1": _plain("expm1", "exp(x) − 1, accurate for small x."),
    "sqrt": _plain("sqrt", "The square root."),
    "sin": _plain("sin", "The sine."),
    "cos": _plain("cos", "The cosine."),
    "tan": _plain("tan", "The tangent."),
    "asin": _plain("arcsin", "The inverse sine."),
    "acos": _plain("arccos", "The inverse cosine."),
    "atan": _plain("arctan", "The inverse tangent."),
    "tanh": _plain("tanh", "The hyperbolic tangent."),
    "sign": sign,
    "logistic": _plain("expit", "1 / (1 + exp(−x)).", special=True),
    "logit": _plain("logit", "log(x / (1 − x)).", special=True),
    "normal_cdf": _plain("ndtr", "The standard normal distribution function.", special=True),
    "normal_quantile": _plain("ndtri", "The inverse of normal_cdf.", special=True),
    "lgamma": _plain("gammaln", "The logarithm of the gamma function.", special=True),
    "floor": floor,
    "ceil": ceil,
    "round": rounded,
    "mod": mod,
    "clip": clip,
    "comb": comb,
}
FUNCTIONS: dict[str, tuple[Callable[..., Any], dict[str, int]]] = {name: (f, {}) for name, f in _ALL.items()}

sdtframe.declare(_ALL["sqrt"], formula=lambda x: x**0.5)

for _name in ("exp", "expm1"):
    sdtframe.declare(_ALL[_name], convex=True, increasing=True)
for _name in ("log", "log2", "log10", "log1p", "sqrt"):
    sdtframe.declare(_ALL[_name], concave=True, increasing=True)
for _name in ("log", "log2", "log10", "log1p"):
    sdtframe.declare(_ALL[_name], log_after=float(_name == "log1p"))
for _name in ("logit", "normal_quantile"):
    sdtframe.declare(_ALL[_name], log_of=lambda x: x * (1 - x))
sdtframe.declare(_ALL["lgamma"], log_of=np.positive)
sdtframe.declare(_ALL["tan"], divides_by=np.cos)
for _name in ("exp", "logistic", "normal_cdf"):
    sdtframe.declare(_ALL[_name], increasing=True, log_concave=True, log_convex=_name == "exp")
