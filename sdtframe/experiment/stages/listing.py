"""Lists the ends of a sample that follows its own data, by a forward recursion.

A history holds only the values that something later reads. Each draw, or block of rows, branches the histories,
and those that then hold equal values are merged. So the work follows the number of distinct values, and not of paths.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from sdtframe import limits
from sdtframe.errors import ModelError
from sdtframe.experiment.stages import counters, merging
from sdtframe.experiment.stages.contests import contests
from sdtframe.experiment.stages.ends import Ends
from sdtframe.experiment.stages.outcomes import (
    MOST_STEPS_AT_ONCE,
    Chances,
    Unlisted,
    compositions,
    joined,
    too_many,
)
from sdtframe.experiment.stages.paths import Outcomes, Powers, Recorder, Steps
from sdtframe.graph import arithmetic, stages, varying
from sdtframe.graph.atoms import list_atoms
from sdtframe.graph.distributions import kind_of
from sdtframe.graph.enumeration import is_discrete
from sdtframe.graph.frame import Frame, widen
from sdtframe.graph.frontier import Known, frontier, reached, substituted
from sdtframe.graph.node import Block, Draw, Node, draws_of, walk
from sdtframe.graph.stages import Chain, chain_of
from sdtframe.numerics.arrays import Array, distinct_rows, numeric, product

_MOST_STEPS = 60_000_000  # between histories, in all
_TRIED_STEPS = 1_000_000  # after these, a chain that is growing is judged by where it is heading
_FEW_STEPS = 500_000
_MOST_SETTINGS = 500  # of a block of rows: each is listed apart

Key = Node | Block  # a block stands for the counts of its kinds of row


@dataclass
class _Histories:
    size: int = 1
    columns: dict[Key, Array] = field(default_factory=dict)  # (history or 1) × 1 × 1 × elements
    kinds: dict[Node, Array] = field(default_factory=dict)  # for each variable with rows: kind × elements

    @property
    def known(self) -> frozenset[Node]:
        rows = (node for node in self.kinds if node.rows in self.columns)
        return frozenset([*(key for key in self.columns if isinstance(key, Node)), *rows])

    def frame(self) -> Frame:
        bound = {key: value for key, value in self.columns.items() if isinstance(key, Node)}
        counts = {key: value for key, value in self.columns.items() if isinstance(key, Block)}
        return Frame(bound=self.kinds | bound, counts=counts)

    def read(self, frame: Frame, nodes: Sequence[Node]) -> dict[Key, Array]:
        known = Known(self.known)
        for node in (node for node in nodes if node not in known):
            name = node.variable.name if node.variable else "where it stops"
            raise Unlisted(f"the values of '{name}' move with the state")
        return _columns(frame, nodes)

    def __getitem__(self, rows: Array) -> _Histories:
        columns = {
            key: value if len(value) == 1 else value.take(rows, 0) for key, value in self.columns.items()
        }
        return _Histories(len(rows), columns, self.kinds)


def _columns(frame: Frame, nodes: Iterable[Node], axes: int = 1) -> dict[Key, Array]:
    """Each with `axes` sample axes."""
    columns: dict[Key, Array] = {}
    for node in nodes:
        value = frame.counts[node.rows] if node.rows else widen(frame[node], node.shape)
        rank = axes + 2 + (1 if node.rows else len(node.shape))
        columns[node.rows or node] = value.reshape((1,) * (rank - value.ndim) + value.shape)
    return columns


def _numbers(columns: Iterable[Array], axes: int = 1) -> Iterator[Array]:
    for column in columns:
        yield from np.moveaxis(column.reshape(*column.shape[:axes], -1), -1, 0)


class _Recursion:
    def __init__(self, reference: Array) -> None:
        self.reference = reference
        self.now, self.chances, self.paths = _Histories(), Chances(), Recorder()
        self.staged = False  # a chain is under way
        self._frontiers: dict[Any, list[Node]] = {}

    def _frontier(self, targets: Sequence[Node], *more: Node) -> list[Node]:
        if (key := (tuple(targets), self.now.known, more)) not in self._frontiers:
            self._frontiers[key] = frontier(targets, self.now.known.union(more))
        return self._frontiers[key]

    def _settings(self, frame: Frame, nodes: Sequence[Node]) -> tuple[dict[Node, Array], Array]:
        """The distinct values of what `nodes` read of the histories, and which of them each history has."""
        reads = self._frontier(nodes)
        if any(node.rows for node in reads):
            raise Unlisted("one of its draws mixes the state with the rows of an earlier block")
        columns = _columns(frame, reads)
        first, own = merging.classes(_numbers(columns.values()), self.now.size)
        return {n: numeric(columns[n][first if len(columns[n]) > 1 else first * 0]) for n in reads}, own

    def _branch(
        self, frame: Frame, nodes: Sequence[Node], source: Array | None, outcome: Array, of: Outcomes
    ) -> None:
        """The frame runs over `outcome`, which is value × history; with `source`, its histories are copies of those."""
        if outcome.size > MOST_STEPS_AT_ONCE or self.paths.length + outcome.size > _MOST_STEPS:
            raise too_many()
        columns, possible = _columns(frame, nodes, 2), of.log_weight > -np.inf
        kept = None if possible.all() else possible[outcome.ravel()]
        order, opens = merging.sorted_runs(_numbers(columns.values(), 2), outcome.shape, kept)
        value = order // outcome.shape[1]
        history = order - value * outcome.shape[1]
        if not self.staged and len(order) <= _FEW_STEPS:  # products of powers are worth a few more histories
            leaves = history if source is None else source[history]
            again, opens = self.paths.apart(of, leaves, outcome.take(order), opens)
            order, value, history = order[again], value[again], history[again]
        starts = np.flatnonzero(opens)
        self.paths.move(
            of, history if source is None else source[history], outcome.take(order), opens, starts
        )
        picks = {(True, True): order, (True, False): value, (False, True): history}
        firsts: dict[tuple[bool, bool], Array] = {(False, False): np.zeros(1, int)}
        for key, column in columns.items():
            if (axes := (column.shape[0] > 1, column.shape[1] > 1)) not in firsts:
                firsts[axes] = picks[axes].take(starts)
            columns[key] = column.reshape(-1, *column.shape[2:]).take(firsts[axes], 0)
        self.now = _Histories(len(starts), columns, self.now.kinds)

    def draw(self, node: Node, draw: Node, unordered: bool, targets: Sequence[Node]) -> None:
        """`node` takes the value of `draw`."""
        frame = self.now.frame()
        settings, own = self._settings(frame, draw.args)
        moves = draw.args[0] not in Known(settings)
        values, outcomes = self.chances.of_draw(draw, settings, self.reference, moves, unordered)
        if self.now.size * len(values) > MOST_STEPS_AT_ONCE:
            raise too_many()
        frame.values[node.key] = values.reshape(-1, 1, 1, 1, *node.shape)
        outcome = own * len(values) + np.arange(len(values))[:, None]
        self._branch(frame, self._frontier(targets, node), None, outcome, outcomes)

    def rows(self, block: Block, targets: Sequence[Node]) -> None:
        every = reached(
            targets, lambda node: node in self.now.known or bool(node.variable and node.rows == block)
        )
        variables = [node for node in every if node.variable and node.rows == block]
        variables += [v.present for v in variables if v.present is not None and v.present not in variables]
        frame, lengths = self.now.frame(), np.full(self.now.size, block.count)
        if varying.varies(block):
            count = variables[0].args[1]
            lengths = widen(self.now.read(frame, [count])[count], (self.now.size, 1, 1)).ravel()
            lengths = varying.checked_count(lengths, count, "rows", limits.ROWS).astype(int)
        alone = varying.uncounted(variables)
        settings, own = self._settings(frame, alone)
        kinds, by_setting = self._kinds(variables, alone, settings, int(own.max()) + 1)
        first, group = merging.classes([numeric(own), numeric(lengths)], self.now.size)
        members, parts, tables, steps = np.bincount(group), [], [], 0
        for history, copies in zip(first, members, strict=True):
            places, labels = by_setting[own[history]]
            counts, log_weight = compositions(int(lengths[history]), len(places))
            if (steps := steps + copies * len(counts)) * len(kinds[variables[0]]) > 2 * MOST_STEPS_AT_ONCE:
                raise too_many()
            parts.append(Outcomes(log_weight, np.broadcast_to(labels, counts.shape), counts))
            tables.append(np.zeros((len(counts), len(kinds[variables[0]]))))
            tables[-1][:, places] = counts
        sizes = np.array(list(map(len, tables)))
        source = np.repeat(np.arange(self.now.size), sizes[group])
        outcome = np.arange(steps) + (sizes.cumsum()[group] - sizes[group].cumsum())[source]
        self.now = self.now[source]
        self.now.kinds = self.now.kinds | kinds
        self.now.columns[block] = np.vstack(tables)[outcome, None, None]
        self._branch(self.now.frame(), self._frontier(targets), source, outcome[None], joined(parts))

    def _kinds(
        self, variables: list[Node], alone: list[Node], settings: dict[Node, Array], count: int
    ) -> tuple[dict[Node, Array], list[tuple[Array, Array]]]:
        """The kinds of row under any setting; and under each, which of them can occur, and their chances."""
        if count > _MOST_SETTINGS:
            raise too_many()
        tables, labels = [], []
        for k in range(count):
            fixed = {node: arithmetic.constant(value[k, 0, 0], node.span) for node, value in settings.items()}
            own = substituted(alone, fixed)
            shown = [v for v in own if v not in {other.present for other in own}]
            if (atoms := list_atoms(shown, draws_of(shown), self.reference)) is None:
                raise Unlisted("its sample follows its own data, and its rows take too many values")
            tables.append(np.hstack([atoms.values[v].reshape(len(atoms), -1) for v in own]))
            labels.append(self.chances.of_rows(atoms))
        first, place = distinct_rows(table := np.vstack(tables))
        columns = np.split(table[first], np.cumsum([v.size for v in variables])[:-1], 1)
        kinds = {v: column.reshape(-1, *v.shape) for v, column in zip(variables, columns, strict=True)}
        return kinds, list(zip(np.split(place, np.cumsum(list(map(len, tables)))[:-1]), labels, strict=True))

    def chain(self, end: Node, chain: Chain, targets: Sequence[Node], parts: dict[int, Node]) -> None:
        live = chain.needed(parts)
        roots = [[way.condition, *(way.values[k] for k in live)] for way in chain.exits]
        every = [node for own in roots for node in own]
        kept = list(dict.fromkeys([*frontier(targets, self.now.known, beyond=[end]), *self._frontier(every)]))
        sources, frame = _sources(every, self.now.known), self.now.frame()
        start = self.now.read(frame, [chain.count, *(chain.start[k] for k in live)])
        count = varying.checked_count(start[chain.count], chain.count, "stages", limits.STAGES)
        self.now.columns = _columns(frame, kept) | {chain.carried[k]: start[chain.start[k]] for k in live}
        ended: list[_Histories] = []
        self.staged = True

        def leave(stops: Array, values: Sequence[Array], stage: int) -> bool:
            """Whether all have stopped."""
            if not stops.any():
                return False
            stops = widen(stops, (self.now.size, 1, 1)).ravel()
            stopped, others = np.flatnonzero(stops), np.flatnonzero(~stops)
            held = dict(zip((*live, len(chain.carried)), (*values, np.full((1, 1, 1), stage)), strict=True))
            columns = _columns(self.now.frame(), kept) | {node: held[k] for k, node in parts.items()}
            ended.append(_Histories(self.now.size, columns)[stopped])
            self.paths.stop(stopped, others)
            self.now = self.now[others]
            return not len(others)

        steps: list[int] = []
        done, stage = leave(count == 0, [start[chain.start[k]] for k in live], 0), 0
        while not done:
            stage, before, waiting = stage + 1, self.paths.length, list(sources)
            self.now.columns[chain.stage] = np.full((1, 1, 1), float(stage))
            for place, (condition, *values) in enumerate(roots):
                later = [*(node for own in roots[place:] for node in own), *kept]
                needed = condition.draws.union(*(value.draws for value in values))
                for source in [source for source in waiting if source[0].draws <= needed]:
                    waiting.remove(source)
                    self.draw(*source, later)
                frame = self.now.frame()
                columns = self.now.read(frame, [condition, *values])
                if place == len(roots) - 1:
                    carried = {
                        chain.carried[k]: columns[value] for k, value in zip(live, values, strict=True)
                    }
                    self.now.columns = _columns(frame, kept) | carried
                if done := leave(stages.decided(frame, condition), [columns[v] for v in values], stage):
                    break
            steps.append(self.paths.length - before)
            tried = not done and self.paths.length > _TRIED_STEPS
            if tried and self.paths.length + _steps_ahead(steps, count.max()) > _MOST_STEPS:
                raise too_many()
        self.now, self.staged = _concatenated(ended, self.now.kinds), False

    def run(self, targets: Sequence[Node], parts: dict[Node, dict[int, Node]]) -> Listed:
        every = walk(targets, through_variables=True)
        steps: list[tuple[Block, int, Any]] = [(end.detail.block, 0, end) for end in parts]
        steps += [(block, 0, block) for block in {node.rows for node in every if node.variable} if block]
        steps += [(own[1].detail.block, own[1].detail.order, own) for own in _sources(targets, ())]
        for block, _, step in sorted(steps, key=lambda step: (int(step[0].name.split()[-1]), step[1])):
            if isinstance(step, Node):
                self.chain(step, step.args[0].detail.chain, targets, parts[step])
            elif isinstance(step, Block):
                self.rows(block, targets)
            else:
                self.draw(step[0], step[1], step[2], targets)
        return self.now, self.chances, self.paths.result(self.chances.count, self.now.size)


def _steps_ahead(steps: Sequence[int], count: float) -> float:
    """If those of a stage go on growing as the power of its number that they have so far."""
    stage = len(steps)
    if stage < 4 or steps[-1] <= steps[-3]:
        return 0
    power = 1 + max(0, np.log2(steps[-1] / max(1, steps[stage // 2 - 1])))
    return steps[-1] * stage / power * ((count / stage) ** power - 1)


def _concatenated(parts: Sequence[_Histories], kinds: dict[Node, Array]) -> _Histories:
    columns = {
        key: np.concatenate(
            [widen(part.columns[key], (part.size, *first.shape[1:])) for part in parts], dtype=float
        )
        for key, first in parts[0].columns.items()
    }
    return _Histories(sum(part.size for part in parts), columns, kinds)


def _sources(targets: Sequence[Node], known: Collection[Node]) -> list[tuple[Node, Node, bool]]:
    """In order, each single draw that is still to be made: what takes its value, the draw, and whether order is unread."""
    found = contests(targets)
    every = reached(
        targets, lambda node: node in known, lambda node: found[node].args if node in found else node.parts
    )
    sources = []
    for node in (node for node in every if node not in known):
        if "rng" in node.own_traits:
            raise Unlisted("its sampling calls a random plugin")
        if "order" in node.own_traits:
            raise Unlisted("its sampling may depend on the order of earlier rows")
        if node in found:
            sources.append((node, found[node], False))
        elif isinstance(node.detail, Draw) and node.rows is None and chain_of(node) is None:
            if not is_discrete(node):
                raise Unlisted(f"its sample follows its own data, and '{node.detail.name}' is continuous")
            sources.append((node, node, _is_unordered(node, every, targets)))
    return sorted(sources, key=lambda own: (own[1].detail.order, len(own[0].draws)))


def _is_unordered(draw: Node, every: Sequence[Node], targets: Sequence[Node]) -> bool:
    """The elements of a vector draw have one distribution, and are read only through reductions."""
    law, ranks = draw.args[0], kind_of(draw).ranks
    if not draw.shape or any(
        len(a.shape) > ranks.get(n, 0) for n, a in zip(law.detail.parameters, law.args, strict=False)
    ):
        return False
    alike = {draw}
    for node in every:
        if not alike.isdisjoint(node.parts) and node.kind != "column":
            plain = node.variable or arithmetic.function_of(node) is not None
            if not plain or node.rows or any(part.shape and part not in alike for part in node.parts):
                return False
            alike.add(node)
    return alike.isdisjoint(targets)


Listed = tuple[_Histories, Chances, Powers | Steps]

# The predictors and reports of one design mostly need the same carried values, whichever of them they read.
Listings = dict[Any, Listed | str]


def _counted(chain: Chain, parts: dict[int, Node], reference: Array) -> Listed | None:
    """Of a chain that only counts. One stage of the general recursion, under every setting, tells its moves."""
    live, count = chain.needed(parts), chain.count.value if chain.count.is_constant else 0
    if not count or (comparisons := counters.steering(chain, live)) is None:
        return None
    settings = product([np.arange(options) for options in comparisons.values()])
    columns: dict[Key, Array] = dict(zip(comparisons, settings.T[..., None, None], strict=True))
    columns |= {chain.carried[k]: np.zeros((1, 1, 1, *chain.carried[k].shape)) for k in live}
    one, values = _Recursion(reference), [chain.exits[0].values[k] for k in live]
    one.now, one.paths = _Histories(len(settings), columns), Recorder(len(settings))
    try:
        for source in _sources(values, one.now.known):
            one.draw(*source, [*values, *comparisons])
        read = one.now.read(one.now.frame(), [*values, *comparisons])
    except (Unlisted, ModelError):  # perhaps under a setting that never occurs
        return None
    if not isinstance(chance := one.paths.result(one.chances.count, one.now.size), Powers):
        return None
    tables = {
        n: widen(read[n], (one.now.size, 1, 1, *n.shape)).reshape(one.now.size, -1)
        for n in (*values, *comparisons)
    }
    setting = np.zeros(one.now.size, int)
    for node, options in comparisons.items():
        setting = setting * options + tables[node][:, 0].astype(int)
    steps = np.hstack([np.zeros((one.now.size, 0)), *(tables[node] for node in values)])
    found = counters.count_paths(chain, live, comparisons, counters.Moves(setting, steps, chance), count)
    if found is None:
        return None
    ends, powers = found
    return _Histories(len(powers.weight), dict(zip(parts.values(), ends, strict=True))), one.chances, powers


def _listed(variables: Sequence[Node], reference: Array, kept: Listings) -> Listed | str:
    parts = {end: stages.parts_read(end, variables) for end in draws_of(variables) if chain_of(end)}
    targets, done, alone = list(variables), {}, None
    for end, read in list(parts.items()):
        if all(variable.args[0] in read.values() for variable in variables):
            chain, every = end.args[0].detail.chain, stages.parts_of(end)
            parts[end] = {k: every[k] for k in (*chain.needed(read), len(chain.carried))}
            targets, done = list(parts[end].values()), kept
            alone = chain, parts[end]
    if (key := (tuple(targets), reference.tobytes())) not in done:
        try:
            done[key] = (alone and _counted(*alone, reference)) or _Recursion(reference).run(targets, parts)
        except Unlisted as reason:
            done[key] = str(reason)
    return done[key]


def list_ends(variables: Sequence[Node], reference: Array, kept: Listings) -> Ends | str:
    """The values that some connected variables can take together; or why they cannot be listed."""
    with np.errstate(all="ignore"):
        if isinstance(listed := _listed(variables, reference, kept), str):
            return listed
        now, chances, histories = listed
        shown = [*variables, *(v.present for v in variables if v.present is not None)]
        try:
            columns = now.read(frame := now.frame(), shown)
        except Unlisted as reason:
            return str(reason)
        for variable, present in ((v, v.present) for v in variables if v.present and v.rows is None):
            there = frame.lifted(present, None, len(variable.shape)) == 1
            columns[variable] = np.where(there, columns[variable], 0)  # all missing values are one
        order, opens = merging.sorted_runs(_numbers(columns.values()), (now.size,))
    ends = _Histories(now.size, columns)[order[opens]]
    tables = {key: widen(numeric(v), (ends.size, *v.shape[1:]))[:, 0, 0] for key, v in ends.columns.items()}
    return Ends(
        {key: value for key, value in tables.items() if isinstance(key, Node)},
        {key: value for key, value in tables.items() if isinstance(key, Block)},
        {variable: now.kinds[variable] for variable in shown if variable.rows},
        chances,
        histories,
        order,
        np.flatnonzero(opens),
        variables[0].span,
    )
