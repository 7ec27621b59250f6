"""Where a module's code comes from, and a digest that changes when the code does."""

from __future__ import annotations

import functools
import hashlib
import importlib.metadata
import importlib.util
import re
import sys
import time
from pathlib import Path
from typing import Literal

Origin = Literal["python", "library", "plugin", "own"]

_LOADED_AT = time.time()
_IMPORT = re.compile(rb"^[ \t]*(?:from[ \t]+(\w+)[\w.]*[ \t]+import|import[ \t]+([\w., \t]+))", re.MULTILINE)


@functools.cache
def installed_plugins(_search_path: tuple[str, ...]) -> list[tuple[importlib.metadata.EntryPoint, str]]:
    """Scanning every installed package takes longer than a small run, so it is done once a search path."""
    entries = sorted(importlib.metadata.entry_points(group="sdtframe"), key=lambda entry: entry.name)
    return [(entry, entry.dist.version if entry.dist else "") for entry in entries]


def is_bundled(module: str | None) -> bool:
    """It is part of sdtframe, or of a plugin that comes with it."""
    return top(module or "") in _bundled()


@functools.cache
def _bundled() -> set[str]:
    entries = importlib.metadata.distribution("sdtframe").entry_points
    return {"sdtframe", *(top(entry.module) for entry in entries)}


def packages() -> dict[str, str]:
    """The version of sdtframe, and of each installed plugin, by the name of its top-level module."""
    return _packages(tuple(sys.path))


@functools.cache
def _packages(search_path: tuple[str, ...]) -> dict[str, str]:
    versions = {top(entry.module): version for entry, version in installed_plugins(search_path)}
    return versions | {"sdtframe": importlib.metadata.version("sdtframe")}


def top(module: str) -> str:
    return module.partition(".")[0]


def origin(module: str | None) -> Origin:
    """sdtframe itself counts as a "plugin"; a script, a notebook or a module beside them is the user's "own"."""
    name = top(module or "builtins")
    if name in sys.stdlib_module_names:
        return "python"
    if name in packages():
        return "plugin"
    path = None if name == "__main__" else _location(name)
    return "library" if path and {"site-packages", "dist-packages"} & set(path.parts) else "own"


def _location(name: str) -> Path | None:
    """The file of a top-level module, or the folder of a package. Nothing is imported."""
    spec = (
        getattr(sys.modules[name], "__spec__", None)
        if name in sys.modules
        else importlib.util.find_spec(name)
    )
    places = [] if spec is None else [*(spec.submodule_search_locations or ()), spec.origin]
    return next((Path(place) for place in places if place and Path(place).exists()), None)


def _files(name: str) -> list[Path]:
    path = _location(name)
    if path is None or path.is_file():
        return [path] if path else []
    files = (file for pattern in ("*.py", "*.so", "*.pyd") for file in path.rglob(pattern))
    # The grammars lie inside sdtframe in a wheel, and beside it in a checkout.
    return sorted(file for file in files if (name, file.parent.name) != ("sdtframe", "grammars"))


def _read(name: str) -> tuple[str, set[str], bool]:
    """A digest of a package's code, what that imports, and whether it was edited since this process began."""
    digest, imports, edited = hashlib.sha256(), set(), False
    for file in _files(name):
        source = file.read_bytes()
        digest.update(hashlib.sha256(source.replace(b"\r\n", b"\n")).digest())
        edited |= _LOADED_AT < file.stat().st_mtime <= time.time()
        for first, several in _IMPORT.findall(source) if file.suffix == ".py" else ():
            imports.update(re.findall(r"(?:^|,)\s*(\w+)", (first or several).decode()))
    return digest.hexdigest()[:16], imports, edited


_read_once = functools.cache(_read)


def code_digest(package: str) -> str:
    """Of an installed plugin or of sdtframe; equal on all machines that have the same code."""
    return _read_once(package)[0]


def stamp(module: str) -> str:
    """Changes when a module changes, or anything that it imports."""
    name = top(module)
    return _plugin_stamp(name) if origin(name) == "plugin" else _stamp(name)


def _stamp(name: str) -> str:
    stamps: dict[str, object] = {}
    pending = [name]
    while pending:
        if (name := pending.pop()) in stamps or name == "__main__":
            continue
        kind = origin(name)
        if kind == "library":  # installing a library anew rewrites its files
            path = _location(name)
            assert path is not None
            stamps[name] = (path / "__init__.py" if (path / "__init__.py").exists() else path).stat().st_mtime
        elif kind != "python" and _location(name):
            digest, imports, edited = (_read_once if kind == "plugin" else _read)(name)
            # The code in memory may then be older than the files, so no other process may take it for theirs.
            stamps[name] = (digest, packages().get(name), _LOADED_AT if edited and kind == "plugin" else 0)
            pending += imports
    return hashlib.sha256(repr(sorted(stamps.items())).encode()).hexdigest()[:16]


_plugin_stamp = functools.cache(_stamp)
