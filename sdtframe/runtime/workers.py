"""The two places that take packed jobs: processes on this machine, and a dask cluster."""

from __future__ import annotations

import os
import signal
import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Future
from contextlib import contextmanager, suppress
from typing import Any, Protocol

from sdtframe.errors import SdtError
from sdtframe.plugin import siblings
from sdtframe.runtime import shipping, threads

_RESUME = "Run the same command again: it resumes from its checkpoint."
_CONNECT_SECONDS = 5
_COUNT_SECONDS = 2.0
_QUIET_MILLISECONDS = 1000


class Workers(Protocol):
    def threads(self) -> int: ...

    def submit(self, packs: list[bytes], plugins: set[str]) -> list[Any]:
        """A future for each pack."""

    def gather(self, futures: list[Any]) -> list[bytes]: ...

    def cancel(self, futures: list[Any]) -> None: ...


class Processes:
    """Unlike multiprocessing, loky neither forks a threaded process nor runs the user's script again."""

    def __init__(self, count: int) -> None:
        from loky import ProcessPoolExecutor

        self._count = count
        self._pool = ProcessPoolExecutor(
            count, initializer=_follow, initargs=(os.getpid(), siblings.folders()), env=threads.ONE_THREAD
        )

    def threads(self) -> int:
        return self._count

    def submit(self, packs: list[bytes], plugins: set[str]) -> list[Any]:
        with self._explained():
            return [self._pool.submit(shipping.perform_packed, pack) for pack in packs]

    def gather(self, futures: list[Any]) -> list[bytes]:
        with self._explained():
            return [future.result() for future in futures]

    def cancel(self, futures: list[Any]) -> None:
        """The few that are under way end with the pool."""

    def close(self) -> None:
        self._pool.shutdown(kill_workers=True)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        from loky import BrokenProcessPool

        try:
            yield
        except BrokenProcessPool:
            raise SdtError(
                f"a worker process died: it ran out of memory, was killed, or a plugin crashed it. {_RESUME}"
            ) from None


def _follow(parent: int, folders: list[str]) -> None:
    """A worker leaves Ctrl-C to its parent, and does not outlive one that is killed."""
    import psutil  # on Windows os.getppid() still gives the parent after its death

    def watch() -> None:
        with suppress(psutil.NoSuchProcess):
            process = psutil.Process(parent)
            while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.5)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    siblings.look_in(folders)
    threading.Thread(target=watch, daemon=True).start()


def connect(address: str) -> Any:
    """A client that prints no tracebacks of its own: every fault comes back as an SdtError."""
    import logging

    from distributed import Client

    for name in ("distributed", "distributed.client"):  # dask gives the second a level of its own
        logging.getLogger(name).setLevel(logging.CRITICAL + 1)
    where = {"scheduler_file": address} if address.endswith(".json") else {"address": address}
    if "scheduler_file" in where and not os.path.isfile(address):
        raise SdtError(f"cannot read the scheduler file {address}: there is no such file")
    if not address.strip():  # dask would start a cluster of its own
        raise SdtError("--scheduler needs an address, such as tcp://10.0.0.5:8786")
    connecting: Future[Any] = Future()

    def attempt() -> None:
        try:
            connecting.set_result(Client(**where, timeout=_CONNECT_SECONDS, set_as_default=False))
        except Exception as error:
            connecting.set_exception(error)

    # dask's own timeout does not cover a port that accepts the connection and then says nothing.
    threading.Thread(target=attempt, daemon=True).start()
    try:
        return connecting.result(1.5 * _CONNECT_SECONDS)
    except Exception as error:
        raise SdtError(f"cannot reach a dask scheduler at {address}: {str(error) or 'no answer'}") from None


@contextmanager
def quiet_worker() -> Iterator[None]:
    """A dask worker's profiler and memory monitor take Python's lock so often that a plugin loses a fifth of its time."""
    from distributed import get_worker

    timers = map(get_worker().periodic_callbacks.get, ("profile", "memory_monitor"))
    slowed = {
        timer: timer.callback_time for timer in timers if timer and timer.callback_time < _QUIET_MILLISECONDS
    }
    try:
        for timer in slowed:
            timer.callback_time = _QUIET_MILLISECONDS
        yield
    finally:
        for timer, interval in slowed.items():
            timer.callback_time = interval


def _entry() -> Callable[..., Any]:
    """Pickled by value, so that the scheduler needs no sdtframe, and a worker without one can say so."""

    def sdtframe_jobs(pack: bytes | None, needs: Any, python: tuple[int, int]) -> Any:
        import sys

        if sys.version_info[:2] != python:
            return [
                f"Python is at version {sys.version_info[0]}.{sys.version_info[1]}, and here at {python[0]}.{python[1]}"
            ]
        try:
            from sdtframe.runtime.shipping import Unshippable, lacks, perform_packed
            from sdtframe.runtime.workers import quiet_worker
        except ImportError as error:
            return [f"sdtframe is not installed, or is at another version ({error})"]
        try:
            if (faults := lacks(needs)) or not pack:
                return faults
            with quiet_worker():
                return perform_packed(pack)
        except Unshippable as error:
            return [f"a plugin cannot be loaded ({error})"]

    return sdtframe_jobs


class Cluster:
    def __init__(self, client: Any) -> None:
        from distributed import Client

        if not isinstance(client, Client) or client.asynchronous:
            raise SdtError(
                f"client must be a dask.distributed.Client that is not asynchronous, not {client!r}"
            )
        self._client, self._entry = client, _entry()
        self._plugins: set[str] = set()
        self._needs: shipping.Needs = {}
        self._threads, self._counted_at = 0, -_COUNT_SECONDS

    def threads(self) -> int:
        if time.monotonic() > self._counted_at + _COUNT_SECONDS:
            with self._explained():
                self._threads, self._counted_at = sum(self._client.nthreads().values()), time.monotonic()
        return self._threads

    def check(self, plugins: set[str]) -> None:
        """Asks every worker that is there now. Each task asks again, for those that join later."""
        if self._needs and plugins <= self._plugins:
            return
        self._plugins |= plugins | {"sdtframe"}
        self._needs = shipping.needs_of(self._plugins)
        with self._explained():
            replies = self._client.run(
                self._entry, None, self._needs, sys.version_info[:2], on_error="ignore"
            )
        for worker, faults in sorted(replies.items()):
            if faults:
                raise _unfit(f"the worker {worker}", faults)

    def submit(self, packs: list[bytes], plugins: set[str]) -> list[Any]:
        self.check(plugins)
        with self._explained(), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            count = len(packs)
            return self._client.map(
                self._entry, packs, [self._needs] * count, [sys.version_info[:2]] * count, pure=False
            )

    def gather(self, futures: list[Any]) -> list[bytes]:
        with self._explained():
            replies = self._client.gather(futures)
        for reply in replies:
            if isinstance(reply, list):
                raise _unfit("a worker", reply)
        return list(replies)

    def cancel(self, futures: list[Any]) -> None:
        for future in futures:
            with suppress(Exception):  # the scheduler may be gone
                future.release()

    @contextmanager
    def _explained(self) -> Iterator[None]:
        from distributed import KilledWorker

        lost = SdtError(f"the connection to the dask scheduler is closed, or it dropped the work. {_RESUME}")
        if self._client.status != "running":
            raise lost
        try:
            yield
        except KilledWorker:
            raise SdtError(
                f"one task killed several workers in turn: they ran out of memory, or a plugin crashed them. {_RESUME}"
            ) from None
        except Exception as error:
            if isinstance(error, CancelledError | OSError) or self._client.status != "running":
                raise lost from None
            raise


def _unfit(who: str, faults: list[str]) -> SdtError:
    return SdtError(
        f"{who} cannot do this work: {'; '.join(faults)}. Install the same packages on every worker, and restart them."
    )
