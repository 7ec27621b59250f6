"""Finds the states at which risk jumps, as the coverage of an interval does at each of its possible ends.

That happens when a loss sets the state against a discrete sample, or rounds the state. No scan by
standard errors resolves it.
"""

from __future__ import annotations

import functools
from dataclasses import dataclass

import numpy as np

from sdtframe.graph import enumeration
from sdtframe.graph.arithmetic import is_comparison
from sdtframe.graph.node import Node, draws_of, walk
from sdtframe.numerics.arrays import Array, product
from sdtframe.plugin.loss import PlainLoss
from sdtframe.risk.engine import Effort
from sdtframe.risk.function import Goal, RiskFunction, state_values
from sdtframe.states.space import Space

_SECONDS, _SPARE_SECONDS = 6.0, 0.1  # of estimated work on each goal: if its loss compares, and in any case
_CELLS, _STEP_PROBES = 1024, 4099
_PARTS, _LEVELS = 8, 10  # each cell with a jump is cut into so many parts, so many times
_SMALLEST = 1e-7  # jump, relative to the largest value


@dataclass
class Jumps:
    places: Array
    top: Array  # 1 × coordinate, or none: the highest state that was met
    height: Array
    complete: bool  # there is no jump but at `places`, which lie along the one interval of the state


def find_jumps(space: Space, risk: RiskFunction, goal: Goal, effort: Effort, through: Array) -> Jumps:
    """One interval is searched whole. Several are searched along their lines `through` one state."""
    found = Jumps(np.zeros(0), np.zeros((0, len(space.lower))), np.zeros(0), True)
    # A simulated maximum is the largest found anyway.
    if not len(space.free) or not risk.is_exact(*goal.rules):
        return found
    nodes, stepped = _meetings(space, risk, goal), _has_steps(space)
    if not (nodes or stepped):
        return found
    finite = np.prod([len(values) for values in space.values.values()], dtype=float)
    whole = len(space.free) == 1 and not space.regions and finite <= 1000
    starts = (
        product([space.values.get(k, space.lower[[k]]) for k in range(len(space.lower))])
        if whole
        else through[None]
    )
    each = sum(risk.seconds(rule, effort) for rule in goal.rules) * len(space.free) * goal.passes
    seconds = each * len(starts) * _CELLS
    compares = stepped or any(map(is_comparison, nodes))
    calls_plugin = any(
        getattr(node.detail, "kind", None) is PlainLoss
        or (node.kind != "loss" and hasattr(node.detail, "offer"))
        for node in nodes
    )
    if compares and seconds > _SECONDS:
        found.complete = False
    elif compares or (calls_plugin and seconds < _SPARE_SECONDS):
        for column in space.free:
            _Line(space, risk, goal, effort, column, found).search(starts, _SECONDS / each)
            found.complete &= whole or not len(found.places)
    return found


@functools.lru_cache(1)
def _has_steps(space: Space) -> bool:
    """Some function of the state that the risk depends on, such as floor(100 * p), jumps along an interval."""
    calls = [
        node
        for node in walk(space.problem.loss_nodes(), through_variables=True)
        if hasattr(node.detail, "offer") and node.kind == "number" and node.roles == {"state"}
    ]
    for column in space.free if len(space.free) <= 4 and not space.regions else ():
        if own := [node for node in calls if column in node.coordinates and node.size <= 100]:
            line = np.tile(space.problem.reference[-1], (_STEP_PROBES, 1))
            line[:, column] = np.linspace(space.lower[column], space.upper[column], _STEP_PROBES)
            line = line[space.feasible(line)]
            adjacent = np.diff(line[:, column]) < 1.5 * (space.upper - space.lower)[column] / _STEP_PROBES
            for node in own:
                values = state_values(node, line)
                steps = np.abs(np.diff(values, axis=0))
                beside = np.maximum(steps[:-2], steps[2:]) + 1e-9 * np.abs(values[1:-2])
                if (steps[1:-1] > 20 * beside)[adjacent[1:-1]].any():
                    return True
    return False


def _meetings(space: Space, risk: RiskFunction, goal: Goal) -> list[Node]:
    """Where an interval of the state meets a discrete sample."""
    task, free, found = space.problem.task, set(space.free.tolist()), []
    # A loss meets answer and outcome as placeholders. Of outcomes, only an estimand is the state's own.
    estimand = task.population is None and any(node.coordinates & free for node in task.inputs)
    for integrand in map(risk.integrand, goal.rules):
        if any(map(enumeration.is_discrete, draws := draws_of(integrand.variables))) or not draws:
            for node in walk([integrand.answer, *task.inputs]):
                moves = "state" in node.roles and bool(node.coordinates & free)
                in_loss = node.kind == "loss" or "placeholder" in node.roles
                if (moves or estimand) if in_loss else (moves and node.roles & {"visible", "hidden"}):
                    found.append(node)
    return found


@dataclass
class _Line:
    space: Space
    risk: RiskFunction
    goal: Goal
    effort: Effort
    column: int
    found: Jumps

    def search(self, starts: Array, affordable: float) -> None:
        """A fine scan, and ever closer ones wherever a step stands out from its neighbours."""
        column, low, starts = self.column, self.space.lower[self.column], starts.copy()
        starts[:, column], width, smallest = low, self.space.upper[column] - low, 0.0
        most = int(affordable / _PARTS / _LEVELS)
        for parts in (_CELLS, *(_PARTS,) * _LEVELS):
            width /= parts
            values = self._measure(starts, width * np.arange(parts + 1))
            smallest = max(smallest, _SMALLEST * np.nan_to_num(np.abs(values)).max())
            rows, cell = np.nonzero(_stand_out(np.diff(values), smallest))
            self.found.complete &= len(rows) <= most
            highest = np.argsort(-np.fmax(values[rows, cell], values[rows, cell + 1]), kind="stable")[:most]
            starts = starts[rows[highest]]
            starts[:, column] += width * cell[highest]
            if not len(starts):
                return
        self.found.places = np.append(self.found.places, starts[:, column] + width / 2)
        # Where one interval ends just as another begins, the risk at that very point is like none beside it.
        starts[:, column] = np.maximum(starts[:, column].round(10), low)
        self._measure(starts, np.zeros(1))

    def _measure(self, starts: Array, offsets: Array) -> Array:
        """start × offset; NaN where the state is not feasible."""
        space, found, column = self.space, self.found, self.column
        points = np.repeat(starts, len(offsets), 0)
        points[:, column] = np.minimum(starts[:, [column]] + offsets, space.upper[column]).ravel()
        values, rows = np.full(len(points), np.nan), np.flatnonzero(space.contains(points))
        if len(rows):
            values[rows] = self.risk.values([self.goal], np.zeros(len(rows), int), points[rows], self.effort)[
                0
            ]
        if (values > found.height.max(initial=-np.inf)).any():
            best = [np.nanargmax(values)]
            found.top, found.height = points[best], values[best]
        return np.where(np.isfinite(values), values, np.nan).reshape(len(starts), len(offsets))


def _stand_out(steps: Array, smallest: float) -> Array:
    """The steps that differ from the median of the seven around them, or lie among many that do."""

    def around(values: Array) -> Array:
        return np.lib.stride_tricks.sliding_window_view(
            np.pad(values, ((0, 0), (3, 3)), "reflect"), 7, axis=1
        )

    bend = np.median(np.nan_to_num(np.diff(steps)), axis=1, keepdims=True)
    steps = steps - bend * np.arange(steps.shape[1])
    differs = np.abs(steps - np.partition(around(np.nan_to_num(steps)), 3, axis=2)[..., 3]) > smallest
    return differs | (around(differs).sum(2) >= 3)
