"""The values that some discrete variables can take together, and their probabilities.

The draws are taken in turn, as in the forward recursion of a Markov chain. After each, only what is read
later is carried on, and histories that carry equal values are merged. That is worked out once for all states.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sdtframe.graph.enumeration import MOST_PATHS, POSSIBLE, chance, is_discrete, likelihood, outcomes_of
from sdtframe.graph.frame import Frame, core_shape
from sdtframe.graph.node import Block, Draw, Node
from sdtframe.numerics.arrays import Array, Enclosed, distinct_rows, numeric
from sdtframe.numerics.enclosure import Enclosure, NoEnclosure, within
from sdtframe.plugin.enclosed import NEGLIGIBLE, EnclosedDistribution

_MOST_SUPPORTS = 2000  # settings of a draw's parameters whose values are listed apart; more share one list
_MOST_STATES_LISTED = 1000  # settings beyond which a support is listed at the first reference states only

Values = dict[Node, Array]  # each runs history × 1 × 1 × [row] × elements


@dataclass
class Step:
    """One draw. A path leads from a history, by one value of the draw, to a longer history."""

    draw: Node
    bound: Values  # the distinct settings of the draw and of what its distribution reads
    source: Array  # by path: the history that it leaves
    setting: Array  # by path
    starts: Array  # for each longer history, the first of the paths that reach it


@dataclass
class Atoms:
    """The distinct values that some variables of one row can take together, in any state."""

    values: dict[Node, Array]  # for each variable: atom × elements
    steps: list[Step]
    count: int
    block: Block
    whole: bool = True  # false once some values have been left out

    def __len__(self) -> int:
        return self.count

    @property
    def paths(self) -> int:
        return sum(len(step.source) for step in self.steps)

    def only(self, kept: Array) -> Atoms:
        """Without the atoms that are not `kept`, which must be improbable."""
        if kept.all():
            return self
        *earlier, last = self.steps
        sizes = np.diff(last.starts, append=len(last.source))
        paths, sizes = np.repeat(kept, sizes), sizes[kept]
        last = Step(last.draw, last.bound, last.source[paths], last.setting[paths], sizes.cumsum() - sizes)
        return Atoms(_picked(self.values, kept), [*earlier, last], len(sizes), self.block, whole=False)

    def forward(self, tables: Iterable[Array]) -> Array:
        """history × state, from the probability of the settings (setting × state) of all steps or the first few."""
        weight = np.ones((1, 1))
        for done, (step, table) in enumerate(zip(self.steps, tables, strict=False)):
            weight = _merged(step, weight[step.source] * table[step.setting] if done else table[step.setting])
        return weight

    def enclosed_tables(self, boxes: Any) -> list[Any]:
        """For each step, setting × box."""
        if not self.whole:
            raise NoEnclosure("its sample is too large unless the least probable values are left out")
        return [_enclosed_table(boxes, step, self.block) for step in self.steps]

    def probabilities(self, points: Array) -> Array:
        """state × atom. What can occur has at least the probability POSSIBLE."""
        if isinstance(points, Enclosed):
            return self.forward(self.enclosed_tables(points)).swapaxes(0, 1)
        weight = np.ones((1, len(points)))
        for step in self.steps:
            frame, before = one_row(points, step.bound, self.block), weight[step.source]
            possible = np.ones((len(step.bound[step.draw]), len(points)), bool)
            if not np.all(frame[step.draw.args[0]].valid()):
                possible[:] = False
                np.logical_or.at(possible, step.setting, before > 0)
            table = np.where(possible, chance(frame, step.draw, possible[..., None])[..., 0], 0)
            least = math.prod(x.min(initial=1, where=x > 0) for x in (weight, table))
            after = before * table[step.setting]
            if least < POSSIBLE:
                after = np.where((before > 0) & (table > 0)[step.setting], np.maximum(after, POSSIBLE), 0)
            weight = _merged(step, after)
        total = weight.sum(0)
        if not (np.abs(total - 1) < 1e-7).all():
            raise self.steps[0].draw.span.error(
                "the values that this block can take change with the state in a way that cannot be listed",
                "Run it with the method 'simulate'.",
            )
        return np.ascontiguousarray((weight / total).T)


def _merged(step: Step, paths: Array) -> Array:
    if len(step.starts) == len(paths):
        return paths
    if isinstance(paths, Enclosure):
        return paths.summed(lambda own: np.add.reduceat(own, step.starts, 1))
    return np.add.reduceat(paths, step.starts)


def _enclosed_table(boxes: Any, step: Step, block: Block) -> Any:
    """setting × box. It is unbounded in a box where the values that were listed may not be all that matter."""
    frame, values = one_row(boxes, step.bound, block), step.bound[step.draw]
    table = likelihood(frame, step.draw, values)[..., 0]
    if not isinstance(distribution := frame[step.draw.args[0]], EnclosedDistribution):
        return table
    largest = values.reshape(len(values), -1).min(1)
    last = np.append(largest[1:] <= largest[:-1], True) if values[0].size == 1 else largest == largest.max()
    beyond = np.broadcast_to(distribution.beyond(values), (len(values), len(boxes), *values.shape[2:]))
    if (short := (beyond[last] > NEGLIGIBLE).reshape(last.sum(), len(boxes), -1).any((0, 2))).any():
        return np.where(
            short, boxes.variables.between(0.0, np.inf, np.ones(boxes.variables.count + 1)), table
        )
    return within(table, 0, 1)


def one_row(points: Array, bound: Values, block: Block) -> Frame:
    return Frame(points, bound, {} if block.count is None else {block: np.ones(1)})


def _carried(wanted: Iterable[Node], done: Collection[Node]) -> list[Node]:
    """The values through which `wanted` read the draws that are `done`: single numbers that the state cannot move."""
    settled: dict[Node, bool] = {}

    def is_settled(node: Node) -> bool:
        if node not in settled:
            is_state = node.variable is not None and node.variable.role == "state"
            is_draw = isinstance(node.detail, Draw)
            settled[node] = node in done if is_draw else not is_state and all(map(is_settled, node.parts))
        return settled[node]

    seen: dict[Node, bool] = {}

    def visit(node: Node) -> None:
        if node not in seen and not node.draws.isdisjoint(done):
            kept = seen[node] = node in done or (
                node.kind == "number" and not node.shape and is_settled(node)
            )
            for part in filter(None, [node.present] if kept else node.parts):
                visit(part)

    for node in wanted:
        visit(node)
    return [node for node, kept in seen.items() if kept]


def _columns(frame: Frame, values: Values, count: int) -> Values:
    return {n: np.broadcast_to(numeric(v), (count, 1, 1, *core_shape(frame, n))) for n, v in values.items()}


def _distinct(values: Values, count: int) -> tuple[Array, Array]:
    return distinct_rows(np.hstack([np.zeros((count, 0)), *(v.reshape(count, -1) for v in values.values())]))


def _picked(values: Values, rows: Array | slice) -> Values:
    return {node: value[rows] for node, value in values.items()}


def _settings(
    draw: Node, parents: Values, count: int, reference: Array, block: Block
) -> tuple[Values, Array] | None:
    """Each of `count` settings of the parents with each value of the draw, and how many values each has."""
    states = reference if count < _MOST_STATES_LISTED else reference[:4]
    apart = count <= _MOST_SUPPORTS
    lists, room = [], MOST_PATHS
    for rows in [slice(k, k + 1) for k in range(count)] if apart else [slice(None)]:
        frame = one_row(states, _picked(parents, rows), block)
        if (outcomes := outcomes_of(frame, draw, room if apart else room / count)) is None:
            return None
        outcomes = outcomes[:, None, None]
        if not draw.coordinates and not parents:  # what can never happen is no atom
            outcomes = outcomes[chance(frame.child({draw: outcomes}), draw).ravel() > 0]
        lists.append(outcomes)
        room -= len(outcomes)
    lists = lists if apart else lists * count
    sizes = np.array(list(map(len, lists)))
    return _picked(parents, np.repeat(np.arange(count), sizes)) | {draw: np.concatenate(lists)}, sizes


def _final(frame: Frame, variables: Sequence[Node]) -> Values | None:
    """The variables, and whether each is missing; None if the state moves one."""
    values = {}
    for variable in {*variables, *(v.present for v in variables if v.present is not None)}:
        value = numeric(frame[variable])
        if variable.present is not None:  # all missing values are one atom
            value = np.where(
                frame.lifted(variable.present, variable.rows, len(variable.shape)) == 1, value, 0
            )
        if value.ndim - variable.core >= 2 and value.shape[-variable.core - 2] > 1:
            return None
        values[variable] = value
    return {v: values[v] for v in sorted(values, key=lambda v: (getattr(v.variable, "name", ""), v.key))}


def list_atoms(variables: Sequence[Node], draws: Sequence[Node], reference: Array) -> Atoms | None:
    """None unless the variables take few values, and the same ones in all of the `reference` states.

    They are those of one row of a block, or single draws of any blocks.
    """
    block = variables[0].detail.block
    if not all(is_discrete(draw) and draw.rows == variables[0].rows for draw in draws):
        return None
    steps: list[Step] = []
    histories: Values = {}
    count = 1
    for done, draw in enumerate(draws, 1):
        frame = one_row(reference[:2], histories, block)
        parents = _columns(frame, {n: frame[n] for n in _carried(draw.parts, draws[: done - 1])}, count)
        first, kind = _distinct(parents, count)
        if (found := _settings(draw, _picked(parents, first), len(first), reference, block)) is None:
            return None
        bound, sizes = found
        if (paths := int(sizes[kind].sum())) > MOST_PATHS:
            return None
        source = np.repeat(np.arange(count), sizes[kind])
        setting = np.arange(paths) + (sizes.cumsum()[kind] - sizes[kind].cumsum())[source]
        frame = one_row(reference[:2], _picked(histories, source) | {draw: bound[draw][setting]}, block)
        if done < len(draws):
            carried = {n: frame[n] for n in _carried([*variables, *draws[done:]], draws[:done])}
        elif (final := _final(frame, variables)) is None:
            return None
        else:
            carried = final
        histories = _columns(frame, carried, paths)
        first, target = _distinct(histories, paths)
        order = np.argsort(target, kind="stable")
        starts = np.flatnonzero(np.diff(target[order], prepend=-1))
        steps.append(Step(draw, bound, source[order], setting[order], starts))
        histories, count = _picked(histories, first), len(first)
    if not draws:
        frame = one_row(reference[:2], {}, block)
        if (final := _final(frame, variables)) is None:
            return None
        histories = _columns(frame, final, 1)
    return Atoms({v: value.reshape(count, *v.shape) for v, value in histories.items()}, steps, count, block)
