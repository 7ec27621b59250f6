"""Samples that plain simulation would miss.

Beside each ordinary sample x there is a twin x′, in which one number is forced to a rare value: an
unlikely outcome of a discrete draw, or the far tail of a continuous one. With r the density of
twins relative to that of ordinary samples, L(x)/(1 + r(x)) + L(x′)/(1 + r(x′)) is unbiased for the
expected loss (Veach and Guibas's balance heuristic), and stays bounded where L alone would not.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from sdtframe.engines.lattice import Factor
from sdtframe.engines.noise import Sampler, draw_name
from sdtframe.graph.frame import widen
from sdtframe.graph.node import Node
from sdtframe.numerics.arrays import Array, numeric
from sdtframe.plugin.distribution import Distribution

RARE = 0.02  # an outcome is rare if a whole sample holds it less often than this
FARTHEST, NEARER = 12.0, 6.5  # how many standard deviations out the tails are sampled
_MOST_VALUES = 16
_SMALLEST_UNIFORM = 1e-15


def rare_values(distribution: Distribution, numbers: int) -> tuple[Array, Array, Array] | None:
    """Values, probabilities and which are rare, for a draw with few values that a sample holds `numbers` of."""
    if not numbers or not distribution.offers("support"):
        return None
    values, probabilities = distribution.support()
    return None if len(values) > _MOST_VALUES else (values, probabilities, is_rare(probabilities, numbers))


def is_rare(probabilities: Array, numbers: int) -> Array:
    return (probabilities > 0) & (numbers * probabilities < RARE)


def _pick_rare(rare: Array, level: Array) -> Array:
    """The position of one of the rare values, each as likely as the next."""
    reach = rare.cumsum(-1)
    return np.minimum((reach <= level[..., None] * reach[..., -1:]).sum(-1), rare.shape[-1] - 1)


def _inverse_chance(probabilities: Array, rare: Array) -> Array:
    return np.where(rare, 1 / (probabilities * rare.sum(-1, keepdims=True)), 0)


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
        if node not in self.sources:
            return self.sampler.draw(node, distribution, states)
        core = node.full_shape
        numbers, lifted = math.prod(core), (..., *(None,) * len(core))
        mine = (self.source == self.sources.index(node)) & self.twin
        chosen = mine[lifted] & (
            np.arange(numbers).reshape(core) == (self.place * numbers).astype(int)[lifted]
        )
        if not distribution.offers("support"):
            if distribution.noise is None:
                return self.sampler.draw(node, distribution, states)
            self.forced = self.forced | mine
            return distribution.transform(self._tail_noise(node, distribution.noise, chosen, mine))
        value = numeric(self.sampler.draw(node, distribution, states))
        if (listed := rare_values(distribution, numbers)) is not None:
            values, probabilities, rare = listed
            chosen = chosen & rare.any(-1)
            self.forced = self.forced | chosen.any(tuple(range(-len(core), 0)))
            value = np.where(chosen, values[_pick_rare(rare, self.level[lifted])], value)
            inverse = _inverse_chance(probabilities, rare)
            self._note(sum((value == x) * inverse[..., k] for k, x in enumerate(values)), core)
        return value

    def _tail_noise(self, node: Node, kind: str, chosen: Array, mine: Array) -> Array:
        from scipy.special import ndtri

        core = node.full_shape
        lifted, upper = (..., *(None,) * len(core)), self.side < 0.5
        noise, tail = self.sampler.noise(draw_name(node), kind, core), RARE / 2 / math.prod(core)
        if kind == "normal":  # forced scores are uniform from where the tail starts to `reach`
            near = min(-ndtri(tail), self.reach - 1)
            score = near + self.level * (self.reach - near)
            self.farthest = self.farthest | (mine & (score > self.reach - 1.5) & (self.reach == FARTHEST))
            noise = np.where(chosen, np.where(upper, score, -score)[lifted], noise)
            far = (np.abs(noise) >= near) & (np.abs(noise) <= self.reach)
            ratios = np.zeros(noise.shape)
            ratios[far] = np.exp(noise[far] ** 2 / 2) * math.sqrt(2 * math.pi) / (2 * (self.reach - near))
        else:  # forced distances from 0 or 1 are uniform in their logarithm
            span = math.log(tail / _SMALLEST_UNIFORM)
            distance = tail * np.exp(-span * self.level)
            noise = np.where(chosen, np.where(upper, 1 - distance, distance)[lifted], noise)
            distance = np.maximum(np.minimum(noise, 1 - noise), _SMALLEST_UNIFORM)
            ratios = np.where(distance <= tail, 1 / (2 * span * distance), 0)
        self._note(ratios, core)
        return noise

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


class Extremes:
    """Samples in which each discrete draw has one value in every row: where rules most often break."""

    COUNT = 16

    def __init__(self, sampler: Sampler) -> None:
        self.sampler, self.batch_shape, self.generator = sampler, sampler.batch_shape, sampler.generator
        self._bits = 0

    def _choice(self, options: int) -> Array:
        """Successive draws run through all combinations while there are few, and at random after that."""
        self._bits += 1
        if options == 2 and self._bits <= 4:
            return (np.arange(self.COUNT) >> (self._bits - 1)) % 2
        return np.random.default_rng(self._bits).permutation(self.COUNT) % options

    def draw(self, node: Node, distribution: Distribution, states: int) -> Array:
        value = self.sampler.draw(node, distribution, states)
        if (
            not distribution.offers("support")
            or node.args[0].draws
            and len(distribution.support()[0]) > _MOST_VALUES
        ):
            return value
        values = distribution.support()[0]
        values = values if len(values) <= _MOST_VALUES else values[:2]
        same = values[self._choice(len(values))].reshape(-1, 1, 1, *(1,) * node.core)
        return np.where(distribution.density(same) > 0, same, value)

    def recount(self, factor: Factor, counts: Array, probabilities: Array) -> Array:
        alone = np.eye(counts.shape[-1])[self._choice(counts.shape[-1])][:, None, None]
        return np.where((alone * probabilities).sum(-1, keepdims=True) > 0, factor.rows * alone, counts)
