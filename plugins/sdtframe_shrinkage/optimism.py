"""How much the lowest SURE flatters the λ that attains it, by a parametric bootstrap.

Stein's formula cannot take the tuning in, since the chosen λ jumps as the estimates move.
"""

from __future__ import annotations

import numpy as np

from .checks import Array
from .penalties import Penalty

_NUMBERS, _MOST_DRAWS = 40_000, 400  # the flattery and its noise both fall as the units grow in number


def optimism(penalty: Penalty, lam: float, means: Array, sds: Array) -> Array:
    """By unit, what to add to SURE. The studentised effects are drawn from their posterior, with `means` and `sds`."""
    order = np.lexsort((sds, np.abs(means)))  # so that neither the order of the units nor their signs matter
    draws = int(np.clip(_NUMBERS // len(means), 2, _MOST_DRAWS))
    spread, noise = np.random.default_rng(0).standard_normal((2, draws, len(means)))
    effects = np.abs(means[order]) + sds[order] * spread
    z = effects + noise

    def unclaimed(lam: Array) -> Array:
        values = penalty.apply(z, lam)
        return (values - effects) ** 2 - (values - z) ** 2 - 2 * penalty.slopes(z, lam)

    # At a fixed λ SURE flatters nothing, and shares most of the noise.
    added = np.empty(len(means))
    added[order] = (unclaimed(penalty.by_sure(z)[:, None]) - unclaimed(np.full((draws, 1), lam))).mean(0)
    return added
