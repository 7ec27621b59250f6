"""Random numbers for one batch of samples. They depend on the seed and on names, never on the state."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from sdtframe.engines.lattice import Factor
from sdtframe.graph.node import Node
from sdtframe.model.blocks import POPULATION
from sdtframe.model.population import DRAWN_MEMBERS
from sdtframe.numerics.arrays import Array
from sdtframe.plugin.distribution import Distribution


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
    def __init__(self, part: Part) -> None:
        self.part = part
        self.batch_shape = (len(part), 1, 1)
        self._kept: dict[tuple[Any, ...], Any] = {}

    def once(self, key: tuple[Any, ...], compute: Callable[[], Any]) -> Any:
        if key not in self._kept:
            self._kept[key] = compute()
        return self._kept[key]

    def _seeded(self, name: str, start: int) -> np.random.Generator:
        word = int.from_bytes(hashlib.blake2b(name.encode(), digest_size=8).digest(), "little")
        entropy = [self.part.seed, self.part.stream, self.part.offset + start, word]
        return np.random.Generator(np.random.SFC64(entropy))

    def generator(self, name: str) -> np.random.Generator:
        return self._seeded(name, self.part.start)

    def noise(self, name: str, kind: str, core: tuple[int, ...]) -> Array:
        """Drawn from the start of the batch, so that a part holds the same samples however the batch is cut."""

        def drawn() -> Array:
            rng, shape = self._seeded(name, 0), (self.part.stop, 1, 1, *core)
            return (rng.standard_normal(shape) if kind == "normal" else rng.random(shape))[self.part.start :]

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
        name, rows = factor.block.name, factor.rows
        if len(probabilities) != 2:
            return self._seeded(name, 0).multinomial(rows, probabilities, self.part.stop)[self.part.start :].T
        noise = self.noise(name, "uniform", ()).ravel()
        levels, rank = self.once((name, "ranked"), lambda: (np.sort(noise), noise.argsort().argsort()))
        ones = binomial_quantiles(rows, probabilities[1], levels)[rank]
        return np.array([rows - ones, ones])


def draw_name(node: Node) -> str:
    return f"{node.detail.block.name}: {node.detail.name}"


def binomial_quantiles(n: int, p: float, levels: Array) -> Array:
    """At ascending levels. Drawing by inversion gives nearby states nearby counts."""
    if p in (0, 1):
        return np.full(len(levels), n * p)
    reach = 25 + 9 * math.sqrt(n * p * (1 - p))
    k = np.arange(max(0, math.floor(n * p - reach)), min(n, math.ceil(n * p + reach)) + 1.0)
    logs = np.zeros(len(k))
    np.cumsum(np.log((n - k[:-1]) / k[1:] * (p / (1 - p))), out=logs[1:])
    below = np.exp(logs - logs.max()).cumsum()
    reached = levels.searchsorted(below / below[-1])
    reached[1:] -= reached[:-1].copy()
    return k.repeat(reached)
