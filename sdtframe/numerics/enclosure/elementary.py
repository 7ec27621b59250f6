"""Smooth functions of enclosures: a Taylor series about the middle, with Lagrange's remainder."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from sdtframe.numerics.arrays import Array
from sdtframe.numerics.enclosure.number import (
    RULES,
    Enclosure,
    Variables,
    blame_of,
    ranges,
    rule,
    variables_of,
    within,
)
from sdtframe.numerics.enclosure.piecewise import select
from sdtframe.numerics.enclosure.taylor import ROUNDING

_HIGHEST_LOG = 709  # of a lower bound: one that overflowed would be false
_SPECIAL_WORK = 300  # of one value of a special function, such as a quantile
_SPECIAL_ROUNDING = 1e-13  # the relative error allowed to SciPy's special functions


def _expanded(
    x: Enclosure, coefficient: Callable[[Array, int], Array], largest: Any, low: Any, high: Any
) -> Enclosure:
    """`coefficient(c, j)` is the jth derivative at c over j!, and `largest(j)` bounds its size over the range of x."""
    order = x.variables.order if len(x.model.monomials) > 1 else 1
    centre = np.nan_to_num(np.clip(x.model.terms[0], x.low, x.high), posinf=0, neginf=0)
    radius = np.maximum(x.high - centre, centre - x.low)
    remainder = np.nan_to_num(largest(order + 1) * radius ** (order + 1), nan=np.inf, posinf=np.inf)
    series = [np.asarray(coefficient(centre, j), float) for j in range(order + 1)]
    model = x.model.shifted(-centre).series(series, remainder)
    x.variables.meter.add(model.terms.size * order / 2, order)
    return x.variables.tightest(model, low, high, lambda: x.model.spread)


def _at_either_end(x: Enclosure, coefficient: Callable[[Array, int], Array]) -> Callable[[int], Array]:
    """For a function whose derivatives are each monotone in size."""
    return lambda j: np.maximum(np.abs(coefficient(x.low, j)), np.abs(coefficient(x.high, j)))


@rule("exp")
def _exp(x: Enclosure) -> Enclosure:
    low, high = np.exp(np.minimum(x.low, _HIGHEST_LOG)), np.exp(x.high)
    return _expanded(
        x, lambda c, j: np.exp(c) / math.factorial(j), lambda j: high / math.factorial(j), low, high
    )


@rule("log")
def _log(x: Enclosure) -> Enclosure:
    def coefficient(c: Array, j: int) -> Array:
        return -((-c) ** -j) / j if j else np.log(c)

    x = within(x, 0.0, np.inf)
    return _expanded(x, coefficient, _at_either_end(x, coefficient), np.log(x.low), np.log(x.high))


def _fixed_power(x: Enclosure, power: Array) -> Enclosure:
    def coefficient(c: Array, j: int) -> Array:
        falling = math.prod(power - i for i in range(j)) / math.factorial(j)
        return np.where(falling == 0, 0, falling * c ** (power - j))

    whole = power == np.floor(power)
    x = within(x, np.where(whole, -np.inf, 0.0), np.inf)
    # Signed zeros give a pole its side.
    ends = np.where(x.low == 0, 0.0, x.low) ** power, np.where(x.high == 0, -0.0, x.high) ** power
    low, high, crosses = np.minimum(*ends), np.maximum(*ends), (x.low < 0) & (x.high > 0)
    pole, even = crosses & (power < 0), power % 2 == 0
    low = np.where(crosses & (power > 0), np.minimum(low, 0), np.where(pole & ~even, -np.inf, low))
    largest = _at_either_end(x, coefficient)
    return _expanded(
        x, coefficient, lambda j: np.where(pole, np.inf, largest(j)), low, np.where(pole, np.inf, high)
    )


@rule("power")
def _power(x: Any, power: Any) -> Enclosure:
    if not isinstance(power, Enclosure):
        power = np.asarray(power, float)
        return x * x if power.ndim == 0 and power == 2 else _fixed_power(x, power)
    result = np.exp(power * np.log(x))
    if (signed := ranges(x)[0] < 0).any():  # at a whole power a negative base has a value of either sign
        size = np.exp(power * np.log(power.variables.between(0.0, np.maximum(*map(np.abs, ranges(x)))))).high
        return select(signed, power.variables.between(-size, size, blame_of(x, power)), result)
    return result


@rule("divide")
def _divide(a: Any, b: Any) -> Enclosure:
    return a * (_fixed_power(b, np.asarray(-1.0)) if isinstance(b, Enclosure) else 1 / np.asarray(b, float))


def _wave(x: Enclosure, quarters: int) -> Enclosure:
    """The sine, ahead by so many quarter turns."""

    def coefficient(c: Array, j: int) -> Array:
        turn = (quarters + j) % 4
        return (np.cos if turn % 2 else np.sin)(c) * (1 if turn < 2 else -1) / math.factorial(j)

    return _expanded(x, coefficient, lambda j: 1 / math.factorial(j), -1.0, 1.0)


@rule("gammaln")
def _log_gamma(x: Enclosure) -> Enclosure:
    from scipy.special import gammaln, polygamma

    def coefficient(c: Array, j: int) -> Array:
        return polygamma(j - 1, c) / math.factorial(j) if j else gammaln(c)

    positive, largest = x.low > 0, _at_either_end(x, coefficient)
    # It is convex, and above −1/8.
    high = np.where(positive, np.maximum(gammaln(x.low), gammaln(x.high)), np.inf)
    return _expanded(
        x,
        coefficient,
        lambda j: np.where(positive, largest(j), np.inf),
        np.where(x.low >= 0, -0.125, -np.inf),
        high,
    )


def from_derivative(function: Callable[[Array], Any], derivative: Callable[[Any], Any], x: Any) -> Any:
    """function(x), for a differentiable function of one number whose derivative is written for enclosures.

    The derivative's series over the range of x is integrated term by term.
    """
    if not isinstance(x, Enclosure):
        return function(x)
    alone = Variables(1, x.variables.order, meter=x.variables.meter)
    slope = alone.enclose(derivative(alone.variable(0, x.low, x.high))).spanning(x.shape)
    middle, radius = x.low / 2 + x.high / 2, np.maximum(x.high / 2 - x.low / 2, 1e-300)
    series = [np.zeros(x.shape) for _ in range(alone.order + 2)]
    series[0] = np.asarray(function(middle), float)
    for degree, term in zip(slope.model.monomials, slope.model.terms, strict=True):
        series[degree + 1] = radius * term / (degree + 1)
    remainder = radius * slope.model.slack + 4 * ROUNDING * np.abs(series[0])
    # An end that is infinite gives a limit, or NaN, which bounds nothing.
    ends, one_way = (function(x.low), function(x.high)), (slope.low >= 0) | (slope.high <= 0)
    low, high = np.where(one_way, np.minimum(*ends), -np.inf), np.where(one_way, np.maximum(*ends), np.inf)
    model = x.model.shifted(-middle).scaled(1 / radius).series(series, remainder)
    return x.variables.tightest(model, low, high, lambda: x.model.spread)


def monotone(function: Callable[..., Any], *arguments: Any) -> Any:
    """function(*arguments), for one that never turns back along any argument: its extremes lie at corners."""
    if not any(isinstance(argument, Enclosure) for argument in arguments):
        return function(*arguments)
    options: Sequence[Any] = [ranges(a) if isinstance(a, Enclosure) else [a] for a in arguments]
    corners = np.array(np.broadcast_arrays(*(function(*corner) for corner in itertools.product(*options))))
    low, high = corners.min(0), corners.max(0)
    variables_of(*arguments).meter.add(_SPECIAL_WORK * corners.size)
    sizes = [a * (1 / (a.magnitude + 1e-300)) for a in arguments if isinstance(a, Enclosure)]
    low, high = low * (1 - _SPECIAL_ROUNDING * np.sign(low)), high * (1 + _SPECIAL_ROUNDING * np.sign(high))
    return variables_of(*arguments).between(low, high, blame_of(*sizes, low))


def _special(name: str) -> Callable[..., Any]:
    def function(*arguments: Any) -> Any:
        import scipy.special

        return getattr(scipy.special, name)(*arguments)

    return function


def _normal_cdf(x: Enclosure) -> Enclosure:
    return from_derivative(_special("ndtr"), lambda z: np.exp(-0.5 * (z * z)) / math.sqrt(2 * math.pi), x)


def _arcsine(x: Enclosure) -> Enclosure:
    return from_derivative(np.arcsin, lambda y: (1 - y * y) ** -0.5, within(x, -1.0, 1.0))


def _increasing(
    function: Callable[[Array], Array], formula: Callable[[Any], Any]
) -> Callable[[Enclosure], Enclosure]:
    """The range comes from the function itself, which keeps digits that its formula loses."""

    def enclosure(x: Enclosure) -> Enclosure:
        low, high = np.fmax(function(x.low), -np.inf), np.fmin(function(x.high), np.inf)
        return x.variables.tightest(formula(x).model, low, high, lambda: x.model.spread)

    return enclosure


@rule("entr")
def _entropy(x: Enclosure) -> Enclosure:
    """−x log x. Near 0 its series is of no use, and it is its chord plus what a concave function can add to that."""
    from scipy.special import entr

    x = within(x, 0, np.inf)
    ends, values = np.array([x.low, x.high]), entr([x.low, x.high])
    slope = np.nan_to_num((values[1] - values[0]) / (x.high - x.low), posinf=0, neginf=0)
    top = np.clip(np.exp(-slope - 1), *ends)
    rounding = 4 * ROUNDING * (np.abs(slope) * x.high + np.abs(values).max(0) + entr(top).clip(0))
    least, most = (values - slope * ends).min(0) - rounding, entr(top) - slope * top + rounding
    chord, series = x * slope + x.variables.between(least, most, x.model.spread), -x * _log(x)
    found = select(series.model.slack < chord.model.slack, series, chord)
    return within(found, values.min(0), entr(np.clip(1 / math.e, *ends)))


RULES.update(
    positive=lambda x: x,
    sqrt=lambda x: _power(x, 0.5),
    reciprocal=lambda x: 1 / x,
    log2=lambda x: _log(x) / math.log(2),
    log10=lambda x: _log(x) / math.log(10),
    log1p=_increasing(np.log1p, lambda x: _log(1 + x)),
    expm1=_increasing(np.expm1, lambda x: _exp(x) - 1),
    tanh=_increasing(np.tanh, lambda x: 2 / (1 + _exp(-2 * x)) - 1),
    sin=lambda x: _wave(x, 0),
    cos=lambda x: _wave(x, 1),
    tan=lambda x: _wave(x, 0) / _wave(x, 1),
    arcsin=_arcsine,
    arccos=lambda x: math.pi / 2 - _arcsine(x),
    arctan=lambda x: from_derivative(np.arctan, lambda y: 1 / (1 + y * y), x),
    expit=_increasing(_special("expit"), lambda x: 1 / (1 + _exp(-x))),
    logit=lambda x: _log(x) - _log(1 - x),
    ndtr=_normal_cdf,
    log_ndtr=_increasing(_special("log_ndtr"), lambda x: _log(_normal_cdf(x))),
    ndtri=lambda x: monotone(_special("ndtri"), within(x, 0.0, 1.0)),
    xlogy=lambda x, y: x * np.log(y),
    xlog1py=lambda x, y: x * np.log1p(y),
    betaln=lambda a, b: _special("gammaln")(a) + _special("gammaln")(b) - _special("gammaln")(a + b),
)
