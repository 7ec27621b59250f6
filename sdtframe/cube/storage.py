"""Cubes in netCDF files and Zarr stores."""

from __future__ import annotations

import io
import os
import tempfile
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from sdtframe.cube.assemble import SCHEMA
from sdtframe.cube.cuts import is_cube
from sdtframe.cube.lazy import computed_here
from sdtframe.errors import SdtError
from sdtframe.files import is_special, replacing

if TYPE_CHECKING:
    import xarray as xr


def is_zarr(path: str | os.PathLike[str]) -> bool:
    return Path(path).suffix.lower() == ".zarr"


def check_writable(path: str | os.PathLike[str]) -> None:
    """Fails now rather than after the work."""
    try:
        target = Path(os.path.realpath(path))
        if is_zarr(path):
            _need_zarr(path)
            if target.exists() and not (target.is_dir() and _may_replace(target)):
                raise SdtError(f"cannot write {path}: something that is not a cube is there already")
        elif target.is_dir() or is_special(target):
            raise SdtError(
                f"cannot write {path}: it is {'a folder' if target.is_dir() else 'not an ordinary file'}"
            )
        if target.exists() and not os.access(target, os.W_OK):
            raise SdtError(f"cannot write {path}: it is read-only")
        with tempfile.TemporaryDirectory(prefix=".sdt-", dir=target.parent) as folder:
            Path(folder, target.name).write_bytes(b"\0")
    except OSError as error:
        raise SdtError(f"cannot write {path}: {error.strerror}") from None


def _may_replace(folder: Path) -> bool:
    attributes = folder / ".zattrs"
    return not any(folder.iterdir()) or (attributes.is_file() and b'"fingerprint"' in attributes.read_bytes())


def _need_zarr(path: str | os.PathLike[str]) -> None:
    if find_spec("zarr") is None:
        raise SdtError(f"{path} is a Zarr store, which needs: pip install 'sdtframe[zarr]'")


def save_cube(cube: xr.Dataset, path: str | os.PathLike[str]) -> None:
    """Writes netCDF, or Zarr if the name ends in .zarr. What is there is replaced only by a whole cube."""
    if not is_cube(cube):
        raise SdtError("save_cube takes a cube from sdtframe.evaluate, and then the path")
    check_writable(path)
    with replacing(path) as scratch, computed_here(cube):
        if is_zarr(path):
            # Version 3 of the format has no agreed type for labels.
            from numcodecs import Zstd  # type: ignore[import-untyped]

            checked = {"compressors": (Zstd(level=1, checksum=True),)}
            encoding = dict.fromkeys(cube.variables, checked)
            cube.to_zarr(
                scratch, zarr_format=2, encoding=encoding, consolidated=True, write_empty_chunks=True
            )
        else:
            # Built in memory, since HDF5 meets a full disk by crashing the process.
            cube.to_netcdf(image := io.BytesIO(), engine="h5netcdf")
            scratch.write_bytes(image.getbuffer())


def load_cube(path: str | os.PathLike[str]) -> xr.Dataset:
    """The cube that was saved. netCDF is read whole; of a Zarr store, the cells are read as they are needed."""
    import xarray as xr

    if not Path(path).exists():
        raise SdtError(f"cannot read {path}: there is no such file")
    try:
        cube = _open_zarr(path) if Path(path).is_dir() else xr.load_dataset(path, engine="h5netcdf")
    except (OSError, ValueError, KeyError, RuntimeError):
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


def _open_zarr(path: str | os.PathLike[str]) -> xr.Dataset:
    import xarray as xr

    _need_zarr(path)
    cube: xr.Dataset = xr.open_zarr(os.path.abspath(path), consolidated=True)
    with computed_here(cube):
        for name, variable in cube.variables.items():
            # Zarr would read a lost chunk as NaN, which stands for a state that is not feasible.
            chunks = getattr(variable.data, "npartitions", 0)
            if variable.size and sum(1 for _ in Path(path, str(name)).glob("[0-9]*")) < chunks:
                raise SdtError(f"{path} is damaged: some chunks of '{name}' are missing")
            if name in cube.coords or "state" not in variable.dims:
                variable.load()
    return cube
