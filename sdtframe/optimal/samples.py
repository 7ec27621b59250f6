"""What a rule can see, and the decisions that it must therefore make."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from sdtframe.errors import SdtError
from sdtframe.experiment.binned import (
    MOST_LINES,
    ContinuousNumber,
    SampleRegion,
    Tiling,
    discrete_beside,
    lines_of,
    sample_frame,
)
from sdtframe.experiment.finite import Factor, Lattice, factorise, factorise_in_turn
from sdtframe.experiment.stages import pieces
from sdtframe.experiment.stages.ends import Ends
from sdtframe.graph import actions, algebra, arithmetic, calls, enumeration, logic, reductions, variables
from sdtframe.graph.frame import Frame
from sdtframe.graph.node import Block, Node, draws_of, leaves_of, walk
from sdtframe.graph.stages import is_adaptive
from sdtframe.model.blocks import POPULATION
from sdtframe.model.problem import Problem
from sdtframe.model.tasks import Choose
from sdtframe.numerics.arrays import Array
from sdtframe.optimal.layout import SampleIndex, SeenPart
from sdtframe.optimal.sequential import Total, final_sample
from sdtframe.optimal.table import RuleTable
from sdtframe.plugin.offers import Predictor

MOST_ANSWERS = 2_000_000
MOST_JOINT_CASES = 200_000  # where every state needs a table of losses of its own
_MOST_COUNTS = 30_000_000
_FEWEST_BINS = 200  # that a continuous number is taken to need, when the size of a problem is judged
_ADVICE = (
    "The best possible rule needs rows that take finitely many values, or one or two independent "
    "continuous numbers. Rows with a sufficient statistic count as that statistic."
)


@dataclass(frozen=True, eq=False)
class SampleSpace:
    """The independent parts of the sample, and how a rule is handed them as `arguments`.

    If it is `separable`, the loss reads none of the sample, and the rule sees all that is listed.
    """

    problem: Problem
    factors: list[Factor]
    lines: list[ContinuousNumber]
    index: SampleIndex  # with no bins yet
    arguments: list[Node]
    separable: bool
    hidden: bool  # some of the factors' values are not seen
    reads_lines: bool  # the loss does
    counts: Mapping[str, int]
    reads: Sequence[Node]  # the expressions by which a rule is judged

    def jumps(self, line: ContinuousNumber) -> Array:
        """Where its density or the loss is known to jump, in every state."""
        number, cuts = line.variable, np.zeros(0)
        steps = [node for node in walk(self.reads) if pieces.jumps(node) and node.leaves == {number}]
        found = pieces.forms([] if number.core else steps, given := {number: pieces.Form.AFFINE})
        for node in (node for node in pieces.turning(found, given) if pieces.is_straight(node, found)):
            cuts = pieces.with_cuts(cuts, node, lambda x: Frame(bound={number: x[:, None, None]}), None, 1.0)
        return np.union1d(line.jumps, cuts)

    @property
    def answer_shape(self) -> tuple[int, ...]:
        return getattr(getattr(self.problem.task, "target", None), "shape", ())

    @property
    def target_rows(self) -> Block | None:
        return getattr(getattr(self.problem.task, "target", None), "rows", None)

    @property
    def total(self) -> Total | None:
        """That of normal stages, if the sample is where they end."""
        return next((line for line in self.lines if isinstance(line, Total)), None)

    @property
    def log_cases(self) -> float:
        """Of the answers to give, hidden values counted too, for each bin of the continuous numbers."""
        population = self.problem.task.population
        kinds = math.prod(len(f.atoms) for f in self.factors if f.block == self.target_rows)
        each = math.prod(self.answer_shape) * kinds * (1 if population is None else population.members)
        return math.log(each) + sum(factor.log_cells for factor in self.factors)

    def survey(self, points: Array) -> Frame:
        """A few samples, in some states."""
        cells = [
            Lattice(factor, 2**18).survey(int(200 ** (1 / len(self.factors)))) for factor in self.factors
        ]
        edges = [np.array([0.5, 1.5])] * len(self.lines)
        return sample_frame(
            self.factors, self.lines, edges, SampleRegion((slice(0, 1),) * len(edges), tuple(cells)), points
        )

    def answer(self, table: RuleTable, arguments: Sequence[Node] | None = None) -> Node:
        """The table as an expression, for the engines to judge like any predictor."""
        task = self.problem.task
        if table.is_straight and arguments is None:
            line, intercept, slope = table.straight_line
            return (algebra.of(self.lines[line].argument) * slope + intercept).node
        offer = Predictor(table.look_up, f"the table {table.digest}", weighted=True, steps=table.steps)
        rows = None if self.index.own_row is None else self.target_rows
        arguments, span = tuple(arguments or self.arguments), task.inputs[0].span
        call = calls.Call(offer, tuple(range(len(arguments))))
        node = Node(calls.broadcasting, arguments, span, call, table.answers.shape[1:], rows)
        return actions.from_vector(node) if isinstance(task, Choose) else node

    def refuse_if_large(self, most: int) -> None:
        needed = self.log_cases + len(self.lines) * math.log(_FEWEST_BINS)
        counts = max((f.log_cells + math.log(len(f.atoms)) for f in self.factors if f.block.count), default=0)
        for amount, limit, what in (
            (needed, most, "cases to answer"),
            (counts, _MOST_COUNTS, "counts to hold"),
        ):
            if amount > math.log(limit):
                digits = amount / math.log(10)
                raise SdtError(
                    f"the best possible rule has about {10 ** (digits % 1):.1f}e+{int(digits)} {what}, and the "
                    f"limit is {limit:,}. Use a smaller sample, or rows with fewer values."
                )


def sample_space(problem: Problem, reads: Sequence[Node], counts: Mapping[str, int]) -> SampleSpace:
    """`reads` are the expressions by which a rule is judged. A sample of the wrong kind is refused.

    `counts` are the numbers of rows behind its statistics. A rule is handed them, so that it takes no other.
    """
    for node in (node for node in reads if "order" in node.traits):
        raise node.span.error("the best possible rule needs a loss that ignores the order of the rows")
    seen = [variable for variable in problem.variables if variable.detail.role == "visible"]
    read = leaves_of(reads, "visible", "hidden")
    if final := final_sample(list(dict.fromkeys([*seen, *read])), problem.reference):
        return _after_stages(problem, *final, reads)
    lines = _lines(*([v for v in own if not is_adaptive(v)] for own in (seen, read)))
    listed = discrete_beside(lines, [*seen, *read])
    seen = [variable for variable in seen if variable in listed]
    factors = _factorised(problem, listed, lines)
    parts = [
        SeenPart({line.name: ()}, 1 if line.variable.rows else None, np.zeros((0, 1)), np.zeros(2))
        for line in lines
    ]
    arguments, own_row = [line.argument for line in lines], None
    target = getattr(problem.task, "target", None)
    for factor in _factorised(problem, seen, lines):
        own = [variable for variable in seen if variable in factor.atoms.values]
        if isinstance(factor.atoms, Ends) and factor.atoms.counts:
            if target is not None and target.rows in factor.atoms.counts:
                raise target.span.error(
                    "the best possible rule cannot answer each row of a sample that follows its data"
                )
            tallies = _tallies(factor.atoms, seen)
            listed_own = {v.detail.name: factor.atoms.values[v] for v in own} | {
                n: c for n, (_, c) in tallies.items()
            }
            table = np.unique(np.column_stack(list(listed_own.values())), axis=0)
            parts.append(
                SeenPart({name: values.shape[1:] for name, values in listed_own.items()}, None, table)
            )
            arguments += [*map(_passed, own), *(node for node, _ in tallies.values())]
            continue
        if target is not None and target.rows == factor.block:
            own_row = len(parts)
        parts.append(_part(own, factor.atoms.values, factor.block.count))
        arguments += map(_passed, own)
    for name, count in counts.items():
        parts.append(SeenPart({name: ()}, None, np.array([[float(count)]])))
        arguments.append(arithmetic.constant(count, problem.variables[0].span))
    population = problem.task.population
    if population is not None and population.drawn:
        raise population.known[0].span.error(
            "the members of the population are too many to list",
            "The best possible rule needs covariates and hidden variables with few values.",
        )
    if population is not None and population.given:
        members = {
            variables.variable(
                f"new.{v.detail.name}", "new", POPULATION, v, v.span, v.shape
            ): population.bindings()[v]
            for v in population.given
        }
        parts.append(_part(list(members), members, None))
        arguments += map(_passed, members)
    hidden = bool(set(listed) - {*seen, *(variable.present for variable in seen)})
    index = SampleIndex(tuple(parts), own_row)
    reads_lines = any(line.draw in variable.draws for line in lines for variable in read)
    separable = not read and not hidden
    return SampleSpace(
        problem, factors, lines, index, arguments, separable, hidden, reads_lines, counts, reads
    )


def _after_stages(problem: Problem, total: Total, factor: Factor, reads: Sequence[Node]) -> SampleSpace:
    read = leaves_of(reads, "visible", "hidden")
    population, discrete = problem.task.population, list(total.stops.values)
    if population is not None and (population.drawn or population.given):
        raise total.variable.span.error("after stages that carry a total, the rule cannot read covariates")
    parts = (
        SeenPart({total.name: ()}, None, np.zeros((0, 1)), np.zeros(2)),
        _part(discrete, total.stops.values, None),
    )
    index, arguments = SampleIndex(parts), [total.variable, *discrete]
    return SampleSpace(
        problem, [factor], [total], index, arguments, not read, False, total.variable in read, {}, reads
    )


def _tallies(ends: Ends, seen: Sequence[Node]) -> dict[str, tuple[Node, Array]]:
    """How often each kind of row occurs, by how a model writes that: the expression, and its value at each end."""
    tallies = {}
    for block, counts in ends.counts.items():
        own = [variable for variable in seen if variable.rows == block]
        for variable in (variable for variable in own if variable.shape or variable.present is not None):
            raise variable.span.error(
                "where the number of rows follows the data, the best possible rule needs single numbers in "
                "each, and none missing"
            )
        kinds = np.column_stack([np.zeros((counts.shape[1], 0)), *(ends.kinds[variable] for variable in own)])
        for kind in np.unique(kinds, axis=0) if own else ():
            span, pairs = own[0].span, list(zip(own, kind.tolist(), strict=True))
            tests = [arithmetic.compare("==", v, arithmetic.constant(x, span), span) for v, x in pairs]
            rows = reductions.column(arithmetic.connect(logic.both, tests, span), True, span)
            name = " and ".join(f"{v.detail.name} == {x:.15g}" for v, x in pairs)
            tallies[f"sum({name})"] = (
                reductions.reduce("sum", rows, {}, span),
                counts[:, (kinds == kind).all(1)].sum(1),
            )
    return tallies


def _passed(variable: Node) -> Node:
    return (
        reductions.column(variable, variable.rows is not None, variable.span) if variable.core else variable
    )


def _lines(seen: Sequence[Node], read: Sequence[Node]) -> list[ContinuousNumber]:
    draws = [draw for draw in draws_of([*seen, *read]) if not enumeration.is_discrete(draw)]
    if (count := sum(math.prod(draw.full_shape) for draw in draws)) > MOST_LINES:
        raise draws[0].span.error(f"the sample holds {count:,} continuous numbers", _ADVICE)
    lines: list[ContinuousNumber] = []
    for draw in draws:
        own = [v for v in seen if draw in v.draws and not _is_computed_from_seen(v)]
        found = lines_of(own[0]) if len(own) == 1 else "this draw must be seen once, and by itself"
        if isinstance(found, str):
            raise (own[0] if len(own) == 1 else draw).span.error(found, _ADVICE)
        lines += found
    return lines


def _is_computed_from_seen(variable: Node) -> bool:
    definition = variable.args[0]
    return definition.roles <= {"visible"} and not any(node in node.draws for node in walk([definition]))


def _factorised(problem: Problem, listed: Sequence[Node], lines: Sequence[ContinuousNumber]) -> list[Factor]:
    implied = {variable.present for variable in listed}
    factors = factorise([v for v in listed if v not in implied], problem.reference)
    if factors is None or any(factor.block == line.draw.rows for factor in factors for line in lines):
        if any(map(is_adaptive, listed)) and isinstance(
            why := factorise_in_turn(listed, problem.reference), str
        ):
            raise next(filter(is_adaptive, listed)).span.error(
                f"the ends of this design cannot be listed: {why}"
            )
        raise listed[0].span.error(
            "the samples of this model cannot be listed",
            "Each block must draw its own values, few in number and the same ones in every state.",
        )
    return factors


def _part(own: Sequence[Node], listed: dict[Node, Array], rows: int | None) -> SeenPart:
    columns = []
    for variable in own:
        values = listed[variable].reshape(len(listed[variable]), -1)
        if variable.present is not None:
            values = np.where(listed[variable.present].reshape(len(values), -1) == 1, values, np.nan)
        columns.append(values)
    atoms = np.hstack(columns)
    # Sorted, with what is missing last: a saved rule then does not depend on how the model was written.
    atoms = np.unique(np.where(np.isnan(atoms), np.inf, atoms), axis=0)
    return SeenPart({v.detail.name: v.shape for v in own}, rows, np.where(atoms == np.inf, np.nan, atoms))


class Decisions:
    """With the continuous numbers cut at `edges`. A decision is one element of the answer in one case.

    `cases[k]` is sample × (member, or member × row) for the region k, `valid[k]` its real samples, and `real[k]` their cases.
    """

    def __init__(self, samples: SampleSpace, edges: Sequence[Array], tiling: Tiling | None = None) -> None:
        self.samples, self.task, self.edges = samples, samples.problem.task, edges
        self.tiling = tiling or Tiling(samples.factors, samples.lines, edges, whole=samples.hidden)
        parts = samples.index.parts
        binned = [dataclasses.replace(part, edges=own) for part, own in zip(parts, edges, strict=False)]
        self.index = SampleIndex((*binned, *parts[len(binned) :]), samples.index.own_row)
        self.elements = math.prod(samples.answer_shape)
        self.count = self.index.size * self.elements
        self.cases = [self._cases(region) for region in self.tiling.regions]
        self.valid = [_valid(region) for region in self.tiling.regions]
        self.real = [cases[valid] for cases, valid in zip(self.cases, self.valid, strict=True)]

    def _cases(self, region: SampleRegion) -> Array:
        frame = self.task.enter(self.tiling.frame(region, self.samples.problem.reference[:1]))
        cases = self.index.locate(
            [frame[n] if n.kind == "column" else frame.filled(n) for n in self.samples.arguments]
        )
        members = 1 if self.task.population is None else self.task.population.members
        rows = self.samples.target_rows
        if rows is not None and self.index.own_row is None:
            cases = cases[..., None]
        shape = (*region.sizes, 1, members, *([] if rows is None else [frame.height(rows)]))
        return np.broadcast_to(cases, shape).reshape(math.prod(region.sizes), -1)

    def table(self, answers: Array) -> RuleTable:
        """From option × decision: the answer itself, or the probability of each action."""
        if isinstance(self.task, Choose):
            return RuleTable(self.index, np.ascontiguousarray(answers.T))
        return RuleTable(self.index, answers[-1].reshape(-1, *self.samples.answer_shape))


def _valid(region: SampleRegion) -> Array | slice:
    """A rectangle of count vectors is filled out with some that do not exist."""
    if all(cells.valid is None for cells in region.cells):
        return slice(None)
    mask = np.ones(1, bool)
    for cells in region.cells:
        mask = np.outer(mask, np.ones(len(cells), bool) if cells.valid is None else cells.valid).ravel()
    return np.flatnonzero(mask)
