"""What the operations of an expression establish about its shape in some unknown: its degree, and convexity.

Convexity follows the rules of disciplined convex programming (Grant, Boyd and Ye, 2006): sums, positive
multiples and maxima of convex functions are convex, and so is an increasing convex function of one.
So is the logarithm of a sum of exponentials of such.
An expression that is made of quadratic pieces is decided outright, piece by piece and at each joint.
What no rule covers is not known to be convex, whether or not it is.
"""

from __future__ import annotations

import dataclasses
import itertools
import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

import numpy as np

from sdtframe.graph import arithmetic, logic, reductions, vectors
from sdtframe.graph.calls import Call
from sdtframe.graph.frame import Frame
from sdtframe.graph.node import Node, walk
from sdtframe.numerics.arrays import Array, numeric
from sdtframe.plugin.offers import Function
from sdtframe.plugin.operation import rules_of

_CORNERED = (arithmetic.absolute, arithmetic.lowest, arithmetic.highest)
_MOST_JOINTS = 40
# Beside a joint, in shares of its size: the farthest outruns rounding, and the nearest the curvature of a piece.
_BESIDE = (1e-2, 1e-5, 1e-8)
_ROUNDING = 1e-14  # of a value, and of its argument


def _moving(root: Node, unknowns: Collection[Node]) -> list[Node]:
    """The nodes whose value changes with `unknowns`, parts before the whole."""
    moving: dict[Node, None] = {}
    for node in walk([root], through_variables=True):
        if node in unknowns or any(part in moving for part in node.parts):
            moving[node] = None
    return list(moving)


def degree(root: Node, unknowns: Collection[Node]) -> float:
    """Of `root` as a polynomial in `unknowns` jointly, at most; infinite if it is not known to be one."""
    found: dict[Node, float] = {}
    for node in _moving(root, unknowns):
        own = [found.get(arg, 0) for arg in node.args]
        found[node] = 1 if node in unknowns else math.inf if node.present in found else _degree(node, own)
    return found.get(root, 0)


def _degree(node: Node, own: Sequence[float]) -> float:
    function = arithmetic.function_of(node)
    if node.variable or function in (arithmetic.add_terms, np.subtract) or vectors.is_list(node):
        return max(own)
    if function is arithmetic.multiply_factors:
        return sum(
            d if power > 0 or not d else math.inf for d, power in zip(own, node.detail[1], strict=True)
        )
    if arithmetic.is_matrix_product(node):
        return sum(own)
    if function is arithmetic.power and isinstance(exponent := _number(node.args[1]), int) and exponent > 0:
        return own[0] * exponent
    if function is logic.select and not own[0]:
        return max(own)
    linear = (
        node.kind == "column" or vectors.is_selection(node) or reductions.method_of(node) in ("sum", "mean")
    )
    return own[0] if linear and not any(own[1:]) else math.inf


def _number(node: Node) -> float | None:
    return node.value if node.is_constant and not node.shape else None


def is_elementwise(root: Node, unknown: Node) -> bool:
    """Each element of `root` reads only the same element of `unknown`."""
    between = [node for node in _moving(root, [unknown]) if node != unknown]
    return root.full_shape == unknown.full_shape and all(
        node.variable or arithmetic.function_of(node) or _is_of_one_number(node) for node in between
    )


def _is_of_one_number(node: Node) -> bool:
    """A call of a function that works on each element by itself."""
    offer = node.detail.offer if isinstance(node.detail, Call) else None
    return isinstance(offer, Function) and offer.ranks == {} and len(node.args) == 1


@dataclass(frozen=True)
class Curvature:
    """What is known to hold, wherever the expression is defined. An affine one is both convex and concave."""

    convex: bool = False
    concave: bool = False
    positive: bool = False  # or 0
    negative: bool = False
    log_convex: bool = False  # which sums keep
    log_concave: bool = False

    def __neg__(self) -> Curvature:
        return Curvature(self.concave, self.convex, self.negative, self.positive)


def _shared(parts: Sequence[Curvature]) -> Curvature:
    return Curvature(*(all(getattr(part, name) for part in parts) for name in vars(parts[0])))


def curvature(frame: Frame, root: Node, unknown: Node) -> Curvature:
    """Of each element of `root` in `unknown`, at all the values that `frame` gives everything else."""
    found: dict[Node, Curvature] = {}

    def of(node: Node) -> Curvature:
        if node in found:
            return found[node]
        if node.kind != "number":
            return Curvature()
        value = numeric(frame[node])
        positive = not (value < 0).any()
        return Curvature(True, True, positive, not (value > 0).any(), positive, positive)

    for node in _moving(root, [unknown]):
        if degree(node, [unknown]) == 1:
            found[node] = Curvature(True, True)
            continue
        own = _composed(frame, node, [of(arg) for arg in node.args], [arg in found for arg in node.args])
        found[node] = (
            own if own.convex or own.concave or own.log_concave else _of_pieces(frame, node, unknown) or own
        )
    return of(root)


def _composed(frame: Frame, node: Node, own: list[Curvature], moves: list[bool]) -> Curvature:
    function = arithmetic.function_of(node)
    if node.variable:
        return own[0]
    if function in (arithmetic.add_terms, np.subtract):
        signs = node.detail[1] if function is arithmetic.add_terms else (1, -1)
        total = _shared([part if sign > 0 else -part for part, sign in zip(own, signs, strict=True)])
        return dataclasses.replace(total, log_concave=False)
    if function is arithmetic.multiply_factors and sum(moves) == 1:
        moving = moves.index(True)
        result = own[moving] if node.detail[1][moving] > 0 else _power(own[moving], np.asarray(-1.0))
        for factor in own[:moving] + own[moving + 1 :]:
            result = result if factor.positive else -result if factor.negative else Curvature()
        return result
    if function is arithmetic.absolute:
        return Curvature(_grows(own[0]), positive=True)
    if function is arithmetic.highest:
        return Curvature(_shared(own).convex, False, any(p.positive for p in own), _shared(own).negative)
    if function is arithmetic.lowest:
        return Curvature(False, _shared(own).concave, _shared(own).positive, any(p.negative for p in own))
    if function is logic.select and not moves[0]:
        return _shared(own[1:])
    if function is arithmetic.power and not moves[1]:
        return _power(own[0], numeric(frame[node.args[1]]))
    if _is_of_one_number(node):
        rules = rules_of(node.detail.offer.function)
        inner, affine = own[0] if rules.increasing else Curvature(), own[0].convex and own[0].concave
        rising, falling = affine or inner.convex, affine or inner.concave
        log_convex, log_concave = rules.log_convex and rising, rules.log_concave and falling
        convex = rules.convex and rising or log_convex or rules.log_after is not None and own[0].log_convex
        concave = rules.concave and falling or rules.log_after == 0 and own[0].log_concave
        return Curvature(convex, concave, log_convex or log_concave, False, log_convex, log_concave)
    return Curvature()


def _grows(inner: Curvature) -> bool:
    """The absolute value of `inner` is convex."""
    return inner.convex and (inner.concave or inner.positive) or inner.concave and inner.negative


def _power(base: Curvature, exponent: Array) -> Curvature:
    if ((exponent > 0) & (exponent % 2 == 0)).all() or base.positive and (exponent >= 1).all():
        return Curvature(_grows(base), positive=True)
    fractional = bool((exponent % 1 != 0).all())  # so the base is positive wherever the power is defined
    if fractional and (exponent > 1).all():
        return Curvature(base.convex and base.concave, positive=True)
    if (fractional or base.positive) and (exponent < 1).all():
        signs = bool((exponent < 0).all()), bool((exponent > 0).all())
        return Curvature(base.concave and signs[0], base.concave and signs[1], positive=True)
    return Curvature()


def _of_pieces(frame: Frame, root: Node, unknown: Node) -> Curvature | None:
    """None unless `root` is quadratic between joints that can be listed."""
    found: dict[Node, tuple[float, list[Array]]] = {unknown: (1, [])}
    if root.shape != unknown.shape:
        return None

    def values(node: Node, x: Array) -> Array:
        return numeric(frame.child({unknown: x}).lifted(node, unknown.rows, len(unknown.shape))) + 0 * x

    zero = values(root, np.zeros((1,) * unknown.core))
    zero = np.zeros(zero.shape).reshape((1,) * (2 + unknown.core - zero.ndim) + zero.shape)
    for node in _moving(root, [unknown])[1:]:
        function = arithmetic.function_of(node)
        own = [found.get(arg, (0, []))[0] for arg in node.args]
        joints = list({id(j): j for arg in node.args for j in found.get(arg, (0, []))[1]}.values())
        if function in (*_CORNERED, *logic.COMPARISONS.values()) and max(own) <= 1:
            sides = [*node.args, arithmetic.constant(0, node.span)] if len(node.args) == 1 else node.args
            for a, b in itertools.combinations(sides, 2):
                joints += _zeros(lambda x, a=a, b=b: values(a, x) - values(b, x), joints, zero)  # type: ignore[misc]
            power = max(own) if function in _CORNERED else 0
        elif function in logic.CONNECTIVES and not any(own):
            power = 0
        else:
            power = _degree(node, own) if function else math.inf
        if power > 2 or len(joints) > _MOST_JOINTS or node.present is not None:
            return None
        found[node] = power, joints
    joints = found[root][1] or [zero]
    starts, widths = _pieces(joints, zero)
    centres, steps = [starts + widths / 2], [widths / 4]
    at = np.array(joints)
    size = np.abs(at)
    # A joint near 0 may be a difference of larger numbers, whose rounding hides it from the shortest steps.
    sizes = np.where(size > 0, size, 1), np.maximum(size, 1)
    for share, own_size, side in itertools.product(_BESIDE, sizes, (-1, 0, 1)):
        steps.append(share * own_size)
        centres.append(at + side * steps[-1])
    x, step = np.concatenate(centres), np.concatenate(steps)
    below, middle, above = (values(root, x + side * step) for side in (-1, 0, 1))
    bend = below - 2 * middle + above
    slope = (np.abs(above - middle) + np.abs(middle - below)) / np.where(step > 0, step, 1)
    noise = _ROUNDING * (np.abs(below) + np.abs(above) + slope * np.abs(x))
    return Curvature(bool((bend >= -noise).all()), bool((bend <= noise).all()))


def _pieces(joints: Sequence[Array], zero: Array) -> tuple[Array, Array]:
    """The start and width of a stretch in each piece, along a leading axis."""
    at = np.sort([*joints] or [zero], axis=0)
    reach = np.maximum(1, np.abs(at).max(0, keepdims=True))
    ends = np.concatenate([at[:1] - reach, at, at[-1:] + reach])
    return ends[:-1], np.diff(ends, axis=0)


def _zeros(function: Callable[[Array], Array], joints: Sequence[Array], zero: Array) -> list[Array]:
    """For a function that is affine between `joints`: where each of its lines crosses 0."""
    starts, widths = _pieces(joints, zero)
    x = starts + widths / 4
    first, second = function(x), function(x + widths / 2)
    crossing = x - first * (widths / 2) / (second - first)
    # A second step from close by removes the rounding of the first, which is relative to the stretch.
    again = crossing - function(crossing) * (widths / 2) / (second - first)
    crossing = np.where(np.abs(again - crossing) < 1e-12 * widths, again, crossing)
    level = np.abs(second - first) <= _ROUNDING * (np.abs(first) + np.abs(second))  # but for rounding
    return list(np.where(np.isfinite(crossing) & ~level, crossing, x)[: None if joints else 1])
