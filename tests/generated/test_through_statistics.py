"""Random rules on random rows: what the rewrites make exact must agree with simulation, which knows none of them."""

import random

import numpy as np
import pytest

import sdtframe
from sdtframe.risk.engine import Effort
from sdtframe.risk.evaluator import Evaluator
from sdtframe.runtime.executor import Executor

NORMAL = [
    "{y} ~ normal(m, s)",
    "{y} ~ normal(1 - m, 2 * s)",
    "hidden z{y} ~ normal(0, 1); {y} = m + s * z{y}",
    "hidden z{y} ~ normal(m, 1); {y} ~ normal(2 * z{y} - 1, s)",
]
POSITIVE = ["{y} ~ exponential(s)", "{y} ~ gamma(2.5, s)", "{y} ~ chi_square(s)"]
OTHER = [
    "{y} ~ uniform(-m, s)",
    "{y} ~ weibull(1.5, s)",
    "{y} ~ lognormal(m, 0.4)",
    "{y} ~ beta(s, 2)",
    "{y} ~ mixture([0.8, 0.2], [normal(m, 1), exponential(s)])",
]
DISCRETE = [
    "{y} ~ poisson(s)",
    "{y} ~ binomial(3, m)",
    "{y} ~ negative_binomial(2, 0.3 + m / 2)",
    "{y} ~ hypergeometric(12, 5, 4)",
    "{y} ~ categorical([m / 2, 0.2, 0, 0.8 - m / 2])",
    "hidden z{y} ~ categorical([m / 2, 0.5, 0.5 - m / 2]); {y} = [-0.5, 0.25, 2][z{y}]",
    "hidden z{y} ~ binomial(2, m); {y} ~ binomial(z{y} + 1, 0.6)",
]
# A discrete draw follows a continuous one of its row.
HIERARCHICAL = [
    "hidden z{y} ~ uniform(0, m); {y} ~ bernoulli(z{y})",
    "hidden z{y} ~ normal(m, s); {y} ~ binomial(2, logistic(z{y}))",
    "hidden z{y} ~ beta(s, 2); hidden d{y} ~ bernoulli(z{y}); {y} = d{y} / (0.5 + z{y})",
    "hidden z{y} ~ normal(m, s); hidden d{y} ~ bernoulli(normal_cdf(z{y})); {y} = d{y} * clip(z{y}, -1, 1)",
]
SUMS = ["mean({y})", "sum(2 * {y} - 1) / 20", "mean({y} > 0.8)", "hodges_lehmann({y})"]
FUNCTIONS = [
    "mean(min({y}, 2))",
    "mean(abs({y} - 1))",
    "mean({y}^2) / 3",
    "midpoint(min({y}, 1) when {y} > 0.3)",
]
SPREADS = [
    "sd({y})",
    "var(3 - {y})",
    "mean({y}) + sd({y})",
    "mean({y}) / sd({y})",
    "mean(({y} - mean({y}))^2)",
]
RANKS = ["median({y})", "quantile(1 - {y}, 0.3)", "max({y})", "min(2 * {y})", "(min({y}) + max({y})) / 2"]
KINDS = [
    (NORMAL, SUMS + SPREADS + RANKS + FUNCTIONS),
    (NORMAL, SUMS[:2] + SPREADS),
    (POSITIVE, SUMS + RANKS),
    (OTHER, RANKS + FUNCTIONS + SUMS[2:3]),
    (DISCRETE, SUMS + FUNCTIONS),
]
PAIRS = ["{} - {}", "{} + 2 * {}", "{} - {} / 3"]
TESTS = ["t_test(a, b, level = 0.3)", "z_test(b, a, level = 0.6)", "abs(mean(a) - mean(b)) < sd(a) / 2"]


def random_model(seed, kinds, tasks=("squared", "absolute", "choose", "choose")):
    rng = random.Random(seed)
    rows, statistics = rng.choice(kinds)
    text = f"state m in {{{rng.uniform(0.2, 0.8):.3f}}}\nstate s in {{{rng.uniform(0.6, 1.8):.3f}}}\n"
    for name in "ab":
        text += f"sample {rng.choice([7, 12, 21])} {{ {rng.choice(rows).format(y=name)} }}\n"
    value = rng.choice(statistics).format(y="a")
    if rng.random() < 0.4:
        value = rng.choice(PAIRS).format(value, rng.choice(statistics[:3]).format(y="b"))
    task = rng.choice(tasks)
    if task != "choose":
        return f"{text}estimate m\nloss {task}\npredictor rule = {value}"
    rules = [f"best(yes = {value}, no = 0.75)", f"if 0.3 < {value} and {value} <= 1.1 then yes else no"]
    rules += [f"if {test} then yes else no" for test in TESTS] * (rows is NORMAL)
    return f"{text}choose {{ yes: loss 1; no: loss 0 }}\npredictor rule = {rng.choice(rules)}"


def check(text, draws=4000):
    """Whether the model was exact."""
    problem = sdtframe.parse(text).first
    integrand, state = problem.integrand(problem.rules[0]), problem.reference[:1]
    with np.errstate(all="ignore"), Executor(workers=1) as run:
        evaluators = [Evaluator(problem, method, run) for method in ("auto", "simulate")]
        if not evaluators[0].is_exact(integrand):
            return False
        exact, simulated = (own.evaluate(state, [integrand], None, Effort(draws))[0] for own in evaluators)
    room = 4.5 * simulated.se[0, 1] + 8 / draws
    assert exact.value[0, 1] == pytest.approx(simulated.value[0, 1], abs=room), text
    return True


def test_rewrites_agree_with_simulation():
    assert sum(check(random_model(seed, KINDS)) for seed in range(19, 49)) >= 20


def test_hierarchical_rows_agree_with_simulation():
    assert sum(check(random_model(seed, [(HIERARCHICAL, SUMS[:3])], ["squared"])) for seed in range(8)) >= 5


@pytest.mark.parametrize(
    "text",
    [
        "sample { y ~ normal(m, 1) }; estimate [m, 0]; predictor rule = repeat(y, 2)",
        "sample 7 { z ~ gamma(2, 1); y ~ bernoulli(m) when z > 0.9 }; estimate m; loss absolute; predictor rule = sum(y)",
    ],
)
def test_a_repeated_draw_and_rows_that_a_draw_hides(text):
    assert check("state m in {0.4}; " + text)
