"""Each family knows how to get back into its set, where its extremes are, and how to sample it evenly."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

import sdtframe

Array = NDArray[Any]


def require(holds: Any, message: str) -> None:
    if not np.all(holds):
        raise sdtframe.SdtError(message)


def _subsets(rng: np.random.Generator, size: int, counts: Any) -> Array:
    """One mask a row, with that many elements chosen at random."""
    counts = np.asarray(counts)
    return rng.random((len(counts), size)).argsort(1) < counts[:, None]


def axes_then_faces(rng: np.random.Generator, size: int, count: int) -> Array:
    """Masks: all elements, then single ones, then random subsets."""
    singles = np.eye(size, dtype=bool)[: max(1, 2 * count // 3)]
    faces = _subsets(rng, size, rng.integers(1, size + 1, max(0, count - len(singles) - 1)))
    return np.vstack([np.ones((1, size), bool), singles, faces])[:count]


def onto_simplex(points: Array, total: float) -> Array:
    """The nearest point with no negative element and the given sum."""
    ordered = -np.sort(-points, axis=1)
    shift = ((ordered.cumsum(1) - total) / np.arange(1, points.shape[1] + 1)).max(1, keepdims=True)
    return np.maximum(points - np.where(np.abs(shift) < 1e-16 * total, 0, shift), 0)


class Simplex(sdtframe.Region):
    """Elements that are not negative and sum to `total`."""

    def __init__(self, size: int, total: float = 1) -> None:
        require(total > 0, "the total must be above 0")
        self.size, self.lower, self.upper, self.fixed_sum = size, 0, float(total), float(total)

    def project(self, points: Array) -> Array:
        return onto_simplex(points, self.upper)

    def vertices(self, rng: np.random.Generator, count: int) -> Array:
        masks = axes_then_faces(rng, self.size, count)
        return self.upper * masks / masks.sum(1, keepdims=True)

    def sample(self, rng: np.random.Generator, count: int) -> Array:
        return self.upper * rng.dirichlet(np.ones(self.size), count)


class Ball(sdtframe.Region):
    """Within `radius` of `centre`, in the Euclidean norm or, with norm = 1, the sum of absolute values."""

    def __init__(self, size: int, radius: float = 1, centre: Any = 0, norm: int = 2) -> None:
        require(float(radius) > 0, "the radius must be above 0")
        require(norm in (1, 2), "the norm must be 1 or 2; for the largest element, use an interval")
        self.size, self.radius, self.norm = size, radius, norm
        self.centre = np.broadcast_to(np.asarray(centre, float), size)
        self.lower, self.upper = self.centre - radius, self.centre + radius

    def margins(self, point: Any) -> list[Any]:
        offsets = (point - self.centre) / self.radius
        return [(offsets**2 if self.norm == 2 else np.abs(offsets)).sum(-1) - 1]

    def _on_sphere(self, directions: Array) -> Array:
        return self.radius * directions / np.linalg.norm(directions, self.norm, axis=1, keepdims=True)

    def project(self, points: Array) -> Array:
        result, offsets = points.copy(), points - self.centre
        outside = np.linalg.norm(offsets, self.norm, axis=1) > self.radius
        far = offsets[outside]
        nearest = (
            self._on_sphere(far) if self.norm == 2 else np.sign(far) * onto_simplex(np.abs(far), self.radius)
        )
        result[outside] = self.centre + nearest
        return result

    def vertices(self, rng: np.random.Generator, count: int) -> Array:
        masks = axes_then_faces(rng, self.size, (count + 1) // 2)
        signs = np.where(masks.all(1, keepdims=True), 1, rng.choice([-1, 1], masks.shape))
        half = self._on_sphere(masks * signs)
        return self.centre + np.stack([half, -half], 1).reshape(-1, self.size)[:count]

    def sample(self, rng: np.random.Generator, count: int) -> Array:
        directions = (rng.normal if self.norm == 2 else rng.laplace)(size=(count, self.size))
        return self.centre + self._on_sphere(directions) * rng.random((count, 1)) ** (1 / self.size)


class Monotone(sdtframe.Region):
    """Elements from lo to hi that never fall, and rise by at most `step` at a time; or the reverse."""

    def __init__(
        self, size: int, lo: float = 0, hi: float = 1, step: float = np.inf, decreasing: bool = False
    ) -> None:
        require(float(lo) <= float(hi), "lo must not be above hi")
        require(float(step) >= 0, "the step must not be negative")
        self.size, self.lower, self.upper = size, lo, hi
        self.step, self.direction = min(step, hi - lo), -1 if decreasing else 1

    def margins(self, point: Any) -> list[Any]:
        rises = (point[..., 1:] - point[..., :-1]) * self.direction
        return [-rises, rises - self.step] if self.size > 1 else []

    def project(self, points: Array) -> Array:
        rising = np.clip(points[:, :: self.direction], self.lower, self.upper)
        forward, backward = rising.T.copy(), rising.T.copy()
        for k in range(1, self.size):
            forward[k] = np.clip(forward[k], forward[k - 1], forward[k - 1] + self.step)
            backward[-k - 1] = np.clip(backward[-k - 1], backward[-k] - self.step, backward[-k])
        # Either sweep alone would undo every move against its direction; their mean is a member too.
        return ((forward + backward).T / 2)[:, :: self.direction]

    def vertices(self, rng: np.random.Generator, count: int) -> Array:
        """Flat, then one run of full steps, or full steps at random; from the bottom or to the top."""
        position, kind = np.arange(self.size), np.arange(count)[:, None] % 6
        start = rng.integers(1, max(2, self.size), (count, 1))
        length = np.where(kind < 2, self.size, rng.integers(1, self.size + 1, (count, 1)))
        rises = np.where(
            kind < 4,
            (position >= start) & (position < start + length),
            rng.random((count, self.size)) < rng.random((count, 1)),
        )
        rises[:, 0], rises[:2], rises[2:4, 1:] = False, False, True
        heights = self.step * rises.cumsum(1)
        values = np.where(kind % 2 == 0, self.lower + heights, self.upper + heights - heights[:, -1:])
        return np.clip(values, self.lower, self.upper)[:, :: self.direction]

    def sample(self, rng: np.random.Generator, count: int) -> Array:
        """By rejection, from two even proposals: one suits a wide step, and the other a narrow one."""
        kept: list[Array] = []
        for attempt in range(200):
            values = np.sort(rng.uniform(self.lower, self.upper, (count, self.size)), axis=1)
            if attempt % 2:
                values = rng.uniform(0, self.step, values.shape)
                values[:, 0] = rng.uniform(self.lower, self.upper, count)
                values = values.cumsum(1)
            kept.append(values[(values[:, -1] <= self.upper) & (np.diff(values) <= self.step).all(1)])
            if sum(map(len, kept)) >= count:
                return np.vstack(kept)[:count, :: self.direction]
        raise sdtframe.SdtError("this monotone set is too thin to sample evenly, so it has no default prior")


class Sparse(sdtframe.Region):
    """At most `nonzero` elements differ from 0, and those lie from lo to hi."""

    def __init__(self, size: int, nonzero: int, lo: float = -1, hi: float = 1) -> None:
        require(nonzero in range(1, size + 1), f"nonzero must be a whole number from 1 to {size}")
        require(float(lo) <= 0 <= float(hi), "lo to hi must include 0")
        self.size, self.nonzero, self.lower, self.upper = size, nonzero, lo, hi

    def project(self, points: Array) -> Array:
        points = np.clip(points, self.lower, self.upper)
        return points * ((-np.abs(points)).argsort(1, kind="stable").argsort(1) < self.nonzero)

    def neighbours(self, point: Array) -> Array:
        """One element's turn handed to another, at either bound."""
        used, unused = np.flatnonzero(point), np.flatnonzero(point == 0)
        swaps = np.stack(np.meshgrid(used, unused, [0, 1]), -1).reshape(-1, 3)
        leaving, entering, end = np.random.default_rng(used).permutation(swaps)[:600].T
        members, rows = np.tile(point, (len(end), 1)), np.arange(len(end))
        members[rows, leaving], members[rows, entering] = 0, np.where(end, self.upper, self.lower)
        return members

    def vertices(self, rng: np.random.Generator, count: int) -> Array:
        # Runs of neighbours first, so that every element gets a turn, all high and all low.
        starts = np.arange(count)[:, None] // 2 * self.nonzero
        in_turn = np.arange(count)[:, None] < min(2 * count // 3, 2 * -(-self.size // self.nonzero))
        masks = np.where(
            in_turn,
            (np.arange(self.size) - starts) % self.size < self.nonzero,
            _subsets(rng, self.size, [self.nonzero] * count),
        )
        high = np.where(in_turn, np.arange(count)[:, None] % 2 == 0, rng.random(masks.shape) < 0.5)
        return masks * np.where(high, float(self.upper), self.lower)

    def sample(self, rng: np.random.Generator, count: int) -> Array:
        return _subsets(rng, self.size, [self.nonzero] * count) * rng.uniform(
            self.lower, self.upper, (count, self.size)
        )
