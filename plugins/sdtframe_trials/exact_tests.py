"""Fisher's exact test, for two arms whose outcomes are 0 or 1."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

import sdtframe

from .hypothesis_tests import check_level, size_of

Array = NDArray[Any]

_NUMBERS_AT_ONCE = 2**18
_TIE = (
    1e-7  # probabilities this close count as equal, in the order of the two-sided test and against the level
)


@functools.lru_cache(maxsize=4096)
def _fewest_to_reject(size_a: int, size_b: int, first: int, last: int, level: float, sides: int) -> Array:
    """For each total of successes from `first` to `last`, the fewest in arm a with which the test rejects.

    Given the total, that count is hypergeometric if the arms are alike. By Hoeffding's inequality, counts
    beyond `reach` of its mean add less than e⁻⁴⁰ of the level to a p-value.
    """
    from scipy.special import gammaln

    total = np.arange(first, last + 1)[:, None]
    reach = int(np.sqrt(min(size_a, size_b) * (41 - np.log(level)) / 2)) + 2
    count = total * size_a // (size_a + size_b) + np.arange(-reach, reach + 1)
    cells = np.array([count, size_a - count, total - count, size_b - total + count])
    possible = (cells >= 0).all(0)
    logs = np.where(possible, -gammaln(np.maximum(cells, 0) + 1.0).sum(0), -np.inf)
    chance = np.exp(logs - logs.max(1, keepdims=True))
    chance /= chance.sum(1, keepdims=True)
    if sides == 1:
        p_value = chance[:, ::-1].cumsum(1)[:, ::-1]
    else:
        ordered = np.sort(chance, 1)
        rank = [row.searchsorted(own * (1 + _TIE), "right") for row, own in zip(ordered, chance, strict=True)]
        p_value = np.take_along_axis(ordered.cumsum(1), np.array(rank) - 1, 1)
    higher = (sides == 1) | (count * size_b > (total - count) * size_a)
    return np.where((p_value <= level * (1 + _TIE)) & higher, count, count[:, -1:] + 1).min(1)


def _critical(size_a: int, size_b: int, total: Array, level: float, sides: int) -> Array:
    """Totals are taken in fixed runs, which later batches of samples meet again."""
    run = max(1, int(_NUMBERS_AT_ONCE / (10 * np.sqrt(min(size_a, size_b)) + 1)))
    start = total.min() // run * run
    table = [
        _fewest_to_reject(size_a, size_b, first, min(first + run - 1, size_a + size_b), level, sides)
        for first in range(start, total.max() + 1, run)
    ]
    return np.concatenate(table)[total - start]


def _successes(arm: sdtframe.Column) -> Array:
    other = (arm.values != 0) & (arm.values != 1) & ~np.isnan(arm.values)
    if other.any() and (arm.weights is None or (other & (arm.weights > 0)).any()):
        raise sdtframe.SdtError("every outcome must be 0 or 1")
    return arm.sum()


def fisher_test(a: sdtframe.Column, b: sdtframe.Column, level: Any = 0.05, sides: Any = 1) -> Array:
    """True where Fisher's exact test finds a's rate of success higher than b's.

    With two sides, the p-value adds up all tables that are no more probable than the one observed.
    """
    check_level(level)
    if np.ndim(sides) or sides not in (1, 2):
        raise sdtframe.SdtError("it has 1 or 2 sides")
    counts, own = np.broadcast_arrays(size_of(a), size_of(b)), _successes(a)
    total = own + _successes(b)
    undefined = np.isnan(total + counts[0] + counts[1])
    total, *sizes = (np.nan_to_num(x).astype(int) for x in (total, *counts))
    critical = np.full(undefined.shape, np.inf)  # an empty arm gives no evidence
    total = np.broadcast_to(total, critical.shape)
    for size_a, size_b in np.unique(np.reshape(sizes, (2, -1)), axis=1).T.tolist():
        if size_a and size_b:
            here = np.broadcast_to((sizes[0] == size_a) & (sizes[1] == size_b), critical.shape)
            critical[here] = _critical(size_a, size_b, total[here], level, sides)
    return np.where(undefined, np.nan, own >= critical) if undefined.any() else own >= critical
