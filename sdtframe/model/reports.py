"""Checks `report` statements: expectations that the cube records beside risk and regret."""

from __future__ import annotations

from typing import Any

import numpy as np

from sdtframe.errors import Span, suggest
from sdtframe.graph import actions, arithmetic, vectors
from sdtframe.graph.arithmetic import constant, describe_type
from sdtframe.graph.frame import Frame, widen
from sdtframe.graph.node import Node
from sdtframe.language.syntax import Syntax
from sdtframe.model.expressions import Scope
from sdtframe.model.problem import Report
from sdtframe.model.tasks import Choose, Guess, Task
from sdtframe.numerics.arrays import Array
from sdtframe.numerics.rounding import exceeds
from sdtframe.plugin.operation import declare


def _outcome_mean(frame: Frame, node: Node) -> Array:
    return widen(node.detail.task.outcome(frame).mean(), node.shape)


declare(_outcome_mean, enclosure=_outcome_mean)


class _Of:
    token = "the task"

    def __init__(self, task: Guess) -> None:
        self.task = task


def check_report(scope: Scope, statement: Syntax, task: Task) -> Report:
    name, body = statement.children
    if body is None:
        return _diagnostic(name, task, tuple(scope.context.given.values()))

    def nodes(answer: Node, parameters: dict[str, Node] | None = None) -> list[Node]:
        scope.context.work = 0
        if isinstance(task, Choose):  # the vector of probabilities, indexed by position
            answer = vectors.stack(
                [actions.probability(answer, k) for k in range(len(task.actions))], body.span
            )
        node = scope.with_names({**(parameters or {}), "answer": answer}).number(body)
        if node.rows is not None or len(node.shape) > 1 or not node.size:
            raise body.span.error(
                f"a report is a number or a vector, and this is {describe_type(node)}",
                "Reduce it, as in mean(y).",
            )
        return _elements(node)

    return Report(name.text, nodes, parameters=_parameters_in(scope, body))


def _parameters_in(scope: Scope, body: Syntax) -> frozenset[str]:
    """The names in `body` that only the head of a predictor defines."""
    heads = (part for statement in scope.context.statements for part in statement.walk())
    declared = {part.children[0].text for part in heads if part.kind == "parameter"}
    parts = list(body.walk())
    labels = {id(part.children[0]) for part in parts if part.kind in ("call", "keyword")}
    counters = {part.children[1].text for part in parts if part.kind == "comprehension"}
    used = {part.text for part in parts if part.kind == "NAME" and id(part) not in labels}
    return frozenset(used & declared - counters - scope.names.keys())


def _elements(node: Node) -> list[Node]:
    return (
        [vectors.take(node, np.asarray(k), 0, node.span) for k in range(node.size)] if node.shape else [node]
    )


def _diagnostic(name: Syntax, task: Task, given: tuple[Node, ...]) -> Report:
    span = name.span
    if name.text not in (known := ("bias", "variance", "actions", "error")):
        raise span.error(
            f"'{name.text}' is not a built-in report",
            f"{suggest(name.text, known)} Or write: report {name.text} = …",
        )
    if isinstance(task, Choose):
        if name.text in ("bias", "variance"):
            raise span.error("an action has no bias or variance", "Try 'report actions' or 'report error'.")
        least = arithmetic.elementwise(arithmetic.lowest, task.losses, span)
        worse = [arithmetic.compare(">", loss, least, span) for loss in task.losses]

        def shares(answer: Node) -> list[Node]:
            return [actions.probability(answer, k) for k in range(len(task.actions))]

        if name.text == "actions":
            return Report("actions", shares, task.actions)
        return Report("error", lambda answer: [_dot(shares(answer), worse, span)])
    if (
        not isinstance(task, Guess)
        or task.target.rows
        or len(task.target.shape) > 1
        or name.text == "actions"
    ):
        raise span.error(f"'report {name.text}' does not apply to this task")
    target = task.target
    truth = target
    if task.population is not None:
        truth = Node(_outcome_mean, (*task.population.drivers, *given), span, _Of(task), target.shape)
    if name.text == "error":
        if not task.kind.classifies or target.shape:
            raise span.error("'report error' needs choose, or a loss for classification")
        return Report("error", lambda answer: [_misclassified(task, answer, span)], per_member=True)
    if name.text == "variance" and task.population is not None and task.population.members > 1:
        raise span.error("'report variance' needs one prediction for the whole population, so no 'given'")

    def deviations(answer: Node) -> list[Node]:
        centre = truth if name.text == "bias" or not truth.draws else constant(np.zeros(truth.shape), span)
        return _elements(arithmetic.elementwise(np.subtract, [answer, centre], span))

    return Report(name.text, deviations, variance=name.text == "variance", per_member=True)


def _dot(left: list[Node], right: list[Node], span: Span) -> Node:
    products = [
        arithmetic.elementwise(arithmetic.multiply_factors, pair, span, (1, 1))
        for pair in zip(left, right, strict=True)
    ]
    return arithmetic.add(products, [1] * len(products), span)


def _wrong_label(frame: Frame, node: Node) -> Any:
    task, answer = node.detail.task, frame.filled(node.args[0])
    loss, outcome = frame[task.loss], task.outcome(frame)
    if_zero, if_one = (loss.expected(np.asarray(label), outcome) for label in (0.0, 1.0))
    return answer * exceeds(if_one, if_zero) + (1 - answer) * exceeds(if_zero, if_one)


def _misclassified(task: Guess, answer: Node, span: Span) -> Node:
    """The probability of the label that someone who knew the state would not give."""
    drivers = task.inputs if task.population is None else (task.loss, *task.population.drivers)
    return Node(_wrong_label, (answer, *drivers), span, _Of(task))
