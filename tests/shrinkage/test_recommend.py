"""`recommend`: its fits, its risk estimate and its intervals, each against something independent."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats

import sdtframe
import sdtframe_shrinkage as sh
from sdtframe_shrinkage import batched, parametric_priors
from sdtframe_shrinkage.averaging import COSTS, Average
from sdtframe_shrinkage.intervals import critical_values
from sdtframe_shrinkage.optimism import optimism
from sdtframe_shrinkage.parametric_priors import Sample
from sdtframe_shrinkage.penalties import PENALTIES

EFFECTS = {
    "normal": lambda rng, se: rng.normal(0, 0.1, len(se)),
    "sparse": lambda rng, se: (rng.random(len(se)) < 0.1) * rng.normal(0, 3, len(se)),
    "two points": lambda rng, se: rng.choice([1.0, 2.5], len(se)),
    "mean follows se": lambda rng, se: rng.normal(0.5 * np.log(se), 0.1),
    "spread follows se": lambda rng, se: rng.normal(0, se),
}


def draw(kind, n, rng):
    se = rng.lognormal(-1, 0.7, n)
    effects = EFFECTS[kind](rng, se)
    return rng.normal(effects, se), se, effects


def average(x, se):
    return Average(Sample(x, se, np.ones((len(x), 1)), 0.0))


def test_the_prior_is_that_of_a_direct_fit():
    rng = np.random.default_rng(1)
    se, z = rng.uniform(0.1, 1, 80), rng.normal(50, 5, (80, 2))
    x, design = rng.normal(z @ [0.1, -0.05], np.hypot(se, 0.4)), np.column_stack([np.ones(80), z])

    def beta(tau):
        total = np.hypot(se, tau)
        return np.linalg.lstsq(design / total[:, None], x / total)[0]

    def deviance(tau):
        return -stats.norm.logpdf(x, design @ beta(tau), np.hypot(se, tau)).sum()

    tau = optimize.minimize_scalar(deviance, bounds=(0, 2), options={"xatol": 1e-10}).x
    result = sh.recommend(x, se, z, method="empirical_bayes")
    weight = tau**2 / (tau**2 + se**2)
    errors = np.sqrt(np.diag(np.linalg.inv(design.T / (tau**2 + se**2) @ design)))
    assert result.prior.tau == pytest.approx(tau, rel=1e-5)
    np.testing.assert_allclose(list(result.prior.coefficients.values()), beta(tau), rtol=1e-5)
    np.testing.assert_allclose(list(result.prior.standard_errors.values()), errors, rtol=1e-5)
    np.testing.assert_allclose(result.weight, weight, rtol=1e-5)
    np.testing.assert_allclose(result.values, weight * x + (1 - weight) * (design @ beta(tau)), atol=1e-5)
    assert np.all(result.sd > se * np.sqrt(weight)) and np.median(result.sd / se / np.sqrt(weight)) < 1.1


@pytest.mark.parametrize("kind", EFFECTS)
def test_slopes_are_the_derivatives_of_every_fit_and_of_their_average(kind):
    x, se, _ = draw(kind, 25, np.random.default_rng(2))
    fitted, step = average(x, se), 1e-4
    assert len(fitted.parametric) == 1 + len(COSTS)
    for unit in (0, 1, np.argmax(np.abs(x))):
        up, down = (average(x + sign * step * (np.arange(25) == unit), se) for sign in (1, -1))
        for (fit, _), (above, _), (below, _) in zip(
            fitted.parametric, up.parametric, down.parametric, strict=True
        ):
            assert fit.slopes[unit] == pytest.approx(
                (above.values - below.values)[unit] / (2 * step), abs=0.01
            )
        assert fitted.slopes[unit] == pytest.approx((up.values - down.values)[unit] / (2 * step), abs=0.02)


@pytest.mark.parametrize(
    ("kind", "most"),
    [
        ("normal", 1.15),
        ("sparse", 0.5),
        ("two points", 0.85),
        ("mean follows se", 0.5),
        ("spread follows se", 0.9),
    ],
)
def test_loss_claimed_risk_and_coverage(kind, most):
    rng, rows = np.random.default_rng(3), []
    for _ in range(20):
        x, se, effects = draw(kind, 100, rng)
        result = sh.recommend(x, se, interval=0.9)
        squares, plain = (result.values - effects) ** 2, (sh.empirical_bayes(x, se) - effects) ** 2
        covered = (result.lower <= effects) & (effects <= result.upper)
        rows.append([squares.mean(), plain.mean(), result.risk - np.mean(squares / se**2), covered.mean()])
    loss, plain, bias, coverage = np.array(rows).T
    assert loss.mean() < most * plain.mean()
    assert abs(bias.mean()) < 3 * stats.sem(bias)
    assert coverage.mean() > 0.9 - 3 * stats.sem(coverage)


@pytest.mark.parametrize(
    ("second", "kurtosis", "level"), [(0.3, 3, 0.9), (4, 3, 0.95), (4, 50, 0.9), (100, 1.5, 0.95)]
)
def test_the_critical_value_is_that_of_a_linear_programme(second, kurtosis, level):
    critical = critical_values(np.array([0.01, second, 400]), kurtosis, level)[1]
    bias = np.linspace(0, critical + 8, 800)
    miss = stats.norm.sf(critical - bias) + stats.norm.sf(critical + bias)
    worst = optimize.linprog(-miss, [bias**4], [kurtosis * second**2], [bias**0, bias**2], [1, second])
    assert -worst.fun == pytest.approx(1 - level, rel=0.02)


@pytest.mark.parametrize("method", ["ridge", "lasso", "pretest"])
def test_the_flattery_of_tuning_is_what_the_bootstrap_adds(method):
    effects, noise = np.random.default_rng(5).normal(size=(2, 4000, 8))
    fits = batched.penalised(method, effects + noise, None, None, 1.0, 0.0)
    missed = ((fits.values - effects) ** 2 + 1 - noise**2).mean(1) - fits.risk
    added = optimism(PENALTIES[method], 0.0, np.zeros(8), np.ones(8)).mean()
    assert missed.mean() > 0.15 and abs(added - missed.mean()) < 3 * missed.std() / np.sqrt(400)


def test_units_and_origin_do_not_matter_about_the_mean():
    x, se, _ = draw("sparse", 60, np.random.default_rng(4))
    one = sh.recommend(x, se, interval=0.9, center="mean")
    other = sh.recommend(5e6 + 1e6 * x[::-1], 1e6 * se[::-1], interval=0.9, center="mean")
    for name in ("values", "lower", "upper"):
        np.testing.assert_allclose((getattr(other, name)[::-1] - 5e6) / 1e6, getattr(one, name), atol=1e-3)
    np.testing.assert_allclose(other.table["risk"][:6], one.table["risk"][:6], atol=1e-5)


def test_a_pilot_fit_changes_nothing(monkeypatch):
    x, se, _ = draw("sparse", 600, np.random.default_rng(5))
    whole = average(x, se).values
    monkeypatch.setattr(parametric_priors, "PILOT_UNITS", 100)
    np.testing.assert_allclose(average(x, se).values, whole, atol=1e-5)


def test_a_series_comes_back_as_a_series_and_is_matched_by_label():
    x, se, _ = draw("normal", 8, np.random.default_rng(6))
    frame = pd.DataFrame({"x": x, "se": se, "z": np.arange(8)}, index=list("abcdefgh"))
    result = sh.recommend(frame["x"], frame["se"][::-1], frame["z"][::-1], 0.9)
    plain = sh.recommend(x, se, np.arange(8), 0.9)
    for name in ("values", "weight", "sd", "lower", "upper"):
        assert getattr(result, name).equals(pd.Series(getattr(plain, name), frame.index))
    with pytest.raises(sdtframe.SdtError, match="se is not labelled as x is"):
        sh.recommend(frame["x"], pd.Series(se))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("x", "se"),
    [
        ([3], 1),
        ([1, 2], [1, 2]),
        ([0] * 6, 1),
        ([0, 1, -1, 0.5, 2, 1e9], 1),
        ([0, 1, -1, 0.5, 2, 1], [1e-9, 1, 1, 2, 3, 1e9]),
        (np.arange(9) * 1e-120, np.arange(1, 10) * 1e-120),
    ],
)
def test_odd_samples_get_finite_answers_within_their_range(x, se):
    result = sh.recommend(x, se, interval=0.95)
    assert np.isfinite([result.values, result.sd, result.weight, result.lower, result.upper]).all()
    assert np.all(np.abs(result.values - x) <= np.ptp(x) + 1e-6 * np.min(se))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"covariates": np.ones(5)}, "x1 is constant"),
        ({"covariates": {"a": range(5), "b": range(1, 6)}}, "b is constant, or follows"),
        ({"covariates": [1, 2, np.nan, 4, 5]}, r"x1\[2\] is nan"),
        ({"covariates": [1, 2]}, "one value for each of the 5"),
        ({"center": "median"}, 'one number or "mean"'),
        ({"se": [1, 1, 0, 1, 1]}, "se must be positive"),
    ],
)
def test_mistakes_are_explained(arguments, message):
    with pytest.raises(sdtframe.SdtError, match=message):
        sh.recommend([1, 2, 4, 8, 3], **arguments)


def test_the_predictor_gives_the_same_values():
    x, se = [0.1, -0.2, 0.0, 4.0, 0.3, 0.1], [0.2, 0.3, 0.2, 0.5, 0.4, 0.1]
    text = f"state s in {{1}}\nsample {{ b ~ bernoulli(0.5) }}\nestimate 0 * s * {x}\nloss squared\n"
    text += f"predictor plain = recommend(b * {x}, se = {se})\n"
    text += f'predictor more = recommend(b * {x}, {se}, {se}, center = "mean")'
    risk = sdtframe.evaluate(sdtframe.parse(text), workers=1)["risk"].squeeze()
    np.testing.assert_allclose(risk, [np.mean(sh.recommend(x, se, z).values ** 2) / 2 for z in (None, se)])


def test_the_example_is_a_valid_model():
    model = sdtframe.load(Path(__file__).parents[2] / "examples" / "shrinkage" / "recommendation.sdt")
    assert model.first.rules[0].label == "recommended"
