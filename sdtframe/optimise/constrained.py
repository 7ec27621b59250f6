"""The lowest value of a dear function of one number, where a margin is at most 0.

A sample of evenly spaced points is ranked. Beside each of the lowest dips, the edge of the constraint is found as
the margin's root, and the function is minimised up to it. A dip that no point hints at can be missed.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from sdtframe.numerics.arrays import Array
from sdtframe.numerics.minimise import minimise

_POINTS, _DIPS = 13, 2


class Trial(NamedTuple):
    value: float
    margin: float  # above 0 where a constraint is broken
    result: Any

    @property
    def rank(self) -> tuple[float, float]:
        return max(self.margin, 0), self.value


def lowest_within(function: Callable[[float], Trial], low: float, high: float, tolerance: float) -> Trial:
    """Or the trial that comes nearest to the constraint. `tolerance` is relative to the value and to the range."""
    from scipy.optimize import brentq

    tried: dict[float, Trial] = {}

    def at(x: float) -> Trial:
        if x not in tried:
            tried[x] = function(float(x))
        return tried[x]

    def values(measure: Callable[[Trial], float], points: Array, wanted: Array) -> Array:
        return np.array([[measure(at(x))] for x in points.ravel().tolist()])

    def descend(measure: Callable[[Trial], float], left: float, right: float) -> None:
        within = [x for x in tried if left <= x <= right]
        best = min(within, key=lambda x: measure(at(x)))
        # Where it rises from an end within this step, no more than the tolerance is left to gain.
        inside = best + math.sqrt(tolerance) * (left + right - 2 * best)
        if best in (left, right) and measure(at(inside)) > measure(at(best)):
            return
        starts = np.array(within)[:, None, None]
        own = functools.partial(values, measure)
        minimise(own, starts, left, right, tolerance=tolerance, resolution=tolerance)

    def eligible_value(trial: Trial) -> float:
        return trial.value if trial.margin <= 0 else math.inf

    def reach(inner: float, outer: float) -> float:
        """As far towards `outer` as the constraint allows."""
        if at(outer).margin > 0:
            brentq(lambda x: min(at(x).margin, 1e9), inner, outer, xtol=tolerance * (high - low) / 10)
        kept = (x for x in tried if min(inner, outer) <= x <= max(inner, outer) and at(x).margin <= 0)
        return min(kept, key=lambda x: abs(x - outer))

    if min([at(x).margin for x in np.linspace(low, high, _POINTS).tolist()]) > 0:
        descend(lambda trial: max(trial.margin, 0), low, high)
    points = sorted(tried)
    sides = zip([low, *points], points, [*points[1:], high], strict=False)
    dips = [
        own for own in sides if at(own[1]).margin <= 0 and at(own[1]).rank == min(at(x).rank for x in own)
    ]
    for left, middle, right in sorted(dips, key=lambda own: at(own[1]).value)[:_DIPS]:
        descend(eligible_value, reach(middle, left), reach(middle, right))
    return min(tried.values(), key=lambda trial: trial.rank)
