"""Models far from 0 or on extreme scales, where rounding, or what is forgiven for it, could show in the result."""

import numpy as np
import pytest
from scipy import stats

import sdtframe

TEST = """
sample { x ~ normal(m, 0.01) }
predictor z = if x > 1000003.0196 then reject else accept
"""
NEAR = "state m in [1e6, 1000010]\n"


@pytest.mark.parametrize(
    ("states", "loss"),
    [
        (NEAR, "m <= 1000003"),
        (NEAR + "require m <= 1000003\n", "1"),
        ("state d[2] in [0, 5]\nlet m = 1e6 + 2 * d[1]\n", "m <= 1000003"),
    ],
)
def test_the_size_of_a_test(value_of, states, loss):
    value = value_of(f"{states}choose {{ accept: loss 0; reject: loss {loss} }}{TEST}")
    assert value == pytest.approx(stats.norm.sf(1.96), rel=1e-6)


def test_a_step_in_a_written_loss(value_of):
    value = value_of(
        """
        state p in [0, 1]
        sample 20 { y ~ bernoulli(p) }
        estimate 1e7 + p
        loss = answer > outcome + 0.1
        predictor a = 1e7 + mean(y)
        """
    )
    right = max(stats.binom.sf(k - 1, 20, k / 20 - 0.1) for k in range(3, 21))
    assert value == pytest.approx(right, rel=1e-6)


def test_the_variance_of_a_weighted_mean(value_of):
    value = value_of(
        """
        state m in [1e6, 2e6]
        sample { x ~ normal(m, 0.01); y ~ normal(m, 0.03) }
        estimate m
        predictor a = 0.9 * x + 0.1 * y
        """
    )
    assert value == pytest.approx(9e-5, rel=1e-9)


def test_a_weight_does_not_magnify_rounding(value_of):
    value = value_of(
        """
        state r in [1e-12, 0.5]
        sample 10 { y ~ bernoulli(r) }
        estimate 1 - r
        loss squared(weight = 1 / r)
        predictor a = 1 - mean(y)
        """
    )
    assert value == pytest.approx(0.1, rel=1e-6)


@pytest.mark.parametrize("criterion", ["minimax", "bayes"])
def test_a_variance_beside_a_large_bias(value_of, criterion):
    value = value_of(
        f"""
        state m in [1e6, 2e6]
        sample 10 {{ y ~ normal(m, 0.01) }}
        estimate m
        predictor a = 0.9 * mean(y)
        report variance
        criterion {criterion}(measure = "variance")
        """
    )
    assert value == pytest.approx(0.81e-5, rel=1e-6)


@pytest.mark.parametrize(
    ("law", "level", "right"),
    [
        ("normal(0, 1e-10)", 0.99, 1e-20 * stats.chi2.ppf(0.99, 1)),
        ("normal(0, 1)", 0.999999, stats.chi2.isf(1e-6, 1)),
        ("lognormal(0, 3)", 0.4, stats.lognorm(6).ppf(0.4)),
    ],
)
def test_a_quantile_on_any_scale(value_of, law, level, right):
    text = f"state m in {{0}}\nsample {{ x ~ {law} }}\nestimate m\npredictor a = x\n"
    assert value_of(text + f"criterion quantile_loss({level})") == pytest.approx(right, rel=1e-6, abs=0)


def test_a_point_null_in_many_dimensions(value_of):
    text = (
        "state m[10] in [-1, 2.3]\nchoose { accept: loss 0; reject: loss all(m == 0) }\npredictor a = reject"
    )
    assert value_of(text) == 1


def test_a_long_thin_set_is_not_empty(value_of):
    value = value_of(
        """
        state b[7] in [-100, 100]
        require sum(((b - 3) * [2^k for k in 0..6])^2) <= 1
        estimate sum(b)
        loss absolute
        predictor centre = 21
        """
    )
    assert value == pytest.approx(sum(4.0**-k for k in range(7)) ** 0.5, rel=1e-6)


@pytest.mark.parametrize("kink", [0.004, 0.502, 0.7495])
def test_a_kink_beside_the_end_of_a_box_of_the_prior(value_of, kink):
    text = f"state p in [0, 1]\nestimate abs(p - {kink})\nloss absolute\npredictor a = 0\ncriterion bayes"
    assert value_of(text) == pytest.approx((kink**2 + (1 - kink) ** 2) / 2, rel=1e-7)


def test_a_quantile_that_is_the_loss_of_an_action(cube_of):
    text = """
        state m in {0.5, 2}
        sample { x ~ normal(m, 1) }
        choose { wait: welfare 0; act: welfare m }
        predictor a = if x > 0 then act else wait
        criterion quantile_loss(level = 0.9, measure = "regret")
    """
    assert cube_of(text)["quantile_regret"].values.ravel().tolist() == [0.5, 0]


def test_tuning_finds_a_dip_in_a_level_criterion(value_of):
    text = """
        state m in {0}
        sample { x ~ normal(m, 0.01) }
        estimate m
        loss = abs(answer - outcome) > 0.02
        predictor t(a in [-100, 37]) = x + 3.3 + a
    """
    assert value_of(text) == pytest.approx(2 * stats.norm.cdf(-2), rel=1e-6)


def test_small_values_are_kept_beside_large_ones():
    model = (
        "state a in {1e-6, 1e10}; state b[2] in [[1e-9, 1e8], 1e9]; design k in {1, 1e16}; design w in {0}"
    )
    model += "; sample { x ~ normal(a, 1) }; estimate a; predictor own = x"
    cube = sdtframe.evaluate(sdtframe.parse(model, overrides={"w": np.arange(-0.3, 0.15, 0.1)}))
    assert set(cube["a"].values) == {1e-6, 1e10} and cube["b"].values.min() == 1e-9
    assert cube["k"].values.tolist() == [1, 1e16] and cube["w"].values.tolist() == [-0.3, -0.2, -0.1, 0, 0.1]


def test_a_search_tries_no_state_just_beyond_an_end(verdict_of):
    text = "state p in [0, 1]; sample 3 { y ~ categorical([1 - p, p]) }; estimate p; predictor r = mean(y)"
    verdict = verdict_of(text, method="simulate")
    assert verdict["value"].item() == pytest.approx(1 / 12, abs=4 * verdict["se"].item())
