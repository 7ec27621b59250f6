"""Empirical Bayes shrinkage toward a theory (Fessler and Kasy, 2019).

The estimate is b ~ N(β, V), and β = β⁰ + ζ with β⁰ obeying the theory and ζ ~ N(0, τ²Ω). Given τ², β⁰
minimises (b − β⁰)'(V + τ²Ω)⁻¹(b − β⁰), and the answer is β⁰ + τ²Ω(V + τ²Ω)⁻¹(b − β⁰). All the work
is done in a basis in which V and Ω are both diagonal.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

import sdtframe

from . import checks
from .checks import Array
from .restrictions import Theory

if TYPE_CHECKING:
    from .projection import Nearest

EPSILON = float(np.finfo(float).eps)
FILE_ROUNDING = 1e-4  # how far from symmetric or semi-definite a correlation matrix may be
NEARLY_EXACT = 1e-14
TUNINGS = ("likelihood", "sure")
SURE_CONTENDERS = (4, 4, 3, 3, 2, 2) + (1,) * 10  # how many low points each halving looks around


@dataclass(frozen=True)
class TheoryFit:
    """`restricted` is β⁰. `risk` is SURE for the sum of squared errors, over that of the estimate itself.

    `deviance` is log det(V + τ²Ω) + (b − β⁰)'(V + τ²Ω)⁻¹(b − β⁰), and `tried` lists the τ² visited.
    """

    values: Array
    restricted: Array
    tau2: float
    risk: float
    deviance: float
    tried: tuple[float, ...]


def _covariance(value: ArrayLike, name: str, size: int) -> Array:
    """A symmetric matrix, from itself, its diagonal, or one variance for all."""
    from scipy.linalg.lapack import dpotrf

    matrix = checks.finite(value, name)
    if not matrix.any():
        raise sdtframe.SdtError(f"{name} is all zeros")
    if matrix.shape in ((), (size,)):
        return np.diag(np.broadcast_to(checks.non_negative(matrix, name), size))
    if matrix.shape != (size, size):
        raise sdtframe.SdtError(f"{name} must be {size} × {size}, to match the estimate, not {matrix.shape}")
    sd = np.sqrt(checks.non_negative(np.diag(matrix), f"the diagonal of {name}"))
    sd = np.maximum(sd, 1e-8 * np.sqrt(np.abs(matrix).max()))
    correlation = matrix / sd / sd[:, None]
    checks.demand(np.abs(correlation - correlation.T) <= FILE_ROUNDING, matrix, name, "symmetric")
    correlation.flat[:: size + 1] += FILE_ROUNDING
    if dpotrf(correlation.T, lower=True, overwrite_a=True, clean=False)[1]:
        raise sdtframe.SdtError(
            f"{name} is not positive semi-definite: some combination has a negative variance"
        )
    return (matrix + matrix.T) / 2


def _spectrum(matrix: Array) -> tuple[Array, Array]:
    """Eigenvalues, with those that are only rounding set to 0, and eigenvectors."""
    values, vectors = np.linalg.eigh(matrix)
    noise = max(4 * EPSILON * np.sqrt(len(values)) * values[-1], -10 * values[0])
    return np.where(values > noise, values, 0.0), vectors


def _diagonalise(noise: Array, prior: Array | None) -> tuple[Array, Array, Array]:
    """An invertible P, and v and ω, with V = P·diag(v)·P' and Ω = P·diag(ω)·P'."""
    if prior is None:
        variances, basis = _spectrum(noise)
        return basis, variances, np.ones(len(noise))
    ratio = np.trace(noise) / np.trace(prior)
    total = noise + ratio * prior
    sd = np.sqrt(np.diag(total))
    sd = np.where(sd > 1e-12 * sd.max(), sd, sd.max())
    strengths, vectors = _spectrum(total / sd / sd[:, None])
    live = strengths > 1e-12
    whiten = vectors[:, live] / np.sqrt(strengths[live]) / sd[:, None]
    variances, rotation = _spectrum(whiten.T @ noise @ whiten)
    turned = whiten @ rotation
    weights = np.sum(turned * (prior @ turned), axis=0)
    weights[ratio * weights < 100 * EPSILON] = 0
    basis = sd[:, None] * np.hstack(
        [vectors[:, live] * np.sqrt(strengths[live]) @ rotation, vectors[:, ~live]]
    )
    dead = np.zeros(np.count_nonzero(~live))
    return basis, np.r_[variances, dead], np.r_[weights, dead]


@dataclass(frozen=True)
class _Point:
    """The fit at one τ², in the diagonal basis."""

    profile: _Profile
    tau2: float
    sd: Array
    nearest: Nearest

    @sdtframe.cached_property
    def log_determinant(self) -> float:
        return 2 * float(np.log(self.sd[self.profile.movable]).sum())

    @sdtframe.cached_property
    def deviance(self) -> float:
        return self.log_determinant + float(self.nearest.x @ self.nearest.x)

    @sdtframe.cached_property
    def slope(self) -> float:
        """The deviance's derivative in τ², by the envelope theorem."""
        moves = self.profile.movable
        return float((self.profile.weights[moves] / self.sd[moves] ** 2) @ (1 - self.nearest.x[moves] ** 2))

    @sdtframe.cached_property
    def gain(self) -> Array:
        return self.profile.variances / np.where(self.profile.movable, self.sd, 1)

    @sdtframe.cached_property
    def correction(self) -> Array:
        return self.profile.basis @ (self.gain * self.nearest.x)

    @sdtframe.cached_property
    def bias(self) -> float:
        correction = self.gain * self.nearest.x if self.profile.orthonormal else self.correction
        return float(correction @ correction)

    @sdtframe.cached_property
    def saving(self) -> float:
        """−tr(V·∂correction/∂b)."""
        response = self.nearest.normals() * self.gain
        if not self.profile.orthonormal:
            response = response @ self.profile.basis.T
        return float(np.vdot(response, response))

    @property
    def excess_risk(self) -> float:
        """SURE less tr V."""
        return self.bias - 2 * self.saving


class _Profile:
    """The fit as a function of τ²."""

    def __init__(self, estimate: Array, noise: Array, prior: Array | None, theory: Theory) -> None:
        from .projection import Infeasible

        self.basis, self.variances, self.weights = _diagonalise(noise, prior)
        self.orthonormal = prior is None
        self.se, self.total_variance = np.sqrt(np.diag(noise)), float(np.trace(noise))
        self.points: dict[float, _Point] = {}
        # A combination with no variance is known. Where the theory allows it, β⁰ agrees with it: otherwise
        # the likelihood would be infinite at τ² = 0. Where it does not, the theory is surely false.
        known = self.variances == 0
        try:
            self._restrict(estimate, theory, ~known)
        except Infeasible:
            if not np.any(known & (self.weights > 0)):
                raise
            self.variances = np.where(known, NEARLY_EXACT * self.variances.max(), self.variances)
            self._restrict(estimate, theory, ~known | (self.weights > 0))
        tuned = self.movable & (self.weights > 0)
        self.scales = self.variances[tuned] / self.weights[tuned]

    def _restrict(self, estimate: Array, theory: Theory, movable: np.ndarray) -> None:
        self.movable = movable
        self.region = theory.around(estimate, self.basis, movable, self.se)
        self.at(0.0)

    def at(self, tau2: float) -> _Point:
        if tau2 not in self.points:
            sd = np.sqrt(self.variances + tau2 * self.weights) * self.movable
            self.points[tau2] = _Point(self, tau2, sd, self.region.nearest(sd))
        return self.points[tau2]

    def by_likelihood(self) -> _Point:
        """Every local minimum that a doubling grid brackets is polished; the lowest wins."""
        from scipy.optimize import brentq

        best = last = self.at(0.0)
        tau2, peaks = self.scales.min() / 8, [best]
        # The log determinant grows and the distance is never negative, so no later τ² can do better.
        while last.slope < 0 or last.log_determinant < best.deviance - self._lasting_distance(last):
            point = self.at(tau2)
            if last.slope < 0 <= point.slope:
                root = brentq(lambda t: self.at(t).slope, last.tau2, tau2, xtol=1e-12 * tau2, rtol=1e-10)
                peaks.append(self.at(root))
            best = min(best, point, peaks[-1], key=lambda each: each.deviance)
            last, tau2 = point, 2 * tau2
        return min(peaks, key=lambda each: each.deviance)

    def _lasting_distance(self, point: _Point) -> float:
        """Once the part of the distance that τ² can remove is negligible, the rest is there to stay."""
        squares = point.nearest.x**2
        return squares.sum() if squares[self.weights > 0].sum() < 1e-3 else 0.0

    def by_sure(self) -> _Point:
        """A grid, then ever closer looks around its lowest points.

        SURE jumps where a restriction starts to bind, so no method that relies on smoothness will do.
        """
        grid = [self.at(0.0), self.at(self.scales.min() / 16)]
        while grid[-1].tau2 < 4 * self.scales.max() or not self._risk_has_turned(*grid[-2:]):
            grid.append(self.at(grid[-1].tau2 * np.sqrt(2)))
        for contenders in SURE_CONTENDERS:
            lowest = np.argsort([point.excess_risk for point in grid], kind="stable")[:contenders]
            cells = {cell for at in lowest for cell in (at - 1, at) if 0 <= cell < len(grid) - 1}
            for cell in sorted(cells, reverse=True):
                grid.insert(cell + 1, self.at((grid[cell].tau2 + grid[cell + 1].tau2) / 2))
        return min(grid, key=lambda point: point.excess_risk)

    def _risk_has_turned(self, before: _Point, last: _Point) -> bool:
        """For large τ², SURE is tr V + A/τ⁴ − 2D/τ², which rises for good once A/τ⁴ < D/τ²."""
        flat = abs(last.excess_risk - before.excess_risk) <= 1e-9 * self.total_variance
        return flat or (last.bias < last.saving / 2 and last.excess_risk > before.excess_risk)

    def tuned(self, tune: str) -> _Point:
        start = self.at(0.0)
        if not len(self.scales) or not start.nearest.x.any():
            return start
        if len(self.scales) < self.movable.sum() or np.ptp(self.scales) > 1e-12 * self.scales.max():
            return self.by_sure() if tune == "sure" else self.by_likelihood()
        # With V proportional to Ω, β⁰ does not depend on τ², and either criterion has a closed form.
        distance = start.nearest.x @ start.nearest.x
        inflation = start.bias / start.saving if tune == "sure" else distance / len(self.scales)
        return self.at(float(self.scales[0] * max(inflation - 1, 0)))


def fit_theory(
    estimate: ArrayLike,
    covariance: ArrayLike,
    theory: Theory,
    tune: str | None = None,
    tau2: float | None = None,
) -> TheoryFit:
    """Shrinks `estimate` toward `theory`. `covariance` is a matrix, its diagonal, or one variance.

    τ² is `tau2`, where 0 gives the restricted estimator, or is tuned by "likelihood" or by "sure". The
    default is the likelihood for a theory of equalities alone, and otherwise SURE: with inequalities the
    likelihood picks τ² too small.
    """
    b = checks.finite(estimate, "estimate")
    if b.ndim != 1 or not len(b):
        raise sdtframe.SdtError(f"estimate must be a vector of coefficients, not an array of shape {b.shape}")
    if tune is not None and tau2 is not None:
        raise sdtframe.SdtError("give either tau2 or tune, not both")
    tune = theory.default_tuning() if tune is None else tune
    checks.one_of(tune, "tune", TUNINGS)
    noise = _covariance(covariance, "covariance", len(b))
    prior = theory.prior_covariance
    profile = _Profile(
        b, noise, None if prior is None else _covariance(prior, "prior_covariance", len(b)), theory
    )
    if tau2 is None:
        point = profile.tuned(tune)
    else:
        fixed = checks.non_negative(checks.finite(tau2, "tau2"), "tau2")
        if fixed.ndim:
            raise sdtframe.SdtError("tau2 must be one number")
        point = profile.at(float(fixed))
    return TheoryFit(
        values=b + point.correction,
        restricted=b + profile.basis @ (point.sd * point.nearest.x),
        tau2=point.tau2,
        risk=1 + point.excess_risk / profile.total_variance,
        deviance=point.deviance + (0 if profile.orthonormal else 2 * np.linalg.slogdet(profile.basis)[1]),
        tried=tuple(profile.points),
    )


def shrink_to_theory(
    estimate: ArrayLike,
    covariance: ArrayLike,
    equal: ArrayLike | None = None,
    equal_to: ArrayLike = 0.0,
    at_most: ArrayLike | None = None,
    bound: ArrayLike = 0.0,
    prior_covariance: ArrayLike | None = None,
    tune: str | None = None,
    tau2: float | None = None,
) -> Array:
    """The estimate, shrunk toward the b with equal·b = equal_to and at_most·b ≤ bound."""
    theory = Theory(
        equal=equal, equal_to=equal_to, at_most=at_most, bound=bound, prior_covariance=prior_covariance
    )
    return fit_theory(estimate, covariance, theory, tune, tau2).values
