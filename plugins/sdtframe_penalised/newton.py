"""Penalised M-estimation by proximal Newton steps, on a batch of problems at once."""

from dataclasses import dataclass, fields, replace

import numpy as np

import sdtframe

from .losses import SQUARED, FitError, SmoothLoss

# The last step is taken whole, so the error left is about the square of this fraction of the objective.
_DECREMENT = 1e-8
_MOST_STEPS = 500
_MOST_HALVINGS = 80


@dataclass
class Problems:
    """Each problem has k columns of n rows, and the index offset + coef @ columns."""

    columns: np.ndarray  # (B, k, n)
    y: np.ndarray  # (B, n)
    used: np.ndarray  # (B, n), false for a row that is missing or held out
    offset: np.ndarray  # (B, 1)
    penalised: np.ndarray  # (B, k), 0 for the intercept and 1 otherwise
    floor: np.ndarray  # (B, k), a vanishing ridge that makes the minimum exist and be unique
    loss: SmoothLoss

    def take(self, which: np.ndarray) -> "Problems":
        arrays = {field.name: getattr(self, field.name)[which] for field in fields(self)[:-1]}
        return replace(self, **arrays)

    def weights(self, penalty: np.ndarray, l1_ratio: float) -> tuple[np.ndarray, np.ndarray]:
        """Each coefficient's ridge and lasso weights. An infinite penalty is a lasso that nothing escapes."""
        infinite = np.isinf(penalty)[:, None]
        finite = np.where(infinite, 0, penalty[:, None]) * self.penalised
        return self.floor + (1 - l1_ratio) * finite, l1_ratio * finite + 1e300 * infinite * self.penalised

    def gram(self, curvature: np.ndarray) -> np.ndarray:
        if curvature.min() < 0:
            return (self.columns * curvature[:, None]) @ self.columns.mT
        weighted = self.columns * np.sqrt(curvature)[:, None]
        return weighted @ weighted.mT  # NumPy sees the symmetry, and does half the work

    @sdtframe.cached_property
    def constant_gram(self) -> np.ndarray:
        return self.gram(self.used.astype(float))

    @sdtframe.cached_property
    def complete(self) -> bool:
        return bool(self.used.all())


class Point:
    """Coefficients, with each row's loss and derivatives there (zero for the rows not used)."""

    def __init__(self, problems: Problems, coef: np.ndarray) -> None:
        self.problems, self.coef = problems, coef
        self.index = problems.offset + (coef[:, None] @ problems.columns)[:, 0]
        parts = problems.loss.at(problems.y, self.index)
        self.value, self.slope, self.curvature = (
            parts if problems.complete else (np.where(problems.used, part, 0) for part in parts)
        )

    @sdtframe.cached_property
    def gram(self) -> np.ndarray:
        """The loss's Hessian, without the negative curvature that would send a step uphill."""
        if self.problems.loss is SQUARED:
            return self.problems.constant_gram
        return self.problems.gram(np.maximum(self.curvature, 0))

    def objective(self, l2: np.ndarray, l1: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):
            return self.value.sum(1) + _penalty(self.coef, l2, l1)


def _penalty(coef: np.ndarray, l2: np.ndarray, l1: np.ndarray) -> np.ndarray:
    size = np.abs(coef)
    return np.vecdot(0.5 * l2 * size + l1, size)


def solve(point: Point, l2: np.ndarray, l1: np.ndarray, steps: int = _MOST_STEPS) -> Point:
    """The minimum of Σ m(y, index) + Σ ½·l2·b² + l1·|b|, from a starting point."""
    from .quadratic import minimise

    problems = point.problems
    objective = point.objective(l2, l1)
    for taken in range(steps):
        gradient = (problems.columns @ point.slope[:, :, None])[:, :, 0]
        target = point.coef.copy()
        minimise(point.gram, gradient.copy(), l2, l1, target)
        step = target - point.coef
        decrement = _penalty(point.coef, l2, l1) - _penalty(target, l2, l1) - np.vecdot(gradient, step)
        done = decrement <= _DECREMENT * np.abs(objective)
        start, point = point.coef, Point(problems, target)
        if problems.loss is SQUARED:
            return point
        length = np.ones(len(step))
        for _ in range(_MOST_HALVINGS):
            reached = point.objective(l2, l1)
            too_far = ~(reached <= objective - 1e-4 * length * decrement + done * 1e-9 * np.abs(objective))
            if not too_far.any():
                break
            length[too_far] /= 2
            point = Point(problems, start + length[:, None] * step)
        done |= reached >= objective  # only rounding is left
        objective = reached
        if done.all():
            return point
        if done.any():
            rest = np.flatnonzero(~done)
            coef = point.coef
            coef[rest] = solve(Point(problems.take(rest), coef[rest]), l2[rest], l1[rest], steps - taken).coef
            return Point(problems, coef)
    raise FitError(f"Newton's method found no minimum in {_MOST_STEPS} steps: is the loss bounded below?")
