"""Spreads a crowd of states over the high ground of a simulated surface, by Storn and Price's differential evolution.

In several unknowns a scan is coarse, and few of its states lie near a peak. Few draws are enough to move a crowd
uphill. States with the same best decision breed together, and their spread then shows which way a ridge runs.
"""

from __future__ import annotations

import numpy as np

from sdtframe.numerics.arrays import Array
from sdtframe.optimise.paired import Asking, Meter
from sdtframe.optimise.response_surface import Climbers
from sdtframe.states.space import Space

CROWD, GENERATIONS = 24, 10  # states for each unknown, and how often they breed
_STRIDES = 0.2, 0.9  # the least and the most of the gap between two states by which a child moves
_KEPT = 3 / 4  # the best of a kind, whose spread shapes a climber's ellipsoid
_RADIUS, _THINNEST = 1.5, 0.01  # of that ellipsoid: in standard deviations, and beside its longest


def by_turns(rows: Array, labels: Array) -> Array:
    """The first of `rows` with each label, then the second with each, and so on."""
    order = np.argsort(labels, kind="stable")
    turn = np.empty(len(rows), int)
    turn[order] = np.arange(len(rows)) - labels[order].searchsorted(labels[order])
    return rows[np.argsort(turn, kind="stable")]


def bred(space: Space, meter: Meter, crowd: Climbers, draws: int, most: int) -> Asking[Climbers]:
    """The `most` best of the last generation, with each best decision among them. `crowd` has the best first."""
    rng, regime = np.random.default_rng(meter.effort.seed), space.problem.task.regime
    every = np.arange(count := len(crowd.points))
    value = -1.0 * every
    for _ in range(GENERATIONS):
        labels, places = regime(crowd.points), crowd.points[:, space.free]
        # Each child moves towards the best of three of its kind, and along the gap between two others.
        kin = (rng.random((5, count, count)) * (labels[:, None] == labels)).argmax(2)
        model, children = kin[value[kin[:3]].argmax(0), every], crowd.points.copy()
        children[:, space.free] += rng.random((count, 1)) * (places[model] - places)
        children[:, space.free] += rng.uniform(*_STRIDES, (count, 1)) * (places[kin[3]] - places[kin[4]])
        pairs = np.concatenate([crowd.points[:, None], crowd.feasible(space, children[:, None])], 1)
        both, _ = yield from meter.measured(pairs, draws)
        crowd.points, value = pairs[every, both.argmax(1)], both.max(1)
    labels, order = regime(crowd.points), np.argsort(-value, kind="stable")
    for row in (rows := by_turns(order, labels[order])[:most]):
        kind = order[labels[order] == labels[row]]
        shares = crowd.points[kind[: int(_KEPT * len(kind))]][:, space.free] / space.width
        if len(shares) > 2 * len(space.free) and np.ptp(shares, 0).max() > 1e-9:
            variances, turn = np.linalg.eigh(np.cov(shares.T))
            radii = _RADIUS * np.sqrt(np.maximum(variances, _THINNEST**2 * variances.max()))
            crowd.axes[row] = radii[:, None] * turn.T
    return crowd[rows]
