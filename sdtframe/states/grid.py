"""The starting states: a grid where that is small enough, and telling points where it is not."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sdtframe import limits
from sdtframe.errors import SdtError, describe
from sdtframe.model.problem import Unknown
from sdtframe.numerics.arrays import Array, distinct_rows, product, spread, tidy, tidy_steps
from sdtframe.numerics.minimise import minimise
from sdtframe.states import constraints
from sdtframe.states.constraints import Piece
from sdtframe.states.space import Space

_DEFAULT_POINTS = {1: 21, 2: 11, 3: 11, 4: 7, 5: 5}  # by the number of intervals; 3 for more
_LARGEST_DEFAULT = 20_000
_MOST_MINIMISED = 32  # unknowns, with which that takes seconds
_SCATTERED, _IN_EACH_PIECE = 120, 4


@dataclass
class Grid:
    points: Array  # all feasible
    axes: list[Array] | None  # of each coordinate, if the grid is their product
    origins: Array  # "grid", or "boundary" for a state that was moved into the feasible set


def starting_grid(space: Space) -> Grid | None:
    """None if no feasible state can be found."""
    unknowns = space.unknowns
    default = _DEFAULT_POINTS.get(len(space.free), 3)
    axes = {unknown.name: _axes(unknown, default) for unknown in unknowns}

    def size(some: list[Unknown]) -> float:
        return math.exp(min(700, sum(math.log(len(axis)) for unknown in some for axis in axes[unknown.name])))

    def chosen(unknown: Unknown) -> bool:
        return unknown.region is None and (unknown.grid is not None or unknown.values is not None)

    listed = [unknown for unknown in unknowns if unknown.region is None]
    for keep in (lambda u: chosen(u) or not u.shape, chosen):
        if size(listed) > max(_LARGEST_DEFAULT, size([u for u in listed if chosen(u)])):
            listed = [unknown for unknown in listed if keep(unknown)]
    if size(listed) > limits.GRID_STATES:
        listed = [unknown for unknown in listed if not unknown.shape]
    loose = [unknown for unknown in unknowns if not any(unknown is other for other in listed)]
    if size(listed) > limits.GRID_STATES:
        problem = f"the grid has {size(listed):.3g} states, and the limit is {limits.GRID_STATES:,}"
        raise listed[-1].span.error(problem, "Use a smaller grid: the search refines it where that matters.")
    every = [axis for unknown in listed for axis in axes[unknown.name]]
    points = combinations = product(every)
    if loose:
        points = scatter(space, int(max(12, min(_SCATTERED, _LARGEST_DEFAULT / size(listed)))))
        points = np.tile(points[distinct_rows(points[:, _columns(loose)])[0]], (len(combinations), 1))
        points[:, _columns(listed)] = np.repeat(combinations, len(points) // len(combinations), 0)
    inside = space.feasible(points)
    moved = np.zeros((0, points.shape[1]))
    if loose or inside.sum() < max(5, len(points) / 20):
        moved = into_pieces(space, points[~inside], 100)
        if not inside.any() and not len(moved):
            trials = scatter(space, 20_000 if len(space.lower) <= 10 else 2000)
            moved = np.vstack([trials[space.feasible(trials)][:100], into_pieces(space, trials, 1000)[:100]])
            moved = moved if len(moved) else _deepest(space, trials[:1])
    # A grid may miss a small set on which the loss differs.
    if missed := [piece for piece in space.pieces if not space.within(piece, points[inside]).any()]:
        moved = np.vstack([moved, into_pieces(space, points[inside], _IN_EACH_PIECE, missed)])
    points = np.vstack([points[inside], moved])
    first = distinct_rows(points)[0]
    origins = np.where(first < inside.sum(), "grid", "boundary")
    return Grid(points[first], None if loose else every, origins) if len(points) else None


def _columns(unknowns: Sequence[Unknown]) -> list[int]:
    return [k for unknown in unknowns for k in range(unknown.columns.start, unknown.columns.stop)]


def _axes(unknown: Unknown, default: int) -> list[Array]:
    if unknown.values is not None:
        return [unknown.values] * len(unknown.lower)
    count = unknown.grid or default
    ends = zip(unknown.lower, unknown.upper, strict=True)
    return [
        np.unique(np.clip(tidy_steps(np.linspace(a, b, count)) if count > 1 else tidy([(a + b) / 2]), a, b))
        for a, b in ends
    ]


def scatter(space: Space, count: int) -> Array:
    """The centre, then in turn vertices, ends of axes and inner points of the box and of each family."""
    dimension, rng = len(space.lower), np.random.default_rng(0)
    shares = spread(count, dimension)
    kind = np.arange(count) % 4
    # Vertices with few, half and most coordinates high: in many dimensions a fair coin gives only the second.
    shares[kind == 1] = shares[kind == 1] < rng.random(((kind == 1).sum(), 1))
    ends = np.flatnonzero(kind == 2)[: 2 * dimension]
    shares[ends] = 0.5
    shares[ends, np.arange(len(ends)) // 2] = np.arange(len(ends)) % 2
    shares[:1], shares[3:4], shares[7:8] = 0.5, 0, 1
    points = np.where(shares == 1, space.upper, space.lower + shares * (space.upper - space.lower))
    for column, values in space.values.items():
        points[:, column] = values[np.minimum((shares[:, column] * len(values)).astype(int), len(values) - 1)]
    for unknown in space.regions:
        assert unknown.region is not None
        try:
            vertices = np.asarray(unknown.region.vertices(rng, max(1, count // 2)), float)[: count // 2]
            points[count - len(vertices) :, unknown.columns] = vertices
            unknown.region.project(points[:, unknown.columns])
        except SdtError:
            raise
        except Exception as error:
            raise unknown.span.error(f"the family of this state failed: {describe(error)}") from error
    return space.retract(points)


def _deepest(space: Space, start: Array) -> Array:
    """The feasible ones of the states with the lowest margins: steps along slopes zigzag towards a long, thin set."""

    def states(free: Array) -> Array:
        points = np.repeat(start, len(free), 0)
        points[:, space.free] = free
        return space.retract(points)

    def excess(piece: Piece, free: Array, wanted: Array) -> Array:
        total = constraints.measure(piece, states(free[:, 0]))[0]
        return np.where(space.equalities(piece), total**2, total).max(1, keepdims=True)

    ends = space.lower[space.free], space.upper[space.free]
    found = [
        states(minimise(functools.partial(excess, piece), start[None, :, space.free], *ends).point)
        for piece in space.pieces
        if piece and 0 < len(space.free) <= _MOST_MINIMISED
    ]
    points = np.vstack([start[:0], *found])
    return points[space.feasible(points)]


def into_pieces(space: Space, points: Array, most: int, pieces: Sequence[Piece] = ()) -> Array:
    """Up to `most` of `points`, moved into each piece of the feasible set: islands and thin sets get states too."""
    if len(points) > most:
        points = points[np.random.default_rng(0).choice(len(points), most, replace=False)]
    moved = np.vstack(
        [
            points[:0],
            *(space.project(points[~space.within(piece, points)], piece) for piece in pieces or space.pieces),
        ]
    )
    moved = moved[space.feasible(moved)]
    return moved[distinct_rows(moved)[0]]
