"""Comparisons that a box leaves undecided, and the outcomes that a search has assumed for them.

A box in which a comparison of states can go either way stands for two pieces. In each the function is smooth,
and the assumed outcome is a constraint. That one device serves `require`, `or`, kinks and jumps.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from sdtframe.numerics.arrays import Array


class Branches:
    """`assumed` runs box × switch, and holds 1, −1, or 0 for nothing. `switches` numbers them as they are met."""

    def __init__(
        self, switches: dict[Hashable, range], assumed: Array, required: dict[Hashable, int]
    ) -> None:
        self.switches, self.assumed, self.required = switches, assumed, required
        self.undecided: dict[int, Array] = {}  # by switch: the boxes that nothing is assumed of yet
        self.limits: dict[
            Hashable, tuple[Any, Array]
        ] = {}  # what is at least 0 in a piece, and in which boxes
        self.empty = np.zeros(len(assumed), bool)  # what is assumed cannot hold there
        self._place: Hashable = None
        self._met = 0

    def of(self, boxes: Array) -> Branches:
        """For some of the boxes, or for parts of them. What it learns is not passed back."""
        return Branches(self.switches, self.assumed[boxes], self.required)

    @contextmanager
    def at(self, place: Hashable) -> Iterator[None]:
        """Names the comparisons that are made inside, in turn. Under None they are left undecided."""
        before = self._place, self._met
        self._place, self._met = place, 0
        try:
            yield
        finally:
            self._place, self._met = before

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
        if self._place is None or margin.shape[:1] != self.empty.shape:
            return holds, fails
        key, self._met = (self._place, self._met), self._met + 1
        flat = (len(self.empty), math.prod(margin.shape[1:]))
        if key not in self.switches:
            start = max((columns.stop for columns in self.switches.values()), default=0)
            self.switches[key] = range(start, start + flat[1])
        assumed = self.outcome(key)
        assert assumed is not None
        assumed, open_ = assumed.reshape(margin.shape), ~(holds | fails) & ripe
        self.empty |= ((holds & (assumed < 0)) | (fails & (assumed > 0))).reshape(flat).any(1)
        free = (open_ & (assumed == 0)).reshape(flat)
        for element in np.flatnonzero(free.any(0)):
            self.undecided[self.switches[key][element]] = free[:, element]
        if (binding := open_ & (assumed != 0)).any():
            limit = (margin - np.where(assumed > 0, *tie)) * assumed
            self.limits[key] = limit.reshape(flat), binding.reshape(flat)
        return holds | (open_ & (assumed > 0)), fails | (open_ & (assumed < 0))
