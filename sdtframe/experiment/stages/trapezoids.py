"""The distribution of c + p Z + q X, for independent Z and X on panels, on the samples that fall in a trapezoid.

Its mass below y is ∫ dA(z) [B(upper(z)) − B(lower(z))] between two straight lines, which on each pair of panels is an
integral of polynomials. A pair that lies wholly within adds its mass, so a tail keeps its relative accuracy.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from sdtframe.experiment.stages.mixtures import legendre
from sdtframe.experiment.stages.panels import DEGREE, ROUNDING, Law, Panels, meter, polynomial
from sdtframe.numerics.arrays import Array, chunks

NOISE = 30 * ROUNDING  # relative: a value, a rise or a width below this is what rounding leaves of none
_COMPARISONS_AT_ONCE = 2**19


class Line(NamedTuple):
    offset: float
    slope: float

    def at(self, z: Array | float) -> Array:
        return np.asarray(self.offset + self.slope * z)


class Plane(NamedTuple):
    """c + p z + q x."""

    c: float
    p: float
    q: float

    def at(self, z: Array, x: Array) -> Array:
        """An edge at 0 stays there, so that the root of the value is defined."""
        total, size = self.c + self.p * z + self.q * x, abs(self.c) + np.abs(self.p * z) + np.abs(self.q * x)
        return np.where(np.abs(total) > NOISE * size, total, 0.0)

    def along(self, line: Line) -> Line:
        return Line(self.c + self.q * line.offset, self.p + self.q * line.slope)


class Trapezoid(NamedTuple):
    """z lies from `first` to `last`, and x between two lines in z."""

    first: float
    last: float
    lower: Line
    upper: Line


class OnTrapezoid(Law):
    def __init__(self, a: Panels, b: Panels, cell: Trapezoid, value: Plane) -> None:
        self.a, self.b, self.cell, self.value, (states, count) = a, b, cell, value, a.low.shape
        ends = np.array([a.low, a.high]).clip(cell.first, cell.last)  # 2 × state × panel
        lower, upper = cell.lower.at(ends), cell.upper.at(ends)
        masses = self._between(
            np.arange(states * count), *(own.reshape(2, -1) for own in (ends, lower, upper))
        )
        masses = masses.reshape(states, count).clip(0)
        self.total, self.atoms = masses.sum(1), np.zeros(states)
        z = ends.mean(0)[np.arange(states), masses.argmax(1)]
        self.centre = value.at(z, b.centre.clip(cell.lower.at(z), cell.upper.at(z)))
        # Of each pair of panels: the range of its values, and how far rounding may move them.
        low, high = (
            np.sort(value.p * np.array([a.low, a.high]), 0)[..., None]
            + np.sort(value.q * np.array([b.low, b.high]), 0)[:, :, None]
        )
        met = (b.high[:, None] > lower.min(0)[..., None]) & (b.low[:, None] < upper.max(0)[..., None])
        mass = np.abs(a.mass[..., None] * b.mass[:, None]) * (met & (ends[0] < ends[1])[..., None])
        sizes = (
            abs(value.c)
            + np.abs(value.p * a.low)[..., None]
            + np.abs(value.q * b.low)[:, None]
            + (high - low)
        )
        errors = np.where(mass > 0, ROUNDING * mass * sizes / (high - low), 0)
        self._pairs = [own.reshape(states, -1) for own in (value.c + low, value.c + high, errors)]
        corners = self._on_edges(np.tile([cell.first, cell.last], (states, 1)))
        reach = np.clip([self._pairs[0].min(1), self._pairs[1].max(1)], corners.min(), corners.max())
        self.span, self.centre = (reach[0], reach[1]), self.centre.clip(*reach)
        places, orders = a.kinks
        orders = np.where((places > cell.first) & (places < cell.last), orders + bool(value.q), np.inf)
        self.kinks = (
            np.hstack([corners, self._on_edges(places)]),
            np.hstack([1 + 0 * corners, orders, orders]),
        )

    def _on_edges(self, z: Array) -> Array:
        return np.hstack([self.value.at(z, line.at(z)) for line in (self.cell.lower, self.cell.upper)])

    def rounding(self, y: Array, own: Array) -> Array:
        """Within a pair of panels, a thin part is the difference of two large ones."""
        low, high, errors = (part[own] for part in self._pairs)
        return np.einsum("rp,rp->r", (low <= y[:, -1:]) & (high >= y[:, :1]), errors)

    def tail(self, y: Array, own: Array, upper: bool) -> Array:
        sign, each = -1 if upper else 1, y.shape[1] * self.a.low.shape[1] * self.b.low.shape[1]
        value = Plane(*(sign * part for part in self.value))
        parts = chunks(len(y), _COMPARISONS_AT_ONCE / max(1, each))
        return np.concatenate([y[:0], *(self._below(value, sign * y[part], own[part]) for part in parts)])

    def _below(self, value: Plane, y: Array, own: Array) -> Array:
        """The level line of each y parts the trapezoid's range of z into three, by where it meets the two edges."""
        (first, last, *lines), a = self.cell, self.a
        edges = [value.along(line) for line in lines]
        meets = (np.nan_to_num((y - edge.offset) / edge.slope).clip(first, last) for edge in edges)
        breaks = np.sort(np.stack([0 * y + first, *meets, 0 * y + last], -1))
        middles = (breaks[..., 1:] + breaks[..., :-1]) / 2
        holds = np.array([edge.at(middles) <= y[..., None] for edge in edges])  # edge × row × point × range
        low = np.maximum(breaks[..., :-1, None], a.low[own, None, None])
        high = np.minimum(breaks[..., 1:, None], a.high[own, None, None])
        row, column, part, panel = at = np.nonzero((low < high) & (holds[0] | holds[1])[..., None])
        ends = np.array([low[at], high[at]])
        bounds = [line.at(ends) for line in lines]
        level = ((y[row, column] - value.c - value.p * ends) / value.q).clip(*bounds)
        bounds = [np.where(kept[row, column, part], x, level) for kept, x in zip(holds, bounds, strict=True)]
        masses = self._between(own[row] * a.low.shape[1] + panel, ends, *bounds)
        return np.bincount(row * y.shape[1] + column, masses, y.size).reshape(y.shape)

    def _between(self, panel: Array, ends: Array, lower: Array, upper: Array) -> Array:
        """The masses of trapezoids, each within one panel of z. The other arrays run end × trapezoid."""
        (start, width, series, _), b = self.a.flat, self.b
        shares, state = ((ends - start[panel]) / width[panel]).clip(0, 1), panel // self.a.low.shape[1]
        low, high, mass = b.low[state], b.high[state], b.mass[state]
        within = (low >= lower.max(0)[:, None]) & (high <= upper.min(0)[:, None])
        met = (high > lower.min(0)[:, None]) & (low < upper.max(0)[:, None]) & (mass != 0)
        own, other = np.nonzero(met & ~within)
        meter.get().pairs += 2 * len(own) + within.size / 50
        pairs = panel[own], state[own] * b.low.shape[1] + other, shares[:, own]
        parts = self._under(*pairs, upper[:, own]) - self._under(*pairs, lower[:, own])
        whole = np.diff(polynomial(series[:, panel], shares), axis=0)[0]
        return whole * np.einsum("tp,tp->t", within, mass) + np.bincount(own, parts, len(panel))

    def _under(self, i: Array, j: Array, shares: Array, line: Array) -> Array:
        """The mass of a pair of panels under a line, whose heights are given at two `shares` of the first."""
        (_, _, series, slopes), (start, width, others, _) = self.a.flat, self.b.flat
        heights = (line - start[j]) / width[j]
        # Between these shares of the way, the line runs within the second panel.
        ways = np.sort(
            np.nan_to_num((np.array([[0], [1]]) - heights[0]) / (heights[1] - heights[0])).clip(0, 1), 0
        )
        first, last = shares[0] + (shares[1] - shares[0]) * ways
        before = np.diff(polynomial(series.take(i, 1), np.array([shares[0], first, last, shares[1]])), axis=0)
        total = (before[::2] * (heights >= 1)).sum(0) * self.b.mass.ravel()[j]
        (k,), (nodes, weights) = np.nonzero(last > first), legendre(DEGREE)
        way = ways[0, k] + (ways[1, k] - ways[0, k]) * nodes
        terms = polynomial(
            others.take(j[k], 1), (heights[0, k] + (heights[1, k] - heights[0, k]) * way).clip(0, 1)
        )
        terms *= polynomial(slopes.take(i[k], 1), first[k] + (last - first)[k] * nodes)
        total[k] += (last - first)[k] * (weights[:, 0] @ terms)
        return total
