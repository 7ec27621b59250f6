"""From raw samples to centred problems, and a grid of penalties that suits them."""

from dataclasses import dataclass

import numpy as np

from .losses import LOSSES, FitError, SmoothLoss
from .newton import Point, Problems

GRID_SIZE = 40
_FLOOR = 1e-12


@dataclass(frozen=True)
class Design:
    """Problems whose first column is the intercept's (zeros when there is none), and the way back."""

    problems: Problems
    centre: np.ndarray
    scale: np.ndarray

    def original(self, coef: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Intercepts (B, L) and slopes (B, L, p) in the units of the data, from a path (B, L, 1 + p)."""
        slopes = coef[..., 1:] / self.scale[:, None]
        return self.problems.offset + coef[..., 0] - np.vecdot(slopes, self.centre[:, None]), slopes


def prepare(
    features: np.ndarray, y: np.ndarray, loss: SmoothLoss, intercept: bool, standardise: bool
) -> Design:
    """Drop incomplete rows, and centre the columns so that a large mean costs no digits."""
    batch, n, p = features.shape
    if np.isinf(features).any() or np.isinf(y).any():
        raise FitError("the features and the outcome must be finite")
    low, high = loss.outcomes
    outside = y[(y < low) | (y > high)]
    if outside.size:
        raise FitError(f"this loss needs outcomes in [{low:g}, {high:g}], but one is {outside[0]:g}")
    columns = np.empty((batch, 1 + p, n))
    columns[:, 0], columns[:, 1:] = intercept, features.mT
    used = ~(np.isnan(y) | np.isnan(columns).any(1))
    count = used.sum(1, keepdims=True)
    if not count.all():
        raise FitError("a sample has no complete row to fit")
    np.copyto(columns, 0, where=~used[:, None])
    y = np.where(used, y, 0)
    x = columns[:, 1:]
    mean = x.sum(2) / count
    centred = (x - mean[..., None]) * used[:, None]
    centred -= centred.sum(2, keepdims=True) / count[..., None] * used[:, None]  # the mean's own rounding
    sd = np.sqrt(np.vecdot(centred, centred) / count)
    constant = sd <= 1e-13 * np.abs(mean)
    if intercept:
        np.multiply(centred, ~constant[..., None], out=x)
    scale = np.where(constant | (not standardise), 1, sd)
    if standardise:
        x /= scale[..., None]
    squares = np.vecdot(columns, columns)
    start = _start(y, used, loss)
    # Large counts make the Poisson loss steep, and the floor must stay above the Hessian's rounding.
    steepness = np.fmax(loss.at(y[:, :1], start)[2], 1)
    floor = np.where(squares > 0, _FLOOR * steepness * squares, 1)
    floor[:, 0] /= 100
    penalised = np.tile(np.arange(1 + p) > 0, (batch, 1)).astype(float)
    offset = start if intercept else np.zeros((batch, 1))
    if loss not in LOSSES.values():
        loss.check_derivatives(y[0, used[0]], offset[0] + np.linspace(-1, 1, count[0, 0]))
    return Design(Problems(columns, y, used, offset, penalised, floor, loss), mean * intercept, scale)


def _start(y: np.ndarray, used: np.ndarray, loss: SmoothLoss) -> np.ndarray:
    """The best constant index among 0, the mean outcome and its logarithm, which cover the usual links."""
    mean = y.sum(1) / used.sum(1)
    candidates = np.stack([np.zeros_like(mean), mean, np.log(np.where(mean > 0, mean, 1))])
    with np.errstate(over="ignore"):
        totals = [loss.at(y, index[:, None] + 0 * y)[0].sum(1, where=used) for index in candidates]
    return np.choose(np.argmin(np.nan_to_num(totals, nan=np.inf), 0), candidates)[:, None]


def default_penalties(null: Point, l1_ratio: float) -> np.ndarray:
    """Descending penalties (B, L), even in the logarithm, from no slopes to nearly free ones."""
    problems = null.problems
    x = problems.columns[:, 1:]
    count = problems.used.sum(1)
    squares = np.vecdot(x, x)
    squares = np.where(squares.any(1, keepdims=True), squares, 1)
    widest, narrowest = squares.max(1), squares.min(1, where=squares > 0, initial=np.inf)
    curvature = np.maximum(null.curvature, 0).sum(1) / count
    curvature = np.where(curvature > 0, curvature, 1)
    top, bottom = 1e2 * curvature * widest, 1e-6 * curvature * narrowest
    if l1_ratio > 0:
        entry = np.abs(x @ null.slope[..., None]).max((1, 2)) / l1_ratio
        entry = np.where(entry > 0, entry, 1)
        # With as many columns as rows, a smaller lasso penalty only interpolates.
        least = entry * np.where(count > x.shape[1], 1e-4, 1e-2) * np.sqrt(narrowest / widest)
        top, bottom = entry, least if l1_ratio == 1 else np.minimum(least, 1e2 * bottom)
    grid = np.geomspace(top, bottom, GRID_SIZE, axis=1)
    grid[:, 0] = np.inf
    return grid
