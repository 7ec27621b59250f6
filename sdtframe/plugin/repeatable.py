"""Makes a plugin's answers a function of its arguments and the run's seed, or says that they are not.

NumPy and Python each have one global generator, which `np.random.normal`, SciPy's `rvs` and an estimator with
`random_state=None` all draw from. A call that uses one runs alone, with both seeded. Other calls run side by side.
"""

from __future__ import annotations

import functools
import io
import pickle
import random
import threading
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import Any, Literal, TypeVar

import numpy as np

from sdtframe.errors import SdtError
from sdtframe.plugin.sources import is_bundled

T = TypeVar("T")
Source = Literal["none", "global", "own"]  # of the random numbers that a call uses

_ROUNDING = 1e-9  # relative: another processor, or another alignment in memory, changes the last digits


class Unrepeatable(Exception):
    """A call used random numbers that it must not. The argument is their Source."""

    def __str__(self) -> str:
        if self.args[0] == "global":
            return "draws random numbers"
        return "gives different answers to the same arguments, as with a random generator of its own"


class _Turns:
    """Any number of calls may share a turn, and one may have it alone."""

    def __init__(self) -> None:
        self._changed, self._holders = threading.Condition(), dict[int, bool]()

    @contextmanager
    def __call__(self, alone: bool) -> Iterator[None]:
        if (thread := threading.get_ident()) in self._holders:  # a plugin calls sdtframe in its turn
            yield
            return
        with self._changed:
            self._changed.wait_for(lambda: not (self._holders if alone else any(self._holders.values())))
            self._holders[thread] = alone
        try:
            yield
        finally:
            with self._changed:
                self._holders.pop(thread, None)
                self._changed.notify_all()

    def abandon(self) -> None:
        with self._changed:
            self._holders.clear()


turns = _Turns()
_drawing: set[Hashable] = set()  # code that has used a global generator
_repeated: set[Hashable] = set()  # code that gave the same answer twice


def _code(owner: Any) -> Any:
    """The same for each copy that a worker is sent."""
    if isinstance(owner, functools.partial):
        return _code(owner.func)
    if isinstance(owner, type):
        return owner
    return getattr(owner, "__code__", type(owner))


def _states() -> tuple[bytes, Any]:
    return pickle.dumps(np.random.get_state(legacy=False)), random.getstate()


def _alone(compute: Callable[[], T], seed: int) -> tuple[T, list[Any]]:
    """The result with the global generators seeded, and the state that each was left in if it was used."""
    with turns(alone=True):
        users = _states()
        try:
            np.random.seed(divmod(seed, 2**32))
            random.seed(seed)
            before, result = _states(), compute()
            return result, [now if now != then else None for now, then in zip(_states(), before, strict=True)]
        finally:
            np.random.set_state(pickle.loads(users[0]))
            random.setstate(users[1])


def source_of(compute: Callable[[], Any]) -> Source:
    """Where a call gets random numbers. One that seeds a generator itself gets none: its answer never changes."""
    (first, left), (second, again) = _alone(compute, 0), _alone(compute, 0)
    if not agree(first, second):
        return "own"
    # Another thread may use a generator too, but not in the same way twice.
    used = [k for k, state in enumerate(left) if state is not None and state == again[k]]
    other = _alone(compute, 1)[1] if used else []
    return "global" if any(other[k] != left[k] for k in used) else "none"


def repeatably(
    owner: Any,
    compute: Callable[[], T],
    generator: Callable[[], np.random.Generator] | None,
    trial: Callable[[], Any] | None,
) -> T:
    """The result of `compute`, which runs the code of `owner`, with the global generators seeded by `generator`.

    Without one, it may draw nothing. `trial` is a cheap part of it, and is repeated to show a generator of its own.
    """
    code = _code(owner)
    if trial is not None and code not in _repeated:
        if source_of(trial) == "own":
            raise Unrepeatable("own")
        _repeated.add(code)
    if code not in _drawing:
        with turns(alone=False):
            before, result = _states(), compute()
            if _states() == before:
                return result
        _drawing.add(code)
    result, left = _alone(compute, 0 if generator is None else int(generator().integers(2**63)))
    if generator is None and any(left) and (source := source_of(compute)) != "none":
        raise Unrepeatable(source)
    return result


def seeded_sampler(sample: Callable[..., T]) -> Callable[..., T]:
    """A distribution's `sample`, made to follow `rng` even if it draws from a global generator."""

    @functools.wraps(sample)
    def seeded(self: Any, rng: np.random.Generator, shape: tuple[int, ...]) -> T:
        state, (child,) = rng.bit_generator.state, rng.spawn(1)

        def drawn() -> T:
            rng.bit_generator.state = state
            return sample(self, rng, shape)

        try:
            return repeatably(sample, drawn, lambda: child, drawn)
        except Unrepeatable as fault:
            raise SdtError(f"{sample.__qualname__} {fault}. Draw from its argument 'rng'.") from None

    return seeded


def undrawn(function: Callable[..., T]) -> Callable[..., T]:
    """The function, made to refuse if its first call draws random numbers. Later calls are too many to watch."""

    def checked(*given: Any, **named: Any) -> T:
        compute = functools.partial(function, *given, **named)
        if (code := ("undrawn", _code(function))) not in _repeated:
            if (source := source_of(compute)) != "none":
                raise SdtError(f"it {Unrepeatable(source)}. Draw with '~' in the model.")
            _repeated.add(code)
        return compute()

    return function if is_bundled(getattr(function, "__module__", None)) else checked


def agree(first: Any, second: Any) -> bool:
    """Whether two results, each arrays inside any containers, are the same up to rounding."""
    (layout, arrays), (other_layout, others) = _taken_apart(first), _taken_apart(second)
    with np.errstate(all="ignore"):
        return layout == other_layout and all(
            np.allclose(a, b, _ROUNDING, _ROUNDING * np.abs(a[np.isfinite(a)]).max(initial=0), equal_nan=True)
            for a, b in zip(arrays, others, strict=True)
        )


def _taken_apart(result: Any) -> tuple[bytes, list[Any]]:
    arrays = []

    # The one in Python: without a memo, the one in C raises KeyError on a result with some fifty frozensets.
    class Pickler(pickle._Pickler):
        def persistent_id(self, thing: Any) -> Any:
            if isinstance(thing, float | np.generic | np.ndarray) and np.asarray(thing).dtype.kind in "biuf":
                arrays.append(np.asarray(thing, float))
                return str(np.shape(thing))
            return None

    pickler = Pickler(layout := io.BytesIO())
    pickler.fast = True  # so that it does not matter which equal parts are one object
    pickler.dump(result)
    return layout.getvalue(), arrays
