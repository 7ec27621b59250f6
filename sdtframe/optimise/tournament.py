"""Climbs on a simulated surface, which compete for draws.

Many climbers start with few draws. Each round takes fresh ones, so that no climber can follow one sample's noise,
and checks each move on yet others. Climbers that fall behind drop out, and the rest get more draws. A climber rests
once its fit leaves no gain that the final estimate could show.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from sdtframe.numerics.arrays import Array
from sdtframe.optimise.climb import hops, joined_hops
from sdtframe.optimise.paired import Asking, Meter, standard_error
from sdtframe.optimise.response_surface import FULL_QUADRATIC, Climbers, Poll, Surface, neighbours, stencil
from sdtframe.risk.engine import REPLICATES
from sdtframe.states.space import Space

_MOST_ROUNDS = 24
_ROUNDS_OF_BUDGET = 16  # a round may take the budget over this, unless it has only two climbers
_MOST_DRAWS = 2  # in a poll, as a multiple of the final estimate's: half of them for each unknown up to that
_DROP, _CLEAR = 2, 1.5  # a poll should fall by so many final standard errors, plus so many of its own
_NEGLIGIBLE = 0.2  # of the final standard error
_FINEST = 1e-5  # the relative error that stands in where the draws show none
# Random signs turn the replicates' errors into errors that the estimate itself may have.
_RESAMPLING = np.random.default_rng(0).choice([-1, 1], (REPLICATES, 32)) / np.sqrt(
    REPLICATES * (REPLICATES - 1)
)
_TOP, _CENTRE = 0, 1  # the first two offers


@dataclass
class Contenders:
    """States that may be the highest, the favourite first."""

    points: Array
    value: Array
    se: Array
    doubt: float = 0.0  # how far the favourite may lie below its own peak


@dataclass
class _Step:
    """Arrays run by climber."""

    offers: (
        Array  # × state: the fit's top, the centre, the best poll, all hops that gain, other lengths of step
    )
    promise: Array  # of the fit's top
    doubt: Array  # what that top may lose to the fit's errors
    unseen: Array  # what an ellipsoid of the wrong size may hide
    unsure: Array  # whether a hop may gain a final standard error
    final_se: Array
    value: Array  # of the centre
    noise: Array


class Tournament:
    def __init__(self, space: Space, meter: Meter, budget: float) -> None:
        self.space, self.meter, self.budget = space, meter, budget
        # Of one climber's round, roughly.
        self._states = len(stencil(len(space.free))) + 2 * len(space.lower) + 6

    def room(self, draws: int) -> int:
        """How many climbers a round can take."""
        affordable = self.budget / (_ROUNDS_OF_BUDGET * self._states * self.meter.price(draws))
        return int(np.clip(affordable, 2, 2 + 2 * min(len(self.space.lower), FULL_QUADRATIC)))

    def run(self, climbers: Climbers, draws: int) -> Asking[Contenders]:
        meter, count = self.meter, len(climbers.points)
        rows = np.arange(min(count, self.room(draws)))
        # How much each may yet gain: likely, and at most.
        doubt, hope = (
            np.zeros(count),
            np.full(count, np.inf),
        )
        restless, unsure = np.ones(count, bool), np.zeros(count, bool)
        for round_ in range(1, _MOST_ROUNDS + 1):
            step = yield from self._step(climbers, rows, draws)
            gain, value, noise = yield from self._move(climbers, rows, step, draws)
            if value.max() == np.inf:
                return Contenders(climbers.points[[value.argmax()]], np.full(1, np.inf), np.zeros(1))
            # A climb that converges leaves a fraction of its last gain, and one that does not a multiple.
            doubt[rows], hope[rows] = step.doubt + gain / 4, 3 * (gain + step.doubt) + step.unseen
            restless[rows], unsure[rows] = (
                doubt[rows] + step.unseen > _NEGLIGIBLE * step.final_se,
                step.unsure,
            )
            order = np.argsort(-value, kind="stable")
            behind = value[order[0]] - value - 3 * standard_error(noise - noise[order[0]])
            order = climbers.apart(self.space, order[~(behind > hope)[order]])
            climbers, value, noise, behind = climbers[order], value[order], noise[order], behind[order]
            doubt, hope, restless, unsure = doubt[order], hope[order], restless[order], unsure[order]

            held_by_noise = (gain < 4 * step.doubt + _NEGLIGIBLE * step.final_se) & (step.unseen == 0)
            if more := draws < min(_MOST_DRAWS, len(self.space.lower) / 2) * meter.final_draws:
                draws *= 1 + (held_by_noise.mean() >= 1 / 2 or not restless.any() or round_ % 3 == 0)
            # Those for whom there is no room wait, and are still measured: one bad round puts nobody out.
            rows = np.flatnonzero(restless if restless.any() else unsure[:1] & more)
            prospects = np.nan_to_num(hope, posinf=0) / 3 - behind
            rows = np.sort(rows[np.argsort(-prospects[rows], kind="stable")[: self.room(draws)]])
            coming = len(rows) * self._states * meter.price(draws)
            if not coming or (round_ > 1 and meter.spent + coming / 2 > self.budget):
                break
        return Contenders(climbers.points, value, standard_error(noise), float(doubt[0]))

    def _step(self, climbers: Climbers, rows: Array, draws: int) -> Asking[_Step]:
        """Polls around some of the climbers, and reshapes their ellipsoids."""
        space, moving = self.space, climbers[rows]
        near, far = neighbours(space, moving), moving.feasible(space, hops(space, moving.points))
        polls, count = np.concatenate([near, far], 1), near.shape[1]
        value, noise = yield from self.meter.measured(polls, draws)
        final_se = standard_error(noise[:, 0]) * np.sqrt(draws / self.meter.final_draws)
        final_se = np.fmax(final_se, np.nan_to_num(_FINEST * np.abs(value[:, 0]), posinf=0))
        gains, paired = np.where(value == value[:, :1], 0, value - value[:, :1]), noise - noise[:, :1]
        se = standard_error(paired)
        climbers.remember(
            rows, Poll(near, gains[:, :count], paired[:, :count] @ _RESAMPLING, np.full(len(rows), draws))
        )
        drop = _DROP * final_se + _CLEAR * se[:, :count].mean(1)
        surface = Surface(space, climbers[rows], drop)
        top, promise, doubt = surface.top()
        climbers.axes[rows], apt = surface.reshaped()

        here, best_poll = moving.points[:, None], polls[np.arange(len(rows)), (gains - se).argmax(1), None]
        all_hops = joined_hops(space, moving.points, far, (gains > se)[:, count:])[:, None]
        lengths = np.array([3] if len(space.free) <= FULL_QUADRATIC else [3, 1 / 3])[:, None]
        strides = here + lengths * (top[:, None] - here) * (promise > 2 * doubt)[:, None, None]
        others = moving.feasible(space, np.concatenate([all_hops, strides], 1))
        offers = np.concatenate([top[:, None], here, best_poll, others], 1)
        unsure = (gains + se)[:, count:].max(1, initial=0) > final_se
        return _Step(offers, promise, doubt, ~apt * drop, unsure, final_se, value[:, 0], noise[:, 0])

    def _move(
        self, climbers: Climbers, rows: Array, step: _Step, draws: int
    ) -> Asking[tuple[Array, Array, Array]]:
        """Each of `rows` takes the best of its offers. Gives their gains, and the values and errors of all climbers."""
        offers = np.repeat(climbers.points[:, None], step.offers.shape[1], 1)
        offers[rows] = step.offers
        if len(rows) == len(offers) and (offers == climbers.points[:, None]).all():
            return step.promise, step.value, step.noise
        value, noise = yield from self.meter.measured(offers, 2 * draws)
        # The fit's top has all the polls behind it, so another offer must beat it by a standard error.
        chosen = (value - standard_error(noise - noise[:, [_TOP]])).argmax(1)
        taken = np.arange(len(offers)), chosen
        climbers.points = offers[taken]
        climbers.axes[rows[(chosen[rows] == _CENTRE) & (step.promise > 4 * step.doubt)]] /= (
            2  # the fit misled
        )
        gain = np.where(chosen > _CENTRE, value[taken] - value[:, _CENTRE], 0)
        return np.maximum(step.promise, gain[rows]), value[taken], noise[taken]
