"""Keeps the results of finished jobs on disk, under digests of their content.

A resumed run starts from the top and takes the same steps, and each job that it finds here costs nothing.
A plugin's results also depend on what it reads. Files and environment variables are stored with each result,
and for inputs that cannot be seen a few jobs of each plugin are done again. One SQLite file serves a model
and its near variants.
"""

from __future__ import annotations

import contextlib
import contextvars
import functools
import hashlib
import io
import math
import os
import pickle
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sdtframe import limits
from sdtframe.errors import SdtError
from sdtframe.plugin import inputs, sources
from sdtframe.plugin.repeatable import agree
from sdtframe.runtime.content import Content, Opaque, environment
from sdtframe.runtime.jobs import Job
from sdtframe.runtime.shipping import Outcome

if TYPE_CHECKING:
    import sqlite3

    from sdtframe.model.model import Model

Setting = bool | str | os.PathLike[str] | None

VARIABLE = "SDT_CHECKPOINTS"
SUFFIX, FAILURE_SUFFIX = ".sdt-checkpoint", ".sdt-failure"

_QUIET_SECONDS = 2.0  # a run that is over sooner writes nothing
_LEAST_SECONDS = 0.001  # a quicker job is as soon done again
_BYTES_A_SECOND = 8e6  # so is one whose result takes more room than this for each second of its work
_WRITE_SECONDS = 0.5
_OURS = bytes(8)  # a key begins with a digest of the foreign code that its job runs, or with this
_REUSED = contextvars.ContextVar[Counter[Path] | None]("reused", default=None)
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


@contextlib.contextmanager
def telling_of_reuse() -> Iterator[None]:
    """One line at its end says how much work was reused, however many runs it holds."""
    if _REUSED.get() is not None:
        yield
        return
    token = _REUSED.set(reused := Counter[Path]())
    try:
        yield
    finally:
        _REUSED.reset(token)
        if jobs := reused.total():
            print(
                f"note: reused {jobs:,} finished job{'s' * (jobs > 1)} from the checkpoint {max(reused, key=reused.__getitem__)}",
                file=sys.stderr,
            )


def _tell_reuse(path: Path, jobs: int) -> None:
    if (reused := _REUSED.get()) is not None:
        reused[path] += jobs


@dataclass
class _Record:
    """Of one plugin's jobs in one run: how many were found in the checkpoint, and how many of those done again."""

    reused: int = 0
    checked: int = 0
    stale: bool = False

    def due(self, found: list[int]) -> list[int]:
        """Those to check now, evenly spaced: the first time one, and one more whenever the number found quadruples."""
        count = min(len(found), 1 + int(math.log2(self.reused + len(found)) / 2) - self.checked)
        return [found[(2 * k + 1) * len(found) // (2 * count)] for k in range(count)]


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
        self._written: set[bytes] = set()  # by this run, which does not count as reuse
        self._records: dict[bytes, _Record] = {}
        self._is_unchanged = functools.cache(inputs.Input.is_unchanged)
        # A job that looks quicker than any that was kept is not looked up.
        self._least_guess: float | None = None
        if os.path.exists(path):
            self._starts = 0.0
            self._least_guess = (self._query("select min(cast(guess as real)) from results") or [None])[0]

    def recall(self, jobs: list[Job], compute: Callable[[list[Job]], dict[int, Outcome]]) -> dict[int, Any]:
        """The results that are kept here and still hold, by position. `compute` does a few again, as a check."""
        found: dict[bytes, dict[int, Any]] = {}  # by the foreign code that the jobs run
        for index, job in enumerate(jobs):
            if (kept := self._kept(job)) is not None:
                found.setdefault(kept[0], {})[index] = kept[1]
        results: dict[int, Any] = {}
        for code, own in found.items():
            record = self._records.setdefault(code, _Record())
            due = [] if code == _OURS or record.stale else record.due(list(own))
            fresh = compute([jobs[index] for index in due]) if due else {}
            record.checked += len(due)
            if not all(k in fresh and agree(fresh[k].result, own[index]) for k, index in enumerate(due)):
                self._discard(code, record)
            if not record.stale:
                results |= own
                record.reused += len(own)
                _tell_reuse(self.path, len(own) - len(due))
            results |= {due[k]: outcome.result for k, outcome in fresh.items() if outcome.error is None}
        return results

    def _kept(self, job: Job) -> tuple[bytes, Any] | None:
        if self._least_guess is None or job.seconds < self._least_guess or not (key := self._key(job)):
            return None
        row = (
            None
            if key in self._written
            else self._query("select checksum, result from results where key = ?", key)
        )
        if row is None or not isinstance(row[1], bytes) or row[0] != _checksum(key, row[1]):
            return None
        read, result = pickle.loads(row[1])
        for changed in (own for own in read if not self._is_unchanged(own)):
            self._say(f"work that read {changed} is done again, since that has changed", "note")
            return None
        return key[: len(_OURS)], result

    def _discard(self, code: bytes, record: _Record) -> None:
        self._rows, record.stale = [row for row in self._rows if not row[0].startswith(code)], True
        self._query("delete from results where substr(key, 1, ?) = ?", len(code), code)
        fault = "a plugin no longer gives the results in the checkpoint: something that it reads has changed"
        if record.reused:
            raise SdtError(f"{fault}. Some were used before that showed, and are removed now. Run it again.")
        self._say(f"{fault}. Its work is done again.", "note")

    def keep(self, job: Job, outcome: Outcome) -> None:
        seconds = outcome.seconds
        if self._full or seconds < _LEAST_SECONDS or time.monotonic() < self._starts:
            return
        if not (key := self._key(job)):
            return
        # A plugin may have read something here, while the model loaded, and taken it along to a worker.
        modules = {module for module, _ in self.content.foreign}
        read = sorted(own for own in outcome.read | inputs.so_far() if own.module in modules)
        stream = _Bounded()
        stream.room = min(2**29, 2**16 + _BYTES_A_SECOND * seconds)
        try:
            pickle.dump((read, outcome.result), stream, 5)
        except (OverflowError, pickle.PicklingError, AttributeError, TypeError):
            return
        self._written.add(key)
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
            digest = self.content((self._environment, job.function, deciding))
            names = sorted(name for _, name in self.content.foreign)
            return (hashlib.sha256(repr(names).encode()).digest()[: len(_OURS)] if names else _OURS) + digest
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
            with self._connected() as database:
                return database.execute(sql, parameters).fetchone()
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

    def _say(self, text: str, kind: str = "warning") -> None:
        if text not in self._said:
            self._said.add(text)
            print(f"{kind}: {text}", file=sys.stderr)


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
