"""The minimum of a convex function of one number, for every state in a box at once."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from sdtframe.numerics.enclosure.number import Enclosure
from sdtframe.numerics.enclosure.shapes import stack
from sdtframe.numerics.enclosure.taylor import Taylor, apportioned

_NEWTON_STEPS = 6
_WIDTHS = np.array([1.0, 1e-1, 1e-2, 1e-3, 1e-4, 1e-5])  # of brackets, as shares of the scale


def _exact(value: Enclosure, fallback: Enclosure) -> Enclosure:
    """Its polynomial, taken as a function in its own right."""
    own = np.where(np.isfinite(value.model.reach), value, fallback).model  # type: ignore[attr-defined]
    model = Taylor(own.order, own.monomials, own.terms, np.zeros(own.error.shape))
    return value.variables.tightest(model, -np.inf, np.inf, lambda: own.spread)


def convex_minimum(function: Callable[[Any], Any], start: Enclosure) -> Enclosure:
    """Newton's method follows the lowest point as a polynomial in the state. If the function is no lower a step to
    either side, its minimum lies between, and below the middle by no more than the higher side is above it."""
    variables, point = start.variables, _exact(start, start)
    scale = np.where(np.abs(point.model.terms[0]) > 0, np.abs(point.model.terms[0]), 1.0) + point.model.reach
    for _ in range(_NEWTON_STEPS):
        step = 1e-3 * scale
        values = variables.enclose(function(stack([point - step, point, point + step])))
        left, middle, right = values[0], values[1], values[2]
        move = _exact((right - left) * (step / 2) / (right - 2 * middle + left), 0 * point)
        point = _exact(point - move, point)
        scale = np.maximum(scale, np.abs(point.model.terms[0]))
        if (move.magnitude < 1e-7 * scale).all():
            break
    steps = np.multiply.outer(_WIDTHS, scale)
    middle, sides = variables.enclose(function(point)), function(stack([point - steps, point + steps]))
    rises = variables.enclose(sides - middle)
    depth = np.where((rises.low >= 0).all(0), rises.high.max(0), np.inf).min(0)
    blame = middle.model.spread + point.spanning(middle.shape).model.spread
    return middle + variables.between(-depth, 0.0, apportioned(np.ones(depth.shape), blame))
