"""The expectation of a table over counts of rows, as a short polynomial with a known error.

Counts of several kinds of row are a chain of binomials: the first kind's share of all rows, the second's of the
rest, and so on. In each share u the expectation is a polynomial of degree n, and at a complex u it is at most
(|u| + |1 − u|)ⁿ times the table's largest entry, however rough the table is. So a Chebyshev series of degree
about 7√n stands in for it, and for a smooth table a far shorter one.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sdtframe.numerics import chebyshev
from sdtframe.numerics.arrays import Array, chunks, distinct_rows, product
from sdtframe.numerics.enclosure import Enclosure, within
from sdtframe.numerics.enclosure.taylor import ROUNDING, Taylor, apportioned

MOST_NESTED_ROWS = (
    1900  # with more than two kinds of row; beyond it the scaled binomial coefficients overflow
)
ERROR = 1e-13  # of each interpolation, and allowed for its rounding, relative to the table
ELLIPSES = np.geomspace(1e-4, 12, 120)  # log ρ
_NUMBERS_AT_ONCE = 2**20
_BLOCKS, _FEWEST_ROWS = 2500, 40  # with fewer rows, most counts are likely in any box


@dataclass(frozen=True)
class Share:
    """One link of a chain: `depth` kinds come before it among `rows`, and it lies from `low` to `high`."""

    rows: int
    depth: int
    low: float
    high: float
    degree: int

    @classmethod
    def within(cls, rows: int, depth: int, low: float, high: float) -> Share:
        """Over that range, or over all of [0, 1] if that takes a lower degree."""
        low, high = max(0, low - 1e-9), min(1, high + 1e-9)
        across, up = (high - low) / 2 * np.cosh(ELLIPSES), (high - low) / 2 * np.sinh(ELLIPSES)
        corners = (low + high) / 2 + np.array([[-1], [1]]) * across + 1j * up  # the bound is convex in u
        part = chebyshev.degree_for(
            rows * np.log(np.abs(corners) + np.abs(1 - corners)).max(0), ELLIPSES, ERROR
        )
        whole = min(rows, chebyshev.degree_for(rows * np.log(np.cosh(ELLIPSES)), ELLIPSES, ERROR))
        return cls(rows, depth, low, high, part) if part < whole else cls(rows, depth, 0, 1, whole)

    def means(self, table: Array) -> Array:
        return _binomial_means(table, self)


def shares_of(chances: Enclosure) -> list[Enclosure]:
    """From box × kind of row: each kind's chance, given that a row is none of the earlier kinds."""
    later = (chances[:, k] / chances[:, k:].sum(-1) for k in range(1, chances.shape[1] - 1))
    return [within(share, 0, 1) for share in (chances[:, 0], *later)][: chances.shape[1] - 1]


def _binomial_means(table: Array, share: Share) -> Array:
    """Replaces the last axis, which counts one kind of row, by the means at the Chebyshev nodes."""
    from scipy.special import gammaln

    n, k = share.rows, np.arange(share.rows + 1)
    u = share.low + (share.high - share.low) * (1 + chebyshev.nodes(share.degree)) / 2
    log_factorial = gammaln(k + 1.0)
    if not share.depth:
        logs = (
            np.outer(k, np.log(u))
            + np.outer(n - k, np.log1p(-u))
            - (log_factorial + log_factorial[::-1])[:, None]
        )
        logs -= logs.max(0)
        weights = np.exp(logs, out=np.zeros(logs.shape), where=logs > -200)
        return (table.reshape(-1, n + 1) @ (weights / weights.sum(0))).reshape(*table.shape[:-1], len(u))
    # With r rows left, the weights are C(r, k) × oddsᵏ × (1 − u)ʳ: one matrix product serves every r.
    left = np.maximum(n - product([k] * share.depth).sum(1).astype(int), 0)
    rest = np.maximum(k[:, None] - k, 0)
    ways = np.exp(log_factorial[:, None] - log_factorial - log_factorial[rest] - k[:, None] * math.log(2) / 2)
    ways *= k <= k[:, None]
    rows, means = table.reshape(-1, len(left), n + 1), np.empty((table.size // (n + 1), len(u)))
    for mirrored in (False, True):  # so that the odds are at most 1
        nodes = (u > 0.5) == mirrored
        logs = np.outer(k, -np.abs(np.log(u[nodes]) - np.log1p(-u[nodes])))
        odds = np.exp(logs, out=np.zeros(logs.shape), where=logs > -700)
        own = np.take_along_axis(rows, rest[left][None], 2) if mirrored else rows
        sums = ((own * ways[left]).reshape(-1, n + 1) @ odds).reshape(len(rows), len(left), -1)
        means[:, nodes] = (sums / (ways @ odds)[left]).reshape(len(means), -1)
    return means.reshape(*table.shape[:-1], len(u))


class _Blocks:
    """The least and the most of each table on blocks of counts. Where it is level over all likely counts, these
    bound its expectation at once, however wide the box."""

    def __init__(self, tables: Array, shares: Sequence[Share]) -> None:
        self.shares = shares
        most = round(_BLOCKS ** (1 / max(2, len(shares))))
        self.starts = [np.arange(0, own.rows + 1, own.rows // most + 1) for own in shares]
        least, highest = tables, tables
        for axis, starts in reversed(list(enumerate(self.starts, 2))):
            least, highest = (
                np.minimum.reduceat(least, starts, axis),
                np.maximum.reduceat(highest, starts, axis),
            )
        axes = tuple(range(2, tables.ndim))
        self.low, self.high = (
            least.min(axes, keepdims=True).astype(float),
            highest.max(axes, keepdims=True).astype(float),
        )
        self.gaps = np.stack([highest - self.low, self.high - least], 1)

    def _most_chance(self, share: Enclosure, rows: int, starts: Array) -> Array:
        """box × block, by Chernoff's bound."""
        from scipy.special import rel_entr

        first, last = starts / rows, (np.append(starts[1:], rows + 1) - 1) / rows
        chance = np.clip((first + last) / 2, share.low[:, None], share.high[:, None])
        count = np.clip(chance, first, last)
        return np.exp(-np.minimum(rows * (rel_entr(count, chance) + rel_entr(1 - count, 1 - chance)), 40))

    def __call__(self, shares: Sequence[Enclosure], owner: Array) -> tuple[Array, Array]:
        """box × feature."""
        first, *others = (
            self._most_chance(value, own.rows, starts)
            for value, own, starts in zip(shares, self.shares, self.starts, strict=True)
        )
        gaps = np.empty((len(owner), *self.gaps.shape[1:3]))
        for table in np.unique(owner):
            rows = owner == table
            own = np.tensordot(first[rows], self.gaps[table], (1, 2))
            for chances in others[::-1]:
                own = np.einsum("b...k,bk->b...", own, chances[rows])
            gaps[rows] = own
        low, high = (end.reshape(*self.low.shape[:2])[owner] for end in (self.low, self.high))
        rounding = ROUNDING * np.maximum(-low, high)
        return np.maximum(low, high - gaps[:, 1] - rounding), np.minimum(high, low + gaps[:, 0] + rounding)


class Interpolant:
    """`tables` run table × feature × the count of each share. Coefficients below `negligible` of a feature join the error."""

    def __init__(self, tables: Array, shares: Sequence[Share], negligible: float) -> None:
        self.shares, table = shares, tables.reshape(-1, *tables.shape[2:])
        flat = table.reshape(len(table), -1)
        self.low, self.high = flat.min(1).astype(float), flat.max(1).astype(float)
        size = np.maximum(-self.low, self.high)
        independent = all(not share.depth and share.rows >= _FEWEST_ROWS for share in shares)
        self.blocks = _Blocks(tables, shares) if independent and len(shares) > 1 else None
        self.error = 2 * ERROR * size * len(shares)
        series = table.astype(float, copy=False)
        for done, share in enumerate(reversed(shares)):
            series = share.means(series)
            series = (series.reshape(-1, share.degree + 1) @ chebyshev.fit(share.degree)).reshape(
                series.shape
            )
            # The axes that are series already add up; of those that are counts still, the worst decides.
            sizes = np.abs(series).reshape(
                len(series), math.prod(series.shape[1 : 1 + done]), -1, share.degree + 1
            )
            tails = sizes.sum(1)[..., ::-1].cumsum(-1)[..., ::-1].max(1)
            kept = max(1, int((tails > negligible * size[:, None]).any(0).sum()))
            self.error += tails[:, kept] if kept <= share.degree else 0
            series = np.moveaxis(series[..., :kept], -1, 1)
        self.series = np.ascontiguousarray(series).reshape(*tables.shape[:2], *series.shape[1:])
        self.low, self.high, self.error = (
            own.reshape(tables.shape[:2]) for own in (self.low, self.high, self.error)
        )

    @property
    def work(self) -> float:
        """Of one box: the first axis is mostly shared."""
        return self.series[0].size / self.series.shape[2] + 8 * sum(self.series.shape[2:])

    def __call__(self, shares: Sequence[Enclosure], owner: Array) -> Enclosure:
        """box × feature, from the table that is each box's `owner`."""
        variables, count = shares[0].variables, len(shares[0])
        used, place = np.unique(owner, return_inverse=True)
        series = self.series[used, :, None]  # prefix × feature × powers so far × axes to come
        steps, orders = [], []
        error = np.zeros((variables.count + 1, count, self.low.shape[1]))
        error[-1] = self.error[owner]
        for value, share in zip(shares, self.shares, strict=True):
            x = within((value - (share.low + share.high) / 2) * (2 / (share.high - share.low)), -1, 1)
            radius = np.clip(np.abs(x.high - x.low) / 2, 1e-13, 1)
            centre = np.clip((x.low + x.high) / 2, radius - 1, 1 - radius)
            steps.append(x.model.shifted(-centre).scaled(1 / radius))
            series, place, missed, order = _expanded(
                series, place, centre, radius, variables.order, len(shares)
            )
            orders.append(order)
            error += apportioned(missed, steps[-1].spread[..., None])
        powers = product([np.arange(order + 1) for order in orders]).astype(int)
        degree, series = powers.sum(1), series.reshape(len(series), self.low.shape[1], -1)
        # A power that the polynomial has no room for is at most 1 in size.
        beyond = np.abs(series) @ (
            powers / np.maximum(degree, 1)[:, None] * (degree > variables.order)[:, None]
        )
        for axis, step in enumerate(steps):
            error += apportioned(beyond[place, :, axis], step.spread[..., None])
        kept = (series * (degree <= variables.order)).reshape(*series.shape[:2], *(k + 1 for k in orders))
        kept = kept[(place, slice(None), *(slice(variables.order + 1),) * len(steps))]
        model = _composed(np.moveaxis(kept, (0, 1), (-2, -1)), steps, variables.order)
        variables.meter.add(count * self.work + model.terms.size * (2 * len(steps) + 2), 12 * len(steps))
        model = Taylor(model.order, model.monomials, model.terms, model.error + error)
        low, high = self.blocks(shares, owner) if self.blocks else (self.low[owner], self.high[owner])
        return variables.tightest(
            model, low, high, lambda: np.sum([step.spread for step in steps], 0)[..., None]
        )


def _expanded(
    series: Array, place: Array, centre: Array, radius: Array, order: int, axes: int
) -> tuple[Array, Array, Array, int]:
    """Turns the next axis into powers of the step from each centre. Boxes that agree so far share the work.

    Gives the new series, each box's place among them, what was cut off (box × feature), and the highest power.
    """
    first, interval = distinct_rows(np.column_stack([centre, radius]))
    degree = series.shape[3] - 1
    # Over a wide interval, more powers than the polynomial keeps still tell that the function is flat there.
    order = min(degree, order + int(min(6, 2 * degree * np.median(radius))) * (axes <= 2))
    terms, tails = chebyshev.expansions(centre[first], radius[first], degree, order)
    pairs, place = np.unique(place * len(first) + interval, return_inverse=True)
    prefix, interval = np.divmod(pairs, len(first))
    flat: Array = series.reshape(len(series), -1, degree + 1, math.prod(series.shape[4:]))
    sizes = np.abs(series).reshape(*series.shape[:4], -1).sum((2, 4))
    missed = (sizes[prefix] * tails[interval, None]).sum(-1)
    # With the Chebyshev axis first, each pair is one matrix product.
    flat = np.ascontiguousarray(flat.swapaxes(1, 2)).reshape(len(series), degree + 1, -1)
    if len(series) == 1:
        result = terms[interval].reshape(-1, degree + 1) @ flat[0]
    else:
        parts = chunks(len(pairs), _NUMBERS_AT_ONCE / flat[0].size)
        result = np.concatenate([terms[interval[part]] @ flat[prefix[part]] for part in parts])
    result = result.reshape(len(pairs), order + 1, *series.shape[1:3], -1).transpose(0, 2, 3, 1, 4)
    return result.reshape(len(pairs), series.shape[1], -1, *series.shape[4:]), place, missed[place], order


def _composed(coefficients: Array, steps: Sequence[Taylor], order: int) -> Taylor:
    """Σ coefficient × the powers of `steps`, by Horner's rule. `coefficients` run each power × box × feature."""
    model = Taylor(order, (0,), coefficients[None], np.zeros((steps[0].count + 1, *coefficients.shape)))
    for step in steps:
        step, whole = step.rearranged(lambda own: own[..., None]), model
        model = whole.rearranged(lambda own: own[:, -1])
        for power in reversed(range(whole.shape[0] - 1)):
            model = model.times(step).plus(whole.rearranged(operator.itemgetter((slice(None), power))))
    return model
