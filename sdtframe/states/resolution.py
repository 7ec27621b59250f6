"""How finely the states must be scanned.

Risk is an average over samples, so it cannot change faster than their distribution does: no peak
is narrower than one standard error. Distance along each coordinate is therefore measured in
standard errors, by the Fisher information of the whole sample.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from sdtframe.graph.distributions import kind_of
from sdtframe.graph.frame import Frame, widen
from sdtframe.graph.node import Block, Node, draws_of
from sdtframe.graph.stages import chain_of, is_adaptive
from sdtframe.numerics.arrays import Array, numeric
from sdtframe.plugin.distribution import Distribution
from sdtframe.states.adaptive import settings
from sdtframe.states.space import Space

_LINE = (
    1 - np.cos(np.linspace(0, np.pi, 65))
) / 2  # dense at the ends, where probabilities carry most information
_PILOT_ROWS = 24
_LONGEST_DRAW = 2000


class _Pilot:
    """A few rows at one state."""

    batch_shape = (_PILOT_ROWS, 1, 1)

    def generator(self, name: str) -> np.random.Generator:
        return np.random.default_rng(list(name.encode()))

    def draw(self, node: Node, distribution: Distribution, states: int) -> Array:
        return np.asarray(
            distribution.sample(
                self.generator(node.key), (*self.batch_shape, *(1,) * bool(node.rows), *node.shape)
            )
        )


def standard_errors(space: Space, anchors: Array) -> Array:
    """free coordinate × segment of a line across the box: its length in standard errors, at the worst anchor."""
    variables = space.problem.variables
    lengths = np.zeros((len(space.free), len(_LINE) - 1))
    one_row: dict[Block, Array] = {v.rows: np.ones(1) for v in variables if v.rows is not None}
    adaptive = [variable for variable in variables if is_adaptive(variable)]
    variables = [variable for variable in variables if variable not in adaptive]
    draws = [draw for draw in draws_of(variables) if draw.size <= _LONGEST_DRAW]
    computed = [
        v
        for v in variables
        if "state" in v.args[0].roles and v.args[0].draws and v.size <= _LONGEST_DRAW and _is_computed(v)
    ]
    for anchor in anchors:
        pilot = Frame(anchor[None], counts=one_row, randomness=_Pilot())
        parents = {parent for draw in draws for parent in draw.args[0].draws} | {
            d for v in computed for d in v.draws
        }
        bound = {draw: pilot[draw] for draw in parents}
        later = [own for own in settings(adaptive, anchor) if own[0] not in draws] if len(space.free) else []
        for index, column in enumerate(space.free):
            line = np.tile(anchor, (len(_LINE), 1))
            line[:, column] = space.lower[column] + _LINE * space.width[index]
            frame = Frame(line, bound, one_row)
            squared = np.zeros(len(_LINE) - 1)
            for node in (*draws, *computed):
                if column in node.coordinates:
                    squared += (1 if node.rows is None else node.full_shape[0]) * _separation(frame, node)
            for draw, data, times in later:
                if column in draw.coordinates and not any(
                    node.rows not in (None, draw.rows) for node in data
                ):
                    squared += times * _separation(Frame(line, data, one_row), draw)
            lengths[index] = np.maximum(lengths[index], np.sqrt(squared))
    return lengths


def is_measurable(space: Space) -> bool:
    """Whether `standard_errors` sees every way in which the states move the sample."""
    draws = [own for d in draws_of(space.problem.variables) for own in getattr(chain_of(d), "draws", [d])]
    moved = (draw for draw in draws if draw.coordinates & set(space.free))
    return all(draw.size <= _LONGEST_DRAW and _has_moments(kind_of(draw)) for draw in moved)


def _has_moments(kind: type[Distribution]) -> bool:
    return kind.offers("support") or (kind.offers("mean") and kind.offers("var"))


def _is_computed(variable: Node) -> bool:
    """Its value, and not only the distribution of a draw, moves with the state."""

    def moves(node: Node) -> bool:
        if node.variable:
            return node.variable.role == "state"
        return node not in node.draws and any(map(moves, node.args))

    return moves(variable.args[0])


def _separation(frame: Frame, node: Node) -> Array:
    """The squared distance between neighbouring states, for one row."""

    def along(value: Any, extra: tuple[int, ...] = ()) -> Array:
        value = widen(numeric(value), (len(_LINE), 1, *(1,) * bool(node.rows), *node.shape, *extra))
        return value.reshape(-1, len(_LINE), node.size * math.prod(extra))

    if node.variable:
        values = along(frame[node])
        mean, variance = values, values.var(0, keepdims=True)
    else:
        distribution = frame[node.args[0]]
        wide = distribution.offers("var") and np.nan_to_num(distribution.var()).max() > 2
        if (
            distribution.offers("support")
            and not wide
            and (listed := distribution.support()[1]).shape[-1] <= 64
        ):
            squared = 4 * np.diff(np.sqrt(along(listed, listed.shape[-1:])), axis=1) ** 2
            return np.nan_to_num(squared).sum(2).mean(0)
        if not _has_moments(type(distribution)):
            return np.zeros(len(_LINE) - 1)
        mean, variance = along(distribution.mean()), along(distribution.var())
    change = np.diff(mean, axis=1) ** 2 + 2 * np.diff(np.sqrt(variance), axis=1) ** 2
    return np.nan_to_num(2 * change / (variance[:, 1:] + variance[:, :-1]), posinf=0).sum(2).mean(0)


def axis(space: Space, index: int, lengths: Array, step: float, at_least: int) -> Array:
    """Points along one free coordinate, `step` standard errors apart and no fewer than `at_least`."""
    reach = np.concatenate([[0], np.cumsum(np.maximum(lengths / step, np.diff(_LINE) * (at_least - 1)))])
    shares = np.interp(np.linspace(0, reach[-1], count(lengths, step, at_least)), reach, _LINE)
    column = space.free[index]
    return np.append(space.lower[column] + shares[:-1] * space.width[index], space.upper[column])


def count(lengths: Array, step: float, at_least: int) -> int:
    return math.ceil(min(1e15, np.maximum(lengths / step, np.diff(_LINE) * (at_least - 1)).sum()) - 1e-9) + 1
