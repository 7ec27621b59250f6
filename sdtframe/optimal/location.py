"""Estimation of a location whose range is so wide that its ends hardly matter.

On the whole line the best equivariant rule is minimax (Hunt and Stein), and for one number that rule is a straight
line. On ±m standard errors the least favourable prior is close to cos²(πθ / 2m), which has the least Fisher
information, and under squared loss its Bayes risk falls short by π² / m² (Bickel, 1981). So neither the rule nor the
prior need grow with the range. Both are guesses, and count only through the bounds that they give.
"""

from __future__ import annotations

import dataclasses
import math
from dataclasses import dataclass

import numpy as np

from sdtframe.model.tasks import Guess
from sdtframe.numerics.arrays import Array, distinct_rows
from sdtframe.numerics.minimise import minimise
from sdtframe.optimal import bins
from sdtframe.optimal.judge import Judge
from sdtframe.optimal.layout import SampleIndex
from sdtframe.optimal.lower import LowerBound, Prior
from sdtframe.optimal.nature import Adversary
from sdtframe.optimal.projection import decisive, medians
from sdtframe.optimal.question import DecisionProblem
from sdtframe.optimal.samples import Decisions
from sdtframe.optimal.solved import Solved, at_most
from sdtframe.optimal.table import RuleTable
from sdtframe.runtime.progress import tally
from sdtframe.states.space import Space

_WIDEST_GAME = 400  # standard errors each way: beyond it the game has too many states to do better
_SHORTFALL = 0.4  # of the tolerance, that the prior's finite width may cost
# Between the prior's states, in standard errors. At the first, a normal draw cannot tell them from a smooth prior;
# but under a loss with a kink the Bayes act keeps to the states, so they must lie closer.
_SPACINGS = 1.5, 0.08
_MOST_STATES = 2000
# Where seven normal scores reach so many times as far as one, every state meets every bin, so fewer are affordable.
_HEAVY_TAILS, _AIM_WITH_HEAVY_TAILS = 30, 2e-3
_MOST_SIDES = 4
_NEAR = 0.02  # a relative gap beyond which the guess is taken to be wrong


@dataclass
class _Axis:
    """The coordinate of the state that moves one of the numbers furthest, and how fast it moves that and the target."""

    line: int
    column: int
    moves: float
    slope: float  # of the target in the number
    reach: float  # half the range of the number, in standard errors


def _axis(question: DecisionProblem, space: Space) -> _Axis | None:
    middle = question.grids[0].points[0].copy()
    middle[space.free] = (space.lower + space.upper)[space.free] / 2
    steps = np.diag((space.upper - space.lower) / 2)[space.free]
    ends = middle + np.vstack([steps, -steps])
    if not len(ends := ends[np.tile(space.feasible(ends).reshape(2, -1).all(0), 2)]):
        return None
    if not np.isfinite(targets := decisive(question, ends)).all():
        return None
    centres, errors = (own.reshape(2, len(ends) // 2, -1) for own in medians(question, ends))
    moved = centres[0] - centres[1]
    reach = np.nan_to_num(np.abs(moved) / errors.max(0) / 2)
    best, line = divmod(int(reach.argmax()), reach.shape[1])
    step, gained = ends[best] - ends[len(moved) + best], targets[best] - targets[len(moved) + best]
    slope = float(f"{gained / moved[best, line]:.12g}")
    return _Axis(line, int(step.argmax()), moved[best, line] / step.max(), slope, reach[best, line])


def on_wide_range(question: DecisionProblem, tolerance: float) -> Solved | None:
    """None unless the bounds close, or come near where the game could not."""
    samples, task = question.samples, question.problem.task
    if not samples.lines or samples.factors or not samples.separable or not question.is_plain:
        return None
    if not isinstance(task, Guess) or task.kind.classifies:
        return None
    ((space, grid, objective, term),) = question.measures()
    axis = _axis(question, space)
    if axis is None or not (
        axis.slope and min(_WIDEST_GAME, math.pi / math.sqrt(tolerance)) < axis.reach < np.inf
    ):
        return None
    tally("trying a straight line")
    nature = Adversary(Judge(space, grid, objective, term), True)
    table = _best_line(question, nature.judge, axis)
    nature.scan()
    nature.climb()
    value = nature.proved(tolerance=tolerance)
    allowed, found = tolerance * abs(value.value), []
    sides = _sides(question, nature.judge, axis, allowed / 10)
    line, scores = samples.lines[axis.line], np.array([-7.0, -1, 1, 7])
    far_low, low, high, far_high = bins.uncut(samples).quantiles(line, sides[:1], scores)[:, 0]
    aim = (
        tolerance
        if far_high - far_low < _HEAVY_TAILS * (high - low)
        else max(tolerance, _AIM_WITH_HEAVY_TAILS)
    )
    for spacing in _SPACINGS:
        prior = _flat_prior(question, space, axis, sides, spacing, aim)
        # Bins finer than the states would sharpen nothing that their spacing has not blunted.
        room = abs(value.value) * (aim if spacing == _SPACINGS[0] else max(aim, spacing**2 / 4))
        decisions = Decisions(samples, bins.first_edges(samples, prior.points))
        bound = LowerBound(question.act(), decisions, question.most_cases, room, 0.0, abs(value.value))
        lower, proved = bound.of(prior, at_most(value) - room)
        surely, extent = lower if proved else question.least, nature.judge.around(prior.part(0)[0])
        found.append(Solved(table, samples.arguments, lower, surely, value, allowed, [prior.part(0)], extent))
        if found[-1].gap <= room:
            break
    best = min(found, key=lambda solved: solved.gap)
    return best if best.closed or axis.reach > _WIDEST_GAME and best.gap <= _NEAR * abs(value.value) else None


def _best_line(question: DecisionProblem, judge: Judge, axis: _Axis) -> RuleTable:
    """With the intercept of the lowest maximum on a few states. The judge then considers it."""
    samples, points = question.samples, question.grids[0].points
    points = points[np.sort(np.random.default_rng(0).permutation(len(points))[:100])]
    centres, errors = (own[:, axis.line] for own in medians(question, points))
    offsets, unit = decisive(question, points) - axis.slope * centres, abs(axis.slope) * errors.max()
    edges = [np.array([0.0, 1.0])] * len(samples.lines)
    edges[axis.line] = centres.min() + np.ptp(centres) * np.array([-0.5, 0.5, 1.5])
    parts = [
        dataclasses.replace(part, edges=own) for part, own in zip(samples.index.parts, edges, strict=False)
    ]
    index = SampleIndex((*parts, *samples.index.parts[len(parts) :]))

    def considered(intercept: float) -> RuleTable:
        table = RuleTable(index, intercept + axis.slope * parts[axis.line].centres, smooth=True)
        judge.consider(samples.answer(table))
        return table

    def highest(intercepts: Array, *_: object) -> Array:
        return np.reshape(
            [considered(own) and judge.values(points).max() for own in intercepts.flat], (-1, 1)
        )

    starts = (offsets.min() + offsets.max()) / 2 + unit * np.array([0.0, -1, 1])
    (intercept,) = minimise(highest, starts[:, None, None], tolerance=1e-7).point[0]
    return considered(round(intercept, 5 - math.floor(math.log10(unit))))


def _sides(question: DecisionProblem, judge: Judge, axis: _Axis, within: float) -> Array:
    """The worst states that differ in more than their location, as the two ends of an unknown bias do."""
    space, points = judge.space, judge.scan.points[judge.surface >= judge.surface.max() - within]
    middle, width = (space.lower + space.upper) / 2, np.maximum(space.upper - space.lower, 1e-300)
    points = points[np.argsort((np.abs(points - middle) / width).sum(1), kind="stable")]
    centres, errors = medians(question, points)
    offsets = (decisive(question, points) / axis.slope - centres[:, axis.line]) / errors[0, axis.line]
    return points[distinct_rows(np.column_stack([offsets, errors / errors[0]]).round(4))[0][:_MOST_SIDES]]


def _flat_prior(
    question: DecisionProblem, space: Space, axis: _Axis, sides: Array, spacing: float, tolerance: float
) -> Prior:
    """For each of `sides`, states along the axis that put the number on one lattice."""
    sides = sides.copy()
    sides[:, axis.column] = (space.lower + space.upper)[axis.column] / 2
    centres, errors = (own[:, axis.line] for own in medians(question, sides))
    room = abs(axis.moves) * (space.upper - space.lower)[axis.column] / 2 - np.ptp(centres) / 2
    reach = min(room / errors.max(), math.pi / math.sqrt(_SHORTFALL * tolerance))
    count = int(np.clip(reach / spacing, 0, _MOST_STATES / 2 / len(sides)))
    steps = np.arange(-count, count + 1)
    states = np.repeat(sides, len(steps), 0)
    moves = ((centres.min() + centres.max()) / 2 - centres)[:, None] + spacing * errors.max() * steps
    states[:, axis.column] += moves.ravel() / axis.moves
    states, weights = space.retract(states), np.tile(np.cos(np.pi / 2 * steps / (count + 1)) ** 2, len(sides))
    kept = space.feasible(states)
    return Prior.over(states[kept], weights[kept] / weights[kept].sum())
