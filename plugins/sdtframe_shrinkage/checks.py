"""Turn arguments into arrays, or say what is wrong with them."""

from __future__ import annotations

from collections.abc import Collection

import numpy as np
from numpy.typing import ArrayLike, NDArray

import sdtframe

Array = NDArray[np.float64]


def numbers(value: ArrayLike, name: str) -> Array:
    try:
        return np.asarray(value, dtype=float)
    except (TypeError, ValueError) as error:
        raise sdtframe.SdtError(f"{name} must hold numbers only: {error}") from None


def demand(holds: ArrayLike, values: Array, name: str, wanted: str) -> None:
    """Refuse `values` unless `holds` is true everywhere, naming the first position where it is not."""
    if np.all(holds):
        return
    position = tuple(np.argwhere(np.logical_not(holds))[0])
    place = f"{name}[{', '.join(map(str, position))}]" if position else name
    raise sdtframe.SdtError(f"{name} must be {wanted}, but {place} is {values[position]:g}")


def finite(value: ArrayLike, name: str) -> Array:
    values = numbers(value, name)
    demand(np.isfinite(values), values, name, "finite and not missing")
    return values


def positive(value: ArrayLike, name: str) -> Array:
    values = finite(value, name)
    demand(values > 0, values, name, "positive")
    return values


def non_negative(value: ArrayLike, name: str) -> Array:
    """Infinity is allowed: it is the penalty that shrinks all the way."""
    values = numbers(value, name)
    demand(values >= 0, values, name, "zero or more")
    return values


def probability(value: ArrayLike, name: str) -> Array:
    values = numbers(value, name)
    demand((values >= 0) & (values <= 1), values, name, "between 0 and 1")
    return values


def whole(value: float, name: str, least: int) -> int:
    number = finite(value, name)
    if number.ndim or number < least or number != np.round(number):
        raise sdtframe.SdtError(f"{name} must be a whole number, {least} or more, not {value}")
    return int(number)


def one_of(value: object, name: str, options: Collection[str]) -> None:
    if not isinstance(value, str) or value not in options:
        raise sdtframe.SdtError(f"{name} must be one of {', '.join(map(repr, options))}, not {value!r}")
