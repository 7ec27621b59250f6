"""The work on one tile of count vectors: tabulating answers, and averaging them in many states."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from sdtframe.experiment.finite import Cells, Factor
from sdtframe.experiment.joint import Experiment, Laws, cell_frame
from sdtframe.graph.frame import Frame, widen
from sdtframe.graph.node import Node
from sdtframe.model.tasks import Integrand
from sdtframe.numerics.arrays import Array, distinct_rows
from sdtframe.risk.failures import failure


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
    adopted: bool = False  # it was tabulated with the rest of its family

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
    possible = laws.joint(sample, Cells.possible)[rows, 0] > 0
    if possible.any():
        frame = integrand.task.enter(cell_frame(factors, sample, laws.points[rows[possible][:1]]))
        bad = integrand.task.unusable(frame, integrand.answer)
        raise failure(frame, integrand, bad if bad.any() else np.ones((), bool))


def averaged(samples: Experiment, tabulated: Tabulated, rows: Array | None) -> Array:
    """state × feature on one tile, for all states or for `rows`."""
    varying = None
    if tabulated.table is not None:
        varying = samples.expect(tabulated.table, rows)
        if len(tabulated.varying) == len(tabulated.constant):
            return varying
    result = (samples.mass if rows is None else samples.mass[rows])[:, None] * tabulated.constant
    if varying is not None:
        result[:, tabulated.varying] = varying
    return result


def averaged_together(samples: Experiment, many: Sequence[Tabulated]) -> list[Array]:
    """`averaged` for several tables, in all states."""
    edges = np.cumsum([0, *(len(own.constant) for own in many)])
    tables = [own.table for own in many if own.table is not None]
    varying = np.concatenate([own.varying + start for own, start in zip(many, edges, strict=False)])
    joined = Tabulated(
        np.concatenate([own.constant for own in many]), varying, np.concatenate(tables) if tables else None
    )
    return np.split(averaged(samples, joined, None), edges[1:-1], axis=1)
