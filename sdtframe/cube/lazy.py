"""Cubes whose cells are dask arrays."""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import xarray as xr

_THREADS = 2  # each holds a few chunks


def computed_here(cube: xr.Dataset) -> AbstractContextManager[Any]:
    """A lazy cube is read by this process, even beside a cluster, whose workers may not see its files."""
    if not cube.variables["regret"].chunks:
        return nullcontext()
    import dask

    return dask.config.set(scheduler="threads", num_workers=_THREADS)
