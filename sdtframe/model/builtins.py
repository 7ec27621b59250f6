"""The functions that belong to the language itself, because they need to know about rows or actions."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from sdtframe.errors import suggest
from sdtframe.graph import actions, arithmetic, distributions, logic, reductions, vectors
from sdtframe.graph.arithmetic import constant
from sdtframe.graph.node import Node
from sdtframe.language.syntax import Syntax
from sdtframe.model.expressions import Scope
from sdtframe.model.fallback import fallback

Arguments = dict[Any, Syntax]

_signature = functools.cache(inspect.signature)


@dataclass(frozen=True)
class Builtin:
    build: Callable[[Scope, str, Arguments, Syntax], Node]
    form: Callable[..., None]  # only its signature matters
    summary: str
    reserved: bool = True  # or else a plugin may take its name

    def signature(self) -> inspect.Signature:
        return _signature(self.form)


def _reduction(scope: Scope, method: str, arguments: Arguments, call: Syntax) -> Node:
    nodes = dict(zip(arguments, scope.nodes(*arguments.values()), strict=True))
    source = nodes.pop("values") if "values" in nodes else nodes.pop(0)
    if source.kind == "distribution":
        return _exact(method, source, nodes, call)
    if scope.is_one_row(source) and source.rows is not None and not source.shape:
        advice = "Inside a block a name is one row's value. Reduce over rows in a let or a predictor."
        raise call.span.error(f"{method} has nothing to reduce here", advice)
    data = reductions.column(source, source.rows is not None and not scope.is_one_row(source), call.span)
    return reductions.reduce(method, data, nodes, call.span)


def _exact(method: str, distribution: Node, options: dict[str, Node], call: Syntax) -> Node:
    if method in ("sum", "count", "min", "max") or "default" in options:
        raise call.span.error("a distribution has a mean, var, sd, median and quantile, and takes no default")
    level = [constant(0.5, call.span)] if method == "median" else list(options.values())
    node = distributions.summary(
        {"sd": "var", "median": "quantile"}.get(method, method), distribution, level, call.span
    )
    return (
        arithmetic.elementwise(arithmetic.power, [node, constant(0.5, call.span)], call.span)
        if method == "sd"
        else node
    )


def _extreme(scope: Scope, method: str, arguments: Arguments, call: Syntax) -> Node:
    if 1 not in arguments:
        return _reduction(scope, method, arguments, call)
    if "default" in arguments:
        raise arguments["default"].span.error(f"{method} of several values takes no default")
    function = arithmetic.lowest if method == "min" else arithmetic.highest
    return arithmetic.elementwise(function, scope.operands(*arguments.values()), call.span)


def _quantifier(scope: Scope, name: str, arguments: Arguments, call: Syntax) -> Node:
    holds = arithmetic.elementwise(logic.truth, scope.nodes(arguments["values"]), call.span)
    data = reductions.column(holds, holds.rows is not None and not scope.is_one_row(holds), call.span)
    default = {"default": constant(name == "all", call.span)}
    return reductions.reduce("min" if name == "all" else "max", data, default, call.span)


def _absolute(scope: Scope, name: str, arguments: Arguments, call: Syntax) -> Node:
    return arithmetic.elementwise(arithmetic.absolute, scope.nodes(arguments["x"]), call.span)


def _observed(scope: Scope, name: str, arguments: Arguments, call: Syntax) -> Node:
    return arithmetic.presence(scope.number(arguments["x"]), call.span)


def _actions(scope: Scope, name: str, arguments: Arguments, call: Syntax) -> Node:
    known = scope.context.named_actions
    if not known:
        raise call.span.error(
            f"{name} picks among actions, and there are none", "Put a choose { … } above it."
        )
    if not arguments:
        raise call.span.error(
            f"{name} needs a value for at least one action", f"Write {name}({next(iter(known))} = …)."
        )
    for keyword, _ in (argument.children for argument in call.children[1:]):
        if keyword.text not in known:
            raise keyword.span.error(f"'{keyword.text}' is not an action", suggest(keyword.text, known))
    nodes: dict[int, Node] = {}
    for keyword, node in zip(arguments, scope.nodes(*arguments.values()), strict=True):
        options = known[keyword].args or (known[keyword],)
        values = vectors.elements(node, len(options), f"'{keyword}'") if known[keyword].args else [node]
        nodes.update(zip(map(actions.position_of, options), values, strict=True))
    return actions.combine(name, nodes, len(scope.context.actions), call.span)


def _mixture(scope: Scope, name: str, arguments: Arguments, call: Syntax) -> Node:
    parts = arguments["parts"]
    if parts.kind not in ("list", "comprehension") or not (nodes := list(scope.items(parts))):
        raise parts.span.error("the parts of a mixture are a list", "Write [normal(0, 1), normal(2, 1)].")
    return distributions.mixture(scope.number(arguments["weights"]), nodes, call.span)


def _fallback(scope: Scope, name: str, arguments: Arguments, call: Syntax) -> Node:
    first, second = scope.paired(scope.nodes(arguments["first"], arguments["second"]))
    return fallback(first, second, call.span)


_DEFAULTED = lambda values, *, default=None: None  # noqa: E731
_EXTREME = lambda values, /, *more, default=None: None  # noqa: E731

BUILTINS = {
    "mean": Builtin(
        _reduction, _DEFAULTED, "The mean of a column's observed rows, a vector or a distribution."
    ),
    "median": Builtin(_reduction, _DEFAULTED, "The median."),
    "var": Builtin(_reduction, _DEFAULTED, "The variance; of values, it divides by count − 1."),
    "sd": Builtin(_reduction, _DEFAULTED, "The square root of var."),
    "quantile": Builtin(_reduction, lambda values, level, *, default=None: None, "An interpolated quantile."),
    "sum": Builtin(_reduction, lambda values: None, "The sum; 0 of nothing."),
    "count": Builtin(_reduction, lambda values: None, "How many values are observed."),
    "min": Builtin(
        _extreme, _EXTREME, "The smallest value of one argument, or element by element of several."
    ),
    "max": Builtin(
        _extreme, _EXTREME, "The largest value of one argument, or element by element of several."
    ),
    "all": Builtin(_quantifier, lambda values: None, "Whether every value is true."),
    "any": Builtin(_quantifier, lambda values: None, "Whether some value is true."),
    "abs": Builtin(_absolute, lambda x: None, "The absolute value."),
    "observed": Builtin(_observed, lambda x: None, "Where a value is not missing."),
    "best": Builtin(
        _actions, lambda **scores: None, "The action with the highest score; ties are split evenly."
    ),
    "mix": Builtin(_actions, lambda **probabilities: None, "Each action with the given probability."),
    "fallback": Builtin(
        _fallback, lambda first, second: None, "The second answer, where the first fails.", False
    ),
    "mixture": Builtin(_mixture, lambda weights, parts: None, "One of the distributions, picked by weight."),
}
