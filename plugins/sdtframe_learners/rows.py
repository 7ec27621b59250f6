"""What every learner does around its fit: drop incomplete rows, and answer in the form the loss wants."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

import sdtframe

# From features (B, n, p), y (B, n), the complete rows (B, n) and new members (B, m, p), to means (B, m).
Fit = Callable[[np.ndarray, np.ndarray, np.ndarray, np.ndarray], np.ndarray]
LossArguments = dict[str, Any] | None


@dataclass(frozen=True)
class Classes:
    """An outcome with many classes. With no `labels`, they are the values that the sample holds."""

    labels: np.ndarray | None
    probabilities: bool  # the answer is a probability for each, and not the likeliest

    def answer(self, labels: np.ndarray, estimates: np.ndarray) -> np.ndarray:
        """From an estimate of each class's probability, on the last axis. Of equally likely ones, the first."""
        if not self.probabilities:
            return labels[estimates.argmax(-1)]
        shares = np.maximum(estimates, 0)
        shares = np.where(shares.any(-1, keepdims=True), shares, 1)
        return shares / shares.sum(-1, keepdims=True)

    def one_against_the_rest(self, fit: Callable[[np.ndarray], np.ndarray], y: np.ndarray) -> np.ndarray:
        """For a learner of means: it fits the indicator of each class in turn."""
        labels = np.unique(y[~np.isnan(y)]) if self.labels is None else self.labels
        indicators = (np.where(y != y, np.nan, y == label) for label in labels)
        return self.answer(labels, np.stack(list(map(fit, indicators)), -1))


# How an estimate becomes an answer: as it is (None), as 1 above a cutoff, or over many classes.
Cutoff = float | Classes | None


def blank_answers(shape: tuple[int, ...], cutoff: Cutoff, default: float | None) -> np.ndarray:
    """`default` for every member. Where the answer is a probability for each class, it is the certain one."""
    answers = np.full(shape, np.nan if default is None else default, float)
    if isinstance(cutoff, Classes) and cutoff.probabilities:
        return np.where(np.isnan(answers)[..., None], np.nan, answers[..., None] == cutoff.labels)
    return answers


def complete(features: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Which rows have an outcome and every feature."""
    if features.shape[:-1] != np.shape(y):
        raise sdtframe.SdtError("the outcome must be one number for each row of the features")
    if np.isinf(y).any():
        raise sdtframe.SdtError("an outcome is infinite")
    finite = np.isfinite(features)
    if finite.all():
        return ~np.isnan(y)
    if np.isinf(features).any():
        raise sdtframe.SdtError("a feature is infinite")
    return ~np.isnan(y) & finite.all(-1)


def loss_constant(arguments: LossArguments, name: str, default: float = 1) -> float:
    value = (arguments or {}).get(name, default)
    if not isinstance(value, int | float):
        raise sdtframe.SdtError(f"the loss's {name} must be one constant number, for a learner to use it")
    return value


def class_cutoff(loss: str, arguments: LossArguments, output: str) -> Cutoff:
    """The estimated probability above which to say 1; None to answer with the estimate itself; or the classes."""
    if output not in ("auto", "mean", "class"):
        raise sdtframe.SdtError(f'output must be "auto", "mean" or "class", not {output!r}')
    classes = (arguments or {}).get("classes")
    if loss != "expression" and classes is not None:
        if output != "auto" and (output == "class") != (loss == "misclassification"):
            raise sdtframe.SdtError(f'with many classes, {loss} loss has no use for output = "{output}"')
        return Classes(classes, loss != "misclassification")
    wants_class = (arguments or {}).get("matches") or (classes is not None and output == "class")
    if loss == "expression" and output != "mean" and wants_class:
        return Classes(classes, False)
    if loss != "misclassification" or output == "mean":
        return 0.5 if output == "class" else None
    false_positive, false_negative = (
        loss_constant(arguments, f"false_{x}") for x in ("positive", "negative")
    )
    return false_positive / (false_positive + false_negative) if false_positive else 0


def as_class(probability: np.ndarray, cutoff: float) -> np.ndarray:
    """1 above the cutoff and 0 below; at it, up to rounding, either with equal probability."""
    return 0.5 + 0.5 * np.sign(sdtframe.difference(probability, np.asarray(cutoff)))


def from_means(fit: Callable[[np.ndarray], np.ndarray], y: np.ndarray, cutoff: Cutoff) -> np.ndarray:
    """The answers of a learner whose `fit` estimates the mean of an outcome."""
    if isinstance(cutoff, Classes):
        return cutoff.one_against_the_rest(fit, y)
    return fit(y) if cutoff is None else as_class(fit(y), cutoff)


def fall_back(default: float | None) -> float:
    if default is None:
        raise sdtframe.SdtError(
            "the sample has no complete row to learn from. Say what to answer with default = …"
        )
    return default


def learn(
    fit: Fit,
    features: np.ndarray,
    y: np.ndarray,
    new: np.ndarray,
    cutoff: Cutoff,
    default: float | None,
) -> np.ndarray:
    """Answers (B, m), with `default` where a sample has no complete row or a member lacks a feature."""
    if isinstance(default, np.ndarray | str):
        raise sdtframe.SdtError("default must be one constant number")
    used = complete(features, y)
    fitted = used.any(1)

    def answered(features: np.ndarray, y: np.ndarray, used: np.ndarray, new: np.ndarray) -> np.ndarray:
        return from_means(lambda outcome: fit(features, outcome, used, new), y, cutoff)

    if fitted.all():
        answers = answered(features, y, used, new)
    else:
        answers = blank_answers(new.shape[:2], cutoff, fall_back(default))
        if fitted.any():
            answers[fitted] = answered(features[fitted], y[fitted], used[fitted], new[fitted])
    if np.isnan(new).any():
        answers[np.isnan(new).any(-1)] = blank_answers((), cutoff, default)
    return answers


def check_count(name: str, value: float, least: int = 1) -> int:
    if not (isinstance(value, int | float | np.number) and value >= least and value % 1 == 0):
        raise sdtframe.SdtError(f"{name} must be a whole number of at least {least}, not {value}")
    return int(value)
