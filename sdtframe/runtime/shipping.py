"""Jobs as bytes, and what a worker does with them. A plugin that cannot be loaded fails its task, never the worker."""

from __future__ import annotations

import contextlib
import functools
import io
import os
import pickle
import sys
import time
import types
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from sdtframe.errors import describe, refusing_exit
from sdtframe.plugin import inputs, sources
from sdtframe.runtime import threads
from sdtframe.runtime.jobs import Job

Needs = dict[str, tuple[str, str]]  # top-level module → its version, and a digest of its code or ""

_CACHED_FUNCTION = type(functools.cache(len))


class Unshippable(Exception):
    """A job cannot be pickled here, or loaded there."""


@dataclass
class Outcome:
    result: Any
    error: Exception | None
    seconds: float
    read: frozenset[inputs.Input] = frozenset()  # by plugins, in that process and until then


@contextlib.contextmanager
def array_settings() -> Iterator[None]:
    """Failures are found by value. With its usual buffer, NumPy copies what it broadcasts along rows of up
    to a few thousand numbers, and takes up to four times as long.
    """
    with np.errstate(all="ignore"):  # which also restores the size of the buffer
        np.setbufsize(512)
        yield


def perform(job: Job) -> Outcome:
    started, before = time.perf_counter(), inputs.so_far()
    try:
        with array_settings(), refusing_exit():
            result = job.function(*job.arguments)
        inputs.forget_scratch(before)
        # An input that changed meanwhile is there with both stamps, so that the result is never reused.
        return Outcome(result, None, time.perf_counter() - started, before | inputs.so_far())
    except Exception as error:
        if not type(error).__module__.startswith("sdtframe"):
            raise
        return Outcome(None, error, time.perf_counter() - started)


def pack(thing: Any, persistent_id: Callable[[Any], Any] | None = None) -> tuple[bytes, set[str]]:
    """The pickle, and the installed plugins that it names. The user's own code goes by value, as it is in memory."""
    try:
        return _pack(thing, True, persistent_id)
    except Exception as error:
        try:  # a module may hold something unpicklable, and yet be importable there
            return _pack(thing, False, persistent_id)
        except Exception:
            raise Unshippable(describe(error)) from error


def _pack(thing: Any, by_value: bool, persistent_id: Any) -> tuple[bytes, set[str]]:
    import cloudpickle

    stream = io.BytesIO()
    with contextlib.ExitStack() as stack:
        pickler = _pickler()(stream, 5)
        pickler.origins, pickler.persistent = {}, persistent_id

        def first_met(name: str) -> None:
            module = sys.modules.get(name)
            is_source = str(getattr(module, "__file__", "")).endswith(".py") and name != "__main__"
            if by_value and is_source and name not in cloudpickle.list_registry_pickle_by_value():
                cloudpickle.register_pickle_by_value(module)
                stack.callback(cloudpickle.unregister_pickle_by_value, module)

        pickler.first_met = first_met
        pickler.dump(thing)
    return stream.getvalue(), {
        sources.top(name) for name, kind in pickler.origins.items() if kind == "plugin"
    }


@functools.cache
def _pickler() -> Any:
    import cloudpickle

    class Pickler(cloudpickle.Pickler):
        def reducer_override(self, thing: Any) -> Any:
            if isinstance(thing, types.FunctionType | types.ModuleType | type | _CACHED_FUNCTION):
                name = thing.__name__ if isinstance(thing, types.ModuleType) else thing.__module__
                if name not in self.origins:
                    self.origins[name] = sources.origin(name)
                    if self.origins[name] == "own":
                        self.first_met(name)
                if isinstance(thing, _CACHED_FUNCTION) and self.origins[name] == "own":
                    return _cached, (thing.__wrapped__, thing.cache_parameters())
            elif self.persistent is not None and (recipe := self.persistent(thing)) is not None:
                return recipe
            return super().reducer_override(thing)

    return Pickler


def _cached(function: Callable[..., Any], parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)


def perform_packed(packed: bytes) -> bytes:
    """The outcomes of some jobs, up to the first that fails."""
    import cloudpickle

    os.environ.update(threads.ONE_THREAD)
    inputs.watch()
    try:
        jobs = pickle.loads(packed)
    except Exception as error:
        raise Unshippable(describe(error)) from None
    threads.libraries().limit(limits=1)
    warnings.simplefilter("ignore", RuntimeWarning)
    outcomes = []
    for job in jobs:
        outcomes.append(perform(job))
        if outcomes[-1].error is not None:
            break
    return cloudpickle.dumps(outcomes, 5)


def needs_of(plugins: set[str]) -> Needs:
    """What a worker must have, to give the numbers that this process would."""
    import scipy

    libraries = {"numpy": (np.__version__, ""), "scipy": (scipy.__version__, "")}
    return libraries | {
        name: (sources.packages()[name], sources.code_digest(name)) for name in sorted(plugins)
    }


def lacks(needs: Needs) -> list[str]:
    """On a worker: how it differs from the client."""
    own = needs_of(needs.keys() & sources.packages().keys())
    faults = []
    for name, (version, digest) in needs.items():
        if name not in own:
            faults.append(f"the plugin {name} is not installed")
        elif own[name][0] != version:
            faults.append(f"{name} is at version {own[name][0]}, and here at {version}")
        elif own[name][1] != digest:
            faults.append(f"{name} has the same version as here, but other code")
    return faults
