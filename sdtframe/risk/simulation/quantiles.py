"""Quantiles of the loss across simulated samples.

A sample's loss is a mean over the population. Where members are drawn, their noise spreads the losses further than the
samples do. So each sample meets two sets of members, and the covariance of the two results is the variance across
samples. The losses are shrunk to that, and half of what this moves a quantile by joins its standard error.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from sdtframe.numerics.arrays import Array
from sdtframe.risk.engine import measures
from sdtframe.risk.simulation.batches import Batch
from sdtframe.risk.simulation.groups import Group
from sdtframe.risk.simulation.noise import Part, Sampler


def loss_quantiles(group: Group, parts: Sequence[Part], levels: Array) -> list[tuple[Array, Array]]:
    """For each integrand, values and standard errors: state × measure × level."""
    losses = _losses(group, parts, False)
    if not any(integrand.draws_members for integrand in group.integrands):
        return list(zip(*_order_statistics(losses, levels), strict=True))
    again = _losses(group, parts, True)
    losses, noise = (losses + again) / 2, np.mean((losses - again) ** 2, -1, keepdims=True) / 4
    mean, share = losses.mean(-1, keepdims=True), noise / losses.var(-1, keepdims=True)
    value, se = _order_statistics(losses, levels)
    moved = np.where(share > 0, (1 - np.sqrt(np.maximum(1 - share, 0))) * (value - mean), 0)
    return list(zip(value - moved, np.hypot(se, moved / 2), strict=True))


def _losses(group: Group, parts: Sequence[Part], other_members: bool) -> Array:
    """integrand × state × measure × draw."""
    losses = np.empty((len(group.integrands), len(group.points), 2, sum(map(len, parts))))
    for part in parts:
        columns = slice(part.offset + part.start, part.offset + part.stop)
        for found in Batch(Sampler(part, other_members), group).plain_losses(np.arange(len(group.laws))):
            both = measures(found.regret, found.oracle_risk)
            losses[found.integrand, found.states, :, columns] = both.transpose(1, 2, 0)
    return losses


def _order_statistics(losses: Array, levels: Array) -> tuple[Array, Array]:
    losses.sort(-1)
    draws = losses.shape[-1]
    # Two binomial standard errors either side of the rank bracket the quantile, whatever the distribution.
    spread = 2 * np.sqrt(levels * (1 - levels) / draws)
    low, value, high = (
        losses[..., np.clip(np.ceil(draws * at - 1e-9).astype(int) - 1, 0, draws - 1)]
        for at in (levels - spread, levels, levels + spread)
    )
    return value, np.nan_to_num(np.maximum(high - value, value - low) / 2)
