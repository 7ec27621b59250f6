"""Finds the histories that carry equal values."""

from __future__ import annotations

import math
from collections.abc import Iterable

import numpy as np

from sdtframe.numerics.arrays import Array
from sdtframe.numerics.rounding import TOLERANCE

_EXACT = 2**53  # whole numbers up to here are exact as floats


def _ranks(column: Array) -> tuple[Array, int]:
    """Numbers that only rounding separates share a rank, as the same sum in another order must."""
    distinct, place = np.unique(column, return_inverse=True)
    scale = np.minimum(np.abs(distinct[1:]), np.abs(distinct[:-1]))
    rank = np.cumsum([0, *~(np.diff(distinct) <= TOLERANCE * scale)])
    return rank[place].reshape(column.shape), int(rank[-1]) + 1


def _codes(column: Array) -> tuple[Array, int]:
    """Whole numbers from 0, and how many there may be."""
    if column.dtype == bool:
        return column, 2
    low, high = column.min(), column.max()
    if float(high) - float(low) < 2**20 and max(-low, high) < _EXACT:
        whole = column.astype(np.int64, copy=False)
        if column.dtype.kind == "i" or (whole == column).all():
            return whole - int(low) if low else whole, int(high - low) + 1
    return _ranks(column)


def _renumbered(key: Array) -> tuple[Array, int]:
    distinct, place = np.unique(key, return_inverse=True)
    return place.reshape(key.shape), len(distinct)


def _packed(columns: Iterable[Array]) -> tuple[Array, int]:
    """One whole number that tells them all, and how many there may be."""
    key, span = np.zeros((), np.int64), 1
    for column in sorted((column for column in columns if column.size > 1), key=np.size):
        codes, more = _codes(column)
        if span * more > _EXACT:
            key, span = _renumbered(key)
        key, span = key * more + codes if span > 1 else codes, span * more
    return key, span


def sorted_runs(
    columns: Iterable[Array], shape: tuple[int, ...], kept: Array | None = None
) -> tuple[Array, Array]:
    """An order of the flattened histories in which equal ones are neighbours, and where each run of them opens.

    The columns broadcast to `shape`. They are packed into one number with the history's own in its last bits,
    since a plain sort is several times faster than an argsort.
    """
    count = math.prod(shape)
    bits, (key, span) = count.bit_length(), _packed(columns)
    if span <= 2**16:  # NumPy sorts these by radix
        small = np.broadcast_to(key, shape).astype(np.uint16, order="C").ravel()
        order = np.argsort(small, kind="stable")
        order = order if kept is None else order[kept[order]]
        small = small.take(order)
        return order, np.append(True, small[1:] != small[:-1])
    if span >= 2 ** (63 - bits):
        key, span = _renumbered(key)
    packed = np.broadcast_to(key, shape).astype(np.int64, order="C").ravel()
    packed <<= bits
    packed |= np.arange(count)
    packed = packed if kept is None else packed[kept]
    packed.sort()
    order, opens = packed & (2**bits - 1), np.ones(len(packed), bool)
    packed >>= bits
    np.not_equal(packed[1:], packed[:-1], out=opens[1:])
    return order, opens


def classes(columns: Iterable[Array], count: int) -> tuple[Array, Array]:
    """One history of each class of equal ones, and the class of every history."""
    key, span = _packed(columns)
    if span > 4 * count:
        key, span = _renumbered(key)
    key, some = np.broadcast_to(key, count).astype(int, copy=False), np.full(span, -1)
    some[key] = np.arange(count)
    return some[some >= 0], (np.cumsum(some >= 0) - 1).take(key)
