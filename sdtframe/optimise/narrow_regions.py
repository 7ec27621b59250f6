"""Finds the small regions of states that the nodes of an integral have missed.

Risk is smooth in the parameters of the sample and of the loss, so a narrow feature must first show in some function of
the state that is no polynomial: a comparison, a cap, a bump. The states are cut into cells about as wide as the nodes
are apart. Each such function is enclosed on each cell, and set against its values at the nodes there and next door.
Where it may go far beyond those, the cell is cut until that is ruled out, or a state shows it.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from sdtframe.graph import arithmetic, vectors
from sdtframe.graph.frame import Frame, widen
from sdtframe.graph.node import Node, coordinates_of, walk
from sdtframe.graph.parts import Parts
from sdtframe.numerics.arrays import Array, product
from sdtframe.numerics.enclosure import NoEnclosure, Variables
from sdtframe.numerics.enclosure.piecewise import certain
from sdtframe.risk.function import state_values
from sdtframe.states.priors import PriorMap
from sdtframe.states.space import Space

_OVERSHOOT = 0.5  # share of its range at the nodes by which a smooth peak or a kink may rise between them
_FAINT = 1e-9  # share of its largest size below which a change is none
_THINNEST = 1e-12  # share of the states' volume that is left unexamined
_MOST_BOXES, _MOST_ROUNDS, _MOST_NUMBERS = 2048, 24, 256
_INSIDE = 0.4142  # where a box is tried: no round number, at which an equality may hold


@dataclass
class Missed:
    # By coordinate, of the regions that a state has shown.
    edges: dict[int, Array] = field(default_factory=dict)
    possible: bool = False  # some region has been shown, or has not been ruled out
    # States in those regions, and the share of the volume that each stands for.
    points: Array = field(default_factory=lambda: np.zeros(0))
    volumes: Array = field(default_factory=lambda: np.zeros(0))


def missed(prior: PriorMap, roots: list[Node], nodes: Array, cells: int) -> Missed:
    """`roots` are all that the state acts through, and `cells` the number along each axis."""
    features = _features(prior.space, roots)
    read = set(coordinates_of(features))
    for node in [*prior.space.problem.constraints] * len(prior.space.problem.constraints):
        read |= node.coordinates if node.coordinates & read else frozenset()
    columns = sorted(read)
    if any(
        unknown.columns.start <= k < unknown.columns.stop for unknown in prior.space.regions for k in read
    ):
        return Missed()
    counts = [len(prior.space.values.get(k, range(cells if k in prior.space.free else 1))) for k in columns]
    if not (features and len(nodes)) or math.prod(counts) > _MOST_BOXES:
        return Missed()
    return _Audit(prior, features, dict(zip(columns, counts, strict=True)), nodes).run()


def _is_polynomial(node: Node) -> bool:
    function = arithmetic.function_of(node)
    if function is arithmetic.multiply_factors:
        return all(k > 0 or arg.is_constant for arg, k in zip(node.args, node.detail[1], strict=True))
    if function is arithmetic.power:
        return node.args[1].is_constant and bool(np.isin(node.args[1].detail.value, range(5)).all())
    moves = node.variable or node.kind == "column" or vectors.is_list(node) or vectors.is_selection(node)
    return bool(moves or function is arithmetic.add_terms or arithmetic.is_matrix_product(node))


def _features(space: Space, roots: list[Node]) -> list[Node]:
    """The functions of the state alone that are no polynomials, and read an interval."""
    own = {
        k
        for unknown in space.unknowns
        if unknown.region is None
        for k in range(len(space.lower))[unknown.columns]
    }
    rough: dict[Node, None] = {}
    for node in walk(roots, through_variables=True):
        of_state = node.roles == {"state"} and not node.draws and node.coordinates <= own
        moves = of_state and not node.coordinates.isdisjoint(space.free.tolist())
        if moves and (not _is_polynomial(node) or any(arg in rough for arg in node.args)):
            rough[node] = None
    return [
        node for node in rough if node.kind == "number" and node.rows is None and node.size <= _MOST_NUMBERS
    ]


class _Audit:
    """Arrays run box × element of the features. A box's owner is its first cell."""

    def __init__(self, prior: PriorMap, features: list[Node], counts: dict[int, int], nodes: Array) -> None:
        self.prior, self.space, self.features, self.nodes = prior, prior.space, features, nodes
        self.counts, self.free = counts, [k for k in counts if k in prior.space.free]
        self.constraints = [n for n in self.space.problem.constraints if n.coordinates <= counts.keys()]
        self.variables = Variables(len(self.free), 1)

    def _values(self, points: Array) -> Array:
        return np.hstack([state_values(node, points) for node in self.features])

    def _cells(self) -> tuple[Parts, Array, Array]:
        """With the least and the most that the nodes in and around each have shown."""
        from scipy.ndimage import maximum_filter

        space, columns, shape = self.space, list(self.counts), tuple(self.counts.values())
        edges = [np.linspace(space.lower[k], space.upper[k], count + 1) for k, count in self.counts.items()]
        starts = [np.sort(space.values.get(k, own[:-1])) for k, own in zip(columns, edges, strict=True)]
        low, high = (np.tile(self.nodes[len(self.nodes) // 2], (math.prod(shape), 1)) for _ in range(2))
        low[:, columns] = product(starts)
        high[:, columns] = product(
            [b[1:] if k in self.free else a for k, a, b in zip(columns, starts, edges, strict=True)]
        )
        places = [
            np.maximum(own.searchsorted(self.nodes[:, k], "right") - 1, 0)
            for k, own in zip(columns, starts, strict=True)
        ]
        cell = np.ravel_multi_index(places, shape)
        # Where the prior has put no node, a few states stand in for them.
        empty = np.setdiff1d(np.arange(len(low)), cell)
        points = np.vstack([self.nodes, low[empty], high[empty]])
        values = self._values(points)
        most = np.full((len(low), 2 * values.shape[1]), -np.inf)
        np.fmax.at(most, np.concatenate([cell, empty, empty]), np.hstack([-values, values]))
        around = [3 if k in self.free else 1 for k in columns]
        depth, most = np.split(
            maximum_filter(most.reshape(*shape, -1), [*around, 1]).reshape(most.shape), 2, 1
        )
        return Parts.of(low, high, np.arange(len(low))), -depth, most

    def _enclosed(self, parts: Parts) -> tuple[Any, Array, Array]:
        """The features, and the boxes in which the constraints all hold, and in which one fails."""
        frame = Frame(parts.boxes(self.variables, self.free))

        def flat(node: Node) -> Any:
            try:
                value = self.variables.enclose(frame[node])
            except NoEnclosure:
                value = self.variables.between(-np.inf, np.inf)
            return widen(value, (len(parts), 1, *node.shape)).reshape(len(parts), -1)

        holds, fails = np.ones(len(parts), bool), np.zeros(len(parts), bool)
        for yes, no in map(certain, map(flat, self.constraints)):
            holds, fails = holds & yes.all(1), fails | no.any(1)
        return np.concatenate(list(map(flat, self.features)), 1), holds, fails

    def run(self) -> Missed:
        (parts, least, most), free = self._cells(), self.free
        size, shown = np.zeros(least.shape[1]), np.zeros(len(parts), bool)
        done, states, volumes = parts[:0], [parts.low[:0]], [np.zeros(0)]
        for rounds in range(_MOST_ROUNDS):
            values, holds, fails = self._enclosed(parts)
            finite = np.isfinite(values.magnitude)  # a pole is for `divergence` to judge
            size = size if rounds else np.where(finite, values.magnitude, 0).max(0)
            room = (_OVERSHOOT * (most - least) + _FAINT * size)[parts.owner]
            low, high = least[parts.owner] - room, most[parts.owner] + room
            beyond = finite & ((values.low < low) | (values.high > high)) & (room >= 0)
            kept = beyond.any(1) & ~fails
            if not (rounds or kept.any()):
                return Missed()
            points = parts.low + _INSIDE * (parts.high - parts.low)
            weighs = kept & self.space.satisfied(points, self.constraints)
            if weighs.any():
                weighs[weighs] = ~(self.prior.density(points[weighs]) <= 0)
            own = self._values(points)
            shows = weighs & (beyond & ((own < low) | (own > high))).any(1)
            shown[parts.owner[shows]] = True
            volume = ((parts.high - parts.low)[:, free] / (self.space.upper - self.space.lower)[free]).prod(1)
            wholly = (beyond & ((values.high < low) | (values.low > high))).any(1)
            open_ = kept & ~wholly & (volume > _THINNEST)
            doubted = bool((open_ & holds & weighs).any())
            open_ &= 4 * open_.sum() <= _MOST_BOXES and rounds < _MOST_ROUNDS - 1
            done += parts[kept & ~open_]
            states.append(points[shows & ~open_])
            volumes.append(volume[shows & ~open_])
            if not open_.any():
                break
            blame = (np.minimum(values.model.spread[:-1], 1e150) * beyond / (size + 1e-150)).sum(-1)
            parts = parts[open_].cut(free, blame[:, open_], 2)
        done = done[shown[done.owner]]
        edges = {k: _ends(done.low[:, k], done.high[:, k]) for k in free if len(done)}
        return Missed(edges, doubted or bool(edges), np.vstack(states), np.concatenate(volumes))


def _ends(low: Array, high: Array) -> Array:
    """Of the runs that some intervals cover."""
    order = np.argsort(low)
    low, high = low[order], np.maximum.accumulate(high[order])
    gaps = low[1:] > high[:-1]
    return np.concatenate([low[np.append(True, gaps)], high[np.append(gaps, True)]])
