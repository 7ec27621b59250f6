"""A piece of work, and what runs it."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Protocol


@dataclass(frozen=True)
class Job:
    """One dask task. `seconds` is a guess made from the model alone, so that the split never varies."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    seconds: float
    holds_gil: bool = False
    _: KW_ONLY
    portable: bool = False  # its inputs and its result are small
    local: bool = False  # its inputs are here already, and sending them would cost more than the work
    identity: tuple[Any, ...] | None = None  # what decides the result, if less than all the arguments
    earlier: float = 0.0  # seconds of the same request in the rounds before this one's,
    later: float = 0.0  # and after it
    kind: Hashable = None  # the guesses for jobs of one kind are wrong by about the same factor


class Lasting:
    """An argument of many jobs that never changes, so that a checkpoint digests it once."""


Run = Callable[[list[Job]], list[Any]]


class Runner(Protocol):
    """An Executor, as the evaluator sees it."""

    def __call__(self, jobs: list[Job]) -> list[Any]: ...

    def together(self, actions: Sequence[Callable[[], Any]]) -> list[Any]: ...
