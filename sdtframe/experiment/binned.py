"""Samples that hold continuous numbers, each cut into bins.

A bin's probability is a difference of the distribution function. So the binned sample is a finite
experiment, and the risk of a rule that is constant on each bin is an exact sum over it.
"""

from __future__ import annotations

import dataclasses
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from sdtframe.experiment.finite import Cells, Factor, Lattice
from sdtframe.experiment.joint import Laws, cell_frame, touched_tiles
from sdtframe.graph import curvature, enumeration, reductions, variables, vectors
from sdtframe.graph.distributions import kind_of
from sdtframe.graph.enclosures import enclosed_distribution
from sdtframe.graph.frame import NO_STATE, Frame, widen
from sdtframe.graph.node import Node, leaves_of
from sdtframe.graph.variables import checked_distribution
from sdtframe.numerics.arrays import Array, chunks, distinct_rows
from sdtframe.numerics.enclosure import NoEnclosure
from sdtframe.plugin.operation import rules_of

MOST_LINES = 2
_TILE_CELLS = 2048
_TILE_BINS = 512, 1024  # along one continuous number, and along each of two
# A tile is dropped in a state where it lies beyond exp(−32), or 8 normal scores.
_CUTOFF, _FARTHEST = (
    32.0,
    8.0,
)


@dataclass(frozen=True)
class ContinuousNumber:
    """One continuous number that is seen: an element of `variable`, which is `draw` shifted and scaled."""

    variable: Node
    draw: Node
    element: int

    @property
    def argument(self) -> Node:
        """As a predictor is handed it."""
        variable = self.variable
        if variable.shape:
            variable = vectors.take(variable, np.asarray(self.element), 0, variable.span)
        return variable if variable.rows is None else reductions.column(variable, True, variable.span)

    @property
    def name(self) -> str:
        return self.variable.detail.name + f"[{self.element}]" * bool(self.variable.shape)

    @property
    def independent(self) -> bool:
        """Of the discrete draws."""
        return len(self.variable.draws) == 1

    @cached_property
    def marginal(self) -> ContinuousNumber:
        """With the same distribution, and reading no more of the state than this element does, where that is plain."""
        law, detail, span = self.draw.args[0], self.variable.detail, self.draw.span
        if not self.is_draw or not law.shape or law.rows or kind_of(law).ranks or law.present is not None:
            return self
        if any(arg.kind != "number" or arg.shape not in ((), law.shape) for arg in law.args):
            return self
        args = tuple(vectors.elements(a, law.size, "")[self.element] if a.shape else a for a in law.args)
        draw = variables.draw(self.draw.detail, dataclasses.replace(law, args=args, shape=()), (), span)
        return ContinuousNumber(
            variables.variable(self.name, detail.role, detail.block, draw, span, ()), draw, 0
        )

    @property
    def is_draw(self) -> bool:
        return self.variable.args[0] == self.draw

    @property
    def jumps(self) -> Array:
        """Where its density is known to jump, in every state."""
        return np.zeros(0)

    def density(self, frame: Frame, x: Any) -> Any:
        """Of the draw, for an enclosure."""
        if rules_of(self.draw.args[0].op).enclosure is None:
            raise NoEnclosure("its distribution has no enclosure")
        return enclosed_distribution(frame, self.draw.args[0]).density(x)

    def rough_cdf(self, frame: Frame, x: Array) -> Array:
        """Of the draw. It only tells where finer bins would pay."""
        return np.asarray(frame[self.draw.args[0]].cdf(x))

    def shift_and_scale(self, frame: Frame) -> tuple[Array, Array]:
        if self.is_draw:
            return np.zeros(()), np.ones(())
        ends = (frame.child({self.draw: np.full((1,) * self.draw.core, x)}) for x in (0.0, 1.0))
        shift, at_one = (1.0 * own[self.variable] for own in ends)
        if isinstance(frame.points, np.ndarray) and (at_one == shift).any():
            raise self.variable.span.error(f"in some states '{self.name}' does not vary with its draw")
        return shift, at_one - shift

    def _leading(self, values: Array, axes: int) -> Array:
        return values.reshape(-1, *(1,) * (axes + 2 + self.draw.core))

    def own(self, values: Array, frame: Frame) -> Array:
        """The element, as value × samples… × state."""
        values = widen(values, (len(frame.points), 1, *self.draw.full_shape))
        return values.reshape(*values.shape[: -1 - self.draw.core], -1)[..., self.element]

    def quantiles(self, frame: Frame, axes: int, scores: Array) -> Array:
        """score × samples… × state, at normal scores, in a frame with `axes` sample axes."""
        shift, scale = self.shift_and_scale(frame)
        drawn = checked_distribution(frame, self.draw).from_score(self._leading(scores, axes))
        return np.sort(self.own(shift + scale * drawn, frame), axis=0)

    def probabilities(self, frame: Frame, axes: int, edges: Array) -> Array:
        """bin × samples… × state. An infinite edge takes in the tail."""
        shift, scale = self.shift_and_scale(frame)
        x = (self._leading(edges, axes) - shift) / scale
        below = checked_distribution(frame, self.draw).cdf(np.where(np.isinf(x), 0, x))
        return np.abs(np.diff(self.own(np.where(np.isinf(x), x > 0, below), frame), axis=0))

    def bindings(self, frame: Frame, elements: Sequence[Array]) -> dict[Node, Array]:
        """The variable and its draw, from the values of all the elements."""
        shift, scale = self.shift_and_scale(frame)
        x = np.stack(np.broadcast_arrays(*elements), -1)
        x = x.reshape(x.shape[:-1] + self.draw.full_shape)
        return {self.variable: x, self.draw: (x - shift) / scale}


def lines_of(variable: Node) -> list[ContinuousNumber] | str:
    """One for each element of a continuous variable, or what it lacks."""
    draw, *others = (draw for draw in variable.draws if not enumeration.is_discrete(draw))
    name = variable.detail.name
    if others:
        return f"'{name}' depends on more than one continuous draw"
    if variable.present is not None or len(variable.shape) > 1 or variable.rows and variable.rows.count != 1:
        return f"'{name}' must be a number or a vector that is drawn once, and never missing"
    if curvature.degree(variable, [draw]) != 1 or not curvature.is_elementwise(variable, draw):
        return f"'{name}' must be a continuous draw, or one that is shifted and scaled"
    if not (kind_of(draw).offers("cdf") and kind_of(draw).integrable()):
        return f"the distribution of '{name}' gives no cdf and quantile"
    return [ContinuousNumber(variable, draw, element) for element in range(variable.size)]


def discrete_beside(lines: Sequence[ContinuousNumber], read: Sequence[Node]) -> list[Node]:
    """The discrete variables that `read` are, or that those on the lines are made from."""
    continuous = {line.draw for line in lines}
    found = [variable for variable in read if not continuous & variable.draws]
    for variable in (variable for variable in read if continuous & variable.draws):
        found += discrete_beside(lines, leaves_of(variable.args, "visible", "hidden"))
    return list(dict.fromkeys(found))


@dataclass(frozen=True, eq=False)
class SampleRegion:
    """Some samples: a run of bins of each line, then some cells of each factor. The last varies fastest."""

    bins: tuple[slice, ...]
    cells: tuple[Cells, ...]

    @property
    def sizes(self) -> tuple[int, ...]:
        return (*(run.stop - run.start for run in self.bins), *map(len, self.cells))


def sample_frame(
    factors: Sequence[Factor],
    lines: Sequence[ContinuousNumber],
    edges: Sequence[Array],
    region: SampleRegion,
    points: Array,
) -> Frame:
    """A sample axis for each line, at the centres of its bins, and then one for each factor."""
    frame, axes = cell_frame(factors, region.cells, points), len(region.sizes)
    centres = [
        ((own[run] + own[run.start + 1 : run.stop + 1]) / 2).reshape(-1, *(1,) * (axes - axis + 1))
        for axis, (own, run) in enumerate(zip(edges, region.bins, strict=True))
    ]
    for first in (line for line in lines if not line.element):
        elements = [x for x, line in zip(centres, lines, strict=True) if line.draw == first.draw]
        frame = frame.child(first.bindings(frame, elements))
    return frame


@dataclass
class Likelihood:
    """The probabilities of one region's samples, in the states `rows` to which it matters."""

    region: int
    rows: Array
    cells: Sequence[Cells]
    laws: Laws


class Tiling:
    """Every sample of some lines and factors, in regions. The first and last bins of `edges` reach to infinity.

    With `whole`, the factors are not cut up.
    """

    def __init__(
        self,
        factors: Sequence[Factor],
        lines: Sequence[ContinuousNumber],
        edges: Sequence[Array],
        whole: bool = False,
    ) -> None:
        self.factors, self.lines, self.edges = factors, lines, edges
        self.marginals = [line.marginal for line in lines]
        self.lattices, room = [], math.log(_TILE_CELLS)
        for factor in factors:
            share = factor.log_cells / max(room, sum(f.log_cells for f in factors))
            # Only with few kinds of row does a state keep to a few regions.
            most = max(16, int(math.exp(share * room) + 1)) if len(factor.atoms) <= 4 else 2**14
            self.lattices.append(Lattice(factor, most))
        self._cut = not whole and not lines
        cells = [
            [own.cells(k) for k in range(len(own.boxes))] if self._cut else [own.every()]
            for own in self.lattices
        ]
        self._runs = [chunks(len(own) - 1, _TILE_BINS[len(lines) - 1]) for own in edges]
        self.regions = [
            SampleRegion(bins, own)
            for bins in itertools.product(*self._runs)
            for own in itertools.product(*cells)
        ]

    def frame(self, region: SampleRegion, points: Array = NO_STATE) -> Frame:
        return sample_frame(self.factors, self.lines, self.edges, region, points)

    def quantiles(self, line: ContinuousNumber, points: Array, scores: Array) -> Array:
        """score × case, where a case is a state with values of the discrete draws that the line depends on."""
        line = line.marginal
        points = points[distinct_rows(points[:, sorted(line.variable.coordinates)])[0]]
        frame = cell_frame(self.factors, self.regions[0].cells, points)
        return line.quantiles(frame, len(self.factors), scores).reshape(len(scores), -1)

    def likelihoods(self, points: Array) -> Iterator[Likelihood]:
        """For each region that matters in some state."""
        laws = Laws.of(self.factors, points)
        if self._cut:
            counts = [len(lattice.boxes) for lattice in self.lattices]
            for tile, rows in touched_tiles(self.lattices, laws, _CUTOFF):
                index = int(np.ravel_multi_index(tile, counts)) if tile else 0
                if len(rows):
                    yield Likelihood(index, rows, self.regions[index].cells, laws[rows])
            return
        touching = [self.reached(axis, points, runs) for axis, runs in enumerate(self._runs)]
        for index, own in enumerate(itertools.product(*touching)):
            if len(rows := np.flatnonzero(np.all([np.ones(len(points), bool), *own], 0))):
                yield self.likelihood(index, rows, laws[rows])

    def reached(self, axis: int, points: Array, runs: Sequence[slice]) -> Array:
        """run × state: whether those bins of a line matter there."""
        if len(runs) == 1:
            return np.ones((1, len(points)), bool)
        frame = cell_frame(self.factors, self.regions[0].cells, points)
        ends = self.marginals[axis].quantiles(frame, len(self.factors), np.array([-_FARTHEST, _FARTHEST]))
        first, last = np.searchsorted(self.edges[axis][1:-1], ends.reshape(2, -1, len(points)))
        first, last = first.min(0), last.max(0)
        return np.array([(first < run.stop) & (last >= run.start) for run in runs])

    def chances(self, axis: int, points: Array, run: slice) -> Array:
        """bin × discrete samples… × state."""
        ends = self.edges[axis][run.start : run.stop + 1].copy()
        ends[0] = ends[0] if run.start else -np.inf
        ends[-1] = ends[-1] if run.stop + 1 < len(self.edges[axis]) else np.inf
        frame = cell_frame(self.factors, self.regions[0].cells, points)
        return self.marginals[axis].probabilities(frame, len(self.factors), ends)

    def likelihood(self, index: int, rows: Array, laws: Laws) -> Likelihood:
        """`laws` are those of the factors in the states `rows`."""
        region, tables, kinds = self.regions[index], [], []
        for axis, (line, run) in enumerate(zip(self.marginals, region.bins, strict=True)):
            first, kind = distinct_rows(laws.points[:, sorted(line.variable.coordinates)])
            tables.append(self.chances(axis, laws.points[first], run))
            kinds.append(kind)
        if all(line.independent for line in self.lines):
            tables = [np.ascontiguousarray(table.reshape(len(table), -1).T) for table in tables]
            cells = [*(Cells(np.arange(table.shape[1])) for table in tables), *region.cells]
            return Likelihood(
                index, rows, cells, Laws(laws.points, tables + laws.probabilities, kinds + laws.kinds)
            )
        joint = laws.joint(region.cells).T.reshape(*map(len, region.cells), len(rows))
        for later, (table, kind) in enumerate(zip(tables[::-1], kinds[::-1], strict=True)):
            joint = table[..., kind].reshape(len(table), *(1,) * later, *table.shape[1:-1], -1) * joint
        joint = joint.reshape(-1, len(rows)).T
        whole = Laws(laws.points, [joint], [np.arange(len(rows))])
        return Likelihood(index, rows, [Cells(np.arange(joint.shape[1]))], whole)
