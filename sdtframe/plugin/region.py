"""The base class of structured sets of states."""

from __future__ import annotations

from typing import Any

import numpy as np

from sdtframe.errors import SdtError
from sdtframe.numerics.arrays import Array


class Region:
    """A set of vectors inside the box from `lower` to `upper` (numbers, or one for each element)."""

    lower: Any
    upper: Any
    # What the elements of every member add up to. A proof then has one unknown fewer.
    fixed_sum: float | None = None

    def project(self, points: Array) -> Array:
        """A member of the set near each row of `points`. Members must stay where they are."""
        raise NotImplementedError

    def vertices(self, rng: np.random.Generator, count: int) -> Array:
        """Up to `count` extreme or otherwise telling members, one a row, to start a search from."""
        raise NotImplementedError

    def neighbours(self, point: Array) -> Array:
        """Members worth trying from `point` that no short move along a coordinate reaches, one a row.

        By default, all elements or a run of them shifted together: where neighbours bind each other,
        none can move alone.
        """
        size, rng = len(point), np.random.default_rng(np.frombuffer(point.tobytes(), np.uint32))
        ends = np.sort(np.clip(rng.integers(-(size // 2), size + 1 + size // 2, (32, 2)), 0, size))
        ends[:8] = 0, size
        runs = (np.arange(size) >= ends[:, :1]) & (np.arange(size) < ends[:, 1:])
        shifts = runs * (self.upper - np.asarray(self.lower)) * 3.0 ** -(1 + np.arange(32)[:, None] % 8)
        return self.project(point + np.vstack([shifts, -shifts]))

    def margins(self, point: Any) -> list[Any]:
        """Values that are at most 0 for every member, written for an Enclosure with the elements on its last axis.

        Without them a maximum is bounded over the whole box, and is proved only if that is no higher.
        """
        return []

    def sample(self, rng: np.random.Generator, count: int) -> Array:
        """`count` members drawn from the default prior, which is uniform where that has a meaning."""
        raise SdtError(f"the state family '{type(self).__name__}' has no prior: it does not define sample()")
