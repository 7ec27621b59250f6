"""Estimates of the mean of an outcome that lies within known bounds."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

import sdtframe


def _middle(y: Any, bounds: Any) -> float:
    if not isinstance(y, sdtframe.Column):
        raise sdtframe.SdtError("y must be a sample variable with rows")
    if np.shape(bounds) != (2,) or not -np.inf < bounds[0] <= bounds[1] < np.inf:
        raise sdtframe.SdtError("bounds must be two fixed numbers, as in bounds = [0, 1]")
    return (bounds[0] + bounds[1]) / 2


def midpoint(y: sdtframe.Column, bounds: Any = (0, 1)) -> NDArray[Any]:
    """The middle of the estimated identification interval: each missing row counts as the middle of the bounds.

    Dominitz and Manski (2017), with the response rate estimated from the sample.
    """
    middle = _middle(y, bounds)
    return middle + (y.sum() - middle * y.count()) / max(y.rows, 1)


def hodges_lehmann(y: sdtframe.Column, bounds: Any = (0, 1)) -> NDArray[Any]:
    """The mean of k observed rows, shrunk to the middle of the bounds by 1 / (1 + √k).

    With complete data it has the lowest maximum squared error (Hodges and Lehmann, 1950).
    """
    middle, count = _middle(y, bounds), y.count()
    return middle + (y.sum() - middle * count) / np.maximum(count + np.sqrt(count), 1)
