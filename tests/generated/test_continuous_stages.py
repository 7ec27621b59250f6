"""Random chains with one continuous number, against a plain simulation of their paths."""

import math
import random
import re
import sys

import numpy as np
import pytest
from scipy import integrate

import sdtframe

SAMPLES = 100_000

# Each is a line of the model, and the same in NumPy, where z(), e() and u() are fresh normal, exponential and uniform noise.
DRAWS = [
    ("x ~ normal(mu, 1)", "mu + z()"),
    ("x ~ normal(mu * stage, s / sqrt(stage))", "mu * stage + s / stage**0.5 * z()"),
    ("v[3] ~ normal(mu, s); x = mean(v)", "mu + s * (z() + z() + z()) / 3"),
    ("u ~ normal(mu, 1); w ~ normal(0.2, s); x = u - w", "mu + z() - 0.2 - s * z()"),
    ("x ~ normal(mu - 0.4 * t, s)", "mu - 0.4 * t + s * z()"),
    ("x ~ normal(mu * (1 + k), 1 + k)", "(mu + z()) * (1 + k)"),
    ("g ~ bernoulli(0.3); x ~ normal(mu, 1 + g)", "mu + (1 + (z() < -0.5244005127)) * z()"),
    ("w ~ exponential(1 / s); x = w + mu - 1", "s * e() + mu - 1"),
    ("x ~ uniform(mu - 1, mu + stage)", "mu - 1 + (1 + stage) * u()"),
    ("v[2] ~ exponential([1, 1 + k]); x = mu * v[0] - v[1]", "mu * e() - e() / (1 + k)"),
    ("w ~ gamma(2, 2); n ~ normal(mu, s); x = n - w", "mu + s * z() - (e() + e()) / 2"),
    ("w ~ normal(mu, s); x = abs(w) - 0.5", "abs(mu + s * z()) - 0.5"),
    ("w ~ weibull(2, s); g ~ bernoulli(0.5); x = log(w) + g", "log(s * sqrt(e())) + (u() < 0.5)"),
]
STARTS = [("0", "0"), ("0.5 * mu", "0.5 * mu"), ("sum(pilot) / 2", "mu + (z() + z()) / 2")]
TOTALS = ["t + x", "max(0, t + x - 0.3)", "t + (x - t) / stage", "abs(0.5 * t + x)", "1 / (1 + t * t) + x"]
FLAGS = ["k", "k + (t > 0.7)", "abs(t) < 0.5"]
STOPS = ["abs(t) >= 1.5 * sqrt(stage)", "t > 2", "t * t > 3 + k", "exp(t) < 0.5", "k >= 2"]
ANSWERS = [
    "t / stage",
    "0.3 * (t > 1) + 0.1 * k",
    "t * t > stage",
    "max(t, 0.2)",
    "abs(t / stage - 0.1) < 0.4",
]
# The carried number steers these, or they may add no noise.
STEERED = [
    ("x ~ normal(mu, sqrt(s + 0.2 * t^2))", "mu + sqrt(s + 0.2 * t**2) * z()"),
    ("x ~ normal(mu, if t > 0.2 then 1.5 else s)", "mu + (s + (1.5 - s) * (t > 0.2)) * z()"),
    (
        "g ~ bernoulli(logistic(t + mu)); x ~ normal(mu - g, s)",
        "mu - (u() < 1 / (1 + exp(-t - mu))) + s * z()",
    ),
    (
        "g ~ bernoulli(0.2 + 0.5 * (t < 0.1)); w ~ exponential(2); x = w - g",
        "e() / 2 - (u() < 0.2 + 0.5 * (t < 0.1))",
    ),
    ("g ~ bernoulli(0.6); w ~ normal(mu, s); x = g * w", "(u() < 0.6) * (mu + s * z())"),
    (
        "g ~ bernoulli(logistic(t)); w ~ uniform(mu, 2); x = g * w",
        "(u() < 1 / (1 + exp(-t))) * (mu + (2 - mu) * u())",
    ),
    ("w ~ normal(mu, s); x = clip(w, -0.7, 1.1)", "max(-0.7, min(mu + s * z(), 1.1))"),
    ("w ~ exponential(1 + mu + abs(t)); x = w - 0.5", "e() / (1 + mu + abs(t)) - 0.5"),
]
# A flag that a discrete draw sets, after the total has moved.
OBSERVED = {"k + (u() < 1 / (1 + exp(mu - t)))": "h ~ bernoulli(logistic(t - mu)); next k = k + h"}
REPORTS = ["stage", "abs(t / stage - mu) < 0.8", "t - mu * stage"]


def simulated(parts, mu, s, stop_opens):
    count, (_, draw), (_, start), total, flag, stop, answer, report = parts
    rng = np.random.default_rng(0)
    names = {
        "mu": mu,
        "s": s,
        "max": np.maximum,
        "min": np.minimum,
        "sqrt": np.sqrt,
        "exp": np.exp,
        "log": np.log,
        "clip": np.clip,
    }
    names |= {"z": lambda: rng.standard_normal(SAMPLES), "k": np.zeros(SAMPLES)}
    names |= {"e": lambda: rng.standard_exponential(SAMPLES), "u": lambda: rng.random(SAMPLES)}
    names["t"] = eval(start, names) + np.zeros(SAMPLES)
    running, results = np.ones(SAMPLES, bool), np.zeros((2, SAMPLES))

    def recorded():
        loss = (eval(answer, names) - mu) ** 2 + 0.1 * names["stage"]
        return np.where(running, np.broadcast_arrays(running, loss, eval(report, names))[1:], results)

    for names["stage"] in range(1, count + 1):
        if stop_opens:
            results = recorded()
            running &= ~eval(stop, names)
        names["x"] = eval(draw, names)
        names["t"] = eval(total, names)
        names["k"] = 1.0 * eval(flag, names)
        results = recorded()
        running &= stop_opens | ~eval(stop, names)
    return results.mean(1), results.std(1) / SAMPLES**0.5


@pytest.mark.parametrize("seed", range(10))
def test_integrals_agree_with_simulated_paths(seed):
    rng = random.Random(seed)
    parts = [rng.choice(own) for own in ([2, 3], DRAWS, STARTS, TOTALS, FLAGS, STOPS, ANSWERS, REPORTS)]
    if "* t" in parts[1][0] and "t * t" in parts[3]:  # the carried number would be combined with itself
        parts[3] = TOTALS[0]
    check(parts)


@pytest.mark.parametrize("seed", range(len(STEERED)))
def test_steered_and_noiseless_stages_agree_with_simulated_paths(seed):
    rng, kind = random.Random(seed), seed % len(STEERED)
    totals = TOTALS[:4] + ["max(t, x)", "min(t + 0.5, x)"] * (2 < kind < 7)
    options = (
        [2, 3],
        [STEERED[kind]],
        STARTS[::2],
        totals,
        FLAGS + [*OBSERVED] * 2 * (kind > 1),
        STOPS,
        ANSWERS,
        REPORTS,
    )
    check([rng.choice(own) for own in options])


@pytest.mark.parametrize("seed", [0, 1, 2, 11])  # the last has a counter that never moves
def test_draws_that_are_also_compared_agree_with_simulated_paths(seed):
    rng = random.Random(seed)
    draws = [DRAWS[k] for k in (0, 1, 5, 6, 8)]
    flags, stops = (
        ["k + (x < 0.6)", "abs(x) > 0.4 + k", "k"],
        ["1 * (x > 1.2) + (t > 2) > 0", "x * 2 < -0.3 * stage", "k >= 2"],
    )
    check([rng.choice(own) for own in ([2, 3], draws, STARTS, TOTALS[:4], flags, stops, ANSWERS, REPORTS)])


@pytest.mark.parametrize("seed", [2, 3, 4, 10, 18, 44])  # the last three have edges that rounding blurs
def test_stages_that_cut_the_plane_agree_with_simulated_paths(seed):
    rng = random.Random(seed)
    draws = [DRAWS[k] for k in (0, 1, 2, 3, 5, 7, 8, 10)]
    totals = [
        "t + clip(x - t, -1, 0.5) / stage",
        "x - 0.8 * clip(x - t, -1, 1)",
        "t + x * (x > t)",
        "max(0, min(t + x, 1 - x))",
        "abs(x) - 0.5 * abs(t - x)",
        "(x > t) * x - (x <= t) * 0.3",
    ]
    flags = [*FLAGS, "k + (x > 2 * t)", "abs(t + x) < 0.7"]
    stops = ["t > 1.5", "abs(x - t) > 1", "x + k > 0.5 * t + 1", "k >= 2"]
    starts = [STARTS[0], STARTS[2], ("0.25", "0.25")]
    check([rng.choice(own) for own in ([2, 3], draws, starts, totals, flags, stops, ANSWERS, REPORTS)])


@pytest.mark.parametrize("draw", ["normal(mu, 2)", "uniform(-mu, 3)"])
@pytest.mark.parametrize(
    ("lines", "read", "right"),
    [
        ("stop when x < t; next t = x", "stage", sum(1 / math.factorial(k) for k in range(5))),
        ("next k = k + (x > t); next t = max(t, x)", "k", sum(1 / k for k in range(1, 6))),
        ("next k = k + (x > t); next t = x", "k == 5", 1 / 120),
    ],
)
def test_runs_and_records_have_their_closed_forms(draw, lines, read, right):
    text = f"state mu in {{0, 2}}\nstages 5 {{ carry t = -inf; carry k = 0; x ~ {draw}; {lines} }}"
    model = sdtframe.parse(f"{text}\nestimate mu; predictor r = 0; report other = {read}")
    assert sdtframe.evaluate(model, method="exact", workers=1)["other"].values == pytest.approx(
        right, rel=1e-8
    )


@pytest.mark.parametrize(("centre", "unit"), [(0, 1), (1e6, 1), (0, 1e-9)])
def test_two_huber_steps_agree_with_nested_quadrature(centre, unit):
    def mean(function, t):
        moved = lambda x: function(x - 0.8 * min(max(x - t, -1), 1)) * math.exp(-((x - 0.3) ** 2) / 2)  # noqa: E731
        return integrate.quad(moved, -12, 12, points=[t - 1, t + 1])[0] / math.sqrt(2 * math.pi)

    model = sdtframe.parse(f"""
        state mu in {{{centre + 0.3 * unit}}}; const s = {unit}
        stages 2 {{ carry t = {centre}; x ~ normal(mu, s); next t = x - 0.8 * clip(x - t, -s, s) }}
        estimate 0; predictor r = (t - {centre}) / s
    """)
    risk = sdtframe.evaluate(model, method="exact", workers=1)["risk"].item()
    assert risk == pytest.approx(mean(lambda t: mean(np.square, t), 0), rel=1e-8)


@pytest.mark.parametrize(
    ("lines", "equal"),
    [
        (  # a new sample size, from the total so far
            "z = if abs(t) < stage then 4 else 1; x ~ normal(mu * z, sqrt(z)); next t = t + x; next n = n + z",
            "carry z = 4; x ~ normal(mu * z, sqrt(z)); next t = t + x; next n = n + z;"
            "next z = if abs(t) < stage + 1 then 4 else 1",
        ),
        (
            "r ~ bernoulli(0.8); x ~ normal(mu, 1) when r; next t = t + (if observed(x) then x else 0)",
            "r ~ bernoulli(0.8); x ~ normal(mu, 1); next t = t + r * x",
        ),
        (  # dropout
            "r ~ bernoulli(0.8); x ~ normal(mu, 1) when r; next t = t + (if r then x else 0); next n = n + r",
            "r ~ bernoulli(0.8); x ~ normal(mu, 1); next t = t + r * x; next n = n + r",
        ),
    ],
)
def test_a_stage_gives_what_an_equal_one_does(lines, equal):
    def risks(body):
        text = (
            f"state mu in {{0, 0.7}}; stages 3 {{ carry t = 0; carry n = 1; {body}; stop when abs(t) > 3 }}"
        )
        model = sdtframe.parse(f"{text}; estimate mu; predictor r = t / n")
        return sdtframe.evaluate(model, method="exact", workers=1)["risk"].values

    assert risks(lines) == pytest.approx(risks(equal), rel=1e-8)


def test_a_predictor_is_not_given_the_recursion_of_one_that_reads_less():
    text = "state mu in {0}; stages 2 { carry t = 0; carry n = 0; next n = n + (t > 0); stop when n >= 1"
    text += "; x ~ normal(mu, 1); next t = t + x }; estimate mu; predictor a = stage; predictor b = n"
    assert sdtframe.evaluate(sdtframe.parse(text), method="exact")["risk"].values[0] == pytest.approx(
        [4, 0.5]
    )


def test_the_total_before_a_stop_is_read():
    """The last arrival of a Poisson process before the time 2, or 0. The chance of 30 arrivals is below 1e-17."""
    text = "state r in {0.5, 2}\nstages 30 { carry t = 0; x ~ exponential(r); stop when t + x > 2; next t = t + x }"
    cube = sdtframe.evaluate(
        sdtframe.parse(f"{text}\nestimate r; predictor a = 0; report last = t"), method="exact"
    )
    rate = cube["r"].values
    assert cube["last"].values.ravel() == pytest.approx(2 - (1 - np.exp(-2 * rate)) / rate, rel=1e-8)


@pytest.mark.parametrize("seed", range(1))
def test_posteriors_agree_with_simulated_paths(seed):
    rng = random.Random(seed)
    draws = [
        ("x ~ lognormal(mu, s)", "exp(mu + s * z())"),
        ("x ~ uniform(0.5, 2 + mu)", "0.5 + (1.5 + mu) * u()"),
    ]
    rules, stops = (
        ["t * x / (t * x + 1 - t)", "x * t / (2 * (1 - t) + t * x)"],
        ["t > 0.8", "abs(t - 0.5) > 0.3"],
    )
    options = [2, 3], draws, [("0.4", "0.4")], rules, FLAGS, stops, ANSWERS, REPORTS
    check([rng.choice(own) for own in options])


@pytest.mark.parametrize("seed", range(4))
def test_a_stop_before_the_update_agrees_with_simulated_paths(seed):
    """With only the stage read, it is no matter whether the total has moved when the chain stops."""
    rng = random.Random(seed)
    stops = ["abs(t) >= 1.5 * sqrt(stage)", "t > 2", "exp(t) < 0.5"]
    options = [3, 4], DRAWS, STARTS, TOTALS[:4], ["k"], stops, ["1 / stage", "stage > 2"], ["stage"]
    check([rng.choice(own) for own in options], "looks ahead")


@pytest.mark.parametrize("seed", range(4))
def test_a_stop_that_opens_a_stage_agrees_with_simulated_paths(seed):
    rng = random.Random(seed)
    options = [2, 3], DRAWS, STARTS[:1], TOTALS[:4], FLAGS, STOPS, ANSWERS, REPORTS
    check([rng.choice(own) for own in options], "opens")


@pytest.mark.parametrize(
    "step", ["if x > t then x else t", "if t <= x then x else t", "if x < t then t else x"]
)
@pytest.mark.parametrize("sign", [1, -1])
def test_a_running_extreme_may_be_written_as_a_choice(step, sign):
    step = step if sign > 0 else step.translate(str.maketrans("<>", "><"))
    text = f"state mu in {{0}}\nstages 3 {{ carry t = 0; x ~ uniform(-1, 1); next t = {step} }}\nestimate mu"
    cube = sdtframe.evaluate(sdtframe.parse(text + "\npredictor r = t; report level = t"), method="exact")
    assert cube["level"].item() == pytest.approx(sign * 17 / 32, rel=1e-8)  # ∫ 1 − ((1 + t) / 2)³ from 0 to 1


def check(parts, stop_that="closes"):
    count, (draw, _), (start, _), total, flag, stop, answer, report = parts
    moves, ahead = (
        f"next t = {total}; " + OBSERVED.get(flag, f"next k = {flag}"),
        re.sub(r"\bt\b", f"({total})", stop),
    )
    lines = {
        "closes": f"{draw}; {moves}; stop when {stop}",
        "looks ahead": f"{draw}; stop when {ahead}; {moves}",
        "opens": f"stop when {stop}; {draw}; {moves}",
    }[stop_that]
    model = sdtframe.parse(f"""
        state mu in {{-0.4, 0.9}}; const s = 0.7
        sample 2 {{ pilot ~ normal(mu, 1) }}
        stages {count} {{
          carry t = {start}; carry k = 0
          {lines}
        }}
        cost 0.1 * stage; estimate mu; predictor guess = {answer}; report other = {report}
    """)
    cube = sdtframe.evaluate(model, method="exact", workers=1).squeeze("predictor")
    for mu, *found in zip(cube["mu"].values, cube["risk"].values, cube["other"].values, strict=True):
        mean, se = simulated(parts, mu, 0.7, stop_that == "opens")
        assert (abs(found - mean) <= 4.5 * se + 6e-5).all()


if __name__ == "__main__":
    for seed in range(*map(int, sys.argv[1:])):
        for test in [test for name, test in globals().items() if name.startswith("test_")]:
            try:
                test(seed)
            except (AssertionError, sdtframe.SdtError) as error:
                print(seed, test.__name__, repr(error))
