"""A finite experiment that tells at least as much as the continuous numbers do, in Blackwell's sense.

Bins hide something, so their Bayes value is too high to be a lower bound. Instead, an enclosure gives for each
state and bin a quadratic that lies below the density. In the Bernstein basis that is a mixture of three fixed
densities, whose weights alone depend on the state. So the number can be drawn in two steps: first one of these
densities is picked, or with the small probability that is left the state's law is revealed; then the number is
drawn from what was picked. The second step needs no state. So no rule that sees the number can beat the Bayes
rule that sees the first step. Neighbouring bins share the outcome at their common edge.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sdtframe.experiment.binned import ContinuousNumber, Tiling
from sdtframe.experiment.joint import cell_frame
from sdtframe.graph.frame import Frame
from sdtframe.numerics.arrays import Array, chunks, distinct_rows
from sdtframe.numerics.bound import CrossedBounds
from sdtframe.numerics.enclosure import Variables

_WINDOW = np.array([-7.0, 7.0])  # normal scores: a number beyond them reveals its law
_NUMBERS_AT_ONCE = 2**14
# From the coefficients of 1, t and t² on [−1, 1].
_BERNSTEIN = np.array([[1.0, -1, 1], [1, 0, -1], [1, 1, 1]])
_ROUNDING = 1e-9  # of a total probability


@dataclass
class FirstStep:
    """Of one continuous number, by law: a law is a state with values of the discrete draws that the number reads.

    Outcome 2k is edge k, and 2k + 1 the middle of bin k. Those that reveal a law come last.
    """

    states: Array  # the coordinates that the number reads, once each
    first: Array  # discrete draws… × state: the first bin in the law's window
    chances: Array  # discrete draws… × state × outcome in the window
    bins: int

    @property
    def outcomes(self) -> int:
        return 2 * self.bins + 1 + self.first.size

    def among(self, outcomes: slice, states: Array) -> Array:
        """outcome × discrete draws… × state."""
        laws = np.arange(self.first.size).reshape(self.first.shape)[..., states]
        table, width = np.zeros((laws.size, outcomes.stop - outcomes.start)), self.chances.shape[-1]
        for row, law in zip(table, laws.ravel().tolist(), strict=True):
            own, start = self.chances.reshape(-1, width)[law], 2 * self.first.flat[law] - outcomes.start
            if -width < start < len(row):
                row[max(start, 0) : start + width] = own[max(-start, 0) : len(row) - start]
            if 0 <= (revealing := 2 * self.bins + 1 + law - outcomes.start) < len(row):
                row[revealing] = max(1 - own.sum(), 0)
        return table.T.reshape(-1, *laws.shape)

    def reaches(self, outcomes: slice) -> Array:
        """By state."""
        first = 2 * self.first.reshape(-1, len(self.states))
        near = (first < outcomes.stop) & (first + self.chances.shape[-1] > outcomes.start)
        revealing = 2 * self.bins + 1 + np.arange(first.size).reshape(first.shape)
        return (near | (revealing >= outcomes.start) & (revealing < outcomes.stop)).any(0)


def first_step(
    tiling: Tiling, axis: int, edges: Array, points: Array, weights: Array
) -> tuple[FirstStep, Array]:
    """With the probability, under the prior, that is lost in each bin to the outcomes that reveal a law.

    Raises NoEnclosure if the density has no enclosure.
    """
    line, cells, axes = tiling.marginals[axis], tiling.regions[0].cells, len(tiling.factors)
    columns = sorted(line.variable.coordinates)
    distinct, kind = distinct_rows(points[:, columns])
    points, weights = points[distinct], np.bincount(kind, weights)
    ends = line.quantiles(cell_frame(tiling.factors, cells, points), axes, _WINDOW)
    if ends[0].size == 1:  # the number tells nothing, and nor does revealing its one law
        return FirstStep(
            points[:, columns], np.zeros(ends[0].shape, int), np.zeros((*ends[0].shape, 1)), 0
        ), 0 * edges[1:]
    first, stop = np.searchsorted(edges[1:-1], ends)
    width, bins = int((stop - first).max()) + 1, len(edges) - 1
    first = np.minimum(first, bins - width)
    chances, lost = np.zeros((2 * width + 1, *first.shape)), np.zeros(bins)
    for part in chunks(len(points), _NUMBERS_AT_ONCE * len(points) / first.size / width):
        own = first[..., part] + np.arange(width).reshape(-1, *(1,) * first.ndim)
        frame = cell_frame(tiling.factors, cells, points[part])
        (left, middle, right), shortfall = _below_density(line, frame, edges[own], edges[own + 1])
        third, at_edges = (edges[own + 1] - edges[own]) / 3, np.concatenate([left, right[-1:]])
        at_edges[1:] = np.minimum(at_edges[1:], right)
        chances[1::2, ..., part] = middle * third
        chances[:-1:2, ..., part] = at_edges[:-1] * third
        chances[2::2, ..., part] += at_edges[1:] * third
        unused = (left - at_edges[:-1] + right - at_edges[1:]) * third + shortfall
        lost += np.bincount(own.ravel(), (unused * weights[part]).ravel(), bins) * len(points) / first.size
    if (total := chances.sum(0).max()) > 1 + _ROUNDING:
        raise CrossedBounds.of(1, total, 1)
    return FirstStep(points[:, columns], first, np.moveaxis(chances, 0, -1).copy(), bins), lost


def _below_density(line: ContinuousNumber, frame: Frame, low: Array, high: Array) -> tuple[Array, Array]:
    """On each interval: the three Bernstein coefficients, none negative, and about how much probability they miss."""
    variables = Variables(1, 2)
    shift, scale = line.shift_and_scale(frame)
    ends = [(x.reshape(*x.shape, 1, *(1,) * line.draw.core) - shift) / scale for x in (low, high)]
    drawn = variables.variable(0, np.minimum(*ends), np.maximum(*ends))
    density = variables.enclose(line.density(frame, drawn))
    model, flat = density.model, np.nan_to_num(np.maximum(density.low, 0), posinf=0)
    below = np.tensordot(_BERNSTEIN[:, list(model.monomials)], model.terms, 1) - model.slack
    usable = (below >= 0).all(0) & (below.sum(0) >= 3 * flat) & np.isfinite(below).all(0)
    below = np.where(usable, np.where(scale > 0, below, below[::-1]), flat)
    missed = np.where(usable, model.slack, density.high - flat) * np.abs(ends[1] - ends[0])
    if not (missed <= 1).all():
        missed = np.fmin(missed, np.abs(line.rough_cdf(frame, ends[1]) - line.rough_cdf(frame, ends[0])))
    return line.own(below / np.abs(scale), frame), line.own(missed, frame)


class Dominating(Tiling):
    """In place of the bins of `tiling`, the outcomes of each number's first step. No loss may read a number."""

    def __init__(self, tiling: Tiling, steps: Sequence[FirstStep]) -> None:
        super().__init__(tiling.factors, tiling.lines, [np.arange(own.outcomes + 1.0) for own in steps])
        self.steps = steps

    def _states(self, axis: int, points: Array) -> Array:
        known, own = self.steps[axis].states, points[:, sorted(self.marginals[axis].variable.coordinates)]
        return distinct_rows(np.vstack([known, own]))[1][len(known) :]

    def reached(self, axis: int, points: Array, runs: Sequence[slice]) -> Array:
        return np.array([self.steps[axis].reaches(run) for run in runs])[:, self._states(axis, points)]

    def chances(self, axis: int, points: Array, run: slice) -> Array:
        return self.steps[axis].among(run, self._states(axis, points))
