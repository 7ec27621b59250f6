"""The expectation of a table over counts of rows, as a short polynomial with a known error.

Counts of several kinds of row are nested binomials (see splits.py). In each share u the expectation is a polynomial
of degree n, and at a complex u it is at most (|u| + |1 − u|)ⁿ times the table's largest entry, however rough the
table is. So a Chebyshev series of degree about 7√n stands in for it, and for a smooth table a far shorter one.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from sdtframe.experiment.finite import count_reach
from sdtframe.numerics import chebyshev
from sdtframe.numerics.arrays import Array, chunks, product
from sdtframe.numerics.enclosure import Enclosure, within
from sdtframe.numerics.enclosure.series import enclosed_series
from sdtframe.numerics.enclosure.taylor import ROUNDING

MOST_NESTED_ROWS = (
    1900  # with more than two kinds of row; beyond it the scaled binomial coefficients overflow
)
ERROR = 1e-13  # of each interpolation, and allowed for its rounding, relative to the table
ELLIPSES = np.geomspace(1e-4, 12, 120)  # log ρ
_NODES_AT_ONCE, _CUTOFF = 48, 40.0  # counts less probable than exp(−cutoff) are far within that error
_UNLIKELY = 60.0  # counts beyond this cutoff join the error, and so do not set the scale of the rest
_NUMBERS_AT_ONCE = 2**17
_FEWEST_TO_PART = 3  # shares; with fewer, one series for all features is quicker
_LOG_ROUNDING = 1e-12
_BLOCKS, _FEWEST_ROWS = 2500, 40  # with fewer rows, most counts are likely in any box


@dataclass(frozen=True)
class Share:
    """Of one split among `rows`, with the signs of the `earlier` counts in it. It lies from `low` to `high`."""

    rows: int
    earlier: tuple[int, ...]
    low: float
    high: float
    degree: int
    # The least and the most that it is in any state, if its counts are of all the rows.
    spanned: tuple[float, ...] = field(default=(), kw_only=True)

    @classmethod
    def within(cls, rows: int, earlier: tuple[int, ...], low: float, high: float) -> Share:
        """Over that range, or over all of [0, 1] if that takes a lower degree."""
        low, high = max(0, low - 1e-9), min(1, high + 1e-9)
        across, up = (high - low) / 2 * np.cosh(ELLIPSES), (high - low) / 2 * np.sinh(ELLIPSES)
        corners = (low + high) / 2 + np.array([[-1], [1]]) * across + 1j * up  # the bound is convex in u
        part = chebyshev.degree_for(
            rows * np.log(np.abs(corners) + np.abs(1 - corners)).max(0), ELLIPSES, ERROR
        )
        whole = min(rows, chebyshev.degree_for(rows * np.log(np.cosh(ELLIPSES)), ELLIPSES, ERROR))
        spanned = () if earlier else (low, high)
        return cls(rows, earlier, *((low, high, part) if part < whole else (0, 1, whole)), spanned=spanned)

    @property
    def nodes(self) -> Array:
        return self.low + (self.high - self.low) * (1 + chebyshev.nodes(self.degree)) / 2

    def likely(self) -> slice:
        """The counts that are not too improbable to matter, in any state."""
        mean, reach = self.window(np.array(self.spanned), _UNLIKELY)
        return slice(max(0, int(mean[0] - reach[0])), math.ceil(mean[1] + reach[1]) + 1)

    def window(self, u: Array, cutoff: float) -> tuple[Array, Array]:
        """The mean count, and how far from it lie those more probable than exp(−cutoff)."""
        return self.rows * u, count_reach(self.rows, u, cutoff)

    def ratios(self, k: Array, u: Array) -> tuple[Array, Array]:
        """The two factors of P(k + 1) / P(k)."""
        return (self.rows - k) / (k + 1), u / (1 - u)

    def means(self, table: Array) -> Array:
        return _means(table, self)


def _banded_means(table: Array, share: Share, u: Array) -> Array:
    """row × node, at neighbouring nodes: only the counts that are likely at one of them matter."""
    mean, reach = share.window(u, _CUTOFF)
    first, last = max(0, int((mean - reach).min())), min(table.shape[1] - 1, math.ceil((mean + reach).max()))
    band, k = table[:, first : last + 1], np.arange(first, last + 1)
    if len(table) < len(u) and (band == band[:, :1]).all():
        return np.repeat(1.0 * band[:, :1], len(u), 1)
    # Ratios of neighbouring probabilities keep the digits that the logarithms of factorials would lose.
    (ways, odds), middle = share.ratios(k[:-1], u), len(u) // 2
    logs = np.append(0, np.log(ways * odds[middle]).cumsum())
    logs = logs[:, None] + np.outer(k - k[logs.argmax()], np.log(odds / odds[middle]))
    weights = np.exp(np.maximum(logs - logs.max(0), -200))
    return band @ (weights / weights.sum(0))


def _means(table: Array, share: Share) -> Array:
    """Replaces the last axis, which counts one kind of row, by the means at the Chebyshev nodes."""
    from scipy.special import gammaln

    n, k, u = share.rows, np.arange(share.rows + 1), share.nodes
    if not share.earlier:
        flat = table.reshape(-1, table.shape[-1])
        means = np.hstack([_banded_means(flat, share, u[part]) for part in chunks(len(u), _NODES_AT_ONCE)])
        return means.reshape(*table.shape[:-1], len(u))
    log_factorial = gammaln(k + 1.0)
    # With r rows left, the weights are C(r, k) × oddsᵏ × (1 − u)ʳ: one matrix product serves every r.
    left = n * (1 not in share.earlier) + product([k] * len(share.earlier)).astype(int) @ share.earlier
    left = np.maximum(left, 0)
    rest = np.maximum(k[:, None] - k, 0)
    ways = np.exp(log_factorial[:, None] - log_factorial - log_factorial[rest] - k[:, None] * math.log(2) / 2)
    ways *= k <= k[:, None]
    rows = table.reshape(-1, len(left), n + 1)
    means = np.empty((*rows.shape[:2], len(u)))
    for mirrored in (False, True):  # so that the odds are at most 1
        nodes = (u > 0.5) == mirrored
        logs = np.outer(k, -np.abs(np.log(u[nodes]) - np.log1p(-u[nodes])))
        odds = np.exp(logs, out=np.zeros(logs.shape), where=logs > -700)
        totals = ways @ odds
        for part in chunks(len(left), _NUMBERS_AT_ONCE / len(rows) / (n + 1)):
            own, counts = left[part], slice(left[part].max() + 1)
            values = (
                np.take_along_axis(rows[:, part], rest[None, own, counts], 2)
                if mirrored
                else rows[:, part, counts]
            )
            sums = (values * ways[own, counts]).reshape(-1, counts.stop) @ odds[counts]
            means[:, part, nodes] = sums.reshape(len(rows), len(own), -1) / totals[own]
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
        from scipy.special import entr

        def divergence(count: Array, chance: Array) -> Array:
            logs = np.log(np.maximum(np.column_stack([chance, 1 - chance]), 1e-300))
            return -logs @ [count, 1 - count] - (entr(count) + entr(1 - count)) - _LOG_ROUNDING

        first, last = starts / rows, (np.append(starts[1:], rows + 1) - 1) / rows
        above = divergence(first, share.high) * (first > share.high[:, None])
        below = divergence(last, share.low) * (last < share.low[:, None])
        return np.exp(-np.clip(rows * (above + below), 0, 40))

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
    """`tables` run table × feature × the count of each share. Coefficients below `negligible` of a feature join the error.

    If they hold the means already, `extremes` gives the least and the most of each feature.
    """

    def __init__(
        self, tables: Array, shares: Sequence[Share], negligible: float, extremes: Array | None = None
    ) -> None:
        self.shares, table = shares, tables.reshape(-1, *tables.shape[2:])
        flat = table.reshape(len(table), -1) if extremes is None else extremes
        self.low, self.high = flat.min(1).astype(float), flat.max(1).astype(float)
        size = np.maximum(-self.low, self.high)
        independent = all(
            type(own) is Share and not own.earlier and own.rows >= _FEWEST_ROWS for own in shares
        )
        self.blocks = (
            _Blocks(tables, shares) if independent and (len(shares) > 1 or shares[0].rows > _BLOCKS) else None
        )
        self.error: Array = np.zeros(len(table))
        if extremes is None and size.max() > 1 and all(share.spanned for share in shares):
            likely = np.abs(table[:, *(share.likely() for share in shares)])
            usual = likely.max(tuple(range(1, table.ndim)), keepdims=True)
            if (usual.ravel() < size / 2).any():
                self.error += 2 * len(shares) * math.exp(-_UNLIKELY) * size
                table, size = np.clip(table, -usual, usual), usual.ravel()
        self.error += 2 * ERROR * size * len(shares)
        series = table.astype(float, copy=False)
        for done, share in enumerate(reversed(shares)):
            series = chebyshev.series_through(share.means(series))
            # The axes that are series already add up; of those that are counts still, the worst decides.
            sizes = np.abs(series[..., ::-1]).reshape(
                len(series), math.prod(series.shape[1 : 1 + done]), -1, share.degree + 1
            )
            sizes = sizes.sum(1) if done else sizes[:, 0]
            tails = sizes.cumsum(-1, out=sizes).max(1)[:, ::-1]
            kept = max(1, int((tails > negligible * size[:, None]).any(0).sum()))
            self.error += tails[:, kept] if kept <= share.degree else 0
            self.error += ROUNDING * tails[:, :kept] @ np.arange(kept)  # of the Chebyshev polynomials
            series = np.moveaxis(series[..., :kept], -1, 1)
        series = series.reshape(*tables.shape[:2], *series.shape[1:])
        self.low, self.high, self.error = (
            own.reshape(tables.shape[:2]) for own in (self.low, self.high, self.error)
        )
        self.groups = list(self._by_axes(series, negligible * size.reshape(tables.shape[:2])))

    def _by_axes(self, series: Array, negligible: Array) -> Iterator[tuple[Array, Array, Array]]:
        """Features that move with the same shares, those shares, and the series in them alone."""
        axes, sizes = np.arange(len(self.shares)), np.abs(series)
        moving = np.stack([np.moveaxis(sizes, 2 + k, -1)[..., 1:].sum((*2 + axes,)) for k in axes], -1)
        moves: Any = (moving > negligible[..., None]).any(0) | (len(axes) < _FEWEST_TO_PART)
        moves[~moves.any(1)] = moves[moves.any(1).argmax()] | (not moves.any())
        self.error += (moving * ~moves).sum(-1)
        for own in np.unique(moves, axis=0):
            features, index = (moves == own).all(1), (slice(None) if k else 0 for k in own)
            yield features.nonzero()[0], axes[own], np.ascontiguousarray(series[..., *index][:, features])

    @property
    def work(self) -> float:
        """Of one box: the first axis is mostly shared."""
        return sum(own[0].size / own.shape[2] / 2 + 8 * sum(own.shape[2:]) for _, _, own in self.groups)

    def __call__(self, shares: Sequence[Enclosure], owner: Array) -> Enclosure:
        """box × feature, from the table that is each box's `owner`."""
        places = [
            within((value - (own.low + own.high) / 2) * (2 / (own.high - own.low)), -1, 1)
            for value, own in zip(shares, self.shares, strict=True)
        ]
        parts: Any = [
            enclosed_series(series, owner, [places[k] for k in axes]) for _, axes, series in self.groups
        ]
        order = np.argsort(np.concatenate([features for features, _, _ in self.groups]))
        found: Any = np.concatenate(parts, 1)[:, order] if len(parts) > 1 else parts[0]
        rounded = self.error[owner]
        least, most = self.blocks(shares, owner) if self.blocks else (self.low[owner], self.high[owner])
        low, high = np.maximum(least, found.low - rounded), np.minimum(most, found.high + rounded)
        model = found.nudged(rounded, low, high).model
        return found.variables.tightest(model, low, high, lambda: model.spread)
