"""Learners in models, against closed forms and reference values."""

from pathlib import Path

import numpy as np
import pytest
from scipy.stats import binom, norm
from sklearn.datasets import load_diabetes
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures

import sdtframe
from sdtframe_learners import audited, from_estimator

EXAMPLES = Path(__file__).parents[2] / "examples/learning"


def example(name, *changes):
    text = (EXAMPLES / f"{name}.sdt").read_text()
    for old, new in changes:
        assert old in text
        text = text.replace(old, new)
    return text


def run(text, draws, **options):
    return sdtframe.evaluate(sdtframe.parse(text, **options), draws=draws, workers=1)


def assert_near(cube, predictor, expected, measure="regret", se=0):
    cell = cube.sel(predictor=predictor)
    errors = np.hypot(cell[f"{measure}_se"].values.ravel(), se)
    assert np.all(np.abs(cell[measure].values.ravel() - expected) <= 3.5 * errors)
    assert np.all(errors < 0.15 * np.abs(expected))


WORST_SHIFT = [("[0, 1] grid 3", "{1}"), ("[0, 2] grid 3", "{2}"), ("predictor neighbours", "#")]


def test_covariate_shift_has_its_reference_values():
    """From 100,000 draws of an independent program, at bend = 1 and shift = 2."""
    cube = run(
        example("covariate_shift", *WORST_SHIFT, ('sklearn("LinearRegression", ', "least_squares(")), 1000
    )
    assert_near(cube, "line", [35.39, 34.35], se=[0.04, 0.02])
    assert_near(cube, "parabola", [0.646, 0.1251], se=[0.004, 0.0006])


def test_scikit_learn_a_pipeline_and_the_native_learner_agree_draw_for_draw():
    text = """
    sample 12 {
      x ~ uniform(0, 1)
      y ~ bernoulli(x^2)
    }
    predict y given x
    predictor flat = 0.5
    let native = least_squares([x, x^2], y)
    report by_name = abs(native - sklearn("LinearRegression", [x, x^2], y))
    report handed_in = abs(native - curve(x, y, polynomialfeatures__degree = 2))
    report size = abs(native)
    """
    curve = from_estimator(make_pipeline(PolynomialFeatures(5), LinearRegression()), "curve")
    cube = run(text, 10, plugins=audited(curve))
    assert max(cube["by_name"].item(), cube["handed_in"].item()) < 1e-10 * cube["size"].item()


def test_one_fit_serves_every_population():
    samples = []

    def counted(features, y, new):
        samples.append(y.tobytes())
        return np.full(len(new), y.mean())

    def fits(shifts):
        samples.clear()
        text = f"""
        state shift in {shifts}
        sample 5 {{
          x ~ uniform(0, 1)
          y ~ uniform(x, 2)
        }}
        population {{
          x ~ uniform(shift, 1)
          y ~ uniform(x, 2)
        }}
        predict y given x
        predictor flat = counted(x, y)
        """
        run(text, 100, plugins=[sdtframe.Predictor(counted, features="features")])
        return len(samples)

    assert fits("linspace(0, 0.9, 40)") < 2 * fits("linspace(0, 0.9, 4)")


def test_concept_shift_has_its_closed_form():
    """The fitted intercept and slope have variances adding to 1/n + (1 + 1/n)/(n − 3)."""
    text = example("concept_shift", ("[0, 1] grid 3", "{1}"), ("[0.4, 1] grid 3", "{0.4}"))
    n = np.array([25, 100])
    assert_near(run(text, 1000), "trust(w=0.7)", 0.3**2 + 0.7**2 * (1 / n + (1 + 1 / n) / (n - 3)))


def test_under_label_shift_logit_has_the_regret_of_the_training_threshold():
    text = example("label_shift", ("[0.1, 0.9] grid 5", "{0.9}"), ("{100}", "{1000}"), ("predictor max", "#"))

    def error(odds):
        threshold = 0.75 - np.log(odds) / 1.5
        return 0.9 * norm.cdf(threshold - 1.5) + 0.1 * norm.sf(threshold)

    cube = run(text, 100)
    assert_near(cube, "logit", error(3 / 7) - error(9))
    assert_near(cube, "balanced", error(1) - error(9))


def test_costs_reach_a_learner_in_a_let_and_discrete_samples_are_exact():
    text = """
    sample 9 {
      x = 0
      y ~ bernoulli(0.4)
    }
    predict y given x
    let fit = least_squares(x, y)
    loss misclassification(false_negative = 3)
    predictor line = fit
    """
    assert run(text, 10)["regret"].item() == pytest.approx(binom.cdf(2, 9, 0.4) * (3 * 0.4 - 0.6), rel=1e-9)


def test_k_fold_claims_the_risk_of_a_smaller_sample():
    text = """
    sample 20 {
      x ~ normal(0, 1)
      y ~ normal(x, 1)
    }
    sample 10 {
      u ~ normal(0, 1)
      v ~ normal(u + 2, 1)
    }
    population {
      x ~ normal(0, 1)
      y ~ normal(x, 1)
    }
    predict y given x
    predictor line = least_squares(x, y)
    report folded = kfold_least_squares(x, y, splits = 2)
    report elsewhere = holdout_least_squares(x, y, test_features = u, test_y = v)
    """
    cube = run(text, 4000)
    assert cube["folded"].item() == pytest.approx((1 + 1 / 10) * (1 + 1 / 7), rel=0.025)
    assert cube["elsewhere"].item() == pytest.approx(4 + (1 + 1 / 20) * (1 + 1 / 17), rel=0.025)


def test_k_fold_picks_the_learner_that_is_worst_under_shift():
    cube = run(example("validation_audit", ("[0, 2] grid 3", "{2}")), 100).squeeze()
    risk = cube["risk"].to_series()
    assert cube["kfold_claim"].isel(predictor=0).values.argmin() == 1
    assert cube["kfold_picks"].isel(predictor=0)[1] > 0.8
    assert risk["cubic"] > 3 * max(risk["line"], risk["neighbours"])
    assert min(risk["by_kfold"], risk["by_test_set"]) > 0.7 * risk["cubic"]


@pytest.mark.parametrize(
    ("family", "largest"),
    [("lipschitz(0.6)", 0.6), ("bounded_variation(0.4)", 0.4), ("monotone(0, 0.7)", 0.7)],
)
def test_the_search_finds_the_function_that_changes_most(family, largest):
    text = f"state f[6] in {family}\nestimate interpolate(f, 1) - interpolate(f, 0)\npredictor flat = 0"
    assert sdtframe.reduce(run(text, 10))["value"].item() == pytest.approx(largest**2, rel=1e-6)


def test_the_search_finds_the_largest_compositional_function():
    """With two inputs a unit, each hidden unit reaches √2 at x = (1, 1, 1), and the output 2."""
    text = """
    state w[8] in compositional([3, 2, 1], fan_in = 2)
    estimate compose(w, [1, 1, 1], [3, 2, 1], activation = "abs")
    predictor zero = 0
    """
    assert sdtframe.reduce(run(text, 10))["value"].item() == pytest.approx(4, rel=1e-3)


def test_a_tilted_table_is_reweighted_row_by_row():
    table = load_diabetes(as_frame=True, scaled=False).frame[:30]
    text = example("tilted_table", ("[-1, 1] grid 3", "{1}"), ("= least_squares(x, y)", "= 150"))
    standard = (table - table.mean()) / table.std()
    expected = np.average((table["target"] - 150) ** 2, weights=np.exp(standard["bmi"] + standard["age"]))
    risk = run(text, 200, data={"patients": table})["risk"].sel(predictor="line").item()
    assert risk == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize(
    "name", ["compositional", "curse_of_dimensionality", "sparse_or_dense", "step_or_slope"]
)
def test_the_examples_with_spaces_of_functions_run_at_one_function(name):
    text = example(name)
    line = next(line for line in text.splitlines() if line.startswith("state"))
    text = text.replace(line, line.partition(" in ")[0] + " in {0.5}")
    cube = run(
        text.replace("n_estimators = 10", "n_estimators = 1").replace("max_iter = 50", "max_iter = 2"), 16
    )
    assert np.all(cube["risk"] > cube["regret"])
    assert np.all(cube["regret"] > 0)
