"""Learners that fit a whole batch of samples at once."""

import numpy as np

import sdtframe

from .linear import coefficients
from .rows import Classes, LossArguments, check_count, class_cutoff, learn


def least_squares(
    features: np.ndarray,
    y: np.ndarray,
    intercept: bool = True,
    output: str = "auto",
    default: float | None = None,
    *,
    new: np.ndarray,
    loss: str = "squared",
    loss_arguments: LossArguments = None,
) -> np.ndarray:
    """Ordinary least squares. Slopes that the sample does not identify are those of least norm."""

    def fit(features: np.ndarray, y: np.ndarray, used: np.ndarray, new: np.ndarray) -> np.ndarray:
        level, slopes = coefficients(features, y, used, bool(intercept))
        return level[:, None] + (new @ slopes[..., None])[..., 0]

    return learn(fit, features, y, new, class_cutoff(loss, loss_arguments, output), default)


def kernel_regression(
    features: np.ndarray,
    y: np.ndarray,
    bandwidth: float | np.ndarray | None = None,
    output: str = "auto",
    default: float | None = None,
    *,
    new: np.ndarray,
    loss: str = "squared",
    loss_arguments: LossArguments = None,
    constants: tuple[str, ...] = ("bandwidth",),
) -> np.ndarray:
    """Nadaraya–Watson regression with a Gaussian kernel, by default of width sd·n^(−1/(p + 4)) (Scott)."""
    from .local import kernel_means

    p = features.shape[2]
    if bandwidth is not None:
        given = np.asarray(bandwidth)
        numeric = "bandwidth" in constants and given.dtype.kind in "iuf"
        if not numeric or given.shape not in ((), (p,)) or not np.all(given > 0):
            raise sdtframe.SdtError(f"bandwidth must be a positive constant, or one for each of {p} features")

    def fit(features: np.ndarray, y: np.ndarray, used: np.ndarray, new: np.ndarray) -> np.ndarray:
        width = bandwidth
        if width is None:
            rows = used[..., None]
            spread = features.std(1, keepdims=True, where=rows)
            varies = spread > 1e-13 * np.abs(features.mean(1, keepdims=True, where=rows))
            rate = rows.sum(1, keepdims=True) ** (-1 / (varies.sum(2, keepdims=True) + 4))
            width = np.where(varies, spread * rate, np.inf)
        means = np.empty(new.shape[:2])
        kernel_means(*_packed(features / width, y, used, new / width), means)
        return means

    return learn(fit, features, y, new, class_cutoff(loss, loss_arguments, output), default)


def nearest_neighbours(
    features: np.ndarray,
    y: np.ndarray,
    k: int = 5,
    output: str = "auto",
    default: float | None = None,
    *,
    new: np.ndarray,
    loss: str = "squared",
    loss_arguments: LossArguments = None,
) -> np.ndarray:
    """The mean outcome of the k nearest rows, or of all if they are fewer. Tied rows share their places."""
    from .local import neighbour_means

    places = min(check_count("k", k), y.shape[1])

    def fit(features: np.ndarray, y: np.ndarray, used: np.ndarray, new: np.ndarray) -> np.ndarray:
        means = np.empty(new.shape[:2])
        neighbour_means(*_packed(features, y, used, new), places, means)
        return means

    return learn(fit, features, y, new, class_cutoff(loss, loss_arguments, output), default)


def maximum_score(
    features: np.ndarray,
    y: np.ndarray,
    cutoff: float | None = None,
    intercept: bool = True,
    default: float | None = None,
    *,
    new: np.ndarray,
    loss: str = "squared",
    loss_arguments: LossArguments = None,
    rng: np.random.Generator,
) -> np.ndarray:
    """Manski's maximum score: says 1 where a + x'b > 0, with a and b maximising Σ (y − cutoff)·sign(a + x'b).

    The cutoff defaults to the one that the costs of errors imply.
    The maximum is exact. Among labellings of the sample with equal scores, one is taken at random.
    """
    from .halfspace import best_direction

    if "classes" in (loss_arguments or {}):
        raise sdtframe.SdtError("maximum_score needs outcomes that are 0 or 1")
    if cutoff is None:
        implied = class_cutoff(loss, loss_arguments, "class")
        cutoff = 0.5 if isinstance(implied, Classes) else implied
    if not (isinstance(cutoff, int | float) and 0 <= cutoff <= 1):
        raise sdtframe.SdtError("cutoff must be a constant between 0 and 1")

    def fit(features: np.ndarray, y: np.ndarray, used: np.ndarray, new: np.ndarray) -> np.ndarray:
        if not np.isin(y[used], (0, 1)).all():
            raise sdtframe.SdtError("maximum_score needs outcomes that are 0 or 1")
        gains = y - cutoff + 1e-9 * rng.standard_normal(y.shape)
        index = np.empty(new.shape[:2])
        for sample, rows in enumerate(used):
            level, slopes = best_direction(features[sample, rows], gains[sample, rows], bool(intercept))
            index[sample] = level + new[sample] @ slopes
        return 0.5 + index

    return learn(fit, features, y, new, 0.5, default)


def _packed(
    features: np.ndarray, y: np.ndarray, used: np.ndarray, new: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Arguments for the compiled kernels: fresh contiguous columns, with the complete rows first."""
    if features.shape[2] == 1 or not used.all():
        order = np.argsort(np.where(used, features[..., 0], np.inf), axis=1)
        features, y = np.take_along_axis(features, order[..., None], 1), np.take_along_axis(y, order, 1)
    columns, y, new = (np.array(array, float, order="C") for array in (features.mT, y, new))
    return columns, y, used.sum(1), np.nan_to_num(new, copy=False)
