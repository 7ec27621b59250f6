"""Checks `predictor` and `oracle` statements."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Collection

import numpy as np

from sdtframe import limits
from sdtframe.errors import Span
from sdtframe.graph import actions, arithmetic, variables, vectors
from sdtframe.graph.arithmetic import constant, describe_type
from sdtframe.graph.node import Node
from sdtframe.language.syntax import Syntax
from sdtframe.model.classes import Classify
from sdtframe.model.expressions import Scope
from sdtframe.model.problem import Family, Rule
from sdtframe.model.tasks import Choose, Guess, Interval, Task
from sdtframe.model.unknowns import finite_set, interval, is_interval
from sdtframe.numerics.arrays import Array

_MOST_TUNED = 8
_WHAT_A_PREDICTOR_SEES = (
    "It sees only data, designs and constants. For a benchmark that knows more, write 'oracle'."
)


def check_rules(scope: Scope, statement: Syntax, task: Task, unknowns: int) -> list[Rule]:
    name, parameters, body = statement.children
    is_oracle = statement.kind == "oracle"
    sets: dict[str, list[Node]] = {}
    intervals: dict[str, tuple[float, float]] = {}
    for parameter, domain in (p.children for p in (parameters.children if parameters else ())):
        if parameter.text in (*scope.names, *sets, *intervals):
            raise parameter.span.error(
                f"'{parameter.text}' is already defined", "Give the parameter another name."
            )
        if is_interval(domain):
            low, high = interval(scope, domain)
            intervals[parameter.text] = (float(low), float(high))
        else:
            sets[parameter.text] = finite_set(scope, domain)
    if math.prod(map(len, sets.values())) > limits.PREDICTORS:
        raise parameters.span.error(f"a model may have {limits.PREDICTORS:,} predictors at most")
    if len(intervals) > _MOST_TUNED:
        raise parameters.span.error(f"at most {_MOST_TUNED} parameters of one predictor can be tuned")

    if parameters:
        scope = scope.sharing(body, [*sets, *intervals])

    def answer(names: dict[str, Node]) -> Node:
        inner = scope.with_names(names)
        (node,) = inner.nodes(body)
        if not is_oracle:
            refuse_leaks(inner, body, node, "a predictor", _WHAT_A_PREDICTOR_SEES, names.values())
        return _fitted(node, task, body.span)

    def checked_later(chosen: dict[str, Node], names: dict[str, Node]) -> Node:
        scope.context.work = 0
        return answer(chosen | names)

    ranges: dict[str, tuple[float, float, Array | None]] = {
        key: (*ends, None) for key, ends in intervals.items()
    }
    for key in (key for key, own in sets.items() if own[0].kind == "number"):
        values = np.unique([float(node.value) for node in sets[key]])
        ranges[key] = (values[0], values[-1], values)

    @functools.cache
    def family(*texts: tuple[str, Node]) -> Family | None:
        return Family(ranges, functools.partial(checked_later, dict(texts)), body.span) if ranges else None

    def rule(chosen: dict[str, Node]) -> Rule:
        settings = ", ".join(f"{key}={variables.shown(value.value)}" for key, value in chosen.items())
        label = f"{name.text}({settings})" if chosen else name.text
        fixed = {key: value.value for key, value in chosen.items()}
        own = family(*(item for item in chosen.items() if item[0] not in ranges))
        if not intervals:
            return Rule(label, name.text, is_oracle, fixed, answer(chosen)).within(own)
        if is_oracle:
            free = {
                key: variables.state(key, np.asarray(unknowns + k), body.span)
                for k, key in enumerate(intervals)
            }
            return Rule(label, name.text, True, fixed, answer(chosen | free), intervals)
        middle = {key: constant((low + high) / 2, body.span) for key, (low, high) in intervals.items()}
        return Rule(label, name.text, False, fixed, checked_later(chosen, middle), intervals).within(own)

    return [rule(dict(zip(sets, members, strict=True))) for members in itertools.product(*sets.values())]


def refuse_leaks(
    scope: Scope, body: Syntax, node: Node, who: str, advice: str, known: Collection[Node] = ()
) -> None:
    def secrets(source: Node) -> list[Node]:
        leaves = (x for x in source.leaves if x.detail.role in ("state", "hidden") and x not in known)
        return sorted(leaves, key=lambda x: x.detail.name)

    if not secrets(node):
        return
    uses = (part for part in body.walk() if part.kind == "NAME" and part.text in scope.names)
    use = next((part for part in uses if secrets(scope.names[part.text])), body)
    secret = secrets(scope.names.get(use.text, node))[0].detail
    what = f"the {'state' if secret.role == 'state' else 'hidden variable'} '{secret.name}'"
    through = "" if use.text == secret.name else f", on which '{use.text}' depends"
    raise use.span.error(f"{who} cannot use {what}{through}", advice)


def _fitted(node: Node, task: Task, span: Span) -> Node:
    """The answer in the form that the task takes."""
    if isinstance(task, Choose):
        if node.kind == "number" and node.rows is None and node.shape == (len(task.actions),):
            return actions.from_vector(node)
        if node.kind != "action":
            a, b = task.actions[-1], task.actions[0]
            keywords = ", ".join(dict.fromkeys(f"{name.partition('[')[0]} = …" for name in (a, b)))
            advice = f"Write 'if … then {a} else {b}', best({keywords}) or mix({keywords})."
            raise span.error(
                f"under choose, a predictor gives an action, and this is {describe_type(node)}", advice
            )
        return node
    if isinstance(task, Interval):
        if node.kind != "number" or node.rows is not None or node.shape != (2,):
            problem = f"under interval, a predictor gives two ends, and this is {describe_type(node)}"
            raise span.error(problem, "Write [lower, upper].")
        return node
    assert isinstance(task, Guess)
    arithmetic.numbers(node)
    target = task.target
    if isinstance(task, Classify):
        if node.rows is not None or node.shape not in ((), task.classes.shape):
            raise span.error(f"the answer must be {task.requirement}, and this is {describe_type(node)}")
        return node
    if node.full_shape == target.full_shape and node.rows != target.rows:
        node = node if node.rows is None else vectors.as_vector(node, span)
        node = node if target.rows is None else vectors.as_column(node, target.rows, span)
    if node.rows not in (None, target.rows) or node.shape not in ((), target.shape):
        advice = "Reduce it, as in mean(y)." if node.core > target.core else ""
        raise span.error(
            f"the answer must be {describe_type(target)}, and this is {describe_type(node)}", advice
        )
    return node
