"""Analytic risks, against quadrature and simulation."""

import numpy as np
import pytest
from scipy import integrate, stats

import sdtframe_shrinkage as sh

PENALTIES = ["ridge", "lasso", "pretest"]
STATES = [(0, 0, 2), (0.5, -4, 2), (0.95, 2, 6), (0.3, 3, 0), (0.9, 0, 30)]


def risk_by_quadrature(rule, p, mu0, sigma0, breaks):
    """Integrates over x, with μ | x normal in the slab and 0 in the spike."""
    variance = 1 + sigma0**2

    def integrand(x):
        slab = (rule(x) - (mu0 + sigma0**2 * x) / variance) ** 2 + sigma0**2 / variance
        return p * stats.norm.pdf(x) * rule(x) ** 2 + (1 - p) * stats.norm.pdf(x, mu0, variance**0.5) * slab

    edges = np.unique([-400, -40, -8, 8, 40, 400, *breaks])
    return sum(
        integrate.fixed_quad(integrand, a, b, n=200)[0] for a, b in zip(edges, edges[1:], strict=False)
    )


@pytest.mark.parametrize("state", STATES)
def test_risks_match_quadrature(state):
    for method in PENALTIES:
        for lam in (0, 0.7, 3):
            expected = risk_by_quadrature(lambda x: getattr(sh, method)(x, lam), *state, [-lam, lam])  # noqa: B023
            assert sh.spike_normal_risk(method, lam, *state) == pytest.approx(expected, abs=1e-10)
        p, mu0, sigma0 = state
        assert sh.spike_normal_risk(method, np.inf, *state) == pytest.approx((1 - p) * (mu0**2 + sigma0**2))
    expected = risk_by_quadrature(lambda x: sh.spike_normal_posterior(x, *state), *state, [0])
    assert sh.optimal_risk(*state) == pytest.approx(expected, abs=1e-10)


def test_the_optimal_function_is_bayes_rule():
    x, mu = np.linspace(-8, 8, 9), np.linspace(-30, 30, 6001)
    slab = 0.3 * stats.norm.pdf(mu, 1, 2) * stats.norm.pdf(x[:, None], mu) * 0.01
    expected = slab @ mu / (slab.sum(axis=1) + 0.7 * stats.norm.pdf(x))
    np.testing.assert_allclose(sh.spike_normal_posterior(x, 0.7, 1, 2), expected, atol=1e-10)
    np.testing.assert_allclose(sh.spike_normal_posterior(100.0, [0, 0.5, 1], 0, 1), [50, 50, 0])


@pytest.mark.parametrize("method", PENALTIES)
def test_oracle_lambda_is_the_global_minimum(method):
    p, mu0, sigma0 = np.array([*STATES, (1, 0, 1), (0.99, 1, 0.5)]).T
    risk = sh.spike_normal_risk(method, sh.oracle_lambda(method, p, mu0, sigma0), p, mu0, sigma0)
    grid = np.r_[np.linspace(0, 20, 4001), np.inf][:, None]
    assert np.all(risk <= sh.spike_normal_risk(method, grid, p, mu0, sigma0).min(axis=0) + 1e-12)
    assert np.all(risk >= sh.optimal_risk(p, mu0, sigma0) - 1e-12)
    assert sh.oracle_lambda(method, 1, 0, 1) == np.inf


@pytest.mark.parametrize("method", PENALTIES)
def test_compound_risk_matches_simulation(method):
    mu = np.array([0, 0, 0, 0.5, -2, 6])
    means = np.tile(mu, 50_000)
    losses = (getattr(sh, method)(np.random.default_rng(0).normal(means), 1.3) - means) ** 2
    assert sh.compound_risk(method, 1.3, mu) == pytest.approx(losses.mean(), abs=4 * stats.sem(losses))
    best = sh.compound_risk(method, sh.compound_oracle_lambda(method, mu), mu)
    assert best <= sh.compound_risk(method, np.linspace(0, 10, 1001), mu).min() + 1e-12


def test_the_map_gives_the_slides_recommendations():
    best = sh.best_estimator_map([0, 0.5, 0.95], [0, 4], [2, 6])["best"]
    assert best.sel(p=0, mu0=0, sigma0=2) == "ridge"
    assert best.sel(p=0.5, mu0=0, sigma0=2) == "lasso"
    assert best.sel(p=0.95, mu0=4, sigma0=6) == "pretest"
