"""Functions of vectors and matrices. Those axes come last, and any before them are a batch."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

import sdtframe

_LONGEST = 1_000_000


def _length(count: Any, most: float = _LONGEST) -> int:
    value = sdtframe.whole(count)
    if value.ndim or not (1 <= value <= most and value == int(value)):
        raise sdtframe.SdtError(f"the length must be a fixed whole number from 1 to {most:,.0f}")
    return int(value)


def linspace(lo: Any, hi: Any, count: Any) -> Any:
    """`count` evenly spaced numbers from lo to hi."""
    shares = np.linspace(0, 1, _length(count))
    values = sdtframe.difference(np.multiply.outer(hi, shares), np.multiply.outer(lo, shares - 1))
    # Rounded, so that it holds 0.3 and not 0.30000000000000004.
    return np.array([float(f"{value:.15g}") for value in values]) if values.ndim == 1 else values


def repeat(x: Any, count: Any) -> Any:
    """A vector that holds x `count` times."""
    return np.multiply.outer(x, np.ones(_length(count)))


def identity(size: Any) -> Any:
    """The identity matrix."""
    return np.eye(_length(size, _LONGEST**0.5))


def length(v: Any) -> Any:
    """The number of elements."""
    return np.full(v.shape[:-1], v.shape[-1])


def norm(v: Any, order: Any = 2) -> Any:
    """The Euclidean length, or with `order` another p-norm."""
    return np.linalg.norm(v, order, axis=-1)


def dot(a: Any, b: Any) -> Any:
    """The sum of products."""
    terms = a * b
    return sdtframe.difference(np.maximum(terms, 0).sum(-1), np.maximum(-terms, 0).sum(-1))


def prod(v: Any) -> Any:
    """The product of the elements."""
    return v.prod(-1)


def cumsum(v: Any) -> Any:
    """Running totals."""
    return sdtframe.difference(np.maximum(v, 0).cumsum(-1), np.maximum(-v, 0).cumsum(-1))


def diff(v: Any) -> Any:
    """Each element less the one before."""
    return sdtframe.difference(v[..., 1:], v[..., :-1])


def sort(v: Any) -> Any:
    """In increasing order."""
    return np.where(np.isnan(v).any(-1, keepdims=True), np.nan, np.sort(v, -1))


def reverse(v: Any) -> Any:
    """In the opposite order."""
    return v[..., ::-1]


def argmax(v: Any) -> Any:
    """The position of the first largest element."""
    top = v.max(-1, keepdims=True)
    return np.where(np.isnan(top[..., 0]), np.nan, sdtframe.exceeds(top, v).argmin(-1))


def argmin(v: Any) -> Any:
    """The position of the first smallest element."""
    return argmax(-v)


def softmax(v: Any) -> Any:
    """exp of each element, scaled to sum to 1."""
    raised = np.exp(v - v.max(-1, keepdims=True))
    return raised / raised.sum(-1, keepdims=True)


def concat(*vectors: Any) -> Any:
    """The vectors, one after another. Write a single number as [x]."""
    if sum(v.shape[-1] for v in vectors) > _LONGEST:
        raise sdtframe.SdtError(f"a vector may hold {_LONGEST:,} numbers at most")
    batch = np.broadcast_shapes(*(v.shape[:-1] for v in vectors))
    return np.concatenate([np.broadcast_to(v, (*batch, v.shape[-1])) for v in vectors], -1)


def outer(a: Any, b: Any) -> Any:
    """The matrix of all products."""
    _length(a.shape[-1] * b.shape[-1])
    return a[..., :, None] * b[..., None, :]


def diag(v: Any) -> Any:
    """The matrix with v on its diagonal."""
    return v[..., None] * identity(v.shape[-1])


def transpose(m: Any) -> Any:
    """Rows for columns."""
    return m.swapaxes(-2, -1)


def trace(m: Any) -> Any:
    """The sum of the diagonal."""
    return np.trace(m, axis1=-2, axis2=-1)


def det(m: Any) -> Any:
    """The determinant."""
    return np.linalg.det(m)


def inverse(m: Any) -> Any:
    """The inverse; undefined for a singular matrix."""
    singular = ~(np.linalg.cond(np.nan_to_num(m), 1) < 1e14)[..., None, None]
    return np.where(singular, np.nan, np.linalg.inv(np.where(singular, np.eye(m.shape[-1]), m)))


def solve(m: Any, v: Any) -> Any:
    """The x with m @ x = v."""
    return (inverse(m) @ v[..., None])[..., 0]


FUNCTIONS: dict[str, tuple[Callable[..., Any], dict[str, int]]] = {
    **{f.__name__: (f, {}) for f in (linspace, repeat, identity)},
    **{
        f.__name__: (f, {"v": 1})
        for f in (norm, prod, cumsum, diff, sort, reverse, argmax, argmin, softmax, diag)
    },
    **{f.__name__: (f, {"a": 1, "b": 1}) for f in (dot, outer)},
    **{f.__name__: (f, {"m": 2}) for f in (transpose, trace, det, inverse)},
    "len": (length, {"v": 1}),
    "concat": (concat, {"vectors": 1}),
    "solve": (solve, {"m": 2, "v": 1}),
}
