"""Predictors of a bounded mean."""

import sdtframe

from .bounded import hodges_lehmann, midpoint


@sdtframe.hookimpl
def sdt_predictors() -> list[sdtframe.Predictor]:
    return [sdtframe.Predictor(function, weighted=True) for function in (midpoint, hodges_lehmann)]
