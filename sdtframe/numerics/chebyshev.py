"""Chebyshev series on [−1, 1]: fitted to values, and expanded about small intervals."""

from __future__ import annotations

import functools
import math

import numpy as np

from sdtframe.numerics.arrays import Array


def nodes(degree: int) -> Array:
    return np.cos(np.pi * (np.arange(degree + 1) + 0.5) / (degree + 1))


@functools.lru_cache(16)
def fit(degree: int) -> Array:
    """node × coefficient: from the values at `nodes` to the series through them."""
    count = degree + 1
    # Whole, so that no digit is lost.
    turns = np.outer(2 * np.arange(count) + 1, np.arange(count)) % (4 * count)
    return np.cos(np.pi / (2 * count) * turns) * np.where(np.arange(count), 2, 1) / count


def series_through(values: Array) -> Array:
    """From the values at `nodes`, along the last axis."""
    count = values.shape[-1]
    if count <= 512:
        return (values.reshape(-1, count) @ fit(count - 1)).reshape(values.shape)
    from scipy.fft import dct

    return dct(values) * np.where(np.arange(count), 1, 0.5) / count


def degree_for(log_size: Array, log_rho: Array, error: float) -> int:
    """The lowest degree at which interpolation errs by at most `error`.

    A function that is at most M in size on the Bernstein ellipse ρ is missed by at most 4 M ρ⁻ᵐ / (ρ − 1) at
    degree m (Trefethen, Approximation Theory and Approximation Practice, theorem 8.2).
    """
    return math.ceil(max(0, ((log_size + np.log(4 / np.expm1(log_rho) / error)) / log_rho).min()))


def lebesgue(degree: int) -> float:
    """An interpolant is at most so many times as large as the values that it goes through."""
    return 1 + 2 / math.pi * math.log(degree + 1)


def values(x: Array, degree: int) -> Array:
    """i × the shape of x: Tᵢ(x), by Tₘ₊ⱼ = 2 Tₘ Tⱼ − Tₘ₋ⱼ. Rounding moves each by less than i² last places."""
    result = np.empty((degree + 1, *x.shape))
    result[0], result[1:2], known = 1, x, 1
    while (more := min(known, degree - known)) > 0:
        new = np.multiply(result[1 : more + 1], 2 * result[known], out=result[known + 1 : known + more + 1])
        new -= result[known - more : known][::-1]
        known += more
    return result


@functools.lru_cache(32)
def to_powers(degree: int) -> Array:
    """i × power: the coefficients of Tᵢ."""
    basis = (np.polynomial.chebyshev.cheb2poly(row) for row in np.eye(degree + 1))
    return np.array([np.pad(own, (0, degree + 1 - len(own))) for own in basis])


def restricted(centre: Array, radius: Array, degree: int, order: int) -> tuple[Array, Array]:
    """Each Tᵢ(centre + radius × t) at the `nodes` in t (i × interval × node), and for |t| ≤ 1 the error of the series
    of that `order` through them (interval × i).

    The intervals lie within [−1, 1]. Interpolation errs by 2^order times less than Taylor's series would.
    """
    c, r, k = centre[:, None], np.abs(radius[:, None]), order + 1
    at_nodes = values(c + radius[:, None] * nodes(order), degree)
    at_end, majorant = _derivative_bounds(degree, k)
    edge = np.maximum(1 - (np.abs(c) + r) ** 2, 1e-9)
    within = np.sqrt(edge ** -np.arange(k) @ majorant) * (r / np.sqrt(edge)) ** k
    error = np.minimum(at_end * r**k, np.where(edge > 1e-9, within, np.inf)) / 2**order
    return at_nodes, np.minimum(error, 1 + lebesgue(order))


@functools.lru_cache(64)
def _derivative_bounds(degree: int, k: int) -> tuple[Array, Array]:
    """Of |Tᵢ⁽ᵏ⁾| / k!: its largest value, which is at 1 (Markov), and the coefficients of its square's
    majorant Σ bₘ (1 − x²)^(−k − m) (Schaeffer and Duffin, 1938)."""
    squares, steps = np.arange(degree + 1.0) ** 2, np.arange(k)[:, None]
    factors = np.maximum(squares - steps**2, 0)
    majorant = [
        math.comb(k - 1 + m, 2 * m)
        * math.prod(range(1, 2 * m, 2)) ** 2
        * 1.0
        * squares
        * factors[m + 1 :].prod(0)
        for m in range(k)
    ]
    return (factors / (2 * steps + 1)).prod(0) / math.factorial(k), np.array(majorant) / math.factorial(
        k
    ) ** 2.0
