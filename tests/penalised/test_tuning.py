"""The solver against scikit-learn's, and each tuning method against refits or the formula written out."""

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import expit
from sklearn.linear_model import ElasticNet, LinearRegression, LogisticRegression, PoissonRegressor, Ridge

from sdtframe import SdtError
from sdtframe_penalised import SmoothLoss, Tuner
from sdtframe_penalised.losses import LOSSES

FAMILIES = ["squared", "logit", "poisson"]
PENALTIES = ["ridge", "lasso", "elastic_net"]


def draw(family, n, p, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(n, p))
    index = 0.3 + x @ (np.arange(p) < 3) * 0.5
    y = {
        "squared": index + rng.normal(size=n),
        "logit": rng.random(n) < expit(index),
        "poisson": rng.poisson(np.exp(index)),
    }[family]
    return x, y.astype(float)


def fit(x, y, **settings):
    return Tuner(**settings).fit(x[None], y[None])


def brute_force(x, y, **settings):
    """Leave-one-out loss from n fits on arrays that really lack the row."""
    keep = ~np.eye(len(y), dtype=bool)
    tuner = Tuner(**settings)
    refits = tuner.fit(np.stack([x[rows] for rows in keep]), np.stack([y[rows] for rows in keep]))
    index = refits.intercept_path + np.einsum("nlp,np->nl", refits.coef_path, x)
    return tuner.loss.at(y[:, None], index)[0].mean(0)


@pytest.mark.parametrize(
    ("family", "penalty", "peer"),
    [
        ("squared", "ridge", Ridge(alpha=3)),
        ("squared", "lasso", ElasticNet(alpha=3 / 60, l1_ratio=1, tol=1e-12)),
        ("squared", "elastic_net", ElasticNet(alpha=3 / 60, l1_ratio=0.5, tol=1e-12)),
        ("logit", "ridge", LogisticRegression(C=1 / 3, solver="newton-cholesky", tol=1e-12)),
        ("poisson", "ridge", PoissonRegressor(alpha=3 / 60, solver="newton-cholesky", tol=1e-12)),
    ],
)
def test_coefficients_match_scikit_learn(family, penalty, peer):
    x, y = draw(family, 60, 8)
    ours = fit(x + 5, y, family=family, penalty=penalty, penalties=3)
    peer.fit(x + 5, y)
    np.testing.assert_allclose(ours.coef[0], peer.coef_.ravel(), atol=1e-7)
    np.testing.assert_allclose(ours.intercept[0], np.ravel(peer.intercept_)[0], atol=1e-6)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("penalty", PENALTIES)
@pytest.mark.parametrize(("n", "p"), [(50, 5), (25, 24), (15, 30)])
def test_every_fit_on_the_default_path_meets_the_optimality_conditions(family, penalty, n, p):
    x, y = draw(family, n, p, seed=n)
    x[:, 1] = x[:, 0]
    tuner = Tuner(family, penalty)
    path = tuner.fit(x[None], y[None])
    coef, size, share = path.coef_path[0, 1:], path.penalties[0, 1:, None], tuner.lasso_share
    error = tuner.loss.mean(path.intercept_path[0, 1:, None] + coef @ x.T) - y
    pull = -error @ x - size * (1 - share) * coef
    np.testing.assert_allclose(error.sum(1), 0, atol=1e-5)
    assert np.all(np.abs(pull) <= size * share + 1e-5)
    assert np.all(np.abs(pull - size * share * np.sign(coef))[coef != 0] < 1e-5)
    assert not path.coef_path[0, 0].any()


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("penalty", PENALTIES)
def test_exact_leave_one_out_is_brute_force_and_so_is_n_fold(family, penalty):
    x, y = draw(family, 30, 4)
    settings = {"family": family, "penalty": penalty, "penalties": [np.inf, 5, 0.5, 0]}
    expected = brute_force(x, y, **settings)
    np.testing.assert_allclose(fit(x, y, method="loo", **settings).cv_loss[0], expected, rtol=1e-6)
    np.testing.assert_allclose(
        fit(x, y, method="kfold", folds=30, **settings).cv_loss[0], expected, rtol=1e-6
    )


def test_k_fold_matches_scikit_learn_on_the_same_folds():
    x, y = draw("squared", 23, 3)
    fold = np.random.default_rng(0).random(23).argsort().argsort() % 4
    errors = [Ridge(2).fit(x[fold != k], y[fold != k]).predict(x[fold == k]) - y[fold == k] for k in range(4)]
    ours = fit(x, y, method="kfold", folds=4, penalties=2).cv_loss[0, 0]
    assert ours == pytest.approx(np.mean(np.concatenate(errors) ** 2) / 2)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("penalty", PENALTIES)
def test_the_approximations_are_close_to_refits_when_rows_are_many(family, penalty):
    x, y = draw(family, 200, 6)
    settings = {"family": family, "penalty": penalty, "penalties": [30, 3, 0.3]}
    expected = brute_force(x, y, **settings)
    np.testing.assert_allclose(fit(x, y, **settings).cv_loss[0], expected, rtol=5e-3)
    np.testing.assert_allclose(fit(x, y, method="influence", **settings).cv_loss[0], expected, rtol=2e-2)


def test_the_influence_formula_is_that_of_the_slides():
    x, y = draw("logit", 80, 4)
    ours = fit(x, y, family="logit", method="influence", penalties=2, intercept=False)
    p = expit(x @ ours.coef[0])
    gradients = x * (p - y)[:, None]
    hessian = x.T @ (x * (p * (1 - p))[:, None]) + 2 * np.eye(4)
    in_sample = -np.mean(y * np.log(p) + (1 - y) * np.log(1 - p))
    expected = in_sample + np.trace(gradients @ np.linalg.solve(hessian, gradients.T)) / 80
    assert ours.cv_loss[0, 0] == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize("method", ["influence", "leverage"])
def test_a_subsample_estimates_the_whole_formula_without_bias(method):
    x, y = draw("logit", 60, 4)
    y[:7] = np.nan
    settings = {"family": "logit", "method": method, "penalties": 1}
    whole = fit(x, y, **settings).cv_loss[0, 0]
    parts = Tuner(subsample=10, **settings).fit(np.tile(x, (1000, 1, 1)), np.tile(y, (1000, 1))).cv_loss
    assert parts.std() > 0
    assert abs(parts.mean() - whole) < 3 * parts.std() / np.sqrt(1000)
    assert fit(x, y, subsample=500, **settings).cv_loss[0, 0] == pytest.approx(whole)


@pytest.mark.parametrize("p", [28, 29, 30, 45])
def test_with_p_near_n_the_correction_is_exact_for_ridge_and_the_plain_formula_is_not(p):
    x, y = draw("squared", 30, p)
    grid = [100, 10, 1, 0.01]
    expected = brute_force(x, y, penalties=grid)
    np.testing.assert_allclose(fit(x, y, penalties=grid).cv_loss[0], expected, rtol=1e-8)
    np.testing.assert_allclose(fit(x, y, penalties=grid, subsample=30).cv_loss[0], expected, rtol=1e-6)
    assert fit(x, y, penalties=grid, method="influence").cv_loss[0, -1] < expected[-1] / 10


def test_no_penalty_is_the_limit_of_small_ones_when_the_fit_interpolates():
    x, y = draw("squared", 12, 20)
    held_out = [
        LinearRegression().fit(np.delete(x, i, 0), np.delete(y, i)).predict(x[[i]])[0] for i in range(12)
    ]
    assert fit(x, y, penalties=0).cv_loss[0, 0] == pytest.approx(np.mean((held_out - y) ** 2) / 2)


@pytest.mark.parametrize("separable", [False, True])
def test_logit_ridge_chooses_nearly_as_well_as_refits_with_p_near_n_or_separable_classes(separable):
    x, y = draw("logit", 60, 4 if separable else 55)
    if separable:
        y = (x[:, 0] + x[:, 1] > 0).astype(float)
    settings = {"family": "logit", "penalties": np.geomspace(100, 1e-4, 13)}
    expected = brute_force(x, y, **settings)
    ours = fit(x, y, **settings)
    assert expected[ours.cv_loss[0].argmin()] < expected.min() + 0.02
    np.testing.assert_allclose(ours.cv_loss[0, :5], expected[:5], rtol=0.05)
    assert fit(x, y, method="influence", **settings).penalty[0] == pytest.approx(1e-4)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("penalty", PENALTIES)
@pytest.mark.parametrize("method", ["leverage", "influence", "loo"])
def test_constant_columns_and_incomplete_rows_change_nothing(family, penalty, method):
    x, y = draw(family, 30, 2)
    settings = {"family": family, "penalty": penalty, "method": method, "penalties": [4, 1, 0]}
    padded = np.column_stack([x, np.full(30, 0.1), np.zeros(30)])
    padded = np.vstack([[np.nan, 1, 2, 3], [9, 9, 9, 9], padded])
    ours, plain = fit(padded, np.r_[1, np.nan, y], **settings), fit(x, y, **settings)
    np.testing.assert_allclose(ours.cv_loss, plain.cv_loss, rtol=1e-7)
    np.testing.assert_allclose(ours.coef[0], np.r_[plain.coef[0], 0, 0], atol=1e-7)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("penalty", PENALTIES)
@pytest.mark.parametrize("method", ["leverage", "influence", "loo", "kfold"])
@pytest.mark.parametrize("n", [1, 6])
def test_a_constant_outcome_is_predicted(family, penalty, method, n):
    x = np.tile(draw(family, n, 2)[0], (3, 1, 1))
    x[2] = 1
    tuner = Tuner(family, penalty, method=method, penalties=None if method == "leverage" else [np.inf, 1, 0])
    y = np.repeat([[0.0], [1.0], [1.0]], n, axis=1)
    np.testing.assert_allclose(tuner.loss.mean(tuner.fit(x, y).index(x)), y, atol=1e-6)


@pytest.mark.parametrize("penalty", PENALTIES[:2])
def test_units_and_offsets_do_not_matter_when_standardised(penalty):
    x, y = draw("squared", 40, 3)
    moved = x * [1e-6, 1, 1e6] + [0, 1e6, 0]
    plain, ours = (fit(*data, penalty=penalty, standardise=True) for data in ((x, y), (moved, y + 1e8)))
    np.testing.assert_allclose(ours.index(moved[None]) - 1e8, plain.index(x[None]), atol=1e-6)


def test_a_sample_is_fitted_the_same_alone_and_in_a_batch():
    x, y = map(np.stack, zip(*(draw("logit", 25, 4, seed) for seed in range(6)), strict=True))
    together = Tuner("logit", "lasso").fit(x, y)
    for at in range(6):
        alone = fit(x[at], y[at], family="logit", penalty="lasso")
        np.testing.assert_allclose(together.coef_path[at], alone.coef_path[0], atol=1e-6)


def pseudo_huber(y, index):
    root = np.hypot(1, index - y)
    return root - 1, (index - y) / root, root**-3


def cauchy(y, index):
    spread = 1 + (index - y) ** 2
    return np.log(spread), 2 * (index - y) / spread, (4 - 2 * spread) / spread**2


@pytest.mark.parametrize("derivatives", [pseudo_huber, cauchy])
def test_a_users_own_loss(derivatives):
    x, y = draw("squared", 150, 3)
    y[0] = 50
    settings = {"family": SmoothLoss(derivatives), "penalties": 4}
    ours = fit(x, y, **settings)
    peer = minimize(lambda b: derivatives(y, b[0] + x @ b[1:])[0].sum() + 2 * b[1:] @ b[1:], np.zeros(4))
    np.testing.assert_allclose(ours.coef[0], peer.x[1:], atol=1e-4)
    np.testing.assert_allclose(ours.cv_loss[0], brute_force(x, y, **settings), rtol=2e-3)


@pytest.mark.parametrize("family", FAMILIES)
def test_the_bundled_derivatives_pass_the_check_that_users_losses_get(family):
    x, y = draw(family, 50, 1)
    LOSSES[family].check_derivatives(y, 10 * x[:, 0])

    def doubled_curvature(y, index):
        value, slope, curvature = LOSSES[family].at(y, index)
        return value, slope, 2 * curvature

    with pytest.raises(SdtError, match="second derivative"):
        fit(x, y, family=SmoothLoss(doubled_curvature))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"family": "probit"}, "family must be one of"),
        ({"penalty": 3}, "penalty must be one of"),
        ({"method": "gcv"}, "method must be one of"),
        ({"penalties": [1, -1]}, "none negative"),
        ({"penalties": "many"}, "none negative"),
        ({"l1_ratio": 0.3}, "only with penalty"),
        ({"penalty": "elastic_net", "l1_ratio": 2}, r"in \[0, 1\]"),
        ({"folds": 5}, "only with method"),
        ({"method": "kfold", "folds": 1}, "at least 2"),
        ({"subsample": 0.5}, "whole number"),
        ({"family": "logit"}, r"outcomes in \[0, 1\]"),
    ],
)
def test_bad_settings_are_refused(settings, message):
    with pytest.raises(SdtError, match=message):
        fit(*draw("squared", 10, 2), **settings)


@pytest.mark.parametrize("seed", range(4))
def test_poisson_counts_from_zero_to_a_million_are_interpolated_without_a_penalty(seed):
    rng = np.random.default_rng(seed)
    x = rng.standard_t(2, (12, 45))
    y = rng.poisson(np.exp(np.clip(8 * x[:, 0], -20, 14))).astype(float)
    path = fit(x, y, family="poisson", penalty="lasso", method="loo", penalties=[np.inf, 10, 1e-3, 0])
    np.testing.assert_allclose(np.exp(path.intercept_path[0, -1] + x @ path.coef_path[0, -1]), y, atol=1e-3)


def test_two_rows_cannot_tell_penalties_apart_so_the_largest_is_chosen():
    rng = np.random.default_rng(0)
    x = 1 + rng.normal(size=(500, 2, 1)) * 1e-4
    assert np.isinf(Tuner().fit(x, rng.normal(size=(500, 2))).penalty).all()
