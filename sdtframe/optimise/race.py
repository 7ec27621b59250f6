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
from sdtframe.optimise.search import Peaks
from sdtframe.optimise.simulated import affordable_draws, noise_of, standard_error
from sdtframe.risk.engine import MEASURES, REPLICATES, Effort, Estimate
from sdtframe.risk.function import Goal, RiskFunction

_RACE, _FINAL, _PILOT, _TRIAL = 1, 2, 4, 8  # streams
_PILOT_STATES, _PILOT_DRAWS = 6, 125
_CONTENDERS = 8
_TRIAL_SHARE = 1 / 8  # of a race's draws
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
        trial = dataclasses.replace(effort, draws=int(_TRIAL_SHARE * draws), stream=_TRIAL, replicates=True)
        # A few draws say too little of a quantile, or of which rival is the best.
        tried = [k for k in indices if len(goals[k].rivals) < 2 and goals[k].objective.level is None]
        tried = tried if trial.draws >= 4 * REPLICATES else []
        found = risk.estimates([goals[k] for k in tried], [contenders[k] for k in tried], trial)
        for index, estimates in zip(tried, found, strict=True):
            favourite = (contenders[index] == winners[index].point).all(1)
            scale = np.sqrt(trial.draws / (2 * effort.draws))
            contenders[index] = contenders[index][_qualifiers(goals[index], estimates, favourite, scale)]
            winners[index].point = contenders[index][:1]
        indices = [k for k in indices if len(contenders[k]) > 1 or k not in tried]
        racing = dataclasses.replace(trial, draws=draws, stream=_RACE)
        found = risk.estimates([goals[k] for k in indices], [contenders[k] for k in indices], racing)
        for index, estimates in zip(indices, found, strict=True):
            best, rival, gaps, errors = _standings(goals[index], estimates)
            # A contender that the race could not rule out may be higher, by about half the error of the gap.
            doubt = errors[gaps < 3 * errors].max(initial=0) / 2
            winners[index] = _Winner(contenders[index][[best]], rival, doubt)
    for winner, own in zip(winners, peaks, strict=True):
        winner.doubt = np.hypot(winner.doubt, own.doubt)
    return winners


def _standings(goal: Goal, estimates: list[Estimate]) -> tuple[int, int, Array, Array]:
    """The leading state, the best rival there, and how far each state is behind, with the standard error of that.

    The states share their random numbers, so a gap is known much better than either value.
    """
    measure, values = MEASURES.index(goal.objective.measure), goal.combine(estimates)[0]
    best = int(values.argmax())
    rival = 1 + int(np.argmin([e.value[best, measure] for e in estimates[1:]])) if goal.rivals else 0
    noise = noise_of(estimates[0], measure) - (noise_of(estimates[rival], measure) if rival else 0)
    return best, rival, values[best] - values, standard_error(noise - noise[best])


def _qualifiers(goal: Goal, estimates: list[Estimate], favourite: Array, scale: float) -> Array:
    """The leader of a short trial, the states that may yet beat it by enough to matter, and the search's favourite.

    That one always runs, since its loss may lie in samples too rare for the trial. `scale` turns the trial's
    standard errors into the final estimate's.
    """
    best, _, gaps, errors = _standings(goal, estimates)
    se = goal.combine(estimates)[1][best]
    if not se > 0:  # the trial saw nothing that varies
        return np.ones(len(gaps), bool)
    return favourite | (np.arange(len(gaps)) == best) | (3 * errors - gaps > _NEGLIGIBLE * scale * se)
