"""Confidence intervals, each as [lower end, upper end]. With no observed row, they are all that is possible."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

import sdtframe

from .bounded import identification_interval

Array = NDArray[Any]


def check_level(level: Any = 0.95, **others: Any) -> None:
    if np.ndim(level) or isinstance(level, str) or not 0 < level < 1:
        raise sdtframe.SdtError("the level must be a fixed number between 0 and 1, such as 0.95")


def _successes(y: Any, n: Any) -> tuple[Array, Array]:
    """The count of successes and of trials; the first is NaN where the data are no such count."""
    if isinstance(y, sdtframe.Column):
        if n is not None:
            raise sdtframe.SdtError("n goes with a count of successes, and this variable has rows")
        other = sdtframe.Column((y.values != 0) & (y.values != 1), y.weights).sum()
        return np.where(other > 0, np.nan, y.sum()), y.count()
    if n is None:
        raise sdtframe.SdtError(
            "y must be a variable with rows of 0 and 1, or a count with its trials: n = …"
        )
    return np.where((y >= 0) & (y <= n), y, np.nan), np.asarray(n, float)


def wilson(y: sdtframe.Column, level: Any = 0.95, n: Any = None) -> Array:
    """The proportions that the two-sided score test does not reject (Wilson, 1927).

    `y` has rows of 0 and 1, or is the number of successes in `n` trials.
    """
    from scipy.special import ndtri

    check_level(level)
    successes, trials = _successes(y, n)
    z = ndtri((1 + level) / 2)
    half = z * np.sqrt(successes * (trials - successes) / np.maximum(trials, 1) + z**2 / 4)
    lower, upper = ((successes + z**2 / 2 + side * half) / (trials + z**2) for side in (-1, 1))
    return np.stack([np.where(successes == 0, 0, lower), np.where(successes == trials, 1, upper)], -1)


def clopper_pearson(y: sdtframe.Column, level: Any = 0.95, n: Any = None) -> Array:
    """The proportions under which each binomial tail has more than (1 − level) / 2 (Clopper and Pearson, 1934).

    `y` has rows of 0 and 1, or is the number of successes in `n` trials.
    """
    from scipy.special import betaincinv

    check_level(level)
    successes, trials = _successes(y, n)

    def lowest(count: Array) -> Array:
        return np.where(count == 0, 0, betaincinv(count, trials - count + 1, (1 - level) / 2))

    return np.stack([lowest(successes), 1 - lowest(trials - successes)], -1)


def imbens_manski_critical(gap: Any, level: Any = 0.95) -> Array:
    """The c with Φ(c + gap) − Φ(−c) = level, for bounds that are `gap` standard errors apart.

    It falls from the two-sided critical value at a gap of 0 to the one-sided one (Imbens and Manski, 2004).
    """
    from scipy.optimize.elementwise import find_root
    from scipy.special import ndtr, ndtri

    def excess(c: Array, gap: Array, level: Array) -> Array:
        return ndtr(-c - gap) + ndtr(-c) - (1 - level)

    gap = np.where(np.asarray(gap) >= 0, gap, np.nan)
    # Widened, so that rounding cannot put the root outside.
    bracket = (ndtri(level) - 1, ndtri((1 + np.asarray(level)) / 2) + 1)
    found = find_root(excess, bracket, args=(gap, level))
    return np.where(found.success, found.x, np.nan)


def imbens_manski(y: sdtframe.Column, level: Any = 0.95, bounds: Any = (0, 1)) -> Array:
    """For a mean with outcomes missing in any way: it covers the mean itself, not all of its identified set.

    Each end of `identification_interval` is the mean of n filled-in rows, and moves out by
    `imbens_manski_critical` of its standard errors, whose variances have the divisor n (Imbens and Manski, 2004).
    """
    check_level(level)
    lower, upper = np.moveaxis(identification_interval(y, bounds), -1, 0)
    rows, seen = np.maximum(y.rows, 1), y.count()
    mean = y.sum() / np.maximum(seen, 1)
    below, above = (
        np.sqrt(y.sum_of_squares() + seen * (1 - seen / rows) * (mean - filler) ** 2) / rows
        for filler in bounds
    )
    largest = np.maximum(below, above)
    critical = imbens_manski_critical((upper - lower).clip(0) / np.where(largest > 0, largest, 1), level)
    return np.stack([lower - critical * below, upper + critical * above], -1)
