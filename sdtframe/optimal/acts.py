"""The Bayes act of each form of loss: the best answer to a prior, and the game that it leads to."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sdtframe.numerics.arrays import Array
from sdtframe.optimal.costs import Costs
from sdtframe.optimal.game import ChoiceGame, Game, MeanGame, background_weight, bayes_choices, close_calls
from sdtframe.optimal.matrix import CostBlock, Posterior, RiskMatrix
from sdtframe.optimal.samples import Decisions
from sdtframe.optimal.table import RuleTable

_MANY_DECISIONS = 1000  # fewer are all in play
_DOUBT = 3.0  # times the cost of the best action
_MOST_REPLAYS = 8
_BORDER_BINS = 3  # on each side of a border


@dataclass
class Response:
    """The Bayes rule of a prior, as option × decision. No rule has a Bayes value below `value`."""

    answers: Array
    posterior: Posterior
    value: float


@dataclass
class Position:
    """The states of a game, and what else it is played against.

    With `average`, a prior that is given, the game has one more state at its end, whose regret is the Bayes regret.
    """

    matrix: RiskMatrix
    in_prior: Array
    margin: float  # added to each constraint
    background: Background
    average: tuple[RiskMatrix, Array] | None = None

    def game(self, kind: type[Game], menu: Array | None = None, negligible: float = 0.0) -> Game:
        blocks, offset = self.matrix.blocks(menu, negligible)
        if self.average is not None:
            posterior = self.average[0].pooled(self.average[1], menu)
            blocks, offset = _with_state(blocks, posterior, len(offset)), np.append(offset, posterior.offset)
        faint = self.background.posterior if menu is None else self.background.pooled(menu)
        return kind(blocks, offset + self.margin * ~self.in_prior, self.in_prior, faint, self.background.size)

    def prior(self, weights: Array) -> tuple[Array, Array]:
        """The states and weights, with those of `average` written out."""
        if self.average is None:
            return self.matrix.points, weights
        nodes, own = self.average
        return np.vstack([self.matrix.points, nodes.points]), np.append(weights[:-1], own)


def _with_state(blocks: Sequence[CostBlock], posterior: Posterior, row: int) -> list[CostBlock]:
    rest = np.setdiff1d(np.arange(len(posterior.mass)), np.concatenate([block.decisions for block in blocks]))
    empty = CostBlock(rest, np.zeros(0, int), np.zeros((0, len(rest))), np.zeros((len(posterior.mean), 0, 1)))
    return [
        CostBlock(
            block.decisions,
            np.append(block.rows, row),
            np.vstack([block.mass, posterior.mass[block.decisions]]),
            np.concatenate(
                [
                    np.broadcast_to(block.value, (len(block.value), *block.mass.shape)),
                    posterior.mean[:, None, block.decisions],
                ],
                1,
            ),
        )
        for block in [*blocks, empty]
    ]


class Background:
    """An even prior over states from all over. It answers the samples that the least favourable one leaves open."""

    def __init__(self, act: BayesAct, matrix: RiskMatrix, size: float = 1.0) -> None:
        self.matrix, self.size = matrix, size
        self.weights = np.full(len(matrix.points), 1 / len(matrix.points))
        self.answers, self.posterior = act.first_rule(self)

    def pooled(self, menu: Array | None = None) -> Posterior:
        return self.matrix.pooled(self.weights, menu, everywhere=True)


@dataclass
class Played:
    """Of a game: nature's weights, the rule and its regret in each state, and the best prior with its Bayes value."""

    weights: Array
    answers: Array
    regret: Array
    prior: Array
    value: float
    work: float
    numbers: int  # that the game held
    carried: Any = None  # by decision, what the act wants to know in its next game


class BayesAct:
    has_ties = False  # a sample can have several best answers that are far apart

    def __init__(self, costs: Costs) -> None:
        self.costs = costs

    def first_rule(self, background: Background) -> tuple[Array, Posterior]:
        raise NotImplementedError

    def respond(
        self, matrix: RiskMatrix, weights: Array, background: Array | None, accuracy: float
    ) -> Response:
        """`background` answers the samples that cannot occur, and `accuracy` is what the value may fall short by."""
        raise NotImplementedError

    def extra_cost(
        self, matrix: RiskMatrix, weights: Array, response: Response, others: Sequence[Array]
    ) -> Array:
        """rule × decision: what each of some other rules adds to the Bayes value."""
        raise NotImplementedError

    def play(
        self, position: Position, weights: Array, accuracy: float, wanted: float, last: Played | None
    ) -> Played:
        """Until the bounds are `wanted` apart. `last` is the outcome of a like game on the same decisions."""
        raise NotImplementedError

    def forms(self, table: RuleTable, curve: bool) -> list[RuleTable]:
        """Of a rule with an answer for each bin of one continuous number: the tidiest first, the most faithful last."""
        return [dataclasses.replace(table, smooth=curve)]

    def largest_cost(self, background: Background) -> float:
        """About what a bad answer costs, under the background prior."""
        return float(background.posterior.mass @ np.abs(background.posterior.mean).max(0))

    def magnitude(self, background: Background) -> float:
        """Of the numbers that are summed for a Bayes value, and so of its rounding."""
        return self.largest_cost(background) + abs(background.posterior.offset)

    def _played(
        self, game: Game, position: Position, weights: Array, accuracy: float, wanted: float
    ) -> Played:
        weights, answers, regret = game.solve(weights, accuracy, wanted)
        # The barrier leaves a little weight on every state, and the prior is often better without.
        priors, in_prior = [], position.in_prior
        for least in (0, 0.01, 0.99):
            kept = np.where(weights >= least * np.where(in_prior, weights[in_prior].max(), 0), weights, 0)
            priors.append(kept / np.where(in_prior, kept[in_prior].sum(), 1))
        values = [game.bayes_value(prior) - position.margin * prior[~in_prior].sum() for prior in priors]
        numbers = sum(max(mass.size, value.size) for _, _, mass, value in game.blocks)
        return Played(weights, answers, regret, priors[np.argmax(values)], max(values), game.work, numbers)


class PosteriorMean(BayesAct):
    """Under a quadratic loss."""

    def magnitude(self, background: Background) -> float:
        posterior, rough = background.posterior, background.size
        # An answer's last digit, times its distance from the value.
        size = float(posterior.mass @ posterior.mean[0] ** 2)
        return abs(posterior.offset) + rough + np.sqrt(size * rough) / 10 + 1e-13 * size

    def first_rule(self, background: Background) -> tuple[Array, Posterior]:
        posterior = background.pooled()
        return posterior.mean, posterior

    def respond(
        self, matrix: RiskMatrix, weights: Array, background: Array | None, accuracy: float
    ) -> Response:
        posterior = matrix.pooled(weights)
        answers = (
            posterior.mean if background is None else np.where(posterior.mass > 0, posterior.mean, background)
        )
        return Response(answers, posterior, posterior.offset + matrix.squares(weights, posterior, accuracy))

    def extra_cost(
        self, matrix: RiskMatrix, weights: Array, response: Response, others: Sequence[Array]
    ) -> Array:
        return response.posterior.mass * (np.concatenate(others) - response.answers) ** 2

    def play(
        self, position: Position, weights: Array, accuracy: float, wanted: float, last: Played | None
    ) -> Played:
        # The states' weights differ by as much again, so the least probability that counts is a square.
        negligible = 1e-3 * min(1, wanted / position.background.size)
        return self._played(
            position.game(MeanGame, negligible=negligible), position, weights, accuracy, wanted
        )


class CheapestAction(BayesAct):
    """Among a few actions, or two labels."""

    has_ties = True

    def first_rule(self, background: Background) -> tuple[Array, Posterior]:
        posterior = background.pooled()
        return bayes_choices(posterior.mean, tie=1e-4), posterior

    def respond(
        self, matrix: RiskMatrix, weights: Array, background: Array | None, accuracy: float
    ) -> Response:
        posterior = matrix.pooled(weights)
        answers = bayes_choices(posterior.mean)
        answers = answers if background is None else np.where(posterior.mass > 0, answers, background)
        return Response(answers, posterior, posterior.offset + float(posterior.mass @ posterior.mean.min(0)))

    def extra_cost(
        self, matrix: RiskMatrix, weights: Array, response: Response, others: Sequence[Array]
    ) -> Array:
        excess = response.posterior.mass * (response.posterior.mean - response.posterior.mean.min(0))
        return np.array([(other * excess).sum(0) for other in others])

    def play(
        self, position: Position, weights: Array, accuracy: float, wanted: float, last: Played | None
    ) -> Played:
        matrix, background = position.matrix, position.background
        plane = len(matrix.decisions.edges) == 2
        many = matrix.decisions.count > _MANY_DECISIONS and position.in_prior.all()
        if not (plane or many) or not matrix.shared or position.average is not None:
            return self._played(position.game(ChoiceGame), position, weights, accuracy, wanted)
        # Only the decisions near a border between actions are in play. The others are settled.
        faint = background_weight(accuracy, background.size) * background.posterior.mass
        posterior, in_play, work = matrix.pooled(weights), np.zeros(len(faint), bool), 0.0
        before = None if last is None else last.answers
        for _ in range(1 if plane else _MOST_REPLAYS):
            mean = (posterior.mass * posterior.mean + faint * background.posterior.mean) / (
                posterior.mass + faint
            )
            settled = bayes_choices(mean)
            in_play |= close_calls(mean, accuracy)
            in_play |= _near_borders(matrix.decisions, settled) if plane else _in_doubt(mean)
            if before is not None:
                in_play |= (settled != before).any(0)
            if plane and last is not None:
                in_play |= last.carried
            in_play[0] = True  # so that there is a game even if one action is always best
            blocks, offset = matrix.blocks_among(in_play, settled)
            offset += position.margin * ~position.in_prior
            game = ChoiceGame(blocks, offset, position.in_prior, background.posterior, background.size)
            outcome = self._played(game, position, weights, accuracy, wanted)
            outcome.answers, outcome.carried = np.where(in_play, outcome.answers, settled), in_play
            response, claimed = self.respond(matrix, outcome.prior, None, 0), outcome.value
            outcome.value, outcome.work = response.value, (work := work + game.work)
            if claimed - response.value <= wanted / 2:
                break
            posterior, before = response.posterior, settled
        return outcome

    def forms(self, table: RuleTable, curve: bool) -> list[RuleTable]:
        return [table.in_few_steps(cutting) for cutting in (True, False)]


def _in_doubt(mean: Array) -> Array:
    """The decisions on which a second action costs less than a few times the best one."""
    return (mean <= _DOUBT * mean.min(0)).sum(0, dtype=np.int16) > 1


def _near_borders(decisions: Decisions, choices: Array) -> Array:
    """The decisions within a few bins of one that takes another action."""
    label = choices.argmax(0).astype(np.int16).reshape(*decisions.index.shape, -1)
    near = np.zeros(label.shape, bool)
    for axis in range(len(decisions.edges)):
        own, flags = label.swapaxes(0, axis), near.swapaxes(0, axis)
        for distance in range(1, _BORDER_BINS + 1):
            differs = own[distance:] != own[:-distance]
            flags[distance:] |= differs
            flags[:-distance] |= differs
    return near.ravel()


def neighbours(decisions: Decisions, response: Response, axis: int) -> list[Array]:
    """The rule shifted by one bin each way along a continuous number. A bin with no mass lends no answer."""
    shape = (*decisions.index.shape, decisions.elements)
    answers, mass = response.answers.reshape(-1, *shape), response.posterior.mass.reshape(shape)
    shifted = []
    for side in (-1, 1):
        beside = np.clip(np.arange(shape[axis]) + side, 0, shape[axis] - 1)
        own = np.where(mass.take(beside, axis) > 0, answers.take(beside, axis + 1), answers)
        shifted.append(own.reshape(response.answers.shape))
    return shifted
