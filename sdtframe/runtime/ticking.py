"""Keeps the progress line going through one long job, which reports nothing until it is done."""

from __future__ import annotations

import contextlib
import contextvars
import threading
from collections.abc import Iterator

from sdtframe.runtime.progress import Progress

_TICK_SECONDS = 0.1


@contextlib.contextmanager
def ticking(display: Progress, since: float) -> Iterator[None]:
    """For work that began at the time `since`, by `time.monotonic`."""
    display.next_time -= display.started - since
    display.started, done = since, threading.Event()

    def tick() -> None:
        while not done.wait(_TICK_SECONDS):
            display.advance(0)

    thread = threading.Thread(target=contextvars.copy_context().run, args=(tick,), daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
