"""The exact engine for finite rows: it sums over count vectors, and evaluates each answer once."""

from __future__ import annotations

import dataclasses
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sdtframe.engines import base
from sdtframe.engines.base import Effort, Estimate, Job, Request, Run
from sdtframe.engines.lattice import Cells, Factor, Lattice
from sdtframe.engines.statewise import statewise
from sdtframe.engines.tiles import (
    Expectation,
    Laws,
    Tabulated,
    Tile,
    cell_frame,
    feature_shape,
    in_turn,
    private_nodes,
    refuse_if_possible,
    tabulate,
    touched_tiles,
)
from sdtframe.graph.frame import Frame
from sdtframe.model.tasks import Score
from sdtframe.numerics.arrays import Array, chunks, numeric

CACHE_BYTES = 300 * 2**20
_TILE_CELLS = 2**18
_JOB_SECONDS = 0.01
_FULL_CHECK_SECONDS = 1.0  # a table that takes no longer is checked for failures in every cell
_CUTOFF, _ROUGH_CUTOFF = 35.0, 16.0  # tails of probability below exp(−cutoff) are dropped


def cell_seconds(factors: Sequence[Factor], score: Score) -> float:
    """A guess at the time to evaluate the answer on one count vector."""
    kinds = sum(len(factor.atoms) for factor in factors if factor.block.count is not None)
    written_out = sum(factor.rows for factor in factors) if "plugin rows" in score.answer.traits else 0
    vectorised = 3e-9 if len(factors) > 1 else 1e-8 * (1 + kinds)
    return (
        base.python_seconds(score.answer) + 8e-9 * written_out + vectorised * math.prod(feature_shape(score))
    )


def state_seconds(factors: Sequence[Factor], score: Score) -> float:
    """A guess at the time for one more sampling distribution, once the table is there."""
    cells = math.exp(min(700, sum(factor.log_window for factor in factors)))
    tables = sum(
        math.exp(min(700, factor.log_window))
        for factor in factors
        if len(factor.atoms) != 3 or len(factors) > 1
    )
    if not score.separable:
        again = cell_seconds(factors, score) if "state" in score.answer.roles else 0
        return 2e-6 + cells * (1.5e-8 * math.prod(feature_shape(score)) + again)
    width = len(getattr(score.task, "actions", "..")) * math.prod(feature_shape(score))
    return 1e-6 + 1e-10 * cells * width + 5e-9 * tables


def total_seconds(factors: Sequence[Factor], score: Score, states: float) -> float:
    """For a run that visits about `states` states, wherever they lie."""
    cells = math.exp(min(700, sum(factor.log_cells for factor in factors)))
    window = math.exp(min(700, sum(factor.log_window for factor in factors)))
    tabulated = min(cells, states * window) + (states / 10 * window if 16 * window > CACHE_BYTES else 0)
    tiles = sum(math.exp(min(700, factor.log_cells - factor.log_window)) for factor in factors)
    return tabulated * cell_seconds(factors, score) + states * state_seconds(factors, score) + 1e-3 * tiles


@dataclass
class _Survey:
    centre: Array  # the answer nearest to zero: squares are taken about it
    cutoff: float  # added to the usual one, since a large answer makes a thin tail matter
    failing: list[list[Cells]]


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
            most[position], room = (
                max(2, min(int(math.exp(share) + 1e-6), 2**21 // len(factors[position].atoms))),
                room - share,
            )
        self.lattices = [Lattice(factor, most[position]) for position, factor in enumerate(factors)]
        self.coordinates = sorted({coordinate for factor in factors for coordinate in factor.coordinates})
        self._surveys: dict[str, _Survey] = {}
        self._cache: dict[tuple[str, Tile], Tabulated] = {}
        self.cached_bytes = 0

    def seconds(self, score: Score, effort: Effort) -> float:
        # Independent blocks share their first, and dearest, contraction across a grid.
        shared = 30 if score.separable and len(self.factors) > 1 else 1
        return max(1e-6, state_seconds(self.factors, score) / shared)

    def laws(self, points: Array) -> Laws:
        distinct = [base.laws(points, factor.coordinates) for factor in self.factors]
        probabilities = [
            f.probabilities(states) for f, (states, _) in zip(self.factors, distinct, strict=True)
        ]
        return Laws(points, probabilities, [kind for _, kind in distinct])

    def estimate(self, request: Request, run: Run) -> list[Estimate]:
        values = self._from_features(request, run)
        for index, (score, value) in enumerate(zip(request.scores, values, strict=True)):
            # A loss marks with NaN the states where its features have lost too many digits.
            if (redo := np.flatnonzero(np.isnan(value[:, 0]))).size:
                value[redo] = self._statewise(
                    score, request.points[request.rows(index)[redo]], request.effort, None, run
                )
        return [Estimate.exact(value) for value in values]

    def quantiles(self, request: Request, levels: Array, run: Run) -> list[Estimate]:
        points = (request.points[request.rows(index)] for index in range(len(request.scores)))
        return [
            Estimate.exact(self._statewise(s, p, request.effort, levels, run))
            for s, p in zip(request.scores, points, strict=True)
        ]

    def _statewise(
        self, score: Score, points: Array, effort: Effort, levels: Array | None, run: Run
    ) -> Array:
        each = math.exp(sum(factor.log_window for factor in self.factors)) * 2e-8 + state_seconds(
            self.factors, score
        )
        answers = (
            {tile: t.answer for (key, tile), t in self._cache.items() if key == score.key}
            if not score.separable
            else {}
        )
        cutoff = _ROUGH_CUTOFF if effort.rough else _CUTOFF
        holds_gil = "opaque" in score.answer.traits and not answers
        jobs = [
            Job(
                statewise,
                (self.lattices, score, self.laws(points[part]), answers, cutoff, levels),
                each * len(points[part]),
                holds_gil,
            )
            for part in chunks(len(points), max(4 * _JOB_SECONDS / each, len(points) / 1000))
        ]
        return np.concatenate(run(jobs))

    def _from_features(self, request: Request, run: Run) -> list[Array]:
        """Tabulates every answer that does not read the state; NaN where that does not give the value."""
        values = [np.full((len(request.rows(index)), 2), np.nan) for index in range(len(request.scores))]
        chosen = [index for index, score in enumerate(request.scores) if "state" not in score.answer.roles]
        if not chosen:
            return values
        scores = [request.scores[index] for index in chosen]
        points, law = base.laws(request.points, self.coordinates)
        laws = self.laws(points)
        wanted = None if request.picks is None else [np.unique(law[request.rows(index)]) for index in chosen]
        expected = self.expected_features(scores, laws, wanted, request.effort, run)
        # All scores of one shape are finished together: side by side, or end to end if each has its own states.
        alike: dict[tuple[int, ...], list[int]] = {}
        for position, score in enumerate(scores):
            if score.separable:
                alike.setdefault((*feature_shape(score), *self._centre(score).shape), []).append(position)
        for positions in alike.values():
            own = [scores[position] for position in positions]
            if wanted is None:
                frame = own[0].task.enter(Frame(request.points))
                for position, score in zip(positions, own, strict=True):
                    values[chosen[position]] = _finish(
                        score, frame, expected[position][law], self._centre(score)
                    )
                continue
            rows = [request.rows(chosen[position]) for position in positions]
            joined = [
                expected[k][np.searchsorted(wanted[k], law[r])] for k, r in zip(positions, rows, strict=True)
            ]
            sizes = list(map(len, rows))
            centres = np.repeat([self._centre(score) for score in own], sizes, 0)[:, None]
            frame = own[0].task.enter(Frame(request.points[np.concatenate(rows)]))
            finished = np.split(_finish(own[0], frame, np.vstack(joined), centres), np.cumsum(sizes)[:-1])
            for position, value in zip(positions, finished, strict=True):
                values[chosen[position]] = value
        return values

    def _centre(self, score: Score) -> Array:
        centre = self._surveys[score.key].centre
        return np.broadcast_to(centre, feature_shape(score)[1:]) if score.answer.kind == "number" else centre

    def expected_features(
        self, scores: Sequence[Score], laws: Laws, wanted: list[Array] | None, effort: Effort, run: Run
    ) -> list[Array]:
        """For each score, law × feature, at the laws that are `wanted` for it (ascending; None for all)."""
        unseen = [score for score in scores if score.key not in self._surveys]
        self._survey(unseen)
        cutoff = (_ROUGH_CUTOFF if effort.rough else _CUTOFF) + max(
            self._surveys[s.key].cutoff for s in scores
        )
        laws = dataclasses.replace(laws, cutoff=cutoff)
        touched = dict(touched_tiles(self.lattices, laws, cutoff))
        if (
            unseen
            and math.exp(self.log_cells) * max(cell_seconds(self.factors, s) for s in unseen)
            <= _FULL_CHECK_SECONDS
        ):
            every = itertools.product(*(range(len(lattice.boxes)) for lattice in self.lattices))
            touched = {tile: touched.get(tile, np.zeros(0, int)) for tile in every}
        rows = [np.arange(len(laws.points))] * len(scores) if wanted is None else wanted
        mass = np.zeros(len(laws.points))
        sums: list[Array | None] = [None] * len(scores)
        jobs, members = self._jobs(scores, laws, wanted, touched)
        for own, (part_mass, parts, built) in zip(members, run(jobs), strict=True):
            mass[own] += part_mass
            for index, part in enumerate(parts):
                if part is not None:
                    total = sums[index] = (
                        np.zeros((len(rows[index]), part.shape[1])) if sums[index] is None else sums[index]
                    )
                    total[own if wanted is None else np.flatnonzero(np.isin(rows[index], own))] += part  # type: ignore[index]
            for key, tabulated in built.items():
                self._surveys[key[0]].failing += tabulated.failing[: 64 - len(self._surveys[key[0]].failing)]
                self._remember(key, tabulated)
        for score, own in zip(scores, rows, strict=True):
            for sample in self._surveys[score.key].failing:
                refuse_if_possible(self.factors, sample, score, laws, own)
        # Dividing by the mass that was summed cancels the rounding that all probabilities of a state share.
        return [
            np.zeros((len(own), 0)) if total is None else total / mass[own, None]
            for total, own in zip(sums, rows, strict=True)
        ]

    def _survey(self, scores: Sequence[Score]) -> None:
        if not scores:
            return
        budget = (
            60
            if any("opaque" in s.answer.traits or "plugin rows" in s.answer.traits for s in scores)
            else 1000
        )
        cells = [lattice.survey(int(budget ** (1 / len(self.lattices)))) for lattice in self.lattices]
        if math.prod(map(len, cells)) > 2**16:
            cells = [lattice.survey(0) for lattice in self.lattices]
        frame = scores[0].task.enter(cell_frame(self.factors, cells))
        for score in in_turn(frame, scores, private_nodes(scores)):
            centre, largest = np.zeros(()), 1.0
            if score.answer.kind == "number" and score.answer.rows is None:
                answers = frame.filled(score.answer).reshape(-1, *score.answer.shape)
                sizes = np.where(np.isfinite(answers), np.abs(answers), np.inf)
                centre = np.nan_to_num(
                    np.take_along_axis(answers, sizes.argmin(0)[None], 0)[0], posinf=0, neginf=0
                )
                largest = float(np.abs(answers - centre)[np.isfinite(answers)].max(initial=1))
            failing = tabulate(frame, cells, score, centre).failing
            self._surveys[score.key] = _Survey(numeric(centre), min(660, 2 * math.log(largest)), failing)

    def _jobs(
        self, scores: Sequence[Score], laws: Laws, wanted: list[Array] | None, touched: dict[Tile, Array]
    ) -> tuple[list[Job], list[Array]]:
        """Runs of tiles. They do not depend on what is cached, so neither does the order of the sums."""
        per_cell = [cell_seconds(self.factors, score) for score in scores]
        share = 1 if wanted is None else 1 / len(scores)
        per_state = sum(self.seconds(score, Effort()) for score in scores) * share
        per_state *= len(laws.points) / max(1, sum(map(len, touched.values())))
        sizes = [
            math.prod(lattice.size(t) for lattice, t in zip(self.lattices, tile, strict=True))
            for tile in touched
        ]
        costs = np.array(sizes) * sum(per_cell) + per_state * np.array(
            [len(rows) for rows in touched.values()]
        )
        run_of = (np.cumsum(costs) - costs) // max(_JOB_SECONDS, costs.sum() / 400)
        centres = [self._surveys[score.key].centre for score in scores]
        tiles, jobs, members = list(touched), [], []
        runs = np.split(np.arange(len(tiles)), np.flatnonzero(np.diff(run_of)) + 1)
        for positions in runs:
            own = np.unique(np.concatenate([touched[tiles[k]] for k in positions]))
            work = {tiles[k]: np.searchsorted(own, touched[tiles[k]]) for k in positions}
            masks = None if wanted is None else [np.isin(own, rows) for rows in wanted]
            needed = [
                (s, k) for s in range(len(scores)) for k in positions if _needs(masks, s, work[tiles[k]])
            ]
            cached = {
                key: self._recall(key) for s, k in needed if (key := (scores[s].key, tiles[k])) in self._cache
            }
            missing = [(s, k) for s, k in needed if (scores[s].key, tiles[k]) not in cached]
            seconds = sum(per_cell[s] * sizes[k] for s, k in missing) + per_state * sum(
                map(len, work.values())
            )
            holds_gil = any("opaque" in scores[s].answer.traits for s, _ in missing)
            arguments = (
                self.lattices,
                scores,
                centres,
                laws[own],
                masks,
                work,
                cached,
                CACHE_BYTES // len(runs),
            )
            identity = tuple(list(cached) if argument is cached else argument for argument in arguments)
            jobs.append(Job(_sum_tiles, arguments, seconds, holds_gil, local=not missing, identity=identity))
            members.append(own)
        return jobs, members

    def forget(self) -> None:
        self._cache, self.cached_bytes = {}, 0

    def _recall(self, key: tuple[str, Tile]) -> Tabulated:
        self._cache[key] = self._cache.pop(key)
        return self._cache[key]

    def _remember(self, key: tuple[str, Tile], tabulated: Tabulated) -> None:
        if tabulated.constant.size or tabulated.answer is not None:
            self._cache[key] = tabulated
            self.cached_bytes += tabulated.nbytes
            while self.cached_bytes > CACHE_BYTES:
                self.cached_bytes -= self._cache.pop(next(iter(self._cache))).nbytes


def _finish(score: Score, frame: Frame, expected: Array, centre: Array) -> Array:
    """state × measure, from the expected features."""
    features = list(np.moveaxis(expected.reshape(len(expected), -1, *feature_shape(score)), 1, 0))
    regret = score.task.regret_from(frame, features, centre)
    return np.broadcast_to(base.measures(regret, score.task.floor(frame)), (len(expected), 1, 2))[:, 0].copy()


def _needs(masks: list[Array] | None, score: int, rows: Array) -> bool:
    """A tile that no state touches is there only to be checked for failures."""
    return masks is None or not len(rows) or bool(masks[score][rows].any())


def _sum_tiles(
    lattices: Sequence[Lattice],
    scores: Sequence[Score],
    centres: Sequence[Array],
    laws: Laws,
    masks: list[Array] | None,
    work: dict[Tile, Array],
    cached: dict[tuple[str, Tile], Tabulated],
    room: int,
) -> tuple[Array, list[Array | None], dict[tuple[str, Tile], Tabulated]]:
    """The mass and the summed features on some tiles, and as many new tables as fit in `room` bytes."""
    factors = [lattice.factor for lattice in lattices]
    mass = np.zeros(len(laws.points))
    sums: list[Array | None] = [None] * len(scores)
    places = None if masks is None else [mask.cumsum() - 1 for mask in masks]
    built = {}
    private: list[list[str]] = []
    for tile, rows in work.items():
        cells = [lattice.cells(t) for lattice, t in zip(lattices, tile, strict=True)]
        expectation = Expectation(cells, laws[rows]) if len(rows) else None
        if expectation is not None:
            mass[rows] += expectation.mass
        frame = None
        for index, score in enumerate(scores):
            if not _needs(masks, index, rows):
                continue
            tabulated = cached.get((score.key, tile))
            if tabulated is None:
                frame, private = (
                    frame or score.task.enter(cell_frame(factors, cells)),
                    private or private_nodes(scores),
                )
                tabulated = tabulate(frame, cells, score, centres[index])
                for key in private[index]:
                    frame.values.pop(key, None)
                fits = tabulated.nbytes <= room
                room -= tabulated.nbytes * fits
                built[score.key, tile] = (
                    tabulated if fits else Tabulated(np.zeros(0), np.zeros(0), None, None, tabulated.failing)
                )
            if expectation is not None and score.separable:
                chosen = None if masks is None else np.flatnonzero(masks[index][rows])
                part = expectation.of(tabulated, chosen)
                total = sums[index]
                if total is None:
                    total = sums[index] = np.zeros(
                        (len(mass) if masks is None else masks[index].sum(), part.shape[1])
                    )
                total[rows if places is None else places[index][rows[chosen]]] += part
    return mass, sums, built
