"""Distributions of one number, in several states, whose distribution functions are polynomials on panels.

The sum or maximum of two independent ones has a distribution function that is a finite sum of integrals of
polynomials, which fitting.py puts on panels in turn.
Each tail is summed from its own end, so it keeps most of its relative accuracy. Masses may sum to less than 1.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import numpy as np

from sdtframe.experiment.stages.mixtures import legendre
from sdtframe.experiment.stages.outcomes import Unlisted
from sdtframe.numerics.arrays import Array, chunks
from sdtframe.numerics.caching import cached_property

DEGREE, _GAUSS_NODES = 12, 9
ROUNDING = 4e-15  # of a place or a mass, relative to itself
_DEVIATIONS = 18  # in the span of a normal
_PAIRS_AT_ONCE, _COMPARISONS_AT_ONCE = 2048, 2**19

ROUGH = "in some state the distribution of what its stages carry is too rough"

POWERS = np.arange(DEGREE + 1)
_FROM_THE_OTHER_END = np.array([[-math.comb(n, k) * (-1.0) ** k * (k > 0) for k in POWERS] for n in POWERS])


class Noiseless(Unlisted):
    def __str__(self) -> str:
        return "in some state a stage may add no noise to what it carries"


@dataclass
class Meter:
    """Counts of work, over all states."""

    most_panels: int = 3000  # of one table, in one state
    rounds: int = 0
    panels: int = 0
    pairs: float = 0  # of panels, integrated at one point


meter = ContextVar("meter", default=Meter())  # noqa: B039


def polynomial(series: Array, u: Array) -> Array:
    """Horner's rule. The powers run along the first axis."""
    value = series[-1] * u
    for coefficient in series[-2:0:-1]:
        value += coefficient
        value *= u
    return value + series[0]


class Law:
    """Arrays have a row for each state. Where points are given, `own` tells the state of each row of them."""

    span: tuple[Array, Array]
    centre: Array  # about the median
    total: Array
    atoms: Array  # the mass that lies on single values
    kinks: tuple[Array, ...]  # places, and which derivative of the distribution function jumps; ∞ for none
    noise = 0.0  # in the upper tail

    def tail(self, y: Array, own: Array, upper: bool) -> Array:
        """The mass below each point, or above it."""
        raise NotImplementedError

    def rounding(self, y: Array, own: Array) -> Array | float:
        """By row: the error of its tails between the first and the last of the points."""
        return self.noise

    def scanned(self, cutoff: float) -> tuple[float, ...]:
        """A range that holds all the mass, and within it one that holds the centres."""
        return self.span[0].min(), self.centre.min(), self.centre.max(), self.span[1].max()

    def between(self, cuts: Array) -> Array:
        """piece × state: the mass below, between and above the cuts."""
        own = np.arange(len(self.total))
        y, total = np.tile(cuts, (len(own), 1)), self.total[:, None]
        below = np.hstack([0 * total, self.tail(y, own, False), total])
        above = np.hstack([total, self.tail(y, own, True), 0 * total])
        return np.where(below[:, 1:] < above[:, :-1], np.diff(below), -np.diff(above)).clip(0).T

    @property
    def size(self) -> Array:
        """By state. A heavy tail does not count."""
        return np.abs(self.centre) + np.minimum(self.span[1] - self.span[0], 1)

    @property
    def condition(self) -> float:
        return self.condition_at(self.centre)

    def condition_at(self, place: Array) -> float:
        """The distance of a place from 0, in about its standard deviations."""
        width = self.span[1] - self.span[0]
        return float((_DEVIATIONS * np.abs(place) / width)[width > 0].max(initial=0))

    def continuous(self, cutoff: float) -> Law:
        if (self.atoms > math.exp(-cutoff)).any():
            raise Noiseless
        return self


@dataclass(frozen=True, eq=False)
class Panels(Law):
    """Arrays run state × panel. Panels may overlap, and one without width is an atom."""

    low: Array
    high: Array
    series: Array  # × power: the mass below a place u in the panel, which runs from 0 to 1
    kinks: tuple[Array, ...]

    @classmethod
    def atom(cls, place: Array, mass: Array) -> Panels:
        place = place[:, None]
        return cls(place, place, mass[:, None, None] * (POWERS == 1), (place, 0 * place))

    @classmethod
    def joined(cls, parts: Sequence[Panels]) -> Panels:
        parts = [part for part in parts if part.total.any()] or parts[:1]
        fields = zip(*((part.low, part.high, part.series, *part.kinks) for part in parts), strict=True)
        low, high, series, *kinks = map(np.hstack, fields)
        return cls(low, high, series, tuple(kinks))

    def split(self, cutoff: float) -> tuple[Panels, list[Panels]]:
        """The part that has a density, and each atom."""
        masses = self.mass * (self.low == self.high)
        atoms = [
            Panels.atom(self.low[:, k], masses[:, k])
            for k in np.flatnonzero(masses.max(0) > math.exp(-cutoff))
        ]
        return dataclasses.replace(self, series=self.series * (self.low < self.high)[..., None]), atoms

    @property
    def is_atom(self) -> bool:
        return self.low.shape[1] == 1 and bool((self.low == self.high).all())

    @cached_property
    def mass(self) -> Array:
        return self.series.sum(-1)

    @cached_property
    def total(self) -> Array:  # type: ignore[override]
        return self.mass.sum(1)

    @property
    def atoms(self) -> Array:  # type: ignore[override]
        return (self.mass * (self.low == self.high)).sum(1)

    @property
    def span(self) -> tuple[Array, Array]:  # type: ignore[override]
        return self.low.min(1), self.high.max(1)

    @cached_property
    def centre(self) -> Array:  # type: ignore[override]
        order, rows = np.argsort(self.low + self.high, 1), np.arange(len(self.low))
        half = (self.mass[rows[:, None], order].cumsum(1) >= self.total[:, None] / 2).argmax(1)
        return (self.low + self.high)[rows, order[rows, half]] / 2

    @cached_property
    def flat(self) -> tuple[Array, Array, Array, Array]:
        """By panel of any state: its low end, its width, and as columns its series and their derivative."""
        series = np.ascontiguousarray(self.series.reshape(-1, DEGREE + 1).T)
        width = np.maximum((self.high - self.low).ravel(), 1e-300)
        return self.low.ravel(), width, series, series[1:] * POWERS[1:, None]

    @cached_property
    def mirrored(self) -> Panels:
        return self.affine(np.zeros(len(self.low)), -np.ones(len(self.low)))

    def affine(self, shift: Array, slope: Array) -> Panels:
        if not slope.any():
            return Panels.atom(shift, self.total)
        shift, slope = shift[:, None], slope[:, None]
        ends, series = shift + slope * [self.low, self.high], self.series
        if (slope < 0).any():
            series = np.where(slope[..., None] < 0, series @ _FROM_THE_OTHER_END, series)
        return Panels(ends.min(0), ends.max(0), series, (shift + slope * self.kinks[0], self.kinks[1]))

    def times(self, weight: Array) -> Panels:
        return dataclasses.replace(self, series=self.series * weight[:, None, None])

    def tail(self, y: Array, own: Array, upper: bool) -> Array:
        if upper:
            return self.mirrored.tail(-y, own, False)
        passed = y[..., None] >= self.high[own, None]
        row, column, panel = np.nonzero((y[..., None] > self.low[own, None]) & ~passed)
        panel, (low, width, series, _) = own[row] * self.low.shape[1] + panel, self.flat
        parts = polynomial(series[:, panel], ((y[row, column] - low[panel]) / width[panel]).clip(0, 1))
        within = np.bincount(row * y.shape[1] + column, parts, y.size).reshape(y.shape)
        return np.einsum("rcp,rp->rc", passed, self.mass[own]) + within

    def density(self, u: Array) -> Array:
        """… × state × panel, by the place in each panel."""
        return polynomial(self.flat[3].reshape(-1, *self.low.shape), u)


class Drawn(Law):
    """One draw. `at` gives its distribution in some states, laid out to broadcast against point × state."""

    def __init__(self, at: Callable[[Array], Any], states: int, cutoff: float) -> None:
        self.at, distribution, every = at, at(np.arange(states)), np.zeros(states)
        scores = math.sqrt(2 * cutoff) * np.array([[-1.0], [0], [1]])
        low, self.centre, high = distribution.from_score(scores) + every
        self.total, self.atoms = every + 1, 1.0 * (low == high)
        self.noise = 0 if distribution.offers("survival") else ROUNDING
        bounded = np.isfinite(distribution.quantile(np.array([[0.0], [1.0]])) + every)
        # At a pole, much of the mass may lie between the last number of the support and its end.
        ends = np.array([low, high])
        beyond = np.nextafter(ends, [[-np.inf], [np.inf]])
        tails = [self.tail(ends[k, :, None], np.arange(states), bool(k))[:, 0] for k in (0, 1)]
        low, high = np.where((np.array(tails) > ROUNDING) & (low < high), beyond, ends)
        self.span = low, high
        self.kinks = np.column_stack(self.span), np.where(bounded.T, 1, np.inf)

    def tail(self, y: Array, own: Array, upper: bool) -> Array:
        law = self.at(own)
        return (law.cdf(y.T) if not upper else 1 - law.cdf(y.T) if self.noise else law.survival(y.T)).T


class Sum(Law):
    """Of two that are independent: F(y) = ∫ dA(z) B(y − z), one pair of panels at a time."""

    def __init__(self, a: Panels, b: Panels) -> None:
        self.a, self.b, self.span = a, b, (a.span[0] + b.span[0], a.span[1] + b.span[1])
        self.centre, self.total, self.atoms = a.centre + b.centre, a.total * b.total, a.atoms * b.atoms
        self.kinks = _by_pair(np.add, a.kinks[0], b.kinks[0]), _by_pair(np.add, a.kinks[1], b.kinks[1])
        self.low, self.high = _by_pair(np.add, a.low, b.low), _by_pair(np.add, a.high, b.high)
        self.mass = _by_pair(np.multiply, a.mass, b.mass)

    def tail(self, y: Array, own: Array, upper: bool) -> Array:
        parts = chunks(len(y), _COMPARISONS_AT_ONCE / max(1, y.shape[1] * self.low.shape[1]))
        return np.concatenate([y[:0], *(self._tail(y[part], own[part], upper) for part in parts)])

    def _tail(self, y: Array, own: Array, upper: bool) -> Array:
        under, over, mass = (
            y[..., None] <= self.low[own, None],
            y[..., None] >= self.high[own, None],
            self.mass[own],
        )
        place = np.flatnonzero(~(under | over | (mass == 0)[:, None]))
        meter.get().pairs += len(place) + under.size / 100
        point, pair = np.divmod(place, mass.shape[1])
        state, (i, j) = own[point // max(1, y.shape[1])], np.divmod(pair, self.b.low.shape[1])
        a, b, at = (self.a.mirrored, self.b.mirrored, -y) if upper else (self.a, self.b, y)
        i, j, at = i + state * a.low.shape[1], j + state * b.low.shape[1], at.ravel()[point]
        parts = [_overlap(a, b, i[part], j[part], at[part]) for part in chunks(len(i), _PAIRS_AT_ONCE)]
        within = np.bincount(point, np.concatenate([[], *parts]), y.size).reshape(y.shape)
        return np.einsum("rcp,rp->rc", under if upper else over, mass) + within


def _by_pair(operation: Any, a: Array, b: Array) -> Array:
    return operation(a[:, :, None], b[:, None]).reshape(len(a), -1)


def _overlap(a: Panels, b: Panels, i: Array, j: Array, y: Array) -> Array:
    """The mass with which a value in panel i and one in panel j sum to less than y."""
    (low, width, series, slopes), (other, length, others, _) = a.flat, b.flat
    gap, width, length = y - (low[i] + other[j]), width[i], length[j]
    # Before `first`, all of panel j will do; after `last`, none of it.
    first, last = ((gap - length) / width).clip(0, 1), (gap / width).clip(0, 1)
    nodes, weights = legendre(_GAUSS_NODES)
    u = first + (last - first) * nodes
    below = polynomial(others.take(j, 1), ((gap - width * u) / length).clip(0, 1))
    below *= polynomial(slopes.take(i, 1), u)
    whole = polynomial(series.take(i, 1), first) * b.mass.ravel()[j]
    return whole + (last - first) * np.einsum("n,np->p", weights[:, 0], below)


class Highest(Law):
    """Of two that are independent, and have densities."""

    def __init__(self, a: Panels, b: Panels) -> None:
        self.a, self.b, self.span = a, b, tuple(np.maximum(a.span, b.span))
        self.centre, self.total, self.atoms = np.maximum(a.centre, b.centre), a.total * b.total, 0 * a.total
        self.kinks = tuple(map(np.hstack, zip(a.kinks, b.kinks, strict=True)))

    def tail(self, y: Array, own: Array, upper: bool) -> Array:
        below, other = self.a.tail(y, own, False), self.b.tail(y, own, upper)
        return below * other + (self.a.tail(y, own, True) * self.b.total[own, None] if upper else 0)


class Mixture(Law):
    """Each part has a weight in each state."""

    def __init__(self, parts: Sequence[tuple[Law, Array]]) -> None:
        self.parts, laws = parts, [law for law, _ in parts]
        masses = np.array([law.total * weight for law, weight in parts])
        spans, self.total = np.array([law.span for law in laws]), masses.sum(0)
        self.span, self.atoms = (spans[:, 0].min(0), spans[:, 1].max(0)), 0 * self.total
        self.centre = np.array([law.centre for law in laws])[masses.argmax(0), np.arange(len(self.total))]
        self.kinks = tuple(map(np.hstack, zip(*(law.kinks for law in laws), strict=True)))

    @classmethod
    def joined(cls, mixtures: Sequence[Mixture]) -> Mixture:
        return mixtures[0] if len(mixtures) == 1 else cls([part for own in mixtures for part in own.parts])

    def tail(self, y: Array, own: Array, upper: bool) -> Array:
        return np.sum([law.tail(y, own, upper) * weight[own, None] for law, weight in self.parts], 0)

    def rounding(self, y: Array, own: Array) -> Array | float:
        return sum(law.rounding(y, own) * weight[own] for law, weight in self.parts)
