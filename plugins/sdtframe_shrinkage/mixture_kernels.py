"""Compiled maximum likelihood for mixture weights: the constrained Newton method of Wang (2007).

Observations and atoms are sorted. Atom j matters only to the observations low[j]:high[j], so the
likelihood is stored by column without its negligible entries, and the Hessian is banded.
"""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import NDArray

from sdtframe import compiled

from .checks import Array

Indices = NDArray[np.int64]

NEGLIGIBLE = 32.0  # likelihoods below exp(−32) of an observation's largest count as 0
TOLERANCE = 1e-10
DAMPING = 1e-12
MAX_ITERATIONS = 500
_TAYLOR = tuple(1 / math.factorial(power) for power in range(12, -1, -1))

_kernel = compiled(nogil=True, error_model="numpy", fastmath={"reassoc", "contract", "nsz"})


@_kernel
def _fill_column(column: Array, atom: float, x: Array, precision: Array, nearest: Array) -> None:
    for i in range(len(column)):
        exponent = nearest[i] - 0.5 * precision[i] * (x[i] - atom) ** 2
        # exp as (Taylor series at exponent/64)^64: unlike a call to libm, this vectorises.
        small = max(exponent, -NEGLIGIBLE) * (1 / 64)
        value = 0.0
        for coefficient in _TAYLOR:
            value = value * small + coefficient
        for _ in range(6):
            value *= value
        column[i] = value if exponent > -NEGLIGIBLE else 0.0


@_kernel
def _dot(a: Array, b: Array) -> float:
    total = 0.0
    for i in range(len(a)):
        total += a[i] * b[i]
    return total


@_kernel
def _add(target: Array, factor: float, column: Array) -> None:
    for i in range(len(column)):
        target[i] += factor * column[i]


@_kernel
def _newton_step(hessian: Array, first: Indices, slope: Array, weights: Array) -> Array:
    """The step d ≥ −weights that minimises ½d'Hd − slope'd, by a primal active-set method.

    H is given by its lower triangle, whose row a starts at first[a].
    """
    size = len(weights)
    step, move, pull = np.zeros(size), np.empty(size), np.empty(size)
    factor = np.empty((size, size))
    free = np.empty(size, np.bool_)
    for a in range(size):
        free[a] = True
    valid, settled = 0, False  # rows of the Cholesky factor above `valid` are still right
    for _ in range(10 * size + 10):
        for a in range(size):
            pull[a] = slope[a] - hessian[a, a] * step[a]
            for b in range(first[a], a):
                pull[a] -= hessian[a, b] * step[b]
                pull[b] -= hessian[a, b] * step[a]
        if settled:
            release, strongest = -1, 0.1 * TOLERANCE
            for a in range(size):
                if not free[a] and pull[a] > strongest:
                    release, strongest = a, pull[a]
            if release < 0:
                break
            free[release], valid = True, release

        for a in range(valid, size):
            for b in range(first[a], a + 1):
                if not (free[a] and free[b]):
                    factor[a, b] = 1.0 if a == b else 0.0
                    continue
                rest = hessian[a, b]
                for c in range(np.uint64(first[a]), np.uint64(b)):  # unsigned indices vectorise
                    rest -= factor[a, c] * factor[b, c]
                # Neighbouring atoms are nearly collinear; flooring the pivot keeps the step a descent.
                factor[a, b] = rest / factor[b, b] if b < a else math.sqrt(max(rest, DAMPING * hessian[a, a]))
        for a in range(size):
            rest = pull[a] if free[a] else 0.0
            for b in range(first[a], a):
                rest -= factor[a, b] * move[b]
            move[a] = rest / factor[a, a]
        for a in range(size - 1, -1, -1):
            move[a] /= factor[a, a]
            for b in range(first[a], a):
                move[b] -= factor[a, b] * move[a]

        length, blocked = 1.0, -1
        for a in range(size):
            room = max(weights[a] + step[a], 0.0)
            if room + length * move[a] < 0:
                length, blocked = -room / move[a], a
        for a in range(size):
            step[a] += length * move[a]
        settled = blocked < 0
        if not settled:
            free[blocked], step[blocked], valid = False, -weights[blocked], blocked
    return step


@_kernel
def _step_length(share: Array, density: Array, change: Array, added_mass: float) -> float:
    """A length that raises Σ share·log density − Σ weights enough, and starves no observation."""
    rate, steepest, curvature = -added_mass, 0.0, 0.0
    for i in range(len(share)):
        ratio = change[i] / density[i]
        rate += share[i] * ratio
        curvature += share[i] * ratio * ratio
        steepest = min(steepest, ratio)
    if steepest > -0.3 and rate > 0.7 * curvature:  # log(1 + r) ≥ r − 0.65r² for r ≥ −0.3
        return 1.0
    length = min(1.0, -0.9 / steepest) if steepest < 0 else 1.0
    for _ in range(30):
        gain = -length * added_mass
        for i in range(len(share)):
            gain += share[i] * math.log1p(length * change[i] / density[i])
        if gain >= 0.01 * length * rate - 1e-15:
            break
        length *= 0.5
    return length


@_kernel
def fit_weights(
    x: Array, precision: Array, share: Array, atoms: Array, closest: Indices, low: Indices, high: Indices
) -> tuple[Array, float]:
    """The weights that maximise Σ share·log Σ weights·φ, and a bound on how far short they fall.

    At the maximum no atom has Σ share·likelihood/density above 1. Each iteration adds the peaks of that
    function to the support, and takes a Newton step that keeps the weights non-negative.
    """
    n, m = len(x), len(atoms)
    nearest, weights = np.empty(n), np.zeros(m)
    home = closest[0]
    for i in range(n):  # start from a histogram whose bins are about a standard error wide
        nearest[i] = 0.5 * precision[i] * (x[i] - atoms[closest[i]]) ** 2
        if 0.5 * precision[i] * (x[i] - atoms[home]) ** 2 > nearest[i] + 0.5:
            home = closest[i]
        weights[home] += share[i]
    start = np.empty(m + 1, np.int64)
    start[0] = 0
    for j in range(m):
        start[j + 1] = start[j] + high[j] - low[j]
    likelihood, density = np.empty(start[m]), np.zeros(n)
    for j in range(m):
        column = likelihood[start[j] : start[j + 1]]
        _fill_column(column, atoms[j], x[low[j] :], precision[low[j] :], nearest[low[j] :])
        if weights[j] > 0:
            _add(density[low[j] :], weights[j], column)

    inverse, curve, scaled = np.empty(n), np.empty(n), np.empty(n)
    excess, support = np.empty(m), np.empty(m, np.int64)
    gap = np.inf
    for _ in range(MAX_ITERATIONS):
        for i in range(n):
            inverse[i] = share[i] / density[i]
            curve[i] = inverse[i] / density[i]
        gap, mass = -1.0, 0.0
        for j in range(m):
            excess[j] = _dot(likelihood[start[j] : start[j + 1]], inverse[low[j] :]) - 1
            gap, mass = max(gap, excess[j]), mass + weights[j]
        gap = (gap + 1) * mass - 1
        if gap <= TOLERANCE:
            break

        size = 0
        for j in range(m):
            peak = excess[j] > 0 and excess[j] >= max(excess[max(j - 1, 0)], excess[min(j + 1, m - 1)])
            if peak or weights[j] > 0:
                support[size] = j
                size += 1
        hessian, first = np.empty((size, size)), np.empty(size, np.int64)
        slope, current = np.empty(size), np.empty(size)
        for a in range(size):
            j = support[a]
            slope[a], current[a] = excess[j], weights[j]
            column, window = likelihood[start[j] : start[j + 1]], curve[low[j] :]
            for i in range(len(column)):
                scaled[i] = column[i] * window[i]
            for b in range(a, -1, -1):
                k = support[b]
                if high[k] <= low[j]:
                    break
                hessian[a, b] = _dot(likelihood[start[k] + low[j] - low[k] : start[k + 1]], scaled)
                first[a] = b
            hessian[a, a] *= 1 + DAMPING

        step = _newton_step(hessian, first, slope, current)
        change, added_mass = np.zeros(n), 0.0
        for a in range(size):
            j = support[a]
            _add(change[low[j] :], step[a], likelihood[start[j] : start[j + 1]])
            added_mass += step[a]
        length = _step_length(share, density, change, added_mass)
        _add(density, length, change)
        for a in range(size):
            weights[support[a]] = max(current[a] + length * step[a], 0.0)
    return weights, gap
