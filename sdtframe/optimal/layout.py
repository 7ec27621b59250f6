"""Numbers everything that a rule can see, so that the rule is one table. It needs no model."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from sdtframe.errors import SdtError
from sdtframe.numerics.arrays import Array
from sdtframe.plugin.column import Column


@dataclass(frozen=True, eq=False)
class SeenPart:
    """Variables that are seen together: a block of rows, a single draw, or the member's covariates.

    `atoms` is kind × element, with NaN for missing. A continuous draw has increasing `edges` instead.
    """

    variables: dict[str, tuple[int, ...]]  # the shape of each
    rows: int | None
    atoms: Array
    edges: Array | None = None

    @property
    def size(self) -> int:
        if self.edges is not None:
            return len(self.edges) - 1
        kinds = len(self.atoms)
        return kinds if self.rows is None else math.comb(self.rows + kinds - 1, kinds - 1)

    @property
    def centres(self) -> Array:
        assert self.edges is not None
        return (self.edges[1:] + self.edges[:-1]) / 2

    @property
    def elements(self) -> list[str]:
        return [
            name + "".join(f"[{k}]" for k in position)
            for name, shape in self.variables.items()
            for position in np.ndindex(shape)
        ]

    @cached_property
    def _binomials(self) -> Array:
        """[k, s] is C(s + k, k + 1). With s the rows of the first k + 1 kinds, these sum to a sample's rank."""
        table = [np.arange((self.rows or 0) + 1)] * (len(self.atoms) - 1)
        for k in range(1, len(table)):
            table[k] = table[k - 1].cumsum()
        return np.array(table, int).reshape(len(table), (self.rows or 0) + 1)

    def counts(self) -> Array:
        """sample × kind, in the order of the table."""
        rank, reached = np.arange(self.size), [np.full(self.size, self.rows)]
        for binomials in self._binomials[::-1]:
            reached.append(np.searchsorted(binomials, rank, "right") - 1)
            rank = rank - binomials[reached[-1]]
        return np.diff(np.array(reached[::-1]), axis=0, prepend=0).T

    def _columns(self, arguments: Sequence[Any]) -> Iterator[tuple[Array, Array]]:
        """The values and weights of each element, with rows on the last axis."""
        for (name, shape), argument in zip(self.variables.items(), arguments, strict=True):
            if isinstance(argument, Column):
                values, weights = argument.values, 1.0 if argument.weights is None else argument.weights
            else:
                values = np.asarray(argument, float)
                values = values.reshape(*values.shape[: values.ndim - len(shape)], -1)
                weights = ~np.isnan(values)
            if self.rows is None:
                values, shape = values[..., None], (math.prod(shape),)
                weights = np.asarray(weights)[..., None]
            if values.shape[-1 - len(shape) : -1] != shape:
                raise SdtError(f"in the rule, '{name}' has {math.prod(shape)} elements")
            weights = np.broadcast_to(
                weights, np.broadcast_shapes(np.shape(weights), values.shape[-1 - len(shape) :])
            )
            for position in np.ndindex(shape):
                yield values[(..., *position, slice(None))], weights[(..., *position, slice(None))]

    def _kinds(self, columns: Sequence[tuple[Array, Array]]) -> Array:
        """The atom of each row, or −1."""
        found, own = np.zeros((), int), np.zeros(len(self.atoms), int)
        for (values, weights), listed in zip(columns, self.atoms.T, strict=True):
            levels = np.unique(listed[~np.isnan(listed)])
            code = np.where(weights > 0, _level(levels, values), len(levels))
            pairs, own = np.unique(
                own * (len(levels) + 1) + np.searchsorted(levels, listed), return_inverse=True
            )
            pair = np.where((found < 0) | (code < 0), -1, found * (len(levels) + 1) + code)
            found = np.minimum(np.searchsorted(pairs, pair), len(pairs) - 1)
            found = np.where(pairs[found] == pair, found, -1)
        return np.where(found < 0, -1, np.argsort(own)[found])

    def value(self, arguments: Sequence[Any]) -> Array:
        """Of the continuous draw."""
        ((values, weights),) = self._columns(arguments)
        return np.where(weights > 0, values, np.nan)[..., 0]

    def locate(self, arguments: Sequence[Any]) -> tuple[Array, Array | None]:
        """The rank of each sample, −1 if it is not listed; and the kind of each of its rows."""
        if self.edges is not None:
            x = self.value(arguments)
            return np.where(np.isnan(x), -1, np.searchsorted(self.edges[1:-1], x)), None
        columns = list(self._columns(arguments))
        kinds = self._kinds(columns)
        if self.rows is None:
            return kinds[..., 0], None
        weights = np.max(np.broadcast_arrays(kinds, *(own for _, own in columns))[1:], axis=0)
        batch, width = kinds.shape[:-1], len(self.atoms) + 1
        places = np.arange(math.prod(batch)).reshape(*batch, 1) * width + kinds + 1
        counts = np.bincount(places.ravel(), weights.ravel(), math.prod(batch) * width)
        counts = counts.reshape(-1, width)[:, 1:].astype(int)
        unknown = ((kinds < 0) & (weights > 0)).any(-1).ravel()
        # A row in which everything is missing weighs nothing in any column.
        counts[:, np.isnan(self.atoms).all(1)] = self.rows - counts.sum(1, keepdims=True)
        reached = counts.cumsum(1)
        rank = self._binomials[np.arange(width - 2), reached[:, :-1]].sum(1)
        return np.where(unknown | (reached[:, -1] != self.rows), -1, rank).reshape(batch), kinds


def _level(levels: Array, values: Array) -> Array:
    """Where each value is among `levels`, allowing for the digits that a data file drops; −1 if nowhere."""
    if not len(levels):
        return np.full(values.shape, -1)
    nearest = np.searchsorted((levels[1:] + levels[:-1]) / 2, values)
    return np.where(np.abs(levels[nearest] - values) <= 1e-6 * np.abs(values) + 1e-9, nearest, -1)


@dataclass(frozen=True, eq=False)
class SampleIndex:
    """A case is one setting of every part, the last varying fastest. A continuous part comes first.

    Where each row of the part `own_row` gets an answer of its own, a case also holds that row's kind.
    """

    parts: tuple[SeenPart, ...]
    own_row: int | None = None

    @property
    def names(self) -> list[str]:
        return [name for part in self.parts for name in part.variables]

    @property
    def shape(self) -> tuple[int, ...]:
        own = () if self.own_row is None else (len(self.parts[self.own_row].atoms),)
        return (*(part.size for part in self.parts), *own)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def split(self, arguments: Sequence[Any]) -> list[list[Any]]:
        given = iter(arguments)
        return [[next(given) for _ in part.variables] for part in self.parts]

    def locate(self, arguments: Sequence[Any]) -> Array:
        """The case of each sample, or −1. `arguments` are as a predictor of Columns gets them."""
        found = [part.locate(own) for part, own in zip(self.parts, self.split(arguments), strict=True)]
        indices = [rank for rank, _ in found]
        if self.own_row is not None:
            # A kind is −1 only in a row that is not there, or in a sample that is not listed anyway.
            indices = [*(rank[..., None] for rank in indices), np.maximum(found[self.own_row][1], 0)]  # type: ignore[arg-type]
        case = np.zeros((), int)
        for index, size in zip(indices, self.shape, strict=True):
            case = np.where((case < 0) | (index < 0), -1, case * size + index)
        return case
