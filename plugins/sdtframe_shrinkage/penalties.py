"""Ridge, lasso and pretest on studentised estimates: the rule, its SURE, and the λ that tunes it.

Arrays have a leading axis of samples: z is (B, n), a panel (B, n, k) and λ (B, 1).
Source: Abadie and Kasy (2019), "Choosing among regularized estimators in empirical economics".
"""

from __future__ import annotations

from abc import ABC, abstractmethod

import numpy as np

from .checks import Array

PRETEST_LIMIT = 5.0


class Penalty(ABC):
    @abstractmethod
    def apply(self, z: Array, lam: Array) -> Array:
        """The componentwise estimate m(z, λ)."""

    @abstractmethod
    def slopes(self, z: Array, lam: Array) -> Array:
        """An estimate of ∂m/∂z for each unit, jumps included."""

    @abstractmethod
    def by_sure(self, z: Array) -> Array:
        """The λ that minimises mean (m − z)² + 2·mean slope − 1 in each sample."""

    @abstractmethod
    def by_cross_validation(self, panel: Array) -> Array:
        """The λ with which m(mean of a unit's other entries) best predicts the entry left out."""


def ridge_lambda(factor: Array) -> Array:
    """The λ for which 1/(1 + λ) is `factor`, clipped to [0, 1]."""
    with np.errstate(divide="ignore"):
        return 1 / np.where(factor > 0, np.minimum(factor, 1), 0.0) - 1


class Ridge(Penalty):
    def apply(self, z: Array, lam: Array) -> Array:
        return z / (1 + lam)

    def slopes(self, z: Array, lam: Array) -> Array:
        return np.broadcast_to(1 / (1 + lam), z.shape)

    def by_sure(self, z: Array) -> Array:
        return ridge_lambda(1 - 1 / np.maximum(np.vecdot(z, z) / z.shape[1], 1))

    def by_cross_validation(self, panel: Array) -> Array:
        k = panel.shape[2]
        totals, flat = panel @ np.ones(k), panel.reshape(len(panel), -1)
        between, raw = np.vecdot(totals, totals), np.vecdot(flat, flat)
        with np.errstate(invalid="ignore"):
            return ridge_lambda((k - 1) * (between - raw) / ((k - 2) * between + raw))


class Lasso(Penalty):
    def apply(self, z: Array, lam: Array) -> Array:
        return z - np.clip(z, -lam, lam)

    def slopes(self, z: Array, lam: Array) -> Array:
        return ((np.abs(z) > lam) | (lam == 0)).astype(float)

    def by_sure(self, z: Array) -> Array:
        # SURE rises between the |z| and drops at each, so its minimum is at one of them or at 0.
        samples, n = z.shape
        sizes = np.zeros((samples, n + 1))
        np.abs(z, out=sizes[:, 1:])
        sizes.sort(axis=1)
        squares = sizes * sizes
        sure = np.cumsum(squares, axis=1) + (squares + 2) * np.arange(n, -1, -1)
        sure[sizes == 0] = 2 * n  # λ = 0 is the identity, even where an estimate is exactly 0
        return sizes[np.arange(samples), sure.argmin(axis=1)]

    def by_cross_validation(self, panel: Array) -> Array:
        from .threshold_kernels import cross_validated_thresholds

        return cross_validated_thresholds(np.ascontiguousarray(panel), True)


def _bandwidth(z: Array) -> Array:
    """Silverman's rule. Where the estimates barely vary, the noise's own spread of 1 stands in."""
    n = z.shape[1]
    ordered = np.sort(z, axis=1)
    below, fraction = np.divmod((n - 1) * np.array([1, 3]), 4)
    quartiles = (
        ordered[:, below] * (1 - fraction / 4) + ordered[:, np.minimum(below + 1, n - 1)] * fraction / 4
    )
    spread = np.minimum(z.std(axis=1, ddof=min(1, n - 1)), (quartiles[:, 1] - quartiles[:, 0]) / 1.34)
    return 0.9 * np.where(spread > 0.05, spread, 1.0) * n**-0.2


class Pretest(Penalty):
    def apply(self, z: Array, lam: Array) -> Array:
        return z * (np.abs(z) > lam) + 0.0  # adding 0 clears the sign of a zero

    def slopes(self, z: Array, lam: Array) -> Array:
        width = _bandwidth(z)[:, None]
        kernels = np.exp(-0.5 * ((z - lam) / width) ** 2) + np.exp(-0.5 * ((z + lam) / width) ** 2)
        jumps = np.where(np.isinf(lam), 0.0, lam) * kernels / (width * np.sqrt(2 * np.pi))
        return Lasso().slopes(z, lam) + jumps

    def by_sure(self, z: Array) -> Array:
        from .threshold_kernels import pretest_sure_thresholds

        sizes = np.abs(z, order="C")
        sizes.sort(axis=1)
        return pretest_sure_thresholds(sizes, _bandwidth(z), PRETEST_LIMIT)

    def by_cross_validation(self, panel: Array) -> Array:
        from .threshold_kernels import cross_validated_thresholds

        return cross_validated_thresholds(np.ascontiguousarray(panel), False)


PENALTIES: dict[str, Penalty] = {"ridge": Ridge(), "lasso": Lasso(), "pretest": Pretest()}
