"""The search for a simulated maximum: a scan, a sieve, and starts for a tournament of climbers.

The scan resolves the sample wherever that can be afforded with few draws a state, and its highest states get more.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from sdtframe.graph.node import coordinates_of
from sdtframe.numerics.arrays import Array, distinct_rows
from sdtframe.optimise import breeding
from sdtframe.optimise.paired import Asking, Meter, affordable_draws, standard_error
from sdtframe.optimise.response_surface import FULL_QUADRATIC, Climbers
from sdtframe.optimise.scan import Scan
from sdtframe.optimise.tournament import Contenders, Tournament
from sdtframe.optimise.turning_points import with_turning_points
from sdtframe.risk.engine import Effort, Estimate, distinct_laws
from sdtframe.risk.function import Goal, RiskFunction
from sdtframe.states.grid import Grid
from sdtframe.states.space import Space

# Of estimated work on a goal at the default draws: any scan, one that resolves the sample, and one that cannot.
_PLENTY_SECONDS, _RESOLVING_SECONDS, _COARSE_SECONDS = 0.01, 0.3, 0.1
_CLIMB_SECONDS = (
    0.06  # times the square of the unknowns, counted as 2 to 5; 3 at most if one decision is always best
)
_STATE_SECONDS = 3e-4  # of one state in a climb's first round
_FEWEST_DRAWS = 32  # common random numbers let so few tell a peak from the plain around it
_SIEVE, _FEWEST_SIEVED = 16, 8  # one state in so many goes on to four times the draws
_FIRST_ERROR = 0.15  # the largest relative standard error that climbs start with


class SimulatedSearch:
    """For one goal. `plan` gives a scan from the sampling distributions that it may take if need be, and anyway."""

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
        self.space, self.grid, self.goal, self.effort = space, grid, goal, effort
        self.meter = meter = Meter(risk, goal, effort)
        self.draws = affordable_draws(risk, goal.rules, effort, _STATE_SECONDS, 1 / 8, 1 / 4)
        harder = max(1, effort.draws / Effort.draws)  # a run that asks for more draws is searched harder

        def states(seconds: float, draws: int) -> float:
            """A power of four, so that rules of about equal cost share a scan."""
            return 4.0 ** min(10, round(math.log(harder * seconds / meter.price(draws), 4)))

        plentiful, draws = min(4.0**6, states(_PLENTY_SECONDS, self.draws)), min(self.draws, _FEWEST_DRAWS)
        scan, seconds = plan(states(_RESOLVING_SECONDS, draws), plentiful), _PLENTY_SECONDS
        if not scan.complete or scan.axes is None:
            scan, seconds = plan(states(_COARSE_SECONDS, self.draws), plentiful), _COARSE_SECONDS
        self.scan = with_turning_points(scan, space, risk, goal, lengths)
        fresh = len(self.scan.points) - len(grid.points) * (scan.axes is None or scan.axes is grid.axes)
        while 2 * draws <= self.draws and fresh <= max(
            _FEWEST_SIEVED * (4 * draws <= self.draws), states(seconds, 2 * draws)
        ):
            draws *= 2
        self.scan_draws, count = draws, len(space.free)
        # A dear goal's climbs may cost a quarter of its grid for each unknown, and two grids at most.
        sampled = coordinates_of(space.problem.variables)
        laws = len(distinct_laws(grid.points, sampled)[0])
        grids = min(2, count / 4) * laws * meter.price(effort.for_cells.draws)
        most = 5 if np.ptp(scan.regimes) else 3  # between decisions there are ridges, and losses that jump
        self.budget = max(harder * _CLIMB_SECONDS * min(max(count, 2), most) ** 2, grids)

    def run(self, scanned: tuple[Array, Array], on_grid: dict[int, Estimate]) -> Asking[Contenders]:
        """From the goal's values and standard errors on the scan, and any estimates at the grid, by their rule's id."""
        space, scan, meter = self.space, self.scan, self.meter
        value, se = np.where(self.goal.allows(scan.points), scanned[0], -np.inf), scanned[1].copy()
        ranked = np.argsort(-value, kind="stable")[: (value > -np.inf).sum()]
        if not len(ranked) or (scan.complete and not len(space.free)):
            return Contenders(scan.points[ranked], value[ranked], se[ranked])
        best, measured_on, slack = yield from self._sieve(ranked, value, se)
        known = Contenders(scan.points[[best]], value[[best]], se[[best]])
        if (
            cell := self._best_cell(on_grid)
        ) is not None:  # its draws may show a loss too rare for the scan's
            known, measured_on = cell, self.effort.for_cells.draws
        draws, spread = self.draws, known.se[0] * math.sqrt(measured_on)
        while draws < self.effort.draws and spread / math.sqrt(draws) > _FIRST_ERROR * abs(known.value[0]):
            draws *= 2

        tournament, meter.spent = Tournament(space, meter, self.budget), 0
        starts = scan.points[scan.starts(space, value, tournament.room(draws), slack)]
        if value[best] - 2 * se[best] < known.value[0]:
            starts = np.vstack([known.points, starts])
        climbers = self._climbers(starts[distinct_rows(starts)[0]])
        crowd = breeding.by_turns(ranked, scan.regimes[ranked])[: breeding.CROWD * len(space.free)]
        few = max(draws // 4, min(draws, _FEWEST_DRAWS))
        affordable = 2 * len(crowd) * breeding.GENERATIONS * meter.price(few) < self.budget / 2
        if affordable and 2 + scan.complete <= len(space.free) <= FULL_QUADRATIC:
            parents = self._climbers(scan.points[crowd])
            climbers = (
                yield from breeding.bred(space, meter, parents, few, tournament.room(draws))
            ) + climbers
        found = yield from tournament.run(climbers, draws)

        overlooked = known.value[0] - 3 * known.se[0] > found.value[0] + 3 * found.se[0]
        first, second = (known, found) if overlooked else (found, known)
        rows = distinct_rows(points := np.vstack([first.points, second.points]))[0]
        value, se = np.append(first.value, second.value), np.append(first.se, second.se)
        return Contenders(points[rows], value[rows], se[rows], found.doubt)

    def _sieve(self, rows: Array, value: Array, se: Array) -> Asking[tuple[int, int, float]]:
        """Measures ever fewer of the ranked `rows` on ever more draws, and mends `value` and `se`.

        Gives the best row, its draws, and how far noise may have moved one value against another.
        """
        draws, slack = self.scan_draws, 4 * se[rows[0]]
        while 2 * draws <= self.draws:
            kept = max(min(_FEWEST_SIEVED, 1 + len(rows) // 3), len(rows) // _SIEVE)
            rows, draws = rows[:kept], min(4 * draws, self.draws)
            better, noise = yield from self.meter.measured(self.scan.points[rows], draws)
            # The rest stay below.
            value += np.nan_to_num(better.min() - value[rows].min(), posinf=0, neginf=0)
            value[rows], se[rows] = better, standard_error(noise)
            rows, slack = rows[np.argsort(-better, kind="stable")], 4 * standard_error(noise - noise[0]).max()
        return rows[0], draws, slack

    def _best_cell(self, on_grid: dict[int, Estimate]) -> Contenders | None:
        goal, points = self.goal, self.grid.points
        if any(id(rule) not in on_grid for rule in goal.rules) or not (allowed := goal.allows(points)).any():
            return None
        value, se = goal.combine([on_grid[id(rule)] for rule in goal.rules])
        best = [np.where(allowed, value, -np.inf).argmax()]
        return Contenders(points[best], value[best], se[best])

    def _climbers(self, starts: Array) -> Climbers:
        """Each reaches halfway to the scan's next states, or to a nearer rung of its ladder."""
        space, scan = self.space, self.scan
        spacing, extra = scan.spacing(space, starts), scan.points[scan.inside.sum() :][:, space.free]
        for own, start in zip(spacing, starts[:, space.free], strict=True):
            distances = (np.abs(extra - start) / own).max(1, initial=0)
            own *= distances[distances > 1e-12].min(initial=1 / 2) if (distances == 0).any() else 1 / 2
        piece = np.argmax([space.within(piece, starts) for piece in [*space.pieces, ()]], 0)
        return Climbers(starts, (spacing / space.width)[..., None] * np.eye(len(space.free)), piece)
