"""Checks a line that draws from a simulator, such as `x[3], y ~ clinic(effect = b)`."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from sdtframe import limits
from sdtframe.graph import arithmetic, vectors
from sdtframe.graph.node import Block, Node
from sdtframe.graph.simulators import simulated
from sdtframe.graph.varying import varies
from sdtframe.language.syntax import Syntax
from sdtframe.model.arguments import bind_named
from sdtframe.model.expressions import Scope
from sdtframe.plugin.simulator import Simulator

ADVICE = "A simulator stands alone after '~' in a sample or a population, as in: x, y ~ clinic(effect = b)."


def simulator_of(scope: Scope, line: Syntax) -> tuple[Simulator, Syntax] | None:
    """The simulator that the line draws from, and its call."""
    call = line.children[-1] if line.kind == "simulate" else line.children[3]
    offer = scope.context.registry.callables.get(call.children[0].text) if call.kind == "call" else None
    if isinstance(offer, Simulator) and line.kind != "compute":
        return offer, call
    if line.kind == "simulate":
        scope.nodes(call)  # which reports a name that is unknown
        raise call.span.error(
            "several variables on one line need a simulator", "Give each a line of its own."
        )
    return None


def as_computed(
    line: Syntax,
    offer: Simulator,
    call: Syntax,
    block: Block,
    scope: Scope,
    drawn: Callable[[str, Node], Node],
) -> list[Syntax]:
    """A line for each variable, which takes its columns from the one hidden variable that `drawn` makes."""
    if varies(block):
        raise call.span.error("a simulator needs a number of rows that is fixed in advance")
    args = {name: scope.nodes(value)[0] for name, value in bind_named(call, offer.signature()).items()}
    for name, arg in args.items():
        if arg.kind != "text":
            arithmetic.numbers(arg)
        if arg.rows is not None or arg.roles & {"population", "new"}:
            raise call.span.error(
                f"'{name}' must be the same for all rows, since {offer.name} makes them in one call"
            )
    columns = [own.children for own in line.children[:-1]] if line.kind == "simulate" else [line.children[:3]]
    layout = tuple(
        (
            name.text,
            1
            if size is None
            else scope.integer(size.children[0], "the length of a vector", 1, limits.ELEMENTS),
        )
        for _, name, size in columns
    )
    joint = drawn(
        ", ".join(name for name, _ in layout) + f" ~ {offer.name}", simulated(offer, args, layout, call.span)
    )
    condition, lines, start = None if line.kind == "simulate" else line.children[4], [], 0
    for (hidden, name, size), (_, length) in zip(columns, layout, strict=True):
        positions = np.asarray(start) if size is None else start + np.arange(length)
        source = Syntax("NAME", name.span, f"{name.text} as simulated")  # no model can write this name
        scope.names[source.text], start = vectors.take(joint, positions, 0, name.span), start + length
        lines.append(Syntax("compute", line.span, line.text, (hidden, name, size, source, condition)))
    return lines
