"""The game against nature on finitely many states, solved by Newton's method.

The Bayes regret r(π) of a prior is concave, its gradient is the regret of the Bayes rule in each
state, and its maximum is the minimax regret (Wald, 1950). A constraint in a state is one more weight,
its Lagrange multiplier, which is positive but need not sum to anything. Three terms, all of which vanish
with the accuracy asked for, make the maximum smooth and the rule unique: a logarithmic barrier on π; the
entropy of a choice between actions, which is how a rule comes to randomise; and a little weight on
a background prior, which answers the samples that π leaves open.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sdtframe.numerics.arrays import Array
from sdtframe.optimal.matrix import CostBlock, Posterior

_TEMPERATURE = 6.0  # of the entropy, in accuracies: few samples are near a tie, so it can be high
_SHRINK = 0.25
_MOST_STEPS = 30  # at one accuracy
_REACH = 30.0  # temperatures: an action that is worse by more has no chance
_FAR = 600.0  # temperatures: no step is likely to cross more
_CURVED_DECISIONS, _LONGEST_STRIDE = 8000, 7
_CERTAIN = 1e-9  # a probability this close to 0 or 1 is rounded
LARGEST_MULTIPLIER = 1e7  # multipliers grow without end where no rule meets the constraints
_SMALLEST_PRICE = 0.05  # of breaking a constraint whose multipliers are still near 0


def bayes_choices(mean: Array, temperature: float = 0.0, tie: float = 1e-12) -> Array:
    """The probability of each action, from its posterior cost (action × decision). Ties are split evenly."""
    excess = mean - mean.min(0)
    odds = (
        np.exp(-np.minimum(excess / temperature, 50)) if temperature else excess <= tie * np.abs(mean).max(0)
    )
    odds = np.where(odds > _CERTAIN, odds, 0)
    return odds / odds.sum(0)


def close_calls(mean: Array, accuracy: float) -> Array:
    """The decisions on which the rule randomises at this accuracy."""
    return (mean <= mean.min(0) + 3 * _TEMPERATURE * accuracy).sum(0, dtype=np.int16) > 1


def background_weight(accuracy: float, size: float) -> float:
    return min(0.1, 3 * accuracy / size)


def price(multipliers: Array) -> float:
    """For breaking a constraint by 1: twice what that gains, so that it never pays."""
    return 2 * float(multipliers.sum()) + _SMALLEST_PRICE


def penalised(regret: Array, weights: Array, in_prior: Array) -> float:
    """The highest regret, plus the price of the worst breach of a constraint."""
    return float(regret[in_prior].max() + price(weights[~in_prior]) * regret[~in_prior].max(initial=0))


def _spread(choices: Array, costs: Array, mean: Array, scale: Array, mass: Array) -> Array:
    """A root of `scale` × the covariance of mass × (costs − mean) across actions drawn by `choices`.

    Each action is set against the average of those before it, so two actions take one column a decision.
    """
    columns, before, average = [], choices[0], np.zeros(())
    for action in range(1, len(choices)):
        gap = (costs[action] - costs[0]) - (mean[action] - mean[0])
        gap = gap - average if action > 1 else gap
        share = choices[action] / (before + choices[action])
        average = average + share * gap if action + 1 < len(choices) else average
        gap *= np.sqrt(before * share * scale)
        gap *= mass
        columns.append(gap)
        before = before + choices[action]
    return columns[0] if len(columns) == 1 else np.hstack(columns)


@dataclass
class _Iterate:
    weights: Array
    mass: Array
    mean: Array
    choices: Array
    entropy: Array
    merit: float


class Game:
    """`offset` is added to the regret in each state. The states that are not `in_prior` are constraints, ≤ 0.

    The weight of `background` is set against `size`, a large regret.
    """

    def __init__(
        self, blocks: Sequence[CostBlock], offset: Array, in_prior: Array, background: Posterior, size: float
    ) -> None:
        self.offset, self.in_prior, self.background, self.size = offset.copy(), in_prior, background, size
        self.decisions = np.concatenate([block.decisions for block in blocks])
        self.centre = np.zeros((1, len(self.decisions)))  # taken off the values
        edges = np.cumsum([0, *(len(block.decisions) for block in blocks)])
        self.blocks = [
            (slice(start, stop), block.rows, block.mass, self._centred(block, slice(start, stop)))
            for block, start, stop in zip(blocks, edges, edges[1:], strict=False)
        ]
        self.faint_mass = background.mass[self.decisions] + 1e-280
        self.faint_sum = self.faint_mass * (background.mean[:, self.decisions] - self.centre)
        self.caution = 1.0  # rises when steps have to be shortened
        self.work = 0.0  # multiplications so far, for a limit that does not depend on the clock

    def _centred(self, block: CostBlock, own: slice) -> Array:
        return block.value

    def bayes_value(self, weights: Array) -> float:
        raise NotImplementedError

    def regrets(self, choices: Array) -> Array:
        """In each state, of a rule that takes each option with these probabilities (option × decision)."""
        return self.offset + self._expect(choices[:, self.decisions], np.zeros(len(self.decisions)))[0]

    def _respond(self, weights: Array, mass: Array, total: Array, accuracy: float) -> _Iterate:
        """The smoothed Bayes rule, with its value less the offsets as the merit."""
        raise NotImplementedError

    def _slopes(self, trial: _Iterate, accuracy: float) -> tuple[Array, Array]:
        """The regret of the trial's rule in each state, and the gradient of the smoothed Bayes regret."""
        raise NotImplementedError

    def _root(self, trial: _Iterate, own: slice, mass: Array, value: Array, accuracy: float) -> Array:
        """Times its transpose, what a block adds to minus the Hessian."""
        raise NotImplementedError

    def _rule(self, mean: Array, accuracy: float) -> Array:
        raise NotImplementedError

    def _pool(self, weights: Array) -> tuple[Array, Array]:
        sums = np.empty((1 + len(self.faint_sum), len(self.decisions)))
        for own, rows, mass, value in self.blocks:
            prior = weights[rows]
            if value.shape[2] == 1:
                sums[:, own] = np.vstack([prior, prior * value[..., 0]]) @ mass
            else:
                sums[0, own], sums[1:, own] = (
                    prior @ mass,
                    np.einsum("osd,sd->od", value, prior[:, None] * mass),
                )
            self.work += 10 * mass.size + 5 * value.size
        return sums[0], sums[1:]

    def _try(self, weights: Array, accuracy: float) -> _Iterate:
        weights = weights / np.where(self.in_prior, weights[self.in_prior].sum(), 1)
        mass, total = self._pool(weights)
        self.work += 300 * total.size
        faint = background_weight(accuracy, self.size)
        trial = self._respond(
            weights, mass + faint * self.faint_mass, total + faint * self.faint_sum, accuracy
        )
        trial.merit += weights @ self.offset + accuracy * np.log(weights).mean()
        return trial

    def _expect(self, linear: Array, plain: Array) -> tuple[Array, Array]:
        """By state: Σ mass × value × `linear` over options and decisions, and Σ mass × `plain`."""
        first, second = np.zeros((2, len(self.offset)))
        factors = np.vstack([linear, plain])
        for own, rows, mass, value in self.blocks:
            if value.shape[2] == 1:
                sums = factors[:, own] @ mass.T
                first[rows] += (sums[:-1] * value[..., 0]).sum(0)
                second[rows] += sums[-1]
            else:
                first[rows] += np.vecdot(np.einsum("osd,od->sd", value, linear[:, own]), mass)
                second[rows] += mass @ plain[own]
        return first, second

    def _step(
        self, trial: _Iterate, gradient: Array, slack: Array, accuracy: float
    ) -> tuple[_Iterate, Array] | None:
        """One primal–dual step, in relative changes of the weights; None if it gains nothing."""
        weights, barrier = trial.weights, accuracy / len(trial.weights)
        system = np.zeros((len(weights),) * 2)
        for own, rows, mass, value in self.blocks:
            root = self._root(trial, own, mass, value, accuracy)
            system[... if len(rows) == len(weights) else np.ix_(rows, rows)] += root @ root.T
            self.work += root.size * (30 + len(rows) / 2)
        system *= weights * weights[:, None]
        system[np.diag_indices_from(system)] += slack * weights + 1e-14 * system.diagonal()
        prior = weights * self.in_prior
        force = weights * gradient - prior * (prior @ gradient + accuracy) + barrier
        free, along = np.linalg.solve(system, np.column_stack([force, prior])).T
        change = free - along * (prior @ free) / (prior @ along)
        self.work += len(weights) ** 3
        for length in 0.4 ** np.arange(20):
            candidate = self._try(
                weights * np.clip(1 + length * change, 0.05, np.where(self.in_prior, np.inf, 20)), accuracy
            )
            if candidate.merit > trial.merit + 0.01 * length * (force @ change):
                self.caution = float(np.clip(self.caution * (0.3 if length == 1 else 1 / length), 0.01, 30))
                slack = slack + length * (barrier / weights - slack * (1 + change))
                central = barrier / candidate.weights
                return candidate, np.clip(slack, central / 10, central * 100)
        return None

    def solve(
        self, weights: Array, accuracy: float, wanted: float, ceiling: float = LARGEST_MULTIPLIER
    ) -> tuple[Array, Array, Array]:
        """Follows the path from `accuracy` until the bounds are `wanted` apart, or the multipliers pass `ceiling`.

        Gives the prior, the rule as option × decision, and its regret in each state.
        """
        slack = accuracy / len(weights) / weights
        earlier, start, best = None, accuracy, None
        while True:
            trial = self._try(weights, accuracy)
            if earlier is not None:  # near its end the path is straight in the accuracy
                ahead = np.maximum(weights + _SHRINK * (weights - earlier), 0.1 * weights)
                if (onward := self._try(ahead, accuracy)).merit > trial.merit:
                    trial, slack = onward, accuracy / len(weights) / onward.weights
            earlier = weights if accuracy < start else None
            for steps in range(_MOST_STEPS + 1):
                regret, gradient = self._slopes(trial, accuracy)
                weights = trial.weights
                central = penalised(gradient, weights, self.in_prior) - weights @ gradient <= 1.5 * accuracy
                if central or steps == _MOST_STEPS or weights[~self.in_prior].sum() > ceiling:
                    break
                if (stepped := self._step(trial, gradient, slack, accuracy)) is None:
                    break
                trial, slack = stepped
            gap = penalised(regret, weights, self.in_prior) - self.bayes_value(weights)
            # Off the path, a finer accuracy only makes the rule rougher.
            unbounded = weights[~self.in_prior].sum() > ceiling
            if best is None or gap < best[0] or central or unbounded:
                best = gap, trial, regret, accuracy
            else:
                break
            if accuracy < wanted / 300 or gap <= wanted or unbounded:
                break
            accuracy *= _SHRINK
        _, trial, regret, accuracy = best
        mean = self.background.mean.copy()
        mean[:, self.decisions] = trial.mean + self.centre
        return trial.weights, self._rule(mean, accuracy), regret


class MeanGame(Game):
    """Regret is Σ mass × (answer − value)², so the Bayes rule answers the posterior mean of the value."""

    def _centred(self, block: CostBlock, own: slice) -> Array:
        """Squares are taken about a typical answer, so that large ones lose no digits."""
        typical = self.background.mean[:, block.decisions]
        if block.value.shape[2] == 1:
            typical = np.sort(typical[:, :: 1 + typical.shape[1] // 16])
            typical = typical[:, typical.shape[1] // 2, None]
        self.centre[:, own], value = typical, block.value - typical[:, None]
        self.offset[block.rows] += np.einsum("sd,sd->s", block.mass, value[0] ** 2)
        return value

    def bayes_value(self, weights: Array) -> float:
        mass, total = self._pool(weights)
        return float(weights @ self.offset - (total[0] / (mass + 1e-300)) @ total[0])

    def _respond(self, weights: Array, mass: Array, total: Array, accuracy: float) -> _Iterate:
        mean = total / mass
        return _Iterate(weights, mass, mean, mean, np.zeros(0), -mean[0] @ total[0])

    def _slopes(self, trial: _Iterate, accuracy: float) -> tuple[Array, Array]:
        regret = sum(self._expect(-2 * trial.choices, trial.choices[0] ** 2), self.offset)
        return regret, regret

    def _root(self, trial: _Iterate, own: slice, mass: Array, value: Array, accuracy: float) -> Array:
        # Newton's method needs the curvature only roughly, and of very many decisions every few tell it.
        every = 1 + len(self.decisions) // _CURVED_DECISIONS
        every = min(every, _LONGEST_STRIDE, 1 + mass.shape[1] // 128)
        root = value[0, :, ::every] - trial.mean[:, own][:, ::every]
        root *= mass[:, ::every]
        root *= np.sqrt(2 * every / trial.mass[own][::every])
        return root

    def _rule(self, mean: Array, accuracy: float) -> Array:
        return mean


class ChoiceGame(Game):
    """Regret is Σ mass × the probability of an option × its value."""

    def bayes_value(self, weights: Array) -> float:
        return float(weights @ self.offset + self._pool(weights)[1].min(0).sum())

    def _respond(self, weights: Array, mass: Array, total: Array, accuracy: float) -> _Iterate:
        mean = total / mass
        temperature, lowest = _TEMPERATURE * accuracy, mean.min(0)
        contending = mean <= lowest + _REACH * temperature
        open_ = np.flatnonzero(contending.sum(0, dtype=np.int16) > 1)
        excess = np.minimum((mean[:, open_] - lowest[open_]) / temperature, 50)
        odds = np.where(excess < 50, np.exp(-excess), 0)
        scale = odds.sum(0)
        choices, entropy = contending.astype(float), np.zeros(len(mass))
        choices[:, open_], entropy[open_] = odds / scale, (odds * excess).sum(0) / scale + np.log(scale)
        merit = mass @ lowest - temperature * (mass[open_] @ np.log(scale))
        return _Iterate(weights, mass, mean, choices, entropy, merit)

    def _slopes(self, trial: _Iterate, accuracy: float) -> tuple[Array, Array]:
        regret, entropy = self._expect(trial.choices, trial.entropy)
        return self.offset + regret, self.offset + regret - _TEMPERATURE * accuracy * entropy

    def _root(self, trial: _Iterate, own: slice, mass: Array, value: Array, accuracy: float) -> Array:
        mean, temperature = trial.mean[:, own], _TEMPERATURE * accuracy
        excess = (mean - mean.min(0)) / temperature
        open_ = np.flatnonzero((excess < _FAR).sum(0, dtype=np.int16) > 1)
        # Entropy has almost no curvature until a choice is about to flip; a heavier tail warns of that.
        excess = excess[:, None, open_]
        choices = trial.choices[:, own][:, None, open_] + self.caution * excess / (3 + excess) ** 3
        choices /= choices.sum(0)
        costs = value if value.shape[2] == 1 else value.take(open_, 2)
        scale = 1 / (temperature * trial.mass[own][open_])
        return _spread(choices, costs, mean[:, None, open_], scale, mass.take(open_, 1))

    def _rule(self, mean: Array, accuracy: float) -> Array:
        return bayes_choices(mean, _TEMPERATURE * accuracy)
