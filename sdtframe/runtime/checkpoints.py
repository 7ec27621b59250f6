"""Keeps the results of finished jobs on disk, under digests of their content.

A resumed run starts from the top and takes the same steps, and each job that it finds here costs nothing.
So it cannot come to another answer. One SQLite file serves a model and its near variants.
"""

from __future__ import annotations

import contextlib
import hashlib
import io
import os
import pickle
import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sdtframe import limits
from sdtframe.errors import SdtError
from sdtframe.plugin import sources
from sdtframe.runtime.content import Content, Opaque, environment
from sdtframe.runtime.jobs import Job

if TYPE_CHECKING:
    import sqlite3

    from sdtframe.model.model import Model

Setting = bool | str | os.PathLike[str] | None

VARIABLE = "SDT_CHECKPOINTS"
SUFFIX, FAILURE_SUFFIX = ".sdt-checkpoint", ".sdt-failure"
MISSING = object()

_QUIET_SECONDS = 2.0  # a run that is over sooner writes nothing
_LEAST_SECONDS = 0.001  # a quicker job is as soon done again
_BYTES_A_SECOND = 8e6  # so is one whose result takes more room than this for each second of its work
_WRITE_SECONDS = 0.5
_DEFINING = ("state", "sample", "population", "predict", "estimate", "choose")
_TABLES = """
    create table if not exists results (key blob primary key, guess real, seconds real, checksum blob, result blob);
    create table if not exists about (model text primary key);
"""


def checkpoint_folder(setting: Setting = None) -> Path | None:
    """None if checkpoints are switched off."""
    if setting is None or setting is True:
        named = os.environ.get(VARIABLE, "")
        if named.lower() == "off" and setting is None:
            return None
        cache = os.environ.get("XDG_CACHE_HOME") or os.environ.get("LOCALAPPDATA") or "~/.cache"
        setting = named if named and named.lower() != "off" else Path(cache, "sdtframe")
    if setting is False:
        return None
    if not isinstance(setting, str | os.PathLike):
        raise SdtError(f"checkpoint must be a folder, True or False, not {setting!r}")
    return Path(os.path.expanduser(setting))


def kept_files(folder: Path) -> list[Path]:
    """The most recently used first."""
    files = [file for suffix in (SUFFIX, FAILURE_SUFFIX) for file in folder.glob(f"*{suffix}")]
    return sorted(files, key=lambda file: -file.stat().st_mtime)


def remove(file: Path) -> None:
    for path in (file, file.with_name(f"{file.name}-journal")):
        path.unlink(missing_ok=True)


def named_checkpoint(words: list[str], about: str, seed: int, setting: Setting = None) -> Checkpoint | None:
    """`setting` is None for long runs only, False for none, and True or a folder for every run."""
    if (folder := checkpoint_folder(setting)) is None:
        return None
    # The name only brings related runs together. What they may share is decided by the keys.
    name = hashlib.sha256(repr((words, seed)).encode()).hexdigest()[:12]
    checkpoint = Checkpoint(folder / f"{name}{SUFFIX}", about, 0 if setting else _QUIET_SECONDS)
    if setting:
        try:
            folder.mkdir(0o700, parents=True, exist_ok=True)
            checkpoint.path.open("ab").close()
        except OSError as error:
            raise SdtError(f"cannot keep checkpoints in {folder}: {error.strerror}") from None
    return checkpoint


def open_checkpoint(model: Model, seed: int, setting: Setting = None) -> Checkpoint | None:
    words = ["".join(s.text.split()) for s in model.statements if s.kind in _DEFINING]
    if (checkpoint := named_checkpoint(words, model.file, seed, setting)) is None:
        return None
    for table in (model.registry.callables, model.registry.losses):
        for offer in (offer for name, offer in table.items() if name in model.text):
            # Now, since a plugin may count its calls or fill a cache as it goes.
            if sources.origin(getattr(offer.function, "__module__", None)) != "plugin":
                with contextlib.suppress(Opaque):
                    checkpoint.content(offer)
    return checkpoint


class _Bounded(io.BytesIO):
    room = 0.0

    def write(self, data: Any, /) -> int:
        if self.tell() + memoryview(data).nbytes > self.room:
            raise OverflowError
        return super().write(data)


class Checkpoint:
    def __init__(self, path: Path, model: str, quiet_seconds: float) -> None:
        self.path, self.model, self.content = path, model, Content()
        self._starts = time.monotonic() + quiet_seconds
        self._database: sqlite3.Connection | None = None
        self._environment: tuple[str, ...] = ()
        self._rows: list[tuple[bytes, float, float, bytes, bytes]] = []
        self._unwritten_seconds, self._written_at = 0.0, 0.0
        self._said: set[str] = set()
        self._full = False
        # A job that looks quicker than any that was kept is not looked up.
        self._least_guess: float | None = None
        if os.path.exists(path):
            self._starts = 0.0
            self._least_guess = (self._query("select min(cast(guess as real)) from results") or [None])[0]

    def recall(self, job: Job) -> Any:
        """The job's result, or MISSING."""
        if self._least_guess is None or job.seconds < self._least_guess or not (key := self._key(job)):
            return MISSING
        row = self._query("select checksum, result from results where key = ?", key)
        if row is None or not isinstance(row[1], bytes) or row[0] != _checksum(key, row[1]):
            return MISSING
        return pickle.loads(row[1])

    def keep(self, job: Job, result: Any, seconds: float) -> None:
        if self._full or seconds < _LEAST_SECONDS or time.monotonic() < self._starts:
            return
        stream = _Bounded()
        stream.room = min(2**29, 2**16 + _BYTES_A_SECOND * seconds)
        try:
            pickle.dump(result, stream, 5)
        except (OverflowError, pickle.PicklingError, AttributeError, TypeError):
            return
        if key := self._key(job):
            self._rows.append((key, job.seconds, seconds, _checksum(key, data := stream.getvalue()), data))
            self._unwritten_seconds += seconds
            self.tick()

    def tick(self) -> None:
        if min(self._unwritten_seconds, time.monotonic() - self._written_at) >= _WRITE_SECONDS:
            self._write()

    def close(self) -> None:
        self._write()
        if self._database is not None:
            self._database.close()
            self._database = None

    def _key(self, job: Job) -> bytes | None:
        self._environment = self._environment or environment()
        try:
            deciding = job.arguments if job.identity is None else job.identity
            return self.content((self._environment, job.function, deciding))
        except Opaque as error:
            self._say(f"some work is not checkpointed: a plugin uses {error}, whose changes cannot be seen")
            return None

    def _connected(self) -> sqlite3.Connection:
        import sqlite3

        if self._database is None:
            self.path.parent.mkdir(0o700, parents=True, exist_ok=True)
            self.path.touch()
            self._prune()
            self._database = sqlite3.connect(self.path, timeout=10, check_same_thread=False)
            self._database.executescript(_TABLES)
        return self._database

    def _prune(self) -> None:
        room, oldest = limits.CHECKPOINT_BYTES, time.time() - 86400 * limits.CHECKPOINT_DAYS
        with contextlib.suppress(FileNotFoundError):  # another run is pruning too
            for file in kept_files(self.path.parent):
                status = file.stat()
                room -= status.st_size
                if status.st_mtime < oldest or (room < 0 and status.st_mtime < time.time() - 86400):
                    remove(file)

    def _query(self, sql: str, *parameters: Any) -> Any:
        import sqlite3

        try:
            return self._connected().execute(sql, parameters).fetchone()
        except (sqlite3.Error, OSError, UnicodeDecodeError) as error:
            self._least_guess = None
            self._recover(error)
            return None

    def _write(self) -> None:
        if not self._rows:
            return
        import sqlite3

        try:
            with self._connected() as database:
                database.execute("insert or ignore into about values (?)", (ascii(self.model)[1:-1],))
                database.executemany("insert or replace into results values (?, ?, ?, ?, ?)", self._rows)
        except (sqlite3.Error, OSError, UnicodeDecodeError) as error:
            self._recover(error)
        self._rows, self._unwritten_seconds, self._written_at = [], 0.0, time.monotonic()

    def _recover(self, error: Exception) -> None:
        """The run itself goes on, whatever is wrong with its checkpoint."""
        name = getattr(error, "sqlite_errorname", "SQLITE_CORRUPT")
        if name.startswith("SQLITE_BUSY"):
            return
        damaged = not isinstance(error, OSError) and name.startswith(
            ("SQLITE_CORRUPT", "SQLITE_NOTADB", "SQLITE_ERROR")
        )
        if damaged and "damaged" not in self._said:
            self._said.add("damaged")
            self._say(f"the checkpoint {self.path} is damaged, so its work is done again")
            self._rows, self._least_guess = [], None
            self.close()
            with contextlib.suppress(OSError):
                remove(self.path)
        else:
            self._full = True
            self._say(
                f"cannot write the checkpoint {self.path}: {error}. The run goes on without adding to it."
            )

    def _say(self, text: str) -> None:
        if text not in self._said:
            self._said.add(text)
            print(f"warning: {text}", file=sys.stderr)


def _checksum(key: bytes, data: bytes) -> bytes:
    return hashlib.sha256(key + data).digest()[:16]


def describe_file(file: Path) -> tuple[str, float]:
    """The models that wrote to a checkpoint, and the seconds of work that it holds."""
    import sqlite3

    try:
        with contextlib.closing(sqlite3.connect(file)) as database:
            models = ", ".join(str(row[0]) for row in database.execute("select model from about"))
            return models, database.execute("select total(seconds) from results").fetchone()[0]
    except sqlite3.Error:
        return "(unreadable)", 0.0
