from pathlib import Path

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

import sdtframe
from sdtframe_penalised import SmoothLoss, penalised_predictors
from sdtframe_penalised.predictors import logit_regression

EXAMPLES = Path(__file__).parents[2] / "examples/learning"
LINEAR = """
sample 30 {
  x[3] ~ uniform(-1, 1)
  y ~ uniform(x[0] - 1, x[0] + 1)
}
predict y given x
"""


@pytest.mark.parametrize(
    ("name", "overrides", "published"),
    [("tuned_ridge", {"n": 50}, 3.41), ("tuned_ridge", {"n": 400}, 3.11), ("tuned_ridge_limit", {}, 3.08)],
)
def test_kasy_and_mackeys_simulation(name, overrides, published):
    text = (EXAMPLES / f"{name}.sdt").read_text().replace("predictor influence", "#")
    verdict = sdtframe.reduce(sdtframe.evaluate(sdtframe.parse(text, overrides), draws=600, workers=1))
    assert verdict["se"].item() < 0.06
    assert abs(verdict["value"].item() - published) < 3 * np.hypot(verdict["se"].item(), 0.015)


def test_logit_regression_is_maximum_likelihood_and_answers_when_classes_separate():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(3, 40, 2))
    y = 1.0 * np.stack([x[0, :, 0] > rng.normal(size=40), x[1, :, 0] > 0, np.ones(40)])
    answers = logit_regression(x, y, new=x)
    peer = LogisticRegression(C=np.inf, solver="newton-cholesky", tol=1e-12).fit(x[0], y[0])
    np.testing.assert_allclose(answers[0], peer.predict_proba(x[0])[:, 1], atol=1e-7)
    np.testing.assert_allclose(answers[1:], y[1:], atol=1e-6)


def test_a_users_loss_is_a_predictor():
    doubled = SmoothLoss(lambda y, index: ((index - y) ** 2, 2 * (index - y), 2))
    text = f"""{LINEAR}
    predictor bundled = penalised(x, y, penalty = "lasso", penalties = [0.5, 2])
    predictor own = doubled(x, y, penalty = "lasso", penalties = [1, 4])
    report ratio = doubled_penalty(x, y, penalties = [1, 4]) / penalised_penalty(x, y, penalties = [0.5, 2])
    """
    model = sdtframe.parse(text, plugins=penalised_predictors("doubled", doubled))
    cube = sdtframe.evaluate(model, draws=100, workers=1)
    bundled, own = cube["regret"].values.ravel()
    assert own == pytest.approx(bundled, rel=1e-7)
    np.testing.assert_allclose(cube["ratio"], 2)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("penalised(x, y, alpha = 1)", "no setting 'alpha'"),
        ("penalised(x, y, penalties = var(y))", "penalties must be a constant"),
        ("penalised(x, y, default = mean(y))", "default must be one constant"),
        ("kernel_regression(x, y, bandwidth = sd(y))", "bandwidth must be a positive constant"),
    ],
)
def test_a_wrong_setting_is_named(call, message):
    with pytest.raises(sdtframe.SdtError, match=message):
        sdtframe.evaluate(sdtframe.parse(f"{LINEAR}predictor p = {call}"), draws=20)


def test_k_fold_with_no_penalty_claims_what_least_squares_does():
    text = f"{LINEAR}predictor p = 0\nreport gap = kfold_penalised(x, y, penalties = [0]) - kfold_least_squares(x, y)"
    assert abs(sdtframe.evaluate(sdtframe.parse(text), draws=20)["gap"].item()) < 1e-9
