import numpy as np
import pytest
from sklearn.datasets import load_breast_cancer, load_diabetes
from sklearn.linear_model import RidgeCV
from sklearn.utils.estimator_checks import check_estimator

from sdtframe_penalised.estimators import PenalisedClassifier, PenalisedRegressor


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.parametrize(
    "estimator",
    [
        PenalisedRegressor(),
        PenalisedRegressor("poisson", penalty="lasso", penalties=[10, 0.1]),
        PenalisedClassifier(),
        PenalisedClassifier(penalty="elastic_net", method="kfold", penalties=[10, 0.1]),
    ],
    ids=repr,
)
def test_check_estimator(estimator):
    results = check_estimator(estimator)
    assert sum(result["status"] == "passed" for result in results) > 40


def test_ridge_agrees_with_scikit_learns_leave_one_out():
    x, y = load_diabetes(return_X_y=True)
    grid = np.geomspace(10, 1e-4, 15)
    ours, peer = PenalisedRegressor(penalties=grid).fit(x, y), RidgeCV(grid, store_cv_results=True).fit(x, y)
    assert ours.penalty_ == peer.alpha_
    np.testing.assert_allclose(2 * ours.cv_loss_, peer.cv_results_.mean(0))
    np.testing.assert_allclose(ours.predict(x), peer.predict(x))


def test_the_default_grid_brackets_the_best_penalty_on_unscaled_columns():
    x, y = load_breast_cancer(return_X_y=True)
    labels = np.array(["malignant", "benign"])[y]
    fitted = PenalisedClassifier().fit(x, labels)
    assert fitted.penalties_[-1] < fitted.penalty_ < fitted.penalties_[1]
    assert fitted.score(x, labels) > 0.97
