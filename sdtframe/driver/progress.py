"""Tells on standard error what a long run is doing."""

from __future__ import annotations

import sys
import time

_QUIET_SECONDS = 2.0
_LOG_SECONDS = 15.0


class Progress:
    """A terminal gets one line that is rewritten; a log gets a new line now and then."""

    def __init__(self, shown: bool) -> None:
        self.shown, self.terminal = shown, sys.stderr.isatty()
        self.started = self.phase_started = time.monotonic()
        self.next_time = self.started + _QUIET_SECONDS
        self.text, self.written = "", False

    def phase(self, text: str) -> None:
        self.text, self.phase_started = text, time.monotonic()
        self.advance(0)

    def advance(self, share: float) -> None:
        now = time.monotonic()
        if not self.shown or now < self.next_time:
            return
        line = f"[{now - self.started:.0f} s] {self.text}" + (f": {share:.0%}" if 0 < share < 1 else "")
        print(
            f"\r\033[K{line}" if self.terminal else line,
            end="" if self.terminal else "\n",
            file=sys.stderr,
            flush=True,
        )
        self.next_time, self.written = now + (0.2 if self.terminal else _LOG_SECONDS), True

    def close(self) -> None:
        if self.written and self.terminal:
            print("\r\033[K", end="", file=sys.stderr, flush=True)
