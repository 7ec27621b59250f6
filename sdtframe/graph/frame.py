"""The interpreter: the values of expressions at some states and samples."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping
from typing import Any, Protocol

import numpy as np

from sdtframe.graph.node import Block, Node
from sdtframe.graph.ties import tolerance_in
from sdtframe.numerics.arrays import Array, Enclosed, arraylike, numeric
from sdtframe.numerics.rounding import forgiving
from sdtframe.plugin.distribution import Distribution

NO_STATE = np.zeros((1, 0))


class Randomness(Protocol):
    @property
    def batch_shape(self) -> tuple[int, ...]:
        """samples…, state, member."""

    def draw(self, node: Node, distribution: Distribution, states: int) -> Array: ...

    def generator(self, name: str) -> np.random.Generator: ...


class Frame:
    """Evaluates each node once. `points` holds one state a row; `bound` fixes the values of some nodes.

    For a block in `counts`, the row axis runs over distinct rows, and the counts say how often each occurs.
    With Boxes for `points`, values are enclosures.
    """

    def __init__(
        self,
        points: Any = NO_STATE,
        bound: Mapping[Node, Any] | None = None,
        counts: Mapping[Block, Array] | None = None,
        randomness: Randomness | None = None,
    ) -> None:
        self.points, self.encloses = points, isinstance(points, Enclosed)
        self.values: dict[Any, Any] = {node.key: value for node, value in (bound or {}).items()}
        self.counts = dict(counts or {})
        self.randomness = randomness
        self.possible: Any = True  # where the bound draws can occur
        self.errors: dict[str, Array] = {}  # for a plugin call, the exception of each sample

    def __getitem__(self, node: Node) -> Any:
        value = self.values.get(node.key)
        if value is None:
            value = self.values[node.key] = forgiving(tolerance_in(node), self.compute, node)
        return value

    def compute(self, node: Node) -> Any:
        return self.points.compute(self, node) if self.encloses else node.op(self, node)

    def once(self, name: str, compute: Callable[[], Any]) -> Any:
        if name not in self.values:
            self.values[name] = compute()
        return self.values[name]

    def derived(self, name: str, node: Node, compute: Callable[[], Any]) -> Any:
        """Something that follows from the value of `node` alone, which an engine may keep for other states."""
        return self.once(name + node.key, compute)

    def child(self, bound: Mapping[Node, Any]) -> Frame:
        """A frame that also knows `bound`; nothing evaluated so far may depend on it."""
        child = copy.copy(self)
        child.values = self.values | {node.key: value for node, value in bound.items()}
        return child

    def height(self, block: Block) -> int:
        return self.counts[block].shape[-1] if block in self.counts else block.count or 0

    def lifted(self, node: Node, rows: Block | None, rank: int) -> Any:
        return lift(self[node], node, rows, rank) if rank or rows else self[node]

    def filled(self, node: Node) -> Array:
        """The value as numbers, with NaN where it is missing."""
        value = numeric(self[node])
        if node.present is None:
            return value
        return np.where(self.lifted(node.present, node.rows, len(node.shape)) == 1, value, np.nan)


def lift(value: Any, node: Node, rows: Block | None, rank: int) -> Any:
    """Inserts axes of length 1, so that `value` lines up with one that has `rows` and `rank` element axes."""
    own = len(node.shape)
    extra = rank - own + (rows is not None and node.rows is None)
    if extra == 0 or value.ndim == 0:
        return value
    cut = value.ndim - own
    return value.reshape(value.shape[:cut] + (1,) * extra + value.shape[cut:])


def widen(value: Any, tail: tuple[int, ...]) -> Array:
    """Broadcasts the last axes of `value` to `tail`."""
    value = arraylike(value)
    cut = max(0, value.ndim - len(tail))
    return value if value.shape[cut:] == tail else np.broadcast_to(value, value.shape[:cut] + tail)


def core_shape(frame: Frame, node: Node) -> tuple[int, ...]:
    return node.shape if node.rows is None else (frame.height(node.rows), *node.shape)


def pick(value: Array, index: tuple[int, ...], core: int) -> Array:
    """The entry of `value` at `index`, which counts samples…, state and member and may have more axes."""
    batch = value.shape[: value.ndim - core]
    padded = (0,) * (len(batch) - len(index)) + index[max(0, len(index) - len(batch)) :]
    return value[tuple(at if size > 1 else 0 for at, size in zip(padded, batch, strict=True))]
