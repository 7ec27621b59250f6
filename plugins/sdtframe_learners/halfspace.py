"""The exact maximum of a score over linear classifiers."""

import numpy as np
from scipy.optimize import nnls

import sdtframe
from sdtframe import compiled

MOST_WORK = 2 * 10**7
_FLAT = 1e-9
_compiled = compiled(nogil=True, error_model="numpy")


def best_direction(features: np.ndarray, gains: np.ndarray, intercept: bool) -> tuple[float, np.ndarray]:
    """The a and b that maximise Σ gainᵢ·sign(a + xᵢ'b), with the widest margin among those that agree."""
    p = features.shape[1]
    centre = features.mean(0) * intercept
    scale = np.where(np.ptp(features, axis=0) > 0, features.std(0), np.inf if intercept else 1)
    rows = np.column_stack([np.full(len(gains), float(intercept)), (features - centre) / scale])
    away = rows.any(1)
    if not away.any():
        return 0.0, np.zeros(p)
    rows = rows[away]
    units = rows / np.linalg.norm(rows, axis=1, keepdims=True)
    _, singular, vt = np.linalg.svd(units, full_matrices=False)
    basis = vt[singular > _FLAT * singular[0]]
    if len(rows) ** (len(basis) - 1) > MOST_WORK:
        raise sdtframe.SdtError(
            f"exact maximum score on {len(rows)} rows and {len(basis)} coefficients is too much work: "
            f"rows^(coefficients − 1) may be at most {MOST_WORK:,}"
        )
    spanned = np.zeros((len(rows), max(2, len(basis))))
    spanned[:, : len(basis)] = units @ basis.T
    generic = np.sin(np.arange(1.0, 1 + 2 * spanned.shape[1]) ** 2).reshape(2, -1)
    direction = _widest_margin(rows * _best_signs(spanned, gains[away], generic)[:, None])
    slopes = direction[1:] / scale
    return direction[0] - centre @ slopes, slopes


def _widest_margin(rows: np.ndarray) -> np.ndarray:
    """The shortest v with rows @ v ≥ 1, by least-distance programming: NNLS finds the rows that bind."""
    system = np.vstack([rows.T, np.ones(len(rows))])
    binding = nnls(system, np.eye(len(system))[-1])[0] > 0
    return np.linalg.lstsq(rows[binding], np.ones(binding.sum()))[0]


@_compiled
def _dot(a: np.ndarray, b: np.ndarray) -> float:
    total = 0.0
    for j in range(len(a)):
        total += a[j] * b[j]
    return total


@_compiled
def _extend(axes: np.ndarray, depth: int, vector: np.ndarray) -> bool:
    """Make axes[depth] the unit part of `vector` that is orthogonal to the earlier axes, if it has one."""
    axis = axes[depth]
    for j in range(len(axis)):
        axis[j] = vector[j]
    for earlier in range(depth):
        along = _dot(axis, axes[earlier])
        for j in range(len(axis)):
            axis[j] -= along * axes[earlier, j]
    length = np.sqrt(_dot(axis, axis))
    for j in range(len(axis)):
        axis[j] /= length
    return length > _FLAT


@_compiled
def _best_signs(rows: np.ndarray, gains: np.ndarray, generic: np.ndarray) -> np.ndarray:
    """The signs of rows @ v, for unit rows of full rank d ≥ 2, that maximise Σ gain·sign.

    Every cell of the arrangement of hyperplanes touches a plane on which d − 2 independent rows, the pivots,
    vanish. For each sequence of pivots, v turns half a circle in that plane. A row that vanishes there takes
    the better side of the last pivot that it needs, by a perturbation too small to change any other sign.
    `generic` holds two directions in general position, which complete the axes.
    """
    n, d = rows.shape
    best, best_signs = -np.inf, np.empty(n)
    signs, level, angle = np.empty(n), np.empty(n, np.int64), np.empty(n)
    axes, totals = np.empty((d, d)), np.empty(d)
    for code in range(n ** (d - 2)):
        independent = True
        for depth in range(d):
            vector = rows[code // n**depth % n] if depth < d - 2 else generic[depth - d + 2]
            independent = independent and _extend(axes, depth, vector)
            totals[depth] = 0
        if not independent:
            continue
        for i in range(n):
            across, along = _dot(rows[i], axes[d - 2]), _dot(rows[i], axes[d - 1])
            level[i], angle[i] = d - 1, np.arctan(across / along)
            if abs(across) + abs(along) < _FLAT:
                level[i], angle[i] = d - 2, np.inf
                while abs(along) < _FLAT:
                    level[i] -= 1
                    along = _dot(rows[i], axes[level[i]])
            signs[i] = 1.0 if along > 0 else -1.0
            totals[level[i]] += gains[i] * signs[i]
        running, previous, cut = totals[d - 1], -np.inf, -np.inf
        for i in np.argsort(angle):
            if level[i] < d - 1:
                break
            if angle[i] - previous > _FLAT and abs(running) > abs(totals[d - 1]):
                totals[d - 1], cut = running, previous
            running -= 2 * gains[i] * signs[i]
            previous = angle[i]
        score = 0.0
        for total in totals:
            score += abs(total)
        if score > best:
            best = score
            for i in range(n):
                side = totals[level[i]] * (-1 if angle[i] <= cut else 1)
                best_signs[i] = signs[i] if side >= 0 else -signs[i]
    return best_signs
