"""Crosses a set such as a divergence ball by linear programs, where a climb would stick at its corners and edges.

The set is bounded from outside by tangent planes, which are added where a program's solution violates it
(Kelley's method). A constraint on a sum gets planes for each of its terms, so Σ |w − c| needs two a term. The
goal is taken as linear at the state, and the move to the solution is tried at several lengths (Frank and Wolfe).
That finds the maximum of a linear goal on a convex set. Elsewhere it may find nothing, and does no harm.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from sdtframe.graph import arithmetic, reductions
from sdtframe.graph.frame import Frame, widen
from sdtframe.graph.node import Node
from sdtframe.numerics.arrays import Array, numeric
from sdtframe.numerics.roots import bisect
from sdtframe.states.constraints import Margin, Piece
from sdtframe.states.space import Space

_FEWEST, _MOST = 4, 200  # unknowns: a climb copes with fewer, and the programs grow slow with more
_MOVES, _PROGRAMS = 8, 60
_CLOSE = 1e-8  # the share of the way from the centre by which a solution may lie outside the set
_STEP = 1e-7  # of a difference, as a share of the box
_INWARDS = (
    1e-4  # slopes are taken this share of the way to the centre, since they may be infinite on the edge
)
_LENGTHS = 0.5 ** np.arange(10)[:, None]


def suits(space: Space, piece: Piece) -> bool:
    sums = any(_summands(term) for margin in piece for term, _ in margin.terms)
    return bool(piece) and _FEWEST <= len(space.free) <= _MOST and (sums or bool(space.regions))


def crossed(
    space: Space, piece: Piece, values: Callable[[Array], Array], state: Array, others: Array
) -> Array:
    """A feasible state that is no lower than `state`. The mean of the feasible `others` serves as the set's centre."""
    centre = state.copy()
    centre[space.free] = np.vstack([state, others[space.within(piece, others)]]).mean(0)[space.free]
    if not _inside(space, piece, centre[None])[0]:
        return state
    hull, value = _Hull(space, piece, centre), values(state[None])[0]
    for _ in range(_MOVES):
        near = state + _INWARDS * (centre - state)
        shifted = space.retract(_shifted(space, near))
        shifted = shifted[space.feasible(shifted)]
        heights = values(np.vstack([near, shifted]))
        if not (len(shifted) and np.isfinite(heights).all()):
            break
        moves = (shifted - near)[:, space.free] / space.width
        slope = np.linalg.lstsq(moves, heights[1:] - heights[0], rcond=1e-6)[0]
        tried = space.retract(state + _LENGTHS * (hull.farthest(slope) - state))
        tried = tried[space.feasible(tried)]
        if not len(tried) or not (heights := values(tried)).max() > value + _CLOSE * abs(value):
            break
        state, value = tried[heights.argmax()], heights.max()
    return state


def _inside(space: Space, piece: Piece, points: Array) -> Array:
    return space.contains(points) & space.within(piece, points)


def _shifted(space: Space, state: Array) -> Array:
    """A small step up each free coordinate, and then down, within the box."""
    steps = np.zeros((len(space.free), len(state)))
    steps[np.arange(len(steps)), space.free] = _STEP * space.width
    return np.clip(np.vstack([state + steps, state - steps]), space.lower, space.upper)


def _summands(term: Node) -> tuple[Node, float] | None:
    """The vector and the constant, if the term is a constant times the sum of a vector."""
    factor = 1.0
    if arithmetic.function_of(term) is arithmetic.multiply_factors and not term.shape:
        pairs = list(zip(term.args, term.detail[1], strict=True))
        varying = [(arg, power) for arg, power in pairs if not arg.is_constant]
        if len(varying) != 1 or varying[0][1] < 0:
            return None
        term, factor = varying[0][0], float(np.prod([float(a.value) ** p for a, p in pairs if a.is_constant]))
    for method in ("sum", "mean") if not term.shape else ():
        if (inner := reductions.reduced(term, method)) is not None:
            return inner, factor / (inner.size if method == "mean" else 1)
    return None


def _parts(margin: Margin, points: Array) -> Array:
    """state × constraint × part: each constraint says that the sum of its parts is at most 0."""
    frame = Frame(points)
    if margin.shape or margin.equality:
        total = margin.measure(frame)[0][..., None]
        return np.hstack([total, -total]) if margin.equality else total
    parts = []
    for term, sign in margin.terms:
        node, factor = _summands(term) or (term, 1)
        parts.append(
            sign
            * factor
            * widen(numeric(frame[node]), (len(points), 1, *node.shape)).reshape(len(points), -1)
        )
    return np.hstack(parts)[:, None]


class _Hull:
    """The planes so far. A program's variables are the move from the centre, in widths of the box, and a bound on each part."""

    def __init__(self, space: Space, piece: Piece, centre: Array) -> None:
        self.space, self.piece, self.centre = space, piece, centre
        groups = [group[0] for group in self._groups(centre[None])]
        sizes = np.array([group.shape[1] for group in groups for _ in group])
        self.sums = np.repeat(np.eye(len(sizes)), sizes, 1)  # constraint × part
        # Each constraint is measured by its slack at the centre, so that the program's tolerance suits any radius.
        slack = np.abs(np.concatenate([group.sum(1) for group in groups]))
        self.scale = np.repeat(np.where(slack > 1e-12, slack, 1), sizes)
        self.slopes, self.part, self.limits = np.zeros((0, len(space.free))), np.zeros(0, int), np.zeros(0)
        self._add_planes(centre)

    def _groups(self, points: Array) -> list[Array]:
        groups = [_parts(margin, points) for margin in self.piece]
        for unknown in self.space.regions:
            assert unknown.region is not None
            margins = unknown.region.margins(own := points[:, unknown.columns])
            if (total := unknown.region.fixed_sum) is not None:
                margins = [*margins, own.sum(1) - total, total - own.sum(1)]
            groups += [np.reshape(margin, (len(points), -1, 1)) for margin in margins]
        return groups

    def _add_planes(self, state: Array) -> None:
        """For each part that the planes so far put too low there."""
        space = self.space
        points = np.vstack([state, _shifted(space, state)])
        values = np.hstack([group.reshape(len(points), -1) for group in self._groups(points)]) / self.scale
        (up, down), (ahead, behind) = np.split(values[1:], 2), np.split(points[1:, space.free], 2)
        slopes, here = (up - down).T / (np.diagonal(ahead - behind) / space.width), self._move(state)
        known = np.full(values.shape[1], -np.inf)
        np.maximum.at(known, self.part, self.slopes @ here - self.limits)
        new = np.isfinite(slopes.sum(1) + values[0]) & (values[0] > known + _CLOSE / len(known))
        self.slopes, self.part = (
            np.vstack([self.slopes, slopes[new]]),
            np.append(self.part, np.flatnonzero(new)),
        )
        self.limits = np.append(self.limits, slopes[new] @ here - values[0, new])

    def _move(self, state: Array) -> Array:
        return (state - self.centre)[self.space.free] / self.space.width

    def farthest(self, direction: Array) -> Array:
        """The feasible state that lies farthest in a direction."""
        from scipy import optimize, sparse

        space, centre, count = self.space, self.centre, self.sums.shape[1]
        box = [*zip(self._move(space.lower), self._move(space.upper), strict=True), *[(None, None)] * count]
        cost, best = np.append(-direction / (np.abs(direction).max() or 1), np.zeros(count)), centre
        for _ in range(_PROGRAMS):
            bounded = sparse.eye_array(count, format="csr")[self.part]
            rows = sparse.block_array(
                [[sparse.csr_array(self.slopes), -bounded], [None, sparse.csr_array(self.sums)]]
            )
            solution = optimize.linprog(
                cost, rows, np.append(self.limits, np.zeros(len(self.sums))), bounds=box
            ).x
            if solution is None:
                break
            outer, planes = centre.copy(), len(self.part)
            outer[space.free] += solution[: len(space.free)] * space.width
            edge = self._edge(outer := space.retract(outer[None])[0])
            best = max(best, edge, key=lambda state: direction @ self._move(state))
            if direction @ self._move(best) >= (1 - _CLOSE) * direction @ self._move(outer):
                break
            for state in (edge, outer):
                self._add_planes(state + 10 * _STEP * (centre - state))
            if len(self.part) == planes:
                break
        return best

    def _edge(self, outer: Array) -> Array:
        """The last feasible state on the way from the centre."""

        def at(share: Array) -> Array:
            return self.centre + share[:, None] * (outer - self.centre)

        share = bisect(lambda share: self.space.feasible(at(share)), np.ones(1), np.zeros(1), 34)[1]
        return at(share * (1 - _CLOSE / 2))[0]  # so that rounding cannot put it outside again
