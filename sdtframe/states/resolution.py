"""How finely the states must be scanned.

Risk is an average over samples, so it cannot change faster than their distribution does: no peak
is narrower than one standard error. Distance along each coordinate is therefore measured in
standard errors, by the Fisher information of the whole sample.
"""

from __future__ import annotations

import functools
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

# Shares of a range, dense at the ends, where probabilities carry most information.
_ARCSINE = (1 - np.cos(np.linspace(0, np.pi, 65))) / 2
_NEAR_END = _ARCSINE[1] / 4.0 ** np.arange(1, 6)
_SMALLEST = 1e-6  # magnitude that is told from 0, relative to 1 or to the range if that is smaller
STEP = 1.5  # standard errors between neighbours: the narrowest possible peak still shows 3/4 of its height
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


@functools.lru_cache(4)
def lines(space: Space) -> Array:
    """free coordinate × place: where lengths are measured. Neighbours differ by a factor of 2 at most, since
    a standard error is often proportional to the magnitude. A line with fewer places repeats its last."""
    found = []
    for low, high in zip(space.lower[space.free], space.upper[space.free], strict=True):
        shares = np.concatenate([_ARCSINE[1:-1], _NEAR_END, 1 - _NEAR_END])
        parts = [np.array([low, high]), low + shares * (high - low)]
        for sign, near, far in ((1, low, high), (-1, -high, -low)):
            top = min(
                far, 4 * _ARCSINE[1] * (high - low) + 4 * math.sqrt(_ARCSINE[1] * max(-near, 0) * abs(far))
            )
            if (bottom := near if near > 0 else _SMALLEST * min(far, 1)) < top and far > 0:
                parts.append(sign * np.geomspace(bottom, top, 1 + math.ceil(math.log2(top / bottom))))
        found.append(np.unique(np.clip(np.concatenate(parts), low, high)))
    longest = max(map(len, found), default=1)
    return np.array([np.pad(line, (0, longest - len(line)), "edge") for line in found]).reshape(-1, longest)


def standard_errors(space: Space, anchors: Array) -> Array:
    """free coordinate × segment of a line across the box: its length in standard errors, at the worst anchor."""
    variables = space.problem.variables
    places = lines(space)
    lengths = np.zeros(np.diff(places).shape)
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
            line = np.tile(anchor, (places.shape[1], 1))
            line[:, column] = places[index]
            frame = Frame(line, bound, one_row)
            squared = np.zeros(len(line) - 1)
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
        value = widen(numeric(value), (len(frame.points), 1, *(1,) * bool(node.rows), *node.shape, *extra))
        return value.reshape(-1, len(frame.points), node.size * math.prod(extra))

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
            return np.zeros(len(frame.points) - 1)
        mean, variance = along(distribution.mean()), along(distribution.var())
    change = np.diff(mean, axis=1) ** 2 + 2 * np.diff(np.sqrt(variance), axis=1) ** 2
    return np.nan_to_num(2 * change / (variance[:, 1:] + variance[:, :-1]), posinf=0).sum(2).mean(0)


def reach(space: Space, index: int, lengths: Array, step: float, cells: int, even: bool = True) -> Array:
    """How many steps lie before each place of a line, if a step is at most `step` standard errors.

    Where that is too long, there are still `cells` steps spread `even`ly over the range, and up to as many over its
    orders of magnitude: in a range far wider than the sample can resolve, things happen near 0.
    """
    line = lines(space)[index]
    nearest = max(line[0], -line[-1])
    magnitudes = np.diff(np.arcsinh(line / (nearest if nearest > 0 else min(space.width[index], 1) / 100)))
    shares = np.diff(line) / space.width[index]
    needs = [
        lengths / step,
        even * cells * shares,
        np.minimum(lengths / STEP, cells * magnitudes / magnitudes.sum()),
    ]
    return np.append(0, np.cumsum(np.max(needs, 0)))


def axis(space: Space, index: int, lengths: Array, step: float, at_least: int) -> Array:
    """Points along one free coordinate, `step` standard errors apart and no fewer than `at_least`."""
    steps, line = reach(space, index, lengths, step, at_least - 1), lines(space)[index]
    marks = np.linspace(0, steps[-1], count(space, index, lengths, step, at_least))
    return np.append(np.interp(marks[:-1], steps, line), line[-1])


def count(space: Space, index: int, lengths: Array, step: float, at_least: int) -> int:
    return math.ceil(min(1e15, reach(space, index, lengths, step, at_least - 1)[-1]) - 1e-9) + 1
