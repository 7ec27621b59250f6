"""The game against nature on finitely many states, solved by Newton's method.

The Bayes regret r(π) of a prior is concave, its gradient is the regret of the Bayes rule in each
state, and its maximum is the minimax regret (Wald, 1950). Three terms, all of which vanish with the
accuracy asked for, make the maximum smooth and the rule unique: a logarithmic barrier on π; the
entropy of a choice between actions, which is how a rule comes to randomise; and a little weight on
a background prior, which answers the samples that π leaves open.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sdtframe.numerics.arrays import Array
from sdtframe.optimal.samples import Block

_TEMPERATURE = 6.0  # of the entropy, in accuracies: few samples are near a tie, so it can be high
_SHRINK = 0.25
_MOST_STEPS = 30  # at one accuracy
_REACH = 30.0  # temperatures: an action that is worse by more has no chance
_FAR = 600.0  # temperatures: no step is likely to cross more
_CERTAIN = 1e-9  # a probability this close to 0 or 1 is rounded


@dataclass
class Background:
    mass: Array  # by decision
    mean: Array  # action × decision
    size: float  # a large regret, against which its weight is set


def bayes_choices(mean: Array, quadratic: bool, temperature: float = 0.0, tie: float = 1e-12) -> Array:
    """action × decision: the posterior mean, or the probability of each action. Ties are split evenly."""
    if quadratic:
        return mean
    excess = mean - mean.min(0)
    odds = np.exp(-np.minimum(excess / temperature, 50)) if temperature else excess <= tie * mean.max(0)
    odds = np.where(odds > _CERTAIN, odds, 0)
    return odds / odds.sum(0)


def _spread(choices: Array, stakes: Array, mean: Array, scale: Array, mass: Array) -> Array:
    """A root of `scale` × the covariance of mass × (stakes − mean) across actions drawn by `choices`.

    Each action is set against the average of those before it, so two actions take one column a decision.
    """
    columns, before, average = [], choices[0], np.zeros(())
    for action in range(1, len(choices)):
        gap = (stakes[action] - stakes[0]) - (mean[action] - mean[0])
        gap = gap - average if action > 1 else gap
        share = choices[action] / (before + choices[action])
        average = average + share * gap if action + 1 < len(choices) else average
        gap *= np.sqrt(before * share * scale)
        gap *= mass
        columns.append(gap)
        before = before + choices[action]
    return columns[0] if len(columns) == 1 else np.hstack(columns)


@dataclass
class _Trial:
    weights: Array
    mass: Array
    mean: Array
    choices: Array
    entropy: Array
    merit: float


class Game:
    """`constant` is added to the regret in each state."""

    def __init__(
        self, blocks: Sequence[Block], constant: Array, background: Background, quadratic: bool
    ) -> None:
        self.quadratic, self.constant, self.background = quadratic, constant, background
        self.decisions = np.concatenate([block.decisions for block in blocks])
        # Squares are taken about a typical answer, so that large ones lose no digits.
        self.centre = np.zeros((1, len(self.decisions)))
        edges = np.cumsum([0, *(len(block.decisions) for block in blocks)])
        self.blocks, self.linear_part = [], constant.copy()
        for block, start, stop in zip(blocks, edges, edges[1:], strict=False):
            value = block.value
            if quadratic:
                typical = background.mean[:, block.decisions]
                if value.shape[2] == 1:
                    typical = np.median(typical, axis=1, keepdims=True)
                self.centre[:, start:stop], value = typical, value - typical[:, None]
                self.linear_part[block.rows] += np.einsum("sd,sd->s", block.mass, value[0] ** 2)
            self.blocks.append((slice(start, stop), block.rows, block.mass, value))
        self.faint_mass = background.mass[self.decisions] + 1e-280
        self.faint_sum = self.faint_mass * (background.mean[:, self.decisions] - self.centre)
        self.caution = 1.0  # rises when steps have to be shortened
        self.work = 0.0  # multiplications so far, for a limit that does not depend on the clock

    def _pool(self, weights: Array) -> tuple[Array, Array]:
        sums = np.empty((1 + len(self.faint_sum), len(self.decisions)))
        for own, rows, mass, value in self.blocks:
            prior = weights[rows]
            if value.shape[2] == 1:
                sums[:, own] = np.vstack([prior, prior * value[..., 0]]) @ mass
            else:
                sums[:, own] = np.vstack([prior @ mass, prior @ (mass * value)])
            self.work += 10 * mass.size
        return sums[0], sums[1:]

    def bayes_value(self, weights: Array) -> float:
        mass, total = self._pool(weights)
        if self.quadratic:
            return float(weights @ self.linear_part - (total[0] / (mass + 1e-300)) @ total[0])
        return float(weights @ self.constant + total.min(0).sum())

    def _try(self, weights: Array, accuracy: float) -> _Trial:
        mass, total = self._pool(weights)
        self.work += 300 * total.size
        faint = min(0.1, 3 * accuracy / self.background.size)
        mass, total = mass + faint * self.faint_mass, total + faint * self.faint_sum
        mean, merit = total / mass, weights @ self.linear_part + accuracy * np.log(weights).mean()
        if self.quadratic:
            return _Trial(weights, mass, mean, mean, np.zeros(0), merit - mean[0] @ total[0])
        temperature, lowest = _TEMPERATURE * accuracy, mean.min(0)
        contending = mean <= lowest + _REACH * temperature
        open_ = np.flatnonzero(contending.sum(0, dtype=np.int16) > 1)
        excess = np.minimum((mean[:, open_] - lowest[open_]) / temperature, 50)
        odds = np.exp(-excess)
        scale = odds.sum(0)
        choices, entropy = contending.astype(float), np.zeros(len(mass))
        choices[:, open_], entropy[open_] = odds / scale, (odds * excess).sum(0) / scale + np.log(scale)
        merit += mass @ lowest - temperature * (mass[open_] @ np.log(scale))
        return _Trial(weights, mass, mean, choices, entropy, merit)

    def _slopes(self, trial: _Trial, accuracy: float) -> tuple[Array, Array]:
        """The regret of the trial's rule in each state, and the gradient of the smoothed Bayes regret."""
        regret, bonus = self.linear_part.copy(), np.zeros(len(self.constant))
        for own, rows, mass, value in self.blocks:
            choices = trial.choices[:, own]
            factors = np.vstack(
                [-2 * choices, choices**2] if self.quadratic else [choices, trial.entropy[own]]
            )
            if value.shape[2] == 1:
                *sums, last = factors @ mass.T
                regret[rows] += (sums * value[..., 0]).sum(0)
            else:
                last = mass @ factors[-1]
                regret[rows] += np.einsum("sd,asd,ad->s", mass, value, factors[:-1])
            bonus[rows] += last
        if self.quadratic:
            return regret + bonus, regret + bonus
        return regret, regret - _TEMPERATURE * accuracy * bonus

    def _curvature(self, trial: _Trial, accuracy: float) -> Array:
        """Minus the Hessian."""
        result = np.zeros((len(self.constant),) * 2)
        for own, rows, mass, value in self.blocks:
            mean, choices, pooled = trial.mean[:, own], trial.choices[:, own], trial.mass[own]
            if self.quadratic:
                root = value[0] - mean
                root *= mass
                root *= np.sqrt(2 / pooled)
            else:
                excess = (mean - mean.min(0)) / (_TEMPERATURE * accuracy)
                open_ = np.flatnonzero((excess < _FAR).sum(0, dtype=np.int16) > 1)
                if not len(open_):
                    continue
                # Entropy has almost no curvature until a choice is about to flip; a heavier tail warns of that.
                excess = excess[:, None, open_]
                choices = choices[:, None, open_] + self.caution * excess / (3 + excess) ** 3
                choices /= choices.sum(0)
                stakes = value if value.shape[2] == 1 else value.take(open_, 2)
                scale = 1 / (_TEMPERATURE * accuracy * pooled[open_])
                root = _spread(choices, stakes, mean[:, None, open_], scale, mass.take(open_, 1))
            result[np.ix_(rows, rows)] += root @ root.T
            self.work += root.size * (30 + len(rows) / 2)
        return result

    def _step(
        self, trial: _Trial, gradient: Array, slack: Array, accuracy: float
    ) -> tuple[_Trial, Array] | None:
        """One primal–dual step, in relative changes of the weights; None if it gains nothing."""
        weights, barrier = trial.weights, accuracy / len(trial.weights)
        system = self._curvature(trial, accuracy) * weights * weights[:, None]
        system[np.diag_indices_from(system)] += slack * weights + 1e-14 * system.diagonal()
        force = weights * (gradient - weights @ gradient - accuracy) + barrier
        free, along = np.linalg.solve(system, np.column_stack([force, weights])).T
        change = free - along * (weights @ free) / (weights @ along)
        self.work += len(weights) ** 3
        for length in 0.4 ** np.arange(20):
            moved = weights * np.maximum(1 + length * change, 0.05)
            candidate = self._try(moved / moved.sum(), accuracy)
            if candidate.merit > trial.merit + 0.01 * length * (force @ change):
                self.caution = float(np.clip(self.caution * (0.3 if length == 1 else 1 / length), 0.01, 30))
                slack = slack + length * (barrier / weights - slack * (1 + change))
                central = barrier / candidate.weights
                return candidate, np.clip(slack, central / 10, central * 100)
        return None

    def solve(self, weights: Array, accuracy: float, wanted: float) -> tuple[Array, Array, Array]:
        """Follows the path from `accuracy` until the bounds are `wanted` apart.

        Gives the prior, the rule as action × decision, and its regret in each state.
        """
        slack = accuracy / len(weights) / weights
        earlier, start = None, accuracy
        while True:
            trial = self._try(weights, accuracy)
            if earlier is not None:  # near its end the path is straight in the accuracy
                ahead = np.maximum(weights + _SHRINK * (weights - earlier), 0.1 * weights)
                if (onward := self._try(ahead / ahead.sum(), accuracy)).merit > trial.merit:
                    trial, slack = onward, accuracy / len(weights) / onward.weights
            earlier = weights if accuracy < start else None
            for steps in range(_MOST_STEPS + 1):
                regret, gradient = self._slopes(trial, accuracy)
                if steps == _MOST_STEPS or gradient.max() - trial.weights @ gradient <= 1.5 * accuracy:
                    break
                if (stepped := self._step(trial, gradient, slack, accuracy)) is None:
                    break
                trial, slack = stepped
            weights = trial.weights
            if accuracy < wanted / 300 or regret.max() - self.bayes_value(weights) <= wanted:
                break
            accuracy *= _SHRINK
        mean = self.background.mean.copy()
        mean[:, self.decisions] = trial.mean + self.centre
        return weights, bayes_choices(mean, self.quadratic, _TEMPERATURE * accuracy), regret
