"""Checks a `loss` statement. A loss is a node, since its arguments may vary with the state."""

from __future__ import annotations

import contextlib
import dataclasses
import inspect
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sdtframe.errors import ModelError, describe, suggest
from sdtframe.graph import arithmetic, variables
from sdtframe.graph.curvature import curvature
from sdtframe.graph.frame import Frame
from sdtframe.graph.node import Node, walk
from sdtframe.graph.shifts import ignores_shifts
from sdtframe.graph.signs import never_negative
from sdtframe.language.syntax import Syntax
from sdtframe.model.arguments import bind_named, split_call
from sdtframe.model.classes import classes_of
from sdtframe.model.expressions import Scope
from sdtframe.numerics.arrays import Array, numeric
from sdtframe.numerics.enclosure import NoEnclosure, ranges, within
from sdtframe.numerics.enclosure.convex import convex_minimum
from sdtframe.numerics.rounding import TOLERANCE
from sdtframe.plugin.distribution import Certain, Distribution
from sdtframe.plugin.enclosed import EnclosedLoss, EnclosedPlainLoss
from sdtframe.plugin.loss import LossFunction, PlainLoss
from sdtframe.plugin.offers import Loss
from sdtframe.plugin.operation import encloses, rules_of
from sdtframe.plugin.repeatable import undrawn

DEFAULT_LOSS = "squared"

_SIZES = np.geomspace(1e-150, 1e150, 31)
# The ends of ranges that cover all errors whose square is a float, each narrow enough that the rule for ties leaves its sign decided.
_ERRORS = np.hstack([[-_SIZES[:1], _SIZES[:1]], [_SIZES[:-1], _SIZES[1:]], [-_SIZES[1:], -_SIZES[:-1]]])


@dataclass(frozen=True)
class LossUse:
    kind: type[LossFunction]
    offer: Loss | None = None
    parameters: tuple[str, ...] = ()
    over_classes: bool = False
    least: float = -np.inf  # of a written loss: it is never lower

    @property
    def token(self) -> str:
        return f"{self.offer and self.offer.name}{self.parameters}"


def _arguments(frame: Frame, node: Node) -> dict[str, Any]:
    use: LossUse = node.detail
    given: dict[str, Any] = {}
    for name, arg in zip(use.parameters, node.args, strict=True):
        rank = len(arg.shape if use.kind.joint else node.shape)
        given[name] = arg.value if arg.is_constant else numeric(frame.lifted(arg, node.rows, rank))
    return given


def _named(frame: Frame, node: Node) -> LossFunction:
    use, given = node.detail, _arguments(frame, node)
    try:
        return PlainLoss(undrawn(use.offer.function), given) if use.kind is PlainLoss else use.kind(**given)
    except Exception as error:
        raise node.span.error(f"{use.offer.name} cannot be used so: {describe(error)}") from error


@encloses(_named)
def _enclosed_named(frame: Frame, node: Node) -> EnclosedLoss:
    use, given = node.detail, _arguments(frame, node)
    if (rule := rules_of(use.offer.function if use.kind is PlainLoss else use.kind).enclosure) is None:
        raise NoEnclosure(f"the loss '{use.offer.name}' declares no enclosure")
    loss = EnclosedPlainLoss(rule, given) if use.kind is PlainLoss else rule(**given)
    loss.variables = frame.points.variables
    return loss


class _Written(LossFunction):
    """A loss written as an expression in `answer` and `outcome`."""

    def __init__(self, frame: Frame, node: Node) -> None:
        self.frame, self.node, self.least = frame, node, node.detail.least

    def __call__(self, answer: Array, outcome: Array) -> Array:
        body, answer_leaf, outcome_leaf = self.node.args
        frame = self.frame.child({answer_leaf: numeric(answer), outcome_leaf: numeric(outcome)})
        return numeric(frame.lifted(body, self.node.rows, 0 if self.joint else len(self.node.shape)))

    def _meetings(self, outcomes: Array) -> list[Array]:
        """Where a difference such as answer − log(outcome) is 0."""
        body, answer, outcome = self.node.args
        frame, found = self.frame.child({outcome: numeric(outcomes)}), []
        for node in walk([body]):
            sides = zip(node.args, (1, -1), strict=True) if arithmetic.is_comparison(node) else [(node, 1)]
            terms = [term for side, sign in sides for term in arithmetic.signed_terms(side, sign)]
            own = sum(sign for term, sign in terms if term == answer)
            others = [(term, sign) for term, sign in terms if term != answer]
            if (
                own
                and others
                and others != [(outcome, -own)]
                and not any(answer in t.leaves for t, _ in others)
            ):
                values = (
                    sign * numeric(frame.lifted(t, answer.rows, len(answer.shape))) for t, sign in others
                )
                found.append(np.asarray(-sum(values) / own))
        return found


class _WrittenJointly(_Written):
    joint = True

    def check(self, outcome: Distribution) -> None:
        if not isinstance(outcome, Certain):
            raise self.node.span.error(
                "under predict, a loss on a vector must give one number for each element",
                "Leave out the sum: the elements are averaged. A loss on the whole vector works with estimate.",
            )


def _written(frame: Frame, node: Node) -> _Written:
    return node.detail.kind(frame, node)


@encloses(_written)
class _EnclosedWritten(EnclosedLoss):
    def __init__(self, frame: Frame, node: Node) -> None:
        self.written, self.variables, self.shape = (
            _written(frame, node),
            frame.points.variables,
            node.full_shape,
        )

    def __call__(self, answer: Any, outcome: Any) -> Any:
        return self.written(answer, outcome)

    def lowest(self, outcome: Distribution) -> Any:
        body, *leaves = self.written.node.args
        if isinstance(outcome, Certain) and not self.shape and ignores_shifts(body, leaves):
            outcome = Certain(np.zeros(()))  # its lowest value is the same for any outcome
            ends = _ERRORS.reshape(2, -1, 1, 1)
            low = ranges(self(self.variables.between(*ends), outcome.value))[0]
            low = np.broadcast_to(low, np.broadcast_shapes(low.shape, ends[0].shape)).min(0)
            loose = self.variables.between(low, super().lowest(outcome).high)
        else:
            loose = super().lowest(outcome)
        if (
            (loose.high - loose.low <= TOLERANCE**2).all()
            or self.written.joint
            or not self._is_convex(outcome)
        ):
            return loose
        shape = np.broadcast_shapes(loose.shape, (len(self.written.frame.points), 1, *self.shape))
        start = self.variables.enclose(outcome.mean()).spanning(shape)
        return within(
            convex_minimum(lambda answer: self.expected(answer, outcome), start), loose.low, loose.high
        )

    def _is_convex(self, outcome: Distribution) -> bool:
        """In the answer, for every outcome."""
        (body, answer, leaf), found = self.written.node.args, []

        def note(value: Any) -> float:
            found.append(curvature(self.written.frame.child({leaf: numeric(value)}), body, answer).convex)
            return 0.0

        try:
            outcome.expect(note)
        except NoEnclosure:  # the signs of its parts vary over the box
            return False
        return all(found)


def loss_name(statement: Syntax) -> str:
    body = statement.children[1]
    return (
        split_call(body)[0].text
        if statement.kind == "loss" and body.kind in ("NAME", "call")
        else "expression"
    )


def loss_context(scope: Scope, statements: Sequence[Syntax]) -> dict[str, Any]:
    """What a learner is told of the loss, wherever that is stated. Arguments that vary are None."""
    statement = next((s for s in statements if s.kind.startswith("loss")), None)
    name = DEFAULT_LOSS if statement is None else loss_name(statement)
    arguments: dict[str, Any] = {}
    if statement is not None and (offer := scope.context.registry.losses.get(name)):
        for key, syntax in bind_named(statement.children[1], offer.signature()).items():
            arguments[key] = None
            with contextlib.suppress(ModelError):
                node = scope.node(syntax)
                arguments[key] = node.value if node.is_constant else None
    reads_classes = name == "expression" or _over_classes(scope, name) is not None
    if reads_classes and (outcome := scope.context.outcome) and (found := classes_of(outcome)) is not None:
        arguments.setdefault("classes", found)
    if name == "expression" and statement is not None and any(map(_asks_for_a_match, statement.walk())):
        arguments["matches"] = True
    return {"loss": name, "loss_arguments": arguments}


def _asks_for_a_match(part: Syntax) -> bool:
    """As `answer != outcome` does, which only a class can satisfy."""
    if part.kind != "comparison" or [child.kind for child in part.children] != ["NAME", "COMPARE", "NAME"]:
        return False
    left, sign, right = (child.text for child in part.children)
    return sign in ("==", "!=", "≠") and "answer" in (left, right)


def _over_classes(scope: Scope, name: str) -> Any:
    """The form that a named loss takes for many classes, if it has one."""
    offer = scope.context.registry.losses.get(name)
    return offer and getattr(offer.function, "over_classes", None)


def answer_shape(scope: Scope) -> tuple[int, ...]:
    """Of a learner's answer for one member: a probability for each class, if the loss scores those."""
    told = loss_context(scope, scope.context.statements)
    kind, classes = _over_classes(scope, told["loss"]), told["loss_arguments"].get("classes")
    return np.shape(classes) if kind is not None and kind.proper else ()


def check_loss(scope: Scope, statement: Syntax, target: Node, outcome_name: str | None) -> Node:
    """`target` has the rows and the shape of the outcome."""
    body, losses = statement.children[1], scope.context.registry.losses
    name = loss_name(statement)
    if name in losses:
        offer = losses[name]
        arguments = bind_named(body, offer.signature())
        args = scope.nodes(*arguments.values())
        kind: Any = offer.function if inspect.isclass(offer.function) else PlainLoss
        for key, arg in zip(arguments, args, strict=True):
            if arg.kind != "text":
                arithmetic.numbers(arg)
            whole = kind.joint or key == "classes"
            if arg.rows not in (None, target.rows) or not whole and arg.shape not in ((), target.shape):
                raise arg.span.error(
                    f"this argument is {arithmetic.describe_type(arg)}, which does not fit the outcome"
                )
        if kind.joint and not target.shape:
            raise body.span.error(f"{name} is a loss for vectors, and the outcome is one number")
        use = LossUse(kind, offer, tuple(arguments))
        if (many := _over_classes(scope, name)) is not None:
            named = dict(zip(arguments, args, strict=True))
            if outcome_name and "classes" not in named and (found := classes_of(target)) is not None:
                named["classes"] = arithmetic.constant(found, body.span)
            if "classes" in named:
                if not named["classes"].is_constant or target.core:
                    raise body.span.error("classes must be constant, and the outcome one of them")
                use, args = LossUse(many, offer, tuple(named), True), list(named.values())
        node = Node(_named, tuple(args), body.span, use, target.shape, target.rows, "loss")
        if not node.leaves:
            Frame()[node]
        return node
    if not any(part.kind == "NAME" and part.text == "answer" for part in body.walk()):
        written = (
            "A loss of your own is an expression in 'answer' and 'outcome': loss = abs(answer - outcome)."
        )
        if name == "expression":
            raise body.span.error("this loss does not depend on 'answer'", written)
        raise body.span.error(f"unknown loss '{name}'", f"{suggest(name, losses)} {written}")
    return _expression(scope, body, target, outcome_name)


def _expression(scope: Scope, body: Syntax, target: Node, outcome_name: str | None) -> Node:
    answer, outcome = (variables.placeholder(name, target, body.span) for name in ("answer", "outcome"))
    names = {"answer": answer, "outcome": outcome} | ({outcome_name: outcome} if outcome_name else {})
    node = dataclasses.replace(scope.with_names(names), in_row=target.rows is not None).number(body)
    if node.rows != target.rows or node.shape not in ((), target.shape):
        raise body.span.error(f"a loss must be a number, and this is {arithmetic.describe_type(node)}")
    kind = _WrittenJointly if target.shape and not node.shape else _Written
    use = LossUse(kind, least=0.0 if never_negative(node) else -np.inf)
    return Node(_written, (node, answer, outcome), body.span, use, target.shape, target.rows, "loss")
