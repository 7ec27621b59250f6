"""The exact engine for one or two continuous draws: adaptive quadrature of the loss itself."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from sdtframe.errors import ModelError
from sdtframe.graph import enumeration
from sdtframe.graph.frame import Frame, widen
from sdtframe.graph.node import draws_of, leaves_of
from sdtframe.model.tasks import Integrand
from sdtframe.numerics import thresholds
from sdtframe.numerics.arrays import Array, chunks
from sdtframe.numerics.quadrature import BODY, doubting
from sdtframe.numerics.quantiles import quantiles
from sdtframe.numerics.tails.growth import FARTHEST
from sdtframe.risk.engine import (
    Effort,
    Estimate,
    Request,
    distinct_laws,
    measures,
    python_seconds,
)
from sdtframe.risk.failures import Failed, failure
from sdtframe.runtime.jobs import Job, Run

_NODES = (1, 600, 60_000)  # by the number of nested integrals


class IntegrationEngine:
    method = "exact"
    description = "integrates by adaptive quadrature"

    def __init__(self, reference: Array) -> None:
        self.reference = reference

    def seconds(self, integrand: Integrand, effort: Effort) -> float:
        draws = draws_of(integrand.variables)
        nodes = _NODES[int(enumeration.integrals(draws))] * enumeration.branches(draws, self.reference)
        return nodes * (1.5e-7 + python_seconds(integrand.answer))

    def reaches(self, integrand: Integrand) -> tuple[float, float]:
        return BODY, FARTHEST

    def estimate(self, request: Request, run: Run) -> list[Estimate]:
        return self._each(request, None, run)

    def quantiles(self, request: Request, levels: Array, run: Run) -> list[Estimate]:
        return self._each(request, levels, run)

    def _each(self, request: Request, levels: Array | None, run: Run) -> list[Estimate]:
        jobs: list[Job] = []
        plans = []
        for index, integrand in enumerate(request.integrands):
            points, inverse = distinct_laws(
                request.points[request.rows(index)], sorted(integrand.coordinates)
            )
            each = self.seconds(integrand, request.effort) * (1 if levels is None else 60 * len(levels))
            parts = chunks(len(points), 0.03 / each)
            plans.append((slice(len(jobs), len(jobs) + len(parts)), inverse))
            holds_gil = "opaque" in integrand.answer.traits
            jobs += [
                Job(
                    _integrate,
                    (integrand, points[p], levels, request.effort.reach),
                    each * len(points[p]),
                    holds_gil,
                    portable=True,
                )
                for p in parts
            ]
        results = run(jobs)
        estimates = []
        for own, inverse in plans:
            estimates.append(Estimate.exact(np.concatenate([value for value, _ in results[own]])[inverse]))
            estimates[-1].unsettled = any(unsettled for _, unsettled in results[own])
        return estimates


def _integrate(integrand: Integrand, points: Array, levels: Array | None, reach: float) -> tuple[Array, bool]:
    """The values by state, and whether an integral failed to converge."""
    task, draws = integrand.task, draws_of(integrand.variables)
    start = task.enter(Frame(points))
    # What the sample cannot change is computed once, and added afterwards: it may be infinite.
    oracle_risk = None if leaves_of(task.inputs, "visible", "hidden") else task.oracle_risk(start)

    singular = False  # a node has met a pole, which has no probability

    def judged(frame: Frame) -> tuple[Array, Array]:
        regret = task.regret(frame, integrand.answer)
        return regret, (task.unusable(frame, integrand.answer) | np.isnan(regret)) & frame.possible

    def losses(frame: Frame) -> Array:
        regret, bad = judged(frame)
        if bad.any():
            if not singular:
                raise failure(frame, integrand, bad)
            regret = np.where(bad, 0, regret)
        return (
            measures(regret, task.oracle_risk(frame))
            if oracle_risk is None
            else np.asarray(regret)[..., None]
        )

    def expect(function: Callable[[Frame], Array]) -> tuple[Array, bool]:
        nonlocal singular
        try:
            with doubting() as doubts:
                result = enumeration.expect_over(start, draws, function, True, reach)
        except (Failed, ModelError):
            # Refinement homes in on a pole until it hits it; one point is no sample that can occur.
            with doubting():
                if singular or np.any(enumeration.expect_over(start, draws, lambda frame: judged(frame)[1])):
                    raise
            singular = True
            return expect(function)[0], True
        return np.broadcast_to(result, (len(points), 1, result.shape[-1])), bool(doubts)

    if levels is None:
        value, unsettled = expect(losses)
    else:
        width, unsettled = 2 if oracle_risk is None else 1, False
        every = np.tile(levels, width)
        upper = every > 0.5  # the thinner tail is integrated, since the error is relative

        def split(bound: Array) -> tuple[Array, Array, Array]:
            nonlocal unsettled
            below, above = (np.full((len(points), 1, len(every)), end) for end in (-np.inf, np.inf))

            def tail(frame: Frame) -> Array:
                loss = np.repeat(losses(frame), len(levels), -1)
                thresholds.compared(lambda: loss - bound)
                nodes = np.where(np.asarray(frame.possible)[..., None], loss, np.nan)
                nodes = widen(nodes, below.shape).reshape(-1, *below.shape)
                np.maximum(below, nodes.max(0, initial=-np.inf, where=nodes <= bound), out=below)
                np.minimum(above, nodes.min(0, initial=np.inf, where=nodes > bound), out=above)
                return (loss <= bound) != upper

            chance, doubtful = expect(tail)
            unsettled |= doubtful
            return np.where(upper, 1 - chance, chance), below, above

        value = quantiles(split, every)
        value = value.reshape(len(points), 1, width, len(levels)).swapaxes(-1, -2)
        oracle_risk = None if oracle_risk is None else np.asarray(oracle_risk)[..., None]
    value = value if oracle_risk is None else measures(value[..., 0], oracle_risk)
    return value[:, 0] if levels is None else value[:, 0].swapaxes(-1, -2), unsettled
