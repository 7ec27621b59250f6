"""The exact engine for a sample that follows its own data and has finitely many ends.

It is the engine for counts, with a quicker sum where the ends' probabilities are products of powers. Split the
chances in two halves, as by the arms of a trial. An end's probability is then w · a(state) · b(state), where few
distinct a and b serve all ends, and an expectation is bᵀ M a for a sparse matrix M that no state changes.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from sdtframe.experiment.finite import Cells, Factor
from sdtframe.experiment.joint import cell_frame
from sdtframe.experiment.stages.ends import Ends
from sdtframe.experiment.stages.paths import Powers, products
from sdtframe.graph.frame import Frame, widen
from sdtframe.graph.separation import separated
from sdtframe.model.tasks import Integrand, Statistic
from sdtframe.numerics.arrays import Array, chunks, distinct_rows, weigh
from sdtframe.numerics.caching import cached_property
from sdtframe.risk.counts import cost
from sdtframe.risk.counts.engine import CountsEngine, finish
from sdtframe.risk.counts.tiles import tabulate
from sdtframe.risk.engine import Effort, Estimate, Request, measures
from sdtframe.runtime.jobs import Job, Lasting, Run

_MANY_ENDS = 5000  # with fewer, a table of their probabilities is as quick
_FEW_INTEGRANDS = 6  # with more, so is one table that they all share
_KEPT_TABLES = 16
_NUMBERS_AT_ONCE = 2**22


@dataclass(frozen=True, eq=False)
class _Bilinear(Lasting):
    """The features of one integrand, ready to be averaged."""

    powers: tuple[Array, Array]  # of each half: chance × distinct product
    matrices: list[Any]
    varying: Array
    constant: Array
    extremes: Array  # feature × 2
    fails: bool  # on some end, which may be impossible

    def _products(self, *halves: Array) -> list[Array]:
        pairs = zip(halves, self.powers, strict=True)
        return [widen(products(half, powers), (powers.shape[1], half.shape[1])) for half, powers in pairs]

    def crossed(self, first: Array, second: Array) -> Array:
        """feature × each setting of the first half's chances × each of the second's."""
        a, b = self._products(first, second)
        result = np.tile(self.constant[:, None, None], (1, a.shape[1], b.shape[1]))
        for feature, matrix in zip(self.varying, self.matrices, strict=True):
            result[feature] = (matrix @ a).T @ b
        return result

    def expected(self, chances: Array) -> Array:
        """state × feature."""
        halves = np.split(chances, [len(self.powers[0])])
        (first, left), (second, right) = (distinct_rows(half.T) for half in halves)
        distinct = halves[0][:, first], halves[1][:, second]
        if len(first) * len(second) <= 8 * len(left):  # as on a grid
            return self.crossed(*distinct)[:, left, right].T
        (a, b), result = self._products(*distinct), np.tile(self.constant, (len(left), 1))
        for feature, matrix in zip(self.varying, self.matrices, strict=True):
            result[:, feature] = np.einsum("js,js->s", (matrix @ a).take(left, 1), b.take(right, 1))
        return result


class StageSums(CountsEngine):
    def __init__(self, factors: list[Factor]) -> None:
        super().__init__(factors)
        self.description = self.description.replace(
            "distinct samples", "distinct ends of a forward recursion"
        )
        ends = factors[0].atoms
        quick = len(factors) == 1 and isinstance(ends, Ends) and isinstance(ends.histories, Powers)
        self.ends: Any = ends if quick else None  # if their probabilities are products of powers
        self._bilinear: dict[str, _Bilinear] = {}
        self._terms: dict[str, Any] = {}

    def terms(self, integrand: Integrand) -> list[tuple[Any, Integrand | None]] | None:
        """Of a report that reads the state: each coefficient, and the mean that it multiplies, if any."""
        task = integrand.task
        if type(task) is not Statistic or task.inputs or task.population or integrand.separable:
            return None
        if integrand.key not in self._terms:
            self._terms[integrand.key] = separated(integrand.answer)
        pairs = self._terms[integrand.key]
        return pairs and [
            (g, None if h.is_constant else Integrand(integrand.subject, task, h)) for g, h in pairs
        ]

    def _is_quick(self, integrand: Integrand) -> bool:
        return self.ends is not None and len(self.ends.order) >= _MANY_ENDS and integrand.separable

    def seconds(self, integrand: Integrand, effort: Effort) -> float:
        if terms := self.terms(integrand):
            return max(self.seconds(own, effort) if own else 1e-6 for _, own in terms)
        if self._is_quick(integrand):
            return 1e-6 + 1e-10 * len(self.ends.order)
        return super().seconds(integrand, effort)

    def total_seconds(self, integrand: Integrand, states: float) -> float:
        return cost.table_seconds(self.factors, integrand)[1] + states * self.seconds(integrand, Effort())

    def estimate(self, request: Request, run: Run) -> list[Estimate]:
        values: dict[int, Array | None] = {}
        for index, integrand in enumerate(request.integrands):
            points = request.points[request.rows(index)]
            if self.terms(integrand):
                values[index] = self._term_by_term(integrand, points, request.effort, run)
            elif self._is_quick(integrand) and len(request.integrands) <= _FEW_INTEGRANDS:
                values[index] = self._from_powers(integrand, points, run)
        # What is undefined or infinite goes the plain way, which tells whether that can occur.
        found = {k: Estimate.exact(v) for k, v in values.items() if v is not None and np.isfinite(v).all()}
        if rest := [index for index in range(len(request.integrands)) if index not in found]:
            found.update(zip(rest, super().estimate(request.only(rest), run), strict=True))
        return [found[index] for index in range(len(request.integrands))]

    def _term_by_term(self, integrand: Integrand, points: Array, effort: Effort, run: Run) -> Array:
        terms, frame, total = self.terms(integrand) or [], Frame(points), np.zeros(len(points))
        means = iter(self.estimate(Request(points, [own for _, own in terms if own], None, effort), run))
        for coefficient, own in terms:
            mean = next(means).value[:, 0] if own else np.ones(())
            total = total + weigh(widen(frame.filled(coefficient), (len(points), 1))[:, 0], mean)
        return measures(total, np.zeros(()))

    @cached_property
    def _end_of_entry(self) -> Array:
        ends, end = self.ends, np.empty(len(self.ends.order), int)
        end[ends.order] = np.repeat(np.arange(len(ends)), np.diff(ends.starts, append=len(end)))
        return end.take(ends.histories.entries[0])

    def _prepare(self, integrand: Integrand) -> _Bilinear:
        from scipy.sparse import csr_array

        cells = [Cells(np.arange(len(self.ends)))]
        self.survey([integrand])
        frame = integrand.task.enter(cell_frame(self.factors, cells))
        table = tabulate(frame, cells, integrand, self.centre(integrand))
        (left, _), (right, _) = self.ends.histories.halves
        end, (_, weight, *places) = self._end_of_entry, self.ends.histories.entries
        matrices = [
            csr_array((weight * feature.take(end), *places), (right.shape[1], left.shape[1]))
            for feature in (() if table.table is None else table.table)
        ]
        extremes = np.tile(table.constant[:, None], 2)
        if table.table is not None:
            extremes[table.varying] = np.column_stack([table.table.min(1), table.table.max(1)])
        return _Bilinear(
            (left, right), matrices, table.varying, table.constant, extremes, bool(table.failing)
        )

    def bilinear(self, integrand: Integrand) -> _Bilinear:
        if integrand.key not in self._bilinear:
            self._bilinear = dict(list(self._bilinear.items())[-_KEPT_TABLES:])
            self._bilinear[integrand.key] = self._prepare(integrand)
        return self._bilinear[integrand.key]

    def _from_powers(self, integrand: Integrand, points: Array, run: Run) -> Array | None:
        chances, sound = self.ends.chances.table(points)
        if (form := self.bilinear(integrand)).fails or not sound.all() or not len(points):
            return None
        parts = chunks(len(points), _NUMBERS_AT_ONCE / max(half.shape[1] for half in form.powers))
        each = self.seconds(integrand, Effort())
        jobs = [
            Job(_Bilinear.expected, (form, chances[:, p]), each * (p.stop - p.start), local=True)
            for p in parts
        ]
        frame = integrand.task.enter(Frame(points))
        return finish(integrand, frame, np.concatenate(run(jobs)), self.centre(integrand))
