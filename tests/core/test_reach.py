"""Risks that lie where a sum or an integral stops: infinite, right, or not trusted."""

import math

import numpy as np
import pytest
from scipy import stats

import sdtframe
from sdtframe.graph.frame import Frame
from sdtframe.plugin.operation import rules_of
from sdtframe.risk.tails import growth_of_loss
from sdtframe_distributions.discrete import NegativeBinomial, Poisson


def chain(count, draw, answer, step="t + x", stop="0 > 1"):
    stages = f"stages {count} {{ carry t = 0; x ~ {draw}; next t = {step}; stop when {stop} }}"
    return f"state m in {{0}}; {stages}; estimate 0; predictor a = {answer}"


def single(draw, answer, state="{0}", rows=""):
    return f"state m in {state}; sample {rows} {{ x ~ {draw} }}; estimate 0; predictor a = {answer}"


@pytest.mark.parametrize(
    "text",
    [
        chain(3, "normal(m, exp(t / 30))", "t"),
        chain(3, "normal(m, 1)", "exp(t^4 / 1e5)", stop="abs(t) > 2"),
        chain(3, "normal(m, 1)", "1 + exp(t^2 / 3 - 200)", step="x"),
        chain(2, "student_t(30)", "1 + (t / 300)^16"),
        chain(2, "poisson(1)", "exp(t^2 / 5000)"),
        chain(4, "exponential(1)", "1 + (1e-9 / t)^3"),
        single("poisson(1)", "x; cost exp(x^2 / 5000)"),
        single("poisson(1)", "0").replace("a = 0", "a(c in {1, 2, 3, 4}) = exp(c * x^2 / 50000)"),
    ],
)
def test_divergence_beyond_the_cutoff(cube_of, text):
    assert (cube_of(text)["risk"] == np.inf).all()


@pytest.mark.parametrize(("count", "answer"), [(2, "1 + 1e-6 / t"), (4, "1 + 1e-9 / t^2")])
def test_a_pole_that_diverges_like_a_logarithm_is_not_trusted(verdict_of, count, answer):
    assert not verdict_of(chain(count, "exponential(1)", answer))["trusted"].item()


@pytest.mark.parametrize("method", ["exact", "simulate"])
@pytest.mark.parametrize(
    ("draw", "answer"),
    [
        ("exponential(if m == 3 then 1.5 else 9)", "1 + exp(x - 80)"),
        ("student_t(if m == 3 then 19 else 90)", "1 + (x / 1000)^10"),
        ("weibull(if m == 3 then 0.9 else 2, 1)", "exp(x / 1000)"),
    ],
)
def test_divergence_in_one_state_of_many(cube_of, draw, answer, method):
    cube = cube_of(single(draw, answer, "{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10}"), method=method, draws=50)
    assert np.flatnonzero(np.isinf(cube["risk"].values.ravel())).tolist() == [3]


@pytest.mark.parametrize(
    ("text", "right"),
    [
        (single("normal(m, 1)", "1 + exp(10 * x - 95)"), 1 + math.exp(10)),
        (single("normal(m, 1)", "if x > 20 then 1e60 else 1"), 1e120 * stats.norm.sf(20)),
        (single("poisson(0.5)", "2^sum(x)", rows=3), math.exp(4.5)),
        (single("negative_binomial(1, 0.5)", "1.3^x"), 0.5 / (1 - 0.845)),
        (chain(3, "normal(m, 1)", "if t > 20 then 1e30 else 1"), 1e60 * stats.norm.sf(20 / 3**0.5)),
        (chain(1, "normal(m, 1)", "exp(8 * t)"), math.exp(128)),
        (chain(6, "exponential(1)", "5 / t"), 25 / 20),
        (chain(2, "normal(m, exp(t / 8))", "t"), 1 + math.exp(1 / 32)),
        (chain(3, "normal(m, 1)", "exp(t^2 / 50)"), (1 - 12 / 50) ** -0.5),
        (
            chain(100, "normal(m, 1)", "exp(5 * stage - 300)", "x", "t > -2"),
            np.exp(10 * np.arange(1, 101) - 600 + np.arange(100) * stats.norm.logcdf(-2))
            @ np.append(np.full(99, stats.norm.cdf(2)), 1),
        ),
    ],
)
def test_a_tail_within_reach_is_counted(verdict_of, text, right):
    verdict = verdict_of(text, prove="never")
    assert (verdict["value"].item(), verdict["trusted"].item()) == (pytest.approx(right, rel=1e-7), True)


@pytest.mark.parametrize(
    "text",
    [
        single("normal(m, 1)", "x + exp(100 * (x - 45))"),
        single("normal(m, 1)", "1 + exp(x^2 / 4 - 30)"),
        single("normal(m, 1)", "mean(1 + exp(100 * (x - 45)))", rows=50),
        chain(2, "normal(m, 1)", "1 + exp(-t * k - 99)", "x; carry k = 0; next k = -x / 4"),
        single("poisson(1)", "1 + exp(3 * x - 190)"),
        single("negative_binomial(1, 0.75)", "2^x"),
        single("poisson(1)", "exp(var(x) / 5000)", rows=2),
        chain(3, "normal(m, 1)", "exp(t^2 / 12)"),
        chain(3, "exponential(1)", "1 + 1e30 * max(t - 100, 0)"),
    ],
)
def test_a_tail_out_of_reach_is_not_trusted(verdict_of, text):
    verdict = verdict_of(text)
    assert (verdict["trusted"].item(), verdict["value_upper"].item()) == (False, np.inf)
    assert "too rare to sum over" in " ".join(sdtframe.format_verdicts([verdict]).split())


def catastrophe(sample, condition, loss):
    choice = f"choose {{ safe: loss 0; rash: loss {loss} }}; predictor d = if {condition} then rash else safe"
    return f"state m in [1, 1.01]; {sample}; {choice}"


def test_a_huge_loss_of_an_action_takes_the_stages_further(verdict_of):
    walk = "stages 2 { carry t = 0; x ~ normal(m, 1); next t = t + x }"
    value = verdict_of(catastrophe(walk, "t > 22", 1e120), prove="never")["value"].item()
    assert value == pytest.approx(1e120 * stats.norm.sf(19.98 / 2**0.5), rel=1e-6)


@pytest.mark.parametrize(
    ("draw", "cut", "right"),
    [("normal(m, 1)", 15, stats.norm.sf(13.99)), ("exponential(m)", 70, math.exp(-70))],
)
def test_bounds_hold_where_a_distribution_function_rounds_to_1(verdict_of, draw, cut, right):
    verdict = verdict_of(catastrophe(f"sample {{ x ~ {draw} }}", f"x > {cut}", 1))
    assert verdict["value_lower"].item() <= right <= verdict["value_upper"].item()


def test_a_posterior_mean_is_bounded_however_steep_its_weights(verdict_of):
    text = single("normal(m, 1)", "sum(g * w) / sum(w)").replace(
        "; estimate", "; const g = [-1, 1]; let w = exp(-(x - g)^2 / 2); estimate"
    )
    verdict = verdict_of(text)
    right = stats.norm.expect(lambda x: math.tanh(x) ** 2)
    assert (verdict["value"].item(), verdict["evidence"].item()) == (pytest.approx(right), "proved")


def test_declared_tails_of_counts_hold():
    y = np.array([[0.7], [20], [690]])
    rate, p = np.array([0, 1e-9, 0.3, 5, 1e4]), np.array([1, 1 - 1e-9, 0.9, 0.3, 1e-3])
    assert (stats.poisson.sf(rules_of(Poisson).tails(y, rate)[1], rate) <= np.exp(-y)).all()
    for r in (0.1, 1, 300):
        assert (stats.nbinom.sf(rules_of(NegativeBinomial).tails(y, r, p)[1], r, p) <= np.exp(-y)).all()


def plain_loss(rng, count, step, stop, answer):
    """The largest on some paths whose scores are within ±3, many of them at an end."""
    names = {"exp": np.exp, "max": np.maximum, "t": np.zeros(4000)}
    running, loss = True, 0
    for names["stage"] in range(1, count + 1):
        names["x"] = (4 * rng.standard_normal(4000)).clip(-3, 3)
        names["t"] = eval(step.replace("^", "**"), names)
        loss = np.where(running, eval(answer.replace("^", "**"), names) ** 2, loss)
        running &= ~np.asarray(eval(stop.replace("^", "**"), names))
    return loss.max()


def test_growths_hold_through_stages_and_quotients():
    rng = np.random.default_rng(0)
    steps = ["t + x", "x * exp(t / 9)", "max(t, x^2) - 1", "t / 2 + x * exp(x) / (2 + exp(x)) + stage / 9"]
    stops = ["0 > 1", "abs(t) > 2", "t > stage", "t^2 >= 5"]
    answers = ["t / stage", "exp(t / 9)", "(t * exp(t) - 3 * exp(-t)) / (exp(t) + exp(-t) / 2)"]
    answers += ["exp(t / 9) / (exp(t / 9) + 2 - 1.9)", "exp(t / 4) / (3 + exp(t / 9))"]
    for count in [1, 2, 3, 4] * 6 + [70]:
        step, stop, answer = (str(rng.choice(own)) for own in (steps, stops, answers))
        problem = sdtframe.parse(chain(count, "normal(m, 1)", answer, step, stop)).problem({})
        with np.errstate(all="ignore"):
            sizes = growth_of_loss(problem.integrand(problem.rules[0]), Frame(np.zeros((1, 1))), 3.0)
            most = max(np.exp(np.max(size.level)) for size in sizes) / 2  # which allows for the benchmark
            assert not plain_loss(rng, count, step, stop, answer) > most * (1 + 1e-9)
