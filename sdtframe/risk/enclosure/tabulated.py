"""Where a table of features, which the state does not move, gives the regret."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np

from sdtframe.experiment.arrivals import Arrivals
from sdtframe.experiment.enclosed import atom_chances, cell_chances
from sdtframe.experiment.finite import Cells, Factor
from sdtframe.experiment.interpolant import MOST_NESTED_ROWS, Interpolant
from sdtframe.experiment.splits import Splits
from sdtframe.graph.boxes import Boxes
from sdtframe.graph.frame import Frame
from sdtframe.model.tasks import Integrand
from sdtframe.numerics.arrays import Array, find_rows
from sdtframe.numerics.caching import cached_property
from sdtframe.numerics.enclosure import Enclosure, within
from sdtframe.risk.counts import cost
from sdtframe.risk.counts.engine import CountsEngine
from sdtframe.risk.enclosure.base import EnclosedRisk, with_unlisted

WORK_PER_SECOND = 1e8  # converts the engines' guesses, which are made from the model alone
_LISTING_WORK = 150  # for each count, of finding a vector of counts among all
_TERMS_A_BOX = 7  # of a series, along each share
_MOST_CELLS = 2**27  # of a table that is held whole
# Of a table's largest entry. A squared error is a small difference of its features, and a chance is not.
NEGLIGIBLE = {"number": 1e-12, "action": 1e-10}
_SHARP = 1e-9  # of a series' own size


class TabulatedRisk(EnclosedRisk):
    """Of several integrands at once, if they differ only in their tables: each box's owner picks one."""

    def __init__(self, integrands: Sequence[Integrand], engine: CountsEngine) -> None:
        super().__init__(integrands[0])
        self.integrands, self.engine, self.factors = integrands, engine, engine.factors
        for own in integrands:
            seconds = cost.table_seconds(self.factors, own)[1] * engine.share_untabulated(own)
            self.setup += seconds * WORK_PER_SECOND

    def tables(self, places: Sequence[Callable[[Cells], list[Array]]], shape: Sequence[int]) -> Array:
        """integrand × feature × `shape`."""
        tables = [self.engine.whole_table(own, places, shape) for own in self.integrands]
        return np.array(tables) if len(tables) > 1 else tables[0][None]

    @cached_property
    def _centres(self) -> Array:
        return np.array([self.engine.centre(own) for own in self.integrands])[:, None]

    def expected(self, boxes: Boxes) -> Enclosure | Array:
        """box × feature."""
        raise NotImplementedError

    def __call__(self, boxes: Boxes, measure: str, accuracy: Array) -> Enclosure:
        frame = self.entered(Frame(boxes), measure)
        expected, centre = self.expected(boxes), self._centres[boxes.owner % len(self._centres)]
        return self.from_features(frame, expected, centre, measure)


class SummedRisk(TabulatedRisk):
    """Σ probability × feature over all samples, one factor at a time."""

    def __init__(self, integrands: Sequence[Integrand], engine: CountsEngine) -> None:
        super().__init__(integrands, engine)
        self.sizes = [math.exp(factor.log_cells) for factor in self.factors]
        counts = sum(
            size * (1 if f.block.count is None else len(f.atoms))
            for size, f in zip(self.sizes, self.factors, strict=True)
        )
        self.setup += (
            math.prod(self.sizes) + _LISTING_WORK * counts
            if math.prod(self.sizes) <= _MOST_CELLS
            else math.inf
        )

    def work_per_box(self, terms: int) -> float:
        paths = sum(factor.atoms.paths for factor in self.factors)
        later = math.prod(self.sizes[1:])
        factors = sum(
            size * max(1, min(f.rows, len(f.atoms))) for size, f in zip(self.sizes, self.factors, strict=True)
        )
        return terms * (self.steps + 6 * paths + 3 * factors + 3 * later + math.prod(self.sizes) / 100)

    @cached_property
    def _table(self) -> tuple[list[Cells], Array]:
        cells = [lattice.every() for lattice in self.engine.lattices]
        places = [functools.partial(_places, own) for own in cells]
        return cells, self.tables(places, list(map(len, cells)))

    def expected(self, boxes: Boxes) -> Enclosure | Array:
        cells, tables = self._table
        if not cells:
            return tables[boxes.owner % len(tables)]
        (table,) = tables
        flat = table.reshape(len(table), -1)
        boxes.variables.meter.add(len(boxes) * boxes.variables.terms * table.size / 100)
        first, *others = (
            cell_chances(own, atom_chances(factor, boxes), np.arange(len(own))[:, None])
            for factor, own in zip(self.factors, cells, strict=True)
        )
        matrix = np.moveaxis(table, 1, -1).reshape(-1, len(first)).astype(float)
        total = first.summed(lambda own: matrix @ own, lambda own: np.abs(matrix) @ own)
        for chances in others[::-1]:
            total = (total.reshape(-1, len(chances), len(boxes)) * chances).sum(1)
        low, high = flat.min(1), flat.max(1)
        return with_unlisted(within(total.swapaxes(0, 1), low, high), np.maximum(1.0 * high, -1.0 * low))


def _places(every: Cells, cells: Cells) -> list[Array]:
    return [cells.counts if cells.counts.ndim == 1 else find_rows(cells.counts, every.counts)]


class InterpolatedRisk(TabulatedRisk):
    """For counts of a few kinds of row, and Poisson counts: a polynomial stands in for the sum."""

    splits: Sequence[Splits | Arrivals] = ()  # of each factor

    def __init__(self, integrands: Sequence[Integrand], engine: CountsEngine, whole: Boxes) -> None:
        super().__init__(integrands, engine)
        self.splits = [Arrivals.of(factor, whole) or Splits(factor, whole) for factor in self.factors]
        self.shares = [share for own in self.splits for share in own.ranges(whole)]
        cells = math.prod(share.rows + 1.0 for share in self.shares)
        last = self.shares[-1]
        too_large = cells > _MOST_CELLS or any(s.earlier and s.rows > MOST_NESTED_ROWS for s in self.shares)
        if (
            self.integrand.answer.kind == "action"
        ):  # a rough table keeps its whole series, and needs a box a standard error
            terms = math.prod(share.degree + 1.0 for share in self.shares)
            self.foreseen = terms / _TERMS_A_BOX ** len(self.shares) * terms / (self.shares[0].degree + 1) / 2
        band = min(1, 20 / math.sqrt(last.rows + 1))  # the share of the counts that matter at one node
        # A long table of decisions is level but for a few bands.
        weights = last.rows * band * (3 * last.degree if self.integrand.answer.kind == "number" else 500)
        self.setup += (
            math.inf
            if too_large
            else len(integrands)
            * cells
            * (2 + 8 * sum(bool(share.earlier) for share in self.shares) + last.degree * band / 100)
            + weights
        )

    @staticmethod
    def suits(factors: list[Factor], whole: Boxes | None = None) -> bool:
        """With no more rows than kinds of row, a sum is shorter than any polynomial in their shares.

        Poisson counts are considered only given the `whole` set of states.
        """
        return all(
            whole and Arrivals.of(f, whole) if f.block.count is None else not f.rows <= len(f.atoms) > 3
            for f in factors
        ) and any(len(f.atoms) > 1 for f in factors)

    @property
    def is_sharp(self) -> bool:
        """An endless table may be so large on improbable counts that its series says little of the probable ones."""
        if not any(isinstance(own, Arrivals) for own in self.splits):
            return True
        own = self._interpolant
        return all(
            (own.error[:, k] <= _SHARP * np.abs(series).reshape(*series.shape[:2], -1).sum(2)).all()
            for k, _, series in own.groups
        )

    @cached_property
    def _interpolant(self) -> Interpolant:
        table = self.tables([own.places for own in self.splits], [share.rows + 1 for share in self.shares])
        return Interpolant(table, self.shares, NEGLIGIBLE[self.integrand.answer.kind])

    def work_per_box(self, terms: int) -> float:
        own = self._interpolant
        return terms * (self.steps + own.low.shape[1] * len(self.shares) ** 2) + own.work

    def expected(self, boxes: Boxes) -> Enclosure:
        return self._interpolant([share for own in self.splits for share in own.shares(boxes)], boxes.owner)
