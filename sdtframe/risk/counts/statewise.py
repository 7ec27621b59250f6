"""Sums over count vectors where the loss must be computed anew in each state: oracles, losses
without features, and quantiles."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from sdtframe.experiment.finite import Cells, Factor, Lattice
from sdtframe.experiment.joint import Laws, Tile, cell_frame, touched_tiles
from sdtframe.model.tasks import Integrand
from sdtframe.numerics.arrays import Array, chunks
from sdtframe.risk.engine import measures, weighted_quantiles
from sdtframe.risk.failures import failure

_NUMBERS_AT_ONCE = 2**18


def statewise(
    lattices: Sequence[Lattice],
    integrand: Integrand,
    laws: Laws,
    answers: dict[Tile, Any],
    cutoff: float,
    levels: Array | None,
) -> Array:
    """state × measure, or with `levels` state × measure × level."""
    factors = [lattice.factor for lattice in lattices]
    count = len(laws.points)
    total, mass = np.zeros((count, 2)), np.zeros(count)
    if any(len(lattice.boxes) > 1 for lattice in lattices):
        # What the dropped tails hold: failures, infinite losses, and losses large enough to matter.
        edges = [lattice.survey(int(60 ** (1 / len(lattices)))) for lattice in lattices]
        for rows, values, _ in _losses(factors, edges, integrand, laws, np.arange(count), None):
            total[rows] += np.where(np.isinf(values), values, 0).sum(0)
            cutoff = max(
                cutoff,
                min(700, cutoff / 2 + 17 + math.log(np.abs(values[np.isfinite(values)]).max(initial=1))),
            )
    atoms: list[list[tuple[Array, Array]]] = [[] for _ in range(count if levels is not None else 0)]
    for tile, touching in touched_tiles(lattices, laws, cutoff):
        cells = [lattice.cells(t) for lattice, t in zip(lattices, tile, strict=True)]
        for rows, values, weights in _losses(factors, cells, integrand, laws, touching, answers.get(tile)):
            if levels is not None:
                for column, row in enumerate(rows):
                    kept = weights[:, column] > 1e-18
                    atoms[row].append((values[kept, column], weights[kept, column]))
                continue
            infinite = np.isinf(values)
            if infinite.any():
                total[rows] += np.where(infinite, values, 0).sum(0)
                values = np.where(infinite, 0, values)
            total[rows] += (weights.T[:, None, :] @ values.swapaxes(0, 1))[:, 0]
            mass[rows] += weights.sum(0)
    if levels is None:
        return total / mass[:, None]
    joined = [[np.concatenate(side) for side in zip(*parts, strict=True)] for parts in atoms]
    return np.array(
        [[weighted_quantiles(v, weights, levels) for v in values.T] for values, weights in joined]
    )


def _losses(
    factors: Sequence[Factor],
    cells: Sequence[Cells],
    integrand: Integrand,
    laws: Laws,
    states: Array,
    answer: Any,
) -> Iterator[tuple[Array, Array, Array]]:
    """For runs of states: cell × state × measure, with 0 in impossible cells, and the probabilities."""
    task, sizes = integrand.task, tuple(len(part) for part in cells)
    members = 1 if task.population is None else task.population.members
    for part in chunks(len(states), _NUMBERS_AT_ONCE / (math.prod(sizes) * members * integrand.answer.size)):
        rows = states[part]
        own = laws[rows]
        frame = task.enter(cell_frame(factors, cells, own.points))
        if answer is not None:
            frame.values[integrand.answer.key] = answer
        bad = task.unusable(frame, integrand.answer)
        if "state" not in integrand.answer.roles:
            answer = frame[integrand.answer]
        values = np.broadcast_to(
            measures(task.regret(frame, integrand.answer), task.oracle_risk(frame)), (*sizes, len(rows), 1, 2)
        )
        weights = own.joint(cells).T
        if bad.any() or not np.isfinite(values.sum()):
            possible = own.joint(cells, Cells.possible).T.reshape(*sizes, -1, 1) > 0
            if (bad := (bad | np.isnan(values).any(-1)) & possible).any():
                frame.values.pop(integrand.answer.key)
                raise failure(frame, integrand, bad)
            values = np.where(possible[..., None], values, 0)
        yield rows, values.reshape(-1, len(rows), 2), weights
