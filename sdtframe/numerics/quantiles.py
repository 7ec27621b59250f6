"""Quantiles of random values whose distribution functions are dear, and may jump."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from sdtframe.numerics.arrays import Array

_LEVEL_SLACK = 1e-9  # a level that a jump of the distribution just reaches counts as reached
_CLOSE = 1e-10  # relative distance, of values or of their tails, at which a search ends
_CHECKED = 1e-7  # relative distance, on either side, at which a result is checked
_ROUNDS = 300  # every third at least halves a bracket, or takes a factor of 30 off it
_LARGEST = np.finfo(float).max / 2


Split = Callable[[Array], tuple[Array, Array, Array]]


def quantiles(split: Split, levels: Array) -> Array:
    """The lowest values at which the distribution functions reach `levels`.

    `split(x)` gives P(X ≤ x), the highest value of X that it met up to x, and the lowest above x. Brackets
    end on those, so a value with a probability of its own is hit exactly, and soon. But X may take values
    that were not met, as at the bottom of a dip, so the result is checked, and if need be sought again without them.
    """
    wanted = levels - _LEVEL_SLACK * np.minimum(levels, 1 - levels)
    low, high = split(np.asarray(-np.inf))[2], split(np.asarray(np.inf))[1]
    found = _narrowed(split, wanted, low, high)
    with np.errstate(invalid="ignore"):
        margin, span = _CHECKED * np.abs(found) + 1e-300, high - low
        wrong = (split(found - margin)[0] >= wanted) | (split(found + margin)[0] < wanted)
        span = np.where(wrong & np.isfinite(found), span, 0)
    return _narrowed(lambda x: (split(x)[0], x, x), wanted, found - span, found + span)


def _narrowed(split: Split, wanted: Array, low: Array, high: Array) -> Array:
    """By the Illinois method, on the normal scores of the probabilities."""
    from scipy.special import ndtri

    tail = np.minimum(wanted, 1 - wanted)
    chances = np.array([np.zeros(low.shape), np.ones(low.shape)])
    scores, last = ndtri(chances), np.full(low.shape, -1)
    for count in range(_ROUNDS):
        a, b = np.clip([low, high], -_LARGEST, _LARGEST)
        going = (b - a > _CLOSE * np.maximum(-a, b)) & (chances[1] - chances[0] > _CLOSE * tail)
        if not going.any():
            break
        with np.errstate(all="ignore"):
            share = np.clip(scores[0] / (scores[0] - scores[1]), _CLOSE, 1 - _CLOSE)
            middle = np.where(a >= 0, np.sqrt(np.maximum(a, b / 1e3)) * np.sqrt(b), (a + b) / 2)
            trial = np.where(np.isfinite(scores).all(0) & (count % 3 < 2), a + share * (b - a), middle)
        chance, below, above = split(np.where(going, trial, np.inf))
        side = np.where(going, chance >= wanted, -1)
        moved = np.array([side == 0, side == 1])
        low, high = np.where(moved, np.clip([above, below], low, high), [low, high])
        chances = np.where(moved, chance, chances)
        scores = np.where(moved, ndtri(np.clip(chance, 0, 1)) - ndtri(wanted), scores / (1 + (side == last)))
        last = side
    return high
