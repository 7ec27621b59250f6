"""A stage that reads the carried number and its noise in several straight combinations, as a record or a Huber step does.

Its comparisons cut the plane of the two into trapezoids. On each, whether the chain stops and all that is discrete
are fixed, and the next carried number is affine.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import numpy as np

from sdtframe.experiment.stages import pieces
from sdtframe.experiment.stages.fitting import UNDEFINED
from sdtframe.experiment.stages.increments import SEVERAL, Affine, Given, Reader
from sdtframe.experiment.stages.outcomes import Unlisted
from sdtframe.experiment.stages.panels import Mixture, Panels
from sdtframe.experiment.stages.pieces import Form
from sdtframe.experiment.stages.steering import Branch
from sdtframe.experiment.stages.trapezoids import NOISE, Line, OnTrapezoid, Plane, Trapezoid
from sdtframe.graph.frame import Frame, widen
from sdtframe.graph.frontier import Known, reached
from sdtframe.graph.node import Node
from sdtframe.numerics.arrays import Array, numeric

_MOST_CELLS = 200


class TwoNumbers:
    """`z` is what `carried` becomes, and `others` are all else that a stage gives. It raises Unlisted unless it suits."""

    SECONDS = 0.005  # at least, for one stage in one state

    def __init__(self, carried: Node, z: Node, others: Sequence[Node], known: Collection[Node]) -> None:
        self.carried, self.z, self.others, reader, roots = carried, z, others, Reader([carried]), [z, *others]
        drawn = reader.sources(roots) - {None}
        for noise in reached(roots, lambda _: False) if drawn and not carried.shape else ():
            given = dict.fromkeys(known, Form.FIXED) | dict.fromkeys([carried, noise], Form.AFFINE)
            if noise.kind != "number" or noise.core or reader.sources([noise]) != drawn:
                continue
            found = pieces.forms(roots, given)
            turning = pieces.turning(found, given)
            straight = found[z] < Form.OTHER and all(found[own] <= Form.STEPS for own in others)
            straight &= all(pieces.is_straight(own, found) for own in turning)
            if straight and all(map(Known(given).__contains__, roots)):
                self.noise, self.turning, self.law = noise, turning, Affine(noise, reader)
                return
        raise Unlisted(SEVERAL)

    def _noise(self, given: Given) -> Panels:
        return given.once("noise", self.noise, lambda: self.law.panels(given).continuous(given.cutoff))

    def condition(self, given: Given) -> float:
        """About the size of the two numbers, in standard deviations."""
        b, offset = self._noise(given), np.nan_to_num(given.lines[self.carried][0], posinf=0, neginf=0)
        return given.before.condition + b.condition + b.condition_at(offset)

    def parts(self, given: Given, chance: Array) -> Iterator[tuple[Branch, Any]]:
        """For each trapezoid, the discrete values and the next z: an atom as Panels, and all else as a Mixture."""
        (offset, slope), a = given.lines[self.carried], given.before
        if not np.all(offset == np.max(offset)):
            raise Unlisted("what its stages compare moves with the state")
        if a.is_atom:  # the stage does not read z, so any distribution with that mass will do
            a = Panels(a.low, a.low + 1, a.series, (a.low, a.low + np.inf))
        b = self._noise(given)

        def frame(points: Array) -> Frame:
            z, x = points.reshape(2, -1, 1, 1)
            return Frame(bound=given.bound | {self.carried: np.max(offset) + slope * z, self.noise: x})

        box = Trapezoid(a.low.min(), a.high.max(), Line(b.low.min(), 0), Line(b.high.max(), 0))
        cells, units = [box], [pieces.unit_for(own.size) for own in (a, b)]
        for node in self.turning:
            points = _inner_points(cells, units)
            planes = _planes(points, pieces.margins_at(frame(points), node, points[0].size))
            cut = (functools.reduce(_cut_all, own, [cell]) for cell, own in zip(cells, planes, strict=True))
            if len(cells := [*itertools.chain(*cut)]) > _MOST_CELLS:
                raise Unlisted("its stages compare what they carry and draw in too many ways")
        there = frame(points := _inner_points(cells, units))
        z, *others = (
            widen(numeric(there[own]), (points[0].size, 1, 1, *own.shape)) for own in (self.z, *self.others)
        )
        if not np.isfinite(z).all():
            raise Unlisted(UNDEFINED)
        for k, (cell, (value,)) in enumerate(zip(cells, _planes(points, z), strict=True)):
            law = OnTrapezoid(a, b, cell, value)
            if law.total.any():
                bound = {node: own[k, 0, 0] for node, own in zip(self.others, others, strict=True)}
                weight = chance + 0 * law.total
                atom = Panels.atom(value.c + 0 * weight, law.total * weight)
                yield given.bound | bound, Mixture([(law, weight)]) if value.p or value.q else atom


def _thirds(low: Array, high: Array, unit: float) -> Array:
    """Two points within each range, as near 0 as may be: far ones would lose the offset of a plane."""
    nearest = np.clip(0, low, high)
    low, high = np.clip(nearest + np.multiply.outer([-3, 3], unit + np.abs(nearest)), low, high)
    return low + np.multiply.outer([1 / 3, 2 / 3], high - low)


def _inner_points(cells: Sequence[Trapezoid], units: Sequence[float]) -> Array:
    """(z, x) × 3 × cell. The first two points have the same z."""
    first, last, lower, upper = map(np.array, zip(*cells, strict=True))
    z = _thirds(first, last, units[0])
    x = _thirds(lower[:, 0] + lower[:, 1] * z, upper[:, 0] + upper[:, 1] * z, units[1])
    return np.array([z[[0, 0, 1]], x[[0, 1, 0], [0, 0, 1]]])


def _planes(points: Array, values: Array) -> list[list[Plane]]:
    """By cell, the plane through each column of `values` at its three points."""
    (z, x), values = points[..., None], values.reshape(*points.shape[1:], -1)

    def cleaned(rise: Array) -> Array:
        return np.where(np.abs(rise) > NOISE * np.abs(values).max(0), rise, 0)

    q = cleaned(values[1] - values[0]) / (x[1] - x[0])
    p = cleaned(values[2] - values[0] - q * (x[2] - x[0])) / (z[2] - z[0])
    return [[Plane(*own) for own in cell] for cell in np.stack([values[0] - p * z[0] - q * x[0], p, q], -1)]


def _cut_all(cells: Sequence[Trapezoid], margin: Plane) -> list[Trapezoid]:
    return [part for cell in cells for part in _cut(cell, margin) if _has_area(part)]


def _cut(cell: Trapezoid, margin: Plane) -> Iterator[Trapezoid]:
    """Into parts on which the margin keeps its sign."""
    edges = [margin.along(line) for line in (cell.lower, cell.upper)]
    zeros = {zero for edge in edges if cell.first < (zero := -edge.offset / edge.slope) < cell.last}
    for first, last in itertools.pairwise([cell.first, *sorted(zeros), cell.last]):
        lines = [cell.lower, cell.upper]
        if np.prod([np.sign(edge.at((first + last) / 2)) for edge in edges]) < 0:
            lines.insert(1, Line(-margin.c / margin.q, -margin.p / margin.q))
        yield from (Trapezoid(first, last, *pair) for pair in itertools.pairwise(lines))


def _has_area(cell: Trapezoid) -> bool:
    ends = np.array([cell.first, cell.last])
    heights = cell.upper.at(ends) - cell.lower.at(ends)
    sizes = sum(abs(line.offset) + np.abs(line.slope * ends) for line in (cell.lower, cell.upper))
    return bool(cell.last - cell.first > NOISE * np.abs(ends).max() and (heights > NOISE * sizes).any())
