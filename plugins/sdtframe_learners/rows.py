"""What every learner does around its fit: drop incomplete rows, and answer in the form the loss wants."""

from collections.abc import Callable
from typing import Any

import numpy as np

import sdtframe

# From features (B, n, p), y (B, n), the complete rows (B, n) and new members (B, m, p), to means (B, m).
Fit = Callable[[np.ndarray, np.ndarray, np.ndarray, np.ndarray], np.ndarray]
LossArguments = dict[str, Any] | None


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


def class_cutoff(loss: str, arguments: LossArguments, output: str) -> float | None:
    """The estimated probability above which to say 1, or None to answer with the estimate itself."""
    if output not in ("auto", "mean", "class"):
        raise sdtframe.SdtError(f'output must be "auto", "mean" or "class", not {output!r}')
    if loss != "misclassification" or output == "mean":
        return 0.5 if output == "class" else None
    false_positive, false_negative = (
        loss_constant(arguments, f"false_{x}") for x in ("positive", "negative")
    )
    return false_positive / (false_positive + false_negative) if false_positive else 0


def as_class(probability: np.ndarray, cutoff: float) -> np.ndarray:
    """1 above the cutoff and 0 below; at it, up to rounding, either with equal probability."""
    return 0.5 + 0.5 * np.sign(sdtframe.difference(probability, np.asarray(cutoff)))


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
    cutoff: float | None,
    default: float | None,
) -> np.ndarray:
    """Answers (B, m), with `default` where a sample has no complete row or a member lacks a feature."""
    if isinstance(default, np.ndarray | str):
        raise sdtframe.SdtError("default must be one constant number")
    used = complete(features, y)
    fitted = used.any(1)
    if fitted.all():
        answers = fit(features, y, used, new)
    else:
        answers = np.full(new.shape[:2], fall_back(default), float)
        if fitted.any():
            answers[fitted] = fit(features[fitted], y[fitted], used[fitted], new[fitted])
    if cutoff is not None:
        answers[fitted] = as_class(answers[fitted], cutoff)
    if np.isnan(new).any():
        answers[np.isnan(new).any(-1)] = np.nan if default is None else default
    return answers


def check_count(name: str, value: float, least: int = 1) -> int:
    if not (isinstance(value, int | float | np.number) and value >= least and value % 1 == 0):
        raise sdtframe.SdtError(f"{name} must be a whole number of at least {least}, not {value}")
    return int(value)
