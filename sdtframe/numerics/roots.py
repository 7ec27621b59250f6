"""Inverting whole arrays of one-dimensional functions at once."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from sdtframe.numerics.arrays import Array


def bisect(
    holds: Callable[[Array], Array], outside: Any, inside: Any, steps: int = 55
) -> tuple[Array, Array]:
    """Narrows each pair to the edge of a condition that is false `outside` and true `inside`."""
    for _ in range(steps):
        middle = (outside + inside) / 2
        within = holds(middle)
        outside, inside = np.where(within, outside, middle), np.where(within, middle, inside)
    return outside, inside


def first_reaching(function: Callable[[Array], Array], level: Any, centre: Any, scale: Any) -> Array:
    """The smallest x at which a non-decreasing function reaches `level`."""
    low, high = centre - scale, centre + scale
    for _ in range(200):
        too_high, too_low = function(low) >= level, function(high) < level
        if not (too_high.any() or too_low.any()):
            break
        width = high - low
        low, high = np.where(too_high, low - 2 * width, low), np.where(too_low, high + 2 * width, high)
    return bisect(lambda x: function(x) >= level, low, high, 64)[1]
