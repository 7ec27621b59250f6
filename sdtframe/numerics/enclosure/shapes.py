"""NumPy's rearrangements and reductions, for enclosures."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from sdtframe.numerics.enclosure.number import RULES, Enclosure, rule, variables_of, within
from sdtframe.numerics.enclosure.taylor import Taylor, union

RULES.update(
    shape=lambda a: a.shape,
    ndim=lambda a: a.ndim,
    size=lambda a: a.size,
    reshape=Enclosure.reshape,
    sum=Enclosure.sum,
    broadcast_to=lambda a, shape: a.spanning(tuple(np.atleast_1d(shape).tolist()) if shape != () else ()),
    take=lambda a, indices, axis: a.rearranged(lambda own: own.take(indices, axis % a.ndim + 1)),
    moveaxis=lambda a, old, new: a.rearranged(
        lambda own: np.moveaxis(own, old % a.ndim + 1, new % a.ndim + 1)
    ),
    cumsum=lambda a, axis: a.summed(lambda own: own.cumsum(axis % a.ndim + 1)),
)


@rule("broadcast_arrays")
def _broadcast(*values: Any) -> tuple[Any, ...]:
    shape = np.broadcast_shapes(*map(np.shape, values))
    return tuple(np.broadcast_to(value, shape) for value in values)


@rule("concatenate")
def _concatenate(values: Sequence[Any], axis: int = 0) -> Enclosure:
    variables = variables_of(*values)
    parts = list(map(variables.enclose, values))
    axis %= parts[0].ndim
    monomials, places = union(*(part.model.monomials for part in parts))
    terms = [part.model.on(monomials, own) for part, own in zip(parts, places, strict=True)]
    error = np.concatenate([part.model.error for part in parts], axis + 1)
    model = Taylor(variables.order, monomials, np.concatenate(terms, axis + 1), error)
    low, high = (np.concatenate([getattr(part, end) for part in parts], axis) for end in ("low", "high"))
    return Enclosure(variables, model, low, high)


@rule("stack")
def stack(values: Sequence[Any], axis: int = 0) -> Any:
    """np.stack of whatever broadcasts."""
    values = _broadcast(*values)
    axis %= values[0].ndim + 1
    return np.concatenate([value[(slice(None),) * axis + (None,)] for value in values], axis)


@rule("fold")
def _fold(operation: Callable[..., Any], a: Enclosure, axis: Any, keepdims: bool) -> Enclosure:
    """Reduces by halves, so that a long axis takes few steps."""
    axes = sorted(
        (int(k) % a.ndim for k in (range(a.ndim) if axis is None else np.atleast_1d(axis))), reverse=True
    )
    for k in axes:
        front = (slice(None),) * k
        while (length := a.shape[k]) > 1:
            half = length // 2
            folded = operation(a[(*front, slice(half))], a[(*front, slice(half, 2 * half))])
            a = _concatenate([folded, a[(*front, slice(-1, None))]], k) if length % 2 else folded
        a = a if keepdims else a[(*front, 0)]
    return a


@rule("sort")
def _sort(a: Enclosure, axis: int = -1) -> Any:
    """By exchanging neighbours in turn, as often as there are elements."""
    values = [a.swapaxes(axis, 0)[k] for k in range(a.shape[axis])]
    for turn in range(len(values)):
        for k in range(turn % 2, len(values) - 1, 2):
            pair: Any = values[k : k + 2]
            higher = np.maximum(*pair)
            low, high = (np.minimum(*(getattr(own, end) for own in pair)) for end in ("low", "high"))
            values[k : k + 2] = within(pair[0] + pair[1] - higher, low, high), higher
    return stack(values).swapaxes(axis, 0)


@rule("matmul")
def _matmul(a: Any, b: Any) -> Enclosure:
    if np.ndim(b) == 1:
        return (a * b).sum(-1)
    if np.ndim(a) == 1:
        return (a[:, None] * b).sum(-2)
    return (a[..., None] * b[..., None, :, :]).sum(-2)
