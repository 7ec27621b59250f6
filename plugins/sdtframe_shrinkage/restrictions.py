"""What a theory says about a vector of coefficients, and that as a convex set around an estimate."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

import sdtframe

from . import checks
from .checks import Array

if TYPE_CHECKING:
    from .projection import Cone, Hull

REDUNDANT = 1e-10
REDUNDANT_IF_SINGULAR = 1e-6  # a singular covariance's null space is itself known only roughly
ROUNDING_IN_SE = 0.01


@dataclass(frozen=True, kw_only=True, eq=False)
class Theory:
    """The b with equal·b = equal_to and at_most·b ≤ bound, one restriction a row.

    `negative_semidefinite` has the shape (count, J, J, len(b)): each J × J matrix that it makes of b
    has no positive quadratic form. `vertices` is the other way to state a theory: b is a weighted
    average of its rows. Departures from the theory have covariance τ²·`prior_covariance`, by default τ²·I.
    """

    equal: ArrayLike | None = None
    equal_to: ArrayLike = 0.0
    at_most: ArrayLike | None = None
    bound: ArrayLike = 0.0
    negative_semidefinite: ArrayLike | None = None
    vertices: ArrayLike | None = None
    prior_covariance: ArrayLike | None = None

    def default_tuning(self) -> str:
        parts = (self.at_most, self.negative_semidefinite, self.vertices)
        return "sure" if any(part is not None and np.size(part) for part in parts) else "likelihood"

    def around(self, estimate: Array, basis: Array, movable: Array, se: Array) -> Cone | Hull:
        """The u for which estimate + basis·u obeys the theory. Only the `movable` u will leave 0."""
        # What cannot move may miss the theory by rounding, as shares that were printed miss a sum of 1.
        leeway = np.zeros(len(se)) if movable.all() else ROUNDING_IN_SE * se
        linear = (self.equal, self.at_most, self.negative_semidefinite)
        if self.vertices is None:
            if all(part is None for part in linear):
                raise sdtframe.SdtError("the theory has no restrictions: give equal or at_most")
            return self._cone(estimate, basis, movable, leeway)
        if any(part is not None for part in linear):
            raise sdtframe.SdtError("a theory is stated by vertices or by restrictions, not by both")
        from .projection import Hull

        vertices = _matrix(self.vertices, "vertices", len(estimate))
        if not len(vertices):
            raise sdtframe.SdtError("vertices has no rows")
        inverse = np.linalg.inv(basis)
        offsets = (vertices - estimate) @ inverse.T
        rounding = np.abs(inverse) @ (leeway + REDUNDANT * np.abs(vertices).max())
        return Hull(np.where(np.logical_not(movable) & (np.abs(offsets) <= rounding), 0, offsets))

    def _cone(self, estimate: Array, basis: Array, movable: Array, leeway: Array) -> Cone:
        from .projection import Cone, Infeasible, packing

        def shifted(matrix: Array, right: ArrayLike, name: str) -> tuple[Array, Array, Array]:
            """Rows and bounds in terms of u, and by how much rounding may have moved each bound."""
            sides = checks.finite(right, name)
            if sides.shape not in ((), (len(matrix),)):
                raise sdtframe.SdtError(f"{name} must be one number, or one for each of {len(matrix)} rows")
            rows = matrix @ basis
            norms = np.abs(matrix) @ np.linalg.norm(basis, axis=1)
            norms[norms == 0] = 1
            sizes = np.abs(matrix) @ np.abs(estimate) + np.abs(sides)
            bounds = sides - matrix @ estimate
            bounds[np.abs(bounds) <= 1e-14 * sizes] = 0
            return (
                rows * movable / norms[:, None],
                bounds / norms,
                (REDUNDANT * sizes + np.abs(matrix) @ leeway) / norms,
            )

        size = len(estimate)
        negligible = REDUNDANT if movable.all() else REDUNDANT_IF_SINGULAR
        rows, bounds, rounding = shifted(_matrix(self.equal, "equal", size), self.equal_to, "equal_to")
        left, strengths, right = np.linalg.svd(rows, full_matrices=False)
        kept = strengths > negligible
        equal, equal_to = right[kept], left[:, kept].T @ bounds / strengths[kept]
        offset = equal_to @ equal
        slack = np.linalg.norm(rounding) + 10 * negligible * np.linalg.norm(offset)
        if np.any(np.abs(rows @ offset - bounds) > slack):
            raise Infeasible

        rows, bounds, rounding = shifted(_matrix(self.at_most, "at_most", size), self.bound, "bound")
        decided = np.linalg.norm(rows - rows @ equal.T @ equal, axis=1) <= negligible
        if np.any(decided & (rows @ offset - bounds > slack + rounding)):
            raise Infeasible
        stacked, sides = [equal, rows[~decided]], [equal_to, bounds[~decided]]

        blocks = side = 0
        if self.negative_semidefinite is not None:
            maps = checks.finite(self.negative_semidefinite, "negative_semidefinite")
            if maps.ndim != 4 or maps.shape[2:] != (maps.shape[1], size) or not maps.size:
                raise sdtframe.SdtError(
                    f"negative_semidefinite must have the shape (count, J, J, {size}), not {maps.shape}"
                )
            blocks, side = maps.shape[:2]
            packed = (packing(side) @ maps.reshape(blocks, side * side, size)).reshape(-1, size)
            stacked.append(packed @ basis * movable)
            sides.append(-packed @ estimate)
        return Cone(np.vstack(stacked), np.concatenate(sides), len(equal), len(stacked[1]), blocks, side)


def _matrix(value: ArrayLike | None, name: str, size: int) -> Array:
    matrix = np.empty((0, size)) if value is None else np.atleast_2d(checks.finite(value, name))
    if matrix.size == 0:
        return np.empty((0, size))
    if matrix.ndim != 2 or matrix.shape[1] != size:
        raise sdtframe.SdtError(
            f"{name} must have one column for each of the {size} coefficients, not the shape {matrix.shape}"
        )
    return matrix
