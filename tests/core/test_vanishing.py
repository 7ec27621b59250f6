"""A finite risk is trusted only where no quotient can have a pole."""

import numpy as np
import pytest
from scipy import integrate, stats

ONE = "state m in {{{}}}\nsample {{ x ~ normal(m, 1) }}\nestimate m\npredictor r = {}"
STAGES = "state m in {{20}}\nstages 3 {{ carry t = 0\nx ~ normal(m, 1)\nnext t = t + {}\n}}\nestimate m\npredictor r = {}"
ROWS = "state m in {{20}}\nsample 3 {{ x ~ normal(m, 1) }}\nestimate m\npredictor r = {}"
STUDENT = "sqrt(12) * mean(x) / sd(x)"
# Each has a pole of at least the first order at or beside u = 0.
POLES = [
    "1 / (u^2 - 0.001)",
    "1 / (u^2 - 2 * u + 1)",
    "1 / (exp(u) - 1 - u)",
    "1 / max(u, -u)",
    "1 / log(1 + u^2)",
    "(1 - exp(-u^2)) / (u^2 + u^4)^2",
    "(1 - exp(-u^2)) / u^3",
    "log(1 + u^2) / u^3",
    "u / (u^2 + abs(u)^3)",
    "(u > 0) / (u + u^2)",
    "(u > 1) / u + 1 / max(u, -u)",
    "(if u > 1 or u < 0.5 then 1 / max(u, -u) else 0)",
    "max(1 - u, 0) / max(u, -u)",
    "tan(1.6 * exp(-u^2))",
]


def is_honest(verdict):
    return verdict["value"].item() == np.inf or not verdict["trusted"].item()


@pytest.mark.parametrize("seed", range(2 * len(POLES)))
def test_a_faint_or_far_pole_is_never_passed_over(verdict_of, seed):
    rng = np.random.default_rng(seed)
    pole = POLES[seed % len(POLES)].replace("u", f"(x - {rng.uniform(-2, 2):.3f})")
    assert is_honest(verdict_of(ONE.format(rng.integers(12, 22), f"x + 1e-{rng.integers(12)} * {pole}")))


@pytest.mark.parametrize("method", ["exact", "simulate"])
@pytest.mark.parametrize(("step", "answer"), [("x + 1 / x", "t / 3"), ("x", "t / 3 + 1 / t")])
def test_nor_is_one_in_stages(verdict_of, step, answer, method):
    assert is_honest(verdict_of(STAGES.format(step, answer), method=method))


@pytest.mark.parametrize("seed", range(8))
def test_the_poles_of_a_denominator_do_not_hide_its_zeros(verdict_of, seed):
    """Between two poles of a sum of reciprocals lies a zero, wherever the rows are centred."""
    rng = np.random.default_rng(seed)
    shift, rows = rng.uniform(-2, 2), rng.choice([2, 5, 200])
    answer = [
        "1 / mean(1 / U)",
        "mean(2 / (1 / U + 1 / y))",
        "sum(y / U) / sum(1 / U)",
        "1 / (1 + mean(U^-3))",
    ]
    text = f"state m in {{{rng.integers(10, 99)}}}\nsample {rows} {{ x ~ normal(m, 1); y ~ normal(9, 1) }}\nestimate m"
    text += "\npredictor r = " + answer[seed % 4].replace("U", f"(x - {shift})")
    assert verdict_of(text, method="simulate")["value"].item() == np.inf


@pytest.mark.parametrize("step", ["1 / x", "x^3", "tanh(x)"])
def test_a_simulated_total_of_signed_terms_may_be_zero(verdict_of, step):
    assert is_honest(verdict_of(STAGES.format(step, "3 / t"), method="simulate"))


@pytest.mark.parametrize("divisor", ["mean(y)", "median(y)", "mean(1 / y)"])
def test_so_may_a_draw_that_follows_another(verdict_of, divisor):
    text = "state m in {40}\nsample 9 { x ~ normal(m, 1); y ~ normal(x, 1) }\nestimate m\npredictor r = 1 / "
    assert is_honest(verdict_of(text + divisor, method="simulate"))


@pytest.mark.parametrize("answer", ["1 / median(1 / x)", "clip(1 / mean(1 / x), 0, 40)"])
def test_poles_of_a_denominator_are_harmless_by_themselves(verdict_of, answer):
    verdict = verdict_of(ROWS.format(answer), method="simulate")
    assert verdict["trusted"].item() and 0.3 < verdict["value"].item() < 0.5  # a mean has 1/3, a median 0.449


@pytest.mark.parametrize(
    "text",
    [
        STAGES.format("x + (abs(t) > 1) / x", "t / 3"),
        STAGES.format("x", "0") + " + (stage > 1) / t",
        ROWS.format("(max(abs(x)) > 1) * mean(1 / x) + 1 / (1 + mean(1 / x)^2)"),
    ],
)
def test_other_rows_and_stages_are_no_guard(verdict_of, text):
    assert is_honest(verdict_of(text))


@pytest.mark.parametrize("method", ["auto", "simulate"])
@pytest.mark.parametrize(
    "text",
    [
        STAGES.format("(abs(x) > 1) * (x - 1 / x)", "t / 3"),
        ROWS.format("mean(if abs(x) > 1 then x - 1 / x else 0)"),
        ROWS.format("mean(x * max(x^2 - 1, 0) / x^2)"),
    ],
)
def test_a_guard_holds_in_each_row_and_stage(verdict_of, text, method):
    mean, square = (stats.norm(20).expect(lambda x, k=k: (garrote(x) - 20) ** k, lb=8, ub=32) for k in (1, 2))
    verdict = verdict_of(text, method=method)
    error = 5 * verdict["se"].item() + 1e-7
    assert verdict["trusted"].item()
    assert verdict["value"].item() == pytest.approx((square - mean**2) / 3 + mean**2, abs=error)


@pytest.mark.parametrize("method", ["exact", "simulate"])
@pytest.mark.parametrize(
    "large", [f"abs({STUDENT}) > 2", f"({STUDENT})^2 > 4", "abs(mean(x)) > 2 * sd(x) / sqrt(12)"]
)
def test_a_pretest_keeps_a_denominator_from_zero(verdict_of, large, method):
    def losses(mean):
        passes = stats.chi2.cdf(11 * 12 * mean**2 / 4, 11)
        return (passes * (1 / mean - 1) ** 2 + 1 - passes) * stats.norm.pdf(mean, 1, 12**-0.5)

    text = "state m in {1}\nsample 12 { x ~ normal(m, 1) }\nestimate 1 / m\npredictor r = "
    verdict = verdict_of(text + f"if {large} then 1 / mean(x) else 0", method=method)
    assert verdict["trusted"].item()
    right = integrate.quad(losses, -3, 4, points=[0])[0]
    assert verdict["value"].item() == pytest.approx(right, abs=5 * verdict["se"].item() + 1e-7)


def test_a_long_total_of_positive_draws_stays_positive(verdict_of):
    text = "state m in {1}\nstages 70 { carry t = 0\nx ~ exponential(m)\nnext t = t + x }\nestimate m\npredictor r = 69 / t"
    verdict = verdict_of(text, method="simulate")
    assert verdict["trusted"].item()
    assert verdict["value"].item() == pytest.approx(1 / 68, abs=5 * verdict["se"].item())


def garrote(x):
    return (x - 1 / x) * (abs(x) > 1)


@pytest.mark.parametrize(
    ("answer", "rule"),
    [
        ("if x > 1 or x < -1 then x - 1 / x else 0", garrote),
        ("if -1 < x < 1 then 0 else x - 1 / x", garrote),
        ("(abs(x) > 1) * (x - 1 / x)", garrote),
        ("((x > 1) + (x < -1)) * (x - 1 / x)", garrote),
        ("x * max(x^2 - 1, 0) / x^2", garrote),
        ("x / abs(x) * max(abs(x) - 1, 0)", lambda x: x - np.clip(x, -1, 1)),
        ("x / sqrt(x^2)", np.sign),
        ("x^3 / (x^2 + x^4)", lambda x: x / (1 + x**2)),
        ("x / ((x - 0.5)^2 + 0.75)", lambda x: x / (x**2 - x + 1)),
        ("clip(sin(x) / x, -1, 1)", lambda x: np.sin(x) / x),
    ],
)
def test_harmless_quotients_are_trusted(verdict_of, answer, rule):
    right = integrate.quad(
        lambda x: (rule(x) - 0.7) ** 2 * stats.norm.pdf(x, 0.7), -12, 12, points=[-1, 0, 1]
    )
    verdict = verdict_of(ONE.format(0.7, answer))
    assert verdict["trusted"].item() and verdict["value"].item() == pytest.approx(right[0], rel=1e-6)


@pytest.mark.parametrize(
    ("sample", "answer", "right"),
    [
        ("8 { x ~ uniform(0, m) }", "1 / max(x)", 8 / 6 - 2 * 8 / 7 + 1),
        ("{ x ~ beta(2, 5 * m) }", "x / (1 - x)", 6 / 12 - 2 * 2 / 4 + 1),
    ],
)
def test_a_pole_at_the_end_of_a_thin_tail_is_trusted(verdict_of, sample, answer, right):
    verdict = verdict_of(f"state m in {{1}}\nsample {sample}\nestimate m\npredictor r = {answer}")
    assert verdict["trusted"].item() and verdict["value"].item() == pytest.approx(right, rel=1e-6)


def test_counts_that_an_argmax_steers_are_no_pole(verdict_of):
    verdict = verdict_of("""
        state p in [0, 1]; state q in [0, 1]
        stages 2 {
          carry s[2] = 1; carry f[2] = 1; t[2] ~ beta(s, f); a = argmax(t); y ~ bernoulli([p, q][a])
          next s = s + y * [1 - a, a]; next f = f + (1 - y) * [1 - a, a]
        }
        estimate p; predictor r = s[0] / (s[0] + f[0])
    """)
    assert verdict["trusted"].item() and verdict["evidence"].item() == "proved"
