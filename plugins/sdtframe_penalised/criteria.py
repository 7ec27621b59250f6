"""Estimates of out-of-sample loss along a path of penalties: by refitting, or from the one fit."""

import numpy as np

from .newton import Point, Problems, solve

# Elements of the design that are worked on at once: about a core's cache.
TILE = 2**17


def approximate(
    point: Point, l2: np.ndarray, l1: np.ndarray, rows: np.ndarray | None, corrected: bool
) -> np.ndarray:
    """Leave-one-out loss from the fit on all rows, with the correction averaged over `rows` (B, m) if given.

    With gᵢ the gradient of row i's loss and H the penalised Hessian, the influence-function formula is
    R̄ + (1/n) Σ gᵢ'H⁻¹gᵢ (Kasy, 2018, slides on work with Mackey). The corrected form takes row i out of H as
    well, and does not linearise the loss: it is the mean of m(yᵢ, ηᵢ + m′ᵢqᵢ / (1 − m″ᵢqᵢ)), qᵢ = xᵢ'H⁻¹xᵢ.
    """
    from .quadratic import inverse_root

    problems = point.problems
    gram = problems.gram(point.curvature) if point.curvature.min() < 0 else point.gram
    root = np.zeros_like(gram)
    inverse_root(gram, l2, l1, point.coef, root)
    columns = problems.columns
    by_row = [problems.y, problems.used, point.index, point.value, point.slope, point.curvature]
    if rows is not None:
        columns = np.take_along_axis(columns, rows[:, None], 2)
        by_row = [np.take_along_axis(array, rows, 1) for array in by_row]
    y, used, index, value, slope, curvature = by_row
    whitened = root.mT @ columns
    q = np.einsum("bkn,bkn->bn", whitened, whitened)
    if corrected:
        left_out = index + slope * q / np.maximum(1 - curvature * q, 1e-15)
        optimism = problems.loss.at(y, left_out)[0] - value
    else:
        optimism = slope * slope * q
    return point.value.sum(1) / problems.used.sum(1) + optimism.sum(1, where=used) / used.sum(1)


def refitted(
    problems: Problems, path: np.ndarray, penalties: np.ndarray, l1_ratio: float, fold: np.ndarray
) -> np.ndarray:
    """Mean held-out loss (B, L) over the folds that `fold` (B, n) numbers, each refit started from `path`."""
    batch, width, n = problems.columns.shape
    folds = int(fold.max()) + 1
    totals = np.zeros((batch * folds, penalties.shape[1]))
    stride = max(1, TILE // (width * max(n, width)))
    for first in range(0, batch * folds, stride):
        sample, number = np.divmod(np.arange(first, min(first + stride, batch * folds)), folds)
        refits = problems.take(sample)
        held_out = refits.used & (fold[sample] == number[:, None])
        refits.used = refits.used & ~held_out
        for at in range(penalties.shape[1]):
            fit = solve(Point(refits, path[sample, at]), *refits.weights(penalties[sample, at], l1_ratio))
            totals[first : first + stride, at] = refits.loss.at(refits.y, fit.index)[0].sum(1, where=held_out)
    return totals.reshape(batch, folds, -1).sum(1) / problems.used.sum(1, keepdims=True)


def ridge_path(problems: Problems, penalties: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Coefficients and exact leave-one-out loss of least-squares ridge at every penalty, from one SVD.

    Row i's held-out residual is its residual over 1 − hᵢᵢ. Both are written as the part that no fit removes
    plus the part that the penalty adds, so their ratio keeps its digits as the fit comes to interpolate.
    """
    used = problems.used
    count = used.sum(1, keepdims=True)
    y = (problems.y - problems.offset) * used
    level = np.vecdot(problems.columns[:, 0], y)[:, None] / count
    y = y - level * used
    u, singular, vt = np.linalg.svd(problems.columns[:, 1:].mT, full_matrices=False)
    kept = singular > 1e-13 * singular[:, :1]
    u = u * kept[:, None]
    singular = np.where(kept, singular, np.inf)[:, None]
    along = y[:, None] @ u
    with np.errstate(over="ignore"):
        ratio = np.minimum(np.minimum(penalties, 1e300)[..., None] / singular / singular, 1e300)
    # A penalty of zero is its limit from above.
    ratio = np.maximum(ratio, 1e-18 * (singular.min(2, keepdims=True).clip(max=1e150) / singular) ** 2)
    lost = ratio / (1 + ratio)
    slopes = np.where(np.isinf(penalties)[..., None], 0, along / singular / (1 + ratio)) @ vt
    squares = u * u
    free = 1 - problems.columns[:, 0] / count - squares.sum(2)
    interpolated = free < 1e-10
    free = np.where(interpolated, 0, free)[:, None] + lost @ squares.mT
    residual = np.where(interpolated[:, None], 0, y[:, None] - along @ u.mT) + (lost * along) @ u.mT
    held_out = residual / np.maximum(free, 1e-300)
    path = np.concatenate([np.broadcast_to(level[..., None], (*penalties.shape, 1)), slopes], axis=2)
    return path, 0.5 * np.vecdot(held_out * used[:, None], held_out) / count
