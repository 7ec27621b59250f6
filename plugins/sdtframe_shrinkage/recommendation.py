"""`recommend`: the estimates to publish, how sure each is, and how the other methods compare."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

import sdtframe

from . import batched, checks
from .checks import Array
from .many_means import METHODS
from .optimism import optimism
from .penalties import PENALTIES

if TYPE_CHECKING:
    from pandas import DataFrame

    from .averaging import Average
    from .fitted_priors import NormalPrior

AVERAGED = "averaged"
ALL_METHODS = (*METHODS, AVERAGED)
LISTED = 0.001  # the probability from which a prior is listed
WIDEST_RATIO = 1e30  # of the largest standard error, or the estimates' range, to the smallest standard error


@dataclass(frozen=True)
class Recommendation:
    """Except in `by_method` and `center`, what is given by unit is a Series if the estimates were one, and otherwise an array.

    `risk` and `mse` are Stein's estimates of mean ((value − μ)/se)² and of mean (value − μ)². `prior` is the plain
    normal prior, and `priors` are those that were averaged. `weight` is τ²/(τ² + se²), for the prior's variance τ² at
    that unit, and `sd` is the posterior standard deviation. Methods that have no prior have neither.
    """

    method: str
    values: Any
    risk: float
    mse: float
    table: DataFrame
    prior: NormalPrior
    priors: DataFrame
    prior_mean: Any
    weight: Any
    sd: Any
    interval: float | None
    lower: Any
    upper: Any
    estimates: Any
    se: Any
    center: Array
    by_method: dict[str, Array]
    notes: list[str]


@dataclass(frozen=True)
class _Method:
    lam: float | None
    values: Array
    slopes: Array


def _average(x: Array, se: Array, regressors: Array, center: float | None) -> Average:
    from .averaging import Average
    from .parametric_priors import Sample

    if max(se.max(), np.ptp(x)) > WIDEST_RATIO * se.min():
        raise sdtframe.SdtError(
            f"the estimates or their standard errors span over {WIDEST_RATIO:g} times the smallest"
        )
    return Average(Sample(x, se, regressors, center if regressors.shape[1] == 1 else None))


def _center(center: Any) -> float | None:
    """None for "mean"."""
    if isinstance(center, str) and center == "mean":
        return None
    if isinstance(center, str) or np.ndim(center):
        raise sdtframe.SdtError(f'center must be one number or "mean", not {center!r}')
    return float(checks.finite(center, "center"))


def averaged(x: Array, se: ArrayLike, covariates: Any = None, center: Any = 0.0) -> batched.Fits:
    """The recommended values for a batch of samples."""
    from .covariates import regressors

    scale, origin = batched.standard_errors(x, se, "recommend"), _center(center)
    matrix = regressors(covariates, x.shape[1])[1]

    def averages() -> Any:
        return (_average(row, errors, matrix, origin) for row, errors in zip(x, scale, strict=True))

    values = np.array([average.values for average in averages()])
    return batched.Fits(x, scale, values, None, lambda: np.array([average.slopes for average in averages()]))


def _origin(average: Average, center: float | None) -> tuple[Array, Array]:
    """The center by unit, and its leverages. A fitted one is least squares with the weighted loss's weights, 1/se²."""
    from .averaging import weighted_fit

    sample = average.sample
    if center is None:
        return weighted_fit(sample.x, average.normal.design, 1 / sample.variance)
    return np.full(len(sample.x), center), np.zeros(len(sample.x))


def _methods(average: Average, origin: Array, leverage: Array) -> dict[str, _Method]:
    x, se = average.sample.x, average.sample.se
    found = {"unregularized": _Method(0.0, x, np.ones(len(x)))}
    for method in (*PENALTIES, "james_stein"):
        if method in PENALTIES:
            fits = batched.penalised(method, x[None], None, None, se, origin)
        else:
            fits = batched.james_stein(x[None], se, origin)
        assert fits.lam is not None
        slopes = fits.slopes()[0]  # a fitted center follows each estimate too, which counts to first order
        found[method] = _Method(float(fits.lam[0]), fits.values[0], slopes + (1 - slopes) * leverage)
    for method, fit in (
        ("empirical_bayes", average.normal),
        ("npeb", average.nonparametric),
        (AVERAGED, average),
    ):
        if fit is not None:
            found[method] = _Method(None, fit.values, fit.slopes)
    return found


def recommend(
    x: ArrayLike,
    se: ArrayLike = 1.0,
    covariates: Any = None,
    interval: float | None = None,
    *,
    center: float | str = 0.0,
    method: str = AVERAGED,
) -> Recommendation:
    """Shrinks independent estimates x ~ N(μ, se²) by empirical Bayes, leaving the normal prior only on evidence.

    `covariates` enter the prior's mean: a DataFrame, a Series, a dict of columns or an array. `interval` is a level
    such as 0.9, which the intervals attain on average over the units, whatever the shape of the prior. `center` is
    where effects may be exactly null, and what ridge, lasso, pretest and James–Stein shrink toward.
    """
    import pandas as pd

    from .covariates import aligned, regressors
    from .fitted_priors import formula, normal_prior
    from .intervals import robust_intervals

    checks.one_of(method, "method", ALL_METHODS)
    if interval is not None and not (
        np.ndim(interval) == 0 and 0.5 <= checks.numbers(interval, "interval") <= 0.9999
    ):
        raise sdtframe.SdtError(f"interval must be a level from 0.5 to 0.9999, such as 0.9, not {interval}")
    index, origin = x.index if isinstance(x, pd.Series) else None, _center(center)
    estimates = checks.numbers(x, "x").copy()
    scale = batched.standard_errors(estimates[None], aligned(se, index, "se"), "recommend")[0].copy()
    names, matrix = regressors(covariates, len(estimates), index)
    average = _average(estimates, scale, matrix, origin)
    centers, leverage = _origin(average, origin)
    methods = _methods(average, centers, leverage)
    if method not in methods:
        raise sdtframe.SdtError(average.why_not_nonparametric)

    rows, spread = {}, np.sqrt(np.maximum(average.slopes, 0))
    for name, each in methods.items():
        terms = batched.stein_terms(estimates, scale, each.values, each.slopes)
        if name in PENALTIES and each.lam is not None:
            terms = terms + optimism(PENALTIES[name], each.lam, (average.values - centers) / scale, spread)
        rows[name] = name, each.lam, float(terms.mean()), float(np.mean(terms * scale**2))
    chosen = methods[method]
    priors = average.members if method == AVERAGED else []
    if method == "empirical_bayes":
        priors = [(average.normal, 1.0)]
    prior_mean = weight = sd = lower = upper = None
    if priors:
        prior_mean, weight = np.zeros((2, len(estimates)))
        for fit, probability in priors:
            mean, variance = fit.moments()
            prior_mean += probability * mean
            weight += probability * variance / (variance + scale**2)
        # Tweedie: the slope is the posterior variance over se².
        sd = scale * np.sqrt(np.maximum(chosen.slopes, 0))
    if interval is not None:  # stretched to hold the value, which can only raise their coverage
        lower, upper = robust_intervals(average, float(interval))
        lower, upper = np.minimum(lower, chosen.values), np.maximum(upper, chosen.values)

    def labelled(values: Array | None) -> Any:
        return (
            values
            if values is None or index is None
            else pd.Series(values, index, name=getattr(x, "name", None))
        )

    ranked = sorted((each for each in average.members if each[1] >= LISTED), key=lambda member: -member[1])
    return Recommendation(
        method=method,
        values=labelled(chosen.values),
        risk=rows[method][2],
        mse=rows[method][3],
        table=pd.DataFrame(list(rows.values()), columns=["method", "lambda", "risk", "mse"]),
        prior=normal_prior(average.normal, names),
        priors=pd.DataFrame(
            [(formula(fit, names), p) for fit, p in ranked], columns=["prior", "probability"]
        ),
        prior_mean=labelled(prior_mean),
        weight=labelled(weight),
        sd=labelled(sd),
        interval=interval,
        lower=labelled(lower),
        upper=labelled(upper),
        estimates=labelled(estimates),
        se=labelled(scale),
        center=centers,
        by_method={name: each.values for name, each in methods.items()},
        notes=[f"npeb is left out: {average.why_not_nonparametric}"] * ("npeb" not in methods),
    )
