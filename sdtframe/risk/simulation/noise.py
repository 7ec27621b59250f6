"""Random numbers for one batch of samples. They depend on the seed and on names, never on the state."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from sdtframe.experiment.finite import Factor
from sdtframe.graph.node import Node
from sdtframe.model.blocks import POPULATION
from sdtframe.model.population import DRAWN_MEMBERS
from sdtframe.numerics.arrays import Array
from sdtframe.plugin.distribution import Distribution

_SHORT = 64  # numbers in a sample


@dataclass(frozen=True)
class Part:
    """The samples from `start` to `stop` of one batch; `offset` counts the draws before that batch."""

    seed: int
    stream: int
    offset: int
    start: int
    stop: int

    def __len__(self) -> int:
        return self.stop - self.start


class Sampler:
    def __init__(self, part: Part, other_members: bool = False) -> None:
        """With `other_members`, the same samples predict members that are drawn afresh."""
        self.part, self.other_members = part, other_members
        self.batch_shape = (len(part), 1, 1)
        self._kept: dict[tuple[Any, ...], Any] = {}

    def once(self, key: tuple[Any, ...], compute: Callable[[], Any]) -> Any:
        if key not in self._kept:
            self._kept[key] = compute()
        return self._kept[key]

    def _seeded(self, name: str, start: int) -> np.random.Generator:
        name += " again" * (self.other_members and name.startswith(f"{POPULATION.name}:"))
        word = int.from_bytes(hashlib.blake2b(name.encode(), digest_size=8).digest(), "little")
        entropy = [self.part.seed, self.part.stream, self.part.offset + start, word]
        return np.random.Generator(np.random.SFC64(entropy))

    def generator(self, name: str) -> np.random.Generator:
        return self._seeded(name, self.part.start)

    def noise(self, name: str, kind: str, core: tuple[int, ...]) -> Array:
        """Drawn from the start of the batch, so that a part holds the same samples however the batch is cut."""

        def drawn() -> Array:
            rng, shape = self._seeded(name, 0), (self.part.stop, 1, 1, *core)
            noise = (rng.standard_normal(shape) if kind == "normal" else rng.random(shape))[self.part.start :]
            # NumPy is slow along a short last axis, and its results keep the layout of their operands.
            return np.asfortranarray(noise) if math.prod(core) <= min(_SHORT, len(noise) / 8) else noise

        return self.once((name, kind), drawn)

    def _member_noise(self, name: str, kind: str, core: tuple[int, ...]) -> Array:
        """A Latin hypercube across the members that one sample predicts."""
        from scipy.special import ndtri

        within = self.noise(f"{name} within", "uniform", (DRAWN_MEMBERS, *core))[:, 0]
        strata = self.noise(f"{name} strata", "uniform", (DRAWN_MEMBERS, *core))[:, 0].argsort(2)
        levels = np.clip((strata + within) / DRAWN_MEMBERS, 1e-17, 1 - 2.0**-53)
        return ndtri(levels) if kind == "normal" else levels

    def draw(self, node: Node, distribution: Distribution, states: int) -> Array:
        name, members = draw_name(node), node.detail.block == POPULATION
        if distribution.noise is not None:
            source, kind = self._member_noise if members else self.noise, distribution.noise
            prepared = self.once(
                (name, kind, "prepared"), lambda: distribution.prepare(source(name, kind, node.full_shape))
            )
            return distribution.transform(prepared)
        shape = (
            self.part.stop,
            states if node.coordinates else 1,
            DRAWN_MEMBERS if members else 1,
            *node.full_shape,
        )
        if node.args[0].draws:  # its parameters exist only for this part
            return np.asarray(distribution.sample(self.generator(name), (len(self.part), *shape[1:])))
        return np.asarray(distribution.sample(self._seeded(name, 0), shape))[self.part.start :]

    def counts(self, factor: Factor, probabilities: Array) -> Array:
        """atom × draw: how often each kind of row occurs."""
        rng = self._seeded(factor.block.name, 0)
        return rng.multinomial(factor.rows, probabilities, self.part.stop)[self.part.start :].T

    def binomial_counts(self, factor: Factor, chances: Array) -> Array:
        """The same for two kinds of row, with each of `chances` for the second: atom × chance × draw."""

        def ranked() -> tuple[Array, Array]:
            noise = self.noise(factor.block.name, "uniform", ()).ravel()
            order, rank = noise.argsort(), np.empty(len(noise), int)
            rank[order] = np.arange(len(noise))
            return noise[order], rank

        levels, rank = self.once((factor.block.name, "ranked"), ranked)
        distinct, place = np.unique(chances, return_inverse=True)
        counts = np.empty((2, len(chances), len(rank)))
        binomial_quantiles(factor.rows, distinct, levels).take(rank, 1).take(place, 0, counts[1], "clip")
        np.subtract(factor.rows, counts[1], out=counts[0])
        return counts


def draw_name(node: Node) -> str:
    return f"{node.detail.block.name}: {node.detail.name}"


def binomial_quantiles(n: int, chances: Array, levels: Array) -> Array:
    """chance × level, for ascending levels. Drawing by inversion gives nearby states nearby counts."""
    width = min(n + 1, int(52 + 18 * math.sqrt(n * (chances * (1 - chances)).max())))
    if len(chances) > 1 and len(chances) * width > 2**20:
        return np.vstack([binomial_quantiles(n, half, levels) for half in np.array_split(chances, 2)])
    k = np.clip(np.floor(n * chances - width / 2), 0, n + 1 - width)[:, None] + np.arange(width)
    odds = np.clip(chances / (1 - chances), 1e-100, 1e100)[:, None]
    logs = np.zeros(k.shape)
    np.cumsum(np.log((n - k[:, :-1]) / k[:, 1:] * odds), 1, out=logs[:, 1:])
    below = np.exp(logs - logs.max(1, keepdims=True)).cumsum(1)
    reached = levels.searchsorted(below / below[:, -1:])
    return k.repeat(np.diff(reached, prepend=0).ravel()).reshape(len(chances), -1)
