"""Robust empirical Bayes intervals (Armstrong, Kolesár and Plagborg-Møller, 2022).

A linear rule m + w·(x − m) has a normal error, whose bias −(1 − w)·(μ − m) is unknown for any one unit. Across units
the bias has a known second moment and kurtosis. The critical value is the least that gives the stated coverage on
average, under every distribution of effects with those two moments.

The paper takes m and the moments as known. Here the error of m joins the normal part, and each moment is its
posterior mean under a flat prior, so that a few units with little spread do not give an interval that is too short.
"""

from __future__ import annotations

import math

import numpy as np

from sdtframe import compiled

from .averaging import Average, weighted_fit
from .checks import Array
from .parametric_priors import Fit, Form
from .prior_kernels import FIRST, POWER

NODES = 24  # critical values are computed at this many sizes of bias, and interpolated between them
COST_SHARE = 0.5  # for coverage, missing a dependence on se is worse than fitting a false one


@compiled(nogil=True, error_model="numpy")
def _worst_miss(critical: float, second: float, kurtosis: float) -> float:
    """The largest P(|b + Z| > critical), for E b² = second and E b⁴ ≤ kurtosis·second².

    The worst |b| takes two values. Given the larger, the smaller is as near 0 as the kurtosis allows.
    """
    worst, root, corner = 0.0, math.sqrt(second), math.sqrt(kurtosis * second)
    for step in range(-42, 61):  # tenths of a standard error around the critical value, and two special sizes
        large = root if step == -42 else corner if step == -41 else critical + step / 10
        if large < root:
            continue
        gap = large * large - second
        small = (
            math.sqrt(second - (kurtosis - 1) * second * second / gap) if large > corner * (1 + 1e-9) else 0.0
        )
        chance, miss = (second - small * small) / (large * large - small * small), 0.0
        for bias, weight in ((large, chance), (small, 1 - chance)):
            miss += (
                weight
                * (math.erfc((critical - bias) * 0.5**0.5) + math.erfc((critical + bias) * 0.5**0.5))
                / 2
            )
        worst = max(worst, miss)
    return worst


@compiled(nogil=True, error_model="numpy")
def _critical_values(seconds: Array, kurtosis: float, miss: float) -> Array:
    found = np.empty(len(seconds))
    for at, second in enumerate(seconds):
        # By Chebyshev.
        low, high = (
            0.0,
            min(math.sqrt((1 + second) / miss), 40 + math.sqrt(second / miss * 2)),
        )
        while high - low > 1e-4 * high:
            middle = (low + high) / 2
            low, high = (middle, high) if _worst_miss(middle, second, kurtosis) > miss else (low, middle)
        found[at] = high
    return found


def critical_values(second: Array, kurtosis: float, level: float) -> Array:
    """For biases whose second moment, in squared standard errors, is `second`."""
    size = np.log1p(np.clip(second, 1e-12, 1e12))
    nodes = np.unique(np.linspace(math.sqrt(size.min()), math.sqrt(size.max()), NODES)) ** 2
    ratios = _critical_values(np.expm1(nodes), kurtosis, 1 - level) / np.exp(nodes / 2)
    return np.interp(size, nodes, ratios) * np.sqrt(1 + second)


def _positive_mean(estimate: float, sd: float) -> float:
    """The posterior mean of a positive quantity, from a normal estimate and a flat prior."""
    from scipy.special import erfcx

    return estimate + sd * math.sqrt(2 / math.pi) / erfcx(-estimate / (sd * math.sqrt(2)))


def _location_and_scale(average: Average) -> Fit:
    """The best normal prior whose spread is free to follow se. A spread taken as constant is that of the precise
    units, and would leave the noisy ones uncovered long before the data show that it is wrong."""
    normals = [
        (fit, cost)
        for fit, cost in average.parametric
        if fit.form.kind == "normal" and fit.form.power is None
    ]
    normals = normals or [
        (fit, cost) for fit, cost in average.parametric if fit.form == Form(terms=fit.form.terms)
    ]
    return max(normals, key=lambda each: each[0].height - COST_SHARE * each[1])[0]


def robust_intervals(average: Average, level: float) -> tuple[Array, Array]:
    from scipy.special import ndtri, stdtrit

    fit, sample = _location_and_scale(average), average.sample
    y, variance, design = (sample.x - sample.origin) / sample.unit, sample.variance, fit.design
    quantile, freedom = ndtri((1 + level) / 2), len(y) - design.shape[1]
    if freedom < 3:  # the spread of the effects has no posterior mean
        return sample.x - quantile * sample.se, sample.x + quantile * sample.se

    # The effects' variance is tau2·stretch. One scoring step takes tau2 from ML to REML, without stopping at 0.
    stretch, tau2 = np.exp(2 * fit.shape[POWER] * sample.level_for(fit.form)), fit.shape[FIRST] ** 2
    total = variance + tau2 * stretch
    mean, leverage = weighted_fit(y, design, 1 / total)
    signal, squares = stretch / total, (y - mean) ** 2 / total
    information = np.sum((signal * (1 - leverage)) ** 2)
    estimate = tau2 + np.sum(signal * (squares - 1 + leverage)) / information
    noise = variance / total
    fourth = np.sum(signal**2 * (squares**2 - 6 * noise * squares + 3 * noise**2)) / np.sum(signal**4)
    tau2 = _positive_mean(estimate, math.sqrt(2 / information))
    kurtosis = 1 + _positive_mean(fourth / tau2**2 - 1, math.sqrt(24 / np.sum((tau2 * signal) ** 4)))
    # Units that tell of tau2.
    effective = min(freedom, information / np.max(signal * (1 - leverage)) ** 2 + 2)
    spread = tau2 * stretch * (stdtrit(effective, (1 + level) / 2) / quantile) ** 2

    total = variance + spread
    mean, leverage = weighted_fit(y, design, 1 / total)
    weight = spread / total
    # The fitted mean has the variance leverage·total, and shares leverage·variance with the unit's own noise.
    error = weight**2 * variance + (1 - weight) * leverage * variance * (1 + 2 * weight)
    half = np.sqrt(error) * critical_values((1 - weight) ** 2 * spread / error, kurtosis, level)
    middle = sample.origin + sample.unit * (mean + weight * (y - mean))
    return middle - sample.unit * half, middle + sample.unit * half
