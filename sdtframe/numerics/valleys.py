"""The minimiser in several parameters. Neither method minds how narrow a valley is, or which way it runs."""

from __future__ import annotations

import numpy as np

from sdtframe.numerics.arrays import Array
from sdtframe.numerics.trials import Trials

_NEWTON_ROUNDS = 30
_LENGTHS = np.array([1, 1 / 4, 1 / 16, 1 / 128, 4])[:, None, None]  # of a Newton step
_STEADY = 0.1  # the change in curvature, from one stencil to a finer one, that a smooth function may show
_CLEAR = 1e3  # times its rounding, for a difference to count
_SHORTER = 8.0 ** -np.arange(12)
_GENERATIONS = 150  # times the squared number of parameters
_EPSILON = np.finfo(float).eps


def newton(trials: Trials, step: Array, wanted: Array) -> tuple[Array, Array]:
    """Newton's method within the box, on differences over ever smaller `step`s (problem × parameter).

    Tells where it converged, which it does only if the curvature settles: at a kink it grows as the steps shrink.
    Also gives the axes of a level set of the last quadratic, one a column.
    """
    count = step.shape[1]
    unit, (first, second) = np.eye(count), np.triu_indices(count, 1)
    half = np.vstack([unit, unit[first] + unit[second]])
    stencil = np.vstack([half, -half, np.zeros(count)])[:, None]
    step = np.minimum(step, (trials.high - trials.low) / 2)
    going, converged, strikes = wanted.copy(), np.zeros(len(step), bool), np.zeros(len(step), int)
    axes, before = step[..., None] * unit, np.full(step.shape, np.nan)
    matters = np.zeros(step.shape, bool)
    for _ in range(_NEWTON_ROUNDS):
        centre = np.clip(trials.point, trials.low + step, trials.high - step)
        values = trials.visit(np.clip(centre + stencil * step, trials.low, trials.high), going)
        finite = np.asarray(np.isfinite(values).all(0))
        rise = np.where(finite, values[:-1] - values[-1], 0).T
        ahead, behind = np.split(rise, 2, 1)
        bends, slope = ahead + behind, (ahead - behind)[:, :count] / 2
        hessian = bends[:, :count, None] * unit
        crossed = (bends[:, count:] - bends[:, first] - bends[:, second]) / 2
        hessian[:, first, second] = hessian[:, second, first] = crossed
        spread, start, value = np.abs(rise).max(1), trials.point.copy(), trials.value.copy()
        noise = 8 * _EPSILON * (spread + np.abs(value))
        slope += np.einsum("pij,pj->pi", hessian, np.where(step > 0, (start - centre) / step, 0))
        curvature, directions = np.linalg.eigh(hessian)
        curvature = np.maximum(np.abs(curvature), noise[:, None] + 1e-300)
        hessian = directions * curvature[:, None] @ directions.swapaxes(1, 2)
        room = [np.where(step > 0, (end - start) / step, 0) for end in (trials.low, trials.high)]
        move = _lowest_in_box(np.where(finite[:, None, None], hessian, unit), slope, *room)
        promise = -(move * (slope + np.einsum("pij,pj->pi", hessian, move) / 2)).sum(1)
        trials.visit(np.clip(start + _LENGTHS * move * step, trials.low, trials.high), going & (promise > 0))
        small = trials.negligible(value) + noise
        change = np.abs(bends[:, :count] - before * step**2)
        steady = (change <= _STEADY * np.abs(bends[:, :count]) + noise[:, None]).all(1)
        # Steps that have shrunk until rounding hides their effect show neither a kink nor a slope.
        clear = np.maximum(np.abs(ahead), np.abs(behind))[:, :count] > _CLEAR * noise[:, None]
        going, matters = going & ~(matters & ~clear).any(1), matters | clear
        converged |= going & finite & steady & (promise <= small) & (spread > 0)
        gained = value - trials.value > np.maximum(promise / 8, small)
        strikes += ~(gained | steady)
        level = directions * np.sqrt(curvature.max(1, keepdims=True) / curvature).clip(max=1e6)[:, None]
        axes = np.where((going & finite)[:, None, None], step[..., None] * level, axes)
        if not (going := going & ~converged & (strikes < 4)).any():
            break
        before = np.where(step > 0, bends[:, :count] / step**2, 0)
        # The error of a difference falls with the square of its step, until rounding takes over.
        shrink = np.clip(np.sqrt(1e6 * noise[:, None] / np.abs(bends[:, :count])), 1 / 16, 1 / 2)
        step = step * np.where(finite[:, None] & (shrink == shrink), shrink, 1 / 16)
    return converged, axes


def _lowest_in_box(hessian: Array, slope: Array, low: Array, high: Array) -> Array:
    """The move that minimises a convex quadratic within a box around 0, by an active-set method."""
    count = slope.shape[1]
    move, unit = np.zeros(slope.shape), np.eye(count)
    held = ((low >= 0) & (slope >= 0)) | ((high <= 0) & (slope <= 0))
    for _ in range(3 * count):
        gradient = slope + np.einsum("pij,pj->pi", hessian, move)
        free = np.where(held[:, None] | held[..., None], 0, hessian) + held[..., None] * unit
        free = free + 4 * _EPSILON * free * unit
        full = -np.linalg.solve(free, np.where(held, 0, gradient)[..., None])[..., 0]
        reach = np.where(full != 0, (np.where(full > 0, high, low) - move) / full, np.inf)
        share = np.minimum(reach.min(1, keepdims=True), 1)
        move = np.clip(move + share * full, low, high)
        move = np.where(reach <= share, np.where(full > 0, high, low), move)
        gradient = slope + np.einsum("pij,pj->pi", hessian, move)
        inwards = held & (share == 1) & (low < high) & np.where(move <= low, gradient < 0, gradient > 0)
        if not ((reach <= share) | inwards).any():
            break
        held = (held | (reach <= share)) & ~(inwards & (inwards.cumsum(1) == 1))
    return move


def scaled(trials: Trials, axes: Array, share: float, wanted: Array) -> Array:
    """The same directions, each as long as the function takes to change by a `share` of its value, within the box."""
    size = np.where(np.isfinite(width := trials.high - trials.low), width, np.abs(trials.point).max() + 1)
    size = np.where(size > 0, size, 1)[:, None]
    longest = size * np.linalg.svd(np.nan_to_num(axes / size))[0] / 4
    moves = np.einsum("s,l,pij->sljpi", [-1, 1], _SHORTER, longest)
    points, value = trials.point + moves, trials.value.copy()
    values = trials.visit(_folded(points.reshape(-1, *trials.point.shape), trials), wanted)
    calm = np.abs(values.reshape(moves.shape[:-1]) - value).min(0) <= share * np.abs(value)
    lengths = np.where(calm, _SHORTER[:, None, None], _SHORTER[-1]).max(0)
    return longest * lengths.T[:, None]


def evolve(trials: Trials, axes: Array, wanted: Array, seed: int) -> tuple[Array, Array]:
    """An evolution strategy that adapts its matrix: it needs only the order of the values, so kinks and jumps do no harm.

    Points are drawn from a normal distribution with the square root `axes` of its covariance. That moves and
    stretches towards the better half, and away from the worse. Tells where it has shrunk onto
    a minimum, and gives its last axes.
    """
    count, rng = axes.shape[1], np.random.default_rng(seed)
    size = 6 + 3 * count
    ranks = np.log((size + 1) / 2) - np.log(np.arange(1, size + 1))
    weights = np.maximum(ranks, 0) / np.maximum(ranks, 0).sum()
    contrast = weights - np.minimum(ranks, 0) / np.minimum(ranks, 0).sum()
    mass = 1 / (weights @ weights)
    memory, along_path = (mass + 2) / (mass + count + 5), 2 / ((count + 1.3) ** 2 + mass)
    along_sample = min(1 - along_path, 2 * (mass - 1.75 + 1 / mass) / ((count + 2) ** 2 + mass))
    centre, path, unit = trials.point.copy(), np.zeros(trials.point.shape), np.eye(count)
    going, calm = wanted.copy(), np.zeros(len(wanted), int)
    finest = trials.resolution * np.abs(axes).max(2) / 8
    for _ in range(_GENERATIONS * count**2):
        scores = rng.standard_normal((size, count))
        values = trials.visit(_folded(centre + np.einsum("pij,kj->kpi", axes, scores), trials), going)
        order = np.argsort(values, 0, kind="stable")
        ranked, values = scores[order], np.take_along_axis(values, order, 0)
        mean = np.einsum("k,kpi->pi", weights, ranked)
        centre = centre + np.einsum("pij,pj->pi", axes, mean)
        path = (1 - memory) * path + np.sqrt(mass * memory * (2 - memory)) * mean
        stretch = along_path * (path[..., None] * path[:, None] - unit)
        stretch += along_sample * np.einsum("k,kpi,kpj->pij", contrast, ranked, ranked)
        rates, directions = np.linalg.eigh(stretch / 2)
        rates += memory / 2 * ((path**2).sum(1, keepdims=True) / count - 1).clip(max=2)
        stretched = axes @ (directions * np.exp(rates)[:, None] @ directions.swapaxes(1, 2))
        axes = np.where(going[:, None, None], stretched, axes)
        level = values[size // 2] <= values[0] + trials.negligible(values[0])
        calm = np.where(level, calm + 1, 0)
        tiny = (np.abs(axes).max(2) <= np.maximum(finest, 8 * np.spacing(np.abs(centre)))).all(1)
        if not (going := going & (calm < 3) & ~tiny).any():
            break
    return wanted & ~going, axes


def _folded(points: Array, trials: Trials) -> Array:
    """Mirrored into the box."""
    low, high = trials.low, trials.high
    inside = high - np.abs((points - low) % (2 * (high - low)) - (high - low))
    mirrored = np.where(points < low, 2 * low - points, np.where(points > high, 2 * high - points, points))
    return np.clip(np.where((mirrored < low) | (mirrored > high), np.nan_to_num(inside), mirrored), low, high)
