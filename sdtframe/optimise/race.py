"""Honest values for simulated maxima.

The largest of many noisy estimates is too high. So the contenders race on a second stream of
draws, and the winner's value is estimated on a third, which had no say in choosing it.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sdtframe.cube.findings import Summary
from sdtframe.model.problem import Rule
from sdtframe.numerics.arrays import Array
from sdtframe.numerics.bound import Bound
from sdtframe.optimise.search import Peaks, affordable_draws
from sdtframe.risk.engine import MEASURES, REPLICATES, Effort, Estimate
from sdtframe.risk.function import Goal, RiskFunction

_RACE, _FINAL, _PILOT = 1, 2, 4  # streams
_PILOT_STATES, _PILOT_DRAWS = 6, 125
_CONTENDERS = 8
_EDGE_SHARE = 1e-3
_HEAVY_SHARE = 0.25
_ENOUGH_DRAWS, _PATIENCE_SECONDS = 30_000, 0.3


def doubtful(estimate: Estimate) -> Array:
    """By state: the draws show heavy tails that they do not cover."""
    if estimate.dominance is None or estimate.edge_share is None:
        return np.zeros(len(estimate.value), bool)
    return (estimate.dominance > 1) | (estimate.edge_share > _EDGE_SHARE)


def find_heavy_tails(risk: RiskFunction, rules: Sequence[Rule], grid: Array, effort: Effort) -> None:
    """Looks at the tails in a few far-flung states, since plain draws could rank a state low only for missing them."""
    if risk.evaluator.problem.task.bounded or len(grid) < 2:
        return
    noisy = [rule for rule in rules if not risk.is_exact(rule) and rule.label not in risk.heavy]
    ends = np.concatenate(
        [[0, len(grid) - 1], grid.argmin(0), len(grid) - 1 - grid[::-1].argmax(0), grid.argmax(0)]
    )
    points = grid[np.array(list(dict.fromkeys(ends.tolist()))[:_PILOT_STATES])]
    pilot = dataclasses.replace(effort, draws=min(effort.draws, _PILOT_DRAWS), stream=_PILOT, tails=True)
    for rule, found in zip(noisy, risk.measure(points, noisy, None, pilot), strict=True):
        # The pilot has few draws, so only a share that is clearly large counts.
        matters = found.value[:, 0] > 1e-6 * found.value[:, 0].max()
        if found.tail_share is not None and (found.tail_share[matters] > 2 * _HEAVY_SHARE).any():
            risk.heavy.add(rule.label)
        if found.edge_share is not None and (found.edge_share[matters] > 30 * _EDGE_SHARE).any():
            risk.untrusted.add(rule.label)


def noise_of(estimate: Estimate, measure: int) -> Array:
    """state × replicate. An estimate without replicates gets a pattern of its own size that pairs with no other."""
    if estimate.noise is not None:
        return estimate.noise[:, measure]
    seed = np.frombuffer(estimate.value.tobytes(), np.uint32)[:8]
    pattern = np.random.default_rng(seed).permutation(np.resize([-1.0, 1.0], REPLICATES))
    return np.outer(estimate.se[:, measure], pattern) * np.sqrt(REPLICATES - 1)


@dataclass
class _Winner:
    point: Array  # 1 × coordinate
    rival: int  # the position among the goal's rules of the one to measure against there; 0 for none
    doubt: float = 0.0  # the standard error that comes from not knowing which state is the worst


def standard_error(noise: Array) -> Array:
    """From the errors of the replicates, on the last axis."""
    return np.sqrt((noise**2).sum(-1) / (REPLICATES * (REPLICATES - 1)))


def confirm(
    risk: RiskFunction, goals: Sequence[Goal], peaks: Sequence[Peaks], effort: Effort
) -> list[tuple[Summary, Estimate]]:
    """For each goal its summary, and its own rule's estimate at that state."""
    winners = _race(risk, goals, peaks, effort)
    final = dataclasses.replace(effort, draws=2 * effort.draws, stream=_FINAL, tails=True, replicates=True)
    estimates: dict[int, list[Estimate]] = {}

    def wants_draws(index: int) -> bool:
        """Cheap draws are added at the first sign of a rough tail; dear ones only against real doubt."""
        dominance = max(0 if e.dominance is None else e.dominance[0] for e in estimates[index])
        if 4 * final.draws <= affordable_draws(risk, goals[index].rules, effort, _PATIENCE_SECONDS, 1, 128):
            return dominance > 0.5
        return dominance > 1 and final.draws < max(8 * effort.draws, min(_ENOUGH_DRAWS, 32 * effort.draws))

    pending = list(range(len(goals)))
    while pending:
        found = risk.estimates([goals[k] for k in pending], [winners[k].point for k in pending], final)
        estimates.update(zip(pending, found, strict=True))
        pending = list(filter(wants_draws, pending))
        final = dataclasses.replace(final, draws=4 * final.draws)
    return [(_summary(risk, goal, winners[k], estimates[k]), estimates[k][0]) for k, goal in enumerate(goals)]


def _summary(risk: RiskFunction, goal: Goal, winner: _Winner, estimates: list[Estimate]) -> Summary:
    measure = MEASURES.index(goal.objective.measure)
    own, rival = estimates[0], estimates[winner.rival]
    value, se, noise = own.value[0, measure], own.se[0, measure], noise_of(own, measure)[0]
    if goal.rivals:
        value = 0.0 if value == rival.value[0, measure] else value - rival.value[0, measure]
        noise = noise - noise_of(rival, measure)[0]
        se = standard_error(noise)
    trusted = risk.evaluator.problem.task.bounded or not (doubtful(own) | doubtful(rival)).any()
    if own.tail_share is not None and own.tail_share[0] > _HEAVY_SHARE:
        risk.heavy.add(goal.rule.label)
    bound = Bound(float(value), "simulated", witness=winner.point[0], se=float(np.hypot(se, winner.doubt)))
    return Summary(bound, noise, trusted)


def _race(risk: RiskFunction, goals: Sequence[Goal], peaks: Sequence[Peaks], effort: Effort) -> list[_Winner]:
    contenders = [p.points[p.value + 3 * p.se >= np.max(p.value - 3 * p.se)][:_CONTENDERS] for p in peaks]
    winners = [_Winner(points[:1], bool(goal.rivals)) for goal, points in zip(goals, contenders, strict=True)]
    heats: dict[int, list[int]] = {}
    for index, goal in enumerate(goals):
        if len(contenders[index]) > 1 or len(goal.rivals) > 1:
            draws = affordable_draws(risk, goal.rules, effort, 0.005, 1 / 2, 8)
            # Where draws are dear, fewer contenders race; sorted, so that rules with the same ones share samples.
            contenders[index] = np.unique(
                contenders[index][: _CONTENDERS if draws > effort.draws else 3], axis=0
            )
            heats.setdefault(max(draws, effort.draws), []).append(index)
    for draws, indices in heats.items():
        racing = dataclasses.replace(effort, draws=draws, stream=_RACE, replicates=True)
        found = risk.estimates([goals[k] for k in indices], [contenders[k] for k in indices], racing)
        for index, estimates in zip(indices, found, strict=True):
            winners[index] = _winner(goals[index], contenders[index], estimates)
    return winners


def _winner(goal: Goal, contenders: Array, estimates: list[Estimate]) -> _Winner:
    measure, values = MEASURES.index(goal.objective.measure), goal.combine(estimates)[0]
    best = int(values.argmax())
    rival = 1 + int(np.argmin([e.value[best, measure] for e in estimates[1:]])) if goal.rivals else 0
    noise = noise_of(estimates[0], measure) - (noise_of(estimates[rival], measure) if rival else 0)
    errors = standard_error(noise - noise[best])
    # A contender that the race could not rule out may be higher, by about half the error of the gap.
    return _Winner(contenders[[best]], rival, errors[values[best] - values < 3 * errors].max(initial=0) / 2)
