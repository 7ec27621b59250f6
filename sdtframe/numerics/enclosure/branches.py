"""Comparisons that a box leaves undecided, and the outcomes that a search has assumed for them.

A box in which a comparison of states can go either way stands for two pieces. In each the function is smooth,
and the assumed outcome is a constraint. That one device serves `require`, `or`, kinks and jumps.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from sdtframe.numerics.arrays import Array

_MOST_ON_SAMPLES = 4  # undecided comparisons with samples in one box; with more, cutting the box gains more


class Branches:
    """`assumed` runs box × switch, and holds 1, −1, or 0 for nothing. `switches` numbers them as they are met."""

    def __init__(
        self, switches: dict[Hashable, range], assumed: Array, required: dict[Hashable, int]
    ) -> None:
        self.switches, self.assumed, self.required = switches, assumed, required
        self.limits: dict[
            Hashable, tuple[Any, Array]
        ] = {}  # what is at least 0 in a piece, and in which boxes
        self.empty = np.zeros(len(assumed), bool)  # what is assumed cannot hold there
        self._undecided: list[tuple[Array, Array]] = []  # boxes and switches that nothing is assumed of yet
        self._place: Hashable = None
        self._met = self._axis = 0

    def of(self, boxes: Array) -> Branches:
        """For some of the boxes, or for parts of them."""
        return Branches(self.switches, self.assumed[boxes], self.required)

    def learn(self, other: Branches, boxes: Array) -> None:
        """What `other`, which is `of` some distinct boxes, has met that this has not."""
        self.empty[boxes] |= other.empty
        self._undecided += [(boxes[rows], switches) for rows, switches in other._undecided]
        place = np.full(len(self.empty), -1)
        place[boxes] = np.arange(len(boxes))
        for key, (limit, binds) in other.limits.items():
            if key not in self.limits:
                self.limits[key, int(boxes[0])] = limit[place], binds[place] & (place >= 0)[:, None]

    def undecided(self) -> Array:
        """box × switch."""
        marks = np.zeros((len(self.empty), self._count()), bool)
        for places in self._undecided:
            marks[places] = True
        return marks

    def _count(self) -> int:
        return max((columns.stop for columns in self.switches.values()), default=0)

    @contextmanager
    def at(self, place: Hashable, axis: int = 0) -> Iterator[None]:
        """Names the comparisons that are made inside, in turn. Under None they are left undecided.

        Their boxes run along `axis`, after those of any samples.
        """
        before = self._place, self._met, self._axis
        self._place, self._met, self._axis = place, 0, axis
        try:
            yield
        finally:
            self._place, self._met, self._axis = before

    @property
    def is_named(self) -> bool:
        """A comparison that is made now is one to branch on."""
        return self._place is not None

    def outcome(self, key: Hashable) -> Array | None:
        """box × element: what is assumed of a switch that has been met."""
        if (columns := self.switches.get(key)) is None:
            return None
        known = self.assumed[:, columns.start : columns.stop]
        padded = np.zeros((len(known), len(columns)), np.int8)
        padded[:, : known.shape[1]] = known
        return padded + self.required[key] * (padded == 0) if key in self.required else padded

    def settle(
        self, margin: Any, holds: Array, fails: Array, tie: tuple[Any, Any], ripe: Any = True
    ) -> tuple[Array, Array]:
        """Where margin > tie holds and where it fails, once the assumptions are counted.

        Where it is not `ripe`, the margin says nothing yet.
        """
        count, axis = len(self.empty), self._axis
        if self._place is None or not -margin.ndim <= axis < margin.ndim or margin.shape[axis] != count:
            return holds, fails
        key, self._met, axis = (self._place, self._met), self._met + 1, axis % margin.ndim
        if key not in self.switches:
            self.switches[key] = range(self._count(), self._count() + margin.size // count)

        def by_box(array: Any) -> Any:
            array = array if np.shape(array) == margin.shape else np.broadcast_to(array, margin.shape)
            return (np.moveaxis(array, axis, 0) if axis else array).reshape(count, -1)

        assumed, open_ = self.outcome(key), by_box(~(holds | fails) & ripe)
        assert assumed is not None
        self.empty |= np.where(assumed > 0, by_box(fails), by_box(holds) & (assumed < 0)).any(1)
        free, binds = open_ & (assumed == 0), open_ & (assumed != 0)
        rows, elements = (free & (free.sum(1, keepdims=True) <= _MOST_ON_SAMPLES) if axis else free).nonzero()
        self._undecided.append((rows, self.switches[key].start + elements))
        if not binds.any():
            return holds, fails
        first = np.arange(count)[:, None], np.argsort(~binds, 1, kind="stable")[:, : binds.sum(1).max()]
        edge = np.where(assumed > 0, by_box(tie[0]), by_box(tie[1]))[first]
        self.limits[key] = (by_box(margin)[first] - edge) * assumed[first], binds[first]
        outcome = np.moveaxis((assumed * binds).reshape(count, *np.delete(margin.shape, axis)), 0, axis)
        return holds | (outcome > 0), fails | (outcome < 0)
