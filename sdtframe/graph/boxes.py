"""Boxes of states, which a Frame takes in place of states. It then runs each operation's enclosure rule."""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from sdtframe.graph.frame import Frame
from sdtframe.graph.node import Node
from sdtframe.numerics.arrays import Array, Enclosed
from sdtframe.numerics.enclosure import NoEnclosure, Variables, stack, within
from sdtframe.plugin.operation import rules_of


def is_enclosed(value: Any) -> bool:
    if isinstance(value, tuple):  # the shares of actions
        return any(map(is_enclosed, value))
    return isinstance(value, Enclosed) or isinstance(getattr(value, "values", None), Enclosed)


def place_of(node: Node, name: Hashable = None) -> Hashable:
    """The name of the comparisons in a node, if a search may branch on them: they must be of the state alone."""
    return (name or node.key) if node.roles == {"state"} and not node.draws else None


class Remainder(NamedTuple):
    """A coordinate that is what some others leave of a total."""

    total: float
    others: list[int]
    ends: Array


class Boxes(Enclosed):
    """`low` and `high` run box × coordinate. Only the coordinates in `free` vary: they are the first variables.

    Where several functions are bounded together, `owner` tells which each box is about.
    """

    def __init__(
        self, variables: Variables, free: Sequence[int], low: Array, high: Array, owner: Array | None = None
    ) -> None:
        self.variables, self.free, self.low, self.high = variables, list(free), low, high
        self.owner, self.shape = np.zeros(len(low), int) if owner is None else owner, low.shape
        self.sums: dict[int, Remainder] = {}  # by coordinate; `low` and `high` say nothing of these
        # Once set, comparisons with samples are ones to branch on too. They are named by it, and by their turn.
        self.samples: Hashable = None
        self.of_draws = False  # the coordinates are draws, so every kink and jump is one to branch on
        self.known: dict[Hashable, Any] = {}  # values of the state alone, for every frame on these boxes
        self._turns: Counter[str] = Counter()

    def __len__(self) -> int:
        return len(self.low)

    def __getitem__(self, index: Any) -> Array:
        """Of the middles, for messages."""
        return (self.low / 2 + self.high / 2)[index]

    def part(self, rows: Array) -> Boxes:
        return self.in_terms_of(
            dataclasses.replace(self.variables, branches=self.variables.branches.of(rows)), rows
        )

    def in_terms_of(self, variables: Variables, rows: Any = slice(None)) -> Boxes:
        boxes = Boxes(variables, self.free, self.low[rows], self.high[rows], self.owner[rows])
        boxes.sums = self.sums
        return boxes

    def remainder(self, column: int) -> Any:
        """Whether or not it lies within its ends."""
        return self.sums[column].total - sum(map(self._coordinate, self.sums[column].others))

    def _coordinate(self, column: int) -> Any:
        if column in self.sums:
            own = within(self.variables.enclose(self.remainder(column)), *self.sums[column].ends)
            # A range of just 0 would give a pole no side.
            return own.nudged(np.zeros(()), own.low, own.high + 1e-300)
        low, high = self.low[:, column], self.high[:, column]
        return self.variables.variable(self.free.index(column), low, high) if column in self.free else low

    def take(self, columns: Sequence[int], axis: int) -> Any:
        if (key := (*columns, axis)) not in self.known:
            own = list(map(self._coordinate, columns))
            self.known[key] = own[0][:, None] if len(own) == 1 else stack(own, axis)
        return self.known[key]

    def compute(self, frame: Frame, node: Node) -> Any:
        rule = rules_of(node.op).enclosure
        # A loss meets its enclosed arguments later; for all else, plain arguments make a plain value.
        if node.kind != "loss" and not any(is_enclosed(frame[part]) for part in node.parts):
            return node.op(frame, node)
        try:
            if rule is None:
                raise NoEnclosure("this has no rule for ranges of states")
            with self.variables.branches.at(node.key if self.of_draws else place_of(node)):
                return rule(frame, node)
        except NoEnclosure as error:
            error.span = error.span or node.span
            raise

    def place_among_samples(self, node: Node) -> tuple[Hashable, int]:
        """The name of a comparison that reads the sample, and the axis of the boxes in it."""
        self._turns[node.key] += 1
        return self.samples and (self.samples, node.key, self._turns[node.key]), -2 - node.core

    def enclose(self, value: Any) -> Any:
        """One enclosure a box, from a value that is laid out (state, member)."""
        return self.variables.enclose(value).spanning(np.broadcast_shapes(np.shape(value), (len(self), 1)))[
            ..., 0
        ]
