"""The engine for everything else: batches of samples, with random numbers common to all states and predictors."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from sdtframe.experiment.finite import Factor
from sdtframe.graph import enumeration
from sdtframe.graph.arithmetic import constant
from sdtframe.graph.distributions import kind_of
from sdtframe.graph.node import Node, draws_of, walk
from sdtframe.graph.stages import chain_of, single_draws
from sdtframe.model.tasks import Integrand
from sdtframe.numerics.arrays import Array, chunks
from sdtframe.risk.engine import (
    LEARNER_SECONDS,
    Effort,
    Estimate,
    Request,
    declared_seconds,
    distinct_laws,
    python_seconds,
)
from sdtframe.risk.simulation import rare
from sdtframe.risk.simulation.batches import Batch, gathered
from sdtframe.risk.simulation.groups import Group
from sdtframe.risk.simulation.noise import Part, Sampler
from sdtframe.risk.simulation.quantiles import loss_quantiles
from sdtframe.risk.simulation.tally import Tally
from sdtframe.runtime.jobs import Job, Run

_BATCH_NUMBERS = 2**18
_BATCH_DRAWS = 2000
# Per-sample plugins get smaller parts, and learners the smallest, so that even one state spreads over workers.
_PYTHON_DRAWS, _LEARNER_DRAWS = 125, 8
_JOB_SECONDS, _LONG_JOB_SECONDS = 0.03, 0.5
_LAW_SECONDS = 3e-4  # where rows are drawn, each law takes a pass through the interpreter
_TABLE_SECONDS = 1.5e-3  # and a table of its own, unless a formula turns noise into draws
_JOBS_AT_ONCE = 512
_DRAWS_FOR_BIAS = 16
_PROBED_LAWS = 12
_FRUGALITY = 8  # a frugal search counts each draw as this many, so it does less of what is optional


@dataclass
class _Unit:
    """A group, with where its results go: integrands of the request, and rows of each one's estimate."""

    group: Group
    integrands: list[int]
    rows: Array
    seconds: float  # for one draw


class SimulationEngine:
    method = "simulated"

    def __init__(self, variables: Sequence[Node], factors: Sequence[Factor] = (), python: float = 0) -> None:
        """`variables` are all of the model's, so that no predictor's samples depend on its neighbours.

        `python` is the time that plugins spend in Python on one sample.
        """
        self.factors, self.python = factors, python > 0
        self.most_draws = _LEARNER_DRAWS if python >= LEARNER_SECONDS else _PYTHON_DRAWS
        self.description = "simulates counts of rows" if factors else "simulates samples"
        widest = max(
            [1, *(math.prod(d.full_shape) for d in draws_of(variables) if not factors or not d.rows)]
        )
        self.batch = min(_BATCH_DRAWS, max(1, _BATCH_NUMBERS // widest))
        self._probed: set[str] = set()

    def _draw_seconds(self, integrands: Sequence[Integrand]) -> float:
        """For one draw under one law."""
        counted = {factor.block for factor in self.factors}
        nodes = walk([integrand.answer for integrand in integrands], through_variables=True)
        drawn = sum(math.prod(d.full_shape) for d in draws_of(nodes) if d.detail.block not in counted)
        passes = sum(
            math.prod(n.full_shape) for n in nodes if n.rows not in counted and n.leaves and not n.variable
        )
        passes += sum(4 * chain.passes for chain in map(chain_of, draws_of(nodes)) if chain is not None)
        written_out = sum(f.rows for f in self.factors) * sum(
            "plugin rows" in s.answer.traits for s in integrands
        )
        plugins = sum(math.prod(a.full_shape) for n in nodes if "plugin rows" in n.own_traits for a in n.args)
        python = sum(max(python_seconds(s.answer), declared_seconds(s.answer)) for s in integrands)
        return (
            python
            + 3e-9 * drawn
            + 1e-9 * passes
            + 1e-8 * (written_out + plugins)
            + 5e-8 * (1 + sum(1 if len(f.atoms) < 3 else 2 * len(f.atoms) for f in self.factors))
        )

    @staticmethod
    def _loss_seconds(integrands: Sequence[Integrand]) -> float:
        """For one draw in one state."""
        populations = (integrand.task.population for integrand in integrands)
        sizes = (math.prod(integrand.answer.full_shape) for integrand in integrands)
        return 1e-8 * sum(
            size * (1 if p is None else p.members * p.evaluations)
            for p, size in zip(populations, sizes, strict=True)
        )

    def seconds(self, integrand: Integrand, effort: Effort) -> float:
        draws = effort.draws * (_FRUGALITY if effort.frugal else 1)
        counted = {factor.block for factor in self.factors}
        moved = [
            d for d in draws_of(integrand.variables) if d.rows and d.coordinates and d.rows not in counted
        ]
        fixed = max((_LAW_SECONDS if kind_of(d).noise else _TABLE_SECONDS for d in moved), default=0)
        # Of binomial quantiles.
        tables = sum(2e-7 * math.sqrt(f.rows) for f in self.factors if len(f.atoms) == 2)
        each = self._draw_seconds([integrand]) + self._loss_seconds([integrand])
        return fixed + tables + draws * each

    def _parts(self, effort: Effort) -> list[Part]:
        most = self.most_draws if self.python else self.batch
        batches = chunks(effort.draws, self.batch)
        return [
            Part(effort.seed, effort.stream, b.start, p.start, p.stop)
            for b in batches
            for p in chunks(b.stop - b.start, most)
        ]

    def _groups(self, request: Request) -> Iterator[_Unit]:
        together: dict[bytes, list[int]] = {}
        for index in range(len(request.integrands)):
            states = b"" if request.picks is None else request.points[request.rows(index)].tobytes()
            together.setdefault(states, []).append(index)
        for indices in together.values():
            integrands = [request.integrands[index] for index in indices]
            points = request.points[request.rows(indices[0])]
            # Continuous draws cost most, so the coordinates that they read change least often.
            draws = sorted(
                draws_of(v for integrand in integrands for v in integrand.variables),
                key=enumeration.is_discrete,
            )
            read = [
                *(sorted(d.coordinates) for d in draws),
                *(sorted(v.coordinates) for s in integrands for v in s.variables),
            ]
            coordinates = list(dict.fromkeys(coordinate for own in read for coordinate in own))
            order = np.lexsort(points[:, coordinates[::-1]].T) if coordinates else np.arange(len(points))
            laws, law = distinct_laws(points[order], coordinates)
            seconds = len(laws) * self._draw_seconds(integrands) + len(points) * self._loss_seconds(
                integrands
            )
            yield _Unit(Group(integrands, self.factors, laws, points[order], law), indices, order, seconds)

    @staticmethod
    def _some_laws(unit: _Unit, laws: Array) -> _Unit:
        group = unit.group
        states = group.states_of(laws)
        part = Group(
            group.integrands,
            group.factors,
            group.laws[laws],
            group.points[states],
            np.searchsorted(laws, group.law[states]),
        )
        return _Unit(part, unit.integrands, unit.rows[states], unit.seconds * len(laws) / len(group.laws))

    def _plan(self, request: Request) -> list[tuple[list[_Unit], list[Part], float]]:
        """Jobs, as some laws × some parts. Each draws its own noise, so laws are split only as far as needed."""
        parts, effort = self._parts(request.effort), request.effort
        units = list(self._groups(request))
        size = len(parts[0]) * (1 + effort.tails)
        total = sum(unit.seconds for unit in units) * size * len(parts)
        # What a per-sample plugin costs is anyone's guess, so its jobs stay small.
        # A long request is cut alike whatever its draws, so that one with more finds the first in a checkpoint.
        share = sum(unit.seconds for unit in units) * size / 1000
        least = _JOB_SECONDS if self.most_draws > _LEARNER_DRAWS else _LEARNER_DRAWS * LEARNER_SECONDS
        target = max(least, share, 0 if self.python else min(total / 4, _LONG_JOB_SECONDS))
        bundles: list[list[_Unit]] = [[]]
        filled = 0.0
        for unit in units:
            count = len(unit.group.laws)
            pieces = np.array_split(np.arange(count), min(count, math.ceil(unit.seconds * size / target)))
            for piece in [unit] if len(pieces) == 1 else [self._some_laws(unit, own) for own in pieces]:
                if bundles[-1] and (filled + piece.seconds) * size > target * 1.001:
                    bundles.append([])
                    filled = 0
                bundles[-1].append(piece)
                filled += piece.seconds
        plan = []
        for bundle in bundles:
            each = sum(unit.seconds for unit in bundle) * size
            start = 0
            while start < len(parts):  # later jobs are longer: each is a thousandth of the work before it
                run = parts[start : start + max(1, int(max(least / 3, share * start) / each))]
                plan.append((bundle, run, each * len(run)))
                start += len(run)
        return plan

    def _probe(self, request: Request, run: Run) -> None:
        """A learner from a library is spared: it is free to refuse a sample of one row, repeated."""
        unseen = [
            index
            for index, integrand in enumerate(request.integrands)
            if integrand.key not in self._probed
            and not any("new" in n.roles and "opaque" in n.own_traits for n in walk([integrand.answer]))
        ]
        self._probed.update(integrand.key for integrand in request.integrands)
        jobs = []
        for unit in self._groups(request.only(unseen)) if unseen else ():
            if self.factors or any(map(enumeration.is_discrete, single_draws(unit.group.draws))):
                count = len(unit.group.laws)
                spread = self._some_laws(
                    unit, np.unique(np.linspace(0, count - 1, _PROBED_LAWS).round().astype(int))
                )
                small = unit.group.numbers * rare.Extremes.COUNT <= 2**24
                jobs += [
                    Job(_probe, (spread.group,), spread.seconds * rare.Extremes.COUNT, self.python)
                ] * small
        run(jobs)

    def signs(self, integrand: Integrand, points: Array) -> Array:
        """state × part: the sign of each part of the answer, in one sample that all states draw from the same noise."""
        sampler, found = Sampler(Part(0, 0, 0, 0, 1)), []
        for part in chunks(len(points), self.batch):
            group = Group(
                [integrand], self.factors, points[part], points[part], np.arange(part.stop - part.start)
            )
            found.append(Batch(sampler, group).signs())
        return np.vstack(found)

    def estimate(self, request: Request, run: Run) -> list[Estimate]:
        effort = request.effort
        self._probe(request, run)
        tallies = [
            Tally.empty(len(request.rows(index)), effort.replicates)
            for index in range(len(request.integrands))
        ]
        plan = self._plan(request)
        any_draws = replace(effort, draws=0, cell_draws=0)  # a job's parts say which it makes
        kind = hash(tuple(integrand.key for integrand in request.integrands))
        for wave in chunks(len(plan), _JOBS_AT_ONCE):
            earlier, later = (sum(job[2] for job in jobs) for jobs in (plan[: wave.start], plan[wave.stop :]))
            jobs = [
                Job(
                    _simulate,
                    ([u.group for u in units], parts, any_draws),
                    seconds,
                    self.python,
                    portable=True,
                    earlier=earlier,
                    later=later,
                    kind=kind,
                )
                for units, parts, seconds in plan[wave]
            ]
            for (units, _, _), results in zip(plan[wave], run(jobs), strict=True):
                for unit, own in zip(units, results, strict=True):
                    for index, tally in zip(unit.integrands, own, strict=True):
                        tallies[index].add(unit.rows, tally)
        estimates = [tally.estimate() for tally in tallies]
        for index, (integrand, own) in enumerate(zip(request.integrands, estimates, strict=True)):
            if (bias := integrand.task.bias) is not None:
                size = replace(integrand, task=bias, answer=constant(0, integrand.answer.span))
                few = Effort(_DRAWS_FOR_BIAS, effort.seed)
                (found,) = self.estimate(Request(request.points[request.rows(index)], [size], None, few), run)
                own.se[:, 0] = np.hypot(own.se[:, 0], found.value[:, 0])
        return estimates

    def quantiles(self, request: Request, levels: Array, run: Run) -> list[Estimate]:
        effort = request.effort
        shapes = [(len(request.rows(index)), 2, len(levels)) for index in range(len(request.integrands))]
        estimates = [Estimate(np.zeros(shape), np.zeros(shape)) for shape in shapes]
        units = [
            self._some_laws(unit, np.arange(part.start, part.stop))
            for unit in self._groups(request)
            for part in chunks(
                len(unit.group.laws), _JOB_SECONDS * len(unit.group.laws) / (unit.seconds * effort.draws)
            )
        ]
        jobs = [
            Job(
                loss_quantiles,
                (u.group, self._parts(effort), levels),
                u.seconds * effort.draws,
                self.python,
            )
            for u in units
        ]
        for unit, results in zip(units, run(jobs), strict=True):
            for index, (value, se) in zip(unit.integrands, results, strict=True):
                estimates[index].value[unit.rows], estimates[index].se[unit.rows] = value, se
        return estimates


def _probe(group: Group) -> None:
    Batch(Sampler(Part(0, 0, 0, 0, rare.Extremes.COUNT)), group).probe()


def _simulate(groups: Sequence[Group], parts: Sequence[Part], effort: Effort) -> list[list[Tally]]:
    tallies = [
        [Tally.empty(len(group.points), effort.replicates) for _ in group.integrands] for group in groups
    ]
    for part in parts:
        sampler, first = Sampler(part), part.offset + part.start
        for group, own in zip(groups, tallies, strict=True):
            for found in gathered(Batch(sampler, group).losses(effort.tails)):
                tally = Tally.of(found.regret, found.oracle_risk, first, effort.replicates, found.tails)
                own[found.integrand].add(found.states, tally)
    return tallies
