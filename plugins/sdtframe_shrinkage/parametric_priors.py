"""Priors of one or two normal components, whose mean and spread may depend on the standard error.

Each is fitted by marginal maximum likelihood. With f the marginal density of an estimate x, its posterior mean is
x + se²·∂log f/∂x (Tweedie's formula). Differentiating the likelihood's first-order conditions gives how that mean
responds to x through the fitted parameters too, which is what Stein's risk estimate needs.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np

import sdtframe

from .checks import Array
from .prior_kernels import FIRST, LOGIT, POWER, SECOND, SHIFT, USUAL_POWER, climb, derivatives

PILOT_UNITS = 20_000  # with more, a fit starts from that on this many, so that few steps read every unit
MAX_SCAN = 200  # values of τ² that are compared to find each peak of the normal prior's likelihood
POWER_HOLDS_TO = 0.9  # past this quantile of se a fitted power is not extrapolated: the spread stays level
LINE_HOLDS_TO = 0.98  # the quantile at which se is capped
COLLINEAR = 1e-7  # a regressor adds nothing if the others leave less than this share of it


# What a prior's mean may be linear in. A cap or a rank keeps a trend from running on to the noisiest units.
CAPPED = "capped se"
TERMS: dict[str, Callable[[Sample], Array]] = {
    "se": lambda sample: sample.se,
    CAPPED: lambda sample: np.minimum(sample.se, _quantile(sample.se, LINE_HOLDS_TO)),
    "log(se)": lambda sample: np.log(sample.se),
    "rank(se)": lambda sample: sample.rank,
    "(rank(se) − ¼)₊": lambda sample: np.maximum(sample.rank - 0.25, 0),
    "(rank(se) − ½)₊": lambda sample: np.maximum(sample.rank - 0.5, 0),
    "(rank(se) − ¾)₊": lambda sample: np.maximum(sample.rank - 0.75, 0),
}
SPLINE = tuple(term for term in TERMS if "rank" in term)


@dataclass(frozen=True)
class Form:
    """A family of priors. A `power` of None is fitted; the spread is proportional to se^power."""

    kind: Literal["normal", "spike", "two normals"] = "normal"
    terms: tuple[str, ...] = ()  # of se, in the mean
    power: float | None = 0.0
    at_center: bool = False  # the mean is given, not fitted
    shifted: bool = False  # the second component has a mean of its own

    @sdtframe.cached_property
    def free(self) -> np.ndarray:
        mixed = self.kind != "normal"
        return np.array([self.shifted, self.kind != "spike", mixed, mixed, self.power is None])

    @property
    def depends_on_se(self) -> bool:
        return bool(self.terms) or self.power != 0


def _quantile(values: Array, share: float) -> float:
    """Rounded down, so that even among a few units the largest is above it."""
    place = int(share * (len(values) - 1))
    return float(np.partition(values, place)[place])


def orthogonal(columns: Array) -> Array | None:
    """A basis for the columns' span, whose first k columns span their first k. None if they are collinear."""
    if columns.shape[1] > len(columns):
        return None
    basis, triangle = np.linalg.qr(columns / np.maximum(np.abs(columns).max(axis=0), 1e-300))
    if (np.abs(np.diag(triangle)) <= COLLINEAR * np.linalg.norm(triangle, axis=0)).any():
        return None
    return np.ascontiguousarray(basis * (np.sign(np.diag(triangle)) * math.sqrt(len(columns))))


class Sample:
    """Estimates in units of a typical standard error. The first of `regressors` is the constant."""

    se: Array

    def __init__(self, x: Array, se: Array, regressors: Array, center: float | None) -> None:
        self.x, self.se, self.regressors, self.center = x, se, regressors, center
        logs = np.log(se)
        self.unit, self.level = math.exp(logs.mean()), logs - logs.mean()
        self.variance = (se / self.unit) ** 2
        self.origin = float(np.median(x))
        self._designs: dict[tuple[str, ...], Array | None] = {}

    @sdtframe.cached_property
    def _capped_level(self) -> Array:
        return np.minimum(self.level, _quantile(self.level, POWER_HOLDS_TO))

    def level_for(self, form: Form) -> Array:
        return self._capped_level if form.power is None else self.level

    def columns(self, terms: tuple[str, ...]) -> Array:
        return np.column_stack([self.regressors, *(TERMS[term](self) for term in terms)])

    @sdtframe.cached_property
    def rank(self) -> Array:
        """The share of standard errors below each, with ties counted by half."""
        _, group, counts = np.unique(self.se, return_inverse=True, return_counts=True)
        return ((np.cumsum(counts) - counts / 2) / len(self.se))[group]

    def design(self, terms: tuple[str, ...]) -> Array | None:
        if terms not in self._designs:
            self._designs[terms] = orthogonal(self.columns(terms))
        return self._designs[terms]


@dataclass(frozen=True)
class Fit:
    """`height` is the log-likelihood in the sample's units, less n·log(2π)/2."""

    form: Form
    sample: Sample
    origin: float
    design: Array
    height: float
    beta: Array
    shape: Array
    covariance: Array

    @sdtframe.cached_property
    def location(self) -> Array:
        """The first component's mean."""
        return self.origin + self.sample.unit * (self.design @ self.beta)

    @property
    def share(self) -> float:
        """The second component's probability."""
        return 0.0 if self.form.kind == "normal" else 1 / (1 + math.exp(-self.shape[LOGIT]))

    def moments(self) -> tuple[Array, Array]:
        """The prior's mean and variance, for each unit."""
        share, unit, shift = self.share, self.sample.unit, self.shape[SHIFT]
        within = (1 - share) * self.shape[FIRST] ** 2 + share * self.shape[SECOND] ** 2
        stretch = np.exp(2 * self.shape[POWER] * self.sample.level_for(self.form))
        variance = within * stretch + share * (1 - share) * shift**2
        return self.location + unit * share * shift, unit**2 * variance

    @sdtframe.cached_property
    def _posterior(self) -> tuple[Array, Array]:
        sample, free = self.sample, self.form.free
        residual = (sample.x - self.origin) / sample.unit - self.design @ self.beta
        by_unit = np.empty((len(residual), 7))
        derivatives(residual, sample.variance, sample.level_for(self.form), self.shape, free, by_unit)
        cross = np.column_stack([by_unit[:, 1:2] * self.design, by_unit[:, 2:][:, free]])
        refit = np.vecdot(cross @ self.covariance, cross)
        values = sample.x - sample.unit * sample.variance * by_unit[:, 0]
        return values, 1 + sample.variance * (by_unit[:, 1] + refit)

    @property
    def values(self) -> Array:
        """The posterior means."""
        return self._posterior[0]

    @property
    def slopes(self) -> Array:
        """The derivative of each posterior mean in its own estimate."""
        return self._posterior[1]


def _climbed(form: Form, sample: Sample, origin: float, design: Array, starts: list[Array]) -> Fit:
    arrays = (sample.x - origin) / sample.unit, sample.variance, sample.level_for(form), design
    if len(design) > PILOT_UNITS:
        pilot = [np.ascontiguousarray(array[_pilot(sample)]) for array in arrays]
        starts = [climb(*pilot, start, form.free)[1] for start in starts]
        for start in starts:  # off 0, where all the units may have a saddle
            roots = start[-5:][FIRST : SECOND + 1]
            roots[form.free[FIRST : SECOND + 1] & (np.abs(roots) < 0.01)] = 0.01
    peaks = [climb(*arrays, start, form.free) for start in starts]
    height, theta, covariance = max(peaks, key=lambda peak: peak[0])
    return Fit(form, sample, origin, design, height, theta[:-5], theta[-5:], covariance)


def _pilot(sample: Sample) -> np.ndarray:
    """Evenly spaced units, and the two extremes, which can decide a fit."""
    if len(sample.x) <= PILOT_UNITS:
        return np.arange(len(sample.x))
    spaced = np.linspace(0, len(sample.x) - 1, PILOT_UNITS).astype(int)
    return np.union1d(spaced, [sample.x.argmin(), sample.x.argmax()])


def fit_normal(sample: Sample) -> Fit:
    """Plain empirical Bayes. Unequal variances can give its likelihood several peaks, so all are compared."""
    design, rows = sample.design(()), _pilot(sample)
    assert design is not None
    y, variance, part = (sample.x[rows] - sample.origin) / sample.unit, sample.variance[rows], design[rows]
    least = variance.min()
    span = max(2.0, 1 + np.ptp(y) ** 2 / least)  # past the squared range the likelihood only falls
    tau2 = least * (np.geomspace(1.01, span, 1 + min(MAX_SCAN, math.ceil(math.log2(span)))) - 1)
    precision = 1 / (variance + tau2[:, None])
    normal = np.stack([(part.T * own) @ part for own in precision])
    beta = (np.linalg.pinv(normal, 1e-15, hermitian=True) @ ((precision * y) @ part)[..., None])[..., 0]
    heights = np.sum(np.log(precision) - precision * (y - beta @ part.T) ** 2, axis=1)
    around = np.r_[-np.inf, heights, -np.inf]
    peaks = np.flatnonzero((heights > around[:-2]) & (heights >= around[2:]))
    starts = [np.r_[beta[at], 0, math.sqrt(tau2[at]), 0, 0, 0] for at in peaks]
    return _climbed(Form(), sample, sample.origin, design, starts)


def fit_form(form: Form, normal: Fit) -> Fit | None:
    """None where the sample cannot tell this form from a simpler one. The search starts near the `normal` fit."""
    sample = normal.sample
    origin = sample.center if form.at_center else sample.origin
    design = np.empty((len(sample.x), 0)) if form.at_center else sample.design(form.terms)
    if origin is None or design is None or design.shape[1] + form.free.sum() >= len(design):
        return None
    if form.depends_on_se and np.ptp(sample.level_for(form)) < COLLINEAR:
        return None
    beta, shape = np.zeros(design.shape[1]), np.zeros(5)
    shape[POWER] = USUAL_POWER if form.power is None else form.power
    spread = math.hypot(normal.shape[FIRST], 0.5)  # never 0, which may be a saddle
    offset = (normal.location[0] - origin) / sample.unit if form.at_center else 0.0
    if not form.at_center:
        beta[: len(normal.beta)] = normal.beta
    if form.kind == "normal":
        shape[FIRST] = math.hypot(spread, offset)
        return _climbed(form, sample, origin, design, [np.r_[beta, shape]])
    if (
        not form.at_center
    ):  # the first component starts at the bulk of the estimates, and the second at the rest
        offset = -float(np.median(sample.x - normal.location)) / sample.unit
        beta[0] -= offset
    shape[FIRST], shape[LOGIT] = 0.3 * (form.kind != "spike"), -1.0
    shape[SHIFT] = form.shifted * (offset + math.copysign(spread, offset))
    shape[SECOND] = spread if form.shifted else 2 * math.hypot(spread, offset)
    return _climbed(form, sample, origin, design, [np.r_[beta, shape]])
