"""Tells on standard error what a long run is doing, and how much of it is done.

Nobody knows how long a search, a proof or a solution will be, so those show their work and no guess. A time is
given only for a pass whose jobs are all known, from the pace of that same pass.
"""

from __future__ import annotations

import contextvars
import shutil
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from sdtframe.runtime.executor import Executor

_QUIET_SECONDS = 2.0
_SCREEN_SECONDS, _LOG_SECONDS = 0.2, 15.0
_TICK_SECONDS = 0.1
# A pace is told once it has been watched over this many jobs and seconds, and a time left unless it is this short.
_PACE_JOBS, _PACE_SECONDS = 4, 1.0


def duration(seconds: float) -> str:
    for unit, size in (("days", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:.0f} {unit}"
    return f"{max(1, seconds):.0f} s"


class _Pace:
    """Of one pass. It is timed from the end of its first job, which also loads code and starts workers."""

    def __init__(self) -> None:
        self.share, self._steps = 0.0, 0
        self._first = self._latest = (0.0, 0.0)  # a time, and the share that was done then

    def note(self, share: float, now: float) -> None:
        if share < self.share:  # the next pass has begun
            self._steps = 0
        if share != self.share:
            self._steps += 1
            self._latest = now, share
            self._first = self._latest if self._steps == 1 else self._first
        self.share = share

    def left(self, now: float) -> float | None:
        (began, at_first), (latest, share) = self._first, self._latest
        if self._steps <= _PACE_JOBS or latest - began < _PACE_SECONDS:
            return None
        left = (latest - began) * (1 - share) / (share - at_first) - (now - latest)
        return left if left >= _PACE_SECONDS else None


@dataclass
class _Phase:
    text: str
    pace: _Pace | None = None
    tally: str = ""


_PHASE = contextvars.ContextVar[_Phase | None]("phase", default=None)  # studies may overlap


def tally(text: str) -> None:
    """Says what has been done by work that runs no jobs, such as a proof. From another process it is not seen."""
    if (phase := _PHASE.get()) is not None:
        phase.tally = text


class Progress:
    """A terminal or a notebook gets one line that is rewritten; a log gets a new line now and then.

    With `shown` None, there is a line only where someone is watching.
    """

    def __init__(self, shown: bool | None) -> None:
        self.terminal = sys.stderr is not None and sys.stderr.isatty()
        self.watched = self.terminal or type(sys.stderr).__module__.startswith("ipykernel")
        self.shown = self.watched if shown is None else shown
        self.executor: Executor | None = None
        self._phase: _Phase | None = _Phase("starting")
        self._idle, self._width, self._writing = False, 0, threading.RLock()
        self.count_from(time.monotonic())

    def count_from(self, started: float) -> None:
        """For work that began earlier, by `time.monotonic`."""
        self._started, self._next_time = started, started + _QUIET_SECONDS

    def phase(self, text: str, paced: bool = False) -> None:
        """`paced` promises that the phase asks for its jobs in a few long passes, which are worth timing."""
        _PHASE.set(_Phase(text, _Pace() if paced else None))
        self.advance(0)

    def advance(self, share: float) -> None:
        """`share` of the current pass is done."""
        if self.shown and (phase := _PHASE.get()) is not None:
            with self._writing:
                self._phase, self._idle = phase, self.executor is not None and self.executor.idle
                if phase.pace is not None:
                    phase.pace.note(share, time.monotonic())
                self._refresh()

    @contextmanager
    def ticking(self) -> Iterator[Progress]:
        """Keeps the line going through work that reports nothing, and clears it at the end."""
        done, outer = threading.Event(), _PHASE.get()
        _PHASE.set(self._phase)

        def tick() -> None:
            while not done.wait(_TICK_SECONDS):
                with self._writing:
                    self._refresh()

        thread = threading.Thread(target=tick, daemon=True)
        if self.shown:
            thread.start()
        try:
            yield self
        finally:
            done.set()
            self.close()
            _PHASE.set(outer)

    def _refresh(self) -> None:
        if self._phase is not None and (now := time.monotonic()) >= self._next_time:
            self._next_time = now + (_SCREEN_SECONDS if self.watched else _LOG_SECONDS)
            told = self._outlook(self._phase, now)
            self._write(f"[{duration(now - self._started)}] {self._phase.text}{': ' * bool(told)}{told}")

    def _outlook(self, phase: _Phase, now: float) -> str:
        if (executor := self.executor) is None:
            return ""
        if self._idle:
            return "waiting for a worker to join the cluster"
        jobs = f"{executor.computed:,} job{'s' * (executor.computed > 1)} done" if executor.computed else ""
        told = phase.tally or jobs
        if phase.pace is not None and (left := phase.pace.left(now)) is not None:
            told = f"{min(phase.pace.share, 0.99):.0%} of a pass that ends in about {duration(left)}"
        return f"{told} (resumed)".lstrip() if executor.recalled else told

    def _write(self, line: str) -> None:
        if self.watched:  # a line that wraps cannot be rewritten
            line = line[: shutil.get_terminal_size().columns - 1] if self.terminal else line
            line, self._width = f"\r{line:{self._width}}", len(line)
        print(line, end="" if self.watched else "\n", file=sys.stderr, flush=True)

    def close(self) -> None:
        """Clears the line until the next phase or job."""
        with self._writing:
            self._phase = None
            if self._width:
                self._write("")
                print(end="\r", file=sys.stderr, flush=True)
