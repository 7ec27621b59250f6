"""Compiled kernels on the quadratic model of a penalised loss, one small problem per row of a batch."""

import numpy as np

from sdtframe import compiled

_compiled = compiled(nogil=True, fastmath={"reassoc", "contract"}, error_model="numpy")


@_compiled
def _factor(
    gram: np.ndarray, l2: np.ndarray, l1: np.ndarray, coef: np.ndarray, active: np.ndarray, lower: np.ndarray
) -> int:
    """Cholesky factor of gram + diag(l2) on the coefficients that the lasso does not hold at zero."""
    size = 0
    for j in range(len(coef)):
        if l1[j] == 0 or coef[j] != 0:
            active[size] = j
            size += 1
    for a in range(size):
        j = active[a]
        row = lower[a]
        for b in range(a + 1):
            other = lower[b]
            total = gram[j, active[b]]
            for c in range(b):
                total -= row[c] * other[c]
            if b < a:
                row[b] = total / other[b]
            else:
                # Collinear columns leave rounding noise of either sign here.
                row[a] = np.sqrt(max(total, 1e-15 * abs(gram[j, j])) + l2[j])
    return size


@_compiled
def _move(gram: np.ndarray, coef: np.ndarray, slope: np.ndarray, j: int, to: float) -> None:
    change = to - coef[j]
    coef[j] = to
    row = gram[j]
    for c in range(len(slope)):
        slope[c] += change * row[c]


@_compiled
def minimise(gram: np.ndarray, slope: np.ndarray, l2: np.ndarray, l1: np.ndarray, coef: np.ndarray) -> None:
    """Move `coef` from b₀ to the minimum of slope'(b − b₀) + ½(b − b₀)'gram(b − b₀) + Σ ½·l2·b² + l1·|b|.

    Coordinate descent proposes signs, and a linear solve gives the minimum with those signs, stopping where
    one would change. Descent alone would crawl on the ill-conditioned problems that small penalties give.
    `slope` is overwritten.
    """
    width = coef.shape[1]
    active = np.empty(width, np.int64)
    lower = np.empty((width, width))
    step = np.empty(width)
    for problem in range(len(coef)):
        h, g, ridge, lasso, b = gram[problem], slope[problem], l2[problem], l1[problem], coef[problem]
        for sweep in range(20 * width + 20):
            settled = sweep > 0
            for j in range(width):
                if lasso[j] > 0 and b[j] == 0 and abs(g[j]) > lasso[j] * (1 + 1e-9):
                    settled = False
            if settled:
                break
            for j in range(width):
                if lasso[j] > 0:
                    pull = h[j, j] * b[j] - g[j]
                    to = np.sign(pull) * max(abs(pull) - lasso[j], 0.0) / (h[j, j] + ridge[j])
                    if to != b[j]:
                        _move(h, b, g, j, to)
            blocked = 0
            while blocked >= 0:
                size = _factor(h, ridge, lasso, b, active, lower)
                for a in range(size):
                    j = active[a]
                    total = -g[j] - ridge[j] * b[j] - lasso[j] * np.sign(b[j])
                    for c in range(a):
                        total -= lower[a, c] * step[c]
                    step[a] = total / lower[a, a]
                length, blocked = 1.0, -1
                for a in range(size - 1, -1, -1):
                    solved = step[a] / lower[a, a]
                    step[a] = solved
                    for c in range(a):
                        step[c] -= lower[a, c] * solved
                    j = active[a]
                    if lasso[j] > 0 and b[j] * (b[j] + length * solved) < 0:
                        length, blocked = -b[j] / solved, j
                for a in range(size):
                    j = active[a]
                    _move(h, b, g, j, 0.0 if j == blocked else b[j] + length * step[a])


@_compiled
def inverse_root(
    gram: np.ndarray, l2: np.ndarray, l1: np.ndarray, coef: np.ndarray, root: np.ndarray
) -> None:
    """Fill `root`, given as zeros, with R such that RR' = H⁻¹, where H is the penalised Hessian.

    A coefficient that the lasso holds at zero has infinite curvature, and so a row of zeros.
    """
    width = coef.shape[1]
    active = np.empty(width, np.int64)
    lower = np.empty((width, width))
    for problem in range(len(coef)):
        size = _factor(gram[problem], l2[problem], l1[problem], coef[problem], active, lower)
        for first in range(size):
            solved = root[problem, active[first]]
            for a in range(first, size):
                row = lower[a]
                total = 1.0 if a == first else 0.0
                for c in range(a):
                    total -= row[c] * solved[c]
                solved[a] = total / row[a]
