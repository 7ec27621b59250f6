"""What sums over count vectors will cost, guessed from the model before anything is allocated."""

from __future__ import annotations

import math
from collections.abc import Sequence

from sdtframe.engines import base
from sdtframe.engines.lattice import Factor
from sdtframe.engines.tile_sums import CACHE_BYTES
from sdtframe.model.tasks import Score


def cell_seconds(factors: Sequence[Factor], score: Score) -> float:
    """A guess at the time to evaluate the answer on one count vector."""
    kinds = sum(len(factor.atoms) for factor in factors if factor.block.count is not None)
    written_out = sum(factor.rows for factor in factors) if "plugin rows" in score.answer.traits else 0
    vectorised = 3e-9 * (len(factors) - 1) ** 2 if len(factors) > 1 else 1e-8 * (1 + kinds)
    return (
        base.python_seconds(score.answer) + 8e-9 * written_out + vectorised * math.prod(score.feature_shape)
    )


def state_seconds(factors: Sequence[Factor], score: Score) -> float:
    """A guess at the time for one more sampling distribution, once the table is there."""
    cells = math.exp(min(700, sum(factor.log_window for factor in factors)))
    tables = sum(
        math.exp(min(700, factor.log_window))
        for factor in factors
        if len(factor.atoms) != 3 or len(factors) > 1
    )
    listing = 5e-8 * sum(max(0, factor.atoms.paths - 16) for factor in factors)
    if not score.separable:
        again = cell_seconds(factors, score) if "state" in score.answer.roles else 0
        return 2e-6 + listing + cells * (1.5e-8 * math.prod(score.feature_shape) + again)
    return 1e-6 + listing + 1e-10 * cells * _width(score) + 5e-9 * tables


def _width(score: Score) -> int:
    """About how many features the score has."""
    return len(getattr(score.task, "actions", "..")) * math.prod(score.feature_shape)


def table_seconds(factors: Sequence[Factor], score: Score) -> tuple[float, float]:
    """For the cells that matter in one state, and for all cells."""
    logs = sum(factor.log_window for factor in factors), sum(factor.log_cells for factor in factors)
    window, whole = (math.exp(min(700, own)) * cell_seconds(factors, score) for own in logs)
    return window, whole


def total_seconds(factors: Sequence[Factor], score: Score, states: float) -> float:
    """For a run that visits about `states` states, wherever they lie."""
    one, whole = table_seconds(factors, score)
    forgets = 6 * _width(score) * one / cell_seconds(factors, score) > CACHE_BYTES
    tabulating = min(whole, states * one) + (states / 10 * one if forgets else 0)
    tiles = sum(math.exp(min(700, factor.log_cells - factor.log_window)) for factor in factors)
    return tabulating + states * state_seconds(factors, score) + 1e-3 * tiles
