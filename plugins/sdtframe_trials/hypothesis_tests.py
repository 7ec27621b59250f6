"""One-sided tests that compare the means of arms."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

import sdtframe

Array = NDArray[Any]


def size_of(arm: Any) -> Array:
    """One number if all samples agree, which keeps most of the work off the joint table."""
    if not isinstance(arm, sdtframe.Column):
        raise sdtframe.SdtError("an arm must be a sample variable with rows")
    count = arm.count()
    return np.asarray(count.flat[0]) if count.min() == count.max() else count


def check_level(level: Any) -> None:
    if np.ndim(level) or not 0 < level < 1:
        raise sdtframe.SdtError("the level must be a fixed number between 0 and 1")


def t_test(a: sdtframe.Column, b: sdtframe.Column, level: Any = 0.05) -> Array:
    """True where the pooled one-sided t test finds a's mean higher than b's.

    With no variance in either arm, it is true exactly when a's mean is higher. With one row in each
    there is no degree of freedom to estimate a variance, and it is false.
    """
    from scipy.special import stdtrit

    def critical(freedom: Array) -> Array:
        table = stdtrit(np.arange(freedom.min(), freedom.max() + 1), level)
        return table[(freedom - freedom.min()).astype(int)]

    return _pooled_test(a, b, level, critical)


def z_test(a: sdtframe.Column, b: sdtframe.Column, level: Any = 0.05) -> Array:
    """As t_test, with the critical value of the normal distribution."""
    from scipy.special import ndtri

    return _pooled_test(a, b, level, lambda freedom: ndtri(level))


def _pooled_test(
    a: sdtframe.Column, b: sdtframe.Column, level: Any, critical: Callable[[Array], Array]
) -> Array:
    check_level(level)
    size_a, size_b = size_of(a), size_of(b)
    freedom = np.maximum(size_a + size_b - 2, 1)
    scale = critical(freedom) ** 2 / freedom * (1 / size_a + 1 / size_b)
    mean_a, mean_b = a.mean(), b.mean()
    squared = mean_a - mean_b
    squared *= squared
    beyond, higher = (
        squared > scale * a.sum_of_squares() + scale * b.sum_of_squares(),
        sdtframe.exceeds(mean_a, mean_b),
    )
    varies = level > 0.5 and (a.sum_of_squares() + b.sum_of_squares() > 0)
    result = higher & beyond if level <= 0.5 else higher | (varies & ~beyond)
    if (size_a + size_b <= 2).any():
        result = result & (size_a + size_b > 2)
    if np.isnan(mean_a.sum() + mean_b.sum()):
        return np.where(np.isnan(squared), np.nan, result)
    return result


def _pooled_formula(a: Any, b: Any, level: Any, critical: Callable[[float], float]) -> Any:
    check_level(level)
    size_a, size_b = float(size_of(a)), float(size_of(b))
    if (freedom := size_a + size_b - 2) < 1:
        return False
    variance = (a.sum_of_squares() + b.sum_of_squares()) / freedom * (1 / size_a + 1 / size_b)
    return a.mean() - b.mean() > -critical(freedom) * variance**0.5


def _t_formula(a: Any, b: Any, level: Any = 0.05) -> Any:
    from scipy.special import stdtrit

    return _pooled_formula(a, b, level, lambda freedom: stdtrit(freedom, level))


def _z_formula(a: Any, b: Any, level: Any = 0.05) -> Any:
    from scipy.special import ndtri

    return _pooled_formula(a, b, level, lambda freedom: ndtri(level))


sdtframe.declare(t_test, formula=_t_formula)
sdtframe.declare(z_test, formula=_z_formula)
