"""The work on one batch of simulated samples: answers under each sampling distribution, then losses in each state."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from sdtframe.engines import rare
from sdtframe.engines.failures import Failed, failure
from sdtframe.engines.lattice import Factor
from sdtframe.engines.noise import Sampler
from sdtframe.engines.tiles import private_nodes
from sdtframe.errors import ModelError
from sdtframe.graph.distributions import kind_of
from sdtframe.graph.frame import Frame
from sdtframe.graph.node import Node, draws_of
from sdtframe.model.tasks import Score
from sdtframe.numerics.arrays import Array, chunks

_NUMBERS_AT_ONCE = 2**17
_LAW_AT_A_TIME = 2**13  # with this many numbers in a batch, one law keeps NumPy busy
_REMEMBERED_BYTES = 64 * 2**20

Losses = tuple[
    Array, Array, Array | None
]  # regret (draw × state), floor, and the sums that Tally calls tails


@dataclass
class Group:
    """Scores that are wanted at the same states. `law` ascends, and indexes `laws`."""

    scores: Sequence[Score]
    factors: Sequence[Factor]  # the blocks that are drawn as counts
    laws: Array
    points: Array
    law: Array

    @cached_property
    def exports(self) -> list[list[Node]]:
        """For each score, the largest parts that depend on the sample alone."""
        return [
            list(dict.fromkeys(n for root in (s.answer, *s.task.inputs) for n in _exports(root, s)))
            for s in self.scores
        ]

    @cached_property
    def draws(self) -> list[Node]:
        counted = {factor.block for factor in self.factors}
        return [
            d for d in draws_of(v for s in self.scores for v in s.variables) if d.detail.block not in counted
        ]

    @cached_property
    def numbers(self) -> int:
        """In one sample."""
        return max([1, *(math.prod(d.full_shape) for d in self.draws), *(len(f.atoms) for f in self.factors)])

    @cached_property
    def coordinates(self) -> frozenset[int]:
        return frozenset().union(*(v.coordinates for score in self.scores for v in score.variables))

    @cached_property
    def private(self) -> list[list[str]]:
        return private_nodes(self.scores)


def _exports(node: Node, score: Score) -> Iterator[Node]:
    roles = node.roles
    if not roles & {"visible", "hidden"}:
        return
    if node.kind in ("number", "action") and roles <= {"visible", "hidden", "new"} - (
        {"new"} if score.draws_members else set()
    ):
        yield from (node, node.present) if node.present is not None else (node,)
    else:
        for part in node.parts:
            yield from _exports(part, score)


class _SharingFrame(Frame):
    """Keeps the columns that the next sampling distribution may have in common with this one."""

    def __init__(
        self, points: Array, randomness: Any, memory: dict[Any, Any], coordinates: frozenset[int]
    ) -> None:
        super().__init__(points, randomness=randomness)
        self.memory, self.coordinates = memory, coordinates

    def compute(self, node: Node) -> Any:
        if node.rows is None or node.kind != "number":
            return node.op(self, node)
        return self.derived("", node, lambda: node.op(self, node))

    def derived(self, name: str, node: Node, compute: Callable[[], Any]) -> Any:
        if not node.coordinates < self.coordinates or self.counts:
            return compute()
        key = (name, node.key, self.points[0, sorted(node.coordinates)].tobytes())
        value = self.memory.pop(key, None)
        value = self.memory[key] = compute() if value is None else value
        while len(self.memory) > 8 + _REMEMBERED_BYTES / (1 + value.size * 4):
            del self.memory[next(iter(self.memory))]
        return value


class Batch:
    def __init__(self, sampler: Sampler, group: Group, tails: bool, forcing: bool = True) -> None:
        self.sampler, self.group, self.tails, self.forcing = sampler, group, tails, forcing
        self.size = len(sampler.part)
        self.memory: dict[Any, Any] = {}
        traits = frozenset().union(*(score.answer.traits for score in group.scores))
        alone = (
            self.size * group.numbers >= _LAW_AT_A_TIME and not group.factors or traits & {"rng", "opaque"}
        )
        learns = any(score.draws_members for score in group.scores)
        self.laws_at_once = 1 if alone or learns else max(1, _NUMBERS_AT_ONCE // (self.size * group.numbers))
        # Small results of several laws are gathered, and their losses computed together.
        exported = [node for nodes in group.exports for node in nodes]
        width = max(1, sum(math.prod(node.full_shape) for node in exported))
        separate = learns or "rng" in traits or any(node.rows or "new" in node.roles for node in exported)
        self.laws_scored = (
            self.laws_at_once
            if separate
            else max(self.laws_at_once, 4 * _NUMBERS_AT_ONCE // (self.size * width))
        )
        self.probabilities = [factor.probabilities(group.laws) for factor in group.factors]

    def losses(self) -> Iterator[tuple[int, Array, Losses]]:
        """For each score and run of states."""
        sources, touched = (
            self._rare_sources() if self.forcing else ([], np.zeros(len(self.group.laws), bool))
        )
        plain, special = np.flatnonzero(~touched), np.flatnonzero(touched)
        for part in chunks(len(plain), self.laws_scored):
            for index, states, regret, floor, _ in self._evaluate(plain[part], lambda: self.sampler):
                yield index, states, (regret, floor, None)
        for part in chunks(len(special), self.laws_at_once):
            try:
                yield from list(self._with_twins(special[part], sources, rare.FARTHEST))
            except (Failed, ModelError):
                # Twelve deviations out, a sound model may overflow. Only what also breaks nearer in is reported.
                yield from self._with_twins(special[part], sources, rare.NEARER)

    def probe(self) -> None:
        """Raises if an answer fails on an extreme sample."""
        for part in chunks(len(self.group.laws), self.laws_at_once):
            list(self._evaluate(np.arange(part.start, part.stop), lambda: rare.Extremes(self.sampler)))

    def _rare_sources(self) -> tuple[list[Node | Factor], Array]:
        """What is worth forcing, and under which laws."""
        group = self.group
        sources: list[Node | Factor] = []
        touched = np.zeros(len(group.laws), bool)
        frame = Frame(group.laws)
        for draw in group.draws:
            numbers, where = math.prod(draw.full_shape), np.asarray(self.tails)
            if kind_of(draw).offers("support") and not draw.args[0].draws:
                listed = rare.rare_values(frame[draw.args[0]], numbers)
                where = np.asarray(False) if listed is None else listed[2].any(-1)
                where = (
                    where.reshape(len(where), -1).any(1) if draw.coordinates and where.ndim else where.any()
                )
            if numbers and where.any():
                sources.append(draw)
                touched |= where
        for factor, probabilities in zip(group.factors, self.probabilities, strict=True):
            if factor.rows and (where := rare.is_rare(probabilities, factor.rows).any(1)).any():
                sources.append(factor)
                touched |= where
        return sources, touched

    def _with_twins(
        self, laws: Array, sources: list[Node | Factor], reach: float
    ) -> Iterator[tuple[int, Array, Losses]]:
        def run(twin: bool) -> Iterator[tuple[int, Array, Array, Array, Any]]:
            return self._evaluate(laws, lambda: rare.Weighted(self.sampler, sources, reach, twin))

        for (index, states, regret, floor, ordinary), (*_, other, other_floor, twin) in zip(
            run(False), run(True), strict=True
        ):
            place = np.searchsorted(laws, self.group.law[states])

            def by_state(value: Array) -> Array:
                return np.broadcast_to(value, (self.size, len(laws), 1))[:, place, 0]  # noqa: B023

            weight = 1 / (1 + by_state(ordinary.ratio))
            twin_weight = by_state(twin.forced) / (1 + by_state(twin.ratio))
            regret, added = _blend(regret, other, weight, twin_weight)
            floor = floor if floor.ndim < 2 else _blend(floor, other_floor, weight, twin_weight)[0]
            yield (
                index,
                states,
                (regret, floor, np.column_stack([added.sum(0), (added * by_state(twin.farthest)).sum(0)])),
            )

    def _sample_frame(self, laws: Array, randomness: Any) -> Frame:
        group, points = self.group, self.group.laws[laws]
        shares = len(laws) == 1 and randomness is self.sampler
        frame = (
            _SharingFrame(points, randomness, self.memory, group.coordinates)
            if shares
            else Frame(points, randomness=randomness)
        )
        for position, (factor, table) in enumerate(zip(group.factors, self.probabilities, strict=True)):
            # Draws run fastest in memory, since every later pass is along them.
            counts = np.array([self._counts(position, table[law]) for law in laws], float).transpose(2, 0, 1)[
                :, :, None
            ]
            frame.counts[factor.block] = (
                counts
                if randomness is self.sampler
                else randomness.recount(factor, counts, table[laws, None])
            )
            frame.values.update({variable.key: values for variable, values in factor.atoms.values.items()})
        return group.scores[0].task.enter(frame)

    def _counts(self, factor: int, probabilities: Array) -> Array:
        key = (factor, probabilities.tobytes())
        if key not in self.memory:
            if len(self.memory) * self.size * len(probabilities) * 8 > _REMEMBERED_BYTES:
                self.memory.clear()
            self.memory[key] = self.sampler.counts(self.group.factors[factor], probabilities)
        return self.memory[key]

    def _evaluate(self, laws: Array, randomness: Any) -> Iterator[tuple[int, Array, Array, Array, Any]]:
        group = self.group
        frames = (
            self._sample_frame(laws[part], randomness()) for part in chunks(len(laws), self.laws_at_once)
        )
        if len(laws) <= self.laws_at_once:
            frame = next(frames)
            for draw in group.draws if frame.randomness is not self.sampler else ():
                frame[draw]  # every source enters the weights, whichever score reads it
            exported = (self._export(frame, index) for index in range(len(group.scores)))
        else:
            pieces = [[self._export(frame, index) for index in range(len(group.scores))] for frame in frames]
            sizes = [part.stop - part.start for part in chunks(len(laws), self.laws_at_once)]
            frame = Frame(randomness=self.sampler)
            exported = (
                {n: _joined(n, [piece[k][n] for piece in pieces], sizes, self.size) for n in nodes}
                for k, nodes in enumerate(group.exports)
            )
        states = np.flatnonzero(np.isin(group.law, laws))
        for index, bound in enumerate(exported):
            score = group.scores[index]
            members = 1 if score.task.population is None else score.task.population.members
            numbers = (
                self.size
                * members
                * max(math.prod(node.full_shape) for node in (score.answer, *score.task.inputs))
            )
            # A learner is fitted once for each run of states, so those are as long as memory allows.
            for part in chunks(
                len(states), _NUMBERS_AT_ONCE * (32 if score.draws_members else 1) / max(1, numbers)
            ):
                place = None if len(laws) == 1 else np.searchsorted(laws, group.law[states[part]])
                own = {node: _by_state(node, value, place) for node, value in bound.items()}
                counts = {block: _take(value, place, 1) for block, value in frame.counts.items()}
                scoring = score.task.enter(Frame(group.points[states[part]], own, counts, self.sampler))
                yield (
                    index,
                    states[part],
                    *self._score(scoring, score, states[part], randomness),
                    frame.randomness,
                )

    def _export(self, frame: Frame, index: int) -> dict[Node, Any]:
        values = {node: frame[node] for node in self.group.exports[index]}
        for key in self.group.private[index] if len(self.group.scores) > 8 else ():
            frame.values.pop(key, None)
        return values

    def _score(self, frame: Frame, score: Score, states: Array, randomness: Any) -> tuple[Array, Array]:
        bad = score.task.unusable(frame, score.answer)
        regret, floor = score.task.regret(frame, score.answer), score.task.floor(frame)
        if bad.any() or np.isnan(regret.min()):
            bad = np.broadcast_to(
                bad | np.isnan(regret), np.broadcast_shapes(bad.shape, (self.size, len(states), 1))
            )
            state = states[np.argwhere(bad)[0][1]]
            again = self._sample_frame(self.group.law[[state]], randomness())
            again.points = self.group.points[[state]]
            if isinstance(again, _SharingFrame):
                again.memory = {}
            bad = score.task.unusable(again, score.answer) | np.isnan(score.task.regret(again, score.answer))
            raise failure(again, score, bad if bad.any() else np.ones((), bool))
        shape = (self.size, len(states), 1)
        return np.broadcast_to(regret, shape)[..., 0], np.broadcast_to(
            floor, shape if floor.ndim > 2 else shape[1:]
        )[..., 0]


def _blend(ordinary: Array, twin: Array, weight: Array, twin_weight: Array) -> tuple[Array, Array]:
    """Weighted about a typical value, so that the weights add no noise to a loss that hardly varies."""
    typical = np.nan_to_num(np.median(ordinary, 0), posinf=0)
    added = np.where(twin_weight > 0, twin_weight * (twin - typical), 0)
    return typical + weight * (ordinary - typical) + added, added


def _take(value: Array, place: Array | None, core: int) -> Array:
    axis = value.ndim - core - 2
    return value if place is None or axis < 0 or value.shape[axis] == 1 else np.take(value, place, axis)


def _by_state(node: Node, value: Any, place: Array | None) -> Any:
    return (
        tuple(_take(share, place, 0) for share in value)
        if node.kind == "action"
        else _take(value, place, node.core)
    )


def _joined(node: Node, values: list[Any], sizes: list[int], draws: int) -> Any:
    def join(parts: Sequence[Array]) -> Array:
        return np.concatenate(
            [np.broadcast_to(p, (draws, size, 1, *node.shape)) for p, size in zip(parts, sizes, strict=True)],
            1,
        )

    return tuple(map(join, zip(*values, strict=True))) if node.kind == "action" else join(values)
