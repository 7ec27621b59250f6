"""A carried posterior that comes within rounding of 1 and turns back, beside the count that it stands for."""

import numpy as np
import pytest
from scipy import stats

import sdtframe

# Of a signal y, whose chances are H and L under the two hypotheses.
SPELLINGS = [
    "f = if y then H else 1 - H; g = if y then L else 1 - L; next b = b * f / (b * f + (1 - b) * g)",
    "r = if y then H / L else (1 - H) / (1 - L); next b = b * r / (b * r + 1 - b)",
    "m = b * H + (1 - b) * L; next b = if y then b * H / m else b * (1 - H) / (1 - m)",
    "odds = b / (1 - b) * (if y then H / L else (1 - H) / (1 - L)); next b = odds / (1 + odds)",
    "next b = 1 / (1 + (1 - b) / b * (if y then L / H else (1 - L) / (1 - H)))",
    "next b = if y then H * b / (L + (H - L) * b) else b; next b = if y then b else (1 - H) * b / (1 - L + (L - H) * b)",
]
CHOICE = "choose { no: loss 0; yes: loss 1 }; predictor r = if b > 0.55 then yes else no"


@pytest.mark.parametrize("seed", range(len(SPELLINGS)))
def test_a_posterior_comes_back_from_1(seed):
    rng = np.random.default_rng(seed)
    high, low, half = rng.choice([0.9, 0.97]), rng.choice([0.02, 0.1]), rng.integers(22, 30)
    update = SPELLINGS[seed].replace("H", str(high)).replace("L", str(low))
    draw = f"y ~ bernoulli(if stage <= {half} then p else 1 - p)"
    model = sdtframe.parse(
        f"state p in {{0.9}}; stages {2 * half} {{ carry b = 0.3; {draw}; {update} }}; {CHOICE}"
    )
    ones = np.arange(2 * half + 1)
    log_odds = np.log(3 / 7) + ones * np.log(high / low) + ones[::-1] * np.log((1 - high) / (1 - low))
    chances = np.convolve(*(stats.binom.pmf(np.arange(half + 1), half, p) for p in (0.9, 0.1)))
    right = chances @ (log_odds > np.log(55 / 45))
    assert sdtframe.evaluate(model, method="exact")["risk"].item() == pytest.approx(right, rel=1e-10)
    simulated = sdtframe.evaluate(model, method="simulate")
    assert abs(simulated["risk"].item() - right) < 4 * simulated["risk_se"].item()


@pytest.mark.parametrize("below", ["b * r + 1 - b", "1 + b * (r - 1)"])
def test_so_it_does_on_continuous_data(below):
    lines = f"x ~ normal(if stage <= 30 then m else -m, 1); r = exp(2 * x); next b = b * r / ({below})"
    cube = sdtframe.evaluate(
        sdtframe.parse(f"state m in {{1}}; stages 60 {{ carry b = 0.5; {lines} }}; {CHOICE}")
    )
    right = stats.norm.sf(np.log(55 / 45) / 2 / 60**0.5)
    assert abs(cube["risk"].item() - right) < 4 * cube["risk_se"].item()


def test_a_ratio_that_is_no_probability_is_as_it_was_written():
    text = (
        "state p in {1}; stages 60 { carry b = 0.5; y ~ bernoulli(p); next b = 2 * y * b / (1 + b / 1e12) }"
    )
    size = 1 / (1e-12 + (2 - 1e-12) / 2**60)  # Beverton and Holt's growth, in closed form
    risk = sdtframe.evaluate(sdtframe.parse(f"{text}; estimate 0; predictor r = b"))["risk"].item()
    assert risk == pytest.approx(size**2, rel=1e-11)
