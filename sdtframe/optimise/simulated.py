"""The search for a simulated maximum: a scan, then a tournament of climbers.

Many climbers start with few draws. Each round takes fresh ones, so that no climber can follow one sample's noise,
and checks each move on yet others. Climbers that fall behind drop out, and the rest get their draws (Karnin, Koren
and Somekh's successive halving). A climber rests once its fit leaves no gain that the final estimate could show.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from sdtframe.model.problem import Rule
from sdtframe.numerics.arrays import Array, distinct_rows
from sdtframe.optimise.climb import hops, joined_hops
from sdtframe.optimise.response_surface import FULL_QUADRATIC, Climbers, Poll, Surface, neighbours, stencil
from sdtframe.optimise.scan import Scan
from sdtframe.optimise.turning_points import with_turning_points
from sdtframe.risk.engine import MEASURES, REPLICATES, Effort, Estimate
from sdtframe.risk.function import Goal, RiskFunction
from sdtframe.states.grid import Grid
from sdtframe.states.space import Space

_ROUND_STREAMS = 16  # the rounds' streams are multiples of this, added to the search's own
# Of estimated work on a goal at the default draws: a scan that resolves the sample, one that cannot, and the climbs.
_RESOLVING_SECONDS, _SCAN_SECONDS, _CLIMB_SECONDS = 0.3, 0.1, 0.06
_PLENTY_SECONDS, _STATE_SECONDS = 0.01, 3e-4  # what any scan may take, and one state in the first round
_REQUEST_SECONDS = 3e-3
_CROWD, _GENERATIONS = 24, 10  # states for each unknown that breed, and how often
_FEWEST_SCANNING = 32  # draws: common random numbers let so few tell a peak from the plain around it
_SIEVE, _FEWEST_SIEVED = 16, 8  # one state in so many goes on to four times the draws
_FIRST_ERROR = 0.15  # the relative standard error that climbs start with
_MOST_ROUNDS, _USUAL_ROUNDS = 24, 16
_MOST_DRAWS = 2  # in a poll, as a multiple of the final estimate's
_DROP, _CLEAR = 2, 1.5  # a poll should fall by so many final standard errors, and so many of its own
MOST_CONFIRMING = 512  # a frugal run estimates each value on at most twice as many draws
_NEGLIGIBLE = 0.2  # of the final standard error
_FINEST = 1e-5  # the relative error that stands in where the draws show none
_SIGNS = np.random.default_rng(0).choice([-1.0, 1.0], (REPLICATES, 32))  # resample the replicates' errors

# A search asks for its goal at some states with some effort, and is sent values and their replicates' errors.
T = TypeVar("T")
Asking = Generator[tuple[Array, Effort], tuple[Array, Array], T]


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

    offers: Array  # × state: the fit's top, the centre, the best poll, the hops that gain, other lengths of the step
    promise: Array  # of the fit's top
    doubt: Array  # what that top may lose to the fit's errors
    unseen: Array  # what an ellipsoid of the wrong size may hide
    unsure: Array  # whether a hop may gain a final standard error
    final_se: Array  # that the final estimate will have


def affordable_draws(
    risk: RiskFunction, rules: Sequence[Rule], effort: Effort, seconds: float, least: float, most: float
) -> int:
    """The draws, as a power of two times the run's, that cost about `seconds` in one state."""
    cost = sum(risk.seconds(rule, effort) for rule in rules if not risk.is_exact(rule))
    factor = 2.0 ** math.floor(math.log2(seconds / cost)) if cost else 1
    return max(min(effort.draws, 100), int(effort.draws * min(most, max(least, factor))))


def noise_of(estimate: Estimate, measure: int) -> Array:
    """state × replicate. An estimate without replicates gets patterns of its own size that pair with no other."""
    if estimate.noise is not None:
        return estimate.noise[:, measure]
    rng = np.random.default_rng(np.frombuffer(estimate.value.tobytes(), np.uint32)[:8])
    patterns = rng.permuted(np.resize([-1.0, 1.0], (len(estimate.value), REPLICATES)), axis=1)
    return estimate.se[:, measure, None] * patterns * np.sqrt(REPLICATES - 1)


def standard_error(noise: Array) -> Array:
    """From the errors of the replicates, on the last axis."""
    return np.sqrt((noise**2).sum(-1) / (REPLICATES * (REPLICATES - 1)))


def paired(goal: Goal, estimates: Sequence[Estimate]) -> tuple[Array, Array]:
    """The goal's values, and the errors of their replicates, from an estimate for each of its rules."""
    measure = MEASURES.index(goal.objective.measure)
    own, *rivals = (noise_of(estimate, measure) for estimate in estimates)
    if rivals:
        best = np.argmin([estimate.value[:, measure] for estimate in estimates[1:]], 0)
        own = own - np.array(rivals)[best, np.arange(len(best))]
    return goal.combine(estimates)[0], goal.sign * np.nan_to_num(own, posinf=0, neginf=0)


def together(
    risk: RiskFunction, goals: Sequence[Goal], searches: Sequence[Asking[Contenders]]
) -> list[Contenders]:
    """Runs each goal's search. What they ask for with one effort is one request, which can share samples."""
    results: dict[int, Contenders] = {}
    answers: dict[int, tuple[Array, Array] | None] = dict.fromkeys(range(len(goals)))
    while answers:
        asked: dict[Effort, dict[int, Array]] = {}
        for index, answer in answers.items():
            try:
                points, effort = searches[index].send(answer)  # type: ignore[arg-type]
                asked.setdefault(effort, {})[index] = points
            except StopIteration as end:
                results[index] = end.value
        answers = {}
        for effort, wanted in asked.items():
            found = risk.estimates([goals[index] for index in wanted], list(wanted.values()), effort)
            for index, estimates in zip(wanted, found, strict=True):
                value, noise = paired(goals[index], estimates)
                answers[index] = np.where(goals[index].allows(wanted[index]), value, -np.inf), noise
    return [results[index] for index in range(len(goals))]


def _by_turns(rows: Array, labels: Array) -> Array:
    """The first of `rows` with each label, then the second with each, and so on."""
    order = np.argsort(labels, kind="stable")
    turn = np.empty(len(rows), int)
    turn[order] = np.arange(len(rows)) - labels[order].searchsorted(labels[order])
    return rows[np.argsort(turn, kind="stable")]


class Tournament:
    """The search for one goal. `plan` gives a scan from the sampling distributions that it may take, and should."""

    def __init__(
        self,
        space: Space,
        grid: Grid,
        risk: RiskFunction,
        goal: Goal,
        effort: Effort,
        plan: Callable[[float, float], Scan],
        lengths: Array | None,
    ) -> None:
        self.space, self.grid, self.risk, self.goal, self.effort = space, grid, risk, goal, effort
        self.final_draws = 2 * (max(effort.draws, MOST_CONFIRMING) if effort.frugal else effort.draws)
        self.draws = affordable_draws(
            risk, goal.rules, effort, _STATE_SECONDS, 1 / 8, 1 / 4
        )  # of the first round
        self._prices = [
            goal.passes
            * np.mean([risk.seconds(rule, dataclasses.replace(effort, draws=draws)) for rule in goal.rules])
            for draws in (0, effort.draws)
        ]
        harder = max(1, effort.draws / Effort.draws)  # a run that asks for more draws is searched harder

        def states(seconds: float, draws: int) -> float:
            """A power of four, so that rules of about equal cost share a scan."""
            return 4.0 ** min(10, round(math.log(harder * seconds / self._price(draws), 4)))

        plentiful, draws = min(4.0**6, states(_PLENTY_SECONDS, self.draws)), min(self.draws, _FEWEST_SCANNING)
        self.scan = plan(states(_RESOLVING_SECONDS, draws), plentiful)
        wanted = _PLENTY_SECONDS
        if not self.scan.complete or self.scan.axes is None:
            self.scan, wanted = plan(states(_SCAN_SECONDS, self.draws), plentiful), _SCAN_SECONDS
        self.scan = with_turning_points(self.scan, space, risk, goal, lengths)
        fresh = len(self.scan.points) - len(grid.points) * (
            self.scan.axes is None or self.scan.axes is grid.axes
        )
        while 2 * draws <= self.draws and fresh <= states(wanted, 2 * draws):
            draws *= 2
        self.scan_draws, count = draws, len(space.free)
        grids = min(2, count / 4) * len(grid.points) * self._price(effort.for_cells.draws)
        self.budget, self.spent = (
            max(harder * _CLIMB_SECONDS * np.clip(count, 2, 5) ** 2, grids),
            0.0,
        )  # of the climbs
        self.polled = len(stencil(count)) + hops(space, grid.points[:1]).shape[1] + 6  # states a round

    def _price(self, draws: int) -> float:
        """The estimated seconds of one state."""
        none, all_ = self._prices
        return float(none + (all_ - none) * draws / self.effort.draws)

    def _measured(self, points: Array, draws: int, stream: int) -> Asking[tuple[Array, Array]]:
        """Values and the errors of their replicates, in the shape of `points`."""
        first, place = distinct_rows(flat := points.reshape(-1, points.shape[-1]))
        self.spent += len(first) * self._price(draws) * bool(stream) + _REQUEST_SECONDS
        stream = self.effort.stream + _ROUND_STREAMS * stream
        value, noise = yield (
            flat[first],
            dataclasses.replace(self.effort, draws=draws, stream=stream, replicates=True),
        )
        return value[place].reshape(points.shape[:-1]), noise[place].reshape(*points.shape[:-1], REPLICATES)

    def _room(self, draws: int) -> int:
        """How many climbers a round can take."""
        affordable = self.budget / (_USUAL_ROUNDS * self.polled * self._price(draws))
        return int(np.clip(affordable, 2, 2 + 2 * min(len(self.space.lower), 6)))

    def run(self, scanned: tuple[Array, Array], on_grid: dict[int, Estimate]) -> Asking[Contenders]:
        """From the goal's values and standard errors on the scan, and any estimates at the grid, by their rule's id."""
        space, scan, goal = self.space, self.scan, self.goal
        value, se = np.where(goal.allows(scan.points), scanned[0], -np.inf), scanned[1].copy()
        rows = np.argsort(-value, kind="stable")[: (value > -np.inf).sum()]
        if not len(rows) or (scan.complete and not len(space.free)):
            return Contenders(scan.points[rows], value[rows], se[rows])
        crowd = _by_turns(rows, scan.regimes[rows])[: _CROWD * len(space.free)]
        draws, slack = self.scan_draws, 4 * se[rows[0]]
        while 2 * draws <= self.draws:
            rows, draws = rows[: max(_FEWEST_SIEVED, len(rows) // _SIEVE)], min(4 * draws, self.draws)
            better, noise = yield from self._measured(scan.points[rows], draws, 0)
            value += np.nan_to_num(
                better.min() - value[rows].min(), posinf=0, neginf=0
            )  # the others stay below
            value[rows], se[rows], slack = (
                better,
                standard_error(noise),
                4 * standard_error(noise - noise[0]).max(),
            )
            rows = rows[np.argsort(-better, kind="stable")]
        known = Contenders(scan.points[rows[:1]], value[rows[:1]], se[rows[:1]])
        if (
            all(id(rule) in on_grid for rule in goal.rules)
            and (allowed := goal.allows(self.grid.points)).any()
        ):
            # The grid's draws may have seen a loss that is too rare for the scan's.
            cells, errors = goal.combine([on_grid[id(rule)] for rule in goal.rules])
            best, draws = [np.where(allowed, cells, -np.inf).argmax()], self.effort.for_cells.draws
            known = Contenders(self.grid.points[best], cells[best], errors[best])
        while self.draws < self.effort.draws and known.se * np.sqrt(draws / self.draws) > _FIRST_ERROR * abs(
            known.value
        ):
            self.draws *= 2
        room = self._room(self.draws)
        starts = scan.points[scan.starts(space, value, room, slack)]
        if value[rows[0]] - 2 * se[rows[0]] < known.value[0]:
            starts = np.vstack([known.points, starts])
        climbers = self._climbers(starts[distinct_rows(starts)[0]])
        breeding = 2 * len(crowd) * _GENERATIONS * self._price(max(self.draws // 4, _FEWEST_SCANNING))
        if 2 + scan.complete <= len(space.free) <= FULL_QUADRATIC and breeding < self.budget / 2:
            bred = yield from self._bred(self._climbers(scan.points[crowd]), room)
            climbers = Climbers(
                *(
                    np.concatenate([vars(own)[name] for own in (bred, climbers)])
                    for name in ("points", "axes", "piece")
                )
            )
        found = yield from self._climbed(climbers)
        overlooked = known.value[0] - 3 * known.se[0] > found.value[0] + 3 * found.se[0]
        sides = (known, found) if overlooked else (found, known)
        points, value, se = (
            np.concatenate([vars(own)[name] for own in sides]) for name in ("points", "value", "se")
        )
        rows = distinct_rows(points)[0]
        return Contenders(points[rows], value[rows], se[rows], found.doubt)

    def _climbers(self, starts: Array) -> Climbers:
        """Each reaches halfway to the scan's next states, or to a nearer rung of its ladder."""
        space, scan = self.space, self.scan
        spacing, extra = scan.spacing(space, starts), scan.points[scan.inside.sum() :][:, space.free]
        for own, start in zip(spacing, starts[:, space.free], strict=True):
            distances = (np.abs(extra - start) / own).max(1, initial=0)
            own *= distances[distances > 1e-12].min(initial=1 / 2) if (distances == 0).any() else 1 / 2
        piece = np.argmax([space.within(piece, starts) for piece in [*space.pieces, ()]], 0)
        return Climbers(starts, (spacing / space.width)[..., None] * np.eye(len(space.free)), piece)

    def _bred(self, crowd: Climbers, room: int) -> Asking[Climbers]:
        """A few of a crowd that Storn and Price's differential evolution has spread over the high ground.

        States with the same best decision breed together, and their spread shows which way a ridge runs.
        """
        space, rng, count = self.space, np.random.default_rng(self.effort.seed), len(crowd.points)
        draws, regime, every = (
            max(self.draws // 4, _FEWEST_SCANNING),
            space.problem.task.regime,
            np.arange(count),
        )
        value = -1.0 * every
        for generation in range(_GENERATIONS):
            labels, places = regime(crowd.points), crowd.points[:, space.free]
            kin = labels[:, None] == labels
            one, other, *models = (rng.random((5, count, count)) * kin).argmax(2)
            model = np.array(models)[value[models].argmax(0), every]
            children = crowd.points.copy()
            children[:, space.free] += rng.random((count, 1)) * (places[model] - places)
            children[:, space.free] += rng.uniform(0.2, 0.9, (count, 1)) * (places[one] - places[other])
            pairs = np.concatenate([crowd.points[:, None], crowd.feasible(space, children[:, None])], 1)
            both, _ = yield from self._measured(pairs, draws, 2 * _MOST_ROUNDS + 1 + generation)
            crowd.points, value = pairs[every, both.argmax(1)], both.max(1)
        labels, order = regime(crowd.points), np.argsort(-value, kind="stable")
        shares = crowd.points[:, space.free] / space.width
        for row in (rows := _by_turns(order, labels[order])[:room]):
            kin = order[labels[order] == labels[row]]
            if len(kin := kin[: len(kin) * 3 // 4]) > 2 * len(space.free):
                variances, turn = np.linalg.eigh(np.cov(shares[kin].T))
                radii = np.sqrt(np.maximum(variances, 1e-4 * variances.max())) * 1.5
                crowd.axes[row] = radii[:, None] * turn.T if radii.min() > 1e-12 else crowd.axes[row]
        return crowd[rows]

    def _climbed(self, climbers: Climbers) -> Asking[Contenders]:
        draws, count = self.draws, len(climbers.points)
        rows, (doubt, unsure), (hope, unrest) = (
            np.arange(count)[: self._room(draws)],
            np.zeros((2, count)),
            np.full((2, count), np.inf),
        )
        for round_ in range(1, _MOST_ROUNDS + 1):
            step = yield from self._step(climbers, rows, draws, 2 * round_ - 1)
            offers = np.repeat(climbers.points[:, None], step.offers.shape[1], 1)
            offers[rows] = step.offers
            value, noise = yield from self._measured(offers, 2 * draws, 2 * round_)
            # The fit's top has all the polls behind it, so another offer must beat it by a standard error.
            chosen = (value - standard_error(noise - noise[:, :1])).argmax(1)
            every, stayed = np.arange(len(offers)), value[:, 1]
            climbers.points, value, noise = (own[every, chosen] for own in (offers, value, noise))
            if value.max() == np.inf:
                return Contenders(climbers.points[[value.argmax()]], np.full(1, np.inf), np.zeros(1))
            climbers.axes[rows[(chosen[rows] == 1) & (step.promise > 4 * step.doubt)]] /= 2  # the fit misled
            gain = np.maximum(step.promise, ((value - stayed) * (chosen > 1))[rows])
            doubt[rows], hope[rows] = step.doubt + gain / 4, 3 * (gain + step.doubt) + step.unseen
            unrest[rows] = doubt[rows] + step.unseen > _NEGLIGIBLE * step.final_se
            unsure[rows] = step.unsure
            # More draws help only where noise is what holds the climbers back.
            held = np.median((gain < 4 * step.doubt + _NEGLIGIBLE * step.final_se) & (step.unseen == 0))

            order = np.argsort(-value, kind="stable")
            behind = value[order[0]] - value - 3 * standard_error(noise - noise[order[0]])
            order = self._apart(climbers, order[~(behind > hope)[order]])
            climbers, value, noise, behind = climbers[order], value[order], noise[order], behind[order]
            doubt, hope, unrest, unsure = doubt[order], hope[order], unrest[order], unsure[order]
            more = draws < _MOST_DRAWS * self.final_draws
            draws *= 2 if more and (held or not unrest.any() or round_ % 3 == 0) else 1
            # Those for whom there is no room wait, and are still measured: a bad round puts nobody out.
            rows = np.flatnonzero(unrest) if unrest.any() else np.flatnonzero(unsure[:1] * more)
            rows = np.sort(
                rows[
                    np.argsort((behind - np.nan_to_num(hope, posinf=0) / 3)[rows], kind="stable")[
                        : self._room(draws)
                    ]
                ]
            )
            coming = len(rows) * self.polled * self._price(draws)
            if not coming or (round_ > 1 and self.spent + coming / 2 > self.budget):
                break
        return Contenders(climbers.points, value, standard_error(noise), float(doubt[0]))

    def _step(self, climbers: Climbers, rows: Array, draws: int, stream: int) -> Asking[_Step]:
        """Polls around some of the climbers, and reshapes their ellipsoids."""
        space, moving = self.space, climbers[rows]
        here, near = moving.points[:, None], neighbours(space, moving)
        polls = np.concatenate([near, moving.feasible(space, hops(space, moving.points))], 1)
        value, noise = yield from self._measured(polls, draws, stream)
        final_se = standard_error(noise[:, 0]) * np.sqrt(draws / self.final_draws)
        final_se = np.fmax(final_se, np.nan_to_num(_FINEST * np.abs(value[:, 0]), posinf=0))
        gains, noise, count = (
            np.where(value == value[:, :1], 0, value - value[:, :1]),
            noise - noise[:, :1],
            near.shape[1],
        )
        errors = noise[:, :count] @ _SIGNS / np.sqrt(REPLICATES * (REPLICATES - 1))
        climbers.remember(rows, Poll(near, gains[:, :count], errors, np.full(len(rows), draws)))
        drop = _DROP * final_se + _CLEAR * standard_error(noise[:, :count]).mean(1)
        surface = Surface(space, climbers[rows], drop)
        (top, promise, doubt), (climbers.axes[rows], apt) = surface.top(), surface.reshaped()
        sure = gains - standard_error(noise)
        unsure = (gains + standard_error(noise))[:, count:].max(1, initial=0) > final_se
        lengths = np.array([3] if len(space.free) <= FULL_QUADRATIC else [3, 1 / 3])[:, None]
        others = [
            joined_hops(space, moving.points, polls[:, count:], sure[:, count:] > 0)[:, None],
            here + lengths * (top[:, None] - here) * (promise > 2 * doubt)[:, None, None],
        ]
        best_poll = polls[np.arange(len(rows)), sure.argmax(1), None]
        offers = np.concatenate(
            [top[:, None], here, best_poll, moving.feasible(space, np.concatenate(others, 1))], 1
        )
        return _Step(offers, promise, doubt, ~apt * drop, unsure, final_se)

    def _apart(self, climbers: Climbers, order: Array) -> Array:
        """Of climbers that have met, only the first goes on."""
        own, listed = climbers[order], list(self.space.values)
        met = np.linalg.norm(own.offsets(self.space, own.points[None]), axis=2) < 1 / 2
        met &= (own.points[:, None, listed] == own.points[:, listed]).all(2)
        return order[~np.triu(met & (own.piece[:, None] == own.piece), 1).any(0)]
