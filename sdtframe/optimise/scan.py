"""A sweep of the whole state space, as fine as the sample can tell states apart, for places to climb from."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

import numpy as np

from sdtframe.graph.node import coordinates_of
from sdtframe.numerics.arrays import Array, distinct_rows, product
from sdtframe.numerics.roots import bisect
from sdtframe.states import resolution
from sdtframe.states.grid import Grid, into_pieces, scatter
from sdtframe.states.resolution import STEP
from sdtframe.states.space import Space

_FINEST = 0.5  # where that is cheap, which also tells close peaks apart
_AT_LEAST = {1: 101, 2: 33, 3: 13, 4: 9, 5: 6}  # points on an axis, by the number of intervals
_MOST_POINTS = 600_000
_BESIDE = np.array([[-1], [1], [-2], [2]])


@dataclass
class Scan:
    """The first of `points` are the feasible ones of the product of `axes`, which `inside` marks."""

    points: Array
    axes: list[Array] | None
    inside: Array
    complete: bool  # fine enough that no peak can hide
    regimes: Array = field(default_factory=lambda: np.zeros(0))  # of each point: see Task.regime
    _apart: list[Array] = field(default_factory=list)

    def spacing(self, space: Space, points: Array) -> Array:
        """state × free coordinate: the distance between neighbours there."""
        spacing = (space.width / 4)[None].repeat(len(points), 0)
        for index, column in enumerate(space.free if self.axes is not None else ()):
            if len(axis := (self.axes or [])[column]) > 2:
                spacing[:, index] = np.interp(
                    points[:, column], (axis[1:] + axis[:-1]) / 2, axis[1:] - axis[:-1]
                )
        return spacing

    def starts(self, space: Space, values: Array, most: int, slack: float = 0) -> Array:
        """Rows of `points`: each peak of `values` that may be the highest, then others that may flank a hidden one.

        `slack` is how far noise may have moved a value.
        """
        on_grid = int(self.inside.sum())
        candidates, hope = np.arange(on_grid, len(values)), np.full(len(values) - on_grid, np.inf)
        ranking = values[candidates]
        if self.axes is not None:
            peaks, likely, rise = self._peaks(space, values[:on_grid])
            ranking = np.append(values[peaks] + likely, ranking)
            candidates, hope = np.append(peaks, candidates), np.append(values[peaks] + rise + slack, hope)
        order = np.argsort(-ranking, kind="stable")
        order = order[values[candidates[order]] > -np.inf]
        candidates, hope = candidates[order], hope[order]
        if len(candidates) and np.isfinite(values).any():
            # A peak shows at least a fifth of its height, whichever way the scan misses it.
            lowest, highest = values[np.isfinite(values)].min(), values[candidates].max()
            promising = (values[candidates] - lowest >= 0.2 * (highest - lowest)) & (
                hope > highest + 2e-7 * abs(highest)
            )
            promising[values[candidates].argmax()] = True
            candidates = candidates[promising]
        if not self.complete:  # each best decision has a peak of its own, which a coarse scan may rank low
            leads = np.zeros(len(candidates), bool)
            leads[np.sort(np.unique(self.regimes[candidates], return_index=True)[1])[: most - 1]] = True
            candidates = np.append(candidates[leads], candidates[~leads])
        candidates = candidates[: 8 * most]
        points = self.points[candidates]
        spacing, shadowed = (
            self.spacing(space, points),
            self.regimes[candidates, None] == self.regimes[candidates],
        )
        for index, column in enumerate(space.free):
            shadowed &= np.abs(points[:, column, None] - points[:, column]) <= 1.6 * spacing[:, index, None]
        for column in space.values:
            shadowed &= points[:, column, None] == points[:, column]
        flanking = shadowed.argmax(1) < np.arange(len(points)) if len(points) else np.zeros(0, bool)
        flanks = candidates[flanking & (candidates < on_grid)][: most // 2]
        return np.concatenate([candidates[~flanking], flanks])[:most]

    def _peaks(self, space: Space, values: Array) -> tuple[Array, Array, Array]:
        """The points that no neighbour tops, and how far the surface is likely and able to rise beside them."""
        surface = np.full(self.inside.shape, -np.inf)
        surface[self.inside] = values
        peak = self.inside.copy()
        for axis, apart in zip(space.free, self._kinks(space), strict=True):
            along, flags = surface.swapaxes(axis, 0), peak.swapaxes(axis, 0)
            flags[1:] &= apart | (along[1:] >= along[:-1])
            flags[:-1] &= apart | (along[:-1] >= along[1:])
        places = peak.nonzero()
        height, (likely, rise) = surface[places], np.zeros((2, len(places[0])))
        for axis in space.free:
            beside = np.minimum(np.maximum(places[axis] + _BESIDE, 0), surface.shape[axis] - 1)
            drops = height - surface[(*places[:axis], beside, *places[axis + 1 :])]
            # The top of the parabola through the nearest neighbours; the next ones too bound what is possible.
            top = (drops[0] - drops[1]) ** 2 / (8 * (drops[0] + drops[1]))
            likely = np.fmax(likely, np.where((drops[:2] > 0).all(0) & np.isfinite(top), top, 0))
            rise += np.abs(drops).max(0) / 2
        return np.flatnonzero(peak[self.inside]), likely, rise if self.complete else rise + np.inf

    def _kinks(self, space: Space) -> list[Array]:
        """Along each free axis, where the best decision changes: regret dips there, with a peak close on either side."""
        if not self._apart:
            regimes = np.zeros(self.inside.shape)
            regimes[self.inside] = self.regimes[: self.inside.sum()]
            self._apart = [np.diff(regimes.swapaxes(axis, 0), axis=0) != 0 for axis in space.free]
        return self._apart


def plan_scan(space: Space, grid: Grid, lengths: Array | None, affordable: float, plentiful: float) -> Scan:
    """`affordable` sampling distributions may be spent where the sample needs them, and `plentiful` anyway."""
    free = space.free
    if grid.axes is not None and not len(free):
        return Scan(grid.points, None, np.zeros(0, bool), True, np.zeros(len(grid.points)))
    if grid.axes is None or lengths is None:
        extra = (
            scatter(space, int(min(2000, plentiful))) if plentiful > 2 * len(grid.points) else grid.points[:0]
        )
        inside = space.feasible(extra)
        points = np.vstack([grid.points, extra[inside], into_pieces(space, extra[~inside], 200)])
        scan = Scan(points, None, np.zeros(0, bool), complete=False)
    else:
        axes, complete = _axes(space, grid.axes, lengths, affordable, plentiful)
        every = product(axes)
        inside = space.feasible(every)
        edge = _beside_feasible(inside.reshape([len(axis) for axis in axes]), free).ravel()
        most = int(np.clip(plentiful / 2, 12, 400))
        # Far from all feasible points there may be an island, and between pieces a jump.
        others = every[~edge] if len(space.pieces) > 1 else every[~edge & ~inside]
        moved = [
            into_pieces(space, every[edge], most),
            into_pieces(space, others, most // (1 if edge.sum() < most else 4)),
        ]
        extra = np.vstack([grid.points[grid.origins != "grid"], *moved])
        points = np.vstack([every[inside], extra[distinct_rows(extra)[0]]])
        scan = Scan(points, axes, inside.reshape([len(axis) for axis in axes]), complete)
    if not scan.complete and len(free):
        # Down to a third of a standard error.
        rungs = (
            6 if lengths is None else int(np.clip(np.log(1 + lengths.sum(1).max()) / np.log(3) + 2, 4, 20))
        )
        ladders = _near_switches(
            space, scan.points, int(np.clip(affordable / 40, 3 if affordable > 1 else 12, 60)), rungs
        )
        scan.points = np.vstack([scan.points, ladders[distinct_rows(ladders)[0]]])
    scan.regimes = space.problem.task.regime(scan.points)
    return scan


def _axes(
    space: Space, grid: list[Array], lengths: Array, affordable: float, plentiful: float
) -> tuple[list[Array], bool]:
    """Axes within the budget, and whether they resolve the sample; the grid's own if they would be little finer."""
    free = space.free
    sampled = coordinates_of(space.problem.variables)

    def cost(counts: list[int]) -> float:
        """In sampling distributions; a state that shares one costs a small part of that."""
        sizes = [len(axis) for axis in grid]
        for column, count in zip(free, counts, strict=True):
            sizes[column] = count
        states = math.prod(sizes)
        return math.inf if states > _MOST_POINTS else math.prod(sizes[k] for k in sampled) + states / 200

    def counts(step: float) -> list[int]:
        return [resolution.count(space, index, own, step, at_least) for index, own in enumerate(lengths)]

    at_least, step = _AT_LEAST.get(len(free), 4), STEP
    while at_least > 5 and cost([at_least] * len(free)) > plentiful:
        at_least = int(at_least * 0.8)
    while step > _FINEST and cost(counts(step / 1.2)) <= plentiful:
        step /= 1.2
    while cost(counts(step)) > max(affordable, plentiful) and step < 1e9:
        step *= 1.2
    own = [len(grid[column]) for column in free]
    # Where no step is affordable, the points that magnitudes would add are no reason to leave the grid.
    points = (
        math.prod(counts(step)) if cost(counts(step)) <= max(affordable, plentiful) else at_least ** len(free)
    )
    if step > STEP and points <= 1.5 ** len(free) * math.prod(own):
        return _mended(space, grid, lengths), False
    axes = list(grid)
    for index, column in enumerate(free):
        axes[column] = resolution.axis(space, index, lengths[index], step, at_least)
    return axes, step <= STEP and resolution.is_measurable(space)


def _mended(space: Space, grid: list[Array], lengths: Array) -> list[Array]:
    """The grid, with more points on each axis of which one cell holds most of the range's standard errors."""
    axes = grid
    for index, column in enumerate(space.free):
        line, total, cells = resolution.lines(space)[index], lengths[index].sum(), len(grid[column]) - 1
        steps = resolution.reach(
            space, index, lengths[index], max(STEP, total / max(cells, 1)), cells, even=False
        )
        if cells > 2 and np.diff(np.interp(grid[column], line, steps)).max() > max(steps[-1] / 3, 3):
            more = np.interp(np.arange(0.5, steps[-1]), steps, line)
            axes = [np.union1d(axis, more) if k == column else axis for k, axis in enumerate(axes)]
    return axes


def _beside_feasible(inside: Array, axes: Array) -> Array:
    near = np.zeros_like(inside)
    for axis in axes:
        flags, along = np.moveaxis(near, axis, 0), np.moveaxis(inside, axis, 0)
        flags[1:] |= along[:-1]
        flags[:-1] |= along[1:]
    return near & ~inside


def _near_switches(space: Space, points: Array, most: int, rungs: int) -> Array:
    """States at shrinking distances from where the best decision changes: a test rule's regret peaks there."""
    regime, rng = space.problem.task.regime, np.random.default_rng(0)
    labels = regime(points)
    one, other = rng.integers(len(points), size=(2, 20 * most))
    chosen = np.flatnonzero(labels[one] != labels[other])[:most]
    if not len(chosen):
        return points[:0]
    start, end = points[one[chosen]], points[one[chosen]].copy()
    end[:, space.free] = points[other[chosen]][:, space.free]

    def at(share: Array) -> Array:
        between = space.retract(start + share[:, None] * (end - start))
        return np.where(space.feasible(between)[:, None], between, start)

    edge = bisect(
        lambda share: regime(at(share)) == labels[one[chosen]],
        np.ones(len(start)),
        np.zeros(len(start)),
        2 * rungs + 6,
    )[1]
    return np.vstack(
        [at(np.clip(edge + side * 3.0**-power, 0, 1)) for power in range(1, rungs + 1) for side in (-1, 1)]
    )
