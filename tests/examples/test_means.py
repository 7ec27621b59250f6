import numpy as np
import pytest

import sdtframe
from sdtframe_means import identification_interval, midpoint, monotone_midpoint, pooled_mean

Y = sdtframe.Column(np.array([2.0, 5, 0, 0, 0]), np.array([1.0, 1, 0, 0, 0]))
NOTHING = sdtframe.Column(np.zeros(3), np.zeros(3))


@pytest.mark.parametrize("response, rate", [(None, 0.4), (0.9, 0.9)])
def test_midpoints_halve_their_intervals(response, rate):
    low, high = (rate * 3.5 + (1 - rate) * bound for bound in (-1, 9))
    assert identification_interval(Y, [-1, 9], response) == pytest.approx([low, high])
    assert midpoint(Y, [-1, 9], response) == pytest.approx((low + high) / 2)
    assert monotone_midpoint(Y, "lower", [-1, 9], response) == pytest.approx((low + 3.5) / 2)
    assert monotone_midpoint(Y, "higher", [-1, 9], response) == pytest.approx((3.5 + high) / 2)
    assert identification_interval(NOTHING, [-1, 9], response).tolist() == [-1, 9]
    assert midpoint(NOTHING, [-1, 9], response) == monotone_midpoint(NOTHING, "lower", [-1, 9], response) == 4


def test_pooled_mean_weighs_rows():
    assert pooled_mean(Y, sdtframe.Column(np.array([10.0])), NOTHING, weights=[1, 3, 5]) == pytest.approx(
        37 / 5
    )


@pytest.mark.parametrize(
    "call, message",
    [
        ("midpoint(y, response = 80)", "from 0 to 1"),
        ('monotone_midpoint(y, "low")', '"lower" or "higher"'),
        ("pooled_mean(y, y, weights = [1, 2, 3])", "2 fixed numbers"),
        ("pooled_mean(y, weights = 0)", "fails on a sample"),
        ("dunnett(y)", "at least one other arm"),
    ],
)
def test_mistakes(call, message):
    with pytest.raises(sdtframe.SdtError, match=message):
        sdtframe.evaluate(
            sdtframe.parse(f"sample 3 {{ y ~ bernoulli(0.5) }}\nestimate 0\npredictor r = {call}")
        )
