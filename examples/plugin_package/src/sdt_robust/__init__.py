"""Robust estimates of a centre. Every `sdt` command imports this module, so it imports nothing heavy."""

import sdtframe

from .estimators import bagged_median, trimmed_mean
from .judging import capped_squared, needs_worst_risk, worst_rmse
from .outliers import Contaminated


@sdtframe.hookimpl
def sdt_predictors() -> list[sdtframe.Predictor]:
    return [
        sdtframe.Predictor(trimmed_mean, order_invariant=True, batched=True),
        sdtframe.Predictor(bagged_median),
    ]


@sdtframe.hookimpl
def sdt_distributions() -> list[type[sdtframe.Distribution]]:
    return [Contaminated]


@sdtframe.hookimpl
def sdt_losses() -> list[sdtframe.Loss]:
    return [sdtframe.Loss(capped_squared)]


@sdtframe.hookimpl
def sdt_criteria() -> list[sdtframe.Criterion]:
    return [sdtframe.Criterion(worst_rmse, needs=needs_worst_risk, title="maximum root risk")]
