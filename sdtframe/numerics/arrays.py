"""Small array helpers used by every stage."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

_MIX = np.uint64(0x9E3779B97F4A7C15)
_FEW_ROWS = 32  # are told apart more quickly by a dictionary than by a sort


class Enclosed:
    """What stands in for an array when a state is known only to lie in a box: see numerics.enclosure."""


def arraylike(value: Any) -> Array:
    return value if isinstance(value, Enclosed) else np.asarray(value)  # type: ignore[return-value]


def numeric(value: Any) -> Array:
    """Truth values are kept as bool for speed; arithmetic needs them as 0 and 1."""
    return value if isinstance(value, Enclosed) else np.asarray(value, dtype=float)  # type: ignore[return-value]


def weigh(weight: Any, value: Any) -> Array:
    """weight × value, where what has no weight adds nothing even if it is infinite or undefined."""
    product = arraylike(weight * value)
    if isinstance(product, Enclosed) or not np.isnan(product).any():
        return product
    return np.where(weight == 0, 0.0, product)


def sum_last(value: Array, axes: int) -> Array:
    """Over the last `axes` axes; einsum is several times quicker than sum along short ones."""
    if isinstance(value, Enclosed):
        return value.sum(tuple(range(-axes, 0)))
    return np.einsum(value, [..., *range(axes)], [...])


def _digest(words: Array) -> Array:
    words += np.arange(len(words), dtype=np.uint64)[:, None] * _MIX
    for shift in (32, 29):
        words ^= words >> np.uint64(shift)
        words *= _MIX
    words ^= words >> np.uint64(32)
    return words.sum(0)


def distinct_rows(matrix: Array) -> tuple[Array, Array]:
    """(first, inverse) with matrix[first][inverse] == matrix, in order of first appearance."""
    if matrix.shape[1] == 0 or len(matrix) <= 1:
        return np.zeros(min(1, len(matrix)), int), np.zeros(len(matrix), int)
    if (matrix[1:, 0] > matrix[:-1, 0]).all():  # as on the grid of one unknown
        return np.arange(len(matrix)), np.arange(len(matrix))
    if len(matrix) <= _FEW_ROWS:
        seen: dict[bytes, tuple[int, int]] = {}
        rows = enumerate(np.add(matrix, 0.0, dtype=float))
        places = [seen.setdefault(row.tobytes(), (len(seen), k))[0] for k, row in rows]
        return np.array([k for _, k in seen.values()]), np.array(places)
    # Sorting one 64-bit digest a row is many times faster than np.unique(axis=0).
    words = np.add(matrix.T, 0.0, dtype=float, order="C").view(np.uint64)
    digest = words[0] if len(words) == 1 else _digest(words)
    order = digest.argsort()
    digest, opens = digest[order], np.ones(len(order), bool)
    np.not_equal(digest[1:], digest[:-1], out=opens[1:])
    first = np.minimum.reduceat(order, opens.nonzero()[0])
    is_first, inverse = np.zeros(len(order), bool), np.empty_like(order)
    is_first[first] = True
    inverse[order] = (is_first.cumsum()[first] - 1)[opens.cumsum() - 1]
    return is_first.nonzero()[0], inverse


def product(axes: list[Array]) -> Array:
    """Every combination of one value from each axis, one a row; the last axis varies fastest."""
    combinations = np.empty((int(np.prod([len(axis) for axis in axes])), len(axes)))
    run = len(combinations)
    for index, axis in enumerate(axes):
        run //= len(axis)
        combinations[:, index] = np.tile(np.repeat(axis, run), len(combinations) // (run * len(axis)))
    return combinations


def spread(count: int, dimension: int) -> Array:
    """Evenly spread points in the unit cube: the additive recurrence on the generalised golden ratio."""
    if dimension > 8:  # neighbouring coordinates of the recurrence move together in many dimensions
        return np.random.default_rng(dimension).random((count, dimension))
    ratio = 2.0
    for _ in range(60):
        ratio = (1 + ratio) ** (1 / (dimension + 1))
    return (0.5 + np.arange(count)[:, None] * ratio ** -np.arange(1.0, dimension + 1)) % 1


def tidy(values: Any) -> Array:
    """Rounds away the last bits, so that a grid holds 0.3 and not 0.30000000000000004."""
    values = numeric(values)
    rounded = [value if value.is_integer() else float(f"{value:.15g}") for value in values.ravel().tolist()]
    return np.reshape(rounded, values.shape)


def tidy_steps(values: Array) -> Array:
    """The same for a list. Where NumPy made it by even steps, it also holds 0 and not 5.6e-17."""
    noise = 1e-15 * np.abs(values).max(initial=0)
    even = len(values) > 2 and np.ptp(np.diff(values)) < 4 * noise
    return tidy(np.where(even & (np.abs(values) < noise), 0, values))


def chunks(count: int, size: float) -> list[slice]:
    step = max(1, int(size))
    return [slice(start, min(count, start + step)) for start in range(0, count, step)]


def as_slice(rows: Array) -> Array | slice:
    """A slice if `rows` are consecutive, since that picks them without a copy."""
    consecutive = len(rows) and rows[-1] - rows[0] == len(rows) - 1 and (rows[1:] > rows[:-1]).all()
    return slice(rows[0], rows[-1] + 1) if consecutive else rows


def find_rows(wanted: Array, among: Array) -> Array:
    """For each row of `wanted`, the first row of `among` that equals it, or −1."""
    first, inverse = distinct_rows(np.vstack([among, wanted]))
    found = first[inverse[len(among) :]]
    return np.where(found < len(among), found, -1)
