"""Gathers weighted states onto a grid."""

from __future__ import annotations

import numpy as np

from sdtframe.numerics.arrays import Array, find_rows
from sdtframe.states.space import Space


def nearest_weights(nodes: Array, weights: Array, points: Array, on_grid: Array, space: Space) -> Array:
    """The prior's weight on each state of the grid: that of the nodes nearest to it."""
    rows = np.flatnonzero(on_grid)
    nearest = find_rows(nodes, points[rows])
    scale = np.where(space.upper > space.lower, space.upper - space.lower, 1)
    grid = (points[rows] - space.lower) / scale
    loose = np.flatnonzero(nearest < 0)
    for part in np.array_split(loose, 1 + len(loose) * len(grid) // 2**20):
        nearest[part] = ((grid**2).sum(1) - 2 * (nodes[part] - space.lower) / scale @ grid.T).argmin(1)
    return np.bincount(rows[nearest], weights, len(points))
