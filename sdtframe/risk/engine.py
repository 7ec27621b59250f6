"""What the driver asks of an engine, and what it gets back."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, Protocol

import numpy as np

from sdtframe.graph.distributions import kind_of
from sdtframe.graph.node import Node, walk
from sdtframe.graph.simulators import Simulated
from sdtframe.model.tasks import Integrand
from sdtframe.numerics.arrays import Array, distinct_rows
from sdtframe.runtime.jobs import Run

MEASURES = ("regret", "risk")
REPLICATES = 32
LEARNER_SECONDS = 1e-3  # a guess at one fit
_SIMULATOR_SECONDS = 2e-4  # and at one call of a user's simulator


@dataclass(frozen=True)
class Effort:
    """How hard to try. Exact engines look only at `rough` and `reach`, and only a search looks at `proof`."""

    draws: int = 2000
    seed: int = 0
    stream: int = 0  # streams are independent
    rough: bool = False  # a few digits will do
    reach: float = 0.0  # the normal score out to which an integral must go, if that is further than it would
    tails: float = 0.0  # the share of samples that get a twin in the far tails of continuous draws
    replicates: bool = False
    proof: Literal["none", "affordable", "exhaustive"] = "affordable"
    frugal: bool = False  # `draws` are few, for a search: more follow where the ranking needs them
    cell_draws: int = 0  # of the cube's cells, if those get fewer than `draws`

    @property
    def for_cells(self) -> Effort:
        return replace(self, draws=self.cell_draws or self.draws, cell_draws=0)


@dataclass(frozen=True)
class Request:
    points: Array
    integrands: Sequence[Integrand]
    picks: Sequence[Array] | None = None  # for each integrand, the points that it is wanted at; None for all
    effort: Effort = Effort()  # noqa: RUF009

    def rows(self, integrand: int) -> Array:
        return np.arange(len(self.points)) if self.picks is None else self.picks[integrand]

    def only(self, integrands: Sequence[int]) -> Request:
        """For some of the integrands, without the points that none of them is wanted at."""
        chosen = [self.integrands[index] for index in integrands]
        if self.picks is None:
            return Request(self.points, chosen, None, self.effort)
        picks = [self.picks[index] for index in integrands]
        used = np.unique(np.concatenate(picks))
        if len(used) == len(self.points):
            return Request(self.points, chosen, picks, self.effort)
        return Request(
            self.points[used], chosen, [np.searchsorted(used, pick) for pick in picks], self.effort
        )


@dataclass
class Estimate:
    """One integrand at some states. Arrays run state × measure, in the order of MEASURES."""

    value: Array
    se: Array
    noise: Array | None = None  # × replicate: the error of each of REPLICATES equal groups of draws
    dominance: Array | None = None  # by state: above 1 if one draw makes up too much of the variance
    tail_share: Array | None = None  # the share of the value that comes from rare samples
    edge_share: Array | None = None  # the share that comes from the farthest tail that was sampled
    unsettled: bool = False  # in some state an integral did not converge, or its far tails may matter

    @classmethod
    def exact(cls, value: Array) -> Estimate:
        return cls(value, np.zeros(value.shape))

    @classmethod
    def joined(cls, parts: Sequence[Estimate]) -> Estimate:
        return cls(
            np.concatenate([part.value for part in parts]), np.concatenate([part.se for part in parts])
        )

    def __getitem__(self, rows: Any) -> Estimate:
        extras = (self.noise, self.dominance, self.tail_share, self.edge_share)
        noise, dominance, tail_share, edge_share = (None if x is None else x[rows] for x in extras)
        return Estimate(self.value[rows], self.se[rows], noise, dominance, tail_share, edge_share)


class Engine(Protocol):
    method: str  # "exact" or "simulated"
    description: str

    def estimate(self, request: Request, run: Run) -> list[Estimate]: ...

    def quantiles(self, request: Request, levels: Array, run: Run) -> list[Estimate]:
        """Across samples. Arrays run state × measure × level."""

    def seconds(self, integrand: Integrand, effort: Effort) -> float:
        """Roughly, for one more sampling distribution."""


def distinct_laws(points: Array, coordinates: Sequence[int]) -> tuple[Array, Array]:
    """One state for each distinct value of `coordinates`, and for every state which that is."""
    first, inverse = distinct_rows(points[:, list(coordinates)])
    return points[first], inverse


def measures(regret: Array, oracle_risk: Array) -> Array:
    """Regret and risk on a last axis."""
    both = np.empty((2, *np.broadcast(regret, oracle_risk).shape))
    both[0] = regret
    np.add(regret, oracle_risk, out=both[1, ...])
    return both.transpose(*range(1, both.ndim), 0)


def python_seconds(answer: Node) -> float:
    """A guess at the time that plugins spend in Python on one sample."""
    simulators = _SIMULATOR_SECONDS * sum(
        kind_of(d) is Simulated and not d.args[0].detail.offer.batched for d in answer.draws
    )
    if "opaque" not in answer.traits:
        return simulators
    calls = [node for node in walk([answer]) if "opaque" in node.own_traits]
    return simulators + sum(
        _declared(node)
        or (LEARNER_SECONDS if "new" in node.roles else 1.5e-5 * (node.rows.count or 1 if node.rows else 1))
        for node in calls
    )


def _declared(node: Node) -> float:
    return getattr(getattr(node.detail, "offer", None), "seconds", None) or 0


def declared_seconds(answer: Node) -> float:
    """What predictors say that they take on one sample, in a batch or not."""
    return sum(map(_declared, walk([answer])))


def weighted_quantiles(values: Array, weights: Array, levels: Array) -> Array:
    """The smallest value at or below which lies each level of the weight."""
    values, weights = values[weights > 0], weights[weights > 0]
    order = np.argsort(values)
    reach = np.cumsum(weights[order])
    return values[order][np.minimum(np.searchsorted(reach, levels * reach[-1] * (1 - 1e-12)), len(order) - 1)]
