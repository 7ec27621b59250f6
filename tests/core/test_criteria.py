"""Each criterion on a case with a closed form. With 10 rows the average has regret p(1 − p)/10."""

import numpy as np
import pytest
from scipy import integrate, stats

import sdtframe

MODEL = """
state p in [0, 1]
sample 10 { y ~ bernoulli(p) }
predict y
predictor average = mean(y)
predictor half = 0.5
"""
PRIORS = "prior low: p ~ beta(1, 9)\nprior middle: p ~ beta(5, 5)\n"
# Mass 0.7 must lie below 0.2, at 0.2 for the average and at 0 for the constant.
EVENTS = "events = [p <= 0.2, p > 0.9], lower = [0.7, 0], upper = [1, 0.1]"
CASES = {
    "minimax": [0.275, 0.25],
    "bayes": [1.1 / 6, 0.25],
    "bayes_regret": [1 / 60, 1 / 12],
    "hurwicz(0.25)": [0.25 * 0.275, 0.25],
    'hurwicz(0.5, measure = "regret")': [0.0125, 0.125],
    'minimax_regret(against = "best")': [0.025, 0.25],
    'minimax_regret(against = "average")': [0, 0.25],
    'bayes(prior = "low")': [1.1 * 9 / 110, 0.25],
    "gamma_minimax": [1.1 * 25 / 110, 0.25],
    "gamma_minimax_regret": [2.5 / 110, 0.16 + 9 / 1100],
    'gamma_minimax_regret(priors = ["low"])': [0.9 / 110, 0.16 + 9 / 1100],
    f"gamma_minimax_regret({EVENTS})": [0.7 * 0.016 + 0.3 * 0.025, 0.25],
    f"gamma_minimax({EVENTS})": [1.1 * (0.7 * 0.16 + 0.3 * 0.25), 0.25],
    "gamma_minimax_regret(events = [abs(p - 0.5) <= 0.1], lower = [0.6], upper = [0.8])": [
        0.8 * 0.025 + 0.2 * 0.024,
        0.6 * 0.01 + 0.4 * 0.25,
    ],
}


@pytest.mark.parametrize("method", ["exact", "simulate"])
@pytest.mark.parametrize("criterion", CASES)
def test_closed_form(criterion, method, verdict_of):
    verdict = verdict_of(f"{MODEL}{PRIORS}criterion {criterion}", method=method)
    slack = 1e-8 if method == "exact" else 4 * verdict["se"] + 1e-4
    assert (np.abs(verdict["value"] - CASES[criterion]) <= slack).all()
    assert verdict["searched"].all()


@pytest.mark.parametrize("bound", ["lower", "upper"])
def test_a_bound_without_events_is_refused(bound, verdict_of):
    with pytest.raises(sdtframe.SdtError, match="give events"):
        verdict_of(f"{MODEL}{PRIORS}criterion gamma_minimax({bound} = 0.5)")


def test_bayes_regret_against_the_best(verdict_of):
    verdict = verdict_of(MODEL + 'criterion bayes_regret(against = "best")')
    edges = 0.5 + np.array([-1, 1]) * np.sqrt(1 / 44)
    gap = integrate.quad(lambda p: max(0, p * (1 - p) / 10 - (p - 0.5) ** 2), 0, 1, points=edges)[0]
    assert verdict["value"].values == pytest.approx([gap, gap + 1 / 12 - 1 / 60], rel=1e-6)


@pytest.mark.parametrize("grid", [2, 7, 40])
def test_bayes_owes_nothing_to_the_grid(grid, value_of):
    text = f"state p in [0, 1] grid {grid}\nsample 400 {{ y ~ bernoulli(p) }}\nchoose {{ a: loss p; b: loss 0.3 }}\npredictor rule = if mean(y) > 0.3 then b else a\ncriterion bayes_regret"
    expected = integrate.quad(
        lambda p: abs(p - 0.3) * (stats.binom.cdf if p > 0.3 else stats.binom.sf)(120, 400, p),
        0,
        1,
        points=[0.2, 0.3, 0.4],
        epsabs=1e-13,
    )[0]
    assert value_of(text) == pytest.approx(expected, rel=1e-7)


@pytest.mark.parametrize(
    "states, target, expected, tolerance",
    [
        ("state a in [0, 1]; state b in [0, 1]; require a^2 + b^2 <= 1", "a", 1 / 4, 1e-6),
        ("state a in [0, 1]; state b in [0, 1]; require (a - b)^2 <= 1e-8", "a - b", 1e-8 / 3, 1e-3),
        ("state a in [0, 1]; state b in [0, 1]; state c in [0, 1]; require a <= b <= c", "b", 0.3, 1e-7),
        (
            "state a in [0, 1]; require a <= 0.1 or 0.5 <= a <= 0.501",
            "a",
            (0.1**3 + 0.501**3 - 0.5**3) / 3 / 0.101,
            1e-7,
        ),
        ("state a in [-1, 1]; prior a ~ normal(0.2, 1e-5)", "a", 0.04 + 1e-10, 1e-8),
        ("state a in [0, 2]; prior a ~ normal(0, 1)", "a", stats.truncnorm(0, 2).moment(2), 1e-7),
        ("state a in 0..3; prior a ~ binomial(3, 0.5); require a > 0", "a", 3 / 0.875, 1e-12),
        ("state a in {1, 2}; state b in [0, 9]; prior b ~ uniform(0, a)", "b", 5 / 6, 1e-7),
        ("state a[3] in simplex", "a", 1 / 6, 0.02),
        ("state a[8] in ball(2)", "a", 0.4, 0.02),
        ("state a[3] in monotone(0, 1)", "a[1]", 0.3, 0.02),
        ("state a[6] in [0, 1]; prior a ~ beta(2, 2)", "a", 0.3, 0.02),
    ],
)
def test_prior_on_a_constrained_set(states, target, expected, tolerance, verdict_of):
    verdict = verdict_of(f"{states}\nestimate {target}\npredictor zero = 0\ncriterion bayes")
    assert verdict["value"].item() == pytest.approx(expected, rel=tolerance)
    assert (verdict["se"].item() > 0) == (tolerance > 0.01)


@pytest.mark.parametrize("method", ["exact", "simulate"])
def test_quantile_loss_of_counts(method, verdict_of):
    verdict = verdict_of(
        "state p in {0.2, 0.5}\nsample 10 { y ~ bernoulli(p) }\nestimate p\npredictor average = mean(y)\ncriterion quantile_loss(0.8)",
        method=method,
    )
    assert verdict["value"].item() == pytest.approx(0.04)  # P(|k − 5| ≤ 1) = 0.656 and P(|k − 5| ≤ 2) = 0.891


def test_quantile_loss_of_one_draw(value_of):
    text = "state t in [-1, 1] grid 3\nsample { x ~ normal(t, 1) }\nestimate t\npredictor half = x / 2\ncriterion quantile_loss(0.9)"
    assert value_of(text) == pytest.approx(stats.ncx2.ppf(0.9, 1, 1) / 4, rel=1e-6)


DOMINANCE = """
state t in [-1, 1] grid 5
sample { x ~ normal(t, 1) }
estimate t
predictor raw = x
predictor clipped = clip(x, -1, 1)
predictor half = x / 2
predictor zero = 0
predictor again = 0
"""


def test_admissibility(verdict_of):
    verdict = verdict_of(DOMINANCE + "criterion admissibility")
    assert verdict["dominated_by"].values.tolist() == ["clipped; half; zero; again", "", "", "", ""]
    assert verdict["best"].values.tolist() == [False, True, True, True, True]


def test_admissibility_looks_between_grid_points(verdict_of):
    verdict = verdict_of(
        "state p in [0, 1] grid 3\nsample 400 { y ~ bernoulli(p) }\nestimate p\npredictor average = mean(y)\npredictor lucky = if abs(mean(y) - 0.27) < 0.03 then 0.27 else mean(y) + 0.01\ncriterion admissibility"
    )
    assert verdict["best"].all()


def test_stochastic_dominance(verdict_of):
    verdict = verdict_of(
        "state p in [0.4, 0.6] grid 5\nsample 6 { y ~ bernoulli(p) }\nestimate p\npredictor raw = mean(y)\npredictor clipped = clip(mean(y), 0.4, 0.6)\npredictor middle = 0.5\ncriterion stochastic_dominance"
    )
    assert verdict["dominated_by"].values.tolist() == ["clipped", "", ""]


def test_criterion_that_the_model_did_not_state(cube_of):
    cube = cube_of(
        "state p in [0, 1]\nsample 3 { y ~ bernoulli(p) }\npredict y\npredictor rule = 0.7 * mean(y)"
    )
    p = np.linspace(0, 1, 200_001)
    risk = p * (1 - p) * (1 + 0.49 / 3) + 0.09 * p**2
    assert sdtframe.reduce(cube, "minimax")["value"].item() == pytest.approx(risk.max(), rel=1e-9)
    assert sdtframe.reduce(cube, "bayes")["value"].item() == pytest.approx(risk.mean(), rel=1e-5)
    part = cube.isel(state=slice(5))
    with pytest.warns(UserWarning, match="did not search"):
        assert sdtframe.reduce(part, "minimax")["value"].item() == part["risk"].max().item()
    with pytest.raises(sdtframe.SdtError, match="no integral"):
        sdtframe.reduce(part, "bayes")


@pytest.mark.parametrize(
    "criterion, weight, value",
    [("minimax_regret", 1 / (1 + 10**-0.5), 1 / (4 * (1 + 10**0.5) ** 2)), ("bayes_regret", 10 / 12, 1 / 72)],
)
def test_tuning_finds_the_known_optimum(criterion, weight, value, verdict_of):
    verdict = verdict_of(
        f"state p in [0, 1]\nsample 10 {{ y ~ bernoulli(p) }}\npredict y\npredictor shrunk(w in [0, 1]) = w * mean(y) + (1 - w) / 2\ncriterion {criterion}"
    )
    assert verdict["value"].item() == pytest.approx(value, rel=1e-6)
    assert verdict["w"].item() == pytest.approx(weight, abs=1e-4)


def test_tuning_two_parameters(value_of):
    text = "state p in [0, 1]\nsample 9 { y ~ bernoulli(p) }\nestimate p\npredictor affine(a in [0, 1], b in [0, 1]) = a * mean(y) + b"
    assert value_of(text) == pytest.approx(1 / 64, rel=1e-4)
