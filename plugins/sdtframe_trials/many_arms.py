"""Several treatments against one control."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

import sdtframe

from .hypothesis_tests import check_level, size_of

Array = NDArray[Any]


@functools.lru_cache(maxsize=100_000)
def dunnett_critical_value(control: float, others: tuple[float, ...], level: float, sides: int) -> float:
    """The c that the largest t statistic, or with two sides the largest |t|, exceeds with probability `level`.

    Given the control's standardised mean z and the ratio s of estimated to true deviation, the statistics
    are independent normals, with means λ_j z / s and λ_j² = n_j / (n_j + n_0) (Dunnett, 1955). The trapezoid
    rule on normal scores integrates over both.
    """
    from scipy.optimize import brentq
    from scipy.special import chdtri, ndtr

    sizes, repeats = np.unique(others, return_counts=True)
    freedom = max(control + sum(others) - len(others) - 1, 1)
    shared, own = np.sqrt(sizes / (sizes + control)), np.sqrt(control / (sizes + control))
    z = np.linspace(-8, 8, 1 + 2 * int(min(1000, 16 / own.min())))
    scores = np.linspace(-8, 8, 41 if freedom > 30 else 161)
    s = np.sqrt(chdtri(freedom, ndtr(scores)) / freedom)[:, None, None]
    weights = np.exp(-np.add.outer(scores**2, z**2) / 2)
    centres = np.outer(z, shared)

    def excess(c: float) -> float:
        inside = ndtr((c * s + centres) / own) - (ndtr((centres - c * s) / own) if sides == 2 else 0)
        return 1 - np.average((inside**repeats).prod(-1), weights=weights) - level

    reach = 4.0
    while excess(reach) > 0:
        reach *= 4
    return float(brentq(excess, 0, reach, xtol=1e-10))


def dunnett(*arms: sdtframe.Column, level: Any = 0.05, sides: Any = 1) -> Array:
    """For each arm, whether Dunnett's test finds its mean higher than the first arm's, the control.

    The variance is pooled over all arms. With none, the test is true exactly when the mean is higher.
    With one row in each arm there is no degree of freedom to estimate it, and the test is false.
    """
    check_level(level)
    if len(arms) < 2 or level >= 0.5 or np.ndim(sides) or sides not in (1, 2):
        raise sdtframe.SdtError(
            "it needs a control and at least one other arm, a level below 0.5, and 1 or 2 sides"
        )
    sizes = np.stack(np.broadcast_arrays(*map(size_of, arms)), -1)
    # An empty arm has no mean, so its answer is undefined whatever the critical value.
    known = np.maximum(np.nan_to_num(sizes), 1).reshape(-1, len(arms))
    known[:, 1:].sort(1)
    distinct, inverse = np.unique(known, axis=0, return_inverse=True)
    table = np.array([dunnett_critical_value(row[0], tuple(row[1:]), level, sides) for row in distinct])
    critical = table[inverse].reshape(sizes.shape[:-1])
    spread = sum(arm.sum_of_squares() for arm in arms) * (
        critical**2 / np.maximum(sizes.sum(-1) - len(arms), 1)
    )
    means = [arm.mean() for arm in arms]
    found = [
        sdtframe.exceeds(mean, means[0])
        & ((mean - means[0]) ** 2 > spread * (1 / sizes[..., k] + 1 / sizes[..., 0]))
        for k, mean in enumerate(means)
    ]
    result = np.moveaxis(np.array(np.broadcast_arrays(*found)), 0, -1)
    if not (free := sizes.sum(-1) > len(arms)).all():
        result = result & free[..., None]
    if any(np.isnan(mean.sum()) for mean in means):
        return np.where(np.isnan(sum(means))[..., None], np.nan, result)
    return result
