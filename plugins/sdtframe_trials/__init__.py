"""Rules for choosing a treatment after a trial."""

import sdtframe

from .hypothesis_tests import t_test


@sdtframe.hookimpl
def sdt_predictors() -> list[sdtframe.Predictor]:
    return [sdtframe.Predictor(t_test, weighted=True)]
