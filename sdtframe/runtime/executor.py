"""Decides where jobs run: here, on threads, on processes or on a cluster. No result depends on that."""

from __future__ import annotations

import contextvars
import functools
import pickle
import queue
import threading
import time
import warnings
from collections import deque
from collections.abc import Callable, Hashable, Iterator, Sequence
from concurrent.futures import wait
from contextlib import ExitStack, contextmanager
from typing import Any, TypeVar

import numpy as np

from sdtframe.errors import SdtError
from sdtframe.runtime.checkpoints import Checkpoint
from sdtframe.runtime.jobs import Job
from sdtframe.runtime.shipping import Outcome, Unshippable, array_settings, pack, perform
from sdtframe.runtime.threads import Threads, one_thread
from sdtframe.runtime.workers import Cluster, Processes, Workers

_INLINE_SECONDS = 0.004  # below this, a task graph costs more than it gains
_PROCESS_SECONDS = 1.5  # starting worker processes takes most of a second
# Jobs are packed into tasks, which shrink towards the end of a round. Many workers get longer ones.
_SHORTEST_TASK_SECONDS, _LONGEST_TASK_SECONDS = 0.02, 2.0
_THREADS_WORTH = 1.6  # cores: between array operations, threads wait for the interpreter
_TICK_SECONDS = 0.25
_AT_ONCE = 16  # actions of one `together`

T = TypeVar("T")
Progress = Callable[[float], None]  # the share of the current jobs that is done


class _Stopped(BaseException):
    """Ends a thread whose result is no longer wanted."""


class _Pace:
    """Real seconds for one that is guessed; 0 until a job has been timed."""

    def __init__(self) -> None:
        self.factor = self._guessed = self._measured = 0.0

    def note(self, guessed: float, measured: float) -> None:
        # Recent jobs count most: the first on a worker include its imports.
        self._guessed, self._measured = 0.9 * self._guessed + guessed, 0.9 * self._measured + measured + 1e-6
        self.factor = self._measured / (self._guessed + 1e-12)


class _Round:
    """The jobs of one call, and what has become of them."""

    def __init__(self, jobs: list[Job]) -> None:
        self.jobs, self.pace = jobs, _Pace()
        self.outcomes: dict[int, Outcome] = {}
        self.failed = len(jobs)  # the first job known to fail; later ones need not run
        self.seconds = self.left = self.unsent = sum(job.seconds for job in jobs)

    def pending(self) -> list[int]:
        return [index for index in range(self.failed) if index not in self.outcomes]


class Executor:
    """Use it as a context: BLAS keeps to one thread inside, and the workers end with it."""

    def __init__(
        self,
        workers: int | None = None,
        client: Any = None,
        progress: Progress | None = None,
        checkpoint: Checkpoint | None = None,
    ) -> None:
        self.client, self.progress, self.checkpoint = client, progress, checkpoint
        self.computed = self.recalled = 0  # the jobs that were run, and found done
        self._workers = workers and int(workers)
        self._stack = ExitStack()
        self._rounds: list[_Round] = []
        self._paces: dict[Hashable, _Pace] = {}  # by the kind of job
        self._gain = 0.0  # the seconds that processes could have saved so far, roughly
        self._cluster = None if client is None else Cluster(client)
        self._processes: Processes | None = None
        self._shippable, self._sent = True, False
        self._turn = threading.Lock()
        # In a thread of `together`: the events that end it, one for each level of nesting.
        self._stops = contextvars.ContextVar[tuple[threading.Event, ...]]("stops", default=())

    def __enter__(self) -> Executor:
        if self.checkpoint is not None:
            self._stack.callback(self.checkpoint.close)
        self._stack.enter_context(one_thread)
        self._stack.enter_context(array_settings())
        _keep_freed_memory()
        self._stack.enter_context(warnings.catch_warnings())
        # Plugins meet empty samples; failures are found by value.
        warnings.simplefilter("ignore", RuntimeWarning)
        return self

    def __exit__(self, *details: Any) -> None:
        self._stack.__exit__(*details)

    @functools.cached_property
    def workers(self) -> int:
        if self._workers:
            return self._workers
        from dask.system import CPU_COUNT

        return int(CPU_COUNT)

    @functools.cached_property
    def _threads(self) -> Threads:
        return self._stack.enter_context(Threads(self.workers))

    @property
    def idle(self) -> bool:
        """The cluster has no worker."""
        return self._cluster is not None and not self._cluster.threads()

    def expect(self, work: Any) -> None:
        """Fails now if the cluster could not take jobs that hold `work`."""
        if self._cluster is not None:
            with self._explained():
                self._cluster.check(pack(work)[1])

    def __call__(self, jobs: list[Job]) -> list[Any]:
        """The results in order. Of several failures the first is raised, so that it does not depend on timing."""
        if not jobs:
            return []
        own = _Round(jobs)
        self._rounds.append(own)
        try:
            if self.checkpoint is not None:
                for index, result in self.checkpoint.recall(jobs, self._afresh).items():
                    own.outcomes[index] = Outcome(result, None, 0)
                    own.left -= jobs[index].seconds
                    self.recalled += 1
            self._run(own)
        finally:
            self._rounds.remove(own)
        if own.failed < len(jobs):
            raise own.outcomes[own.failed].error  # type: ignore[misc]
        return [own.outcomes[index].result for index in range(len(jobs))]

    def _afresh(self, jobs: list[Job]) -> dict[int, Outcome]:
        """For a check on the checkpoint. After a failure the later jobs have no outcome."""
        self._rounds.append(own := _Round(jobs))
        try:
            self._run(own)
        finally:
            self._rounds.remove(own)
        return own.outcomes

    def _run(self, own: _Round) -> None:
        jobs = [own.jobs[index] for index in own.pending()]
        holds_gil = any(job.holds_gil for job in jobs)
        small = not holds_gil and own.left < _INLINE_SECONDS
        if self._cluster is not None and not all(job.local for job in jobs) and not (small and self._sent):
            self._sent = True
            with self._explained():
                self._send(own, self._cluster)
        elif small or (len(jobs) < 2 and not self._spread) or self.workers == 1:
            self._inline(own, hand_over=False)
        elif holds_gil:
            self._inline(own, hand_over=True)
        else:
            hand_over = self._shippable and all(job.portable for job in jobs)
            worthwhile = self._processes is not None or self._gain > 2 * _PROCESS_SECONDS
            if not (hand_over and worthwhile and own.left > _SHORTEST_TASK_SECONDS):
                self._on_threads(own, hand_over and not worthwhile)
            if own.pending() and not self._on_processes(own):
                self._on_threads(own, hand_over=False)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except Unshippable as error:
            raise SdtError(
                f"a plugin cannot be sent to the workers ({error}). "
                "Open files, locks and connections inside its function, or install it as a package."
            ) from None

    def _finish(self, own: _Round, index: int, outcome: Outcome) -> None:
        job = own.jobs[index]
        own.outcomes[index] = outcome
        own.left -= job.seconds
        self.computed += 1
        if outcome.error is not None:
            own.failed = min(own.failed, index)
        elif self.checkpoint is not None:
            self.checkpoint.keep(job, outcome)
        self._report(own)

    def _report(self, own: _Round) -> None:
        if any(stop.is_set() for stop in self._stops.get()):
            raise _Stopped
        if self.progress is not None:
            first = own.jobs[0]
            self.progress(1 - (own.left + first.later) / (first.earlier + own.seconds + first.later or 1))

    def _inline(self, own: _Round, hand_over: bool) -> None:
        """With `hand_over`, goes to processes once the clock shows that they are worth starting."""
        pending, spent = own.pending(), 0.0
        for done, index in enumerate(pending):
            if index > own.failed:
                break
            left = spent / done * (len(pending) - done) if done else 0
            worthwhile = self._processes or self._gain + left > _PROCESS_SECONDS
            if (
                hand_over
                and self._shippable
                and worthwhile
                and (len(pending) - done > 1 or self._stops.get())
            ):
                if not self._on_processes(own):
                    self._inline(own, hand_over=False)
                break
            outcome = perform(own.jobs[index])
            spent += outcome.seconds
            self._gain += outcome.seconds * hand_over
            self._finish(own, index, outcome)

    def _on_processes(self, own: _Round) -> bool:
        """False if the jobs cannot be sent."""
        if self._processes is None:
            self._processes = Processes(self.workers)
            self._stack.callback(self._processes.close)
        try:
            self._send(own, self._processes)
        except Unshippable:
            self._shippable = False
        return self._shippable

    def _on_threads(self, own: _Round, hand_over: bool) -> None:
        """With `hand_over`, leaves the jobs undone once the clock shows that processes are worth starting."""
        from dask.local import get_async

        started, at_first, leaving = time.perf_counter(), own.left, threading.Event()
        lost = (
            1 - _THREADS_WORTH / self.workers
        ) * hand_over  # the share of the time that processes would save

        def task(index: int) -> Callable[[], Outcome | None]:
            # Opaque to dask, which would otherwise search the arguments for keys.
            return lambda: perform(own.jobs[index]) if index < own.failed and not leaving.is_set() else None

        def finished(key: tuple[str, int], outcome: Outcome | None, *_: Any) -> None:
            if outcome is None:
                return
            self._finish(own, key[1], outcome)
            # The first jobs also load and compile, so they say little of the rest.
            if (spent := time.perf_counter() - started) + self._gain > _PROCESS_SECONDS / 2 and hand_over:
                expected = spent * (at_first + own.jobs[0].later) / (at_first - own.left + 1e-12)
                if self._gain + lost * expected > 2 * _PROCESS_SECONDS:
                    leaving.set()

        graph = {("job", index): (task(index),) for index in own.pending()}
        callbacks = [(None, None, None, finished, None)]
        get_async(
            self._threads.submit, self.workers + 1, graph, list(graph), callbacks=callbacks, chunksize=1
        )
        self._gain += lost * (time.perf_counter() - started)

    def _send(self, own: _Round, workers: Workers) -> None:
        """Keeps two tasks a thread under way, each sized by how long such jobs have really taken."""
        unsent = deque(own.pending())
        under_way: dict[Any, list[int]] = {}
        done: queue.SimpleQueue[Any] = queue.SimpleQueue()
        kind, own.unsent = own.jobs[0].kind, own.left
        own.pace = own.pace if kind is None else self._paces.setdefault(kind, own.pace)
        try:
            while (unsent and unsent[0] < own.failed) or any(
                task[0] < own.failed for task in under_way.values()
            ):
                threads = max(1, workers.threads())
                tasks: list[list[int]] = []
                while unsent and unsent[0] < own.failed and len(under_way) + len(tasks) < 2 * threads:
                    size = self._task_seconds(threads) / own.pace.factor if own.pace.factor else 0
                    tasks.append([unsent.popleft()])
                    room = size - own.jobs[tasks[-1][0]].seconds
                    while unsent and (room := room - own.jobs[unsent[0]].seconds) > 0:
                        tasks[-1].append(unsent.popleft())
                    own.unsent -= sum(own.jobs[index].seconds for index in tasks[-1])
                if tasks:
                    packs, plugins = zip(*(pack([own.jobs[k] for k in task]) for task in tasks), strict=True)
                    for future, task in zip(
                        workers.submit(list(packs), set().union(*plugins)), tasks, strict=True
                    ):
                        under_way[future] = task
                        future.add_done_callback(done.put)
                with self._out_of_turn():
                    futures = _drained(done)
                    replies = workers.gather(futures) if futures else []
                for future, reply in zip(futures, replies, strict=True):
                    for index, outcome in zip(under_way.pop(future), pickle.loads(reply), strict=False):
                        own.pace.note(own.jobs[index].seconds, outcome.seconds)
                        self._finish(own, index, outcome)
                if self.checkpoint is not None:
                    self.checkpoint.tick()
                self._report(own)
        finally:
            workers.cancel(list(under_way))

    def _task_seconds(self, threads: int) -> float:
        """Tasks shrink with the work that all rounds have yet to send, so that the threads finish together."""
        left = sum(own.unsent * own.pace.factor for own in self._rounds)
        longest = max(_LONGEST_TASK_SECONDS, _SHORTEST_TASK_SECONDS * threads)
        return min(max(left / (2 * threads - 1), _SHORTEST_TASK_SECONDS), longest)

    @property
    def _spread(self) -> bool:
        return self._cluster is not None or (self._processes is not None and self._shippable)

    def together(self, actions: Sequence[Callable[[], T]], most: int = _AT_ONCE) -> list[T]:
        """The results of independent actions that run jobs; of several failures, the first is raised.

        Once jobs go to other processes, the actions overlap, so that none of their small rounds leaves
        workers idle. They take turns: one runs only while all the others wait for results.
        """
        results: list[T] = []
        for done, action in enumerate(actions):
            if self._spread and min(most, len(actions) - done) > 1:
                return results + self._overlapped(actions[done:], min(most, _AT_ONCE))
            results.append(action())
        return results

    def _overlapped(self, actions: Sequence[Callable[[], T]], at_once: int) -> list[T]:
        stops = [threading.Event() for _ in actions]

        def act(index: int) -> T:
            self._stops.set((*self._stops.get(), stops[index]))
            with self._turn:
                if any(stop.is_set() for stop in self._stops.get()):
                    raise _Stopped
                try:
                    return actions[index]()
                except BaseException:
                    for stop in stops[index + 1 :]:
                        stop.set()
                    raise

        with self._out_of_turn(), Threads(min(at_once, len(actions))) as pool:
            try:
                futures = [pool.submit(contextvars.copy_context().run, act, k) for k in range(len(actions))]
                for future in futures:
                    while wait([future], _TICK_SECONDS).not_done:
                        pass  # Windows lets no Ctrl-C into a wait that has no limit
                    future.result()
                return [future.result() for future in futures]
            except KeyboardInterrupt:
                for stop in stops:
                    stop.set()
                raise

    @contextmanager
    def _out_of_turn(self) -> Iterator[None]:
        if holds_turn := bool(self._stops.get()):
            self._turn.release()
        try:
            yield
        finally:
            if holds_turn:
                self._turn.acquire()


@functools.cache
def _keep_freed_memory() -> None:
    """Once it has freed a block this large, glibc stops handing every temporary back to the system."""
    np.empty(31 * 2**20, np.uint8)


def _drained(done: queue.SimpleQueue[Any]) -> list[Any]:
    try:
        return [done.get(timeout=_TICK_SECONDS), *(done.get() for _ in range(done.qsize()))]
    except queue.Empty:
        return []
