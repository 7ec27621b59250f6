"""Designs that range over an interval, and the search that chooses them."""

import math

import pytest
from scipy import stats

import sdtframe
from sdtframe.optimise.constrained import Trial, lowest_within

ONE_LOOK = """
    design c in [0, 4]; design n in {1, 4}
    state mu in {0, 1}
    stages 1 { carry z = 0; x ~ normal(mu * sqrt(n), 1); next z = x }
    choose { accept: loss mu; reject: loss 0 }
    predictor test = if z > c * sqrt(n) then reject else accept
    report rejected = answer[1]
    subject to rejected <= 0.05 where mu == 0
"""


@pytest.mark.parametrize(
    "value, margin, best",
    [
        (lambda x: (x - 0.3) ** 2 + 1, lambda x: -1, 0.3),
        (lambda x: x + 1, lambda x: 0.4 - x, 0.4),
        (
            lambda x: 2 - x,
            lambda x: abs(x - 0.611) - 0.002,
            0.613,
        ),  # no point of the first sample is eligible
        (lambda x: x + 1, lambda x: 1 if x < 0.77 else -1, 0.77),
        (lambda x: x + 1, lambda x: math.inf if x < 0.2 else -1, 0.2),
        (lambda x: x + 1, lambda x: 1 + abs(x - 0.52), 0.52),  # none is eligible at all
    ],
)
def test_the_search_keeps_to_the_margin(value, margin, best):
    found = lowest_within(lambda x: Trial(value(x), margin(x), x), 0, 1, 1e-10)
    assert found.result == pytest.approx(best, abs=1e-5)


def test_a_value_is_chosen_for_each_of_the_other_designs():
    verdict = sdtframe.reduce(sdtframe.evaluate(sdtframe.parse(ONE_LOOK), workers=1))
    z = stats.norm.isf(0.05)
    assert verdict["c"].values == pytest.approx([z / 2, z], rel=1e-8)
    values = verdict["value"].transpose("predictor", "c", "n").values.ravel()
    expected = [math.nan, stats.norm.cdf(z - 2), stats.norm.cdf(z - 1), math.nan]
    assert values == pytest.approx(expected, rel=1e-7, nan_ok=True)


def test_what_does_not_choose_a_design_asks_for_its_value():
    with pytest.raises(sdtframe.SdtError, match="--set c=VALUE"):
        sdtframe.size(sdtframe.parse(ONE_LOOK), "n", 0.1)
    assert sdtframe.parse(ONE_LOOK, {"c": 2}).designs == {"c": [2], "n": [1, 4]}
