"""The paths of a forward recursion, found once for all states, and the probability of where they end.

The state enters through a few *chances*, such as that of a success on each arm. In general a probability is carried
forward along the paths, at a cost of one product for each step between distinct histories. Where all paths into a
history have met each chance equally often, its probability is simply

    (number of paths, weighted by the draws that the state does not move) × Π chance^power,

and only the ends need be kept.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from sdtframe.experiment.stages import merging
from sdtframe.numerics.arrays import Array, Enclosed, chunks
from sdtframe.numerics.caching import cached_property

_IN_CACHE = 2**15  # numbers
_POWER_BITS = 16
_PER_WORD = 64 // _POWER_BITS
_MOST_CHANCES = 32  # with powers of their own
# A product of powers underflows below 1e-308, so beside such a weight no more than 1e-58 is lost.
LARGEST_WEIGHT = 1e250
_LOG_ZERO = -1e5  # stands for log 0, so that a power of 0 times it is 0


@dataclass(frozen=True)
class Outcomes:
    """Of one draw. The probability of each is exp(log_weight) × Π chance[label]^power."""

    log_weight: Array
    labels: Array  # outcome × factor
    powers: Array

    @property
    def fits(self) -> bool:
        return bool(self.log_weight.max() < np.log(LARGEST_WEIGHT))

    def probabilities(self, chances: Any) -> Any:
        """outcome × state, from chance × state."""
        pairs = list(zip(self.labels.T, self.powers.T, strict=True))
        if not self.fits:
            logs = np.maximum(np.log(chances), _LOG_ZERO)
            return np.exp(sum((power[:, None] * logs[own] for own, power in pairs), self.log_weight[:, None]))
        result = np.exp(self.log_weight)[:, None]
        for own, power in pairs:
            result = result * (chances[own] if (power == 1).all() else chances[own] ** power[:, None])
        return result


@dataclass(frozen=True)
class _Move:
    """Each step leaves a history by one outcome. Steps into the same new history are neighbours."""

    outcomes: Outcomes
    source: Array
    outcome: Array
    starts: Array


@dataclass(frozen=True)
class _Stop:
    """Some histories wait until all have stopped; then they go on together, in the order in which they did."""

    ended: Array
    kept: Array


@dataclass(frozen=True)
class Powers:
    """The probability of each history is its weight × Π chance^power."""

    weight: Array
    powers: Array  # chance × history

    @property
    def widest(self) -> int:
        return len(self.weight)

    @property
    def products(self) -> int:
        return self.powers.size

    def probabilities(self, chances: Any) -> Any:
        return self.weight[:, None] * products(chances, self.powers)

    @cached_property
    def halves(self) -> list[tuple[Array, Array]]:
        """For each half of the chances: its distinct powers, and which of them each history has."""
        halves = np.split(self.powers, [len(self.powers) // 4 * 2 or 2])
        # In order of their totals, since a total in one half meets few in the other, which then stay in the cache.
        found = (merging.classes([half.sum(0), *half[1:]], self.widest) for half in halves)
        return [(half[:, first], own) for half, (first, own) in zip(halves, found, strict=True)]

    @cached_property
    def entries(self) -> tuple[Array, Array, Array, Array]:
        """Of a sparse matrix between the halves, row by row: each history, its weight and column; and where each row starts."""
        (_, column), (_, row) = self.halves
        counts = np.bincount(row)
        order = row.astype(np.min_scalar_type(len(counts))).argsort(kind="stable")  # by radix, if small
        starts = np.append(0, counts.cumsum()).astype(np.int32)
        return order, self.weight.take(order), column.astype(np.int32).take(order), starts


def _powers_of(chance: Any, highest: int) -> Any:
    """power × state. A running product rounds no more than the power does that of the chance itself."""
    if isinstance(chance, Enclosed):
        return chance[None] ** np.arange(highest + 1)[:, None]  # type: ignore[index]
    table = np.ones((highest + 1, len(chance)))
    table[1:] = chance
    return table.cumprod(0, out=table)


def products(chances: Any, powers: Array) -> Any:
    """Π chance^power, as column of `powers` × state."""
    tables = [_powers_of(chances[label], own.max()) for label, own in enumerate(powers)]
    if not tables or isinstance(chances, Enclosed):
        return math.prod(
            (t[own] for t, own in zip(tables, powers, strict=True)), start=np.ones((powers.shape[1], 1))
        )
    result = tables[0].take(powers[0], 0, mode="wrap")
    for part in chunks(len(result), _IN_CACHE / max(1, result.shape[1])):
        for table, own in zip(tables[1:], powers[1:], strict=True):
            result[part] *= table.take(own[part], 0, mode="wrap")
    return result


@dataclass
class Steps:
    steps: list[_Move | _Stop]
    products: int  # in one state
    widest: int  # the most that are held at once

    def probabilities(self, chances: Any) -> Any:
        mass, waiting = np.ones((1, chances.shape[1])), []
        for step in self.steps:
            if isinstance(step, _Move):
                mass = mass[step.source] * step.outcomes.probabilities(chances)[step.outcome]
                mass = np.add.reduceat(mass, step.starts) if len(step.starts) < len(step.source) else mass
                continue
            waiting.append(mass[step.ended])
            mass, waiting = (mass[step.kept], waiting) if len(step.kept) else (np.concatenate(waiting), [])
        return mass


class Recorder:
    """Follows a recursion, and counts the paths for as long as their powers agree."""

    def __init__(self, histories: int = 1) -> None:
        self.steps: list[_Move | _Stop] = []
        self.length, self.widest = 0, 1  # in steps between histories: of all moves, and of the longest
        self._weight: Array | None = np.ones(histories)
        self._words = np.zeros((0, histories), np.uint64)  # the powers, several to a word
        self._waiting: list[tuple[Array, Array]] = []
        self._highest = 0

    def _powers(self, outcomes: Outcomes, source: Array, outcome: Array) -> Array:
        labels = int(outcomes.labels.max(initial=-1)) + 1
        words = _padded(self._words, -(-labels // _PER_WORD))
        added = np.zeros((len(words), len(outcomes.labels)), np.uint64)
        word, place = np.divmod(outcomes.labels, _PER_WORD)
        shifted = outcomes.powers.astype(np.uint64) << (place * _POWER_BITS).astype(np.uint64)
        np.add.at(added, (word, np.arange(len(word))[:, None]), shifted)
        return words.take(source, 1) + added.take(outcome, 1)

    def apart(self, outcomes: Outcomes, source: Array, outcome: Array, opens: Array) -> tuple[Array, Array]:
        """An order of the steps, and where runs open, that keeps apart the equal histories whose powers differ."""
        if self._weight is None or outcomes.labels.max(initial=0) >= _MOST_CHANCES:
            return np.arange(len(opens)), opens
        keys = np.vstack([self._powers(outcomes, source, outcome), opens.cumsum().astype(np.uint64)])
        order = np.lexsort(keys)
        return order, np.append(True, (keys[:, order[1:]] != keys[:, order[:-1]]).any(0))

    def move(self, outcomes: Outcomes, source: Array, outcome: Array, opens: Array, starts: Array) -> None:
        self.steps.append(_Move(outcomes, *(index.astype(np.int32) for index in (source, outcome, starts))))
        self.length, self.widest = self.length + len(source), max(self.widest, len(source))
        self._highest += int(outcomes.powers.sum(1).max())
        labels = int(outcomes.labels.max(initial=-1)) + 1
        if labels > _MOST_CHANCES or self._highest >= 2**_POWER_BITS or not outcomes.fits:
            self._weight = None
        if self._weight is None:
            return
        words = self._powers(outcomes, source, outcome)
        weight = self._weight.take(source)
        if outcomes.log_weight.any():
            weight *= np.exp(outcomes.log_weight).take(outcome)
        weight = np.bincount(opens.cumsum(), weight)[1:]  # quicker than reduceat on such short runs
        agree = ((words[:, 1:] == words[:, :-1]) | opens[1:]).all()
        self._weight = weight if agree and weight.max() < LARGEST_WEIGHT else None
        self._words = words.take(starts, 1)

    def stop(self, ended: Array, kept: Array) -> None:
        self.steps.append(_Stop(ended, kept))
        if self._weight is None:
            return
        self._waiting.append((self._weight[ended], self._words[:, ended]))
        self._weight, self._words = self._weight[kept], self._words[:, kept]
        if not len(kept):
            self._weight = np.concatenate([weight for weight, _ in self._waiting])
            self._words = np.hstack([_padded(words, len(self._words)) for _, words in self._waiting])
            self._waiting = []

    def result(self, chances: int, last: int) -> Powers | Steps:
        if self._weight is None:
            return Steps(self.steps, self.length, max(self.widest, last))
        word, place = np.divmod(np.arange(chances), _PER_WORD)
        shifted = self._words[word] >> (place * _POWER_BITS).astype(np.uint64)[:, None]
        return Powers(self._weight, (shifted & np.uint64(2**_POWER_BITS - 1)).astype(np.intp))


def _padded(words: Array, height: int) -> Array:
    return words if len(words) >= height else np.pad(words, ((0, height - len(words)), (0, 0)))
