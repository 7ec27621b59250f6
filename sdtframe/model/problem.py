"""A model at one design, with every name resolved and every shape known."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from sdtframe.errors import Span
from sdtframe.graph.node import Node
from sdtframe.model.tasks import Integrand, Task
from sdtframe.numerics.arrays import Array, spread
from sdtframe.plugin.offers import Criterion
from sdtframe.plugin.region import Region

DEFAULT_PRIOR = "default"


@dataclass(frozen=True)
class Unknown:
    """A `state` statement. Its elements are the columns `columns` of a matrix of states."""

    name: str
    span: Span
    shape: tuple[int, ...]
    columns: slice
    lower: Array
    upper: Array
    values: Array | None = None  # of each element, if they are finitely many
    grid: int | None = None
    region: Region | None = None
    family: str = ""  # the name of the region in a model

    def of(self, points: Array) -> Array:
        return points[..., self.columns].reshape(points.shape[:-1] + self.shape)


@dataclass(frozen=True)
class Rule:
    """A predictor, an oracle, or one member of a family."""

    label: str
    name: str
    is_oracle: bool
    parameters: dict[str, Any]
    answer: Node
    intervals: dict[str, tuple[float, float]] = field(default_factory=dict)  # the parameters to tune
    # For a predictor to tune: the answer at given values. An oracle reads them as extra columns of the state.
    member: Callable[[dict[str, float]], Node] | None = None


@dataclass(frozen=True)
class Report:
    """A statistic to record for each predictor, as one node for each of `labels` or a single one."""

    name: str
    nodes: Callable[[Node], list[Node]]
    labels: tuple[str, ...] = ()
    variance: bool = False  # record the variance of the nodes, and not their mean
    per_member: bool = False  # it reads the outcome's distribution, which varies with the member


@dataclass(frozen=True)
class CriterionUse:
    """A `criterion` statement. An argument that varies with the state stays a Node."""

    offer: Criterion
    arguments: dict[str, Any]
    label: str
    span: Span | None = None


@dataclass
class Problem:
    design: dict[str, Any]
    unknowns: list[Unknown]
    constraints: list[Node]
    priors: dict[str, dict[str, Node]]  # prior's name → unknown → distribution
    task: Task
    rules: list[Rule]
    reports: list[Report]
    criteria: list[CriterionUse]
    variables: list[Node]  # of all sample blocks

    @cached_property
    def reference(self) -> Array:
        return reference_states(self.unknowns)

    @cached_property
    def needs_quantiles(self) -> bool:
        """Whether a criterion looks at more of the loss across samples than its mean."""
        for use in self.criteria:
            with contextlib.suppress(Exception):  # a run reports a criterion that is misused
                if use.offer.needs and any(o.level is not None for o in use.offer.needs(**use.arguments)):
                    return True
        return False

    def integrand(self, rule: Rule) -> Integrand:
        return Integrand(
            f"{'oracle' if rule.is_oracle else 'predictor'} '{rule.label}'", self.task, rule.answer
        )

    def loss_nodes(self) -> list[Node]:
        """Everything through which the state reaches a loss."""
        population = self.task.population
        members = [] if population is None else population.variables
        return [*self.variables, *self.task.inputs, *members]

    def describe(self, point: Array) -> dict[str, Any]:
        return {unknown.name: unknown.of(point)[()] for unknown in self.unknowns}


def box(unknowns: list[Unknown]) -> tuple[Array, Array]:
    lower, upper = ([np.zeros(0), *(getattr(u, end) for u in unknowns)] for end in ("lower", "upper"))
    return np.concatenate(lower), np.concatenate(upper)


def reference_states(unknowns: list[Unknown]) -> Array:
    """Corners and inner points of the box, feasible or not: enough to see what can vary, and how far."""
    lower, upper = box(unknowns)
    inner = spread(16, len(lower))
    shares = np.vstack([inner[:1], np.ones_like(lower), np.zeros_like(lower), inner[1:], inner.round()])
    points = lower + shares * (upper - lower)
    for unknown in unknowns:
        if unknown.values is not None:
            position = (shares[:, unknown.columns] * (len(unknown.values) - 1)).round().astype(int)
            points[:, unknown.columns] = unknown.values[position]
    return points
