import importlib.util

import numpy as np
import pytest
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sdtframe import ModelError, SdtError, parse
from sdtframe_learners import bridge, from_estimator

X, NEW = np.split(np.random.default_rng(0).normal(size=(50, 2)), [30])
Y = 1.0 * (X[:, 0] + np.random.default_rng(1).normal(size=30) > 0)


def call(name, y=Y, x=X, seed=0, **settings):
    return bridge.sklearn(name, x, y, new=NEW, rng=np.random.default_rng(seed), **settings)


def test_a_classifier_answers_in_the_form_that_the_loss_calls_for():
    probability = LogisticRegression(C=2).fit(X, Y).predict_proba(NEW)[:, 1]
    for loss in ("squared", "log"):
        np.testing.assert_allclose(call("LogisticRegression", C=2, loss=loss), probability)
    for arguments, cutoff in (({}, 0.5), ({"false_negative": 3}, 0.25)):
        labels = call("LogisticRegression", C=2, loss="misclassification", loss_arguments=arguments)
        np.testing.assert_array_equal(labels, probability > cutoff)
    with pytest.raises(SdtError, match="one constant number"):
        call("LogisticRegression", loss="misclassification", loss_arguments={"false_negative": None})


def test_a_single_class_and_missing_outcomes():
    assert np.all(call("LogisticRegression", np.ones(30)) == 1)
    gaps = np.where(np.arange(30) < 5, np.nan, Y)
    np.testing.assert_allclose(call("Ridge", gaps), Ridge().fit(X[5:], Y[5:]).predict(NEW))
    assert np.all(call("Ridge", Y * np.nan, default=0.5) == 0.5)


def test_the_run_seeds_an_estimator_and_leaves_global_randomness_alone():
    before = np.random.get_state()[1].copy()
    pipeline = from_estimator(make_pipeline(StandardScaler(), RandomForestRegressor(2)), "forest").function
    for learn in (
        lambda seed: call("RandomForestRegressor", seed=seed, n_estimators=2),
        lambda seed: pipeline(X, Y, new=NEW, rng=np.random.default_rng(seed)),
    ):
        assert np.array_equal(learn(1), learn(1))
        assert not np.array_equal(learn(1), learn(2))
    assert np.array_equal(np.random.get_state()[1], before)


def test_values_of_the_language_become_booleans_tuples_and_none():
    np.testing.assert_allclose(
        call("Ridge", fit_intercept=0), Ridge(fit_intercept=False).fit(X, Y).predict(NEW)
    )
    assert (
        np.ptp(call("MLPRegressor", hidden_layer_sizes=np.array([3.0, 2]), activation="tanh", max_iter=2)) > 0
    )
    ours = call("RandomForestRegressor", n_estimators=2, max_depth="None", max_features="1.0", random_state=3)
    np.testing.assert_allclose(ours, RandomForestRegressor(2, random_state=3).fit(X, Y).predict(NEW))


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("RandomForestRegresor", {}, "Did you mean 'RandomForestRegressor'"),
        ("sklearn.linear_model.Ridge", {}, "no regressor or classifier"),
        ("StandardScaler", {}, "no regressor or classifier"),
        ("Ridge", {"lambda": 1}, "has no setting 'lambda'"),
        ("RandomForestRegressor", {"max_features": 1}, "in quotes"),
        ("Ridge", {"output": "label"}, "output must be"),
    ],
)
def test_mistakes_are_named(name, settings, message):
    with pytest.raises(SdtError, match=message):
        call(name, **settings)


def test_without_scikit_learn_the_error_says_how_to_install_it(monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(SdtError, match=r"pip install 'sdtframe\[ml\]'"):
        call("Lars")


@pytest.mark.parametrize(
    ("typed", "message"),
    [
        ('sklearn("Rigde", x, y)', "Did you mean 'Ridge'"),
        ('kfold_sklearn("Rigde", x, y, splits = 2)', "Did you mean 'Ridge'"),
        ('holdout_sklearn("Ridge", x, y, test_share = 0.5, default = 0, alfa = 2)', "no setting 'alfa'"),
    ],
)
def test_a_misspelling_is_placed_when_the_model_is_checked(typed, message):
    text = f"sample 9 {{ x ~ normal(0, 1); y ~ normal(x, 1) }}\npredict y given x\npredictor a = {typed}"
    with pytest.raises(ModelError, match=message) as caught:
        parse(text, file="m.sdt")
    assert str(caught.value).startswith("m.sdt:3:15: ") and "^" * len(typed) in str(caught.value)
    parse(text.replace("Rigde", "Ridge").replace("alfa", "alpha"))
