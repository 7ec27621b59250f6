"""The boxes that a search has still to look at, and how they are cut."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sdtframe.graph.boxes import Boxes
from sdtframe.numerics.arrays import Array
from sdtframe.numerics.enclosure import Branches, Variables

_MOST_SWITCHES = 3  # that one round branches on


@dataclass
class Parts:
    """Each box has the outcomes that are assumed in it, a bound from the box that it came from, and the number
    of the function that it is about."""

    low: Array
    high: Array
    assumed: Array
    upper: Array
    owner: Array

    @classmethod
    def of(cls, low: Array, high: Array, owner: Array) -> Parts:
        return cls(low, high, np.zeros((len(low), 0), np.int8), np.full(len(low), np.inf), owner)

    def __len__(self) -> int:
        return len(self.low)

    def __getitem__(self, rows: Any) -> Parts:
        return Parts(*(field[rows] for field in vars(self).values()))

    def knowing(self, switches: int) -> Parts:
        if not (more := switches - self.assumed.shape[1]):
            return self
        return replace(self, assumed=np.hstack([self.assumed, np.zeros((len(self), more), np.int8)]))

    def __add__(self, other: Parts) -> Parts:
        switches = max(self.assumed.shape[1], other.assumed.shape[1])
        fields = (vars(own.knowing(switches)).values() for own in (self, other))
        return Parts(*map(np.concatenate, zip(*fields, strict=True)))

    def boxes(self, variables: Variables, free: Sequence[int], branches: Branches | None = None) -> Boxes:
        own = replace(variables, branches=branches or Branches({}, self.assumed, {}))
        return Boxes(own, free, self.low, self.high, self.owner)

    def at(self, free: Sequence[int], steps: Array) -> Array:
        """The states at steps from −1 to 1 (variable × box)."""
        points, low, high = self.low.copy(), self.low[:, free], self.high[:, free]
        between = np.clip(low / 2 + high / 2 + steps.T * (high / 2 - low / 2), low, high)
        points[:, free] = np.where(steps.T <= -1, low, np.where(steps.T >= 1, high, between))
        return points

    def cut(self, free: Sequence[int], blame: Array, halvings: Any) -> Parts:
        """Each halving goes to the variable that is most to blame.

        A range of many decades is cut by ratio, and one that ends at 0 or 1 more finely there, where a
        probability says most.
        """
        blame, counts, rows = blame.copy(), np.zeros(blame.shape, int), np.arange(len(self))
        for done in range(int(np.max(halvings, initial=0)) if len(free) else 0):
            worst = blame.argmax(0)
            counts[worst, rows] += (blame[worst, rows] > 0) & (done < halvings)
            blame[worst, rows] /= 3
        own, source = self, rows
        for column, count in zip(free, counts, strict=True):
            parts = 2 ** count[source]
            source, own = np.repeat(source, parts), own[np.repeat(np.arange(len(own)), parts)]
            part = np.arange(len(own)) - np.repeat(parts.cumsum() - parts, parts)
            low, high, parts = own.low[:, column].copy(), own.high[:, column].copy(), np.repeat(parts, parts)
            by_ratio = (low * high > 0) & (np.abs(np.log(high / low)) > 5)
            from_zero, to_one = low == 0, (high == 1) & (low >= 0)
            for end, k in ((own.low, part), (own.high, part + 1)):
                share = k / parts
                eased = np.where(
                    from_zero, share**2 * np.where(to_one, 3 - 2 * share, 1), share * (2 - share)
                )
                share = np.where(from_zero | to_one, eased, share)
                between = low + (high - low) * share
                if by_ratio.any():
                    between = np.where(by_ratio, low * (high / low) ** share, between)
                end[:, column] = np.where(k == parts, high, np.clip(between, low, high))
        return own

    def branched(self, undecided: Array) -> tuple[Parts, Array]:
        """Each box once for either outcome of its first few undecided comparisons, and the box that each came from."""
        parts, source = self, np.arange(len(self))
        for _ in range(_MOST_SWITCHES):
            if not (rows := np.flatnonzero(undecided.any(1))).size:
                break
            switch = undecided[rows].argmax(1)
            undecided[rows, switch] = False
            other = parts[rows]
            parts.assumed[rows, switch], other.assumed[np.arange(len(rows)), switch] = 1, -1
            parts, undecided = parts + other, np.vstack([undecided, undecided[rows]])
            source = np.append(source, source[rows])
        return parts, source
