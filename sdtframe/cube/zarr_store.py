"""A cube as a folder in Zarr format 2, since format 3 has no agreed type for labels."""

from __future__ import annotations

import json
import os
import re
import unicodedata
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sdtframe.cube.lazy import computed_here
from sdtframe.errors import SdtError
from sdtframe.files import AnyPath, OutputKind

if TYPE_CHECKING:
    import xarray as xr

_CODECS = ("zstd", "vlen-utf8")  # all that `write` uses. Others, such as pickle, may run code.
_CHUNK = re.compile(r"\d+(\.\d+)*")
_METADATA = (".zarray", ".zattrs", ".zgroup", ".zmetadata")
_DEVICE = re.compile(r"con|prn|aux|nul|com\d|lpt\d")  # no folder has these names on Windows


def _holds_cube(folder: Path) -> bool:
    attributes = folder / ".zattrs"
    return attributes.is_file() and b'"fingerprint"' in attributes.read_bytes()


def _additions(folder: Path) -> list[Path]:
    arrays = [entry for entry in folder.iterdir() if (entry / ".zarray").is_file()]
    others = [entry for entry in folder.iterdir() if entry not in arrays]
    others += [entry for array in arrays for entry in array.iterdir() if not _CHUNK.fullmatch(entry.name)]
    return [entry for entry in others if entry.name not in _METADATA]


STORE = OutputKind("a cube", _holds_cube, _additions)


def check_installed(path: AnyPath) -> None:
    if find_spec("zarr") is None:
        raise SdtError(f"{path} is a Zarr store, which needs: pip install 'sdtframe[zarr]'")


def _folder_names(names: list[str]) -> dict[str, str]:
    """Another name for each variable that could not have its own folder on Windows or macOS, as N beside n."""
    renamed, seen = {}, dict[str, int]()
    for name in sorted(names, reverse=True):  # lower case first, so that the cube's own names stay
        key = unicodedata.normalize("NFKC", name).casefold()
        seen[key] = seen.get(key, bool(_DEVICE.fullmatch(key))) + 1
        if seen[key] > 1:
            renamed[name] = f"{name}-{seen[key]}"
    return renamed


def write(cube: xr.Dataset, folder: Path) -> None:
    from numcodecs import Zstd  # type: ignore[import-untyped]
    from zarr.core.sync import sync

    if renamed := _folder_names(list(map(str, cube.variables))):
        cube = cube.rename(renamed).assign_attrs(renamed=json.dumps(renamed))
    encoding = dict.fromkeys(cube.variables, {"compressors": (Zstd(level=1, checksum=True),)})
    try:
        cube.to_zarr(folder, zarr_format=2, encoding=encoding, consolidated=True, write_empty_chunks=True)
    except OSError:
        sync(_other_writes())  # or they would make the folder again once it has been removed
        raise


async def _other_writes() -> None:
    import asyncio

    await asyncio.gather(*asyncio.all_tasks() - {asyncio.current_task()}, return_exceptions=True)


def read(path: AnyPath) -> xr.Dataset:
    """The cells stay on disk until they are needed."""
    import xarray as xr

    def checked(entry: dict[str, Any]) -> dict[str, Any]:
        for codec in filter(None, [entry.get("compressor"), *(entry.get("filters") or ())]):
            if codec["id"] not in _CODECS:
                raise SdtError(
                    f"{path} is not read: it names the codec {codec['id']!r}, which sdtframe does not write"
                )
        return entry

    check_installed(path)
    for file in (".zgroup", ".zmetadata"):  # Zarr takes the codecs from these two alone
        json.loads(Path(path, file).read_bytes(), object_hook=checked)
    cube: xr.Dataset = xr.open_zarr(os.path.abspath(path), consolidated=True, zarr_format=2)
    with computed_here(cube):
        for name, variable in cube.variables.items():
            # Zarr would read a lost chunk as NaN, which stands for a state that is not feasible.
            found = sum(1 for file in Path(path, str(name)).glob("*") if _CHUNK.fullmatch(file.name))
            if variable.size and found < getattr(variable.data, "npartitions", 1):
                raise SdtError(f"{path} is damaged: some chunks of '{name}' are missing")
            if name in cube.coords or "state" not in variable.dims:
                variable.load()
    return cube.rename({new: old for old, new in json.loads(cube.attrs.pop("renamed", "{}")).items()})
