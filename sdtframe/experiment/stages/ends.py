"""Where a forward recursion can end, with the probability of each end in any state."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from sdtframe.errors import Span
from sdtframe.experiment.stages.outcomes import Chances
from sdtframe.experiment.stages.paths import Powers, Steps
from sdtframe.graph.node import Block, Node
from sdtframe.numerics.arrays import Array, Enclosed, chunks

_NUMBERS_AT_ONCE = 2**20
_WHOLE = 1e-9  # how far the probabilities of all ends may be from summing to 1


@dataclass(frozen=True, eq=False)
class Ends:
    """The atoms of a factor. Each gathers the last histories `order[start:next start]`."""

    values: dict[Node, Array]  # for each variable without rows: end × elements
    counts: dict[Block, Array]  # for each block of rows: end × kind of row
    kinds: dict[Node, Array]  # for each variable with rows: kind × elements
    chances: Chances
    histories: Powers | Steps
    order: Array
    starts: Array
    span: Span

    def __len__(self) -> int:
        return len(self.starts)

    @property
    def paths(self) -> int:
        """The work in one state, in units of a path through a row, whose every draw is evaluated."""
        return (self.histories.products + 100 * self.chances.count) // 10 + 1

    def forward(self, chances: Any) -> Any:
        """end × state, from chance × state. It only adds and multiplies, so any kind of number will do."""
        last = self.histories.probabilities(chances)[self.order]
        return last if len(self) == len(self.order) else np.add.reduceat(last, self.starts)

    def probabilities(self, points: Array) -> Array:
        """state × end."""
        if isinstance(points, Enclosed):
            return self.forward(self.chances.enclosed(points)).swapaxes(0, 1)
        result = np.empty((len(points), len(self)))
        for part in chunks(len(points), _NUMBERS_AT_ONCE / max(self.histories.widest, self.chances.count)):
            result[part] = self.forward(self.chances.table(points[part])[0]).T
        total = result.sum(1, keepdims=True)
        for point in points[~(np.abs(total[:, 0] - 1) < _WHOLE)]:
            self.chances.refuse_invalid(point)
            raise self.span.error(
                "the values that this sample can take change with the state in a way that cannot be listed",
                "Run it with the method 'simulate'.",
            )
        result /= total
        return result
