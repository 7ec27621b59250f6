"""Nature's side for one measure: the states that it has found so far, and its search for worse ones."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from sdtframe.graph.node import coordinates_of
from sdtframe.numerics.arrays import Array, distinct_rows
from sdtframe.numerics.bound import PROVED_GAP, Bound
from sdtframe.optimal.game import price
from sdtframe.optimal.judge import Judge

_ALL_STATES = 150  # a scan no larger than this starts the game whole
# Otherwise it starts from the worst sampling distributions, and some from all over.
_HIGHEST, _SPREAD = 40, 10
_LEVEL, _MOST_AT_FIRST = 0.7, 1400
HEAVY = 12  # states of the prior whose neighbourhood gets a closer look


class Adversary:
    """Heights are in the units of the game: `scale` × the judge's value + `shift`.

    `peaks` and `heights` are the worst that is known of the rule which the judge considers.
    """

    def __init__(self, judge: Judge, in_prior: bool) -> None:
        self.judge, self.space, self.in_prior = judge, judge.space, in_prior
        self.scale, self.shift, self.at_top = 1.0, 0.0, False
        self.states = self.peaks = self.others = judge.scan.points[:0]
        self.weights = self.regret = self.values = self.heights = np.zeros(0)

    @property
    def level(self) -> float:
        """A state that is no higher adds nothing to the game."""
        return float(self.regret.max(initial=-np.inf if self.in_prior else 0))

    @property
    def top(self) -> float:
        return float(self.heights.max(initial=-np.inf))

    @property
    def price(self) -> float:
        """What the criterion loses when the highest state rises by 1."""
        return 1.0 if self.in_prior else price(self.weights)

    def worsening(self) -> float:
        """What the rule that the judge considers loses against that of the game, in its states."""
        if not len(self.states):
            return 0.0
        return self.price * (
            self.scale * float(self.judge.values(self.states).max()) + self.shift - self.level
        )

    def _note(self, peaks: Array, values: Array) -> None:
        self.peaks, self.values, self.heights = peaks, values, self.scale * values + self.shift

    def start(self) -> None:
        """From the last scan."""
        scan, surface = self.judge.scan.points, self.judge.surface
        # Along one unknown, a level risk foretells a prior that is spread all over.
        level = len(self.space.free) == 1 and np.median(surface) > _LEVEL * surface.max() > 0
        if len(scan) <= _ALL_STATES or level:
            states = np.vstack([scan[:: 1 + len(scan) // _MOST_AT_FIRST], self.peaks[:2]])
        else:
            states = np.vstack([self.peaks, self._spread_above(-np.inf, _SPREAD, _HIGHEST)])
        self.states = states[distinct_rows(states)[0]]
        self.weights = np.full(len(self.states), 1 / len(self.states))

    def _spread_above(self, level: float, most: int, highest: int = 0) -> Array:
        """From the last scan, the worst state of some sampling distributions in which it exceeds `level`: the
        `highest`, and `most` from all over.

        Each comes with the furthest state that no sample tells from it, lest the rule take the sample to reveal it.
        """
        points, surface = self.judge.scan.points, self.judge.surface
        rows = np.flatnonzero(surface > level)
        rows = rows[np.argsort(-surface[rows], kind="stable")]
        rows = rows[np.sort(np.unique(self._laws[rows], return_index=True)[1])]
        ranks = highest + (np.linspace(0, 1, most, endpoint=False) ** 3 * (len(rows) - highest)).astype(int)
        rows = rows[np.union1d(np.arange(highest), ranks[ranks >= 0])[: len(rows)]]
        alike = np.flatnonzero(np.isin(self._laws, self._laws[rows]))
        distance = np.abs(points[alike] - points[rows, None]).sum(2)
        distance[self._laws[alike] != self._laws[rows, None]] = -1
        return points[np.union1d(rows, alike[distance.argmax(1)]) if len(rows) else rows]

    @cached_property
    def _laws(self) -> Array:
        """The sampling distribution of each state of the scan."""
        sampled = coordinates_of(self.space.problem.variables)
        return distinct_rows(self.judge.scan.points[:, sampled])[1]

    def scan(self) -> None:
        self._note(*self.judge.scanned())
        self.others = self._spread_above((self.level - self.shift) / self.scale, _SPREAD)

    def step(self, near: float, accuracy: float) -> None:
        """One step up from each peak, and from the states within `near` of the highest. It shows where to add states."""
        starts = np.vstack([self.peaks, self.states[self.regret > self.level - near]])
        self._note(*self.judge.climbed(self.judge.apart(starts, 0.2), accuracy / self.scale, rounds=1))

    def climb(self, fully: bool = True) -> None:
        """From the peaks that are known to the highest; unless `fully`, they are only measured."""
        heaviest = self.states[np.argsort(-self.weights, kind="stable")[:1]]
        starts = np.vstack([self.peaks[np.argsort(-self.heights, kind="stable")], heaviest])
        accuracy = PROVED_GAP * float(np.abs(self.values).max(initial=0)) / 100
        starts, self.at_top = self.judge.apart(starts, 0.05), fully
        self._note(*self.judge.climbed(starts, accuracy) if fully else (starts, self.judge.values(starts)))

    def proved(self, within: float = 0.0, tolerance: float = 1.0) -> Bound:
        """After a climb: the highest value, proved; or failing that, sought as for any predictor.

        The best state is polished, unless the proof leaves no more than `within` above it. The proof's margin
        counts in the gap, so it gets a small share of the `tolerance`.
        """
        proof = self.judge.proved(
            float(self.values.max()), self.peaks[self.values.argmax()], min(PROVED_GAP, tolerance / 20)
        )
        moved = proof.value > self.values.max()
        self._note(np.vstack([self.peaks, proof.point]), np.append(self.values, proof.value))
        if not proof.upper - proof.value <= PROVED_GAP * abs(proof.value):
            found = self.judge.searched()
            self._note(np.vstack([self.peaks, found.points]), np.append(self.values, found.value))
            self.climb()
        elif proof.upper - proof.value > within and (moved or not self.at_top):
            top, height = self.judge.climbed(proof.point[None], PROVED_GAP * abs(proof.value) / 100)
            self._note(np.vstack([self.peaks, top]), np.append(self.values, height))
        peaks, values = self.peaks, self.values
        Bound(values.max(), "found", values.max(), proof.upper)  # no state may exceed a proved bound
        return Bound.between(float(values.max()), proof.lower, proof.upper, peaks[values.argmax()])

    def renew(self, share: float, climbed: bool) -> None:
        """Adds the states in which the rule does worse than in the game, with `share` of the weight among all."""
        order = np.argsort(-self.heights, kind="stable")
        peaks = self.peaks[order][self.heights[order] > self.level]
        between = self._on_the_way(peaks) if climbed else peaks[:0]
        joined = np.vstack([self.states, self.judge.apart(peaks, 0.05), self.others, between])
        total = self.weights.sum()
        weights = np.append(self.weights, np.zeros(len(joined) - len(self.states)))
        weights += share * total / len(joined)
        first = distinct_rows(joined)[0]
        self.states, self.weights = joined[first], weights[first] * (total / weights[first].sum())

    def _on_the_way(self, peaks: Array) -> Array:
        """A peak overshoots the place to which the weight beside it should move, so these lie between."""
        space, weights = self.space, self.weights
        if not len(peaks) or not len(space.free):
            return peaks[:0]
        heavy = self.states[np.argsort(-weights, kind="stable")[:HEAVY]]
        heavy = self.judge.apart(heavy[: np.count_nonzero(weights > 0.01 * weights.max())], 0.05)
        reach = np.full(heavy.shape, 1e-300)
        reach[:, space.free] = self.judge.scan.spacing(space, heavy)
        distance = (np.abs(peaks - heavy[:, None]) / reach[:, None]).max(2)
        near = distance.min(1) < 3
        start, end = heavy[near], peaks[distance.argmin(1)[near]]
        between = space.retract(np.vstack([start + share * (end - start) for share in (0.15, 0.35, 0.65)]))
        for piece in space.pieces:
            outside = ~space.feasible(between)
            between[outside] = space.project(between[outside], piece)
        return between[space.feasible(between)]

    def merged(self, states: Array, weights: Array, share: float) -> tuple[Array, Array]:
        """With the states that lie within `share` of the scan's spacing joined at their centre of mass."""
        order = np.argsort(-weights, kind="stable")
        states, weights = states[order], weights[order]
        leaders, group = np.unique(self.judge.groups(states, share), return_inverse=True)
        total, centres = np.bincount(group, weights), states[leaders].copy()
        np.add.at(centres, group, (states - centres[group]) * (weights / total[group])[:, None])
        centres = self.space.retract(centres)
        return np.where(self.space.feasible(centres)[:, None], centres, states[leaders]), total
