"""What is known of an operator, function, loss or distribution besides its value. The undeclared is unknown."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from sdtframe.numerics.enclosure import from_derivative

T = TypeVar("T")


@dataclass(frozen=True)
class Operation:
    """The rules of one operation. Each takes the operation's own arguments."""

    # What the result can be when the arguments are Enclosures. The comparisons that it makes are its breakpoints.
    enclosure: Callable[..., Any] | None = None
    # Of a function of one number, written for Enclosures. It stands in for the enclosure.
    derivative: Callable[[Any], Any] | None = None
    continuous: bool = False  # it has no jumps, so no search need look for any
    broken_line: bool = False  # it is continuous, and affine but for where two of its arguments are equal
    picks: bool = False  # it compares the elements of one vector, and gives the position of one of them
    # Of a function of one number, wherever it is defined. They establish that a written loss is convex.
    convex: bool = False
    concave: bool = False
    increasing: bool = False
    log_convex: bool = False  # it is positive, and its logarithm is convex
    log_concave: bool = False
    log_after: float | None = None  # it is a logarithm, of its argument plus this
    # Of a function of one number: what it divides by, as the tangent does by the cosine,
    divides_by: Callable[[Any], Any] | None = None
    # and what is 0 where it is infinite as slowly as a logarithm. A loss declares that of its answer.
    log_of: Callable[[Any], Any] | None = None
    # Of a function or a loss on whole vectors: (length, …) → a bound, where one number stands for each vector.
    growth: Callable[..., Any] | None = None
    # Of a function or a predictor: its value, written for Expressions and for Columns with nothing missing.
    formula: Callable[..., Any] | None = None

    # Of a family of distributions. A law's rule gets parameters as Expressions, and gives a Law.
    law_of_sum: Callable[..., Any] | None = None  # (count, **parameters), of that many independent draws
    # (df, **parameters): of the squares of df draws about their expectation, and of df + 1 draws about their
    # mean. The second must be independent of their sum.
    law_of_squares: Callable[..., Any] | None = None
    law_of_combination: Callable[..., Any] | None = None  # ([(weight, parameters), …]); None if there is none
    # (other family, its parameters, **parameters) → (the Law of X / Yᵈ, d), or None. Y must be above 0.
    law_of_ratio: Callable[..., Any] | None = None
    location: str | None = None  # the parameter that is added to a draw
    gaussian: bool = False  # a draw is its location plus a linear map of its normal scores
    # (v, **the other parameters): the log of ∫ |density| where the location has the imaginary part v
    log_norm_off_axis: Callable[..., Any] | None = None
    poisson_mean: str | None = None  # a draw is a Poisson count, and this parameter is its mean
    # (y, **parameters) → a bound below the quantile at exp(−y) and one above that at 1 − exp(−y), for a continuous one
    # whose enclosure has no formula for them. As y grows, each must have the leading term of its quantile,
    # or of the logarithm where that is exponential in y. For counts the upper one must be Chernoff's, or above it.
    tails: Callable[..., Any] | None = None
    sufficient: dict[str, tuple[str, ...]] | None = None  # by unknown parameter, the reductions that suffice
    atom: Callable[..., Any] | None = None  # (distribution, x) → P(X = x), for a continuous one with a cdf


_DECLARED: dict[Any, Operation] = {}
_UNDECLARED = Operation()


def declare(operation: Any, **rules: Any) -> None:
    """Records rules for a function or a class. A subclass inherits none, since it may break them."""
    known = replace(rules_of(operation), **rules)
    if known.enclosure is None and known.derivative is not None:
        known = replace(
            known, continuous=True, enclosure=functools.partial(from_derivative, operation, known.derivative)
        )
    _DECLARED[operation] = known


def rules_of(operation: Any) -> Operation:
    return _DECLARED.get(operation, _UNDECLARED) if operation.__hash__ else _UNDECLARED


def encloses(*operations: Any) -> Callable[[T], T]:
    """A decorator that declares a function or a class to be the enclosure of `operations`."""

    def register(rule: T) -> T:
        for operation in operations:
            declare(operation, enclosure=rule)
        return rule

    return register
