"""Cubes in netCDF files and Zarr stores."""

from __future__ import annotations

import io
from pathlib import Path
from typing import TYPE_CHECKING

from sdtframe.cube import zarr_store
from sdtframe.cube.assemble import SCHEMA
from sdtframe.cube.cuts import is_cube
from sdtframe.cube.lazy import computed_here
from sdtframe.errors import SdtError
from sdtframe.files import AnyPath, OutputKind, check_writable, replacing

if TYPE_CHECKING:
    import xarray as xr

_TABLE_ENDINGS = (".csv", ".tsv", ".txt", ".json", ".xlsx", ".xls", ".dta", ".parquet", ".tex", ".md")


def is_zarr(path: AnyPath) -> bool:
    return Path(path).suffix.lower() == ".zarr"


def _holds_cube(file: Path) -> bool:
    import h5py

    try:
        with h5py.File(file, locking=False) as stored:
            return "schema" in stored.attrs and "regret" in stored
    except (OSError, KeyError, RuntimeError):
        return False


def _kind(path: AnyPath) -> OutputKind:
    if (ending := Path(path).suffix.lower()) in _TABLE_ENDINGS:
        raise SdtError(
            f"cannot write {path}: a cube is not a {ending} file. Name a .nc file. For a table of the verdict, "
            "redirect the output of --format csv; sdtframe.tidy(cube) gives one of every cell."
        )
    if is_zarr(path):
        zarr_store.check_installed(path)
        return zarr_store.STORE
    return OutputKind("a cube", _holds_cube)


def check_cube_path(path: AnyPath) -> None:
    """Fails now rather than after the work."""
    check_writable(path, _kind(path))


def save_cube(cube: xr.Dataset, path: AnyPath) -> None:
    """Writes netCDF, or Zarr if the name ends in .zarr. Only a cube is replaced, and only by a whole one."""
    if not is_cube(cube):
        raise SdtError("save_cube takes a cube from sdtframe.evaluate, and then the path")
    with replacing(path, _kind(path)) as scratch, computed_here(cube):
        if is_zarr(path):
            zarr_store.write(cube, scratch)
            return
        # HDF5 has checksums only for arrays of fixed width, so labels are stored as characters.
        encoding = {
            name: {"fletcher32": True} | ({"dtype": "S1"} if own.dtype.kind in "UOT" else {})
            for name, own in cube.variables.items()
            if own.ndim and own.size
        }
        # Built in memory, since HDF5 meets a full disk by crashing the process.
        cube.to_netcdf(image := io.BytesIO(), engine="h5netcdf", encoding=encoding)
        scratch.write_bytes(image.getbuffer())


def load_cube(path: AnyPath) -> xr.Dataset:
    """The cube that was saved. netCDF is read whole; of a Zarr store, the cells are read as they are needed."""
    import xarray as xr

    if not Path(path).exists():
        raise SdtError(f"cannot read {path}: there is no such file")
    try:
        cube = zarr_store.read(path) if Path(path).is_dir() else xr.load_dataset(path, engine="h5netcdf")
    except (OSError, ValueError, KeyError, RuntimeError, TypeError):
        raise SdtError(
            f"{path} is not a cube: it is damaged, or neither netCDF nor Zarr. 'sdt run --out' writes one."
        ) from None
    if "schema" not in cube.attrs or "regret" not in cube:
        raise SdtError(f"{path} holds arrays, but not a cube. 'sdt run --out' writes one.")
    if cube.attrs["schema"] > SCHEMA:
        raise SdtError(f"{path} was written by a newer sdtframe. Upgrade to read it.")
    texts = {
        name: (v.dims, v.values.astype(str)) for name, v in cube.variables.items() if v.dtype.kind in "OT"
    }
    cube = cube.assign_coords({name: text for name, text in texts.items() if name in cube.coords})
    return cube.assign(
        {name: text for name, text in texts.items() if name not in cube.coords}
    ).drop_encoding()
