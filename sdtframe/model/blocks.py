"""Checks the lines of a `sample` or `population` block."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from sdtframe import limits
from sdtframe.errors import Span
from sdtframe.graph import arithmetic, distributions, variables, varying
from sdtframe.graph.arithmetic import constant, describe_type
from sdtframe.graph.frame import Frame
from sdtframe.graph.node import Block, Draw, Node, Role, walk
from sdtframe.language.syntax import Syntax
from sdtframe.model import simulators
from sdtframe.model.expressions import Scope
from sdtframe.plugin.distribution import Mixture, Pick

POPULATION = Block("population", None)


@dataclass
class Rows:
    """A checked block."""

    block: Block
    lines: Sequence[Syntax]
    scope: Scope  # as it stood before the block
    variables: dict[str, Node] = field(default_factory=dict)
    hidden: list[Node] = field(default_factory=list)
    staged: bool = False


class BlockChecker:
    def __init__(self, declare: Callable[[Syntax, bool, bool], None]) -> None:
        self.declare = declare  # (name, hidden, in the population)
        self.order = itertools.count()
        self.counts: dict[Block, Node] = {}  # of each block whose number of rows follows the data
        self._checked: set[Block] = set()

    def check(
        self, block: Block, lines: Sequence[Syntax], outer: Scope, declare: bool = True, suffix: str = ""
    ) -> Rows:
        """`suffix` tells the variables of one block of a repeated sample from those of the others."""
        rows = Rows(block, lines, outer.with_names({}))
        scope = dataclasses.replace(outer.with_names({}), in_row=True, earlier=frozenset(self._checked))
        self._checked |= {block} - {POPULATION}
        for line in self._written_out(rows, scope, suffix):
            hidden, name = line.children[0] is not None, line.children[1]
            if name.text in rows.variables:
                raise name.span.error(
                    f"'{name.text}' is already defined in this block", "Rename one of them."
                )
            if declare:
                self.declare(name, hidden, block == POPULATION)
            role: Role = "population" if block == POPULATION else "hidden" if hidden else "visible"
            variable = self.line(line, block, role, scope, name.text + suffix)
            scope.names[name.text] = rows.variables[name.text] = variable
            rows.hidden += [variable] * hidden
        return rows

    def _written_out(self, rows: Rows, scope: Scope, suffix: str) -> Iterator[Syntax]:
        """The lines, with one for each variable of a simulator. The benchmark knows all that it drew."""
        block = rows.block

        def drawn(name: str, distribution: Node) -> Node:
            span, shape = distribution.span, distribution.shape
            draw = variables.draw(Draw(name + suffix, block, next(self.order)), distribution, shape, span)
            role: Role = "population" if block == POPULATION else "hidden"
            rows.hidden.append(variables.variable(name + suffix, role, block, draw, span, shape))
            return rows.hidden[-1]

        for line in rows.lines:
            found = simulators.simulator_of(scope, line)
            yield from [line] if found is None else simulators.as_computed(line, *found, block, scope, drawn)

    def line(self, line: Syntax, block: Block, role: Role, scope: Scope, label: str) -> Node:
        _, name, size, body, condition = line.children
        definition = self.readable(scope, body, block)
        shape = definition.shape
        if size is not None:
            length = scope.integer(size.children[0], "the length of a vector", 1, limits.ELEMENTS)
            if shape not in ((), (length,)):
                raise size.span.error(
                    f"'{name.text}' has {length} elements, and its definition {' × '.join(map(str, shape))}"
                )
            shape = (length,)
        if line.kind == "draw":
            if definition.kind != "distribution":
                problem = f"'~' needs a distribution, and this is {describe_type(definition)}"
                raise body.span.error(problem, "Use '=' for a computed value.")
            definition = self._draw(label, definition, block, shape, body.span)
        elif definition.kind == "distribution":
            raise body.span.error(
                "'=' computes a value, and this is a distribution", "Use '~' to draw from it."
            )
        arithmetic.numbers(definition)
        if 0 in shape:
            raise body.span.error("this vector has no elements")
        if condition is not None:
            mask = self.readable(scope, condition, block)
            if mask.shape not in ((), shape):
                raise condition.span.error(
                    f"the condition is {describe_type(mask)}, which does not fit '{name.text}'"
                )
            definition = arithmetic.only_when(definition, mask, line.span)
        return self._counted(variables.variable(label, role, block, definition, name.span, shape))

    def _counted(self, node: Node) -> Node:
        return varying.counted(node, self.counts[node.rows]) if node.rows in self.counts else node

    def readable(self, scope: Scope, syntax: Syntax, block: Block) -> Node:
        """A line may read its own row, single draws, and in a sample the reductions of earlier rows."""
        (node,) = scope.nodes(syntax)
        exposed = [node] if block != POPULATION else [leaf for leaf in node.leaves if leaf.rows]
        if block != POPULATION and "order" in node.traits:  # rows of two blocks may have been paired
            exposed += [arg for part in walk([node]) for arg in part.args if part.rows == block]
        foreign = {own.rows for own in exposed} - {None, block}
        for leaf in sorted(node.leaves, key=lambda leaf: leaf.detail.name):
            if leaf.detail.role == "new" or leaf.rows in foreign:
                use = next((s for s in syntax.walk() if s.text == leaf.detail.name), syntax)
                advice = "A block cannot pair its rows with those of another. Move both into one block"
                advice += (
                    "." if block == POPULATION else f", or reduce the earlier rows, as in sum({use.text})."
                )
                raise use.span.error(f"'{leaf.detail.name}' belongs to another block", advice)
        return node

    def _draw(self, name: str, distribution: Node, block: Block, shape: tuple[int, ...], span: Span) -> Node:
        if distributions.kind_of(distribution) is Mixture and block != POPULATION:
            return self._mixture(name, distribution, block, shape, span)
        node = variables.draw(Draw(name, block, next(self.order)), distribution, shape, span)
        if not distribution.leaves and not distribution.draws:
            with np.errstate(all="ignore"):
                variables.checked_distribution(Frame(), node)
        return self._counted(node)

    def _mixture(self, name: str, mixture: Node, block: Block, shape: tuple[int, ...], span: Span) -> Node:
        """Written out as a label and its parts, so that engines can sum over the label and see a rare one."""
        weights, *parts = mixture.args
        label = self._draw(
            f"the part of {name}", distributions.construct(Pick, {"probs": weights}, span), block, shape, span
        )
        drawn = [self._draw(f"part {k} of {name}", part, block, shape, span) for k, part in enumerate(parts)]
        result = drawn[0]
        for index, part in enumerate(drawn[1:], 1):
            result = arithmetic.choose_between(
                arithmetic.compare("==", label, constant(index, span), span), part, result, span
            )
        return result
