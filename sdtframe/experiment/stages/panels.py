"""Distributions of one number, in several states, whose distribution functions are polynomials on panels.

The sum or maximum of two independent ones has a distribution function that is a finite sum of integrals of
polynomials. That is fitted on panels in turn, which are split until the last Chebyshev coefficients are negligible.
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
from numpy.polynomial import Chebyshev, Polynomial, chebyshev

from sdtframe.experiment.stages.mixtures import legendre
from sdtframe.experiment.stages.outcomes import Unlisted
from sdtframe.numerics.arrays import Array, chunks
from sdtframe.numerics.caching import cached_property

_DEGREE, _GAUSS_NODES = 12, 9
# A panel may err by _TOLERANCE × tail^_TAIL_POWER, where `tail` is the mass from there on outwards.
_TOLERANCE, _TAIL_POWER = 1e-9, 0.75
_ROUNDING = 4e-15  # of a place or a mass, relative to itself
# At a pole of the density, a panel is left whole once it has this mass, and this share of its distance from the centre.
_LUMP, _FINEST = 1e-11, 1e-15
_FAINT = 1e-24  # mass down to which the ends of a range are graded, for a loss that may have a pole there
_SMALLEST_ATOM = 1e-6  # less mass than this on one value is what rounding leaves of a turning point
_ROUGH = 6  # a kink in a higher derivative of the distribution function needs no edge of its own
_PAIRS_AT_ONCE, _COMPARISONS_AT_ONCE = 2048, 2**19

_NODES = -np.cos(np.pi * np.arange(_DEGREE + 1) / _DEGREE)
_TO_CHEBYSHEV = np.linalg.inv(chebyshev.chebvander(_NODES, _DEGREE)).T
_POWERS = np.arange(_DEGREE + 1)
# A series is kept in powers of the way from the low end, where its rounding is then as small as its value.
_TO_POWERS = np.array(
    [np.pad(Chebyshev.basis(k, [0, 1]).convert(kind=Polynomial).coef, (0, _DEGREE - k)) for k in _POWERS]
)
_TO_POWERS[:, 0] = 0
_FROM_THE_OTHER_END = np.array([[-math.comb(n, k) * (-1.0) ** k * (k > 0) for k in _POWERS] for n in _POWERS])
_EVEN = np.pad([0.5, 0.5], (0, _DEGREE - 1))  # the Chebyshev series of a unit mass that is spread evenly


@dataclass
class Meter:
    """Counts of work, over all states."""

    most_panels: int = 3000  # of one table, in one state
    rounds: int = 0
    panels: int = 0
    pairs: float = 0  # of panels, integrated at one point


meter = ContextVar("meter", default=Meter())  # noqa: B039


def _polynomial(series: Array, u: Array) -> Array:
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
    kinks: tuple[Array, Array]  # places, and which derivative of the distribution function jumps; ∞ for none
    noise = 0.0  # in the upper tail

    def tail(self, y: Array, own: Array, upper: bool) -> Array:
        """The mass below each point, or above it."""
        raise NotImplementedError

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

    def continuous(self, cutoff: float) -> Law:
        if (self.atoms > math.exp(-cutoff)).any():
            raise Unlisted("in some state a stage may add no noise to what it carries")
        return self


@dataclass(frozen=True, eq=False)
class Panels(Law):
    """Arrays run state × panel. Panels may overlap, and one without width is an atom."""

    low: Array
    high: Array
    series: Array  # × power: the mass below a place u in the panel, which runs from 0 to 1
    kinks: tuple[Array, Array]

    @classmethod
    def atom(cls, place: Array, mass: Array) -> Panels:
        place = place[:, None]
        return cls(place, place, mass[:, None, None] * (_POWERS == 1), (place, 0 * place))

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
        series = np.ascontiguousarray(self.series.reshape(-1, _DEGREE + 1).T)
        width = np.maximum((self.high - self.low).ravel(), 1e-300)
        return self.low.ravel(), width, series, series[1:] * _POWERS[1:, None]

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
        parts = _polynomial(series[:, panel], ((y[row, column] - low[panel]) / width[panel]).clip(0, 1))
        within = np.bincount(row * y.shape[1] + column, parts, y.size).reshape(y.shape)
        return np.einsum("rcp,rp->rc", passed, self.mass[own]) + within

    def density(self, u: Array) -> Array:
        """… × state × panel, by the place in each panel."""
        return _polynomial(self.flat[3].reshape(-1, *self.low.shape), u)


class Drawn(Law):
    """One draw. `at` gives its distribution in some states, laid out to broadcast against point × state."""

    def __init__(self, at: Callable[[Array], Any], states: int, cutoff: float) -> None:
        self.at, distribution, every = at, at(np.arange(states)), np.zeros(states)
        scores = math.sqrt(2 * cutoff) * np.array([[-1.0], [0], [1]])
        low, self.centre, high = distribution.from_score(scores) + every
        self.span, self.total, self.atoms = (low, high), every + 1, 1.0 * (low == high)
        self.noise = 0 if distribution.offers("survival") else _ROUNDING
        bounded = np.isfinite(distribution.quantile(np.array([[0.0], [1.0]])) + every)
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
    below = _polynomial(others.take(j, 1), ((gap - width * u) / length).clip(0, 1))
    below *= _polynomial(slopes.take(i, 1), u)
    whole = _polynomial(series.take(i, 1), first) * b.mass.ravel()[j]
    return whole + (last - first) * np.einsum("n,np->p", weights[:, 0], below)


class Highest(Law):
    """Of two that are independent."""

    def __init__(self, a: Panels, b: Panels) -> None:
        self.a, self.b, self.span = a, b, tuple(np.maximum(a.span, b.span))
        self.centre, self.total, every = (
            np.maximum(a.centre, b.centre),
            a.total * b.total,
            np.arange(len(a.low)),
        )
        self.kinks = tuple(map(np.hstack, zip(a.kinks, b.kinks, strict=True)))
        kept = (x.mass * (x.low == x.high) * other.tail(x.low, every, False) for x, other in ((a, b), (b, a)))
        self.atoms = np.hstack(list(kept)).sum(1)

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


def _by_state(states: int, own: Array, columns: Sequence[Array], fills: Sequence[Any]) -> list[Array]:
    """Each column as a table with a row for each state. `own` ascends."""
    counts = np.bincount(own, minlength=states)
    place = np.arange(len(own)) - (counts.cumsum() - counts)[own]
    tables = [np.zeros((states, max(1, counts.max()), *column.shape[1:])) for column in columns]
    for table, column, fill in zip(tables, columns, fills, strict=True):
        table[:] = fill
        table[own, place] = column
    return tables


def _kinks_within(kinks: tuple[Array, Array], low: Array, high: Array) -> tuple[Array, Array]:
    """The rough ones, each once."""
    own, column = np.nonzero((kinks[1] <= _ROUGH) & (kinks[0] >= low[:, None]) & (kinks[0] <= high[:, None]))
    order = np.lexsort([kinks[0][own, column], own])
    own, places, orders = own[order], kinks[0][own, column][order], kinks[1][own, column][order]
    apart = np.diff(places, prepend=0) > 30 * _ROUNDING * np.abs(places)
    first = np.flatnonzero(apart | (np.diff(own, prepend=-1) > 0))
    columns = places[first], np.minimum.reduceat(orders, first)
    places, orders = _by_state(len(low), own[first], columns, (low[:, None], np.inf))
    return places, orders


Fit = Callable[[Array, Array, Array], tuple[Array, Array, Array, Array]]


def _refined(fit: Fit, own: Array, low: Array, high: Array, states: int) -> list[Array]:
    """Splits panels until they fit. `fit` tells whether they do, where their mass leans, their ends and series."""
    done = []
    while True:
        good, lean, ends, series = fit(own, low, high)
        meter.get().rounds += 1
        meter.get().panels += len(own)
        good |= high - low <= _ROUNDING * np.abs(low) + 1e-290
        done.append((own[good], ends[good], series[good]))
        if good.all():
            return list(map(np.concatenate, zip(*done, strict=True)))
        if sum(len(part[0]) for part in done) + (~good).sum() > meter.get().most_panels * states:
            raise Unlisted("in some state the distribution of what its stages carry is too rough")
        # In halves; and where the mass leans to one end, as at a pole or before a long tail, nearer to that too.
        shares = np.sort(np.column_stack([0 * lean, 0.5 + 0 * lean, 0.5 + lean / 3, 1 + 0 * lean])[~good])
        edges = low[~good, None] * (1 - shares) + high[~good, None] * shares
        row, column = np.nonzero(np.diff(edges) > 0)
        own, low, high = own[~good][row], edges[row, column], edges[row, column + 1]


def _assembled(own: Array, ends: Array, series: Array, kinks: Any, empty: Array, cutoff: float) -> Panels:
    """In order, and without the outermost panels that together have less than exp(−cutoff)."""
    order, states = np.lexsort([ends[:, 0], own]), len(empty)
    own, ends, series = own[order], ends[order], series[order] @ _TO_POWERS
    (mass,) = _by_state(states, own, [np.abs(series.sum(1))], [0])
    inner = np.minimum(mass.cumsum(1), mass[:, ::-1].cumsum(1)[:, ::-1]) > math.exp(-cutoff)
    kept = inner[np.arange(mass.shape[1]) < np.bincount(own, minlength=states)[:, None]]
    empty = empty.copy()
    empty[own[kept]] = ends[kept, 0]
    columns, fills = (ends[kept, 0], ends[kept, 1], series[kept]), (empty[:, None], empty[:, None], 0)
    low, high, series = _by_state(states, own[kept], columns, fills)
    return Panels(low, high, series, _kinks_within(kinks, low.min(1), high.max(1)))


def _places(low: Array, high: Array) -> Array:
    return low[:, None] * ((1 - _NODES) / 2) + high[:, None] * ((1 + _NODES) / 2)


def _series(masses: Array, series: Array, allowed: Array) -> tuple[Array, Array]:
    """Whether each fits; and the series, which where it does not only keeps the mass."""
    good = np.abs(series[:, -2:]).max(1, initial=0) <= allowed
    return good, np.where(good[:, None], series, masses[:, -1:] * _EVEN)


def fitted(
    law: Law, cutoff: float, low: float = -math.inf, high: float = math.inf, graded: bool = False
) -> Panels:
    """The part of it from `low` to `high`. If `graded`, panels shrink towards the ends of its span."""
    span, states = law.continuous(cutoff).span, len(law.total)
    first, last = np.clip(low, *span), np.clip(high, *span)
    cut = (
        np.column_stack([first, last]),
        np.where(np.column_stack([low > span[0], high < span[1]]), 1, np.inf),
    )
    kinks = _kinks_within(tuple(map(np.hstack, zip(law.kinks, cut, strict=True))), first, last)
    edges = np.sort(np.hstack([kinks[0], cut[0]]))

    def fit(own: Array, low: Array, high: Array) -> tuple[Array, Array, Array, Array]:
        y, upper = _places(low, high), low >= law.centre[own]
        tails = np.empty(y.shape)
        for side in (side for side in (False, True) if (upper == side).any()):
            tails[upper == side] = law.tail(y[upper == side], own[upper == side], side)
        masses = (tails - tails[:, :1]) * np.where(upper, -1, 1)[:, None]
        mass = np.abs(masses[:, -1])
        allowed = _TOLERANCE * np.abs(tails).max(1, initial=0) ** _TAIL_POWER + math.exp(-cutoff) + law.noise
        allowed += _ROUNDING * mass * np.abs(y).max(1, initial=0) / (high - low)
        good, series = _series(masses, masses @ _TO_CHEBYSHEV, allowed)
        lean = 1.0 * (masses[:, -5] < 0.53 * mass) - (masses[:, 4] > 0.47 * mass)
        if graded:
            good &= (mass < _FAINT) | ((low > span[0][own]) & (high < span[1][own]))
        good |= (mass < _LUMP) & (high - low < _FINEST * np.abs(low - law.centre[own]))
        return good, lean, np.column_stack([low, high]), series

    own, column = np.nonzero(np.diff(edges) > 0)
    own, ends, series = _refined(fit, own, edges[own, column], edges[own, column + 1], states)
    return _assembled(own, ends, series, kinks, first, cutoff)


def mapped(panels: Panels, function: Callable[[Array, Array], Array], cutoff: float) -> Panels:
    """Of a continuous function of it, which takes points and the state of each row of them.

    On a panel where the function is nearly straight, the mass is a polynomial in its value too.
    """
    states, count = panels.low.shape
    lows, highs, masses = panels.low.ravel(), panels.high.ravel(), panels.mass.ravel()
    centre = function(panels.centre[:, None], np.arange(states))[:, 0]

    def fit(panel: Array, first: Array, last: Array) -> tuple[Array, Array, Array, Array]:
        share = _places(first, last)
        y = function(lows[panel, None] * (1 - share) + highs[panel, None] * share, panel // count)
        if not np.isfinite(y[:, 1:-1]).all():
            raise Unlisted("what its stages carry may be undefined or infinite")
        finite = np.isfinite(y).all(1)
        y = np.where(np.isfinite(y), y, y[:, [_DEGREE // 2]])
        below = _polynomial(panels.flat[2][:, panel, None], share)
        falls = y[:, :1] > y[:, -1:]
        y, below = np.where(falls, y[:, ::-1], y), np.where(falls, -below[:, ::-1], below)
        below, ends = below - below[:, :1], np.column_stack([y.min(1), y.max(1)])
        mass, width, size = np.abs(below[:, -1]), np.diff(ends)[:, 0], np.abs(y).max(1)
        v = (2 * y - ends.sum(1, keepdims=True)) / width[:, None]
        straight = (
            finite & (np.abs(v - _NODES) <= 0.3 * (1 - _NODES**2) + 1e-3).all(1) & (np.diff(v) > 0).all(1)
        )
        series = np.full(y.shape, np.inf)
        series[straight] = np.linalg.solve(
            chebyshev.chebvander(v[straight], _DEGREE), below[straight, :, None]
        )[..., 0]
        floor = _ROUNDING * np.abs(masses[panel]) + math.exp(-cutoff)
        good, series = _series(
            below, series, _TOLERANCE * mass**_TAIL_POWER + _ROUNDING * mass * size / width + floor
        )
        flat = width <= 30 * _ROUNDING * size
        series[flat] = below[flat, -1:] * _EVEN
        atom = flat & ((mass > _SMALLEST_ATOM) | (lows[panel] == highs[panel]))
        ends[:, 1] = np.where(atom, ends[:, 0], np.maximum(ends[:, 1], np.nextafter(ends[:, 0], np.inf)))
        lean = 1.0 * (v[:, _DEGREE // 2] < -0.4) - (v[:, _DEGREE // 2] > 0.4)
        lump = (mass < _LUMP) & (width < _FINEST * np.abs(ends[:, 0] - centre[panel // count]))
        return good | flat | lump | (mass <= floor), np.where(falls[:, 0], -lean, lean), ends, series

    panel = np.flatnonzero(masses)
    panel, ends, series = _refined(fit, panel, np.zeros(len(panel)), np.ones(len(panel)), states)
    result = _assembled(panel // count, ends, series, panels.kinks, np.zeros(states), cutoff)
    places = np.hstack([function(panels.kinks[0], np.arange(states)), np.column_stack(result.span)])
    orders = np.hstack([panels.kinks[1], np.full((states, 2), _ROUGH)])
    return dataclasses.replace(result, kinks=_kinks_within((places, orders), *result.span))
