"""The work on one batch of simulated samples: answers under each sampling distribution, then losses in each state."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sdtframe.errors import ModelError
from sdtframe.experiment.finite import Factor
from sdtframe.graph.distributions import kind_of
from sdtframe.graph.frame import Frame, core_shape, widen
from sdtframe.graph.node import Node, walk
from sdtframe.graph.simulators import Simulated
from sdtframe.graph.stages import is_start, single_draws
from sdtframe.graph.varying import varies
from sdtframe.model.tasks import Integrand
from sdtframe.numerics.arrays import Array, as_slice, chunks, numeric
from sdtframe.risk.failures import Failed, failure
from sdtframe.risk.simulation import rare
from sdtframe.risk.simulation.groups import NUMBERS_AT_ONCE, Group, by_state, joined
from sdtframe.risk.simulation.noise import Sampler

_LAW_AT_A_TIME = 2**13  # with this many numbers in a batch, one law keeps NumPy busy
_REMEMBERED_BYTES = 64 * 2**20


@dataclass
class Losses:
    """One integrand in a run of states."""

    integrand: int
    states: Array
    regret: Array  # draw × state
    oracle_risk: Array  # the same, or one number a state
    randomness: Any  # what drew the samples
    tails: Array | None = None  # as in Tally


def gathered(pieces: Iterable[Losses]) -> Iterator[Losses]:
    """The same losses in longer runs of states, since each run has a fixed cost."""
    waiting: dict[tuple[int, bool], list[Losses]] = {}
    numbers = 0

    def merged() -> Iterator[Losses]:
        for first, *others in waiting.values():
            for name in ("states", "regret", "oracle_risk") if others else ():
                setattr(first, name, np.concatenate([getattr(own, name).T for own in (first, *others)]).T)
            if others and first.tails is not None:
                first.tails = np.concatenate([own.tails for own in (first, *others)])
            yield first
        waiting.clear()

    for piece in pieces:
        if piece.regret.size > NUMBERS_AT_ONCE / 8:
            yield piece
            continue
        waiting.setdefault((piece.integrand, piece.tails is None), []).append(piece)
        if (numbers := numbers + piece.regret.size) > 8 * NUMBERS_AT_ONCE:
            yield from merged()
            numbers = 0
    yield from merged()


class _SharingFrame(Frame):
    """Keeps the columns that the next sampling distribution may have in common with this one."""

    def __init__(
        self, points: Array, randomness: Any, memory: dict[Any, Any], coordinates: frozenset[int]
    ) -> None:
        super().__init__(points, randomness=randomness)
        self.memory, self.coordinates = memory, coordinates

    def compute(self, node: Node) -> Any:
        if node.rows is None or node.kind != "number" or varies(node.rows):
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
    def __init__(self, sampler: Sampler, group: Group) -> None:
        self.sampler, self.group, self.size = sampler, group, len(sampler.part)
        self.memory: dict[Any, Any] = {}
        self.probabilities = [factor.probabilities(group.laws) for factor in group.factors]
        traits = frozenset().union(*(integrand.answer.traits for integrand in group.integrands))
        learns = any(integrand.draws_members for integrand in group.integrands)
        large = self.size * group.numbers >= _LAW_AT_A_TIME and not group.factors
        alone = large or learns or traits & {"rng", "opaque"}
        self.laws_at_once = 1 if alone else max(1, NUMBERS_AT_ONCE // (self.size * group.numbers))
        self.states_at_once = [room / self.size for room in group.states_at_once]
        # Small results of several laws are gathered, and their losses computed together.
        exported = [node for nodes in group.exports for node in nodes]
        self.laws_scored = self.laws_at_once
        if not (learns or "rng" in traits or any(node.rows or "new" in node.roles for node in exported)):
            width = max(1, sum(node.size for node in exported))
            self.laws_scored = max(self.laws_at_once, 4 * NUMBERS_AT_ONCE // (self.size * width))

    def plain_losses(self, laws: Array) -> Iterator[Losses]:
        for part in chunks(len(laws), self.laws_scored):
            yield from self._evaluate(laws[part], lambda: self.sampler)

    def losses(self, tails: float) -> Iterator[Losses]:
        """With twins wherever a discrete outcome is rare, and for continuous draws in the share `tails` of samples."""
        sources, touched = self._rare_sources(tails > 0)
        yield from self.plain_losses(np.flatnonzero(~touched))
        special = np.flatnonzero(touched)
        thinned = 0 < tails < 1 and not self._rare_sources(False)[0]
        twins = self._first(math.ceil(tails * self.size)) if thinned else self
        for part in chunks(len(special), self.laws_at_once):
            try:
                yield from list(self._with_twins(twins, special[part], sources, rare.FARTHEST))
            except (Failed, ModelError):
                # Twelve deviations out, a sound model may overflow. Only what also breaks nearer in is reported.
                yield from self._with_twins(twins, special[part], sources, rare.NEARER)

    def _first(self, size: int) -> Batch:
        """The first samples, with their losses in the same runs of states."""
        first, part = copy.copy(self), self.sampler.part
        first.sampler, first.size, first.memory = Sampler(replace(part, stop=part.start + size)), size, {}
        return first

    def probe(self) -> None:
        """Raises if an answer fails on an extreme sample."""
        for part in chunks(len(self.group.laws), self.laws_at_once):
            list(self._evaluate(np.arange(part.start, part.stop), lambda: rare.Extremes(self.sampler)))

    def signs(self) -> Array:
        """law × part: the sign of each part of the answers in the first sample. Plugins in Python are left out."""
        laws = np.arange(len(self.group.laws))
        frame, found = self._sample_frame(laws, self.sampler), [np.zeros(len(laws))]
        for node in walk(node for nodes in self.group.exports for node in nodes):
            if node.kind == "number" and not (
                node.traits & {"opaque", "rng", "plugin rows"} or "new" in node.roles
            ):
                shape = core_shape(frame, node)
                value = np.broadcast_to(numeric(frame[node]), (1, len(laws), 1, *shape)).reshape(
                    len(laws), -1
                )
                found += (
                    list(np.nan_to_num(np.sign(value[:, : node.size].T)))
                    if all(shape)
                    else [found[0]] * node.size
                )
        return np.column_stack(found)

    def _rare_sources(self, tails: bool) -> tuple[list[Node | Factor], Array]:
        """What is worth forcing, and under which laws."""
        group, frame = self.group, Frame(self.group.laws)
        found: list[tuple[Node | Factor, Any]] = []
        for draw in (draw for draw in single_draws(group.draws) if math.prod(draw.full_shape)):
            law, in_turns = draw.args[0], draw not in group.draws or varies(draw.rows)
            if kind_of(draw) is Simulated:  # its noise is only a seed, which has no tails
                continue
            numbers = draw.size if in_turns else math.prod(draw.full_shape)
            if law.draws or any(map(is_start, walk([law], through_variables=True))):
                found.append((draw, tails or (in_turns and rare.has_fixed_values(kind_of(draw)))))
            elif kind_of(draw).offers("support") and (listed := rare.rare_values(frame[law], numbers)):
                by_law = draw.coordinates and listed[2].ndim > 1
                found.append((draw, listed[2].reshape(len(listed[2]) if by_law else 1, -1).any(1)))
            else:
                found.append((draw, tails))
        for factor, probabilities in zip(group.factors, self.probabilities, strict=True):
            found.append((factor, rare.is_rare(probabilities, factor.rows).any(1) & (factor.rows > 0)))
        touched = np.zeros(len(group.laws), bool)
        for _, where in found:
            touched |= where
        return [source for source, where in found if np.any(where)], touched

    def _with_twins(
        self, twins: Batch, laws: Array, sources: list[Node | Factor], reach: float
    ) -> Iterator[Losses]:
        def run(batch: Batch, twin: bool) -> Iterator[Losses]:
            return batch._evaluate(laws, lambda: rare.Weighted(batch.sampler, sources, reach, twin))

        share = twins.size / self.size
        for own, twin in zip(run(self, False), run(twins, True), strict=True):
            place, other = np.searchsorted(laws, self.group.law[own.states]), twin.randomness
            weight, twin_weight, farthest = (
                widen(value, (len(laws), 1))[:, place, 0]
                for value in (
                    1 / (1 + share * own.randomness.ratio),
                    other.forced / (1 + share * other.ratio),
                    other.farthest,
                )
            )
            own.regret, added = _blend(own.regret, twin.regret, weight, twin_weight)
            if own.oracle_risk.ndim == 2:
                own.oracle_risk = _blend(own.oracle_risk, twin.oracle_risk, weight, twin_weight)[0]
            own.tails = np.column_stack([added.sum(0), (added * farthest).sum(0)])
            yield own

    def _sample_frame(self, laws: Array, randomness: Any) -> Frame:
        group, plain = self.group, randomness is self.sampler
        frame = Frame(group.laws[laws], randomness=randomness)
        if plain and len(laws) == 1:
            frame = _SharingFrame(frame.points, randomness, self.memory, group.coordinates)
        for position, (factor, table) in enumerate(zip(group.factors, self.probabilities, strict=True)):
            # Draws run fastest in memory, since every later pass is along them.
            counts = self._counts(position, table[laws]).T[:, :, None]
            frame.counts[factor.block] = (
                counts if plain else randomness.recount(factor, counts, table[laws, None])
            )
            frame.values.update({variable.key: values for variable, values in factor.atoms.values.items()})
        return group.integrands[0].task.enter(frame)

    def _counts(self, position: int, probabilities: Array) -> Array:
        """atom × law × draw."""
        factor = self.group.factors[position]
        if probabilities.shape[1] == 2:
            return self.sampler.binomial_counts(factor, probabilities[:, 1])
        if len(self.memory) * self.size * probabilities.shape[1] * 8 > _REMEMBERED_BYTES:
            self.memory.clear()
        keys = [(position, row.tobytes()) for row in probabilities]
        for key, row in zip(keys, probabilities, strict=True):
            if key not in self.memory:
                self.memory[key] = self.sampler.counts(factor, row)
        return np.stack([self.memory[key] for key in keys], 1, dtype=float)

    def _sampled(self, laws: Array, randomness: Callable[[], Any]) -> tuple[Frame, Iterator[dict[Node, Any]]]:
        """The frame of the samples, and each integrand's exports in turn."""
        integrands = range(len(self.group.integrands))
        if len(laws) <= self.laws_at_once:
            frame = self._sample_frame(laws, randomness())
            for draw in self.group.draws if frame.randomness is not self.sampler else ():
                frame[draw]  # every source enters the weights, whichever integrand reads it
            return frame, (self._export(frame, index) for index in integrands)
        runs = [laws[part] for part in chunks(len(laws), self.laws_at_once)]
        frames = (self._sample_frame(own, randomness()) for own in runs)
        pieces = [[self._export(frame, index) for index in integrands] for frame in frames]

        def side_by_side(index: int, node: Node) -> Any:
            return joined(
                [piece[index][node] for piece in pieces],
                [(self.size, len(own), 1, *node.shape) for own in runs],
            )

        return Frame(), (
            {node: side_by_side(index, node) for node in self.group.exports[index]} for index in integrands
        )

    def _export(self, frame: Frame, index: int) -> dict[Node, Any]:
        values = {node: frame[node] for node in self.group.exports[index]}
        for key in self.group.private[index] if len(self.group.integrands) > 8 else ():
            frame.values.pop(key, None)
        return values

    def _evaluate(self, laws: Array, randomness: Callable[[], Any]) -> Iterator[Losses]:
        group = self.group
        samples, exported = self._sampled(laws, randomness)
        states = group.states_of(laws)
        whole: Frame | None = None  # of all these states: the integrands share what it knows of the task
        for index, (integrand, bound) in enumerate(zip(group.integrands, exported, strict=True)):
            for own in (states[part] for part in chunks(len(states), self.states_at_once[index])):
                place = None if len(laws) == 1 else as_slice(np.searchsorted(laws, group.law[own]))
                if (frame := whole if len(own) == len(states) else None) is None:
                    counts = {block: by_state(value, place, 1) for block, value in samples.counts.items()}
                    frame = integrand.task.enter(Frame(group.points[own], None, counts, self.sampler))
                    whole = frame if len(own) == len(states) else whole
                frame.values |= {node.key: by_state(value, place, node.core) for node, value in bound.items()}
                bad, regret = _judged(frame, integrand)
                shape, oracle_risk = (self.size, len(own), 1), integrand.task.oracle_risk(frame)
                if bad.any():
                    first = np.argwhere(np.broadcast_to(bad, np.broadcast_shapes(bad.shape, shape)))[0]
                    raise self._failure(integrand, own[first[1]], randomness())
                for key in group.private[index]:
                    frame.values.pop(key, None)
                oracle_risk = widen(oracle_risk, shape if oracle_risk.ndim > 2 else shape[1:])
                yield Losses(
                    index, own, widen(regret, shape)[..., 0], oracle_risk[..., 0], samples.randomness
                )

    def _failure(self, integrand: Integrand, state: int, randomness: Any) -> Failed:
        """Draws that state's samples again, this time keeping all that explains the failure."""
        self.memory = {}
        frame = self._sample_frame(self.group.law[[state]], randomness)
        frame.points = self.group.points[[state]]
        bad = _judged(frame, integrand)[0]
        return failure(frame, integrand, bad if bad.any() else np.ones((), bool))


def _judged(frame: Frame, integrand: Integrand) -> tuple[Array, Array]:
    """Where the answer fails, and the regret."""
    bad, regret = (
        integrand.task.unusable(frame, integrand.answer),
        integrand.task.regret(frame, integrand.answer),
    )
    return (bad | np.isnan(regret) if np.isnan(regret.min()) else bad), regret


def _blend(ordinary: Array, twin: Array, weight: Array, twin_weight: Array) -> tuple[Array, Array]:
    """Weighted about a typical value, so that the weights add no noise to a loss that hardly varies."""
    typical = np.nan_to_num(np.median(ordinary, 0), posinf=0)
    added = np.where(twin_weight > 0, twin_weight * (twin - typical), 0)
    blended = typical + weight * (ordinary - typical)
    blended[: len(added)] += added
    return blended, added
