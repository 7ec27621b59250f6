"""Risks that are infinite because something is divided by 0, and their finite neighbours."""

from pathlib import Path

import numpy as np
import pytest
from scipy import integrate, stats

import sdtframe

TRAPS = Path(__file__).parent / "traps"
ONE_DRAW = "state m in {2}\nsample { x ~ normal(m, 1) }\nestimate 1 / m\ncriterion bayes\n"
WEIGHTED = "state p in [0, 1]\nsample 10 { y ~ bernoulli(p) }\nestimate p\npredictor a = (sum(y) + 1) / 12\n"


@pytest.mark.parametrize(
    ("name", "method"),
    [
        ("pole_inverse", "auto"),
        ("pole_simulated", "auto"),
        ("pole_simulated", "simulate"),
        ("pole_bayes_five", "auto"),
    ],
)
def test_models(name, method):
    verdict = sdtframe.reduce(
        sdtframe.evaluate(sdtframe.load(TRAPS / f"{name}.sdt"), method=method, workers=1)
    )
    assert (verdict["value"].item(), verdict["trusted"].item()) == (np.inf, True)
    assert "is infinite" in sdtframe.format_verdicts([verdict])


@pytest.mark.parametrize(
    "rest",
    [
        "predictor a = max(1 / x, 0)",
        "predictor a = (x - 400)^-2",
        "predictor a = tan(x / 40)",
        "predictor a = 1 / sqrt(abs(x - 30))",
        "predictor a = exp(1 / (x + 20))",
        "predictor a = 1 / (x + 20)\nloss = exp(answer - outcome) - (answer - outcome) - 1",
        "predictor a = exp(x / 10) / (2 * abs(x + 30))\nloss absolute",
        "predictor a = x + 40\nloss = abs(answer - outcome) / abs(answer)",
    ],
)
def test_infinite(value_of, rest):
    assert value_of(ONE_DRAW + rest) == np.inf


@pytest.mark.parametrize(
    ("rest", "loss"),
    [
        ("predictor a = clip(1 / x, -5, 5)", lambda x: (np.clip(1 / x, -5, 5) - 0.5) ** 2),
        ("predictor a = min(max(1 / x, -5), 5)", lambda x: (np.clip(1 / x, -5, 5) - 0.5) ** 2),
        ("predictor a = if abs(x) > 0.2 then 1 / x else 0", lambda x: ((abs(x) > 0.2) / x - 0.5) ** 2),
        ("predictor a = exp(-1 / x^2)", lambda x: (np.exp(-1 / x**2) - 0.5) ** 2),
        ("predictor a = clip(tan(x / 40), -1, 1)", lambda x: (np.tan(x / 40) - 0.5) ** 2),
        ("predictor a = sin(x) / x", lambda x: (np.sin(x) / x - 0.5) ** 2),
        ("predictor a = (x^2 - 1) / (x - 1)", lambda x: (x + 0.5) ** 2),
        ("predictor a = 1 / x\nloss = min(abs(answer - outcome), 3)", lambda x: min(abs(1 / x - 0.5), 3)),
    ],
)
def test_finite(value_of, rest, loss):
    right = integrate.quad(
        lambda x: loss(x) * stats.norm.pdf(x, 2), -9, 13, points=[-0.4, -0.2, 0, 0.2, 2 / 7, 2]
    )[0]
    assert value_of(ONE_DRAW + rest) == pytest.approx(right, rel=1e-7)


@pytest.mark.parametrize("law", ["exponential(1)", "uniform(0, 1)", "gamma(2, 1)"])
def test_a_denominator_that_only_approaches_zero_is_no_pole(law):
    model = sdtframe.parse(f"sample 3 {{ t ~ {law} }}; estimate 1; predictor inverse = 1 / mean(t)")
    assert np.isfinite(sdtframe.evaluate(model)["risk"].item())


def test_only_the_states_that_reach_the_pole_are_infinite(cube_of):
    cube = cube_of(
        "state m in {-2, -0.5, 1}\nsample { x ~ uniform(m, m + 1) }\nestimate 0\npredictor a = 1 / x"
    )
    assert cube["risk"].values.ravel() == pytest.approx([0.5, np.inf, 0.5])


def test_a_just_identified_instrument_has_no_moments(verdict_of):
    verdict = verdict_of(
        """
        state b in {1}
        sample 200 { z ~ normal(0, 1); hidden u ~ normal(0, 1); x = z + u; y = b * x + u }
        estimate b
        predictor instrumented = sum(z * y) / sum(z * x)
        predictor least_squares = sum(x * y) / sum(x * x)
        """,
        draws=200,
    )
    assert verdict["value"].values == pytest.approx([np.inf, 0.25], rel=0.05)


def test_a_quantile_of_a_ratio_is_finite(value_of):
    value = value_of(
        "state m in {0}\nsample { x ~ normal(m, 1) }\nestimate 0\npredictor a = 1 / x\ncriterion quantile_loss(level = 0.5)"
    )
    assert value == pytest.approx(1 / stats.chi2.median(1), rel=1e-6)


def test_an_integral_that_does_not_converge_is_not_trusted(verdict_of):
    verdict = verdict_of(f"criterion minimax\n{ONE_DRAW}predictor a = sin(1 / x^2)", method="exact")
    assert (verdict["method"].item(), verdict["trusted"].item()) == ("exact", False)


def test_a_weight_with_a_pole(value_of):
    text = f"{WEIGHTED}loss squared(weight = 1 / p)\n"
    assert value_of(text + "criterion minimax") == value_of(text + "criterion bayes") == np.inf
    right = integrate.quad(lambda p: (10 * p * (1 - p) + (1 - 2 * p) ** 2) / 144 * 6 * (1 - p), 0, 1)[0]
    assert value_of(text + "prior p ~ beta(2, 2)\ncriterion bayes") == pytest.approx(right, rel=1e-7)


def test_a_pole_on_the_face_of_a_simplex(value_of):
    text = "state w[3] in simplex()\nestimate w\nloss squared(weight = 1 / w)\npredictor a = [0.2, 0.3, 0.5]\ncriterion bayes"
    assert value_of(text) == np.inf


@pytest.mark.parametrize(
    ("size", "answer", "infinite"),
    [
        (2, "(1 - 1 / sum(x^2)) * x", True),
        (2, "x / norm(x)^2", True),
        (3, "x / var(x)", True),
        (2, "max(0, 1 - 1 / sum(x^2)) * x", False),
        (2, "x / norm(x)", False),
        (3, "(1 - 1 / sum(x^2)) * x", False),
        (2, "x / sum(x^2 + 1e-9)", False),
    ],
)
def test_a_sum_of_squares_that_reaches_zero(value_of, size, answer, infinite):
    text = f"state m in {{9}}\nsample {{ x[{size}] ~ normal(m, 1) }}\nestimate repeat(m, {size})\n"
    assert (value_of(f"{text}predictor a = {answer}", method="simulate", draws=100) == np.inf) == infinite


@pytest.mark.parametrize(
    ("rest", "right"),
    [
        ("estimate p\nloss squared(weight = 1 / p)", 0.1),
        ("estimate p\nloss squared(weight = 1 / p^2)", np.inf),
        ("state q in [-1.1, 2]\nestimate p / q", np.inf),
        ("estimate log(p)\nloss absolute", np.inf),
        ("estimate normal_quantile(p / 2)\nloss absolute", np.inf),
        ("estimate p\nloss = abs(log((answer + 1) / outcome))", np.inf),
        ("estimate max(log(p), -30)\nloss absolute", 30),
        ("estimate p * log(p)\nloss absolute", 1),
    ],
)
def test_a_pole_among_the_states(value_of, rest, right):
    text = "state p in [0, 1]\nrequire p > 0\nsample 10 { y ~ bernoulli(p) }\npredictor a = mean(y)\n"
    assert value_of(text + rest) == pytest.approx(right, rel=1e-6)


def walk(lines="", count=4, draw="normal(m, 1)"):
    stages = f"stages {count} {{ carry t = 0; x ~ {draw}; next t = t + x; {lines} }}"
    return f"state m in {{4}}; {stages}; estimate 1 / m; predictor a = "


@pytest.mark.parametrize(
    "text",
    [
        walk() + "stage / t",
        walk("stop when abs(t) > 9", count=30) + "stage / t",
        walk(draw="exponential(m)") + "1 / (t - 3)",
        walk("carry v[2] = 0; e[2] ~ normal(m, 1); next v = v + e") + "t / (v[0] - v[1])",
        walk("carry u = 0; y ~ bernoulli(0.5); next u = u + y * x") + "1 / (u + 30)",
    ],
)
def test_a_total_of_stages_that_can_be_zero(value_of, text):
    assert value_of(text) == np.inf


@pytest.mark.parametrize(
    "text",
    [
        walk() + "max(min(stage / t, 5), -5)",
        walk() + "sin(t) / t",
        walk() + "t / stage",
        walk(draw="uniform(1, m)") + "stage / t",
        # Each denominator takes both signs, but jumps over 0.
        walk("stop when abs(t) > 1; next t = t + (if t > 0 then 1 else -1)") + "1 / t",
        walk("stop when abs(t) > 1") + "if abs(t) > 1 then 1 / t else 0",
    ],
)
def test_a_total_of_stages_that_is_kept_from_zero(cube_of, text):
    assert cube_of(text, method="simulate", draws=200)["risk"].item() < 30
