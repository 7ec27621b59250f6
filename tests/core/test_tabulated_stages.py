"""Stages that carry a continuous number which is not normal, against closed forms."""

import math

import numpy as np
import pytest
from scipy import special, stats

import sdtframe

STAGES, SQUARE = "loss absolute; predictor n = stage", "predictor n = t"

# The stages, what is averaged, and its mean as a function of the state.
CASES = {
    "uniform renewals": (
        "40 { carry t = 0; x ~ uniform(0, 1 / a); next t = t + x; stop when t > 0.5 }",
        STAGES,
        lambda a: math.exp(a / 2),
    ),
    "the overshoot of a Poisson process": (
        "20 { carry t = 0; x ~ exponential(a); next t = t + x; stop when t > 0.5 }",
        SQUARE,
        lambda a: 0.25 + 1 / a + 2 / a**2,
    ),
    "a loss with a pole where the density vanishes": (
        "4 { carry t = 0; x ~ exponential(a); next t = t + x }",
        "predictor n = 1 / t",
        lambda a: a**2 / 6,
    ),
    "censored lifetimes": (
        "3 { carry t = 0; carry d = 0; x ~ exponential(a); next t = t + min(x, 2); next d = d + (x < 2) }",
        "loss absolute; predictor n = t * (d == 3)",
        lambda a: 3 * stats.gamma.cdf(2 * a, 2) / a * (1 - math.exp(-2 * a)) ** 2,
    ),
    "a draw that stops the stages before it is added": (
        "3 { carry t = 0; x ~ exponential(a); stop when x > 1; next t = t + x }",
        "loss absolute; predictor n = t",
        lambda a: stats.gamma.cdf(a, 2) / a * sum((1 - math.exp(-a)) ** k for k in range(3)),
    ),
    "a sum that is written twice": (
        "2 { carry t = 0; x ~ normal(0, a); next t = if t + x - 0 > 0 then x + t else 0 }",
        "predictor n = t > 0",
        lambda a: 5 / 8,
    ),
    "a least value that starts at infinity": (
        "3 { carry t = inf; x ~ exponential(a); next t = min(t, x) }",
        SQUARE,
        lambda a: 2 / (3 * a) ** 2,
    ),
    "a sum of squares": (
        "4 { carry t = 0; x ~ normal(0, a); next t = t + x^2; stop when t > 4 }",
        STAGES,
        lambda a: 1 + stats.chi2.cdf(4 / a**2, [1, 2, 3]).sum(),
    ),
    "a sum of squares by groups": (
        "2 { carry t = 0; x[2] ~ normal(0, a); next t = t + sum(x^2) }",
        "predictor n = t > 3",
        lambda a: stats.chi2.sf(3 / a**2, 4),
    ),
    "two terms in one draw": (
        "2 { carry t = 0; x ~ uniform(0, a); next t = x + t - x^2 }",
        SQUARE,
        lambda a: 2 * (a**2 / 3 - a**3 / 2 + a**4 / 5) + 2 * (a / 2 - a**2 / 3) ** 2,
    ),
    "a record": ("6 { carry t = 0; x ~ uniform(0, a); next t = max(t, x) }", SQUARE, lambda a: 0.75 * a**2),
    "a product": (
        "3 { carry t = 1; x ~ uniform(0, 1); next t = t * x^(1 / a); stop when t < exp(-2) }",
        STAGES,
        lambda a: 1 + stats.poisson.sf([0, 1], 2 * a).sum(),
    ),
    "an autoregression": (
        "6 { carry t = 0; x ~ uniform(-1, 1); next t = (a - 1) * t + x }",
        SQUARE,
        lambda a: sum((a - 1) ** (2 * k) for k in range(6)) / 3,
    ),
    "a comparison that is undefined where nothing falls": (
        "3 { carry t = 0; x ~ exponential(a); next t = t + x; stop when log(t) > 0 }",
        STAGES,
        lambda a: 1 + stats.poisson.sf([0, 1], a).sum(),
    ),
    "a comparison that changes again beyond all the mass": (
        "2 { carry t = 0; x ~ normal(a, 0.05); next t = t + x }",
        "predictor n = t * t > 1.1",
        lambda a: stats.norm.sf(1.1**0.5, 2 * a, 0.05 * 2**0.5),
    ),
    "a window far narrower than a step of the scan": (
        "2 { carry t = 0; x ~ normal(0, a); next t = t + x }",
        "predictor n = (exp(t) - 2)^2 < 1e-10",
        lambda a: np.diff(stats.norm.cdf(np.log([2 - 1e-5, 2 + 1e-5]), 0, a * 2**0.5))[0],
    ),
    "a total that may stay at its start": (
        "3 { carry t = 0; y ~ bernoulli(0.4); x ~ normal(0, a); next t = t + y * x }",
        "predictor n = t + (t >= 0)",
        lambda a: (
            1.2 * a**2
            + (1 + 0.6**3) / 2
            + a * (2 / math.pi) ** 0.5 * stats.binom.pmf([1, 2, 3], 3, 0.4) @ np.sqrt([1, 2, 3])
        ),
    ),
    "a record that may not be broken": (
        "3 { carry t = 0.25; x ~ uniform(0, a); next t = max(t, x) }",
        "predictor n = t + (t == 0.25)",
        lambda a: 1.25**2 * (0.25 / a) ** 3 + 0.6 * (a**5 - 0.25**5) / a**3,
    ),
    "Bayes's rule": (
        "3 { carry t = 0.2; x ~ lognormal(0.3, a); next t = t * x / (t * x + 1 - t) }",
        "predictor n = t > 0.5",
        lambda a: stats.norm.sf(math.log(4), 0.9, a * 3**0.5),
    ),
    "an ARCH process": (
        "4 { carry t = 0; x ~ normal(0, sqrt(a + 0.5 * t^2)); next t = x }",
        SQUARE,
        lambda a: 1.875 * a,
    ),
    "a spread that a comparison picks": (
        "2 { carry t = 0; x ~ normal(0, if t > 0.3 then 3 else a); next t = t + x }",
        SQUARE,
        lambda a: 2 * a**2 + (9 - a**2) * stats.norm.sf(0.3 / a),
    ),
    "a trial whose chance is the last total": (
        "2 { carry t = 1; y ~ bernoulli(exp(-t^2)); x ~ normal(0, a); next t = x; carry k = 0; next k = k + y }",
        "predictor n = k",
        lambda a: math.exp(-1) + (1 + 2 * math.exp(-1)) / (1 + 2 * a**2) ** 0.5,
    ),
    "a trial whose chance is the new total": (
        "3 { carry t = 0; x ~ exponential(a); next t = t + x; y ~ bernoulli(exp(-t)); stop when y == 0 }",
        STAGES,
        lambda a: 1 + a / (a + 1) + a / (a + 2) * a / (a + 1),
    ),
    "lifetimes that are all censored": (
        "3 { carry t = 0; x ~ exponential(a); next t = t + min(x, 0.1) }",
        "predictor n = t >= 0.3",
        lambda a: math.exp(-0.3 * a),
    ),
    "censored lifetimes by groups": (
        "2 { carry t = 0; x[2] ~ exponential(a); next t = t + sum(clip(x, 0, 1)) }",
        SQUARE,
        lambda a: 8 * stats.gamma.cdf(a, 2) / a**2 + 12 * (math.expm1(-a) / a) ** 2,
    ),
    "the square of a capped draw": (
        "2 { carry t = 0; x ~ uniform(0, 2 * a); next t = t + min(x, 1)^2 }",
        "loss absolute; predictor n = t",
        lambda a: 2 - 2 / (3 * a),
    ),
    "claims above a franchise": (
        "2 { carry t = 0; x ~ exponential(a); next t = t + x * (x > 1) }",
        "predictor n = t > 1.5",
        lambda a: math.exp(-2 * a) + 2 * -math.expm1(-a) * math.exp(-1.5 * a),
    ),
    "a rate that follows the last wait": (
        "2 { carry t = 1; x ~ exponential(a / t); next t = x }",
        "predictor n = t > 3",
        lambda a: 2 * a * 3**0.5 * special.k1(2 * a * 3**0.5),
    ),
    "a range that follows the last draw, whose density vanishes at its ends": (
        "3 { carry t = 0; x ~ uniform(t, t + a); next t = x }",
        "predictor n = t > 1.02",
        lambda a: stats.irwinhall.sf(1.02 / a, 3),
    ),
    "a weight that follows the total, and changes sign": (
        "2 { carry t = 0; x ~ uniform(0, a); next t = t + x * (1 - t) }",
        SQUARE,
        lambda a: 1 - 2 * (1 - a / 2) ** 2 + (1 - a + a**2 / 3) ** 2,
    ),
    "heavy tails and a scanned comparison": (
        "2 { carry t = 0; x ~ student_t(1); next t = t + a * x }",
        "predictor n = t * t > 3",
        lambda a: 2 * stats.cauchy.sf(3**0.5 / 2 / a),
    ),
    "draws whose mass lies within rounding of their end": (
        "2 { carry t = 0; x ~ beta(a, 0.1); next t = t + x }",
        SQUARE,
        lambda a: 2 * stats.beta.var(a, 0.1) + 4 * stats.beta.mean(a, 0.1) ** 2,
    ),
    "a huge starting value that may be kept": (
        "2 { carry t = 1e30; x ~ normal(a, 1); next t = if x > 0 then x else t }",
        "predictor n = t > 100",
        lambda a: stats.norm.sf(a) ** 2,
    ),
}


@pytest.mark.parametrize("stages, rule, mean", CASES.values(), ids=CASES)
def test_closed_forms(stages, rule, mean, cube_of):
    cube = cube_of(f"state a in {{0.5, 2}}; stages {stages}; estimate 0; {rule}", method="exact")
    np.testing.assert_allclose(cube["risk"].values.ravel(), list(map(mean, cube["a"].values)), rtol=1e-8)


def test_noise_that_rounding_swallows_is_not_trusted_or_is_refused(verdict_of):
    text = "state a in {0}; stages 2 { carry t = 1e18; x ~ normal(a, 1); next t = t + STEP }; estimate 0"
    text += "; predictor n = t - 1e18"
    assert not verdict_of(text.replace("STEP", "clip(x, -1, 1)"), method="exact")["trusted"].item()
    with pytest.raises(sdtframe.SdtError, match="noise of a stage is too small"):
        verdict_of(text.replace("STEP", "x"), method="exact")


def test_a_far_tail_keeps_its_digits_and_is_not_called_proved(verdict_of):
    text = "state a in {1.5}; stages 4 { carry t = 0; x ~ exponential(a); next t = t + x }; estimate 0"
    verdict = verdict_of(text + "; predictor n = t > 20")
    assert verdict["value"].item() == pytest.approx(stats.gamma.sf(30, 4), rel=1e-6, abs=0)
    assert verdict["evidence"].item() == "found"


@pytest.mark.parametrize(
    "draw, answer",
    [("exponential(a)", "1 / t"), ("student_t(2)", "t"), ("exponential(a)", "1 / sqrt(abs(t - 1))")],
)
def test_an_infinite_risk_is_not_trusted(draw, answer, verdict_of):
    text = f"state a in {{1}}; stages 2 {{ carry t = 0; x ~ {draw}; next t = t + x; stop when t > 1 }}; estimate 0"
    verdict = verdict_of(f"{text}; predictor n = {answer}")
    assert verdict["value"].item() == math.inf or not verdict["trusted"].item()


@pytest.mark.parametrize("value", ["t + sin(x * t)", "t + min(x, a)", "t + floor(x)", "t + x^2 * (x > t)"])
def test_what_cannot_be_tabulated_is_simulated(value, cube_of):
    text = f"state a in {{1}}; stages 3 {{ carry t = 1; x ~ exponential(a); next t = {value} }}; estimate 0"
    with pytest.raises(sdtframe.SdtError, match="cannot be evaluated exactly"):
        cube_of(text + "; predictor n = t", method="exact")


def test_a_stop_that_is_undefined_where_the_total_can_fall_is_an_error(cube_of):
    stages = "stages 2 { carry t = 0; x ~ exponential(a); next t = t + x; stop when log(t - 1) > 1 }"
    with pytest.raises(sdtframe.SdtError, match="whether to stop is undefined"):
        cube_of(f"state a in {{1}}; {stages}; estimate 0; predictor n = stage")


@pytest.mark.parametrize(
    "start, sd, evidence", [(1e5, 1, "proved"), (0, 1e-13, "proved"), (1e13, 1, None), (1, 1e-13, None)]
)
def test_rounding_of_the_total_counts_in_its_error(start, sd, evidence, verdict_of):
    stages = f"stages 3 {{ carry t = {start}; x ~ normal(a, {sd}); next t = t + x }}"
    verdict = verdict_of(f"state a in {{0}}; {stages}; estimate 0; predictor n = t - {start} > 3 * {sd}")
    assert verdict["value"].item() == pytest.approx(stats.norm.sf(3**0.5), rel=1e-9 if evidence else 0.05)
    assert verdict["evidence"].item() == (evidence or "found")
    assert verdict["trusted"].item() == bool(evidence)


def test_a_threshold_on_a_wide_unknown_does_not_move_the_size(value_of):
    text = """state mu in [0, 2e6]; stages 1 { carry t = 0; x ~ normal(mu, 0.01); next t = t + x }
        choose { keep: loss 0; reject: loss mu <= 1e6 }; criterion minimax
        predictor test = if t > 1e6 + 0.02 then reject else keep"""
    assert value_of(text) == pytest.approx(stats.norm.sf(2), rel=2e-6)


def test_the_elements_of_a_function_of_one_draw_are_not_taken_as_independent(cube_of):
    text = "state a in {0}; stages 2 { carry t = 0; x ~ normal(a, 1); next t = t + concat([x], [x])[1] }"
    cube = cube_of(text + "; estimate 0; predictor n = t")
    assert cube["risk"].item() == pytest.approx(2, abs=4 * cube["risk_se"].item() + 1e-8)
