"""Local search from many starts at once, so that one evaluation serves a step of all of them.

Each step polls the neighbours of a state, fits a quadratic along the constraints that bind there,
and tries the Newton step and the direction of all improving polls. Only feasible states are
evaluated, and nothing needs the regret to be smooth: without smoothness it is a pattern search.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from sdtframe.numerics.arrays import Array, distinct_rows
from sdtframe.optimise import planes
from sdtframe.optimise.scan import Scan
from sdtframe.states import constraints
from sdtframe.states.constraints import Piece
from sdtframe.states.space import Space

Values = Callable[[Array, Array], Array]  # (owners, states) → values

_FULL_QUADRATIC = 6  # in more dimensions the fit has no cross terms
LEAST_GAIN = 1e-9  # relative: less is not worth another step
_NEARBY = 2.0  # spacings
_LONGEST = 16.0  # Newton step, in radii


@dataclass
class Climbers:
    owner: Array
    points: Array
    value: Array


def climb(
    space: Space,
    scan: Scan,
    values: Values,
    owner: Array,
    starts: Array,
    rounds: int = 80,
    crossing: bool = True,
    first_radius: float = 0.5,
    accuracy: float = 0.0,
) -> Climbers:
    """Radii are multiples of the scan's spacing. Climbers with one owner compete, and laggards stop early.

    With `crossing`, on a set with edges the highest climber of each owner then tries to cross it. Differences far
    below `accuracy` are not pursued.
    """
    found, left = Climbers(owner, starts.copy(), np.full(len(owner), -np.inf)), np.ones(len(owner), bool)
    for piece in [*space.pieces, ()]:
        if (rows := np.flatnonzero(left & space.within(piece, found.points))).size:
            on_piece = functools.partial(_on_piece, space, piece, scan, values, rounds, accuracy)
            own = on_piece(owner[rows], starts[rows], first_radius)
            for who in np.unique(own.owner) if crossing and planes.suits(space, piece) else ():
                row = np.where(own.owner == who, own.value, -np.inf).argmax()

                def heights(points: Array, who: int = who) -> Array:
                    return values(np.full(len(points), who), points)

                state = planes.crossed(space, piece, heights, own.points[row], scan.points)
                if (state != own.points[row]).any():
                    top = on_piece(own.owner[[row]], state[None], 0.5)
                    own.points[row], own.value[row] = top.points[0], top.value[0]
            found.points[rows], found.value[rows], left[rows] = own.points, own.value, False
    return found


def _on_piece(
    space: Space,
    piece: Piece,
    scan: Scan,
    values: Values,
    rounds: int,
    accuracy: float,
    owner: Array,
    starts: Array,
    first_radius: float,
) -> Climbers:
    found = Climbers(owner, starts.copy(), np.full(len(owner), np.nan))
    radius, earlier = np.full(len(owner), first_radius), [starts.copy(), starts.copy()]
    gained, hopping = np.zeros(len(owner)), True
    rows = np.arange(len(owner))

    def leader(rows: Array) -> Array:
        best = np.full(owner.max() + 1, -np.inf)
        np.maximum.at(best, owner, found.value)
        return best[owner[rows]]

    for round_ in range(rounds):
        if not len(rows):
            break
        unit = scan.spacing(space, found.points[rows]) * radius[rows, None]
        step = _Step(space, piece, values, found, rows, unit)
        step.poll(hop=hopping)
        tolerance = LEAST_GAIN * np.abs(found.value[rows]) + accuracy / 8
        hopping = step.hopped or bool(space.values) or (bool(space.regions) and round_ % 2 == 1)
        # After a complete scan every peak has a climber close by, so none needs to come from afar.
        nearby = step.promise_within(_NEARBY / radius[rows]) * (2 if round_ else 4)
        outrun = scan.complete & (step.value + nearby + 2 * accuracy < leader(rows) - tolerance)
        step.leap(earlier[0][rows], np.where(outrun, np.inf, tolerance))
        earlier = [earlier[1], found.points.copy()]
        gain = step.value - found.value[rows]
        distance = np.abs((step.best - found.points[rows])[:, space.free] / unit).max(1, initial=0)
        found.points[rows], found.value[rows] = step.best, step.value
        hope = np.maximum(gain, step.promise)
        close = (radius[rows] <= 0.02) | (step.variation <= tolerance)
        slowing = (round_ > 0) & (gain <= gained[rows])
        behind = step.value + 2 * accuracy + 20 * hope < leader(rows) - tolerance
        done = outrun | ((hope <= tolerance) & close) | (slowing & behind)
        done |= (radius[rows] < 1e-10) | ~np.isfinite(step.value)
        # A fit that promised far more than came of it was made over too wide a stencil.
        growth = np.where((gain < step.promise / 8) & (round_ > 1), 1 / 2, 4)
        shrink = np.where(gain > tolerance, np.clip(distance / 2, 1 / 8, growth), 1 / 6)
        shrink = np.where(hope <= tolerance, 1 / 32, shrink)
        radius[rows], gained[rows] = np.minimum(radius[rows] * shrink, 0.5), gain
        rows = _apart(rows[~done], found, space, scan)
    return found


def _apart(rows: Array, found: Climbers, space: Space, scan: Scan) -> Array:
    """Of climbers that have met, only the highest goes on."""
    if len(rows) < 2:
        return rows
    rows = rows[np.argsort(-found.value[rows], kind="stable")]
    places = found.points[rows].copy()
    places[:, space.free] = np.round(10 * places[:, space.free] / scan.spacing(space, places).min(0))
    return np.sort(rows[distinct_rows(np.column_stack([found.owner[rows].astype(float), places]))[0]])


def hops(space: Space, here: Array) -> Array:
    """To the neighbouring values of finite unknowns, and in many dimensions far along each interval."""
    columns = [*space.values, *(space.free if len(space.free) > 3 else ())]
    targets = np.repeat(here[:, None], 2 * len(columns), 1)
    for index, column in enumerate(columns):
        ends = space.lower[column], space.upper[column]
        if (values := space.values.get(column)) is not None:
            at = np.searchsorted(values, here[:, column])
            ends = values[np.maximum(at - 1, 0)], values[np.minimum(at + 1, len(values) - 1)]
        targets[:, 2 * index, column], targets[:, 2 * index + 1, column] = ends
    for unknown in space.unknowns:
        # An element far from the others may not matter at all, like an arm that is never chosen.
        if unknown.values is None and unknown.region is None and (size := len(unknown.lower)) > 3:
            joining, own = np.repeat(here[:, None], size, 1), np.arange(size)
            joining[:, own, unknown.columns.start + own] = np.median(here[:, unknown.columns], 1)[:, None]
            targets = np.concatenate([targets, joining], 1)
    for unknown in space.regions:
        assert unknown.region is not None
        nearby = [unknown.region.neighbours(point) for point in here[:, unknown.columns]]
        jumps = np.repeat(here[:, None], max(map(len, nearby)), 1)
        for own, members in zip(jumps, nearby, strict=True):
            own[: len(members), unknown.columns] = members
        targets = np.concatenate([targets, jumps], 1)
    return targets


def joined_hops(space: Space, here: Array, far: Array, improving: Array) -> Array:
    """Each state after all its `improving` hops at once."""
    joined = here.copy()
    joined[:, space.free] += ((far - here[:, None]) * improving[..., None]).sum(1)[:, space.free]
    for column in space.values:  # a sum of two moves, or its rounding, may be no member of the set
        chosen = improving & (far[..., column] != here[:, None, column])
        if chosen.size:
            joined[:, column] = np.where(
                chosen.any(1), far[np.arange(len(far)), chosen.argmax(1), column], here[:, column]
            )
    return joined


class _Step:
    """Arrays run climber × trial × free coordinate; moves are in units of the climber's radius."""

    def __init__(
        self,
        space: Space,
        piece: Piece,
        values: Values,
        found: Climbers,
        rows: Array,
        unit: Array,
    ) -> None:
        self.space, self.piece, self.values, self.unit = space, piece, values, unit
        self.found = found
        self.owner, self.here, self.base = found.owner[rows], found.points[rows], found.value[rows]
        self.best, self.value = self.here.copy(), self.base.copy()
        count = len(space.free)
        self.pairs = np.triu_indices(count if count <= _FULL_QUADRATIC else 0, 1)
        own = self.here[:, space.free]
        self.at_bound = (own <= space.lower[space.free]) | (own >= space.upper[space.free])
        self.basis, self.tangent = np.tile(np.eye(count), (len(rows), 1, 1)), ~self.at_bound
        self.binding: Array | None = None
        self.slopes: Array | None = None
        self.constrained = np.zeros(len(rows), bool)
        if piece and count:
            self._find_tangents()

    def _find_tangents(self) -> None:
        space = self.space
        total = constraints.measure(self.piece, self.here)[0]
        self.slopes = space.slopes(self.piece, self.here, total, np.full(len(total), 1e-8))
        normals = self.slopes * (self.unit / space.width)[:, None]
        self.binding = space.equalities(self.piece) | (total >= -1e-9 * np.linalg.norm(self.slopes, axis=2))
        self.constrained = self.binding.any(1)
        if (rows := np.flatnonzero(self.constrained)).size:
            normals = normals[rows] * self.binding[rows, :, None]
            normals /= np.linalg.norm(normals, axis=2, keepdims=True) + 1e-300
            curvature, vectors = np.linalg.eigh(
                normals.swapaxes(1, 2) @ normals + self.basis[rows] * self.at_bound[rows, None]
            )
            self.basis[rows], self.tangent[rows] = vectors.swapaxes(1, 2), curvature < 1e-9

    def _try(self, targets: Array, holding: Array) -> tuple[Array, Array]:
        """Evaluates the targets, made feasible. Gives the moves made and their gains, NaN where there was none."""
        space = self.space
        climber, trial = np.nonzero((targets != self.here[:, None]).any(2))
        hold = holding[trial] & self.constrained[climber]
        held = None if self.binding is None else self.binding[climber] & hold[:, None]
        slopes = None if self.slopes is None or len(space.free) <= 8 else self.slopes[climber]
        # A step along the constraints stays on a bound that it reaches. If the projection lifted it off, the
        # climber would creep up to the bound in ever smaller steps, and never move along it.
        wanted = targets[climber, trial]
        frozen = self.at_bound[climber] | ((wanted < space.lower) | (wanted > space.upper))[:, space.free]
        points = space.project(wanted, self.piece, held, frozen & hold[:, None], slopes)
        moved = np.abs(points - self.here[climber])[:, space.free] > 1e-7 * self.unit[climber]
        hopped = (points != self.here[climber])[:, list(space.values)].any(1)
        usable = (moved.any(1) | hopped) & space.feasible(points)
        climber, trial, points = climber[usable], trial[usable], points[usable]
        value = self._measure(self.owner[climber], points)
        gains, moves = np.full(targets.shape[:2], np.nan), np.zeros((*targets.shape[:2], len(space.free)))
        gains[climber, trial] = np.where(value > -np.inf, value - self.base[climber], np.nan)
        moves[climber, trial] = (points - self.here[climber])[:, space.free] / self.unit[climber]
        order = np.argsort(value, kind="stable")
        order = order[value[order] > self.value[climber[order]] + 1e-14 * np.abs(self.value[climber[order]])]
        self.best[climber[order]], self.value[climber[order]] = points[order], value[order]
        return moves, gains

    def _measure(self, owner: Array, points: Array) -> Array:
        """The starts are measured along with their first polls, since each evaluation has a fixed cost."""
        if not np.isnan(self.base).all():
            return self.values(owner, points)
        value = self.values(np.append(self.owner, owner), np.vstack([self.here, points]))
        count = len(self.here)
        self.base, self.value = value[:count], value[:count].copy()
        self.found.value[:] = self.base
        return value[count:]

    def _targets(self, moves: Array) -> Array:
        targets = np.repeat(self.here[:, None], moves.shape[1], 1)
        targets[..., self.space.free] += moves * self.unit[:, None]
        return targets

    def poll(self, hop: bool) -> None:
        count = len(self.space.free)
        along = self.basis * self.tangent[..., None] * ~self.at_bound[:, None]
        first, second = self.pairs
        crossed = (along[:, first] + along[:, second]) * (self.tangent[:, first] & self.tangent[:, second])[
            ..., None
        ]
        # Plain steps along each coordinate are what lets a climber leave a bound or a constraint.
        plain = np.eye(count) * (self.at_bound | self.constrained[:, None])[..., None]
        # Where both bind, the way up may leave one bound and keep to the constraints and the other bounds.
        inward = np.where(self.here > self.space.lower, -1, 1)[:, self.space.free] * self.at_bound
        off_bound = np.eye(count) * (inward * self.constrained[:, None])[..., None]
        off_bound = off_bound[:, off_bound.any((0, 2))]
        stencil = np.concatenate([along, -along, crossed, -crossed, off_bound, plain, -plain], 1)
        far = hops(self.space, self.here) if hop else self.here[:, None][:, :0]
        targets = np.concatenate([self._targets(stencil), far], 1)
        fitted = 2 * (count + len(first))
        moves, gains = self._try(targets, np.arange(targets.shape[1]) < fitted + off_bound.shape[1])
        self.variation = np.nan_to_num(np.abs(gains[:, : stencil.shape[1]])).max(1, initial=0)
        polls = np.r_[: 2 * count, fitted : stencil.shape[1]]
        self.uphill = (
            np.nan_to_num(np.maximum(gains[:, polls], 0), posinf=0)[..., None] * moves[:, polls]
        ).sum(1)
        self._fit(moves[:, :fitted], gains[:, :fitted])
        improving = gains[:, stencil.shape[1] :] > 1e-10 * np.abs(self.base[:, None])
        self.hopped = bool(improving.any())
        self.all_hops = joined_hops(self.space, self.here, far, improving)

    def _fit(self, moves: Array, gains: Array) -> None:
        count, (first, second) = len(self.space.free), self.pairs
        known = np.isfinite(gains)
        u = moves @ self.basis.swapaxes(1, 2) * self.tangent[:, None] * known[..., None]
        design = np.concatenate([u, u * u / 2, u[..., first] * u[..., second]], 2)
        gram = design.swapaxes(1, 2) @ design
        # A projection may move a trial by many radii, and a ridge of fixed size would be lost in rounding.
        gram += 1e-12 * np.eye(design.shape[2]) * np.maximum(gram, 1)
        fit = np.linalg.solve(gram, design.swapaxes(1, 2) @ np.where(known, gains, 0)[..., None])[..., 0]
        slope, bend = fit[:, :count], fit[:, count : 2 * count]
        vectors = self.basis
        self.gradient = (slope[:, None] @ vectors)[:, 0]
        if len(first):
            hessian = bend[..., None] * np.eye(count)
            hessian[:, first, second] = hessian[:, second, first] = fit[:, 2 * count :]
            bend, rotation = np.linalg.eigh(hessian)
            slope, vectors = (slope[:, None] @ rotation)[:, 0], rotation.swapaxes(1, 2) @ self.basis
        slope = np.where(np.abs(slope) > 1e-13 * np.abs(self.base[:, None]), slope, 0)
        self.slope, self.bend = slope, bend
        length, self.promise = self._model(np.full(len(slope), _LONGEST))
        self.newton = (length[:, None] @ vectors)[:, 0] * ~self.at_bound
        # A neighbour that could not be reached leaves the fit blind on that side.
        self.blind = (self.tangent & ~(known[:, :count] & known[:, count : 2 * count])).any(1)
        self.promise = np.where(self.blind, np.maximum(self.promise, self.variation), self.promise)

    def _model(self, longest: Array) -> tuple[Array, Array]:
        """The best move along each axis of the fit, up to `longest` radii, and the gain of them all."""
        length = self.slope / (np.maximum(-self.bend, np.abs(self.slope) / longest[:, None]) + 1e-300)
        return length, (self.slope * length + np.minimum(self.bend, 0) * length**2 / 2).sum(1)

    def promise_within(self, radii: Array) -> Array:
        """By the fit, or by the best poll where that leaves a bound or the fit is blind."""
        polled = np.where(self.blind, self.variation, (self.value - self.base) * ~self.tangent.all(1))
        return np.maximum(
            self._model(radii)[1] + np.maximum(self.bend, 0).sum(1) * radii**2 / 2, polled * radii
        )

    def leap(self, earlier: Array, tolerance: Array) -> None:
        improved = (self.value - self.base > tolerance)[:, None]
        newton = self.newton * (self.promise > tolerance / 100)[:, None]
        uphill = self.uphill / (np.abs(self.uphill).max(1, keepdims=True, initial=0) + 1e-300) * improved
        onward = (self.here - earlier)[:, self.space.free] / self.unit * improved
        far = np.abs(newton).max(1, keepdims=True, initial=0) > 2
        moves = [
            newton,
            newton / 4 * far,
            newton * 4 * far,
            uphill,
            4 * uphill,
            16 * uphill,
            onward,
            4 * onward,
        ]
        if (
            len(self.space.free) > _FULL_QUADRATIC or self.space.regions
        ):  # where the fit knows little of the curvature
            steepest = (
                self.gradient / (np.abs(self.gradient).max(1, keepdims=True, initial=0) + 1e-300) * improved
            )
            moves += [length * steepest for length in (2, 16, 128, 2048)]
        targets = np.concatenate(
            [self._targets(np.stack(moves, 1)), np.where(improved, self.all_hops, self.here)[:, None]], 1
        )
        self._try(targets, np.arange(targets.shape[1]) < 3)
