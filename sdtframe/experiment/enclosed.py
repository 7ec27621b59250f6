"""The probabilities of a finite sample over boxes of states."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from sdtframe.experiment.finite import Cells, Factor
from sdtframe.graph.boxes import Boxes
from sdtframe.graph.frame import Frame
from sdtframe.numerics.arrays import Array
from sdtframe.numerics.enclosure import Enclosure, from_derivative, stack, within


def atom_chances(factor: Factor, boxes: Boxes) -> Enclosure:
    """box × atom."""
    if factor.successes is None:
        chances: Any = factor.atoms.probabilities(boxes)  # type: ignore[arg-type]
    else:
        chance = boxes.enclose(Frame(boxes)[factor.successes.args[0]].trials()[1])
        chances = stack([1 - chance, chance], -1)
    return within(boxes.variables.enclose(chances).spanning((len(boxes), len(factor.atoms))), 0, 1)


def cell_chances(cells: Cells, chances: Enclosure, picked: Array) -> Enclosure:
    """cell × box, for the `picked` cells: cell × box, or cell × 1 if all boxes have the same."""
    if cells.counts.ndim == 1:
        return chances.swapaxes(0, 1)[cells.counts[picked[:, 0]]]
    counts, atoms = cells.counts[picked], cells.counts.shape[1]
    if picked.shape[1] == 1 and 0 < (rows := int(counts[0].sum())) <= atoms:  # a product over rows is shorter
        kinds = np.repeat(np.tile(np.arange(atoms), len(counts)), counts.ravel().astype(int)).reshape(
            -1, rows
        )
        return within(
            math.prod(chances.swapaxes(0, 1)[own] for own in kinds.T) * np.exp(cells.log_coefficient[picked]),
            0,
            1,
        )
    logs = np.log(chances)
    total = sum(
        (logs[:, atom] * counts[..., atom] for atom in range(counts.shape[-1])), cells.log_coefficient[picked]
    )
    return np.exp(within(total, -np.inf, 0))


def at_most(counts: Array, rows: int, chance: Enclosure) -> Enclosure:
    """The binomial distribution function at `counts` (count × box), each below `rows`."""
    from scipy.special import betaincc, betaln

    def slope(p: Enclosure) -> Any:
        return -np.exp(
            counts * np.log(p) + (rows - counts - 1) * np.log(1 - p) - betaln(counts + 1, rows - counts)
        )

    below = from_derivative(
        lambda p: betaincc(counts + 1, rows - counts, p), slope, chance.spanning(counts.shape)
    )
    return within(below, 0, 1)
