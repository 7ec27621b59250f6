"""Every sample that a rule can meet, and what is at stake on each in some states.

This is the transpose of an engine's expectation: an engine sums over samples in each state, and
Bayes' rule sums over states on each sample.
"""

from __future__ import annotations

import copy
import dataclasses
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from sdtframe.errors import SdtError
from sdtframe.experiment.finite import Cells, Factor, Lattice, factorise
from sdtframe.experiment.joint import cell_frame
from sdtframe.graph import actions, calls, enumeration, reductions, variables
from sdtframe.graph.frame import Frame, widen
from sdtframe.graph.node import Node, draws_of, leaves_of
from sdtframe.model.blocks import POPULATION
from sdtframe.model.problem import Problem
from sdtframe.model.tasks import Choose
from sdtframe.numerics.arrays import Array, chunks, distinct_rows, weigh
from sdtframe.optimal.layout import Layout, Part
from sdtframe.optimal.line import Line
from sdtframe.optimal.stakes import answer_shape, is_quadratic, stakes_of
from sdtframe.optimal.table import Table
from sdtframe.plugin.offers import Predictor
from sdtframe.risk.engine import distinct_laws

MOST_ANSWERS = 2_000_000
MOST_JOINT_CASES = 200_000  # where the loss reads the sample, so that every state needs its own table
_MOST_COUNTS = 30_000_000
_TILE_CELLS = 2048
_NEGLIGIBLE = 1e-13  # a state's probability of a whole tile
_BACKGROUND_NUMBERS = 4e6
_FEWEST_NEAR = 128


@dataclass
class Block:
    """Some decisions, each one element of the answer in one case, and the states that can lead to them."""

    decisions: Array
    rows: Array
    mass: Array  # state × decision: probability × weight
    value: Array  # action × state × (decision, or 1 where all share it)


@dataclass
class _Tile:
    cells: list[Cells]
    bins: slice
    cases: Array  # cell × (member, or member × row)


class Samples:
    """Building one refuses, at once, a problem that is too large or of the wrong kind."""

    def __init__(self, problem: Problem) -> None:
        self.problem, self.task = problem, problem.task
        self.span = self.task.inputs[0].span
        self.quadratic, self.elements = is_quadratic(self.task), math.prod(answer_shape(self.task))
        seen = [variable for variable in problem.variables if variable.detail.role == "visible"]
        read = leaves_of(self.task.inputs, "visible", "hidden")
        for node in (node for node in self.task.inputs if "order" in node.traits):
            raise node.span.error("the best possible rule needs a loss that ignores the order of the rows")
        self.line = None
        if not all(map(enumeration.is_discrete, draws_of([*seen, *read]))):
            self.line = Line(seen, read)
            beside = self.line.discrete_beside([*seen, *read])
            seen = [variable for variable in seen if variable in beside]
        else:
            beside = list(dict.fromkeys([*seen, *read]))
        self.separable = not read and len(beside) == len(seen)
        self.factors = self._factorised(beside)
        self.arguments: list[Node] = []
        self.layout = self._lay_out(seen)
        self.coordinates = sorted(frozenset().union(*(v.coordinates for v in problem.variables)))
        self.refuse_if_large()
        self.tiles: list[_Tile] = []

    def _factorised(self, listed: Sequence[Node]) -> list[Factor]:
        implied = {variable.present for variable in listed}
        factors = factorise([v for v in listed if v not in implied], self.problem.reference)
        if factors is None or self.line and any(f.block == self.line.draw.rows for f in factors):
            raise listed[0].span.error(
                "the samples of this model cannot be listed",
                "Each block must draw its own values, few in number and the same ones in every state.",
            )
        return factors

    def _lay_out(self, seen: list[Node]) -> Layout:
        parts, own_row, target = [], None, getattr(self.task, "target", None)
        if self.line is not None:
            variable = self.line.variable
            parts.append(
                Part({variable.detail.name: ()}, 1 if variable.rows else None, np.zeros((0, 1)), np.zeros(2))
            )
            self.arguments.append(variable)
        for factor in self._factorised(seen):
            own = [variable for variable in seen if variable in factor.atoms.values]
            if target is not None and target.rows == factor.block:
                own_row = len(parts)
            parts.append(_part(own, factor.atoms.values, factor.block.count))
            self.arguments += own
        population = self.task.population
        if population is not None and population.drawn:
            raise population.known[0].span.error(
                "the members of the population are too many to list",
                "The best possible rule needs covariates and hidden variables with few values.",
            )
        if population is not None and population.given:
            listed = {
                variables.variable(
                    f"new.{v.detail.name}", "new", POPULATION, v, v.span, v.shape
                ): population.bindings()[v]
                for v in population.given
            }
            parts.append(_part(list(listed), listed, None))
            self.arguments += listed
        return Layout(tuple(parts), own_row)

    def refuse_if_large(self, bins: int = 2000) -> None:
        bins = bins if self.line else 1
        members = 1 if self.task.population is None else self.task.population.members
        cells = sum(factor.log_cells for factor in self.factors) + math.log(bins)
        rows = getattr(getattr(self.task, "target", None), "rows", None)
        kinds = math.prod(len(factor.atoms) for factor in self.factors if factor.block == rows)
        needed = cells + math.log(self.elements * members * kinds)
        most = MOST_ANSWERS if self.separable else MOST_JOINT_CASES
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

    def check_loss(self, points: Array) -> None:
        """Refuses a loss of the wrong kind, from a few samples at `points`."""
        frame = cell_frame(self.factors, self._surveyed(), points)
        if self.line is not None:
            frame = self.line.bound(frame, len(self.factors), np.ones(1))
        stakes_of(self.task, self.task.enter(frame))

    def _surveyed(self) -> list[Cells]:
        return [Lattice(factor, 2**18).survey(int(200 ** (1 / len(self.factors)))) for factor in self.factors]

    def prepared(self, points: Array, standard_errors: float, fineness: int) -> Samples:
        """Ready for work. `points` cover the states, which lie up to `standard_errors` apart."""
        if self.line is None:
            return self._tiled(None)
        bins = int(np.clip(120 * (13 + standard_errors), 2000, 40_000))
        self.refuse_if_large(bins)
        bins *= fineness
        cells = self._surveyed()
        chosen = points[np.unique(np.linspace(0, len(points) - 1, 400).astype(int))]
        return self._tiled(self.line.edges(cell_frame(self.factors, cells, chosen), len(cells), bins))

    def refined(self, times: int) -> Samples:
        """With each bin of the continuous draw cut into `times`."""
        edges = self.layout.parts[0].edges
        assert edges is not None
        return self._tiled(
            np.interp(np.arange((len(edges) - 1) * times + 1) / times, np.arange(len(edges)), edges)
        )

    def _tiled(self, edges: Array | None) -> Samples:
        samples = copy.copy(self)
        if edges is not None:
            line, *others = self.layout.parts
            samples.layout = Layout((dataclasses.replace(line, edges=edges), *others), self.layout.own_row)
        pieces, room = [], math.log(_TILE_CELLS)
        for factor in self.factors:
            share = factor.log_cells / max(room, sum(f.log_cells for f in self.factors))
            # Only with few kinds of row does a state keep to a few tiles.
            most = max(16, int(math.exp(share * room) + 1)) if len(factor.atoms) <= 4 else 2**14
            lattice = Lattice(factor, most)
            own = [_valid(lattice.cells(tile)) for tile in range(len(lattice.boxes))]
            pieces.append(own if self.separable else [Cells(np.concatenate([part.counts for part in own]))])
        count = 1 if edges is None else len(edges) - 1
        stretches = chunks(count, max(_TILE_CELLS, count / 16) if self.separable else count)
        samples.tiles = [
            samples._tile(list(cells), bins) for bins, *cells in itertools.product(stretches, *pieces)
        ]
        return samples

    def _frame(self, cells: list[Cells], bins: slice, points: Array) -> Frame:
        frame = cell_frame(self.factors, cells, points)
        if self.line is not None:
            frame = self.line.bound(frame, len(cells), self.layout.parts[0].centres[bins])
        return self.task.enter(frame)

    def _sizes(self, cells: list[Cells], bins: slice) -> tuple[int, ...]:
        return (*[bins.stop - bins.start] * (self.line is not None), *map(len, cells))

    def _tile(self, cells: list[Cells], bins: slice) -> _Tile:
        frame = self._frame(cells, bins, self.problem.reference[:1])
        cases = self.layout.locate(
            [frame[n] if n.kind == "column" else frame.filled(n) for n in self._passed()]
        )
        members = 1 if self.task.population is None else self.task.population.members
        rows = getattr(getattr(self.task, "target", None), "rows", None)
        if rows is not None and self.layout.own_row is None:
            cases = cases[..., None]
        sizes = self._sizes(cells, bins)
        cases = np.broadcast_to(cases, (*sizes, 1, members, *([] if rows is None else [frame.height(rows)])))
        return _Tile(cells, bins, cases.reshape(math.prod(sizes), -1))

    def _passed(self) -> list[Node]:
        return [reductions.column(n, n.rows is not None, n.span) if n.core else n for n in self.arguments]

    def table(self, choices: Array) -> Table:
        """From action × decision: the answer itself, or the probability of each action."""
        if isinstance(self.task, Choose):
            table = Table(self.layout, np.ascontiguousarray(choices.T))
        else:
            answers = choices[-1].reshape(-1, *answer_shape(self.task))
            table = Table(self.layout, answers, smooth=self.quadratic and self.line is not None)
        return table.in_few_steps() if self.line is not None and not self.quadratic else table

    def answer(self, table: Table) -> Node:
        """The table as an expression, for the engines to judge like any predictor."""
        offer = Predictor(table.look_up, f"the table {table.digest}", weighted=True)
        rows = None if self.layout.own_row is None else self.task.target.rows  # type: ignore[attr-defined]
        call = calls.Call(offer, tuple(range(len(self.arguments))))
        node = Node(calls.broadcasting, tuple(self._passed()), self.span, call, table.answers.shape[1:], rows)
        return actions.from_vector(node) if isinstance(self.task, Choose) else node

    def blocks(self, points: Array) -> tuple[list[Block], Array]:
        """With, for each state, the regret that no rule can avoid and the blocks therefore leave out."""
        if not self.separable:
            mass, value, spread = self._jointly(points)
            return [Block(np.arange(mass.shape[1]), np.arange(len(points)), mass, value)], spread
        weight, value, spread = self._by_slot(points)
        return list(self._tile_by_tile(points, weight, value)), spread

    def pooled(self, points: Array, weights: Array, everywhere: bool = False) -> tuple[Array, Array, float]:
        """Under a prior: each decision's mass, its mean value (action × decision), and the Bayes regret.

        With `everywhere`, tails are made heavier, so that no decision is left without an answer.
        """
        count = self.layout.size * self.elements
        mass, mean, spread = np.zeros(count), np.zeros((1, count)), 0.0
        for block, own_spread in self._weighted(points, weights, everywhere):
            own = block.mass.sum(0)
            shares = block.mass / np.where(own > 0, own, 1)
            centre = np.einsum("asd,sd->ad", block.value, shares)
            mean = mean if len(mean) == len(centre) else np.zeros((len(centre), count))
            before, total = mass[block.decisions], mass[block.decisions] + own
            change, share = centre - mean[:, block.decisions], own / np.where(total > 0, total, 1)
            spread += own_spread
            if self.quadratic:
                spread += (
                    np.vdot(block.mass, (block.value[0] - centre) ** 2) + (before * share) @ change[0] ** 2
                )
            mass[block.decisions] = total
            mean[:, block.decisions] += share * change
        return mass, mean, float(spread if self.quadratic else mass @ mean.min(0))

    def _weighted(self, points: Array, weights: Array, everywhere: bool) -> Iterator[tuple[Block, float]]:
        if not self.separable:
            for part in chunks(len(points), 2**21 / (self.tiles[0].cases.size * self.elements)):
                mass, value, spread = self._jointly(points[part], everywhere)
                rows = np.arange(part.start, part.stop)
                yield (
                    Block(np.arange(mass.shape[1]), rows, mass * weights[part, None], value),
                    float(spread @ weights[part]),
                )
            return
        weight, value, spread = self._by_slot(points)
        points, law = distinct_laws(points, self.coordinates)
        weight, value, within = _merged(weight * weights[:, None], value, law, len(points), self.quadratic)
        left_out = float(spread @ weights + within.sum())
        for part in chunks(len(points), len(points) if everywhere else 1024):
            for block in self._tile_by_tile(points[part], weight[part], value[:, part], everywhere):
                yield block, left_out
                left_out = 0.0

    def _by_slot(self, points: Array) -> tuple[Array, Array, Array]:
        """state × slot, where a slot is an element of the answer for the members who look alike."""
        stakes = stakes_of(self.task, self.task.enter(Frame(points)))
        slots = (distinct_rows(self.tiles[0].cases[:1].T.astype(float))[1], np.arange(self.elements))
        groups = (slots[0][:, None] * self.elements + slots[1]).ravel()
        weight, value = (
            stakes.weight.reshape(len(points), -1),
            stakes.value.reshape(-1, len(points), len(groups)),
        )
        weight, value, spread = _merged(
            weight.T, value.swapaxes(1, 2), groups, groups.max() + 1, self.quadratic
        )
        return weight.T, value.swapaxes(1, 2), spread

    def _tile_by_tile(
        self, points: Array, weight: Array, value: Array, everywhere: bool = False
    ) -> Iterator[Block]:
        members = distinct_rows(self.tiles[0].cases[:1].T.astype(float))[0]
        laws = [factor.probabilities(points) for factor in self.factors]
        tables: dict[int, Array] = {}  # with several factors, each one's cells recur in many tiles
        for tile in self.tiles:
            if everywhere and self.line is None:
                rows = self._nearest(tile, laws, len(points))
                parts = self._probabilities(tile, points[rows], [law[rows] for law in laws], {}, everywhere)
            else:
                parts = self._probabilities(tile, points, laws, tables if len(laws) > 1 else {}, everywhere)
                reach = math.prod((part.sum(1) for part in parts), start=np.ones(len(points)))
                rows = np.flatnonzero(reach > (_NEGLIGIBLE if len(self.tiles) > 1 and not everywhere else 0))
                parts = [part[rows] for part in parts]
            joint = np.ones((len(rows), 1))
            for part in parts if len(rows) else ():
                joint = (joint[:, :, None] * part[:, None]).reshape(len(rows), -1)
            for slot in range(weight.shape[1] if len(rows) else 0):
                decisions = (
                    tile.cases[:, members[slot // self.elements]] * self.elements + slot % self.elements
                )
                yield Block(decisions, rows, joint * weight[rows, slot, None], value[:, rows, slot, None])

    def _nearest(self, tile: _Tile, laws: list[Array], count: int) -> Array:
        """The states in which the middle of the tile is most likely."""
        most = max(_FEWEST_NEAR, int(_BACKGROUND_NUMBERS / self.layout.size))
        if count <= most or len(self.tiles) < 16:  # with few tiles, the middle of one says little
            return np.arange(count)
        closeness = np.zeros(count)
        for cells, law in zip(tile.cells, laws, strict=True):
            if cells.counts.ndim == 1:
                closeness += np.log(cells.table(law).sum(1) + 1e-30)
            else:
                closeness += np.log(law + 1e-3 / max(1, cells.counts[0].sum())) @ cells.counts.mean(0)
        return np.flatnonzero(closeness >= np.sort(closeness)[-most] - 1e-6)

    def _probabilities(
        self, tile: _Tile, points: Array, laws: list[Array], tables: dict[int, Array], everywhere: bool
    ) -> list[Array]:
        """state × cell, for each independent part of a tile."""
        for cells, law in zip(tile.cells, laws, strict=True):
            if id(cells) not in tables:
                tables[id(cells)] = _heavy(cells, law, len(laws)) if everywhere else _light(cells.table(law))
        parts = [tables[id(cells)] for cells in tile.cells]
        if self.line is not None:
            mass = self._bins(tile, cell_frame(self.factors, tile.cells, points), everywhere)
            if mass.size > len(mass) * len(points):  # it depends on the discrete draws
                joint = math.prod(
                    (
                        part.T.reshape(-1, *(1,) * (len(parts) - k - 1), len(points))
                        for k, part in enumerate(parts)
                    ),
                    start=mass[..., 0],
                )
                return [joint.reshape(-1, len(points)).T]
            parts.insert(0, mass.reshape(len(mass), -1).T)
        return parts

    def _bins(self, tile: _Tile, frame: Frame, everywhere: bool) -> Array:
        edges = self.layout.parts[0].edges
        assert self.line is not None and edges is not None
        edges = np.concatenate([[-np.inf], edges[1:-1], [np.inf]])[tile.bins.start : tile.bins.stop + 1]
        mass = widen(self.line.probabilities(frame, len(tile.cells), edges), (len(frame.points), 1))
        return mass + 1e-40 * everywhere

    def _jointly(self, points: Array, everywhere: bool = False) -> tuple[Array, Array, Array]:
        """state × decision, summed over what is hidden."""
        (tile,) = self.tiles
        sizes, groups = self._sizes(tile.cells, tile.bins), tile.cases[..., None] * self.elements
        groups, found = (groups + np.arange(self.elements)).ravel(), []
        for part in chunks(len(points), 2**20 / len(groups)):
            own, count = points[part], part.stop - part.start
            laws = [factor.probabilities(own) for factor in self.factors]
            joint = np.ones((1, count))
            for table in self._probabilities(tile, own, laws, {}, everywhere):
                joint = (joint[:, None] * table.T).reshape(-1, count)
            stakes = stakes_of(self.task, self._frame(tile.cells, tile.bins, own))
            tail = stakes.weight.shape[-2 - getattr(getattr(self.task, "target", None), "core", 0) :]

            def laid_out(array: Array, shape: tuple[int, ...] = (*sizes, *tail), count: int = count) -> Array:
                return np.broadcast_to(array, shape).reshape(math.prod(sizes), count, -1).swapaxes(1, 2)

            weight = weigh(joint[:, None], laid_out(stakes.weight)).reshape(-1, count)
            value = np.array([laid_out(each).reshape(-1, count) for each in stakes.value])
            found.append(_merged(weight, value, groups, self.layout.size * self.elements, self.quadratic))
        weights, values, spreads = zip(*found, strict=True)
        return np.hstack(weights).T, np.concatenate(values, 2).swapaxes(1, 2), np.concatenate(spreads)


def _part(own: Sequence[Node], listed: dict[Node, Array], rows: int | None) -> Part:
    columns = []
    for variable in own:
        values = listed[variable].reshape(len(listed[variable]), -1)
        if variable.present is not None:
            values = np.where(listed[variable.present].reshape(len(values), -1) == 1, values, np.nan)
        columns.append(values)
    atoms = np.hstack(columns)
    # Sorted, with what is missing last: a saved rule then does not depend on how the model was written.
    atoms = np.unique(np.where(np.isnan(atoms), np.inf, atoms), axis=0)
    return Part({v.detail.name: v.shape for v in own}, rows, np.where(atoms == np.inf, np.nan, atoms))


def _valid(cells: Cells) -> Cells:
    return cells if cells.valid is None else Cells(cells.counts[cells.valid])


def _light(table: Array) -> Array:
    """Without the numbers whose products would underflow, which is slow."""
    return np.where(table > 1e-40, table, 0)


def _heavy(cells: Cells, law: Array, factors: int) -> Array:
    """Probabilities whose far tails keep their order but never underflow."""
    if cells.counts.ndim == 1:
        return cells.table(law) + 1e-30 / factors
    logs = np.maximum(np.log(law), -1e5) @ cells.counts.T + cells.log_coefficient
    bend = 250 / factors
    return np.exp(np.where(logs > -bend, logs, -2 * bend - bend**2 / np.minimum(logs, -bend)))


def _merged(
    weight: Array, value: Array, groups: Array, count: int, quadratic: bool
) -> tuple[Array, Array, Array]:
    """Joins the rows of each group: their weight, their mean value, and by column the squares about it."""
    from scipy.sparse import csc_array

    if count == len(groups) and np.array_equal(groups, np.arange(count)):
        return weight, value, np.zeros(weight.shape[1])
    summing = csc_array((np.ones(len(groups)), groups, np.arange(len(groups) + 1)), (count, len(groups)))
    total = summing @ weight
    mean = np.array([summing @ (weight * each) for each in value]) / np.where(total > 0, total, 1)
    spread = (weight * (value[0] - mean[0, groups]) ** 2).sum(0) if quadratic else np.zeros(weight.shape[1])
    return total, mean, spread
