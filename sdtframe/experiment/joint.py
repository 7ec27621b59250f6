"""The probability of a whole sample, which is the product of those of its independent factors.

With P the matrix state × sample, every exact engine needs P × table, a sum over samples in each
state. Bayes' rule needs the transpose, weights × P, a sum over states on each sample. Neither writes P
out: the factors are contracted one at a time.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from sdtframe.experiment.finite import Cells, Factor, Lattice, Weights
from sdtframe.experiment.stages.ends import Ends
from sdtframe.graph.frame import NO_STATE, Frame
from sdtframe.graph.node import Block, Node
from sdtframe.numerics.arrays import Array, distinct_rows
from sdtframe.numerics.caching import cached_property

Tile = tuple[int, ...]  # a tile of each factor


def cell_frame(factors: Sequence[Factor], cells: Sequence[Cells], points: Array = NO_STATE) -> Frame:
    """One sample axis for each factor, so that what reads one block is computed once for each of its cells."""
    bound: dict[Node, Array] = {}
    counts: dict[Block, Array] = {}
    for position, (factor, part) in enumerate(zip(factors, cells, strict=True)):
        batch = (len(part),) + (1,) * (len(factors) - position + 1)
        if factor.successes is not None:
            bound[factor.successes] = part.counts[:, 1].reshape(batch)
        elif factor.block.count is None:
            bound |= {
                v: values[part.counts].reshape(batch + v.shape) for v, values in factor.atoms.values.items()
            }
            if isinstance(ends := factor.atoms, Ends):
                bound |= ends.kinds
                counts |= {block: own[part.counts].reshape(*batch, -1) for block, own in ends.counts.items()}
        else:
            bound |= factor.atoms.values
            counts[factor.block] = part.counts[(slice(None), *(None,) * (len(batch) - 1))]
    return Frame(points, bound, counts)


@dataclass
class Laws:
    """Some states, and for each factor the distinct probabilities of its atoms among them."""

    points: Array
    probabilities: list[Array]  # for each factor: kind × atom
    kinds: list[Array]  # for each factor: the kind of each state
    cutoff: float = 700  # what has a probability below exp(−cutoff) may be dropped

    @classmethod
    def of(cls, factors: Sequence[Factor], points: Array) -> Laws:
        distinct = [distinct_rows(points[:, list(factor.coordinates)]) for factor in factors]
        tables = [f.probabilities(points[first]) for f, (first, _) in zip(factors, distinct, strict=True)]
        return cls(points, tables, [kind for _, kind in distinct])

    def joint(self, cells: Sequence[Cells], table: Callable[[Cells, Array], Array] = Cells.table) -> Array:
        """state × sample: the product of each factor's `table`, by default its probabilities.

        A sample is one of `cells` for each factor, and the last factor varies fastest.
        """
        joint = None
        for part, probabilities, kind in zip(cells, self.probabilities, self.kinds, strict=False):
            own = table(part, probabilities)[kind]
            joint = own if joint is None else (joint[:, :, None] * own[:, None]).reshape(len(own), -1)
        return np.ones((len(self.points), 1)) if joint is None else joint

    def __getitem__(self, rows: Array) -> Laws:
        """`rows` ascend."""
        if len(rows) == len(self.points):
            return self
        probabilities, kinds = [], []
        for table, kind in zip(self.probabilities, self.kinds, strict=True):
            used, place = _compact(kind[rows], len(table))
            probabilities.append(table[used])
            kinds.append(place)
        return Laws(self.points[rows], probabilities, kinds, self.cutoff)


def _compact(labels: Array, count: int) -> tuple[Array, Array]:
    """np.unique with its inverse, for labels below `count`, without a sort where that is quicker."""
    if count > 20 * len(labels) + 2000:
        return np.unique(labels, return_inverse=True)
    used = np.zeros(count, bool)
    used[labels] = True
    return np.flatnonzero(used), (used.cumsum() - 1)[labels]


def touched_tiles(lattices: Sequence[Lattice], laws: Laws, cutoff: float) -> Iterator[tuple[Tile, Array]]:
    """Each tile that matters in some state, with those states."""
    touches = [
        lattice.touched(p, cutoff).T.copy() for lattice, p in zip(lattices, laws.probabilities, strict=True)
    ]

    def descend(tile: Tile, rows: Array) -> Iterator[tuple[Tile, Array]]:
        if len(tile) == len(lattices):
            yield tile, rows
            return
        touch, kind = touches[len(tile)], laws.kinds[len(tile)][rows]
        for index in np.flatnonzero(touch[:, np.unique(kind)].any(1)) if len(touch) > 1 else [0]:
            yield from descend((*tile, int(index)), rows[touch[index][kind]])

    return descend((), np.arange(len(laws.points)))


class Experiment:
    """The samples of one tile, with their probabilities in some states. States that agree so far share the work."""

    def __init__(self, cells: Sequence[Cells], laws: Laws) -> None:
        self.cells, self.laws = cells, laws
        self.sizes = [len(part) for part in cells]
        self.weights = [
            Weights(part, p, not k, laws.cutoff)
            for k, (part, p) in enumerate(zip(cells, laws.probabilities, strict=True))
        ]

    @cached_property
    def mass(self) -> Array:
        """The probability of the tile in each state."""
        mass = np.ones(len(self.laws.points))
        for weights, size, kind in zip(self.weights, self.sizes, self.laws.kinds, strict=True):
            mass *= weights.times(np.ones((size, 1)))[kind, 0]
        return mass

    def probabilities(self, samples: Array) -> Array:
        """state × sample, for a few samples by their numbers. No factor may be a rectangle of counts."""
        places = zip(self.weights, self.laws.kinds, np.unravel_index(samples, self.sizes), strict=True)
        return np.prod([weights.table[kind].take(own, 1) for weights, kind, own in places], 0)

    def pool(self, weights: Array) -> Array:
        """(feature × state) → (feature × sample): Σ over states of weight × probability."""
        if not self.weights:
            return weights.sum(1, keepdims=True)
        (first, *others), (kind, *kinds) = self.weights, self.laws.kinds
        spread = weights.T
        for own, places in zip(others, kinds, strict=True):
            spread = (spread[:, :, None] * own.table[places, None]).reshape(len(kind), -1)
        if first.count < len(kind) or (kind[1:] < kind[:-1]).any():
            order = np.argsort(kind, kind="stable")
            spread = np.add.reduceat(spread[order], np.flatnonzero(np.diff(kind[order], prepend=-1)))
        pooled = first.transposed(spread).reshape(self.sizes[0], len(weights), -1)
        return pooled.swapaxes(0, 1).reshape(len(weights), -1)

    def expect(self, table: Array, rows: Array | None = None) -> Array:
        """(feature × cells…) → (state × feature): Σ over samples, for all states or for `rows`."""
        table = table.astype(float, copy=False)
        if not self.weights:
            return np.tile(table.ravel(), (len(self.laws.points if rows is None else rows), 1))
        first, *others = self.weights
        kinds = [kind if rows is None else kind[rows] for kind in self.laws.kinds]
        if not others and rows is not None and len(rows) <= 32:
            return first.times(table.T, kinds[0])
        used, place = (None, kinds[0]) if rows is None else _compact(kinds[0], first.count)
        if not others:
            return first.times(table.T, used)[place]
        return np.column_stack(
            [self._rest(first.times(f.reshape(self.sizes[0], -1), used), place, kinds) for f in table]
        )

    def _rest(self, partial: Array, place: Array, kinds: list[Array]) -> Array:
        for weights, size, kind in zip(self.weights[1:], self.sizes[1:], kinds[1:], strict=True):
            partial = partial.reshape(len(partial), size, -1)
            pairs, every = place * weights.count + kind, len(partial) * weights.count
            if partial.shape[2] == 1 and every <= 16 * len(pairs):
                partial, place = (partial[..., 0] @ weights.table.T).reshape(-1, 1), pairs
                continue
            pairs, place = _compact(pairs, every)
            if every <= 3 * len(pairs):
                partial = (weights.table @ partial).reshape(every, -1)[pairs]
            else:
                partial = (weights.table[pairs % weights.count, None, :] @ partial[pairs // weights.count])[
                    :, 0
                ]
        return partial[place, 0]
