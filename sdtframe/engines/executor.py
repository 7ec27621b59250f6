"""Runs jobs as dask tasks. This is the only module that knows where they run."""

from __future__ import annotations

import functools
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from typing import Any

import numpy as np

from sdtframe.engines.base import Job

_INLINE_SECONDS = 0.004  # below this, a task graph costs more than it gains
_PROCESS_SECONDS = 1.5  # starting worker processes takes most of a second

Progress = Callable[[float], None]  # the share of the current jobs that is done


@functools.cache
def _thread_pools() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


class _Task:
    """Opaque to dask, which would otherwise search the arguments for keys."""

    def __init__(self, job: Job, remote: bool = False) -> None:
        self.job, self.remote = job, remote

    def __call__(self) -> tuple[Any, Exception | None]:
        if self.remote:
            _thread_pools().limit(limits=1)
            warnings.simplefilter("ignore", RuntimeWarning)
        try:
            with np.errstate(all="ignore"):
                return self.job.function(*self.job.arguments), None
        except Exception as error:
            if not type(error).__module__.startswith("sdtframe"):
                raise
            return None, error


class Executor:
    """Use it as a context: BLAS keeps to one thread inside, and the workers end with it."""

    def __init__(
        self, workers: int | None = None, client: Any = None, progress: Progress | None = None
    ) -> None:
        self.client, self.progress = client, progress
        self._workers = workers
        self._stack = ExitStack()
        self._python_seconds = 0.0  # spent here in jobs that hold the GIL

    def __enter__(self) -> Executor:
        self._stack.enter_context(_thread_pools().limit(limits=1))
        self._stack.enter_context(np.errstate(all="ignore"))
        self._stack.enter_context(warnings.catch_warnings())
        warnings.simplefilter(
            "ignore", RuntimeWarning
        )  # plugins meet empty samples; failures are found by value
        return self

    def __exit__(self, *details: Any) -> None:
        self._stack.close()

    @functools.cached_property
    def workers(self) -> int:
        from dask.system import CPU_COUNT

        return self._workers or CPU_COUNT

    @functools.cached_property
    def _threads(self) -> ThreadPoolExecutor:
        pool = ThreadPoolExecutor(self.workers)
        self._stack.callback(pool.shutdown, cancel_futures=True)
        return pool

    @functools.cached_property
    def _processes(self) -> Any:
        # Unlike multiprocessing, loky neither forks a threaded process nor runs the user's script again.
        from loky import ProcessPoolExecutor

        limits = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1")
        pool = ProcessPoolExecutor(self.workers, env=limits)
        self._stack.callback(pool.shutdown, kill_workers=True)
        return pool

    def __call__(self, jobs: list[Job]) -> list[Any]:
        """The results in order. Of several failures the first is raised, so that it does not depend on timing."""
        if self.client is not None and not all(job.local for job in jobs):
            outcomes = self._on_cluster(jobs)
        elif len(jobs) < 2 or sum(job.seconds for job in jobs) < _INLINE_SECONDS or self.workers == 1:
            outcomes = self._inline(jobs, hand_over=False)
        elif any(job.holds_gil for job in jobs):
            outcomes = self._inline(jobs, hand_over=True)
        else:
            outcomes = self._on_pool(jobs, self._threads, remote=False)
        for _, error in outcomes:
            if error is not None:
                raise error
        return [result for result, _ in outcomes]

    def _report(self, done: int, count: int) -> None:
        if self.progress is not None:
            self.progress(done / count)

    def _inline(self, jobs: list[Job], hand_over: bool) -> list[Any]:
        """With `hand_over`, goes to processes once the clock shows that they are worth starting."""
        outcomes: list[Any] = []
        started = time.perf_counter()
        for done, job in enumerate(jobs):
            spent = time.perf_counter() - started
            left = spent / done * (len(jobs) - done) if done else 0
            worthwhile = "_processes" in vars(self) or self._python_seconds + left > _PROCESS_SECONDS
            if hand_over and worthwhile and len(jobs) - done > 1:
                return outcomes + self._on_pool(jobs[done:], self._processes, remote=True)
            outcomes.append(_Task(job)())
            self._python_seconds += (time.perf_counter() - started - spent) * hand_over
            self._report(done + 1, len(jobs))
            if outcomes[-1][1] is not None:
                break
        return outcomes

    def _on_pool(self, jobs: list[Job], pool: Any, remote: bool) -> list[Any]:
        from dask.local import get_async

        graph = {("job", index): (_Task(job, remote),) for index, job in enumerate(jobs)}
        done = iter(range(1, len(jobs) + 1))
        callbacks = [(None, None, None, lambda *_: self._report(next(done), len(jobs)), None)]
        return list(
            get_async(pool.submit, self.workers + 1, graph, list(graph), callbacks=callbacks, chunksize=1)
        )

    def _on_cluster(self, jobs: list[Job]) -> list[Any]:
        import cloudpickle
        from distributed import as_completed

        # As bytes, so that a plugin that cannot be loaded fails its task and not the worker.
        futures = self.client.map(_run_pickled, [cloudpickle.dumps(job) for job in jobs], pure=False)
        for done, _ in enumerate(as_completed(futures, loop=self.client.loop), 1):
            self._report(done, len(jobs))
        return list(self.client.gather(futures))


def _run_pickled(job: bytes) -> tuple[Any, Exception | None]:
    import cloudpickle

    return _Task(cloudpickle.loads(job), remote=True)()
