"""Cubes and verdicts as tidy DataFrames."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from sdtframe.cube.cuts import is_cube, restored
from sdtframe.cube.entries import elements
from sdtframe.report.verdicts import as_verdicts, verdict_rows

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr


def tidy(data: xr.Dataset | Sequence[xr.Dataset]) -> pd.DataFrame:
    """One row for each predictor, design and, of a cube, feasible state; of verdicts, criterion."""
    import pandas as pd

    if not is_cube(data):
        return pd.DataFrame(verdict_rows(as_verdicts(data), everything=True)).infer_objects()
    cube = restored(data)  # type: ignore[arg-type]
    designs, states, parameters = (
        json.loads(cube.attrs.get(name, "[]")) for name in ("designs", "state_variables", "parameters")
    )
    sizes = {dim: cube.sizes[dim] for dim in (*designs, "predictor", "state")}
    kept = cube["regret"].variable.set_dims(sizes).notnull().values
    measures = [str(name) for name, own in cube.data_vars.items() if {"state", "predictor"} <= set(own.dims)]
    columns: dict[str, Any] = {}
    for name in (*sizes, *states, "origin", "role", "family", *parameters, "method", *measures):
        own = cube[name].variable
        values = own.set_dims(sizes | dict(own.sizes)).values[kept]
        if (
            (inner := [dim for dim in own.dims if dim not in sizes])
            and len(inner) == 1
            and inner[0] in cube.coords
        ):
            columns |= {
                f"{name}[{key}]": column for key, column in zip(cube[inner[0]].values, values.T, strict=True)
            }
        else:
            columns |= (
                elements(name, values.reshape(len(values), -1).T) if np.ndim(values) > 1 else {name: values}
            )
    return pd.DataFrame(columns)
