"""Penalised M-estimation, tuned by exact or approximate cross-validation. See docs/cross-validation.md."""

import sdtframe
from sdtframe_learners import audited

from .losses import SmoothLoss
from .predictors import logit_regression, penalised_predictors
from .tuning import TunedFit, Tuner

__all__ = ["SmoothLoss", "TunedFit", "Tuner", "penalised_predictors"]


@sdtframe.hookimpl
def sdt_predictors() -> list[sdtframe.Predictor]:
    logit = sdtframe.Predictor(logit_regression, features="features", batched=True, order_invariant=True)
    return [*audited(logit), *penalised_predictors("penalised")]
