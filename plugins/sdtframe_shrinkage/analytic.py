"""Exact risks of the componentwise estimators when X ~ N(μ, 1) (Abadie and Kasy, 2019).

Under the spike-and-normal distribution, μ is 0 with probability p and otherwise N(μ0, σ0²).
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

import sdtframe

from . import checks
from .checks import Array
from .penalties import PENALTIES

if TYPE_CHECKING:
    import xarray

SURELY_ZERO = 40.0  # standard deviations past which no estimate falls, in double precision
GRID_POINTS = 401


def _density(z: Array) -> Array:
    return np.exp(-0.5 * z * z) / np.sqrt(2 * np.pi)


def _normal_risk(method: str, lam: Array, mean: ArrayLike, sd: ArrayLike) -> Array:
    """E(m(X, λ) − μ)² for μ ~ N(mean, sd²)."""
    from scipy.special import ndtr

    checks.one_of(method, "method", PENALTIES)
    mean, prior = np.asarray(mean), np.square(sd)
    if method == "ridge":
        factor = 1 / (1 + lam)
        return factor**2 + (1 - factor) ** 2 * (mean**2 + prior)

    # Given X = mean + s·Z, μ has mean `mean + slope·Z` and variance prior/s². So on each of the
    # three pieces of m, the error is linear in Z.
    s = np.sqrt(1 + prior)
    slope = prior / s
    lam = np.minimum(lam, np.abs(mean) + SURELY_ZERO * s)
    shift = lam if method == "lasso" else 0 * lam

    def beyond(edge: Array, level: Array, rise: Array) -> Array:
        """E[(level + rise·Z)²; Z > edge]."""
        return (level**2 + rise**2) * ndtr(-edge) + rise * (2 * level + rise * edge) * _density(edge)

    near, far = (lam - np.abs(mean)) / s, (lam + np.abs(mean)) / s
    zeroed = beyond(-near, np.abs(mean), -slope) - beyond(far, np.abs(mean), -slope)
    return prior / s**2 + zeroed + beyond(near, -shift, 1 / s) + beyond(far, -shift, 1 / s)


def _spike_normal(p: ArrayLike, mu0: ArrayLike, sigma0: ArrayLike) -> tuple[Array, Array, Array]:
    spread = checks.non_negative(checks.finite(sigma0, "sigma0"), "sigma0")
    return checks.probability(p, "p"), checks.finite(mu0, "mu0"), spread


def spike_normal_risk(method: str, lam: ArrayLike, p: ArrayLike, mu0: ArrayLike, sigma0: ArrayLike) -> Array:
    """The risk of "ridge", "lasso" or "pretest" at a fixed λ. Arguments broadcast."""
    p, mu0, sigma0 = _spike_normal(p, mu0, sigma0)
    lam = checks.non_negative(lam, "lam")
    return p * _normal_risk(method, lam, 0.0, 0.0) + (1 - p) * _normal_risk(method, lam, mu0, sigma0)


def _means(mu: ArrayLike) -> Array:
    means = checks.finite(mu, "mu")
    if means.ndim == 0 or means.shape[-1] == 0:
        raise sdtframe.SdtError("mu must be a vector of means")
    return means


def compound_risk(method: str, lam: ArrayLike, mu: ArrayLike) -> Array:
    """E mean (m(X, λ) − μ)² for a fixed vector of means, which runs along the last axis of `mu`."""
    return _normal_risk(method, checks.non_negative(lam, "lam")[..., None], _means(mu), 0.0).mean(axis=-1)


def _best_threshold(risk: Callable[[Array], Array], largest: Array, terms: int) -> Array:
    """The global minimiser of each risk on [0, ∞], by a grid that is finest near 0, then by zooming in.

    Past `largest` nothing survives the threshold, so that end stands for ∞. One call of `risk`
    works on `terms` numbers for each λ.
    """

    def lowest(grid: Array) -> Array:
        tiles = np.array_split(grid, min(len(grid), 1 + len(grid) * terms // 50_000))
        return np.concatenate([risk(tile) for tile in tiles]).argmin(axis=0)[None]

    grid = np.sinh(np.linspace(0, np.arcsinh(largest), GRID_POINTS))
    for _ in range(11):
        at = lowest(grid)
        low, high = (np.take_along_axis(grid, np.clip(at + d, 0, len(grid) - 1), 0)[0] for d in (-1, 1))
        grid = np.linspace(low, high, 11)
    best = grid[5]
    # Risk is flat at both ends, where rounding would otherwise pick the λ.
    attained = risk(best) * (1 + 1e-13) + 1e-300
    return np.where(risk(largest) <= attained, np.inf, np.where(risk(0 * best) <= attained, 0.0, best))


def oracle_lambda(method: str, p: ArrayLike, mu0: ArrayLike, sigma0: ArrayLike) -> Array:
    """The λ of least spike-and-normal risk; ∞ where estimating 0 is best. Arguments broadcast."""
    p, mu0, sigma0 = np.broadcast_arrays(*_spike_normal(p, mu0, sigma0))
    if method == "ridge":
        with np.errstate(divide="ignore"):
            return 1 / ((1 - p) * (mu0**2 + sigma0**2))
    largest = np.abs(mu0) + SURELY_ZERO * np.sqrt(1 + sigma0**2)
    return _best_threshold(lambda lam: spike_normal_risk(method, lam, p, mu0, sigma0), largest, p.size)


def compound_oracle_lambda(method: str, mu: ArrayLike) -> Array:
    """The λ of least compound risk for a fixed vector of means."""
    means = _means(mu)
    if method == "ridge":
        with np.errstate(divide="ignore"):
            return 1 / np.mean(means**2, axis=-1)
    largest = np.abs(means).max(-1) + SURELY_ZERO
    return _best_threshold(lambda lam: compound_risk(method, lam, means), largest, means.size)


def spike_normal_posterior(x: ArrayLike, p: ArrayLike, mu0: ArrayLike, sigma0: ArrayLike) -> Array:
    """The optimal shrinkage function, E[μ | X = x]. Arguments broadcast."""
    p, mu0, sigma0 = _spike_normal(p, mu0, sigma0)
    x, variance = checks.numbers(x, "x"), 1 + sigma0**2
    with np.errstate(divide="ignore", over="ignore"):
        prior_odds = np.log(p) - np.log1p(-p) + 0.5 * np.log(variance)
        spike_odds = np.exp(prior_odds + 0.5 * ((x - mu0) ** 2 / variance - x * x))
    return (mu0 + sigma0**2 * x) / (variance * (1 + spike_odds))


def optimal_risk(p: ArrayLike, mu0: ArrayLike, sigma0: ArrayLike) -> Array:
    """The risk of the optimal shrinkage function, which no estimator can beat. Arguments broadcast."""
    p, mu0, sigma0 = (each[..., None] for each in np.broadcast_arrays(*_spike_normal(p, mu0, sigma0)))
    # The posterior variance is σ0²/(1 + σ0²) in the slab, plus the doubt between slab and spike. Integrated
    # over X, that doubt is p·E[m(Z)·slab mean(Z)] for a standard normal Z, whatever σ0 is: a smooth,
    # narrow integrand, for which the trapezoid rule converges geometrically.
    z, step = np.linspace(-14, 14, 1401, retstep=True)
    slab_mean = (mu0 + sigma0**2 * z) / (1 + sigma0**2)
    doubt = p * spike_normal_posterior(z, p, mu0, sigma0) * slab_mean * _density(z)
    return ((1 - p) * sigma0**2 / (1 + sigma0**2))[..., 0] + step * doubt.sum(axis=-1)


def best_estimator_map(p: ArrayLike, mu0: ArrayLike, sigma0: ArrayLike) -> xarray.Dataset:
    """Over the grid p × mu0 × sigma0: each method's oracle `lam` and `risk`, and which is `best`.

    `optimal_risk` is the floor beneath them. Where risks tie, `best` names the first method.
    """
    import xarray

    axes = dict(zip(("p", "mu0", "sigma0"), map(np.ravel, _spike_normal(p, mu0, sigma0)), strict=True))
    grid = np.meshgrid(*axes.values(), indexing="ij")
    methods = list(PENALTIES)
    lams = np.array([oracle_lambda(method, *grid) for method in methods])
    risks = np.array([spike_normal_risk(m, lam, *grid) for m, lam in zip(methods, lams, strict=True)])
    best = np.argmax(risks <= risks.min(axis=0) * (1 + 1e-12), axis=0)
    return xarray.Dataset(
        {
            "lam": (("method", *axes), lams),
            "risk": (("method", *axes), risks),
            "best": (tuple(axes), np.array(methods)[best]),
            "optimal_risk": (tuple(axes), optimal_risk(*grid)),
        },
        coords={"method": methods, **axes},
    )
