"""Models whose risk has a closed form or a short sum are exact by default."""

from pathlib import Path

import numpy as np
import pytest
from scipy import integrate, special, stats

import sdtframe
from sdtframe.experiment.statistics import sufficient
from sdtframe.graph.distributions import kind_of
from sdtframe.risk.evaluator import Evaluator
from sdtframe.runtime.executor import Executor

MODELS = Path(__file__).parent / "models"
RIGHT = {  # the headers of the models say why
    "capped_mean": [0.0374385371],
    "conversion_test": [stats.binom.cdf(50, 1000, 0.0415)],
    "five_point_scale": [0.0142678618],
    "large_cdf": [stats.binom.cdf(2400000, 6000000, 0.4) ** 2],
    "lifetimes": [0.237981009, 0.343329923],
    "normal_trial": [0.0760134348, 0.377622392],
    "normal_variance": [32 / 9, 3.04, 32 / 11],
    "poisson_trial": [0.0576362818],
    "rate_of_three": [22.5],
    "scale_rate_simulated": [0.0524453638],
    "two_waves": [0.0274637717],
    "winsorised_mean": [0.00453853294],
}


@pytest.mark.parametrize("name", RIGHT)
def test_textbook_model(name, verdict_of):
    verdict = verdict_of((MODELS / f"{name}.sdt").read_text())
    assert (verdict.method == "exact").all()
    assert np.ravel(verdict.value) == pytest.approx(RIGHT[name], rel=1e-7)
    assert (np.ravel(verdict.value_upper) >= np.multiply(RIGHT[name], 1 - 1e-8)).all()
    if name in ("five_point_scale", "normal_trial", "poisson_trial", "scale_rate_simulated", "two_waves"):
        assert (verdict.evidence == "proved").all()


def risk(text):
    """And its standard error, in the model's lowest state."""
    problem = sdtframe.parse(text).first
    with np.errstate(all="ignore"), Executor(workers=1) as run:
        integrand = problem.integrand(problem.rules[0])
        (found,) = Evaluator(problem, "auto", run).evaluate(problem.reference[2:3], [integrand])
    return found.value[0, 1], found.se[0, 1]


def chance(sample, condition):
    return f"{sample}\nchoose {{ yes: loss 1; no: loss 0 }}\npredictor a = if {condition} then yes else no"


def squared(sample, answer):
    return f"{sample}\nestimate 0\npredictor a = {answer}"


def absolute(sample, answer):
    return f"{sample}\nestimate 0\nloss absolute\npredictor a = {answer}"


ARMS = "sample 7 { a ~ normal(1, 2) }\nsample 19 { b ~ normal(0.2, 2) }"
ONE = "state m in {1.3}\nstate s in {2}\nsample 9 { y ~ normal(m, s) }"
SHIFT = 0.8 / 2 / np.sqrt(1 / 7 + 1 / 19)
WAITS = "sample 6 { a ~ exponential(2) }\nsample 4 { b ~ gamma(2.5, 3) }"
UNIFORM = "sample 10 { u ~ uniform(0, 1) }"
MIXED = "sample 50 { y ~ mixture([0.9, 0.1], [normal(0, 1), normal(0, 5)]) }"


def clipped(sd):
    return 2 * integrate.quad(lambda x: x * x * stats.norm.pdf(x, 0, sd), 0, 2)[0] + 8 * stats.norm.sf(
        2, 0, sd
    )


CLOSED_FORMS = [
    (chance(ARMS, "t_test(a, b)"), stats.nct.sf(stats.t.isf(0.05, 24), 24, SHIFT)),
    (chance(ARMS, "t_test(a, b, level = 0.7)"), stats.nct.sf(stats.t.isf(0.7, 24), 24, SHIFT)),
    (chance(ARMS, "z_test(a, b, level = 0.1)"), stats.nct.sf(stats.norm.isf(0.1), 24, SHIFT)),
    (
        chance(ARMS, "abs(mean(a) - mean(b)) / sqrt((6 * var(a) + 18 * var(b)) / 24 * (1/7 + 1/19)) > 2"),
        stats.nct.sf(2, 24, SHIFT) + stats.nct.cdf(-2, 24, SHIFT),
    ),
    (chance(ARMS, "var(a) > 2 * var(b)"), stats.f.sf(2, 6, 18)),
    (chance(ARMS, "pooled_mean(a, b) > 0"), stats.norm.cdf(10.8 / 26, 0, 2 / 26**0.5)),
    (chance(ONE, "mean(y) > 1 + 1.5 * sd(y) / 3"), stats.nct.sf(1.5, 8, 0.45)),
    (
        chance(ONE, "abs(mean(y)) > 1 + sd(y) / 2"),
        stats.chi(8).expect(lambda c: stats.foldnorm.sf(1.5 * (1 + c / 8**0.5), 1.95)),
    ),
    (chance(ONE, "sum((y - mean(y))^2) < 20"), stats.chi2.cdf(5, 8)),
    (chance(ONE, "sum((y - 1.3)^2) < 20"), stats.chi2.cdf(5, 9)),
    (chance(ONE, "sum(y > 0) >= 7"), stats.binom.sf(6, 9, stats.norm.cdf(0.65))),
    (chance(ONE, "median(y) > 0"), stats.binom.sf(4, 9, stats.norm.cdf(0.65))),
    (chance(WAITS, "mean(a) > 0.7 * mean(b)"), stats.f.sf(0.7 * (2.5 / 3) / 0.5, 12, 20)),
    (chance(WAITS, "1 / mean(a) > 3"), stats.gamma.cdf(2, 6, scale=0.5)),
    (
        chance("sample 900 { a ~ poisson(2) }\nsample 900 { b ~ poisson(2.1) }", "sum(a) >= sum(b) - 40"),
        stats.skellam.sf(-41, 1800, 1890),
    ),
    (
        absolute("sample 9 { a ~ poisson(2); b ~ poisson(1) }", "sum(a - b)"),
        np.abs(np.arange(-99, 99)) @ stats.skellam.pmf(np.arange(-99, 99), 18, 9),
    ),
    (chance(UNIFORM, "median(u) > 0.5"), 0.5),
    (chance(WAITS, "min(a) > 0.1"), np.exp(-1.2)),
    (chance("sample 30 { y ~ negative_binomial(1.5, 0.4) }", "sum(y) > 70"), stats.nbinom.sf(70, 45, 0.4)),
    (chance("sample 300 { y ~ binomial(8, 0.4) }", "mean(y) >= 3.25"), stats.binom.sf(974, 2400, 0.4)),
    (
        chance("sample 8 { u ~ normal(1, 3); y ~ normal(2 * u, 1); z = y - u }", "mean(z) > 0"),
        stats.norm.cdf(1 / (10 / 8) ** 0.5),
    ),
    (
        chance("sample { hidden u ~ bernoulli(0.3) }\nsample 40 { y ~ poisson(1 + u) }", "sum(y) > 60"),
        0.7 * stats.poisson.sf(60, 40) + 0.3 * stats.poisson.sf(60, 80),
    ),
    (squared(UNIFORM, "max(u) - min(u)"), 9 * 10 / (11 * 12)),
    (squared(UNIFORM, "median(u) - 0.5"), 10 / (4 * 11 * 12)),
    (absolute(UNIFORM, "quantile(1 - 2 * u, 0.8) + 1"), 2 * 8.2 / 11),
    (absolute(ONE, "sd(y)"), 2 * np.sqrt(2 / 8) * special.gamma(4.5) / special.gamma(4)),
    (squared(ONE, "mean(exp(y / 2))"), np.exp(2.3) * (1 + np.expm1(1) / 9)),
    (
        squared("sample 6 { y ~ exponential(1) }", "mean(y when y > 1, default = 2) - 2"),
        stats.binom.pmf(np.arange(1, 7), 6, np.exp(-1)) @ (1 / np.arange(1, 7)),
    ),
    (squared(ONE, "mean(y) + sd(y) - 1.3"), 4 / 9 + 4),
    (squared(MIXED, "mean(clip(y, -2, 2))"), (0.9 * clipped(1) + 0.1 * clipped(5)) / 50),
]


@pytest.mark.parametrize(("text", "right"), CLOSED_FORMS, ids=[t.split("a = ")[-1] for t, _ in CLOSED_FORMS])
def test_closed_form(text, right):
    assert risk(text) == (pytest.approx(right, rel=1e-7), 0)


def test_the_t_interval_covers_as_it_says():
    half = f"{stats.t.isf(0.05, 8):.17g} * sd(y) / 3"
    cube = sdtframe.evaluate(
        sdtframe.parse(f"{squared(ONE, 0)}\nreport covers = mean(y) - {half} <= m and m <= mean(y) + {half}"),
        workers=1,
    )
    assert cube["covers"].item() == pytest.approx(0.9, rel=1e-12)


@pytest.mark.parametrize(("condition", "right"), [("t_test(a, b)", 0), ("mean(a) >= mean(b)", 1)])
def test_rows_that_do_not_vary_can_tie(condition, right):
    arms = "state s in {0}\nsample 5 { a ~ normal(0.3, s) }\nsample 7 { b ~ normal(0.3, s) }"
    assert risk(chance(arms, condition)) == (pytest.approx(right, abs=1e-9), 0)


@pytest.mark.parametrize("answer", ["mean(y) + median(y)", "var(y)", "mean(y when y > 1, default = 0)"])
def test_statistics_with_no_known_joint_law_are_simulated(answer):
    assert risk(absolute("sample 9 { y ~ exponential(1) }", answer))[1] > 0


def test_an_invalid_row_is_refused_though_its_total_would_pass():
    arms = "state s in [-1, 1]\nsample 5 { a ~ normal(0, s) }\nsample 5 { b ~ normal(0, 1) }"
    with pytest.raises(sdtframe.ModelError, match="normal needs"):
        risk(chance(arms, "mean(a) > mean(b)"))


def test_three_waves_against_a_plain_sum():
    text = """
        sample { a ~ binomial(60, 0.4) }
        sample { b ~ binomial(if a > 24 then 90 else 50, 0.5) }
        sample { c ~ binomial(if a + b > 60 then 30 else 100, 0.3) }
        sample { d ~ binomial(40, (a + b + c) / 400) }
    """
    a, b, c = np.ogrid[:61, :91, :101]
    weight = stats.binom.pmf(a, 60, 0.4) * stats.binom.pmf(b, np.where(a > 24, 90, 50), 0.5)
    weight = weight * stats.binom.pmf(c, np.where(a + b > 60, 30, 100), 0.3)
    right = (weight * stats.binom.sf(90 - (a + b + c), 40, (a + b + c) / 400)).sum()
    assert risk(chance(text, "a + b + c + d > 90")) == (pytest.approx(right, rel=1e-10), 0)


def test_the_best_of_many_normal_arms():
    means = np.array([0.0, 0.3, 0.1, 0.25, -0.2])
    text = f"let mu = {means.tolist()}\n" + "".join(
        f"sample {8 + k} {{ y{k} ~ normal(mu[{k}], 1) }}\n" for k in range(5)
    )
    text += "choose { a0: loss 0; a1: loss 1; a2: loss 0; a3: loss 0; a4: loss 0 }\n"
    text += f"predictor a = best({', '.join(f'a{k} = mean(y{k})' for k in range(5))})"
    arms = stats.norm(means, 1 / np.sqrt(8 + np.arange(5)))
    right = integrate.quad(lambda x: arms.pdf(x)[1] * np.delete(arms.cdf(x), 1).prod(), -3, 3)[0]
    assert risk(text) == (pytest.approx(right, rel=1e-7), 0)


def test_scores_that_cannot_vary_share_a_tie():
    text = "state s in {0}\n" + "".join(f"sample 4 {{ {y} ~ normal(1, s) }}\n" for y in "uvw")
    text += "choose { a: loss 1; b: loss 0; c: loss 0 }\npredictor p = best(a = mean(u), b = mean(v), c = 2 - mean(w))"
    assert risk(text) == (pytest.approx(1 / 3), 0)


def test_sufficient_statistics():
    def names(line):
        problem = sdtframe.parse(
            f"state a in [1, 2]\nsample 6 {{ y ~ {line} }}\nestimate a\npredictor p = 0"
        ).first
        found = sufficient(problem.variables[0])
        return found and {method: kind_of(own.args[0]).__name__ for method, own in found.items()}

    assert names("normal(a, 3)") == {"sum": "Normal"}
    assert names("normal(0, a)") == {"sum": "Normal", "sum_of_squares": "SumOfSquares"}
    assert names("exponential(a)") == {"sum": "Gamma"}
    assert names("gamma(a, 1)") is names("uniform(0, a)") is None


def test_a_large_table_is_resampled_exactly():
    wages = np.random.default_rng(0).lognormal(size=100_000)
    text = "data d\nsample 20 { i ~ categorical(repeat(1 / len(d), len(d))); y = d[i] }\npredict y\npredictor a = mean(y)"
    cube = sdtframe.evaluate(sdtframe.parse(text, data={"d": wages}), workers=1)
    assert cube["regret"].item() == pytest.approx(wages.var() / 20, rel=1e-9)
