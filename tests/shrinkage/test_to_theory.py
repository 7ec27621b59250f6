"""Shrinking to theory, against general-purpose optimisers and the slides' formulas."""

import itertools

import numpy as np
import pytest
from scipy import optimize

import sdtframe
import sdtframe_shrinkage as sh
from sdtframe_shrinkage import Theory, fit_theory


def random_covariance(rng, size, condition=30.0):
    basis = np.linalg.qr(rng.normal(size=(size, size)))[0]
    return basis * np.geomspace(1, 1 / condition, size) @ basis.T


def problem(seed, size=7, equalities=2, inequalities=5):
    rng = np.random.default_rng(seed)
    estimate, covariance = 1.5 * rng.normal(size=size), random_covariance(rng, size)
    return estimate, covariance, rng.normal(size=(equalities, size)), rng.normal(size=(inequalities, size))


def deviance(estimate, total, restricted):
    gap = estimate - restricted
    return np.linalg.slogdet(total)[1] + gap @ np.linalg.solve(total, gap)


def numerical_sure(estimate, covariance, theory, tau2, step=1e-5):
    def values(b):
        return fit_theory(b, covariance, theory, tau2=tau2).values

    shifts = step * np.eye(len(estimate))
    jacobian = np.column_stack([(values(estimate + h) - values(estimate - h)) / (2 * step) for h in shifts])
    bias = np.sum((values(estimate) - estimate) ** 2)
    return (bias + 2 * np.trace(jacobian @ covariance)) / np.trace(covariance) - 1


@pytest.mark.parametrize("seed", range(8))
def test_likelihood_fit_matches_a_joint_optimiser(seed):
    b, v, equal, at_most = problem(seed)
    rng = np.random.default_rng(seed + 100)
    prior = random_covariance(rng, 7) if seed % 2 else np.eye(7)
    equal_to, bound = rng.normal(size=2), rng.normal(size=5)
    theory = Theory(
        equal=equal,
        equal_to=equal_to,
        at_most=at_most,
        bound=bound,
        prior_covariance=prior if seed % 2 else None,
    )
    fit = fit_theory(b, v, theory, "likelihood")
    runs = [
        optimize.minimize(
            lambda w: deviance(b, v + w[-1] * prior, w[:-1]),
            np.r_[b, start],
            method="SLSQP",
            bounds=[(None, None)] * 7 + [(0, None)],
            constraints=[
                {"type": "eq", "fun": lambda w: equal @ w[:-1] - equal_to},
                {"type": "ineq", "fun": lambda w: bound - at_most @ w[:-1]},
            ],
            options={"ftol": 1e-13, "maxiter": 500},
        )
        for start in (0.0, 5.0)
    ]
    best = min((run for run in runs if run.success), key=lambda run: run.fun)
    restricted, tau2 = best.x[:-1], best.x[-1]
    assert fit.deviance == pytest.approx(best.fun, abs=1e-7)
    assert fit.tau2 == pytest.approx(tau2, rel=1e-3, abs=1e-6)
    posterior = restricted + tau2 * prior @ np.linalg.solve(v + tau2 * prior, b - restricted)
    np.testing.assert_allclose(fit.values, posterior, atol=1e-4)


def test_the_likelihood_finds_the_higher_of_two_peaks():
    b, variances = np.array([0.001, 0.0, 30, -30, 25]), np.array([1e-4, 1e-4, 1, 1, 1])
    fit = fit_theory(b, variances, Theory(equal=np.eye(5)))
    grid = [deviance(b, np.diag(variances + t), 0) for t in np.r_[0, np.geomspace(1e-6, 1e4, 2000)]]
    assert grid[0] < grid[1]
    assert min(grid) - 1e-4 < fit.deviance <= min(grid)


THEORIES = {
    "linear": lambda rng: Theory(equal=rng.normal(size=(2, 9)), at_most=rng.normal(size=(12, 9)), bound=0.2),
    "demand": lambda rng: sh.compensated_demand(3),
    "symmetric demand": lambda rng: sh.compensated_demand(3, symmetric=True),
    "hull": lambda rng: Theory(vertices=rng.normal(size=(15, 9)), prior_covariance=random_covariance(rng, 9)),
}


@pytest.mark.parametrize("name", THEORIES)
def test_sure_matches_numerical_derivatives_and_is_minimised(name):
    rng = np.random.default_rng(3)
    b, v, theory = 1.3 * rng.normal(size=9), random_covariance(rng, 9), THEORIES[name](rng)
    for tau2 in (0.0, 0.7):
        assert fit_theory(b, v, theory, tau2=tau2).risk == pytest.approx(
            numerical_sure(b, v, theory, tau2), abs=1e-4
        )
    grid = [fit_theory(b, v, theory, tau2=t).risk for t in np.geomspace(1e-3, 1e2, 60)]
    assert fit_theory(b, v, theory).risk <= min(grid) + 1e-9


@pytest.mark.parametrize("tune", ["likelihood", "sure"])
def test_spherical_noise_has_the_closed_form_that_the_search_finds(tune):
    b, _, equal, at_most = problem(1)
    theory = Theory(equal=equal, at_most=at_most)
    closed = fit_theory(b, 0.1, theory, tune)
    searched = fit_theory(b, 0.1 + 1e-8 * np.arange(7), theory, tune)
    assert len(closed.tried) == 2 < len(searched.tried)
    assert closed.tau2 == pytest.approx(searched.tau2, rel=1e-4)


def test_zero_variance_of_departures_gives_restricted_least_squares():
    b, v, equal, _ = problem(2)
    expected = b - v @ equal.T @ np.linalg.solve(equal @ v @ equal.T, equal @ b)
    np.testing.assert_allclose(sh.shrink_to_theory(b, v, equal, tau2=0), expected, atol=1e-12)
    close = fit_theory(expected + 1e-3 * b, v, Theory(equal=equal))
    assert close.tau2 == 0
    np.testing.assert_allclose(equal @ close.values, 0, atol=1e-12)


def test_an_estimate_that_obeys_the_theory_is_left_alone():
    fit = fit_theory([-1.0, -2.0], np.eye(2), Theory(at_most=np.eye(2)))
    assert (fit.tau2, fit.risk, list(fit.values)) == (0, 1, [-1, -2])


@pytest.mark.parametrize("tune", ["likelihood", "sure"])
@pytest.mark.parametrize("seed", range(5))
def test_redundant_restrictions_change_nothing(seed, tune):
    b, v, equal, at_most = problem(seed)
    plain = fit_theory(b, v, Theory(equal=equal, at_most=at_most), tune)
    padded = Theory(
        equal=[equal[0], 1e6 * equal[0], np.zeros(7)],
        at_most=[
            *at_most,
            *(3 * at_most),
            at_most[0] + at_most[1],
            equal[0],
            equal[1],
            -equal[1],
            np.zeros(7),
        ],
    )
    fit = fit_theory(b, v, padded, tune)
    np.testing.assert_allclose(fit.values, plain.values, atol=1e-6)
    assert fit.risk == pytest.approx(plain.risk, abs=1e-6)


@pytest.mark.parametrize("seed", range(10))
def test_ill_conditioned_covariance_meets_the_optimality_conditions(seed):
    b, _, equal, at_most = problem(seed, size=12, inequalities=15)
    v = random_covariance(np.random.default_rng(seed), 12, condition=1e12)
    theory = Theory(equal=equal, at_most=at_most)
    fit = fit_theory(b, v, theory, "likelihood")
    slack = -at_most @ fit.restricted
    assert slack.min() > -1e-8 and np.abs(equal @ fit.restricted).max() < 1e-8
    pull = np.linalg.solve(v + fit.tau2 * np.eye(12), b - fit.restricted)
    assert optimize.nnls(np.vstack([equal, -equal, at_most[slack < 1e-7]]).T, pull)[1] < 1e-7
    restricted = fit_theory(b, v, theory, tau2=0).values
    assert (at_most @ restricted).max() < 1e-7 and np.abs(equal @ restricted).max() < 1e-7


@pytest.mark.parametrize("unit", [1e-8, 1e8])
def test_units_do_not_matter(unit):
    b, v, equal, at_most = problem(4)
    for tune in ("likelihood", "sure"):
        scaled = sh.shrink_to_theory(unit * b, unit**2 * v, equal, at_most=at_most, tune=tune)
        np.testing.assert_allclose(
            scaled / unit, sh.shrink_to_theory(b, v, equal, at_most=at_most, tune=tune), atol=1e-6
        )


def test_a_known_combination_does_not_force_the_theory():
    shares = np.array([0.6, 0.25, 0.1, 0.05])
    v = (np.diag(shares) - np.outer(shares, shares)) / 500
    fit = fit_theory(shares, v, Theory(equal=np.eye(4), equal_to=0.25))
    assert fit.tau2 > 0.01 and fit.values.sum() == pytest.approx(1)
    np.testing.assert_allclose(fit.values, shares, atol=0.01)
    contradicted = fit_theory(shares, v, Theory(equal=np.eye(4)))
    assert contradicted.values.sum() == pytest.approx(1) and np.abs(contradicted.restricted).max() < 1e-9


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"equal": [[1, 0], [1, 0]], "equal_to": [0, 1]}, "contradict"),
        ({"at_most": [[1, 1], [-1, 0], [0, -1]], "bound": [-1, 0, 0]}, "contradict"),
        ({"equal": [[1, 0]], "at_most": [[1, 0]], "bound": -1}, "contradict"),
        ({"equal": [[1, 0, 0]]}, "one column for each of the 2"),
        ({}, "no restrictions"),
        ({"equal": [1, 0], "covariance": [[1, 2], [2, 1]]}, "not positive semi-definite"),
        ({"equal": [1, 0], "covariance": [[1, 0.5], [0, 1]]}, "symmetric"),
        ({"equal": [1, 0], "covariance": np.eye(3)}, "2 × 2"),
        ({"equal": [1, 0], "tau2": -1}, "zero or more"),
        ({"equal": [1, 0], "tune": "cv"}, "'likelihood', 'sure'"),
    ],
)
def test_bad_input_is_explained(arguments, message):
    with pytest.raises(sdtframe.SdtError, match=message):
        sh.shrink_to_theory([1.0, 2.0], **{"covariance": np.eye(2), **arguments})


def test_demand_with_spherical_noise_clips_eigenvalues():
    slutsky = np.random.default_rng(0).normal(size=(2, 4, 4))
    values, vectors = np.linalg.eigh((slutsky + slutsky.mT) / 2)
    expected = slutsky - vectors * np.maximum(values, 0)[:, None] @ vectors.mT
    np.testing.assert_allclose(sh.shrink_to_demand(slutsky, 0.3, 4, tau2=0), expected, atol=1e-10)


@pytest.mark.parametrize("condition", [10, 1e6])
def test_demand_matches_an_optimiser_over_factors(condition):
    rng = np.random.default_rng(1)
    b, v, quantities = rng.normal(size=(3, 4)), random_covariance(rng, 12, condition), np.array([1.0, 2, 0.5])
    whiten = np.linalg.inv(np.linalg.cholesky(v))

    def derivatives(w):
        factor, income = w[:9].reshape(3, 3), w[9:]
        return np.column_stack([-factor @ factor.T - np.outer(income, quantities), income])

    best = optimize.least_squares(
        lambda w: whiten @ (derivatives(w) - b).ravel(),
        rng.normal(size=12),
        xtol=1e-14,
        ftol=1e-14,
        gtol=1e-14,
    )
    ours = sh.shrink_to_demand(b, v, 3, symmetric=True, quantities=quantities, tau2=0)
    np.testing.assert_allclose(ours, derivatives(best.x), atol=1e-4)


@pytest.mark.parametrize("relative_to", [None, 0])
def test_ces_matches_the_fit_on_the_independent_rows(relative_to):
    rng = np.random.default_rng(5)
    differencing = np.eye(4) - (0.25 if relative_to is None else np.eye(4)[0])
    raw, noise = -0.5 * np.eye(4) + 0.3 * rng.normal(size=(4, 4)), 0.02 * random_covariance(rng, 16)
    spread = np.kron(differencing, np.eye(4))
    b, v, prior = spread @ raw.ravel(), spread @ noise @ spread.T, spread @ spread.T
    rows, direction = slice(4, None), differencing.ravel()[4:]
    best = optimize.minimize(
        lambda w: deviance(b[rows], (v + np.exp(w[1]) * prior)[rows, rows], w[0] * direction),
        [0, -2],
        tol=1e-10,
    )
    theta, tau2 = best.x[0], np.exp(best.x[1])
    pull = np.linalg.solve((v + tau2 * prior)[rows, rows], b[rows] - theta * direction)
    expected = theta * differencing.ravel() + tau2 * prior[:, rows] @ pull
    np.testing.assert_allclose(sh.shrink_to_ces(b.reshape(4, 4), v, relative_to).ravel(), expected, atol=1e-6)


def test_revealed_preference_on_three_pairs_is_the_triangle_inequality():
    menus, counts = [[1, 1, 0], [0, 1, 1], [1, 0, 1]], [40, 10, 35, 15, 8, 42]  # a > b > c > a
    frequencies, v = sh.choice_frequencies(counts, menus)
    for tune in ("likelihood", "sure"):
        expected = sh.shrink_to_theory(
            frequencies[::2], v[::2, ::2], at_most=[[1, 1, -1], [-1, -1, 1]], bound=[1, 0], tune=tune
        )
        np.testing.assert_allclose(
            sh.shrink_to_revealed_preference(counts, menus, tune)[::2], expected, atol=1e-6
        )
    restricted = sh.shrink_to_revealed_preference(counts, menus, tau2=0)
    assert restricted[0] + restricted[2] - restricted[4] == pytest.approx(1)


def test_revealed_preference_gives_probabilities_even_with_empty_cells():
    menus = np.array([menu for menu in itertools.product((0, 1), repeat=4) if sum(menu) > 1])
    rng, menu = np.random.default_rng(0), np.nonzero(menus)[0]
    for _ in range(5):
        counts = np.concatenate(
            [rng.multinomial(6, rng.dirichlet([0.3] * size)) for size in menus.sum(axis=1)]
        )
        values = sh.shrink_to_revealed_preference(counts, menus)
        assert values.min() >= 0
        np.testing.assert_allclose(np.bincount(menu, values), 1)


def test_capm_shrinks_the_alphas_alone():
    rng = np.random.default_rng(2)
    market = rng.normal(0.5, 4, 80)
    returns = rng.normal(0, 0.5, 6) + np.outer(market, rng.uniform(0.5, 1.5, 6)) + rng.normal(0, 2, (80, 6))
    betas, alphas = np.polyfit(market, returns, 1)
    noise = np.cov(returns - np.outer(market, betas), rowvar=False) / 80
    tau2 = optimize.minimize_scalar(
        lambda t: deviance(alphas, noise + t * np.eye(6), 0), bounds=(0, 5), options={"xatol": 1e-10}
    ).x
    expected = betas * market.mean() + tau2 * np.linalg.solve(noise + tau2 * np.eye(6), alphas)
    np.testing.assert_allclose(sh.shrink_to_capm(returns, market), expected, atol=1e-6)
    np.testing.assert_allclose(sh.shrink_to_capm(returns, market, tau2=0), betas * market.mean(), atol=1e-10)


@pytest.mark.parametrize("seed", range(6))
def test_a_cube_by_its_vertices_is_a_cube_by_its_faces(seed):
    rng = np.random.default_rng(seed)
    b, v = (
        np.round(rng.normal(0, 1.5, 8)) + 0.5 if seed else np.zeros(8),
        random_covariance(rng, 8) if seed % 2 else 1.0,
    )
    by_vertices = fit_theory(b, v, Theory(vertices=list(itertools.product((-1, 1), repeat=8))))
    by_faces = fit_theory(b, v, Theory(at_most=np.vstack([np.eye(8), -np.eye(8)]), bound=1))
    np.testing.assert_allclose(by_vertices.values, by_faces.values, atol=1e-5)  # SURE places τ² to 5e-6
    assert by_vertices.risk == pytest.approx(by_faces.risk, abs=1e-6)
