"""Samples that plain simulation would miss.

Beside each ordinary sample x there is a twin x′, in which one number is forced to a rare value: an
unlikely outcome of a discrete draw, or the far tail of a continuous one. With r the density of
twins relative to that of ordinary samples, L(x)/(1 + r(x)) + L(x′)/(1 + r(x′)) is unbiased for the
expected loss (Veach and Guibas's balance heuristic), and stays bounded where L alone would not.
If only a share of the samples have twins, r is multiplied by that share.

A draw may be made in turns: at each stage, or in each of a number of rows that follows the data. A twin then picks
its turn beforehand, and has no weight if it stops sooner. r sums over the turns that the sample has had.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from sdtframe.experiment.finite import Factor
from sdtframe.graph.frame import widen
from sdtframe.graph.node import Block, Node
from sdtframe.graph.stages import End, Running
from sdtframe.numerics.arrays import Array
from sdtframe.plugin.distribution import Distribution
from sdtframe.risk.simulation.noise import Sampler, draw_name

RARE = 0.02  # an outcome is rare if a whole sample holds it less often than this
FARTHEST, NEARER = 12.0, 6.5  # how many standard deviations out the tails are sampled
_MOST_VALUES = 16
_EXTREME_STAGES = 1000  # then an extreme sample is let go, since it may be one that never stops
_SMALLEST_UNIFORM = 1e-15


def rare_values(distribution: Distribution, numbers: int) -> tuple[Array, Array, Array] | None:
    """Values, probabilities and which are rare, for a draw with few values that a sample holds `numbers` of."""
    if not numbers or not distribution.offers("support") or distribution.support_size() > _MOST_VALUES:
        return None
    values, probabilities = distribution.support()
    return values, probabilities, is_rare(probabilities, numbers)


def has_fixed_values(kind: type[Distribution]) -> bool:
    """Whatever its parameters. A count has not, and its rare values lie in its tails."""
    return kind.offers("support") and not kind.offers("support_size")


def is_rare(probabilities: Array, numbers: int) -> Array:
    return (probabilities > 0) & (numbers * probabilities < RARE)


def _pick_rare(rare: Array, level: Array) -> Array:
    """The position of one of the rare values, each as likely as the next."""
    reach = rare.cumsum(-1)
    return np.minimum((reach <= level[..., None] * reach[..., -1:]).sum(-1), rare.shape[-1] - 1)


def _inverse_chance(probabilities: Array, rare: Array) -> Array:
    return np.where(rare, 1 / (probabilities * rare.sum(-1, keepdims=True)), 0)


def _rare_ratios(value: Array, values: Array, probabilities: Array, rare: Array) -> Array:
    """Of each number: its chance if it is the one that is forced, over its own."""
    inverse = _inverse_chance(probabilities, rare)
    return np.asarray(sum((value == x) * inverse[..., k] for k, x in enumerate(values) if rare[..., k].any()))


class _Tails:
    """Of the noise of a draw that a sample holds `numbers` of. They lie below `low` and above `high`."""

    def __init__(self, kind: str | None, numbers: int, reach: float) -> None:
        from scipy.special import ndtri

        self.normal, self.reach, tail = kind == "normal", reach, RARE / 2 / numbers
        self.high = min(-ndtri(tail), reach - 1) if self.normal else 1 - tail
        self.low = -self.high if self.normal else tail
        self.span = reach - self.high if self.normal else math.log(tail / _SMALLEST_UNIFORM)

    def forced(self, level: Array, upper: Array) -> Array:
        """Scores are uniform out to `reach`; distances from 0 or 1 are uniform in their logarithm."""
        if self.normal:
            return np.where(upper, 1, -1) * (self.high + level * self.span)
        return np.abs(upper - self.low * np.exp(-self.span * level))

    def ratios(self, noise: Array) -> tuple[Array, Array]:
        """The flat places of the numbers in the tails, and for each its density if forced, over its own."""
        far = np.flatnonzero((noise <= self.low) | (noise >= self.high))
        x = noise.ravel()[far]
        if self.normal:
            return far, np.exp(x * x / 2) * math.sqrt(math.pi / 2) / self.span * (np.abs(x) <= self.reach)
        return far, 1 / (2 * self.span * np.maximum(np.minimum(x, 1 - x), _SMALLEST_UNIFORM))


def _turn(place: Array, count: Array) -> Array:
    """One of `count`. Half are even in the logarithm, since a chain may stop long before its last stage."""
    return np.floor(np.where(place < 0.5, 1 + 2 * place * count, (count + 1) ** (2 * place - 1)))


def _chance_of_turn(turn: Any, count: Array) -> Array:
    return np.where(turn <= count, (1 / count + np.log1p(1 / turn) / np.log1p(count)) / 2, 0)


class Weighted:
    """Draws as `sampler` does, and tallies r. With `twin`, it forces one number in each sample."""

    def __init__(self, sampler: Sampler, sources: Sequence[Node | Factor], reach: float, twin: bool) -> None:
        self.sampler, self.sources, self.reach, self.twin = sampler, list(sources), reach, twin
        self.batch_shape = sampler.batch_shape
        self.generator = sampler.generator
        self.ratio: Array = np.zeros(self.batch_shape)
        self.forced: Array = np.zeros(self.batch_shape, bool)  # where a rare value could be forced
        self.farthest: Array = np.zeros(self.batch_shape, bool)
        source, self.place, self.level, self.side = np.moveaxis(sampler.noise("twin", "uniform", (4,)), -1, 0)
        self.source = (source * len(self.sources)).astype(int)

    def _note(self, ratios: Array, core: tuple[int, ...]) -> None:
        self.ratio = self.ratio + widen(ratios, core).mean(tuple(range(-len(core), 0))) / len(self.sources)

    def draw(self, node: Node, distribution: Distribution, states: int) -> Array:
        if isinstance(distribution, End) and not set(distribution.chain.draws).isdisjoint(self.sources):
            return _WeightedStages(self, node, distribution, states).to_the_end()
        few = distribution.offers("support") and distribution.support_size() <= _MOST_VALUES
        if node not in self.sources or not (few or distribution.noise):
            return self.sampler.draw(node, distribution, states)
        mine = (self.source == self.sources.index(node)) & self.twin
        if few:
            return self._discrete(node, distribution, self.sampler.draw(node, distribution, states), mine)
        key = (
            draw_name(node),
            distribution.noise,
            self.reach,
            self.twin and (self.sources.index(node), len(self.sources)),
        )
        noise, ratio, farthest = self.sampler.once(key, lambda: self._tails(node, distribution, mine))
        self.forced, self.farthest = self.forced | mine, self.farthest | farthest
        self.ratio = self.ratio + ratio / len(self.sources)
        return distribution.transform(noise) if self.twin else self.sampler.draw(node, distribution, states)

    def _discrete(self, node: Node, distribution: Distribution, value: Array, mine: Array) -> Array:
        core = node.full_shape
        numbers, lifted = math.prod(core), (..., *(None,) * len(core))
        if (listed := rare_values(distribution, numbers)) is None or not listed[2].any():
            return value
        values, probabilities, rare = listed
        if self.twin:
            place = np.arange(numbers).reshape(core) == (self.place * numbers).astype(int)[lifted]
            chosen = mine[lifted] & place & rare.any(-1)
            self.forced = self.forced | chosen.any(tuple(range(-len(core), 0)))
            value = np.where(chosen, values[_pick_rare(rare, self.level[lifted])], value)
        self._note(_rare_ratios(value, *listed), core)
        return value

    def _tails(self, node: Node, distribution: Distribution, mine: Array) -> tuple[Any, Array, Array]:
        """The prepared noise of twins, this draw's r, and where the forced score is in the farthest band."""
        whole = self.sampler.noise(draw_name(node), distribution.noise or "", node.full_shape)
        noise = whole.reshape(len(whole), -1)
        numbers = noise.shape[1]
        tails = _Tails(distribution.noise, numbers, self.reach)
        forced = tails.forced(self.level, self.side < 0.5)
        if self.twin:
            noise, rows = noise.copy(), np.flatnonzero(mine)
            noise[rows, (self.place.ravel()[rows] * numbers).astype(int)] = forced.ravel()[rows]
        far, ratios = tails.ratios(noise)
        ratio = np.bincount(far // numbers, ratios, len(noise)) / numbers
        farthest = mine & (np.abs(forced) > FARTHEST - 1.5)
        return distribution.prepare(noise.reshape(whole.shape)), ratio.reshape(self.batch_shape), farthest

    def picks(self, count: Array) -> Array:
        """For draws that are made in turns: … × (source, turn, element, level, side). Only twins have a source."""
        element = self.sampler.noise("twin's element", "uniform", ())
        own = self.source if self.twin else -1, _turn(self.place, count), element, self.level, self.side
        return np.stack(np.broadcast_arrays(*own), -1)

    def in_turn(
        self, node: Node, distribution: Distribution, noise: Callable[[str], Array], picks: Array, turn: Any
    ) -> tuple[Array, Array, Array, Array] | None:
        """The draw; and over its elements, r if this turn is picked, whether it is forced, and whether farthest."""
        by_score = distribution.offers("from_score")
        if node not in self.sources or not (
            distribution.noise or by_score or distribution.offers("quantile")
        ):
            return None
        axes, kind = tuple(range(-len(node.shape), 0)), distribution.noise or ("uniform", "normal")[by_score]
        source, due, element, level, side = (np.expand_dims(own, axes) for own in np.moveaxis(picks, -1, 0))
        chosen = (source == self.sources.index(node)) & (due == np.expand_dims(turn, axes))
        chosen = chosen & (np.arange(node.size).reshape(node.shape) == np.floor(element * node.size))
        drawn, farthest = noise(kind), np.zeros_like(chosen)
        listed = rare_values(distribution, node.size) if has_fixed_values(type(distribution)) else None
        if listed is None:
            tails = _Tails(kind, node.size, self.reach)
            if self.twin:
                drawn = np.where(chosen, tails.forced(level, side < 0.5), drawn)
            ratios, farthest = np.zeros(drawn.shape), chosen & (np.abs(drawn) > FARTHEST - 1.5)
            np.put(ratios, *tails.ratios(drawn))
        if distribution.noise:
            value = distribution.transform(distribution.prepare(drawn))
        else:
            value = distribution.from_score(drawn) if by_score else distribution.quantile(drawn)
        if listed is not None:
            if (chosen := chosen & listed[2].any(-1)).any():
                value = np.where(chosen, listed[0][_pick_rare(listed[2], level)], value)
            ratios = widen(_rare_ratios(value, *listed), node.shape)
        return value, ratios.mean(axes) / len(self.sources), chosen.any(axes), farthest.any(axes)

    def in_rows(
        self, node: Node, distribution: Distribution, noise: Callable[[str], Array], count: Array, height: int
    ) -> Array | None:
        turns = np.arange(1, height + 1)
        if (found := self.in_turn(node, distribution, noise, self.picks(count)[..., None, :], turns)) is None:
            return None
        value, ratio, forced, farthest = found
        self.ratio = self.ratio + (ratio * _chance_of_turn(turns, count[..., None])).sum(-1)
        self.forced = self.forced | (forced.any(-1) & (count > 0))
        self.farthest = self.farthest | farthest.any(-1)
        return value

    def recount(self, factor: Factor, counts: Array, probabilities: Array) -> Array:
        """The same for a block that is drawn as counts: draw × state × 1 × atom."""
        if not any(factor is source for source in self.sources):
            return counts
        rare, kinds = is_rare(probabilities, factor.rows), np.arange(counts.shape[-1])
        position = next(index for index, source in enumerate(self.sources) if source is factor)
        forced = (self.source == position) & self.twin & rare.any(-1)
        self.forced = self.forced | forced
        replaced = (counts.cumsum(-1) <= self.place[..., None] * factor.rows).sum(-1)
        change = 1.0 * (kinds == _pick_rare(rare, self.level)[..., None]) - (kinds == replaced[..., None])
        counts = counts + forced[..., None] * change
        self._note((counts * _inverse_chance(probabilities, rare)).sum(-1) / factor.rows, ())
        return counts


class _Stages(Running):
    def __init__(self, outer: Weighted | Extremes, node: Node, end: End, states: int) -> None:
        batch = outer.batch_shape[0], states if node.coordinates else 1, 1
        super().__init__(end.frame, end.chain, outer.generator(draw_name(node)), batch)
        self.outer: Any = outer


class _WeightedStages(_Stages):
    def to_the_end(self) -> Array:
        outer, size = self.outer, len(self.count)
        self.picks = outer.picks(self.count.reshape(self.batch)).reshape(size, 1, -1)
        self.ratio, (self.forced, self.farthest) = np.zeros((size, 1)), np.zeros((2, size, 1), bool)
        ends = super().to_the_end()
        outer.ratio = outer.ratio + self.ratio.reshape(self.batch)
        outer.forced = outer.forced | self.forced.reshape(self.batch)
        outer.farthest = outer.farthest | self.farthest.reshape(self.batch)
        return ends

    def draw(self, node: Node, distribution: Distribution, states: int) -> Array:
        rows, noise = self.rows, functools.partial(self.noise, node)
        if (found := self.outer.in_turn(node, distribution, noise, self.picks[rows], self.stage)) is None:
            return super().draw(node, distribution, states)
        value, ratio, forced, farthest = found
        if ratio.any():
            self.ratio[rows] += ratio * _chance_of_turn(self.stage, self.count[rows])
            self.forced[rows] |= forced
            self.farthest[rows] |= farthest
        return value


class _ExtremeStages(_Stages):
    def draw(self, node: Node, distribution: Distribution, states: int) -> Array:
        value = super().draw(node, distribution, states)
        if self.stage > _EXTREME_STAGES or not distribution.offers("support"):
            return value
        values = distribution.support()[0] if has_fixed_values(type(distribution)) else np.arange(2.0)
        same = self.flat(values[self.outer.choice(len(values), node)].reshape(-1, 1, 1))[self.rows]
        same = same.reshape(*same.shape, *(1,) * node.core)
        return np.where(distribution.density(same) > 0, same, value)


class Extremes:
    """Samples in which each discrete draw has one value in every row: where rules most often break."""

    COUNT = 16

    def __init__(self, sampler: Sampler) -> None:
        self.sampler, self.batch_shape, self.generator = sampler, sampler.batch_shape, sampler.generator
        self._bits: dict[Node | Block, int] = {}

    def choice(self, options: int, source: Node | Block) -> Array:
        """Successive draws run through all combinations while there are few, and at random after that."""
        bit = self._bits.setdefault(source, len(self._bits))
        if options == 2 and bit < 4:
            return (np.arange(self.COUNT) >> bit) % 2
        return np.random.default_rng(bit + 1).permutation(self.COUNT) % options

    def draw(self, node: Node, distribution: Distribution, states: int) -> Array:
        if isinstance(distribution, End):
            return _ExtremeStages(self, node, distribution, states).to_the_end()
        value = self.sampler.draw(node, distribution, states)
        if not distribution.offers("support"):
            return value
        if distribution.support_size() <= _MOST_VALUES:
            values = distribution.support()[0]
        elif node.args[0].draws:
            return value
        else:  # a count may have too many values to list
            values = distribution.support()[0][:2] if has_fixed_values(type(distribution)) else np.arange(2.0)
        same = values[self.choice(len(values), node)].reshape(-1, 1, 1, *(1,) * node.core)
        return np.where(distribution.density(same) > 0, same, value)

    def recount(self, factor: Factor, counts: Array, probabilities: Array) -> Array:
        alone = np.eye(counts.shape[-1])[self.choice(counts.shape[-1], factor.block)][:, None, None]
        return np.where((alone * probabilities).sum(-1, keepdims=True) > 0, factor.rows * alone, counts)
