"""Conditions that hold only in a sliver of the samples, against closed forms."""

import numpy as np
import pytest
from scipy import stats

import sdtframe
from sdtframe.optimise import prove

ONE_DRAW = "state theta in [-2, 2] grid 9\nsample { x ~ normal(theta, 1) }\n"
WINDOWS = [
    "abs(x - {c}) < {w}",
    "(x - {c})^2 < {w}^2",
    "x > {c} - {w} and x < {c} + {w}",
    "not (x <= {c} - {w} or x >= {c} + {w})",
    "exp(-abs(x - {c})) > exp(-{w})",
    "sqrt(abs(x - {c})) < sqrt({w})",
    "1 / abs(x - {c}) > 1 / {w}",
    "round((x - {c}) / (2 * {w})) == 0",
    "max(x - {c}, 7 * ({c} - x) - 6 * {w}) < {w}",
]


@pytest.fixture(autouse=True)
def _without_proofs(monkeypatch):
    """Quadrature must find these windows by itself."""
    monkeypatch.setattr(prove, "_AFFORDABLE_WORK", {})


def risk_and_theta(cube):
    assert (cube["method"] == "exact").all()
    return cube["risk"].values.ravel(), cube["theta"].values


def within(centre, width, sd=1.0):
    return stats.norm.cdf((centre + width) / sd) - stats.norm.cdf((centre - width) / sd)


@pytest.mark.parametrize("width", [1e-2, 1e-3, 1e-5])
@pytest.mark.parametrize("window", WINDOWS)
def test_a_rule_that_errs_only_in_a_window(cube_of, window, width):
    centre = round(np.random.default_rng(len(window)).uniform(0, 1), 4)
    condition = window.format(c=centre, w=f"{width:f}")
    risk, theta = risk_and_theta(cube_of(f"{ONE_DRAW}estimate 0\npredictor p = if {condition} then 1 else 0"))
    np.testing.assert_allclose(risk, within(centre - theta, width), rtol=1e-6, atol=1e-10)


def test_a_loss_that_forgives_only_a_near_miss(cube_of):
    cube = cube_of(f"{ONE_DRAW}estimate theta\nloss = abs(answer - outcome) > 0.003\npredictor p = x / 2")
    risk, theta = risk_and_theta(cube)
    np.testing.assert_allclose(risk, 1 - within(theta, 0.006), rtol=1e-8)


def test_an_action_that_is_best_only_in_a_window(cube_of):
    choice = "choose {\n wait: welfare 0\n act: welfare -1\n}\n"
    risk, theta = risk_and_theta(cube_of(f"{ONE_DRAW}{choice}predictor p = best(wait = abs(x), act = 0.002)"))
    np.testing.assert_allclose(risk, within(theta, 0.002), rtol=1e-6)


@pytest.mark.parametrize(
    ("sample", "gap", "sd"),
    [
        ("x ~ normal(theta, 1); z ~ normal(0, 1)", "x + 0 * z", 1),
        ("z ~ normal(0, 1); x ~ normal(theta, 1)", "x - z", np.sqrt(2)),
        ("v[2] ~ normal(theta, 1)", "v[0]", 1),
        ("v[2] ~ normal(theta, 1)", "v[1]", 1),
        ("x ~ normal(theta, 1); b ~ bernoulli(0.5)", "(2 * b - 1) * x", 1),
    ],
)
def test_a_window_in_either_of_two_draws(cube_of, sample, gap, sd):
    text = "state theta in {0, 0.4, 1}\nsample {\n" + sample.replace(";", "\n") + "\n}\nestimate 0\n"
    risk, theta = risk_and_theta(cube_of(f"{text}predictor p = if abs({gap}) < 0.002 then 1 else 0"))
    np.testing.assert_allclose(risk, within(theta, 0.002, sd), rtol=1e-5)


def test_a_low_quantile_of_the_loss(value_of):
    value = value_of(f"{ONE_DRAW}estimate theta\npredictor p = x\ncriterion quantile_loss(level = 0.002)")
    assert value == pytest.approx(stats.chi2.ppf(0.002, 1), rel=1e-4)


def test_a_plugin_that_compares_with_exceeds():
    centres = np.random.default_rng(0).uniform(-3, 3, 200)
    found = sdtframe.normal_expectation(lambda z: sdtframe.exceeds(1e-4, np.abs(z - centres)))
    np.testing.assert_allclose(found, within(centres, 1e-4), rtol=1e-6, atol=1e-10)


def test_sides_that_are_equal_but_for_rounding_are_no_window(cube_of):
    risk, _ = risk_and_theta(
        cube_of(f"{ONE_DRAW}estimate theta\npredictor p = if x / 3 * 3 > x then 9 else x")
    )
    np.testing.assert_allclose(risk, 1, rtol=1e-9)


@pytest.mark.parametrize("size", [0.05, 0.004])
def test_a_region_that_is_small_in_both_draws(value_of, size):
    text = "state t in {0}\nsample {\n x ~ normal(t, 1)\n y ~ normal(0, 1)\n}\nestimate 0\npredictor p = if %s then 1 else 0"
    square, disc = f"max(abs(x - 1.1), abs(y - 0.7)) < {size}", f"(x - 1.1)^2 + (y - 0.7)^2 < {size}^2"
    assert value_of(text % square) == pytest.approx(within(1.1, size) * within(0.7, size), rel=1e-5)
    assert value_of(text % disc) == pytest.approx(stats.ncx2.cdf(size**2, 2, 1.7), rel=1e-5)


def test_a_window_between_the_kinks_of_clip(value_of):
    text = "state t in {0}\nsample { x ~ normal(t, 1) }\nestimate 0\npredictor p = clip(1 - 1e4 * abs(x - 0.7), 0, 2)"
    assert value_of(text) == pytest.approx(stats.norm.pdf(0.7) * 2e-4 / 3, rel=1e-6)


@pytest.mark.parametrize("past", ["x > {}", "(sign(x - {}) + 1) / 2", "floor(1 + (x - {}) / 50)"])
@pytest.mark.parametrize("jump", [0.3, 1.1, 1.9])
def test_a_window_that_a_jump_closes(value_of, jump, past):
    value = value_of(
        f"""
        state m in {{0}}
        sample {{ x ~ normal(m, 1) }}
        estimate {jump} - 0.001
        loss = answer > outcome
        predictor a = x - 3 * ({past.format(jump)}) - 100 * (x > 2.5)
        criterion bayes
        """
    )
    assert value == pytest.approx(stats.norm.cdf(jump) - stats.norm.cdf(jump - 0.001), rel=1e-7)
