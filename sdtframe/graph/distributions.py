"""Distributions as values, and their exact moments and quantiles."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sdtframe.errors import Span
from sdtframe.graph import arithmetic, variables, vectors
from sdtframe.graph.frame import Frame, widen
from sdtframe.graph.node import Node
from sdtframe.numerics.arrays import Array, numeric
from sdtframe.plugin.distribution import Distribution, Mixture
from sdtframe.plugin.shadowing import unshadowed


@dataclass(frozen=True)
class Family:
    """The detail of a distribution node: its class, and the parameter that each argument fills."""

    kind: type[Distribution]
    parameters: tuple[str, ...] = ()

    @property
    def token(self) -> str:
        return f"{self.kind.name or self.kind.__name__}{self.parameters}"


def kind_of(node: Node) -> type[Distribution]:
    """The class behind a distribution node, or behind a draw."""
    return (node if node.kind == "distribution" else node.args[0]).detail.kind


def parameters(frame: Frame, node: Node) -> dict[str, Any]:
    kind = node.detail.kind
    outer = len(node.shape) - kind.multivariate
    given: dict[str, Any] = {}
    for name, arg in zip(node.detail.parameters, node.args, strict=True):
        rank = outer + kind.ranks.get(name, 0)
        given[name] = arg.value if arg.kind == "text" else numeric(frame.lifted(arg, node.rows, rank))
    return given


def _construct(frame: Frame, node: Node) -> Distribution:
    return unshadowed(node.detail.kind(**parameters(frame, node)))


def construct(kind: type[Distribution], args: dict[str, Node], span: Span) -> Node:
    numeric_args = {name: arg for name, arg in args.items() if arg.kind != "text" or name in kind.ranks}
    arithmetic.numbers(*numeric_args.values())
    outer = outer_shape(numeric_args, kind.ranks, span)
    event = next(iter(args.values())).shape[-1:] if kind.multivariate else ()
    for name, rank in kind.ranks.items():
        if event and name in args and args[name].shape[-rank:] != event * rank:
            raise args[name].span.error(f"'{name}' does not fit a draw of {event[0]} elements")
    rows, traits = arithmetic.joint_rows(list(args.values()), span)
    present = vectors.wholly_present(list(args.values()), span)
    detail = Family(kind, tuple(args))
    return Node(
        _construct, tuple(args.values()), span, detail, outer + event, rows, "distribution", present, traits
    )


def outer_shape(args: dict[str, Node], ranks: dict[str, int], span: Span) -> tuple[int, ...]:
    """The shape over which a call is repeated, once each argument has given up its own axes."""
    shapes = []
    for name, arg in args.items():
        rank = ranks.get(name, 0)
        if len(arg.shape) < rank or 0 in arg.shape[len(arg.shape) - rank :]:
            wanted = "a vector, such as [0.2, 0.8]" if rank == 1 else "a matrix, such as [[1, 0], [0, 1]]"
            raise arg.span.error(f"'{name}' must be {wanted}, and this is {arithmetic.describe_type(arg)}")
        shapes.append(arg.shape[: len(arg.shape) - rank])
    return arithmetic.joint_shape(shapes, span)


def _mixture(frame: Frame, node: Node) -> Distribution:
    weights, *parts = node.args
    return Mixture(numeric(frame.lifted(weights, node.rows, len(node.shape) + 1)), [frame[p] for p in parts])


def mixture(weights: Node, parts: Sequence[Node], span: Span) -> Node:
    arithmetic.numbers(weights)
    if weights.shape[-1:] != (len(parts),):
        raise weights.span.error(f"mixture needs a vector of {len(parts)} weights, one for each part")
    for part in parts:
        if part.kind != "distribution" or kind_of(part).multivariate:
            advice = "Write a fixed value c as normal(c, 0). For vectors, draw a hidden label and use 'if'."
            raise part.span.error("the parts of a mixture must be distributions of one number", advice)
    shape = arithmetic.joint_shape([weights.shape[:-1], *(part.shape for part in parts)], span)
    rows, traits = arithmetic.joint_rows([weights, *parts], span)
    aligned = [variables.reshaped(part, rows, shape) for part in parts]
    present = vectors.wholly_present([weights, *parts], span)
    return Node(
        _mixture, (weights, *aligned), span, Family(Mixture), shape, rows, "distribution", present, traits
    )


def defined_where_valid(result: Any, *distributions: Distribution) -> Array:
    for distribution in distributions:
        valid = np.asarray(distribution.valid())
        if not valid.all():
            result = np.where(valid[..., None] if distribution.multivariate else valid, result, np.nan)
    return np.asarray(result)


def _summary(frame: Frame, node: Node) -> Array:
    distribution = frame[node.args[0]]
    level = [numeric(frame.lifted(arg, node.rows, len(node.shape))) for arg in node.args[1:]]
    return widen(defined_where_valid(getattr(distribution, node.detail)(*level), distribution), node.shape)


def summary_of(node: Node) -> str | None:
    """The method of a distribution that `node` calls, if it is such a summary."""
    return node.detail if node.op is _summary else None


def summary(method: str, distribution: Node, level: Sequence[Node], span: Span) -> Node:
    """The mean, var or quantile of a distribution."""
    arithmetic.numbers(*level)
    shape = arithmetic.joint_shape([distribution.shape, *(arg.shape for arg in level)], span)
    rows, traits = arithmetic.joint_rows([distribution, *level], span)
    args = (variables.reshaped(distribution, rows, shape), *level)
    return arithmetic.fold(
        Node(_summary, args, span, method, shape, rows, "number", distribution.present, traits)
    )
