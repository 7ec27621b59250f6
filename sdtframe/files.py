"""Writes a file whole or not at all."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sdtframe.errors import SdtError


def is_special(path: Path) -> bool:
    return path.exists() and not path.is_file() and not path.is_dir()


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """A scratch path that takes the place of `path` once it is whole, so that a failure loses nothing."""
    target = Path(os.path.realpath(path))  # a link stays a link
    try:
        if is_special(target):
            raise SdtError(f"cannot write {path}: it is not an ordinary file")
        with tempfile.TemporaryDirectory(prefix=".sdt-", dir=target.parent) as folder:
            scratch, earlier = Path(folder, Path(path).name), Path(folder, f"{target.name}.earlier")
            yield scratch
            # A full disk may show only now, and a power cut must not leave an empty file under the new name.
            for file in filter(Path.is_file, [scratch, *scratch.rglob("*")]):
                with file.open("ab") as stream:
                    os.fsync(stream.fileno())
            try:
                if scratch.is_dir() and target.is_dir():  # no system call swaps two folders everywhere
                    target.rename(earlier)
                os.replace(scratch, target)
            finally:
                if earlier.exists() and not target.exists():
                    earlier.rename(target)
    except OSError as error:
        raise SdtError(f"cannot write {path}: {os.strerror(error.errno) if error.errno else error}") from None
