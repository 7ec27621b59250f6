"""Rules for choosing a treatment after a trial."""

from typing import Any

import sdtframe

from .exact_tests import fisher_test
from .hypothesis_tests import t_test, z_test
from .many_arms import dunnett


@sdtframe.hookimpl
def sdt_predictors() -> list[sdtframe.Predictor]:
    tests: list[Any] = [t_test, z_test, dunnett, fisher_test]
    return [sdtframe.Predictor(test, weighted=True) for test in tests]
