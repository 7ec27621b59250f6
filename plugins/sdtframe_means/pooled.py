"""Means over several samples."""

from __future__ import annotations

from typing import Any

import numpy as np

import sdtframe


def pooled_mean(*samples: sdtframe.Column, weights: Any = 1, default: Any = np.nan) -> Any:
    """The mean of all observed rows. With one of `weights` for each sample's rows, it is a kernel estimate."""
    if not samples or not all(isinstance(sample, sdtframe.Column) for sample in samples):
        raise sdtframe.SdtError("each sample must be a variable with rows")
    if np.shape(weights) not in ((), (len(samples),)) or not np.all(np.asarray(weights) >= 0):
        raise sdtframe.SdtError(f"the weights must be {len(samples)} fixed numbers that are not negative")
    pairs = list(zip(np.broadcast_to(weights, len(samples)), samples, strict=True))
    total = sum(weight * sample.sum() for weight, sample in pairs)
    count = sum(weight * sample.count() for weight, sample in pairs)
    return total / count if np.all(count) else np.where(count == 0, default, total / count)


sdtframe.declare(pooled_mean, formula=pooled_mean)
