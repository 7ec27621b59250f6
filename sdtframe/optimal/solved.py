"""What is found at one design."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from sdtframe.graph.node import Node
from sdtframe.numerics.arrays import Array
from sdtframe.numerics.bound import Bound
from sdtframe.optimal.table import RuleTable


def at_most(value: Bound) -> float:
    """With the margin of its proof; or three standard errors, where a prior has too many dimensions for quadrature."""
    return value.upper if value.evidence == "proved" else value.value + 3 * value.se


@dataclass
class Solved:
    """The best possible value is at least `lower`, and at most the rule's own, which is `value`."""

    table: RuleTable
    arguments: list[Node]  # that the table is looked up with
    lower: float
    surely: float  # `lower` where that is proved, and otherwise what no value can be below
    value: Bound
    allowed: float  # between the two bounds
    prior: list[tuple[Array, Array]]  # states and weights; then for each constraint, states and multipliers
    extent: Array  # 2 × coordinate: the states that a picture of the prior should span
    worst: Sequence[Bound] = ()  # the rule's worst value under each constraint

    def __post_init__(self) -> None:
        Bound(self.upper, "found", self.lower, self.upper)  # crossed bounds are an error

    @property
    def upper(self) -> float:
        return at_most(self.value)

    @property
    def gap(self) -> float:
        return self.upper - self.lower

    @property
    def closed(self) -> bool:
        return bool(self.gap <= self.allowed)
