"""One fit of an estimator that follows scikit-learn's conventions."""

import contextlib
import importlib.util
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np

import sdtframe

from .rows import Classes, Cutoff, as_class, from_means


def need_scikit_learn(what: str) -> None:
    if importlib.util.find_spec("sklearn") is None:
        raise sdtframe.SdtError(f"{what} needs scikit-learn. Install it with: pip install 'sdtframe[ml]'")


def classifies(estimator: Any) -> bool:
    from sklearn.base import is_classifier

    try:
        return bool(is_classifier(estimator))
    except AttributeError:  # it does not descend from BaseEstimator, so it has no tags
        return getattr(estimator, "_estimator_type", "") == "classifier" or hasattr(
            estimator, "predict_proba"
        )


def seeded(estimator: Any, rng: np.random.Generator) -> Any:
    """A fresh copy, in which each `random_state` that was left at None is set from `rng`.

    It keeps to one thread unless it names a number, since the run has a worker on every core.
    """
    from sklearn.base import clone

    fresh = clone(estimator)
    settings = fresh.get_params()
    changes = {}
    for key, value in settings.items():
        if (name := key.rpartition("__")[2]) == "random_state" and value is None:
            changes[key] = int(rng.integers(2**31))
        elif name == "n_jobs" and value in (None, -1):
            changes[key] = 1
    return fresh.set_params(**changes) if changes else fresh


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """An optimiser that stops early is part of the learner being judged, and would warn once a sample."""
    with warnings.catch_warnings():
        # Ensembles replay every filter for every tree, so one filter is faster than Python's many.
        warnings.resetwarnings()
        warnings.simplefilter("ignore")
        yield


def answers_of(estimator: Any, features: Any, y: np.ndarray, new: Any, cutoff: Cutoff) -> np.ndarray:
    """Fits it, and answers for the members `new` in the form that `cutoff` asks for."""
    count = new.shape[0]
    if not classifies(estimator):
        return from_means(lambda own: np.reshape(estimator.fit(features, own).predict(new), count), y, cutoff)
    if np.all(y == y[0]):
        return _certainly(np.full(count, y[0]), cutoff)
    estimator.fit(features, y)
    wants_class = cutoff == 0.5 or (isinstance(cutoff, Classes) and not cutoff.probabilities)
    if wants_class or not hasattr(estimator, "predict_proba"):
        return _certainly(np.reshape(estimator.predict(new), count), cutoff)
    chances = estimator.predict_proba(new)
    if isinstance(cutoff, Classes):  # a class that the sample lacks gets no probability
        return chances @ (estimator.classes_[:, None] == cutoff.labels)
    means = chances @ estimator.classes_
    return means if cutoff is None else as_class(means, cutoff)


def _certainly(predicted: np.ndarray, cutoff: Cutoff) -> np.ndarray:
    if isinstance(cutoff, Classes) and cutoff.probabilities:
        return 1.0 * (predicted[:, None] == cutoff.labels)
    return predicted
