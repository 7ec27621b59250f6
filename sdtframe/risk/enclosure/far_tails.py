"""Integrals stop at a normal score of 37. This counts what lies beyond."""

from __future__ import annotations

import numpy as np

from sdtframe.graph.boxes import Boxes
from sdtframe.graph.frame import Frame
from sdtframe.numerics.arrays import Array
from sdtframe.numerics.enclosure import Enclosure, NoEnclosure
from sdtframe.plugin.enclosed import NEGLIGIBLE
from sdtframe.risk.enclosure.base import EnclosedRisk
from sdtframe.risk.tails import far_tails


def with_far_tails(risk: EnclosedRisk, whole: Boxes) -> EnclosedRisk:
    """Mostly one bound over all the states shows that they add nothing."""
    if not risk.integrates:
        return risk
    if (far_tails(risk.integrand, Frame(whole)) < NEGLIGIBLE).all():
        return risk
    # Narrower boxes can mend a bound that a wide one spoils, but not one that fails in single states.
    shares = np.random.default_rng(0).random((16, 1, whole.low.shape[1]))
    states = (whole.low + shares * (whole.high - whole.low)).reshape(16 * len(whole), -1)
    points = Boxes(whole.variables, whole.free, states, states)
    points.sums = whole.sums
    if np.isinf(far_tails(risk.integrand, Frame(points))).all():
        raise NoEnclosure("nothing bounds the loss on the samples beyond 37 standard deviations")
    return _WithFarTails(risk)


class _WithFarTails(EnclosedRisk):
    def __init__(self, risk: EnclosedRisk) -> None:
        vars(self).update(vars(risk))
        self.near = risk

    def work_per_box(self, terms: int) -> float:
        return self.near.work_per_box(terms)

    def __call__(self, boxes: Boxes, measure: str, accuracy: Array) -> Enclosure:
        near, most = self.near(boxes, measure, accuracy), far_tails(self.integrand, Frame(boxes))
        blame = np.arange(boxes.variables.count + 1) < len(boxes.free)
        return near + boxes.variables.between(-most, most, 1.0 * blame[:, None])
