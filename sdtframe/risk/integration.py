"""The exact engine for one or two continuous draws: adaptive quadrature of the loss itself."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from sdtframe.graph import enumeration
from sdtframe.graph.frame import Frame
from sdtframe.graph.node import Node, draws_of, leaves_of
from sdtframe.model.tasks import Integrand
from sdtframe.numerics import thresholds
from sdtframe.numerics.arrays import Array, chunks
from sdtframe.numerics.quadrature import NotConverged
from sdtframe.numerics.roots import first_reaching
from sdtframe.risk.engine import (
    Effort,
    Estimate,
    Request,
    Unsuitable,
    distinct_laws,
    measures,
    python_seconds,
)
from sdtframe.risk.failures import Failed, failure
from sdtframe.runtime.jobs import Job, Run

_NODES = (1, 600, 60_000)  # by the number of nested integrals


def branches(draws: list[Node], reference: Array) -> float:
    """How many combinations of values the discrete draws have, or a guess where that varies with another draw."""

    def values(draw: Node) -> float:
        return 10 if draw.args[0].draws else Frame(reference)[draw.args[0]].support_size()

    logs = (math.prod(d.full_shape) * math.log(values(d)) for d in draws if enumeration.is_discrete(d))
    return math.exp(min(700, sum(logs)))


class IntegrationEngine:
    method = "exact"
    description = "integrates by adaptive quadrature"

    def __init__(self, reference: Array) -> None:
        self.reference = reference

    def seconds(self, integrand: Integrand, effort: Effort) -> float:
        draws = draws_of(integrand.variables)
        nodes = _NODES[int(enumeration.integrals(draws))] * branches(draws, self.reference)
        return nodes * (1.5e-7 + python_seconds(integrand.answer))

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
                    (integrand, points[p], levels),
                    each * len(points[p]),
                    holds_gil,
                    portable=True,
                )
                for p in parts
            ]
        results = run(jobs)
        return [Estimate.exact(np.concatenate(results[parts])[inverse]) for parts, inverse in plans]


def _integrate(integrand: Integrand, points: Array, levels: Array | None) -> Array:
    task, draws = integrand.task, draws_of(integrand.variables)
    start = task.enter(Frame(points))
    # What the sample cannot change is computed once, and added afterwards: it may be infinite.
    oracle_risk = None if leaves_of(task.inputs, "visible", "hidden") else task.oracle_risk(start)

    def losses(frame: Frame) -> Array:
        bad = task.unusable(frame, integrand.answer)
        regret = task.regret(frame, integrand.answer)
        if (bad := (bad | np.isnan(regret)) & frame.possible).any():
            raise failure(frame, integrand, bad)
        return (
            measures(regret, task.oracle_risk(frame))
            if oracle_risk is None
            else np.asarray(regret)[..., None]
        )

    def failing(frame: Frame) -> Array:
        return task.unusable(frame, integrand.answer) & frame.possible

    def expect(function: Callable[[Frame], Array]) -> Array:
        try:
            result = enumeration.expect_over(start, draws, function, vector=True)
        except NotConverged:
            raise Unsuitable(integrand.key) from None
        except Failed:
            # Refinement homes in on a pole until it hits it; one point is no sample that can occur.
            if np.any(enumeration.expect_over(start, draws, failing)):
                raise
            raise Unsuitable(integrand.key) from None
        return np.broadcast_to(result, (len(points), 1, result.shape[-1]))

    if levels is None:
        value = expect(losses)
    else:
        width = 2 if oracle_risk is None else 1

        def reached(bound: Array) -> Array:
            def below(frame: Frame) -> Array:
                loss = np.repeat(losses(frame), len(levels), -1)
                thresholds.compared(lambda: loss - bound)
                return loss <= bound

            return expect(below)

        guess = np.repeat(np.nan_to_num(np.abs(expect(losses)), posinf=1), len(levels), -1)
        value = first_reaching(reached, np.tile(levels, width) * (1 - 1e-9), guess, guess + 1e-12, steps=36)
        value = value.reshape(len(points), 1, width, len(levels)).swapaxes(-1, -2)
        oracle_risk = None if oracle_risk is None else np.asarray(oracle_risk)[..., None]
    value = value if oracle_risk is None else measures(value[..., 0], oracle_risk)
    return value[:, 0] if levels is None else value[:, 0].swapaxes(-1, -2)
