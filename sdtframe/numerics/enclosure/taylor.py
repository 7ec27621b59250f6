"""Taylor models (Makino and Berz, 2003): a polynomial on the cube [−1, 1]ᵈ, and a bound on its error.

The error is kept apart by the variable that is to blame for it, which tells a search where to cut a box.
Its last part is rounding, which no cut reduces.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from sdtframe.numerics.arrays import Array
from sdtframe.numerics.caching import cached_property

ROUNDING = 2.0**-50  # of a sum and the scalings that lead to it, relative to its operands
BASE = 16  # a monomial is the number whose digits in this base are its exponents

_sum = np.add.reduce  # over the first axis; the method goes through Python, which tells on a few boxes

Monomials = tuple[int, ...]  # ascending, from the constant 0


@functools.lru_cache(4096)
def exponents(monomials: Monomials, count: int) -> Array:
    """monomial × variable."""
    return np.array(monomials)[:, None] // BASE ** np.arange(count) % BASE


@functools.lru_cache(4096)
def _shares(monomials: Monomials, count: int) -> Array:
    """variable × monomial: how much of each monomial is due to each variable."""
    powers = exponents(monomials, count + 1)
    return (powers / np.maximum(powers.sum(1, keepdims=True), 1)).T


@functools.lru_cache(4096)
def _degrees(monomials: Monomials, count: int) -> Array:
    """degree × monomial, 1 where they agree."""
    degree = exponents(monomials, count).sum(1)
    return 1.0 * (np.arange(degree.max() + 1)[:, None] == degree)


@functools.lru_cache(4096)
def _product_plan(left: Monomials, right: Monomials, count: int, order: int) -> tuple[Any, ...]:
    """The product's monomials; for each term on the left, the terms that it meets and where their products
    go; and the pairs of degrees that are cut off."""
    degree, other = (exponents(side, count).sum(1) for side in (left, right))
    kept = degree[:, None] + other <= order
    sums = np.add.outer(left, right)
    monomials = np.unique(sums[kept])
    rows, columns = kept.nonzero()
    gather = 1.0 * (monomials[:, None] == sums[kept])
    dropped = 1.0 * (np.arange(degree.max() + 1)[:, None] + np.arange(other.max() + 1) > order)
    return tuple(monomials.tolist()), rows, columns, gather, dropped if dropped.any() else None


@functools.lru_cache(4096)
def union(*supports: Monomials) -> tuple[Monomials, list[Array]]:
    """All the monomials, and the places of each polynomial's own among them."""
    monomials = tuple(sorted(set().union(*supports)))
    return monomials, [np.searchsorted(monomials, own) for own in supports]


def along_first(matrix: Array, array: Array) -> Array:
    return (matrix @ array.reshape(len(array), -1)).reshape(len(matrix), *array.shape[1:])


def padded(array: Array, ndim: int) -> Array:
    """With axes of length 1 after the first, so that the rest broadcast as `ndim` axes."""
    return array if array.ndim > ndim else array[(slice(None), *(None,) * (ndim + 1 - array.ndim))]


def times(a: Any, b: Any) -> Array:
    """a × b, where 0 × ∞ is 0."""
    product = np.asarray(a * b)
    return np.where(np.isnan(product), 0.0, product) if math.isnan(_sum(product, None)) else product


def apportioned(total: Array, blame: Array) -> Array:
    """`total`, split among the variables as `blame` is. What nothing is to blame for is rounding."""
    blame = np.minimum(padded(blame, np.ndim(total)), 1e150)
    blame[-1] += 1e-300
    return times(total * (1 + 2 * ROUNDING), blame / _sum(blame))


class Taylor:
    """An array of Taylor models. `terms` runs monomial × shape, and `error` (variables + 1) × shape."""

    def __init__(self, order: int, monomials: Monomials, terms: Array, error: Array) -> None:
        self.order, self.monomials, self.terms, self.error = order, monomials, terms, error
        self.count, self.shape = len(error) - 1, terms.shape[1:]

    @cached_property
    def size(self) -> Array:
        """The sum of the sizes of the coefficients."""
        return np.abs(self.terms[0]) + self._swing

    @cached_property
    def _swing(self) -> Array:
        return _sum(np.abs(self.terms[1:]))

    @cached_property
    def by_degree(self) -> Array:
        """The sum of the sizes of the coefficients of each degree."""
        return along_first(_degrees(self.monomials, self.count), np.abs(self.terms))

    @cached_property
    def spread(self) -> Array:
        """By variable, how far it can move the value from the constant term."""
        return along_first(_shares(self.monomials, self.count), np.abs(self.terms)) + self.error

    @cached_property
    def slack(self) -> Array:
        return _sum(self.error)

    @cached_property
    def reach(self) -> Array:
        """How far the value can be from the constant term."""
        return self._swing + self.slack

    def rearranged(self, move: Callable[[Array], Array]) -> Taylor:
        """`move` picks or repeats entries, and leaves the first axis alone."""
        return Taylor(self.order, self.monomials, move(self.terms), move(self.error))

    def spanning(self, shape: tuple[int, ...]) -> Taylor:
        if shape == self.shape:
            return self
        return self.rearranged(lambda own: np.broadcast_to(padded(own, len(shape)), (len(own), *shape)))

    def on(self, monomials: Monomials, places: Array) -> Array:
        """The terms, among more monomials."""
        if len(monomials) == len(self.monomials):
            return self.terms
        terms = np.zeros((len(monomials), *self.shape))
        terms[places] = self.terms
        return terms

    def scaled(self, factor: Array) -> Taylor:
        terms, error = padded(self.terms, factor.ndim), padded(self.error, factor.ndim)
        return Taylor(self.order, self.monomials, terms * factor, times(error, np.abs(factor)))

    def shifted(self, offset: Array) -> Taylor:
        fits = offset.shape in ((), self.shape)
        whole = self if fits else self.spanning(np.broadcast(self.terms[0], offset).shape)
        terms, error = whole.terms.copy(), whole.error.copy()
        terms[0] += offset
        error[-1] += ROUNDING * (np.abs(whole.terms[0]) + np.abs(terms[0]))
        return Taylor(self.order, self.monomials, terms, error)

    def plus(self, other: Taylor, sign: int = 1) -> Taylor:
        monomials, (places, other_places) = union(self.monomials, other.monomials)
        ndim = max(len(self.shape), len(other.shape))
        left, right = (
            padded(self.on(monomials, places), ndim),
            padded(other.on(monomials, other_places), ndim),
        )
        error = padded(self.error, ndim) + padded(other.error, ndim)
        error[-1] += ROUNDING * (self.size + other.size)
        return Taylor(self.order, monomials, left + right if sign > 0 else left - right, error)

    def times(self, other: Taylor) -> Taylor:
        plan = _product_plan(self.monomials, other.monomials, self.count, self.order)
        monomials, rows, columns, gather, dropped = plan
        ndim = max(len(self.shape), len(other.shape))
        terms = along_first(
            gather, padded(self.terms.take(rows, 0), ndim) * padded(other.terms.take(columns, 0), ndim)
        )
        size, other_size = self.size, other.size
        error = times(padded(self.error, ndim), other_size + other.slack) + times(
            padded(other.error, ndim), size
        )
        if dropped is not None:
            beyond = _sum(padded(self.by_degree, ndim) * padded(along_first(dropped, other.by_degree), ndim))
            blame = padded(self.spread, ndim) * other.reach + padded(other.spread, ndim) * self.reach
            error += apportioned(beyond, np.fmax(blame, 0))
        error[-1] += 4 * ROUNDING * size * other_size
        return Taylor(self.order, monomials, terms, error)

    def series(self, coefficients: Sequence[Array], remainder: Array) -> Taylor:
        """Σ coefficients[j] × selfʲ, which errs by `remainder` besides."""
        result = self.scaled(coefficients[-1])
        for coefficient in coefficients[-2:0:-1]:
            result = result.shifted(coefficient).times(self)
        result = result.shifted(coefficients[0])
        return Taylor(
            self.order, result.monomials, result.terms, result.error + apportioned(remainder, self.spread)
        )

    def pruned(self) -> Taylor:
        """Without the terms that are 0 throughout, as in one element of a stack."""
        kept = np.asarray(self.terms.reshape(len(self.terms), -1).any(1))
        kept[0] = True
        if kept.all():
            return self
        return Taylor(
            self.order, tuple(itertools.compress(self.monomials, kept)), self.terms[kept], self.error
        )

    def truncated(self, order: int) -> Taylor:
        kept = exponents(self.monomials, self.count).sum(1) <= order
        error = self.error + along_first(_shares(self.monomials, self.count) * ~kept, np.abs(self.terms))
        return Taylor(order, tuple(np.array(self.monomials)[kept].tolist()), self.terms[kept], error)

    def averaged(self, variables: Sequence[int]) -> Taylor:
        """The mean over some of the variables: tʲ has mean 1 / (j + 1) if j is even, and otherwise 0."""
        powers = exponents(self.monomials, self.count)[:, list(variables)]
        left = np.array(self.monomials) - powers @ BASE ** np.array(variables)
        monomials = np.unique(left)
        means = (monomials[:, None] == left) * np.where(powers % 2, 0, 1 / (powers + 1)).prod(1)
        return Taylor(self.order, tuple(monomials.tolist()), along_first(means, self.terms), self.error)


def either(mask: Array, yes: Taylor, no: Taylor) -> Taylor:
    monomials, places = union(yes.monomials, no.monomials)
    ndim = max(mask.ndim, len(yes.shape), len(no.shape))
    terms = [padded(own.on(monomials, at), ndim) for own, at in zip((yes, no), places, strict=True)]
    error = np.where(mask, padded(yes.error, ndim), padded(no.error, ndim))
    return Taylor(yes.order, monomials, np.where(mask, *terms), error)
