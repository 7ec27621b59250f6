"""The samples of one block as count vectors, cut into tiles, with their probabilities."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from sdtframe.experiment.stages.ends import Ends
from sdtframe.experiment.stages.listing import Listings, list_ends
from sdtframe.graph.atoms import Atoms, list_atoms
from sdtframe.graph.distributions import kind_of
from sdtframe.graph.frame import Frame, widen
from sdtframe.graph.node import Block, Draw, Node, coordinates_of, draws_of
from sdtframe.graph.stages import is_adaptive
from sdtframe.graph.variables import checked_distribution
from sdtframe.numerics.arrays import Array, chunks
from sdtframe.numerics.caching import cached_property
from sdtframe.runtime.jobs import Lasting

_LOG_ZERO = -1e5  # stands for log 0, so that a count of 0 times it is 0
_UNDERFLOW = math.exp(-700)  # a smaller probability only marks a value as possible
_MOST_KINDS_OF_ROW = 2000
_RECTANGLE_SIDE = 96  # on longer ones, too many states have odds that would overflow


@dataclass(frozen=True)
class Factor(Lasting):
    """An independent part of the sample: a block of rows, or connected variables of a single draw."""

    atoms: Atoms | Ends
    block: Block
    coordinates: tuple[int, ...]
    successes: Node | None = (
        None  # a draw that counts the second of two kinds of row, and is all that is seen of them
    )

    @property
    def rows(self) -> int:
        return 1 if self.block.count is None else self.block.count

    @cached_property
    def log_cells(self) -> float:
        kinds = len(self.atoms)
        return math.lgamma(self.rows + kinds) - math.lgamma(self.rows + 1) - math.lgamma(kinds)

    @cached_property
    def log_window(self) -> float:
        """Of the number of cells that matter in one state, at worst."""
        if self.block.count is None:
            return self.log_cells
        kinds = len(self.atoms)
        return min(
            self.log_cells, (kinds - 1) * math.log(40 + 20 * math.sqrt(self.rows * (kinds - 1)) / kinds)
        )

    def probabilities(self, points: Array) -> Array:
        if self.successes is not None:
            chance = widen(checked_distribution(Frame(points), self.successes).trials()[1], (len(points), 1))
            return np.hstack([1 - chance, chance])
        if isinstance(self.atoms, Ends):
            return self.atoms.probabilities(points)
        parts = chunks(len(points), 2**18 / max(1, self.atoms.paths))
        return np.concatenate([self.atoms.probabilities(points[part]) for part in parts])


def factorise(variables: Sequence[Node], reference: Array, as_trials: bool = False) -> list[Factor] | None:
    """None unless every block that `variables` come from has finitely many kinds of row.

    With `as_trials`, a single draw that counts successes is taken as the rows that it counts.
    """
    if any(map(is_adaptive, variables)):
        found = factorise_in_turn(variables, reference, as_trials)
        return None if isinstance(found, str) else found
    factors = []
    for group in _groups(variables, _linked):
        if as_trials and (trials := _trials(group, reference)) is not None:
            factors.append(trials)
            continue
        atoms, block = list_atoms(group, draws_of(group), reference), group[0].detail.block
        if atoms is None or (block.count is not None and len(atoms) > _MOST_KINDS_OF_ROW):
            return None
        factors.append(Factor(atoms, block, tuple(coordinates_of(group))))
    return factors


def factorise_in_turn(
    variables: Sequence[Node], reference: Array, as_trials: bool = False, kept: Listings | None = None
) -> list[Factor] | str:
    """The same where blocks follow earlier ones: all that are connected make one factor. Else, why there is none."""
    factors, others = [], []
    for group in _groups(variables, lambda one, other: bool(_sources(one) & _sources(other))):
        if not any(is_adaptive(v) or follows_a_draw(v) for v in group):
            others += group
            continue
        if isinstance(ends := list_ends(group, reference, {} if kept is None else kept), str):
            return ends
        factors.append(Factor(ends, Block(group[0].detail.block.name, None), tuple(coordinates_of(group))))
    rest = factorise(others, reference, as_trials)
    return (
        "its sample follows its own data, and part of it cannot be listed" if rest is None else factors + rest
    )


def follows_a_draw(variable: Node) -> bool:
    """Its rows, or its distribution, depend on a single draw."""
    if variable.rows:
        return len(_sources(variable)) > 1
    return any(draw.args[0].draws for draw in variable.draws)


def _sources(variable: Node) -> set[Node | Block]:
    return {draw.rows or draw for draw in variable.draws} | {variable.rows or variable} - {variable}


def _groups(variables: Sequence[Node], linked: Callable[[Node, Node], bool]) -> list[list[Node]]:
    groups: list[list[Node]] = []
    for variable in variables:
        near = [group for group in groups if any(linked(variable, other) for other in group)]
        groups = [group for group in groups if group not in near] + [[*itertools.chain(*near), variable]]
    return sorted(groups, key=lambda group: (group[0].detail.block.name, min(v.detail.name for v in group)))


def _trials(group: Sequence[Node], reference: Array) -> Factor | None:
    draw = group[0].args[0]
    if len(group) > 1 or draw.core or draw.draws != {draw} or not isinstance(draw.detail, Draw):
        return None
    if not kind_of(draw).offers("trials") or (count := Frame(reference)[draw.args[0]].trials()[0]).ndim:
        return None
    block = Block(f"trials of {draw.detail.name}", int(count))
    return Factor(Atoms({}, [], 2, block), block, tuple(sorted(draw.coordinates)), draw)


def _linked(one: Node, other: Node) -> bool:
    return one.rows == other.rows and (one.rows is not None or bool(one.draws & other.draws))


@dataclass
class _Separated:
    """On a rectangle of cells, the multinomial coefficient is exp(along[k] + across[u]) × rest[k, u]."""

    along: Array
    across: Array
    rest: Array  # between 0 and 1
    steepest: float  # the largest log odds of the last two atoms at which nothing overflows


class Cells:
    """Some samples of one factor: count vectors (cell × atom), or for a single draw the atoms themselves."""

    def __init__(self, counts: Array, width: int = 0, valid: Array | None = None) -> None:
        self.counts = counts
        # With `width`, cells form a rectangle: the last free count × `width` settings of those before it.
        self.width, self.valid = width, valid

    def __len__(self) -> int:
        return len(self.counts)

    @cached_property
    def log_coefficient(self) -> Array:
        from scipy.special import gammaln

        result = np.full(len(self), gammaln(self.counts[0].sum() + 1))
        for column in self.counts.T.astype(int):
            start = column.min()
            result -= gammaln(np.arange(start + 1.0, column.max() + 2)).take(column - start)
        return result if self.valid is None else np.where(self.valid, result, -np.inf)

    def table(self, probabilities: Array, cutoff: float = 700) -> Array:
        """state × cell, with 0 for what is below exp(−cutoff)."""
        if self.counts.ndim == 1:
            table = probabilities[:, self.counts]
            return np.where(table > _UNDERFLOW, table, 0)
        return _exponential(_logs(probabilities) @ self.counts.T + self.log_coefficient, cutoff)

    def possible(self, probabilities: Array) -> Array:
        """state × cell; true also where the probability is too small to represent."""
        if self.counts.ndim == 1:
            return probabilities[:, self.counts] > 0
        return (probabilities == 0).astype(float) @ self.counts.T == 0

    def patterns(self) -> Array:
        """Cells with equal rows here are possible in the same states."""
        return (
            self.counts[:, None].astype(float) if self.counts.ndim == 1 else (self.counts > 0).astype(float)
        )

    @cached_property
    def separated(self) -> _Separated:
        from scipy.special import gammaln

        logs = self.log_coefficient.reshape(-1, self.width)
        k = self.counts[0, -2] + np.arange(len(logs))
        along = k * np.log(self.counts[:, -1].mean() + 1) - gammaln(k + 1)
        across = (logs - along[:, None]).max(0)
        rest = logs - along[:, None] - across
        steepest = (680 + rest[0].min()) / len(k) - np.diff(along).max(initial=0)
        return _Separated(along, across, np.exp(rest), steepest)


def _logs(probabilities: Array) -> Array:
    return np.maximum(np.log(probabilities), _LOG_ZERO)


def _exponential(logs: Array, cutoff: float) -> Array:
    return np.exp(logs, out=np.zeros(logs.shape), where=logs > -cutoff)


def count_reach(rows: int, probabilities: Array, cutoff: float | Array) -> Array:
    """Bernstein's bound: a count is further from its mean with probability below exp(−cutoff)."""
    variance = rows * probabilities * (1 - probabilities)
    return np.where(variance > 0, cutoff / 3 + np.sqrt(cutoff**2 / 9 + 2 * cutoff * variance), 0.5)


class Weights:
    """The probabilities of some cells in some states, ready to be multiplied into a table.

    A multinomial probability is a coefficient times a power for each count. On a rectangle of
    cells the powers split into one factor along and one across, so that no state needs a table of
    its own: the expectation is two matrix products. Odds that would overflow get a plain table.
    """

    def __init__(self, cells: Cells, probabilities: Array, factorised: bool, cutoff: float = 700) -> None:
        self.count = len(probabilities)
        self.split: Array | None = None
        cutoff = min(700, cutoff + math.log(len(cells)))
        if not (factorised and cells.width):
            self.table = cells.table(probabilities, cutoff)
            return
        parts, logs = cells.separated, _logs(probabilities)
        self.rest, odds = parts.rest, logs[:, -2] - logs[:, -1]
        self.split = odds < parts.steepest
        # States that have the same odds but for rounding, as many on a grid do, share the dear product.
        odds = odds[self.split]
        first = self.slant = np.arange(len(odds))
        if len(odds) > 12:
            _, first, self.slant = np.unique(odds.round(14), return_index=True, return_inverse=True)
        tilt = parts.along + np.outer(odds[first], np.arange(len(parts.along)))
        top = tilt.max(1, keepdims=True)
        self.along = _exponential(tilt - top, 700)
        self.across = _exponential(
            parts.across + logs[self.split] @ cells.counts[: cells.width].T + top[self.slant], cutoff
        )
        self.edge = None
        if not self.split.all():
            # Such odds leave the last atom few rows, so only the cells along one edge matter.
            last, rows = probabilities[~self.split, -1], int(cells.counts[0].sum())
            near = cells.counts[:, -1] <= (rows * last + count_reach(rows, last, cutoff)).max()
            self.edge = (near & cells.valid).nonzero()[0]
            edge_logs = logs[~self.split] @ cells.counts[self.edge].T + cells.log_coefficient[self.edge]
            self.table = _exponential(edge_logs, cutoff)

    def times(self, values: Array, rows: Array | None = None) -> Array:
        """(cell × anything) → (state × anything), for all states or for `rows`."""
        if self.split is None:
            return (self.table if rows is None else self.table.take(rows, 0)) @ values
        split, along, across, slant = self.split, self.along, self.across, self.slant
        if rows is not None:
            split, place = split[rows], split.cumsum()[rows] - 1
            slant, across = slant[place[split]], across[place[split]]
            if len(slant) < len(along):
                along, slant = along[slant], np.arange(len(slant))
        result = np.empty((len(split), values.shape[1]))
        if self.edge is not None:
            table = self.table if rows is None else self.table[(rows - place - 1)[~split]]
            result[~split] = table @ values[self.edge]
        if len(slant):
            partial = along @ (values.T.reshape(-1, *self.rest.shape) * self.rest)
            result[split] = np.vecdot(partial.take(slant, 1), across).T
        return result

    def transposed(self, weights: Array) -> Array:
        """(state × anything) → (cell × anything)."""
        if self.split is None:
            return self.table.T @ weights
        across = weights[self.split].T[:, :, None] * self.across
        result = (self.along[self.slant].T @ across * self.rest).reshape(weights.shape[1], -1).T
        if self.edge is not None:
            result[self.edge] += self.table.T @ weights[~self.split]
        return result


class Lattice(Lasting):
    """All samples of a factor, in tiles of at most `most` cells."""

    def __init__(self, factor: Factor, most: int) -> None:
        self.factor = factor
        self.kinds, self.rows = len(factor.atoms), factor.rows
        self._cells: dict[int, Cells] = {}
        self._surveys: dict[int, Cells] = {}
        self.most = most

    @cached_property
    def boxes(self) -> Array:
        """Not before they are needed: the planner makes engines that it then passes over."""
        if self.factor.block.count is None:
            return np.array([[[part.start], [part.stop - 1]] for part in chunks(self.kinds, self.most)])
        side = max(1024, 4 * math.sqrt(self.rows)) if self.kinds == 2 else _RECTANGLE_SIDE
        return np.array(
            self._split(np.zeros(self.kinds, int), np.full(self.kinds, self.rows), self.most, side)
        )

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_cells": {}, "_surveys": {}}

    def _split(self, low: Array, high: Array, most: int, side: float) -> list[Array]:
        """Boxes (2 × atom) of lowest and highest counts."""
        low, high = (
            np.maximum(low, self.rows - (high.sum() - high)),
            np.minimum(high, self.rows - (low.sum() - low)),
        )
        if (low > high).any():
            return []
        widths = (high - low + 1)[:-1]
        if widths.max(initial=1) <= side and self._size(widths, self.rows - low[:-1].sum()) <= most:
            return [np.array([low, high])]
        axis = int(widths.argmax())
        pieces = max(2, math.ceil(widths[axis] / min(side, most)))
        edges = low[axis] + np.arange(pieces + 1) * widths[axis] // pieces
        boxes = []
        for start, stop in zip(edges, edges[1:], strict=False):
            part_low, part_high = low.copy(), high.copy()
            part_low[axis], part_high[axis] = start, stop - 1
            part_low[-1], part_high[-1] = 0, self.rows
            boxes += self._split(part_low, part_high, most, side)
        return boxes

    @staticmethod
    def _size(widths: Array, spare: int) -> float:
        free = int((widths > 1).sum())
        return min(math.prod(map(int, widths)), math.comb(int(spare) + free, free))

    @cached_property
    def sizes(self) -> list[float]:
        """Of each tile, in cells, at most."""
        return [self._box_size(low, high) for low, high in self.boxes]

    def _box_size(self, low: Array, high: Array) -> float:
        if self.factor.block.count is None:
            return float(high[0] - low[0] + 1)
        return self._size((high - low + 1)[:-1], self.rows - low[:-1].sum())

    def every(self) -> Cells:
        """The cells of all tiles."""
        tiles = map(self.cells, range(len(self.boxes)))
        return Cells(np.concatenate([t.counts if t.valid is None else t.counts[t.valid] for t in tiles]))

    def cells(self, tile: int) -> Cells:
        cells = self._cells.get(tile)
        if cells is None:
            if len(self._cells) * self.sizes[tile] * self.kinds > 2**23:
                self._cells = {}
            cells = self._cells[tile] = self._list(*self.boxes[tile])
        return cells

    def _list(self, low: Array, high: Array) -> Cells:
        if self.factor.block.count is None:
            return Cells(np.arange(low[0], high[0] + 1))
        if self.kinds == 1:
            return Cells(np.array([[float(self.rows)]]))
        head = np.zeros((1, 0), int)
        for atom in range(self.kinds - 2):
            spare = self.rows - head.sum(1) - low[atom:-1].sum()
            options = np.minimum(high[atom] - low[atom], spare) + 1
            step = np.arange(options.sum()) - np.repeat(options.cumsum() - options, options)
            head = np.column_stack([np.repeat(head, options, 0), low[atom] + step])
        left = self.rows - head.sum(1)
        k = np.arange(low[-2], high[-2] + 1)[:, None]
        valid = (k <= left).ravel()
        # Stored atom by atom, since reductions run along the cells.
        counts: Array = np.empty((self.kinds, len(k), len(head)))
        counts[:-2], counts[-2] = head.T[:, None], np.minimum(k, left)
        counts[-1] = left - counts[-2]
        counts = counts.reshape(self.kinds, -1)
        if self.kinds > 2 and valid.mean() > 0.45 and len(valid) >= 1000:
            return Cells(counts.T, len(head), valid)
        return Cells(np.ascontiguousarray(counts[:, valid]).T)

    def touched(self, probabilities: Array, cutoff: float) -> Array:
        """state × tile: false only where a bound puts the tile's probability under exp(−cutoff)."""
        result = np.ones((len(probabilities), len(self.boxes)), bool)
        if self.factor.block.count is None or len(self.boxes) == 1:
            return result
        centre, reach = self.rows * probabilities, count_reach(self.rows, probabilities, cutoff)
        for atom in range(self.kinds):
            result &= (centre - reach)[:, atom, None] <= self.boxes[:, 1, atom]
            result &= (centre + reach)[:, atom, None] >= self.boxes[:, 0, atom]
        # Chernoff's bound for a convex set cuts the corners off: exp(−the least deviance of a count in the tile).
        state, tile = np.nonzero(result)
        mean = np.maximum(centre[state], 1e-300)
        nearest = np.clip(mean, self.boxes[tile, 0], self.boxes[tile, 1])
        deviance = nearest * np.log(np.maximum(nearest, 1e-300) / mean) - nearest + mean
        result[state, tile] = deviance.sum(1) <= cutoff
        return result

    def survey(self, most: int) -> Cells:
        """A few cells from all over, the most extreme first."""
        if most not in self._surveys:
            self._surveys[most] = self._from_all_over(most)
        return self._surveys[most]

    def _from_all_over(self, most: int) -> Cells:
        if self.factor.block.count is None:
            return Cells(np.linspace(0, self.kinds - 1, min(self.kinds, max(2, most))).round().astype(int))
        if self.kinds == 2 and self.rows < most:
            return Cells(np.column_stack([np.arange(self.rows + 1.0), np.arange(self.rows, -1.0, -1)]))
        rng = np.random.default_rng(0)
        corners = np.eye(self.kinds, dtype=int)
        beside = (self.rows - 1) * corners[rng.integers(self.kinds, size=most // 4)] + corners[
            rng.integers(self.kinds, size=most // 4)
        ]
        inner = rng.multinomial(self.rows, rng.dirichlet(np.full(self.kinds, 0.3), size=most // 2))
        counts = np.vstack(
            [self.rows * corners[: max(2, most)], beside[: len(beside) * (self.rows > 0)], inner]
        )
        return Cells(np.unique(counts, axis=0).astype(float))
