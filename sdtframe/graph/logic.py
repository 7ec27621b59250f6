"""Comparisons and conditions on arrays.

NaN marks an undefined value. It spreads through a comparison, so that a failure never passes for
"false", but not from a branch that is not taken. Results are bool unless they hold a NaN.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from sdtframe.numerics.arrays import Array
from sdtframe.numerics.rounding import exceeds

_MANY = 4096  # elements, beside which a few more calls of NumPy cost nothing


def undefined(value: Array) -> Array | None:
    """Where `value` is NaN, or None if nowhere."""
    if value.dtype.kind != "f" or not np.isnan(value.min(initial=0)):
        return None
    return np.isnan(value)


def tainted(result: Array, *operands: Array) -> Array:
    for operand in operands:
        if (mask := undefined(operand)) is not None:
            result = np.where(mask, np.nan, result)
    return result


def truth(value: Array) -> Array:
    return value if value.dtype == bool else tainted(value != 0, value)


def greater(a: Array, b: Array) -> Array:
    return tainted(exceeds(a, b), a, b)


def less(a: Array, b: Array) -> Array:
    return greater(b, a)


def at_least(a: Array, b: Array) -> Array:
    return tainted(~exceeds(b, a), a, b)


def at_most(a: Array, b: Array) -> Array:
    return at_least(b, a)


def unequal(a: Array, b: Array) -> Array:
    return tainted(exceeds(a, b) | exceeds(b, a), a, b)


def equal(a: Array, b: Array) -> Array:
    return negate(unequal(a, b))


def negate(a: Array) -> Array:
    return ~a if a.dtype == bool else tainted(a == 0, a)


def both(*values: Array) -> Array:
    result = truth(values[0])
    for value in map(truth, values[1:]):
        plain = result.dtype == value.dtype == bool
        result = result & value if plain else np.where((result == 0) | (value == 0), 0.0, result * value)
    return result


def either(*values: Array) -> Array:
    return negate(both(*map(negate, values)))


def select(condition: Array, yes: Any, no: Any) -> Array:
    yes, no = np.asarray(yes), np.asarray(no)
    if condition.dtype != bool:
        return tainted(np.where(condition != 0, yes, no), condition)
    if yes.dtype == no.dtype == bool:
        return (condition & yes) | (~condition & no)
    if condition.size > _MANY and yes.dtype == no.dtype == float:
        # np.where branches on each element, which is slow where the condition is random. This picks the bits.
        bits = no.view(np.int64)
        picked = (yes.view(np.int64) ^ bits) & -condition.view(np.int8)
        picked ^= bits
        return picked.view(float)
    return np.where(condition, yes, no)


COMPARISONS: dict[str, Callable[[Array, Array], Array]] = {
    ">": greater,
    "<": less,
    ">=": at_least,
    "≥": at_least,
    "<=": at_most,
    "≤": at_most,
    "==": equal,
    "!=": unequal,
    "≠": unequal,
}
LARGER_SIDE = {greater: 0, at_least: 0, less: 1, at_most: 1}  # where the comparison holds
CONNECTIVES = (both, either, negate, truth)
CONDITIONS = (*COMPARISONS.values(), *CONNECTIVES)  # each gives 0 or 1
