"""A loss and a criterion."""

from typing import TYPE_CHECKING

import numpy as np

import sdtframe

if TYPE_CHECKING:
    import xarray as xr


def capped_squared(answer: np.ndarray, outcome: np.ndarray, cap: float = 1) -> np.ndarray:
    """Squared error, up to `cap`."""
    return np.minimum((answer - outcome) ** 2, cap)


def worst_rmse(cube: "xr.Dataset") -> "xr.Dataset":
    """The square root of the largest risk. Its error is by the delta method."""
    found = sdtframe.worst(cube, "risk")
    root = found["value"] ** 0.5
    slope = 0.5 / root.where(root != 0, np.inf)
    return found.assign(value=root, se=slope * found["se"], noise=slope * found["noise"])


def needs_worst_risk() -> list[sdtframe.Objective]:
    return [sdtframe.Objective("max", "risk")]
