"""The table on which learners are compared, and how their answers on it are scored."""

import functools
import hashlib
import pickle
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

import sdtframe

from ..rows import Classes, Cutoff, class_cutoff
from ..scoring import LOSSES, scorer
from .calls import bound, parse_call

_CLASS_LOSSES = ("misclassification", "log", "brier")
# Log loss takes no probability for less than this, as in scikit-learn: one zero would make every risk infinite.
LEAST_PROBABILITY = float(np.finfo(float).eps)


class Table:
    """The features, as they were given, and the outcomes. It travels to workers as bytes that are made once."""

    def __init__(self, features: Any, y: np.ndarray) -> None:
        self.features, self.y = features, y

    def rows(self, positions: np.ndarray) -> Any:
        return getattr(self.features, "iloc", self.features)[positions]

    @functools.cached_property
    def _packed(self) -> bytes:
        import cloudpickle

        return cloudpickle.dumps((self.features, self.y), 5)

    @functools.cached_property
    def digest(self) -> str:
        return hashlib.sha256(self._packed).hexdigest()

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpacked, (self.digest, self._packed)


_LATEST: dict[str, Table] = {}  # a worker unpacks a table once, and keeps only one


def _unpacked(digest: str, packed: bytes) -> Table:
    if (table := _LATEST.get(digest)) is None:
        _LATEST.clear()
        table = _LATEST[digest] = Table(*pickle.loads(packed))
    return table


def checked_table(features: Any, y: Any) -> Table:
    import pandas as pd
    from scipy import sparse

    if sparse.issparse(features):
        features = features.tocsr()
    elif not hasattr(features, "shape"):
        features = np.asarray(features)
    if len(features.shape) == 0 or np.ndim(y) == 0 or np.shape(y)[1:] not in ((), (1,)):
        raise sdtframe.SdtError("X must be a table, and y one column")
    outcomes = y.iloc[:, 0] if isinstance(y, pd.DataFrame) else y
    outcomes = outcomes if isinstance(outcomes, pd.Series) else pd.Series(np.ravel(outcomes))
    if len(outcomes) != features.shape[0]:
        raise sdtframe.SdtError(f"X has {features.shape[0]:,} rows, and y has {len(outcomes):,}")
    faulty = outcomes.index[(outcomes.isna() | outcomes.isin([np.inf, -np.inf])).to_numpy()]
    if len(faulty):
        places = ", ".join(map(str, faulty[:5])) + f" and {len(faulty) - 5:,} more" * (len(faulty) > 5)
        raise sdtframe.SdtError(
            f"the outcome is missing or infinite in row{'s' * (len(faulty) > 1)} {places}. "
            "No learner can be scored there: fill in or remove those rows."
        )
    return Table(features, np.array(outcomes.tolist()))


@dataclass(frozen=True)
class Scoring:
    """The form that answers must take, and their loss."""

    name: str
    label: str
    cutoff: Cutoff
    loss: Callable[[np.ndarray, np.ndarray], Any]

    @property
    def needs_probabilities(self) -> bool:
        return self.name in ("log", "brier")

    def __call__(self, answers: np.ndarray, y: np.ndarray) -> np.ndarray:
        if self.needs_probabilities:
            least = LEAST_PROBABILITY * (self.name == "log")
            answers = np.clip(np.asarray(answers, float), least, 1 - least)
        if self.name in LOSSES and not isinstance(self.cutoff, Classes):
            answers, y = np.asarray(answers, float), np.asarray(y, float)
        losses = np.asarray(self.loss(answers, y), float)
        if losses.shape != y.shape:
            raise sdtframe.SdtError("the loss must give one number for each row")
        if not np.isfinite(losses).all():
            raise sdtframe.SdtError("an answer or its loss is not a finite number")
        return losses


def scoring_for(loss: Any, y: np.ndarray, classifiers: bool) -> Scoring:
    """`loss` is as in a model, or a function of predictions and outcomes. None picks one for the learners."""
    if callable(loss):
        return Scoring("", getattr(loss, "__name__", "custom"), None, loss)
    numeric = y.dtype.kind in "biuf"
    loss = ("misclassification" if classifiers or not numeric else "squared") if loss is None else loss
    name, positional, named = parse_call(loss, "loss", LOSSES)
    arguments = bound(
        loss, type(scorer(name, {"level": 0.5} if name == "pinball" else {})), positional, named
    )
    if name not in _CLASS_LOSSES and not numeric:
        raise sdtframe.SdtError(
            f"{name} loss needs numbers, and the outcome holds words. Use {' or '.join(_CLASS_LOSSES)}."
        )
    if name in _CLASS_LOSSES and not (numeric and np.isin(y, (0, 1)).all()):
        if y.dtype.kind == "f" and (y % 1).any():
            raise sdtframe.SdtError(f"{name} loss needs classes, and the outcome holds fractions")
        arguments["classes"] = np.unique(y)
    return Scoring(name, loss, class_cutoff(name, arguments, "auto"), scorer(name, arguments))
