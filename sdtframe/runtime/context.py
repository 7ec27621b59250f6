"""What every long computation works inside: an executor, its checkpoint and its display."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from sdtframe.errors import refusing_exit
from sdtframe.model.model import Model
from sdtframe.runtime.checkpoints import Checkpoint, Setting, open_checkpoint, telling_of_reuse
from sdtframe.runtime.executor import Executor
from sdtframe.runtime.progress import Progress


@contextmanager
def working(
    kept: Checkpoint | None, client: Any, workers: int | None, progress: bool | None
) -> Iterator[tuple[Executor, Progress]]:
    with (
        telling_of_reuse(),
        refusing_exit(),
        Progress(progress).ticking() as display,
        Executor(workers, client, display.advance, kept) as executor,
    ):
        display.executor = executor
        try:
            yield executor, display
        finally:
            display.close()  # before the workers do


@contextmanager
def running(
    model: Model,
    seed: int,
    client: Any,
    workers: int | None,
    progress: bool | None,
    checkpoint: Setting = None,
) -> Iterator[tuple[Executor, Progress]]:
    with working(open_checkpoint(model, seed, checkpoint), client, workers, progress) as (executor, display):
        executor.expect([model.first.integrand(rule) for rule in model.first.rules])
        yield executor, display
