"""Cubes in netCDF files."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from sdtframe.cube.assemble import SCHEMA
from sdtframe.errors import SdtError

if TYPE_CHECKING:
    import xarray as xr


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """A scratch file that takes the place of `path` once it is whole, so that a failure loses nothing."""
    path = Path(path)
    try:
        with tempfile.TemporaryDirectory(prefix=".sdt-", dir=path.parent) as folder:
            yield Path(folder) / path.name
            os.replace(Path(folder) / path.name, path)
    except OSError as error:
        raise SdtError(f"cannot write {path}: {error.strerror or error}") from None


def check_writable(path: str | os.PathLike[str]) -> None:
    """Fails now rather than after the work."""
    path = Path(path)
    if path.is_dir():
        raise SdtError(f"cannot write {path}: it is a folder")
    try:
        tempfile.TemporaryFile(dir=path.parent).close()
    except OSError as error:
        raise SdtError(f"cannot write {path}: {error.strerror}") from None


def save_cube(cube: xr.Dataset, path: str | os.PathLike[str]) -> None:
    """Writes netCDF, which any netCDF reader opens. An existing file is replaced only by a whole one."""
    with replacing(path) as scratch:
        cube.to_netcdf(scratch, engine="h5netcdf")


def load_cube(path: str | os.PathLike[str]) -> xr.Dataset:
    """Reads a cube whole, equal to the one that was saved."""
    import xarray as xr

    if not Path(path).is_file():
        raise SdtError(f"cannot read {path}: there is no such file")
    try:
        cube = xr.load_dataset(path, engine="h5netcdf")
    except (OSError, ValueError, KeyError, RuntimeError):
        raise SdtError(
            f"{path} is not a cube: it is damaged, or not a netCDF file. 'sdt run --out' writes one."
        ) from None
    if "schema" not in cube.attrs or "regret" not in cube:
        raise SdtError(f"{path} is a netCDF file, but not a cube. 'sdt run --out' writes one.")
    if cube.attrs["schema"] > SCHEMA:
        raise SdtError(f"{path} was written by a newer sdtframe. Upgrade to read it.")
    texts = {
        name: (v.dims, v.values.astype(str)) for name, v in cube.variables.items() if v.dtype.kind in "OT"
    }
    cube = cube.assign_coords({name: text for name, text in texts.items() if name in cube.coords})
    return cube.assign(
        {name: text for name, text in texts.items() if name not in cube.coords}
    ).drop_encoding()
