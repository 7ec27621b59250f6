"""Ordinary least squares on a batch of samples."""

import numpy as np

# The normal equations lose twice the digits of an SVD, so they serve only where that leaves about ten.
_LEAST_EIGENVALUE = 1e-5


def coefficients(
    features: np.ndarray, y: np.ndarray, used: np.ndarray, intercept: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Intercepts (B,) and slopes (B, p). Where the slopes are not identified, those of least norm."""
    batch, n, p = features.shape
    table = np.empty((batch, p + 1, n))
    table[:, :p], table[:, p] = features.mT, y
    gaps = not used.all()
    if gaps:
        np.copyto(table, 0, where=~used[:, None])
    count = used.sum(1, keepdims=True)
    mean = table @ np.ones(n) / count * intercept
    table -= mean[..., None] * used[:, None] if gaps else mean[..., None]
    moments = table @ table.mT
    size = np.sqrt(np.diagonal(moments, axis1=1, axis2=2)[:, :p])
    constant = size <= 1e-13 * np.sqrt(count) * np.abs(mean[:, :p])
    size = np.where(constant, np.inf, size)
    correlation = moments[:, :p, :p] / size[:, None] / size[..., None]
    hard = np.linalg.eigvalsh(correlation)[:, 0] < _LEAST_EIGENVALUE
    correlation[hard] = np.eye(p)
    slopes = np.linalg.solve(correlation, moments[:, :p, p:] / size[..., None])[..., 0] / size
    if hard.any():
        slopes[hard] = _least_norm(table[hard, :p], table[hard, p], size[hard])
    return mean[:, p] - np.vecdot(mean[:, :p], slopes), slopes


def _least_norm(columns: np.ndarray, y: np.ndarray, size: np.ndarray) -> np.ndarray:
    """Rank is judged on columns of length 1, so that units never drop one; the norm is in the data's."""
    u, singular, vt = np.linalg.svd((columns / size[..., None]).mT, full_matrices=False)
    kept = singular > 1e-11
    slopes = ((y[:, None] @ u / np.where(kept, singular, np.inf)[:, None]) @ vt)[:, 0] / size
    row_space, _ = np.linalg.qr(vt.mT * np.where(np.isinf(size), 0, size)[..., None])
    row_space *= kept[:, None]
    projected = (row_space @ (row_space.mT @ slopes[..., None]))[..., 0]
    return np.where(kept.sum(1, keepdims=True) < columns.shape[1], projected, slopes)
