"""The exact engine for finite rows: it sums over count vectors, and evaluates each answer once."""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from sdtframe.errors import SdtError
from sdtframe.experiment.finite import Cells, Factor, Lattice
from sdtframe.experiment.joint import Laws, Tile, cell_frame, touched_tiles
from sdtframe.graph.frame import Frame, widen
from sdtframe.model.tasks import Integrand, Task
from sdtframe.numerics.arrays import Array, as_slice, chunks, numeric
from sdtframe.risk.counts.cost import cell_seconds, state_seconds
from sdtframe.risk.counts.statewise import statewise
from sdtframe.risk.counts.tile_sums import CACHE_BYTES, Tables, TileWork, sum_tiles
from sdtframe.risk.counts.tiles import (
    Tabulated,
    failing_samples,
    in_turn,
    private_nodes,
    refuse_if_possible,
    tabulate,
)
from sdtframe.risk.engine import Effort, Estimate, Request, distinct_laws, measures
from sdtframe.runtime.jobs import Job, Run

_TILE_CELLS, _SMALL_TILE_CELLS = 2**18, 2**14
_JOB_SECONDS = 0.01
_FULL_CHECK_SECONDS = 1.0  # a table that takes no longer is checked for failures in every cell
_MOST_PROBABILITIES = 2**24  # of atoms in states, held at once
_MOST_FAILING = 256
_SCAN_STATES = range(1000, 2**16)
_CUTOFF, _ROUGH_CUTOFF = 35.0, 13.0  # tails of probability below exp(−cutoff) are dropped


@dataclass
class _Survey:
    centre: Array  # the answer nearest to zero: squares are taken about it
    cutoff: float  # added to the usual one, since a large answer makes a thin tail matter
    failing: list[list[Cells]]  # samples on which the answer is unusable, whether or not they can occur
    cell_seconds: float
    state_seconds: float

    def record(self, failing: list[list[Cells]]) -> None:
        self.failing += failing[: max(0, _MOST_FAILING - len(self.failing))]


class CountsEngine:
    method = "exact"

    def __init__(self, factors: list[Factor]) -> None:
        self.factors = factors
        self.log_cells = sum(factor.log_cells for factor in factors)
        cells = math.exp(self.log_cells)
        self.description = f"sums over {cells:,.0f} distinct samples" if factors else "needs no sample"
        room = math.log(_TILE_CELLS)
        most = {}
        for left, position in enumerate(sorted(range(len(factors)), key=lambda k: factors[k].log_cells)):
            share = min(factors[position].log_cells + 1e-9, room / (len(factors) - left))
            counts = 1 if factors[position].block.count is None else len(factors[position].atoms)  # in a cell
            most[position], room = (
                max(2, min(int(math.exp(share) + 1e-6), 2**21 // counts)),
                room - share,
            )
        self.lattices = [Lattice(factor, most[position]) for position, factor in enumerate(factors)]
        self.coordinates = sorted({coordinate for factor in factors for coordinate in factor.coordinates})
        self._surveys: dict[str, _Survey] = {}
        self.tables = Tables()
        self._scan: tuple[Task, tuple[Laws, Array, Frame]] | None = None

    def seconds(self, integrand: Integrand, effort: Effort) -> float:
        # Independent blocks share their first, and dearest, contraction across a grid.
        shared = 30 if integrand.separable and len(self.factors) > 1 else 1
        return max(1e-6, state_seconds(self.factors, integrand) / shared)

    def laws(self, points: Array) -> Laws:
        return Laws.of(self.factors, points)

    def estimate(self, request: Request, run: Run) -> list[Estimate]:
        listed = sum(len(factor.atoms) for factor in self.factors)
        if len(request.points) > 1 and len(request.points) * listed > _MOST_PROBABILITIES:
            return self._in_halves(request, run)
        values = self._from_features(request, run)
        for index, (integrand, value) in enumerate(zip(request.integrands, values, strict=True)):
            # A loss marks with NaN the states where its features have lost too many digits.
            if (redo := np.isnan(value[:, 0]).nonzero()[0]).size:
                value[redo] = self._statewise(
                    integrand, request.points[request.rows(index)[redo]], request.effort, None, run
                )
        return [Estimate.exact(value) for value in values]

    def _in_halves(self, request: Request, run: Run) -> list[Estimate]:
        values = [np.empty((len(request.rows(index)), 2)) for index in range(len(request.integrands))]
        for half in chunks(len(request.points), (len(request.points) + 1) // 2):
            rows = [request.rows(index) for index in range(len(values))]
            inside = [(own >= half.start) & (own < half.stop) for own in rows]
            wanted = [index for index, mask in enumerate(inside) if mask.any()]
            picks = None if request.picks is None else [rows[k][inside[k]] - half.start for k in wanted]
            part = Request(
                request.points[half], [request.integrands[k] for k in wanted], picks, request.effort
            )
            for index, found in zip(wanted, self.estimate(part, run), strict=True):
                values[index][inside[index]] = found.value
        return [Estimate.exact(value) for value in values]

    def quantiles(self, request: Request, levels: Array, run: Run) -> list[Estimate]:
        points = (request.points[request.rows(index)] for index in range(len(request.integrands)))
        return [
            Estimate.exact(self._statewise(s, p, request.effort, levels, run))
            for s, p in zip(request.integrands, points, strict=True)
        ]

    def _statewise(
        self, integrand: Integrand, points: Array, effort: Effort, levels: Array | None, run: Run
    ) -> Array:
        each = math.exp(sum(factor.log_window for factor in self.factors)) * 2e-8 + state_seconds(
            self.factors, integrand
        )
        answers = (
            {tile: t.answer for (key, tile), t in self.tables.kept.items() if key == integrand.key}
            if not integrand.separable
            else {}
        )
        # States with one sampling distribution are made neighbours, and so share its probabilities.
        order = distinct_laws(points, self.coordinates)[1].argsort(kind="stable")
        points, cutoff = points[order], _ROUGH_CUTOFF if effort.rough else _CUTOFF
        holds_gil = "opaque" in integrand.answer.traits and not answers
        jobs = [
            Job(
                statewise,
                (self.lattices, integrand, self.laws(points[part]), answers, cutoff, levels),
                each * len(points[part]),
                holds_gil,
            )
            for part in chunks(len(points), max(4 * _JOB_SECONDS / each, len(points) / 1000))
        ]
        return np.concatenate(run(jobs))[order.argsort()]

    def _from_features(self, request: Request, run: Run) -> list[Array]:
        """Tabulates every answer that does not read the state; NaN where that does not give the value."""
        values = [
            np.empty((0, 2)) if integrand.separable else np.full((len(request.rows(index)), 2), np.nan)
            for index, integrand in enumerate(request.integrands)
        ]
        chosen = [
            index
            for index, integrand in enumerate(request.integrands)
            if "state" not in integrand.answer.roles
        ]
        if not chosen:
            return values
        integrands = [request.integrands[index] for index in chosen]
        laws, law, frame = self._prepared(request.points, integrands[0].task)
        wanted = None if request.picks is None else [law[request.rows(index)] for index in chosen]
        expected = self.expected_features(integrands, laws, wanted, request.effort, run)
        # All integrands of one shape are finished together: side by side, or end to end if each has its own states.
        alike: dict[tuple[int, ...], list[int]] = {}
        for position, integrand in enumerate(integrands):
            if integrand.separable:
                alike.setdefault((*integrand.feature_shape, *self.centre(integrand).shape), []).append(
                    position
                )
        for positions in alike.values():
            own = [integrands[position] for position in positions]
            if wanted is None:
                for position, integrand in zip(positions, own, strict=True):
                    values[chosen[position]] = finish(
                        integrand, frame, expected[position].take(law, 0), self.centre(integrand)
                    )
                continue
            rows = [request.rows(chosen[position]) for position in positions]
            joined = [expected[position] for position in positions]
            sizes = list(map(len, rows))
            centres = np.repeat([self.centre(integrand) for integrand in own], sizes, 0)[:, None]
            picked = own[0].task.enter(Frame(request.points[np.concatenate(rows)]))
            finished = finish(own[0], picked, np.concatenate(joined), centres)
            for position, size, stop in zip(positions, sizes, itertools.accumulate(sizes), strict=True):
                values[chosen[position]] = finished[stop - size : stop]
        return values

    def _prepared(self, points: Array, task: Task) -> tuple[Laws, Array, Frame]:
        """The distinct laws, each state's, and a frame for the task. A scan comes again for other rules."""
        if (
            self._scan is not None
            and self._scan[0] is task
            and np.array_equal(self._scan[1][2].points, points)
        ):
            return self._scan[1]
        distinct, law = distinct_laws(points, self.coordinates)
        is_scan = len(points) in _SCAN_STATES
        prepared = self.laws(distinct), law, task.enter(Frame(points.copy() if is_scan else points))
        self._scan = (task, prepared) if is_scan else self._scan
        return prepared

    def own(self, integrand: Integrand) -> Integrand:
        """What this engine tabulates for an integrand."""
        return integrand

    def share_untabulated(self, integrand: Integrand) -> float:
        return 1 - self.tables.counts[integrand.key] / math.prod(
            len(lattice.boxes) for lattice in self.lattices
        )

    def whole_table(
        self, integrand: Integrand, places: Sequence[Callable[[Cells], list[Array]]], shape: Sequence[int]
    ) -> Array:
        """feature × `shape`. For each factor, `places` gives the position of some cells on one or more axes."""
        if integrand.key not in self._surveys:
            self.survey([integrand])
        whole = None
        for tile in itertools.product(*(range(len(lattice.boxes)) for lattice in self.lattices)):
            cells = [lattice.cells(own) for lattice, own in zip(self.lattices, tile, strict=True)]
            if (found := self.tables.recall((integrand.key, tile))) is None:
                frame = integrand.task.enter(cell_frame(self.factors, cells))
                found = tabulate(frame, cells, integrand, (survey := self._surveys[integrand.key]).centre)
                survey.record(found.failing)
            whole = np.zeros((len(found.constant), math.prod(shape))) if whole is None else whole
            index, sizes = np.zeros((), int), iter(shape)
            for own, place in zip(cells, places, strict=True):
                index = (
                    index[..., None] + np.zeros(len(own), int)
                    if not (axes := place(own))
                    else index[..., None]
                )
                for position in axes:
                    index = index * next(sizes) + position
            for feature, value in enumerate(found.constant):
                row = np.flatnonzero(found.varying == feature)
                whole[feature, index] = value if found.table is None or not len(row) else found.table[row[0]]
        assert whole is not None
        return whole.reshape(len(whole), *shape)

    def forget_scan(self) -> None:
        self._scan = None

    def centre(self, integrand: Integrand) -> Array:
        centre = self._surveys[integrand.key].centre
        return widen(centre, integrand.feature_shape[1:]) if integrand.answer.kind == "number" else centre

    def expected_features(
        self,
        integrands: Sequence[Integrand],
        laws: Laws,
        wanted: list[Array] | None,
        effort: Effort,
        run: Run,
    ) -> list[Array]:
        """For each integrand, law × feature, at the laws that are `wanted` for it (None for all)."""
        unseen = [integrand for integrand in integrands if integrand.key not in self._surveys]
        self.survey(unseen)
        surveys = [self._surveys[integrand.key] for integrand in integrands]
        cutoff = (_ROUGH_CUTOFF if effort.rough else _CUTOFF) + max(survey.cutoff for survey in surveys)
        laws = dataclasses.replace(laws, cutoff=cutoff)
        touched = dict(touched_tiles(self.lattices, laws, cutoff))
        dearest = max((self._surveys[integrand.key].cell_seconds for integrand in unseen), default=math.inf)
        if math.exp(self.log_cells) * dearest <= _FULL_CHECK_SECONDS:
            every = itertools.product(*(range(len(lattice.boxes)) for lattice in self.lattices))
            touched = {tile: touched.get(tile, np.zeros(0, int)) for tile in every}
        rows = [np.arange(len(laws.points))] * len(integrands) if wanted is None else wanted
        mass, sums = np.zeros(len(laws.points)), [np.zeros((len(own), 0)) for own in rows]
        plans = list(self._jobs(integrands, laws, wanted, touched))
        for (_, covered, places), result in zip(plans, run([job for job, _, _ in plans]), strict=True):
            own = as_slice(covered)
            mass[own] += result.mass
            for index, part in result.features.items():
                if not sums[index].shape[1]:
                    sums[index] = np.zeros((len(rows[index]), part.shape[1]))
                sums[index][own if wanted is None else ... if places is None else places[index]] += part
            for index, failing in result.failing.items():
                surveys[index].record(failing)
            for place, table in result.tables.items():
                self.tables.keep(place, table)
        for integrand, survey, own in zip(integrands, surveys, rows, strict=True):
            for sample in survey.failing:
                refuse_if_possible(self.factors, sample, integrand, laws, own)
        # Dividing by the mass that was summed cancels the rounding that all probabilities of a state share.
        return [total / mass.take(own)[:, None] for total, own in zip(sums, rows, strict=True)]

    def survey(self, integrands: Sequence[Integrand]) -> None:
        if not integrands:
            return
        budget = (
            60
            if any("opaque" in s.answer.traits or "plugin rows" in s.answer.traits for s in integrands)
            else 1000
        )
        cells = self._from_all_over(budget)
        frame = integrands[0].task.enter(cell_frame(self.factors, cells))
        for integrand in in_turn(frame, integrands, private_nodes(integrands)):
            centre, largest = np.zeros(()), 1.0
            if integrand.answer.kind == "number" and integrand.answer.rows is None:
                answers = frame.filled(integrand.answer).reshape(-1, *integrand.answer.shape)
                sizes = np.where(np.isfinite(answers), np.abs(answers), np.inf)
                centre = np.nan_to_num(
                    np.take_along_axis(answers, sizes.argmin(0)[None], 0)[0], posinf=0, neginf=0
                )
                largest = float(np.abs(answers - centre)[np.isfinite(answers)].max(initial=1))
            if integrand.task.steep:
                for own in integrand.task.features(frame, integrand.answer, centre):
                    largest = float(np.abs(own)[np.isfinite(own)].max(initial=largest))
            failing = failing_samples(frame, cells, integrand)[1]
            self._note(integrand, numeric(centre), largest, failing)

    def _from_all_over(self, count: int) -> list[Cells]:
        cells = [lattice.survey(int(count ** (1 / len(self.lattices)))) for lattice in self.lattices]
        return (
            [lattice.survey(0) for lattice in self.lattices] if math.prod(map(len, cells)) > 2**16 else cells
        )

    def looks_finite(self, integrand: Integrand) -> bool:
        """Its features are, on the extreme samples: an infinite one counts however improbable. No plugin is called."""
        if integrand.answer.traits & {"opaque", "plugin rows"}:
            return False
        frame, task = (
            integrand.task.enter(cell_frame(self.factors, self._from_all_over(1000))),
            integrand.task,
        )
        with np.errstate(all="ignore"), contextlib.suppress(SdtError):
            centre = frame.filled(integrand.answer).min()
            return all(np.isfinite(own).all() for own in task.features(frame, integrand.answer, centre))
        return False

    def _note(self, integrand: Integrand, centre: Array, largest: float, failing: list[list[Cells]]) -> None:
        costs = cell_seconds(self.factors, integrand), self.seconds(integrand, Effort())
        self._surveys[integrand.key] = _Survey(centre, min(660, 2 * math.log(largest)), failing, *costs)

    def adopt(self, integrand: Integrand, centre: Array, largest: float, table: Array) -> None:
        """Keeps feature × cells that were tabulated elsewhere, on the only tile, of answers that never fail."""
        if integrand.key not in self._surveys:
            self._note(integrand, centre, largest, [])
            own = Tabulated(np.zeros(len(table)), np.arange(len(table)), table, adopted=True)
            self.tables.keep((integrand.key, (0,) * len(self.factors)), own)

    def adopted(self, integrand: Integrand) -> tuple[Array, Array] | None:
        """The centre and the table that `adopt` got, if they are still kept."""
        own = self.tables.recall((integrand.key, (0,) * len(self.factors)))
        if own is None or own.table is None or not own.adopted:
            return None
        return self.centre(integrand), own.table

    def _runs(
        self, surveys: Sequence[_Survey], touched: dict[Tile, Array], law_seconds: float
    ) -> list[list[Tile]]:
        """Runs of tiles. They do not depend on what is cached, so neither does the order of the sums."""
        if len(touched) == 1:
            return [list(touched)]
        tiles, per_cell = list(touched), sum(survey.cell_seconds for survey in surveys)
        costs = np.array([self._size(tile) * per_cell + len(touched[tile]) * law_seconds for tile in tiles])
        # On small tiles, threads mostly wait for the interpreter, so only long work is split.
        least = _JOB_SECONDS * (1 if max(map(self._size, tiles)) >= _SMALL_TILE_CELLS else 15)
        run_of = (np.cumsum(costs) - costs) // max(least, costs.sum() / 400)
        edges = [0, *(np.flatnonzero(np.diff(run_of)) + 1), len(tiles)]
        return [tiles[start:stop] for start, stop in itertools.pairwise(edges)]

    def _size(self, tile: Tile) -> float:
        return math.prod(lattice.sizes[own] for lattice, own in zip(self.lattices, tile, strict=True))

    def _jobs(
        self,
        integrands: Sequence[Integrand],
        laws: Laws,
        wanted: list[Array] | None,
        touched: dict[Tile, Array],
    ) -> Iterator[tuple[Job, Array, list[Array] | None]]:
        """Each job, the laws that it covers, and for each integrand which of its wanted laws those are, unless all."""
        surveys = [self._surveys[integrand.key] for integrand in integrands]
        law_seconds = sum(survey.state_seconds for survey in surveys) / (
            1 if wanted is None else len(integrands)
        )
        law_seconds *= len(laws.points) / max(1, sum(map(len, touched.values())))  # on one of its tiles
        runs, centres = self._runs(surveys, touched, law_seconds), [survey.centre for survey in surveys]
        for tiles in runs:
            local = np.full(len(laws.points), -1)
            local[np.concatenate([touched[tile] for tile in tiles])] = 0
            own = (local == 0).nonzero()[0]
            local[own] = np.arange(len(own))
            places, picks = None, wanted
            if wanted is not None and len(own) < len(local):
                places = [(local[rows] >= 0).nonzero()[0] for rows in wanted]
                picks = [local[rows[at]] for rows, at in zip(wanted, places, strict=True)]
            touching = {tile: local[touched[tile]] for tile in tiles}
            work = TileWork(
                self.lattices, integrands, centres, laws[own], picks, touching, CACHE_BYTES // len(runs)
            )
            cached, missing = {}, []
            for tile in tiles:
                for index, _, _ in work.needs(tile):
                    if (table := self.tables.recall(place := (integrands[index].key, tile))) is None:
                        missing.append((index, tile))
                    else:
                        cached[place] = table
            seconds = sum(surveys[index].cell_seconds * self._size(tile) for index, tile in missing)
            seconds += law_seconds * sum(map(len, touching.values()))
            holds_gil = any("opaque" in integrands[index].answer.traits for index, _ in missing)
            job = Job(
                sum_tiles,
                (work, cached),
                seconds,
                holds_gil,
                local=not missing,
                identity=(work, list(cached)),
            )
            yield job, own, places


def finish(integrand: Integrand, frame: Frame, expected: Array, centre: Array) -> Array:
    """state × measure, from the expected features."""
    features = list(expected.reshape(len(expected), -1, *integrand.feature_shape).swapaxes(0, 1))
    regret = integrand.task.regret_from(frame, features, centre)
    return widen(measures(regret, integrand.task.oracle_risk(frame)), (len(expected), 1, 2))[:, 0].copy()
