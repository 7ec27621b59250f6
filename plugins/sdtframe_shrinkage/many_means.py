"""The many-means estimators as plain functions of one sample, x[i] ~ N(μ[i], se[i]²)."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

import sdtframe

from . import batched, checks
from .checks import Array
from .nonparametric_prior import DEFAULT_ATOMS, DiscretePrior, fit_prior
from .penalties import PENALTIES

METHODS = (*PENALTIES, "james_stein", "empirical_bayes", "npeb")


@dataclass(frozen=True)
class Shrunk:
    """A fit. `risk` is SURE for mean ((value − μ)/se)², which is 1 without shrinkage.

    `lam` is None for the methods that have no λ. A panel has no `risk`: its noise need not be known.
    """

    method: str
    values: Array
    lam: float | None
    risk: float | None


def _batch_of_one(x: ArrayLike) -> Array:
    return checks.numbers(x, "x")[None]


def shrink(
    x: ArrayLike,
    method: str,
    lam: float | None = None,
    tune: str | None = None,
    se: ArrayLike = 1.0,
    center: ArrayLike = 0.0,
) -> Shrunk:
    """The shrunk values with their λ and estimated risk, for any of METHODS."""
    checks.one_of(method, "method", METHODS)
    sample = _batch_of_one(x)
    if method in PENALTIES:
        fits = batched.penalised(method, sample, lam, tune, se, center)
    elif lam is not None or tune is not None:
        raise sdtframe.SdtError(f"{method} tunes itself, and takes neither lam nor tune")
    elif method == "james_stein":
        fits = batched.james_stein(sample, se, center)
    elif np.any(checks.numbers(center, "center")):
        raise sdtframe.SdtError(f"{method} estimates its own center")
    else:
        fits = batched.npeb(sample, se) if method == "npeb" else batched.empirical_bayes(sample, se)
    chosen = None if fits.lam is None else float(fits.lam[0])
    return Shrunk(method, fits.values[0], chosen, float(fits.risk[0]) if sample.ndim == 2 else None)


def ridge(
    x: ArrayLike,
    lam: float | None = None,
    tune: str | None = None,
    se: ArrayLike = 1.0,
    center: ArrayLike = 0.0,
) -> Array:
    """z/(1 + λ), for z = (x − center)/se. Without `lam`, SURE tunes a vector and "cv" a panel."""
    return batched.penalised("ridge", _batch_of_one(x), lam, tune, se, center).values[0]


def lasso(
    x: ArrayLike,
    lam: float | None = None,
    tune: str | None = None,
    se: ArrayLike = 1.0,
    center: ArrayLike = 0.0,
) -> Array:
    """z moved λ toward 0, for z = (x − center)/se. Without `lam`, SURE tunes a vector and "cv" a panel."""
    return batched.penalised("lasso", _batch_of_one(x), lam, tune, se, center).values[0]


def pretest(
    x: ArrayLike,
    lam: float | None = None,
    tune: str | None = None,
    se: ArrayLike = 1.0,
    center: ArrayLike = 0.0,
) -> Array:
    """z·1(|z| > λ), for z = (x − center)/se. Without `lam`, SURE tunes a vector and "cv" a panel."""
    return batched.penalised("pretest", _batch_of_one(x), lam, tune, se, center).values[0]


def james_stein(x: ArrayLike, se: ArrayLike = 1.0, center: ArrayLike = 0.0) -> Array:
    """max(0, 1 − (n − 2)/Σz²)·z, for z = (x − center)/se (James and Stein, 1961, positive part)."""
    return batched.james_stein(_batch_of_one(x), se, center).values[0]


def empirical_bayes(x: ArrayLike, se: ArrayLike = 1.0) -> Array:
    """The posterior mean under μ ~ N(m, τ²), with m and τ² by marginal maximum likelihood."""
    return batched.empirical_bayes(_batch_of_one(x), se).values[0]


def npeb(x: ArrayLike, se: ArrayLike = 1.0, atoms: ArrayLike = DEFAULT_ATOMS) -> Array:
    """The posterior mean under the nonparametric maximum-likelihood prior."""
    return batched.npeb(_batch_of_one(x), se, atoms).values[0]


def npmle(x: ArrayLike, se: ArrayLike = 1.0, atoms: ArrayLike = DEFAULT_ATOMS) -> DiscretePrior:
    """The prior that `npeb` uses. `atoms` is the size of an even grid over x, or the grid itself."""
    sample = _batch_of_one(x)
    return fit_prior(sample[0], batched.standard_errors(sample, se, "npmle")[0], atoms)
