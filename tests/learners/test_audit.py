"""Claimed losses against scikit-learn's own validation."""

import numpy as np
import pytest
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import (
    log_loss,
    mean_absolute_error,
    mean_pinball_loss,
    mean_squared_error,
    zero_one_loss,
)
from sklearn.model_selection import cross_val_predict, train_test_split

import sdtframe
import sdtframe_learners
from sdtframe_learners.audit import pick

OFFERS = {offer.name: offer.function for offer in sdtframe_learners.sdt_predictors()}
X = np.random.default_rng(0).normal(size=(3, 33, 2))
Y = X[..., 0] + np.random.default_rng(1).normal(size=(3, 33))


@pytest.mark.parametrize(
    ("loss", "arguments", "metric"),
    [
        ("squared", {"weight": 2}, lambda y, fit: 2 * mean_squared_error(y, fit)),
        ("absolute", {}, mean_absolute_error),
        ("pinball", {"level": 0.2}, lambda y, fit: mean_pinball_loss(y, fit, alpha=0.2)),
    ],
)
def test_k_fold_on_a_batch(loss, arguments, metric):
    claims = OFFERS["kfold_least_squares"](
        features=X, y=Y, splits=4, new=X[:, :1], loss=loss, loss_arguments=arguments
    )
    expected = [
        metric(y, cross_val_predict(LinearRegression(), x, y, cv=4)) for x, y in zip(X, Y, strict=True)
    ]
    np.testing.assert_allclose(claims[:, 0], expected)


@pytest.mark.parametrize("loss", ["log", "misclassification"])
def test_a_test_set_for_a_learner_that_takes_one_sample(loss):
    x, test_x, y, test_y = train_test_split(X[0], 1.0 * (Y[0] > 0), test_size=0.3, shuffle=False)
    peer = LogisticRegression().fit(x, y)
    expected = (
        log_loss(test_y, peer.predict_proba(test_x))
        if loss == "log"
        else zero_one_loss(test_y, peer.predict(test_x))
    )
    common = {"name": "LogisticRegression", "new": x[:1], "loss": loss, "rng": np.random.default_rng(0)}
    split = OFFERS["holdout_sklearn"](features=X[0], y=1.0 * (Y[0] > 0), test_share=0.3, **common)
    given = OFFERS["holdout_sklearn"](features=x, y=y, test_features=test_x, test_y=test_y, **common)
    np.testing.assert_allclose([split[0], given[0]], expected)


def test_a_strangers_learner_has_its_weights_split_and_missing_rows_are_not_scored():
    def weighted_mean(x, y, weights, new):
        return np.full(len(new), np.nansum(weights * y) / weights[~np.isnan(y)].sum())

    _, kfold, _ = sdtframe_learners.audited(sdtframe.Predictor(weighted_mean, features="x"))
    x, y, weights = np.zeros((4, 1)), np.array([0, 4, 1, np.nan]), np.array([1.0, 3, 1, 1])
    claim = kfold.function(x=x, y=y, weights=weights, splits=2, new=x[:1], loss="squared")
    assert claim == pytest.approx(((0 - 1) ** 2 + (4 - 1) ** 2 + (1 - 3) ** 2) / 3)
    with pytest.raises(sdtframe.SdtError, match="validation scores"):
        kfold.function(x=x, y=y, weights=weights, new=x[:1], loss="expression")


def test_pick_takes_the_first_lowest_claim_and_never_hides_an_undefined_one():
    claims = np.array([[2, 1, 1], [np.inf, np.inf, np.inf], [np.inf, 3, 0], [0, np.nan, 1]])
    np.testing.assert_array_equal(pick(claims, np.array([10.0, 20, 30])), [20, 10, 30, np.nan])
