"""Risks of stages that carry a continuous number, where the loss reads it only through comparisons.

The ends are then finitely many pieces of a line. If one unknown θ moves the means of the normal draws, and moves them
affinely, then at a complex θ the sizes of the ends' probabilities sum to at most exp(I (Im θ)² / 2), where I is the
information in the longest path. So a Chebyshev series in θ stands in for each feature's mean, with a known error.
Finitely many states need no series: the recursion bounds its own error in each.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from sdtframe.experiment.interpolant import ERROR, Interpolant, Share
from sdtframe.experiment.stages.outcomes import Unlisted
from sdtframe.experiment.stages.walk import Work
from sdtframe.graph.boxes import Boxes
from sdtframe.graph.frame import Frame, widen
from sdtframe.model.tasks import Integrand
from sdtframe.numerics import chebyshev
from sdtframe.numerics.arrays import Array, distinct_rows
from sdtframe.numerics.caching import cached_property
from sdtframe.numerics.enclosure import Enclosure, NoEnclosure
from sdtframe.risk.enclosure.base import EnclosedRisk
from sdtframe.risk.enclosure.tabulated import WORK_PER_SECOND
from sdtframe.risk.engine import distinct_laws
from sdtframe.risk.stage_integrals import CUTOFF, StageIntegrals, ends_of

_ELLIPSES = np.geomspace(1e-4, 12, 120)  # log ρ
_HIGHEST_DEGREE = 1000
_MOST_SECONDS = 100.0  # of guessed work, as for a thousand states


@dataclass(frozen=True)
class _Unknown(Share):
    """θ, as an interpolant sees it."""

    chances: Array | None = None  # end × node

    def means(self, table: Array) -> Array:
        return table @ self.chances


class WalkedRisk(EnclosedRisk):
    def __init__(self, integrand: Integrand, engine: StageIntegrals, whole: Boxes) -> None:
        super().__init__(integrand)
        self.walk, turning = engine.walk, engine.steps(integrand)
        if turning is None or not integrand.separable:
            raise NoEnclosure("its loss reads more of the stages than comparisons of what they carry")
        if not self.walk.is_normal:
            raise NoEnclosure(
                "what its stages carry is not affine in normal draws, so the error is only estimated"
            )
        if not (self.walk.is_straight and all(straight for _, straight in turning)):
            raise NoEnclosure("a comparison in its stages is not straight in what they carry")
        self.turning, self.low, self.high = turning, whole.low.min(0), whole.high.max(0)
        read = sorted(self.walk.coordinates)
        self.listed = None if (whole.low != whole.high)[:, read].any() else distinct_laws(whole.low, read)[0]
        self.moving = [k for k in read if self.low[k] < self.high[k]]
        if self.listed is None and (
            len(self.moving) > 1 or not all(map(self.walk.is_affine_in, self.moving))
        ):
            raise NoEnclosure("the states do more to its stages than shift their means by one unknown")
        self.setup = engine.work.seconds(100 if self.listed is None else len(self.listed)) * WORK_PER_SECOND

    def _run(self, points: Array, work: Work | None = None) -> tuple[Array, Array, Work]:
        """feature × end; end × state; and the work, which holds a bound on the error."""
        answer, shape = self.integrand.answer, self.integrand.feature_shape
        try:
            endings, work = self.walk.endings(points, CUTOFF, work)
            chances, values = ends_of(self.walk, self.turning, endings)
        except Unlisted as reason:
            raise NoEnclosure(str(reason)) from None
        frame = self.task.enter(Frame(bound=values))
        features = [
            widen(own, (len(chances), 1, *shape)) for own in self.task.features(frame, answer, np.zeros(()))
        ]
        table = np.hstack([own.reshape(len(chances), -1) for own in features], dtype=float).T
        if not np.isfinite(table).all():
            raise NoEnclosure("it is undefined on some end of its stages")
        return table, chances, work

    @cached_property
    def _in_listed_states(self) -> tuple[Array, Array]:
        """The means, as state × feature, and the error of each feature's."""
        assert self.listed is not None
        table, chances, work = self._run(self.listed)
        if work.dropped:  # such a branch may end where the loss is larger than any in the table
            table, chances, work = self._run(self.listed, Work(_MOST_SECONDS, whole=True))
        return (table @ chances).T, self.walk.error(work, self.turning) * np.abs(table).max(1)

    @cached_property
    def _interpolant(self) -> Interpolant:
        (column,) = self.moving
        low, high = self.low[column], self.high[column]
        # Over the whole range, in standard errors.
        length = math.sqrt(
            sum(
                self._run(np.array([self.low, self.high]), Work(_MOST_SECONDS, whole=True))[
                    2
                ].separation.values()
            )
        )
        degree = chebyshev.degree_for((length / 2 * np.sinh(_ELLIPSES)) ** 2 / 2, _ELLIPSES, ERROR)
        if degree > _HIGHEST_DEGREE:
            raise NoEnclosure("the range of its unknown is too many standard errors long")
        points = np.tile(self.low, (degree + 1, 1))
        points[:, column] = low + (high - low) * (1 + chebyshev.nodes(degree)) / 2
        table, chances, work = self._run(points, Work(_MOST_SECONDS, whole=True))
        interpolant = Interpolant(table[None], [_Unknown(0, (), low, high, degree, chances)], 10 * ERROR)
        interpolant.error += (
            chebyshev.lebesgue(degree) * self.walk.error(work, self.turning) * np.abs(table).max(1)
        )
        return interpolant

    def __call__(self, boxes: Boxes, measure: str, accuracy: Array) -> Enclosure:
        frame = self.entered(Frame(boxes), measure)
        expected: Any
        if self.listed is None:
            unknown = boxes.variables.enclose(boxes.take(self.moving, 1))[:, 0]
            expected = self._interpolant([unknown], np.zeros(len(boxes), int))
        else:
            (means, error), read = self._in_listed_states, sorted(self.walk.coordinates)
            mean = means[distinct_rows(np.vstack([self.listed, boxes.low])[:, read])[1][len(means) :]]
            expected = boxes.variables.between(mean - error, mean + error)
        expected = expected.reshape(len(boxes), -1, *self.integrand.feature_shape)
        regret = self.task.regret_from(
            frame, [expected[:, k] for k in range(expected.shape[1])], np.zeros(())
        )
        return boxes.enclose(regret + self.task.oracle_risk(frame) if measure == "risk" else regret)
