"""Checks a call and builds its node. What a plugin returns is found by trying it on made-up values."""

from __future__ import annotations

import dataclasses
import functools
import warnings
from typing import Any

import numpy as np

from sdtframe.errors import SdtError, Span, describe, suggest
from sdtframe.graph import actions, arithmetic, calls, distributions, reductions, variables, vectors
from sdtframe.graph.calls import Call
from sdtframe.graph.frame import Frame
from sdtframe.graph.node import Node
from sdtframe.language.syntax import Syntax
from sdtframe.model import repeats, resampling, simulators
from sdtframe.model.arguments import bind
from sdtframe.model.builtins import BUILTINS
from sdtframe.model.expressions import Scope
from sdtframe.model.losses import answer_shape, loss_context
from sdtframe.plugin.column import Column
from sdtframe.plugin.offers import TABLE_ROW_OF, Function, Predictor
from sdtframe.plugin.repeatable import source_of
from sdtframe.plugin.simulator import Simulator

_MOST_TRIAL_ROWS = 2000


def check_call(scope: Scope, syntax: Syntax) -> Node:
    if scope.context.repeats and repeats.reduces(scope, syntax):
        scope = dataclasses.replace(scope, block=None)
        blocks = repeats.each_block(scope, syntax, *syntax.children[1:])
        if blocks and not repeats.takes_every_block(scope, syntax):
            return vectors.stack([_call(own, syntax) for own in blocks], syntax.span)
    return _call(scope, syntax)


def _call(scope: Scope, syntax: Syntax) -> Node:
    name = syntax.children[0]
    offers = scope.context.registry.callables
    if name.text not in offers and (builtin := BUILTINS.get(name.text)):
        return builtin.build(scope, name.text, bind(syntax, builtin.signature()), syntax)
    if name.text not in offers:
        otherwise = "'sdt plugins' lists what can be called; load a file of your own with --plugin."
        advice = suggest(name.text, [*offers, *BUILTINS], otherwise)
        if name.text in scope.names:
            advice = f"'{name.text}' is a variable: index it with [ ], or multiply with '*'."
        raise name.span.error(f"unknown function '{name.text}'", advice)
    offer = offers[name.text]
    if isinstance(offer, Simulator):
        raise syntax.span.error(f"{offer.name} cannot be used here", simulators.ADVICE)
    arguments = bind(syntax, offer.signature())
    args: dict[str | int, Node] = {}
    spread = scope.context.repeats and repeats.takes_every_block(scope, syntax)
    for slot, argument in arguments.items():
        if spread and isinstance(slot, int):
            args.update(enumerate(repeats.members(scope, argument), len(args)))
        else:
            (args[slot],) = scope.nodes(argument)
    if isinstance(offer, Predictor):
        return _predictor(scope, offer, args, syntax.span)
    if isinstance(offer, Function):
        return _helper(scope, offer, args, syntax.span)
    kind: Any = offer.function
    named = {str(slot): scope.vector(arg, kind.ranks.get(slot, 0)) for slot, arg in args.items()}
    return distributions.construct(kind, named, syntax.span)


def _data(args: Any) -> None:
    arithmetic.numbers(*(arg for arg in args if arg.kind != "text"))


def _helper(scope: Scope, offer: Function, args: dict[str | int, Node], span: Span) -> Node:
    call = Call(offer, tuple(args))
    ranks = [(offer.ranks or {}).get(name, 0) for name in calls.parameter_names(call)]
    nodes = [scope.vector(arg, rank) for arg, rank in zip(args.values(), ranks, strict=True)]
    nodes = nodes if any(ranks) else scope.paired(nodes)
    rows, traits = arithmetic.joint_rows(nodes, span)
    if offer.distributions:
        for name, node in zip(calls.parameter_names(call), nodes, strict=True):
            if name not in offer.distributions:
                arithmetic.numbers(node)
            elif node.kind != "distribution" or distributions.kind_of(node).multivariate:
                raise node.span.error(f"'{name}' must be a distribution of one number, such as bernoulli(p)")
        shape = arithmetic.joint_shape([node.shape for node in nodes], span)
        nodes = [variables.reshaped(n, rows, shape) if n.kind == "distribution" else n for n in nodes]
    else:
        _data(nodes)
        if offer.ranks is not None:
            names = [f"{name}{' ' * k}" for k, name in enumerate(calls.parameter_names(call))]
            distributions.outer_shape(
                dict(zip(names, nodes, strict=True)), dict(zip(names, ranks, strict=True)), span
            )
        if all(node.is_constant and node.present is None for node in nodes) and not offer.takes("rng"):
            return _constant_call(call, nodes, span)
        shape = _helper_shape(call, nodes, span)
    broadcasts = offer.ranks is not None or bool(offer.distributions)
    traits |= set() if broadcasts else {"opaque"}
    elementwise = broadcasts and not any(ranks)
    present = (
        arithmetic.all_present([n.present for n in nodes], span)
        if elementwise
        else vectors.wholly_present(nodes, span)
    )
    op = calls.broadcasting if broadcasts else calls.sample_by_sample
    return arithmetic.fold(Node(op, tuple(nodes), span, call, shape, rows, "number", present, traits))


def _constant_call(call: Call, nodes: list[Node], span: Span) -> Node:
    try:
        with np.errstate(all="ignore"):
            if isinstance(call.offer, Function) and call.offer.ranks is not None:
                result = calls.broadcasting(Frame(), Node(calls.broadcasting, tuple(nodes), span, call))
            else:
                answer = functools.partial(call.invoke, [node.value for node in nodes])
                result = answer() if call.is_bundled else call.repeatably(answer, answer, span)
            return arithmetic.constant(result, span)
    except Exception as error:
        if type(error) is not SdtError and isinstance(error, SdtError):
            raise
        raise span.error(f"{call.offer.name} failed: {describe(error)}") from error


def _helper_shape(call: Call, nodes: list[Node], span: Span) -> tuple[int, ...]:
    assert isinstance(call.offer, Function)
    if call.offer.ranks is None:
        return np.shape(_trial(call, nodes, lambda node: node.shape))
    stand_ins = [n if n.is_constant else arithmetic.constant(_made_up(n.shape, 0), n.span) for n in nodes]
    return _constant_call(call, stand_ins, span).shape


def _made_up(shape: tuple[int, ...], attempt: int) -> Any:
    uniform = np.random.default_rng([attempt, *shape]).uniform(0.1, 0.9, shape)
    return np.asarray([uniform, np.round(uniform), np.ones(shape)][attempt])


def _trial_shape(node: Node, more: int = 0) -> tuple[int, ...]:
    return (
        node.shape
        if node.rows is None
        else (min(node.full_shape[0] or 7, _MOST_TRIAL_ROWS) + more, *node.shape)
    )


def _trial(call: Call, nodes: list[Node], shape_of: Any) -> Any:
    """What the plugin returns for one made-up sample, or None if it accepts none of them."""
    offer = call.offer
    batched = isinstance(offer, Predictor) and offer.batched and not offer.weighted
    for attempt in range(3):
        values = []
        for node in nodes:
            value = node.value if node.is_constant else _made_up(shape_of(node), attempt)
            if node.kind == "column":
                value = Column(_made_up((*node.shape, 7), attempt))
            values.append(np.stack([value, value]) if batched and not node.is_constant else value)
        try:
            with warnings.catch_warnings(), np.errstate(all="ignore"):
                warnings.simplefilter("ignore")
                extra = {"rng": np.random.default_rng(0)} if offer.takes("rng") else {}
                result = call.invoke(values, **extra)
                return result if isinstance(result, dict) or not batched else np.asarray(result)[0]
        except Exception:
            continue  # if it fails on real samples too, the run reports that, with the sample
    return None


def _predictor(scope: Scope, offer: Predictor, args: dict[str | int, Node], span: Span) -> Node:
    context = scope.context
    _data(args.values())
    if any(arg.rows is not None and scope.is_one_row(arg) for arg in args.values()):
        raise span.error(f"{offer.name} takes whole columns, so it cannot be used inside a block")
    if offer.features:
        features = args[offer.features]
        features = features if features.shape else vectors.stack([features], features.span)
        if features.rows is None or len(features.shape) != 1:
            problem = f"the features must be a column or a list of columns, not {arithmetic.describe_type(features)}"
            raise features.span.error(problem, "Write x or [x, x^2]; join vectors with concat(…).")
        args = args | {offer.features: features, "new": _at_new_member(scope, features, span)}
        args |= _table_rows(scope, offer, args)
    supplied: dict[str, Any] = {"actions": context.actions} | (
        loss_context(scope, context.statements) if offer.features else {}
    )
    supplied["constants"] = tuple(slot for slot, node in args.items() if node.is_constant)
    extras = tuple(
        (name, supplied[name]) for name in offer.supplied() if name in supplied and offer.takes(name)
    )
    call = Call(offer, tuple(args), extras)
    nodes = list(args.values())
    if offer.check is not None:
        named = zip(calls.parameter_names(call), nodes, strict=True)
        try:
            offer.check(**{name: node.value for name, node in named if node.is_constant})
        except Exception as error:
            raise span.error(f"{offer.name} cannot be used so: {describe(error)}") from error
    columns = [node for node in nodes if node.rows is not None]
    if offer.weighted:
        wrap = [not node.is_constant and node.core > 0 for node in nodes]
        nodes = [
            reductions.column(n, n.rows is not None, n.span) if w else n
            for n, w in zip(nodes, wrap, strict=True)
        ]
    if offer.affine and not offer.weighted:
        raise span.error(f"{offer.name} promises affine=True, which needs weighted=True")
    returns, shape = _result_type(scope, call, nodes)
    if returns == "action":
        if not context.actions:
            raise span.error(
                f"{offer.name} gives an action, and there are none", "Put a choose { … } above it."
            )
        call, shape = dataclasses.replace(call, actions=context.actions), (len(context.actions),)
    rows = columns[0].rows if returns == "column" and columns else None
    if returns == "column" and rows is None:  # one value for each element of a vector
        by_priority = sorted(nodes, key=lambda node: node.is_constant)
        shape = next((node.shape[:1] for node in by_priority if node.shape), ())
    call = dataclasses.replace(call, returns_column=rows is not None)
    traits = {"rng"} if offer.takes("rng") or _uses_global_generator(scope, call, nodes) else set()
    if not offer.weighted:
        traits |= set() if offer.batched else {"opaque"}
        traits |= {"order"} if columns and (rows is not None or not offer.order_invariant) else set()
        traits |= {"plugin rows"} if columns else set()
    op = calls.broadcasting if offer.weighted else calls.sample_by_sample
    node = Node(op, tuple(nodes), span, call, shape, rows, own_traits=frozenset(traits))
    return actions.from_vector(node) if returns == "action" else arithmetic.fold(node)


def _table_rows(scope: Scope, offer: Predictor, args: dict[str | int, Node]) -> dict[str | int, Node]:
    """For each argument that a learner asks it of: which rows of a resampled table it holds."""
    if (outcome := scope.context.outcome) is None:
        return {}
    asked = {name: arg for slot, arg in args.items() if offer.takes(name := f"{TABLE_ROW_OF}{slot}")}
    rows = {name: resampling.table_row(outcome, arg, scope.context.statements) for name, arg in asked.items()}
    return {name: row for name, row in rows.items() if row is not None}


def _uses_global_generator(scope: Scope, call: Call, nodes: list[Node]) -> bool:
    """Then it is simulated. If that shows only on real samples, an exact engine refuses it there."""
    offer = call.offer
    assert isinstance(offer, Predictor)
    if offer.features or offer.returns or offer.weighted or call.is_bundled:
        return False

    if (key := ("random", call.token)) not in scope.context.trials:
        scope.context.trials[key] = source_of(lambda: repr(_trial(call, nodes, _trial_shape))) == "global"
    return bool(scope.context.trials[key])


def _result_type(scope: Scope, call: Call, nodes: list[Node]) -> tuple[str, tuple[int, ...]]:
    offer = call.offer
    assert isinstance(offer, Predictor)
    if offer.features or offer.returns:
        return offer.returns or "scalar", () if offer.returns else answer_shape(scope)

    def attempt(more: int) -> tuple[Any, int | None]:
        shape_of = functools.partial(_trial_shape, more=more)
        first = next((node for node in nodes if node.rows is not None), None)
        return _trial(call, nodes, shape_of), None if first is None else shape_of(first)[0]

    def find() -> tuple[str, tuple[int, ...]]:
        result, height = attempt(0)
        if isinstance(result, dict) or np.asarray(result).dtype.kind == "U":
            return "action", ()
        shape = np.shape(result)
        if height is not None and shape[:1] == (height,):
            again = attempt(1)[0]
            if again is None or np.shape(again)[:1] == (height + 1,):
                return "column", shape[1:]
        return "fixed", shape

    key = (call.token, tuple(node.key for node in nodes))
    if key not in scope.context.trials:
        scope.context.trials[key] = find()
    return scope.context.trials[key]


def _at_new_member(scope: Scope, node: Node, span: Span) -> Node:
    """A feature, computed for the member being predicted. What has no rows keeps its training value."""
    given = scope.context.given
    if node.rows is None:
        return node
    if node.variable and node.variable.name in given:
        return given[node.variable.name]
    if node.variable and node.args[0].draws - {d for leaf in node.args[0].leaves for d in leaf.draws}:
        name = node.variable.name
        raise span.error(
            f"the feature '{name}' is not known for a new member", f"Add it: predict … given {name}."
        )
    if node.variable:
        return _at_new_member(scope, node.args[0], span)
    if "order" in node.own_traits:
        raise node.span.error(
            "this feature cannot be computed for a new member, since it needs whole columns"
        )
    args = tuple(_at_new_member(scope, arg, span) for arg in node.args)
    return dataclasses.replace(node, args=args, rows=None, present=None)
