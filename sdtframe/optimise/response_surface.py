"""One step of a climb on a simulated surface, by Box and Wilson's response surfaces.

The highest of some noisy neighbours is mostly the luckiest. So a quadratic is fitted to all of them, and the climber
goes to its top. The neighbours lie on an ellipsoid that follows the fitted curvature: across a ridge it is narrow,
and along one so long that the slope shows above the noise. Only feasible states are asked for.
"""

from __future__ import annotations

import functools
from dataclasses import dataclass, field

import numpy as np

from sdtframe.numerics.arrays import Array
from sdtframe.states.space import Space

FULL_QUADRATIC = 6  # in more unknowns the fit has no cross terms, and the ellipsoid does not turn
_TRUSTED = 1.5  # radii, within which the fit is believed
_WIDEST = 0.5  # radius, as a share of the box
_RESCALING = 4.0, 2.5  # the most by which a radius changes in the first step, and in later ones
_RIDGE = 1e-4  # keeps a fit defined where a constraint leaves some direction unseen
_LENGTHS = np.array([1 / 8, 1 / 4, 1 / 2, 1, 2])[:, None]
_SCATTERED = 48
_REMEMBERED = 4  # rounds


@dataclass
class Poll:
    """What one round found around the climbers. Arrays run climber × neighbour."""

    points: Array
    gains: Array  # on the centre
    errors: Array  # with a last axis of errors that the gains may have
    draws: Array  # by climber; 0 for one that rested

    def __getitem__(self, rows: Array) -> Poll:
        return Poll(self.points[rows], self.gains[rows], self.errors[rows], self.draws[rows])


@dataclass
class Climbers:
    points: Array
    axes: Array  # climber × axis × free coordinate: of the ellipsoid, in widths of the box
    piece: Array  # of the space, in which each stays; one past the last for none
    polls: list[Poll] = field(default_factory=list)  # the latest

    def __getitem__(self, rows: Array) -> Climbers:
        return Climbers(
            self.points[rows], self.axes[rows], self.piece[rows], [own[rows] for own in self.polls]
        )

    def __add__(self, others: Climbers) -> Climbers:
        """Of climbers that have not been polled."""
        points, axes = np.vstack([self.points, others.points]), np.vstack([self.axes, others.axes])
        return Climbers(points, axes, np.append(self.piece, others.piece))

    def apart(self, space: Space, order: Array) -> Array:
        """`order` without those that have met an earlier one."""
        own, listed = Climbers(self.points[order], self.axes[order], self.piece[order]), list(space.values)
        met = np.linalg.norm(own.offsets(space, own.points[None]), axis=2) < 1 / 2
        met &= (own.points[:, None, listed] == own.points[:, listed]).all(2) & (
            own.piece[:, None] == own.piece
        )
        return order[~np.triu(met, 1).any(0)]

    def remember(self, rows: Array, poll: Poll) -> None:
        """A poll around some of the climbers."""
        whole = poll[np.searchsorted(rows, np.arange(len(self.points))).clip(max=len(rows) - 1)]
        whole.draws = whole.draws * np.isin(np.arange(len(self.points)), rows)
        self.polls = [*self.polls, whole][-_REMEMBERED if self.axes.shape[1] <= FULL_QUADRATIC else -1 :]

    def offsets(self, space: Space, points: Array) -> Array:
        """climber × state × axis: in radii from the centre."""
        return (points - self.points[:, None])[..., space.free] / space.width @ np.linalg.inv(self.axes)

    def shifted(self, space: Space, offsets: Array) -> Array:
        """The inverse of `offsets`, made feasible."""
        targets = np.repeat(self.points[:, None], offsets.shape[-2], 1)
        targets[..., space.free] += offsets @ self.axes * space.width
        return self.feasible(space, targets)

    def feasible(self, space: Space, targets: Array) -> Array:
        """Each target moved into its climber's piece, or else the climber's own state."""
        points, pieces = targets.copy(), [*space.pieces, ()]
        for piece in np.unique(self.piece):
            own = targets[self.piece == piece]
            moved = space.project(own.reshape(-1, own.shape[2]), pieces[piece])
            points[self.piece == piece] = moved.reshape(own.shape)
        inside = space.feasible(points.reshape(-1, points.shape[2])).reshape(points.shape[:2])
        return np.where(inside[..., None], points, self.points[:, None])


@functools.cache
def _pairs(count: int) -> tuple[Array, ...]:
    return np.triu_indices(count if count <= FULL_QUADRATIC else 0, 1)


def stencil(count: int) -> Array:
    """The centre, both ends of each axis, and both ends of a diagonal between each two."""
    axes, (first, second) = np.eye(count), _pairs(count)
    signs = (-1.0) ** (first + second)[:, None]
    ends = np.vstack([axes, (axes[first] + signs * axes[second]) / np.sqrt(2)])
    return np.vstack([np.zeros((1, count)), ends, -ends])


def neighbours(space: Space, climbers: Climbers) -> Array:
    """climber × state × coordinate. A step that a bound stops is taken the other way, half as far."""
    wanted = stencil(len(space.free))
    points, others = np.split(climbers.shifted(space, np.vstack([wanted, -wanted / 2])), 2, 1)
    stopped = np.linalg.norm(climbers.offsets(space, points), axis=2) < 1 / 4
    return np.where(stopped[..., None], others, points)


def _terms(offsets: Array) -> Array:
    first, second = _pairs(offsets.shape[-1])
    return np.concatenate([offsets, offsets**2 / 2, offsets[..., first] * offsets[..., second]], -1)


def _length(offsets: Array) -> Array:
    """Without cross terms, each axis is believed by itself."""
    order = 2 if offsets.shape[-1] <= FULL_QUADRATIC else np.inf
    return np.linalg.norm(offsets, order, -1, keepdims=True)


class Surface:
    """The quadratics around some climbers. `drop` is how far each should fall from the centre to the ellipsoid."""

    def __init__(self, space: Space, climbers: Climbers, drop: Array) -> None:
        self.space, self.climbers, self.drop = space, climbers, drop[:, None]
        gram, sides = _RIDGE * np.eye(_terms(climbers.axes[0, :0]).shape[1]), np.zeros(())
        for poll in climbers.polls:
            offsets, known = climbers.offsets(space, poll.points), np.isfinite(poll.gains)
            # Far outside the ellipsoid no quadratic holds.
            weights = known / np.maximum(1, (offsets**2).sum(2) / _TRUSTED) ** 4
            # Each poll has its own level, since its states share their draws.
            terms, total = _terms(offsets), weights.sum(1)[:, None, None] + 1e-300
            terms -= weights[:, None] @ terms / total
            weights *= (poll.draws / climbers.polls[-1].draws)[:, None]
            weighted = terms.swapaxes(1, 2) * weights[:, None]
            observed = np.concatenate([np.where(known, poll.gains, 0)[..., None], poll.errors], 2)
            gram, sides = gram + weighted @ terms, sides + weighted @ observed
        fits = np.linalg.solve(gram, sides)
        self.fit, self.errors = fits[..., :1], fits[..., 1:]
        count, (first, second) = len(space.free), _pairs(len(space.free))
        self.slope, bend, crossed = np.split(self.fit[..., 0], [count, 2 * count], 1)
        self.hessian = bend[..., None] * np.eye(count)
        self.hessian[:, first, second] = self.hessian[:, second, first] = crossed
        self.bend, self.turn = bend, np.tile(np.eye(count), (len(bend), 1, 1))
        if len(first):
            self.bend, self.turn = np.linalg.eigh(self.hessian)

    def top(self) -> tuple[Array, Array, Array]:
        """The highest feasible state within reach, what it gains, and what it loses on average to the fit's errors."""
        space, climbers, count = self.space, self.climbers, len(self.space.free)
        rows, rng = np.arange(len(climbers.points)), np.random.default_rng(0)
        points, offsets = climbers.points[:, None], np.zeros((len(rows), 1, count))
        heights = np.zeros((len(rows), 1))
        for spread in (1, 1 / 3, 1 / 9) if count else ():
            here = offsets[rows, heights.argmax(1)][:, None]
            slope = self.slope[:, None] + here @ self.hessian
            along = slope @ self.turn
            newton = along / (np.maximum(-self.bend[:, None], np.abs(along) / _TRUSTED) + 1e-300)
            steepest = slope / (np.abs(slope).max(2, keepdims=True) + 1e-300)
            scattered = spread * rng.uniform(-1, 1, (_SCATTERED, count)) * _TRUSTED / np.sqrt(count)
            moves = [_LENGTHS * newton @ self.turn.swapaxes(1, 2), _LENGTHS * steepest, scattered]
            wanted = np.concatenate([here + move for move in moves], 1)
            wanted /= np.maximum(1, _length(wanted) / _TRUSTED)
            more = climbers.shifted(space, wanted)
            own = climbers.offsets(space, more)
            own *= (within := _length(own) <= 1.2 * _TRUSTED)
            points = np.concatenate([points, np.where(within, more, climbers.points[:, None])], 1)
            offsets = np.concatenate([offsets, own], 1)
            heights = np.concatenate([heights, (_terms(own) @ self.fit)[..., 0]], 1)
        best = heights.argmax(1)
        possible = heights[..., None] + _terms(offsets) @ self.errors
        return points[rows, best], heights[rows, best], (possible.max(1) - possible[rows, best]).mean(1)

    def reshaped(self) -> tuple[Array, Array]:
        """Axes along which the fit falls by `drop`, and whether the old ones were about as good."""
        most = _RESCALING[len(self.climbers.polls) > 1]
        axes = self.turn.swapaxes(1, 2) @ self.climbers.axes
        scale = np.sqrt(2 * self.drop / (np.abs(self.bend) + 1e-300)).clip(1 / most, most)
        scale = np.minimum(scale, _WIDEST / np.linalg.norm(axes, axis=2))
        level = np.abs(self.slope[:, None] @ self.turn)[:, 0] < self.drop / 4
        too_wide = np.abs(self.bend) > 8 * self.drop
        return axes * scale[..., None], ~(too_wide | level & (scale > 2)).any(1)
