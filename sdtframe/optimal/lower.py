"""The lower bound that a prior gives: its Bayes value, which no rule can beat."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sdtframe.numerics.arrays import Array
from sdtframe.optimal import bins
from sdtframe.optimal.acts import BayesAct
from sdtframe.optimal.matrix import RiskMatrix
from sdtframe.optimal.nature import Adversary
from sdtframe.optimal.samples import Decisions

_MOST_PARTS = 6  # that a bin is cut into at once
_MOST_CUTS = 12
_SUM_ROUNDING = 1e-12  # of a sum over many samples


def labelled(states: Array, label: int = 0) -> Array:
    return np.column_stack([states, np.full(len(states), label)])


@dataclass(frozen=True)
class Prior:
    """The last column of `points` is 0 for a state of the prior, and k for one in which constraint k has a multiplier."""

    points: Array
    weights: Array

    @classmethod
    def over(cls, states: Array, weights: Array, label: int = 0) -> Prior:
        return cls(labelled(states, label), weights)

    def part(self, label: int) -> tuple[Array, Array]:
        own = self.points[:, -1] == label
        return self.points[own, :-1], self.weights[own]

    def with_part(self, label: int, other: Prior) -> Prior:
        kept = self.points[:, -1] != label
        return Prior(
            np.vstack([other.points, self.points[kept]]), np.append(other.weights, self.weights[kept])
        )

    def without(self, share: float, first: int = 0) -> Prior:
        """The states whose weight is above `share` of the prior's largest, and all those of labels below `first`."""
        labels = self.points[:, -1]
        largest = self.weights[labels == 0].max() if not first else self.weights.max()
        kept = (self.weights > share * largest) | (labels < first)
        weights, in_prior = self.weights[kept], labels[kept] == 0
        return Prior(
            self.points[kept], weights / np.where(in_prior & (not first), weights[in_prior].sum(), 1)
        )


@dataclass
class LowerBound:
    """Gives away a small share of `allowed`, and a margin for `rounding`."""

    act: BayesAct
    decisions: Decisions
    most_cases: int
    allowed: float
    rounding: float

    def refined(self, prior: Prior, target: float, most_cases: float) -> tuple[Decisions, float, float]:
        """Bins that hide at most `target` if that many are affordable, the Bayes value on them, and what they hide."""
        decisions, samples = self.decisions, self.decisions.samples
        edges = bins.resolving(decisions, prior.points)
        for _ in range(_MOST_CUTS):
            if list(map(len, edges)) != list(map(len, decisions.edges)):
                decisions = Decisions(samples, edges)
            matrix = RiskMatrix(decisions, self.act.costs, prior.points)
            response = self.act.respond(matrix, prior.weights, None, self.allowed / 50)
            hidden = bins.hidden_by_bins(self.act, matrix, prior.weights, response)
            if (total := sum(float(own.sum()) for own in hidden)) <= target:
                break
            for parts in range(_MOST_PARTS, 0, -1):
                edges = bins.refined(decisions.edges, hidden, target / 1.5, parts)
                if math.exp(samples.log_cases) * math.prod(map(len, edges)) <= most_cases:
                    break
            if list(map(len, edges)) == list(map(len, decisions.edges)):
                break
        return decisions, response.value, total

    def of(self, prior: Prior) -> float:
        decisions, value, hidden = self.refined(prior, self.allowed / 6, 4 * self.most_cases)
        self.decisions = decisions
        return value - hidden - self.rounding - _SUM_ROUNDING * abs(value)

    def tidied(
        self, prior: Prior, needed: float, adversaries: Sequence[Adversary], given: bool
    ) -> tuple[Prior, float]:
        """On as few states as leave the bound nearly as good, and above `needed` if it is; with that bound.

        A prior that is `given` stays as it is, and only the multipliers are tidied.
        """
        lower = self.of(prior)
        least = lower - min(max(0.0, lower - needed) / 2, self.allowed / 10)
        for share in (0.8, 0.3, 0.1):
            merged = prior
            for label, adversary in list(enumerate(adversaries))[given:]:
                own = Prior.over(*adversary.merged(*prior.part(label), share), label)
                merged = merged.with_part(label, own)
            if len(merged.weights) < len(prior.weights) and (value := self.of(merged)) >= least:
                prior, lower = merged, value
                break
        count = 0
        for share in (1e-3, 1e-4, 1e-5, 1e-6, 1e-8):
            fewer = prior.without(share, int(given))
            if (
                count < (count := len(fewer.weights)) < len(prior.weights)
                and (value := self.of(fewer)) >= least
            ):
                return fewer, value
        return prior, lower
