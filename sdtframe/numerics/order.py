"""Order statistics of many samples at once, with no more sorting than they need.

A compiled loop finds them about three times as fast as NumPy, but takes half a second to load. So a process turns to it
once NumPy has spent about as long. Both give the same bits.
"""

from __future__ import annotations

import bisect

import numpy as np

from sdtframe.numerics.arrays import Array

_SHORT = 64  # NumPy selects among this many numbers by sorting them
_FEWEST_ROWS = 16  # for the compiled loop to gain anything
_NUMBERS_BEFORE_COMPILING = 2**27

_numbers_ranked = 0  # in this process


class _Partitioned:
    """Each rank that is asked for splits the rows into those below and above it. The next is sought on its side."""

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
        return self._rows[..., rank]


class _Counted:
    def __init__(self, values: Array) -> None:
        self._batch, self._known = values.shape[:-1], dict[int, Array]()
        self._bits = np.require(values, float, ["C", "W"]).reshape(-1, values.shape[-1]).view(np.int64)

    def __getitem__(self, rank: int) -> Array:
        from sdtframe.numerics.order_kernel import neighbours

        if rank not in self._known:
            found = np.empty((2, len(self._bits)))
            neighbours(self._bits, rank, found)
            self._known[rank], self._known[rank + 1] = found.reshape(2, *self._batch)
        return self._known[rank]


class OrderStatistics:
    """Of the last axis, by rank from 0. They mean nothing for a sample that holds a NaN."""

    def __init__(self, values: Array) -> None:
        global _numbers_ranked
        suited = values.size > 0 and values.shape[-1] >= _FEWEST_ROWS
        _numbers_ranked += suited * values.size
        pays = suited and _numbers_ranked > _NUMBERS_BEFORE_COMPILING
        self._ranks = _Counted(values) if pays else _Partitioned(values)

    def __getitem__(self, rank: int) -> Array:
        return np.asarray(self._ranks[rank] + 0.0)  # a copy, with 0 for −0: either may come first of the two
