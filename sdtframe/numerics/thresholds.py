"""Finds where an integrand may jump, from the margins by which its comparisons hold.

They place a jump more closely than the integrand can. They also give away a condition that holds
only between two nodes, as `abs(x) < 0.001` does, where the integrand looks smooth.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

import numpy as np

from sdtframe.numerics.arrays import Array

_margins = ContextVar[list[Array] | None]("margins", default=None)
_CLOSEST = 1e-6  # of a step: a closer bracket could be missed by rounding
_STRAIGHT = 1e-3  # relative change of slope from one step to the next
_MOST_STAIRS = 4  # in a panel, for its nodes to tell them apart
_NOISE = 1e-6  # relative change of a margin from one node to the next


def compared(margin: Callable[[], Array]) -> None:
    """Tells the integral under way, if there is one, that its integrand may jump where `margin()` is 0."""
    if (margins := _margins.get()) is not None:
        with np.errstate(invalid="ignore"):
            margins.append(margin())


def rounded(value: Array) -> None:
    """Likewise, wherever `value` is a whole number."""
    compared(lambda: value.view(_Stairs))


def is_watching() -> bool:
    """Whether an integral is under way."""
    return _margins.get() is not None


@contextmanager
def watching() -> Iterator[list[Array]]:
    margins: list[Array] = []
    token = _margins.set(margins)
    try:
        yield margins
    finally:
        _margins.reset(token)


@dataclass
class Brackets:
    """Stretches that hold a threshold, in shares of a panel. `cell` counts panel × integrand."""

    cell: Array
    low: Array
    high: Array
    unseen: Array  # the width of its step if that may hold two thresholds, with no node between them


class _Clearance(np.ndarray):
    """How close a margin came to zero in a whole inner integral. It is only as smooth as that one's nodes."""


class _Stairs(np.ndarray):
    """A number that is about to be rounded."""


class Thresholds:
    """Those of one integral, whose integrands have the shape `batch`."""

    def __init__(self, nodes: Array, batch: tuple[int, ...]) -> None:
        self.nodes, self.batch, self.outer = nodes, batch, _margins.get()
        self.ranges: dict[int, tuple[Array, Array]] = {}  # of each margin so far, if an outer integral asks

    def brackets(self, margins: Sequence[Array], panels: int) -> Brackets | None:
        """One for each step between nodes in which some margin reaches zero, or may."""
        columns = []
        for index, margin in enumerate(margins):
            if (pair := _by_cell(np.asarray(margin), len(self.nodes), panels, self.batch)) is None:
                continue
            if isinstance(margin, _Stairs):
                with np.errstate(invalid="ignore"):
                    few = np.ptp(pair[0], axis=0) <= _MOST_STAIRS
                    pair = np.where(few, np.sin(np.pi * pair[0]), 1), pair[1]
            columns.append((*pair, np.full(len(pair[1]), not isinstance(margin, _Clearance))))
            if self.outer is not None:
                values = pair[0].reshape(len(self.nodes) * panels, math.prod(self.batch), -1)
                low, high = self.ranges.get(index, (np.inf, -np.inf))
                self.ranges[index] = np.fmin(low, values.min((0, 2))), np.fmax(high, values.max((0, 2)))
        if not columns:
            return None
        return _brackets(self.nodes, *(np.concatenate(parts, -1) for parts in zip(*columns, strict=True)))

    def report(self) -> None:
        """Lets the outer integral find a region that is small in both draws."""
        for low, high in self.ranges.values():
            if self.outer is not None and (clearance := np.maximum(np.maximum(low, -high), 0)).any():
                self.outer.append(clearance.reshape(self.batch).view(_Clearance))


def _brackets(nodes: Array, margin: Array, cell: Array, smooth: Array) -> Brackets | None:
    widths = np.diff(nodes)[:, None]
    with np.errstate(all="ignore"):
        slope = np.diff(margin, axis=0) / widths
        kinked = (np.abs(slope[[0, -1]] / slope[[1, -2]] - 1) > _STRAIGHT).any(0)
        kinked |= np.fmin.reduce(slope) * np.fmax.reduce(slope) < 0
        keep = np.flatnonzero(kinked | ((margin[0] > 0) != (margin[-1] > 0)))
        margin, slope, cell, smooth = margin[:, keep], slope[:, keep], cell[keep], smooth[keep]
        crosses = (margin[1:] > 0) != (margin[:-1] > 0)
        ahead = _approaches(margin, slope, widths, smooth)
        back = _approaches(margin[::-1], -slope[::-1], widths[::-1], smooth)[::-1]
        # Where another margin crosses, this one may jump, and then one side tells nothing of the other.
        places = cell * len(slope) + np.arange(len(slope))[:, None]
        broken = np.bincount(places.ravel(), (crosses & smooth).ravel())[places] > 0
        step, column = np.nonzero(np.where(crosses, smooth, np.where(broken, ahead | back, ahead & back)))
        if not len(step):
            return None
        crosses, own = crosses[step, column], slope[step, column]
        place = -margin[step, column] / (own * widths[step, 0])
        bend = slope[np.minimum(step + 1, len(slope) - 1), column] - slope[np.maximum(step - 1, 0), column]
        straight = slope[np.where(step, step - 1, 1), column]
        doubt = _CLOSEST + np.maximum(np.abs(bend), np.abs(own - straight)) / np.abs(own)
        place, doubt = np.where(crosses & (doubt < 1), [place, doubt], [[0.5], [1.0]])
    # Of the margins that share a step, the one that is placed most closely gives the bracket.
    key = places[step, column]
    order = np.lexsort([doubt, key])
    _, starts, count = np.unique(key[order], return_index=True, return_counts=True)
    best = order[starts]
    start, width = nodes[step[best]], widths[step[best], 0]
    low, high = start + width * np.clip([place[best] - doubt[best], place[best] + doubt[best]], 0, 1)
    return Brackets(cell[column[best]], low, high, width * ((count > 1) | ~crosses[best]))


def _by_cell(margin: Array, nodes: int, panels: int, batch: tuple[int, ...]) -> tuple[Array, Array] | None:
    """node × column, and each column's cell; None for a margin that does not vary with the score.

    One that does has the axes (node and panel, `batch`…), and then any of its own.
    """
    own = margin.shape[1 : 1 + len(batch)]
    if margin.ndim <= len(batch) or len(margin) != nodes * panels:
        return None
    if any(1 not in pair and pair[0] != pair[1] for pair in zip(own, batch, strict=True)):
        return None
    cell = np.arange(panels * math.prod(batch)).reshape(panels, *batch, 1)
    margin, cell = np.broadcast_arrays(margin.reshape(nodes, panels, *own, -1), cell)
    return margin.reshape(nodes, -1), cell[0].ravel()


def _approaches(margin: Array, slope: Array, widths: Array, smooth: Array) -> Array:
    """By step: the margin enters it fast enough to reach zero, or ever faster, as towards a cusp or a pole."""
    size, speed = np.abs(margin[1:-1]), -slope[:-1] * np.sign(margin[1:-1])
    quickens = smooth & (speed * widths[:-1] > _NOISE * size)
    quickens[1:] &= speed[1:] > 1.2 * np.abs(speed[:-1])
    result = np.ones(slope.shape, bool)  # of the first step, only the other side can tell
    result[1:] = quickens | (1.5 * speed * widths[1:] > size)
    return result
