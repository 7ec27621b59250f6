"""The number type, with its sums and products. NumPy's functions reach its other rules through RULES."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from operator import itemgetter
from typing import Any, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from sdtframe.numerics.arrays import Array, Enclosed
from sdtframe.numerics.enclosure.branches import Branches
from sdtframe.numerics.enclosure.taylor import BASE, ROUNDING, Taylor, apportioned, either, padded, times

_OPERATION_WORK = 6000  # of the Python around one operation, however small
RULES: dict[str, Callable[..., Any]] = {}  # by the name of a NumPy or SciPy function


class NoEnclosure(BaseException):
    """Something has no rule for enclosures, so nothing is proved. It is no Exception, lest a plugin swallow it."""

    def __init__(self, reason: str, span: Any = None) -> None:
        super().__init__(reason)
        self.span = span  # the place in the model


def rule(*names: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        RULES.update(dict.fromkeys(names, function))
        return function

    return register


@dataclass
class Meter:
    """Counts work in units of about the time to compute one number. No answer hangs on a clock."""

    work: float = 0.0
    elements: float = 0.0  # the part of it that grows with the number of boxes

    def add(self, elements: float, operations: int = 1) -> None:
        self.work, self.elements = (
            self.work + elements + _OPERATION_WORK * operations,
            self.elements + elements,
        )


@dataclass(frozen=True)
class Variables:
    """What enclosures are polynomials in: `count` variables that each run from −1 to 1, to degree `order`."""

    count: int
    order: int
    branches: Branches = field(default_factory=lambda: Branches({}, np.zeros((0, 0), np.int8), {}))
    meter: Meter = field(default_factory=Meter)

    @property
    def terms(self) -> int:
        """Of a polynomial in all of them."""
        return math.comb(self.count + self.order, self.order)

    def variable(self, index: int, low: Array, high: Array) -> Enclosure:
        """What runs from `low` to `high` as that variable does from −1 to 1."""
        error = np.zeros((self.count + 1, *low.shape))
        error[-1] = ROUNDING * np.maximum(np.abs(low), np.abs(high)) * (low < high)
        terms = np.array([low / 2 + high / 2, high / 2 - low / 2])
        return Enclosure(self, Taylor(self.order, (0, BASE**index), terms, error), low, high)

    def between(self, low: Any, high: Any, blame: Array | None = None) -> Enclosure:
        """What is known only by its range. `blame` says how much of that is due to each variable."""
        low, high = np.broadcast_arrays(np.fmax(low, -np.inf), np.fmin(high, np.inf))
        finite = np.isfinite(low) & np.isfinite(high)
        middle, radius = np.where(finite, low / 2 + high / 2, 0), np.where(finite, high / 2 - low / 2, np.inf)
        error = apportioned(np.abs(radius), np.zeros(self.count + 1) if blame is None else blame)
        error[-1] += ROUNDING * np.abs(middle) * (low != high)
        return Enclosure(self, Taylor(self.order, (0,), middle[None], error), low, high)

    def enclose(self, value: Any) -> Enclosure:
        if isinstance(value, Enclosure):
            return value
        value = np.asarray(value, float)
        if not np.isfinite(value.sum()):
            return self.between(value, value)
        return Enclosure(
            self,
            Taylor(self.order, (0,), value[None], np.zeros((self.count + 1, *value.shape))),
            value,
            value,
        )

    def tightest(self, model: Taylor, low: Any, high: Any, blame: Callable[[], Array]) -> Enclosure:
        """Narrows a range by a Taylor model, and drops the model wherever the range alone says more."""
        centre, reach = model.terms[0], model.reach
        self.meter.add(centre.size * (len(model.terms) + self.count + 3))
        least, most = centre - reach, centre + reach
        if np.count_nonzero(usable := np.isfinite(most)) < usable.size:
            least, most = np.where(usable, least, -np.inf), np.where(usable, most, np.inf)
        low, high = np.fmax(low, least), np.fmin(high, most)
        if np.count_nonzero(good := usable & (model.slack - model.error[-1] <= high - low)) < good.size:
            model = either(good, model, self.between(low, high, blame()).model)
        return Enclosure(self, model, low, high)


class Enclosure(Enclosed, NDArrayOperatorsMixin):
    """An array of numbers that vary over a box. Wherever one is defined it lies between `low` and `high`, and
    within the error of a polynomial. It has NumPy's operators, and refuses to be read as a plain number."""

    def __init__(self, variables: Variables, model: Taylor, low: Array, high: Array) -> None:
        self.variables, self.model, self.low, self.high = variables, model, np.asarray(low), np.asarray(high)
        self.shape: tuple[int, ...] = model.shape
        self.ndim, self.size = len(self.shape), self.low.size

    def __array_ufunc__(self, ufunc: np.ufunc, method: Any, *inputs: Any, **options: Any) -> Any:
        if ufunc is np.add and method == "reduceat" and not options:
            return self.summed(lambda own: np.add.reduceat(own, inputs[1], 1 + sum(inputs[2:])))
        # `a += b` makes a new enclosure, and so may not write into a plain array.
        if method != "__call__" or (
            options and not all(isinstance(o, Enclosure) for o in options.get("out", ()))
        ):
            raise NoEnclosure(f"{ufunc.__name__}.{method} has no rule for enclosures")
        return self.__array_function__(ufunc, (), inputs, {})

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if function.__name__ not in RULES:
            raise NoEnclosure(f"{function.__name__} has no rule for enclosures")
        return RULES[function.__name__](*args, **kwargs)

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise NoEnclosure("a plain number is needed where only a range is known")

    __array__ = __bool__ = __float__ = __int__ = item = _refuse

    def __getattr__(self, name: str) -> NoReturn:
        if not name.startswith("_") and hasattr(np.ndarray, name):
            raise NoEnclosure(f"{name} has no rule for enclosures")
        raise AttributeError(name)

    def __len__(self) -> int:
        return self.shape[0]

    def rearranged(self, move: Callable[[Array], Array]) -> Enclosure:
        """`move` picks or repeats entries, and leaves alone one more axis in front."""
        low, high = move(self.low[None])[0], move(self.high[None])[0]
        return Enclosure(self.variables, self.model.rearranged(move), low, high)

    def __getitem__(self, index: Any) -> Enclosure:
        return self.rearranged(itemgetter((slice(None), *(index if isinstance(index, tuple) else [index]))))

    def reshape(self, *shape: Any) -> Enclosure:
        new = self.low.reshape(*shape).shape
        return self if new == self.shape else self.rearranged(lambda own: own.reshape(len(own), *new))

    def spanning(self, shape: tuple[int, ...]) -> Enclosure:
        if shape == self.shape:
            return self
        return self.rearranged(lambda own: np.broadcast_to(padded(own, len(shape)), (len(own), *shape)))

    def summed(
        self, add: Callable[[Array], Array], add_sizes: Callable[[Array], Array] | None = None
    ) -> Enclosure:
        """A linear map that leaves alone one more axis in front. `add_sizes` is the same with the sizes of its
        weights, if any is negative."""
        own, sizes = self.model, add_sizes or add
        error = own.error.copy()
        error[-1] += 4 * ROUNDING * own.size
        model = Taylor(own.order, own.monomials, add(own.terms), sizes(error))
        if add_sizes is None:
            low, high = add(self.low[None])[0], add(self.high[None])[0]
        else:
            middle, radius = (
                add((self.low / 2 + self.high / 2)[None])[0],
                sizes((self.high / 2 - self.low / 2)[None])[0],
            )
            low, high = middle - radius, middle + radius
        return self.variables.tightest(model, low, high, lambda: sizes(np.minimum(own.spread, 1e150)))

    def sum(self, axis: Any = None, keepdims: bool = False) -> Enclosure:
        axes = range(self.ndim) if axis is None else np.atleast_1d(axis)
        own = tuple(int(k) % self.ndim + 1 for k in axes)
        if own == (self.ndim,) and not keepdims:  # einsum is several times quicker along a short last axis
            return self.summed(lambda array: np.einsum("...i->...", array))
        return self.summed(lambda array: array.sum(own, keepdims=keepdims)) if own else self

    def mean(self, axis: Any = None, keepdims: bool = False) -> Enclosure:
        total = self.sum(axis, keepdims)
        return total * (total.size / self.size)

    def prod(self, axis: Any = None, keepdims: bool = False) -> Enclosure:
        return RULES["fold"](np.multiply, self, axis, keepdims)

    def max(self, axis: Any = None, keepdims: bool = False) -> Enclosure:
        return RULES["fold"](np.maximum, self, axis, keepdims)

    def min(self, axis: Any = None, keepdims: bool = False) -> Enclosure:
        return RULES["fold"](np.minimum, self, axis, keepdims)

    def swapaxes(self, first: int, second: int) -> Enclosure:
        return self.rearranged(lambda own: own.swapaxes(first % self.ndim + 1, second % self.ndim + 1))

    def nudged(self, distance: Array, low: Array, high: Array) -> Enclosure:
        """What the rule on rounding may have moved by `distance`, and that now has this range."""
        own, error = self.model, self.model.error.copy()
        error[-1] += distance
        return Enclosure(self.variables, Taylor(own.order, own.monomials, own.terms, error), low, high)

    @property
    def magnitude(self) -> Array:
        return np.maximum(-self.low, self.high)


def ranges(value: Any) -> tuple[Array, Array]:
    """The lowest and highest that an enclosure or a plain array can be."""
    return (value.low, value.high) if isinstance(value, Enclosure) else (np.asarray(value, float),) * 2


def within(value: Any, low: Any, high: Any) -> Any:
    """`value`, which only rounding or an impossible state could put outside the range."""
    if not isinstance(value, Enclosure):
        return np.clip(value, low, high)
    if not (isinstance(low, int | float) and isinstance(high, int | float)):
        value = value.spanning(np.broadcast_shapes(value.shape, np.shape(low), np.shape(high)))
    least, most = np.maximum(value.low, low), np.maximum(value.high, low)
    return Enclosure(value.variables, value.model, np.minimum(least, high), np.minimum(most, high))


def variables_of(*values: Any) -> Variables:
    return next(value.variables for value in values if isinstance(value, Enclosure))


def blame_of(*values: Any) -> Array:
    """How much each variable moves any of the values."""
    own = [value for value in values if isinstance(value, Enclosure)]
    ndim = max(np.ndim(value) for value in values)
    return np.asarray(sum(padded(np.minimum(value.model.spread, 1e150), ndim) for value in own))


@rule("negative")
def _negative(a: Enclosure) -> Enclosure:
    own = a.model
    return Enclosure(a.variables, Taylor(own.order, own.monomials, -own.terms, own.error), -a.high, -a.low)


@rule("add")
def _add(a: Any, b: Any) -> Enclosure:
    a, b = (a, b) if isinstance(a, Enclosure) else (b, a)
    low, high = ranges(b)
    model = a.model.plus(b.model) if isinstance(b, Enclosure) else a.model.shifted(low)
    return a.variables.tightest(model, a.low + low, a.high + high, lambda: blame_of(a, b))


@rule("subtract")
def _subtract(a: Any, b: Any) -> Enclosure:
    return _add(a, -b if isinstance(b, Enclosure) else -np.asarray(b, float))


@rule("multiply")
def _multiply(a: Any, b: Any) -> Enclosure:
    a, b = (a, b) if isinstance(a, Enclosure) else (b, a)
    if not isinstance(b, Enclosure):
        factor = np.asarray(b, float)
        if not np.isfinite(factor.sum()):
            return _multiply(a, a.variables.enclose(factor))
        ends = times(a.low, factor), times(a.high, factor)
        return Enclosure(a.variables, a.model.scaled(factor), np.minimum(*ends), np.maximum(*ends))
    corners = [times(x, y) for x in (a.low, a.high) for y in (b.low, b.high)]
    low = np.minimum(np.minimum(corners[0], corners[1]), np.minimum(corners[2], corners[3]))
    high = np.maximum(np.maximum(corners[0], corners[1]), np.maximum(corners[2], corners[3]))

    def blame() -> Array:
        return times(blame_of(a, b.low), b.magnitude) + times(blame_of(b, a.low), a.magnitude)

    return a.variables.tightest(a.model.times(b.model), low.clip(0, 1e308) if a is b else low, high, blame)


@rule("square")
def _square(a: Enclosure) -> Enclosure:
    return _multiply(a, a)
