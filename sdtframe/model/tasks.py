"""Tasks: from a predictor's answer to regret and risk. Engines average these and never see a loss."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from sdtframe.errors import ModelError, describe
from sdtframe.graph import arithmetic, vectors
from sdtframe.graph.frame import Frame, core_shape, lift, widen
from sdtframe.graph.node import Node, leaves_of
from sdtframe.graph.ties import tolerance_for
from sdtframe.graph.variables import state_words
from sdtframe.model.population import Members, Population
from sdtframe.numerics.arrays import Array, arraylike, numeric, sum_last, weigh
from sdtframe.numerics.caching import cached_property
from sdtframe.numerics.enclosure import within
from sdtframe.numerics.quadrature import NotConverged
from sdtframe.numerics.rounding import TOLERANCE, difference, forgiving
from sdtframe.plugin.distribution import Certain, Distribution
from sdtframe.plugin.loss import LossFunction

# Of its correction, on 64 Laplace draws: 0.03 for a median, and 0.2 for a quantile beyond all of them.
_LEFT_BY_JACKKNIFE = 0.1
_LEAST_CHANCE = 1e-15  # the error of an action's, where it comes from a table of features
_RELATIVE, _ABSOLUTE = 1e-7, 1e-11  # what that may do to the largest regret among some states


class Task:
    """Results have the axes (samples…, state, 1): the member axis is averaged away, and kept."""

    inputs: tuple[Node, ...] = ()  # what the task reads, besides the answer
    population: Members | None = None
    bounded = False  # the loss cannot have heavy tails
    has_features = False
    steep = False  # its features may grow faster than the square of the answer
    requirement = "a finite number"
    bias: Task | None = None  # gives the size of a bias in its regret, which joins the standard error
    cost: Node | None = None  # every rule pays it and the benchmark does not, so it is part of the regret
    tabulated: tuple[
        Node, ...
    ] = ()  # those of `inputs` that read only the sample, and have a feature of their own

    def charge(self, cost: Node | None) -> None:
        if cost is None:
            return
        self.cost = cost
        if leaves_of([cost], "visible", "hidden"):
            self.bounded = False
            self.tabulated = () if "state" in cost.roles or cost in self.inputs else (cost,)
        self.inputs = (*self.inputs, cost)

    def _paid(self, frame: Frame, regret: Array) -> Array:
        return regret if self.cost is None else regret + _defined(frame, self.cost, "the cost")

    def _with_cost(self, frame: Frame, features: list[Array], rank: int = 0) -> list[Array]:
        """`rank` counts the axes that a feature has after the member."""
        return [*features, *(lift(frame.filled(cost), cost, None, rank) for cost in self.tabulated)]

    def _paid_from(self, frame: Frame, regret: Array, expected: list[Array]) -> Array:
        if not self.tabulated:
            return self._paid(frame, regret)
        return regret + expected[-1].reshape(len(expected[-1]), -1)[:, :1]

    def _own(self, expected: list[Array]) -> list[Array]:
        return expected[: len(expected) - len(self.tabulated)]

    def unusable(self, frame: Frame, answer: Node) -> Array:
        """Where the answer is a failure, with the member axis not yet averaged."""
        return _anywhere(frame, answer, ~np.isfinite(frame.filled(answer)))

    def judged(self, answer: Node) -> Node:
        """What the other methods get in place of a predictor's answer."""
        return answer

    def regret(self, frame: Frame, answer: Node) -> Array:
        raise NotImplementedError

    def lowest(self, frame: Frame) -> Array:
        """The benchmark's loss, for each member if they differ."""
        return self.oracle_risk(frame)

    def oracle_risk(self, frame: Frame) -> Array:
        """The lowest loss possible: risk is regret plus this."""
        return np.zeros(())

    def risk(self, frame: Frame, answer: Node) -> Array:
        return self.regret(frame, answer) + self.oracle_risk(frame)

    def features(self, frame: Frame, answer: Node, centre: Array) -> list[Array]:
        """Functions of the answer alone, each laid out like it, that give the regret in every state."""
        raise NotImplementedError

    def regret_from(self, frame: Frame, expected: list[Array], centre: Array) -> Array:
        raise NotImplementedError

    def regime(self, points: Array) -> Array:
        """For each state, a label that changes where the best decision does: regret has a kink there."""
        return np.zeros(len(points))

    def enter(self, frame: Frame) -> Frame:
        """The frame, with the members of the population in it where they can be listed."""
        return frame if self.population is None else frame.child(self.population.bindings())

    def over_members(self, frame: Frame, value: Array) -> Array:
        if self.population is None or self.population.members == 1:
            return value
        weighted = weigh(self.population.weights(frame), value)
        return widen(weighted, (self.population.members,)).sum(-1, keepdims=True)


def _anywhere(frame: Frame, node: Node, mask: Any) -> Any:
    """Reduces a mask over the rows and elements of `node`; rows that are not in the sample do not count."""
    mask = widen(mask, core_shape(frame, node)).any(tuple(range(-len(node.shape), 0)))
    if node.rows is None:
        return mask
    return (mask & (frame.counts.get(node.rows, np.ones(())) > 0)).any(-1)


def _defined(frame: Frame, node: Node, what: str) -> Array:
    value = frame.filled(node)
    if frame.encloses:  # a bound is about the states where all is defined
        return value
    bad = ~np.isfinite(value)
    if bad.any() and (bad := _anywhere(frame, node, bad)).any():
        row = int(np.argwhere(bad)[0][-2]) if bad.ndim >= 2 else 0
        problem = f"{what} is not a finite number{state_words(frame, [node], row)}"
        raise node.span.error(problem, "Narrow the range of the states, or add a require.")
    return value


class Guess(Task):
    """`predict` and `estimate`: an answer is set against an outcome by a loss."""

    population: Population | None

    def __init__(self, target: Node, loss: Node, population: Population | None) -> None:
        self.target, self.loss, self.population = target, loss, population
        self.kind: type[LossFunction] = loss.detail.kind
        self.inputs = (loss, target) if population is None else (loss, *population.reads)
        self.bounded = self.kind.bounded
        self.has_features = self.kind.features is not LossFunction.features and target.rows is None
        low, high = self.kind.answers
        self.requirement = (
            f"a number from {low:g} to {high:g}" if np.isfinite([low, high]).any() else Task.requirement
        )

    def outcome(self, frame: Frame) -> Distribution:
        if self.population is not None:
            return self.population.distribution(frame)
        return frame.once("outcome", lambda: Certain(_defined(frame, self.target, "what is estimated")))

    def _tolerance(self, answer: Node) -> float:
        return tolerance_for(answer, *[self.target] * (self.population is None))

    def _guarded(self, action: Callable[[], Any]) -> Any:
        try:
            return action()
        except (ModelError, NotConverged):
            raise
        except Exception as error:
            raise self.loss.span.error(f"this loss cannot be used here: {describe(error)}") from error

    def lowest(self, frame: Frame) -> Array:
        def compute() -> Array:
            loss, outcome = frame[self.loss], self.outcome(frame)
            loss.check(outcome)
            return arraylike(loss.lowest(outcome))

        return frame.once("lowest", lambda: self._guarded(compute))

    def _average(self, frame: Frame, value: Array) -> Array:
        target = self.target
        if not self.kind.joint and target.shape:
            value = sum_last(widen(value, target.shape), len(target.shape)) / target.size
        if target.rows is not None:
            counts = frame.counts.get(target.rows)
            value = widen(value if counts is None else weigh(counts, value), (frame.height(target.rows),))
            value = sum_last(value, 1) / target.rows.count
        return self.over_members(frame, value)

    def _answer(self, frame: Frame, answer: Node) -> Array:
        value = widen(
            lift(frame.filled(answer), answer, self.target.rows, len(self.target.shape)), self.target.shape
        )
        return within(value, *self.kind.answers) if np.isfinite(self.kind.answers).any() else value

    def unusable(self, frame: Frame, answer: Node) -> Array:
        value, (low, high) = frame.filled(answer), self.kind.answers
        smallest, largest = value.min(initial=0.5), value.max(initial=0.5)
        if np.isfinite(smallest + largest) and smallest >= low and largest <= high:
            return np.zeros((), bool)
        return _anywhere(
            frame, answer, ~(np.isfinite(value) & (value >= low - TOLERANCE) & (value <= high + TOLERANCE))
        )

    def regret(self, frame: Frame, answer: Node) -> Array:
        value, outcome, lowest = self._answer(frame, answer), self.outcome(frame), self.lowest(frame)
        regret = self._guarded(
            lambda: forgiving(self._tolerance(answer), frame[self.loss].regret, value, outcome, lowest)
        )
        return self._paid(frame, self._average(frame, regret))

    def risk(self, frame: Frame, answer: Node) -> Array:
        """It needs no benchmark, whose answer may be known only from a search."""
        value, outcome = self._answer(frame, answer), self.outcome(frame)
        loss = forgiving(self._tolerance(answer), frame[self.loss].expected, value, outcome)
        return self._paid(frame, self._average(frame, loss))

    def oracle_risk(self, frame: Frame) -> Array:
        return frame.once("oracle_risk", lambda: self._average(frame, self.lowest(frame)))

    def regime(self, points: Array) -> Array:
        simple = self.population is not None and self.population.members == 1 and not self.population.reads
        if not (self.kind.classifies and simple) or self.target.shape:
            return super().regime(points)
        frame = self.enter(Frame(points))
        return widen(frame[self.loss].best(self.outcome(frame)), (len(points), 1))[:, 0]

    def features(self, frame: Frame, answer: Node, centre: Array) -> list[Array]:
        features = self.kind.features(self._answer(frame, answer), centre)
        return self._with_cost(frame, features, len(self.target.shape))

    def regret_from(self, frame: Frame, expected: list[Array], centre: Array) -> Array:
        if not (frame.encloses and self.kind.quadratic):  # whose regret needs no benchmark, and no check here
            self.lowest(frame)
        regret = frame[self.loss].regret_from(self._own(expected), centre, self.outcome(frame))
        return self._paid_from(frame, self._average(frame, regret), expected)


class DrawnGuess(Guess):
    """The outcome is known only by m draws. The benchmark picks its answer on those, so its loss on them is too
    low by about c / m, and by twice that on each half of them. The difference is added back (Quenouille's
    jackknife), which under squared loss leaves no bias at all.
    """

    def _optimism(self, frame: Frame) -> Array:
        def compute() -> Array:
            outcome: Any = self.outcome(frame)
            first, second = (frame[self.loss].lowest(half) for half in outcome.halves())
            return self._average(frame, self.lowest(frame) - (first + second) / 2)

        return frame.once("optimism", lambda: self._guarded(compute))

    def regret(self, frame: Frame, answer: Node) -> Array:
        return super().regret(frame, answer) - self._optimism(frame)

    def oracle_risk(self, frame: Frame) -> Array:
        return super().oracle_risk(frame) + self._optimism(frame)

    def regime(self, points: Array) -> Array:
        return np.zeros(len(points))

    @cached_property
    def bias(self) -> Task | None:  # type: ignore[override]
        return None if self.kind.quadratic else _RemainingBias(self.target, self.loss, self.population)


class _RemainingBias(DrawnGuess):
    """Its regret is about the bias that the jackknife leaves, whatever the answer."""

    bias = None

    def unusable(self, frame: Frame, answer: Node) -> Array:
        return np.zeros((), bool)

    def regret(self, frame: Frame, answer: Node) -> Array:
        return _LEFT_BY_JACKKNIFE * self._optimism(frame)


class Choose(Task):
    has_features = True
    requirement = "an action, or probabilities that sum to 1"

    def __init__(self, losses: dict[str, Node], population: Members | None = None) -> None:
        self.actions, self.losses, self.population = tuple(losses), tuple(losses.values()), population
        self.inputs = self.losses if population is None else (*self.losses, *population.reads)
        self._tolerance = tolerance_for(*self.losses)
        drawn = population is not None and population.drawn
        self.bounded = self._by_state = not drawn and not leaves_of(self.inputs, "visible", "hidden")

    def gaps(self, frame: Frame) -> list[Array]:
        """How much worse than the best each action is, for each member."""

        def gap(loss: Node) -> Array:
            return within(difference(frame[loss], self.lowest(frame)), 0, np.inf)

        return frame.once("gaps", lambda: [forgiving(self._tolerance, gap, loss) for loss in self.losses])

    def lowest(self, frame: Frame) -> Array:
        losses = (_defined(frame, loss, "the loss of this action") for loss in self.losses)
        return frame.once("lowest", lambda: reduce(np.minimum, losses))

    def oracle_risk(self, frame: Frame) -> Array:
        return frame.once("oracle_risk", lambda: self.over_members(frame, self.lowest(frame)))

    def regime(self, points: Array) -> Array:
        if not self._by_state:
            return super().regime(points)
        frame, members = self.enter(Frame(points)), 1 if self.population is None else self.population.members
        best = np.argmin([widen(frame[loss], (len(points), members)) for loss in self.losses], 0)
        # With several members, a weighted sum of their best actions tells the combinations apart.
        return best[:, 0] if members == 1 else best @ np.random.default_rng(0).integers(2**40, size=members)

    def unusable(self, frame: Frame, answer: Node) -> Array:
        shares = frame[answer]
        if all(share.dtype == bool for share in shares):
            return np.zeros((), bool)
        good = np.abs(sum(map(numeric, shares)) - 1) <= 1e-9
        return ~reduce(np.logical_and, (share >= -TOLERANCE for share in shares), good)

    def regret(self, frame: Frame, answer: Node) -> Array:
        return self._paid(frame, self._weighted(frame, frame[answer]))

    def _weighted(self, frame: Frame, shares: Any) -> Array:
        terms = (share * gap for share, gap in zip(shares, self.gaps(frame), strict=True))
        return self.over_members(frame, arraylike(sum(terms)))

    def features(self, frame: Frame, answer: Node, centre: Array) -> list[Array]:
        return self._with_cost(frame, list(frame[answer][1:]))

    def regret_from(self, frame: Frame, expected: list[Array], centre: Array) -> Array:
        shares = self._own(expected)
        # A bound must allow for a first action whose chance is lost in rounding.
        first = 1 - sum(shares) if frame.encloses else difference(1, sum(shares))
        regret = self._weighted(frame, [within(first, 0, 1), *shares])
        regret = self._paid_from(frame, regret, expected)
        if frame.encloses or not regret.size:
            return regret
        # A rare action may have a huge loss. Only a sum of the losses themselves keeps the digits of its chance.
        gaps = self.gaps(frame)
        error = self.over_members(frame, sum(gaps) * _LEAST_CHANCE + gaps[0] * (first == 0) * TOLERANCE)
        return np.where(error > _RELATIVE * regret.max() + _ABSOLUTE, np.nan, regret)


class Statistic(Task):
    """`report`: the "regret" is the expression itself."""

    has_features = True

    def __init__(self, population: Members | None, name: str = "") -> None:
        self.population, self.name = population, name
        self.inputs = () if population is None else tuple(population.reads)

    def regret(self, frame: Frame, answer: Node) -> Array:
        return self._paid(frame, self.over_members(frame, frame.filled(answer)))

    def features(self, frame: Frame, answer: Node, centre: Array) -> list[Array]:
        return self._with_cost(frame, [frame.filled(answer)])

    def regret_from(self, frame: Frame, expected: list[Array], centre: Array) -> Array:
        return self._paid_from(frame, self.over_members(frame, expected[0]), expected)


class Interval(Statistic):
    """`interval`: the answer is [lower, upper], and the loss its length. Crossed ends make an empty interval."""

    def __init__(self, covered: Node) -> None:
        super().__init__(None)
        self.covered = covered

    def unusable(self, frame: Frame, answer: Node) -> Array:
        """An end may be infinite, as in a one-sided interval."""
        return np.isnan(frame.filled(answer))

    def judged(self, answer: Node) -> Node:
        span = answer.span
        ends = [vectors.take(answer, np.asarray(end), 0, span) for end in (1, 0)]
        sides = [arithmetic.add(ends, [1, -1], span), arithmetic.constant(0, span)]
        return arithmetic.elementwise(arithmetic.highest, sides, span)


@dataclass(frozen=True)
class Integrand:
    """One thing to average over samples: an answer under a task. `subject` names it in a failure."""

    subject: str
    task: Task
    answer: Node

    @cached_property
    def key(self) -> str:
        return type(self.task).__name__ + self.answer.key

    @cached_property
    def variables(self) -> list[Node]:
        """The sample variables that matter."""
        return leaves_of([self.answer, *self.task.inputs], "visible", "hidden")

    @property
    def draws_members(self) -> bool:
        return (population := self.task.population) is not None and bool(
            population.drawn or population.outcome_draws
        )

    @cached_property
    def feature_shape(self) -> tuple[int, ...]:
        """member × elements."""
        population, target = self.task.population, getattr(self.task, "target", self.answer)
        return (
            population.members if population is not None and "new" in self.answer.roles else 1,
            *target.shape,
        )

    @cached_property
    def separable(self) -> bool:
        """The state matters only through the probabilities of the samples, and after averaging."""
        inputs = (node for node in self.task.inputs if node not in self.task.tabulated)
        task_reads_sample = leaves_of(inputs, "visible", "hidden")
        return self.task.has_features and not task_reads_sample and "state" not in self.answer.roles

    @cached_property
    def coordinates(self) -> frozenset[int]:
        """The coordinates of the state that matter."""
        population = self.task.population
        reached = frozenset() if population is None else population.coordinates
        return reached.union(self.answer.coordinates, *(node.coordinates for node in self.task.inputs))
