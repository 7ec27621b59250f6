"""Adds points to a curve until straight lines between them are true to it, and so closes in on each jump."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from sdtframe.graph.arithmetic import is_comparison
from sdtframe.graph.node import Node, walk
from sdtframe.model.tasks import Integrand
from sdtframe.numerics.arrays import Array

_VISIBLE = 3e-4  # of the height of a curve: less than the width of its line
_LEVELS = 10  # each cuts a stretch in three


def switches(integrand: Integrand) -> list[Node]:
    """The comparisons of the state with the sample, at whose ties an expectation over counts jumps.

    An interval's coverage falls at one end of an interval and rises at the start of another, and may do both
    between two points of a grid. The chance of each comparison alone jumps one way, which shows.
    """
    nodes = filter(is_comparison, walk([integrand.answer]))
    return [
        node
        for node in nodes
        if {"state", "visible"} == node.roles and not node.core and node.present is None
    ]


def refined(curves: Callable[[Array], Array], places: Array, most: float) -> tuple[Array, Array]:
    """Places and the values there, of `curves`, which gives place × curve. At most `most` places are added."""
    values = curves(places)
    finite = np.where(np.isfinite(values), values, np.nan)
    height = np.fmax.reduce(finite) - np.fmin.reduce(finite)
    # Rounding alone is no jump, even on a flat curve.
    tolerance = _VISIBLE * height + 1e-9 * np.fmax.reduce(np.abs(finite))
    every = [(places, values)]
    ends, levels = np.stack([places[:-1], places[1:]], 1), np.stack([values[:-1], values[1:]], 1)
    thirds = np.array([1 / 3, 2 / 3])
    for _ in range(_LEVELS):
        if not len(ends) or (most := most - 2 * len(ends)) < 0:
            break
        inner = ends[:, :1] + thirds * (ends[:, 1:] - ends[:, :1])
        found = curves(inner.ravel())
        every.append((inner.ravel(), found))
        found = found.reshape(len(ends), 2, -1)
        straight = levels[:, :1] + thirds[:, None] * (levels[:, 1:] - levels[:, :1])
        bent = (np.abs(found - straight) > tolerance).any((1, 2))
        ends, levels = (
            _thirds(outer[bent], within[bent]) for outer, within in ((ends, inner), (levels, found))
        )
    places, values = (np.concatenate(side) for side in zip(*every, strict=True))
    order = np.argsort(places, kind="stable")
    return places[order], values[order]


def _thirds(outer: Array, inner: Array) -> Array:
    """From the ends of each stretch and its two inner points, the ends of its three parts."""
    four = np.concatenate([outer[:, :1], inner, outer[:, 1:]], 1)
    return np.concatenate([four[:, k : k + 2] for k in range(3)])
