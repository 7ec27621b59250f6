"""Which predictors keep a model's constraints, read from the worst values that a run stored."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING, Any

import numpy as np

from sdtframe.cube.objectives import constraint_key
from sdtframe.cube.summaries import stored_summary
from sdtframe.errors import SdtError
from sdtframe.numerics.arrays import Array
from sdtframe.numerics.bound import EVIDENCE

if TYPE_CHECKING:
    import xarray as xr

STANDINGS = ("met", "open", "violated")
# A z interval covers with probability exactly 0.95, and a sum or an integral gets that to about this share.
_ROUNDING, _ROUNDING_AT_ZERO = 1e-9, 1e-12
# A rule that meets its bound exactly is called ineligible in about one simulation of 700.
_ERRORS = 3.0


def allowance(bound: Any) -> Array:
    """How far past a bound a value may lie for rounding alone."""
    return np.where(
        bound == 0, _ROUNDING_AT_ZERO, _ROUNDING * np.abs(np.nan_to_num(bound, posinf=0, neginf=0))
    )


def standing(value: Any, se: Any, sign: int, bound: Any) -> Array:
    """The place in STANDINGS of a worst value. It is open where noise could put it on either side."""
    with np.errstate(invalid="ignore"):
        excess = np.where(value == bound, 0, sign * (value - bound)) - allowance(bound)
        return np.where(excess > _ERRORS * se, 2, np.where(excess <= -_ERRORS * se, 0, 1))


def constraints_of(data: xr.Dataset) -> list[dict[str, Any]]:
    """Each one's `name`, `measure`, `sign` and `label`, from a cube or a verdict."""
    return json.loads(data.attrs.get("constraints", "[]"))


def constraint_fields(cube: xr.Dataset, dims: tuple[Any, ...]) -> dict[str, Array]:
    """By predictor × each design: `eligibility`, and for each constraint its worst value and what goes with it."""
    fields: dict[str, Array] = {}
    standings = []
    for constraint in constraints_of(cube):
        name = constraint["name"]
        if "summary_bound" not in cube or (found := stored_summary(cube, constraint_key(name), dims)) is None:
            raise SdtError(f"this cube has lost its record of 'subject to {constraint['label']}'")
        sizes = dict(zip(dims, found["value"].shape, strict=True))
        bound = cube["summary_bound"].sel(constraint=name).variable.set_dims(sizes).values
        standings.append(standing(found["value"], found["se"], constraint["sign"], bound))
        fields |= {
            name: found["value"],
            f"{name}_se": found["se"],
            f"{name}_evidence": np.array(EVIDENCE)[found["weakness"]],
            f"{name}_lower": found["value_lower"],
            f"{name}_upper": found["value_upper"],
            f"{name}_bound": bound,
            f"{name}_state": found["state"],
        }
    return fields | ({"eligibility": np.array(STANDINGS)[np.max(standings, 0)]} if standings else {})
