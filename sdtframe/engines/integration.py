"""The exact engine for one or two continuous draws: adaptive quadrature of the loss itself."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from sdtframe.engines import base
from sdtframe.engines.base import Effort, Estimate, Job, Request, Run, Unsuitable
from sdtframe.engines.failures import Failed, failure
from sdtframe.graph import enumeration
from sdtframe.graph.frame import Frame
from sdtframe.graph.node import Node, draws_of, leaves_of
from sdtframe.model.tasks import Score
from sdtframe.numerics import thresholds
from sdtframe.numerics.arrays import Array, chunks
from sdtframe.numerics.quadrature import NotConverged
from sdtframe.numerics.roots import first_reaching

_NODES = (1, 600, 60_000)  # by the number of nested integrals


def branches(draws: list[Node], reference: Array) -> float:
    """How many combinations of values the discrete draws have, or a guess where that varies with another draw."""

    def values(draw: Node) -> int:
        return 10 if draw.args[0].draws else len(Frame(reference)[draw.args[0]].support()[0])

    logs = (math.prod(d.full_shape) * math.log(values(d)) for d in draws if enumeration.is_discrete(d))
    return math.exp(min(700, sum(logs)))


class IntegrationEngine:
    method = "exact"
    description = "integrates by adaptive quadrature"

    def __init__(self, reference: Array) -> None:
        self.reference = reference

    def seconds(self, score: Score, effort: Effort) -> float:
        draws = draws_of(score.variables)
        nodes = _NODES[int(enumeration.integrals(draws))] * branches(draws, self.reference)
        return nodes * (1.5e-7 + base.python_seconds(score.answer))

    def estimate(self, request: Request, run: Run) -> list[Estimate]:
        return self._each(request, None, run)

    def quantiles(self, request: Request, levels: Array, run: Run) -> list[Estimate]:
        return self._each(request, levels, run)

    def _each(self, request: Request, levels: Array | None, run: Run) -> list[Estimate]:
        jobs: list[Job] = []
        plans = []
        for index, score in enumerate(request.scores):
            points, inverse = base.laws(request.points[request.rows(index)], sorted(score.coordinates))
            each = self.seconds(score, request.effort) * (1 if levels is None else 60 * len(levels))
            parts = chunks(len(points), 0.03 / each)
            plans.append((slice(len(jobs), len(jobs) + len(parts)), inverse))
            holds_gil = "opaque" in score.answer.traits
            jobs += [
                Job(_integrate, (score, points[p], levels), each * len(points[p]), holds_gil, portable=True)
                for p in parts
            ]
        results = run(jobs)
        return [Estimate.exact(np.concatenate(results[parts])[inverse]) for parts, inverse in plans]


def _integrate(score: Score, points: Array, levels: Array | None) -> Array:
    task, draws = score.task, draws_of(score.variables)
    start = task.enter(Frame(points))
    # What the sample cannot change is computed once, and added afterwards: it may be infinite.
    floor = None if leaves_of(task.inputs, "visible", "hidden") else task.floor(start)

    def losses(frame: Frame) -> Array:
        bad = task.unusable(frame, score.answer)
        regret = task.regret(frame, score.answer)
        if (bad := (bad | np.isnan(regret)) & frame.possible).any():
            raise failure(frame, score, bad)
        return base.measures(regret, task.floor(frame)) if floor is None else np.asarray(regret)[..., None]

    def failing(frame: Frame) -> Array:
        return task.unusable(frame, score.answer) & frame.possible

    def expect(function: Callable[[Frame], Array]) -> Array:
        try:
            result = enumeration.expect_over(start, draws, function, vector=True)
        except NotConverged:
            raise Unsuitable(score.key) from None
        except Failed:
            # Refinement homes in on a pole until it hits it; one point is no sample that can occur.
            if np.any(enumeration.expect_over(start, draws, failing)):
                raise
            raise Unsuitable(score.key) from None
        return np.broadcast_to(result, (len(points), 1, result.shape[-1]))

    if levels is None:
        value = expect(losses)
    else:
        width = 2 if floor is None else 1

        def reached(bound: Array) -> Array:
            def below(frame: Frame) -> Array:
                loss = np.repeat(losses(frame), len(levels), -1)
                thresholds.compared(lambda: loss - bound)
                return loss <= bound

            return expect(below)

        guess = np.repeat(np.nan_to_num(np.abs(expect(losses)), posinf=1), len(levels), -1)
        value = first_reaching(reached, np.tile(levels, width) * (1 - 1e-9), guess, guess + 1e-12, steps=36)
        value = value.reshape(len(points), 1, width, len(levels)).swapaxes(-1, -2)
        floor = None if floor is None else np.asarray(floor)[..., None]
    value = value if floor is None else base.measures(value[..., 0], floor)
    return value[:, 0] if levels is None else value[:, 0].swapaxes(-1, -2)
