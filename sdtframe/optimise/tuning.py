"""Tunes a predictor's interval parameters to the first criterion.

Many candidates are ranked on a small pool of states. The leader gets a full search, whose peaks join
the pool, until the pool has nothing more to learn about it; then the candidates close in on it.
Nothing assumes that the criterion is smooth in the parameters: for test rules it is a step function.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence

import numpy as np

from sdtframe.model.problem import Rule
from sdtframe.numerics.arrays import Array, distinct_rows, spread

Rank = Callable[[Sequence[Rule]], Array]  # the criterion, on the pool
Learn = Callable[[Rule], None]  # adds to the pool what a full look at one rule finds

_KEPT = 3  # separate leaders that are closed in on


def tune(rule: Rule, rank: Rank, learn: Learn, candidates: int, finest: float) -> Rule:
    """`candidates` are tried at first; the last are `finest` of the interval apart."""
    names = list(rule.intervals)
    low, high = np.array(list(rule.intervals.values())).T
    members: dict[bytes, Rule] = {}
    learnt: set[bytes] = set()

    def member(share: Array) -> Rule:
        if (key := share.tobytes()) not in members:
            assert rule.member is not None
            values = dict(
                zip(names, np.where(share == 1, high, low + share * (high - low)).tolist(), strict=True)
            )
            members[key] = dataclasses.replace(
                rule, answer=rule.member(values), parameters=rule.parameters | values, intervals={}
            )
        return members[key]

    single = len(names) == 1
    shares = (
        np.linspace(0, 1, candidates)[:, None]
        if single
        else np.clip(1.2 * spread(candidates, len(names)) - 0.1, 0, 1)
    )
    reach, previous = 1 / (candidates - 1) if single else 0.3, None
    for level in range(200):
        for _ in range(12):
            values = rank([member(share) for share in shares])
            leader = _middle_of_best(shares, values)
            # Peaks move little from one close candidate to the next, so not every level looks for them anew.
            if shares[leader].tobytes() in learnt or (level % 2 and reach >= finest and level > 1):
                break
            learnt.add(shares[leader].tobytes())
            learn(member(shares[leader]))
            if rank([member(shares[leader])])[0] <= values[leader] + 1e-9 * abs(values[leader]):
                break
        best = shares[leader]
        flat = level > 1 and single and (values <= values[leader] + 1e-12 * abs(values[leader])).sum() > 4
        if reach < finest or flat:
            break
        if single:
            centres = _separate_leaders(shares[:, 0], values, reach, _KEPT if level < 2 else 1)
            shares = np.clip(centres[:, None] + reach * np.linspace(-1, 1, 17), 0, 1).reshape(-1, 1)
            shares, reach = np.unique(np.vstack([best[None], shares]), axis=0), reach / 8
        else:
            # Directions of recent progress follow a narrow valley where random ones would not.
            onward: list[Array] = (
                [] if previous is None else [best + factor * (best - previous) for factor in (0.5, 1, 2)]
            )
            offsets = np.random.default_rng(level).uniform(-1, 1, (12 * len(names), len(names)))
            shares = np.clip(np.vstack([best, *onward, best + reach * offsets]), 0, 1)
            shares = shares[distinct_rows(shares)[0]]
            moved = previous is not None and np.abs(best - previous).max() > reach / 2
            reach, previous = reach * (0.9 if moved else 0.6), best
    return member(best)


def _middle_of_best(shares: Array, values: Array) -> int:
    """The middle of a plateau, whose value does not hang on the last digit of the parameter."""
    values = np.where(np.isnan(values), np.inf, values)
    tied = np.flatnonzero(values <= values.min() + 1e-12 * abs(values.min()))
    if shares.shape[1] > 1 or not len(tied):
        return int(values.argmin())
    longest = max(np.split(tied, np.flatnonzero(np.diff(tied) > 1) + 1), key=len)
    return int(longest[len(longest) // 2])


def _separate_leaders(shares: Array, values: Array, reach: float, most: int) -> Array:
    leaders = [shares[_middle_of_best(shares[:, None], values)]]
    for share in shares[np.argsort(values, kind="stable")]:
        if len(leaders) < most and min(abs(share - other) for other in leaders) > 1.5 * reach:
            leaders.append(share)
    return np.array(leaders)
