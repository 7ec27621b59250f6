"""The Kiefer–Wolfowitz maximum-likelihood prior on a grid of atoms (Koenker and Mizera, 2014)."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

import sdtframe

from . import checks
from .checks import Array

DEFAULT_ATOMS = 300
ATOMS_PER_SE = 4
POOL_ABOVE = 20_000
MAX_ATOMS = 10_000
MAX_ENTRIES = 60_000_000
TILE_ENTRIES = 100_000
STIFFNESS = 0.05
EM_STEPS, EM_ENTRIES = 20, 5_000_000


@dataclass(frozen=True)
class DiscretePrior:
    """A prior with mass `weights` on `atoms`, for estimates x ~ N(μ, se²)."""

    atoms: Array
    weights: Array

    def _posteriors(self, x: Array, se: Array) -> Iterator[tuple[Array, Array, Array, Array]]:
        """Tile by tile: posterior probabilities (atom × estimate), log densities, standard errors and estimates."""
        x, se = np.broadcast_arrays(x, se)
        rows = max(1, TILE_ENTRIES // len(self.atoms))
        for start in range(0, len(x), rows):
            scale, own = se[start : start + rows], x[start : start + rows]
            log_joint = np.log(self.weights)[:, None] - 0.5 * ((own - self.atoms[:, None]) / scale) ** 2
            top = log_joint.max(axis=0)
            joint = np.exp(np.maximum(log_joint - top, -200))  # products of smaller numbers are slow
            total = joint.sum(axis=0)
            yield joint / total, top + np.log(total / (scale * np.sqrt(2 * np.pi))), scale, own

    def posterior_mean(self, x: ArrayLike, se: ArrayLike = 1.0) -> Array:
        tiles = self._posteriors(np.atleast_1d(checks.finite(x, "x")), checks.positive(se, "se"))
        return np.concatenate([self.atoms @ posterior for posterior, *_ in tiles])

    def log_likelihood(self, x: ArrayLike, se: ArrayLike = 1.0) -> float:
        tiles = self._posteriors(np.atleast_1d(checks.finite(x, "x")), checks.positive(se, "se"))
        return float(sum(log_density.sum() for _, log_density, *_ in tiles))

    def slopes(self, x: Array, se: Array) -> Array:
        """∂(posterior mean)/∂x for each unit, for the x that the prior was fitted to.

        The first part, the posterior variance over se², holds the prior fixed. The second is the response
        of its weights and atoms to x, from differentiating their first-order conditions; without it SURE
        would flatter so flexible a prior.
        """
        prior = self._off_grid(x, se)
        atoms, count = prior.atoms[:, None], len(prior.atoms)
        (bend, precision), information = np.zeros((2, count)), np.zeros((2 * count, 2 * count))
        for posterior, _, scale, own in prior._posteriors(x, se):
            pull = (own - atoms) / scale**2
            precision += posterior @ scale**-2
            bend += (posterior * (scale**-2 - pull**2)).sum(axis=1)
            scores = np.vstack([posterior, posterior * pull])
            information += scores @ scores.T
        # Where atoms are about to part or meet, the response is unbounded. A little stiffness caps it.
        mass = prior.weights * len(x)
        share = STIFFNESS * np.minimum(mass, 1)
        information += np.diag(np.r_[share / 10, np.maximum(bend, share * precision / mass)])
        norms = np.sqrt(np.diag(information))
        unit = np.outer(norms, norms)
        inverse = np.linalg.pinv(information / unit, rcond=1e-13, hermitian=True) / unit
        slopes = []
        for posterior, _, scale, own in prior._posteriors(x, se):
            deviation = (atoms - prior.atoms @ posterior) / scale
            tilt = posterior * deviation
            response = np.vstack([tilt, tilt * (own - atoms) / scale**2 + posterior / scale])
            slopes.append((tilt * deviation).sum(axis=0) + (response * (inverse @ response)).sum(axis=0))
        return np.concatenate(slopes)

    def _off_grid(self, x: Array, se: Array) -> DiscretePrior:
        """The prior that this one stands for: EM steps free the atoms, and those that meet become one."""
        prior = self
        for _ in range(int(np.clip(EM_ENTRIES / len(x) / len(self.atoms), 1, EM_STEPS))):
            sums = np.zeros((3, len(prior.atoms)))
            for posterior, _, scale, own in prior._posteriors(x, se):
                sums += np.stack([np.ones(len(own)), scale**-2, own * scale**-2]) @ posterior.T
            mass, precision, total = sums[:, np.argsort(sums[2] / sums[1])]
            sharpest = np.maximum(precision[1:] / mass[1:], precision[:-1] / mass[:-1])
            apart = np.diff(total / precision) * np.sqrt(sharpest) > 1.2 / ATOMS_PER_SE
            mass, precision, total = np.add.reduceat(
                [mass, precision, total], np.flatnonzero(np.r_[True, apart]), 1
            )
            prior = DiscretePrior(total / precision, mass / len(x))
        return prior


def _grid(x: Array, se: Array, count: int) -> Array:
    """Even atoms over the sorted x, halved again around any estimate too precise for their spacing."""
    if x[0] == x[-1]:
        return x[:1].copy()
    step = (x[-1] - x[0]) / (count - 1)
    places = np.arange(count, dtype=float)
    coarse = se < ATOMS_PER_SE * step
    if not coarse.any():
        return x[0] + step * places
    # Steps are powers of two and places count from 0, so an outlier costs the others no precision.
    fine = 2.0 ** np.floor(np.log2(se[coarse] / ATOMS_PER_SE))
    below = np.floor(x[coarse] / fine) * fine
    extra = np.clip(np.concatenate([below, below + fine]), x[0], x[-1])
    return np.unique(np.concatenate([x[0] + step * places, extra]))


def _pooled(x: Array, se: Array) -> tuple[Array, Array, Array]:
    """Cell means and counts, for cells 5% wide in se and a tenth of a standard error wide in x."""
    level = np.round(np.log(se / se.min()) / 0.05)
    place = np.floor(x / (0.1 * se.min() * np.exp(0.05 * level)))
    order = np.lexsort((place, level))
    starts = np.flatnonzero(np.r_[True, (np.diff(level[order]) != 0) | (np.diff(place[order]) != 0)])
    counts = np.diff(np.r_[starts, len(x)]).astype(float)
    return np.add.reduceat(x[order], starts) / counts, np.add.reduceat(se[order], starts) / counts, counts


def fit_prior(x: Array, se: Array, atoms: ArrayLike) -> DiscretePrior:
    """The prior for checked vectors x and se. `atoms` is the grid's size, or the grid."""
    from .mixture_kernels import NEGLIGIBLE, fit_weights

    x, se, counts = _pooled(x, se) if len(x) > POOL_ABOVE else (x, se, np.ones(len(x)))
    order = np.argsort(x)
    x, se, share = x[order], se[order], counts[order] / counts.sum()
    given = checks.finite(atoms, "atoms")
    if not 0 < (given.size if given.ndim else given) <= MAX_ATOMS:
        raise sdtframe.SdtError(f"npeb takes between 1 and {MAX_ATOMS:,} atoms")
    grid = np.unique(given) if given.ndim else _grid(x, se, checks.whole(float(given), "atoms", 2))

    closest = np.searchsorted((grid[1:] + grid[:-1]) / 2, x)
    reach = np.sqrt((x - grid[closest]) ** 2 + 2 * NEGLIGIBLE * se**2)
    low = np.searchsorted(np.maximum.accumulate(x + reach), grid)
    high = np.searchsorted(np.minimum.accumulate((x - reach)[::-1])[::-1], grid, side="right")
    if len(grid) > MAX_ATOMS or (high - low).sum() > MAX_ENTRIES:
        raise sdtframe.SdtError(
            f"npeb would need {len(grid):,} atoms, too many for these estimates: they are spread over "
            "thousands of standard errors, which leaves little to shrink"
        )
    weights, gap = fit_weights(x, se**-2.0, share, grid, closest, low, high)
    if not gap < 1e-6:
        raise sdtframe.SdtError(f"npeb did not converge: its mean log-likelihood may be {gap:.2g} short")
    return DiscretePrior(grid[weights > 0], weights[weights > 0] / weights.sum())
