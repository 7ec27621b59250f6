"""The estimators as a model file calls them."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

import sdtframe

from . import analytic, batched, checks, many_means, theories
from .checks import Array
from .penalties import PENALTIES
from .recommendation import averaged
from .to_theory import shrink_to_theory

Names = tuple[str, ...]

# Roughly, for one sample: of the methods that fit priors of many parameters, and of a quadratic program.
_SECONDS, _PROGRAM_SECONDS = {"npeb": 5e-4, "recommend": 5e-3}, 2e-3


def _on_batch(
    estimator: Callable[..., batched.Fits], constants: Names, x: ArrayLike, **arguments: Any
) -> Array:
    """All but the `constants` have a leading axis of samples. One number a sample is one estimate."""
    for name, value in arguments.items():
        if name not in constants and np.ndim(value) == 1:
            arguments[name] = value[:, None]
    estimates = checks.numbers(x, "x")
    if "x" in constants:
        varying = [
            len(value) for name, value in arguments.items() if name not in constants and np.ndim(value)
        ]
        estimates = np.broadcast_to(estimates, (max(varying, default=1), *estimates.shape))
    if estimates.ndim == 1:
        return estimator(estimates[:, None], **arguments).values[:, 0]
    return estimator(estimates, **arguments).values


def _penalised(method: str) -> Callable[..., Array]:
    def predictor(
        x: ArrayLike,
        lam: ArrayLike | None = None,
        tune: str | None = None,
        se: ArrayLike = 1.0,
        center: ArrayLike = 0.0,
        *,
        constants: Names,
    ) -> Array:
        estimator = partial(batched.penalised, method, tune=tune)
        return _on_batch(estimator, constants, x, lam=lam, se=se, center=center)

    predictor.__doc__ = getattr(many_means, method).__doc__
    return predictor


def james_stein(x: ArrayLike, se: ArrayLike = 1.0, center: ArrayLike = 0.0, *, constants: Names) -> Array:
    """The positive-part James–Stein estimator, for z = (x − center)/se."""
    return _on_batch(batched.james_stein, constants, x, se=se, center=center)


def empirical_bayes(x: ArrayLike, se: ArrayLike = 1.0, *, constants: Names) -> Array:
    """The posterior mean under a normal prior fitted by marginal maximum likelihood."""
    return _on_batch(batched.empirical_bayes, constants, x, se=se)


def npeb(
    x: ArrayLike, se: ArrayLike = 1.0, atoms: ArrayLike = batched.DEFAULT_ATOMS, *, constants: Names
) -> Array:
    """The posterior mean under the nonparametric maximum-likelihood prior."""
    if np.ndim(atoms) and "atoms" not in constants:
        raise sdtframe.SdtError("atoms must be a constant")
    return _on_batch(partial(batched.npeb, atoms=atoms), constants, x, se=se)


def recommend(
    x: ArrayLike,
    se: ArrayLike = 1.0,
    covariates: Any = None,
    center: Any = 0.0,
    *,
    constants: Names,
) -> Array:
    """What `sdt shrink` recommends: empirical Bayes, averaged over priors by the evidence for each."""
    for name, value in (("covariates", covariates), ("center", center)):
        if np.ndim(value) and name not in constants:
            raise sdtframe.SdtError(f"{name} must be a constant")
    return _on_batch(partial(averaged, covariates=covariates, center=center), constants, x, se=se)


def predictors() -> list[sdtframe.Predictor]:
    on_batches = {method: _penalised(method) for method in PENALTIES}
    on_batches.update(
        james_stein=james_stein, empirical_bayes=empirical_bayes, npeb=npeb, recommend=recommend
    )
    on_vectors: list[Callable[..., Array]] = [
        shrink_to_theory,
        theories.shrink_to_demand,
        theories.shrink_to_ces,
        theories.shrink_to_revealed_preference,
    ]
    return [
        *(
            sdtframe.Predictor(each, name, batched=True, returns="column", seconds=_SECONDS.get(name))
            for name, each in on_batches.items()
        ),
        *(sdtframe.Predictor(each, returns="column", seconds=_PROGRAM_SECONDS) for each in on_vectors),
        sdtframe.Predictor(theories.shrink_to_capm, seconds=_PROGRAM_SECONDS),
    ]


def functions() -> list[sdtframe.Function]:
    elementwise: list[Callable[..., Array]] = [
        analytic.spike_normal_posterior,
        analytic.spike_normal_risk,
        analytic.oracle_lambda,
        analytic.optimal_risk,
    ]
    of_means: list[Callable[..., Array]] = [analytic.compound_risk, analytic.compound_oracle_lambda]
    return [
        *(sdtframe.Function(each, ranks={}) for each in elementwise),
        *(sdtframe.Function(each, ranks={"mu": 1}) for each in of_means),
    ]
