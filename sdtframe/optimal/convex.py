"""The Bayes act under a convex loss that is known only by its values."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence

import numpy as np

from sdtframe.model.tasks import Guess
from sdtframe.numerics.arrays import Array
from sdtframe.optimal.acts import Background, BayesAct, Played, Position, Response
from sdtframe.optimal.game import LARGEST_MULTIPLIER, ChoiceGame, penalised, price
from sdtframe.optimal.matrix import Posterior, RiskMatrix

_BRACKET = np.linspace(0, 1, 7)[:, None]  # each pass keeps two of its six steps
_MOST_PASSES = 80
_MOST_SHARED, _MOST_SHARED_NUMBERS = 1000, 2**21
_MENU = np.array([-64, -16, -4, -1, 0, 1, 4, 16, 64])[:, None]  # about the last answer, in steps
_MOST_MENUS = 10  # in one game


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
        low, high = self._range(matrix)
        sealed = np.tile([[low <= least], [high >= most]], len(every))  # nothing beyond this end is better
        # Answers that all decisions share cost a mere matrix product each, so the first pass tries many.
        many = min(_MOST_SHARED, 8 * len(matrix.points), _MOST_SHARED_NUMBERS // len(every))
        shares = np.linspace(0, 1, max(7, many * matrix.decisions.samples.separable))[:, None]
        posterior = pooled(menu := np.minimum(low + shares * (high - low), high))
        menu, values = np.broadcast_to(menu, posterior.mean.shape), posterior.mean
        for _ in range(_MOST_PASSES):
            # Of equal values, the one nearest the middle.
            order = np.argsort(np.abs(np.linspace(-1, 1, len(menu))), kind="stable")
            best, last = order[values[order].argmin(0)], len(menu) - 1
            around = np.clip(best, 1, last - 1) + np.array([[-1], [0], [1]])
            answers, at_best, (left, middle, right) = (
                menu[best, every],
                values[best, every],
                values[around, every],
            )
            # A convex function lies above the extension of each chord.
            lowest = np.minimum(at_best, 2 * middle - np.maximum(left, right))
            at_end = np.array([best == 0, best == last])
            beyond, found, value = at_end & ~sealed, posterior.mass @ at_best, posterior.mass @ lowest
            if not beyond.any() and found - value <= max(accuracy, relative * abs(found)):
                break
            reach, (low, high) = 4 * (menu[-1] - menu[0]), menu[around[::2], every]
            low = np.where(beyond[0], np.maximum(low - reach, least), low)
            high = np.where(beyond[1], np.minimum(high + reach, most), high)
            sealed = ~beyond | [low <= least, high >= most]
            menu, values = np.minimum(low + _BRACKET * (high - low), high), np.empty((7, len(every)))
            values[::3], fresh = (
                (left, middle, right),
                np.arange(7) if beyond.any() else np.array([1, 2, 4, 5]),
            )
            values[fresh] = pooled(menu[fresh]).mean
        value = -np.inf if beyond.any() else posterior.offset + float(value)
        return Response(answers[None], dataclasses.replace(posterior, mean=at_best[None]), value)

    def extra_cost(
        self, matrix: RiskMatrix, weights: Array, response: Response, others: Sequence[Array]
    ) -> Array:
        posterior = matrix.pooled(weights, np.concatenate(others))
        return posterior.mass * np.maximum(posterior.mean - response.posterior.mean, 0)

    def play(
        self, position: Position, weights: Array, accuracy: float, wanted: float, last: Played | None
    ) -> Played:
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
        return Played(weights, answers, regret, weights, response.value, work, numbers, steps)
