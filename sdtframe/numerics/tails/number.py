"""What the numbers of a tail share. NumPy's functions work on them, so an enclosure's formula serves them too."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NoReturn, Self

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from sdtframe.numerics.arrays import Enclosed
from sdtframe.numerics.enclosure import NoEnclosure


def _clip(x: Any, low: Any, high: Any) -> Any:
    x = x if isinstance(low, float) and low == -np.inf else np.maximum(x, low)
    return x if isinstance(high, float) and high == np.inf else np.minimum(x, high)


def _power(x: Any, power: Any) -> Any:
    if isinstance(power, TailNumber):
        return power.of(x).to_the(power)
    if np.size(power) > 1:
        return x.to_the(x.of(power))
    return x.raised(float(np.asarray(power).item()))


# The functions that are written in those which each kind of number has as methods.
_FORMULAS: dict[str, Callable[..., Any]] = {
    "positive": lambda x: x,
    "subtract": lambda a, b: a + -b,
    "divide": lambda a, b: a * b**-1.0,
    "power": _power,
    "square": lambda x: x**2,
    "sqrt": lambda x: x**0.5,
    "minimum": lambda a, b: -np.maximum(-a, -b),
    "clip": _clip,
    "less": lambda a, b: b > a,
    "less_equal": lambda a, b: 1 - (a > b),
    "greater_equal": lambda a, b: 1 - (b > a),
    "expm1": lambda x: np.exp(x) - 1,
    "log1p": lambda x: np.log(1 + x),
    "log2": lambda x: np.log(x) / math.log(2),
    "log10": lambda x: np.log(x) / math.log(10),
    "tanh": lambda x: 2 / (1 + np.exp(-2 * x)) - 1,
    "logit": lambda x: np.log(x) - np.log(1 - x),
    "xlogy": lambda x, y: x * np.log(y),
    "xlog1py": lambda x, y: x * np.log1p(y),
}


class TailNumber(Enclosed, NDArrayOperatorsMixin):
    """One stands for all the elements and rows of a value. A method has the name of the function that it is."""

    shape, ndim = (), 0

    @classmethod
    def of(cls, value: Any) -> Self:
        raise NotImplementedError

    def __array_ufunc__(self, ufunc: np.ufunc, method: Any, *inputs: Any, **options: Any) -> Any:
        if method != "__call__":
            self._refuse()
        return self.__array_function__(ufunc, (), inputs, options)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if (name := function.__name__) in _FORMULAS and not kwargs:
            return _FORMULAS[name](*args)
        if kwargs or not callable(method := getattr(type(self), name, None)):
            raise NoEnclosure(f"{name} has no rule for the far tails")
        return method(*map(self.of, args))

    def to_the(self, power: Any) -> Any:
        """For a power that varies."""
        return np.exp(power * np.log(self))

    def clip(self, low: Any, high: Any) -> Any:
        """As arrays have it."""
        return np.clip(self, low, high)

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise NoEnclosure("this has no rule for the far tails")

    __array__ = __bool__ = __float__ = _refuse
