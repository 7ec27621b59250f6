"""Random models at scales from 1e-6 to 1e6, each against a closed form or a plain sum.

SDT_TEST_SEEDS=50 tries that many of every kind.
"""

import os

import numpy as np
import pytest
from scipy import optimize, special, stats

import sdtframe


def magnitude(rng, low=-6, high=6):
    return float(f"{10 ** rng.uniform(low, high):.3g}")


def forecast_on_a_link_scale(rng):
    """The best answer is far from the outcomes, and the regret a Kullback–Leibler divergence."""
    n, p, unit = int(rng.integers(3, 30)), round(rng.uniform(0.01, 0.99), 3), magnitude(rng)
    text = f"""state p in {{{p}}}
        sample {n} {{ y ~ bernoulli(p) }}
        predict y
        loss = log(1 + exp(answer / {unit})) - outcome * answer / {unit}
        predictor a = {unit} * logit((sum(y) + 1) / {n + 2})"""
    q = (np.arange(n + 1) + 1) / (n + 2)
    return text, stats.binom.pmf(np.arange(n + 1), n, p) @ (
        special.rel_entr(p, q) + special.rel_entr(1 - p, 1 - q)
    )


def linex_forecast(rng):
    sd, shift = magnitude(rng, -4, 4), rng.uniform(-3, 3)
    mean, slope = round(sd * rng.uniform(-100, 100), 8), float(f"{rng.uniform(-2.5, 2.5) / sd:.3g}")
    answer = round(mean + shift * sd, 12)
    text = f"""state m in {{{mean}}}
        population {{ y ~ normal(m, {sd}) }}
        predict y
        loss = exp({slope} * (answer - outcome)) - {slope} * (answer - outcome) - 1
        predictor a = {answer}"""
    miss = slope * (answer - mean) + (slope * sd) ** 2 / 2
    return text, np.expm1(miss) - miss


def penalised_vector(rng):
    """The benchmark knows the vector, and soft-thresholds it."""
    unit, size = magnitude(rng, -3, 3), int(rng.integers(2, 4))
    target = np.round(rng.normal(size=size), 2) * unit
    text = f"""state t in {{1}}
        estimate t * {target.tolist()}
        loss = sum((answer - outcome)^2) + {unit} * sum(abs(answer))
        predictor a = {(0 * target + unit).tolist()}"""
    best = np.sign(target) * np.maximum(np.abs(target) - unit / 2, 0)
    loss = [
        ((answer - target) ** 2).sum() + unit * np.abs(answer).sum() for answer in (0 * target + unit, best)
    ]
    return text, loss[0] - loss[1]


def near_miss_in_other_units(rng):
    rate, unit = round(rng.uniform(1, 9), 2), int(magnitude(rng, 1, 6))
    text = f"""state r in {{{rate}}}
        population {{ y ~ poisson(r) }}
        predict y
        loss = abs(answer - {unit} * outcome) > {0.6 * unit}
        predictor a = 0"""
    chance = stats.poisson.pmf(np.arange(60), rate)
    return text, (chance[1:] + chance[:-1]).max() - chance[0]


def oracle_in_a_valley(rng):
    """The best linear combination of independent measurements, shrunk towards 0."""
    unit, size = magnitude(rng), int(rng.integers(1, 5))
    mean, sd = unit * magnitude(rng, 0, 4), unit * np.round(rng.uniform(0.5, 3, size), 2)
    wide = magnitude(rng, 0, 6)
    text = f"""state m in {{{mean}}}
        sample {{ {"; ".join(f"x{k} ~ normal(m, {own})" for k, own in enumerate(sd))} }}
        estimate m
        oracle o({", ".join(f"w{k} in [0, {wide}]" for k in range(size))}) = {" + ".join(f"w{k} * x{k}" for k in range(size))}
        predictor a = x0"""
    return text, 1 / (mean**-2 + (sd**-2).sum())


def tuned_ridge(rng):
    sd, ratio = magnitude(rng), magnitude(rng, -2, 2)
    text = f"""state m in [{-sd * ratio}, {sd * ratio}]
        sample {{ x ~ normal(m, {sd}) }}
        estimate m
        predictor ridge(penalty in [0, {magnitude(rng, 0.3, 7) / ratio**2}]) = x / (1 + penalty)"""
    return text, sd**2 * ratio**2 / (1 + ratio**2)


def tuned_line(rng):
    sd, ratio = magnitude(rng, -4, 4), round(rng.uniform(0.3, 4), 2)
    centre = sd * magnitude(rng, 0, 4)
    text = f"""state m in [{centre - sd * ratio}, {centre + sd * ratio}]
        sample {{ x ~ normal(m, {sd}) }}
        estimate m
        predictor line(a in [0, {centre * magnitude(rng, 0, 2)}], b in [0, 1]) = a + b * x"""
    return text, sd**2 * ratio**2 / (1 + ratio**2)


def _rate_test(rng, criterion):
    limit, n = magnitude(rng, -3, 3), int(rng.integers(2, 200))
    low, high, cut = (
        limit / magnitude(rng, 1, 4),
        limit * magnitude(rng, 1, 6),
        round(rng.uniform(0.8, 1.3), 2) / limit,
    )
    text = f"""state rate in [{low}, {high}]
        sample {{ t ~ gamma({n}, {n} * rate) }}
        choose {{ keep: loss rate; replace: loss {limit} }}
        predictor test = if t < {cut} then replace else keep
        criterion {criterion}"""
    sides = np.geomspace(low, limit, 100_001), np.geomspace(limit, high, 100_001)
    wrong = special.gammainc(n, n * sides[0] * cut), special.gammaincc(n, n * sides[1] * cut)
    return text, sides, [np.abs(rate - limit) * chance for rate, chance in zip(sides, wrong, strict=True)]


def worst_rate(rng):
    text, _, regret = _rate_test(rng, "minimax_regret")
    return text, np.max(regret)


def average_rate(rng):
    text, sides, regret = _rate_test(rng, "bayes_regret")
    return text, sum(map(np.trapezoid, regret, sides)) / (sides[1][-1] - sides[0][0])


def _ball(rng, divergence):
    size, radius = int(rng.integers(3, 25)), magnitude(rng, -3, -0.3)
    counts, payoff = rng.integers(1, 13, size), np.round(rng.random(size), 3)
    text = f"""const centre = {counts.tolist()} / {counts.sum()}
        state w[{size}] in simplex()
        require {divergence} <= {radius}
        estimate w @ {payoff.tolist()}
        predictor zero = 0"""
    return text, counts / counts.sum(), payoff, radius


def kullback_leibler_ball(rng):
    """By duality, the largest mean is the least t log E exp(payoff / t) + t radius."""
    text, centre, payoff, radius = _ball(rng, "sum(w * log(max(w, 1e-300) / centre))")
    dual = optimize.minimize_scalar(
        lambda t: t * (special.logsumexp(payoff / t, b=centre) + radius),
        bounds=(1e-9, 100),
        options={"xatol": 1e-10},
    )
    return text, dual.fun**2


def chi_square_ball(rng):
    """Its dual is the least √((1 + radius) E (payoff − t)₊²) + t. Some weights may be 0."""
    text, centre, payoff, radius = _ball(rng, "sum((w - centre)^2 / centre)")
    dual = optimize.minimize_scalar(
        lambda t: np.sqrt((1 + radius) * centre @ np.maximum(payoff - t, 0) ** 2) + t,
        bounds=(-100, 1),
        options={"xatol": 1e-10},
    )
    return text, dual.fun**2


def total_variation_ball(rng):
    """The worst weights move half the radius from the lowest payoffs to the highest."""
    text, centre, payoff, radius = _ball(rng, "sum(abs(w - centre))")
    order = np.argsort(payoff)
    moved = np.diff(np.minimum(centre[order].cumsum(), radius / 2), prepend=0)
    return text, (centre @ payoff + moved @ (payoff.max() - payoff[order])) ** 2


def threshold_at_an_offset(rng):
    sd = magnitude(rng, -4, 2)
    limit = sd * magnitude(rng, 3, 8)
    rule = rng.choice(
        [f"if x > {limit} then a else b", f"best(a = x, b = {limit})", f"if x - {limit} > 0 then a else b"]
    )
    text = f"""state m in [{limit - 30 * sd}, {limit + 50 * sd}]
        sample {{ x ~ normal(m, {sd}) }}
        choose {{ a: welfare m; b: welfare {limit} }}
        predictor z = {rule}"""
    return text, -sd * optimize.minimize_scalar(lambda z: -z * special.ndtr(-z), bounds=(0, 3)).fun


KINDS = [forecast_on_a_link_scale, linex_forecast, penalised_vector, near_miss_in_other_units]
KINDS += [oracle_in_a_valley, tuned_ridge, tuned_line, worst_rate, average_rate]
KINDS += [kullback_leibler_ball, chi_square_ball, total_variation_ball, threshold_at_an_offset]


SEEDS = int(os.environ.get("SDT_TEST_SEEDS", 0))
DEAR = (tuned_line, kullback_leibler_ball)  # tests/core/traps has one of each


@pytest.mark.parametrize("seed", range(1, 1 + (SEEDS or 1)))
@pytest.mark.parametrize("kind", [kind for kind in KINDS if SEEDS or kind not in DEAR])
def test_the_value_is_right(kind, seed):
    text, right = kind(np.random.default_rng(seed))
    verdict = sdtframe.reduce(sdtframe.evaluate(sdtframe.parse(text), workers=1)).isel(predictor=0)
    assert verdict["value"].item() == pytest.approx(right, rel=1e-6, abs=0), text
    assert verdict["trusted"].item()
