"""Compiled maximum likelihood for a prior of one or two normal components.

An estimate y has noise variance v. With probability 1 − π its effect is N(m, (ρ₀·s)²), and with probability π it is
N(m + shift, (ρ₁·s)²). Here m = design·β, and s = exp(power·level), where level is the centred logarithm of the
standard error. The parameters are β and then `shape` = (shift, ρ₀, ρ₁, logit π, power). Variances are squares of
free parameters, so a variance of 0 is an ordinary stationary point and needs no constraint.
"""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import NDArray

from sdtframe import compiled

from .checks import Array

SHIFT, FIRST, SECOND, LOGIT, POWER = range(5)
# Weak priors, which keep π and the power defined where the data say nothing of them.
SHARE_COUNT = 0.5  # as if each component had been seen this often
# A normal prior, between a spread that ignores se and one proportional to it.
USUAL_POWER, POWER_SD = (
    0.5,
    0.5,
)
TOLERANCE = 1e-11  # on the gain in log-likelihood that a Newton step promises
MAX_ITERATIONS = 200

_kernel = compiled(nogil=True, error_model="numpy", fastmath={"reassoc", "contract", "nsz"})


@_kernel
def derivatives(
    residual: Array, variance: Array, level: Array, shape: Array, free: NDArray[np.bool_], by_unit: Array
) -> tuple[float, Array, Array]:
    """The penalised log-likelihood, less its constant, with its gradient and Hessian in `shape`.

    by_unit[i] gets unit i's derivative in m, and then its second derivatives in m and each of (m, *shape).
    """
    count = 2 if free[LOGIT] else 1
    share = 1 / (1 + math.exp(-shape[LOGIT])) if count == 2 else 0.0
    log_odds, total = shape[LOGIT], 0.0
    first, second = np.zeros((2, 6)), np.zeros((6, 6))  # index 0 is m; `second` holds its upper triangle
    gradient, hessian = np.zeros(5), np.zeros((5, 5))
    for i in range(len(residual)):
        stretch = math.exp(2 * shape[POWER] * level[i]) if shape[POWER] != 0 else 1.0
        spread = variance[i] + shape[FIRST] ** 2 * stretch
        height = -0.5 * (residual[i] ** 2 / spread + math.log(spread))
        chance = other = 0.0
        if count == 2:
            spread = variance[i] + shape[SECOND] ** 2 * stretch
            higher = log_odds - 0.5 * ((residual[i] - shape[SHIFT]) ** 2 / spread + math.log(spread))
            ratio = math.exp(-abs(higher - height))
            chance, other = 1 / (1 + ratio), ratio / (1 + ratio)
            if higher < height:
                chance, other = other, chance
            height = max(height, higher) + math.log1p(ratio)
        else:
            other = 1.0
        total += height
        second[:] = 0
        for k in range(count):
            weight, root, own = chance if k else other, shape[FIRST + k], 1 + FIRST + k
            precision = 1 / (variance[i] + root * root * stretch)
            by_mean = (residual[i] - k * shape[SHIFT]) * precision
            by_variance = 0.5 * (by_mean * by_mean - precision)
            of_root, of_power = 2 * root * stretch, 2 * level[i] * root * root * stretch
            first[k, 0], first[k, 1], first[k, 4] = by_mean, k * by_mean, k - share
            first[k, own], first[k, 5] = by_variance * of_root, by_variance * of_power
            mixed = -weight * by_mean * precision
            bend = weight * precision * (0.5 * precision - by_mean * by_mean)
            for row in range(1 + k):  # the shift moves the second component as m does
                for column in range(row, 1 + k):
                    second[row, column] -= weight * precision
                second[row, own] += mixed * of_root
                second[row, 5] += mixed * of_power
            second[own, own] += bend * of_root * of_root + weight * by_variance * 2 * stretch
            second[own, 5] += (bend * of_power + weight * by_variance * 2 * level[i]) * of_root
            second[5, 5] += (bend * of_power + weight * by_variance * 2 * level[i]) * of_power
        if count == 2:
            for row in range(6):
                apart = chance * other * (first[1, row] - first[0, row])
                for column in range(row, 6):
                    second[row, column] += apart * (first[1, column] - first[0, column])
        by_unit[i, 0] = other * first[0, 0] + chance * first[1, 0]
        for row in range(6):
            by_unit[i, 1 + row] = second[0, row]
        for row in range(5):
            gradient[row] += other * first[0, 1 + row] + chance * first[1, 1 + row]
            for column in range(row, 5):
                hessian[row, column] += second[1 + row, 1 + column]
    for row in range(5):
        for column in range(row):
            hessian[row, column] = hessian[column, row]
    if count == 2:
        total += (len(residual) + 2 * SHARE_COUNT) * -math.log1p(math.exp(log_odds)) + SHARE_COUNT * log_odds
        gradient[LOGIT] += SHARE_COUNT * (1 - 2 * share)
        hessian[LOGIT, LOGIT] -= (len(residual) + 2 * SHARE_COUNT) * share * (1 - share)
    if free[POWER]:
        total -= 0.5 * ((shape[POWER] - USUAL_POWER) / POWER_SD) ** 2
        gradient[POWER] -= (shape[POWER] - USUAL_POWER) / POWER_SD**2
        hessian[POWER, POWER] -= 1 / POWER_SD**2
    return total, gradient, hessian


@_kernel
def _inverse_information(
    design: Array, by_unit: Array, hessian: Array, places: NDArray[np.int64]
) -> tuple[Array, bool]:
    """The inverse of minus the Hessian in β and shape[places], and whether that is positive definite.

    Where it is not, its eigenvalues are taken without their signs, so that a Newton step still climbs.
    """
    n, p = design.shape
    size = p + len(places)
    information = np.zeros((size, size))
    for i in range(n):
        for a in range(p):
            for b in range(a, p):
                information[a, b] -= by_unit[i, 1] * design[i, a] * design[i, b]
            for b in range(len(places)):
                information[a, p + b] -= by_unit[i, 2 + places[b]] * design[i, a]
    for a in range(len(places)):
        for b in range(a, len(places)):
            information[p + a, p + b] = -hessian[places[a], places[b]]
    norms = np.empty(size)
    for a in range(size):
        norms[a] = math.sqrt(abs(information[a, a])) + 1e-150
    for a in range(size):
        for b in range(a, size):
            information[a, b] = information[b, a] = information[a, b] / (norms[a] * norms[b])
    inverse = np.zeros((size, size))
    if not np.isfinite(information.sum()):
        return inverse, False
    values, vectors = np.linalg.eigh(information)
    for k in range(size):
        for a in range(size):
            part = vectors[a, k] / (max(abs(values[k]), 1e-12) * norms[a])
            for b in range(size):
                inverse[a, b] += part * vectors[b, k] / norms[b]
    return inverse, values[0] > 0


@_kernel
def climb(
    y: Array, variance: Array, level: Array, design: Array, start: Array, free: NDArray[np.bool_]
) -> tuple[float, Array, Array]:
    """Newton's method from `start`: the peak's height, its parameters, and the free ones' covariance."""
    n, p = design.shape
    places = np.flatnonzero(free)
    size = p + len(places)
    theta, trial, residual, by_unit = start.copy(), start.copy(), np.empty(n), np.empty((n, 7))
    step, slope, inverse = np.zeros(size), np.zeros(size), np.zeros((size, size))
    height, length = -np.inf, 1.0
    for _ in range(MAX_ITERATIONS):
        for a in range(size):
            at = a if a < p else p + places[a - p]
            trial[at] = theta[at] + length * step[a]
        for i in range(n):
            residual[i] = y[i]
            for a in range(p):
                residual[i] -= design[i, a] * trial[a]
        reached, gradient, hessian = derivatives(residual, variance, level, trial[p:], free, by_unit)
        if not reached >= height - 1e-13 * abs(height):
            length *= 0.25
            if length < 1e-9:
                break
            continue
        height = reached
        for a in range(len(theta)):
            theta[a] = trial[a]
        for a in range(size):
            slope[a] = 0.0 if a < p else gradient[places[a - p]]
        for i in range(n):
            for a in range(p):
                slope[a] += by_unit[i, 0] * design[i, a]
        inverse, definite = _inverse_information(design, by_unit, hessian, places)
        gain = 0.0
        for a in range(size):
            step[a] = 0.0
            for b in range(size):
                step[a] += inverse[a, b] * slope[b]
            gain += step[a] * slope[a]
        if gain < (TOLERANCE if definite else TOLERANCE**2):
            break
        length = 1.0 if definite else 0.5  # a whole step can land on a saddle, at a variance of 0
    return height, theta, inverse
