"""scikit-learn's estimators, and any that follow its conventions, as learners."""

import contextlib
import difflib
import functools
import importlib
import inspect
from collections.abc import Iterable
from typing import Any

import numpy as np

import sdtframe

from .estimators import answers_of, classifies, need_scikit_learn, quietly, seeded
from .rows import Classes, Cutoff, LossArguments, blank_answers, class_cutoff, complete, fall_back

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
    kind = estimator_class(name, settings)
    estimator = kind(**{key: _converted(key, value, _defaults(kind)[key]) for key, value in settings.items()})
    if "random_state" in _defaults(kind) and "random_state" not in settings:
        estimator.random_state = int(rng.integers(2**31))
    cutoff = _cutoff(estimator, y, loss, loss_arguments, output)
    return _fit_and_predict(estimator, features, y, new, cutoff, default)


def check_call(**constants: Any) -> None:
    """Refuses an estimator or a setting that scikit-learn does not have."""
    if "name" in constants:
        own = inspect.signature(sklearn).parameters
        estimator_class(constants["name"], [key for key in constants if key not in own])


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
        fresh = seeded(estimator, rng)
        current = fresh.get_params() if settings else {}
        fresh.set_params(**{key: _converted(key, value, current.get(key)) for key, value in settings.items()})
        cutoff = _cutoff(fresh, y, loss, loss_arguments, output)
        return _fit_and_predict(fresh, features, y, new, cutoff, default)

    learner.__doc__ = f"The estimator {type(estimator).__name__}, fitted afresh on each sample."
    return sdtframe.Predictor(learner, name=name, features="features")


def _fit_and_predict(
    estimator: Any,
    features: np.ndarray,
    y: np.ndarray,
    new: np.ndarray,
    cutoff: Cutoff,
    default: float | None,
) -> np.ndarray:
    """The estimator gets the rows that lack a feature too, and only if it refuses them are they left out.

    Its tags cannot be asked instead: a pipeline's do not tell that it starts with an imputer.
    """
    labelled, whole, known = ~np.isnan(y), complete(features, y), ~np.isnan(new).any(1)
    with quietly():
        if labelled.any() and not ((labelled == whole).all() and known.all()):
            with contextlib.suppress(ValueError):
                return answers_of(estimator, features[labelled], y[labelled], new, cutoff)
        if not whole.any():
            return blank_answers((len(new),), cutoff, fall_back(default))
        answers = blank_answers((len(new),), cutoff, default)
        if known.any():
            answers[known] = answers_of(estimator, features[whole], y[whole], new[known], cutoff)
    return answers


def _cutoff(estimator: Any, y: np.ndarray, loss: str, arguments: LossArguments, output: str) -> Cutoff:
    """Under a loss of the model's own, the mean of many classes is no answer for a classifier to give."""
    if loss == "expression" and output == "auto" and classifies(estimator):
        classes = (arguments or {}).get("classes")
        if classes is not None or not np.isin(y[~np.isnan(y)], (0, 1)).all():
            return Classes(classes, False)
    return class_cutoff(loss, arguments, output)


@functools.cache
def _find(name: str) -> type:
    need_scikit_learn("sklearn(…)")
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


def estimator_class(name: Any, settings: Iterable[str]) -> type:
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
