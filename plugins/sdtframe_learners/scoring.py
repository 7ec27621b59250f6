"""The loss of each answer on a row whose outcome is known."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

import sdtframe
import sdtframe_losses

from .rows import LossArguments, loss_constant

LOSSES = ("squared", "absolute", "pinball", "misclassification", "log", "brier")


@dataclass(frozen=True)
class _OverClasses:
    loss: Any

    def __call__(self, answer: np.ndarray, y: np.ndarray) -> np.ndarray:
        return self.loss(
            answer if answer.ndim > y.ndim else 1.0 * (answer[..., None] == self.loss.classes), y
        )


def scorer(loss: str, arguments: LossArguments) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
    """The model language's own loss of that name, as a function of answers and outcomes."""
    if loss not in LOSSES:
        raise sdtframe.SdtError(f"validation scores {', '.join(LOSSES[:-1])} and {LOSSES[-1]} loss only")
    kind: Any = next(offer.function for offer in sdtframe_losses.sdt_losses() if offer.name == loss)
    given = arguments or {}
    constants = {name: loss_constant(given, name) for name in given if name != "classes"}
    if given.get("classes") is None:
        return kind(**constants)
    return _OverClasses(kind.over_classes(given["classes"], **constants))
