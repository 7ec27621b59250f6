"""Penalised M-estimators as models call them, on batches of samples."""

import dataclasses
from typing import Any

import numpy as np

import sdtframe
from sdtframe_learners import Cutoff, LossArguments, audited, class_cutoff, learn

from .losses import FitError, SmoothLoss
from .tuning import TunedFit, Tuner

_SETTINGS = [field.name for field in dataclasses.fields(Tuner)]


def penalised_predictors(name: str, family: SmoothLoss | None = None) -> list[sdtframe.Predictor]:
    """The learner NAME with its audit, NAME_coef and NAME_penalty; with a loss of your own if it is given."""

    def tuner(settings: dict[str, Any], constants: tuple[str, ...]) -> Tuner:
        known = _SETTINGS[family is not None :]
        for key in settings.keys() - known:
            raise FitError(f"{name} has no setting '{key}'. It has: {', '.join(known)}.")
        for key in settings.keys() - constants:
            raise FitError(f"{key} must be a constant or depend on designs alone, not on the sample")
        return Tuner(**settings) if family is None else Tuner(family, **settings)

    def tuned(
        features: np.ndarray, y: np.ndarray, settings: dict[str, Any], constants: tuple[str, ...]
    ) -> TunedFit:
        return tuner(settings, constants).fit(np.atleast_3d(features), y)

    def predict(
        features: np.ndarray,
        y: np.ndarray,
        *,
        output: str = "auto",
        default: float | None = None,
        new: np.ndarray,
        loss: str = "squared",
        loss_arguments: LossArguments = None,
        constants: tuple[str, ...],
        **settings: Any,
    ) -> np.ndarray:
        """Ridge, lasso or elastic net tuned by cross-validation. See docs/cross-validation.md for settings."""
        return _predict(
            tuner(settings, constants), features, y, new, class_cutoff(loss, loss_arguments, output), default
        )

    def coef(
        features: np.ndarray, y: np.ndarray, *, constants: tuple[str, ...], **settings: Any
    ) -> np.ndarray:
        """The slopes of the tuned fit, one for each feature."""
        return tuned(features, y, settings, constants).coef

    def penalty(
        features: np.ndarray, y: np.ndarray, *, constants: tuple[str, ...], **settings: Any
    ) -> np.ndarray:
        """The penalty that cross-validation chooses."""
        return tuned(features, y, settings, constants).penalty

    return [
        *audited(sdtframe.Predictor(predict, name, features="features", batched=True)),
        sdtframe.Predictor(coef, f"{name}_coef", batched=True),
        sdtframe.Predictor(penalty, f"{name}_penalty", batched=True, returns="scalar"),
    ]


def logit_regression(
    features: np.ndarray,
    y: np.ndarray,
    intercept: bool = True,
    output: str = "auto",
    default: float | None = None,
    *,
    new: np.ndarray,
    loss: str = "squared",
    loss_arguments: LossArguments = None,
) -> np.ndarray:
    """Logit by maximum likelihood. Where classes separate, it is the limit of a vanishing ridge penalty."""
    tuner = Tuner("logit", penalties=0, intercept=intercept)
    return _predict(tuner, features, y, new, class_cutoff(loss, loss_arguments, output), default)


def _predict(
    tuner: Tuner,
    features: np.ndarray,
    y: np.ndarray,
    new: np.ndarray,
    cutoff: Cutoff,
    default: float | None,
) -> np.ndarray:
    def fit(features: np.ndarray, y: np.ndarray, used: np.ndarray, new: np.ndarray) -> np.ndarray:
        return tuner.loss.mean(tuner.fit(features, y).index(new))

    return learn(fit, features, y, new, cutoff, default)
