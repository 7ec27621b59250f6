"""Sets of weights on rows or groups, and the member of each under which a mean is highest.

A mean is linear in the weights, so its maximum over each of these sets has a dual in one variable.
"""

from __future__ import annotations

from typing import Any

import numpy as np

import sdtframe

from .families import Array, axes_then_faces, onto_simplex, require

_HALVINGS = 60  # of an interval, which then is below rounding
_NEWTON_STEPS, _NEWTON_TOLERANCE = 200, 1e-12
_PROPOSALS = 200


def group_shares(groups: Array) -> Array:
    """The share of the rows in each group, from the lowest label to the highest."""
    return np.unique(groups, return_counts=True)[1] / np.size(groups)


def reweighted(shares: Array, groups: Array) -> Array:
    """A probability for each row, which gives the groups these shares and is even within each."""
    if groups.size != groups.shape[-1]:
        raise sdtframe.SdtError("the groups must be one constant column")
    _, group, counts = np.unique(groups.ravel(), return_inverse=True, return_counts=True)
    if shares.shape[-1] != len(counts):
        raise sdtframe.SdtError(f"there are {shares.shape[-1]} shares for {len(counts)} groups")
    return (shares / counts)[..., group]


class Reweighting(sdtframe.Region):
    """A convex set of weights that sum to 1, around `centre`: by default equal, or the shares of groups `by`."""

    fixed_sum = 1.0

    def __init__(self, size: int, centre: Any = None, by: Any = None) -> None:
        require(centre is None or by is None, "give centre or by, and not both")
        given = np.asarray(
            group_shares(by) if by is not None else 1 / size if centre is None else centre, float
        )
        require(
            given.shape in ((), (size,)), f"there are {given.size} groups, and the state has {size} elements"
        )
        given = np.broadcast_to(given, size)
        require((given > 0).all() and abs(given.sum() - 1) <= 1e-9, "the centre must be above 0 and sum to 1")
        self.size, self.centre, self.lower, self.upper = size, given / given.sum(), 0.0, 1.0

    def worst(self, values: Array) -> Array:
        """For each row of `values`, the member that gives it the highest mean."""
        raise NotImplementedError

    def holds(self, points: Array) -> Array:
        """Which of these probability vectors are members."""
        raise NotImplementedError

    def _on_the_highest(self, values: Array) -> tuple[Array, Array]:
        """The centre, given that the value is its highest; and the probability of that."""
        top = self.centre * (values == values.max(1, keepdims=True))
        mass = top.sum(1)
        return top / mass[:, None], mass

    def project(self, points: Array) -> Array:
        """Onto the simplex, and from there straight toward the centre."""
        points = onto_simplex(points, 1)
        outside = ~self.holds(points)
        steps, reach = points[outside] - self.centre, np.zeros((outside.sum(), 1))
        for halving in range(1, _HALVINGS * bool(len(steps))):
            further = reach + 0.5**halving
            reach = np.where(self.holds(self.centre + further * steps)[:, None], further, reach)
        points[outside] = self.centre + reach * steps
        return points

    def vertices(self, rng: np.random.Generator, count: int) -> Array:
        """As much weight as possible on one element, or on a few; and as little."""
        masks = 1.0 * axes_then_faces(rng, self.size, (count + 1) // 2 + 1)[1:]
        directions = np.stack([masks, -masks], 1).reshape(-1, self.size)
        return np.vstack([self.centre, self.project(self.worst(directions))])[:count]

    def neighbours(self, point: Array) -> Array:
        """Points of the boundary nearby: moves along a coordinate leave a curved one, and stall."""
        rng = np.random.default_rng(np.frombuffer(point.tobytes(), np.uint32))
        ratio = point / self.centre - 1
        turns = rng.normal(size=(64, self.size)) * 3.0 ** -(np.arange(64)[:, None] % 8)
        return self.project(self.worst(ratio + (np.abs(ratio).max() or 1) * turns))

    def sample(self, rng: np.random.Generator, count: int) -> Array:
        """Evenly, by rejection from the smallest copy of the simplex that holds the set."""
        least = np.diag(self.worst(-np.eye(self.size)))
        kept: list[Array] = []
        for _ in range(_PROPOSALS):
            points = least + (1 - least.sum()) * rng.dirichlet(np.ones(self.size), count)
            kept.append(points[self.holds(points)])
            if sum(map(len, kept)) >= count:
                return np.vstack(kept)[:count]
        raise sdtframe.SdtError(
            "this set of weights is too thin to sample evenly, so it has no default prior"
        )


class Groups(Reweighting):
    """Any mixture of the groups."""

    def __init__(self, size: int, by: Any = None) -> None:
        super().__init__(size, by=by)

    def worst(self, values: Array) -> Array:
        return self._on_the_highest(values)[0]

    def holds(self, points: Array) -> Array:
        return np.ones(len(points), bool)


class Label(Reweighting):
    """The shares of classes 0 and 1, of which the second lies from lo to hi."""

    def __init__(self, size: int, lo: float, hi: float) -> None:
        require(size == 2, "it holds the shares of two classes, so the state has 2 elements")
        require(0 <= float(lo) <= float(hi) <= 1, "the shares must have 0 <= lo <= hi <= 1")
        self.size, self.ends = size, np.array([[1 - lo, lo], [1 - hi, hi]], float)
        self.centre, self.lower, self.upper = self.ends.mean(0), self.ends.min(0), self.ends.max(0)

    def worst(self, values: Array) -> Array:
        return self.ends[1 * (values[:, 1] > values[:, 0])]

    def holds(self, points: Array) -> Array:
        return np.all(~sdtframe.exceeds(self.lower, points), axis=1)

    def neighbours(self, point: Array) -> Array:
        return self.ends


class Cvar(Reweighting):
    """No weight is above 1 / share times its own. The highest mean is that of the worst `share`."""

    def __init__(self, size: int, share: float, centre: Any = None, by: Any = None) -> None:
        require(0 < float(share) <= 1, "the share must be above 0 and at most 1")
        super().__init__(size, centre, by)
        self.share, self.most = share, self.centre / share
        self.upper = np.minimum(self.most, 1)

    def worst(self, values: Array) -> Array:
        if np.ptp(self.centre) == 0:  # a selection, which is quicker than sorting
            place = self.size - int(np.ceil(self.share * self.size))
            edge = np.partition(values, place, 1)[:, [place]]
        else:
            order = np.argsort(-values, 1)
            last = np.minimum((self.most[order].cumsum(1) < 1).sum(1, keepdims=True), self.size - 1)
            edge = np.take_along_axis(values, np.take_along_axis(order, last, 1), 1)
        full, tied = self.most * (values > edge), self.most * (values == edge)
        return full + tied * (np.maximum(1 - full.sum(1), 0) / tied.sum(1))[:, None]

    def holds(self, points: Array) -> Array:
        return (points <= self.most * (1 + 1e-12)).all(1)

    def project(self, points: Array) -> Array:
        """The nearest member: every weight less one number, within its bounds."""
        low, high = (points - self.most).min(1, keepdims=True), points.max(1, keepdims=True)
        for _ in range(_HALVINGS):
            middle = (low + high) / 2
            heavy = np.clip(points - middle, 0, self.most).sum(1, keepdims=True) > 1
            low, high = np.where(heavy, middle, low), np.where(heavy, high, middle)
        member = (points >= 0).all(1) & self.holds(points) & (np.abs(points.sum(1) - 1) <= 1e-12)
        return np.where(member[:, None], points, np.clip(points - high, 0, self.most))


class _DivergenceBall(Reweighting):
    def __init__(self, size: int, radius: float, centre: Any = None, by: Any = None) -> None:
        require(0 <= float(radius) < np.inf, "the radius must be a finite number, 0 or more")
        super().__init__(size, centre, by)
        self.radius = float(radius)

    def divergence(self, points: Array) -> Array:
        raise NotImplementedError

    def _of_a_part(self, mass: Array) -> Array:
        """The divergence of the centre, given an event with this probability."""
        raise NotImplementedError

    def _on_the_boundary(self, values: Array) -> Array:
        """`worst`, for values from −1 to 0 whose highest the ball cannot give all the weight."""
        raise NotImplementedError

    def holds(self, points: Array) -> Array:
        return self.divergence(points) <= self.radius * (1 + 1e-13)

    def worst(self, values: Array) -> Array:
        if not self.radius:
            return np.tile(self.centre, (len(values), 1))
        weights, mass = self._on_the_highest(values)
        top, spread = values.max(1, keepdims=True), np.ptp(values, 1, keepdims=True)
        if (binds := (self._of_a_part(mass) > self.radius) & (spread[:, 0] > 0)).any():
            weights[binds] = self._on_the_boundary(((values - top) / np.where(spread > 0, spread, 1))[binds])
        return weights


class KullbackLeibler(_DivergenceBall):
    """Σ q log(q / p) ≤ radius, where p is the centre."""

    def divergence(self, points: Array) -> Array:
        return (points * np.log(np.where(points > 0, points / self.centre, 1))).sum(1)

    def margins(self, point: Any) -> list[Any]:
        return [(point * np.log(np.maximum(point, 1e-20) / self.centre)).sum(-1) - self.radius - 1e-13]

    def _of_a_part(self, mass: Array) -> Array:
        return -np.log(mass)

    def _on_the_boundary(self, values: Array) -> Array:
        """q ∝ p·exp(tilt × value), with the tilt at which the divergence is the radius.

        That rises with the tilt, at the rate tilt × the variance under q. Newton's method runs on the
        logarithms of both, which are close to proportional, inside a bracket.
        """
        squares = values**2
        variance = (values - (values @ self.centre)[:, None]) ** 2 @ self.centre
        tilt = np.sqrt(2 * self.radius / variance)
        low, high = np.zeros(len(tilt)), np.full(len(tilt), np.inf)
        for _ in range(_NEWTON_STEPS):
            weights = np.exp(tilt[:, None] * values)
            weights *= self.centre
            total = weights.sum(1)
            mean, second = (np.einsum("ij,ij->i", weights, power) / total for power in (values, squares))
            reached = tilt * mean - np.log(total)
            done = np.abs(reached - self.radius) <= _NEWTON_TOLERANCE * self.radius + 4e-16 * (
                1 - tilt * mean
            )
            if (done := done | (high - low <= _NEWTON_TOLERANCE * tilt)).all():
                break
            low, high = (
                np.where(reached < self.radius, tilt, low),
                np.where(reached < self.radius, high, tilt),
            )
            with np.errstate(all="ignore"):
                slope = tilt**2 * (second - mean**2) / reached
                step = tilt * np.exp(np.clip(np.log(self.radius / reached) / slope, -8, 8))
            safe = np.where(high < np.inf, (low + high) / 2, 4 * tilt)
            tilt = np.where(done, tilt, np.where((low < step) & (step < high), step, safe))
        return weights / total[:, None]


class ChiSquare(_DivergenceBall):
    """Σ (q − p)² / p ≤ radius, where p is the centre."""

    def divergence(self, points: Array) -> Array:
        return (points - self.centre) ** 2 @ (1 / self.centre)

    def margins(self, point: Any) -> list[Any]:
        return [self.divergence(point) - self.radius * (1 + 1e-13)]

    def _of_a_part(self, mass: Array) -> Array:
        return 1 / mass - 1

    def _on_the_boundary(self, values: Array) -> Array:
        """q ∝ p·max(value − floor, 0). Given which elements have weight, the floor has a closed form.

        That floor is never too high, so the elements below it are dropped until there are none.
        """
        kept = np.ones(values.shape, bool)
        while True:
            base = self.centre * kept
            mass = base.sum(1)
            gaps = values - (np.einsum("ij,ij->i", base, values) / mass)[:, None]
            variance = np.einsum("ij,ij,ij->i", base, gaps, gaps) / mass
            room = np.maximum(self.radius * mass - np.where(kept.all(1), 0, 1 - mass), 0)
            ratios = 1 + gaps * np.sqrt(room / np.where(variance > 0, variance, 1))[:, None]
            if not (dropped := kept & (ratios < 0)).any():
                return base * ratios / mass[:, None]
            kept &= ~dropped
