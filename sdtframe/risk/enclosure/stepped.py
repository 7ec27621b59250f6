"""Where the rule is a step function of continuous numbers: a finite sum of distribution functions, each enclosed.

For a feature f of the answer, summing by parts gives E f = f(last) − Σ jump × cdf(edge). The error of
that is the error of one cdf times the total of the jumps, however many there are. Where the state only
shifts the draws, and not far, a polynomial stands in for the whole sum.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from sdtframe.experiment.binned import SampleRegion
from sdtframe.experiment.enclosed import atom_chances, cell_chances
from sdtframe.experiment.interpolant import Interpolant
from sdtframe.experiment.joint import cell_frame
from sdtframe.experiment.locations import location
from sdtframe.graph.boxes import Boxes
from sdtframe.graph.enclosures import enclosed_distribution
from sdtframe.graph.frame import Frame, widen
from sdtframe.numerics.arrays import Array
from sdtframe.numerics.enclosure import Enclosure, NoEnclosure, ranges, within
from sdtframe.risk.enclosure.base import EnclosedRisk, each_share, largest_parts
from sdtframe.risk.steps import StepsEngine

_FARTHEST = 9.0  # normal scores: the bins beyond are taken together,
_BEYOND = 2.3e-19  # and this is the most that their probability can be
_NUMBERS_AT_ONCE = 2**18
_NEGLIGIBLE = 1e-12  # of a feature's largest value: a Chebyshev coefficient that joins the error
_TYPICAL_BINS = 1500  # that matter in one box, for a first guess at the work


class SteppedRisk(EnclosedRisk):
    def __init__(self, engine: StepsEngine, whole: Boxes) -> None:
        super().__init__(engine.integrand)
        tiling, integrand = engine.tiling, engine.integrand
        self.tiling, self.lines, self.cells = tiling, tiling.marginals, tiling.regions[0].cells
        # The axes of the discrete samples, if the line's distribution depends on them.
        self.given = () if all(line.independent for line in self.lines) else tuple(map(len, self.cells))
        if self.given and len(self.lines) > 1:
            raise NoEnclosure("two continuous numbers depend on other draws")
        self.by_features = integrand.separable and not self.given
        self.whole = SampleRegion(tuple(slice(0, len(own) - 1) for own in tiling.edges), self.cells)
        frame = self.task.enter(tiling.frame(self.whole, engine.reference))
        continuous = {line.draw for line in tiling.lines}
        parts = list(largest_parts([integrand.answer], lambda node: "state" not in node.roles))
        if any(node.variable and node.draws & continuous for node in parts):
            raise NoEnclosure("a step function that reads the state has no enclosure")
        self.values = {node: frame[node] for node in parts if node.draws & continuous}
        self.interpolant: Any = None
        if self.by_features:
            self.centre, self.table = engine.tabulated(frame, self.whole)
            found = [
                location(line, edges, whole) for line, edges in zip(self.lines, tiling.edges, strict=True)
            ]
            self.locations = [] if tiling.factors or None in found else [own for own in found if own]
            self.interpolant = self.locations and Interpolant(self.table[None], self.locations, _NEGLIGIBLE)

    def work_per_box(self, terms: int) -> float:
        if self.interpolant:
            return terms * (self.steps + len(self.table) * len(self.lines) ** 2) + self.interpolant.work
        sizes = [min(size, _TYPICAL_BINS) for size in self.whole.sizes]
        cells = math.prod(sizes) * (1 / 100 if self.by_features else self.steps)
        return terms * (self.steps + 4 * sum(sizes) + cells)

    def _standard(self, boxes: Any, axis: int) -> tuple[Any, Any, Any]:
        """The line's distribution, shift and scale."""
        line, frame = self.lines[axis], cell_frame(self.tiling.factors, self.cells, boxes)
        shift, scale = line.shift_and_scale(frame)
        low, high = ranges(scale)
        if not ((low >= 0).all() or (high <= 0).all()):
            raise NoEnclosure("the scale of a continuous number may change its sign")
        return enclosed_distribution(frame, line.draw.args[0]), shift, scale

    def _element(self, value: Any, boxes: Boxes, axis: int) -> Enclosure:
        """value × given… × box."""
        line = self.lines[axis]
        value = boxes.variables.enclose(value)
        value = value.spanning((len(value), *self.given, len(boxes), 1, *line.draw.full_shape))
        return value.reshape(len(value), *self.given, len(boxes), -1)[..., line.element]

    def _leading(self, values: Array, axis: int) -> Array:
        return values.reshape(-1, *(1,) * (len(self.given) + 2 + self.lines[axis].draw.core))

    def _windows(self, boxes: Boxes) -> Array:
        """line × 2 × box: the first bin that matters, and one past the last."""
        windows = []
        for axis, edges in enumerate(self.tiling.edges):
            law, shift, scale = self._standard(boxes, axis)
            scores = self._leading(np.array([-_FARTHEST, _FARTHEST]), axis)
            ends = self._element(shift + scale * law.from_score(scores), boxes, axis)
            cuts, ends = edges[1:-1], ends.reshape(-1, len(boxes))
            windows.append(
                [np.searchsorted(cuts, ends.low.min(0)), np.searchsorted(cuts, ends.high.max(0), "right") + 1]
            )
        return np.array(windows)

    def _below(self, boxes: Boxes, axis: int, run: slice) -> Enclosure:
        """edge × box: the distribution function at the edges within a run of bins."""
        law, shift, scale = self._standard(boxes, axis)
        x = self._leading(self.tiling.edges[axis][run.start + 1 : run.stop], axis)
        below = law.cdf(x if self.lines[axis].is_draw else (x - shift) / scale)
        return self._element(below if (ranges(scale)[0] >= 0).all() else 1 - below, boxes, axis)

    def _chances(self, boxes: Boxes, axis: int, run: slice) -> Enclosure:
        """bin × box. The first and last take in what lies beyond them."""
        zero, one = (
            boxes.variables.enclose(np.full((1, *self.given, len(boxes)), end)) for end in (0.0, 1.0)
        )
        if run.stop - run.start == 1:
            return one
        below: Any = np.concatenate([zero, self._below(boxes, axis, run), one])
        return within(below[1:] - below[:-1], 0, 1)

    def _discrete(self, boxes: Boxes) -> list[Enclosure]:
        pairs = zip(self.tiling.factors, self.cells, strict=True)
        return [cell_chances(own, atom_chances(f, boxes), np.arange(len(own))[:, None]) for f, own in pairs]

    def __call__(self, boxes: Boxes, measure: str, accuracy: Array) -> Enclosure:
        frame = self.entered(Frame(boxes), measure)
        if self.interpolant:
            expected: Any = self.interpolant(
                [own.of(boxes) for own in self.locations], np.zeros(len(boxes), int)
            )
            return self.from_features(frame, expected, self.centre, measure)
        groups = list(_grouped(self._windows(boxes), _NUMBERS_AT_ONCE / boxes.variables.terms))
        back = np.argsort(np.concatenate([rows for rows, _ in groups]))
        if not self.by_features:
            sums: Any = [self._summed(boxes.part(rows), runs, measure) for rows, runs in groups]
            total: Any = np.concatenate(sums)
            return total[back] + self._beyond(boxes, measure)
        parts: Any = [self._expected(boxes.part(rows), runs) for rows, runs in groups]
        expected = np.concatenate(parts)
        spread = len(self.lines) * _BEYOND * np.ptp(self.table.reshape(len(self.table), -1), axis=1)
        return self.from_features(
            frame, expected[back] + boxes.variables.between(-spread, spread), self.centre, measure
        )

    def _expected(self, boxes: Boxes, runs: tuple[slice, ...]) -> Enclosure:
        """box × feature."""
        table = self.table[(slice(None), *runs)]
        last, jumps = table[:, -1].reshape(-1, 1), np.moveaxis(np.diff(table, axis=1), 1, -1)
        total = boxes.variables.enclose(np.tile(last, len(boxes)))
        if jumps.size:
            jumps = jumps.reshape(len(last), -1)
            total = total - self._below(boxes, 0, runs[0]).summed(
                lambda own: jumps @ own, lambda own: np.abs(jumps) @ own
            )
        others = [
            *(self._chances(boxes, axis, run) for axis, run in enumerate(runs) if axis),
            *self._discrete(boxes),
        ]
        for chances in others[::-1]:
            total = (total.reshape(-1, len(chances), len(boxes)) * chances).sum(1)
        flat = table.reshape(len(table), -1)
        return within(total.swapaxes(0, 1), flat.min(1), flat.max(1))

    def _summed(self, boxes: Boxes, runs: tuple[slice, ...], measure: str) -> Enclosure:
        """Σ probability × loss."""
        region = SampleRegion(runs, self.cells)
        loss = self._loss(
            boxes,
            measure,
            lambda value, core: widen(value, (*self.whole.sizes, *value.shape[-2 - core :]))[runs],
        )
        total = loss.spanning((*region.sizes, len(boxes)))
        lines = [self._chances(boxes, *own) for own in enumerate(runs)]
        if self.given:
            total = (total * lines.pop()).sum(0)
        for chances in [*lines, *self._discrete(boxes)][::-1]:
            total = (total * chances).sum(-2)
        # A mean lies among what is averaged, which says more than the sum does over a wide box.
        every = tuple(range(loss.ndim - 1))
        return within(total, loss.low.min(every), loss.high.max(every))

    def _loss(self, boxes: Boxes, measure: str, pick: Callable[..., Any]) -> Enclosure:
        """`pick` gets each table over the bins, and the number of its axes after the member."""
        bound = {
            node: each_share(value, functools.partial(pick, core=node.core))
            for node, value in self.values.items()
        }
        frame = cell_frame(self.tiling.factors, self.cells, boxes)  # type: ignore[arg-type]
        return self.loss(self.entered(frame.child(bound), measure), measure)

    def _beyond(self, boxes: Boxes, measure: str) -> Enclosure:
        """What taking the far bins together can change: their probability, times the most that any loss is."""

        def hull(value: Array, core: int) -> Any:
            axes = tuple(range(max(0, value.ndim - core - 2)))
            return boxes.variables.between(1.0 * value.min(axes), 1.0 * value.max(axes))

        loss = self._loss(boxes, measure, hull)
        most = 2 * len(self.lines) * _BEYOND * loss.magnitude.reshape(-1, len(boxes)).max(0)
        return boxes.variables.between(-most, most, np.append(np.ones(boxes.variables.count), 0))


def _grouped(windows: Array, room: float) -> Iterator[tuple[Array, tuple[slice, ...]]]:
    """Boxes whose windows overlap, with the runs of bins that cover them all."""
    order = np.lexsort([windows[0, 0], np.log2(np.diff(windows[0], axis=0)[0]).round() // 2])
    while len(order):
        own = windows[..., order]
        first, stop = np.minimum.accumulate(own[:, 0], 1), np.maximum.accumulate(own[:, 1], 1)
        numbers = (stop - first).sum(0) * np.arange(1, len(order) + 1)
        needed = (own[:, 1] - own[:, 0]).sum(0).cumsum()
        count = max(1, int(((numbers <= room) & (numbers <= 2 * needed + room / 16)).cumprod().sum()))
        yield order[:count], tuple(map(slice, first[:, count - 1].tolist(), stop[:, count - 1].tolist()))
        order = order[count:]
