"""Part of the distribution of a running total: a mixture of normals, in each of several states."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from sdtframe.numerics.arrays import Array, chunks
from sdtframe.numerics.caching import cached_property

# Gauss–Legendre integrates a normal curve to 1e-11 with so many nodes a standard deviation, and so many more.
_NODES_PER_SD, _SPARE_NODES = 1.75, 7
_ELLIPSES = np.geomspace(0.02, 8, 40)  # log ρ
_NUMBERS_AT_ONCE = 2**15
_STEEPEST_TILT = 80  # in logarithms: their rounding then stays below 3e-14


@dataclass(frozen=True)
class Normals:
    """Each array runs component × state. The masses sum to less than 1."""

    mass: Array
    mean: Array
    sd: Array
    # If all have one sd, and each mean is the sum of a component's part and a state's: those parts.
    mean_parts: tuple[Array, Array] | None = field(default=None, kw_only=True)

    @classmethod
    def joined(cls, parts: Sequence[Normals]) -> Normals:
        fields = zip(*((part.mass, part.mean, part.sd) for part in parts), strict=True)
        return parts[0] if len(parts) == 1 else cls(*map(np.concatenate, fields))

    @cached_property
    def total(self) -> Array:
        return self.mass.sum(0)

    @property
    def size(self) -> Array:
        return np.abs(self.mean[0]) + self.sd[0]

    def scanned(self, cutoff: float) -> tuple[float, ...]:
        """A range that holds those of all states, and that like ones share."""
        low, high = self.reach(cutoff)
        unit = 2.0 ** math.ceil(math.log2((high.max() - low.min()) / 4))
        return unit * math.floor(low.min() / unit), unit * math.ceil(high.max() / unit)

    def between(self, cuts: Array) -> Array:
        """piece × state: the mass below, between and above the cuts, which may run by state too.

        Either tail keeps its relative accuracy.
        """
        from scipy.special import ndtr

        scores = ((cuts[:, None] if cuts.ndim == 2 else cuts[:, None, None]) - self.mean) / self.sd
        above, tails = np.zeros((2, len(cuts) + 2, *self.mass.shape))
        above[1:-1], above[-1], tails[1:-1] = (
            ~np.signbit(scores),
            1,
            np.copysign(ndtr(-np.abs(scores)), -scores),
        )
        return np.einsum("pcs,cs->ps", (above[1:] - above[:-1]) + (tails[1:] - tails[:-1]), self.mass)

    def density(self, points: Array, log_factor: Array | None = None) -> Array:
        """point × state, times exp(log_factor)."""
        scale, result = 1 / (math.sqrt(2) * self.sd), np.empty(points.shape)
        height = self.mass * scale / math.sqrt(math.pi)
        for part in chunks(len(points), _NUMBERS_AT_ONCE / self.mass.size):
            logs = points[part, None] - self.mean
            logs *= scale
            np.negative(np.square(logs, out=logs), out=logs)
            if log_factor is not None:
                logs = np.minimum(logs + log_factor[part, None], 700)
            result[part] = np.einsum("pcs,cs->ps", np.exp(logs, out=logs), height)
        return result

    def density_in_all(self, points: Array) -> Array:
        """point × state, at points that the states share.

        A state that shifts the means by e tilts exp(−(u − v)²) by exp(2 u e − e²) and exp(−2 v e), so the sum over
        components is one product of matrices.
        """
        if self.mean_parts is not None:
            (places, shifts), scale = self.mean_parts, 1 / (math.sqrt(2) * self.sd[0, 0])
            middle, usual = (points[0] + points[-1]) / 2, (shifts.min() + shifts.max()) / 2
            u, v, e = scale * (points - middle), scale * (places + usual - middle), scale * (shifts - usual)
            if e.max() * (2 * np.abs(u).max() + 2 * np.abs(v).max() + e.max()) < _STEEPEST_TILT:
                summed = np.exp(-np.square(u[:, None] - v)) @ (self.mass * np.exp(-2 * v[:, None] * e))
                return summed * np.exp((2 * u[:, None] - e) * e) * (scale / math.sqrt(math.pi))
        return self.density(np.broadcast_to(points[:, None], (len(points), self.mass.shape[1])))

    def reach(self, cutoff: float) -> tuple[Array, Array]:
        """By state: beyond these, each component has less than exp(−cutoff) of the whole mass."""
        spare = cutoff + np.log(self.mass / self.total)
        widths = np.where(spare > 0, np.sqrt(2 * spare) * self.sd, -np.inf)
        return (self.mean - widths).min(0), (self.mean + widths).max(0)

    def error(self, width: Array, deviations: float, nodes: int) -> float:
        """A bound for Gauss–Legendre on this density times a normal average of what is at most 1 in size.

        Off the real line by y widths the product grows by at most exp((deviations × y)² / 2). On the Bernstein ellipse ρ, a bound
        M gives an error of at most 64 M ρ^(2 − 2 nodes) / 15 (ρ² − 1) (Trefethen, Approximation Theory and
        Approximation Practice, theorem 19.3).
        """
        peak = float((width * (self.mass / self.sd).sum(0)).max()) / math.sqrt(2 * math.pi)
        return 32 / 15 * peak * _gauss_factor(math.ceil(8 * deviations) / 8, nodes)

    def moments(self) -> tuple[Array, Array]:
        """By state: the mean and standard deviation."""
        shares = np.nan_to_num(self.mass / self.total, nan=1 / len(self.mass))
        mean = (shares * self.mean).sum(0)
        return mean, np.sqrt((shares * (self.sd**2 + (self.mean - mean) ** 2)).sum(0))


@functools.lru_cache(1024)
def _gauss_factor(deviations: float, nodes: int) -> float:
    logs = (deviations / 2 * np.sinh(_ELLIPSES)) ** 2 / 2 - (2 * nodes - 2) * _ELLIPSES
    return math.exp((logs - np.log(np.expm1(2 * _ELLIPSES))).min())


def nodes_needed(deviations: float) -> int:
    """For an interval that is so many standard deviations wide."""
    return math.ceil(_NODES_PER_SD * deviations) + _SPARE_NODES


@functools.cache
def legendre(count: int) -> tuple[Array, Array]:
    """Nodes and weights on [0, 1], as columns."""
    nodes, weights = np.polynomial.legendre.leggauss(count)
    return (nodes[:, None] + 1) / 2, weights[:, None] / 2
