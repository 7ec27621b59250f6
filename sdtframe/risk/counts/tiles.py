"""The work on one tile of count vectors: tabulating answers, and averaging them in many states."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from sdtframe.experiment.finite import Cells, Factor, Lattice, Weights
from sdtframe.graph.frame import NO_STATE, Frame, widen
from sdtframe.graph.node import Node
from sdtframe.model.tasks import Integrand
from sdtframe.numerics.arrays import Array, distinct_rows
from sdtframe.risk.failures import failure

Tile = tuple[int, ...]  # a tile of each factor


def cell_frame(factors: Sequence[Factor], cells: Sequence[Cells], points: Array = NO_STATE) -> Frame:
    """One sample axis for each factor, so that what reads one block is computed once for each of its cells."""
    bound: dict[Node, Array] = {}
    counts = {}
    for position, (factor, part) in enumerate(zip(factors, cells, strict=True)):
        batch = (len(part),) + (1,) * (len(factors) - position + 1)
        if factor.successes is not None:
            bound[factor.successes] = part.counts[:, 1].reshape(batch)
        elif factor.block.count is None:
            bound |= {
                v: values[part.counts].reshape(batch + v.shape) for v, values in factor.atoms.values.items()
            }
        else:
            bound |= factor.atoms.values
            counts[factor.block] = part.counts[(slice(None), *(None,) * (len(batch) - 1))]
    return Frame(points, bound, counts)


def private_nodes(integrands: Sequence[Integrand]) -> list[list[str]]:
    """For each integrand, the keys of values that no other needs, and that can go once it is done."""
    owners: dict[str, int | None] = {}

    def claim(node: Node, index: int) -> None:
        if node.variable or (owner := owners.get(node.key, -1)) in (index, None):
            return
        owners[node.key] = index if owner == -1 else None
        for part in node.parts:
            claim(part, index)

    for index, integrand in enumerate(integrands):
        claim(integrand.answer, index)
    private: list[list[str]] = [[] for _ in integrands]
    for key, owner in owners.items():
        if owner is not None:
            private[owner].append(key)
    return private


def in_turn(
    frame: Frame, integrands: Sequence[Integrand], private: Sequence[list[str]]
) -> Iterator[Integrand]:
    for integrand, keys in zip(integrands, private, strict=True):
        yield integrand
        for key in keys:
            frame.values.pop(key, None)


@dataclass
class Tabulated:
    """One integrand on one tile. The features are `constant` plus, in the places `varying`, the rows of `table`."""

    constant: Array
    varying: Array
    table: Array | None  # feature × cells…
    answer: Any = None  # instead of features, where the loss has none
    failing: list[list[Cells]] = field(default_factory=list)  # one sample for each way of being possible

    @property
    def nbytes(self) -> int:
        arrays = [self.table, *(self.answer if isinstance(self.answer, tuple) else [self.answer])]
        return 500 + sum(array.nbytes for array in arrays if array is not None)


def tabulate(frame: Frame, cells: Sequence[Cells], integrand: Integrand, centre: Array) -> Tabulated:
    sizes = tuple(len(part) for part in cells)
    bad, failing = failing_samples(frame, cells, integrand)
    if not integrand.separable:
        return Tabulated(np.zeros(0), np.zeros(0, int), None, frame[integrand.answer], failing)
    tail = integrand.feature_shape
    rows: list[Array] = []
    for feature in integrand.task.features(frame, integrand.answer, centre):
        feature = widen(feature, (1, *tail))
        if failing:
            feature = np.where(bad.reshape(bad.shape + (1,) * (len(tail) - 1)), 0, feature)
        feature = feature.reshape(*feature.shape[: -len(tail) - 1], -1)
        rows += [feature[..., column] for column in range(feature.shape[-1])]
    varying = [index for index, row in enumerate(rows) if not _is_constant(row)]
    constant = np.array([row.flat[0] for row in rows], float)
    constant[varying] = 0
    table = np.array([widen(rows[index], sizes) for index in varying]) if varying else None
    if table is not None and table.dtype == float and integrand.answer.kind == "action":
        small = table.astype(np.float32)  # halves, from ties, are the usual reason for floats here
        table = small if np.array_equal(small, table) else table
    return Tabulated(constant, np.array(varying, int), table, None, failing)


def _is_constant(row: Array) -> bool:
    if row.dtype == bool:
        return np.count_nonzero(row) in (0, row.size)
    return bool(row.flat[0] == row.flat[-1] and row.min() == row.max())


def failing_samples(
    frame: Frame, cells: Sequence[Cells], integrand: Integrand
) -> tuple[Array, list[list[Cells]]]:
    """Where the answer is unusable, and one such sample for each way of being possible."""
    bad = integrand.task.unusable(frame, integrand.answer)
    if not bad.any():
        return bad, []
    places = np.argwhere(np.broadcast_to(np.atleast_2d(bad).any((-2, -1)), [len(part) for part in cells]))
    patterns = [part.patterns()[places[:, axis]] for axis, part in enumerate(cells)]
    first, _ = distinct_rows(np.hstack([np.zeros((len(places), 0)), *patterns]))
    return bad, [
        [Cells(part.counts[[at]]) for part, at in zip(cells, place, strict=True)] for place in places[first]
    ]


def refuse_if_possible(
    factors: Sequence[Factor], sample: Sequence[Cells], integrand: Integrand, laws: Laws, rows: Array
) -> None:
    possible = np.ones(len(rows), bool)
    for cell, probabilities, kind in zip(sample, laws.probabilities, laws.kinds, strict=True):
        possible &= cell.possible(probabilities)[kind[rows], 0]
    if possible.any():
        frame = integrand.task.enter(cell_frame(factors, sample, laws.points[rows[possible][:1]]))
        bad = integrand.task.unusable(frame, integrand.answer)
        raise failure(frame, integrand, bad if bad.any() else np.ones((), bool))


@dataclass
class Laws:
    """Some states, and for each factor the distinct probabilities of its atoms among them."""

    points: Array
    probabilities: list[Array]  # for each factor: kind × atom
    kinds: list[Array]  # for each factor: the kind of each state
    cutoff: float = 700  # what has a probability below exp(−cutoff) may be dropped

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


class Expectation:
    """Averages tables over one tile, contracting one factor at a time. States that agree so far share the work."""

    def __init__(self, cells: Sequence[Cells], laws: Laws) -> None:
        self.laws = laws
        self.sizes = [len(part) for part in cells]
        self.weights = [
            Weights(part, p, not k, laws.cutoff)
            for k, (part, p) in enumerate(zip(cells, laws.probabilities, strict=True))
        ]
        self.mass = np.ones(len(laws.points))
        for weights, size, kind in zip(self.weights, self.sizes, laws.kinds, strict=True):
            self.mass *= weights.times(np.ones((size, 1)))[kind, 0]

    def of(self, tabulated: Tabulated, rows: Array | None) -> Array:
        """state × feature, for all states or for `rows`."""
        contracted = None
        if tabulated.table is not None:
            kinds = [kind if rows is None else kind[rows] for kind in self.laws.kinds]
            contracted = self._contract(tabulated.table, kinds, rows is None)
            if len(tabulated.varying) == len(tabulated.constant):
                return contracted
        result = (self.mass if rows is None else self.mass[rows])[:, None] * tabulated.constant
        if contracted is not None:
            result[:, tabulated.varying] = contracted
        return result

    def of_many(self, many: Sequence[Tabulated]) -> list[Array]:
        """`of` for several tables, in all states."""
        edges = np.cumsum([0, *(len(own.constant) for own in many)])
        tables = [own.table for own in many if own.table is not None]
        varying = np.concatenate([own.varying + start for own, start in zip(many, edges, strict=False)])
        joined = Tabulated(
            np.concatenate([own.constant for own in many]),
            varying,
            np.concatenate(tables) if tables else None,
        )
        return np.split(self.of(joined, None), edges[1:-1], axis=1)

    def _contract(self, table: Array, kinds: list[Array], everyone: bool) -> Array:
        first, *others = self.weights
        table = table.astype(float, copy=False)
        if not others and not everyone and len(kinds[0]) <= 32:
            return first.times(table.T, kinds[0])
        used, place = (None, kinds[0]) if everyone else _compact(kinds[0], first.count)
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
