"""From a Taylor model on a box: how high the function can be there, where, and how much of the box can go.

For multipliers λ ≥ 0, the function is at most itself plus Σ λ × limit wherever the limits are at least 0. With
the right λ that sum is level along a constraint that binds, so the bound errs by the square of the box's width.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from sdtframe.numerics import chebyshev
from sdtframe.numerics.arrays import Array, product
from sdtframe.numerics.enclosure import Enclosure
from sdtframe.numerics.enclosure.taylor import Monomials, Taylor, along_first, exponents


def _stacked(limits: Sequence[tuple[Enclosure, Array]], like: Taylor) -> Taylor:
    """limit × box, with 0 ≥ 0 where one does not bind. Each box has its own first."""
    joined: Any = np.concatenate([own for own, _ in limits], 1)
    limit = joined.model
    binds = np.concatenate([mask for _, mask in limits], 1) & np.isfinite(limit.slack)
    order = np.argsort(~binds, 1, kind="stable")[:, : max(1, binds.sum(1).max())]
    rows = np.arange(len(binds))[:, None]
    return limit.rearranged(lambda own: np.where(binds, own, 0)[:, rows, order].swapaxes(1, 2))


@functools.lru_cache(1024)
def _economy(monomials: Monomials, variables: int, count: int) -> tuple[Array, Array]:
    """Matrices from a polynomial's terms: to the constant, slope and bend of its Chebyshev series up to degree 2,
    and to the later terms of that series. Those are far smaller than the powers that they stand for."""
    powers = exponents(monomials, variables)[:, :count]
    every = product([np.arange(most + 1) for most in powers.max(0)]).astype(int)
    every = every[every.sum(1) <= powers.sum(1).max()]
    from_powers = np.linalg.inv(chebyshev.to_powers(int(powers.max(initial=0)))).T
    series = from_powers[every[:, None], powers].prod(2)
    constant, slope, bend = (
        series[0].copy(),
        np.zeros((count, len(powers))),
        np.zeros((count, count, len(powers))),
    )
    for row, own in zip(series, every, strict=True):
        if own.sum() == 1:
            slope[own.argmax()] = row
        elif own.sum() == 2:
            first, second = np.repeat(np.arange(count), own)
            bend[first, second] = bend[second, first] = row * (2 if first == second else 1 / 2)
            constant -= row * (first == second)  # T₂ = 2t² − 1
    return np.vstack([constant, slope, bend.reshape(-1, len(powers))]), series[every.sum(1) > 2]


class _Quadratic:
    """A model as constant + slope·t + tᵀ bend t, give or take `rest`. Arrays end in the model's own axes."""

    def __init__(self, model: Taylor, count: int) -> None:
        low, higher = (along_first(own, model.terms) for own in _economy(model.monomials, model.count, count))
        self.constant, self.slope = low[0], low[1 : 1 + count]
        self.bend = low[1 + count :].reshape(count, count, *model.shape)
        self.rest = np.abs(higher).sum(0) + model.slack

    @property
    def square(self) -> Array:
        return np.einsum("ii...->i...", self.bend)

    @property
    def curving(self) -> Array:
        """How far the model can rise above its plane."""
        return (np.abs(self.bend).sum((0, 1)) + np.minimum(self.square, 0).sum(0)) + self.rest


def _multipliers(slope: Array, linear: _Quadratic) -> Array:
    """limit × box. They are those of the linear program on the box, by the dual simplex method.

    Any that are at least 0 give a true bound. Where the limits exclude the whole box, they are made very large.
    """
    count, boxes = len(slope), np.arange(slope.shape[1])
    size = np.abs(linear.slope).sum(0).T + 1e-300
    level = (linear.constant + (linear.curving + linear.rest) / 2).T / size
    # Each row keeps row·t ≤ most: the limits, and then the faces of the box.
    faces = np.broadcast_to(np.vstack([np.eye(count), -np.eye(count)]), (len(boxes), 2 * count, count))
    rows = np.concatenate([-linear.slope.T / size[..., None], faces], 1)
    most = np.hstack([np.clip(level, -2, 2), np.ones((len(boxes), 2 * count))])
    basis, weights = size.shape[1] + np.arange(count) + count * (slope.T < 0), np.abs(slope.T)
    inverse, entered = np.eye(count) * np.where(slope.T < 0, -1.0, 1.0)[:, None], np.zeros(most.shape)
    live = boxes
    for _ in range(2 * count + size.shape[1]):
        corner = inverse[live] @ np.take_along_axis(most[live], basis[live], 1)[..., None]
        excess = (rows[live] @ corner)[..., 0] - most[live]
        breached = excess.max(1) > 1e-9
        live, entering = live[breached], excess.argmax(1)[breached]
        if not len(live):
            break
        own, held, place = inverse[live], weights[live], np.arange(len(live))
        shares = (rows[live, entering, None] @ own)[:, 0]
        ratios = np.where(shares > 1e-9, held / shares, np.inf)
        leaving = ratios.argmin(1)
        ends = np.isfinite(step := ratios[place, leaving])
        step = np.where(ends, step, 1e3 * held.sum(1))
        weights[live], entered[live, entering] = np.maximum(held - step[:, None] * shares, 0), step * ~ends
        live, entering, leaving, step, own, shares = (
            x[ends] for x in (live, entering, leaving, step, own, shares)
        )
        place = place[: len(live)]
        column = own[place, :, leaving] / shares[place, leaving, None]
        own -= column[..., None] * shares[:, None]
        own[place, :, leaving] = column
        inverse[live], basis[live, leaving], weights[live, leaving] = own, entering, step
    entered[boxes[:, None], basis] += weights
    return np.nan_to_num(entered[:, : size.shape[1]] / size * (size > 1e-290), posinf=0).T


def _highest(constant: Array, slope: Array, bend: Array, peak: Array) -> tuple[Array, Array]:
    """Climbs a quadratic from `peak`, and bounds it on the box by its tangent there plus its upward curvature.

    Where the point presses against a face, the slope outweighs some of that curvature.
    """
    count, diagonal = len(slope), np.eye(len(slope))[..., None]

    def swept(peak: Array) -> Array:
        for k in [*range(count)] * 2:
            square = bend[k, k]
            rise = slope[k] + 2 * ((bend[k] * peak).sum(0) - square * peak[k])
            peak[k] = np.where(np.abs(rise) < -2 * square, rise / (-2 * square), np.sign(rise))
        return peak

    # Along a ridge, steps in single variables are short, so a Newton step comes between them.
    peak = swept(peak)
    tangent = slope + 2 * (bend * peak).sum(1)
    free = (np.abs(peak) < 1) | (tangent * peak < 0)
    damping = np.where(free, 1e-9 * np.abs(bend).max((0, 1)) + 1e-300, 1)
    system = (diagonal * damping - 2 * bend * free * free[:, None]).transpose(2, 0, 1)
    way = np.nan_to_num(np.linalg.solve(system, (tangent * free).T[..., None])[..., 0].T)
    way *= np.sign((way * tangent).sum(0))
    rise, curve = (way * tangent).sum(0), ((bend * way).sum(1) * way).sum(0)
    room = np.fmin.reduce(np.abs((np.sign(way) - peak) / way))
    peak = np.clip(peak + np.nan_to_num(np.fmin(room, rise / np.maximum(-2 * curve, 0)) * way), -1, 1)
    bent = (bend * (peak := swept(peak))).sum(1)
    tangent = slope + 2 * bent
    outweighed = np.maximum(tangent * peak, 0) / 2 * (np.abs(peak) == 1)
    left = (bend - diagonal * outweighed).transpose(2, 0, 1)
    upward = outweighed + np.maximum(np.linalg.eigvalsh(left)[:, -1], 0)
    rises = [tangent * step + upward * step**2 for step in (1 - peak, -1 - peak)]
    return constant + ((slope + bent) * peak + np.maximum(np.maximum(*rises), 0)).sum(0), peak


class BoxBounds:
    """`upper` bounds the function on each box, `peak` (variable × box) is where its polynomial is about highest."""

    def __init__(self, value: Enclosure, limits: Sequence[tuple[Enclosure, Array]], count: int) -> None:
        model, self.count = value.model, count
        self.limits = _stacked(limits, model) if limits else None
        self.own, self.edges = _Quadratic(model, count), self.limits and _Quadratic(self.limits, count)
        self.upper = np.minimum(value.high, self._separable(self.own)[0])
        self.model, self.quadratic = model, self.own
        if self.limits and self.edges and count:
            self.weights = _multipliers(self.own.slope, self.edges)
            added = self.limits.scaled(self.weights)
            self.model = model.plus(added.rearranged(lambda own: own.sum(1)))
            self.quadratic = _Quadratic(self.model, count)
        self.rough, self.gains, self.peak = self._separable(self.quadratic)
        self.upper = np.fmin(self.upper, self.rough)

    @staticmethod
    def _separable(own: _Quadratic) -> tuple[Array, Array, Array]:
        """The bound that treats each variable apart, each one's part in it, and where that is reached."""
        square = own.square
        peak = np.where(np.abs(own.slope) < -2 * square, own.slope / (-2 * square), np.sign(own.slope))
        peak = np.where((peak == 0) & (square > 0), 1, peak)
        gains = (own.slope + square * peak) * peak
        crossed = np.abs(own.bend).sum((0, 1)) - np.abs(square).sum(0)
        return own.constant + gains.sum(0) + crossed + own.rest, gains, peak

    def sharpen(self, rows: Array) -> None:
        """Bounds the quadratic as a whole, with the multipliers and without: a limit may well not bind at the top."""
        if self.count < 2 or not len(rows):
            return
        own = self.quadratic
        parts = [
            own.constant[rows] + own.rest[rows],
            own.slope[:, rows],
            own.bend[:, :, rows],
            self.peak[:, rows],
        ]
        bare = rows[:0]
        if self.edges:
            self._straighten(parts[1], parts[2], parts[0], rows)
            own, bare = self.own, rows[self.weights[:, rows].any(0)]
            others = own.constant + own.rest, own.slope, own.bend, self.peak
            parts = [np.append(part, other[..., bare], -1) for part, other in zip(parts, others, strict=True)]
        top, peak = _highest(*parts)
        self.upper[rows], self.peak[:, rows] = (
            np.fmin(self.upper[rows], top[: len(rows)]),
            peak[:, : len(rows)],
        )
        lower = top[len(rows) :] < self.upper[bare]
        self.upper[bare[lower]], self.peak[:, bare[lower]] = (
            top[len(rows) :][lower],
            peak[:, len(rows) :][:, lower],
        )

    def _straighten(self, slope: Array, bend: Array, top: Array, rows: Array) -> None:
        """Lets each multiplier vary over the box, λ + m·t ≥ 0, so that it cancels the curvature across its limit too."""
        edges = self.edges
        assert edges
        for k in np.flatnonzero(self.weights[:, rows].any(1)):
            normal, weight = edges.slope[:, k, rows], self.weights[k, rows]
            length, bent = (normal * normal).sum(0), (bend * normal).sum(1)
            m = np.nan_to_num(
                (normal * (bent * normal).sum(0) / length - 2 * bent) / length, posinf=0, neginf=0
            )
            level = edges.constant[k, rows]
            # Of λ, which keeps the slope across level.
            shift = np.nan_to_num(-level * (m * normal).sum(0) / length)
            share = np.fmin(1, weight / (np.abs(m).sum(0) + np.abs(shift))) * (weight > 0)
            m, shift, curved = m * share, shift * share, edges.bend[:, :, k, rows]
            slope += level * m + shift * normal
            bend += (m[:, None] * normal + m * normal[:, None]) / 2 + shift * curved
            top += shift * level + np.abs(shift) * edges.rest[k, rows]
            top += np.abs(m).sum(0) * (np.abs(curved).sum((0, 1)) + edges.rest[k, rows])

    def feasible_peak(self) -> Array:
        """`peak`, moved to just inside the limits by their quadratic parts."""
        peak = self.peak.copy()
        if not (own := self.edges):
            return peak
        for k in [*range(len(own.constant))] * 3:
            slope = own.slope[:, k] + (own.bend[:, :, k] * peak).sum(1)
            short = np.maximum(2 * own.rest[k] - own.constant[k] - (slope * peak).sum(0), 0)
            way = slope * (np.abs(peak + 1e-9 * np.sign(slope)) <= 1)
            peak = np.clip(peak + np.nan_to_num(short * way / (way * way).sum(0), posinf=0, neginf=0), -1, 1)
        return peak

    def assured(self, point: Array) -> Array:
        """About the least that the function is at a point of each box."""
        own = self.own
        return own.constant + ((own.slope + (own.bend * point).sum(1)) * point).sum(0) - own.rest

    def kept(self, threshold: Array) -> tuple[Array, Array]:
        """variable × box: the stretch of [−1, 1] outside which the function is below `threshold`, or a limit fails."""
        own = self.quadratic
        square = own.square
        slopes, needs = [own.slope], [self.gains - (self.rough - threshold) - np.maximum(square, 0)]
        if linear := self.edges:
            slopes += list(linear.slope.swapaxes(0, 1))
            needs += list(
                (
                    np.abs(linear.slope) - np.abs(linear.slope).sum(0) - linear.constant - linear.curving
                ).swapaxes(0, 1)
            )
        slope, need = np.array(slopes), np.array(needs)
        edge = np.nan_to_num(need / slope, nan=0, posinf=2, neginf=-2)
        usable = np.isfinite(need)
        low = np.where(usable & (slope > 0), edge - 1e-12, -1).max(0, initial=-1)
        return low, np.where(usable & (slope < 0), edge + 1e-12, 1).min(0, initial=1)

    def blame(self, excess: Array) -> Array:
        """variable × box: how much of the bound's `excess` a cut across each variable could remove."""
        own = self.quadratic
        linear = np.abs(own.slope)
        blame = np.maximum(self.model.spread[: self.count] - 0.95 * linear, 0.05 * linear)
        if self.limits and self.edges:  # a limit that its plane describes badly
            curved = self.limits.spread[: self.count] - np.abs(self.edges.slope)
            blame = blame + np.nan_to_num(curved / self.limits.reach).sum(1) * excess / 2
        return blame
