"""A model at one design, with every name resolved and every shape known."""

from __future__ import annotations

import contextlib
import copy
import itertools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from sdtframe.errors import Span
from sdtframe.graph.arithmetic import constant
from sdtframe.graph.node import Node
from sdtframe.graph.variables import state
from sdtframe.model.tasks import Integrand, Statistic, Task
from sdtframe.numerics.arrays import Array, spread
from sdtframe.plugin.offers import Criterion
from sdtframe.plugin.region import Region

if TYPE_CHECKING:
    from sdtframe.model.resampling import HeldOut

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


@dataclass(frozen=True, eq=False)
class Family:
    """The members of a predictor that differ only in numbers."""

    # Of each parameter: its ends, and its values if they are finitely many.
    ranges: dict[str, tuple[float, float, Array | None]]
    answer: Callable[[dict[str, Node]], Node]  # from a node for each parameter
    span: Span
    reported: dict[str, Family] = field(default_factory=dict)  # by measure: the family of a report's nodes


@dataclass(frozen=True)
class Rule:
    """A predictor, an oracle, or one member of a family."""

    label: str
    name: str
    is_oracle: bool
    parameters: dict[str, Any]
    answer: Node
    # The parameters to tune. A predictor's `answer` is at their middle; an oracle's reads them as it does the state.
    intervals: dict[str, tuple[float, float]] = field(default_factory=dict)
    # Where `answer` is a report on an oracle: what the oracle's parameters minimise.
    tuned_by: Integrand | None = None
    # Where `answer` is a squared deviation: the one parameter is the expectation of this, in each state.
    centre: Integrand | None = None
    # Its answer at `parameters` is this rule's. A copy with another answer must not keep it, so `replace` drops it.
    family: Family | None = field(default=None, init=False)

    def within(self, family: Family | None) -> Rule:
        vars(member := copy.copy(self))["family"] = family
        return member

    def at(self, values: Mapping[str, float]) -> Rule:
        """With the parameters to tune at `values`. Its answer is checked only if asked for, as few in a search are."""
        if not self.intervals:
            return self
        member, parameters = object.__new__(_Member), {name: values[name] for name in self.intervals}
        vars(member).update(vars(self), parameters=self.parameters | parameters, intervals={})
        del vars(member)["answer"]
        return member

    @property
    def is_checked(self) -> bool:
        return "answer" in vars(self)

    @property
    def can_memorise(self) -> bool:
        """It reads both the sample and the member, so it can tell whether it has seen them."""
        return {"new", "visible"} <= self.answer.roles


class _Member(Rule):
    @cached_property
    def answer(self) -> Node:
        family = self.family
        assert family is not None
        return family.answer({name: constant(self.parameters[name], family.span) for name in family.ranges})


@dataclass(frozen=True)
class Report:
    """A statistic to record for each predictor, as one node for each of `labels` or a single one."""

    name: str
    # From an answer, and the predictor's values of `parameters` if there are any.
    nodes: Callable[..., list[Node]]
    labels: tuple[str, ...] = ()
    variance: bool = False  # record the variance of the nodes, and not their mean
    per_member: bool = False  # it reads the outcome's distribution, which varies with the member
    parameters: frozenset[str] = frozenset()  # of predictors, that it reads


@dataclass(frozen=True)
class Constraint:
    """A `subject to` statement: sign × (measure − bound) ≤ 0 in every state that meets `where`."""

    measure: str  # a report, "risk" or "regret"
    sign: int
    bound: float
    where: Node | None
    label: str  # as typed
    span: Span
    name: str = ""  # of its worst value in a verdict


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
    subject_to: list[Constraint] = field(default_factory=list, kw_only=True)
    # The task on unseen rows, if a table is resampled.
    held_out: HeldOut | None = field(default=None, kw_only=True)

    @cached_property
    def reference(self) -> Array:
        """With a column for each parameter that an oracle tunes, since it reads those as it does the state."""
        points = reference_states(self.unknowns)
        tuned = [list(rule.intervals.values()) for rule in self.rules if rule.is_oracle]
        for own in itertools.zip_longest(*tuned):
            ends = np.nan_to_num([ends for ends in own if ends], posinf=1, neginf=0)
            points = np.column_stack([points, ends.min() + np.ptp(ends) * spread(len(points), 1)])
        return points

    @cached_property
    def needs_quantiles(self) -> bool:
        """Whether a criterion looks at more of the loss across samples than its mean."""
        for use in self.criteria:
            with contextlib.suppress(Exception):  # a run reports a criterion that is misused
                if use.offer.needs and any(o.level is not None for o in use.offer.needs(**use.arguments)):
                    return True
        return False

    def integrand(self, rule: Rule) -> Integrand:
        subject = f"{'oracle' if rule.is_oracle else 'predictor'} '{rule.label}'"
        if isinstance(self.task, Statistic) and self.task.name:
            return self.reported(f"report {self.task.name} of the {subject}", self.task, rule.answer)
        if self.held_out is not None and rule.can_memorise:
            return Integrand(subject, self.held_out, rule.answer)
        return Integrand(subject, self.task, self.task.judged(rule.answer))

    def reported(self, subject: str, task: Statistic, node: Node) -> Integrand:
        """A report, on the same members as the risk."""
        return Integrand(
            subject, task if self.held_out is None else self.held_out.for_report(node, task), node
        )

    def report_nodes(self, report: Report, rule: Rule) -> list[Node]:
        """One for each element; none if the report reads a parameter that the rule does not have."""
        if not report.parameters:
            return report.nodes(rule.answer)
        span = rule.answer.span
        values = {name: constant(value, span) for name, value in rule.parameters.items()}
        for column, (name, ends) in enumerate(rule.intervals.items(), len(box(self.unknowns)[0])):
            values[name] = (
                state(name, np.asarray(column), span) if rule.is_oracle else constant(np.mean(ends), span)
            )
        if not report.parameters <= values.keys():
            return []
        return report.nodes(rule.answer, {name: values[name] for name in report.parameters})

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
