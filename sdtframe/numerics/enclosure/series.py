"""A Chebyshev series in several arguments, at arguments that are enclosures.

One axis after another, the series is restricted to the argument's range, where a few terms describe it. Boxes that
agree on the axes so far share that work. Every term that is dropped is at most its coefficient in size.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence

import numpy as np

from sdtframe.numerics import chebyshev
from sdtframe.numerics.arrays import Array, chunks, distinct_rows, product
from sdtframe.numerics.enclosure.number import Enclosure, Meter
from sdtframe.numerics.enclosure.taylor import BASE, ROUNDING, Monomials, Taylor, apportioned

_NUMBERS_AT_ONCE = 2**17
_WORTH_A_CALL = 2**13  # numbers that would otherwise be copied
_MORE = {
    1: 6,
    2: 3,
    3: 2,
    4: 1,
}  # degrees beyond the polynomial's, by the axes: they tell where a series is flat


def enclosed_series(series: Array, owner: Array, arguments: Sequence[Enclosure]) -> Enclosure:
    """box × feature. `series` runs owner × feature × the degree in each argument,
    and the arguments lie in [−1, 1]."""
    variables, degrees = arguments[0].variables, [size - 1 for size in series.shape[2:]]
    orders = tuple(min(degree, variables.order + _MORE.get(len(degrees), 0)) for degree in degrees)
    steps, missed, place = [], [], owner
    direct: list[int | None] = []  # for a step that is one of the variables, its monomial
    for x, degree, order in zip(arguments, degrees, orders, strict=True):
        radius = np.clip(np.abs(x.high - x.low) / 2, 1e-13, 1)
        centre = np.clip((x.low + x.high) / 2, radius - 1, 1 - radius)
        model = x.model.pruned()
        own, (*lower, last) = model.terms, model.monomials
        radius = np.where(own[-1] < 0, -radius, radius) if len(lower) == 1 else radius
        steps.append(model.shifted(-centre).scaled(1 / radius))
        is_variable = len(lower) == 1 and last in BASE ** np.arange(variables.count) and last not in direct
        spans = is_variable and (np.abs(own[0] - centre) + np.abs(own[1] - radius)).max() < 1e-12
        direct.append(last if spans else None)
        series = series.reshape(*series.shape[:2], degree + 1, -1)
        series, place, own = _restricted(series, place, centre, radius, order, variables.meter)
        missed.append(own)
    monomials, shape, kept, to_powers, weights = _plan(orders, variables.order, tuple(direct))
    series = series.reshape(*series.shape[:2], -1)
    sums = np.moveaxis((np.abs(series) @ weights)[place], -1, 0)
    total, dropped, slopes = sums[0], sums[1 : 1 + len(steps)], sums[1 + len(steps) :]
    error = np.zeros((variables.count + 1, *total.shape))
    for step, variable, own, beyond, slope in zip(steps, direct, missed, dropped, slopes, strict=True):
        if variable is not None:  # the step differs from its variable by rounding
            off = np.abs(step.terms[0]) + np.abs(step.terms[1] - 1) + step.slack
            error[-1] += slope * np.minimum(off, 2)[:, None]
        error += apportioned(own + beyond, step.spread[..., None])
    constant = series[place, :, 0]
    error[-1] += 8 * ROUNDING * (np.abs(constant) + slopes.sum(0))
    terms = to_powers @ series[..., kept][place].reshape(-1, len(kept)).T
    spread = np.zeros((variables.count + 1, *shape, *total.shape))
    model = Taylor(variables.order, monomials, terms.reshape(len(monomials), *shape, *total.shape), spread)
    others = [step for step, variable in zip(steps, direct, strict=True) if variable is None]
    model = _composed(model, others)
    variables.meter.add(series.size + terms.size * (2 + 6 * len(others)), 6 * (len(steps) + len(others)))
    reach = total + sum(missed) + 8 * ROUNDING * (np.abs(constant) + total)
    model = Taylor(model.order, model.monomials, model.terms, model.error + error)
    return Enclosure(variables, model, constant - reach, constant + reach)


def _restricted(
    series: Array, place: Array, centre: Array, radius: Array, order: int, meter: Meter
) -> tuple[Array, Array, Array]:
    """From prefix × feature × axis × others to pair × feature × others × the axis on the pair's interval.

    Gives also each box's place among the pairs, and what was cut off (box × feature).
    """
    first, interval = distinct_rows(np.column_stack([centre, radius]))
    at_nodes, tails = chebyshev.restricted(centre[first], radius[first], series.shape[2] - 1, order)
    pairs, place = np.unique(place * len(first) + interval, return_inverse=True)
    prefix, interval = np.divmod(pairs, len(first))
    result = np.empty((len(pairs), series.shape[1], series.shape[3], order + 1))
    starts = np.flatnonzero(np.diff(prefix, prepend=-1))
    if series[0].size * len(pairs) > _WORTH_A_CALL * len(starts):
        missed = np.empty(result.shape[:2])
        for start, stop in zip(starts, [*starts[1:], len(pairs)], strict=True):
            own, rows = series[prefix[start]], interval[start:stop]
            # One wide product reads the series once, where one for each interval would read it again and again.
            wide = own.swapaxes(1, 2) @ at_nodes.take(rows, 1).reshape(own.shape[1], -1)
            result[start:stop] = wide.reshape(*wide.shape[:2], len(rows), -1).transpose(2, 0, 1, 3)
            missed[start:stop] = tails[rows] @ (np.abs(own) @ np.ones(own.shape[2])).T
    else:
        for part in chunks(len(pairs), _NUMBERS_AT_ONCE / (series[0].size + at_nodes[:, 0].size)):
            own = at_nodes.take(interval[part], 1).swapaxes(0, 1)
            np.matmul(series[prefix[part]].swapaxes(2, 3), own[:, None], out=result[part])
        sizes = np.abs(series).reshape(-1, series.shape[3]) @ np.ones(series.shape[3])
        missed = np.einsum("pfi,pi->pf", sizes.reshape(series.shape[:3])[prefix], tails[interval])
    meter.add(at_nodes.size + series[0].size * (len(starts) / 4 + len(pairs) * (order + 1) / 120), 0)
    return chebyshev.series_through(result), place, missed[place]


@functools.lru_cache(256)
def _plan(
    orders: tuple[int, ...], order: int, direct: tuple[int | None, ...]
) -> tuple[Monomials, tuple[int, ...], Array, Array, Array]:
    """How a short series becomes polynomials in the `direct` variables, one for each power of the other steps.

    Gives their monomials, the shape of those powers, the terms that are kept, the matrix from them, and weights
    that sum the sizes of the terms: all but the constant; by axis, the dropped; and by axis, Markov's bound on the slope.
    """
    powers = product([np.arange(own + 1) for own in orders]).astype(int)
    degree = powers.sum(1)
    low = powers[kept := np.flatnonzero(degree <= order)]
    matrix = np.prod([chebyshev.to_powers(order)[own[:, None], own] for own in low.T], 0)
    monomials, row = np.unique(low @ [own or 0 for own in direct], return_inverse=True)
    others = [axis for axis, own in enumerate(direct) if own is None]
    shape = tuple(min(orders[axis], order) + 1 for axis in others)
    to_powers = np.zeros((len(monomials), *shape, len(kept)))
    to_powers[(row, *low.T[others])] = matrix.T
    dropped = powers / np.maximum(degree, 1)[:, None] * (degree > order)[:, None]
    weights = np.column_stack([degree > 0, dropped, powers**2 * (degree <= order)[:, None]])
    return tuple(monomials.tolist()), shape, kept, to_powers.reshape(-1, len(kept)), weights


def _composed(model: Taylor, steps: Sequence[Taylor]) -> Taylor:
    """Σ model[powers] × those powers of `steps`, by Horner's rule."""
    for step in steps:
        step, whole = step.rearranged(lambda own: own[..., None]), model
        model = whole.rearranged(lambda own: own[:, -1])
        for power in reversed(range(whole.shape[0] - 1)):
            model = model.times(step).plus(whole.rearranged(operator.itemgetter((slice(None), power))))
    return model
