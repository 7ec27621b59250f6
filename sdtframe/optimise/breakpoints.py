"""Finds where a goal jumps or kinks along one unknown: there, and only there, no polynomial can enclose it."""

from __future__ import annotations

from typing import Any

import numpy as np

from sdtframe.graph.parts import Parts
from sdtframe.numerics.arrays import Array, chunks
from sdtframe.numerics.enclosure import NoEnclosure
from sdtframe.optimise.enclosed_goals import EnclosedGoals
from sdtframe.risk.engine import Effort
from sdtframe.risk.function import Goal, RiskFunction
from sdtframe.states.space import Space

_SMOOTH = 1e-7  # an enclosure this close, relative to the largest value, holds no jump that matters
_CLOSEST = 1e-10  # share of the interval to which a jump is placed
_MOST_WORK = 2e9


def breakpoints(space: Space, risk: RiskFunction, goal: Goal, effort: Effort, point: Array) -> Array | None:
    """Along the state's only interval; None if they cannot all be listed. `point` is any feasible state."""
    try:
        enclosed = EnclosedGoals(space, risk, [goal], effort, point[None])
        if enclosed.free != space.free.tolist() or len(enclosed.free) != 1:
            return None if enclosed.free else np.zeros(0)
        parts = enclosed.parts()
        variables, (column,), size = enclosed.variables, enclosed.free, 0.0
        # An integral is enclosed so closely only at great cost, and it smooths most jumps away.
        if any(own.integrals for own in enclosed.risks) or not variables.meter.work < _MOST_WORK:
            return None
        each = enclosed.work_per_box()
        parts, closest = parts.cut([column], np.ones((1, len(parts))), 6), _CLOSEST * space.width[0]
        while len(parts) and (parts.high - parts.low)[:, column].max() > closest:
            if variables.meter.work + each * len(parts) > _MOST_WORK:
                return None
            found = [
                enclosed.enclose(
                    own.boxes(variables, [column]), np.full(len(own), size * _SMOOTH / 4 or np.inf)
                )[0]
                for own in (parts[part] for part in chunks(len(parts), 2e7 / each))
            ]
            whole: Any = np.concatenate(found)
            size = max(size, np.nan_to_num(np.maximum(whole.low, -whole.high), posinf=0).max())
            rough: Parts = parts[whole.model.slack > _SMOOTH * size]
            parts = rough.cut([column], np.ones((1, len(rough))), 2)
    except NoEnclosure:
        return None
    places = np.unique((parts.low + parts.high)[:, column] / 2)
    return places[np.diff(places, prepend=-np.inf) > 8 * closest]
