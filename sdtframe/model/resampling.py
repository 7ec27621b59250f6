"""Keeps a model that resamples a table from rewarding a rule for memorising it.

Where the sample and the member are both rows of one table, the member may be a row that the rule was fitted
on. The table stands in for a population in which that never happens, so a row's risk is its expected loss
under the samples that do not hold it. With p the chance that one draw gives row j, that is

    E[loss(j) · 1{j is not in the sample}] / (1 − p)ⁿ,

so each member gets that weight, and the risk stays linear in the population's weights on the rows. A report on
the member gets the same weight. Validation within the sample is told which of its rows are copies of one another.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from sdtframe.graph import variables, vectors
from sdtframe.graph.arithmetic import ORDERED
from sdtframe.graph.atoms import Atoms, list_atoms
from sdtframe.graph.calls import Call
from sdtframe.graph.distributions import kind_of
from sdtframe.graph.frame import Frame, widen
from sdtframe.graph.node import Draw, Node, draws_of, walk
from sdtframe.language.syntax import Syntax
from sdtframe.model.blocks import Rows
from sdtframe.model.names import from_data
from sdtframe.model.population import Population
from sdtframe.model.tasks import Guess, Statistic, Task
from sdtframe.numerics.arrays import Array
from sdtframe.plugin.distribution import Pick
from sdtframe.plugin.offers import TABLE_ROW_OF

# A row that fewer samples than this leave out has its risk from too few of them, so the model is refused.
LEAST_UNSEEN = 0.01
TABLE_ROW = "the row of the table"


@dataclass(frozen=True)
class _Source:
    """Which rows of the table a sample block holds."""

    row: Node
    height: int
    atoms: Atoms | None  # None if the row is drawn from a categorical itself

    @property
    def token(self) -> str:
        return self.row.key

    def left_out(self, points: Array) -> Array:
        """state × row of the table: the chance that the block does not hold it."""
        if self.atoms is None:
            (draw,) = self.row.draws
            drawn = Frame(points)[draw.args[0]].support()[1]
            rows, drawn = np.arange(drawn.shape[-1]), drawn.reshape(-1, drawn.shape[-1])
        else:
            rows, drawn = self.atoms.values[self.row].round().astype(int), self.atoms.probabilities(points)
        chances, inside = np.zeros((len(drawn), self.height)), (rows >= 0) & (rows < self.height)
        chances[:, rows[inside]] = drawn[:, inside]
        return (1 - chances) ** (1 if self.row.rows is None else self.row.rows.count or 0)


def _unseen_weight(frame: Frame, node: Node) -> Array:
    member, *rows = node.args
    position = np.atleast_2d(np.round(frame[member])).astype(np.intp)
    weight = np.ones(())
    for source, row in zip(node.detail, rows, strict=True):
        held = np.round(frame[row] if row.rows else frame[row][..., None]).astype(np.intp)
        chances = source.left_out(frame.points)
        states = np.arange(len(chances))[:, None]
        weight = weight * ~_among(position, held, source.height) / chances[states, position]
    return weight


def _among(members: Array, held: Array, height: int) -> Array:
    """Whether each member (…, member) is one of its sample's rows (…, 1, row). One search serves all samples."""
    samples = held.shape[:-1]
    offsets = height * np.arange(np.prod(samples, dtype=int)).reshape(samples)
    return np.isin(members + offsets, held + offsets[..., None])


class _Unseen(Population):
    weight: Node

    def weights(self, frame: Frame) -> Array:
        return super().weights(frame) * frame[self.weight]


class _UnseenStatistic(Statistic):
    def __init__(self, members: Population | None, weight: Node) -> None:
        super().__init__(members)
        self.inputs = (*self.inputs, weight)


def _reads_member(node: Node) -> bool:
    """A claim of validation is handed the members, as its learner is, but is the same for all of them."""
    if "new" not in node.roles or node.variable:
        return "new" in node.roles
    is_claim = isinstance(node.detail, Call) and any(TABLE_ROW_OF in str(s) for s in node.detail.slots)
    return not is_claim and any(map(_reads_member, node.parts))


class HeldOut(Task):
    """The task `plain`, scored on the rows that the sample does not hold. `by_row` knows which row a member is."""

    def __init__(self, plain: Guess, by_row: Guess, weight: Node) -> None:
        self.plain, self.by_row, self.target = plain, by_row, plain.target
        self.population, self.inputs = by_row.population, (*by_row.inputs, weight)
        self.bounded, self.requirement = by_row.bounded, by_row.requirement
        self._statistic = _UnseenStatistic(self.population, weight)

    def for_report(self, node: Node, plain: Statistic) -> Statistic:
        return self._statistic if "visible" in node.roles and _reads_member(node) else plain

    def unusable(self, frame: Frame, answer: Node) -> Array:
        return self.by_row.unusable(frame, answer)

    def regret(self, frame: Frame, answer: Node) -> Array:
        return self.by_row.regret(frame, answer) + (self.by_row.oracle_risk(frame) - self.oracle_risk(frame))

    def oracle_risk(self, frame: Frame) -> Array:
        """The model's own benchmark, who may not know the row."""

        def compute() -> Array:
            assert self.plain.population is not None
            read = {leaf: frame[leaf] for node in self.plain.inputs for leaf in node.leaves if leaf.draws}
            read = {leaf: value for leaf, value in read.items() if leaf.detail.role != "new"}
            own = self.plain.enter(Frame(frame.points, read, frame.counts, frame.randomness))
            return self.plain.oracle_risk(own)

        return frame.once("the benchmark's risk", compute)


def _lookups(node: Node) -> Iterator[tuple[Array, Node]]:
    """Each constant table that `node` reads at a random row, with its rows first, and that row."""
    for part in walk([node], through_variables=True):
        if vectors.is_selection(part) and not part.args[0].draws and part.args[-1].draws:
            (source, row), axis = part.args, part.detail
            # The state may have entered the table first, as in (d.y + shift)[row].
            for own in (own for own in walk([source]) if own.is_constant and source.shape[axis] in own.shape):
                rows = axis if own.shape == source.shape else own.shape.index(source.shape[axis])
                yield np.moveaxis(own.detail.value, rows, 0).reshape(source.shape[axis], -1), row


def _share_a_column(table: Array, other: Array) -> bool:
    return len(table) == len(other) and any((table == column[:, None]).all(0).any() for column in other.T)


def _source(row: Node, sample: Rows, height: int, reference: Array) -> _Source:
    drawn = row
    while drawn.variable:
        drawn = drawn.args[0]
    named = variables.variable(TABLE_ROW, "hidden", sample.block, row, row.span, ())
    if isinstance(drawn.detail, Draw) and kind_of(drawn) is Pick and not drawn.args[0].draws:
        return _Source(named, height, None)
    if (atoms := list_atoms([named], draws_of([named]), reference)) is None:
        raise row.span.error(
            "a predictor would be scored on rows of the table that it has seen, and the chance of that is unknown",
            "Draw the row itself, as in: hidden row ~ categorical(repeat(1 / rows, rows)).",
        )
    return _Source(named, height, atoms)


def _rows_of(table: Array, nodes: Iterable[Node]) -> Iterator[Node]:
    return (row for node in nodes for other, row in _lookups(node) if _share_a_column(table, other))


def _fixing(outcome: Node) -> Iterator[tuple[Array, Node]]:
    """Each table whose row fixes the outcome, and that row."""
    return ((table, member) for table, member in _lookups(outcome) if outcome.draws == member.draws)


def table_row(outcome: Node, column: Node, statements: Sequence[Syntax]) -> Node | None:
    """For each row of `column`, its number in the `data` table that fixes the outcome; None if it is from none."""
    names = {leaf.detail.name.partition("[")[0] for leaf in column.leaves}
    for table, _ in _fixing(outcome) if column.rows and names & from_data(statements) else ():
        for row in (row for row in _rows_of(table, [column]) if row.rows == column.rows and not row.shape):
            assert row.rows is not None
            return variables.variable(TABLE_ROW, "visible", row.rows, row, row.span, ())
    return None


def held_out(plain: Guess, samples: Sequence[Rows], reference: Array) -> HeldOut | None:
    """None unless the outcome is fixed by a row of a table from which one of `samples` is drawn too."""
    population, outcome = plain.population, plain.target
    assert population is not None
    for table, member in _fixing(outcome):
        rows = {row: sample for sample in samples for row in _rows_of(table, sample.variables.values())}
        if not rows:
            continue
        sources = tuple(_source(row, sample, len(table), reference) for row, sample in rows.items())
        unseen = np.prod([widen(s.left_out(reference), (len(reference), len(table))) for s in sources], 0)
        if unseen.min() < LEAST_UNSEEN:
            raise member.span.error(
                f"a predictor is scored only on rows that it has not seen, and a sample holds row "
                f"{unseen.min(0).argmin()} of this table more than {1 - LEAST_UNSEEN:.0%} of the time",
                "Draw fewer rows. If the table lists the kinds of member, and is no sample of them, "
                f"draw the outcome with '~', as in {outcome.detail.name} ~ normal(…, 0).",
            )
        behind = [node for node in walk([member], through_variables=True) if node.roles == {"population"}]
        hidden = dict.fromkeys([*population.known, *(node for node in behind if node.variable)])
        members = _Unseen(outcome, population.given, list(hidden), reference)
        arguments = (member, *(source.row for source in sources))
        members.weight = Node(_unseen_weight, arguments, member.span, sources, own_traits=ORDERED)
        by_row = type(plain)(outcome, plain.loss, members)
        by_row.charge(plain.cost)
        return HeldOut(plain, by_row, members.weight)
    return None
