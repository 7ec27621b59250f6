"""The points that a counting chain can reach, and expressions read at them."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from sdtframe.graph import arithmetic, logic
from sdtframe.graph.frame import Frame, widen
from sdtframe.graph.frontier import reached
from sdtframe.graph.node import Node
from sdtframe.graph.ties import tolerance_in
from sdtframe.numerics.arrays import Array, chunks, numeric
from sdtframe.numerics.rounding import exceeds, forgiving

_LARGEST_TABLE = 2**16
_ON_RANKS = {
    logic.greater: np.greater,
    logic.at_least: np.greater_equal,
    logic.less: np.less,
    logic.at_most: np.less_equal,
    logic.equal: np.equal,
    logic.unequal: np.not_equal,
}
_WORD_BITS = 63
_IN_CACHE = 2**13  # points


class Lattice:
    """Sums of up to `count` of the `rows` of a table, added to `start`. Each column lies from `low` to `high`.

    A few columns, with the number of rows summed, tell the others. They are the digits of a point's address.
    """

    def __init__(self, rows: Array, start: Array, count: int) -> None:
        self.rows, self.start = rows, start
        self.low, self.high = start + count * rows.min(0, initial=0), start + count * rows.max(0, initial=0)
        self.basis, known = list[int](), np.ones((len(rows), 1))
        for k, column in enumerate(rows.T):
            wider = np.column_stack([known, column - column.min()])
            if known.shape[1] < len(rows) and np.linalg.matrix_rank(wider) > known.shape[1]:
                self.basis, known = [*self.basis, k], wider
        self._sizes = [int(reach) * count + 1 for reach in known.max(0)[1:]]
        self._digits, self._weights = known[:, 1:], np.linalg.lstsq(known, rows)[0]
        self.points = math.prod(self._sizes)

    @property
    def moves(self) -> Array:
        """How far each row moves an address."""
        return self._digits @ _strides(self._sizes)

    def columns(self, address: Array, summed: Array) -> Array:
        """column × point."""
        weights = np.vstack([self._weights, self.start]).T
        sums = np.empty(
            (len(weights), len(address)),
            np.int64 if np.abs([self.low, self.high]).max() >= 2**31 else np.int32,
        )
        for part in chunks(len(address), _IN_CACHE):
            rest, known = address[part].astype(np.int32), np.ones((len(weights.T), part.stop - part.start))
            for digit, size in zip(known[-2:0:-1], self._sizes[::-1], strict=True):
                above = rest // size
                digit[:], rest = rest - above * size, above
            known[0] = summed[part]
            np.rint(weights @ known, out=sums[:, part], casting="unsafe")
        return sums


def _strides(sizes: Sequence[float]) -> Array:
    return np.cumprod([1, *sizes[::-1]])[-2::-1]


class Codes:
    """Counters packed side by side into words, so that one addition moves them all. Codes run word × point."""

    def __init__(self, moves: int) -> None:
        self.start, self.steps = np.zeros((1, 1), np.int64), np.zeros((1, moves), np.int64)
        self._used = 0
        self._tops: dict[int, int] = {}  # by word, where its last counter ends: that one needs no mask

    def counter(self, start: float, steps: Array, size: float) -> Callable[[Array], Array]:
        """Adds one that stays in range(size), and gives its reader."""
        bits = int(size - 1).bit_length()
        if self._used + bits > _WORD_BITS:
            self.start, self.steps = (np.pad(own, ((0, 1), (0, 0))) for own in (self.start, self.steps))
            self._used = 0
        word, shift, mask = len(self.start) - 1, self._used, 2**bits - 1
        self.start[word] += int(start) << shift
        self.steps[word] += steps.astype(np.int64) << shift
        self._used += bits
        self._tops[word] = top = self._used

        def read(codes: Array) -> Array:
            own = codes[word] >> shift if shift else codes[word]
            return own if self._tops[word] == top else own & mask

        return read


class Merger:
    """Adds up the weights of codes with one address, by writing their positions at their addresses."""

    def __init__(self, points: int, address: Callable[[Array], Array]) -> None:
        self._written, self._address = np.zeros(points, np.int32), address
        self._first = 1  # any lower position was written at an earlier stage

    def joined(self, codes: Array, weights: Sequence[Array] | Array) -> tuple[Array, Array]:
        """Of word × move × history. The first move's codes keep their places, and the others join them or follow.

        So twins may remain. `codes` is overwritten."""
        addresses, count = self._address(codes), codes.shape[2]
        others = weights[1] if len(weights) == 2 else np.ravel(weights[1:])
        self._written[addresses[0]] = np.arange(self._first, self._first + count, dtype=np.int32)
        place = np.subtract(
            self._written.take(addresses[1:].ravel(), mode="wrap"), self._first, dtype=np.intp
        )
        self._first += count
        (new,) = (place < 0).nonzero()
        totals = np.concatenate([weights[0], others.take(new), [0]])
        place[new] = -1
        np.add.at(totals, place, others)
        codes = codes.reshape(len(codes), -1)
        codes[:, count : count + len(new)] = codes[:, count:].take(new, 1)
        return codes[:, : count + len(new)], totals[:-1]

    def distinct(self, codes: Array, weight: Array) -> tuple[Array, Array]:
        """Of word × history. The one whose position stays at an address collects."""
        addresses, positions = self._address(codes), np.arange(0, -len(weight), -1, dtype=np.int32)
        self._written[addresses] = positions
        collector = self._written.take(addresses, mode="wrap")
        (kept,) = (collector == positions).nonzero()
        return codes.take(kept, 1, mode="wrap"), np.bincount(-collector, weight).take(kept, mode="clip")


@dataclass(frozen=True)
class _Table:
    values: Array
    index: Callable[[Array], Array]

    def at(self, codes: Array) -> Array:
        return self.values.take(self.index(codes), 0, mode="wrap")


class Reading:
    """Evaluates `targets` at points of a lattice. `places` gives the columns of each node that they read.

    Arithmetic on a few of these, such as one arm's mean, is worked out once for all their values and looked up.
    Where two such tables are compared, their ranks are.
    """

    def __init__(
        self, lattice: Lattice, codes: Codes, places: Mapping[Node, range], targets: Sequence[Node]
    ) -> None:
        self._lattice, self._codes, self._places = lattice, codes, places
        self._tables: dict[Node, _Table] = {}
        read = reached(targets, lambda node: self._tabulate(node) or node in places)
        self._plain = {
            node: [(self._index([k]), lattice.low[k]) for k in places[node]]
            for node in read
            if node in places and node not in self._tables
        }
        self._ranked = {node: ranks for node in targets if (ranks := self._ranks(node))}
        still_read = reached(
            targets, lambda node: node in self._ranked or node in self._tables or node in places
        )
        self._tables = {node: table for node, table in self._tables.items() if node in still_read}

    def _ranks(self, node: Node) -> list[_Table] | None:
        """Of the two sides of a comparison, if they are all defined and its ties are transitive."""
        sides = [self._tables[arg] for arg in node.args if arg in self._tables]
        if node in self._tables or arithmetic.function_of(node) not in _ON_RANKS or len(sides) < 2:
            return None
        values, place = np.unique(
            np.concatenate([side.values for side in sides]).ravel(), return_inverse=True
        )
        opens = np.append(True, forgiving(tolerance_in(node), exceeds, values[1:], values[:-1]))
        rank = opens.cumsum(dtype=np.int32)
        if (
            np.isnan(values).any()
            or forgiving(tolerance_in(node), exceeds, values, values[opens][rank - 1]).any()
        ):
            return None
        ranks = np.split(
            rank.astype(np.min_scalar_type(rank[-1]))[place].reshape(-1, 1, 1), [len(sides[0].values)]
        )
        return [_Table(own, side.index) for own, side in zip(ranks, sides, strict=True)]

    def _index(self, columns: list[int]) -> Callable[[Array], Array]:
        """Of a point, among all the values that some columns can take together."""
        lattice = self._lattice
        sizes = (lattice.high - lattice.low + 1)[columns]
        strides, start = _strides(sizes.tolist()), (lattice.start - lattice.low)[columns]
        return self._codes.counter(start @ strides, lattice.rows[:, columns] @ strides, sizes.prod())

    def _tabulate(self, node: Node) -> bool:
        # Only operators, since a plugin may fail at a point that is never reached.
        parts = reached([node], self._places.__contains__)
        read = [part for part in parts if part in self._places]
        others = (p for p in parts if not (p in read or p.is_constant or (p.variable and p.args)))
        if not read or any(part.core for part in parts) or not all(map(arithmetic.function_of, others)):
            return False
        columns = [self._places[part][0] for part in read]
        low, high = self._lattice.low[columns], self._lattice.high[columns]
        if (sizes := high - low + 1).prod() > _LARGEST_TABLE:
            return False
        axes = (axis[..., None, None] for axis in np.ix_(*map(np.arange, low, high + 1)))
        values = widen(Frame(bound=dict(zip(read, axes, strict=True)))[node], (*sizes.astype(int), 1, 1))
        self._tables[node] = _Table(values.reshape(-1, 1, 1), self._index(columns))
        return True

    def frame(self, codes: Array) -> Frame:
        bound = {node: table.at(codes) for node, table in self._tables.items()}
        for node, (left, right) in self._ranked.items():
            bound[node] = _ON_RANKS[arithmetic.function_of(node)](left.at(codes), right.at(codes))
        for node, counters in self._plain.items():
            values = numeric([at(codes) + low for at, low in counters])
            bound[node] = values.T.reshape(-1, 1, 1, *node.shape)
        return Frame(bound=bound)
