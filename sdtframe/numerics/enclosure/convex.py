"""The minimum of a convex function of one number, for every state in a box at once."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from sdtframe.numerics.arrays import Array
from sdtframe.numerics.enclosure.number import Enclosure
from sdtframe.numerics.enclosure.shapes import stack
from sdtframe.numerics.enclosure.taylor import Taylor, apportioned

_NEWTON_STEPS = 6
_OFFSETS = np.outer(
    [-1, 1], np.geomspace(1e-12, 1e12, 49)
).ravel()  # from the start, where the dip is first sought
_ZOOMS, _ZOOM = 7, np.linspace(-1, 1, 33)
_WIDTHS = np.array([1.0, 1e-1, 1e-2, 1e-3, 1e-4, 1e-5, 1e-8])  # of brackets, as shares of the scale


def _exact(value: Enclosure, fallback: Enclosure) -> Enclosure:
    """Its polynomial, taken as a function in its own right."""
    own = np.where(np.isfinite(value.model.reach), value, fallback).model  # type: ignore[attr-defined]
    model = Taylor(own.order, own.monomials, own.terms, np.zeros(own.error.shape))
    return value.variables.tightest(model, -np.inf, np.inf, lambda: own.spread)


def _dip(function: Callable[[Any], Any], start: Enclosure) -> Array:
    """About where the function is lowest at the middle of each box."""

    def lowest(points: Array) -> Array:
        values = start.variables.enclose(function(points)).spanning(points.shape).model
        at = np.where(np.isfinite(values.reach), values.terms[0], np.inf).argmin(0)[None]
        return np.take_along_axis(points, at, 0)[0]

    middle = start.model.terms[0]
    point = lowest(np.add.outer(np.append(0, _OFFSETS), middle))
    reach = 2.2 * np.abs(point - middle)
    for _ in range(_ZOOMS):
        point, reach = lowest(point + np.multiply.outer(_ZOOM, reach)), reach / 16
    return point


def _bracketed(function: Callable[[Any], Any], point: Enclosure, scale: Array) -> Enclosure:
    """If the function is no lower a step to either side, its minimum lies between, and below the middle by no more
    than the higher side is above it."""
    variables, steps = point.variables, np.multiply.outer(_WIDTHS, scale)
    middle, sides = variables.enclose(function(point)), function(stack([point - steps, point + steps]))
    rises = variables.enclose(sides - middle)
    depth = np.where((rises.low >= 0).all(0), rises.high.max(0), np.inf).min(0)
    blame = middle.model.spread + point.spanning(middle.shape).model.spread
    return middle + variables.between(-depth, 0.0, apportioned(np.ones(depth.shape), blame))


def convex_minimum(function: Callable[[Any], Any], start: Enclosure) -> Enclosure:
    """Newton's method follows the lowest point as a polynomial in the state. One at a kink may stay where it is."""
    variables, dip = start.variables, _dip(function, start)
    point = fixed = variables.enclose(dip)
    scale = np.abs(dip) + np.abs(dip - start.model.terms[0]) + start.model.reach
    scale = np.where(scale > 0, scale, 1.0)
    for _ in range(_NEWTON_STEPS):
        step = 1e-3 * scale
        values = variables.enclose(function(stack([point - step, point, point + step])))
        left, middle, right = values[0], values[1], values[2]
        move = _exact((right - left) * (step / 2) / (right - 2 * middle + left), 0 * point)
        point = _exact(point - move, point)
        if (move.magnitude < 1e-7 * scale).all():
            break
    followed, stayed = (_bracketed(function, own, scale + point.model.reach) for own in (point, fixed))
    better: Any = np.where(followed.model.slack <= stayed.model.slack, followed, stayed)
    return better
