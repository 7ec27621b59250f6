"""Risks over the ends of a forward recursion.

Where every chance is that of a success or a failure, an end's probability is a multiple of Π u^s (1 − u)^f. Let
each kind of trial go on until it has been made N times, the most that any path makes. That changes no expectation,
and the mean of a feature given the N trials' successes is a table over binomial counts, within the feature's range.
So the bounds for interpolating such a table hold, and only the values at the nodes are computed.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from sdtframe.experiment.interpolant import Interpolant, Share
from sdtframe.experiment.stages.ends import Ends
from sdtframe.experiment.stages.paths import Steps
from sdtframe.graph.boxes import Boxes
from sdtframe.graph.frame import Frame
from sdtframe.graph.node import Node
from sdtframe.model.tasks import Integrand
from sdtframe.numerics.arrays import Array, product
from sdtframe.numerics.caching import cached_property
from sdtframe.numerics.enclosure import Enclosure
from sdtframe.risk.enclosure.base import EnclosedRisk
from sdtframe.risk.enclosure.samplewise import SamplewiseRisk
from sdtframe.risk.enclosure.tabulated import NEGLIGIBLE, InterpolatedRisk, SummedRisk, TabulatedRisk
from sdtframe.risk.stage_sums import StageSums

_MOST_NUMBERS = 2**24
_WORK_OF_A_STEP = 5e5


class TermsRisk(EnclosedRisk):
    """Σ g(state) × E h(sample). A term without a mean is g alone."""

    def __init__(self, integrand: Integrand, terms: Sequence[tuple[Node, EnclosedRisk | None]]) -> None:
        super().__init__(integrand)
        self.terms, self.means = terms, [mean for _, mean in terms if mean is not None]
        self.setup = sum(mean.setup for mean in self.means)

    def work_per_box(self, terms: int) -> float:
        return self.steps * terms + sum(mean.work_per_box(terms) for mean in self.means)

    def __call__(self, boxes: Boxes, measure: str, accuracy: Array) -> Enclosure:
        frame, total = self.entered(Frame(boxes), measure), []
        for coefficient, mean in self.terms:
            own = boxes.enclose(frame.filled(coefficient))
            total.append(own if mean is None else own * mean(boxes, "regret", accuracy))
        return sum(total[1:], total[0])


class _AtNodes(Share):
    def means(self, table: Array) -> Array:
        return table


class TrialsRisk(InterpolatedRisk):
    engine: StageSums

    def __init__(self, integrand: Integrand, engine: StageSums, whole: Boxes) -> None:
        TabulatedRisk.__init__(self, [integrand], engine)
        halves, chances = (
            [half for half, _ in engine.ends.histories.halves],
            engine.ends.chances.enclosed(whole)[::2],
        )
        trials = [n for half in halves for n in (half[::2] + half[1::2]).max(1, initial=1).tolist()]
        ranges = zip(trials, chances.low.min(1), chances.high.max(1), strict=True)
        self.shares = [_AtNodes.within(n, (), low, high) for n, low, high in ranges]
        self.by_half = self.shares[: len(halves[0]) // 2], self.shares[len(halves[0]) // 2 :]
        left, right = (math.prod(share.degree + 1.0 for share in own) for own in self.by_half)
        held = max(left * right, left * halves[0].shape[1], max(left, right) * halves[1].shape[1])
        self.setup += 5 * held + len(engine.ends.order) * left / 10 if held <= _MOST_NUMBERS else math.inf

    @cached_property
    def _interpolant(self) -> Interpolant:
        form, nodes = (
            self.engine.bilinear(self.integrand),
            (product([s.nodes for s in own]).T for own in self.by_half),
        )
        values = form.crossed(*(np.stack([u, 1 - u], 1).reshape(-1, u.shape[1]) for u in nodes))
        values = values.reshape(1, len(values), *(share.degree + 1 for share in self.shares))
        return Interpolant(values, self.shares, NEGLIGIBLE[self.integrand.answer.kind], form.extremes)

    def expected(self, boxes: Boxes) -> Enclosure:
        chances = self.engine.ends.chances.enclosed(boxes)
        return self._interpolant([chances[label] for label in range(0, len(chances), 2)], boxes.owner * 0)


def staged_risk(integrand: Integrand, engine: StageSums, whole: Boxes, level: float | None) -> EnclosedRisk:
    if level is None and (terms := engine.terms(integrand)):
        return TermsRisk(
            integrand, [(g, staged_risk(own, engine, whole, None) if own else None) for g, own in terms]
        )
    risk: EnclosedRisk
    if level is not None or not integrand.separable:
        risk = SamplewiseRisk(integrand, engine, level)
    else:
        in_pairs = engine.ends is not None and engine.ends.chances.in_pairs and engine.ends.chances.count
        if in_pairs and math.isfinite((risk := TrialsRisk(integrand, engine, whole)).setup):
            return risk
        risk = SummedRisk([integrand], engine)
    # Each round of a proof carries its enclosures through the whole recursion.
    lists = (factor.atoms.histories for factor in engine.factors if isinstance(factor.atoms, Ends))
    risk.setup += _WORK_OF_A_STEP * sum(len(own.steps) for own in lists if isinstance(own, Steps))
    return risk
