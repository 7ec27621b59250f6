"""The many-means estimators, against brute force and their definitions."""

import numpy as np
import pytest
from scipy import optimize, stats

import sdtframe
import sdtframe_shrinkage as sh
from sdtframe_shrinkage import nonparametric_prior

RULES = {
    "ridge": lambda z, lam: z / (1 + lam),
    "lasso": lambda z, lam: np.sign(z) * np.maximum(np.abs(z) - lam, 0),
    "pretest": lambda z, lam: z * (np.abs(z) > lam),
}


def spike_and_normal(rng, n):
    return np.where(
        rng.random(n) < rng.choice([0, 0.5, 0.95, 1]),
        0,
        rng.normal(rng.choice([0, 4]), rng.choice([2, 6]), n),
    )


def sure(method, z, lams):
    """As the paper defines it, for each λ."""
    lam = np.asarray(lams)[:, None]
    penalty = 2 / (1 + lam) if method == "ridge" else 2.0 * (np.abs(z) > lam)
    if method == "pretest":
        width = 0.9 * min(z.std(ddof=1), stats.iqr(z) / 1.34) * len(z) ** -0.2
        penalty += 2 * lam * (stats.norm.pdf(lam, z, width) + stats.norm.pdf(-lam, z, width))
    return np.mean((RULES[method](z, lam) - z) ** 2 + penalty, axis=1) - 1


@pytest.mark.parametrize("method", RULES)
def test_fixed_penalty_studentises_around_the_center(method):
    x, se = np.array([-3.0, 0.5, 1.2, 9.0]), np.array([1, 2, 0.1, 4])
    expected = 1 + se * RULES[method]((x - 1) / se, 1.5)
    np.testing.assert_allclose(getattr(sh, method)(x, 1.5, se=se, center=1), expected)
    np.testing.assert_array_equal(getattr(sh, method)(x, np.inf), 0)
    assert sh.shrink([0.0, 1, -2], method, lam=0).risk == 1


@pytest.mark.parametrize("method", RULES)
def test_sure_tuning_is_no_worse_than_brute_force(method):
    rng = np.random.default_rng(0)
    for trial in range(30):
        n = rng.choice([5, 50, 200])
        z = spike_and_normal(rng, n) + rng.normal(size=n)
        z = np.round(z, 1) + 0.05 if trial % 3 == 0 else z
        lams = np.concatenate([np.linspace(0, 5, 1001), np.abs(z), np.abs(z) - 1e-9, [1e9]])
        fit = sh.shrink(z, method)
        assert fit.risk <= sure(method, z, lams[lams <= 5] if method == "pretest" else lams).min() + 1e-4
        assert fit.risk == pytest.approx(sure(method, z, [fit.lam])[0], abs=1e-12)
        np.testing.assert_allclose(fit.values, RULES[method](z, fit.lam), atol=1e-14)


@pytest.mark.parametrize("method", RULES)
def test_cross_validation_is_no_worse_than_brute_force(method):
    rng = np.random.default_rng(1)
    for trial in range(80):
        n, k = rng.choice([1, 3, 20, 100]), rng.choice([2, 3, 5])
        panel = spike_and_normal(rng, n)[:, None] + np.sqrt(k) * rng.normal(size=(n, k))
        if trial % 4 == 0:
            panel, k = np.round(panel[:, :2]), 2  # ties, with no rounding error to break them
        if trial % 10 == 1:
            panel[0] += 1e3
        others = np.column_stack([np.delete(panel, j, axis=1).mean(axis=1) for j in range(k)]).ravel()
        fit = sh.shrink(panel, method, tune="cv")
        lams = np.concatenate([[fit.lam + 1e-11], np.linspace(0, 12, 600), np.abs(others), [1e9]])
        errors = np.mean((RULES[method](others, lams[:, None]) - panel.ravel()) ** 2, axis=1)
        assert errors[0] <= errors.min() + 1e-8
        np.testing.assert_allclose(fit.values, RULES[method](panel.mean(axis=1), fit.lam), atol=1e-12)


def test_james_stein_is_the_positive_part_rule():
    x = np.array([3.0, -1, 2, 0.5, -4])
    np.testing.assert_allclose(sh.james_stein(x), (1 - 3 / (x @ x)) * x)
    np.testing.assert_array_equal(sh.james_stein(x, se=10), 0)
    np.testing.assert_array_equal(sh.james_stein(x[:2]), x[:2])


@pytest.mark.parametrize("spread", [0, 0.5, 2])
def test_empirical_bayes_maximises_the_marginal_likelihood(spread):
    rng = np.random.default_rng(2)
    se = np.exp(spread * rng.normal(size=40))
    x = rng.normal(3, 2, 40) + se * rng.normal(size=40)
    best = optimize.minimize(
        lambda w: -stats.norm.logpdf(x, w[0], np.hypot(w[1], se)).sum(), [3, 2], tol=1e-10
    ).x
    expected = best[0] + best[1] ** 2 / (best[1] ** 2 + se**2) * (x - best[0])
    np.testing.assert_allclose(sh.empirical_bayes(x, se), expected, atol=1e-5)


def test_empirical_bayes_is_not_caught_by_a_peak_at_zero():
    x, se = np.array([0.001, 0, 30, -30, 25]), np.array([0.01, 0.01, 1, 1, 1])
    np.testing.assert_allclose(sh.empirical_bayes(x, se), x, atol=0.2)


@pytest.mark.parametrize("method", ["james_stein", "empirical_bayes"])
def test_estimated_risk_counts_the_fitting_too(method):
    rng = np.random.default_rng(3)
    se = rng.uniform(0.7, 1.5, 40)
    x = np.r_[-30, 30, rng.normal(0, 2, 38)]
    fit, step, estimator = sh.shrink(x, method, se=se), 1e-4, getattr(sh, method)
    slopes = [
        (estimator(x + step * unit, se) - estimator(x - step * unit, se)) @ unit / (2 * step)
        for unit in np.eye(40)
    ]
    assert fit.risk == pytest.approx(
        np.mean(((fit.values - x) / se) ** 2) + 2 * np.mean(slopes) - 1, abs=1e-4
    )


@pytest.mark.parametrize("seed", range(40))
def test_npmle_meets_its_optimality_condition(seed):
    rng = np.random.default_rng(seed)
    n = rng.choice([1, 2, 50, 1000])
    se = np.exp(rng.choice([0, 1]) * rng.normal(size=n))
    x = spike_and_normal(rng, n) + se * rng.normal(size=n)
    x = np.round(x) if seed % 5 == 0 else x
    grid = np.linspace(x.min(), x.max(), 300)
    for atoms in (300, grid):
        prior = sh.npmle(x, se, atoms)
        joint = stats.norm.pdf(x[:, None], prior.atoms, se[:, None]) * prior.weights
        density = joint.sum(axis=1)
        # No mixture on the grid has a mean log-likelihood higher by more than this maximum less 1.
        assert np.mean(stats.norm.pdf(x, grid[:, None], se) / density, axis=1).max() < 1 + 1e-8
        assert prior.log_likelihood(x, se) == pytest.approx(np.log(density).sum())
        np.testing.assert_allclose(sh.npeb(x, se, atoms), joint @ prior.atoms / density, atol=1e-9)


def test_an_outlier_does_not_coarsen_npeb():
    x = np.random.default_rng(0).normal(0, 2, 300)
    np.testing.assert_allclose(sh.npeb(np.r_[x, 1e9]), np.r_[sh.npeb(x), 1e9], atol=0.1, rtol=0)


def test_pooling_a_large_sample_barely_moves_npeb(monkeypatch):
    rng = np.random.default_rng(0)
    se = rng.uniform(0.5, 2, 25_000)
    x = rng.normal(2, 2, len(se)) * rng.integers(0, 2, len(se)) + se * rng.normal(size=len(se))
    pooled = sh.npeb(x, se)
    monkeypatch.setattr(nonparametric_prior, "POOL_ABOVE", len(x))
    assert np.mean(((pooled - sh.npeb(x, se)) / se) ** 2) < 1e-4


@pytest.mark.parametrize("method", sh.METHODS)
def test_units_order_and_degenerate_samples(method):
    rng = np.random.default_rng(4)
    x, se, order = rng.normal(0, 2, 60), rng.uniform(0.5, 2, 60), rng.permutation(60)
    fit, other = sh.shrink(x, method, se=se), sh.shrink(2.0**-40 * x[order], method, se=2.0**-40 * se[order])
    np.testing.assert_allclose(2.0**40 * other.values, fit.values[order], atol=1e-6)
    assert other.risk == pytest.approx(fit.risk, abs=1e-6)
    for degenerate in ([0.0], [7.0], [0.0] * 9, [3.0] * 9):
        fit = sh.shrink(degenerate, method)
        assert np.isfinite(fit.risk) and np.all((fit.values >= 0) & (fit.values <= degenerate[0]))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: sh.ridge([1, np.nan]), r"x\[1\] is nan"),
        (lambda: sh.lasso([[1, 2], [np.inf, 3]]), r"x\[1, 0\] is inf"),
        (lambda: sh.npeb([1, 2], se=[1, 0]), r"se\[1\] is 0"),
        (lambda: sh.lasso([1, 2], se=[1, 2, 3]), "each of the 2 estimates"),
        (lambda: sh.lasso([1, 2], -1), "zero or more"),
        (lambda: sh.lasso([1, 2], 1, "sure"), "not both"),
        (lambda: sh.pretest([1, 2], tune="cv"), "needs a panel"),
        (lambda: sh.pretest([[1, 2]], tune="sure"), "each unit's mean"),
        (lambda: sh.ridge([1, 2], tune="aic"), "'sure', 'cv'"),
        (lambda: sh.empirical_bayes([]), "no estimates"),
        (lambda: sh.james_stein(["a"]), "numbers only"),
        (lambda: sh.npeb(1e3 * np.arange(9000.0)), "too many"),
    ],
)
def test_bad_input_is_explained(call, message):
    with pytest.raises(sdtframe.SdtError, match=message):
        call()


@pytest.mark.parametrize(("n", "spread", "repeats"), [(20, 20, 300), (200, 2, 60), (200, 1000, 40)])
def test_the_risk_of_npeb_is_its_loss_on_average_however_spread_the_means(n, spread, repeats):
    rng = np.random.default_rng(n + spread)
    means = rng.normal(0, spread, n)
    fits = [sh.shrink(means + rng.normal(size=n), "npeb") for _ in range(repeats)]
    errors = [fit.risk - np.mean((fit.values - means) ** 2) for fit in fits]
    assert abs(np.mean(errors)) < 4 * np.std(errors) / np.sqrt(repeats) < 0.2


@pytest.mark.parametrize("size", [1, 4])
def test_npeb_spends_one_degree_of_freedom_on_each_tight_group(size):
    rng = np.random.default_rng(size)
    x = np.repeat([-40.0, 0.3, 25, 700], size) + rng.uniform(-0.3, 0.3, 4 * size)
    se = rng.uniform(0.7, 1.5, len(x))
    fit = sh.shrink(x, "npeb", se=se)
    assert fit.risk == pytest.approx(np.mean(((fit.values - x) / se) ** 2) + 2 / size - 1, abs=1e-4)
