"""Whether simulated values are known well enough to rank."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from sdtframe.cube.findings import Summary
from sdtframe.optimise.paired import standard_error

# Neighbours in a ranking are settled once they are this many errors apart, or their errors this share of them.
DECIDED, ACCURACY = 3, 0.02


def unsettled(summaries: Sequence[Summary]) -> list[Summary]:
    """Of one objective's, those that more draws would help to rank. One alone has only its error to go by."""
    ranked = sorted(
        (own for own in summaries if np.isfinite(own.bound.value)), key=lambda own: own.bound.value
    )
    if len(ranked) == 1:
        return [own for own in ranked if own.bound.se > ACCURACY * abs(own.bound.value)]
    found = []
    for low, high in pairwise(ranked):
        # What the replicates do not hold, such as doubt about the worst state, pairs with nothing.
        unpaired = sum(max(0, own.bound.se**2 - standard_error(own.noise) ** 2) for own in (low, high))
        error = np.sqrt(standard_error(high.noise - low.noise) ** 2 + unpaired)
        if high.bound.value - low.bound.value <= DECIDED * error:
            scale = max(abs(low.bound.value), abs(high.bound.value))
            found += [own for own in (low, high) if own.bound.se > ACCURACY * scale]
    return found
