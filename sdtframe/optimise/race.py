"""Honest values for simulated maxima.

The largest of many noisy estimates is too high. So the contenders race on other draws than found them,
and the winner's value is estimated on yet others, which had no say in choosing it.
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
from sdtframe.optimise.paired import Asking, Meter, affordable_draws, noise_of, standard_error, together
from sdtframe.optimise.peaks import Peaks
from sdtframe.risk.engine import MEASURES, REPLICATES, Effort, Estimate
from sdtframe.risk.function import Goal, RiskFunction

_RACE, _FINAL, _PILOT, _RIVALS = 1, 2, 4, 8  # streams
_PILOT_STATES, _PILOT_DRAWS = 6, 125
_FINALISTS, _DEAR_FINALISTS = 8, 3  # each heat costs at most what so many take in the last
# Of one state in the last heat, and the first heat's share of its draws.
_HEAT_SECONDS, _FIRST_HEAT = (
    0.005,
    1 / 8,
)
_NEGLIGIBLE = 0.5  # of the final standard error: a contender that cannot gain this much need not race
_TWIN_SHARE, _LEAST_TWINS = 1 / 4, 1000  # in the final estimate, while nothing hints at heavy tails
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
    pilot = dataclasses.replace(effort, draws=min(effort.draws, _PILOT_DRAWS), stream=_PILOT, tails=1.0)
    for rule, found in zip(noisy, risk.measure(points, noisy, None, pilot), strict=True):
        # The pilot has few draws, so only a share that is clearly large counts.
        matters = found.value[:, 0] > 1e-6 * found.value[:, 0].max()
        if found.tail_share is not None and (found.tail_share[matters] > 2 * _HEAVY_SHARE).any():
            risk.heavy.add(rule.label)
        if found.edge_share is not None and (found.edge_share[matters] > 30 * _EDGE_SHARE).any():
            risk.untrusted.add(rule.label)


@dataclass
class _Winner:
    point: Array  # 1 × coordinate
    rival: int  # the position among the goal's rules of the one to measure against there; 0 for none
    doubt: float = 0.0  # the standard error that comes from not knowing which state is the worst


def confirm(
    risk: RiskFunction, goals: Sequence[Goal], peaks: Sequence[Peaks], effort: Effort
) -> list[tuple[Summary, Estimate]]:
    """For each goal its summary, and its own rule's estimate at that state."""
    winners = _race(risk, goals, peaks, effort)
    # One of two shares, so that a run with more draws finds its earlier batches in the checkpoint.
    twins = _TWIN_SHARE if 2 * effort.draws * _TWIN_SHARE >= _LEAST_TWINS else 1.0
    final = dataclasses.replace(effort, draws=2 * effort.draws, stream=_FINAL, tails=twins, replicates=True)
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
        final = dataclasses.replace(final, draws=4 * final.draws, tails=1.0)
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
    draws = [affordable_draws(risk, goal.rules, effort, _HEAT_SECONDS, 1, 8) for goal in goals]
    racing = dataclasses.replace(effort, stream=_RACE)
    heats = [_heats(Meter(risk, goal, racing), goal, peaks[k], draws[k]) for k, goal in enumerate(goals)]
    winners = together(risk, goals, heats)
    # The best rival there is chosen on draws of its own too.
    several = [k for k, goal in enumerate(goals) if len(goal.rivals) > 1]
    for count in {draws[k] for k in several}:
        some, choosing = (
            [k for k in several if draws[k] == count],
            dataclasses.replace(effort, draws=count, stream=_RIVALS),
        )
        found = risk.estimates([goals[k] for k in some], [winners[k].point for k in some], choosing)
        for k, (_, *rivals) in zip(some, found, strict=True):
            measure = MEASURES.index(goals[k].objective.measure)
            winners[k].rival = 1 + int(np.argmin([rival.value[0, measure] for rival in rivals]))
    return winners


def _heats(meter: Meter, goal: Goal, peaks: Peaks, most: int) -> Asking[_Winner]:
    """Ever fewer states on ever more draws. The search's favourite always runs: its loss may lie in rare samples."""
    points = peaks.points[peaks.value + 3 * peaks.se >= np.max(peaks.value - 3 * peaks.se)]
    finalists, doubt = _FINALISTS if most > meter.effort.draws else _DEAR_FINALISTS, 0.0
    draws = int(_FIRST_HEAT * most)
    # Too few tell nothing.
    draws = draws if draws >= 4 * REPLICATES and goal.objective.level is None else most
    while len(points := points[: finalists * most // draws]) > 1:
        value, noise = yield from meter.measured(points, draws)
        best = value.argmax()
        gaps, errors = value[best] - value, standard_error(noise - noise[best])
        if draws == most:
            # A contender that the race could not rule out may be higher, by about half the error of the gap.
            points, doubt = points[[best]], errors[gaps < 3 * errors].max(initial=0) / 2
            break
        final_se = standard_error(noise[best]) * np.sqrt(draws / meter.final_draws)
        hopeful = (3 * errors - gaps > _NEGLIGIBLE * final_se) | (not final_se > 0)
        order = np.argsort(-value, kind="stable")
        points = points[list(dict.fromkeys([0, best, *order[hopeful[order]]]))]
        draws = most if len(points) <= finalists else min(most, 3 * draws)
    return _Winner(points[:1], bool(goal.rivals), float(np.hypot(doubt, peaks.doubt)))
