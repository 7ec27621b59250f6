"""The minimiser in one parameter. Arrays of places `x` and values `f` run point × problem, with `x` ascending."""

from __future__ import annotations

import math

import numpy as np

from sdtframe.numerics.arrays import Array
from sdtframe.numerics.trials import Trials

_BASINS = 3  # the lowest dips among the candidates that are closed in on
_OUTWARD = 2.0 ** np.arange(6)[:, None]  # steps beyond the candidates, in one round
_FARTHEST = 1e150  # whose square is still a number
_ROUNDS = 200  # each at least halves a bracket or drops one of its ends
_TWINS = 1e-9  # of the candidates' range
_WINDOW = np.arange(-2, 3)[:, None, None]


class Line:
    """The points of each problem that differ from its best in one parameter."""

    def __init__(self, trials: Trials, column: int, wanted: Array) -> None:
        self.trials, self.column, self.wanted = trials, column, wanted
        self.low, self.high, self.through = trials.low[column], trials.high[column], trials.point.copy()

    def __call__(self, x: Array, wanted: Array | bool = True) -> Array:
        return self.trials(self.points(x), wanted & self.wanted)

    def points(self, x: Array) -> Array:
        points = np.repeat(self.through[None], len(x), 0)
        points[..., self.column] = x
        return points

    def minimise(self, x: Array, f: Array, steps: int) -> Array:
        """Improves the trials' best from the candidates `x`. Tells where it has converged."""
        x, f = self._without_twins(*_merged(x, f))
        x, f, enclosed = self._widened(x, f)
        if steps:
            x, f = self._with_steps_split(x, f, steps)
        best, value, closed = self._narrowed(x, f)
        better = (value <= self.trials.value) & self.wanted
        self.trials.point[better, self.column], self.trials.value[better] = best[better], value[better]
        return enclosed & closed

    def _without_twins(self, x: Array, f: Array) -> tuple[Array, Array]:
        """Two candidates that differ only by rounding would pass for a bracket, and hide the dip beside them."""
        level = np.abs(np.diff(f, axis=0)) <= self.trials.negligible(f[1:])
        twins = level & (x[1:] > x[:-1]) & (np.diff(x, axis=0) < _TWINS * (x[-1] - x[0]))
        return _merged(np.vstack([x[:1], np.where(twins, np.nan, x[1:])]), f) if twins.any() else (x, f)

    def _widened(self, x: Array, f: Array) -> tuple[Array, Array, Array]:
        """Goes beyond an outermost candidate that is the best, for as long as the function does not rise.

        So it crosses no pole. A function that levels off has its infimum there; one that falls for ever has none.
        """
        enclosed, extra_x, extra_f = np.ones(x.shape[1], bool), [x], [f]
        for sign, end, limit in ((-1, 0, self.low), (1, -1, self.high)):
            edge, level, lowest = x[end], f[end], f.min(0)
            going = self.wanted & (level <= lowest) & (edge != limit)
            inner = np.abs(x - edge)
            step = np.where(inner > 0, inner, np.inf).min(0)
            step, growth = np.where(np.isfinite(step), step, 1e-3 * np.abs(edge) + 1e-3 * (edge == 0)), 64.0
            while going.any():
                further = np.clip(edge + sign * step * _OUTWARD, self.low, self.high)
                values = self(further, going)
                before = np.vstack([level, values[:-1]])
                rose = np.logical_or.accumulate(values > before + self.trials.negligible(before))
                reached = going & np.vstack([np.ones_like(going), ~rose[:-1]])
                extra_x.append(np.where(reached, further, np.nan))
                extra_f.append(np.where(reached, values, np.inf))
                flat = (values[-1] >= values[-3]) & (values[-1] < lowest)
                gone = np.abs(further[-1]) > _FARTHEST
                falling = values[-3] - values[-1] > self.trials.negligible(lowest - values[-1])
                enclosed &= ~(going & ~rose[-1] & gone & falling)
                going &= ~(rose[-1] | flat | gone | (further[-1] == limit))
                edge, level, step = further[-1], values[-1], np.minimum(step * growth, _FARTHEST)
                growth *= 8
        return *_merged(np.vstack(extra_x), np.vstack(extra_f)), enclosed

    def _with_steps_split(self, x: Array, f: Array, cells: int) -> tuple[Array, Array]:
        """Closes in on the lowest jumps of a step function, since one may be two with a narrow dip between them."""
        finest = self.trials.resolution * np.diff(x, axis=0).max(0, initial=0)
        # A jump is reached in so many quarterings. A slope never is, and would lead on uphill for ever.
        patience = left_over = 1 + math.ceil(math.log(1 / self.trials.resolution, 4))
        for _ in range(_ROUNDS):
            lower, higher = np.minimum(f[1:], f[:-1]), np.maximum(f[1:], f[:-1])
            jumps = higher - lower > self.trials.negligible(lower)
            chosen = np.argsort(np.where(jumps, lower, np.inf), 0, kind="stable")[:cells]
            left, right = _at(x, chosen), _at(x, chosen + 1)
            wanted = _at(jumps, chosen) & (right - left > np.maximum(finest, 8 * np.spacing(np.abs(left))))
            if not (left_over and (wanted & self.wanted).any()):
                break
            lowest = f.min(0)
            inner = np.vstack([left + (right - left) * share for share in (0.25, 0.5, 0.75)])
            wanted = np.tile(wanted, (3, 1))
            x, f = _merged(
                np.vstack([x, np.where(wanted, inner, np.nan)]), np.vstack([f, self(inner, wanted)])
            )
            left_over = (
                patience if (f.min(0) < lowest - self.trials.negligible(lowest)).any() else left_over - 1
            )
        return x, f

    def _narrowed(self, x: Array, f: Array) -> tuple[Array, Array, Array]:
        """Closes in on the lowest dips. Each keeps its best point, and the two nearest on either side."""
        walls = np.pad(f, ((1, 1), (0, 0)), constant_values=np.inf)
        dips = (f < walls[:-2]) & (f <= walls[2:]) & np.vstack([x[:1] == x[:1], x[1:] > x[:-1]])
        centres = np.argsort(np.where(dips, f, np.inf), 0, kind="stable")[
            : min(_BASINS, dips.sum(0).max() or 1)
        ]
        going = _at(dips, centres) & self.wanted
        centres[0] = _middle_of_lowest(x, f)
        rows = np.clip(centres + _WINDOW, 0, len(x) - 1)
        x, f = (_at(own, rows.reshape(-1, x.shape[1])).reshape(5, -1) for own in (x, f))
        finest = self.trials.resolution * (x[3] - x[1])
        for _ in range(_ROUNDS):
            gain, inner = _next_places(x, f)
            lowest = f[2].reshape(going.shape).min(0)
            hope = (f[2] - gain).reshape(going.shape) < lowest - self.trials.negligible(lowest)
            wide = x[3] - x[1] > np.maximum(finest, 8 * np.spacing(np.abs(x[2])))
            if not (going := going & hope & wide.reshape(going.shape)).any():
                break
            wanted = going.ravel() & (inner > x[1]) & (inner < x[3]) & (inner != x[2])
            inner = np.where(wanted, inner, x[2])
            values = self(inner.reshape(-1, going.shape[1]), wanted.reshape(-1, going.shape[1]))
            x, f = _merged(
                np.vstack([x, np.where(wanted, inner, np.nan)]), np.vstack([f, values.reshape(inner.shape)])
            )
            rows = np.clip(_middle_of_lowest(x, f) + _WINDOW[:, 0], 0, len(x) - 1)
            x, f = _at(x, rows), _at(f, rows)
        x, f = x[2].reshape(going.shape), f[2].reshape(going.shape)
        best = f.argmin(0)[None]
        return _at(x, best)[0], _at(f, best)[0], np.asarray(~going.any(0))


def _at(table: Array, rows: Array) -> Array:
    return table[rows, np.arange(table.shape[1])]


def _merged(x: Array, f: Array) -> tuple[Array, Array]:
    """Sorted, without NaN or repeated places. A problem with fewer points than others repeats its last."""
    order = np.argsort(x, 0, kind="stable")
    x, f = _at(x, order), _at(f, order)
    kept = np.vstack([np.ones_like(x[:1], bool), x[1:] > x[:-1]])
    count = kept.sum(0)
    order = _at(np.argsort(~kept, 0, kind="stable"), np.minimum(np.arange(count.max())[:, None], count - 1))
    return _at(x, order), _at(f, order)


def _middle_of_lowest(x: Array, f: Array) -> Array:
    """The row of the lowest value. On a plateau it is the middle one, whose value hangs on no last digit."""
    first, rows = f.argmin(0), np.arange(len(f))[:, None]
    plateau = np.logical_and.accumulate((f == f.min(0)) | (rows < first)) & (rows >= first)
    middle = (np.where(plateau, x, -np.inf).max(0) + _at(x, first[None])[0]) / 2
    return np.where(plateau, np.abs(x - middle), np.inf).argmin(0)


def _next_places(x: Array, f: Array) -> tuple[Array, Array]:
    """From five points around the best: what a convex function could still gain, and where to look next.

    That is around the lowest point of a parabola, or of two straight lines where those fit better, as
    at the kink of a maximum. Both sides are halved as well, so the bracket shrinks whatever the function.
    """
    widths = np.diff(x, axis=0)
    slopes = np.diff(f, axis=0) / widths
    bends = np.diff(slopes, axis=0) / (x[2:] - x[:-2])
    left, right = slopes[2] * widths[1], -slopes[1] * widths[2]
    ends = (widths[1] == 0) | (widths[2] == 0)  # of the range, where no slope bounds the gain
    gain = np.where(ends, np.maximum(f[1], f[3]) - f[2], np.maximum(left, right))
    vertex = (x[1] + x[2]) / 2 - slopes[1] / (2 * bends[1])
    kink = np.where(
        bends[0] > bends[2],
        x[1] + widths[1] * (slopes[2] - slopes[1]) / (slopes[2] - slopes[0]),
        x[2] + widths[2] * (slopes[3] - slopes[2]) / (slopes[3] - slopes[1]),
    )
    straightest = np.minimum(bends[0], bends[2])
    guess = np.where(straightest < bends[1] / 4, kink, vertex)
    usable = (guess > x[1]) & (guess < x[3]) & ~(straightest < -bends[1] / 4)
    apart = np.maximum(np.abs(guess - x[2]) / 4, (x[3] - x[1]) / 1024)
    far = np.where(ends, x[1] + x[3] - x[2], np.where(left > right, x[1], x[3]))
    shares = np.where(ends, [[1 / 16], [1 / 256], [1 / 4096]], [[1 / 8], [1 / 4], [3 / 4]])
    around = np.where(usable, guess + apart * np.array([[-1], [0], [1]]), x[2] + (far - x[2]) * shares)
    return np.nan_to_num(gain, nan=0, posinf=np.inf), np.vstack([around, (x[1:3] + x[2:4]) / 2])
