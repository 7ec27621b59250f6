"""The discrete draws of a stage, and the draws that a continuous number steers."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from sdtframe.errors import ModelError
from sdtframe.experiment.stages import nystrom, pieces
from sdtframe.experiment.stages.fitting import fitted, weighted
from sdtframe.experiment.stages.following import Kernel, following
from sdtframe.experiment.stages.increments import Affine, Given, standard
from sdtframe.experiment.stages.mixtures import Normals
from sdtframe.experiment.stages.outcomes import Unlisted, too_many
from sdtframe.experiment.stages.panels import Law, Noiseless, Panels, meter
from sdtframe.experiment.stages.pieces import Form
from sdtframe.graph import enumeration
from sdtframe.graph.frame import Frame
from sdtframe.graph.frontier import Known
from sdtframe.graph.node import Node
from sdtframe.graph.variables import checked_distribution
from sdtframe.numerics.arrays import Array

_MOST_OUTCOMES = 64  # of a discrete draw
_WHOLE = 1e-8  # how far the probabilities of all outcomes may be from summing to 1
_MOVING_TURN = "what steers the draws of its stages jumps or bends at a place that moves"

Branch = dict[Node, Array]  # the stage and the discrete values
Lines = dict[Node, tuple[Any, float]]  # each number that steers is offset + slope × z


class Steering:
    """Discrete `draws` and other `roots`, which may follow `numbers`. The nodes in `fixed` are known beforehand."""

    def __init__(
        self, draws: Sequence[Node], roots: Sequence[Node], numbers: Sequence[Node], fixed: Sequence[Node]
    ) -> None:
        self.draws, known = draws, Known([*numbers, *fixed])
        given = dict.fromkeys(numbers, Form.AFFINE) | dict.fromkeys([*fixed, *draws], Form.FIXED)
        found = pieces.forms([*roots, *(draw.args[0] for draw in draws)], given)
        self.turning = [(node, pieces.is_straight(node, found)) for node in pieces.turning(found, given)]
        if not all(node in known for node, _ in self.turning):
            raise Unlisted(_MOVING_TURN)

    def _edges(self, given: Given, lines: Lines, law: Law, low: float, high: float) -> Array:
        """From `low` to `high`. Between them, all that is steered is smooth in z."""

        def at(z: Array) -> Frame:
            return Frame(
                pieces.states_for(z),
                given.bound | _at({n: (np.max(a), b) for n, (a, b) in lines.items()}, z[:, None, None]),
            )

        if self.turning and any(np.ptp(offset) for offset, _ in lines.values()):
            raise Unlisted(_MOVING_TURN)
        cuts, unit = np.zeros(0), pieces.unit_for(law.size)
        for node, straight in self.turning:
            cuts = pieces.with_cuts(cuts, node, at, None if straight else law.scanned(given.cutoff), unit)
        return np.union1d([low, high], cuts.clip(low, high))

    def _outcomes(self, given: Given, lines: Lines, z: Array) -> list[Branch]:
        """`z` runs node × state."""
        points, known = _as_states(given.points, lines, z)
        listed = branches(points, given.bound | known, self.draws, every=True)
        return [{node: own[node] for node in (*given.bound, *self.draws)} for own, _ in listed]

    def tables(
        self, given: Given, lines: Lines, law: Law, low: float = -math.inf, high: float = math.inf
    ) -> list[tuple[Branch, Panels]]:
        """The part of z from `low` to `high` with which each outcome of the draws occurs."""

        def chance(bound: Branch, z: Array, own: Array) -> Array:
            points, known = _as_states(given.points[own], _in_states(lines, own), z.T)
            return _chance(Frame(points, bound | known), self.draws).reshape(z.T.shape).T

        if isinstance(law, Panels) and law.is_atom:
            with _far_out():
                outcomes, every = self._outcomes(given, lines, law.low.T), np.arange(len(law.low))
                return [(bound, law.times(chance(bound, law.low, every)[:, 0])) for bound in outcomes]
        edges = self._edges(given, lines, law, low, high)
        table = Panels.joined([fitted(law, given.cutoff, *ends) for ends in itertools.pairwise(edges)])
        with _far_out():
            outcomes = self._outcomes(given, lines, table.centre[None]) if table.total.any() else []
            found = [(own, weighted(table, functools.partial(chance, own), given.cutoff)) for own in outcomes]
        _check_whole(sum(own.total for _, own in found), table.total)
        return found

    def normals(self, given: Given, step: Affine, low: float, high: float) -> list[tuple[Branch, Normals]]:
        """The next z with each outcome of the draws, on the samples whose z falls from `low` to `high`."""
        before, outcomes = given.before, list[Branch]()

        def kernel(z: Array) -> list[Normals]:
            (points, known), normals = _as_states(given.points, given.lines, z), []
            with _far_out():
                outcomes[:] = outcomes or self._outcomes(given, given.lines, z)
                for bound in outcomes:
                    chance = _chance(Frame(points, bound | known), self.draws)
                    centre, _, sd, _ = step.coefficients(Given(points, given.cutoff, bound | known))
                    if not (sd > 0).all():
                        raise Noiseless
                    normals.append(Normals(*(own.reshape(z.shape) for own in (chance, centre, sd))))
            meter.get().rounds += 2 * len(outcomes)
            _check_whole(sum(own.mass for own in normals), 1)
            return normals

        if any(slope for _, slope in given.lines.values()):
            edges = self._edges(given, given.lines, nystrom.LongTailed(before, given.cutoff), low, high)
            laws = nystrom.integrated(before, edges, kernel, given.cutoff)
        else:
            mass = before.between(np.array([low, high]))[1:2]
            laws = [dataclasses.replace(own, mass=own.mass * mass) for own in kernel(0 * mass)]
        return list(zip(outcomes, laws, strict=True))


def followed(given: Given, step: Affine) -> Panels:
    """The next z, from a `step` in which the carried numbers are known."""
    before, draw = given.before, step.lone_draw
    assert draw is not None

    def known(z: Array, own: Array) -> Given:
        numbers = _at(_in_states(given.lines, own), z)
        return Given(
            given.points[own], given.cutoff, given.bound | {n: v[:, None] for n, v in numbers.items()}
        )

    def kernel(z: Array, own: Array) -> Kernel:
        centre, _, sd, weights = step.coefficients(there := known(z, own))
        if not step.others:
            return Kernel(centre[:, None], sd[:, None], standard(draw))
        return Kernel(
            centre[:, None], weights.T, checked_distribution(Frame(there.points, there.bound), draw)
        )

    with _far_out():
        if before.is_atom:
            return step.panels(known(before.centre, np.arange(len(before.total)))).times(before.total)
        return following(before, kernel, given.cutoff)


def _in_states(lines: Lines, own: Array) -> Lines:
    return {node: (offset[own] if np.ndim(offset) else offset, b) for node, (offset, b) in lines.items()}


def _at(lines: Lines, z: Array) -> Branch:
    return {node: offset + slope * z for node, (offset, slope) in lines.items()}


def _as_states(points: Array, lines: Lines, z: Array) -> tuple[Array, Branch]:
    """A state for each entry of `z`, which runs node × state, and the numbers there."""
    return np.tile(points, (len(z), 1)), {node: own.reshape(-1, 1) for node, own in _at(lines, z).items()}


def branches(
    points: Array, bound: Branch, draws: Sequence[Node], every: bool = False
) -> Iterator[tuple[Branch, Array]]:
    """Each outcome of discrete draws that can occur, or `every` one, with its probability by state."""
    if not draws:
        yield bound, np.ones(())
        return
    draw, frame = draws[0], Frame(points, bound)
    if (outcomes := enumeration.outcomes_of(frame, draw, _MOST_OUTCOMES)) is None:
        raise too_many()
    for value in outcomes:
        if (chance := _chance(frame.child({draw: value}), [draw])).any() or every:
            for own, rest in branches(points, bound | {draw: value}, draws[1:], every):
                yield own, chance * rest


def _chance(frame: Frame, draws: Sequence[Node]) -> Array:
    """By state, of the values that `frame` gives them."""
    chance = math.prod(
        (enumeration.chance(frame, draw) for draw in draws), start=np.ones((len(frame.points), 1))
    )
    return np.asarray(chance)[:, 0]


def _check_whole(parts: Any, total: Any) -> None:
    if not (np.abs(parts - total) <= _WHOLE).all():
        raise Unlisted("the values that a draw of its stages can take change with a continuous number")


@contextlib.contextmanager
def _far_out() -> Iterator[None]:
    """Nodes reach further into the tails than any sample does, and a parameter may overflow there."""
    try:
        yield
    except ModelError:
        raise Unlisted("a draw of its stages is invalid at some value of what they carry") from None
