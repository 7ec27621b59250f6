"""scikit-learn estimators that tune their own penalty."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from .losses import FitError, SmoothLoss
from .tuning import Tuner


class _Penalised(BaseEstimator):
    _default_family: str

    def __init__(
        self,
        family: str | SmoothLoss | None = None,
        *,
        penalty: str = "ridge",
        l1_ratio: float | None = None,
        penalties: ArrayLike | None = None,
        method: str = "leverage",
        folds: int | None = None,
        subsample: int | None = None,
        fit_intercept: bool = True,
        standardise: bool = False,
        random_state: Any = 0,
    ) -> None:
        self.family = family
        self.penalty = penalty
        self.l1_ratio = l1_ratio
        self.penalties = penalties
        self.method = method
        self.folds = folds
        self.subsample = subsample
        self.fit_intercept = fit_intercept
        self.standardise = standardise
        self.random_state = random_state

    def _fit(self, X: np.ndarray, y: np.ndarray) -> Self:
        settings = self.get_params(deep=False)
        seed = check_random_state(settings.pop("random_state")).randint(2**31)
        settings["family"] = self.family or self._default_family
        tuner = Tuner(intercept=settings.pop("fit_intercept"), **settings)
        fit = tuner.fit(X[None], y[None], np.random.default_rng(seed))
        self.loss_ = tuner.loss
        self.penalties_, self.cv_loss_ = fit.penalties[0], fit.cv_loss[0]
        self.coef_path_, self.intercept_path_ = fit.coef_path[0], fit.intercept_path[0]
        self.penalty_, self.coef_, self.intercept_ = fit.penalty[0], fit.coef[0], fit.intercept[0]
        return self

    def _index(self, X: ArrayLike) -> np.ndarray:
        check_is_fitted(self)
        return validate_data(self, X, reset=False) @ self.coef_ + self.intercept_


class PenalisedRegressor(RegressorMixin, _Penalised):
    """Penalised regression, with `family` "squared" (the default), "poisson", "logit" or a `SmoothLoss`.

    The settings are those of `Tuner`. After `fit`, `penalty_`, `coef_` and `intercept_` hold the choice, and
    `penalties_` (descending), `cv_loss_`, `coef_path_` and `intercept_path_` the whole path.
    """

    _default_family = "squared"

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        return self._fit(*validate_data(self, X, y, y_numeric=True))

    def predict(self, X: ArrayLike) -> np.ndarray:
        index = self._index(X)
        return self.loss_.mean(index)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = self.family == "poisson"
        return tags


class PenalisedClassifier(ClassifierMixin, _Penalised):
    """Penalised logit for two classes, with the settings and fitted attributes of `PenalisedRegressor`.

    A `SmoothLoss` as `family` sees the classes as 0 and 1, and its `mean` is the probability of 1.
    """

    _default_family = "logit"

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        features, labels = validate_data(self, X, y)
        check_classification_targets(labels)
        self.classes_, coded = np.unique(labels, return_inverse=True)
        if len(self.classes_) > 2:
            raise FitError(f"Only binary classification is supported. y has {len(self.classes_)} classes.")
        if len(self.classes_) < 2:
            raise FitError("y has one class, and a classifier needs two")
        return self._fit(features, coded)

    def decision_function(self, X: ArrayLike) -> np.ndarray:
        return self._index(X)

    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        index = self._index(X)
        second = self.loss_.mean(index)
        return np.column_stack([1 - second, second])

    def predict(self, X: ArrayLike) -> np.ndarray:
        second = self.predict_proba(X)[:, 1] > 0.5
        return self.classes_[second.astype(int)]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags
