"""Losses that jump, and errors that are all but impossible, against sums and closed forms."""

import numpy as np
import pytest
from scipy import integrate, optimize, stats

import sdtframe

BINOMIAL = "state p in [0, 1]\nsample {n} {{ y ~ bernoulli(p) }}\nestimate p\n"
THRESHOLD = "state t in [-{r}, {r}]\nsample {{ x ~ normal(t, 0.1) }}\nchoose {{\n a: welfare t - 1\n b: welfare 0\n}}\npredictor r = if x < 1 then b else a\n"


def worst_miss(n, centre, reach):
    """Just beside each end of each interval."""
    p = np.add.outer(np.r_[centre - reach, centre + reach], [-1e-11, 1e-11]).reshape(-1, 1).clip(0, 1)
    return (stats.binom.pmf(np.arange(n + 1), n, p) * (np.abs(centre - p) > reach)).sum(1).max()


@pytest.mark.parametrize("n", [7, 40, 100, 700])
def test_the_worst_coverage_of_the_agresti_coull_interval(verdict_of, n):
    loss = f"loss = abs(answer - outcome) > 1.96 * sqrt(answer * (1 - answer) / {n + 4})\n"
    verdict = verdict_of(f"{BINOMIAL.format(n=n)}{loss}predictor a = (sum(y) + 2) / {n + 4}")
    centre = (np.arange(n + 1) + 2) / (n + 4)
    expected = worst_miss(n, centre, 1.96 * np.sqrt(centre * (1 - centre) / (n + 4)))
    assert verdict["value"].item() == pytest.approx(expected, rel=1e-7)
    assert verdict["certified"].item()


def test_a_jump_inside_a_plugin_loss(value_of):
    def misses(answer, outcome):
        return np.abs(answer - outcome) > 0.083

    value = value_of(
        BINOMIAL.format(n=30) + "loss misses\npredictor a = mean(y)", plugins=[sdtframe.Loss(misses)]
    )
    assert value == pytest.approx(worst_miss(30, np.arange(31) / 30, 0.083), rel=1e-7)


def test_a_worst_state_that_is_a_single_point(value_of):
    value = value_of(BINOMIAL.format(n=50) + "loss = abs(answer - outcome) >= 0.1\npredictor a = mean(y)")
    assert value == pytest.approx(2 * stats.binom.cdf(20, 50, 0.5), rel=1e-7)


@pytest.mark.parametrize(
    "loss",
    ["abs(answer - outcome) > 0.21", "if answer > outcome then 2 * (answer - outcome) else outcome - answer"],
)
def test_jumps_and_kinks_in_two_dimensions_are_proved(verdict_of, loss):
    sample = "sample 5 { x ~ bernoulli(p) }\nsample 4 { y ~ bernoulli(q) }\n"
    text = f"state p in [0, 1]\nstate q in [0, 1]\n{sample}estimate p - q\nloss = {loss}\npredictor a = mean(x) - mean(y)"
    assert verdict_of(text)["evidence"].item() == "proved"


@pytest.mark.parametrize(("n", "reach", "a"), [(4, 0.02, 1), (10, 0.002, 1), (60, 0.05, 3)])
def test_bayes_risk_of_a_near_miss(value_of, n, reach, a):
    rest = f"loss = abs(answer - outcome) > {reach}\npredictor m = (sum(y) + 1) / {n + 2}\nprior p ~ beta({a}, 1)\ncriterion bayes"
    k = np.arange(n + 1)
    centre, posterior = (k + 1) / (n + 2), stats.beta(k + a, n - k + 1)
    hits = stats.betabinom.pmf(k, n, a, 1) @ (posterior.cdf(centre + reach) - posterior.cdf(centre - reach))
    assert value_of(BINOMIAL.format(n=n) + rest) == pytest.approx(1 - hits, rel=1e-7)


@pytest.mark.parametrize(
    ("outcome", "law", "reach", "answer"),
    [
        ("poisson(4.5)", stats.poisson(4.5), 0, 3),
        ("binomial(30, 0.45)", stats.binom(30, 0.45), 0, 0),
        ("binomial(20, 0.3)", stats.binom(20, 0.3), 1, 3),
        ("poisson(200.5)", stats.poisson(200.5), 0.5, 190),
    ],
)
def test_the_benchmark_finds_the_likeliest_counts(value_of, outcome, law, reach, answer):
    text = f"state m in {{0}}\npopulation {{ y ~ {outcome} }}\npredict y\nloss = abs(answer - outcome) > {reach}\npredictor a = {answer}"
    counts = np.arange(400)
    hits = (np.abs(np.arange(0, 400, 0.5)[:, None] - counts) <= reach) @ law.pmf(counts)
    assert value_of(text) == pytest.approx(hits.max() - hits[2 * answer], rel=1e-7)


def test_the_benchmark_finds_a_narrow_mode(value_of):
    population = "population {\n far ~ bernoulli(0.3)\n y ~ normal(5 * far, 1 - 0.95 * far)\n}\n"
    value = value_of(
        f"state m in {{0}}\n{population}predict y\nloss = abs(answer - outcome) > 0.1\npredictor a = 0"
    )
    hits = [
        0.7 * np.ptp(stats.norm.cdf([a - 0.1, a + 0.1]))
        + 0.3 * np.ptp(stats.norm.cdf([a - 0.1, a + 0.1], 5, 0.05))
        for a in (5, 0)
    ]
    assert value == pytest.approx(hits[0] - hits[1], rel=1e-6)


def test_a_narrow_ramp(value_of):
    text = "state t in {0.3}\nsample { x ~ normal(t, 1) }\nestimate t\nloss = min(abs(answer - outcome) / 0.01, 1)\npredictor a = x"
    spared = 2 * integrate.quad(lambda z: (1 - z / 0.01) * stats.norm.pdf(z), 0, 0.01)[0]
    assert value_of(text) == pytest.approx(1 - spared, rel=1e-8)


@pytest.mark.parametrize("reach", [3, 5, 10])
def test_an_error_37_standard_deviations_away_is_not_infinite(value_of, reach):
    peak = optimize.minimize_scalar(lambda z: -z * stats.norm.sf(z), bounds=(0, 3)).fun
    assert value_of(THRESHOLD.format(r=reach)) == pytest.approx(-0.1 * peak, rel=1e-7)


def test_the_median_of_a_signal_with_little_noise(value_of):
    population = "population {\n x ~ normal(m, 1)\n e ~ normal(0, 0.1)\n y = x + e\n}\n"
    text = f"state m in {{0}}\n{population}predict y\nloss absolute\npredictor a = 0\ncriterion minimax"
    assert value_of(text) == pytest.approx(np.sqrt(1.01 * 2 / np.pi), rel=1e-7)


def test_the_bounds_on_a_bayes_rule_hold_when_the_sample_is_far_sharper_than_the_prior():
    model = sdtframe.parse(
        "state t in [-5, 5]\nprior t ~ normal(0, 0.5)\nsample { x ~ normal(t, 0.05) }\nestimate t\npredictor a = x"
    )
    (optimum,) = sdtframe.solve(model, "bayes", compare=False, workers=1).optima
    assert optimum.lower <= 1 / 404 <= optimum.upper


@pytest.mark.parametrize("steps", [37, 60, 100, 143])
def test_welfare_that_rounds_the_state(value_of, steps):
    choice = f"choose {{\n open: welfare floor({steps} * p) / {steps}\n stay: welfare 0.46\n}}\n"
    value = value_of(
        f"state p in [0, 1]\nsample 40 {{ y ~ bernoulli(p) }}\n{choice}predictor t = if sum(y) > 19 then open else stay"
    )
    gain = np.repeat(np.arange(steps) / steps - 0.46, 2)
    opens = stats.binom.sf(
        19, 40, np.repeat(np.arange(steps + 1) / steps, 2)[1:-1]
    )  # at both ends of each step
    assert value == pytest.approx(np.maximum(gain * (1 - opens), -gain * opens).max(), rel=1e-7)


@pytest.mark.parametrize(
    ("prior", "law", "low", "high"),
    [
        ("beta(1, 53)", stats.beta(1, 53), 0.5, 1),
        ("normal(0, 1)", stats.norm(), 10, 11),
        ("normal(0, 1)", stats.norm(), -11, -10),
        ("exponential(1)", stats.expon(), 35, 40),
        ("gamma(2, 3)", stats.gamma(2, scale=1 / 3), 20, 22),
        ("lognormal(0, 0.1)", stats.lognorm(0.1), 3, 4),
        ("student_t(50)", stats.t(50), 20, 30),
    ],
)
def test_states_in_the_far_tail_of_the_prior(value_of, prior, law, low, high):
    value = value_of(
        f"state t in [{low}, {high}]\nprior t ~ {prior}\nestimate t\npredictor a = {low}\ncriterion bayes"
    )
    mass, second = (
        integrate.quad(lambda t, k=k: (t - low) ** k * law.pdf(t), low, high, epsabs=0)[0] for k in (0, 2)
    )
    assert value == pytest.approx(second / mass, rel=1e-6)


def test_a_ratio_of_two_draws_has_infinite_risk(verdict_of):
    verdict = verdict_of(
        "state t in {5}\nsample {\n x ~ normal(t, 1)\n y ~ normal(1, 1)\n}\nestimate 1 / t\npredictor a = y / x"
    )
    assert verdict["value"].item() == np.inf and verdict["trusted"].item()


def test_an_oracle_finds_a_narrow_step_of_its_parameter(verdict_of):
    rest = "loss = abs(answer - outcome) > 0.1\noracle o(c in [0, 1]) = c * mean(y) + (1 - c) / 2\npredictor a = 0.5\ncriterion minimax"
    verdict = verdict_of(BINOMIAL.format(n=20).replace("[0, 1]", "{0.694}") + rest).sel(predictor="o")
    k, c = np.arange(21), np.linspace(0, 1, 10_001)[:, None]
    risks = (np.abs(c * k / 20 + (1 - c) / 2 - 0.694) > 0.1) @ stats.binom.pmf(k, 20, 0.694)
    assert verdict["value"].item() == pytest.approx(risks.min(), rel=1e-9)
    assert not verdict["certified"].item()


def test_a_loss_on_a_whole_vector_is_refused_under_predict(cube_of):
    text = "state p in [0, 1]\nsample 5 { y[2] ~ bernoulli(p) }\npredict y\nloss = sum((answer - outcome)^2)\npredictor a = mean(y)"
    with pytest.raises(sdtframe.SdtError, match="one number for each element"):
        cube_of(text)


def test_a_function_of_states_that_lie_on_an_equality(value_of):
    states = "state p in [0, 1]\nstate q in [0, 1]\nrequire p + q == 0.8137\n"
    value = value_of(f"{states}sample 5 {{ y ~ bernoulli(p) }}\nestimate sqrt(p) + q\npredictor a = mean(y)")
    p = np.linspace(0, 0.8137, 200_001)
    assert value == pytest.approx(np.max(p * (1 - p) / 5 + (np.sqrt(p) + 0.8137 - 2 * p) ** 2), rel=1e-7)
