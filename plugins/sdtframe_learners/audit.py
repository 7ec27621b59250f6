"""What K-fold validation or a test set would claim for a learner, as a statistic of the sample."""

import inspect
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import sdtframe

from .rows import LossArguments, check_count, complete
from .scoring import scorer

# A learner's arguments with training rows only, the held-out features and outcomes, and which of those are unseen.
Split = tuple[dict[str, Any], np.ndarray, np.ndarray, np.ndarray]


def _unseen(y: np.ndarray, held: np.ndarray | None, training: np.ndarray | None) -> np.ndarray:
    """False for each held-out outcome whose row of a resampled table was also drawn for training."""
    if held is None or training is None:
        return np.ones(y.shape, bool)
    # One search serves all samples.
    samples = np.arange(np.prod(y.shape[:-1], dtype=int)).reshape(*y.shape[:-1], 1)
    offsets = (1 + max(held.max(initial=0), training.max(initial=0))) * samples
    return ~np.isin(held + offsets, training + offsets)


def audited(learner: sdtframe.Predictor) -> list[sdtframe.Predictor]:
    """The learner NAME itself, `kfold_NAME` and `holdout_NAME`.

    The two take the learner's arguments, and give its mean loss on held-out rows. The outcome is the
    parameter that follows the features.
    """
    audit = _Audit(learner)
    kfold = f"The loss that K-fold validation claims for {learner.name}, over `splits` runs of rows."
    holdout = f"The loss of {learner.name} on the last `test_share` of the rows, or on a given test set."
    test = dict.fromkeys(["test_share", "test_features", "test_y", "table_row_of_test_y"])
    return [
        learner,
        audit.offer("kfold", audit.kfold, kfold, splits=5),
        audit.offer("holdout", audit.holdout, holdout, **test),
    ]


def pick(claims: np.ndarray, answers: np.ndarray) -> np.ndarray:
    """The answer whose claimed loss is lowest; among equal claims, the first."""
    if claims.shape[-1] != answers.shape[-1]:
        raise sdtframe.SdtError(f"there are {claims.shape[-1]} claims for {answers.shape[-1]} answers")
    least = claims.min(-1, keepdims=True)
    tied = claims <= least + 1e-12 * np.abs(least)
    first = tied & (np.cumsum(tied, -1) == 1)
    return np.where(np.isnan(least[..., 0]), np.nan, np.where(first, answers, 0).sum(-1))


class _Audit:
    def __init__(self, learner: sdtframe.Predictor) -> None:
        names = list(learner.signature().parameters)
        if learner.features not in names[:-1]:
            raise sdtframe.SdtError(f"{learner.name} is not a learner, with features and then an outcome")
        self.learner = learner
        self.features, self.outcome = learner.features, names[names.index(learner.features) + 1]
        self.axis = int(learner.batched)
        self.wanted = [name for name in ("loss", "loss_arguments") if learner.takes(name)]

    def offer(
        self, prefix: str, split: Callable[..., Iterator[Split]], doc: str, **options: Any
    ) -> sdtframe.Predictor:
        table_row = f"table_row_of_{self.outcome}"

        def claim(*, new: np.ndarray, loss: str, loss_arguments: LossArguments = None, **given: Any) -> Any:
            chosen = {name: given.pop(name, default) for name, default in options.items()}
            table_rows = given.pop(table_row, None)
            value = self.score(split(given, table_rows, **chosen), loss, loss_arguments)
            return np.broadcast_to(value[..., None], new.shape[:-1])

        def check(**constants: Any) -> None:
            if self.learner.check is not None:
                self.learner.check(
                    **{name: value for name, value in constants.items() if name not in options}
                )

        parameters = dict(inspect.signature(self.learner.function).parameters)
        if taken := parameters.keys() & options:
            raise sdtframe.SdtError(
                f"{self.learner.name} cannot be audited: it has a parameter '{min(taken)}'"
            )
        for name, default in (options | {table_row: None, "loss": "squared", "loss_arguments": None}).items():
            parameters[name] = inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default)
        ordered = sorted(parameters.values(), key=lambda parameter: parameter.kind)
        vars(claim)["__signature__"], claim.__doc__ = inspect.Signature(ordered), doc
        name = f"{prefix}_{self.learner.name}"
        return sdtframe.Predictor(
            claim, name, batched=self.learner.batched, features=self.features, returns="scalar", check=check
        )

    def kfold(self, given: dict[str, Any], table_rows: Any, splits: int) -> Iterator[Split]:
        """Runs of rows, as scikit-learn's KFold takes them, so that rival learners meet the same folds."""
        rows = np.arange(given[self.outcome].shape[-1])
        for held in np.array_split(rows, min(check_count("splits", splits, 2), max(1, len(rows)))):
            yield self.without(given, table_rows, held)

    def holdout(
        self,
        given: dict[str, Any],
        table_rows: Any,
        test_share: Any,
        test_features: Any,
        test_y: Any,
        table_row_of_test_y: Any,
    ) -> Iterator[Split]:
        y = given[self.outcome]
        if test_features is None and test_y is None:
            share = 0.2 if test_share is None else test_share
            if not (isinstance(share, int | float) and 0 < share < 1):
                raise sdtframe.SdtError("test_share must be a constant between 0 and 1")
            n = y.shape[-1]
            yield self.without(given, table_rows, np.arange(n - int(np.ceil(share * n * (1 - 1e-12))), n))
            return
        if test_share is not None or test_features is None or test_y is None:
            raise sdtframe.SdtError("give either test_share, or both test_features and test_y")
        p = given[self.features].shape[-1]
        shape = (*y.shape[:-1], np.shape(test_y)[-1])
        if p == 1 and np.shape(test_features)[-1] == shape[-1]:
            test_features = test_features[..., None]
        if np.shape(test_features)[-2:] != (shape[-1], p):
            raise sdtframe.SdtError(f"test_features must hold the same {p} features, for each row of test_y")
        test_features, test_y = (
            np.broadcast_to(test_features, (*shape, p)).copy(),
            np.broadcast_to(test_y, shape),
        )
        yield given, test_features, test_y, _unseen(test_y, table_row_of_test_y, table_rows)

    def without(self, given: dict[str, Any], table_rows: Any, held: np.ndarray) -> Split:
        """Every argument with the outcome's rows is split: the features, and weights or groups if any."""
        y = given[self.outcome]
        training = {
            name: np.delete(value, held, self.axis) if np.shape(value)[: y.ndim] == y.shape else value
            for name, value in given.items()
        }
        y, tested, trained = y.take(held, self.axis), None, None
        if table_rows is not None:
            tested, trained = table_rows.take(held, self.axis), np.delete(table_rows, held, self.axis)
        return training, given[self.features].take(held, self.axis), y, _unseen(y, tested, trained)

    def score(self, splits: Iterator[Split], loss: str, arguments: LossArguments) -> np.ndarray:
        context = {"loss": loss, "loss_arguments": arguments}
        total, count, losses = np.zeros(()), np.zeros(()), scorer(loss, arguments)
        for training, features, y, unseen in splits:
            if np.isnan(y).all():
                continue
            answers = self.learner.function(**training, new=features, **{k: context[k] for k in self.wanted})
            answers = np.reshape(answers, y.shape if np.size(answers) == y.size else (*y.shape, -1))
            # An incomplete row counts if the learner has an answer of its own for it.
            own = ~np.isnan(answers.reshape(*y.shape, -1)).any(-1) & (training.get("default") is None)
            scored = complete(features, y) | (own & ~np.isnan(y))
            scored = np.stack([scored & unseen, scored])
            total = total + np.where(scored, losses(answers, y), 0).sum(-1)
            count = count + scored.sum(-1)
        if not (count.ndim and np.all(count[1])):
            raise sdtframe.SdtError("no complete row is held out, so there is nothing to validate on")
        # Any sample may be all copies, however seldom, and then those are all there is to score.
        return np.where(count[0] > 0, total[0] / np.maximum(count[0], 1), total[1] / count[1])
