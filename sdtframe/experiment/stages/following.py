"""A stage that is a + b × one draw, where a, b and the draw's distribution all follow the carried number.

With A the distribution of the last z, the next has F(y) = ∫ dA(z) P(a + b × draw ≤ y | z). For each y, the panels of z
are halved until a Gauss and a Lobatto rule agree, so the error is only estimated.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from sdtframe.experiment.stages.fitting import INSET, fitted
from sdtframe.experiment.stages.nystrom import paired_rules
from sdtframe.experiment.stages.outcomes import Unlisted
from sdtframe.experiment.stages.panels import ROUGH, ROUNDING, Law, Noiseless, Panels, meter, polynomial
from sdtframe.numerics.arrays import Array, chunks

_NODES = 10
# A panel may err by _TOLERANCE × the whole tail^_TAIL_POWER, which is well within what fitting.py allows.
_TOLERANCE, _TAIL_POWER = 2e-12, 0.75
_PANELS_AT_ONCE = 2**11
SECONDS = 0.2  # about, for one stage in one state
_WHOLE = 1e-9  # of the mass, that fitting may lose


@dataclass(frozen=True)
class Kernel:
    """The next z given some values of the last. Arrays run value × 1, as the parameters of `draw` do."""

    centre: Array
    weight: Array
    draw: Any

    def at(self, scores: Any) -> Array:
        """The values at normal scores."""
        return self.centre + self.weight * self.draw.from_score(np.asarray(scores))

    def tail(self, y: Array, upper: bool) -> Array:
        x = np.nan_to_num((y - self.centre) / self.weight)
        above = np.signbit(self.weight) != upper
        if not above.any():
            return self.draw.cdf(x)
        survival = self.draw.survival(x) if self.draw.offers("survival") else 1 - self.draw.cdf(x)
        return survival if above.all() else np.where(above, survival, self.draw.cdf(x))


class _Following(Law):
    """`kernel` takes values of the last z, and the state of each."""

    def __init__(self, before: Panels, kernel: Callable[[Array, Array], Kernel], cutoff: float) -> None:
        self.before, self.kernel, self.cutoff = before, kernel, cutoff
        self.total, self.atoms = before.total, 0 * before.total
        usual = kernel(before.centre, np.arange(len(self.total)))
        self.centre, self.noise = usual.at(0.0)[:, 0], 0 if usual.draw.offers("survival") else ROUNDING
        self.kinks = self.centre[:, None], np.full((len(self.total), 1), np.inf)
        self.span = self.centre.copy(), self.centre.copy()
        self.panel, self.first, self.last = self._monotone_parts()

    def _kernel_at(self, panel: Array, shares: Array) -> Kernel:
        """`shares` runs node × panel. The ends of a panel may lie on a jump."""
        low, width, _, _ = self.before.flat
        z = low[panel] + width[panel] * shares.clip(INSET, 1 - INSET)
        meter.get().pairs += z.size
        return self.kernel(z.ravel(), np.tile(panel // self.before.low.shape[1], len(shares)))

    def _monotone_parts(self) -> list[Array]:
        """Parts of the panels on which the middle and the far ends of the kernel each move one way, or too little to
        matter. Then no y has its integrand hidden between nodes. This also finds the `span`."""
        panel, count, done = np.flatnonzero(self.before.mass > 0), self.before.low.shape[1], []
        first, last, even = np.zeros(len(panel)), np.ones(len(panel)), np.linspace(0, 1, 2 * _NODES)[:, None]
        while len(panel):
            if len(panel) > meter.get().most_panels * len(self.total):
                raise Unlisted(ROUGH)
            kernel = self._kernel_at(panel, first + (last - first) * even)
            reach = np.sqrt(2 * np.maximum(self.cutoff + np.log(self.before.mass.ravel()[panel]), 2))
            scores = np.tile(np.column_stack([-reach, 0 * reach, reach]), (len(even), 1))
            curves = kernel.at(scores).reshape(len(even), len(panel), 3)
            spread = np.abs(kernel.at(0.7) - kernel.at(-0.7)).reshape(len(even), -1).max(0)
            if not (spread > 0).all():
                raise Noiseless
            np.minimum.at(self.span[0], panel // count, curves.min((0, 2)))
            np.maximum.at(self.span[1], panel // count, curves.max((0, 2)))
            steps, series = np.diff(curves, axis=0), self.before.flat[2][:, panel]
            back = np.minimum(steps.clip(0).sum(0), -steps.clip(None, 0).sum(0)).max(1)
            mass = polynomial(series, last) - polynomial(series, first)
            good = mass * np.minimum(back / spread, 1) <= _TOLERANCE
            done.append((panel[good], first[good], last[good]))
            panel, first, last = _halves(panel[~good], first[~good], last[~good])
        parts = [np.concatenate(own) for own in zip(*done, strict=True)]
        return [own[parts[0].argsort(kind="stable")] for own in parts]

    def _integrals(self, panel: Array, first: Array, last: Array, y: Array, upper: bool) -> Array:
        """By the Gauss rule, and its error."""
        nodes, signed = paired_rules(_NODES)
        shares = first + (last - first) * nodes
        chance = self._kernel_at(panel, shares).tail(np.tile(y, len(nodes))[:, None], upper)
        chance, density = chance.reshape(shares.shape), polynomial(self.before.flat[3].take(panel, 1), shares)
        # The chance is checked by itself too: a density that vanishes at an end would hide a kink near it.
        terms, alone = density * chance * signed, np.abs(signed[:, 0] @ chance) * density.max(0)
        return (last - first) * np.array([terms[:_NODES].sum(0), np.maximum(np.abs(terms.sum(0)), alone)])

    def tail(self, y: Array, own: Array, upper: bool) -> Array:
        point, part = np.nonzero(
            np.repeat(own, y.shape[1])[:, None] == self.panel // self.before.low.shape[1]
        )
        panel, first, last, total = self.panel[part], self.first[part], self.last[part], np.zeros(y.size)
        while len(point):
            meter.get().rounds += 1
            at, some = y.ravel()[point], chunks(len(point), _PANELS_AT_ONCE)
            value, error = np.hstack(
                [self._integrals(panel[k], first[k], last[k], at[k], upper) for k in some]
            )
            if np.isnan(error).any():
                raise Unlisted(ROUGH)
            whole = np.abs(total + np.bincount(point, value, y.size))
            allowed = _TOLERANCE * whole**_TAIL_POWER + (math.exp(-self.cutoff) + self.noise) / 100
            good = (error <= allowed[point]) | (last - first < INSET)
            total += np.bincount(point[good], value[good], y.size)
            if (~good).sum() > meter.get().most_panels * y.size / 10:
                raise Unlisted(ROUGH)
            point, (panel, first, last) = (
                np.tile(point[~good], 2),
                _halves(panel[~good], first[~good], last[~good]),
            )
        return total.reshape(y.shape)


def _halves(panel: Array, first: Array, last: Array) -> tuple[Array, Array, Array]:
    middle = (first + last) / 2
    return np.tile(panel, 2), np.append(first, middle), np.append(middle, last)


def following(before: Panels, kernel: Callable[[Array, Array], Kernel], cutoff: float) -> Panels:
    table = fitted(_Following(before, kernel, cutoff), cutoff)
    if not (np.abs(table.total - before.total) <= _WHOLE).all():
        raise Unlisted(ROUGH)
    return table
