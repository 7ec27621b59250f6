"""The many-means estimators, each on a batch of samples: x is (B, n), or (B, n, k) for a panel.

Every other argument is a number, or an array that broadcasts against (B, n).
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

import sdtframe

from . import checks, normal_prior
from .checks import Array
from .nonparametric_prior import DEFAULT_ATOMS, fit_prior
from .penalties import PENALTIES, ridge_lambda

LARGEST_Z = 1e100


@dataclass(frozen=True)
class Fits:
    """One fit a sample. `slopes` gives ∂value/∂x by unit. It costs more than some fits do, so it waits to be asked."""

    estimates: Array
    se: Array
    values: Array
    lam: Array | None
    slopes: Callable[[], Array]

    @sdtframe.cached_property
    def risk(self) -> Array:
        """Stein's unbiased estimate of mean ((value − μ)/se)²."""
        return stein_terms(self.estimates, self.se, self.values, self.slopes()).mean(axis=1)


def stein_terms(x: Array, se: Array, values: Array, slopes: Array) -> Array:
    """For each unit, Stein's unbiased estimate of ((value − μ)/se)²."""
    return ((values - x) / se) ** 2 + 2 * slopes - 1


def _per_unit(values: Array, name: str, x: Array) -> Array:
    try:
        return np.broadcast_to(values, x.shape[:2])
    except ValueError:
        raise sdtframe.SdtError(
            f"{name} must be one number, or one for each of the {x.shape[1]} estimates, "
            f"not an array of shape {values.shape}"
        ) from None


def _studentised(x: Array, se: ArrayLike, center: ArrayLike = 0.0) -> tuple[Array, Array, Array]:
    """(x − center)/se, then se and center as (B, n)."""
    if x.shape[1] == 0:
        raise sdtframe.SdtError("there are no estimates to shrink")
    scale, origin = checks.positive(se, "se"), checks.finite(center, "center")
    standard = scale.ndim == origin.ndim == 0 and scale == 1 and origin == 0
    scale, origin = _per_unit(scale, "se", x), _per_unit(origin, "center", x)
    entries = (..., None) if x.ndim == 3 else (...,)
    z = x if standard else (x - origin[entries]) / scale[entries]
    flat = z.reshape(-1)
    with np.errstate(over="ignore", invalid="ignore"):
        suspect = not np.dot(flat, flat) < LARGEST_Z**2  # unlike @, this lets other threads run
    if suspect:
        worst = np.argmin((np.abs(z) < LARGEST_Z).reshape(len(z), -1).all(axis=1))
        checks.finite(x[worst], "x")
        checks.demand(
            np.abs(z[worst]) < LARGEST_Z, x[worst], "x", f"within {LARGEST_Z:g} standard errors of 0"
        )
    return z, scale, origin


def _single_estimates(x: Array, method: str) -> None:
    if x.ndim != 2:
        raise sdtframe.SdtError(
            f"{method} takes a vector of estimates. For a panel, give it each unit's mean."
        )


def standard_errors(x: Array, se: ArrayLike, method: str) -> Array:
    """se as (B, n), once it and x have been checked."""
    _single_estimates(x, method)
    return _studentised(x, se)[1]


def penalised(
    method: str, x: Array, lam: ArrayLike | None, tune: str | None, se: ArrayLike, center: ArrayLike
) -> Fits:
    penalty = PENALTIES[method]
    if x.ndim not in (2, 3):
        raise sdtframe.SdtError(f"{method} takes a vector of estimates, or a panel with one row a unit")
    if lam is not None and tune is not None:
        raise sdtframe.SdtError(f"give {method} either lam or tune, not both")
    panel = x.ndim == 3
    tune = ("cv" if panel else "sure") if tune is None else tune
    checks.one_of(tune, "tune", ("sure", "cv"))
    if tune == "cv" and (not panel or x.shape[2] < (2 if lam is None else 1)):
        raise sdtframe.SdtError('tune = "cv" needs a panel, with two or more observations of each unit')
    if tune == "sure" and panel:
        _single_estimates(x, f'{method} with tune = "sure"')

    entries, scale, origin = _studentised(x, se, center)
    z = entries @ np.full(x.shape[2], 1 / x.shape[2]) if panel else entries
    if lam is None:
        chosen = (penalty.by_cross_validation(entries) if panel else penalty.by_sure(z))[:, None]
    else:
        chosen = checks.non_negative(lam, "lam")
        if chosen.shape not in ((), (len(x), 1)):
            raise sdtframe.SdtError("lam must be one number")
        chosen = np.broadcast_to(chosen, (len(x), 1))
    values, estimates = penalty.apply(z, chosen), z
    if entries is not x:
        values, estimates = origin + scale * values, origin + scale * z if panel else x
    return Fits(estimates, scale, values, chosen[:, 0], lambda: penalty.slopes(z, chosen))


def james_stein(x: Array, se: ArrayLike, center: ArrayLike) -> Fits:
    _single_estimates(x, "james_stein")
    z, scale, origin = _studentised(x, se, center)
    n = x.shape[1]
    total = np.maximum(np.vecdot(z, z), max(n - 2, 1))[:, None]
    cut = max(n - 2, 0) / total
    values = origin + scale * (1 - cut) * z
    lam = ridge_lambda(1 - cut[:, 0])
    return Fits(x, scale, values, lam, lambda: np.where(cut < 1, 1 - cut + 2 * cut * z**2 / total, 0))


def empirical_bayes(x: Array, se: ArrayLike) -> Fits:
    scale = standard_errors(x, se, "empirical_bayes")
    unit = scale.min(axis=1, keepdims=True)  # powers of the variances stay in range whatever x's units
    y, variance = x / unit, (scale / unit) ** 2
    tau2 = normal_prior.prior_variance(y, variance)
    values = unit * normal_prior.posterior_mean(y, variance, tau2)
    return Fits(x, scale, values, None, lambda: normal_prior.slopes(y, variance, tau2))


def npeb(x: Array, se: ArrayLike, atoms: ArrayLike = DEFAULT_ATOMS) -> Fits:
    scale = standard_errors(x, se, "npeb")
    fitted = [(fit_prior(row, errors, atoms), row, errors) for row, errors in zip(x, scale, strict=True)]
    values = np.array([prior.posterior_mean(row, errors) for prior, row, errors in fitted])
    return Fits(x, scale, values, None, lambda: np.array([p.slopes(row, e) for p, row, e in fitted]))
