"""Bounds the maximum of a function over boxes, by discarding every part that cannot hold a higher value."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from sdtframe.graph.boxes import Boxes
from sdtframe.numerics.arrays import Array
from sdtframe.numerics.enclosure import Branches, Enclosure, Variables
from sdtframe.numerics.enclosure.piecewise import certain
from sdtframe.optimise.box_bounds import BoxBounds

_ROUND_WORK = 1e6  # a round costs about this much however few its boxes, so it may as well have that many
_LONGEST_ROUND = 2e7
_MOST_BOXES = 2_000_000  # waiting at once
_MOST_SWITCHES = 3  # that one round branches on
_TRIED = 24  # states in a round


class Objective(Protocol):
    """What is maximised. Its `work` so far is counted, and never timed, so that no answer hangs on a clock."""

    work: float

    def enclose(self, boxes: Boxes, accuracy: Array) -> tuple[Enclosure, list[Any]]:
        """Its enclosure, and conditions (box × element) that a state must meet."""

    def best_of(self, points: Array) -> tuple[float, Array]:
        """The highest true value at or near any of the points, and where; −∞ if none is feasible."""


@dataclass
class Parts:
    """Boxes, with the outcomes that are assumed in each and the bound on the box that it came from."""

    low: Array
    high: Array
    assumed: Array
    upper: Array

    def __len__(self) -> int:
        return len(self.low)

    def __getitem__(self, rows: Any) -> Parts:
        return Parts(self.low[rows], self.high[rows], self.assumed[rows], self.upper[rows])

    def knowing(self, switches: int) -> Parts:
        return Parts(
            self.low,
            self.high,
            np.pad(self.assumed, ((0, 0), (0, switches - self.assumed.shape[1]))),
            self.upper,
        )

    def __add__(self, other: Parts) -> Parts:
        switches = max(self.assumed.shape[1], other.assumed.shape[1])
        pairs = zip(
            vars(self.knowing(switches)).values(), vars(other.knowing(switches)).values(), strict=True
        )
        return Parts(*map(np.concatenate, pairs))

    def cut(self, free: Sequence[int], blame: Array, halvings: int) -> Parts:
        """Each halving goes to the variable that is most to blame. A range of many decades is cut by ratio."""
        blame, counts, rows = blame.copy(), np.zeros(blame.shape, int), np.arange(len(self))
        for _ in range(halvings if len(free) else 0):
            worst = blame.argmax(0)
            counts[worst, rows] += blame[worst, rows] > 0
            blame[worst, rows] /= 3
        own, source = self, rows
        for column, count in zip(free, counts, strict=True):
            parts = 2 ** count[source]
            source, own = np.repeat(source, parts), own[np.repeat(np.arange(len(own)), parts)]
            part = np.arange(len(own)) - np.repeat(parts.cumsum() - parts, parts)
            low, high, parts = own.low[:, column].copy(), own.high[:, column].copy(), np.repeat(parts, parts)
            by_ratio = (low * high > 0) & (np.abs(np.log(high / low)) > 5)
            for end, k in ((own.low, part), (own.high, part + 1)):
                between = np.where(
                    by_ratio, low * (high / low) ** (k / parts), low + (high - low) * (k / parts)
                )
                end[:, column] = np.where(k == parts, high, np.clip(between, low, high))
        return own


def boxes_of(
    parts: Parts, variables: Variables, free: Sequence[int], branches: Branches | None = None
) -> Boxes:
    own = Variables(variables.count, variables.order, branches or Branches({}, parts.assumed, {}))
    return Boxes(own, free, parts.low, parts.high)


class Search:
    """`value` is the highest known, at `point`. The search ends once nothing can exceed it by the share `gap`."""

    def __init__(
        self,
        objective: Objective,
        variables: Variables,
        free: Sequence[int],
        required: dict[Hashable, int],
        value: float,
        point: Array,
        gap: float,
    ) -> None:
        self.objective, self.variables, self.free, self.required = objective, variables, list(free), required
        self.value, self.point, self.gap = value, point, gap
        self.settled = -math.inf  # the highest bound of a box that no cut could lower
        self.switches: dict[Hashable, range] = {}
        self._rounds = 0

    @property
    def threshold(self) -> float:
        """A box whose bound is no higher needs no more work."""
        return max(
            self.value + self.gap * abs(self.value),
            self.settled + 1e-3 * abs(self.settled) if self.settled > -math.inf else self.settled,
        )

    def boxes(self, parts: Parts) -> Boxes:
        return boxes_of(
            parts, self.variables, self.free, Branches(self.switches, parts.assumed, self.required)
        )

    def run(self, parts: Parts, work_per_box: float, most_work: float) -> float:
        """Gives a bound on the maximum: the threshold, unless the work ran out."""
        self.widths = (parts.high - parts.low).max(0)[self.free, None]
        halvings = math.log2(max(1, min(_ROUND_WORK / work_per_box, 4 ** len(self.free) * 8) / len(parts)))
        waiting = parts.cut(self.free, np.ones((len(self.free), len(parts))), int(halvings))
        while len(waiting := waiting[waiting.upper > self.threshold]):
            left = most_work - self.objective.work - self._rounds * _ROUND_WORK
            if left < work_per_box or len(waiting) > _MOST_BOXES:
                return float(waiting.upper.max())
            order = np.argsort(-waiting.upper, kind="stable")
            now, before = order[: max(1, int(min(left, _LONGEST_ROUND) / work_per_box))], self.objective.work
            children = self._round(waiting[now], _ROUND_WORK / work_per_box)
            work_per_box = max(1, (self.objective.work - before) / len(now))
            waiting = children + waiting[order[len(now) :]]
        return self.threshold

    def _round(self, parts: Parts, worthwhile: float) -> Parts:
        self._rounds += 1
        boxes, size = self.boxes(parts), abs(self.value) + 1e-300
        finest = self.gap * size / 8
        accuracy = np.clip((parts.upper - self.threshold) / 100, finest, max(finest, size / 100))
        value, conditions = self.objective.enclose(boxes, accuracy)
        branches, possible, doubt = boxes.variables.branches, np.ones(len(parts), bool), 0.0
        for condition in conditions:
            possible &= ~certain(condition)[1].any(1)
            if isinstance(condition, Enclosure):
                doubt = doubt + condition.model.spread[: len(self.free)].sum(-1)
        bounds = BoxBounds(value, list(branches.limits.values()), len(self.free))
        possible &= ~branches.empty
        bounds.sharpen(np.flatnonzero(possible & (bounds.upper > self.threshold)))
        upper = np.where(possible, np.fmin(bounds.upper, parts.upper), -np.inf)
        self._try(parts, bounds, upper)
        low, high = bounds.kept(np.asarray(self.threshold))
        alive = (upper > self.threshold) & (low <= high).all(0)
        parts = Parts(*(self._at(parts, end) for end in (low, high)), parts.assumed, upper)
        parts = parts.knowing(max([0, *(columns.stop for columns in self.switches.values())]))
        excess, width = np.minimum(upper - self.threshold, 1e150), (parts.high - parts.low)[:, self.free].T
        blame = np.nan_to_num(bounds.blame(excess) + doubt * excess, nan=np.inf, posinf=np.inf)
        blame = np.where(np.isinf(blame), 1e150 * width / self.widths, blame * (high - low) / 2)
        # A box a few floats wide cannot be cut.
        blame *= width > 1e-14 * np.abs(parts.high[:, self.free].T) + 1e-30 * self.widths
        undecided = np.zeros(parts.assumed.shape, bool)
        for switch, where in branches.undecided.items():
            undecided[:, switch] = where
        # Where no cut and no finer integral could close the gap, the bound stands.
        curable = 30 * blame.sum(0) + np.where(
            accuracy > finest, 2 * value.model.error[len(self.free) : -1].sum(0), 0
        )
        shrunk = ((high - low < 1) & (width > 0)).any(0)
        stuck = alive & ~(curable > excess) & ~undecided.any(1) & ~shrunk
        self.settled = max(self.settled, upper[stuck].max(initial=-math.inf))
        rows = np.flatnonzero(alive & ~stuck)
        parts, source = _branched(parts[rows], undecided[rows])
        halvings = math.log2(max(2, min(worthwhile / max(1, len(parts)), 8 ** len(self.free) * 8)))
        return parts.cut(self.free, blame[:, rows[source]], int(halvings))

    def _at(self, parts: Parts, steps: Array) -> Array:
        """The states at steps from −1 to 1 (variable × box)."""
        points, low, high = parts.low.copy(), parts.low[:, self.free], parts.high[:, self.free]
        between = np.clip(low / 2 + high / 2 + steps.T * (high / 2 - low / 2), low, high)
        points[:, self.free] = np.where(steps.T <= -1, low, np.where(steps.T >= 1, high, between))
        return points

    def _try(self, parts: Parts, bounds: BoxBounds, upper: Array) -> None:
        """Measures states that promise more than the best so far, and now and then those that merely might."""
        if not (open_ := upper > self.threshold).any():
            return
        peak = bounds.feasible_peak()
        promise = np.where(open_, np.minimum(bounds.assured(peak), upper), -np.inf)
        rows = np.argsort(-promise, kind="stable")[:_TRIED]
        rows = rows[promise[rows] > self.value + self.gap * abs(self.value) / 4]
        if self._rounds % 4 == 0:
            rows = np.append(rows, np.argsort(-upper, kind="stable")[: min(_TRIED, open_.sum())])
        if len(rows):
            own = parts[rows]
            at_zero = np.where((own.low <= 0) & (own.high >= 0), 0, own.low / 2 + own.high / 2)
            value, point = self.objective.best_of(np.vstack([self._at(own, peak[:, rows]), at_zero]))
            if value > self.value:
                self.value, self.point = value, point


def _branched(parts: Parts, undecided: Array) -> tuple[Parts, Array]:
    """Each box once for either outcome of its first few undecided comparisons, and the box that each came from."""
    source = np.arange(len(parts))
    for _ in range(_MOST_SWITCHES):
        if not (rows := np.flatnonzero(undecided.any(1))).size:
            break
        switch = undecided[rows].argmax(1)
        undecided[rows, switch] = False
        other = parts[rows]
        parts.assumed[rows, switch], other.assumed[np.arange(len(rows)), switch] = 1, -1
        parts, undecided, source = (
            parts + other,
            np.vstack([undecided, undecided[rows]]),
            np.append(source, source[rows]),
        )
    return parts, source
