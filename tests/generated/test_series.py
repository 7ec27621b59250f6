"""Random rules whose risk a proof takes from one series: on shifted normal draws, rows with nested draws, and Poisson counts.

The engines compute each state's risk by quadrature or a plain sum, and share no code with the series.
Run with two numbers for more seeds.
"""

import sys
from unittest import mock

import numpy as np
import pytest

import sdtframe
from sdtframe.graph.parts import Parts
from sdtframe.optimise.enclosed_goals import EnclosedGoals
from sdtframe.optimise.search import Searcher

STATES = "state a in [0.05, 0.95]; state b in [0.05, 0.95]"


def on_normals(rng):
    scale, offset = 10.0 ** rng.integers(-4, 5), rng.choice([0, 0, 30])
    sd, rho = rng.uniform(0.2, 1.5, 2).round(2) * scale, round(rng.uniform(-0.8, 0.8), 2)
    first, second = f"{scale} * ({offset} + 2 * a)", f"{scale} * (a * b - b)"
    cross = rho * sd[0] * sd[1]
    sample = rng.choice(
        [
            f"x ~ normal({first}, {sd[0]}); y = x * {rho}",
            f"x ~ normal({first}, {sd[0]}); y ~ normal({second}, {sd[1]})",
            f"z[2] ~ mvnormal([{first}, {second}], [[{sd[0] ** 2}, {cross}], [{cross}, {sd[1] ** 2}]]); x = z[0]; y = z[1]",
        ]
    )

    def line():
        u, v, w = rng.normal(size=3).round(2) * [1, rng.integers(2), 1]
        return f"({u} * (x / {scale} - {offset}) + {v} * y / {scale} + {w})"

    forms = [
        "max({}, {})",
        "abs({}) - {}",
        "(if {} > 0 then {} else 0.3)",
        "clip({}, -1, 0.5) * {}",
        "({} > {})",
    ]
    answer = " + ".join(rng.choice(forms).format(line(), line()) for _ in range(2))
    return f"sample {{ {sample} }}; estimate a; predictor r = {answer}"


def on_nested_rows(rng):
    def chance():
        return rng.choice(["a", "b", "a * b", "1 - a", "0.3", "(if s then a else b / 2)"])

    lines = [f"{rng.choice(['', 'hidden '])}s ~ bernoulli({rng.choice(['a', 'b'])})"]
    lines += [f"{name} ~ bernoulli({chance()}){rng.choice(['', ' when s', ' when not s'])}" for name in "yz"]
    answer = rng.choice(
        ["mean(y, default = 0.4) * max(z, default = 2)", "sum(y) > sum(z)", "median(y, default = 1)"]
    )
    return f"sample {rng.integers(6, 12)} {{ {'; '.join(lines)} }}; estimate a; predictor r = {answer}"


def on_counts(rng):
    first, second = (
        f"{rng.choice([3, 20, 90])} * {rng.choice(['a', 'b', 'a * b', '(a + b)'])}" for _ in "xy"
    )
    other = rng.choice([f"y ~ poisson({second})", "y ~ binomial(30, b)"])
    answer = rng.choice(
        ["x > y", "x / (x + y + 1)", "if mod(x, 2) == 0 then y / 30 else 0.1", "sqrt(x) / 9 + (y > 9)"]
    )
    return f"sample {{ x ~ poisson({first}); {other} }}; estimate a; predictor r = {answer}"


def on_broken_lines(rng):
    scale, offset = 10.0 ** rng.integers(-9, 6), rng.choice([0, 0, 5])
    low, high = np.sort(rng.normal(offset, 2, 2).round(2)) * scale
    forms = [
        "clip(y, {0}, {1})",
        "abs(y - {0}) - max(y, {1})",
        "if y > {1} then {0} else y",
        "y * (y > {0}) + {1}",
    ]
    law = f"normal({scale} * ({offset} + a), {scale} * {rng.choice(['b', '(if s then 1 + 5 * b else 1)'])})"
    if not rng.integers(3):
        law = f"mixture([1 - a / 4, a / 4], [{law}, normal({scale * offset}, {scale} * (2 + b))])"
    sample = f"sample 40 {{ hidden s ~ bernoulli({rng.choice(['0.1', 'a / 4'])}); y ~ {law} }}"
    return f"{sample}; estimate {scale} * a; predictor r = mean({rng.choice(forms).format(low, high)})"


def under_a_written_square(rng):
    loss = rng.choice(
        ["(answer / outcome - 1)^2", "(log(answer) - log(outcome))^2", "(outcome - answer)^2 * b / outcome"]
    )
    sample = f"sample {rng.integers(120, 170)} {{ y ~ bernoulli(a) }}; sample 140 {{ z ~ bernoulli(b) }}"
    return f"{sample}; estimate (a + 0.2) / (b + 0.2); loss = {loss}; predictor r = (sum(y) + 30) / (sum(z) + {rng.integers(20, 40)})"


def under_log_loss(rng):
    sample = f"sample {rng.integers(20, 90)} {{ y ~ bernoulli(a) }}; sample {rng.integers(10, 40)} {{ z ~ bernoulli(b) }}"
    member = f"x ~ bernoulli({rng.choice(['0.3', 'b'])}); y ~ bernoulli(if x then {rng.choice(['b', 'a * b'])} else a)"
    answer = "if new.x then (sum(z) + 1) / (count(z) + 2) else 0.01 + 0.98 * mean(y)"
    return f"{sample}; population {{ {member} }}; predict y given x; loss log; predictor r = {answer}"


def under_exponential_loss(rng):
    rates, weights = rng.choice([-4, -0.05, 0.5, 3], 2), rng.uniform(0.2, 2, 3).round(2)
    terms = [
        f"{w} * (exp({b} * (answer - outcome)) - {b} * (answer - outcome) - 1)"
        for b, w in zip(rates, weights, strict=False)
    ]
    loss = " + ".join(
        [*terms[: rng.integers(1, 3)], *[f"{weights[2]} * (outcome - answer)^2", "0.25"][: rng.integers(3)]]
    )
    sample = "sample 170 { hidden s ~ bernoulli(b); y ~ bernoulli(a) when s }"
    return (
        f"{sample}; estimate a; loss = {loss}; predictor r = (sum(y) + 1) / (count(y) + {rng.integers(2, 9)})"
    )


class Reached(BaseException):
    """Carries the goals out of the run, before its grid is searched."""


def check(seed):
    rng = np.random.default_rng(seed)
    text = [
        on_normals,
        on_nested_rows,
        on_counts,
        under_exponential_loss,
        on_broken_lines,
        under_log_loss,
        under_a_written_square,
    ][seed % 7](rng)

    def stop(searcher, goals, effort, *rest):
        raise Reached(EnclosedGoals(searcher.space, searcher.risk, goals, effort, searcher.grid.points[:1]))

    with mock.patch.object(Searcher, "search", stop), pytest.raises(Reached) as reached:
        model = sdtframe.parse(STATES.replace("]", "] grid 2") + "; " + text)
        sdtframe.evaluate(model, workers=1, checkpoint=False)
    (goals,), owner, points = reached.value.args, np.zeros(3, int), rng.uniform(0.1, 0.9, (3, 2))
    radius = np.array([[0.05], [1e-3], [0]])
    with np.errstate(all="ignore"):
        boxes = Parts.of(points - radius, points + radius, owner).boxes(goals.variables, goals.free)
        found = goals.value(boxes, np.full(3, 1e-7))
        true = goals.values(owner, points + radius * rng.choice([-1, 1], (3, 2)))[0]
    assert ((found.low <= true * (1 + 1e-7)) & (true * (1 - 1e-7) <= found.high)).all(), text
    assert found.high[-1] - found.low[-1] < 1e-5 * true[-1], text


@pytest.mark.parametrize("seed", range(21))
def test_the_series_holds_what_the_engine_computes(seed):
    check(seed)


if __name__ == "__main__":
    for seed in range(*map(int, sys.argv[1:])):
        try:
            check(seed)
        except (Exception, sdtframe.NoEnclosure) as error:
            print(seed, f"FAILED {type(error).__name__}: {error}"[:600], flush=True)
    print("done")
