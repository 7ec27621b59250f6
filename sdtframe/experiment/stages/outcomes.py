"""The outcomes of one draw or one block of rows, and the chances through which the state moves them."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from sdtframe.experiment.stages.paths import Outcomes
from sdtframe.graph.arithmetic import constant
from sdtframe.graph.atoms import NEGLIGIBLE, Atoms
from sdtframe.graph.distributions import kind_of
from sdtframe.graph.frame import Frame, widen
from sdtframe.graph.frontier import frontier
from sdtframe.graph.node import Node
from sdtframe.graph.variables import checked_distribution
from sdtframe.numerics.arrays import Array, distinct_rows, numeric, product
from sdtframe.numerics.enclosure import within
from sdtframe.plugin.distribution import Pick
from sdtframe.plugin.enclosed import EnclosedDistribution

MOST_STEPS_AT_ONCE = 12_000_000  # between the histories before one draw and those after it
_MOST_CHANCES = 100_000
_WHOLE = 1e-9  # how far the probabilities of all values of a draw may be from summing to 1


class Unlisted(Exception):
    """The sample cannot be listed. The argument says why, of a predictor."""


def too_many() -> Unlisted:
    return Unlisted("its stages or blocks carry too many distinct values")


def compositions(total: int, parts: int) -> tuple[Array, Array]:
    """Every way to count `total` rows into `parts` kinds, and the log of the number of orders of each."""
    from scipy.special import gammaln

    if math.comb(total + parts - 1, total) * parts > MOST_STEPS_AT_ONCE:
        raise too_many()
    counts = np.zeros((1, 0), int)
    for _ in range(parts - 1):
        options = total - counts.sum(1) + 1
        step = np.arange(options.sum()) - np.repeat(options.cumsum() - options, options)
        counts = np.column_stack([np.repeat(counts, options, 0), step])
    counts = np.column_stack([counts, total - counts.sum(1)])
    return counts, gammaln(total + 1) - gammaln(counts + 1).sum(1)


@dataclass
class _OfDraw:
    """The chances of one distribution. Each is known by its setting, an element of the draw, and a value."""

    draw: Node
    reads: tuple[Node, ...]  # what a setting holds
    as_trials: bool  # the values 0 and 1 are those of one trial
    labels: dict[tuple[float, ...], int] = field(default_factory=dict)

    def table(self, points: Array) -> tuple[Array, Array]:
        """chance × state, with 0 where the parameters are invalid; and by state, whether all is in order."""
        keys = np.array(list(self.labels))
        element, value, shape = keys[:, -2].astype(int), keys[:, -1], self.draw.shape
        law = self.frame(points, keys)[self.draw.args[0]]
        value = value.reshape(-1, 1, 1, *[1] * len(shape))
        chance = np.abs(1 - value - law.trials()[1]) if self.as_trials else law.density(value)
        chance = widen(np.where(law.valid(), chance, 0), (len(keys), len(points), 1, *shape))
        chance = chance.reshape(len(keys), len(points), -1)[np.arange(len(keys)), :, element]
        groups = distinct_rows(keys[:, :-1])[1]
        totals = np.zeros((groups.max() + 1, len(points)))
        np.add.at(totals, groups, chance)
        return chance, (np.abs(totals - 1) <= _WHOLE).all(0)

    def enclosed(self, boxes: Any) -> Any:
        """chance × box. It is unbounded in a box where the values that were listed may not be all that matter."""
        keys, shape = np.array(list(self.labels)), self.draw.shape
        law, value = (
            self.frame(boxes, keys)[self.draw.args[0]],
            keys[:, -1].reshape(-1, 1, 1, *[1] * len(shape)),
        )
        chance = law.trials()[1] * (2 * value - 1) + (1 - value) if self.as_trials else law.density(value)
        chance = within(boxes.variables.enclose(chance), 0, 1).spanning((len(keys), len(boxes), 1, *shape))
        chance = chance.reshape(len(keys), len(boxes), -1).swapaxes(1, 2).reshape(-1, len(boxes))
        chance = chance[np.arange(len(keys)) * self.draw.size + keys[:, -2].astype(int)]
        if self.as_trials or not isinstance(law, EnclosedDistribution):
            return chance
        groups = distinct_rows(keys[:, :-1])[1]
        largest = np.full(groups.max() + 1, -np.inf)
        np.maximum.at(largest, groups, keys[:, -1])
        beyond = widen(law.beyond(largest[groups].reshape(value.shape)), (len(keys), len(boxes), 1, *shape))
        short = (beyond > NEGLIGIBLE).reshape(len(keys), len(boxes), -1).any((0, 2))
        if not short.any():
            return chance
        anything = boxes.variables.between(0.0, np.inf, np.ones(boxes.variables.count + 1))
        return np.where(short, anything, chance)

    def frame(self, points: Array, keys: Array) -> Frame:
        edges = np.cumsum([0, *(node.size for node in self.reads)])
        spans = zip(self.reads, edges, edges[1:], strict=False)
        return Frame(points, {n: keys[:, start:stop].reshape(-1, 1, 1, *n.shape) for n, start, stop in spans})


class Chances:
    """All that the state contributes to a recursion, numbered as they are met."""

    def __init__(self) -> None:
        self.count = 0
        self.in_pairs = True  # each even chance and the next are those of a trial's two outcomes
        self.draws: dict[tuple[str, ...], _OfDraw] = {}
        self.rows: list[tuple[Atoms, Array]] = []  # the kinds of row in a block, and their labels

    def table(self, points: Array) -> tuple[Array, Array]:
        """chance × state; and by state, whether every draw is valid and has only the values that were listed."""
        table, sound = np.empty((self.count, len(points))), np.ones(len(points), bool)
        for own in self.draws.values():
            table[list(own.labels.values())], good = own.table(points)
            sound &= good
        for atoms, labels in self.rows:
            table[labels] = atoms.probabilities(points).T
        return table, sound

    def enclosed(self, boxes: Any) -> Any:
        """chance × box."""
        parts = [own.enclosed(boxes) for own in self.draws.values()]
        for atoms, _ in self.rows:
            table = boxes.variables.enclose(atoms.probabilities(boxes)).spanning((len(boxes), len(atoms)))
            parts.append(within(table.swapaxes(0, 1), 0, 1))
        labels: list[Any] = [
            *(list(own.labels.values()) for own in self.draws.values()),
            *(own for _, own in self.rows),
        ]
        return (
            np.concatenate(parts)[np.argsort(np.concatenate(labels))] if parts else np.ones((0, len(boxes)))
        )

    def refuse_invalid(self, point: Array) -> None:
        for own in self.draws.values():
            checked_distribution(own.frame(point[None], np.array(list(own.labels))), own.draw)

    def of_rows(self, atoms: Atoms) -> Array:
        for known, labels in self.rows:
            if _same_chances(known, atoms):
                return labels
        self.rows.append((atoms, np.arange(self.count, self.count + len(atoms))))
        self.count += len(atoms)
        self.in_pairs &= len(atoms) == 2
        return self.rows[-1][1]

    def _labels(
        self, draw: Node, settings: dict[Node, Array], elements: int, values: Array, trials: bool
    ) -> Array:
        """setting × element × value."""
        name = (draw.args[0].key, *(node.key for node in settings))
        own = self.draws.setdefault(name, _OfDraw(draw, tuple(settings), trials))
        count = max(map(len, settings.values()), default=1)
        if self.count + count * elements * len(values) > 2 * _MOST_CHANCES or self.count > _MOST_CHANCES:
            raise too_many()
        rows = np.hstack([np.zeros((count, 0)), *(v.reshape(count, -1) for v in settings.values())]).tolist()
        labels: list[int] = []
        for key in ((*row, k, value) for row in rows for k in range(elements) for value in values.tolist()):
            labels.append(own.labels.setdefault(key, self.count))
            self.count += labels[-1] == self.count
        two_valued = (
            trials or kind_of(draw).name == "bernoulli" or (kind_of(draw) is Pick and len(values) == 2)
        )
        self.in_pairs &= two_valued
        return np.reshape(labels, (count, elements, len(values)))

    def of_draw(
        self, draw: Node, settings: dict[Node, Array], reference: Array, moves: bool, unordered: bool
    ) -> tuple[Array, Outcomes]:
        """Its values, and the outcomes setting × value. `moves` tells whether the state does anything to them.

        If its elements are alike and their order is not read, only the sorted vectors are listed.
        """
        count = max(map(len, settings.values()), default=1)
        law, kind = Frame(reference if moves else reference[:1], settings)[draw.args[0]], kind_of(draw)
        valid = bool(np.all(law.valid()))
        if kind.multivariate or not kind.offers("support"):
            raise Unlisted(f"'{draw.detail.name}' has no list of values")
        if count * law.support_size() > MOST_STEPS_AT_ONCE:
            raise too_many()
        if moves and kind.name == "binomial" and not draw.shape and _is_count(trials := law.trials()[0]):
            # The chance of one trial, which does not change with their number.
            one = draw.args[0]
            args = [
                constant(1, a.span) if n == "n" else a
                for n, a in zip(one.detail.parameters, one.args, strict=True)
            ]
            trial = dataclasses.replace(draw, args=(dataclasses.replace(one, args=tuple(args)),))
            read = {node: settings[node] for node in frontier(args, settings)}
            labels = np.broadcast_to(self._labels(trial, read, 1, np.arange(2.0), True)[:, 0], (count, 2))
            return _successes(labels, widen(trials, (count, 1, 1)).ravel())
        if (support := law.support()[0]).ndim != 1:
            raise Unlisted(f"the values of '{draw.detail.name}' change from sample to sample")
        values, places, powers, log_weight = _arrangements(support, draw.size, unordered)
        if count * len(values) > MOST_STEPS_AT_ONCE:
            raise too_many()
        values, elements = values.reshape(len(values), *draw.shape), 1 if unordered else draw.size
        if moves or not valid:
            labels = self._labels(draw, settings, elements, support, False).reshape(count, -1)[:, places]
            labels = labels.reshape(-1, places.shape[1])
            return values, Outcomes(np.tile(log_weight, count), labels, np.tile(powers, (count, 1)))
        chances = widen(law.support()[1], (count, 1, 1, *draw.shape, len(support))).reshape(count, -1)
        logs = np.where(powers > 0, powers * np.log(chances)[:, places], 0).sum(-1) + log_weight
        none = np.zeros((logs.size, 0), int)
        return values, Outcomes(logs.ravel(), none, none)


def _is_count(trials: Array) -> bool:
    """A whole number that the state does not move."""
    return (trials.ndim < 2 or trials.shape[-2] == 1) and bool(((trials >= 0) & (trials % 1 == 0)).all())


def _same_chances(one: Atoms, other: Atoms) -> bool:
    """Each is the values of one draw, from the same distribution: as in a pilot and a main study."""
    if len(one.steps) != 1 or len(other.steps) != 1:
        return False
    (a,), (b,) = one.steps, other.steps
    laws = [(step.draw.args[0].detail, step.draw.args[0].args, step.draw.shape) for step in (a, b)]
    arrays = ((a.bound[a.draw], b.bound[b.draw]), (a.setting, b.setting), (a.starts, b.starts))
    return laws[0] == laws[1] and all(np.array_equal(*pair) for pair in arrays)


def _successes(labels: Array, trials: Array) -> tuple[Array, Outcomes]:
    from scipy.special import gammaln

    n, k = np.floor(trials)[:, None], np.arange(np.floor(trials.max()) + 1)
    rest = np.maximum(n - k, 0)
    log_weight = np.where(k <= n, gammaln(n + 1) - gammaln(k + 1) - gammaln(rest + 1), -np.inf)
    powers = np.stack([rest, k * (k <= n)], -1).reshape(-1, 2).astype(int)
    return k, Outcomes(log_weight.ravel(), np.repeat(labels, len(k), 0), powers)


def _arrangements(support: Array, size: int, unordered: bool) -> tuple[Array, Array, Array, Array]:
    """Vectors of `size` values; each one's factors, as places in element × value; their powers; its log weight."""
    if unordered:
        counts, log_weight = compositions(size, len(support))
        values = np.repeat(np.tile(support, len(counts)), counts.ravel()).reshape(len(counts), size)
        return values, np.broadcast_to(np.arange(len(support)), counts.shape), counts, log_weight
    if size * math.log(len(support)) > math.log(MOST_STEPS_AT_ONCE / size):
        raise too_many()
    picks = product([np.arange(len(support))] * size).astype(int)
    return (
        numeric(support)[picks],
        picks + len(support) * np.arange(size),
        np.ones_like(picks),
        np.zeros(len(picks)),
    )


def joined(parts: Sequence[Outcomes]) -> Outcomes:
    width = max(part.labels.shape[1] for part in parts)

    def padded(table: Array) -> Array:
        return np.pad(table, ((0, 0), (0, width - table.shape[1])))

    labels, powers = ([padded(getattr(part, name)) for part in parts] for name in ("labels", "powers"))
    return Outcomes(np.concatenate([part.log_weight for part in parts]), np.vstack(labels), np.vstack(powers))
