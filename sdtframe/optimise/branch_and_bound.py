"""Bounds the maxima of functions over boxes, by discarding every part that cannot hold a higher value."""

from __future__ import annotations

import math
from collections.abc import Hashable
from dataclasses import replace
from typing import Any, Protocol

import numpy as np

from sdtframe.graph.boxes import Boxes
from sdtframe.graph.parts import Parts
from sdtframe.numerics.arrays import Array
from sdtframe.numerics.enclosure import Branches, Enclosure, Variables
from sdtframe.numerics.enclosure.piecewise import certain
from sdtframe.optimise.box_bounds import BoxBounds
from sdtframe.runtime.progress import tally

_ROUND_WORK = 1.2e6  # a round costs about this much however few its boxes, so it may as well have that many
_LONGEST_ROUND = 2e7
_BOX_WORK = 600  # of bounding and cutting one box
_MOST_BOXES = 2_000_000  # waiting at once
_PASSES_TO_COME = 3  # for each unknown, over as many boxes as wait while they still multiply
_PROMISING, _TRIED = 3, 24  # states in a round: of each function, and now and then of all
_LOOSE_GAP = 1e-3  # will do once the bounds cannot meet


class Functions(Protocol):
    """What is maximised: one function for each owner of boxes."""

    free: list[int]  # the columns that vary
    work_per_state: float  # of a true value
    required: dict[Hashable, int]  # outcomes of comparisons, without which no state is feasible

    @property
    def variables(self) -> Variables: ...

    def enclose(self, boxes: Boxes, accuracy: Array) -> tuple[Enclosure, list[Any]]:
        """Their enclosures, and conditions (box × element) that a state must meet."""

    def values(self, owner: Array, points: Array) -> tuple[Array, Array]:
        """The true values at or near the points, and where; −∞ for one that is not feasible."""


class Search:
    """`value` is each function's highest known, at `point`. Its search ends once nothing can exceed that by the
    share `gap`. `scale` stands in for the size of a value that is about 0, and no bound below `floor` is of use."""

    def __init__(
        self,
        functions: Functions,
        value: Array,
        point: Array,
        gap: float,
        scale: float = 1e-300,
        floor: float = -np.inf,
    ) -> None:
        self.functions, self.free, self.meter = functions, functions.free, functions.variables.meter
        self.value, self.point, self.gap, self.scale = value, point, gap, scale
        self.settled = np.full(len(value), float(floor))  # the highest bound of a box that no cut could lower
        self.dropped = np.full(len(value), -np.inf)  # the highest bound of a box that was ruled out
        self.switches: dict[Hashable, range] = {}
        self._rounds = 0

    @property
    def threshold(self) -> Array:
        """A box whose bound is no higher needs no more work."""
        loose = self.settled * (1 + _LOOSE_GAP * np.sign(self.settled))
        return np.fmax(self.value + self.gap * np.abs(self.value), loose)

    @property
    def size(self) -> Array:
        return np.maximum(np.abs(self.value), self.scale)

    def boxes(self, parts: Parts) -> Boxes:
        branches = Branches(self.switches, parts.assumed, self.functions.required)
        return parts.boxes(self.functions.variables, self.free, branches)

    def run(self, parts: Parts, work_per_box: float, most_work: float) -> Array:
        """Gives a bound on each maximum: the threshold, unless the work ran out."""
        if not len(parts):
            return self.threshold
        self.widths, each = (parts.high - parts.low).max(0)[self.free, None], work_per_box + _BOX_WORK
        halvings = math.log2(max(1, min(_ROUND_WORK / each / len(parts), 16 ** len(self.free) * 4)))
        waiting = parts.cut(self.free, np.ones((len(self.free), len(parts))), int(halvings))
        before_boxes = len(waiting)
        bounded = 0
        while len(waiting := waiting[self._open(waiting.owner, waiting.upper)]):
            if (left := most_work - self.meter.work) < each or len(waiting) > _MOST_BOXES:
                break
            growth, passes = len(waiting) / before_boxes, 2 + _PASSES_TO_COME * len(self.free)
            if self._rounds > 2 and growth > 1 and passes * min(growth, 1.5) * len(waiting) * each > left:
                break  # the boxes still multiply, and the work left could not close them
            before_boxes = len(waiting)
            order = np.argsort(-waiting.upper / self.size[waiting.owner], kind="stable")
            now, before = order[: max(1, int(min(left, _LONGEST_ROUND) / each))], self.meter.elements
            children = self._round(waiting[now], _ROUND_WORK / each - (len(order) - len(now)))
            each = (self.meter.elements - before) / len(now)
            waiting, bounded = children + waiting[order[len(now) :]], bounded + len(now)
            tally(f"proving, {bounded:,} boxes done")
        tally("")
        upper = self.threshold
        np.maximum.at(upper, waiting.owner, waiting.upper)
        return upper

    def _open(self, owner: Array, upper: Array) -> Array:
        """Which boxes may hold a higher value. The others are dropped."""
        open_ = upper > self.threshold[owner]
        np.maximum.at(self.dropped, owner[~open_], upper[~open_])
        return np.asarray(open_)

    def _round(self, parts: Parts, worthwhile: float) -> Parts:
        self._rounds, before = self._rounds + 1, self.meter.elements
        self.meter.add(_BOX_WORK * len(parts), operations=20)
        boxes, size, count = self.boxes(parts), self.size[parts.owner], len(self.free)
        finest = self.gap * size / 8
        accuracy = np.maximum(np.minimum((parts.upper - self.threshold[parts.owner]), size) / 100, finest)
        value, conditions = self.functions.enclose(boxes, accuracy)
        branches, doubt = boxes.variables.branches, 0.0
        possible = ~branches.empty
        for condition in conditions:
            possible &= ~certain(condition)[1].any(1)
            if isinstance(condition, Enclosure):
                doubt = doubt + condition.model.spread[:count].sum(-1)
        bounds = BoxBounds(value, list(branches.limits.values()), count)
        bounds.sharpen(np.flatnonzero(possible & (bounds.upper > self.threshold[parts.owner])))
        upper = np.where(possible, np.fmin(bounds.upper, parts.upper), -np.inf)
        if not self._open(parts.owner, upper).any():
            return parts[:0]
        self._try(parts, bounds, upper, self.meter.elements - before)
        threshold = self.threshold[parts.owner]
        low, high = bounds.kept(threshold)
        slight = high - low > 1  # is not worth parting from the neighbours with which a box shares work
        low, high = np.where(slight, -1, low), np.where(slight, 1, high)
        alive = self._open(parts.owner, upper) & (low <= high).all(0)
        parts = replace(parts, low=parts.at(self.free, low), high=parts.at(self.free, high), upper=upper)
        excess, width = np.minimum(upper - threshold, 1e150), (parts.high - parts.low)[:, self.free].T
        blame = np.nan_to_num(bounds.blame(excess) + doubt * excess, nan=np.inf, posinf=np.inf)
        blame = np.where(np.isinf(blame), 1e150 * width / self.widths, blame * (high - low) / 2)
        blame *= width > 1e-14 * np.abs(parts.high[:, self.free].T) + 1e-30 * self.widths  # a few floats wide
        undecided = branches.undecided()
        # Where no cut and no finer integral could close the gap, the bound stands.
        curable = 30 * blame.sum(0) + np.where(accuracy > finest, 2 * value.model.error[count:-1].sum(0), 0)
        shrunk = ((high - low < 1) & (width > 0)).any(0)
        hopeless = (curable == 0) | (~(curable > excess) & (4 * value.model.error[-1] > excess))
        stuck = alive & hopeless & ~undecided.any(1) & ~shrunk
        np.maximum.at(self.settled, parts.owner[stuck], upper[stuck])
        rows = np.flatnonzero(alive & ~stuck)
        parts, source = parts[rows].knowing(undecided.shape[1]).branched(undecided[rows])
        # An error that falls with the square of the width needs no more halvings than these.
        needed = count * np.log2(2 + excess / (self.gap * size))[rows[source]] / 2
        halvings = np.minimum(np.ceil(needed), int(math.log2(max(2, worthwhile / max(1, len(parts))))))
        return parts.cut(self.free, blame[:, rows[source]], halvings)

    def _try(self, parts: Parts, bounds: BoxBounds, upper: Array, spent: float) -> None:
        """Measures states that promise more than the best so far, and those that merely might where that is cheap."""
        value, open_ = self.value[parts.owner], upper > self.threshold[parts.owner]
        peak, size = bounds.feasible_peak(), self.size[parts.owner]
        promise = np.where(open_, (np.minimum(bounds.assured(peak), upper) - value) / size, -np.inf)
        rows = np.lexsort([-promise, parts.owner])
        rank = np.arange(len(rows)) - np.searchsorted(parts.owner[rows], parts.owner[rows])
        rows = rows[(rank < _PROMISING) & (promise[rows] > self.gap / 4)]
        points = parts[rows].at(self.free, peak[:, rows])
        spare = int(spent / 20 / self.functions.work_per_state) if self._rounds > 3 else 0
        if self._rounds % 5 == 0 or spare > 10 * _TRIED or not self.value.all():
            highest = np.argsort((value - upper) / size, kind="stable")[
                : min(max(_TRIED, spare), open_.sum())
            ]
            own, rows = parts[highest], np.concatenate([rows, highest, highest])
            at_zero = np.where((own.low <= 0) & (own.high >= 0), 0, own.low / 2 + own.high / 2)
            points = np.vstack([points, own.at(self.free, peak[:, highest]), at_zero])
        if len(owner := parts.owner[rows]):
            found, points = self.functions.values(owner, points)
            better = np.argsort(found, kind="stable")
            better = better[found[better] > self.value[owner[better]]]
            self.value[owner[better]], self.point[owner[better]] = found[better], points[better]
