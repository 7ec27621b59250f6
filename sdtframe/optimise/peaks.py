"""The best states that a search has found."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from sdtframe.numerics.arrays import Array
from sdtframe.numerics.bound import Bound, closed


@dataclass
class Peaks:
    """The best states found for a goal, the highest first. Values are signed so that higher is better."""

    points: Array
    value: Array
    se: Array
    lower: float = -math.inf  # true bounds on the highest value
    upper: float = math.inf
    doubt: float = 0.0  # of a simulated goal: how far the first state may lie below its own peak

    @property
    def bound(self) -> Bound:
        """Of an exact goal."""
        return Bound.between(float(self.value[0]), self.lower, self.upper, self.points[0])

    @property
    def certified(self) -> bool:
        return bool(closed(self.lower, self.upper))

    def before(self, others: Peaks) -> Peaks:
        """These states and the others, for an exact goal."""
        points, value = (
            np.concatenate([self.points, others.points]),
            np.concatenate([self.value, others.value]),
        )
        return Peaks.ranked(points, value)

    @classmethod
    def ranked(cls, points: Array, value: Array) -> Peaks:
        first: dict[bytes, int] = {}
        for row in (-value).argsort(kind="stable").tolist():
            first.setdefault((points[row] + 0.0).tobytes(), row)
        rows = [*first.values()]
        return cls(points[rows], value[rows], np.zeros(len(rows)))
