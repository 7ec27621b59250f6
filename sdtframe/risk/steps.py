"""The exact engine for a rule that is a step function of one or two continuous numbers.

Quadrature would have to find every step. Where the predictor declares its steps, the risk is
Σ over bins of probability × loss instead.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from sdtframe.experiment.binned import (
    MOST_LINES,
    ContinuousNumber,
    Likelihood,
    SampleRegion,
    Tiling,
    discrete_beside,
    lines_of,
)
from sdtframe.experiment.finite import factorise
from sdtframe.experiment.joint import Experiment
from sdtframe.graph import enumeration, variables
from sdtframe.graph.calls import declared_steps
from sdtframe.graph.frame import Frame, widen
from sdtframe.graph.node import Node, draws_of, walk
from sdtframe.model.tasks import Integrand
from sdtframe.numerics.arrays import Array, chunks, weigh
from sdtframe.risk.engine import Effort, Estimate, Request, measures
from sdtframe.runtime.jobs import Job, Run

_MOST_SAMPLES = 2**23
_NUMBERS_AT_ONCE = 2**20
_JOB_SECONDS = 0.2


class StepsEngine:
    """For one integrand, which is tabulated at the centres of the bins; `reference` is any one state."""

    method = "exact"
    description = "sums over the steps of the rule"

    def __init__(self, tiling: Tiling, integrand: Integrand, reference: Array) -> None:
        self.tiling, self.integrand, self.reference = tiling, integrand, reference
        self.answers: list[Any] = []  # by region, unless the answer reads the state
        self.features: list[tuple[Array, Array]] = []
        self.usable = True
        for region in tiling.regions if "state" not in integrand.answer.roles else ():
            frame = integrand.task.enter(tiling.frame(region, reference))
            self.usable &= not integrand.task.unusable(frame, integrand.answer).any()
            self.answers.append(frame[integrand.answer])
            if integrand.separable:
                self.features.append(self.tabulated(frame, region))

    def tabulated(self, frame: Frame, region: SampleRegion) -> tuple[Array, Array]:
        """A typical answer, and the features about it as feature × samples…"""
        answer, shape = self.integrand.answer, (*region.sizes, 1, *self.integrand.feature_shape)
        centre = np.mean(frame[answer]) if answer.kind == "number" else np.zeros(())
        features = self.integrand.task.features(frame, answer, centre)
        table = np.concatenate([widen(own, shape).reshape(*region.sizes, -1) for own in features], -1)
        return centre, np.moveaxis(table, -1, 0).astype(float, order="C")

    def seconds(self, integrand: Integrand, effort: Effort) -> float:
        sizes = self.tiling.regions[0].sizes
        return 1e-7 * sum(sizes) + (2e-10 if integrand.separable else 2e-8) * math.prod(sizes)

    def estimate(self, request: Request, run: Run) -> list[Estimate]:
        each, estimates = self.seconds(self.integrand, request.effort), []
        for index in range(len(request.integrands)):
            points = request.points[request.rows(index)]
            parts = [points[part] for part in chunks(len(points), _JOB_SECONDS / each)]
            jobs = [Job(self.measures, (part,), each * len(part), local=True) for part in parts]
            estimates.append(Estimate.exact(np.concatenate([np.zeros((0, 2)), *run(jobs)])))
        return estimates

    def quantiles(self, request: Request, levels: Array, run: Run) -> list[Estimate]:
        raise NotImplementedError  # it is not planned where a criterion needs them

    def measures(self, points: Array) -> Array:
        """state × measure."""
        total = np.zeros((len(points), 2))
        for likelihood in self.tiling.likelihoods(points):
            own = (
                self._from_features(likelihood)
                if self.features
                else np.full((len(likelihood.rows), 2), np.nan)
            )
            redo = np.flatnonzero(np.isnan(own[:, 0]))  # a loss marks so where its features lose digits
            for part in chunks(len(redo), _NUMBERS_AT_ONCE / math.prod(map(len, likelihood.cells))):
                own[redo[part]] = self._directly(likelihood, redo[part])
            total[likelihood.rows] += own
        return total

    def _from_features(self, likelihood: Likelihood) -> Array:
        """The measures given that the sample is in the region, times the probability of that."""
        task, (centre, table) = self.integrand.task, self.features[likelihood.region]
        samples = Experiment(likelihood.cells, likelihood.laws)
        mass, count = samples.mass[:, None], len(likelihood.rows)
        expected = samples.expect(table.reshape(len(table), *samples.sizes)) / np.where(mass > 0, mass, 1)
        features = list(expected.reshape(count, -1, *self.integrand.feature_shape).swapaxes(0, 1))
        frame = task.enter(Frame(likelihood.laws.points))
        both = measures(task.regret_from(frame, features, centre), task.oracle_risk(frame))
        return weigh(mass, widen(both, (count, 1, 2))[:, 0])

    def _directly(self, likelihood: Likelihood, rows: Array) -> Array:
        task, answer, laws = self.integrand.task, self.integrand.answer, likelihood.laws[rows]
        region = self.tiling.regions[likelihood.region]
        frame = task.enter(self.tiling.frame(region, laws.points))
        if self.answers:
            frame.values[answer.key] = self.answers[likelihood.region]
        chances = laws.joint(likelihood.cells).T
        both = (task.regret(frame, answer), task.oracle_risk(frame))
        regret, lowest = (
            weigh(chances, widen(own, (*region.sizes, len(rows), 1)).reshape(chances.shape)).sum(0)
            for own in both
        )
        return measures(regret, lowest)


def steps_engine(integrand: Integrand, reference: Array) -> StepsEngine | None:
    """None unless the continuous numbers are read only by predictors that declare their steps."""
    nodes = walk([integrand.answer, *integrand.task.inputs])
    calls = {node: steps for node in nodes if (steps := declared_steps(node))}
    cuts: dict[Node, list[Array]] = {}  # by the argument
    for call, steps in calls.items():
        for place, own in steps.items():
            if not all(map(enumeration.is_discrete, call.args[place].draws)):
                cuts.setdefault(call.args[place], []).append(own)
    found = [_line(arg, integrand) for arg in cuts]
    lines = [line for line in found if line is not None]
    continuous = {draw for draw in draws_of(integrand.variables) if not enumeration.is_discrete(draw)}
    # Every continuous number is one argument, and is read in no other way.
    if not 0 < len(lines) == len(found) == sum(draw.size for draw in continuous) <= MOST_LINES:
        return None
    if len({(line.draw, line.element) for line in lines}) < len(lines):
        return None

    def barred(node: Node, arg: Node) -> bool:
        places = (place for place, own in enumerate(node.args) if own == arg)
        return arg in cuts and node in calls and all(place in calls[node] for place in places)

    if _reaches([integrand.answer, *integrand.task.inputs], continuous, barred):
        return None
    pairs = sorted(zip(lines, cuts.values(), strict=True), key=lambda pair: pair[0].element)
    lines, edges = [line for line, _ in pairs], [_padded(np.unique(np.concatenate(own))) for _, own in pairs]
    beside = discrete_beside(lines, integrand.variables)
    factors = factorise([v for v in beside if v not in {other.present for other in beside}], reference)
    if factors is None or any(factor.block == line.draw.rows for factor in factors for line in lines):
        return None
    bins = math.prod(len(own) - 1 for own in edges)
    if math.log(bins) + sum(f.log_cells for f in factors) > math.log(_MOST_SAMPLES):
        return None
    engine = StepsEngine(Tiling(factors, lines, edges), integrand, reference[:1])
    return engine if engine.usable else None


def _line(argument: Node, integrand: Integrand) -> ContinuousNumber | None:
    """The line that an argument is: one of a variable's own, or one that shifts and scales a single draw."""
    candidates = [variable for variable in integrand.variables if variable.draws == argument.draws]
    if argument.kind == "number" and not argument.core and argument.present is None and candidates:
        block = candidates[0].detail.block
        if block.count is None:
            candidates.append(variables.variable("it", "visible", block, argument, argument.span, ()))
    for variable in candidates:
        for line in () if isinstance(lines := lines_of(variable), str) else lines:
            if argument in (line.argument, variable.args[0]):
                return line
    return None


def _reaches(nodes: list[Node], draws: set[Node], barred: Callable[[Node, Node], bool]) -> bool:
    """Whether `nodes` read one of `draws` by some way that is not barred."""
    waiting, seen = list(nodes), set(nodes)
    while waiting:
        node = waiting.pop()
        if node.variable and node.draws & draws:
            return True
        fresh = {part for part in node.parts if part.draws & draws and not barred(node, part)} - seen
        waiting, seen = [*waiting, *fresh], seen | fresh
    return False


def _padded(cuts: Array) -> Array:
    """With an outer edge on each side, so that the tails have centres."""
    reach = 1 + np.abs(cuts).max(initial=0)
    return np.concatenate([[-2 * reach], cuts, [2 * reach]])
