"""Notes the files and environment variables that plugins read, so that no result outlives a change in them.

Python's audit events show each file that is opened through Python. What compiled code opens by itself is not seen.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import os
import sys
import threading
from types import FrameType
from typing import Any, NamedTuple

from sdtframe.plugin import sources

_EVENTS = frozenset(["open", "os.listdir", "os.scandir", "sqlite3.connect", "subprocess.Popen"])
_CACHES = (".pyc", ".nbi", ".nbc")  # of Python and Numba
_READ_FOR_OTHERS = ("os", "collections.abc", "posixpath", "ntpath")
# The search for code, and what a library reads as it loads, are no inputs of the plugin that imports it.
_IMPORTING = ("importlib._bootstrap", "_frozen_importlib", "importlib.metadata", "importlib_metadata")
_ABSENT = "absent"


class Input(NamedTuple):
    """A file, a folder or an environment variable, as the code of `module` found it."""

    module: str
    is_variable: bool
    name: str
    stamp: str

    def is_unchanged(self) -> bool:
        return self.stamp == _stamp(self.is_variable, self.name)

    def __str__(self) -> str:
        return f"the environment variable {self.name}" if self.is_variable else self.name


def _stamp(is_variable: bool, name: str) -> str:
    if is_variable:  # a digest, since it may be a password
        return hashlib.sha256(ascii(os.environ.get(name)).encode()).hexdigest()[:16]
    try:
        status = os.stat(name)
    except (OSError, ValueError):
        return _ABSENT
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


# For the life of the process, since a plugin may read a file once and remember what it held.
_latest: dict[tuple[str, bool, str], str] = {}
_busy = threading.local()


def so_far() -> frozenset[Input]:
    """What plugins have read in this process, each as it was when it was last read."""
    return frozenset(Input(*key, stamp) for key, stamp in _latest.copy().items())


def forget_scratch(since: frozenset[Input]) -> None:
    """A file that a job first read and then removed was its own."""
    for new in so_far() - since:
        if not new.is_variable and new.stamp != _ABSENT and not os.path.lexists(new.name):
            _latest.pop(new[:3], None)


@functools.cache
def watch() -> None:
    """It cannot be undone, so it is not begun while all plugins are bundled ones."""
    sys.addaudithook(_audit)
    os.environ.__class__ = _Environment


class _Environment(type(os.environ)):  # type: ignore[misc]
    def __getitem__(self, name: str) -> str:
        _note(True, name, sys._getframe(1))
        return super().__getitem__(name)


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if event not in _EVENTS or (event == "open" and arguments[2] & (os.O_WRONLY | os.O_TRUNC | os.O_EXCL)):
        return
    with contextlib.suppress(TypeError, ValueError):  # a file descriptor, or no Python code is running
        if event == "subprocess.Popen":  # such as a script for R
            words = (
                os.fsdecode(arguments[1]).split() if isinstance(arguments[1], str | bytes) else arguments[1]
            )
            paths = list(filter(os.path.isfile, words))
        else:
            paths = [os.curdir if arguments[0] is None else arguments[0]]
        for path in paths:
            _note(False, os.fsdecode(path), sys._getframe(1))


def _note(is_variable: bool, name: str, frame: FrameType) -> None:
    if getattr(_busy, "now", False):
        return
    if not is_variable and (name.startswith(_installed()) or name.endswith(_CACHES)):
        return
    _busy.now = True
    try:
        if not (is_variable and _is_setting(frame)) and (plugins := _plugins_at_work(frame)):
            stamp = _stamp(is_variable, name)
            _latest.update({(module, is_variable, name): stamp for module in plugins})
    finally:
        _busy.now = False


def _is_setting(frame: FrameType) -> bool:
    """A library reads the variable for itself. Those, as TMPDIR, vary from one worker or batch job to the next."""
    while frame.f_back is not None and frame.f_globals.get("__name__") in _READ_FOR_OTHERS:
        frame = frame.f_back
    return not _is_plugin(frame)


def _is_plugin(frame: FrameType) -> bool:
    module = sources.top(str(frame.f_globals.get("__name__")))
    if module in sys.stdlib_module_names or sources.is_bundled(module):
        return False
    return module in sources.packages() or not frame.f_code.co_filename.startswith(_installed())


def _plugins_at_work(frame: FrameType | None) -> set[str]:
    """The top-level modules of the plugins on the stack. A script that called sdtframe is not one."""
    inside, called = set[str](), set[str]()
    while frame is not None:
        name = str(frame.f_globals.get("__name__"))
        if not inside and name.startswith(_IMPORTING):
            break
        if (module := sources.top(name)) == "sdtframe":
            called |= inside
        elif _is_plugin(frame):
            inside.add(module)
        frame = frame.f_back
    return called


@functools.cache
def _installed() -> tuple[str, ...]:
    """Where the system and installed code lie. A checkpoint knows installed code by other means."""
    folders = [os.path.dirname(os.__file__), *(path for path in sys.path if path.endswith("-packages"))]
    return tuple(os.path.join(folder, "") for folder in [*folders, "/proc", "/sys", "/dev"])
