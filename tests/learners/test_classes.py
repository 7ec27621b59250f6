"""Many classes, and rows with gaps, in models."""

import numpy as np
import pandas as pd
import pytest
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import brier_score_loss, log_loss, zero_one_loss
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import sdtframe
from sdtframe_learners import bridge, from_estimator
from sdtframe_learners.scoring import scorer

THREE = """
sample 60 {{
  x ~ bernoulli(0.5)
  y ~ categorical(if x then [0.7, 0.2, 0.1] else [0.1, 0.3, 0.6])
}}
predict y given x
loss {}
predictor fitted = {}
"""
CHANCES = np.array([[0.7, 0.2, 0.1], [0.1, 0.3, 0.6]])


def run(text, draws=16, **options):
    cube = sdtframe.evaluate(sdtframe.parse(text, **options), draws=draws, workers=1)
    return cube.squeeze()


@pytest.mark.parametrize(
    ("loss", "lowest"),
    [
        ("misclassification", 0.35),
        ("= answer != outcome", 0.35),
        ("log", -(CHANCES * np.log(CHANCES)).sum() / 2),
        ("brier", 1 - (CHANCES**2).sum() / 2),
    ],
)
def test_a_classifier_of_three_classes_comes_near_the_lowest_risk(loss, lowest):
    cube = run(THREE.format(loss, 'sklearn("LogisticRegression", x, y)'))
    assert cube["risk"] - cube["regret"] == pytest.approx(lowest)
    assert 0 <= cube["regret"] < 0.06


def test_cell_shares_have_the_brier_regret_of_a_multinomial():
    text = THREE.format("brier", "least_squares(x, y)").replace("bernoulli(0.5)", "bernoulli(1)")
    cube = run(text.replace("60", "6"), 2000)
    expected = (1 - (CHANCES[0] ** 2).sum()) / 6
    assert abs(cube["regret"] - expected) <= 3.5 * cube["regret_se"] + 1e-9


@pytest.mark.parametrize(("answer", "risk"), [("2", 0.65), ("[0.5, 0.5, 0]", 0.675), ("2 - 2 * new.x", 0.35)])
def test_an_answer_is_a_class_or_a_probability_for_each(answer, risk):
    assert run(THREE.format("misclassification", answer))["risk"] == pytest.approx(risk)


def test_a_mean_is_no_class():
    with pytest.raises(sdtframe.SdtError, match="one of the 3 classes"):
        run(THREE.format("misclassification", "0.95"))


def test_classes_are_listed_or_read_from_a_table():
    text = (
        "sample 5 { z ~ binomial(2, 0.5); y = z + 1 }\npredict y\nloss misclassification%s\npredictor two = 2"
    )
    assert run(text % "(classes = [1, 2, 3])")["risk"] == pytest.approx(0.5)
    with pytest.raises(sdtframe.SdtError, match="list its values"):
        run((text % "").replace("two = 2", "one = 1"))
    text = "data d\nsample 2 { hidden i ~ categorical(repeat(0.25, 4)); y = d.y[i] }\npredict y\nloss log\npredictor p = [0.5, 0.25, 0.25]"
    assert run(text, data={"d": pd.DataFrame({"y": [3, 3, 5, 9]})})["risk"] == pytest.approx(1.5 * np.log(2))


@pytest.mark.parametrize("loss", ["log", "brier", "misclassification"])
def test_claims_are_those_of_scikit_learn(loss):
    rng, labels = np.random.default_rng(0), np.arange(3.0)
    x, y = rng.normal(size=(40, 2)), rng.choice(labels, 40)
    peer = LogisticRegression().fit(x, y)
    told = {"loss": loss, "loss_arguments": {"classes": labels}}
    answers = bridge.sklearn("LogisticRegression", x, y, new=x, rng=rng, **told)
    metric = {"log": log_loss, "brier": brier_score_loss, "misclassification": zero_one_loss}[loss]
    expected = metric(y, peer.predict(x) if loss == "misclassification" else peer.predict_proba(x))
    assert scorer(loss, {"classes": labels})(answers, y).mean() == pytest.approx(expected)


def test_a_pipeline_gets_its_incomplete_rows_and_an_estimator_that_refuses_them_does_not():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(30, 2)), rng.normal(size=30)
    x[::3, 0] = np.nan
    filling = make_pipeline(SimpleImputer(), Ridge())
    found = from_estimator(filling, "filling").function(x, y, new=x, rng=rng)
    np.testing.assert_allclose(found, filling.fit(x, y).predict(x))
    whole = ~np.isnan(x[:, 0])
    found = bridge.sklearn("Ridge", x, y, new=x, rng=rng, default=7)
    np.testing.assert_allclose(found[whole], Ridge().fit(x[whole], y[whole]).predict(x[whole]))
    assert np.all(found[~whole] == 7)


def test_no_contrived_sample_is_tried_on_an_estimator():
    coded = from_estimator(make_pipeline(OneHotEncoder(), Ridge()), "coded")
    text = "sample 60 { x ~ bernoulli(0.5); y ~ normal(x, 1) }\npredict y given x\npredictor p = coded(x, y)"
    assert run(text, 8, plugins=[coded])["regret"] < 0.2
