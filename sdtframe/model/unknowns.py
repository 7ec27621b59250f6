"""Checks a `state` statement, and the intervals and sets that follow `in`."""

from __future__ import annotations

import numpy as np

from sdtframe import limits
from sdtframe.errors import SdtError, describe, suggest
from sdtframe.graph.node import Node
from sdtframe.language.syntax import Syntax
from sdtframe.model.arguments import bind_named, split_call
from sdtframe.model.expressions import Scope
from sdtframe.model.problem import Unknown
from sdtframe.numerics.arrays import Array, numeric, tidy
from sdtframe.plugin.region import Region


def is_interval(domain: Syntax) -> bool:
    return domain.kind == "list" and len(domain.children) == 2


def interval(scope: Scope, domain: Syntax, shape: tuple[int, ...] = ()) -> tuple[Array, Array]:
    ends = []
    for syntax in domain.children:
        end = scope.fixed(syntax, "the end of an interval")
        if end.kind != "number" or end.shape not in ((), shape):
            raise syntax.span.error("the end of an interval must be a number, or one for each element")
        if not np.all(np.abs(end.detail.value) < 1e300):
            raise syntax.span.error(
                "an interval must be finite", "Use a bound well beyond any plausible value."
            )
        ends.append(tidy(np.broadcast_to(end.detail.value, shape)))
    if np.any(ends[0] > ends[1]):
        raise domain.span.error("this interval is empty: it starts above its end", "Write [lowest, highest].")
    return ends[0], ends[1]


def finite_set(scope: Scope, domain: Syntax) -> list[Node]:
    members = list(dict.fromkeys(scope.members(domain)))
    if not members:
        raise domain.span.error("this set is empty")
    for member in members:
        if member.shape or member.kind != members[0].kind:
            raise domain.span.error("the members of this set must be all single numbers or all text")
        if member.kind == "number" and not np.isfinite(member.detail.value):
            raise domain.span.error("the members of this set must be finite")
    return members


def check_unknown(scope: Scope, statement: Syntax, start: int) -> Unknown:
    name, size, domain, grid = statement.children
    shape = (
        ()
        if size is None
        else (scope.integer(size.children[0], "the length of a state", 1, limits.STATE_ELEMENTS),)
    )
    count = shape[0] if shape else 1
    if start + count > limits.UNKNOWNS:
        raise name.span.error(f"a model may have {limits.UNKNOWNS} unknowns at most")
    values, region, family = None, None, ""
    if is_interval(domain):
        lower, upper = interval(scope, domain, shape)
    elif _names_family(scope, domain):
        family = split_call(domain)[0].text
        region = _region(scope, domain, name, count if shape else None)
        lower, upper = region.lower, region.upper
    else:
        members = finite_set(scope, domain)
        if members[0].kind == "text":
            raise domain.span.error(
                "the values of a state must be numbers", "Number the cases, and use 'if'."
            )
        values = np.unique(tidy([member.detail.value for member in members]))
        lower, upper = values[0], values[-1]
    if grid is not None and not is_interval(domain):
        raise grid.span.error("only an interval takes a grid", "Remove it.")
    points = None if grid is None else scope.integer(grid, "the size of a grid", 1, limits.GRID_STATES)
    lower, upper = (np.broadcast_to(numeric(end), (count,)) for end in (lower, upper))
    return Unknown(
        name.text, name.span, shape, slice(start, start + count), lower, upper, values, points, region, family
    )


def _names_family(scope: Scope, domain: Syntax) -> bool:
    if domain.kind not in ("NAME", "call"):
        return False
    name, registry = split_call(domain)[0], scope.context.registry
    if name.text in registry.families:
        return domain.kind == "call" or name.text not in scope.names
    unknown = name.text not in scope.names and name.text not in registry.callables
    if unknown and (advice := suggest(name.text, registry.families, " ").strip()):
        raise name.span.error(f"unknown state family '{name.text}'", advice)
    return False


def _region(scope: Scope, domain: Syntax, name: Syntax, size: int | None) -> Region:
    family = scope.context.registry.families[split_call(domain)[0].text]
    if size is None:
        raise name.span.error(
            f"{family.name} is a set of vectors", f"Give a length: state {name.text}[3] in …"
        )
    arguments = bind_named(domain, family.signature())
    values = {
        key: scope.fixed(value, f"an argument of {family.name}").value for key, value in arguments.items()
    }
    try:
        region: Region = family.function(size, **values)
        if not np.all(np.isfinite(np.broadcast_to(numeric(region.upper) - region.lower, (size,)))):
            raise SdtError("its bounds must be finite")
    except Exception as error:
        raise domain.span.error(f"{family.name} cannot be used so: {describe(error)}") from error
    return region
