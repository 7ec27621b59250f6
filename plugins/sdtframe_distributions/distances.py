"""Functions of distributions."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

import sdtframe
from sdtframe import Distribution

Array = NDArray[Any]


def cdf(distribution: Distribution, x: Any) -> Array:
    """The probability of a value at most x."""
    return distribution.cdf(np.asarray(x, float))


def density(distribution: Distribution, x: Any) -> Array:
    """The density at x; for a discrete distribution, the probability of x."""
    return distribution.density(np.asarray(x, float))


def hellinger(p: Distribution, q: Distribution) -> Array:
    """The distance whose square is ½ Σ (√p − √q)²: from 0, for equal distributions, to 1."""
    if type(p) is type(q) and hasattr(p, "log_affinity"):
        return np.sqrt(np.abs(np.expm1(p.log_affinity(q))))
    return np.sqrt(_total(p, q, lambda a, b: sdtframe.difference(np.sqrt(a), np.sqrt(b)) ** 2) / 2)


def total_variation(p: Distribution, q: Distribution) -> Array:
    """½ Σ |p − q|: the most by which the two disagree on the probability of an event."""
    return _total(p, q, lambda a, b: np.abs(sdtframe.difference(a, b))) / 2


def _is_discrete(distribution: Distribution) -> bool:
    kinds = {_is_discrete(part) for part in getattr(distribution, "parts", ())} or {
        distribution.offers("support")
    }
    if len(kinds) > 1:
        raise sdtframe.SdtError("a mixture of discrete and continuous parts has no density")
    return kinds.pop()


def _total(p: Distribution, q: Distribution, term: Callable[[Array, Array], Array]) -> Array:
    """Σ or ∫ of term(p, q), for a term that is homogeneous of degree 1."""
    if _is_discrete(p) != _is_discrete(q):
        return np.asarray(2.0)
    if p.offers("support") and q.offers("support"):
        (values, first), (others, second) = p.support(), q.support()
        if np.array_equal(values, others):
            return term(first, second).sum(-1)

    def relative(x: Array) -> Array:
        """Bounded, so the integral is easy even where a density is not."""
        a, b = (np.minimum(own.density(x), 1e300) for own in (p, q))
        return np.where(a + b > 0, term(a, b) / (a + b), 0)

    return p.expect(relative) + q.expect(relative)
