"""Order statistics of many samples at once, with no more sorting than they need."""

from __future__ import annotations

import bisect

import numpy as np

from sdtframe.numerics.arrays import Array

_SHORT = 64  # NumPy selects among this many numbers by sorting them


class OrderStatistics:
    """Of the last axis, by rank from 0. They mean nothing for a sample that holds a NaN.

    Each one that is asked for splits the rows into those below and above it, and the next is sought on its side only.
    """

    def __init__(self, values: Array) -> None:
        self._rows, count = np.array(values, order="C"), values.shape[-1]
        self._placed = [-1, count]  # the ranks at which the rows are split
        if count <= _SHORT:
            self._rows.sort()
            self._placed = list(range(count))

    def __getitem__(self, rank: int) -> Array:
        after = bisect.bisect_left(self._placed, rank)
        if self._placed[after] != rank:
            start = self._placed[after - 1] + 1
            side = self._rows[..., start : self._placed[after]]
            if rank == start:
                return np.asarray(side.min(-1))
            side.partition(rank - start)
            self._placed.insert(after, rank)
        return self._rows[..., rank].copy()
