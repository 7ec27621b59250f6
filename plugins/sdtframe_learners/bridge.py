"""scikit-learn's estimators, and any that follow its conventions, as learners."""

import difflib
import functools
import importlib
import importlib.util
import inspect
import warnings
from collections.abc import Iterable
from typing import Any

import numpy as np

import sdtframe

from .rows import LossArguments, as_class, class_cutoff, complete, fall_back

# Searched in this order, and no further than needed: importing them all takes longer than a small run.
_MODULES = (
    *("linear_model", "neighbors", "tree", "ensemble", "svm", "neural_network", "dummy", "naive_bayes"),
    *("discriminant_analysis", "kernel_ridge", "gaussian_process", "isotonic", "cross_decomposition"),
    *("calibration", "semi_supervised", "compose"),
)


def sklearn(
    name: str,
    features: np.ndarray,
    y: np.ndarray,
    *,
    output: str = "auto",
    default: float | None = None,
    new: np.ndarray,
    loss: str = "squared",
    loss_arguments: LossArguments = None,
    rng: np.random.Generator,
    **settings: Any,
) -> np.ndarray:
    """The scikit-learn regressor or classifier called `name`, built with the other keyword arguments."""
    kind = _estimator_class(name, settings)
    estimator = kind(**{key: _converted(key, value, _defaults(kind)[key]) for key, value in settings.items()})
    if "random_state" in _defaults(kind) and "random_state" not in settings:
        estimator.random_state = int(rng.integers(2**31))
    return _fit_and_predict(estimator, features, y, new, class_cutoff(loss, loss_arguments, output), default)


def check_call(**constants: Any) -> None:
    """Refuses an estimator or a setting that scikit-learn does not have."""
    if "name" in constants:
        own = inspect.signature(sklearn).parameters
        _estimator_class(constants["name"], [key for key in constants if key not in own])


def from_estimator(estimator: Any, name: str) -> "sdtframe.Predictor":
    """A learner that models call as `name(features, y, …)`, from any estimator or pipeline.

    Keyword arguments in the model go to `set_params`. Each `random_state` left at None is seeded by the run.
    """
    if not all(hasattr(estimator, method) for method in ("fit", "predict", "get_params")):
        raise sdtframe.SdtError(f"'{name}' needs an estimator with fit, predict and get_params")
    if inspect.isclass(estimator):
        raise sdtframe.SdtError(
            f"'{name}' needs an estimator and not its class: write {estimator.__name__}()"
        )

    def learner(
        features: np.ndarray,
        y: np.ndarray,
        *,
        output: str = "auto",
        default: float | None = None,
        new: np.ndarray,
        loss: str = "squared",
        loss_arguments: LossArguments = None,
        rng: np.random.Generator,
        **settings: Any,
    ) -> np.ndarray:
        from sklearn.base import clone

        fresh = clone(estimator)
        current = fresh.get_params()
        unseeded = [
            key for key in current if key.rpartition("__")[2] == "random_state" and current[key] is None
        ]
        seeds = {key: int(rng.integers(2**31)) for key in unseeded}
        fresh.set_params(
            **seeds | {key: _converted(key, value, current.get(key)) for key, value in settings.items()}
        )
        return _fit_and_predict(fresh, features, y, new, class_cutoff(loss, loss_arguments, output), default)

    learner.__doc__ = f"The estimator {type(estimator).__name__}, fitted afresh on each sample."
    return sdtframe.Predictor(learner, name=name, features="features")


def _fit_and_predict(
    estimator: Any,
    features: np.ndarray,
    y: np.ndarray,
    new: np.ndarray,
    cutoff: float | None,
    default: float | None,
) -> np.ndarray:
    from sklearn.utils import get_tags

    tags = get_tags(estimator)
    used = complete(features, y)
    known = ~np.isnan(new).any(1)
    if tags.input_tags.allow_nan:
        used, known = ~np.isnan(y), np.ones_like(known)
    if not used.any():
        return np.full(len(new), fall_back(default), float)
    answers = np.full(len(new), np.nan if default is None else default, float)
    features, y, new = features[used], y[used], new[known]
    if not known.any():
        return answers
    with warnings.catch_warnings():
        # An optimiser that stops early is part of the learner being judged, and would warn once a sample.
        # Ensembles also replay every filter for every tree, so one filter is faster than Python's many.
        warnings.resetwarnings()
        warnings.simplefilter("ignore")
        if tags.estimator_type == "classifier":
            answers[known] = _classify(estimator, features, y, new, cutoff)
        else:
            means = np.reshape(estimator.fit(features, y).predict(new), len(new))
            answers[known] = means if cutoff is None else as_class(means, cutoff)
    return answers


def _classify(
    estimator: Any, features: np.ndarray, y: np.ndarray, new: np.ndarray, cutoff: float | None
) -> Any:
    if np.all(y == y[0]):
        return y[0]
    estimator.fit(features, y)
    if cutoff == 0.5 or not hasattr(estimator, "predict_proba"):
        return estimator.predict(new)
    means = estimator.predict_proba(new) @ estimator.classes_
    return means if cutoff is None else as_class(means, cutoff)


@functools.cache
def _find(name: str) -> type:
    if importlib.util.find_spec("sklearn") is None:
        raise sdtframe.SdtError("sklearn(…) needs scikit-learn. Install it with: pip install 'sdtframe[ml]'")
    from sklearn.base import ClassifierMixin, RegressorMixin

    names = []
    for module in (importlib.import_module(f"sklearn.{module}") for module in _MODULES):
        for candidate, found in inspect.getmembers(module, inspect.isclass):
            own = found.__module__.startswith(module.__name__) and not candidate.startswith("_")
            if own and issubclass(found, ClassifierMixin | RegressorMixin):
                if candidate == name:
                    return found
                names.append(candidate)
    close = difflib.get_close_matches(name.rpartition(".")[2][:100], names, n=1)
    advice = (
        f"Did you mean '{close[0]}'?" if close else "Hand others in with sdtframe_learners.from_estimator."
    )
    raise sdtframe.SdtError(f"scikit-learn has no regressor or classifier named {name!r}. {advice}")


@functools.cache
def _defaults(kind: type) -> dict[str, Any]:
    return {key: parameter.default for key, parameter in inspect.signature(kind).parameters.items()}


def _estimator_class(name: Any, settings: Iterable[str]) -> type:
    if not isinstance(name, str):
        raise sdtframe.SdtError('sklearn takes a name first, as in sklearn("Ridge", x, y)')
    kind = _find(name)
    for key in settings:
        if key not in _defaults(kind):
            raise sdtframe.SdtError(f"{name} has no setting '{key}'. It has: {', '.join(_defaults(kind))}.")
    return kind


def _converted(key: str, value: Any, default: Any) -> Any:
    """A model's value as scikit-learn wants it: the language has no booleans, tuples or None."""
    if isinstance(value, str):
        return {"None": None, "1": 1, "1.0": 1.0}.get(value, value)
    if key.rpartition("__")[2] in ("max_features", "max_samples") and np.ndim(value) == 0 and value == 1:
        raise sdtframe.SdtError(
            f"scikit-learn reads {key} = 1 as one and 1.0 as all, and a model does not tell them apart: "
            'write "1" or "1.0", in quotes'
        )
    if isinstance(default, bool) and np.ndim(value) == 0 and value in (0, 1):
        return bool(value)
    if isinstance(value, np.ndarray) and value.ndim == 1:
        return tuple(int(element) if element % 1 == 0 else float(element) for element in value)
    return value
