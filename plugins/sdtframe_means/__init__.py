"""Predictors of a mean, from samples with missing outcomes or from several samples."""

from typing import Any

import sdtframe

from .bounded import hodges_lehmann, identification_interval, midpoint, monotone_midpoint
from .pooled import pooled_mean


@sdtframe.hookimpl
def sdt_predictors() -> list[sdtframe.Predictor]:
    functions: list[Any] = [midpoint, monotone_midpoint, identification_interval, hodges_lehmann, pooled_mean]
    return [sdtframe.Predictor(function, weighted=True, affine=True) for function in functions]
