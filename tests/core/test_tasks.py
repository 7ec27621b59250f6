"""Populations, losses and reports, each against a value worked by hand or by SciPy."""

import numpy as np
import pytest
from scipy import integrate, stats

import sdtframe

COIN = "state p in {0.3}\nsample 4 { y ~ bernoulli(p) }\n"
K = np.arange(5)
CHANCE = stats.binom.pmf(K, 4, 0.3)
LAPLACE = (K + 1) / 6


def both(cube):
    return [cube["risk"].item(), cube["regret"].item()]


def assert_close(cube, expected):
    for name, value in zip(("risk", "regret"), expected, strict=True):
        assert abs(cube[name].item() - value) <= 4 * cube[f"{name}_se"].item() + 1e-7 * abs(value)


LOSSES = {
    "absolute": (0.3 * (1 - LAPLACE) + 0.7 * LAPLACE, 0.3),
    "pinball(0.8)": (0.3 * 0.8 * (1 - LAPLACE) + 0.7 * 0.2 * LAPLACE, 0.14),
    "log": (-0.3 * np.log(LAPLACE) - 0.7 * np.log(1 - LAPLACE), stats.bernoulli(0.3).entropy()),
    "misclassification(false_negative = 3)": (0.9 * (1 - LAPLACE) + 0.7 * LAPLACE, 0.7),
    "squared(weight = 1 / p)": (((LAPLACE - 0.3) ** 2 + 0.21) / 0.3, 0.7),
    "= 2 * (answer - y)^2": (2 * ((LAPLACE - 0.3) ** 2 + 0.21), 0.42),
    "abs(answer - outcome)": (0.3 * (1 - LAPLACE) + 0.7 * LAPLACE, 0.3),
}


@pytest.mark.parametrize("method", ["exact", "simulate"])
@pytest.mark.parametrize("loss", LOSSES)
def test_losses(loss, method, cube_of):
    by_count, lowest = LOSSES[loss]
    cube = cube_of(f"{COIN}predict y\nloss {loss}\npredictor rule = (sum(y) + 1) / 6", method=method)
    assert_close(cube, [CHANCE @ by_count, CHANCE @ by_count - lowest])


def test_log_loss_is_infinite_even_in_a_dropped_tail(verdict_of):
    verdict = verdict_of("""
        state p in [0.4, 0.6]
        sample 5000 { y ~ bernoulli(p) }
        predict y
        loss log
        predictor plain = mean(y)
        predictor laplace = (sum(y) + 1) / 5002
    """)
    assert verdict["value"].values[0] == np.inf
    assert verdict["value"].values[1] == pytest.approx(1 / 10_000, rel=2e-3)
    assert verdict["best"].values.tolist() == [False, True]


@pytest.mark.parametrize(
    "outcome",
    ["y ~ normal(m, 2)", "e ~ normal(0, 1); y = m + 2 * e", "a ~ normal(m, 1); y ~ normal(a, sqrt(3))"],
)
def test_absolute_loss_of_a_continuous_outcome(outcome, cube_of):
    cube = cube_of(
        f"state m in {{1}}\nsample {{ x ~ normal(m, 1) }}\npopulation {{ {outcome} }}\npredict y\nloss absolute\npredictor rule = x"
    )
    assert both(cube) == pytest.approx(np.sqrt(2 / np.pi) * np.array([5**0.5, 5**0.5 - 2]), rel=1e-7)


def test_weighted_quadratic(value_of):
    text = "state t[2] in {0}\nsample { x ~ mvnormal(t, [[2, 1], [1, 3]]) }\nestimate t\nloss weighted_quadratic([[1, 0.5], [0.5, 2]])\npredictor rule = x"
    assert value_of(text, method="exact") == pytest.approx((2 + 1 + 6) / 2, rel=1e-7)


def test_outcome_that_jumps(cube_of):
    cube = cube_of("population { z ~ normal(0.3, 1); y = z > 0 }\npredict y\npredictor rule = 0.5")
    p = stats.norm.cdf(0.3)
    assert both(cube) == pytest.approx([0.25, (p - 0.5) ** 2], rel=1e-7)


@pytest.mark.parametrize("method", ["exact", "simulate"])
def test_given_a_finite_covariate(method, cube_of):
    cube = cube_of(
        """
        state a in {0.2}
        sample 3 { x ~ bernoulli(0.4); y ~ bernoulli(if x then 0.9 else a) }
        predict y given x
        predictor cell = mean(y when x == new.x, default = 0.5)
        """,
        method=method,
    )
    regret = 0
    for share, p in ((0.4, 0.9), (0.6, 0.2)):
        regret += share * stats.binom.pmf(K[:4], 3, share) @ [(0.5 - p) ** 2, *(p * (1 - p) / K[1:4])]
    assert_close(cube, [regret + 0.4 * 0.09 + 0.6 * 0.16, regret])


def test_covariate_that_depends_on_the_outcome(cube_of):
    cube = cube_of(
        "population { y ~ bernoulli(0.3); x ~ normal(2 * y, 1) }\npredict y given x\nloss misclassification\npredictor rule = new.x > 1"
    )
    edge = 1 + np.log(0.7 / 0.3) / 2
    lowest = 0.7 * stats.norm.sf(edge) + 0.3 * stats.norm.cdf(edge - 2)
    assert_close(cube, [stats.norm.sf(1), stats.norm.sf(1) - lowest])


def test_the_benchmark_knows_what_is_hidden_and_nothing_else(cube_of):
    text = "population {{ {} z ~ bernoulli(0.5); y ~ normal(2 * z, 1) }}\npredict y\npredictor rule = 1"
    assert both(cube_of(text.format(""))) == pytest.approx([2, 0], abs=1e-12)
    assert both(cube_of(text.format("hidden"))) == pytest.approx([2, 1])


def fitted_line(features, y, new):
    return new @ np.linalg.lstsq(features, y, rcond=None)[0]


def test_learner_under_covariate_shift(cube_of):
    cube = cube_of(
        """
        state shift in {0, 2}
        sample 12 { x ~ normal(0, 1); y ~ normal(x, 1) }
        population { x ~ normal(shift, 1); y ~ normal(x, 1) }
        predict y given x
        predictor fitted = fitted_line(x / sd(x), y)
        predictor by_hand = new.x * sum(x * y) / sum(x^2)
        """,
        plugins=[sdtframe.Predictor(fitted_line, features="features")],
        draws=1000,
    )
    assert (np.abs(cube["regret"] - (1 + cube["shift"] ** 2) / 10) < 4 * cube["regret_se"]).all()
    assert cube["regret"].values[0, 0] == pytest.approx(cube["regret"].values[0, 1], rel=1e-9)
    assert (cube["risk"] - cube["regret"]).values == pytest.approx(1)


def test_hidden_variable_of_each_row_and_a_tuned_oracle(cube_of):
    cube = cube_of("""
        state s in {1, 2}
        sample 30 { hidden mu ~ normal(0, s); x ~ normal(mu, 1) }
        estimate mu
        predictor raw = x
        oracle linear(c in [0, 1]) = c * x
    """)
    share = cube["s"].values ** 2 / (1 + cube["s"].values ** 2)
    assert (np.abs(cube["risk"].values - np.column_stack([[1, 1], share])) < 4 * cube["risk_se"].values).all()
    assert cube["parameter_best_c"].sel(predictor="linear").values == pytest.approx(share, abs=0.02)
    assert sdtframe.reduce(cube)["best"].values.tolist() == [True, False]


def test_exact_oracle_sees_the_state(cube_of):
    cube = cube_of(
        "state p in [0.1, 0.9] grid 3\nsample 10 { y ~ bernoulli(p) }\nestimate p\npredictor raw = mean(y)\noracle scaled(c in [0, 1]) = c * mean(y)"
    )
    p = cube["p"].values
    variance = p * (1 - p) / 10
    assert cube["risk"].sel(predictor="scaled").values == pytest.approx(
        variance * p**2 / (variance + p**2), rel=1e-8
    )


def test_two_continuous_draws_with_a_jump_between_them(cube_of):
    cube = cube_of(
        "state d in {0.5}\nsample { a ~ normal(0, 1); b ~ normal(d, 2) }\nchoose { first: welfare 0; second: welfare d }\npredictor rule = best(first = a, second = b)"
    )
    assert cube["method"].item() == "exact"
    assert cube["regret"].item() == pytest.approx(0.5 * stats.norm.cdf(-0.5 / 5**0.5), rel=1e-7)


def test_discrete_and_continuous_draws_together(value_of):
    text = "sample { x ~ mixture([0.99, 0.01], [normal(0, 1), normal(0, 30)]) }\nestimate 0\npredictor rule = clip(x, -2, 2)"
    parts = [
        integrate.quad(
            lambda x, sd=sd: min(x * x, 4) * stats.norm.pdf(x, 0, sd), -400, 400, points=[-8, -2, 2, 8]
        )[0]
        for sd in (1, 30)
    ]
    assert value_of(text, method="exact") == pytest.approx(0.99 * parts[0] + 0.01 * parts[1], rel=1e-7)


def test_infinite_risk_of_one_draw(verdict_of):
    verdict = verdict_of(
        "sample { x ~ student_t(2) }\nestimate 0\npredictor raw = x\npredictor pole = 1 / (x - 1)\npredictor safe = clip(x, -1, 1)"
    )
    assert np.isinf(verdict["value"].values).tolist() == [True, True, False]
    assert verdict["trusted"].all()


def test_large_answers_keep_their_digits(cube_of):
    cube = cube_of("""
        state p in {0.001, 0.5}
        sample 2000 { hidden s ~ bernoulli(0.9); hidden b ~ bernoulli(p); y = 1e7 + b when s }
        estimate 1e7 + p
        predictor rule = mean(y, default = 0)
    """)
    inverse = stats.binom.pmf(np.arange(1, 2001), 2000, 0.9) @ (1 / np.arange(1, 2001))
    assert cube["risk"].values[:, 0] == pytest.approx(
        cube["p"].values * (1 - cube["p"].values) * inverse, rel=1e-5
    )


@pytest.mark.parametrize("actions", ["rare: loss 1e20; usual: loss 0", "usual: loss 0; rare: loss 1e20"])
def test_a_rare_action_with_a_huge_loss_counts(value_of, actions):
    text = f"state p in [0.8, 1]; sample 200 {{ y ~ bernoulli(p) }}; choose {{ {actions} }}"
    value = value_of(text + "; predictor e = if mean(y) > 0.5 then usual else rare")
    assert value == pytest.approx(1e20 * stats.binom.cdf(100, 200, 0.8), rel=1e-9)


def test_a_thin_tail_with_a_huge_answer_counts(value_of):
    assert value_of(
        "sample 3000 { y ~ bernoulli(0.3) }\nestimate 0\npredictor rule = exp(sum(y) / 5 - 300)"
    ) == pytest.approx(np.exp(3000 * np.log(0.7 + 0.3 * np.exp(0.4)) - 600), rel=1e-7)


def test_a_rare_continuous_branch(verdict_of):
    verdict = verdict_of(
        "sample 5 { hidden u ~ uniform(0, 1); y ~ normal(0, if u < 1e-6 then 1000 else 1) }\nestimate 0\npredictor rule = mean(y)",
        method="simulate",
    )
    assert abs(verdict["value"].item() - 0.4) < 3 * verdict["se"].item() < 0.1


def test_reports(cube_of):
    cube = cube_of(
        f"{COIN}estimate p\npredictor rule(k in {{0, 2}}) = sum(y) / (4 + k)\nreport bias\nreport variance\nreport high = answer > 0.4"
    )
    assert cube["bias"].values[0] == pytest.approx([0, -0.1], abs=1e-12)
    assert cube["variance"].values[0] == pytest.approx([0.84 / 16, 0.84 / 36])
    assert cube["high"].values[0] == pytest.approx([CHANCE[2:].sum(), CHANCE[3:].sum()])
    assert cube["k"].values.tolist() == [0, 2]


def test_action_and_error_probabilities(cube_of):
    cube = cube_of(
        f"{COIN}choose {{ no: loss p; yes: loss 0.5 }}\npredictor rule = best(no = 0.5, yes = mean(y))\nreport actions\nreport error"
    )
    wrong = CHANCE[3:].sum() + CHANCE[2] / 2
    assert cube["actions"].sel(actions_element="yes").item() == pytest.approx(wrong)
    assert cube["error"].item() == pytest.approx(wrong)
    labelled = cube_of(
        f"{COIN}predict y\nloss misclassification\npredictor rule = mean(y) > 0.5\nreport error\nreport bias"
    )
    assert [labelled["error"].item(), labelled["bias"].item()] == pytest.approx(
        [CHANCE[3:].sum(), CHANCE[3:].sum() - 0.3]
    )


@pytest.mark.parametrize("method", ["auto", "simulate"])
def test_a_mixture_whose_weights_are_unknown(method, verdict_of):
    verdict = verdict_of(
        "state e in [0, 0.1] grid 3\nsample 5 { y ~ mixture([1 - e, e], [normal(0, 1), normal(3, 5)]) }\nestimate 0\npredictor a = mean(y)",
        method=method,
    )
    assert abs(verdict["value"].item() - ((0.9 + 3.4 - 0.09) / 5 + 0.09)) <= 4 * verdict["se"].item() + 1e-9


def test_a_population_may_mix_many_parts(verdict_of):
    verdict = verdict_of(
        """
        population {
          x ~ mixture(repeat(1 / 70, 70), [normal(k, 1) for k in 1..70])
          y ~ normal(x, 1)
        }
        predict y given x
        predictor middle = 35.5
        """,
        draws=200,
    )
    assert abs(verdict["value"].item() - (1 + (70**2 - 1) / 12)) < 4 * verdict["se"].item() < 100


def test_drawn_members_do_not_widen_the_quantiles_of_the_loss(verdict_of):
    text = "state s in {1}; sample 30 { z ~ normal(0, 1) }; population { x ~ normal(0, 1); y ~ normal(0, 1) }"
    text += "; predict y given x; predictor fixed = new.x; predictor fitted = new.x * (1 + mean(z))"
    verdict = verdict_of(text + "; criterion quantile_loss(level = 0.9)")
    errors = verdict["value"].values - [2, 1 + (1 + stats.norm.ppf(0.9) / 30**0.5) ** 2]
    assert (np.abs(errors) < np.minimum(3 * verdict["se"].values, 0.03)).all()


def test_the_bias_of_a_drawn_benchmark_is_within_the_standard_error(verdict_of):
    class OnlySampled(sdtframe.Distribution):
        name = "laplace"

        def __init__(self, m):
            self.m = m

        def sample(self, rng, shape):
            return self.m + rng.laplace(size=shape)

    text = "state s in {1}; population { x ~ normal(0, 1); y ~ laplace(x) }; predict y given x; loss pinball(0.95)"
    verdict = verdict_of(text + "; predictor ideal = new.x + log(10)", plugins=[OnlySampled], draws=100)
    assert abs(verdict["value"].item()) < 3 * verdict["se"].item() < 0.005


def test_members_of_one_kind_share_their_posterior(cube_of):
    text = "state a in {1, 3}; population { u ~ beta(a, 3); x ~ binomial(3, u); y ~ bernoulli(u) }"
    cube = cube_of(text + "; predict y given x; predictor posterior = (new.x + 3) / 9")
    x = np.arange(4)
    right = [stats.betabinom.pmf(x, 3, a, 3) @ ((x + a) / (6 + a) - (x + 3) / 9) ** 2 for a in (1, 3)]
    assert cube["regret"].values.ravel() == pytest.approx(right, rel=0.01, abs=1e-15)


def test_a_covariate_with_no_likelihood_is_refused_at_once():
    text = "state s in {1}; population { v[2] ~ normal(0, 1); x = v[0]; y = v[0] + v[1] }; predict y given x"
    with pytest.raises(sdtframe.ModelError, match="given this variable cannot be worked out"):
        sdtframe.parse(text + "; predictor p = new.x")


def test_the_best_answer_lies_beside_an_atom_of_the_posterior(cube_of):
    text = (
        "state m in {0.1}; population { y ~ bernoulli(m); x ~ bernoulli(0.2 + 0.5 * y) }; predict y given x"
    )
    cube = cube_of(text + "; loss = min((answer - y)^2, 1); predictor p = 0.5")
    assert (cube["risk"] - cube["regret"]).item() == pytest.approx(0.75 * 0.04 * 0.96 + 0.25 * 0.28 * 0.72)
