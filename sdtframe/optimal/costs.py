"""A task as numbers: what each answer costs in each state.

The form of the cost is declared by the loss, or established from the operations of its expression. It is
a weighted square, a cost for each of a few actions, or a convex function that is evaluated where asked.
Where there are several measures, as under `subject to`, a state's last column says which one is meant.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sdtframe.errors import Span
from sdtframe.graph import actions, curvature, variables
from sdtframe.graph.frame import Frame, core_shape
from sdtframe.graph.node import Node
from sdtframe.model.problem import Report
from sdtframe.model.tasks import Choose, Guess, Task
from sdtframe.numerics.arrays import Array, weigh

_ADVICE = (
    "It can under choose, misclassification and any convex loss. A written loss must be convex by the rules "
    "in docs/solving.md, and a plugin's must declare it."
)
_UNAFFORDABLE = 1e100  # stands for an infinite loss, so that a probability of 0 times it is 0


@dataclass(frozen=True)
class Term:
    """The measure of a criterion or a constraint, as factor × (measure − bound)."""

    measure: str  # "risk", "regret" or the name of `report`
    report: Report | None
    span: Span
    factor: float = 1.0
    bound: float = 0.0


@dataclass
class Cost:
    """`weight` is (samples…, state, member, [rows], elements…), and `value` has an axis of options in front.

    `offset`, which no answer changes, is (samples…, state, 1).
    """

    weight: Array
    value: Array
    offset: Array
    tail: tuple[int, ...]  # the shape of `weight` from the state on


class Costs:
    """`reads` are the expressions that the costs depend on."""

    needs_answers = False  # the options are answers that the caller picks for each decision

    def __init__(self, task: Task, terms: Sequence[Term]) -> None:
        self.task, self.terms = task, list(terms)
        self.unknowns, answer = self._free_answer()
        self.reports = [None if term.report is None else _single(term, answer) for term in terms]
        self.reads = [*task.inputs, *(node for node in self.reports if node is not None)]

    def _free_answer(self) -> tuple[list[Node], Node]:
        """An answer whose value is bound later, and the nodes to bind."""
        assert isinstance(self.task, Guess)
        answer = variables.placeholder("the answer", self.task.target, self.task.target.span)
        for term in self.terms if self.task.target.core else ():
            if term.report is not None:
                raise term.span.error(
                    "the best possible rule can be judged by a report only if it answers one number"
                )
        return [answer], answer

    def __call__(self, frame: Frame, answers: Array | None) -> Cost:
        """`frame` has been entered by the task."""
        raise NotImplementedError

    def check(self, frame: Frame) -> None:
        """Refuses a loss that does not have the form in the states of `frame`."""
        self(frame, None)

    def scatter(self, weight: Array, deviation: Array) -> Array:
        """By state, what is left out when entries that share a decision are replaced by their mean."""
        return np.zeros(len(weight))

    def separated(self, answers: Array, value: Array) -> tuple[Array, Array]:
        """Features of the answers and factors of the states, along first axes, whose products sum to the cost."""
        return answers, value

    def _share(self, frame: Frame) -> Array:
        """Of each member, row and element in the loss."""
        population, target = self.task.population, getattr(self.task, "target", None)
        core = self._tail(frame)[2:]
        share = np.full((1,) * len(core), 1 if target is None else 1 / math.prod(target.full_shape))
        if target is not None and target.rows in frame.counts:
            counts = frame.counts[target.rows]
            share = share * counts.reshape(counts.shape + (1,) * len(target.shape))
        if population is not None and population.members > 1:
            members = population.weights(frame)
            share = share * members.reshape(members.shape + (1,) * len(core))
        return np.broadcast_to(share, np.broadcast_shapes(share.shape, self._tail(frame)))

    def _tail(self, frame: Frame) -> tuple[int, ...]:
        population, target = self.task.population, getattr(self.task, "target", None)
        core = () if target is None else core_shape(frame, target)
        return (len(frame.points), 1 if population is None else population.members, *core)

    def _regret(self, frame: Frame, answer: Array) -> Array:
        """For each member, row and element."""
        assert isinstance(self.task, Guess)
        loss, outcome = frame[self.task.loss], self.task.outcome(frame)
        return np.asarray(loss.regret(answer, outcome, self._lowest(frame)), float)

    def _lowest(self, frame: Frame) -> Array:
        task = self.task
        assert isinstance(task, Guess)
        return frame.once("lowest", lambda: frame[task.loss].lowest(task.outcome(frame)))

    def _offset(self, frame: Frame, term: Term) -> Array:
        lowest = self.task.oracle_risk(frame) if term.measure == "risk" else np.zeros(())
        paid = 0 if term.report is not None or self.task.cost is None else frame.filled(self.task.cost)
        return term.factor * (lowest + paid - term.bound)

    def _by_term(self, frame: Frame, values: Sequence[Array]) -> Cost:
        """From each term's value in all states."""
        share, label = self._share(frame), frame.points[:, -1:]
        value, offset = self.terms[0].factor * values[0], self._offset(frame, self.terms[0])
        for k, term in list(enumerate(self.terms))[1:]:
            own = (label == k).reshape(-1, 1, *(1,) * getattr(getattr(self.task, "target", None), "core", 0))
            value = np.where(own, term.factor * values[k], value)
            offset = np.where(label == k, self._offset(frame, term), offset)
        return Cost(share, value, offset, self._tail(frame))


def _single(term: Term, answer: Node) -> Node:
    assert term.report is not None
    if term.report.variance or term.report.parameters or len(nodes := term.report.nodes(answer)) != 1:
        raise term.span.error(
            f"the best possible rule cannot be judged by the report '{term.measure}'",
            "It must be the expectation of one number, and read no parameter of a predictor.",
        )
    return nodes[0]


class QuadraticCosts(Costs):
    """Regret is Σ weight × (answer − value)², and an offset. Three values of a parabola give all three."""

    def __call__(self, frame: Frame, answers: Array | None) -> Cost:
        task = self.task
        assert isinstance(task, Guess)
        task.oracle_risk(frame)  # reports a loss that does not suit the outcome
        near, share = np.asarray(task.outcome(frame).mean(), float), self._share(frame)
        middle = self._regret(frame, near)
        step = np.maximum(1, np.abs(near))
        bend = (self._regret(frame, near + step) + self._regret(frame, near - step) - 2 * middle) / (
            2 * step**2
        )
        # The slope keeps most digits over the distance at which the square is as large as the rest.
        rest = np.abs(middle) + np.abs(self._lowest(frame))
        step = np.where(bend > 0, np.sqrt(rest / bend), 1) + 1e-3 * np.abs(near) + 1e-150
        slope = (self._regret(frame, near + step) - self._regret(frame, near - step)) / (2 * step)
        if not ((bend > 0) & np.isfinite(bend + slope) | (bend == 0) & (slope == 0) | (share == 0)).all():
            raise unsolvable(task, "in some states it has no lowest point, or is not finite")
        move = np.where(bend > 0, -slope / (2 * bend), 0)
        lowest = weigh(share, middle + move * slope / 2)
        lowest = lowest.sum(tuple(range(-1 - task.target.core, 0)))[..., None]
        value = np.nan_to_num(near + move)[None]
        return Cost(weigh(share, bend), value, lowest + self._offset(frame, self.terms[0]), self._tail(frame))

    def scatter(self, weight: Array, deviation: Array) -> Array:
        return np.einsum("se,se->s", weight, deviation[0] ** 2)

    def separated(self, answers: Array, value: Array) -> tuple[Array, Array]:
        """About a typical answer, so that large ones lose no digits."""
        centre = answers[0, answers.shape[1] // 2]
        own, aim = answers[0] - centre, value[0] - centre
        return np.array([own * own, own, np.ones(len(own))]), np.array(
            [np.ones(aim.shape), -2 * aim, aim * aim]
        )


class ActionCosts(Costs):
    """The options are the actions, or the two labels. Every measure is linear in their probabilities."""

    def __init__(self, task: Task, terms: Sequence[Term]) -> None:
        super().__init__(task, terms)
        for term, node in zip(terms, self.reports, strict=True):
            if node is not None and curvature.degree(node, self.unknowns) > 1:
                raise term.span.error(
                    f"the report '{term.measure}' is not known to be linear in the answer",
                    "The best possible rule randomises, so use the probability itself, as in answer[1].",
                )

    def _free_answer(self) -> tuple[list[Node], Node]:
        if not isinstance(self.task, Choose):
            return super()._free_answer()
        count, span = len(self.task.actions), self.task.inputs[0].span
        answer = actions.from_vector(variables.placeholder("the answer", _vector(count, span), span))
        return [actions.probability(answer, k) for k in range(count)], answer

    def __call__(self, frame: Frame, answers: Array | None) -> Cost:
        self.task.oracle_risk(frame)
        if isinstance(self.task, Choose):
            regrets, options = self.task.gaps(frame), np.eye(len(self.unknowns))
        else:
            options = np.array([[0.0], [1.0]])
            regrets = [self._regret(frame, np.asarray(label)) for (label,) in options]
        bound = [frame.child(dict(zip(self.unknowns, map(np.asarray, own), strict=True))) for own in options]
        values = [regrets if node is None else [own.filled(node) for own in bound] for node in self.reports]
        shape = np.broadcast_shapes(self._share(frame).shape, *(np.shape(v) for own in values for v in own))
        return self._by_term(
            frame, [np.nan_to_num([np.broadcast_to(v, shape) for v in own]) for own in values]
        )


def _vector(count: int, span: Span) -> Node:
    return variables.state("", np.arange(count), span)


class ConvexCosts(Costs):
    """The options are given answers. Convexity is checked in each state that is used, since weights may vary."""

    needs_answers = True

    def __call__(self, frame: Frame, answers: Array | None) -> Cost:
        assert answers is not None
        frame.once("convex", lambda: self.check(frame) or True)  # type: ignore[func-returns-value]
        bound = frame.child({self.unknowns[0]: answers})
        regret = self._regret(frame, answers) if None in self.reports else None
        values = [regret if node is None else bound.filled(node) for node in self.reports]
        cost = self._by_term(frame, values)  # type: ignore[arg-type]
        # Outside its domain a convex function is infinite.
        cost.value = np.fmin(np.broadcast_arrays(cost.value, answers)[0], _UNAFFORDABLE)
        return cost

    def check(self, frame: Frame) -> None:
        task = self.task
        assert isinstance(task, Guess)
        task.oracle_risk(frame)
        for term, node in zip(self.terms, self.reports, strict=True):
            if node is None and not _is_convex(task, frame):
                raise unsolvable(task, "it is not known to be convex in the answer")
            shape = (
                curvature.Curvature(True)
                if node is None
                else curvature.curvature(frame, node, self.unknowns[0])
            )
            if not (shape.convex if term.factor > 0 else shape.concave):
                raise term.span.error(
                    f"'{term.measure}' is not known to be {'convex' if term.factor > 0 else 'concave'} in the answer",
                    "The best possible rule can keep a convex measure low, and a concave one high.",
                )


def is_quadratic(task: Guess) -> bool:
    if task.loss.detail.offer is not None:
        return task.kind.quadratic
    body, answer, _ = task.loss.args
    return curvature.degree(body, [answer]) <= 2 and curvature.is_elementwise(body, answer)


def _is_convex(task: Guess, frame: Frame) -> bool:
    """For every outcome that can occur in the states of `frame`."""
    if task.loss.detail.offer is not None:
        return task.kind.convex or task.kind.quadratic
    body, answer, outcome = task.loss.args
    found = []

    def check(value: Array) -> Array:
        found.append(
            curvature.curvature(frame.child({outcome: np.asarray(value, float)}), body, answer).convex
        )
        return np.zeros(np.shape(value))

    task.outcome(frame).expect(check)
    return all(found) and curvature.is_elementwise(body, answer)


def unsolvable(task: Guess, reason: str) -> Exception:
    return task.loss.span.error(f"the best possible rule cannot be found under this loss: {reason}", _ADVICE)
