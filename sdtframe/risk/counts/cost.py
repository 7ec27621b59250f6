"""What sums over count vectors will cost, guessed from the model before anything is allocated."""

from __future__ import annotations

import math
from collections.abc import Sequence

from sdtframe.experiment.finite import Factor
from sdtframe.model.tasks import Integrand
from sdtframe.risk.counts.tile_sums import CACHE_BYTES
from sdtframe.risk.engine import python_seconds


def cell_seconds(factors: Sequence[Factor], integrand: Integrand) -> float:
    """A guess at the time to evaluate the answer on one count vector."""
    kinds = sum(len(factor.atoms) for factor in factors if factor.block.count is not None)
    written_out = sum(factor.rows for factor in factors) if "plugin rows" in integrand.answer.traits else 0
    vectorised = 3e-9 * (len(factors) - 1) ** 2 if len(factors) > 1 else 1e-8 * (1 + kinds)
    return (
        python_seconds(integrand.answer)
        + 8e-9 * written_out
        + vectorised * math.prod(integrand.feature_shape)
    )


def state_seconds(factors: Sequence[Factor], integrand: Integrand) -> float:
    """A guess at the time for one more sampling distribution, once the table is there."""
    cells = math.exp(min(700, sum(factor.log_window for factor in factors)))
    tables = sum(
        math.exp(min(700, factor.log_window))
        for factor in factors
        if len(factor.atoms) != 3 or len(factors) > 1
    )
    listing = 5e-8 * sum(max(0, factor.atoms.paths - 16) for factor in factors)
    if not integrand.separable:
        again = cell_seconds(factors, integrand) if "state" in integrand.answer.roles else 0
        return 2e-6 + listing + cells * (1.5e-8 * math.prod(integrand.feature_shape) + again)
    return 1e-6 + listing + 1e-10 * cells * _width(integrand) + 5e-9 * tables


def _width(integrand: Integrand) -> int:
    """About how many features the integrand has."""
    return len(getattr(integrand.task, "actions", "..")) * math.prod(integrand.feature_shape)


def table_seconds(factors: Sequence[Factor], integrand: Integrand) -> tuple[float, float]:
    """For the cells that matter in one state, and for all cells."""
    logs = sum(factor.log_window for factor in factors), sum(factor.log_cells for factor in factors)
    window, whole = (math.exp(min(700, own)) * cell_seconds(factors, integrand) for own in logs)
    return window, whole


def total_seconds(factors: Sequence[Factor], integrand: Integrand, states: float) -> float:
    """For a run that visits about `states` states, wherever they lie."""
    one, whole = table_seconds(factors, integrand)
    forgets = 6 * _width(integrand) * one / cell_seconds(factors, integrand) > CACHE_BYTES
    tabulating = min(whole, states * one) + (states / 10 * one if forgets else 0)
    tiles = sum(math.exp(min(700, factor.log_cells - factor.log_window)) for factor in factors)
    return tabulating + states * state_seconds(factors, integrand) + 1e-3 * tiles
