"""The Bayes act of each form of loss: the best answer to a prior, and the game that it leads to."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sdtframe.errors import SdtError, Span
from sdtframe.model.tasks import Choose, Guess, Task
from sdtframe.numerics.arrays import Array
from sdtframe.optimal.costs import (
    ActionCosts,
    ConvexCosts,
    Costs,
    QuadraticCosts,
    Term,
    is_quadratic,
    unsolvable,
)
from sdtframe.optimal.game import (
    LARGEST_MULTIPLIER,
    ChoiceGame,
    Game,
    MeanGame,
    background_weight,
    bayes_choices,
    close_calls,
    penalised,
    price,
)
from sdtframe.optimal.matrix import CostBlock, Posterior, RiskMatrix
from sdtframe.optimal.samples import Decisions
from sdtframe.optimal.table import RuleTable

_BRACKET = np.linspace(0, 1, 7)[:, None]  # each pass keeps two of its six steps
_MOST_PASSES = 80
_MENU = np.array([-64, -16, -4, -1, 0, 1, 4, 16, 64])[:, None]  # about the last answer, in steps
_BORDER_BINS = 3  # on each side of a border
_MOST_MENUS = 10  # in one game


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
class Outcome:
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
        self, position: Position, weights: Array, accuracy: float, wanted: float, last: Outcome | None
    ) -> Outcome:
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
    ) -> Outcome:
        weights, answers, regret = game.solve(weights, accuracy, wanted)
        # The barrier leaves a little weight on every state, and the prior is often better without.
        priors, in_prior = [], position.in_prior
        for least in (0, 0.01, 0.99):
            kept = np.where(weights >= least * np.where(in_prior, weights[in_prior].max(), 0), weights, 0)
            priors.append(kept / np.where(in_prior, kept[in_prior].sum(), 1))
        values = [game.bayes_value(prior) - position.margin * prior[~in_prior].sum() for prior in priors]
        numbers = sum(max(mass.size, value.size) for _, _, mass, value in game.blocks)
        return Outcome(weights, answers, regret, priors[np.argmax(values)], max(values), game.work, numbers)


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
        return Response(answers, posterior, posterior.offset + matrix.squares(weights, answers[0]))

    def extra_cost(
        self, matrix: RiskMatrix, weights: Array, response: Response, others: Sequence[Array]
    ) -> Array:
        return response.posterior.mass * (np.concatenate(others) - response.answers) ** 2

    def play(
        self, position: Position, weights: Array, accuracy: float, wanted: float, last: Outcome | None
    ) -> Outcome:
        # The states' weights differ by as much again, so the least probability that counts is a square.
        negligible = 1e-3 * min(1, wanted / position.background.size) ** 2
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
        self, position: Position, weights: Array, accuracy: float, wanted: float, last: Outcome | None
    ) -> Outcome:
        matrix, background = position.matrix, position.background
        if len(matrix.decisions.edges) < 2 or not matrix.shared or position.average is not None:
            return self._played(position.game(ChoiceGame), position, weights, accuracy, wanted)
        # In a plane, only the cells near a border between actions are in play. The others are settled.
        posterior, faint = (
            matrix.pooled(weights),
            background_weight(accuracy, background.size) * background.posterior.mass,
        )
        mean = (posterior.mass * posterior.mean + faint * background.posterior.mean) / (
            posterior.mass + faint
        )
        settled = bayes_choices(mean)
        in_play = _near_borders(matrix.decisions, settled) | close_calls(mean, accuracy)
        if last is not None:
            in_play |= last.carried | (settled != last.answers).any(0)
        blocks, offset = matrix.blocks_among(in_play, settled)
        margins = position.margin * ~position.in_prior
        game = ChoiceGame(blocks, offset + margins, position.in_prior, background.posterior, background.size)
        outcome = self._played(game, position, weights, accuracy, wanted)
        outcome.answers, outcome.carried = np.where(in_play, outcome.answers, settled), in_play
        outcome.value = self.respond(matrix, outcome.prior, None, 0).value
        return outcome

    def forms(self, table: RuleTable, curve: bool) -> list[RuleTable]:
        return [table.in_few_steps(cutting) for cutting in (True, False)]


class ConvexMinimum(BayesAct):
    """Under any convex loss. The act is found by narrowing a bracket, and chords bound what lies inside that.

    The game is played as a choice among a menu of answers for each decision. By Jensen's inequality the
    mean of a random choice is no worse in any state. The next menu closes in on that mean, and holds the
    exact Bayes act, so that no better answer stays off it.
    """

    def first_rule(self, background: Background) -> tuple[Array, Posterior]:
        response = self._minimum(background.matrix, background.pooled, 0.0, relative=1e-4)
        return response.answers, response.posterior

    def respond(
        self, matrix: RiskMatrix, weights: Array, background: Array | None, accuracy: float
    ) -> Response:
        response = self._minimum(matrix, lambda menu: matrix.pooled(weights, menu), accuracy)
        if background is not None:
            response.answers = np.where(response.posterior.mass > 0, response.answers, background)
        return response

    def _range(self, matrix: RiskMatrix) -> tuple[float, float]:
        """Where the outcomes lie, which is where the search starts."""
        task = self.costs.task
        assert isinstance(task, Guess)
        low, high = matrix.outcome_range
        reach = 1e-3 * (high - low or abs(low) or 1)
        return max(low - reach, task.kind.answers[0]), min(high + reach, task.kind.answers[1])

    def _minimum(
        self,
        matrix: RiskMatrix,
        pooled: Callable[[Array], Posterior],
        accuracy: float,
        relative: float = 1e-13,
    ) -> Response:
        task = self.costs.task
        assert isinstance(task, Guess)
        (least, most), every = task.kind.answers, np.arange(matrix.decisions.count)
        low, high = (np.full(len(every), end) for end in self._range(matrix))
        sealed = np.array([low <= least, high >= most])  # nothing beyond this end is better
        for _ in range(_MOST_PASSES):
            menu = np.minimum(low + _BRACKET * (high - low), high)
            posterior = pooled(menu)
            # Of equal values, the one nearest the middle.
            order = np.argsort(np.abs(_BRACKET[:, 0] - 0.5), kind="stable")
            best, last = order[posterior.mean[order].argmin(0)], len(menu) - 1
            inner = np.clip(best, 1, last - 1)
            left, middle, right = (posterior.mean[inner + side, every] for side in (-1, 0, 1))
            # A convex function lies above the extension of each chord.
            lowest = np.minimum(posterior.mean[best, every], 2 * middle - np.maximum(left, right))
            beyond = np.array([best == 0, best == last]) & ~sealed
            found, value = posterior.mass @ posterior.mean[best, every], posterior.mass @ lowest
            if not beyond.any() and found - value <= max(accuracy, relative * abs(found)):
                break
            reach, sealed = 4 * (high - low), sealed & [best == 0, best == last] | [best > 0, best < last]
            low = np.where(beyond[0], np.maximum(low - reach, least), menu[np.maximum(best - 1, 0), every])
            high = np.where(
                beyond[1], np.minimum(high + reach, most), menu[np.minimum(best + 1, last), every]
            )
            sealed |= [low <= least, high >= most]
        value = -np.inf if beyond.any() else posterior.offset + float(value)
        return Response(
            menu[best, every][None],
            dataclasses.replace(posterior, mean=posterior.mean[best, every][None]),
            value,
        )

    def extra_cost(
        self, matrix: RiskMatrix, weights: Array, response: Response, others: Sequence[Array]
    ) -> Array:
        posterior = matrix.pooled(weights, np.concatenate(others))
        return posterior.mass * np.maximum(posterior.mean - response.posterior.mean, 0)

    def play(
        self, position: Position, weights: Array, accuracy: float, wanted: float, last: Outcome | None
    ) -> Outcome:
        task = self.costs.task
        assert isinstance(task, Guess)
        matrix, background, work = position.matrix, position.background.answers, 0.0
        if position.average is not None:
            matrix = RiskMatrix(matrix.decisions, self.costs, position.prior(weights)[0])
        act = self.respond(matrix, position.prior(weights)[1], background, wanted / 10).answers
        answers = act if last is None else last.answers
        low, high = self._range(position.background.matrix)
        steps = (
            np.full(act.shape, (high - low) / 1000) if last is None or last.carried is None else last.carried
        )
        for _ in range(_MOST_MENUS):
            menu = np.clip(np.vstack([answers + _MENU * steps, act]), *task.kind.answers)
            game = position.game(ChoiceGame, menu)
            # A menu may hold no rule that keeps the constraints, so their multipliers rise a step at a time.
            ceiling = min(LARGEST_MULTIPLIER, 1 + price(weights[~position.in_prior]))
            weights, choices, _ = game.solve(weights, accuracy, wanted / 2, ceiling)
            answers, before = np.clip((choices * menu).sum(0, keepdims=True), *task.kind.answers), answers
            response = self.respond(matrix, position.prior(weights)[1], background, wanted / 10)
            regret = position.game(ChoiceGame, answers).regrets(np.ones(answers.shape))
            act, work = response.answers, work + game.work
            steps = np.maximum(
                steps / 4, np.maximum(np.abs(answers - before) / 6, np.abs(act - answers) / 256)
            )
            margins = position.margin * weights[~position.in_prior].sum()
            if (gap := penalised(regret, weights, position.in_prior) - response.value - margins) <= wanted:
                break
            accuracy = max(wanted / 4, min(accuracy, gap / 4))
        numbers = sum(value.size for *_, value in game.blocks)
        return Outcome(weights, answers, regret, weights, response.value, work, numbers, steps)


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
    near.flat[0] = True  # so that there is a game even if one action is always best
    return near.ravel()


def check_task(task: Task) -> Span:
    """Gives the place of its loss."""
    if not isinstance(task, Choose | Guess):
        raise SdtError("the best possible rule can be found under estimate, predict and choose")
    return task.inputs[0].span


def bayes_act(task: Task, terms: Sequence[Term]) -> BayesAct:
    """Refuses a task whose loss has no form that is known."""
    if isinstance(task, Choose):
        return CheapestAction(ActionCosts(task, terms))
    assert isinstance(task, Guess)
    if task.kind.joint:
        raise unsolvable(task, "it must be a loss on each element of the answer")
    if task.kind.classifies:
        return CheapestAction(ActionCosts(task, terms))
    if is_quadratic(task) and len(terms) == 1 and terms[0].report is None:
        return PosteriorMean(QuadraticCosts(task, terms))
    return ConvexMinimum(ConvexCosts(task, terms))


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
