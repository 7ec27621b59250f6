"""Comparisons, conditions and kinks. A truth value is an enclosure of 0 or 1, and of both where it is undecided."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from sdtframe.numerics.arrays import Array
from sdtframe.numerics.enclosure.number import RULES, Enclosure, blame_of, ranges, rule, variables_of, within
from sdtframe.numerics.enclosure.taylor import Taylor, apportioned, either, times


def _sizes(value: Any) -> tuple[Array, Array]:
    """The range of |value|."""
    low, high = ranges(value)
    return np.maximum(np.maximum(low, -high), 0), np.maximum(-low, high)


def above(a: Any, b: Any, tolerance: float = 0.0) -> Enclosure:
    """a > b, by more than `tolerance` of their size."""
    variables = variables_of(a, b)
    # Against plain numbers, such as samples, the ranges say all that the margin's polynomial would.
    by_range = not (variables.branches.is_named or isinstance(a, Enclosure) == isinstance(b, Enclosure))
    # Near a tie both operands have the same size, so the narrower range of the two serves.
    (least, most), (other_least, other_most) = _sizes(a), _sizes(b)
    widest = times(tolerance, np.minimum(most, other_most))
    tie = np.minimum(times(tolerance, np.maximum(least, other_least)), widest), widest
    (low, high), (other_low, other_high) = ranges(a), ranges(b)
    margin = None if by_range else a - b
    lowest, highest = (low - other_high, high - other_low) if margin is None else ranges(margin)
    holds = (lowest > tie[1]) | ((low == np.inf) & (other_high < np.inf))
    fails = (highest <= tie[0]) | (high <= other_low)
    if margin is None:
        variables.meter.add(2 * holds.size)
        return _truth(holds, fails, a, b)
    holds, fails = variables.branches.settle(margin, holds, fails, tie)
    return variables.between(1.0 * holds, 1.0 * ~fails, margin.model.spread)


def snapped(total: Enclosure, operands: Sequence[Any], tolerance: float) -> Enclosure:
    """`total`, or exactly 0 where it is within `tolerance` of the largest operand."""
    least, most = (tolerance * reduce(np.maximum, side) for side in zip(*map(_sizes, operands), strict=True))
    most = np.minimum(most, 1e290)
    near = (total.low <= most) & (total.high >= -most)
    if not near.any():
        return total
    low = np.where((total.low >= -least) & (total.low <= most), 0, total.low)
    high = np.where((total.high <= least) & (total.high >= -most), 0, total.high)
    return total.nudged(np.where(near, np.minimum(most, total.magnitude), 0), low, high)


def certain(condition: Any) -> tuple[Array, Array]:
    """Where a condition is true throughout the box, and where it is false throughout."""
    low, high = ranges(condition)
    return (low > 0) | (high < 0), (low == 0) & (high == 0)


def _picked(mask: Array, yes: Enclosure, no: Enclosure) -> Enclosure:
    low, high = np.where(mask, yes.low, no.low), np.where(mask, yes.high, no.high)
    return Enclosure(yes.variables, either(mask, yes.model, no.model), low, high)


def _widened(value: Enclosure, error: Array, blame: Array, low: Array, high: Array) -> Enclosure:
    own = value.model
    model = Taylor(own.order, own.monomials, own.terms, own.error + apportioned(error, blame))
    return value.variables.tightest(model, low, high, lambda: blame)


@rule("where")
def select(condition: Any, yes: Any, no: Any) -> Enclosure:
    variables = variables_of(condition, yes, no)
    yes, no = variables.enclose(yes), variables.enclose(no)
    holds, fails = certain(condition)
    result = _picked(holds, yes, no)
    if (holds | fails).all():
        return result
    middle, half = (
        ((yes + no) * 0.5).spanning(result.shape),
        np.broadcast_to((yes - no).magnitude / 2, result.shape),
    )
    low, high = np.minimum(yes.low, no.low), np.maximum(yes.high, no.high)
    return _picked(holds | fails, result, _widened(middle, half, blame_of(condition, half), low, high))


@rule("maximum")
def _maximum(a: Any, b: Any) -> Enclosure:
    variables, margin = variables_of(a, b), a - b
    a, b = variables.enclose(a), variables.enclose(b)
    holds, fails = (margin.low >= 0) | (a.low >= b.high), (margin.high <= 0) | (a.high <= b.low)
    # Where they are equal, either branch will do.
    first, second = variables.branches.settle(margin, holds & ~fails, fails, (0.0, 0.0))
    low, high = np.maximum(a.low, b.low), np.maximum(a.high, b.high)
    result = _picked(first, a, b)
    if not (decided := first | second).all():
        # max(m, 0) lies below its chord from the lowest m to the highest, and by no more than at m = 0.
        slope = np.nan_to_num(np.where(decided, 0, margin.high / (margin.high - margin.low)), nan=0.5)
        sag = np.where(decided, 0, np.where(np.isfinite(margin.magnitude), -slope * margin.low / 2, np.inf))
        chord = a * slope + b * (1 - slope) + np.where(np.isfinite(sag), sag, 0)
        result = _picked(decided, result, _widened(chord, sag, margin.model.spread, low, high))
    return within(result, low, high)


@rule("absolute")
def _absolute(a: Enclosure) -> Enclosure:
    return within(_maximum(a, -a), 0, np.inf)


def _truth(holds: Array, fails: Array, *operands: Any) -> Enclosure:
    low, high = np.broadcast_arrays(1.0 * holds, 1.0 * ~fails)
    variables, doubt = variables_of(*operands), np.abs(high - low) / 2
    error = apportioned(doubt, blame_of(*operands))
    return Enclosure(variables, Taylor(variables.order, (0,), (low + high)[None] / 2, error), low, high)


@rule("logical_and", "bitwise_and")
def _both(a: Any, b: Any) -> Enclosure:
    (holds, fails), (other_holds, other_fails) = certain(a), certain(b)
    return _truth(holds & other_holds, fails | other_fails, a, b)


@rule("logical_not", "invert")
def _negate(a: Any) -> Any:
    holds, fails = certain(a)
    return _truth(fails, holds, a) if isinstance(a, Enclosure) else fails


@rule("floor")
def _floor(a: Enclosure) -> Enclosure:
    """A search branches on whether the result is even, which settles it where it can take two values."""
    low, high = np.floor(a.low), np.floor(a.high)
    is_even, pair = high % 2 == 0, high == low + 1
    margin = (a - np.where(pair, high, 0)) * np.where(is_even, 1.0, -1.0)
    even, odd = (low == high) & is_even, (low == high) & ~is_even
    even, odd = a.variables.branches.settle(margin, even, odd, (0.0, 0.0), pair)
    upper, lower = pair & np.where(is_even, even, odd), pair & np.where(is_even, odd, even)
    low, high = np.where(upper, high, low), np.where(lower, low, high)
    return a.variables.between(low, high, a.model.spread)


RULES.update(
    minimum=lambda a, b: -_maximum(-a if isinstance(a, Enclosure) else -1.0 * a, -1.0 * b),
    clip=lambda a, low, high: np.minimum(np.maximum(a, low), high),
    ceil=lambda a: -_floor(-a),
    sign=lambda a: above(a, 0.0) - above(0.0, a),
    greater=above,
    less=lambda a, b: above(b, a),
    greater_equal=lambda a, b: _negate(above(b, a)),
    less_equal=lambda a, b: _negate(above(a, b)),
    not_equal=lambda a, b: above(a, b) | above(b, a),
    equal=lambda a, b: _negate(above(a, b) | above(b, a)),
    **dict.fromkeys(["logical_or", "bitwise_or"], lambda a, b: _negate(_both(_negate(a), _negate(b)))),
)
