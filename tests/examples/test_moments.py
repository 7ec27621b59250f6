"""Exact evaluation from means and variances, against formulas and against the other engines."""

import numpy as np
import pytest
from scipy import stats

import sdtframe
from sdtframe.risk.moments import split


def cube_of(text, plugins=(), **options):
    return sdtframe.evaluate(sdtframe.parse(text, plugins=plugins), **options)


MISSING = "state r in {0.3, 0.8}\nsample 12 { hidden s ~ bernoulli(r); x ~ bernoulli(0.4); y ~ gamma(2 + x, 1 + r) when s }\n"
AFFINE = {
    "subgroups": f"{MISSING}estimate 1\npredictor p = mean(y when x, default = 1) - mean(y * (1 - x), default = 0) / 3",
    "count": f"{MISSING}estimate 2\npredictor p = if count(y) > 4 then mean(y) else sum(y) / 5 + sqrt(sum(x))",
    "default that moves": f"{MISSING}sample {{ z ~ normal(3, 2) }}\nestimate r\npredictor p = mean(y, default = z)",
    "plugin": f"{MISSING}estimate r\npredictor p = hodges_lehmann(y + x, bounds = [0, 4])",
    "vector": f"{MISSING}estimate [r, 2]\nloss squared(weight = [1, r])\npredictor p = identification_interval(y, [0, 5])",
    "given": "state b in {1, 2}\nsample 9 { x ~ categorical([0.2, 0.3, 0.5]); y ~ normal(b * x, 1 + x) }\npredict y given x\npredictor p = mean(y when x == new.x, default = mean(y))",
    "state in the rows": "state b in {1, 2}\nsample 9 { x ~ bernoulli(0.3); hidden e[2] ~ uniform(0, 1); y = b * x + e @ [1, b] }\nestimate b\npredictor p = sum(x * y) / (1 + sum(x))",
    "mixture": "state b in {1, 5}\nsample 7 { y ~ mixture([0.8, 0.2], [normal(0, 1), exponential(1 / b)]) }\nestimate 0\npredictor p = mean(y)",
    "single parent": "state b in {0.2, 0.7}\nsample { k ~ bernoulli(b) }\nsample 5 { y ~ normal(3 * k, 1 + k) }\nestimate 1\npredictor p = mean(y) * (1 + k) / 2",
    "oracle": "state b in {1, 2}\nsample 5 { y ~ normal(b, 2) }\nestimate b\noracle p = b^2 / (b^2 + 0.8) * mean(y)\npredictor q = mean(y)",
    "no rows": "state b in {1, 2}\nsample 0 { y ~ normal(b, 2) }\nsample 3 { z ~ normal(b, 2) }\nestimate b\npredictor p = pooled_mean(y, z)",
}


@pytest.mark.parametrize("name", AFFINE)
def test_agrees_with_simulation(name):
    exact, simulated = (cube_of(AFFINE[name], method=m, draws=20_000) for m in ("exact", "simulate"))
    for measure in ("risk", "regret"):
        assert (np.abs(exact[measure] - simulated[measure]) < 4.5 * simulated[f"{measure}_se"]).all()
    assert (simulated["regret_se"] < 0.03 * simulated["regret"]).all()


@pytest.mark.parametrize(
    "answer",
    [
        "mean(y)^2",
        "mean(y * y)",
        "mean(y) * mean(z)",
        "median(y)",
        "1 / mean(y)",
        "mean(y when y > 1, default = 0)",
        "count(z when y > 1)",
        "sum(observed(z when y > 1))",
        "if mean(z) > 0 then mean(y) else 0",
        "max(mean(y), 0)",
        "[1, 2][mean(y) > 0]",
        "mean(u)",
        "mean(cut, default = 0)",
        "var(y)",
    ],
)
def test_what_is_not_affine_is_not_taken_for_it(answer):
    text = "sample 5 { y ~ gamma(9, 1); z ~ normal(0, 1); u ~ normal(0, y); cut = z when z > 0 }\nestimate 0"
    problem = sdtframe.parse(f"{text}\npredictor p = {answer}").first
    assert split(problem.integrand(problem.rules[0])) is None


def test_other_losses_and_quantiles_need_more_than_moments():
    text = "sample 4 { y ~ normal(0, 1) }\nestimate 0\npredictor p = mean(y)\n"
    assert cube_of(text + "loss absolute")["risk"].item() == pytest.approx((2 * np.pi) ** -0.5)
    for cube in (cube_of(text + "criterion quantile_loss"), cube_of(text, criteria=["quantile_loss"])):
        median = sdtframe.reduce(cube, "quantile_loss")
        assert median["value"].item() == pytest.approx(stats.chi2.median(1) / 4)


def test_large_means_keep_their_digits():
    cube = cube_of(
        "state m in {0, 1e8}\nsample 400 { hidden s ~ bernoulli(0.9); y ~ normal(m, 1) when s }\n"
        "estimate m\npredictor p = 1e8 + mean(y - 1e8, default = 0)"
    )
    inverse = stats.binom.pmf(np.arange(1, 401), 400, 0.9) @ (1 / np.arange(1, 401))
    assert cube["risk"].values.ravel() == pytest.approx(inverse, rel=1e-7)


def test_an_empty_sample_is_still_a_failure():
    text = (
        "sample 900 { hidden s ~ bernoulli(0.9); y ~ beta(2, 2) when s }\nestimate 0\npredictor p = mean(y)"
    )
    with pytest.raises(sdtframe.PredictorFailure, match="too few observed rows") as caught:
        cube_of(text)
    assert np.isnan(caught.value.sample["y"]).all()


def test_infinite_variance_counts_only_where_it_is_used():
    cube = cube_of(
        "sample 4 { y ~ student_t(1); z ~ normal(0, 1) }\nestimate 0\npredictor p(w in {0, 1}) = mean(z + w * y)"
    )
    assert cube["risk"].values.ravel().tolist() == [0.25, np.inf]
