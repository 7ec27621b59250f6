"""Cubes whose cells are dask arrays."""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    import xarray as xr

_THREADS = 2  # each holds a few chunks


def at_rows(cells: xr.Variable, rows: xr.Variable) -> xr.Variable:
    """The cells in one state for each entry of `rows`, whose dimensions come first."""
    if cells.chunks:
        return cells.isel(state=rows).load().transpose(*rows.dims, ...)
    # Xarray's own indexing takes ten times as long, which tells in a small run.
    shared = [dim for dim in rows.dims if dim in cells.dims]
    others = [dim for dim in cells.dims if dim != "state" and dim not in shared]
    places = dict(zip(rows.dims, np.indices(rows.shape, sparse=True), strict=True))
    values = cells.values.transpose(cells.get_axis_num(["state", *shared, *others]))
    return type(rows)((*rows.dims, *others), values[rows.values, *map(places.get, shared)], cells.attrs)


def computed_here(cube: xr.Dataset) -> AbstractContextManager[Any]:
    """A lazy cube is read by this process, even beside a cluster, whose workers may not see its files."""
    if not cube.variables["regret"].chunks:
        return nullcontext()
    import dask

    return dask.config.set(scheduler="threads", num_workers=_THREADS)
