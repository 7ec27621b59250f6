"""Fits a distribution on panels, which are split until the last Chebyshev coefficients are negligible."""

from __future__ import annotations

import dataclasses
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from sdtframe.experiment.stages.outcomes import Unlisted
from sdtframe.experiment.stages.panels import DEGREE, POWERS, ROUGH, ROUNDING, Law, Panels, meter, polynomial
from sdtframe.numerics.arrays import Array

# A panel may err by _TOLERANCE × tail^_TAIL_POWER, where `tail` is the mass from there on outwards.
_TOLERANCE, _TAIL_POWER = 1e-9, 0.75
# At a pole of the density, a panel is left whole once it has this mass, and this share of its distance from the centre.
_LUMP, _FINEST = 1e-11, 1e-15
_FAINT = 1e-24  # mass down to which the ends of a range are graded, for a loss that may have a pole there
_VANISHING = 0.005  # share of a panel's mass before its second node, where an even density has 0.017
_SMALLEST_ATOM = 1e-6  # less mass than this on one value is what rounding leaves of a turning point
INSET = 1e-11  # of a panel, whose very ends may lie on a jump
_HIGHEST_KINK = 6  # a kink in a higher derivative of the distribution function needs no edge of its own

UNDEFINED = "what its stages carry may be undefined or infinite"

_NODES = -np.cos(np.pi * np.arange(DEGREE + 1) / DEGREE)
_TO_CHEBYSHEV = np.linalg.inv(np.cos(np.outer(np.arccos(_NODES), POWERS))).T
# A series is kept in powers of the way from the low end, where its rounding is then as small as its value.
_TO_POWERS = np.array(
    [[k and (-1.0) ** (n - k) * 4**k * n / (n + k) * math.comb(n + k, 2 * k) for k in POWERS] for n in POWERS]
)
_EVEN = np.pad([0.5, 0.5], (0, DEGREE - 1))  # the Chebyshev series of a unit mass that is spread evenly


def _by_state(states: int, own: Array, columns: Sequence[Array], fills: Sequence[Any]) -> list[Array]:
    """Each column as a table with a row for each state. `own` ascends."""
    counts = np.bincount(own, minlength=states)
    place = np.arange(len(own)) - (counts.cumsum() - counts)[own]
    tables = [np.zeros((states, max(1, counts.max()), *column.shape[1:])) for column in columns]
    for table, column, fill in zip(tables, columns, fills, strict=True):
        table[:] = fill
        table[own, place] = column
    return tables


def _kinks_within(kinks: tuple[Array, ...], low: Array, high: Array) -> tuple[Array, Array]:
    """The rough ones, each once."""
    own, column = np.nonzero(
        (kinks[1] <= _HIGHEST_KINK) & (kinks[0] >= low[:, None]) & (kinks[0] <= high[:, None])
    )
    order = np.lexsort([kinks[0][own, column], own])
    own, places, orders = own[order], kinks[0][own, column][order], kinks[1][own, column][order]
    apart = np.diff(places, prepend=0) > 30 * ROUNDING * np.abs(places)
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
        good |= high - low <= ROUNDING * np.abs(low) + 1e-290
        done.append((own[good], ends[good], series[good]))
        if good.all():
            return list(map(np.concatenate, zip(*done, strict=True)))
        if sum(len(part[0]) for part in done) + (~good).sum() > meter.get().most_panels * states:
            raise Unlisted(ROUGH)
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
    law: Law, cutoff: float, low: Any = -math.inf, high: float = math.inf, graded: bool = False
) -> Panels:
    """The part of it from `low` to `high`. If `graded`, panels shrink to an end where the density vanishes."""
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
        allowed = _TOLERANCE * np.abs(tails).max(1, initial=0) ** _TAIL_POWER + math.exp(-cutoff)
        allowed += law.rounding(y, own) + ROUNDING * mass * np.abs(y).max(1, initial=0) / (high - low)
        good, series = _series(masses, masses @ _TO_CHEBYSHEV, allowed)
        lean = 1.0 * (masses[:, -5] < 0.53 * mass) - (masses[:, 4] > 0.47 * mass)
        if graded:
            sparse = _VANISHING * mass
            first = (low <= span[0][own]) & (masses[:, 1] < sparse)
            good &= (mass < _FAINT) | ~(first | ((high >= span[1][own]) & (mass - masses[:, -2] < sparse)))
        good |= (mass < _LUMP) & (high - low < _FINEST * np.abs(low - law.centre[own]))
        return good, lean, np.column_stack([low, high]), series

    own, column = np.nonzero(np.diff(edges) > 0)
    own, ends, series = _refined(fit, own, edges[own, column], edges[own, column + 1], states)
    return _assembled(own, ends, series, kinks, first, cutoff)


def tidied(parts: Sequence[Panels], cutoff: float) -> Panels:
    """Their sum, as atoms and panels that do not overlap."""
    smooth, atoms = Panels.joined(parts).split(cutoff)
    return Panels.joined([fitted(smooth, cutoff), *atoms] if smooth.total.any() else atoms or [smooth])


def stretched(
    panels: Panels, function: Callable[[Array, Array], Array], cuts: Array, inner: Array, cutoff: float
) -> Panels:
    """As `mapped`, for a function that is affine between `cuts`. `inner` holds two points of each piece.

    A level piece, as of a capped draw, becomes an atom.
    """
    (smooth, atoms), every = panels.split(cutoff), np.arange(len(panels.total))

    def values(z: Array) -> Array:
        if not np.isfinite(found := function(z, every)).all():
            raise Unlisted(UNDEFINED)
        return found.T

    parts = [Panels.atom(values(atom.low)[0], atom.total) for atom in atoms]
    ranges = itertools.pairwise([-np.inf, *cuts, np.inf]) if smooth.total.any() else ()
    for ends, points in zip(ranges, inner.T, strict=False):
        if (own := fitted(smooth, cutoff, *ends)).total.any():
            first, second = values(np.tile(points, (len(every), 1)))
            slope = np.nan_to_num((second - first) / (points[1] - points[0]))  # two cuts may all but meet
            parts.append(own.affine(first - slope * points[0], slope))
    return tidied(parts or [smooth], cutoff)


def weighted(panels: Panels, weight: Callable[[Array, Array], Array], cutoff: float) -> Panels:
    """Its density times a smooth chance, which takes points and the state of each row of them."""
    states, count = panels.low.shape
    lows, highs = panels.low.ravel(), panels.high.ravel()

    def fit(panel: Array, first: Array, last: Array) -> tuple[Array, Array, Array, Array]:
        share = _places(first, last)
        y, inside = (
            lows[panel, None] * (1 - u) + highs[panel, None] * u
            for u in (share, share.clip(INSET, 1 - INSET))
        )
        density = polynomial(panels.flat[3][:, panel, None], share) * (last - first)[:, None] / 2
        series = np.polynomial.chebyshev.chebint(
            (density * weight(inside, panel // count)) @ _TO_CHEBYSHEV, axis=1
        )
        mass, whole = 2 * series[:, 1::2].sum(1), np.abs(density).max(1, initial=0)
        allowed = _TOLERANCE * np.abs(mass) ** _TAIL_POWER + ROUNDING * whole + math.exp(-cutoff)
        series[:, -3] += series[:, -1]  # so the mass is kept
        good, series = _series(mass[:, None], series[:, :-1], allowed * (np.abs(series[:, -1]) <= allowed))
        return good, 0 * mass, y[:, [0, -1]], series

    panel = np.flatnonzero(panels.mass)
    panel, ends, series = _refined(fit, panel, np.zeros(len(panel)), np.ones(len(panel)), states)
    ends[:, 1] = np.maximum(ends[:, 1], np.nextafter(ends[:, 0], np.inf))
    return _assembled(panel // count, ends, series, panels.kinks, panels.centre, cutoff)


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
            raise Unlisted(UNDEFINED)
        finite = np.isfinite(y).all(1)
        y = np.where(np.isfinite(y), y, y[:, [DEGREE // 2]])
        below = polynomial(panels.flat[2][:, panel, None], share)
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
            np.polynomial.chebyshev.chebvander(v[straight], DEGREE), below[straight, :, None]
        )[..., 0]
        floor = ROUNDING * np.abs(masses[panel]) + math.exp(-cutoff)
        good, series = _series(
            below, series, _TOLERANCE * mass**_TAIL_POWER + ROUNDING * mass * size / width + floor
        )
        flat = width <= 30 * ROUNDING * size
        series[flat] = below[flat, -1:] * _EVEN
        atom = flat & ((mass > _SMALLEST_ATOM) | (lows[panel] == highs[panel]))
        ends[:, 1] = np.where(atom, ends[:, 0], np.maximum(ends[:, 1], np.nextafter(ends[:, 0], np.inf)))
        lean = 1.0 * (v[:, DEGREE // 2] < -0.4) - (v[:, DEGREE // 2] > 0.4)
        lump = (mass < _LUMP) & (width < _FINEST * np.abs(ends[:, 0] - centre[panel // count]))
        return good | flat | lump | (mass <= floor), np.where(falls[:, 0], -lean, lean), ends, series

    panel = np.flatnonzero(masses)
    panel, ends, series = _refined(fit, panel, np.zeros(len(panel)), np.ones(len(panel)), states)
    result = _assembled(panel // count, ends, series, panels.kinks, np.zeros(states), cutoff)
    places = np.hstack([function(panels.kinks[0], np.arange(states)), np.column_stack(result.span)])
    orders = np.hstack([panels.kinks[1], np.full((states, 2), _HIGHEST_KINK)])
    return dataclasses.replace(result, kinks=_kinks_within((places, orders), *result.span))
