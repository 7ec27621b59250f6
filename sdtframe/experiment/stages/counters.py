"""The forward recursion of a chain that only counts, as a bandit or a binomial trial does.

Each carried value grows by whole steps, and the past steers a stage only through a few comparisons. A history is
then a point of a lattice, and each outcome moves it by a fixed vector. So histories are merged by their address in an
array, with no sorting, and the powers of the chances follow from the point.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sdtframe.experiment.stages.lattice import Codes, Lattice, Merger, Reading
from sdtframe.experiment.stages.paths import LARGEST_WEIGHT, Powers
from sdtframe.graph import arithmetic, logic, stages
from sdtframe.graph.calls import picks
from sdtframe.graph.frame import Frame, widen
from sdtframe.graph.frontier import Known, reached
from sdtframe.graph.node import Node
from sdtframe.graph.stages import Chain
from sdtframe.numerics.arrays import Array

_MOST_SETTINGS = 64
_MOST_POINTS = 2**24  # of the lattice
_MOST_POINTS_WITH_POWERS = 2**17  # where it keeps apart histories that carry equal values
_MOST_HISTORIES = 60_000_000
_GROWTH_BETWEEN_SWEEPS = 1.4  # for twins, which change no sum, but would multiply


def _options(node: Node) -> int:
    """How many values it has, if they are 0, 1, …; else 0."""
    if node.core or node.present is not None:
        return 0
    if picks(node):
        return node.args[0].size
    return 2 * arithmetic.is_comparison(node)


def steering(chain: Chain, live: Sequence[int]) -> dict[Node, int] | None:
    """The comparisons through which alone a stage reads the past, each with its options; None unless it counts."""
    way, carried = chain.exits[-1], [chain.carried[k] for k in live]
    values, past = [way.values[k] for k in live], Known({*carried, chain.stage})
    fixed = all(node in Known(()) for node in (chain.count, *(chain.start[k] for k in live)))
    if len(chain.exits) > 1 or not fixed or way.condition not in Known({*values, chain.stage}):
        return None
    steps: list[Node] = []

    def grows(node: Node, old: Node) -> bool:
        """It is `old` plus what is then added to `steps`."""
        function = arithmetic.function_of(node)
        if node == old or (node.variable and node.args):
            return node == old or grows(node.args[0], old)
        if function is logic.select:
            steps.append(node.args[0])
            return all(grows(arg, old) for arg in node.args[1:])
        for k, sign in enumerate(node.detail[1] if function is arithmetic.add_terms else ()):
            before = len(steps)
            if sign > 0 and grows(node.args[k], old):
                steps.extend(node.args[:k] + node.args[k + 1 :])
                return True
            del steps[before:]
        return False

    if not all(map(grows, values, carried)):
        return None
    read = reached(steps, lambda node: bool(_options(node)) and node in past)
    found = {node: _options(node) for node in read if _options(node) and node in past}
    plain = not any(
        stages.is_start(node) or (node.draws - {*chain.draws}) for node in read if node not in found
    )
    return found if plain and math.prod(found.values()) <= _MOST_SETTINGS else None


@dataclass(frozen=True)
class Moves:
    """All that one stage can do. Arrays run by move."""

    setting: Array  # the values of the comparisons, as one number
    steps: Array  # × the elements of the carried values
    chance: Powers


def count_paths(
    chain: Chain, live: Sequence[int], comparisons: dict[Node, int], moves: Moves, count: int
) -> tuple[list[Array], Powers] | None:
    """The carried values and the stage at each end, and its probability; None if the lattice will not do."""
    carried, (way,) = [chain.carried[k] for k in live], chain.exits
    start = np.concatenate(
        [[], *(widen(Frame()[chain.start[k]], chain.carried[k].shape).ravel() for k in live)]
    )
    whole = np.append(start, moves.steps)
    if not ((whole % 1 == 0) & (np.abs(whole) < _MOST_POINTS)).all():
        return None
    # The columns are the carried values, the stages done, the stage that comes next, and the powers.
    done, rows = len(start), np.hstack([moves.steps, np.ones((len(moves.steps), 2)), moves.chance.powers.T])
    lattice = Lattice(rows, np.r_[start, 0, 1, np.zeros(len(moves.chance.powers))], count)
    if lattice.points > (_MOST_POINTS_WITH_POWERS if max(lattice.basis, default=0) > done else _MOST_POINTS):
        return None
    edges = np.cumsum([0, *(node.size for node in carried), 1, 1]).tolist()
    *places, this, coming = map(range, edges, edges[1:])
    before = dict(zip(carried, places, strict=True)) | {chain.stage: coming}
    after = dict(zip((way.values[k] for k in live), places, strict=True)) | {chain.stage: this}
    codes = Codes(len(rows))
    address = codes.counter(0, lattice.moves, lattice.points)
    steers = Reading(lattice, codes, before, [*comparisons])
    stops = None
    if way.condition in Known([chain.stage]):  # no data has a say in where the chain ends
        every = Frame(bound={chain.stage: np.arange(1.0, count + 1)[:, None, None]})
        count = 1 + int(widen(stages.decided(every, way.condition), (count, 1, 1)).argmax())
    else:
        stops = Reading(lattice, codes, after, [way.condition])

    # move × setting. A setting with fewer moves than others repeats its last, with no weight.
    sizes, order = np.bincount(moves.setting), np.argsort(moves.setting, kind="stable")
    place = np.arange(sizes.max())[:, None]
    chosen = order[sizes.cumsum() - sizes + np.minimum(place, sizes - 1)]
    shifts, chances = codes.steps.take(chosen, 1), moves.chance.weight[chosen] * (place < sizes)
    plain = (chances == 1).all()
    merger, now, weight = Merger(lattice.points, address), codes.start, np.ones(1)
    histories, swept = 0, 1
    ended: list[tuple[Array, Array, Array]] = []
    for stage in range(1, count + 1):
        if (setting := _settings(steers.frame(now), comparisons, len(weight))) is None:
            return None
        moved = shifts.take(setting, 2, mode="wrap")
        moved += now[:, None]
        weights = [weight] * len(chances) if plain else weight * chances.take(setting, 1)
        now, weight = merger.joined(moved, weights)
        if len(weight) > _GROWTH_BETWEEN_SWEEPS * swept or stage == count:
            now, weight = merger.distinct(now, weight)
            swept = len(weight)
            if not weight.max() <= LARGEST_WEIGHT:
                return None
        if (histories := histories + len(weight)) > _MOST_HISTORIES:
            return None
        over = stages.decided(stops.frame(now), way.condition).ravel() if stops else np.array(stage == count)
        if over.all():
            ended.append((address(now), weight, np.full(len(weight), stage, np.int32)))
            break
        if over.any():
            ended.append((address(now[:, over]), weight[over], np.full(over.sum(), stage, np.int32)))
            now, weight, swept = now[:, ~over], weight[~over], swept * (~over).sum() // len(over)
    at, weight, last = map(np.concatenate, zip(*ended, strict=True))
    if not weight.max() <= LARGEST_WEIGHT:
        return None
    columns = lattice.columns(at, last)
    shapes = zip([*carried, chain.stage], [*places, this], strict=True)
    ends = [columns[own.start : own.stop].T.reshape(-1, 1, 1, *node.shape) for node, own in shapes]
    return ends, Powers(weight, columns[done + 2 :].astype(np.intp))


def _settings(frame: Frame, comparisons: dict[Node, int], histories: int) -> Array | None:
    """The values of the comparisons in each history, as one number; None if any is undefined."""
    setting = np.zeros((), int)
    for earlier, (node, options) in enumerate(comparisons.items()):
        if (value := frame[node].ravel()).dtype != bool and np.isnan(value).any():
            return None
        setting = setting * options + value.astype(int) if earlier else value.astype(int)
    return widen(setting, (histories,))
