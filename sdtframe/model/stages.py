"""Checks a `stages` block, and what steers sampling: a `stop when`, or a count that follows the data."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Sequence

from sdtframe import limits
from sdtframe.errors import suggest
from sdtframe.graph import arithmetic, logic, stages, variables, varying
from sdtframe.graph.arithmetic import describe_type
from sdtframe.graph.node import Block, Node, Role
from sdtframe.graph.stages import Chain, Exit
from sdtframe.language.syntax import Syntax
from sdtframe.model.blocks import BlockChecker, Rows
from sdtframe.model.expressions import Scope
from sdtframe.model.posteriors import with_complement
from sdtframe.model.rules import refuse_leaks
from sdtframe.numerics.arrays import Array

STAGE = "stage"
_SURE_STAGES = 30  # a guess at the work: a chain that may stop runs so many, and the root of the rest


def _steering(scope: Scope, syntax: Syntax, what: str) -> Node:
    node = scope.number(syntax)
    advice = "What steers sampling sees only visible data, designs and constants."
    refuse_leaks(scope, syntax, node, what, advice)
    if node.core or "new" in node.roles:
        found = "a new member's covariate" if "new" in node.roles else describe_type(node)
        raise syntax.span.error(f"{what} must be one number from the sample, and this is {found}")
    return filled(node)


def filled(node: Node) -> Node:
    """Undefined where it is missing, which is an error only on a sample that can occur."""
    if node.present is None:
        return node
    return arithmetic.raw(
        logic.select, [node.present, node, arithmetic.constant(math.nan, node.span)], node.span
    )


def check_count(
    scope: Scope, syntax: Syntax, what: str, most: int, reference: Callable[[], Array]
) -> tuple[Node, int]:
    """The number of rows or stages, and its value; if that follows the data, a typical one."""
    node = _steering(scope, syntax, what)
    if node.is_constant or "rng" in node.traits:
        return node, scope.integer(syntax, what, 0, most)
    return node, varying.typical_count(node, reference())


def check_stages(
    blocks: BlockChecker, block: Block, statement: Syntax, outer: Scope, reference: Callable[[], Array]
) -> Rows:
    written, *lines = statement.children
    count, most = check_count(outer, written, "the number of stages", limits.STAGES, reference)
    stage = stages.at_start(STAGE, "visible", block, (), statement.span)
    start = _starting_values(blocks, block, [line for line in lines if line.kind == "carry"], outer)
    carried = {
        name: stages.at_start(name, v.detail.role, block, v.shape, v.span) for name, v in start.items()
    }
    scope, exits = outer.with_names(carried | {STAGE: stage}), list[Exit]()
    updates: dict[str, list[Node]] = {name: [] for name in carried}

    def leave(condition: Node) -> None:
        values = tuple(scope.names[name] for name in carried)
        if exits and exits[-1].values == values and condition.draws <= exits[-1].condition.draws:
            earlier = exits.pop().condition
            condition = arithmetic.connect(logic.either, [earlier, condition], earlier.span)
        exits.append(Exit(condition, values))

    for line in lines:
        if line.kind == "stop":
            leave(_steering(scope, line.children[0], "the decision to stop"))
        elif line.kind == "next":
            new = scope.names[line.children[0].text] = _next(blocks, block, line, scope, carried)
            updates[line.children[0].text].append(new)
        elif line.kind != "carry":
            hidden, name = line.children[0] is not None, line.children[1]
            blocks.declare(name, hidden, False)
            scope.names[name.text] = blocks.line(line, block, _role(line), scope, name.text)
            advice = "It is made anew at each stage. To keep it, or a total of it, use carry and next."
            outer.context.unusable.setdefault(name.text, advice)
    may_stop = bool(exits)
    leave(arithmetic.compare(">=", stage, count, written.span))
    typical = min(most, _SURE_STAGES + math.isqrt(most)) if may_stop else most
    chain = Chain(block, count, stage, tuple(carried.values()), tuple(start.values()), tuple(exits), typical)
    for place, values in enumerate(updates.values()):
        chain = with_complement(chain, place, values)
    rows = Rows(block, lines, outer.with_names({}), staged=True)
    *parts, last = stages.ends(chain, next(blocks.order), statement.span)
    for own, part in [*zip(carried.values(), parts, strict=False), (stage, last)]:
        name, role = own.detail.name, own.detail.role
        rows.variables[name] = variables.variable(name, role, block, part, own.span, own.shape)
    return rows


def _role(line: Syntax) -> Role:
    return "visible" if line.children[0] is None else "hidden"


def _starting_values(
    blocks: BlockChecker, block: Block, lines: Sequence[Syntax], outer: Scope
) -> dict[str, Node]:
    start: dict[str, Node] = {}
    for line in lines:
        hidden, name = line.children[:2]
        blocks.declare(name, hidden is not None, False)
        as_computed = dataclasses.replace(line, kind="compute", children=(*line.children, None))
        node = blocks.line(as_computed, block, _role(line), outer.with_names(start), name.text)
        start[name.text] = variables.variable(
            name.text, _role(line), block, filled(node), name.span, node.shape
        )
    return start


def _next(blocks: BlockChecker, block: Block, line: Syntax, scope: Scope, carried: dict[str, Node]) -> Node:
    name, body = line.children
    if name.text not in carried:
        advice = suggest(name.text, carried, f"Give it a first value: carry {name.text} = 0")
        raise name.span.error(f"'{name.text}' is not carried by these stages", advice)
    old, node = carried[name.text], blocks.readable(scope, body, block)
    arithmetic.numbers(node)
    if node.shape not in ((), old.shape):
        raise body.span.error(f"'{name.text}' is {describe_type(old)}, and this is {describe_type(node)}")
    return variables.variable(name.text, old.detail.role, block, filled(node), name.span, old.shape)
