"""Predictors of a mean and intervals for one, from samples with missing outcomes or from several samples."""

from typing import Any

import sdtframe

from .bounded import hodges_lehmann, identification_interval, midpoint, monotone_midpoint
from .intervals import check_level, clopper_pearson, imbens_manski, imbens_manski_critical, wilson
from .pooled import pooled_mean


@sdtframe.hookimpl
def sdt_predictors() -> list[sdtframe.Predictor]:
    functions: list[Any] = [midpoint, monotone_midpoint, identification_interval, hodges_lehmann, pooled_mean]
    intervals: list[Any] = [wilson, clopper_pearson, imbens_manski]
    return [
        *(sdtframe.Predictor(function, weighted=True, affine=True) for function in functions),
        *(sdtframe.Predictor(function, weighted=True, check=check_level) for function in intervals),
    ]


@sdtframe.hookimpl
def sdt_functions() -> list[sdtframe.Function]:
    return [sdtframe.Function(imbens_manski_critical, ranks={})]
