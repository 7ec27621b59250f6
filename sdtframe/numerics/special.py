"""Special functions that SciPy lacks, or gets wrong somewhere."""

from __future__ import annotations

from typing import Any

import numpy as np

from sdtframe.numerics.arrays import Array
from sdtframe.numerics.roots import bisect

_TINY = 1e-300
_MISSED = 1e-7  # the relative error in a tail's probability beyond which an inverse is found again


def beta_logit(a: Any, b: Any, score: Any) -> Array:
    """log(x / (1 − x)) for the quantile x of beta(a, b) at Φ(score), accurate in both tails."""
    from scipy.special import betainc, betaincc, betainccinv, betaincinv, ndtr

    # Work with whichever of x and 1 − x is small, and with whichever tail is.
    low = ndtr(score) <= betainc(a, b, 0.5)
    a, b, score = np.where(low, a, b), np.where(low, b, a), np.where(low, score, -score)
    small, lower = np.empty(score.shape), score <= 0
    for side, inverse, tail, sign in ((lower, betaincinv, betainc, 1), (~lower, betainccinv, betaincc, -1)):
        small[side] = _checked(inverse, tail, sign, a[side], b[side], ndtr(-np.abs(score[side])))
    logit = np.log(np.maximum(small, _TINY)) - np.log1p(-small)
    return np.where(low, logit, -logit)


def _checked(inverse: Any, tail: Any, sign: int, a: Array, b: Array, chance: Array) -> Array:
    """The x ≤ ½ with tail(a, b, x) = chance. SciPy's inverse is far out at a = 1000 with a huge b, though its
    tail is right; so each inverse is put back into the tail, and bisection takes over where it misses."""
    x = inverse(a, b, chance)
    missed = ~(np.abs(tail(a, b, x) - chance) <= _MISSED * chance) & ~(x < _TINY) & (a + b + chance > 0)
    if missed.any():
        a, b, chance = a[missed], b[missed], chance[missed]
        logs = bisect(lambda log: sign * (tail(a, b, np.exp(log)) - chance) >= 0, np.log(_TINY), 0.0, 62)
        x[missed] = np.exp(logs[1])
    return x
