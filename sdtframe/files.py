"""Writes a file whole or not at all, and never over something of another kind."""

from __future__ import annotations

import os
import shutil
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from sdtframe.errors import SdtError

AnyPath = str | os.PathLike[str]


@dataclass(frozen=True)
class OutputKind:
    """A kind of output: its `name` in a message, and how to know an earlier one."""

    name: str
    recognises: Callable[[Path], bool]
    # Only for a folder: what a user has put into an earlier one, which stays.
    additions: Callable[[Path], list[Path]] | None = None

    @classmethod
    def marked(cls, name: str, mark: bytes) -> OutputKind:
        return cls(name, lambda file: mark in file.read_bytes())


def check_writable(path: AnyPath, kind: OutputKind | None = None) -> None:
    """Fails now rather than after the work."""
    with _scratch_folder(path, kind) as (target, folder):
        (folder / target.name).write_bytes(b"\0")


@contextmanager
def replacing(path: AnyPath, kind: OutputKind | None = None) -> Iterator[Path]:
    """A scratch path that takes the place and the permissions of `path` once it is whole."""
    with _scratch_folder(path, kind) as (target, folder):
        scratch, earlier = folder / Path(path).name, folder / ".earlier"
        yield scratch
        for made in (*scratch.rglob("*"), scratch):
            # A full disk may show only now, and a power cut must not leave an empty file under the new name.
            if made.is_file():
                with made.open("ab") as stream:
                    os.fsync(stream.fileno())
            if (old := target / made.relative_to(scratch)).exists():
                _copy_permissions(old, made)
        if target.is_dir() and kind and kind.additions:
            for addition in kind.additions(target):
                _carry(addition, scratch / addition.relative_to(target), path)
        try:
            if target.is_dir():  # no system call swaps two folders everywhere
                target.rename(earlier)
            os.replace(scratch, target)
        finally:
            if earlier.exists() and not target.exists():
                earlier.rename(target)


@contextmanager
def _scratch_folder(path: AnyPath, kind: OutputKind | None) -> Iterator[tuple[Path, Path]]:
    """What may be replaced, and an empty folder beside it."""
    try:
        target = Path(os.path.realpath(path))  # a link stays a link
        if target.exists() and (fault := _obstacle(target, kind)):
            raise SdtError(f"cannot write {path}: {fault}")
        # On Windows a folder from `tempfile` passes an owner-only ACL on to what is made in it,
        # and where none can be made it tries other names for ever.
        folder = target.parent / f".sdt-{uuid.uuid4().hex[:12]}"
        folder.mkdir()
        try:
            with suppress(OSError):  # some disks have no permissions
                folder.chmod(folder.stat().st_mode & ~0o077)
            yield target, folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)
    except OSError as error:
        raise SdtError(f"cannot write {path}: {os.strerror(error.errno) if error.errno else error}") from None


def _obstacle(target: Path, kind: OutputKind | None) -> str | None:
    if not (target.is_file() or target.is_dir()):
        return "it is not an ordinary file"
    if target.is_dir() != bool(kind and kind.additions):
        return "it is a folder" if target.is_dir() else "it is a file, and a folder is needed"
    if not os.access(target, os.W_OK):
        return "it is read-only"
    empty = not (any(target.iterdir()) if target.is_dir() else target.stat().st_size)
    if kind and not empty and not kind.recognises(target):
        return f"something that is not {kind.name} is there already. Choose another name, or remove it first."
    return None


def _copy_permissions(old: Path, new: Path) -> None:
    if hasattr(os, "chown"):
        for owner, group in ((-1, old.stat().st_gid), (old.stat().st_uid, -1)):
            with suppress(OSError):  # only root may give a file away
                os.chown(new, owner, group)
    with suppress(OSError):  # some disks have no permissions
        shutil.copystat(old, new)  # unlike copymode, it brings the access lists of Linux
    os.utime(new)


def _carry(old: Path, new: Path, path: AnyPath) -> None:
    """Copies, so that the original is in its place until the new folder is."""
    if os.path.lexists(new):
        raise SdtError(f"cannot write {path}: {old.name} in it would be lost. Move that away first.")
    new.parent.mkdir(exist_ok=True)
    if old.is_dir() and not old.is_symlink():
        shutil.copytree(old, new, symlinks=True)
    else:
        shutil.copy2(old, new, follow_symlinks=False)
