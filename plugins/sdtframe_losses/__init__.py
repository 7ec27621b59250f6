"""Losses for `predict` and `estimate`."""

import sdtframe

from . import enclosures as enclosures  # declares them
from .binary import Brier, Log, Misclassification
from .distance import Absolute, Pinball, Squared, WeightedQuadratic


@sdtframe.hookimpl
def sdt_losses() -> list[sdtframe.Loss]:
    return [
        sdtframe.Loss(Squared, "squared"),
        sdtframe.Loss(Absolute, "absolute"),
        sdtframe.Loss(Pinball, "pinball"),
        sdtframe.Loss(WeightedQuadratic, "weighted_quadratic"),
        sdtframe.Loss(Misclassification, "misclassification"),
        sdtframe.Loss(Log, "log"),
        sdtframe.Loss(Brier, "brier"),
    ]
