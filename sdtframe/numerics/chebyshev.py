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
    turns = np.outer(2 * np.arange(count) + 1, np.arange(count)) % (
        4 * count
    )  # whole, so that no digit is lost
    return np.cos(np.pi / (2 * count) * turns) * np.where(np.arange(count), 2, 1) / count


def degree_for(log_size: Array, log_rho: Array, error: float) -> int:
    """The lowest degree at which interpolation errs by at most `error`.

    A function that is at most M in size on the Bernstein ellipse ρ is missed by at most 4 M ρ⁻ᵐ / (ρ − 1) at
    degree m (Trefethen, Approximation Theory and Approximation Practice, theorem 8.2).
    """
    return math.ceil(max(0, ((log_size + np.log(4 / np.expm1(log_rho) / error)) / log_rho).min()))


def expansions(centre: Array, radius: Array, degree: int, order: int) -> tuple[Array, Array]:
    """Each Tᵢ(centre + radius × t) as a polynomial in t (interval × power × i), and its error for |t| ≤ 1.

    The intervals lie within [−1, 1], and have a length.
    """
    i, c, r = np.arange(degree + 1.0), centre[:, None], radius[:, None]
    angle, inside = np.arccos(np.abs(c)), (1 - c) * (1 + c)
    parity = np.where(c < 0, (-1.0) ** i, 1)
    terms = np.empty((len(c), order + 1, degree + 1))
    terms[:, 0] = parity * np.cos(i * angle)
    if order:
        terms[:, 1] = parity * i * np.sin(i * angle) * (np.where(c < 0, -r, r) / np.sqrt(inside))
    for j in range(order - 1):  # Chebyshev's equation, differentiated j times
        drift, bend = c * r * (2 * j + 1) / (inside * (j + 2)), r * r / (inside * (j + 1) * (j + 2))
        terms[:, j + 2] = (drift * terms[:, j + 1] - bend * (i * i - j * j) * terms[:, j]) * (i >= j + 2)
    k = order + 1
    at_end, majorant = _derivative_bounds(degree, k)
    edge = np.maximum(1 - (np.abs(c) + r) ** 2, 1e-9)
    within = np.sqrt(edge ** -np.arange(k) @ majorant) * (r / np.sqrt(edge)) ** k
    return terms, np.minimum(at_end * r**k, np.where(edge > 1e-9, within, np.inf))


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
