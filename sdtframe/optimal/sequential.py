"""Stages that carry a normal total, as a sample for the final decision: where they stop, and the total there.

Where they stop is one discrete draw, whose values are the stage and all else that is carried. Given that, the total
has the density of a mixture of normals on the pieces of the line that stop, and is cut into bins like any number.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sdtframe.experiment.binned import ContinuousNumber
from sdtframe.experiment.finite import Factor
from sdtframe.experiment.stages import pieces
from sdtframe.experiment.stages.mixtures import Normals
from sdtframe.experiment.stages.outcomes import Unlisted
from sdtframe.experiment.stages.walk import Ending, Walk, Work
from sdtframe.graph import stages
from sdtframe.graph.enumeration import is_discrete
from sdtframe.graph.frame import Frame, widen
from sdtframe.graph.node import Block, Node, draws_of
from sdtframe.numerics.arrays import Array
from sdtframe.numerics.enclosure import Enclosure, NoEnclosure, stack

_CUTOFF = 40.0  # mass below exp(−this) is dropped
RECURSION_ERROR = 1e-9  # allowed to the mean of what is at most 1 in size, and taken off the lower bound
_ADVICE = "The final decision can be solved after discrete stages, or stages that carry one normal total."


class Stops:
    """The atoms of a factor. `values` holds, for each discrete variable, its value at each of them."""

    paths = 1

    def __init__(self, walk: Walk, total: Node, discrete: Sequence[Node], reference: Array) -> None:
        self.walk, self.total, self.discrete, self.width = walk, total, discrete, reference.shape[1]
        endings = walk.endings(reference, _CUTOFF, Work(whole=True))[0]
        self.atoms = sorted(set(map(self._atom, endings)))
        self.values = dict(zip(discrete, np.array(self.atoms).T, strict=True))
        self.cuts = np.unique(np.concatenate([ending.cuts for ending in endings]))

    def __len__(self) -> int:
        return len(self.atoms)

    def _atom(self, ending: Ending) -> tuple[float, ...]:
        inner = pieces.inner_points(ending.cuts, ending.place[2]).ravel()
        frame = self.walk.frame(ending.place, inner[:, None, None])
        total, *others = (
            widen(1.0 * frame[v], (len(inner), 1, 1)).ravel() for v in (self.total, *self.discrete)
        )
        stopping = self.stops(ending, inner)
        if not np.allclose(total[stopping], inner[stopping], 1e-12, 0) or any(
            np.ptp(own[stopping]) for own in others
        ):
            raise Unlisted("what they end with changes along the total")
        return tuple(float(own[stopping][0]) for own in others)

    def stops(self, ending: Ending, totals: Array) -> Array:
        frame = self.walk.frame(ending.place, totals.reshape(-1, 1, 1))
        return widen(stages.decided(frame, self.walk.stop), (totals.size, 1, 1)).reshape(totals.shape)

    def run(self, points: Array) -> tuple[list[Ending], Work]:
        """Without the solver's labels, since the walk remembers its last states by their bytes."""
        return self.walk.endings(points[:, : self.width], _CUTOFF)

    def endings(self, points: Array) -> Iterator[tuple[int, Ending]]:
        """Each with its atom."""
        try:
            for ending in self.run(points)[0]:
                if (key := ("atom", ending.place)) not in self.walk.memory:
                    self.walk.memory[key] = self._atom(ending)
                if self.walk.memory[key] not in self.atoms:
                    raise Unlisted("where they can stop changes with the state")
                yield self.atoms.index(self.walk.memory[key]), ending
        except Unlisted as reason:
            raise self.total.span.error(f"these stages cannot be solved: {reason}", _ADVICE) from None

    def joint(self, points: Array, edges: Array) -> Array:
        """bin × atom × state: the probability of stopping so."""
        table = np.zeros((len(edges) - 1, len(self), len(points)))
        for atom, ending in self.endings(points):
            cuts = np.union1d(ending.cuts, edges[np.isfinite(edges)])
            inner = pieces.inner_points(cuts, ending.place[2])[0]
            kept = self.stops(ending, inner) & (inner > edges[0]) & (inner < edges[-1])
            np.add.at(table[:, atom], np.searchsorted(edges, inner[kept]) - 1, ending.law.between(cuts)[kept])
        return table

    def probabilities(self, points: Array) -> Array:
        """state × atom."""
        return self.joint(points, np.array([-np.inf, np.inf]))[0].T


@dataclass(frozen=True)
class Total(ContinuousNumber):
    """Its distribution is that given the atom of `stops`, which is the one sample axis."""

    stops: Stops
    independent = False
    is_draw = True

    @property
    def marginal(self) -> ContinuousNumber:
        return self

    @property
    def jumps(self) -> Array:
        return self.stops.cuts

    def bindings(self, frame: Frame, elements: Sequence[Array]) -> dict[Node, Array]:
        return {self.variable: elements[0]}

    def _moments(self, frame: Frame) -> Array:
        """(mean, sd) × atom × state: those that the total has at that stage."""
        moments = np.zeros((2, len(self.stops), len(frame.points)))
        for atom, ending in self.stops.endings(frame.points):
            moments[:, atom] = ending.law.moments()
        return moments

    def quantiles(self, frame: Frame, axes: int, scores: Array) -> Array:
        """Roughly: those of a normal."""
        mean, sd = self._moments(frame)
        return np.asarray(mean + sd * scores[:, None, None])

    def rough_cdf(self, frame: Frame, x: Array) -> Array:
        from scipy.special import ndtr

        mean, sd = self._moments(frame)[..., None]
        return np.nan_to_num(ndtr((x - mean) / sd))

    def probabilities(self, frame: Frame, axes: int, edges: Array) -> Array:
        return self.stops.joint(frame.points, edges) / self._given(frame)

    def _given(self, frame: Frame) -> Array:
        return np.maximum(self.stops.probabilities(frame.points).T, 1e-300)

    def density(self, frame: Frame, x: Enclosure) -> Any:
        """It is taken as 0 on an interval that holds a boundary, which only lowers it."""
        if self.stops.walk.error(self.stops.run(frame.points)[1], ()) > RECURSION_ERROR:
            raise NoEnclosure("the recursion over its stages is not accurate enough")
        parts = [0 * x[:, atom, :, 0] for atom in range(len(self.stops))]
        for atom, ending in self.stops.endings(frame.points):
            own, cuts = x[:, atom, :, 0], ending.cuts
            whole = np.searchsorted(cuts, own.low, "right") == np.searchsorted(cuts, own.high)
            stopping = whole & self.stops.stops(ending, (own.low + own.high) / 2)
            parts[atom] = parts[atom] + _density(ending.law, own) * stopping
        return (stack(parts, 1) * (1 / self._given(frame)))[..., None]


def _density(law: Normals, x: Enclosure) -> Any:
    heights = law.mass / law.sd / math.sqrt(2 * math.pi)
    scores = ((x - mean) * (1 / sd) for mean, sd in zip(law.mean, law.sd, strict=True))
    return sum(np.exp(-0.5 * (z * z)) * height for z, height in zip(scores, heights, strict=True))


def final_sample(variables: Sequence[Node], reference: Array) -> tuple[Total, Factor] | None:
    """None unless the variables are the end of stages with a continuous draw; others of that kind are refused."""
    end = next((draw for draw in draws_of(variables) if stages.chain_of(draw)), None)
    if end is None or all(map(is_discrete, (chain := end.args[0].detail.chain).draws)):
        return None
    try:
        if any(v.args[0].args != (end,) or v.shape or v.detail.role != "visible" for v in variables):
            raise Unlisted("the sample holds more than the visible numbers that they carry")
        walk = Walk(end, stages.parts_read(end, variables))
        moving = [v for v in variables if walk.forms.get(walk.ends[v.args[0]], 0) > pieces.Form.STEPS]
        if not moving:
            return None
        if len(moving) > 1 or not (walk.is_normal and walk.is_straight):
            raise Unlisted("they carry more than a normal total, or a boundary is not straight in it")
        stops = Stops(walk, moving[0], [v for v in variables if v != moving[0]], reference[:1])
    except Unlisted as reason:
        raise end.span.error(f"these stages cannot be solved: {reason}", _ADVICE) from None
    factor = Factor(stops, Block(chain.block.name, None), tuple(sorted(end.coordinates)))  # type: ignore[arg-type]
    return Total(moving[0], moving[0], 0, stops), factor
