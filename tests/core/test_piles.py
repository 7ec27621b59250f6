"""Draws with much of their mass within rounding of an end."""

import pytest
from scipy import special

BETA = "state b in {0.1, 2}; sample { y ~ beta(1, b) }; estimate 0; "
TWO = "state a in {0.05}; sample { x ~ beta(a, a); y ~ beta(a, a) }; choose { u: loss 0; v: loss 1 }; "


@pytest.mark.parametrize(
    ("text", "method"),
    [
        (BETA + "predictor p = logit(y)", "exact"),
        (BETA + "predictor p = (1 - y)^0.1", "simulate"),
        (BETA + "predictor p = y >= 1", "exact"),
        (BETA + "loss = (1 - answer)^0.1; predictor p = y", "exact"),
        (TWO + "predictor p = if x > y then v else u", "simulate"),
        (TWO + "predictor p = best(u = x, v = y)", "simulate"),
        ("state a in {0.003}; sample { y ~ gamma(a, 1) }; estimate 0; predictor p = log(y)", "simulate"),
    ],
)
def test_a_loss_that_tells_them_apart_is_not_trusted(verdict_of, text, method):
    assert not verdict_of(text, method=method)["trusted"].item()


@pytest.mark.parametrize(
    ("answer", "right"),
    [
        ("y", 2 / 1.1 / 2.1),
        ("y > 0.5", 0.5**0.1),
        ("sqrt(1 - y)", 2 / 3),
        ("log(y)", 1.5**2 + special.polygamma(1, 1) - special.polygamma(1, 3)),
    ],
)
def test_any_other_is_right(verdict_of, answer, right):
    verdict = verdict_of(f"{BETA}predictor p = {answer}")
    assert verdict["trusted"].item() and verdict["value"].item() == pytest.approx(right, rel=1e-7)
