"""What each decision adds to the risk in some states: the probability of its samples, times its cost there.

An engine sums this over samples in each state. Bayes' rule is the transpose: a sum over states on each sample.
"""

from __future__ import annotations

import collections
import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from sdtframe.experiment.binned import Likelihood
from sdtframe.experiment.finite import Cells
from sdtframe.experiment.joint import Experiment, Laws
from sdtframe.graph.frame import Frame
from sdtframe.graph.node import coordinates_of
from sdtframe.numerics.arrays import Array, chunks, distinct_rows, weigh
from sdtframe.optimal.costs import Cost, Costs
from sdtframe.optimal.samples import Decisions

_NUMBERS_AT_ONCE = 2**15
_NEGLIGIBLE = 1e-13  # a state's probability of a whole region
_CANCELLATION = 1e-12  # of a sum of squares: rounding, and the regions that are left out
_NEAREST = 12  # states that answer a sample which is too rare in all of them to have a probability
_FAINTEST = 1e-250  # the mass that such a sample is given


@dataclass
class CostBlock:
    """Some decisions, and the states that can lead to them."""

    decisions: Array
    rows: Array
    mass: Array  # state × decision: probability × weight
    value: Array  # option × state × (decision, or 1 where all share it)


@dataclass
class Posterior:
    """Under a prior: the mass of each decision, its mean value (option × decision), and the mean offset."""

    mass: Array
    mean: Array
    offset: float


@dataclass
class _Share:
    region: int
    rows: Array
    chances: Array  # state × sample
    frame: Frame


class RiskMatrix:
    """`menu`, where the costs need one, is option × (decision, or 1): the answers to choose among."""

    def __init__(self, decisions: Decisions, costs: Costs, points: Array) -> None:
        self.decisions, self.costs, self.points = decisions, costs, points
        self.tiling, self.task = decisions.tiling, decisions.task
        # Then a state has one cost for all samples.
        self.shared = decisions.samples.separable and not costs.needs_answers

    def blocks(self, menu: Array | None = None, negligible: float = 0.0) -> tuple[list[CostBlock], Array]:
        """No two share a decision. With the offset of each state.

        A region is left out in a state where its probability is `negligible`.
        """
        if self.shared:
            likelihoods = self.tiling.likelihoods(self.points)
            return [
                b for own in likelihoods for b in self._shared_blocks(own, negligible=negligible)
            ], self.by_slot[2]
        blocks, offset = [], np.zeros(len(self.points))
        for _, pieces in itertools.groupby(self._pieces, lambda piece: piece.region):
            parts, offsets = zip(*(self._own_block(piece, menu) for piece in pieces), strict=True)
            rows = np.concatenate([part.rows for part in parts])
            offset[rows] += np.concatenate(offsets)
            mass, value = np.vstack([p.mass for p in parts]), np.concatenate([p.value for p in parts], 1)
            blocks.append(CostBlock(parts[0].decisions, rows, mass, value))
        return blocks, offset

    def blocks_among(self, chosen: Array, choices: Array) -> tuple[list[CostBlock], Array]:
        """For shared costs: the blocks of the `chosen` decisions. What `choices` cost in the others joins the offset."""
        (weight, value, _), by_slot = self.by_slot, collections.defaultdict(list)
        for own, samples in self._experiments:
            cells = np.arange(math.prod(samples.sizes))[self.decisions.valid[own.region]]
            for slot, decisions in enumerate(self._slot_decisions(own.region)):
                if len(places := np.flatnonzero(chosen[decisions])):
                    chances = np.zeros((len(self.points), len(places)))
                    chances[own.rows] = (
                        samples.probabilities(cells[places])
                        if self.tiling.lines
                        else self._chances(own)[:, cells[places]]
                    )
                    by_slot[slot].append((decisions[places], chances))
        blocks, rows = [], np.arange(len(self.points))
        for slot, parts in by_slot.items():
            decisions, chances = map(np.hstack, zip(*parts, strict=True))
            blocks.append(
                CostBlock(decisions, rows, chances * weight[:, slot, None], value[:, :, slot, None])
            )
        return blocks, self.risks(choices * ~chosen)

    def pooled(self, weights: Array, menu: Array | None = None, everywhere: bool = False) -> Posterior:
        """With `everywhere`, a sample that has no probability is pooled over the states that come nearest."""
        count, options, offset = self.decisions.count, self._options(menu), 0.0
        sums = np.zeros((1 + options, count))
        if (
            shared := self.shared
            or self.decisions.samples.separable
            and menu is not None
            and menu.shape[1] == 1
        ):
            weight, value, offsets = self.by_slot if self.shared else self._by_slot(menu)
            offset = float(weights @ offsets)
            features = np.concatenate([weight[None], weight * value]) * weights[:, None]
            for own, samples in self._experiments:
                for slot, decisions in enumerate(self._slot_decisions(own.region)):
                    sums[:, decisions] = samples.pool(features[:, own.rows, slot])[
                        :, self.decisions.valid[own.region]
                    ]
        for piece in () if shared else self._pieces:
            block, offsets = self._own_block(piece, menu)
            sums[:, block.decisions] += _pool(block, weights[block.rows])
            offset += float(weights[block.rows] @ offsets)
        mass, mean = sums[0], sums[1:] / np.where(sums[0] > 0, sums[0], 1)
        if everywhere and (empty := mass < _FAINTEST).any():
            for block in self._remote_blocks(empty, menu):
                near, chosen = _pool(block, np.ones(len(block.rows))), empty[block.decisions]
                mean[:, block.decisions[chosen]] = (near[1:] / np.where(near[0] > 0, near[0], 1))[:, chosen]
            mass[empty] = _FAINTEST
        return Posterior(mass, mean, offset)

    def risks(self, answers: Array) -> Array:
        """For shared costs: the measure in each state, of the rule option × decision."""
        (weight, value, offset), total = self.by_slot, np.zeros(len(self.points))
        features, factors = self.costs.separated(answers, value)
        for own, samples in self._experiments:
            # The samples that fill out a rectangle have no probability, so any answer will do for them.
            for slot, decisions in enumerate(self._slot_decisions(own.region, every=True)):
                expected = samples.expect(features.take(decisions, 1).reshape(-1, *samples.sizes))
                total[own.rows] += weight[own.rows, slot] * np.vecdot(expected, factors[:, own.rows, slot].T)
        return total + offset

    @cached_property
    def _experiments(self) -> list[tuple[Likelihood, Experiment]]:
        return [(own, Experiment(own.cells, own.laws)) for own in self.tiling.likelihoods(self.points)]

    def squares(self, weights: Array, posterior: Posterior, accuracy: float) -> float:
        """Σ prior × mass × (posterior mean − value)²: by its expansion, unless that cancels beyond `accuracy`."""
        answers = posterior.mean[0]
        if self.shared:
            weight, value, _ = self.by_slot
            centre = posterior.mass @ answers / (posterior.mass.sum() or 1)
            total = float(weights @ (weight * (value[0] - centre) ** 2).sum(1))
            if (
                error := _CANCELLATION * (total + abs(centre) * math.sqrt(total * posterior.mass.sum()))
            ) < accuracy / 10:
                return max(0.0, total - float(posterior.mass @ (answers - centre) ** 2) - error)
        if not self.shared:
            every = (self._own_block(piece, None)[0] for piece in self._pieces)
            return sum(float(_squares(block, answers) @ weights[block.rows]) for block in every)
        # States with the same sampling distribution are summed first.
        sampled = coordinates_of(self.decisions.samples.problem.variables)
        first, law = distinct_rows(self.points[:, sampled])
        weight, value, _ = self.by_slot
        weight, value, within = self._merged((weight * weights[:, None]).T, value.swapaxes(1, 2), law)[1:]
        total = float(within.sum())
        for own in self.tiling.likelihoods(self.points[first]):
            for part in _parts(own):
                blocks = self._shared_blocks(part, weight.T, value.swapaxes(1, 2))
                total += sum(_squares(block, answers).sum() for block in blocks)
        return total

    def offsets(self, answers: Array) -> Array:
        """By state, what no rule can change. `answers` are any that are allowed."""
        if self.shared:
            return self.by_slot[2]
        return self.blocks(answers if self.costs.needs_answers else None)[1]

    @cached_property
    def outcome_range(self) -> tuple[float, float]:
        """Of the mean of what is predicted or estimated."""
        means = [self.task.outcome(piece.frame).mean() for piece in self._pieces]  # type: ignore[attr-defined]
        return float(min(map(np.nanmin, means))), float(max(map(np.nanmax, means)))

    def _options(self, menu: Array | None) -> int:
        if menu is not None:
            return len(menu)
        return len(self.by_slot[1] if self.shared else self._own_block(self._pieces[0], None)[0].value)

    @cached_property
    def _frame(self) -> Frame:
        return self.task.enter(Frame(self.points))

    @cached_property
    def _slots(self) -> tuple[Array, Array]:
        """A slot is an element of the answer for the members who look alike: one member of each, and every entry's."""
        members, kind = distinct_rows(self.decisions.cases[0][:1].T.astype(float))
        return members, (kind[:, None] * self.decisions.elements + np.arange(self.decisions.elements)).ravel()

    @cached_property
    def by_slot(self) -> tuple[Array, Array, Array]:
        """The weight (state × slot), the value (option × state × slot) and the offset of each state."""
        return self._by_slot(None)

    def _by_slot(self, menu: Array | None) -> tuple[Array, Array, Array]:
        core = len(self.decisions.samples.answer_shape)
        answers = None if menu is None else menu.reshape(-1, 1, 1, *(1,) * core)
        weight, value, offset = _flattened(self.costs(self._frame, answers), ())
        _, weight, value, within = self._merged(weight[:, 0], value[:, :, 0], self._slots[1])
        return weight, value, offset[:, 0] + within

    def _slot_decisions(self, region: int, every: bool = False) -> Iterator[Array]:
        cases, elements = (
            (self.decisions.cases if every else self.decisions.real)[region],
            self.decisions.elements,
        )
        own = (cases[:, member] for member in self._slots[0])
        return own if elements == 1 else (cases * elements + k for cases in own for k in range(elements))

    def _chances(self, likelihood: Likelihood) -> Array:
        return likelihood.laws.joint(likelihood.cells, _light)

    def _shared_blocks(
        self,
        likelihood: Likelihood,
        weight: Array | None = None,
        value: Array | None = None,
        chances: Array | None = None,
        negligible: float = 0.0,
    ) -> Iterator[CostBlock]:
        weight, value = self.by_slot[:2] if weight is None or value is None else (weight, value)
        rows, valid = likelihood.rows, self.decisions.valid[likelihood.region]
        if chances is None:
            chances = self._chances(likelihood)
            if (
                len(self.tiling.regions) > 1
                and not (kept := chances.sum(1) > max(negligible, _NEGLIGIBLE)).all()
            ):
                rows, chances = rows[kept], chances[kept]
        chances = chances[:, valid]
        for slot, decisions in enumerate(self._slot_decisions(likelihood.region) if len(rows) else ()):
            yield CostBlock(decisions, rows, chances * weight[rows, slot, None], value[:, rows, slot, None])

    @cached_property
    def _pieces(self) -> list[_Share]:
        every = (part for own in self.tiling.likelihoods(self.points) for part in _parts(own))
        return [self._piece(part, self._chances(part)) for part in every]

    def _piece(self, likelihood: Likelihood, chances: Array) -> _Share:
        frame = self.tiling.frame(self.tiling.regions[likelihood.region], likelihood.laws.points)
        return _Share(likelihood.region, likelihood.rows, chances, self.task.enter(frame))

    def _own_block(self, piece: _Share, menu: Array | None) -> tuple[CostBlock, Array]:
        """Summed over what is hidden; with what the samples add to the offset of each state."""
        decisions, sizes = self.decisions, self.tiling.regions[piece.region].sizes
        entries = decisions.cases[piece.region][..., None] * decisions.elements + np.arange(
            decisions.elements
        )
        answers = None
        if menu is not None:
            members = 1 if self.task.population is None else self.task.population.members
            rows = () if decisions.samples.target_rows is None else (-1,)
            answers = np.broadcast_to(menu, (len(menu), decisions.count))[:, entries].reshape(
                len(menu), *sizes, 1, members, *rows, *decisions.samples.answer_shape
            )
        weight, value, offset = _flattened(self.costs(piece.frame, answers), sizes)
        weight = weigh(piece.chances[..., None], weight).reshape(len(piece.rows), -1)
        own, weight, value, within = self._merged(
            weight, value.reshape(len(value), *weight.shape), entries.ravel()
        )
        return CostBlock(own, piece.rows, weight, value), weigh(piece.chances, offset).sum(1) + within

    def _merged(self, weight: Array, value: Array, groups: Array) -> tuple[Array, Array, Array, Array]:
        """Joins the columns of each group: the groups, their weight, their mean value, and the scatter by row."""
        if (groups[1:] > groups[:-1]).all():
            return groups, weight, value, np.zeros(len(weight))
        order = np.argsort(groups, kind="stable")
        labels, starts, counts = np.unique(groups[order], return_index=True, return_counts=True)
        weight, value = weight[:, order], value[..., order]
        total = np.add.reduceat(weight, starts, -1)
        mean = np.add.reduceat(weight * value, starts, -1) / np.where(total > 0, total, 1)
        return labels, total, mean, self.costs.scatter(weight, value - mean.repeat(counts, -1))

    def _remote_blocks(self, empty: Array, menu: Array | None) -> Iterator[CostBlock]:
        laws = Laws.of(self.tiling.factors, self.points)
        for index, (region, cases) in enumerate(zip(self.tiling.regions, self.decisions.cases, strict=True)):
            if not empty[cases * self.decisions.elements].any():
                continue
            closeness = np.zeros(len(self.points))
            for cells, law, kind in zip(region.cells, laws.probabilities, laws.kinds, strict=True):
                if cells.counts.ndim > 1:
                    closeness += (np.log(law + 1e-3 / max(1, cells.counts[0].sum())) @ cells.counts.mean(0))[
                        kind
                    ]
            rows = np.flatnonzero(closeness >= np.sort(closeness)[-_NEAREST:][0])
            rows = rows[:: 1 + len(rows) // (4 * _NEAREST)]
            own = self.tiling.likelihood(index, rows, laws[rows])
            chances = own.laws.joint(own.cells, partial(_heavy, factors=len(own.cells)))
            if self.shared:
                yield from self._shared_blocks(own, chances=chances)
            else:
                yield self._own_block(self._piece(own, chances), menu)[0]


def _parts(likelihood: Likelihood) -> Iterator[Likelihood]:
    """For a few states at a time."""
    size = int(np.prod([len(cells) for cells in likelihood.cells]))
    for part in chunks(len(likelihood.rows), _NUMBERS_AT_ONCE / size):
        laws = likelihood.laws[np.arange(part.start, part.stop)]
        yield Likelihood(likelihood.region, likelihood.rows[part], likelihood.cells, laws)


def _flattened(cost: Cost, sizes: tuple[int, ...]) -> tuple[Array, Array, Array]:
    """As state × sample × entry, with the options of the value in front; the offset as state × sample."""
    tail, samples = cost.tail, int(np.prod(sizes))

    def laid_out(array: Array, front: tuple[int, ...]) -> Array:
        array = array.reshape(
            *front, *(1,) * (len(front) + len(sizes) + len(tail) - array.ndim), *array.shape[len(front) :]
        )
        return (
            np.broadcast_to(array, (*front, *sizes, *tail))
            .reshape(*front, samples, tail[0], -1)
            .swapaxes(-3, -2)
        )

    offset = np.broadcast_to(cost.offset, (*sizes, tail[0], 1)).reshape(samples, -1).T
    return laid_out(cost.weight, ()), laid_out(cost.value, cost.value.shape[:1]), offset


def _pool(block: CostBlock, weights: Array) -> Array:
    mass = block.mass * weights[:, None]
    return np.vstack([mass.sum(0), np.einsum("osd,sd->od", block.value, mass)])


def _squares(block: CostBlock, answers: Array) -> Array:
    return np.einsum("sd,sd->s", block.mass, (block.value[0] - answers[block.decisions]) ** 2)


def _light(cells: Cells, law: Array) -> Array:
    """Without the numbers whose products would underflow, which is slow."""
    return cells.table(law, 90)


def _heavy(cells: Cells, law: Array, factors: int) -> Array:
    """Probabilities whose far tails keep their order but never underflow."""
    if cells.counts.ndim == 1:
        return cells.table(law) + 1e-30 / factors
    logs = np.maximum(np.log(law), -1e5) @ cells.counts.T + cells.log_coefficient
    bend = 250 / factors
    return np.exp(np.where(logs > -bend, logs, -2 * bend - bend**2 / np.minimum(logs, -bend)))
