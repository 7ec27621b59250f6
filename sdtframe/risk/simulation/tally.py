"""Running moments of simulated losses, so that memory does not grow with the number of draws."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from sdtframe.numerics.arrays import Array
from sdtframe.risk.engine import REPLICATES, Estimate


@dataclass
class Tally:
    """Arrays run state × measure."""

    draws: Array  # by state
    mean: Array
    squares: Array  # of deviations from the mean
    extremes: Array  # by state: the lowest and the highest regret
    tails: Array  # by state: the sums of what rare samples, and the farthest of them, add
    groups: Array | None  # × replicate: sums over the draws whose number leaves that remainder

    @classmethod
    def empty(cls, states: int, replicates: bool) -> Tally:
        pairs = [np.zeros((states, 2)) for _ in range(3)]
        extremes = np.tile([np.inf, -np.inf], (states, 1))
        groups = np.zeros((states, 2, REPLICATES)) if replicates else None
        return cls(np.zeros(states), pairs[0], pairs[1], extremes, pairs[2], groups)

    @classmethod
    def of(
        cls, regret: Array, oracle_risk: Array, first: int, replicates: bool, tails: Array | None
    ) -> Tally:
        """`regret` is draw × state, and `oracle_risk` either that or one number a state. `first` numbers the first draw."""
        draws, states = regret.shape
        tally = cls.empty(states, replicates)
        tally.draws += draws
        tally.extremes = np.column_stack([regret.min(0), regret.max(0)])
        tally.tails = tally.tails if tails is None else tails
        for measure, values in enumerate(
            [regret, regret + oracle_risk] if oracle_risk.ndim == 2 else [regret]
        ):
            tally.mean[:, measure] = mean = values.mean(0)
            deviations = values - mean
            tally.squares[:, measure] = np.einsum("ds,ds->s", deviations, deviations)
            if tally.groups is not None:
                member = np.arange(REPLICATES)[:, None] == (first + np.arange(draws)) % REPLICATES
                tally.groups[:, measure] = (member @ values).T
        if oracle_risk.ndim < 2:
            tally.mean[:, 1], tally.squares[:, 1] = tally.mean[:, 0] + oracle_risk, tally.squares[:, 0]
            if tally.groups is not None:
                sizes = np.bincount((first + np.arange(draws)) % REPLICATES, minlength=REPLICATES)
                tally.groups[:, 1] = tally.groups[:, 0] + oracle_risk[:, None] * sizes
        return tally

    def add(self, rows: Array, other: Tally) -> None:
        """Chan, Golub and LeVeque's update."""
        before, draws = self.draws[rows, None], (self.draws[rows] + other.draws)[:, None]
        gap = other.mean - self.mean[rows]
        self.squares[rows] += other.squares + np.where(
            before > 0, gap**2 * before * other.draws[:, None] / draws, 0
        )
        moved = self.mean[rows] + gap * (other.draws[:, None] / draws)
        self.mean[rows] = np.where(np.isinf(self.mean[rows]), self.mean[rows], moved)
        self.draws[rows] = draws[:, 0]
        self.extremes[rows, 0] = np.minimum(self.extremes[rows, 0], other.extremes[:, 0])
        self.extremes[rows, 1] = np.maximum(self.extremes[rows, 1], other.extremes[:, 1])
        self.tails[rows] += other.tails
        if self.groups is not None:
            self.groups[rows] += other.groups

    def estimate(self) -> Estimate:
        draws = self.draws[:, None]
        # A loss that is the same in every draw has no error, whatever rounding leaves in the sums.
        varies = (self.extremes[:, 1:] > self.extremes[:, :1]) | (self.squares[:, 1:] != self.squares[:, :1])
        se = np.where(np.isfinite(self.mean) & varies, np.sqrt(self.squares / (draws * (draws - 1))), 0)
        largest = np.abs(self.extremes - self.mean[:, :1]).max(1)
        # Twice the share that the largest of so many squared normal errors has, but at least a tenth.
        allowed = np.clip((2 * np.log(self.draws)) ** 2 / self.draws, 0.1, 0.7)
        dominance = np.where(se[:, 0] > 0, largest**2 / self.squares[:, 0] / allowed, 0)
        shares = np.nan_to_num(np.abs(self.tails / (draws * self.mean[:, :1])))
        noise = None
        if self.groups is not None:
            sizes = np.bincount(np.arange(int(self.draws.max(initial=0))) % REPLICATES, minlength=REPLICATES)
            noise = np.where(
                se[..., None] > 0, (self.groups - self.mean[..., None] * sizes) / sizes.mean(), 0
            )
        return Estimate(self.mean, se, noise, dominance, shares[:, 0], shares[:, 1])
