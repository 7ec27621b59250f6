"""A Poisson count, whose expectations are short polynomials in its mean.

At a complex mean z its probabilities sum in size to exp(|z| − Re z), which bounds the error of interpolating.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from sdtframe.experiment.finite import Cells, Factor
from sdtframe.experiment.interpolant import ELLIPSES, ERROR, Share
from sdtframe.graph import distributions
from sdtframe.graph.atoms import Atoms
from sdtframe.graph.boxes import Boxes
from sdtframe.graph.frame import Frame
from sdtframe.numerics import chebyshev
from sdtframe.numerics.arrays import Array
from sdtframe.numerics.enclosure import Enclosure, within
from sdtframe.plugin.enclosed import NEGLIGIBLE
from sdtframe.plugin.operation import rules_of


@dataclass(frozen=True)
class Rate(Share):
    """The mean of a count that is listed up to `rows`."""

    def window(self, u: Array, cutoff: float) -> tuple[Array, Array]:
        return u, cutoff / 3 + np.sqrt(cutoff**2 / 9 + 2 * cutoff * u)  # Bernstein's bound

    def ratios(self, k: Array, u: Array) -> tuple[Array, Array]:
        return 1 / (k + 1), u


class Arrivals:
    """It serves an interpolant as Splits do."""

    def __init__(self, factor: Factor, parameter: str, counts: Array) -> None:
        assert isinstance(factor.atoms, Atoms)
        self.law, self.parameter, self.counts = factor.atoms.steps[0].draw.args[0], parameter, counts

    @classmethod
    def of(cls, factor: Factor, whole: Boxes) -> Arrivals | None:
        """If the factor is one such draw, listed from 0 as far as any state needs."""
        from scipy.special import gammainc

        atoms = factor.atoms
        if factor.block.count is not None or not isinstance(atoms, Atoms) or len(atoms.steps) != 1:
            return None
        (step,) = atoms.steps
        if step.draw.core or (parameter := rules_of(distributions.kind_of(step.draw)).poisson_mean) is None:
            return None
        counts = step.bound[step.draw].ravel()[step.setting]
        if not np.array_equal(np.sort(counts), np.arange(len(atoms))):
            return None
        own = cls(factor, parameter, counts.astype(int))
        return own if gammainc(len(atoms), own.shares(whole)[0].high.max()) <= NEGLIGIBLE else None

    def places(self, cells: Cells) -> list[Array]:
        return [self.counts[cells.counts]]

    def shares(self, boxes: Boxes) -> list[Enclosure]:
        mean = distributions.parameters(Frame(boxes), self.law)[self.parameter]
        return [within(boxes.enclose(mean), 0, np.inf)]

    def ranges(self, whole: Boxes) -> list[Share]:
        (mean,) = self.shares(whole)
        low, high = mean.low.min() * (1 - 1e-9), mean.high.max() * (1 + 1e-9) + 1e-9
        # The bound is convex, and falls with the real part, so a left corner of the box around an ellipse has the most.
        corner = (low + high) / 2 + (high - low) / 2 * (1j * np.sinh(ELLIPSES) - np.cosh(ELLIPSES))
        degree = chebyshev.degree_for(np.abs(corner) - corner.real, ELLIPSES, ERROR)
        return [Rate(len(self.counts) - 1, (), low, high, degree, spanned=(low, high))]
