"""The point of a convex set that is nearest to 0, in a diagonal metric that changes from call to call.

`nearest(sd)` minimises Σ (u/sd)² over the set, and gives x = u/sd. A coordinate whose sd is 0 is
held at 0. Successive calls start from the last answer, which is what makes a search over τ² cheap.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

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
    """The restrictions that bind: some rows, or with matrices some orthonormal combinations of rows.

    `curvature` softens those along which the set's boundary bends.
    """

    chosen: np.ndarray
    curvature: Array

    def select(self, array: Array, weights: Array) -> Array:
        """The binding part of `array`, whose rows count `weights` times."""
        if self.chosen.ndim == 2:
            return (self.chosen * weights) @ array
        part = array.take(self.chosen, 0)
        np.multiply(part.T, weights[self.chosen], out=part.T)
        return part

    def spread(self, multipliers: Array, size: int) -> Array:
        if self.chosen.ndim == 2:
            return multipliers @ self.chosen
        full = np.zeros(size)
        full[self.chosen] = multipliers
        return full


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
        self.multipliers, self.slack = np.zeros(len(rows)), bounds  # at the last answer

    def nearest(self, sd: Array) -> Nearest:
        squares = self.squares @ (sd * sd)
        if self.blocks:  # one scale for a whole matrix, so that it stays in its cone
            by_block = squares[self.linear :].reshape(self.blocks, -1)
            by_block[:] = by_block.max(axis=1, keepdims=True)
        self.sd, self.weights = sd, 1 / np.sqrt(np.where(squares > 0, squares, 1.0))
        found = self._newton(self.multipliers - self.slack)
        if found is None:
            rows, bounds = self.rows * sd * self.weights[:, None], self.bounds * self.weights
            found = self._interior_point(rows, bounds) if self.blocks else self._active_set(rows, bounds)
            self.slack = self._slack(found[0].x)
        nearest, self.multipliers = found
        return nearest

    def _slack(self, x: Array) -> Array:
        return (self.bounds - self.rows @ (self.sd * x)) * self.weights

    def _spectra(self, z: Array) -> tuple[Array, Array]:
        matrices = z[self.linear :].reshape(self.blocks, -1) @ self.packing
        return np.linalg.eigh(matrices.reshape(self.blocks, self.side, self.side))

    def _face(self, z: Array) -> tuple[_Face, Array]:
        """Linearises the projection of z on the multipliers' cone; also gives that projection."""
        binding = z[: self.linear] > 0
        binding[: self.equalities] = True
        chosen = binding.nonzero()[0]
        projected = np.zeros(len(z))
        projected[chosen] = z[chosen]
        if not self.blocks:
            return _Face(chosen, np.zeros(len(chosen))), projected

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
        return _Face(rotation, curvature), projected

    def _newton(self, z: Array) -> tuple[Nearest, Array] | None:
        """Semi-smooth Newton steps on the optimality conditions; None unless they come to hold."""
        face, _ = self._face(z)
        for _ in range(NEWTON_STEPS):
            rows, bounds = face.select(self.rows, self.weights), face.select(self.bounds, self.weights)
            rows *= self.sd
            factor, on_face = rows @ rows.T, bounds
            if len(rows):
                factor.flat[:: len(rows) + 1] += face.curvature
                factor, on_face, failed = linalg.lapack.dposv(factor.T, -bounds, lower=True, overwrite_a=True)
                if failed or factor.diagonal().min() < 1e-6:
                    return None
            x, multipliers = -on_face @ rows, face.spread(on_face, len(z))
            self.slack = self._slack(x)
            face, projected = self._face(multipliers - self.slack)
            if np.abs(projected - multipliers).max(initial=0) <= TOLERANCE * np.sqrt(x @ x):
                return Nearest(x, partial(_solve_lower, factor, rows)), multipliers
        return None

    def _at(self, x: Array, z: Array) -> Nearest:
        """An answer found by another method, at which the binding rows may be dependent."""
        face, _ = self._face(z)
        stacked = np.hstack(
            [face.select(self.rows, self.weights) * self.sd, np.diag(np.sqrt(face.curvature))]
        )
        return Nearest(x, lambda: linalg.orth(stacked.T, rcond=1e-12).T[:, : len(x)])

    def _active_set(self, rows: Array, bounds: Array) -> tuple[Nearest, Array]:
        """Lawson and Hanson's least-distance method, which redundant restrictions do not trouble."""
        count = self.equalities
        basis, triangle = np.linalg.qr(rows[:count].T)
        x = basis @ _solve_lower(triangle.T, bounds[:count, None])[:, 0]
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
        return self._at(x, multipliers), multipliers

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
        return self._newton(z) or (self._at(x, z), multipliers)


def _solve_lower(triangle: Array, right: Array) -> Array:
    if not len(triangle):
        return right
    return linalg.blas.dtrsm(1.0, triangle, right.T, side=1, lower=True, trans_a=True).T


def packing(side: int) -> Array:
    """The map from a matrix's entries, by rows, to the packed form of its symmetric part."""
    i, j = np.tril_indices(side)
    matrix = np.zeros((len(i), side, side))
    matrix[np.arange(len(i)), i, j] = matrix[np.arange(len(i)), j, i] = np.where(i == j, 1, np.sqrt(0.5))
    return matrix.reshape(len(i), side * side)


class Hull:
    """The convex hull of the rows of `vertices`. Few of them matter, so the others join only when they help."""

    HELD = 1e-7  # the sd that stands for 0, relative to the others
    JOINING = 20

    def __init__(self, vertices: Array) -> None:
        self.vertices, self.squares = vertices, vertices * vertices
        self.working = np.arange(min(len(vertices), self.JOINING))
        self._perpendiculars: dict[bytes, Array] = {}

    def nearest(self, sd: Array) -> Nearest:
        free = sd > 0
        scale = np.where(free, sd, self.HELD * sd[free].min())
        unit = np.sqrt(np.max(self.squares @ (free / scale**2))) or 1.0
        scale, lowest = scale * unit, np.inf
        while True:
            points = self.vertices[self.working] / scale
            weights = _nonnegative_least_squares(np.vstack([points.T, np.ones(len(points))]))
            x = weights @ points / weights.sum()
            self.working, length = self.working[weights > 0], np.sqrt(x @ x)
            gaps = self.vertices @ (x / scale) - x @ x  # how far each vertex lies behind the supporting plane
            tolerance = TOLERANCE * length + 1e-15
            if gaps.min() >= -tolerance or length >= lowest:
                break
            lowest = length
            self.working = np.union1d(self.working, np.argsort(gaps)[: self.JOINING])
        if np.abs(x[~free]).max(initial=0) > 1e-3:
            raise Infeasible
        x = unit * x * free * (length > 1e-12)
        return Nearest(x, partial(self._normals, gaps <= 100 * tolerance, scale))

    def _normals(self, on_face: np.ndarray, scale: Array) -> Array:
        if (key := on_face.tobytes()) not in self._perpendiculars:
            corners = self.vertices[on_face]
            edges = np.linalg.qr(corners - corners[0], "r")
            self._perpendiculars[key] = linalg.null_space(edges, rcond=1e-10)
        return np.linalg.qr(self._perpendiculars[key] * scale[:, None])[0].T
