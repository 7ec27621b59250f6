"""Fit a path of penalties on each sample of a batch, and choose one."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from .criteria import TILE, approximate, refitted, ridge_path
from .design import default_penalties, prepare
from .losses import LOSSES, SQUARED, FitError, SmoothLoss
from .newton import Point, Problems, solve

MOST_FEATURES = 2000
METHODS = ("leverage", "influence", "loo", "kfold")
PENALTIES = ("ridge", "lasso", "elastic_net")
_NUMBER = (int, float, np.integer, np.floating)


@dataclass(frozen=True)
class TunedFit:
    """Paths over L descending penalties, for each of B samples."""

    penalties: np.ndarray  # (B, L)
    cv_loss: np.ndarray  # (B, L), the estimated out-of-sample loss
    intercept_path: np.ndarray  # (B, L)
    coef_path: np.ndarray  # (B, L, p)

    def chosen(self, path: np.ndarray) -> np.ndarray:
        """Each sample's entry of `path` at its best penalty, which is the largest among equals."""
        least = self.cv_loss.min(1, keepdims=True)
        return path[np.arange(len(path)), np.argmax(self.cv_loss <= least + 1e-9 * np.abs(least), axis=1)]

    @property
    def penalty(self) -> np.ndarray:
        return self.chosen(self.penalties)

    @property
    def intercept(self) -> np.ndarray:
        return self.chosen(self.intercept_path)

    @property
    def coef(self) -> np.ndarray:
        return self.chosen(self.coef_path)

    def index(self, new: np.ndarray) -> np.ndarray:
        """a + x'b at new members (B, m, p)."""
        return self.intercept[:, None] + (new @ self.coef[..., None])[..., 0]


@dataclass(frozen=True)
class Tuner:
    """Minimises Σ m(yᵢ, a + xᵢ'b) + λ·(½(1 − r)‖b‖² + r‖b‖₁), and chooses λ by cross-validation.

    r is 0 for "ridge", 1 for "lasso" and `l1_ratio` for "elastic_net". λ multiplies the penalty on a sum of
    losses, and stays the same when rows are held out, as in Kasy (2018).
    """

    family: str | SmoothLoss = "squared"
    penalty: str = "ridge"
    l1_ratio: float | None = None
    penalties: ArrayLike | None = None
    method: str = "leverage"
    folds: int | None = None
    subsample: int | None = None
    intercept: bool = True
    standardise: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.family, SmoothLoss):
            _check_choice("family", self.family, tuple(LOSSES))
        _check_choice("penalty", self.penalty, PENALTIES)
        _check_choice("method", self.method, METHODS)
        if self.l1_ratio is not None:
            if self.penalty != "elastic_net":
                raise FitError('l1_ratio applies only with penalty = "elastic_net"')
            if not (isinstance(self.l1_ratio, _NUMBER) and 0 <= self.l1_ratio <= 1):
                raise FitError(f"l1_ratio must be in [0, 1], not {self.l1_ratio!r}")
        for name, least, methods in (("folds", 2, ("kfold",)), ("subsample", 1, ("influence", "leverage"))):
            value = getattr(self, name)
            if value is not None and self.method not in methods:
                raise FitError(f"{name} applies only with method = {' or '.join(map(repr, methods))}")
            if value is not None and not (isinstance(value, _NUMBER) and value >= least and value % 1 == 0):
                raise FitError(f"{name} must be a whole number of at least {least}, not {value!r}")
        if self.penalties is not None:
            grid = np.asarray(self.penalties)
            if grid.dtype.kind not in "iuf" or grid.ndim > 1 or not grid.size or not np.all(grid >= 0):
                raise FitError(f"penalties must be a number or a list of numbers, none negative: {grid}")

    @property
    def loss(self) -> SmoothLoss:
        return self.family if isinstance(self.family, SmoothLoss) else LOSSES[self.family]

    @property
    def lasso_share(self) -> float:
        mixed = 0.5 if self.l1_ratio is None else float(self.l1_ratio)
        return {"ridge": 0.0, "lasso": 1.0, "elastic_net": mixed}[self.penalty]

    def fit(self, features: ArrayLike, y: ArrayLike, rng: np.random.Generator | None = None) -> TunedFit:
        """Fit features (B, n, p) and outcomes (B, n), leaving out rows that hold a NaN.

        `rng` shuffles the rows before folds or a subsample are taken.
        """
        features, y = np.asarray(features, float), np.asarray(y, float)
        if features.ndim != 3 or features.shape[:2] != y.shape or not features.size:
            raise FitError(
                f"need features (samples, n, p) and y (samples, n), not {features.shape}, {y.shape}"
            )
        batch, n, p = features.shape
        if p > MOST_FEATURES:
            raise FitError(f"{p} features are more than the limit of {MOST_FEATURES}")
        shuffled = self.method == "kfold" or self.subsample is not None
        keys = (rng or np.random.default_rng(0)).random(y.shape) if shuffled else np.zeros(y.shape)
        stride = max(1, TILE // ((1 + p) * max(n, p)))
        tiles = [slice(first, first + stride) for first in range(0, batch, stride)]
        parts = [self._fit_tile(features[tile], y[tile], keys[tile]) for tile in tiles]
        return TunedFit(*map(np.concatenate, zip(*parts, strict=True)))

    def _fit_tile(self, features: np.ndarray, y: np.ndarray, keys: np.ndarray) -> tuple[np.ndarray, ...]:
        design = prepare(features, y, self.loss, bool(self.intercept), bool(self.standardise))
        problems = design.problems
        point = Point(problems, np.zeros(problems.floor.shape))
        if not np.isfinite(point.value).all():
            raise FitError("the loss is not finite at a constant index, so there is nowhere to start")
        if self.penalties is None:
            if self.loss is not SQUARED:
                point = solve(point, *problems.weights(np.full(len(y), np.inf), 1))
            penalties = default_penalties(point, self.lasso_share)
        else:
            penalties = np.tile(np.unique(np.asarray(self.penalties, float))[::-1], (len(y), 1))
        exact = self.method in ("leverage", "loo") and self.subsample is None
        if self.loss is SQUARED and self.lasso_share == 0 and exact:
            path, cv_loss = ridge_path(problems, penalties)
        else:
            path, cv_loss = self._walk(point, penalties, _row_order(problems, keys))
        # One row leaves nothing to validate on: the largest penalty is then the choice.
        cv_loss[np.isnan(cv_loss) | (problems.used.sum(1, keepdims=True) < 2)] = np.inf
        return penalties, cv_loss, *design.original(path)

    def _walk(self, point: Point, penalties: np.ndarray, order: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        problems = point.problems
        rows = None if self.subsample is None else order[:, : int(self.subsample)]
        refits = self.method in ("loo", "kfold")
        path, cv_loss = [], []
        for penalty in penalties.T:
            l2, l1 = problems.weights(penalty, self.lasso_share)
            point = solve(point, l2, l1)
            path.append(point.coef)
            if not refits:
                cv_loss.append(approximate(point, l2, l1, rows, corrected=self.method == "leverage"))
        coefs = np.stack(path, axis=1)
        if not refits:
            return coefs, np.stack(cv_loss, axis=1)
        fold = np.argsort(order, axis=1)
        if self.method == "kfold":
            fold %= int(self.folds or 5)
        return coefs, refitted(problems, coefs, penalties, self.lasso_share, fold)


def _row_order(problems: Problems, keys: np.ndarray) -> np.ndarray:
    """Rows in the order of their keys, the complete ones first."""
    return np.argsort(np.where(problems.used, keys, np.inf), axis=1, kind="stable")


def _check_choice(name: str, value: object, choices: tuple[str, ...]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise FitError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")
