"""The forward recursion of a chain that only counts, as a bandit or a binomial trial does.

Each carried value grows by whole steps, and the past steers a stage only through a few comparisons. A history is
then a point of a lattice, and each outcome moves it by a fixed vector. So histories are merged by their address in an
array, with no sorting, and the powers of the chances follow from the point.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sdtframe.experiment.stages.paths import LARGEST_WEIGHT, Powers
from sdtframe.graph import arithmetic, logic, stages
from sdtframe.graph.calls import Call
from sdtframe.graph.frame import Frame, widen
from sdtframe.graph.frontier import Known, reached
from sdtframe.graph.node import Node
from sdtframe.graph.stages import Chain
from sdtframe.numerics.arrays import Array, numeric
from sdtframe.numerics.caching import cached_property

_MOST_SETTINGS = 64
_MOST_POINTS = 2**24  # of the lattice
_MOST_POINTS_WITH_POWERS = 2**17  # where it keeps apart histories that carry equal values
_MOST_HISTORIES = 60_000_000


def _options(node: Node) -> int:
    """How many values it has, if they are 0, 1, …; else 0."""
    if node.core or node.present is not None:
        return 0
    if isinstance(node.detail, Call) and node.detail.offer.name == "argmax":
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


class _Lattice:
    """Sums of the `rows` of a table. A few of its columns, with the number of rows summed, tell the others."""

    def __init__(self, rows: Array, count: int) -> None:
        self.basis, known = list[int](), np.ones((len(rows), 1))
        for k, column in enumerate(rows.T):
            if (
                np.linalg.matrix_rank(wider := np.column_stack([known, column - column.min()]))
                > known.shape[1]
            ):
                self.basis, known = [*self.basis, k], wider
        self.sizes = [int(reach) * count + 1 for reach in known.max(0)[1:]]
        self.digits = known[:, 1:].astype(int)
        self.weights = np.linalg.lstsq(known, rows)[0].round(12)
        reach = np.array([count, *self.sizes]) @ np.abs(self.weights)
        self._whole = np.int32 if reach.max(initial=0) < 2**30 else np.int64  # the first is twice as quick

    @property
    def moves(self) -> Array:
        """How far each row moves an address."""
        return self.digits @ np.cumprod([1, *self.sizes[::-1]])[-2::-1].astype(int)

    def sums(self, address: Array, stage: Array | int, start: Array, out: Array, first: int = 0) -> Array:
        """Fills column × address, for the columns from `first` on, which begin at `start`."""
        digits: list[Array] = [address.astype(self._whole)]
        for size in self.sizes[:0:-1]:
            above = digits[0] // size
            digits[0] -= above * size
            digits.insert(0, above)
        for own, begun, (each, terms, whole) in zip(out, start.tolist(), self._forms[first:], strict=False):
            parts: list[Any] = [digits[k] if weight == 1 else digits[k] * weight for k, weight in terms]
            if each or begun or not parts:
                parts.append(self._whole(each) * stage + int(begun) if whole else each * stage + begun)
            total = sum(parts[1:], parts[0])
            own[:] = total if whole else np.rint(total)
        return out

    @cached_property
    def _forms(self) -> list[tuple[float, list[tuple[int, float]], bool]]:
        """For each column: its growth a row, the digits that it reads with their weights, and whether all are whole."""
        forms = []
        for column in self.weights.T:
            whole = not (column % 1).any()
            each, *weights = (column.astype(int) if whole else column).tolist()
            forms.append((each, [(k, weight) for k, weight in enumerate(weights) if weight], whole))
        return forms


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
    lattice = _Lattice(np.hstack([moves.steps, moves.chance.powers.T]), count)
    with_powers = max(lattice.basis, default=-1) >= len(start)
    if math.prod(lattice.sizes) > (_MOST_POINTS_WITH_POWERS if with_powers else _MOST_POINTS):
        return None
    # move × setting. A setting with fewer moves than others repeats its last, with no weight.
    sizes, order = np.bincount(moves.setting), np.argsort(moves.setting, kind="stable")
    place = np.arange(sizes.max())[:, None]
    picks = order[sizes.cumsum() - sizes + np.minimum(place, sizes - 1)]
    shifts, factors = lattice.moves[picks], moves.chance.weight[picks] * (place < sizes)

    edges = np.cumsum([0, *(node.size for node in carried)]).tolist()
    places = [
        (slice(*ends), (-1, 1, 1, *node.shape))
        for node, *ends in zip(carried, edges, edges[1:], strict=False)
    ]

    def columns(sums: Array) -> list[Array]:
        return [sums[rows].T.reshape(shape) for rows, shape in places]

    def stopping(stage: Array, values: Sequence[Array] = ()) -> Array:
        after = dict(zip((way.values[k] for k in live), values, strict=False))
        return stages.decided(Frame(bound=after | {chain.stage: stage}), way.condition)

    by_stage = None  # where the chain ends, if no data has a say
    if way.condition in Known([chain.stage]):
        by_stage = widen(stopping(np.arange(1.0, count + 1)[:, None, None]), (count, 1, 1)).ravel()
    steps = [
        (shift, None if (factor == 1).all() else factor)
        for shift, factor in zip(shifts, factors, strict=True)
    ]
    paths, met = np.zeros(math.prod(lattice.sizes)), np.zeros(math.prod(lattice.sizes), bool)
    address, weight, values, histories = np.zeros(1, int), np.ones(1), columns(start[:, None]), 0
    ended: list[tuple[Array, Array, Array]] = []
    for stage in range(1, count + 1):
        frame = Frame(bound=dict(zip(carried, values, strict=True)) | {chain.stage: numeric(stage)})
        setting = np.zeros(1, int)
        for done, (node, options) in enumerate(comparisons.items()):
            if (value := frame[node].ravel()).dtype != bool and np.isnan(value).any():
                return None
            setting = setting * options + value.astype(int) if done else value.astype(int)
        for shift, factor in steps:
            target = address + shift.take(setting, mode="clip")
            np.add.at(paths, target, weight if factor is None else weight * factor.take(setting))
            met[target] = True
        low, high = address[0], address[-1] + shifts.max() + 1
        address = met[low:high].nonzero()[0]
        address += low
        weight = paths.take(address, mode="clip")
        paths[address], met[low:high] = 0, False
        if (histories := histories + len(address)) > _MOST_HISTORIES or weight.max() > LARGEST_WEIGHT:
            return None
        if by_stage is not None and by_stage[stage - 1]:
            ended.append((address, weight, np.full(len(address), stage, np.int32)))
            break
        values = columns(lattice.sums(address, stage, start, np.empty((len(start), len(address)))))
        if by_stage is None and (stops := stopping(numeric(stage), values)).any():
            stops = widen(stops, (len(address), 1, 1)).ravel()
            ended.append((address[stops], weight[stops], np.full(stops.sum(), stage, np.int32)))
            if stops.all():
                break
            address, weight, values = address[~stops], weight[~stops], [own[~stops] for own in values]
    address, weight, last = map(np.concatenate, zip(*ended, strict=True))
    sums, powers = np.empty((len(start), len(last))), np.empty((len(moves.chance.powers), len(last)), np.intp)
    lattice.sums(address, last, start, sums)
    lattice.sums(address, last, np.zeros(len(powers)), powers, len(start))
    return [*columns(sums), numeric(last)[:, None, None]], Powers(weight, powers)
