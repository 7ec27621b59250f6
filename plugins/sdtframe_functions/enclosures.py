"""What each function can be when its arguments are ranges."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

import sdtframe

from . import scalars, vectors

# These are written in operations that enclosures have.
for _function, _ in scalars.FUNCTIONS.values():
    if _function is not scalars.comb:
        sdtframe.declare(_function, enclosure=_function)
for _function in (vectors.length, vectors.prod, vectors.diff, vectors.reverse, vectors.concat, vectors.outer):
    sdtframe.declare(_function, enclosure=_function)
for _function in (vectors.diag, vectors.transpose):
    sdtframe.declare(_function, enclosure=_function)

sdtframe.declare(scalars.clip, broken_line=True)
sdtframe.declare(vectors.repeat, enclosure=lambda x, count: x[..., None] * np.ones(count))
sdtframe.declare(vectors.sort, enclosure=lambda v: np.sort(v, -1))
sdtframe.declare(vectors.dot, enclosure=lambda a, b: (a * b).sum(-1))
sdtframe.declare(vectors.cumsum, enclosure=lambda v: np.cumsum(v, -1))
sdtframe.declare(vectors.trace, enclosure=lambda m: (m * np.eye(*m.shape[-2:])).sum((-2, -1)))


@sdtframe.encloses(vectors.norm)
def _norm(v: Any, order: Any = 2) -> Any:
    if order == np.inf:
        return np.abs(v).max(-1)
    if not order > 0:
        raise sdtframe.NoEnclosure("a norm of this order has no rule for ranges of states")
    return (v * v if order == 2 else np.abs(v) ** order).sum(-1) ** (1 / order)


@sdtframe.encloses(vectors.softmax)
def _softmax(v: Any) -> Any:
    """1 / Σ exp(v_j − v_i), in which no element cancels against itself."""
    gaps = (v[..., None, :] - v[..., None]) * (1 - np.eye(v.shape[-1]))
    return 1 / np.exp(gaps).sum(-1)


@sdtframe.encloses(vectors.argmax)
def _argmax(v: Any) -> Any:
    """It counts the elements before the first that no other exceeds."""
    count, sought = 0.0, np.True_
    for k in range(v.shape[-1] - 1):
        sought = sought & functools.reduce(
            np.logical_or, (sdtframe.exceeds(v[..., j], v[..., k]) for j in range(k + 1, v.shape[-1]))
        )
        count = count + 1.0 * sought
    return count


sdtframe.declare(vectors.argmin, enclosure=lambda v: _argmax(-v))


for _function in (vectors.sort, vectors.reverse):
    sdtframe.declare(_function, growth=lambda length, v: v)
sdtframe.declare(vectors.transpose, growth=lambda length, m: m)
sdtframe.declare(vectors.trace, growth=lambda length, m: m * np.array([-length, length]))
sdtframe.declare(vectors.repeat, growth=lambda length, x, count: x)
for _function in (vectors.cumsum, vectors.diff, vectors.diag):
    sdtframe.declare(_function, growth=lambda length, v: v * np.array([-length, length]))
for _function in (vectors.argmax, vectors.argmin, vectors.softmax, vectors.length):
    sdtframe.declare(_function, growth=lambda length, v: np.array([0, length]))
for _function in (vectors.dot, vectors.outer):
    sdtframe.declare(_function, growth=lambda length, a, b: a * (b * np.array([1, length])))
sdtframe.declare(vectors.prod, growth=lambda length, v: (1 + abs(v)) ** length * np.array([-1, 1]))
sdtframe.declare(
    vectors.norm, growth=lambda length, v, order=2: abs(v) * np.array([1, length ** (1 / order)])
)
sdtframe.declare(vectors.concat, growth=lambda length, *parts: sum(map(abs, parts)) * np.array([-1, 1]))
sdtframe.declare(scalars.floor, growth=lambda length, x: np.floor(x))
sdtframe.declare(scalars.ceil, growth=lambda length, x: np.ceil(x))
sdtframe.declare(scalars.rounded, growth=lambda length, x, digits=0: x * np.array([0, 2]))
sdtframe.declare(scalars.mod, growth=lambda length, x, divisor: divisor * np.array([0, 1]))

for _function in (vectors.argmax, vectors.argmin):
    sdtframe.declare(_function, picks=True)

_STEPPED = {"floor", "ceil", "round", "mod", "sign", "argmax", "argmin"}
for _name, (_function, _) in (scalars.FUNCTIONS | vectors.FUNCTIONS).items():
    sdtframe.declare(_function, continuous=_name not in _STEPPED)
