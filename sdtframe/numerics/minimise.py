"""The one minimiser: for the benchmark's answer, the parameters of oracles, and tuning.

It solves a batch of problems in step, since one call of a risk function costs about as much as thousands of its
values. It ranks some candidates, and descends from the best. A dip that no candidate hints at can be missed.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from sdtframe.numerics import valleys
from sdtframe.numerics.arrays import Array, numeric
from sdtframe.numerics.line_search import Line
from sdtframe.numerics.trials import Function, Trials

_SMALLEST = 1e-9  # magnitude among the candidates, relative to 1 or to the range if that is smaller
_ALONG_AXES = 9  # evenly spaced candidates for each of several parameters in turn
_ATTEMPTS = 8


@dataclass(frozen=True)
class Minimum:
    point: Array  # problem × parameter
    value: Array
    converged: Array  # false where the function falls without end, or the search ran out of rounds


def minimise(
    function: Function,
    starts: Array,
    low: Any = -np.inf,
    high: Any = np.inf,
    *,
    tolerance: float = 1e-12,
    resolution: float = 1e-12,
    steps: int = 0,
    floor: Any = -np.inf,
) -> Minimum:
    """The lowest value of each problem within a box, from `starts` (candidate × problem × parameter).

    NaN counts as +∞. `steps` says that it may be a step function, and how many of its lowest jumps to look
    into. `floor` is a value below which it cannot go. See `Trials` for the rest.
    """
    count = starts.shape[2]
    low, high = (np.broadcast_to(numeric(end), count) for end in (low, high))
    trials = Trials(function, low, high, tolerance, resolution, starts[0].copy())
    with np.errstate(all="ignore"):
        values = trials.visit(starts)
        wanted = trials.value > floor
        if not wanted.any():
            converged = wanted
        elif count == 1:
            converged = Line(trials, 0, wanted).minimise(starts[..., 0], values, steps)
        else:
            converged = _descend(trials, wanted & (trials.value < np.inf), steps) | (trials.value == np.inf)
    return Minimum(trials.point, trials.value, (converged | ~wanted) & (trials.value > -np.inf))


def _descend(trials: Trials, wanted: Array, steps: int) -> Array:
    """Newton's method where the function is smooth. Elsewhere evolution, begun anew until that gains nothing."""
    step = np.column_stack([_along_axis(trials, k, wanted) for k in range(len(trials.low))])
    converged, axes = np.zeros(len(step), bool), step[..., None] * np.eye(step.shape[1])
    if not steps:
        converged, axes = valleys.newton(trials, step, wanted)
    going = wanted & ~converged
    for attempt in range(_ATTEMPTS):
        if not going.any():
            break
        before, share = trials.value.copy(), math.sqrt(trials.tolerance) if attempt else 0.1
        shrunk, axes = valleys.evolve(trials, valleys.scaled(trials, axes, share, going), going, attempt)
        converged |= shrunk & (attempt > 0) & (before - trials.value <= 10 * trials.negligible(before))
        going &= ~converged
    return converged


def _along_axis(trials: Trials, column: int, wanted: Array) -> Array:
    """Moves one parameter to the best of its candidates. Gives its scale: the distance to the next ones."""
    line, here = Line(trials, column, wanted), trials.point[:, column]
    if np.isfinite(line.high - line.low):
        x = np.tile(_on_interval(line.low, line.high, _ALONG_AXES)[:, None], len(here))
    else:
        size = np.abs(trials.point).max(1)
        offsets = np.array([-1, -0.1, -0.01, 0.01, 0.1, 1])[:, None] * np.where(size > 0, size, 1)
        x = np.clip(here + offsets, line.low, line.high)
    values = line(x)
    trials.keep(line.points(x), values)
    # The nearest candidate at which the function differs clearly, so that differences are not mere rounding.
    differs = np.abs(values - trials.value) > 1e-3 * np.abs(trials.value)
    distance = np.abs(x - trials.point[:, column])
    return np.where(differs & (distance > 0), distance, distance.max(0)).min(0)


def candidates(low: Array, high: Array, count: int) -> Array:
    """candidate × parameter: `count` spread evenly over a box, and up to as many over its orders of magnitude."""
    if len(low) == 1:
        return _on_interval(low[0], high[0], count)[:, None]
    from scipy.stats import qmc

    shares = qmc.Sobol(len(low), scramble=False).random_base2(math.ceil(math.log2(count)))
    axes = [_on_interval(a, b, _ALONG_AXES) for a, b in zip(low, high, strict=True)]
    uneven = [np.quantile(axis, own) for axis, own in zip(axes, shares.T, strict=True)]
    return np.vstack([low + shares * (high - low), high, np.column_stack(uneven)[1:]])


def _on_interval(low: float, high: float, count: int) -> Array:
    parts = [np.linspace(low, high, count)]
    for sign, near, far in ((1, low, high), (-1, -high, -low)):
        top = min(far, (high - low) / (count - 1)) / 2
        if top > 0 and (bottom := max(near, _SMALLEST * min(far, 1))) < top:
            rungs = min(count, math.ceil(2 * math.log10(top / bottom)))
            parts += [sign * np.geomspace(top, bottom, rungs, endpoint=False), np.zeros(int(near < 0))]
    return np.unique(np.concatenate(parts))
