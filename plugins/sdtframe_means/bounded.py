"""Estimates of the mean of an outcome that lies within known bounds."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

import sdtframe

Array = NDArray[Any]


def _middle(y: Any, bounds: Any) -> float:
    if not isinstance(y, sdtframe.Column):
        raise sdtframe.SdtError("y must be a sample variable with rows")
    if np.shape(bounds) != (2,) or not -np.inf < bounds[0] <= bounds[1] < np.inf:
        raise sdtframe.SdtError("bounds must be two fixed numbers, as in bounds = [0, 1]")
    return (bounds[0] + bounds[1]) / 2


def _rate(y: sdtframe.Column, response: Any) -> Array:
    """The share of the population that the observed rows speak for: none, if there are no such rows."""
    if response is None:
        return y.count() / np.maximum(y.rows, 1)
    if np.ndim(response) or not 0 <= response <= 1:
        raise sdtframe.SdtError("the response rate must be a fixed number from 0 to 1")
    return response * (y.count() > 0)


def _filled(y: sdtframe.Column, filler: float, share: Array) -> Array:
    """`share` × the observed mean + the rest × `filler`."""
    return filler + share / np.maximum(y.count(), 1) * (y.sum() - filler * y.count())


def midpoint(y: sdtframe.Column, bounds: Any = (0, 1), response: Any = None) -> Array:
    """The middle of the identification interval, with the `response` rate known or else estimated.

    Dominitz and Manski (2017). Each missing outcome counts as the middle of the bounds.
    """
    middle = _middle(y, bounds)
    if response is None:  # the count cancels, which saves passes over large tables
        return middle + (y.sum() - middle * y.count()) / np.maximum(y.rows, 1)
    return _filled(y, middle, _rate(y, response))


def identification_interval(y: sdtframe.Column, bounds: Any = (0, 1), response: Any = None) -> Array:
    """[lowest, highest] mean, with every missing outcome at one bound and then at the other (Manski, 1989)."""
    _middle(y, bounds)
    return np.stack([_filled(y, bound, _rate(y, response)) for bound in bounds], -1)


def monotone_midpoint(y: sdtframe.Column, missing: str, bounds: Any = (0, 1), response: Any = None) -> Array:
    """The midpoint where the `missing` outcomes are known to be "lower", or "higher", on average.

    The interval then runs from one bound to the observed mean. With no rows, it gives the middle of the bounds.
    """
    middle = _middle(y, bounds)
    if not isinstance(missing, str) or missing not in ("lower", "higher"):
        raise sdtframe.SdtError('missing must be "lower" or "higher"')
    filled = _filled(y, bounds[int(missing == "higher")], (1 + _rate(y, response)) / 2)
    return np.where(y.count() > 0, filled, middle)


def hodges_lehmann(y: sdtframe.Column, bounds: Any = (0, 1)) -> Array:
    """The mean of k observed rows, shrunk to the middle of the bounds by 1 / (1 + √k).

    With complete data it has the lowest maximum squared error (Hodges and Lehmann, 1950).
    """
    middle, count = _middle(y, bounds), y.count()
    return middle + (y.sum() - middle * count) / np.maximum(count + np.sqrt(count), 1)


# These are plain arithmetic on a column's sum and count, so each is its own formula.
sdtframe.declare(midpoint, formula=midpoint)
sdtframe.declare(hodges_lehmann, formula=hodges_lehmann)
