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

from sdtframe.experiment.stages.paths import LARGEST_WEIGHT, Powers
from sdtframe.graph import arithmetic, logic, stages
from sdtframe.graph.calls import Call
from sdtframe.graph.frame import Frame, widen
from sdtframe.graph.frontier import Known, reached
from sdtframe.graph.node import Node
from sdtframe.graph.stages import Chain
from sdtframe.numerics.arrays import Array, numeric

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

    @property
    def moves(self) -> Array:
        """How far each row moves an address."""
        return self.digits @ np.cumprod([1, *self.sizes[::-1]])[-2::-1].astype(int)

    def sums(self, address: Array, stage: int, start: Array) -> Array:
        """column × address, for as many columns as have a `start`."""
        sums, rest = np.empty((len(start), len(address))), address.astype(np.int32)
        digits = [rest]
        for size in self.sizes[:0:-1]:
            above = digits[0] // size
            digits[:1] = above, digits[0] - above * size
        for own, first, (each, *weights) in zip(sums, start, self.weights.T.tolist(), strict=False):
            whole = all(weight % 1 == 0 for weight in weights)  # and then so is every term
            terms = [
                d if w == 1 else d * (int(w) if whole else w)
                for d, w in zip(digits, weights, strict=False)
                if w
            ]
            own[:] = sum(terms[1:], terms[0]) if terms else 0
            if offset := first + each * stage:
                own += offset
            if not whole or each % 1:
                np.rint(own, out=own)
        return sums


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

    def columns(sums: Array) -> list[Array]:
        places = zip(carried, edges, edges[1:], strict=False)
        return [sums[first:last].T.reshape(-1, 1, 1, *node.shape) for node, first, last in places]

    paths, met = np.zeros(math.prod(lattice.sizes)), np.zeros(math.prod(lattice.sizes), bool)
    address, weight, sums, histories = np.zeros(1, int), np.ones(1), start[:, None], 0
    ended: list[tuple[Array, Array, Array]] = []
    for stage in range(1, count + 1):
        frame = Frame(bound=dict(zip(carried, columns(sums), strict=True)) | {chain.stage: numeric(stage)})
        setting = np.zeros(1, int)
        for node, options in comparisons.items():
            if (value := frame[node]).dtype != bool and np.isnan(value).any():
                return None
            setting = np.add(setting * options, value.ravel(), dtype=int, casting="unsafe")
        for shift, factor in zip(shifts, factors, strict=True):
            target = address + shift.take(setting, mode="clip")
            np.add.at(paths, target, weight if (factor == 1).all() else weight * factor.take(setting))
            met[target] = True
        low, high = address[0], address[-1] + shifts.max() + 1
        address = np.flatnonzero(met[low:high]) + low
        weight, sums = paths.take(address, mode="clip"), lattice.sums(address, stage, start)
        paths[address], met[low:high] = 0, False
        if (histories := histories + len(address)) > _MOST_HISTORIES or weight.max() > LARGEST_WEIGHT:
            return None
        after = dict(zip((way.values[k] for k in live), columns(sums), strict=True))
        if (stops := stages.decided(Frame(bound=after | {chain.stage: numeric(stage)}), way.condition)).any():
            stops = widen(stops, (len(address), 1, 1)).ravel()
            every = lattice.sums(address[stops], stage, np.append(start, 0 * moves.chance.powers[:, 0]))
            ended.append((every, weight[stops], np.full(every.shape[1], float(stage))))
            if stops.all():
                break
            address, weight, sums = address[~stops], weight[~stops], sums[:, ~stops]
    sums, weight, last = (np.concatenate(own, -1) for own in zip(*ended, strict=True))
    return [*columns(sums), last[:, None, None]], Powers(weight, sums[len(start) :].astype(np.intp))
