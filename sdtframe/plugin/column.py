"""Values with weights: the one form in which every engine hands over a sample variable."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from sdtframe.numerics.arrays import Array, numeric
from sdtframe.numerics.caching import cached_property
from sdtframe.numerics.order import OrderStatistics
from sdtframe.numerics.rounding import difference, tolerance, whole


def _weighted_sum(values: Array, weights: Array) -> Array:
    if (
        values.ndim == 1 and 0 < len(values) <= 4
    ):  # counts of a few kinds of row: BLAS gains nothing on so short an axis
        total = weights[..., 0] * values[0]
        for kind in range(1, len(values)):
            total += weights[..., kind] if values[kind] == 1 else weights[..., kind] * values[kind]
        return np.asarray(total)
    return weights @ values if values.ndim == 1 else np.vecdot(values, weights)


class Column:
    """A batch of samples of one variable, with rows on the last axis.

    A raw row weighs 1, a missing row 0, and a value that stands for several rows weighs their
    number. Reductions give one result a sample, and NaN where a sample has too few rows.
    """

    def __init__(
        self, values: Array, weights: Array | None = None, rows: int | None = None, count: Array | None = None
    ) -> None:
        self.values, self.weights = numeric(values), weights
        self.rows = values.shape[-1] if rows is None else rows  # in each sample, missing ones included
        if count is not None:
            self._count = count

    def _dot(self, values: Array) -> Array:
        weights = self.weights
        if weights is None:
            return np.einsum("...i->...", values)
        total = _weighted_sum(values, weights)
        if np.isnan(total).any():  # what is undefined in a row that is not there does no harm
            return (np.where(weights > 0, values, 0) * weights).sum(-1)
        return total

    def _filled(self, filler: float) -> Array:
        return self.values if self.weights is None else np.where(self.weights > 0, self.values, filler)

    @cached_property
    def _count(self) -> Array:
        if self.weights is None:
            return np.asarray(float(self.values.shape[-1]))
        return _weighted_sum(np.ones(self.weights.shape[-1]), self.weights)

    @cached_property
    def _sum(self) -> Array:
        total = self._dot(self.values)
        sizes, first = np.abs(total), self.values[(0,) * (self.values.ndim - 1)] if total.size else total
        # Sums that are all far from 0, beside one another and one sample's values, need no pass over the rows.
        if sizes.min(initial=np.inf) > 1e-7 * max(sizes.max(initial=0), np.abs(first).max(initial=0)):
            return total
        lowest = self.values.min(initial=0)
        if lowest >= 0 or sizes.min() > tolerance.get() * max(-lowest, self.values.max()):
            return total
        scale = np.abs(self._filled(0)).max(-1)
        return np.where((sizes <= tolerance.get() * scale) & np.isfinite(total), 0.0, total)

    def count(self) -> Array:
        return self._count

    def sum(self) -> Array:
        return self._sum

    def mean(self) -> Array:
        return self._sum / self._count

    def sum_of_squares(self) -> Array:
        """Σ (value − mean)², which is exactly 0 for equal values and for none."""
        return self._sum_of_squares

    @cached_property
    def _sum_of_squares(self) -> Array:
        return self._dot(difference(self.values, self.mean()[..., None]) ** 2)

    def var(self) -> Array:
        return np.where(self._count > 1, self.sum_of_squares() / (self._count - 1), np.nan)

    def sd(self) -> Array:
        return np.sqrt(self.var())

    def min(self) -> Array:
        return np.where(self._count > 0, self._filled(np.inf).min(-1, initial=np.inf), np.nan)

    def max(self) -> Array:
        return np.where(self._count > 0, self._filled(-np.inf).max(-1, initial=-np.inf), np.nan)

    def median(self) -> Array:
        return self.quantile(0.5)

    def quantile(self, level: Any) -> Array:
        """Interpolates between order statistics, as NumPy does by default."""
        if self.values.shape[-1] == 0:
            return np.full(self.values.shape[:-1], np.nan)
        position = whole((self._count - 1) * level)
        below = np.floor(position)
        value = low = self._ranked(below)
        if (position > below).any():
            high = self._ranked(np.ceil(position))
            value = np.where(low == high, low, difference(low, (position - below) * (low - high)))
        defined = (self._count > 0) & (level >= 0) & (level <= 1) & self._defined
        return np.where(defined, value, np.nan)

    @cached_property
    def _defined(self) -> Array:
        """Where no row that is there holds a NaN."""
        return ~np.isnan(self.max()) if np.isnan(self.values.min(initial=0)) else np.ones((), bool)

    @cached_property
    def _order(self) -> OrderStatistics:
        return OrderStatistics(self.values)

    @cached_property
    def _sorted(self) -> tuple[Array, Array | None]:
        if self.weights is None or self.weights.max(initial=0) <= 1:
            return np.sort(self._filled(np.inf), axis=-1), None
        if self.values.ndim == 1:  # the same kinds of row in every sample
            order = self.values.argsort()
            return self.values[order], np.stack([*itertools.accumulate(self.weights.T[order])]).T
        values, weights = np.broadcast_arrays(self.values, self.weights)
        order = np.argsort(values, axis=-1)
        return np.take_along_axis(values, order, -1), np.take_along_axis(weights, order, -1).cumsum(-1)

    def _ranked(self, rank: Array) -> Array:
        if self.weights is None and rank.ndim == 0 and 0 <= rank < self.values.shape[-1]:
            return self._order[int(rank)]
        values, cumulative = self._sorted
        index = np.nan_to_num(rank) if cumulative is None else (cumulative <= rank[..., None]).sum(-1)
        if values.ndim == 1:
            return values.take(index.astype(int), mode="clip")
        shape = np.broadcast_shapes(index.shape, values.shape[:-1])
        index = np.broadcast_to(np.clip(index, 0, values.shape[-1] - 1).astype(int), shape)
        values = np.broadcast_to(values, (*shape, values.shape[-1]))
        return np.take_along_axis(values, index[..., None], -1)[..., 0]
