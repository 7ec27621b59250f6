"""The outcomes of one draw or one block of rows, and the chances through which the state moves them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from sdtframe.experiment.stages.paths import Outcomes
from sdtframe.graph.atoms import Atoms
from sdtframe.graph.distributions import kind_of
from sdtframe.graph.frame import Frame, widen
from sdtframe.graph.node import Node
from sdtframe.graph.variables import checked_distribution
from sdtframe.numerics.arrays import Array, numeric, product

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
        groups = np.unique(keys[:, :-1], axis=0, return_inverse=True)[1].ravel()
        totals = np.zeros((groups.max() + 1, len(points)))
        np.add.at(totals, groups, chance)
        return chance, (np.abs(totals - 1) <= _WHOLE).all(0)

    def frame(self, points: Array, keys: Array) -> Frame:
        edges = np.cumsum([0, *(node.size for node in self.reads)])
        spans = zip(self.reads, edges, edges[1:], strict=False)
        return Frame(points, {n: keys[:, start:stop].reshape(-1, 1, 1, *n.shape) for n, start, stop in spans})


class Chances:
    """All that the state contributes to a recursion, numbered as they are met."""

    def __init__(self) -> None:
        self.count = 0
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

    def refuse_invalid(self, point: Array) -> None:
        for own in self.draws.values():
            checked_distribution(own.frame(point[None], np.array(list(own.labels))), own.draw)

    def of_rows(self, atoms: Atoms) -> Array:
        self.rows.append((atoms, np.arange(self.count, self.count + len(atoms))))
        self.count += len(atoms)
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
        labels = []
        for key in ((*row, k, value) for row in rows for k in range(elements) for value in values.tolist()):
            labels.append(own.labels.setdefault(key, self.count))
            self.count += labels[-1] == self.count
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
        if moves and kind.offers("trials") and not draw.shape and _is_fixed(trials := law.trials()[0]):
            labels = self._labels(draw, settings, 1, np.arange(2.0), True)[:, 0]
            return _successes(labels, widen(np.nan_to_num(trials).clip(0), (count, 1, 1)).ravel())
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


def _is_fixed(trials: Array) -> bool:
    """The state does not move the number of trials."""
    return trials.ndim < 2 or trials.shape[-2] == 1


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
