"""Parametric empirical Bayes: μ ~ N(m, τ²), with m and τ² by marginal maximum likelihood.

Arrays have a leading axis of samples. Source: Morris (1983).
"""

from __future__ import annotations

import numpy as np

from .checks import Array

MAX_STEPS = 200


def _profile(x: Array, variance: Array, tau2: Array) -> tuple[Array, Array, Array]:
    """Precisions, residuals from the best m, and the derivative in τ² of −2·log-likelihood."""
    precision = 1 / (variance + tau2[:, None])
    total = precision.sum(axis=1)
    residual = x - (np.vecdot(precision, x) / total)[:, None]
    score = precision * residual
    return precision, residual, total - np.vecdot(score, score)


def prior_variance(x: Array, variance: Array) -> Array:
    """The τ² of highest likelihood. Unequal variances can give it several peaks, so all are compared."""
    from scipy.optimize.elementwise import find_root

    least = variance.min(axis=1)
    if np.all(least == variance.max(axis=1)):
        return np.maximum(x.var(axis=1) - least, 0)

    # τ² + least variance runs from τ² = 0 to the squared range, past which the likelihood only falls.
    span = 1 + np.ptp(x, axis=1) ** 2 / least
    steps = int(np.clip(np.ceil(2 * np.log2(span.max())), 1, MAX_STEPS))
    grid = least[:, None] * (np.maximum(span, 2)[:, None] ** np.linspace(0, 1, steps + 1) - 1)
    slopes = np.stack([_profile(x, variance, tau2)[2] for tau2 in grid.T], axis=1)
    sample, cell = np.nonzero((slopes[:, :-1] < 0) & (slopes[:, 1:] >= 0))

    def deviance(tau2: Array, rows: np.ndarray | slice) -> Array:
        precision, residual, _ = _profile(x[rows], variance[rows], tau2)
        return np.sum(precision * residual**2 - np.log(precision), axis=1)

    best = np.zeros(len(x))
    if len(sample):
        peaks = find_root(
            lambda tau2, rows: _profile(x[rows.astype(int)], variance[rows.astype(int)], tau2)[2],
            (grid[sample, cell], grid[sample, cell + 1]),
            args=(sample,),
            tolerances={"xrtol": 1e-12},
        ).x
        heights, lowest = deviance(peaks, sample), deviance(best, slice(None))
        np.minimum.at(lowest, sample, heights)
        winners = heights == lowest[sample]
        best[sample[winners]] = peaks[winners]
    return best


def posterior_mean(x: Array, variance: Array, tau2: Array) -> Array:
    precision, residual, _ = _profile(x, variance, tau2)
    return x - variance * precision * residual


def slopes(x: Array, variance: Array, tau2: Array) -> Array:
    """∂(posterior mean)/∂x for each unit, counting the response of m and τ² to x."""
    precision, residual, _ = _profile(x, variance, tau2)
    total = precision.sum(axis=1, keepdims=True)
    fixed = 1 - variance * precision * (1 - precision / total)
    score = precision * residual
    tilt = precision * (score - np.vecdot(precision, score)[:, None] / total)
    curvature = np.vecdot(tilt, score) - 0.5 * np.vecdot(precision, precision)
    response = np.divide(1, curvature, out=np.zeros(len(x)), where=tau2 > 0)
    return fixed + variance * tilt**2 * response[:, None]
