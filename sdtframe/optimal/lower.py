"""The lower bound that a prior gives: its Bayes value, which no rule can beat."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sdtframe.numerics.arrays import Array
from sdtframe.numerics.enclosure import NoEnclosure
from sdtframe.optimal import bins
from sdtframe.optimal.acts import BayesAct
from sdtframe.optimal.dominating import Dominating, FirstStep, first_step
from sdtframe.optimal.matrix import RiskMatrix
from sdtframe.optimal.nature import Adversary
from sdtframe.optimal.samples import Decisions

_MOST_PARTS = 6  # that a bin is cut into at once
_MOST_CUTS = 12
_MOST_HALVINGS = 3
_QUADRATURE_ERROR = 1e-9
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


class Floor(NamedTuple):
    value: float
    proved: bool


@dataclass
class LowerBound:
    """Gives away a small share of `allowed`, and a margin for `rounding`. `size` is about the Bayes regret."""

    act: BayesAct
    decisions: Decisions
    most_cases: int
    allowed: float
    rounding: float
    size: float

    def refined(self, prior: Prior, target: float) -> tuple[Decisions, float, float]:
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
                if bins.affordable(samples, edges, self.most_cases):
                    break
            if list(map(len, edges)) == list(map(len, decisions.edges)):
                break
        return decisions, response.value, total

    def estimate(self, prior: Prior) -> float:
        """A true bound on finite samples. On continuous numbers it errs low, but is no proof."""
        self.decisions, value, hidden = self.refined(prior, self.allowed / 2)
        return self._rounded(value - hidden)

    def extrapolated(self, prior: Prior) -> Floor:
        """Where there is no proof: the value on halved bins, less what the last halving changed."""
        decisions, value, change = self.refined(prior, self.allowed / 2)
        for _ in range(_MOST_HALVINGS if decisions.edges else 0):
            edges = bins.halved(decisions.edges)
            if not bins.affordable(decisions.samples, edges, 4 * self.most_cases):
                break
            decisions, before = Decisions(decisions.samples, edges), value
            value = self._value(decisions, prior)
            if (change := abs(value - before)) <= self.allowed / 6:
                break
        # The upper bound, which this must not cross, may be an integral.
        change += _QUADRATURE_ERROR * abs(value) * decisions.samples.reads_lines
        return Floor(self._rounded(value - change), False)

    def _value(self, decisions: Decisions, prior: Prior) -> float:
        matrix = RiskMatrix(decisions, self.act.costs, prior.points)
        return self.act.respond(matrix, prior.weights, None, self.allowed / 50).value

    def _rounded(self, value: float) -> float:
        return value - self.rounding - _SUM_ROUNDING * abs(value)

    def proved(self, prior: Prior, needed: float) -> float:
        """On the bins of the last estimate, or finer ones if the bound falls short of `needed`; −∞ if there is none."""
        samples, edges, value = self.decisions.samples, bins.with_ends(self.decisions, prior.points), -np.inf
        for _ in range(0 if samples.reads_lines else _MOST_HALVINGS + 1):
            try:
                used, steps = zip(*(self._first_step(prior, *own) for own in enumerate(edges)), strict=True)
            except NoEnclosure:
                break
            tiling = Dominating(self.decisions.tiling, steps)
            before, value = value, self._value(Decisions(samples, tiling.edges, tiling), prior)
            edges = bins.halved(used)
            # Each halving recovers about three quarters of what is missing.
            hopeless = value + (value - before) / 2 < needed
            if value >= needed or hopeless or not bins.affordable(samples, edges, self.most_cases):
                break
        return self._rounded(value)

    def _first_step(self, prior: Prior, axis: int, edges: Array) -> tuple[Array, FirstStep]:
        """With bins cut until revealing the law gives away little."""
        target, every = self.allowed / self.size / 16, list(self.decisions.edges)
        for _ in range(_MOST_CUTS):
            step, lost = first_step(self.decisions.tiling, axis, used := edges, prior.points, prior.weights)
            every[axis] = edges = bins.refined([edges], [lost], target / 3, 2 * _MOST_PARTS)[0]
            cheap = bins.affordable(self.decisions.samples, every, self.most_cases)
            if lost.sum() <= target or len(edges) == len(used) or not cheap:
                break
        return used, step

    def of(self, prior: Prior, needed: float, estimate: float | None = None) -> Floor:
        """Proved where that can be. `estimate` is the prior's, if it is known."""
        estimate = self.estimate(prior) if estimate is None else estimate
        if not self.decisions.samples.lines:
            return Floor(estimate, True)
        proved = self.proved(prior, needed if estimate + self.allowed / 2 >= needed else -np.inf)
        return Floor(proved, True) if proved > -np.inf else self.extrapolated(prior)

    def tidied(
        self, prior: Prior, needed: float, adversaries: Sequence[Adversary], given: bool
    ) -> tuple[Prior, float]:
        """On as few states as leave the bound nearly as good, and above `needed` if it is; with its estimate.

        A prior that is `given` stays as it is, and only the multipliers are tidied.
        """
        lower = self.estimate(prior)
        least = lower - min(max(0.0, lower - needed) / 2, self.allowed / 10)
        # In spacings of the scan, which along one unknown is fine.
        for share in (6, 0.8, 0.3, 0.1)[len(adversaries[0].space.free) > 1 :]:
            merged = prior
            for label, adversary in list(enumerate(adversaries))[given:]:
                own = Prior.over(*adversary.merged(*prior.part(label), share), label)
                merged = merged.with_part(label, own)
            if len(merged.weights) < len(prior.weights) and (value := self.estimate(merged)) >= least:
                prior, lower = merged, value
                break
        count = 0
        for share in (1e-3, 1e-4, 1e-5, 1e-6, 1e-8):
            fewer = prior.without(share, int(given))
            if (
                count < (count := len(fewer.weights)) < len(prior.weights)
                and (value := self.estimate(fewer)) >= least
            ):
                return fewer, value
        return prior, lower
