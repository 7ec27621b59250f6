"""The estimators as a model file calls them."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

import sdtframe

from . import analytic, batched, checks, many_means, theories
from .checks import Array
from .penalties import PENALTIES
from .to_theory import shrink_to_theory


def _on_batch(estimator: Callable[..., batched.Fits], x: ArrayLike, **arguments: ArrayLike | None) -> Array:
    """Constants arrive as they are, and all else with a leading axis of samples."""
    estimates = checks.numbers(x, "x")
    if estimates.ndim == 1:  # a constant, such as a column of `data`
        estimates = estimates[None]
    for name, value in arguments.items():
        if estimates.ndim > 1 and np.shape(value) == estimates.shape[:1]:  # type: ignore[arg-type]
            if 1 < len(estimates) == estimates.shape[1]:
                # A batch that fails is tried again in halves, where the two readings differ in shape.
                raise sdtframe.SdtError(f"{name} may be one number a sample, or one an estimate")
            arguments[name] = np.asarray(value)[:, None]
    return estimator(estimates, **arguments).values


def _penalised(method: str) -> Callable[..., Array]:
    def predictor(
        x: ArrayLike,
        lam: ArrayLike | None = None,
        tune: str | None = None,
        se: ArrayLike = 1.0,
        center: ArrayLike = 0.0,
    ) -> Array:
        def estimator(x: Array, lam: ArrayLike | None, se: ArrayLike, center: ArrayLike) -> batched.Fits:
            return batched.penalised(method, x, lam, tune, se, center)

        return _on_batch(estimator, x, lam=lam, se=se, center=center)

    predictor.__doc__ = getattr(many_means, method).__doc__
    return predictor


def james_stein(x: ArrayLike, se: ArrayLike = 1.0, center: ArrayLike = 0.0) -> Array:
    """The positive-part James–Stein estimator, for z = (x − center)/se."""
    return _on_batch(batched.james_stein, x, se=se, center=center)


def empirical_bayes(x: ArrayLike, se: ArrayLike = 1.0) -> Array:
    """The posterior mean under a normal prior fitted by marginal maximum likelihood."""
    return _on_batch(batched.empirical_bayes, x, se=se)


def npeb(x: ArrayLike, se: ArrayLike = 1.0, atoms: ArrayLike = batched.DEFAULT_ATOMS) -> Array:
    """The posterior mean under the nonparametric maximum-likelihood prior. `atoms` is a constant."""
    return _on_batch(lambda x, se: batched.npeb(x, se, atoms), x, se=se)


def predictors() -> list[sdtframe.Predictor]:
    on_batches = {method: _penalised(method) for method in PENALTIES}
    on_batches |= {each.__name__: each for each in (james_stein, empirical_bayes, npeb)}
    on_vectors = [
        shrink_to_theory,
        theories.shrink_to_demand,
        theories.shrink_to_ces,
        theories.shrink_to_revealed_preference,
    ]
    return [
        *(
            sdtframe.Predictor(each, name, batched=True, returns="column")
            for name, each in on_batches.items()
        ),
        *(sdtframe.Predictor(each, returns="column") for each in on_vectors),
        sdtframe.Predictor(theories.shrink_to_capm),
    ]


def functions() -> list[sdtframe.Function]:
    elementwise = [
        analytic.spike_normal_posterior,
        analytic.spike_normal_risk,
        analytic.oracle_lambda,
        analytic.optimal_risk,
    ]
    of_means = [analytic.compound_risk, analytic.compound_oracle_lambda]
    return [
        *(sdtframe.Function(each, ranks={}) for each in elementwise),
        *(sdtframe.Function(each, ranks={"mu": 1}) for each in of_means),
    ]
