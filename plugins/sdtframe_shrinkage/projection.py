"""The point of a convex set that is nearest to 0, in a diagonal metric that changes from call to call.

`nearest(sd)` minimises Σ (u/sd)² over the set, and gives x = u/sd. A coordinate whose sd is 0 is
held at 0. Successive calls start from the last answer, which is what makes a search over τ² cheap.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import linalg, optimize, sparse

import sdtframe

from .checks import Array

TOLERANCE = 1e-10
NEWTON_STEPS = 12


class Infeasible(sdtframe.SdtError):
    def __init__(self) -> None:
        super().__init__(
            "no coefficients satisfy the restrictions: they contradict each other, "
            "or a combination that neither the covariance nor the prior lets vary"
        )


@dataclass(frozen=True)
class Nearest:
    """`normals()` is a matrix N for which −N'N is the derivative of x in a shift of the origin."""

    x: Array
    normals: Callable[[], Array]


@dataclass(frozen=True)
class _Face:
    """The restrictions that bind, as rows·x = bounds; `curvature` softens those of a curved face."""

    rows: Array
    bounds: Array
    curvature: Array
    lift: Callable[[Array], Array]  # from this face's multipliers to all multipliers

    def normals(self) -> Array:
        stacked = np.hstack([self.rows, np.diag(np.sqrt(self.curvature))])
        return linalg.orth(stacked.T, rcond=1e-12).T[:, : self.rows.shape[1]]


def _nonnegative_least_squares(matrix: Array) -> Array:
    """The weights ≥ 0 that bring the columns closest to (0, …, 0, 1)."""
    target = np.zeros(len(matrix))
    target[-1] = 1
    return optimize.nnls(matrix, target, maxiter=30 * sum(matrix.shape))[0]


class Cone:
    """The u for which bounds − rows·u is 0 in its first `equalities` entries, not negative in the next
    `inequalities`, and then `blocks` positive semi-definite matrices of side `side`.

    Each matrix is packed as its lower triangle by rows, with the entries off the diagonal times √2.
    The equalities must be independent.
    """

    def __init__(
        self, rows: Array, bounds: Array, equalities: int, inequalities: int, blocks: int = 0, side: int = 0
    ) -> None:
        self.rows, self.bounds, self.squares = rows, bounds, rows * rows
        self.equalities, self.linear = equalities, equalities + inequalities
        self.blocks, self.side = blocks, side
        self.packing = packing(side)
        self.lower = np.tril_indices(side)
        self.multipliers = np.zeros(len(rows))
        self.x = np.zeros(rows.shape[1])  # with the multipliers, the last answer, in unscaled units

    def nearest(self, sd: Array) -> Nearest:
        squares = self.squares @ (sd * sd)
        if self.blocks:  # one scale for a whole matrix, so that it stays in its cone
            by_block = squares[self.linear :].reshape(self.blocks, -1)
            by_block[:] = by_block.max(axis=1, keepdims=True)
        norms = np.sqrt(np.where(squares > 0, squares, 1.0))
        rows, bounds = self.rows * sd / norms[:, None], self.bounds / norms
        start = self.multipliers - (bounds - rows @ self.x)
        found = self._newton(rows, bounds, start)
        if found is None:
            found = self._interior_point(rows, bounds) if self.blocks else self._active_set(rows, bounds)
        nearest, self.multipliers = found
        self.x = nearest.x
        return nearest

    def _spectra(self, z: Array) -> tuple[Array, Array]:
        matrices = z[self.linear :].reshape(self.blocks, -1) @ self.packing
        return np.linalg.eigh(matrices.reshape(self.blocks, self.side, self.side))

    def _face(self, rows: Array, bounds: Array, z: Array) -> tuple[_Face, Array]:
        """Linearises the projection of z on the multipliers' cone; also gives that projection."""
        binding = z[: self.linear] > 0
        binding[: self.equalities] = True
        chosen = np.flatnonzero(binding)
        projected = np.zeros(len(z))
        projected[chosen] = z[chosen]
        if not self.blocks:

            def scatter(multipliers: Array) -> Array:
                full = np.zeros(len(z))
                full[chosen] = multipliers
                return full

            return _Face(rows[chosen], bounds[chosen], np.zeros(len(chosen)), scatter), projected

        # In the basis of symmetrised products of eigenvectors, the derivative is diagonal.
        values, vectors = self._spectra(z)
        low, high = values[:, self.lower[1]], values[:, self.lower[0]]
        block, pair = np.nonzero(high > 1e-14 * np.abs(low))
        i, j = self.lower[0][pair], self.lower[1][pair]
        products = vectors[block, :, i][:, :, None] * vectors[block, :, j][:, None, :]
        packed = products.reshape(len(pair), self.side**2) @ self.packing.T
        packed[i != j] *= np.sqrt(2)
        rotation = np.zeros((len(chosen) + len(pair), len(z)))
        rotation[np.arange(len(chosen)), chosen] = 1
        places = self.linear + block[:, None] * len(self.packing) + np.arange(len(self.packing))
        rotation[len(chosen) + np.arange(len(pair))[:, None], places] = packed
        low, high = low[block, pair], high[block, pair]
        projected += (high * (i == j)) @ rotation[len(chosen) :]
        curvature = np.concatenate([np.zeros(len(chosen)), np.maximum(-low, 0) / high])
        return _Face(rotation @ rows, rotation @ bounds, curvature, lambda m: m @ rotation), projected

    def _newton(self, rows: Array, bounds: Array, z: Array) -> tuple[Nearest, Array] | None:
        """Semi-smooth Newton steps on the optimality conditions; None unless they come to hold."""
        face, _ = self._face(rows, bounds, z)
        for _ in range(NEWTON_STEPS):
            if not len(face.rows):
                factor, on_face = np.empty((0, 0)), np.empty(0)
            else:
                gram = face.rows @ face.rows.T
                gram.flat[:: len(gram) + 1] += face.curvature
                factor, on_face, failed = linalg.lapack.dposv(gram, -face.bounds, lower=True)
                if failed or factor.diagonal().min() < 1e-6:
                    return None
            x, multipliers = -on_face @ face.rows, face.lift(on_face)
            solved = face
            face, projected = self._face(rows, bounds, multipliers - (bounds - rows @ x))
            if np.abs(projected - multipliers).max(initial=0) <= TOLERANCE * np.sqrt(x @ x):
                return Nearest(x, lambda: _solve_lower(factor, solved.rows)), multipliers  # noqa: B023
        return None

    def _active_set(self, rows: Array, bounds: Array) -> tuple[Nearest, Array]:
        """Lawson and Hanson's least-distance method, which redundant restrictions do not trouble."""
        count = self.equalities
        basis, triangle = np.linalg.qr(rows[:count].T)
        x = basis @ _solve_lower(triangle.T, bounds[:count])
        free = rows[count:] - rows[count:] @ basis @ basis.T
        # Opposite inequalities may miss each other by a rounding error.
        room = bounds[count:] - rows[count:] @ x + 1e-13 * (np.abs(bounds[count:]) + np.sqrt(x @ x))
        multipliers = np.zeros(len(rows))
        if room.min(initial=0) < 0:
            norms = np.linalg.norm(free, axis=1)
            norms[norms == 0] = 1
            unit = -np.min(room / norms)
            weights = _nonnegative_least_squares(np.vstack([free.T, -room / unit]) / norms) / norms
            pull = weights @ free
            shortfall = pull @ pull  # over the violation, in a form that does not cancel
            violation = -(weights @ room) / unit
            if not shortfall > 1e-20:
                raise Infeasible
            multipliers[count:] = weights * unit * violation / shortfall
            binding = np.r_[:count, count + np.flatnonzero(weights)]
            x = np.linalg.lstsq(rows[binding], bounds[binding], rcond=1e-14)[0]
            if np.max(rows[count:] @ x - bounds[count:]) > 1e-6 * np.sqrt(x @ x):
                raise Infeasible
        return Nearest(x, self._face(rows, bounds, multipliers)[0].normals), multipliers

    def _interior_point(self, rows: Array, bounds: Array) -> tuple[Nearest, Array]:
        import clarabel

        cones = [
            clarabel.ZeroConeT(self.equalities),
            clarabel.NonnegativeConeT(self.linear - self.equalities),
        ]
        cones += [clarabel.PSDTriangleConeT(self.side)] * self.blocks
        settings = clarabel.DefaultSettings()
        settings.verbose, settings.max_threads = False, 1
        settings.tol_gap_abs = settings.tol_gap_rel = settings.tol_feas = 1e-11
        unit, size = np.abs(bounds).max() or 1.0, rows.shape[1]
        solution = clarabel.DefaultSolver(
            sparse.identity(size, format="csc"),
            np.zeros(size),
            sparse.csc_matrix(rows),
            bounds / unit,
            cones,
            settings,
        ).solve()
        status = str(solution.status)
        if "PrimalInfeasible" in status:
            raise Infeasible
        if "Solved" not in status:
            raise sdtframe.SdtError(f"the semi-definite restrictions could not be solved ({status})")
        x, multipliers = unit * np.array(solution.x), unit * np.array(solution.z)
        z = multipliers - unit * np.array(solution.s)
        return self._newton(rows, bounds, z) or (
            Nearest(x, self._face(rows, bounds, z)[0].normals),
            multipliers,
        )


def _solve_lower(triangle: Array, right: Array) -> Array:
    return linalg.solve_triangular(triangle, right, lower=True, check_finite=False)


def packing(side: int) -> Array:
    """The map from a matrix's entries, by rows, to the packed form of its symmetric part."""
    i, j = np.tril_indices(side)
    matrix = np.zeros((len(i), side, side))
    matrix[np.arange(len(i)), i, j] = matrix[np.arange(len(i)), j, i] = np.where(i == j, 1, np.sqrt(0.5))
    return matrix.reshape(len(i), side * side)


class Hull:
    """The convex hull of the rows of `vertices`."""

    HELD = 1e-7  # the sd that stands for 0, relative to the others

    def __init__(self, vertices: Array) -> None:
        self.vertices = vertices

    def nearest(self, sd: Array) -> Nearest:
        free = sd > 0
        points = self.vertices / np.where(free, sd, self.HELD * sd[free].min())
        unit = np.linalg.norm(points[:, free], axis=1).min() or 1.0
        weights = _nonnegative_least_squares(np.vstack([points.T / unit, np.ones(len(points))]))
        x = weights @ points / weights.sum()
        if np.abs(x[~free]).max(initial=0) > 1e-3 * unit:
            raise Infeasible
        corners = points[weights > 1e-12 * weights.sum()]
        return Nearest(x * free, lambda: linalg.null_space(corners[1:] - corners[0], rcond=1e-13).T)
