"""Tunes a predictor's interval parameters to the first criterion, by an exchange method.

The criterion is minimised with the states cut down to a few. The leader gets a full search, whose peaks join
those few, until they tell the truth about it. Nothing assumes that the criterion is smooth in the parameters:
a maximum has kinks, and for test rules it is a step function.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from sdtframe.model.problem import Rule
from sdtframe.numerics.arrays import Array
from sdtframe.numerics.minimise import candidates, minimise

Rank = Callable[[Sequence[Rule]], Array]  # the criterion, on the states so far
Learn = Callable[[Rule], None]  # adds to them what a full look at one rule finds

_EXCHANGES, _MOST_CANDIDATES = 40, 1000
_FIRST_GAP = 1e-2  # how far the first few states are expected to understate the criterion
_FINER = 30  # the minimiser's tolerance is so many times smaller than the gap that is left


def tune(rule: Rule, rank: Rank, learn: Learn, count: int, tolerance: float, steps: int) -> tuple[Rule, bool]:
    """The best member, and whether the search converged. It starts from `count` evenly spread members.

    `tolerance` is relative to the criterion, and `steps` is as for `minimise`.
    """
    low, high = np.array(list(rule.intervals.values())).T
    family, spread = _Family(rule, rank), candidates(low, high, count)
    # A loss that levels off, as a step does, gives no hint of a dip that lies between the candidates.
    while len(spread) < _MOST_CANDIDATES and _is_level(family.values(spread[:, None]), tolerance):
        spread = candidates(low, high, count := 4 * count)
    starts, leaders, gap = spread, spread[:0], _FIRST_GAP
    for _ in range(_EXCHANGES):
        sought = max(gap, tolerance) / _FINER
        found = minimise(
            family.values, starts[:, None], low, high, tolerance=sought, resolution=10 * sought, steps=steps
        )
        if not (leaders == found.point).all(1).any():
            leaders = np.vstack([leaders, found.point])
            learn(family.member(found.point[0]))
        values = np.nan_to_num(family.values(leaders[:, None])[:, 0], nan=np.inf, posinf=np.inf)
        best = len(values) - 1 - int(values[::-1].argmin())
        lowest, value = found.value[0], values[best]
        left = 0 if value == lowest else abs(value - lowest) / max(abs(value), abs(lowest))
        if left <= tolerance and gap <= tolerance:
            return family.member(leaders[best]), bool(found.converged[0])
        gap = min(gap, left / _FINER)
        # More states only raise a maximum, so a member that was worse than the leader now is stays behind.
        hopeful = np.array([family.last[point.tobytes()] <= value for point in spread])
        starts = np.vstack([leaders[::-1], spread[np.convolve(hopeful, [1, 1, 1], "same") > 0]])
    return family.member(leaders[best]), False


def _is_level(values: Array, tolerance: float) -> bool:
    return bool(0 < values.min() < np.inf and values.max() <= values.min() * (1 + tolerance))


class _Family:
    """The members of a predictor, each made once."""

    def __init__(self, rule: Rule, rank: Rank) -> None:
        self.rule, self.rank = rule, rank
        self.members: dict[bytes, Rule] = {}
        self.last: dict[bytes, float] = {}  # the value of each when it was last ranked

    def member(self, point: Array) -> Rule:
        if (key := point.tobytes()) not in self.members:
            self.members[key] = self.rule.at(dict(zip(self.rule.intervals, point.tolist(), strict=True)))
        return self.members[key]

    def values(self, points: Array, wanted: Array | None = None) -> Array:
        values = self.rank([self.member(point) for point in points[:, 0]])
        self.last.update(zip((point.tobytes() for point in points[:, 0]), values.tolist(), strict=True))
        return values[:, None]
