"""Fitted priors in the estimates' own units, as a paper would report them."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from .averaging import NonparametricFit
from .parametric_priors import CAPPED, TERMS, Fit
from .prior_kernels import FIRST, POWER, SECOND, SHIFT


@dataclass(frozen=True)
class NormalPrior:
    """μ ~ N(regressors·coefficients, tau²), by marginal maximum likelihood. `mean` is the average over the units."""

    mean: float
    coefficients: dict[str, float]
    standard_errors: dict[str, float]
    tau: float

    @property
    def tau2(self) -> float:
        return self.tau**2


def _transform(fit: Fit) -> np.ndarray:
    """From coefficients of the fit's orthogonal design to those of the columns that it spans."""
    columns = fit.sample.columns(fit.form.terms)
    return np.linalg.inv(fit.design.T @ columns / len(columns))


def _coefficients(fit: Fit) -> list[float]:
    coefficients = fit.sample.unit * _transform(fit) @ fit.beta
    coefficients[0] += fit.origin
    return list(coefficients.tolist())


def normal_prior(fit: Fit, names: list[str]) -> NormalPrior:
    """The standard errors take τ as known, as weighted least squares does."""
    sample, transform = fit.sample, _transform(fit)
    information = (fit.design.T / (sample.variance + fit.shape[FIRST] ** 2)) @ fit.design
    errors = sample.unit * np.sqrt(np.diag(transform @ np.linalg.pinv(information, 1e-15) @ transform.T))
    return NormalPrior(
        float(fit.location.mean()),
        dict(zip(names, _coefficients(fit), strict=True)),
        dict(zip(names, errors.tolist(), strict=True)),
        _root(fit, FIRST),
    )


def _root(fit: Fit, place: int) -> float:
    """A standard deviation. Newton's method nears 0 without reaching it, so one that changes no variance is 0."""
    root = abs(float(fit.shape[place]))
    return root * fit.sample.unit if root**2 > 1e-9 * fit.sample.variance.min() else 0.0


def formula(fit: Fit | NonparametricFit, names: list[str]) -> str:
    """Such as N(0.1 + 0.3·se, 0.2²)."""
    if isinstance(fit, NonparametricFit):
        return "nonparametric (npeb)"
    form, sample = fit.form, fit.sample
    coefficients = [fit.origin] if form.at_center else _coefficients(fit)
    of_se = [f"min(se, {TERMS[t](sample).max():.3g})" if t == CAPPED else t for t in form.terms]
    terms = zip([*names, *of_se][1:], coefficients[1:], strict=False)
    slopes = "".join(f" {'−' if value < 0 else '+'} {abs(value):.3g}·{name}" for name, value in terms)

    def component(shift: float, place: int) -> str:
        mean, root, power = f"{coefficients[0] + shift:.3g}{slopes}", _root(fit, place), fit.shape[POWER]
        if not root:
            return f"all at {mean}"
        if not power:
            return f"N({mean}, {root:.3g}²)"
        cap = sample.unit * math.exp(sample.level_for(form).max())
        base = "se" if form.power == 1 else f"min(se, {cap:.3g})^{power:.2g}"
        return f"N({mean}, ({root / sample.unit**power:.3g}·{base})²)"

    if form.kind == "normal":
        return component(0, FIRST)
    second = component(sample.unit * fit.shape[SHIFT], SECOND)
    return f"{1 - fit.share:.1%} {component(0, FIRST)} and {fit.share:.1%} {second}"
