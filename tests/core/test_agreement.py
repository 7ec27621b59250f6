"""The comparison by which a checkpoint's result is checked against a fresh one."""

import numpy as np

from sdtframe.plugin.repeatable import agree


def test_results_with_many_frozensets_are_compared():
    def result(value):
        return [{"unknowns": frozenset({k}), "regret": np.array([value])} for k in range(200)]

    assert agree(result(1.0), result(1.0))
    assert not agree(result(1.0), result(1.1))
