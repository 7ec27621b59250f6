"""A batch of minimisation problems, and the best point that has been tried in each."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from sdtframe.numerics.arrays import Array

# (trial × problem × parameter, trial × problem) → trial × problem. Values that are not wanted may be anything.
Function = Callable[[Array, Array], Array]


@dataclass
class Trials:
    function: Function
    low: Array  # by parameter; may be infinite
    high: Array
    tolerance: float  # a gain that is this share of the value is not worth seeking
    resolution: float  # nor a move that is this share of the distance between the first candidates
    point: Array  # problem × parameter
    value: Array = field(init=False)

    def __post_init__(self) -> None:
        self.value = np.full(len(self.point), np.inf)

    def __call__(self, points: Array, wanted: Array | bool = True) -> Array:
        """The values at `points`, and +∞ where they are undefined or not wanted."""
        wanted = np.broadcast_to(wanted, points.shape[:2])
        values, rows = np.full(wanted.shape, np.inf), wanted.any(1)
        if rows.any():
            values[rows] = self.function(points[rows], wanted[rows])
            values[~wanted | np.isnan(values)] = np.inf
        return values

    def keep(self, points: Array, values: Array) -> None:
        best, problems = values.argmin(0), np.arange(values.shape[1])
        better = values[best, problems] < self.value
        self.point[better], self.value[better] = (
            points[best, problems][better],
            values[best, problems][better],
        )

    def visit(self, points: Array, wanted: Array | bool = True) -> Array:
        values = self(points, wanted)
        self.keep(points, values)
        return values

    def negligible(self, value: Array) -> Array:
        return self.tolerance * np.abs(np.where(np.isfinite(value), value, 0))
