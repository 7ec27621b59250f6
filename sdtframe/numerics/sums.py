"""Sums over the values of a discrete distribution, many values at a time."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from sdtframe.numerics import thresholds
from sdtframe.numerics.arrays import Array, arraylike, chunks

_NUMBERS_AT_ONCE = 2**16
_FEW = 4  # terms are as quick one by one


def add_up(term: Callable[[Array], Array | None], count: int, together: bool = True) -> Array:
    """Σ term(k) over k < count, where None stands for no term.

    `term` broadcasts: once its shape is known, it gets positions along one more leading axis.
    """
    # An integral under way reads the comparisons of each term by their axes, and one more would hide them.
    together = together and count > _FEW and not thresholds.is_watching()
    total = np.zeros(())
    for done in range(1, count + 1):
        if (first := term(np.asarray(done - 1))) is not None:
            total = total + first
            if together:
                for part in chunks(count - done, _NUMBERS_AT_ONCE / max(1, total.size)):
                    positions = np.arange(done + part.start, done + part.stop)
                    terms = term(positions.reshape(-1, *(1,) * total.ndim))
                    total = total if terms is None else total + terms.sum(0)
                break
    return arraylike(total)


def look_up(table: Array, position: Any) -> Array:
    """table[…, position], where the other axes of the table broadcast against `position`."""
    position = np.asarray(position)[..., None]
    ndim = max(table.ndim, position.ndim)
    table, position = (x.reshape((1,) * (ndim - x.ndim) + x.shape) for x in (table, position))
    return np.take_along_axis(table, position, -1)[..., 0]
