"""Cubes and verdicts that a user has cut with `sel`."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING, Any

from sdtframe.errors import SdtError

if TYPE_CHECKING:
    import xarray as xr


def by_predictor(data: xr.Dataset) -> xr.Dataset:
    """With a dimension of length 1 for a predictor that was picked out."""
    if "predictor" in data.dims:
        return data
    labels = {name: ("predictor", [data[name].item()]) for name in ("role", "family") if name in data.coords}
    return data.expand_dims("predictor").assign_coords(labels)


def of_predictors(cube: xr.Dataset, labels: Any) -> xr.Dataset:
    cube = by_predictor(cube)
    return cube if cube.variables["predictor"].values.tolist() == list(labels) else cube.sel(predictor=labels)


def restored(data: xr.Dataset) -> xr.Dataset:
    """With a dimension of length 1 for a predictor or a design that was picked out."""
    if "predictor" in data.coords:
        data = by_predictor(data)
    for name in json.loads(data.attrs.get("designs", "[]")):
        if name in data.coords and name not in data.dims:
            data = data.expand_dims(name)
    return data


def is_cube(data: Any) -> bool:
    return "regret" in getattr(data, "data_vars", ()) and "state" in data.dims


def checked_cube(cube: Any) -> xr.Dataset:
    if not is_cube(cube):
        raise SdtError(
            "expected a cube from sdtframe.evaluate or sdtframe.load_cube, with its dimension 'state'"
        )
    return restored(cube)


def checked_verdict(verdict: Any) -> xr.Dataset:
    if "best" not in getattr(verdict, "data_vars", ()) or "criterion" not in verdict.attrs:
        raise SdtError("expected a verdict, which sdtframe.reduce(cube) gives")
    return restored(verdict)
