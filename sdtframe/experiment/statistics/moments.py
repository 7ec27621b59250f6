"""The mean and variance of a sum over rows are those of one row, times their number: one sum or integral each."""

from __future__ import annotations

import dataclasses
from collections import Counter
from dataclasses import dataclass

import numpy as np

from sdtframe.errors import ModelError
from sdtframe.experiment.statistics.broken_lines import line_moments
from sdtframe.experiment.statistics.draws import (
    Setting,
    drawn,
    free_draws,
    is_draw,
    linked,
    replaced,
)
from sdtframe.experiment.statistics.order import OrderedScore
from sdtframe.experiment.statistics.rows import free_blocks
from sdtframe.graph import (
    algebra,
    arithmetic,
    distributions,
    enumeration,
    logic,
    reductions,
    variables,
    vectors,
)
from sdtframe.graph.algebra import Expression, Forms, Law, Linear
from sdtframe.graph.frame import Frame, widen
from sdtframe.graph.node import Block, Node, draws_of, leaves_of, walk
from sdtframe.numerics.arrays import Array, chunks, numeric
from sdtframe.numerics.enclosure import NoEnclosure
from sdtframe.numerics.quadrature import NotConverged
from sdtframe.numerics.rounding import whole
from sdtframe.plugin.distribution import Distribution, Pick

_FLOOR = 1e-9  # of the mean
_CANCELLED = 1e-3  # a variance below this share of the second moment is computed again, about the mean
_SHARP = 1e-5  # a variance above this share of the terms of its closed form is as good as an integral
_NODES = (1, 600, 60_000)  # in a quadrature, by the number of nested integrals
_MOST_EVALUATIONS = 4e8  # of the row's function, in all states
_NUMBERS_AT_ONCE = 2**20


class KnownMoments(Distribution):
    """A distribution of which only the mean and the variance are known."""

    name = "a sum over rows"

    def __init__(self, mean: Array, var: Array) -> None:
        self.centre, self.spread = mean, var

    def mean(self) -> Array:
        return self.centre

    def var(self) -> Array:
        return self.spread


@dataclass(frozen=True)
class _Row:
    """A function of one row, which may be missing."""

    function: Node
    written: Node  # the same, with a draw of its own in each branch

    @property
    def token(self) -> str:
        return self.function.key


def _in_closed_form(function: Node, points: Array) -> Array | None:
    """None if there is none, or if it loses digits, as where the cuts are far closer than the spread."""
    try:
        mean, second, size = widen(line_moments(function, points), (3, len(points), 1))
    except NoEnclosure:
        return None
    variance = second - mean**2
    return np.stack([np.ones(mean.shape), mean, variance], -1) if (variance > _SHARP * size).all() else None


def _integrated(function: Node, points: Array) -> Array:
    """state × 1 × 3: the chance that it is not missing, and its moments given that.

    NotConverged stands also for a function that is not finite on a row that can occur.
    """

    def about(centre: Array) -> Array:
        # A row that is constant but for rounding has only noise about its mean, and no integral of that settles.
        floor = (_FLOOR * centre) ** 2

        def powers(frame: Frame) -> Array:
            there = numeric(1 if function.present is None else frame[function.present])
            value = np.where(frame.possible & (there != 0), there * (numeric(frame[function]) - centre), 0)
            if not np.isfinite(value).all():
                raise NotConverged(np.ones((), bool))
            return np.stack(
                np.broadcast_arrays(np.nan_to_num(there), value + centre, value * value + floor), -1
            )

        sums = enumeration.expect_over(Frame(points), draws_of([function]), powers, vector=True)
        chance, first, second = np.moveaxis(widen(sums, (len(points), 1, 3)), -1, 0)
        moments = first - centre, np.maximum(second - floor, 0)
        return np.array([whole(chance), *(own / np.where(chance > 0, chance, 1) for own in moments)])

    chance, mean, second = about(np.zeros(()))
    variance = second - mean**2
    if (variance < _CANCELLED * second).any():
        variance = about(np.nan_to_num(mean, posinf=0, neginf=0))[2]
    return np.stack([np.minimum(chance, 1), mean, variance], -1)


def _chance_mean_and_variance(row: _Row, points: Array) -> Array:
    found = _in_closed_form(row.written, points)
    return _integrated(row.function, points) if found is None else found


def _moments(frame: Frame, node: Node) -> Array:
    row = node.detail
    nodes = _NODES[int(enumeration.integrals(draws_of([row.function])))]
    parts = chunks(len(frame.points), _NUMBERS_AT_ONCE / nodes)
    try:
        found = np.concatenate([_chance_mean_and_variance(row, frame.points[part]) for part in parts])
    except NotConverged:
        raise node.span.error(
            "in some states this is not finite on a row that can occur, or its mean cannot be worked out",
            "Run it with the method 'simulate'.",
        ) from None
    return found if node.args else found[0, 0]


def nested_integrals(answer: Node, points: Array) -> list[int | None]:
    """For each row whose moments it reads: how many those take in these states, or None for a closed form."""
    rows = [node.detail for node in walk([answer], through_variables=True) if isinstance(node.detail, _Row)]
    with np.errstate(all="ignore"):
        return [
            int(enumeration.integrals(draws_of([row.function])))
            if _in_closed_form(row.written, points) is None
            else None
            for row in rows
        ]


def rests_on_closed_forms(answer: Node, points: Array) -> bool:
    return set(nested_integrals(answer, points)) == {None}


def _of_one_row(function: Node) -> Node:
    done: dict[Node, Node] = {}
    for node in walk([function], through_variables=True):
        args, present = tuple(done[arg] for arg in node.args), node.present and done[node.present]
        done[node] = dataclasses.replace(node, args=args, present=present, rows=None) if node.rows else node
    return done[function]


def _one_score(function: Node) -> Node:
    """Draws in the branches of an `if`, as the parts of a mixture are, can share a score: only one is ever read."""
    nodes = algebra.above_draws(function)
    readers = Counter(part for node in nodes for part in node.parts)
    free = {d for d in free_draws(function, frozenset()) if enumeration.integrals([d]) == 1}

    def branches(node: Node) -> list[Node]:
        if arithmetic.function_of(node) is not logic.select:
            return [node] * (node in free)
        return [draw for arg in node.args[1:] if readers[arg] == 1 for draw in branches(arg)]

    if len(parts := max(map(branches, nodes), key=len)) < 2:
        return function
    score = drawn(Law(OrderedScore, {"rank": 1, "count": 1, "above": -np.inf}), "score", parts).node
    return replaced(
        function, {d: distributions.summary("from_score", d.args[0], [score], d.span) for d in parts}
    )


def _is_affordable(function: Node, setting: Setting) -> bool:
    draws = draws_of([function])
    integrals = enumeration.integrals(draws)
    if integrals > enumeration.MOST_INTEGRALS:
        return False
    branches = enumeration.branches(draws, setting.reference)
    work = branches * _NODES[int(integrals)] * (setting.states if function.coordinates else 1)
    return branches <= (enumeration.MOST_PATHS if not integrals else 100) and work <= _MOST_EVALUATIONS


def _moments_of(function: Node, setting: Setting) -> list[Expression] | None:
    """The chance that a function of single draws is not missing, and then its mean and its variance."""
    if not _is_affordable(function := _one_score(written := function), setting):
        return None
    row = _Row(function, written)
    try:
        with np.errstate(all="ignore"):
            _chance_mean_and_variance(row, setting.reference[:3])
    except NotConverged:  # simulation says which, and shows the sample
        return None
    except ModelError:  # some reference states may be ruled out
        pass
    read = leaves_of([node for node in walk([function], through_variables=True) if node.variable], "state")
    vector = arithmetic.fold(Node(_moments, tuple(read), function.span, row, (3,)))
    return list(map(algebra.of, algebra.elements_of(vector)))


def _reads_only(function: Node, block: Block) -> bool:
    return not any(node.draws and node.rows != block for node in walk([function], through_variables=True))


def _with_like_rows(answer: Node, block: Block, setting: Setting) -> Node:
    """Where the answer reads one column of a block, rows that are missing as often and have the same two moments."""
    columns = [node for node in algebra.above_draws(answer) if reductions.rows_reduced(node) == block]
    if len(columns) != 1 or (source := columns[0].args[0]).shape or not _reads_only(source, block):
        return answer
    if (found := _moments_of(_of_one_row(source), setting)) is None:
        return answer
    (chance, mean, variance), draws, span = found, draws_of([source]), source.span
    value = drawn(Law(KnownMoments, {"mean": mean, "var": variance}), "a row", draws, block).node
    if source.present is not None:
        shares = vectors.stack([(1 - chance).node, chance.node], span)
        there = drawn(Law(Pick, {"probs": shares}), "whether a row is there", draws, block)
        value = arithmetic.only_when(value, there.node, span)
    name = source.variable.name if source.variable else "the column"
    like = reductions.column(variables.variable(name, "visible", block, value, span, ()), True, span)
    new = replaced(answer, {columns[0]: like})
    return new if new.draws.isdisjoint(draws) else answer


def _row_function(group: dict[Node, Expression], block: Block) -> Node | None:
    """The function of one row whose sum over the block is that of the terms in `group`."""
    parts = []
    for term, own in group.items():
        row = reductions.reduced(term, "sum") or reductions.reduced(term, "mean")
        if row is None or row.rows != block or row.shape:
            return None
        parts.append(own / (block.count if reductions.method_of(term) == "mean" else 1) * row)
    function = sum(parts[1:], parts[0]).node
    return _of_one_row(function) if _reads_only(function, block) else None


def by_moments(answer: Node, setting: Setting) -> Node | None:
    """The answer as a sum of independent parts, with a draw that has the same mean and variance for each part that
    is a sum over a block's rows, or a function of continuous single draws. None if there is no such part."""
    form = Forms(lambda node: node.draws)[answer]
    blocks = free_blocks(answer, setting.kept)
    terms: dict[Node, Expression] = {}
    for group in linked(form.terms, lambda term: {draw.rows or draw for draw in term.draws}):
        draws, function, count = draws_of(group), None, 1
        if len(rows := {draw.rows for draw in draws}) == 1 and (block := draws[0].rows) in blocks and block:
            function, count = _row_function(group, block), block.count or 0
        elif rows == {None} and setting.kept.isdisjoint(draws) and enumeration.integrals(draws):
            alone = len(group) == len(form.terms) or all(map(is_draw, group))  # nothing is gained then
            function = None if alone else Linear(form.offset.like(0), group).expression().node
        if function is not None and (found := _moments_of(function, setting)):
            law = Law(KnownMoments, {"mean": found[1] * count, "var": found[2] * count})
            group = {drawn(law, "a sum over rows", draws).node: form.offset.like(1)}
        terms |= group
    new = answer if terms.keys() <= form.terms.keys() else Linear(form.offset, terms).expression().node
    for block in free_blocks(new, setting.kept):
        new = _with_like_rows(new, block, setting)
    return None if new is answer else new
