"""How much rounding each operation forgives.

Ties among counts and states are real, and must survive a long calculation. A continuous draw ties with nothing,
and there a generous tolerance only moves thresholds: by 1e-4 standard errors, if those are 1e-8 of the mean.
An unknown far from 0 is alike: its worst state lies on a threshold, so what is forgiven must be small beside its range.
Against a constant, no long calculation lies behind it, and only the last places of its ends are forgiven.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from sdtframe.graph import logic
from sdtframe.graph.node import Draw, Node
from sdtframe.numerics.rounding import LAST_PLACES, TOLERANCE
from sdtframe.plugin.operation import rules_of

_OF_RANGE = 1e-10  # the most that is forgiven, as a share of how far the unknowns move an operand
_COUNTING = (*logic.CONDITIONS, "count")


def tolerance_in(node: Node) -> float | None:
    """None within a written loss, which takes that of the answer that it is given."""
    known = vars(node)
    if "tolerance" not in known:
        known["tolerance"] = None if "placeholder" in node.roles else tolerance_for(*node.args)
    return known["tolerance"]


def tolerance_for(*operands: Node) -> float:
    if any(map(is_diffuse, operands)):
        return LAST_PLACES
    least, given = TOLERANCE, [np.abs(1.0 * own.detail.value) for own in operands if _is_number(own)]
    threshold = max((own.min(initial=np.inf) for own in given), default=0)
    for ends in filter(None, map(_ends, operands)):
        width, size = ends[1] - ends[0], np.maximum(*np.abs(ends))
        least = (_OF_RANGE * width[width > 0] / size[width > 0]).min(initial=least)
        if len(given) == len(operands) - 1 and threshold > LAST_PLACES * size.max(initial=0):
            least = min(least, LAST_PLACES * size.max(initial=0) / threshold)
    return max(float(least), LAST_PLACES)


def _is_number(node: Node) -> bool:
    return node.is_constant and node.kind == "number"


def _ends(node: Node) -> tuple[Any, Any] | None:
    """The lowest and highest value of sums and products of constants and unknowns; None for anything else."""
    known = vars(node)
    if "ends" not in known:
        ends = _ends_of_parts(node) if node.coordinates and node.kind == "number" else None
        known["ends"] = ends and tuple(np.broadcast_to(end, node.shape).ravel() for end in ends)
    return known["ends"]


def _ends_of_parts(node: Node) -> tuple[Any, Any] | None:
    if node.variable:
        return tuple(np.transpose(node.variable.ends).reshape(2, *node.shape)) if node.variable.ends else None
    operation = _operation(node)
    if operation not in ("add_terms", "multiply_factors"):
        return None
    low = high = np.float64(operation == "multiply_factors")
    for arg, sign in zip(node.args, node.detail[1], strict=True):
        if arg.is_constant:
            own = (1.0 * arg.detail.value,) * 2
        elif (ends := _ends(arg)) is not None and (sign > 0 or operation == "add_terms"):
            own = tuple(end.reshape(arg.shape) for end in ends)
        else:
            return None
        with np.errstate(all="ignore"):
            if operation == "add_terms":
                low, high = (low + own[0], high + own[1]) if sign > 0 else (low - own[1], high - own[0])
            else:
                corners = np.array([a * b**sign for a in (low, high) for b in own])
                low, high = corners.min(0), corners.max(0)
    return (low, high) if np.isfinite([low, high]).all() else None


def _operation(node: Node) -> str:
    return getattr(node.detail[0], "__name__", "") if isinstance(node.detail, tuple) and node.detail else ""


def is_diffuse(node: Node) -> bool:
    """Its value moves with a continuous draw, through nothing that rounds, caps or compares."""
    known = vars(node)
    if "diffuse" not in known:
        known["diffuse"] = bool(node.draws) and _moves(node)
    return bool(known["diffuse"])


def _moves(node: Node) -> bool:
    if isinstance(node.detail, Draw):
        return _is_continuous(node.args[0])
    if chain := node.args and isinstance(node.args[0].detail, Draw) and _chain_ending_in(node):
        values = [way.values[k] for way in chain.exits for k in node.detail[:1] if k < len(way.values)]
        moved = [value for value in values if value not in chain.carried]
        plain = all(_is_continuous(draw.args[0]) for value in moved for draw in value.draws)
        return bool(moved) and plain and all(map(is_diffuse, moved))
    operation = node.detail[0] if isinstance(node.detail, tuple) and node.detail else None
    offer = getattr(node.detail, "offer", None)
    if node.kind not in ("number", "column") or any(operation == own for own in _COUNTING):
        return False
    if offer is not None and not (rules_of(offer.function).continuous or getattr(offer, "affine", False)):
        return False
    # A cap or a branch gives one value a probability of its own, unless all its alternatives move too.
    picks = offer is not None or _operation(node) in ("lowest", "highest", "select")
    return (all if picks else any)(map(is_diffuse, node.args[operation is logic.select :]))


def _chain_ending_in(node: Node) -> Any:
    """If `node` is a carried value as the stages leave it."""
    return getattr(node.args[0].args[0].detail, "chain", None)


def _is_continuous(law: Node) -> bool:
    if parts := [arg for arg in law.args if arg.kind == "distribution"]:
        return any(map(_is_continuous, parts))
    kind = getattr(law.detail, "kind", None)
    return kind is not None and kind.integrable() and not kind.offers("support")
