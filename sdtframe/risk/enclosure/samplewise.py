"""Where the loss on each finite sample moves with the state: Σ probability × loss, each enclosed."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from sdtframe.experiment.enclosed import at_most, atom_chances, cell_chances
from sdtframe.experiment.finite import Cells, count_reach
from sdtframe.experiment.joint import cell_frame
from sdtframe.graph.boxes import Boxes
from sdtframe.graph.frame import Frame
from sdtframe.graph.node import Node
from sdtframe.model.tasks import Integrand
from sdtframe.numerics.arrays import Array
from sdtframe.numerics.caching import cached_property
from sdtframe.numerics.enclosure import Enclosure, within
from sdtframe.risk.counts import cost
from sdtframe.risk.counts.engine import CountsEngine
from sdtframe.risk.enclosure.base import EnclosedRisk, each_share, largest_parts, with_unlisted
from sdtframe.risk.enclosure.tabulated import WORK_PER_SECOND

_NUMBERS_AT_ONCE = 2**18
_COVERING_WORK = 20  # for each sample and operation
_MOST_CELLS = 2**24
_LEVEL_STRETCH = 6  # counts; with fewer between its steps, a loss is summed count by count
_WINDOWED_ROWS = 80  # with fewer, a window would hold most counts anyway


class SamplewiseRisk(EnclosedRisk):
    """A long binomial is summed over a window; what lies outside adds at most its chance times the worst loss.

    With a `level`, it bounds that quantile of the loss in place of its mean.
    """

    def __init__(self, integrand: Integrand, engine: CountsEngine, level: float | None) -> None:
        super().__init__(integrand)
        self.engine, self.factors, self.level = engine, engine.factors, level
        roots = [integrand.answer, *self.task.inputs]
        self.of_sample = list(
            largest_parts(roots, lambda n: n.roles - {"new"} and n.roles <= {"visible", "hidden", "new"})
        )
        by_rows = any(node.rows for node in self.of_sample)
        self.windowed = [len(f.atoms) == 2 and f.rows > _WINDOWED_ROWS and not by_rows for f in self.factors]
        too_many = engine.log_cells > math.log(_MOST_CELLS)
        self.setup = (
            math.inf if too_many else cost.table_seconds(self.factors, integrand)[1] * WORK_PER_SECOND
        )
        if any(self.windowed) and not too_many:  # the first, wide boxes leave out no sample
            self.setup += _COVERING_WORK * (self.steps + 4) * math.exp(engine.log_cells)

    def work_per_box(self, terms: int) -> float:
        logs = (
            f.log_window if own else f.log_cells for f, own in zip(self.factors, self.windowed, strict=True)
        )
        return terms * (self.steps + 4) * math.exp(sum(logs)) * math.prod(self.integrand.feature_shape)

    @cached_property
    def _table(self) -> tuple[list[Cells], Frame, dict[Node, Any]]:
        """Every sample, in the order of its counts, and the values on them that no state moves."""
        cells = [lattice.every() for lattice in self.engine.lattices]
        cells = [
            Cells(c.counts[c.counts[:, 0].argsort()]) if own else c
            for c, own in zip(cells, self.windowed, strict=True)
        ]
        frame = self.task.enter(cell_frame(self.factors, cells))
        return cells, frame, {node: frame[node] for node in self.of_sample}

    def __call__(self, boxes: Boxes, measure: str, accuracy: Array) -> Enclosure:
        (cells, _, values), frame = self._table, self.entered(Frame(boxes), measure)
        chances = [atom_chances(factor, boxes) for factor in self.factors]
        first, count = (
            np.zeros((len(cells), len(boxes)), int),
            np.outer(list(map(len, cells)), np.ones(len(boxes), int)),
        )
        left_out = np.zeros(len(boxes))
        if any(self.windowed):
            worst = self.loss(
                frame.child({n: self._any(n, v, boxes) for n, v in values.items()}), measure
            ).magnitude
            cutoff = (
                np.log(np.maximum(100 * worst / accuracy, 100))
                if self.level is None
                else np.full(len(boxes), 40)
            )
            for k in np.flatnonzero(self.windowed):
                n, low, high = self.factors[k].rows, chances[k].low[:, 0], chances[k].high[:, 0]
                reach = np.nan_to_num(count_reach(n, np.clip(0.5, low, high), cutoff), nan=np.inf)
                first[k], last = np.clip([np.floor(n * low - reach), np.ceil(n * high + reach)], 0, n)
                count[k] = last - first[k] + 1
                left_out += np.where(count[k] <= n, 4 * np.exp(-cutoff) * worst, 0)
        size, parts = count.prod(0).astype(int), []
        order, start = np.argsort(size, kind="stable"), 0
        while start < len(order):  # windows of about one size go together
            room = _NUMBERS_AT_ONCE / boxes.variables.terms
            fits = size[order[start:]] * np.arange(1, len(order) - start + 1) <= room
            rows = order[start : start + max(1, int(fits.sum()))]
            windows = [
                np.minimum(first[k, rows], len(own) - width) + np.arange(width)[:, None]
                if self.windowed[k]
                else np.arange(len(own))[:, None]
                for k, (own, width) in enumerate(zip(cells, count[:, rows].max(1, initial=0), strict=True))
            ]
            part = boxes.part(rows)
            parts.append(self._summed(part, measure, windows, [own[rows] for own in chances]))
            boxes.variables.branches.learn(part.variables.branches, rows)
            start += len(rows)
        total: Any = np.concatenate(parts)[np.argsort(order)]
        if self.level is not None or not left_out.any():
            return total
        blame = np.append(np.ones(boxes.variables.count), 0)
        return total + boxes.variables.between(-left_out, left_out, blame)

    def _any(self, node: Node, value: Any, boxes: Boxes) -> Any:
        """A value of the sample, as what it can be on any."""

        def hull(own: Array) -> Any:
            axes = tuple(range(max(0, own.ndim - node.core - 2)))
            return boxes.variables.between(1.0 * np.fmin.reduce(own, axes), 1.0 * np.fmax.reduce(own, axes))

        return each_share(value, hull)

    def _summed(
        self, boxes: Boxes, measure: str, windows: list[Array], chances: list[Enclosure]
    ) -> Enclosure:
        cells, whole, values = self._table
        axes = len(cells)
        index = [own.reshape(len(own), *(1,) * (axes - k - 1), -1) for k, own in enumerate(windows)]

        def picked(value: Array, core: int) -> Array:
            value = value.reshape((1,) * (axes + 2 + core - value.ndim) + value.shape)
            return value[
                (*(own if size > 1 else 0 for own, size in zip(index, value.shape, strict=False)), 0)
            ]

        bound = {
            node: each_share(value, functools.partial(picked, core=node.core))
            for node, value in values.items()
        }
        counts = {block: picked(own, 1) for block, own in whole.counts.items()}
        frame = self.entered(Frame(boxes, bound, counts), measure)
        # Along one unknown a cut isolates a jump; with more, jumps are curves that no cut can follow.
        boxes.samples = self.integrand.key if len(boxes.free) > 1 and not any(self.windowed) else None
        loss = self.loss(frame, measure)
        if self.level is None and self.windowed == [True] and len(loss.model.monomials) == 1:
            steps = loss.spanning((len(windows[0]), len(boxes)))
            if (total := _by_parts(steps, windows[0], self.factors[0].rows, chances[0][:, 0])) is not None:
                return total
        weights = [cell_chances(*own) for own in zip(cells, chances, windows, strict=True)]
        if self.level is not None and weights:
            return _quantile(loss, weights, self.level)
        total = loss.spanning((*map(len, windows), len(boxes)))
        for own in weights[::-1]:
            total = (total * own).sum(-2)
        # A mean lies among what is averaged, which says more than the sum does over a wide box.
        every = tuple(range(loss.ndim - 1))
        low, high = np.minimum(loss.low.min(every), 0), np.maximum(loss.high.max(every), 0)
        return with_unlisted(within(total, low, high), np.nan_to_num(np.maximum(high, -low), posinf=0))


def _by_parts(loss: Enclosure, counts: Array, rows: int, chance: Enclosure) -> Enclosure | None:
    """For a loss (count × box) that is level but for a few steps: its last value, less each step times the
    distribution function there. Beyond the window it is taken as level. None if the steps are many."""
    table = np.array([loss.low + loss.high, loss.high - loss.low]) / 2
    steps = np.diff(table, axis=1)
    stepped = (steps != 0).any(0)
    if not (0 < (most := stepped.sum(0).max()) <= len(counts) / _LEVEL_STRETCH and np.isfinite(table.sum())):
        return None
    places = np.argsort(~stepped, 0, kind="stable")[:most]
    below = at_most(np.take_along_axis(np.broadcast_to(counts, loss.shape), places, 0), rows, chance)
    middle, doubt = (
        own[-1] - (below * np.take_along_axis(step, places, 0)).sum(0)
        for own, step in zip(table, steps, strict=True)
    )
    doubt = np.maximum(doubt.high, 0)
    total = middle + loss.variables.between(-doubt, doubt, loss.model.spread.sum(1))
    return within(total, loss.low.min(0), loss.high.max(0))


def _quantile(loss: Enclosure, weights: list[Enclosure], level: float) -> Enclosure:
    """It is at most the highest loss of some samples, if the chance of all others is surely small enough; and at
    least the lowest loss of some samples whose chance is surely too large."""
    count, boxes = loss.shape[-1], np.arange(loss.shape[-1])
    chances = functools.reduce(lambda joint, own: (joint[:, None] * own).reshape(-1, count), weights)
    loss = loss.spanning((*map(len, weights), count)).reshape(-1, count)
    order = np.argsort(-loss.high, 0)
    loss = loss[order, boxes]
    higher: Any = np.cumsum(chances[order, boxes], 0)
    allowed, places = (1 - level) + level * 5e-13, np.arange(len(order))[:, None]
    first, last = (
        np.minimum((end <= allowed).cumprod(0).sum(0), len(order) - 1) for end in (higher.high, higher.low)
    )
    pivot, low = loss[first, boxes], np.where(places <= last, loss.low, np.inf).min(0)
    # Between those it stays near the loss of one sample, whose polynomial it takes.
    apart = loss - pivot
    above = np.where(places >= first, apart.high, 0).max(0)
    below = np.where(places <= last, apart.low, 0).min(0)
    blame = (
        higher[first, boxes].model.spread / (1 - level) * (last > first) * pivot.magnitude
        + pivot.model.spread
    )
    return within(pivot + loss.variables.between(below, above, blame), low, pivot.high)
