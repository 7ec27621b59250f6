"""Tells on standard error what a long run is doing, and how long it may still take."""

from __future__ import annotations

import contextvars
import math
import shutil
import sys
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from sdtframe.runtime.executor import Executor

_QUIET_SECONDS = 2.0
_SCREEN_SECONDS, _LOG_SECONDS = 0.2, 15.0
_PHASE = contextvars.ContextVar("phase", default="working")  # studies may overlap


def duration(seconds: float) -> str:
    for unit, size in (("days", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:.0f} {unit}"
    return f"{max(1, seconds):.0f} s"


class Progress:
    """A terminal or a notebook gets one line that is rewritten; a log gets a new line now and then.

    With `shown` None, there is a line only where someone is watching.
    """

    def __init__(self, shown: bool | None) -> None:
        self.terminal = sys.stderr is not None and sys.stderr.isatty()
        self.watched = self.terminal or type(sys.stderr).__module__.startswith("ipykernel")
        self.shown = self.watched if shown is None else shown
        self.started = time.monotonic()
        self.next_time = self.started + _QUIET_SECONDS
        self.executor: Executor | None = None
        self.unasked: Callable[[], float] = lambda: (
            0.0
        )  # guessed seconds of the jobs still to be asked for, if known
        self._width = 0
        self._work_began = self.started

    def phase(self, text: str) -> None:
        _PHASE.set(text)
        if self.executor is None or not self.executor.computed:
            self._work_began = time.monotonic()
        self.advance(0)

    def advance(self, share: float) -> None:
        if not self.shown:
            return
        now = time.monotonic()
        if self.executor is not None and not self.executor.computed and self.executor.idle:
            self._work_began = now
        if now < self.next_time:
            return
        self.next_time = now + (_SCREEN_SECONDS if self.watched else _LOG_SECONDS)
        done = f": {min(share, 0.99):.0%}" if 0.005 < share < 1 else ""
        self._write(f"[{duration(now - self.started)}] {_PHASE.get()}{done}{self._outlook(now)}")

    def _outlook(self, now: float) -> str:
        """The guessed work that is left, at the pace at which guessed work has been done so far."""
        executor = self.executor
        if executor is None:
            return ""
        if executor.idle:
            return ", waiting for a worker to join the cluster"
        resumed = " (resumed)" if executor.recalled else ""
        left, spent = executor.waiting + self.unasked(), now - self._work_began
        # The first sliver of work says little of the pace.
        if (
            not executor.computed
            or math.isinf(left)
            or (executor.computed < left / 50 and spent < _LOG_SECONDS)
        ):
            return resumed
        return f", about {duration(spent / executor.computed * left)} left{resumed}"

    def _write(self, line: str) -> None:
        if self.watched:  # a line that wraps cannot be rewritten
            line = line[: shutil.get_terminal_size().columns - 1] if self.terminal else line
            line, self._width = f"\r{line:{self._width}}", len(line)
        print(line, end="" if self.watched else "\n", file=sys.stderr, flush=True)

    def close(self) -> None:
        if self._width:
            self._write("")
            print(end="\r", file=sys.stderr, flush=True)
