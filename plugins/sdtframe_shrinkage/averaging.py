"""The recommended estimator: empirical Bayes, averaged over several priors.

Prior k is fitted by marginal maximum likelihood, and gets a probability p_k ∝ exp(log-likelihood − cost). The plain
normal prior costs nothing, so it is left only on evidence. The estimate is m = Σ p_k·m_k, for posterior means m_k.

A maximised log-likelihood has the derivative (m_k − x)/se² in x. So ∂m/∂x = Σ p_k·(∂m_k/∂x + (m_k − m)²/se²), and
Stein's risk estimate pays for fitting each prior and for choosing among them.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

import sdtframe

from .checks import Array
from .nonparametric_prior import DEFAULT_ATOMS, DiscretePrior, fit_prior
from .parametric_priors import CAPPED, SPLINE, Fit, Form, Sample, fit_form, fit_normal
from .prior_kernels import FIRST

# Costs are in units of log-likelihood. They were set by simulation, to keep the loss within 15% of plain empirical
# Bayes where that is right; examples/shrinkage/recommendation.sdt judges them. Lower ones gain more in small samples.
_MEANS = {(): 0.0, ("log(se)",): 2.0, (CAPPED,): 2.0, ("se",): 4.0, ("rank(se)",): 2.0, SPLINE: 5.0}
COSTS = {
    **{Form(terms=terms): 3 + cost for terms, cost in _MEANS.items() if terms},
    **{Form(terms=terms, power=None): 3.75 + cost for terms, cost in _MEANS.items()},
    Form(power=1.0): 3.5,
    Form(at_center=True, power=1.0): 3.0,  # the prior of ridge and James–Stein
    Form("spike", at_center=True): 2.25,
    Form("spike", at_center=True, power=1.0): 2.75,  # what the lasso and the pretest are good for
    Form("spike", at_center=True, shifted=True): 3.25,
    Form("two normals"): 3.5,
    Form("two normals", shifted=True): 4.25,
    Form("two normals", power=None): 4.25,
    Form("two normals", ("log(se)",), None): 6.25,
}
NONPARAMETRIC_COST, COST_OF_ATOMS = 5.5, 0.55
# The likelihood listens to the precise units, and a wrong prior harms the noisy ones. So a prior also costs these
# multiples of the logarithm of its exposure: the factor by which noise in its fit could swell the unweighted loss.
EXPOSURE_COST, MIXTURE_EXPOSURE_COST = 1.4, 0.3
NEGLIGIBLE = 1e-9  # a prior with less probability is left out


@dataclass(frozen=True)
class NonparametricFit:
    """The Kiefer–Wolfowitz prior for what is left of the estimates when the covariates' part, `offset`, is taken off."""

    normal: Fit
    offset: Array
    prior: DiscretePrior

    @property
    def height(self) -> float:
        sample = self.normal.sample
        constant = len(sample.x) * math.log(sample.unit * math.sqrt(2 * math.pi))
        return self.prior.log_likelihood(sample.x - self.offset, sample.se) + constant

    def moments(self) -> tuple[Array, Array]:
        mean = self.prior.weights @ self.prior.atoms
        return self.offset + mean, np.full(
            len(self.offset), self.prior.weights @ (self.prior.atoms - mean) ** 2
        )

    @sdtframe.cached_property
    def values(self) -> Array:
        sample = self.normal.sample
        return self.offset + self.prior.posterior_mean(sample.x - self.offset, sample.se)

    @sdtframe.cached_property
    def slopes(self) -> Array:
        """The covariates' coefficients count to first order: as the offset's own response to each estimate."""
        sample = self.normal.sample
        slopes = self.prior.slopes(sample.x - self.offset, sample.se)
        if self.normal.design.shape[1] == 1:
            return slopes
        precision = 1 / (sample.se**2 + self.normal.moments()[1])
        return slopes + (1 - slopes) * (
            leverages(self.normal.design, precision) - precision / precision.sum()
        )


def leverages(design: Array, precision: Array) -> Array:
    """In weighted least squares, the derivative of each fitted value in its own observation."""
    basis = np.linalg.qr(design * np.sqrt(precision)[:, None])[0]
    return np.vecdot(basis, basis)


def weighted_fit(y: Array, design: Array, precision: Array) -> tuple[Array, Array]:
    """The fitted values of weighted least squares, and their leverages."""
    root = np.sqrt(precision)
    return design @ np.linalg.lstsq(design * root[:, None], y * root)[0], leverages(design, precision)


def fit_nonparametric(normal: Fit) -> NonparametricFit:
    sample = normal.sample
    offset = sample.unit * (normal.design[:, 1:] @ normal.beta[1:])
    return NonparametricFit(normal, offset, fit_prior(sample.x - offset, sample.se, DEFAULT_ATOMS))


class Average:
    """`members` has each prior that counts, with its probability, and `parametric` every Fit with its cost."""

    def __init__(self, sample: Sample) -> None:
        self.sample, self.normal = sample, fit_normal(sample)
        self._noise: dict[tuple[str, ...], float] = {}
        self.parametric = [(self.normal, 0.0)]
        for form, cost in COSTS.items():
            if (fit := fit_form(form, self.normal)) is not None and np.isfinite(fit.height):
                self.parametric.append((fit, cost + self._exposure_cost(fit)))
        candidates: list[tuple[Fit | NonparametricFit, float]] = list(self.parametric)
        self.nonparametric: NonparametricFit | None = None
        self.why_not_nonparametric = ""
        try:
            self.nonparametric = fit_nonparametric(self.normal)
        except sdtframe.SdtError as error:
            self.why_not_nonparametric = str(error)
        else:
            candidates.append((self.nonparametric, self._nonparametric_cost()))
        scores = np.array([fit.height - cost for fit, cost in candidates])
        odds = np.exp(scores - scores.max())
        odds[odds < NEGLIGIBLE] = 0
        self.members = [
            (fit, own / odds.sum()) for (fit, _), own in zip(candidates, odds, strict=True) if own
        ]

    def _nonparametric_cost(self) -> float:
        """Mostly what atoms gain by chance under the normal prior. The kth most precise unit gains from an atom of
        its own if the prior is wider than about k of its standard errors.

        This depends on the estimates through τ, so weakly that `slopes` leaves it out.
        """
        sample = self.sample
        widths = np.sqrt(1 + self.normal.shape[FIRST] ** 2 / np.sort(sample.variance))
        cost = NONPARAMETRIC_COST + np.log1p(COST_OF_ATOMS * widths / np.arange(1, len(widths) + 1)).sum()
        return cost + MIXTURE_EXPOSURE_COST * self._spread_exposure(sample.level)

    def _spread_exposure(self, level: Array) -> float:
        return math.log(np.exp(2 * level).sum() * (1 / self.sample.variance).sum() / len(level) ** 2)

    def _mean_noise(self, fit: Fit) -> float:
        """The mean variance of the fitted prior mean, if the effects do not vary around it."""
        if fit.form.terms not in self._noise:
            variance = self.sample.variance
            self._noise[fit.form.terms] = float(np.mean(variance * leverages(fit.design, 1 / variance)))
        return self._noise[fit.form.terms]

    def _exposure_cost(self, fit: Fit) -> float:
        form, sample = fit.form, self.sample
        exposure = math.log(self._mean_noise(fit) / self._mean_noise(self.normal)) if form.terms else 0.0
        exposure += self._spread_exposure(sample.level_for(form)) if form.power != 0 else 0.0
        mixture = self._spread_exposure(sample.level) if form.kind != "normal" else 0.0
        return EXPOSURE_COST * exposure + MIXTURE_EXPOSURE_COST * mixture

    @sdtframe.cached_property
    def values(self) -> Array:
        return np.sum([probability * fit.values for fit, probability in self.members], axis=0)

    @sdtframe.cached_property
    def slopes(self) -> Array:
        parts = [
            p * (fit.slopes + ((fit.values - self.values) / self.sample.se) ** 2) for fit, p in self.members
        ]
        return np.sum(parts, axis=0)
