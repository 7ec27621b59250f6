"""A stage that is normal once the carried number is known, however that steers its mean, spread and discrete draws.

Each node of a quadrature over the last z is run as if it were one more state, which makes the next z a mixture of
normals (Nyström's method). Panels are split until a Gauss and a Lobatto rule agree, so the error is only estimated.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np

from sdtframe.experiment.stages.fitting import INSET
from sdtframe.experiment.stages.mixtures import Normals, legendre
from sdtframe.experiment.stages.outcomes import Unlisted
from sdtframe.experiment.stages.panels import ROUGH, Law, meter
from sdtframe.numerics.arrays import Array

_NODES = 24
# A panel may err by _TOLERANCE × its mass^_MASS_POWER, so that a tail keeps most of its digits.
_TOLERANCE, _MASS_POWER = 1e-10, 0.6
_FIRST_PANELS = 3
_PROBED = np.array([0, 5, 9, 12, 15, 19, 23])  # the nodes near whose means the two rules are compared

# For each outcome of the discrete draws: its chance as the mass, and the mean and spread of the next z.
Kernel = Callable[[Array], Sequence[Normals]]


class LongTailed(Law):
    """A mixture of normals whose tails may be long, so that it is read as a table is."""

    def __init__(self, normals: Normals, cutoff: float) -> None:
        self.normals, self.total, self.atoms = normals, normals.total, 0 * normals.total
        self.centre = normals.mean[normals.mass.argmax(0), np.arange(len(self.total))]
        low, high = (np.where(np.isfinite(end), end, self.centre) for end in normals.reach(cutoff))
        self.span = low, high
        self.kinks = self.centre[:, None], np.full((len(self.total), 1), np.inf)

    @property
    def condition(self) -> float:
        normals = self.normals
        return float((normals.mass * np.abs(normals.mean) / normals.sd).sum(0).max())

    def tail(self, y: Array, own: Array, upper: bool) -> Array:
        from scipy.special import ndtr

        mass, mean, sd = self.normals.mass, self.normals.mean, self.normals.sd * (-1 if upper else 1)
        meter.get().pairs += y.size * len(mass) / 10
        rows = (
            ndtr((at[:, None] - mean[:, k]) / sd[:, k]) @ mass[:, k] for at, k in zip(y, own, strict=True)
        )
        return np.reshape(list(rows), y.shape)


@functools.cache
def paired_rules(count: int) -> tuple[Array, Array]:
    """Nodes and weights on [0, 1], as columns: Gauss's, and then Lobatto's of the same degree, with a minus sign."""
    (gauss, weights), last = legendre(count), np.polynomial.Legendre.basis(count)
    nodes = np.concatenate([[-1], last.deriv().roots(), [1]])[:, None]
    others = 1 / (count * (count + 1) * last(nodes) ** 2)
    return np.vstack([gauss, ((nodes + 1) / 2).clip(INSET, 1 - INSET)]), np.vstack([weights, -others])


def integrated(before: Normals, edges: Array, kernel: Kernel, cutoff: float) -> list[Normals]:
    """The next z for each outcome, on the samples whose z lies within `edges`. Between those, `kernel` is smooth."""
    from scipy.special import ndtr

    nodes, signed = paired_rules(_NODES)
    first, last = (np.where(np.isfinite(end), end, 0) for end in before.reach(cutoff))
    # In a state where nothing falls between two edges, the panels keep a width, so that no node lies on a jump.
    low, high = edges[:-1, None], edges[1:, None]
    spare = np.minimum(high - low, before.sd.min(0))
    low, high = first.clip(low, high - spare), last.clip(low + spare, high)
    shares = np.linspace(low, high, _FIRST_PANELS + 1)
    low, high = (own.reshape(-1, len(first)) for own in (shares[:-1], shares[1:]))
    done: list[list[Normals]] = []
    while len(low):
        z = low[:, None] + (high - low)[:, None] * nodes  # panel × node × state
        flat = z.reshape(-1, len(first))
        masses = before.density(flat).reshape(z.shape) * (high - low)[:, None] * signed
        exact = before.between(np.stack([low, high], 1).reshape(-1, len(first)))[1::2]
        error = np.abs(masses[:, :_NODES].sum(1) - exact)  # a peak may lie between all the nodes
        outcomes = [[own.reshape(z.shape) for own in (o.mass, o.mean, o.sd)] for o in kernel(flat)]
        for chance, mean, sd in outcomes:
            probes = (mean + sd / 2)[:, _PROBED, None]
            below = (ndtr((probes - mean[:, None]) / sd[:, None]) * (chance * masses)[:, None]).sum(2)
            error = np.maximum.reduce([error, np.abs(below).max(1), np.abs((chance * masses).sum(1))])
        meter.get().rounds += 4
        meter.get().pairs += z.size * (len(before.mass) / 50 + len(outcomes))
        good = (error <= _TOLERANCE * np.abs(exact) ** _MASS_POWER + math.exp(-cutoff)).all(1)
        kept = good & (exact > math.exp(-cutoff)).any(1)
        parts = ((chance * masses, mean, sd) for chance, mean, sd in outcomes)
        done.append(
            [Normals(*(own[kept, :_NODES].reshape(-1, len(first)) for own in part)) for part in parts]
        )
        low, high, middle = low[~good], high[~good], (low + high)[~good] / 2
        low, high = np.vstack([low, middle]), np.vstack([middle, high])
        if (
            len(done) + len(low) + sum(len(own[0].mass) for own in done) / _NODES
            > meter.get().most_panels / 3
        ):
            raise Unlisted(ROUGH)
    return [Normals.joined(parts) for parts in zip(*done, strict=True)]
