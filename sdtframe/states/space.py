"""The set of states at one design: what is in it, and how to get back into it."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from sdtframe.graph.frame import Frame, widen
from sdtframe.graph.node import Node
from sdtframe.model.problem import Problem, box
from sdtframe.numerics.arrays import Array, chunks
from sdtframe.numerics.rounding import LAST_PLACES
from sdtframe.states import constraints
from sdtframe.states.constraints import Piece

_SETTLED = 2e-13  # a margin this small beside its terms counts as 0
_NEWTON_STEPS = 30
_LANDED = 1e-7  # a step that leaves this share of a coordinate was meant to leave nothing


class Space:
    def __init__(self, problem: Problem) -> None:
        self.problem, self.unknowns = problem, problem.unknowns
        self.lower, self.upper = box(self.unknowns)
        self.values: dict[int, Array] = {
            column: u.values
            for u in self.unknowns
            if u.values is not None
            for column in range(u.columns.start, u.columns.stop)
        }
        self.free = np.array(
            [k for k in range(len(self.lower)) if k not in self.values and self.upper[k] > self.lower[k]], int
        )
        self.width = (self.upper - self.lower)[self.free]
        self.regions = [unknown for unknown in self.unknowns if unknown.region is not None]
        arguments = [a for use in problem.criteria for a in use.arguments.values() if isinstance(a, Node)]
        free = set(self.free.tolist())
        switches = [
            node
            for node in constraints.switches([*problem.loss_nodes(), *arguments])
            if node.coordinates & free
        ]
        self.pieces = constraints.pieces(
            [node for node in problem.constraints if node.coordinates & free], switches
        ) or [()]

    def satisfied(self, points: Array, constraints: Sequence[Node]) -> Array:
        frame, result = Frame(points), np.ones(len(points), bool)
        for node in constraints if len(points) else ():
            value = widen(frame[node], (len(points), 1, *node.shape)).reshape(len(points), -1)
            result &= ((value != 0) & (value == value)).all(1)
        return result

    def feasible(self, points: Array) -> Array:
        """For states that are known to be in the box and in their families."""
        return self.satisfied(points, self.problem.constraints)

    def contains(self, points: Array) -> Array:
        """For any states, such as those of another design."""
        # Just beyond an end a probability is invalid, so only a family's projection is allowed an error.
        allowed = LAST_PLACES * np.maximum(-self.lower, self.upper)
        for unknown in self.regions:
            allowed[unknown.columns] = 1e-9 * (unknown.upper - unknown.lower)
        inside = (np.abs(self.retract(points) - points) <= allowed).all(1)
        for column, values in self.values.items():
            inside &= np.isin(points[:, column], values)
        return inside & self.feasible(points)

    def retract(self, points: Array) -> Array:
        """Into the box, and into each state family."""
        points = points.copy()
        for unknown in self.regions if len(points) else ():
            assert unknown.region is not None
            points[:, unknown.columns] = unknown.region.project(points[:, unknown.columns])
        return np.clip(points, self.lower, self.upper)

    def _onto_face(self, points: Array, frozen: Array | None) -> Array:
        """As `retract`, but `frozen` coordinates are pressed against their bound, from which a family would lift them."""
        inside = self.retract(points)
        if frozen is None or not self.regions:
            return inside
        lift = np.zeros(points.shape)
        lift[:, self.free] = frozen * (inside - points)[:, self.free]
        if (rows := lift.any(1)).any():
            inside[rows] = self.retract(points[rows] - len(self.free) * lift[rows])
        return inside

    def equalities(self, piece: Piece) -> Array:
        return np.concatenate([np.full(int(np.prod(margin.shape)), margin.equality) for margin in piece])

    def within(self, piece: Piece, points: Array) -> Array:
        if not piece or not len(points):
            return np.ones(len(points), bool)
        total, scale = constraints.measure(piece, points)
        return np.all(np.where(self.equalities(piece), np.abs(total), total) <= 1e-12 * scale, axis=1)

    def slopes(self, piece: Piece, points: Array, at: Array, step: Array) -> Array:
        """state × margin × free coordinate, per width of the box, by forward differences of size `step`."""
        count, free = len(self.free), self.free
        result = np.empty((len(points), at.shape[1], count))
        for part in chunks(len(points), 2**20 / (count * points.shape[1])):
            own = points[part][:, free]
            size = np.maximum(step[part, None] * self.width, 8e-16 * np.abs(own))
            moved = own + np.where(own + size > self.upper[free], -size, size)
            shifted = np.repeat(points[part, None], count, 1)
            shifted[:, np.arange(count), free] = moved
            if self.regions:  # so that a move along a slope stays in the family
                shifted = self.retract(shifted.reshape(-1, points.shape[1]))
            change = (
                constraints.measure(piece, shifted.reshape(-1, points.shape[1]))[0].reshape(
                    len(own), count, -1
                )
                - at[part, None]
            )
            result[part] = (change * (self.width / (moved - own))[..., None]).swapaxes(1, 2)
        return np.nan_to_num(result, posinf=0, neginf=0)

    def project(
        self,
        points: Array,
        piece: Piece,
        held: Array | None = None,
        frozen: Array | None = None,
        slopes: Array | None = None,
    ) -> Array:
        """Moves each state a short way into the piece, by Gauss–Newton steps; it may not get there.

        Margins that are `held` are brought to 0 from either side, and `frozen` coordinates stay.
        `slopes` of a state nearby save computing them anew in many dimensions.
        """
        points = self._onto_face(points, frozen)
        if not piece or not len(points) or not len(self.free):
            return points
        rows = np.arange(len(points))
        binding = np.tile(self.equalities(piece), (len(points), 1)) | (False if held is None else held)
        frozen = np.zeros((len(points), len(self.free)), bool) if frozen is None else frozen
        step, least, stalls = (
            np.full(len(points), 1e-7),
            np.full(len(points), np.inf),
            np.zeros(len(points), int),
        )
        for _ in range(_NEWTON_STEPS):
            total, scale = constraints.measure(piece, points[rows])
            binding[rows] |= total > _SETTLED * scale
            error = np.where(binding[rows] & (np.abs(total) > _SETTLED * scale), total, 0)
            size = np.abs(error).max(1)
            quick = size < 0.25 * least[rows]
            stalls[rows] = np.where(size < 0.9 * least[rows], 0, stalls[rows] + 1)
            least[rows] = np.minimum(least[rows], size)
            going = (size > 0) & np.isfinite(size) & (stalls[rows] < 4)
            rows, total, error, quick = rows[going], total[going], error[going], quick[going]
            if not len(rows):
                break
            if slopes is None or len(self.free) <= 8:
                jacobian = self.slopes(piece, points[rows], total, step[rows])
            else:
                slopes[rows[~quick]] = self.slopes(
                    piece, points[rows[~quick]], total[~quick], step[rows[~quick]]
                )
                jacobian = slopes[rows]
            move = self._newton(points[rows], jacobian, error, binding[rows], frozen[rows])
            old = points[rows[:, None], self.free]
            new = old + move * self.width
            # Nothing but 0 itself equals 0, and steps of finite accuracy would only ever come nearer to it.
            points[rows[:, None], self.free] = np.where(np.abs(new) < _LANDED * np.abs(old), 0, new)
            points[rows] = self._onto_face(points[rows], frozen[rows])
            # A kink may lie exactly where the margin is 0, so differences must stay on this side of it.
            step[rows] = (
                np.clip(np.abs(move).max(1) ** 2 / 100, 1e-14, 1e-7) if kinked(scale[going], total) else 1e-7
            )
        return points

    def _newton(self, points: Array, jacobian: Array, error: Array, binding: Array, frozen: Array) -> Array:
        order = np.argsort(~binding, axis=1, kind="stable")[:, : binding.sum(1).max()]
        error = np.take_along_axis(error, order, 1)
        jacobian = np.take_along_axis(jacobian * binding[..., None], order[..., None], 1)
        own = points[:, self.free]
        for _ in range(3):
            usable = jacobian * ~frozen[:, None]
            norm = np.linalg.norm(usable, axis=2) + 1e-300
            usable = usable / norm[..., None]
            gram = usable @ usable.swapaxes(1, 2) + 1e-13 * np.eye(usable.shape[1])
            target = np.where(norm > 1e-200, np.clip(error / norm, -10, 10), 0)
            move = -(np.linalg.solve(gram, target[..., None]) * usable).sum(1)
            blocked = ((own <= self.lower[self.free]) & (move < 0)) | (
                (own >= self.upper[self.free]) & (move > 0)
            )
            if not blocked.any():
                break
            frozen = frozen | blocked
        return move


def kinked(scale: Array, total: Array) -> bool:
    """A margin with nothing on the other side, such as a distance ≤ 0, reaches 0 only at its minimum."""
    return bool(((scale == total) & (total > 0)).any())
