"""The laws of statistics over boxes of states, so that maxima of risks that go through them can be proved."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from sdtframe.experiment.statistics import bins, lattice, moments, order
from sdtframe.graph.boxes import is_enclosed
from sdtframe.graph.distributions import kind_of
from sdtframe.graph.enclosures import enclosed_distribution
from sdtframe.graph.frame import Frame
from sdtframe.graph.node import Node
from sdtframe.numerics.arrays import Array
from sdtframe.numerics.enclosure import Enclosure, NoEnclosure, monotone, stack, within
from sdtframe.numerics.enclosure.taylor import ROUNDING
from sdtframe.plugin.enclosed import EnclosedDistribution
from sdtframe.plugin.operation import encloses, rules_of


class _Listed(EnclosedDistribution):
    """On 0, 1, …, with the probabilities along the last axis of `table`."""

    def __init__(self, table: Any) -> None:
        self.table = table

    def values(self) -> Array:
        return np.arange(float(self.table.shape[-1]))

    def density(self, x: Array) -> Any:
        """`x` is one value, or runs along its first axis alone."""
        table = self.table[(None,) * (x.ndim - self.table.ndim + 1)]
        if x.size == 1:
            return table[..., int(x.item())]
        return table[..., x.ravel().astype(int)].swapaxes(0, -1)[..., 0]


@encloses(bins._binned)
def _binned(frame: Frame, node: Node) -> _Listed:
    law, cuts = enclosed_distribution(frame, node.args[0]), frame[node.args[1]]
    atom = rules_of(kind_of(node.args[0])).atom
    if is_enclosed(cuts) or cuts.ndim > 1 or atom is None:
        raise NoEnclosure("cuts that vary have no rule for ranges of states")
    columns, before = [], np.zeros(())
    for cut, repeated in zip(map(np.asarray, cuts), bins.repeats(cuts), strict=True):
        with frame.points.variables.branches.at(None):
            at_most, tie = law.cdf(cut), np.zeros(()) if repeated else atom(law, cut)
        columns += [at_most - before - tie, tie]
        before = at_most
    return _Listed(within(stack([*columns, 1 - before], -1), 0, 1))


@encloses(order.OrderedScore)
class _OrderedScore(EnclosedDistribution):
    def __init__(self, rank: Array, count: Array, above: Any) -> None:
        if isinstance(above, Enclosure) or (above > -np.inf).any():
            raise NoEnclosure("two order statistics of one sample have no rule for ranges of states")
        self.plain = order.OrderedScore(rank, count, above)

    def from_score(self, score: Any) -> Any:
        return score if self.plain.count == 1 else monotone(self.plain.from_score, score)

    def density(self, x: Any) -> Any:
        from scipy.special import betaln, log_ndtr

        below, above = self.plain.rank - 1, self.plain.count - self.plain.rank
        logs = below * log_ndtr(x) + above * log_ndtr(-x) - 0.5 * (x * x) - betaln(below + 1, above + 1)
        return np.exp(logs) / np.sqrt(2 * np.pi)


def _times(a: tuple[Any, Any], b: tuple[Any, Any]) -> tuple[Any, Any]:
    """Of complex numbers within the unit circle."""
    return within(a[0] * b[0] - a[1] * b[1], -1, 1), within(a[0] * b[1] + a[1] * b[0], -1, 1)


def _mapped(values: Enclosure, matrix: Array) -> Enclosure:
    return values.summed(lambda own: own @ matrix, lambda own: own @ np.abs(matrix))


@encloses(lattice.Total)
def _total(probs: Enclosure, count: Array) -> _Listed:
    """The characteristic function of a sum is a power of one row's, and the inverse Fourier transform gives it back."""
    if not isinstance(probs, Enclosure):
        return _Listed(lattice.Total(probs, count).support()[1])
    values = int(count) * (probs.shape[-1] - 1) + 1
    size = values | 1  # odd, so that each frequency but 0 has a mirror image
    angles = 2 * np.pi / size * (np.outer(np.arange(probs.shape[-1]), np.arange(size // 2 + 1)) % size)
    row = power = (
        within(_mapped(probs, np.cos(angles)), -1, 1),
        within(_mapped(probs, -np.sin(angles)), -1, 1),
    )
    for bit in bin(int(count))[3:]:
        power = _times(power, power) if bit == "0" else _times(_times(power, power), row)

    def inverse(own: Array, unit: complex) -> Array:
        return np.fft.irfft(own * unit, size)[..., :values]

    def spread(own: Array) -> Array:
        return np.repeat(own.sum(-1, keepdims=True) * (2 / size), values, -1)

    real, imaginary = (
        part.summed(functools.partial(inverse, unit=unit), spread)
        for part, unit in zip(power, (1, 1j), strict=True)
    )
    table = real + imaginary
    return _Listed(
        within(table.nudged(np.asarray(ROUNDING), table.low - ROUNDING, table.high + ROUNDING), 0, 1)
    )


@encloses(lattice.Successes)
class _Successes(_Listed):
    def __init__(self, probs: Any, count: Array) -> None:
        self.probs, self.count = probs, count

    @functools.cached_property
    def table(self) -> Any:
        return _total(self.probs, self.count).table

    def trials(self) -> tuple[Array, Any]:
        return self.count, within(self.probs[..., 1], 0, 1)


@encloses(lattice._chances)
def _chances(frame: Frame, node: Node) -> Any:
    chances: Any = node.detail.atoms.probabilities(frame.points)
    moves = 1.0 * (node.detail.places[:, None] == np.arange(node.size))
    return (_mapped(chances, moves) if isinstance(chances, Enclosure) else chances @ moves)[:, None]


@encloses(moments.KnownMoments)
class _KnownMoments(moments.KnownMoments, EnclosedDistribution):
    pass
