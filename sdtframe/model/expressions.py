"""Checks an expression and builds its node."""

from __future__ import annotations

import dataclasses
import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from sdtframe import limits
from sdtframe.errors import Span, suggest
from sdtframe.graph import actions, arithmetic, distributions, groups, logic, varying, vectors
from sdtframe.graph.arithmetic import constant, describe_type
from sdtframe.graph.node import Block, Node
from sdtframe.graph.reductions import FEWEST_ROWS
from sdtframe.language.syntax import Syntax
from sdtframe.numerics.arrays import Array
from sdtframe.numerics.rounding import whole
from sdtframe.plugin.registry import Registry

_WORDS = {"true": True, "false": False, "True": True, "False": False, "pi": math.pi, "inf": math.inf}


@dataclass
class Context:
    """What all the scopes of one model share."""

    registry: Registry
    call: Callable[[Scope, Syntax], Node]
    defined_on: dict[str, int]  # every name in the file → its line, to explain a use that comes too early
    actions: tuple[str, ...] = ()
    named_actions: dict[str, Node] = field(default_factory=dict)  # each line of `choose`
    given: dict[str, Node] = field(default_factory=dict)  # new.x
    outcome: Node | None = None  # of `predict`
    columns: dict[str, tuple[str, ...]] = field(default_factory=dict)  # of each `data` table
    statements: Sequence[Syntax] = ()
    unusable: dict[str, str] = field(default_factory=dict)  # name → why
    trials: dict[Any, Any] = field(default_factory=dict)  # what trial calls of plugins returned
    repeats: bool = False  # some sample is repeated with `for`
    work: int = 0


@dataclass(frozen=True)
class Scope:
    context: Context
    names: dict[str, Node]
    in_row: bool = False  # inside a block, a variable is one row's value and not a column
    earlier: frozenset[Block] = frozenset()  # but those of these blocks are columns there too
    block: int | None = None  # a variable of a repeated sample stands for its column in this block
    shared: dict[int, dict[Any, Node]] | None = None  # see `sharing`

    def with_names(self, names: dict[str, Node]) -> Scope:
        return dataclasses.replace(self, names=self.names | names)

    def is_one_row(self, node: Node) -> bool:
        return self.in_row and node.rows not in self.earlier

    def node(self, syntax: Syntax) -> Node:
        if self.shared is None or id(syntax) not in self.shared:
            return self._checked(syntax)
        known, key = self.shared[id(syntax)], (self.in_row, self.block)
        if key not in known:
            known[key] = self._checked(syntax)
        return known[key]

    def sharing(self, body: Syntax, varying: Iterable[str]) -> Scope:
        """For checking `body` many times over: its parts that mention no `varying` name are checked once."""
        loops = (part.children[1].text for part in body.walk() if part.kind == "comprehension")
        names = {*varying, *loops}
        fixed = (part for part in body.walk() if not any(inner.text in names for inner in part.walk()))
        return dataclasses.replace(self, shared={id(part): {} for part in fixed})

    def _checked(self, syntax: Syntax) -> Node:
        self.spend(1, syntax.span)
        if syntax.kind == "call":
            return varying.without_positions(self.context.call(self, syntax))
        if syntax.kind in ("set", "range"):
            return vectors.stack(self.members(syntax), syntax.span)
        node: Node = getattr(self, f"_{syntax.kind.lower()}")(syntax, *syntax.children)
        self.spend(node.size // 1000 if node.is_constant and syntax.kind != "NAME" else 0, syntax.span)
        return varying.without_positions(node)

    def spend(self, work: int, span: Span, ahead: int = 0) -> None:
        self.context.work += work
        if self.context.work + ahead > limits.GRAPH_NODES:
            raise span.error(
                f"written out in full, the model has more than {limits.GRAPH_NODES:,} operations"
            )

    def number(self, syntax: Syntax) -> Node:
        node = self.node(syntax)
        arithmetic.numbers(placed(node, syntax.span))
        return node

    def fixed(self, syntax: Syntax, what: str) -> Node:
        node = self.node(syntax)
        if not node.is_constant or node.present is not None:
            advice = "It may use constants and designs only. To bound one state by another, use require."
            raise syntax.span.error(f"{what} must be fixed in advance", advice)
        if node.kind == "number" and np.isnan(node.detail.value).any():
            raise syntax.span.error(f"{what} is undefined")
        return node

    def integer(self, syntax: Syntax, what: str, low: float, high: float) -> int:
        node = self.fixed(syntax, what)
        if node.kind != "number" or node.shape:
            raise syntax.span.error(f"{what} must be one number, and this is {describe_type(node)}")
        value = float(whole(node.detail.value))
        if not low <= value <= high:
            raise syntax.span.error(f"{what} must be from {low:,} to {high:,}, and this is {value:.10g}")
        if not value.is_integer():
            raise syntax.span.error(
                f"{what} must be a whole number, not {value:.10g}", "Use round, floor or ceil."
            )
        return int(value)

    def members(self, syntax: Syntax) -> list[Node]:
        """The members of a set, in the order written."""
        if syntax.kind == "range":
            low, high = (
                self.integer(end, "the end of a range", -(10**15), 10**15) for end in syntax.children
            )
            self._within_limit(high - low + 1, syntax.span)
            return [constant(value, syntax.span) for value in range(low, high + 1)]
        if syntax.kind == "set":
            return [self.fixed(member, "a member of a set") for member in syntax.children]
        node = self.fixed(syntax, "a set")
        if not node.shape:
            raise syntax.span.error(
                "expected a set", f"Write {{{syntax.text}}} for one value, or 1..10 for a range."
            )
        self._within_limit(node.shape[0], syntax.span)
        return [constant(value, syntax.span) for value in node.detail.value]

    def _within_limit(self, count: int, span: Span) -> None:
        if count > limits.SET_MEMBERS:
            raise span.error(f"a set may have {limits.SET_MEMBERS:,} members at most, and this has {count:,}")
        self.spend(max(0, count) // 4, span)

    def items(self, syntax: Syntax) -> Iterator[Node]:
        """The items of a list or a comprehension, which need not be numbers."""
        if syntax.kind == "list":
            yield from self.nodes(*syntax.children)
            return
        body, name, domain = syntax.children
        inner = self.with_names({})
        members, before = self.members(domain), self.context.work
        for position, member in enumerate(members):
            inner.names[name.text] = member
            yield placed(inner.node(body), body.span)
            if position == 0:  # refuse now what the rest will come to
                self.spend(0, syntax.span, ahead=(self.context.work - before) * (len(members) - 1) // 2)

    def nodes(self, *parts: Syntax) -> list[Node]:
        return [placed(self.node(part), part.span) for part in parts]

    def operands(self, *parts: Syntax) -> list[Node]:
        return self.paired(self.nodes(*parts))

    def paired(self, nodes: list[Node]) -> list[Node]:
        """Nodes that will meet element by element. A vector that came from rows pairs with a column."""
        plain = next((node for node in nodes if node.rows is not None and not node.shape), None)
        if plain is None or plain.rows is None or self.is_one_row(plain):
            return nodes
        for index, node in enumerate(nodes):
            if node.kind == "number" and node.rows is None and node.shape == plain.full_shape:
                if "from rows" in node.traits:
                    nodes[index] = vectors.as_column(node, plain.rows, node.span)
                elif node.shape != (1,):
                    raise node.span.error(
                        "this vector is as long as the column beside it, so it could mean one value for each "
                        "row or the whole vector in every row",
                        "For a weighted sum of rows write y @ w; otherwise use a comprehension.",
                    )
        return nodes

    def _number(self, syntax: Syntax) -> Node:
        if re.match(r"0\d", syntax.text):
            advice = "Write numbers without thousands separators and with a decimal point: 1000, 0.05."
            raise syntax.span.error("a number cannot start with 0 and another digit", advice)
        return constant(float(syntax.text), syntax.span)

    def _string(self, syntax: Syntax) -> Node:
        return constant(syntax.text[1:-1], syntax.span)

    def _name(self, syntax: Syntax) -> Node:
        name, context = syntax.text, self.context
        if name in self.names:
            return self._in_block(self.names[name])
        if name in _WORDS:
            return constant(_WORDS[name], syntax.span)
        if name in context.unusable:
            raise syntax.span.error(f"'{name}' cannot be used here", context.unusable[name])
        if context.defined_on.get(name, 0) >= syntax.span.line:
            advice = f"It is defined on line {context.defined_on[name]}; a name is defined before it is used."
        elif name in context.registry.callables or name in (*FEWEST_ROWS, "best"):
            advice = f'Call a function as {name}(…), and put text in quotes: "{name}".'
        else:
            advice = suggest(name, self.names, "Define it first, with const, state, design or let.")
        raise syntax.span.error(f"unknown name '{name}'", advice)

    def _in_block(self, node: Node) -> Node:
        return node.args[self.block] if node.kind == "samples" and self.block is not None else node

    def _group(self, syntax: Syntax, inner: Syntax) -> Node:
        return self.node(inner)

    def _when(self, syntax: Syntax, value: Syntax, condition: Syntax) -> Node:
        node, mask = self.operands(value, condition)
        return arithmetic.only_when(node, mask, syntax.span)

    def _conditional(self, syntax: Syntax, test: Syntax, yes: Syntax, no: Syntax) -> Node:
        settled = self.number(test)
        if settled.is_constant and not settled.shape and not np.isnan(settled.value):
            return self.node(yes if settled.value else no)
        condition, a, b = self.paired([placed(settled, test.span), *self.nodes(yes, no)])
        if a.kind == b.kind == "action":
            return actions.either(condition, a, b, syntax.span)
        if a.kind == b.kind == "distribution":
            weights = [arithmetic.elementwise(f, [condition], test.span) for f in (logic.truth, logic.negate)]
            if condition.shape:
                raise test.span.error("a choice between distributions needs one condition, not a vector")
            return distributions.mixture(vectors.stack(weights, test.span), [a, b], syntax.span)
        if a.kind != b.kind:
            raise b.span.error(f"one branch gives {describe_type(a)}, and the other {describe_type(b)}")
        return arithmetic.choose_between(condition, a, b, syntax.span)

    def _disjunction(self, syntax: Syntax, *parts: Syntax) -> Node:
        return arithmetic.connect(logic.either, self.operands(*parts), syntax.span)

    def _conjunction(self, syntax: Syntax, *parts: Syntax) -> Node:
        return arithmetic.connect(logic.both, self.operands(*parts), syntax.span)

    def _logical_not(self, syntax: Syntax, part: Syntax) -> Node:
        return arithmetic.elementwise(logic.negate, self.operands(part), syntax.span)

    def _comparison(self, syntax: Syntax, *parts: Syntax) -> Node:
        sides = self.operands(*parts[::2])
        links = [
            arithmetic.compare(op.text, a, b, syntax.span)
            for op, a, b in zip(parts[1::2], sides, sides[1:], strict=False)
        ]
        return links[0] if len(links) == 1 else arithmetic.connect(logic.both, links, syntax.span)

    def _sum(self, syntax: Syntax, *parts: Syntax) -> Node:
        signs = [1, *(1 if operator.kind == "PLUS" else -1 for operator in parts[1::2])]
        return arithmetic.add(self.operands(*parts[::2]), signs, syntax.span)

    def _signed(self, syntax: Syntax, sign: Syntax, part: Syntax) -> Node:
        factors = [constant(1 if sign.kind == "PLUS" else -1, sign.span), *self.operands(part)]
        return arithmetic.elementwise(arithmetic.multiply_factors, factors, syntax.span, (1, 1))

    def _term(self, syntax: Syntax, *parts: Syntax) -> Node:
        def product(factors: list[Node], operators: Any) -> Node:
            powers = (1, *(1 if operator.kind == "TIMES" else -1 for operator in operators))
            return arithmetic.elementwise(arithmetic.multiply_factors, factors, syntax.span, powers)

        if all(operator.kind != "AT" for operator in parts[1::2]):
            return product(self.operands(*parts[::2]), parts[1::2])
        result = self.node(parts[0])
        for operator, part in zip(parts[1::2], parts[2::2], strict=True):
            pair = [result, *self.operands(part)]
            if operator.kind == "AT":
                left, right = (self.vector(side, 1) for side in pair)
                result = arithmetic.matrix_product(
                    left, right, vectors.wholly_present([left, right], syntax.span), syntax.span
                )
            else:
                result = product(self.paired(pair), [operator])
        return result

    def vector(self, node: Node, rank: int) -> Node:
        """Where `rank` element axes are needed and a column has one too few, its rows serve as the first."""
        if (
            not self.is_one_row(node)
            and node.rows is not None
            and node.kind == "number"
            and len(node.shape) == rank - 1
        ):
            return vectors.as_vector(node, node.span)
        return node

    def _power(self, syntax: Syntax, base: Syntax, exponent: Syntax) -> Node:
        return arithmetic.elementwise(arithmetic.power, self.operands(base, exponent), syntax.span)

    def _list(self, syntax: Syntax, *parts: Syntax) -> Node:
        return vectors.stack(list(self.items(syntax)), syntax.span)

    _comprehension = _list

    def _attribute(self, syntax: Syntax, owner: Syntax, name: Syntax) -> Node:
        if (columns := self.context.columns.get(owner.text)) is not None:
            spelt = ["_".join(column.split()).casefold() for column in columns]
            if name.text not in columns and spelt.count(name.text.casefold()) == 1:  # as in "Std Error"
                columns = tuple(name.text if each == name.text.casefold() else "" for each in spelt)
            if name.text not in columns:
                advice = suggest(
                    name.text, columns, "" if columns else "It has no named columns: index it with [ ]."
                )
                raise name.span.error(f"the data '{owner.text}' has no numeric column '{name.text}'", advice)
            return vectors.take(self.node(owner), np.asarray(columns.index(name.text)), 1, syntax.span)
        if owner.text != "new":
            advice = "Functions are called by their plain name, as in mean(y)."
            raise syntax.span.error("only 'new' and data tables take a '.'", advice)
        if name.text not in self.context.given:
            advice = suggest(
                name.text, self.context.given, f"Write 'predict … given {name.text}' above this line."
            )
            raise name.span.error(f"'{name.text}' is not given", advice)
        return self.context.given[name.text]

    def _index(self, syntax: Syntax, source: Syntax, *subscripts: Syntax) -> Node:
        if source.kind == "NAME" and groups.is_group(self.names.get(source.text)):
            return self._member(syntax, self.names[source.text], *subscripts)
        node, axis = self.vector(placed(self.node(source), source.span), 1), 0
        for subscript in subscripts:
            if axis >= len(node.shape) or node.kind not in ("number", "text"):
                raise subscript.span.error(f"{describe_type(node)} cannot be indexed here")
            if subscript.kind == "slice":
                node, axis = (
                    vectors.take(node, self._slice(subscript, node.shape[axis]), axis, syntax.span),
                    axis + 1,
                )
                continue
            position = self.number(subscript)
            if position.is_constant:
                node = vectors.take(
                    node, self._positions(position, subscript, node.shape[axis]), axis, syntax.span
                )
            elif position.shape and (axis or len(position.shape) > 1):
                raise subscript.span.error("an index that varies must be one number here")
            elif position.shape:
                each = (
                    vectors.take(position, np.asarray(k), 0, subscript.span) for k in range(position.size)
                )
                self.spend(position.size, syntax.span)
                node = vectors.stack([vectors.gather(node, one, 0, syntax.span) for one in each], syntax.span)
            else:
                node = vectors.gather(node, position, axis, syntax.span)
            axis += len(position.shape)
        return node

    def _member(self, syntax: Syntax, group: Node, subscript: Syntax, *others: Syntax) -> Node:
        members = group.args
        if others:
            raise others[0].span.error("this takes one index", "For a row of one sample, write y[0][3].")
        if subscript.kind == "slice":
            chosen = [members[k] for k in self._slice(subscript, len(members))]
            if not chosen:
                raise subscript.span.error("this slice is empty")
            return self._in_block(groups.group(chosen, syntax.span))
        position = self.number(subscript)
        if position.core:
            raise subscript.span.error(f"this index must be one number, and it is {describe_type(position)}")
        if position.is_constant:
            return members[int(self._positions(position, subscript, len(members)))]
        if group.kind == "samples":
            advice = "Reduce first and then index, as in mean(y)[k]."
            raise subscript.span.error("which sample is meant must be fixed in advance", advice)
        return actions.numbered(members, position, syntax.span)

    def _positions(self, position: Node, syntax: Syntax, length: int) -> Array:
        # Only a minus sign that is typed counts from the end: x[j - 1] at j = 0 is a slip.
        values = whole(position.detail.value) + (
            length if syntax.kind == "signed" and np.all(position.value < 0) else 0
        )
        if not np.all((values >= 0) & (values < length) & (values == np.floor(values))):
            advice = f"Positions are whole numbers from 0 to {length - 1}." if length else "It is empty."
            raise syntax.span.error(f"there is no position {position.value} in a vector of {length}", advice)
        return values.astype(int)

    def _slice(self, syntax: Syntax, length: int) -> Array:
        start, stop = (
            end and self.integer(end, "the end of a slice", -length if end.kind == "signed" else 0, length)
            for end in syntax.children
        )
        return np.arange(length)[start:stop]


def placed(node: Node, span: Span) -> Node:
    """The same node, with errors about it pointing at this use and not at its definition."""
    if node.span == span:
        return node
    moved = object.__new__(Node)
    vars(moved).update(vars(node), span=span)
    return moved
