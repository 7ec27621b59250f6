"""Samples that plain simulation would miss.

Beside each ordinary sample x there is a twin x′, in which one number is forced to a rare value: an
unlikely outcome of a discrete draw, or the far tail of a continuous one. With r the density of
twins relative to that of ordinary samples, L(x)/(1 + r(x)) + L(x′)/(1 + r(x′)) is unbiased for the
expected loss (Veach and Guibas's balance heuristic), and stays bounded where L alone would not.
If only a share of the samples have twins, r is multiplied by that share.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from sdtframe.experiment.finite import Factor
from sdtframe.graph.frame import widen
from sdtframe.graph.node import Node
from sdtframe.numerics.arrays import Array
from sdtframe.plugin.distribution import Distribution
from sdtframe.risk.simulation.noise import Sampler, draw_name

RARE = 0.02  # an outcome is rare if a whole sample holds it less often than this
FARTHEST, NEARER = 12.0, 6.5  # how many standard deviations out the tails are sampled
_MOST_VALUES = 16
_SMALLEST_UNIFORM = 1e-15


def rare_values(distribution: Distribution, numbers: int) -> tuple[Array, Array, Array] | None:
    """Values, probabilities and which are rare, for a draw with few values that a sample holds `numbers` of."""
    if not numbers or not distribution.offers("support") or distribution.support_size() > _MOST_VALUES:
        return None
    values, probabilities = distribution.support()
    return values, probabilities, is_rare(probabilities, numbers)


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
        if node not in self.sources or not (distribution.offers("support") or distribution.noise):
            return self.sampler.draw(node, distribution, states)
        mine = (self.source == self.sources.index(node)) & self.twin
        if distribution.offers("support"):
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
        inverse = _inverse_chance(probabilities, rare)
        self._note(
            np.asarray(
                sum((value == x) * inverse[..., k] for k, x in enumerate(values) if rare[..., k].any())
            ),
            core,
        )
        return value

    def _tails(self, node: Node, distribution: Distribution, mine: Array) -> tuple[Any, Array, Array]:
        """The prepared noise of twins, this draw's r, and where the forced score is in the farthest band."""
        from scipy.special import ndtri

        whole = self.sampler.noise(draw_name(node), distribution.noise or "", node.full_shape)
        noise, normal = whole.reshape(len(whole), -1), distribution.noise == "normal"
        numbers, upper = noise.shape[1], self.side < 0.5
        tail = RARE / 2 / numbers
        if normal:  # forced scores are uniform from where the tail starts to `reach`
            high = min(-ndtri(tail), self.reach - 1)
            low, span = -high, self.reach - high
            forced = np.where(upper, 1, -1) * (high + self.level * span)
        else:  # forced distances from 0 or 1 are uniform in their logarithm
            low, high, span = tail, 1 - tail, math.log(tail / _SMALLEST_UNIFORM)
            forced = np.abs(upper - tail * np.exp(-span * self.level))
        if self.twin:
            noise, rows = noise.copy(), np.flatnonzero(mine)
            noise[rows, (self.place.ravel()[rows] * numbers).astype(int)] = forced.ravel()[rows]
        far = np.flatnonzero((noise <= low) | (noise >= high))
        x = noise.ravel()[far]
        if normal:
            inverse_density = np.exp(x * x / 2) * math.sqrt(2 * math.pi) * (np.abs(x) <= self.reach)
        else:
            inverse_density = 1 / np.maximum(np.minimum(x, 1 - x), _SMALLEST_UNIFORM)
        ratio = np.bincount(far // numbers, inverse_density, len(noise)) / (2 * span * numbers)
        farthest = mine & (np.abs(forced) > FARTHEST - 1.5)
        return distribution.prepare(noise.reshape(whole.shape)), ratio.reshape(self.batch_shape), farthest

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
            and distribution.support_size() > _MOST_VALUES
        ):
            return value
        values = distribution.support()[0]
        values = values if len(values) <= _MOST_VALUES else values[:2]
        same = values[self._choice(len(values))].reshape(-1, 1, 1, *(1,) * node.core)
        return np.where(distribution.density(same) > 0, same, value)

    def recount(self, factor: Factor, counts: Array, probabilities: Array) -> Array:
        alone = np.eye(counts.shape[-1])[self._choice(counts.shape[-1])][:, None, None]
        return np.where((alone * probabilities).sum(-1, keepdims=True) > 0, factor.rows * alone, counts)
