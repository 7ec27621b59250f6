"""The language's one rule on rounding.

A sum or difference within 1e-12 of zero, relative to its largest operand, is zero. Where it moves with a
continuous draw, only the last places are forgiven: see graph/ties.py.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from functools import reduce
from typing import Any, TypeVar

import numpy as np

from sdtframe.numerics import thresholds
from sdtframe.numerics.arrays import Array, numeric
from sdtframe.numerics.enclosure import Enclosure, above, snapped

T = TypeVar("T")

TOLERANCE = 1e-12
LAST_PLACES = 2.0**-50  # four units in the last place

tolerance = ContextVar("tolerance", default=TOLERANCE)  # of the operation under way


def forgiving(allowed: float | None, action: Callable[..., T], *arguments: Any) -> T:
    """Runs `action` with another tolerance; None keeps the present one."""
    if allowed is None or allowed == tolerance.get():
        return action(*arguments)
    token = tolerance.set(allowed)
    try:
        return action(*arguments)
    finally:
        tolerance.reset(token)


def snap(total: Array, operands: Sequence[Array]) -> Array:
    """`total`, with exact zeros where it is negligible beside the largest operand."""
    if isinstance(total, Enclosure):
        return snapped(total, operands, tolerance.get())
    largest = max(max(operand.max(initial=0), -operand.min(initial=0)) for operand in operands)
    size = np.abs(total)
    if size.min(initial=np.inf) > tolerance.get() * largest:  # never, if anything is infinite or undefined
        return total
    scale = reduce(np.maximum, map(np.abs, operands))
    return np.where((size <= tolerance.get() * scale) & (size < np.inf), 0.0, total)


def signed_sum(terms: Sequence[Array], signs: Sequence[int]) -> Array:
    total = terms[0] if signs[0] > 0 else -terms[0]
    for term, sign in zip(terms[1:], signs[1:], strict=True):
        total = total + term if sign > 0 else total - term
    if (
        not isinstance(total, Enclosure)
        and min(signs) > 0
        and all(term.min(initial=0) >= 0 for term in terms)
    ):
        return total
    return snap(total, terms)


def difference(a: Any, b: Any) -> Array:
    """a − b, and exactly 0 where only rounding separates them."""
    return signed_sum([numeric(a), numeric(b)], [1, -1])


def watch(a: Array, b: Array) -> None:
    """Tells an integral under way that something changes where a = b."""

    def margin() -> Array:
        gap = numeric(a) - numeric(b)
        return gap * (np.abs(gap) > tolerance.get() * np.abs(a if a.size <= b.size else b))

    thresholds.compared(margin)


def exceeds(a: Any, b: Any) -> Any:
    """a > b by more than rounding."""
    a, b = numeric(a), numeric(b)
    if isinstance(a, Enclosure) or isinstance(b, Enclosure):
        return above(a, b, tolerance.get())
    watch(a, b)
    # Near a tie either operand gives the scale, so only the smaller array is shifted.
    less, more = 1 - tolerance.get(), 1 + tolerance.get()
    if a.size <= b.size:
        return np.minimum(a * less, a * more) > b
    return a > np.maximum(b * less, b * more)


def clipped(x: Any, low: Any, high: Any) -> Any:
    """x, kept between `low` and `high`. An integral under way is told of both kinks."""
    x, low, high = numeric(x), numeric(low), numeric(high)
    if any(isinstance(own, Enclosure) for own in (x, low, high)):
        return np.minimum(np.maximum(x, low), high)
    watch(x, low)
    watch(x, high)
    # NumPy's clip makes one pass, but a slow one unless both ends are single numbers.
    return x.clip(low, high) if low.ndim == high.ndim == 0 else np.minimum(np.maximum(x, low), high)


def whole(value: Any) -> Any:
    """`value`, moved onto a whole number where only rounding separates them."""
    value = numeric(value)
    if isinstance(value, Enclosure):
        return value.nudged(tolerance.get() * value.magnitude, whole(value.low), whole(value.high))
    thresholds.rounded(value)
    nearest = np.rint(value)
    return np.where(np.abs(value - nearest) <= tolerance.get() * np.abs(value), nearest, value)
