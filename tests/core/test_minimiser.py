"""The one minimiser, and the models that need it. Each file's header has the right answer."""

from pathlib import Path

import numpy as np
import pytest

import sdtframe
from sdtframe.numerics import valleys
from sdtframe.numerics.minimise import candidates, minimise

TRAPS = Path(__file__).parent / "traps"
RIGHT = {
    "benchmark_estimate_penalty": [1 / 6],
    "benchmark_logit": [np.log(22 / 21)],
    "benchmark_logit_negative": [0.00944183736],
    "benchmark_variance_forecast": [1250000],
    "divergence_ball": [0.441903],
    "divergence_ball_not_empty": [0.00789751],
    "oracle_intercept": [0.0125, 0],
    "oracle_steps_20": [0.545071206],
    "oracle_two_weights": [0.89197225, 0.9],
    "oracle_wide": [1, 0.9],
    "rounding_large_offset": [0.00169971207],
    "scale_rate": [0.0524453638],
    "scale_rate_bayes": [7.66666674e-8],
    "tune_linear_1000": [0.8],
    "tune_linear_bayes": [2, 2.08],
    "tune_wide_ridge": [0.8],
}
FORECAST = (
    "state p in [0.2, 0.9]\nsample 5 { y ~ bernoulli(p) }\nestimate p\npredictor a = (sum(y) + 1) / 7\n"
)


def lowest(function, low, high, starts=None, problems=1, **options):
    low, high = np.atleast_1d(low, high)
    starts = candidates(low, high, 17) if starts is None else np.reshape(starts, (-1, len(low)))
    starts = starts[:, None].repeat(problems, 1).astype(float)
    return minimise(lambda points, _: function(*np.moveaxis(points, -1, 0)), starts, low, high, **options)


@pytest.mark.parametrize("name", RIGHT)
def test_models(name):
    verdict = sdtframe.reduce(sdtframe.evaluate(sdtframe.load(TRAPS / f"{name}.sdt"), workers=1))
    assert verdict["value"].values[: len(RIGHT[name])] == pytest.approx(RIGHT[name], rel=1e-6, abs=1e-20)
    assert verdict["trusted"].all()


def test_a_simulated_scale_of_many_decades():
    model = sdtframe.load(TRAPS / "scale_rate_simulated.sdt")
    verdict = sdtframe.reduce(sdtframe.evaluate(model, method="simulate", workers=1))
    assert abs(verdict["value"].item() - 0.0524453638) < 3.5 * verdict["se"].item() < 0.005


def test_each_problem_of_a_batch_finds_its_own_scale():
    places = 10.0 ** np.arange(-6, 6)
    found = lowest(lambda x: 1 - np.exp(-(np.log(x / places) ** 2) / 4) / 2, 0, 1e6, problems=len(places))
    assert found.point[:, 0] == pytest.approx(places, rel=1e-4)
    assert found.converged.all()


@pytest.mark.parametrize(
    ("function", "right"),
    [
        (lambda x: 1 + (x - 1e9) ** 2, 1),
        (lambda x: 1 + 1 / x, 1),  # approached at infinity
        (lambda x: (x - 0.3) ** 2 / x + 1, 1),  # lower beyond the pole
        (lambda x: np.maximum(np.exp(x - 7), np.exp(21 - 3 * x)), 1),
    ],
)
def test_the_bracket_widens(function, right):
    found = lowest(function, -np.inf, np.inf, [0.3, 0.4])
    assert (found.value.item(), found.converged.item()) == (pytest.approx(right, rel=1e-11), True)


@pytest.mark.parametrize("function", [np.negative, lambda x: -np.log(x)])
def test_a_function_that_falls_for_ever_has_no_minimum(function):
    assert not lowest(function, -np.inf, np.inf, [1, 2]).converged.item()


def test_a_narrow_step_between_two_jumps():
    found = lowest(lambda x: 1 - 0.2 * (x > 0.31) + 0.3 * (x > 0.310001), 0, 1, steps=4, resolution=1e-9)
    assert found.value.item() == 0.8


@pytest.mark.parametrize("degree", [2, 4])
def test_the_kinks_of_a_best_uniform_approximation(degree):
    """No monic polynomial stays closer to 0 on [−1, 1] than Chebyshev's."""
    t = np.cos(np.linspace(0, np.pi, 121))
    powers = np.vander(t, degree).T
    found = lowest(
        lambda *c: np.abs(t**degree - np.stack(c, -1) @ powers).max(-1), [-3] * degree, [3.1] * degree
    )
    assert (found.value.item(), found.converged.item()) == (
        pytest.approx(2.0 ** (1 - degree), rel=1e-9),
        True,
    )


def test_a_minimum_on_a_curved_edge_beyond_which_values_leap():
    found = lowest(
        lambda a, b: np.where(a * a + b * b <= 1, 3 - a - b, 1e30 * (a * a + b * b)), [0, 0], [2, 3]
    )
    assert found.value.item() == pytest.approx(3 - np.sqrt(2), rel=1e-9)


@pytest.mark.parametrize("word", ["predictor", "oracle"])
def test_a_search_that_runs_out_of_rounds_is_not_trusted(verdict_of, monkeypatch, word):
    monkeypatch.setattr(valleys, "_NEWTON_ROUNDS", 0)
    monkeypatch.setattr(valleys, "_GENERATIONS", 0)
    rule = f"{word} line(c in [0, 1], b in [0, 1]) = c + b * mean(y)"
    verdict = verdict_of(FORECAST.replace("[0.2, 0.9]", "{0.2, 0.9}") + rule, workers=1)
    assert verdict["trusted"].values.tolist() == [True, False]
    assert "did not converge" in sdtframe.format_verdicts([verdict])


@pytest.mark.parametrize(
    ("loss", "words"),
    [
        ("answer - outcome", "no answer is the best"),
        ("min((answer - outcome)^2, 100 * abs(7 * answer - 1) - 1)", "a second dip"),
        ("abs(answer - outcome) / (outcome - 0.2)", "this loss is undefined, or infinite .* at p = 0.2"),
    ],
)
def test_a_loss_without_a_benchmark_is_blamed(cube_of, loss, words):
    with pytest.raises(sdtframe.ModelError, match=f"(?s){words}.*loss = "):
        cube_of(f"{FORECAST}loss = {loss}")


def test_ties_among_counts_of_continuous_draws_are_kept(value_of):

    text = (
        "state m in {0}\nsample { x ~ normal(m, 1) }\nestimate m\npredictor a = 0.3 + 1e-13 * (x > 0) > 0.3"
    )
    assert value_of(text) == 0


def test_a_written_loss_compares_closely_at_a_large_offset(value_of):
    text = "state m in {1e6}\nsample { x ~ normal(m, 0.01) }\nestimate m\nloss = answer > outcome\npredictor a = x"
    assert value_of(text) == pytest.approx(0.5, rel=1e-6)
