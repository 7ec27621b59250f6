"""Shares requests out among the engines that the plans name."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np

from sdtframe.errors import BatchFailure, PredictorFailure, SdtError
from sdtframe.graph.frame import Frame
from sdtframe.graph.node import walk
from sdtframe.graph.variables import checked_distribution
from sdtframe.model.problem import Problem
from sdtframe.model.tasks import Integrand
from sdtframe.numerics.arrays import Array
from sdtframe.numerics.quadrature import NotConverged
from sdtframe.risk.counts import cost
from sdtframe.risk.counts.engine import CountsEngine
from sdtframe.risk.counts.tile_sums import Tables
from sdtframe.risk.engine import (
    MEASURES,
    Effort,
    Engine,
    Estimate,
    Request,
)
from sdtframe.risk.failures import Failed, label_of
from sdtframe.risk.integration import IntegrationEngine
from sdtframe.risk.plan import METHODS, Plan, Planner
from sdtframe.risk.poles import Poles
from sdtframe.risk.reach import FarTails
from sdtframe.runtime.jobs import Runner

__all__ = ["METHODS", "Evaluator"]


class Evaluator:
    """Gives the expectations of integrands at any states, as jobs for `run`.

    A predictor's failure is raised, unless there is a dict `failures` to record it in, by label. That predictor's
    values are then 0 from there on, so that a search which holds it beside others can finish; they mean nothing.
    """

    def __init__(
        self, problem: Problem, method: str, run: Runner, failures: dict[str, PredictorFailure] | None = None
    ) -> None:
        self.problem, self.method, self.run, self.failures = problem, method, run, failures
        self.planner = Planner(problem, method)
        self.tails = FarTails(problem)
        self.poles = Poles(self.tails)

    def plan(self, integrand: Integrand) -> Plan:
        return self.planner.plan(integrand)

    def engine(self, integrand: Integrand) -> Engine:
        return self.planner.plan(integrand).engine

    def seconds(self, integrand: Integrand, effort: Effort) -> float:
        """A guess at the work of one more sampling distribution."""
        plan = self.plan(integrand)
        return plan.engine.seconds(plan.integrand, effort)

    def table_seconds(self, integrand: Integrand) -> float:
        """A guess at the work that an integrand takes once, however few states it is wanted at."""
        engine, integrand = self.engine(integrand), self.plan(integrand).integrand
        if isinstance(engine, IntegrationEngine):
            return 1e-2  # each round of refinement is a pass through the interpreter
        return 1e-3 + (
            cost.total_seconds(engine.factors, integrand, 20) if isinstance(engine, CountsEngine) else 0
        )

    def spreading_seconds(self, integrand: Integrand) -> tuple[float, float]:
        """Guesses at the work of tabulating for one state that is far from all others, and for all states."""
        engine, integrand = self.engine(integrand), self.plan(integrand).integrand
        return cost.table_seconds(engine.factors, integrand) if isinstance(engine, CountsEngine) else (0, 0)

    def forget_tables(self, keep_bytes: float) -> int:
        """Frees tabulated answers, unless they take at most `keep_bytes`; gives what they take now."""
        engines = self._tabulating()
        for engine in engines if sum(engine.tables.bytes for engine in engines) > keep_bytes else ():
            engine.tables = Tables()
        return sum(engine.tables.bytes for engine in engines)

    def forget_scans(self) -> None:
        for engine in self._tabulating():
            engine.forget_scan()

    def _tabulating(self) -> list[CountsEngine]:
        return [engine for engine in self.planner.engines() if isinstance(engine, CountsEngine)]

    def is_exact(self, integrand: Integrand) -> bool:
        return self.engine(integrand).method == "exact"

    def _company(self, integrand: Integrand, request: Request, index: int) -> tuple[object, ...]:
        """Integrands that agree in this share their jobs. A dear plugin gets jobs of its own, which are the same
        whatever other predictors the model has: so a checkpoint can supply them, and no digit changes."""
        engine, traits = self.engine(integrand), integrand.answer.traits
        calls: frozenset[str] = frozenset()
        if "opaque" in traits:
            calls = frozenset(node.key for node in walk([integrand.answer]) if "opaque" in node.own_traits)
        elif (
            "plugin rows" in traits and self.seconds(integrand, request.effort) * len(request.rows(index)) > 2
        ):
            calls = frozenset(
                n.detail.offer.name for n in walk([integrand.answer]) if "plugin rows" in n.own_traits
            )
        return id(engine), id(request.integrands[index].task), calls

    def evaluate(
        self,
        points: Array,
        integrands: Sequence[Integrand],
        picks: Sequence[Array] | None = None,
        effort: Effort = Effort(),  # noqa: B008
        levels: Array | None = None,
    ) -> list[Estimate]:
        """Expected regret and risk, or with `levels` their quantiles across samples."""
        plans = list(map(self.plan, integrands))
        for draw in dict.fromkeys(draw for plan in plans for draw in plan.replaced):
            checked_distribution(Frame(points), draw)
        request = Request(points, [plan.integrand for plan in plans], picks, effort)
        shares: dict[tuple[object, ...], list[int]] = {}
        # Sorted by content, so that the order of the predictors changes no digit.
        for index in sorted(range(len(integrands)), key=lambda index: integrands[index].key):
            if not self.has_failed(integrands[index]):
                shares.setdefault(self._company(integrands[index], request, index), []).append(index)
        results: dict[int, Estimate] = {}

        try:
            share = functools.partial(self._share, integrands, request, levels)
            every = self.run.together([functools.partial(share, indices) for indices in shares.values()])
            for indices, found in zip(shares.values(), every, strict=True):
                for index, own in zip(indices, found, strict=True):
                    if isinstance(own, Estimate):
                        results[index] = own
                    elif self.failures is not None:
                        self.failures.setdefault(own.predictor, own)
        except Failed as failed:
            raise failed.for_user(self.problem) from None
        except NotConverged:
            raise SdtError(
                "an integral over the population does not converge: the risk may be infinite"
            ) from None
        shape = (len(MEASURES),) if levels is None else (len(MEASURES), len(levels))
        return [
            results.get(index) or Estimate.exact(np.zeros((len(request.rows(index)), *shape)))
            for index in range(len(integrands))
        ]

    def _share(
        self, integrands: Sequence[Integrand], request: Request, levels: Array | None, indices: list[int]
    ) -> Sequence[Estimate | PredictorFailure]:
        asked = [integrands[index] for index in indices]
        engine, part = self.engine(asked[0]), request.only(indices)
        try:
            if levels is not None:
                return engine.quantiles(part, levels, self.run)
            meant = dict(zip(map(id, part.integrands), asked, strict=True))
            estimate = functools.partial(self.tails.estimate, engine, self.run, meant)
            return self.poles.beside(asked, part, estimate, engine.method != "exact")
        except Failed as failed:
            if self.failures is None or label_of(failed.args[0].subject) is None:
                raise
            if len(indices) == 1:
                return [failed.for_user(self.problem)]
        except BatchFailure as failure:
            if self.failures is None or (label := label_of(asked[0].subject)) is None:
                raise
            if len(indices) == 1:
                failure.predictor, failure.design = label, self.problem.design
                failure.state, failure.sample = {}, {}
                return [failure]
        # A failure ends the jobs that it shares with others. Halving parts them, however many fail.
        halves = indices[: len(indices) // 2], indices[len(indices) // 2 :]
        return [own for half in halves for own in self._share(integrands, request, levels, half)]

    def has_failed(self, integrand: Integrand) -> bool:
        return bool(self.failures) and label_of(integrand.subject) in (self.failures or ())
