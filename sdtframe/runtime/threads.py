"""Our own threads, and those of numerical libraries."""

from __future__ import annotations

import functools
import os
import queue
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager
from typing import Any

from sdtframe.plugin.repeatable import turns

# A library reads one of these as it loads. The last bits of its sums depend on its number of threads.
ONE_THREAD = dict.fromkeys(
    [f"{library}_NUM_THREADS" for library in ("OMP", "OPENBLAS", "MKL", "BLIS")] + ["VECLIB_MAXIMUM_THREADS"],
    "1",
)
_PARTING_SECONDS = 1.0


def libraries() -> Any:
    """The BLAS and OpenMP libraries that are loaded now."""
    return _libraries(len(sys.modules))


@functools.lru_cache(1)
def _libraries(_modules: int) -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()  # the search takes milliseconds, so it is repeated only after an import


class _OneThread:
    """A context in which each library keeps to one thread, whether it is loaded before or inside.

    Runs may overlap: the first to start sets the limit, and the last to end lifts it.
    """

    def __init__(self) -> None:
        self._lock, self._runs, self._stack = threading.Lock(), 0, ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            if not self._runs:
                self._stack.enter_context(_limited())
            self._runs += 1

    def __exit__(self, *details: Any) -> None:
        with self._lock:
            self._runs -= 1
            if not self._runs:
                self._stack.close()


one_thread = _OneThread()


@contextmanager
def _limited() -> Iterator[None]:
    earlier = {name: os.environ.get(name) for name in ONE_THREAD}
    loaded = libraries()
    os.environ.update(ONE_THREAD)
    try:
        with loaded.limit(limits=1):
            yield
    finally:
        for name, value in earlier.items():
            os.environ.pop(name, None)
            os.environ.update({} if value is None else {name: value})
        _release_newcomers({library.filepath for library in loaded.lib_controllers})


def _release_newcomers(known: set[str]) -> None:
    """A library that was loaded under the limit gets the threads that it would have started with."""
    for library in libraries().lib_controllers:
        if library.filepath not in known:
            from dask.system import CPU_COUNT

            asked = os.environ.get(f"{library.internal_api.upper()}_NUM_THREADS")
            asked = asked or os.environ.get("OMP_NUM_THREADS", "")
            library.set_num_threads(int(asked) if asked.isdecimal() and int(asked) else CPU_COUNT)


class Threads:
    """A pool that, unlike the standard one, lets the program end while a plugin is stuck on one of its threads."""

    def __init__(self, count: int) -> None:
        self._tasks: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._closed, self._libraries = False, libraries()
        self._threads = [threading.Thread(target=self._work, daemon=True) for _ in range(count)]
        for thread in self._threads:
            thread.start()

    def submit(self, function: Callable[..., Any], *arguments: Any) -> Future[Any]:
        self._tasks.put((future := Future[Any](), function, arguments))
        return future

    def _work(self) -> None:
        self._libraries.limit(limits=1, user_api="openmp")  # whose limit is one for each thread
        while (task := self._tasks.get()) is not None and not self._closed:
            future, function, arguments = task
            try:
                future.set_result(function(*arguments))
            except BaseException as error:
                future.set_exception(error)
            del task, future, function, arguments  # they may be large

    def __enter__(self) -> Threads:
        return self

    def __exit__(self, kind: Any, *details: Any) -> None:
        """Drops the tasks that have not begun, and waits for the others; after an interrupt, only briefly."""
        self._closed = True
        for _ in self._threads:
            self._tasks.put(None)
        patient = kind is None or issubclass(kind, Exception)
        for thread in self._threads:
            thread.join(None if patient else _PARTING_SECONDS / len(self._threads))
        if any(thread.is_alive() for thread in self._threads):
            turns.abandon()  # or a later run would wait for the stuck call
