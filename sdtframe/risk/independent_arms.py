"""The exact engine for best(…) among many arms, whose joint samples are too many to list.

Each score reads parts of the sample that no other reads, and perhaps some shared ones, such as a
control arm. Given the shared parts the scores are independent. With e_i and b_i the chances that
score i equals, or is below, a value v, action j is taken with probability

    Σ_v e_j ∫₀¹ Π_{i≠j} (b_i + t·e_i) dt,

since a uniform t for each score breaks ties evenly. Gauss–Legendre quadrature is exact for that polynomial.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np

from sdtframe.experiment.finite import Cells, Factor, Lattice
from sdtframe.experiment.joint import Laws, cell_frame
from sdtframe.graph import actions
from sdtframe.graph.frame import Frame
from sdtframe.graph.node import Node
from sdtframe.model.tasks import Integrand
from sdtframe.numerics.arrays import Array, chunks
from sdtframe.numerics.rounding import exceeds
from sdtframe.risk.engine import Effort, Estimate, Request, measures
from sdtframe.runtime.jobs import Job, Run

_MOST_ENTRIES = 8_000_000  # of the tables
_NUMBERS_AT_ONCE = 2**17
_JOB_SECONDS = 0.03


def _reads(node: Node, factor: Factor) -> bool:
    if factor.successes is not None:
        return factor.successes in node.draws
    if factor.block.count is not None:
        return any(leaf.detail.block == factor.block for leaf in node.leaves)
    return not node.leaves.isdisjoint(factor.atoms.values)


class IndependentArmsEngine:
    """For one score. An outcome is a shared sample together with a value that can be the highest there."""

    method = "exact"
    description = "sums over the samples of each arm apart"

    def __init__(self, factors: list[Factor], cells: list[Cells], groups: list[list[int]]) -> None:
        self.factors, self.cells = factors, cells
        self.shared, *self.own = groups  # positions among the factors
        self.quadrature = np.polynomial.legendre.leggauss((len(self.own) + 1) // 2)
        self.sample_of = np.zeros(0, int)  # by outcome
        self.equal: list[Array] = []  # for each score: own sample × outcome
        self.below: list[Array] = []

    def tabulate(self, score: Integrand) -> bool:
        """False if the tables are too large, or if a score can be undefined: other engines report that."""
        values = []
        for node, own in zip(score.answer.args, self.own, strict=True):
            cells = [self.cells[k] for k in (*self.shared, *own)]
            value = cell_frame([self.factors[k] for k in (*self.shared, *own)], cells).filled(node)
            value = np.broadcast_to(value, (*map(len, cells), 1, 1))
            values.append(value.reshape(-1, math.prod(len(self.cells[k]) for k in own)))
        distinct = np.unique(np.concatenate(values, axis=None))
        if np.isnan(distinct[-1]):
            return False
        rank = np.cumsum([0, *exceeds(distinct[1:], distinct[:-1])])
        ranks = [rank[np.searchsorted(distinct, value)] for value in values]
        joined = np.hstack(ranks)
        sample, column = np.nonzero(joined >= np.max([own.min(1) for own in ranks], 0)[:, None])
        self.sample_of, top = np.divmod(np.unique(sample * len(rank) + joined[sample, column]), len(rank))
        if len(top) * joined.shape[1] > _MOST_ENTRIES:
            return False
        self.equal = [1.0 * (own.T[:, self.sample_of] == top) for own in ranks]
        self.below = [1.0 * (own.T[:, self.sample_of] < top) for own in ranks]
        return True

    def seconds(self, score: Integrand, effort: Effort) -> float:
        products = 6e-9 * len(self.own) ** 2 * len(self.sample_of)
        return 8e-6 * len(self.own) + products + 1e-10 * sum(table.size for table in self.equal)

    def _chances(self, positions: Sequence[int], points: Array) -> Array:
        """state × joint sample of some factors."""
        joint = Laws.of([self.factors[k] for k in positions], points).joint(
            [self.cells[k] for k in positions]
        )
        return joint / joint.sum(1, keepdims=True)

    def _wins(self, shared: Array, *own: Array) -> Array:
        """score × state."""
        equal = np.array([chance @ table for chance, table in zip(own, self.equal, strict=True)])
        below = np.array([chance @ table for chance, table in zip(own, self.below, strict=True)])
        total = np.zeros_like(equal)
        for node, weight in zip(*self.quadrature, strict=True):
            beaten = below + ((node + 1) / 2 * equal + 1e-300)
            total += beaten.prod(0) * (weight / 2) / beaten
        return np.einsum("jso,jso,so->js", total, equal, shared[:, self.sample_of])

    def _measures(self, score: Integrand, points: Array) -> Array:
        chances = [self._chances(positions, points) for positions in (self.shared, *self.own)]
        parts = chunks(len(points), _NUMBERS_AT_ONCE / (len(self.own) * len(self.sample_of)))
        wins = np.hstack([self._wins(*(chance[part] for chance in chances)) for part in parts])
        frame = score.task.enter(Frame(points))
        frame.values[score.answer.key] = actions.placed(score.answer, list(wins[..., None]))
        return measures(score.task.regret(frame, score.answer), score.task.oracle_risk(frame))[:, 0]

    def estimate(self, request: Request, run: Run) -> list[Estimate]:
        estimates = []
        for index, score in enumerate(request.integrands):
            points, each = request.points[request.rows(index)], self.seconds(score, request.effort)
            parts = [points[part] for part in chunks(len(points), _JOB_SECONDS / each)]
            jobs = [Job(self._measures, (score, part), each * len(part)) for part in parts]
            estimates.append(Estimate.exact(np.concatenate([np.zeros((0, 2)), *run(jobs)])))
        return estimates

    def quantiles(self, request: Request, levels: Array, run: Run) -> list[Estimate]:
        raise NotImplementedError("no plan for quantiles names this engine")


def independent_arms(score: Integrand, factors: list[Factor]) -> IndependentArmsEngine | None:
    """None unless the answer is best(…) of scores that share little of the sample."""
    answer = score.answer
    if (
        not (actions.is_best(answer) and score.separable)
        or score.task.tabulated
        or "new" in answer.roles
        or "opaque" in answer.traits
    ):
        return None
    reads = [[k for k, factor in enumerate(factors) if _reads(node, factor)] for node in answer.args]
    readers = Counter(k for positions in reads for k in positions)
    shared = sorted(k for k in readers if readers[k] > 1)
    own = [[k for k in positions if readers[k] == 1] for positions in reads]
    largest = max(sum(factors[k].log_cells for k in (*shared, *positions)) for positions in own)
    if sum(map(bool, own)) < 2 or largest > math.log(_MOST_ENTRIES / len(own)):
        return None
    engine = IndependentArmsEngine(
        factors, [Lattice(f, _MOST_ENTRIES).every() for f in factors], [shared, *own]
    )
    return engine if engine.tabulate(score) else None
