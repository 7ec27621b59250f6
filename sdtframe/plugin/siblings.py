"""Lets a plugin file import the modules that stand beside it."""

from __future__ import annotations

import sys
from importlib.machinery import ModuleSpec, PathFinder
from typing import Any


class _Finder:
    """It is asked last, so a file that happens to be called `random.py` hides no library."""

    def __init__(self) -> None:
        self.folders: list[str] = []  # that of the latest plugin first
        self.found: set[str] = set()

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        spec = None if path is not None else PathFinder.find_spec(name, self.folders)
        if spec is not None:
            self.found.add(name)
        return spec


_FINDER = _Finder()


def folders() -> list[str]:
    return list(_FINDER.folders)


def look_in(first: list[str]) -> None:
    """As a plugin file is run afresh for each model, so are its siblings: they may be edited, or be another folder's."""
    for name in [name for name in sys.modules if name.partition(".")[0] in _FINDER.found]:
        if PathFinder.find_spec(name.partition(".")[0], first) is not None:
            del sys.modules[name]
    _FINDER.folders = list(dict.fromkeys([*first, *_FINDER.folders]))
    if _FINDER not in sys.meta_path:
        sys.meta_path.append(_FINDER)
