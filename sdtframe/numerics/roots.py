"""Inverting and minimising whole arrays of one-dimensional functions at once."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from sdtframe.numerics.arrays import Array, chunks

_GOLDEN = (np.sqrt(5) - 1) / 2


def bisect(
    holds: Callable[[Array], Array], outside: Any, inside: Any, steps: int = 55
) -> tuple[Array, Array]:
    """Narrows each pair to the edge of a condition that is false `outside` and true `inside`."""
    for _ in range(steps):
        middle = (outside + inside) / 2
        within = holds(middle)
        outside, inside = np.where(within, outside, middle), np.where(within, middle, inside)
    return outside, inside


def first_reaching(
    function: Callable[[Array], Array], level: Any, centre: Any, scale: Any, steps: int = 64
) -> Array:
    """The smallest x at which a non-decreasing function reaches `level`."""
    low, high = centre - scale, centre + scale
    for _ in range(200):
        too_high, too_low = function(low) >= level, function(high) < level
        if not (too_high.any() or too_low.any()):
            break
        width = high - low
        low, high = np.where(too_high, low - 2 * width, low), np.where(too_low, high + 2 * width, high)
    return bisect(lambda x: function(x) >= level, low, high, steps)[1]


def minimise(
    function: Callable[[Array], Array], low: Any, high: Any, points: int = 17, steps: int = 40
) -> Array:
    """Where each function is lowest on [low, high]: a grid, then golden sections around its best point."""
    step = (high - low) / (points - 1)
    best, lowest = np.asarray(low), np.asarray(np.inf)

    def visit(x: Array) -> Array:
        nonlocal best, lowest
        value = function(x)
        best, lowest = np.where(value < lowest, x, best), np.fmin(value, lowest)
        return value

    for index in range(points):
        visit(np.asarray(high if index == points - 1 else low + index * step))
    a, b = np.maximum(best - step, low), np.minimum(best + step, high)
    inner = a + _GOLDEN * (b - a)
    at_inner = visit(inner)
    for _ in range(steps):
        probe = b - _GOLDEN * (b - a)
        at_probe = visit(probe)
        better = at_probe < at_inner
        a, b = np.where(better, a, b), np.where(better, inner, probe)
        inner, at_inner = np.where(better, probe, inner), np.where(better, at_probe, at_inner)
    return best


def minimise_among(function: Callable[[Array], Array], tried: Array, at_once: float, steps: int) -> Array:
    """As `minimise`, from candidates on a leading axis, which `function` takes about `at_once` numbers at a time."""
    parts = chunks(len(tried), at_once / max(1, tried[0].size))
    values = np.concatenate([np.broadcast_to(function(tried[part]), tried[part].shape) for part in parts])
    at = np.where(np.isnan(values), np.inf, values).argmin(0)[None]
    best, lowest = (np.take_along_axis(own, at, 0)[0] for own in (tried, values))
    apart = 1e-6 * np.ptp(tried, axis=0)  # candidates may repeat, or nearly
    low = np.where(tried < best - apart, tried, tried.min(0)).max(0)
    high = np.where(tried > best + apart, tried, tried.max(0)).min(0)
    polished = minimise(function, low, high, points=3, steps=steps)
    return np.where(function(polished) < lowest, polished, best)
