"""Constants and operators: how each is typed, and how it is evaluated."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from sdtframe.errors import Span
from sdtframe.graph import logic
from sdtframe.graph.frame import Frame, widen
from sdtframe.graph.node import Block, Constant, Node
from sdtframe.numerics.arrays import Array, numeric
from sdtframe.numerics.rounding import signed_sum, snap, watch

ORDERED = frozenset({"order"})

_KIND_WORDS = {
    "text": "text",
    "action": "an action",
    "distribution": "a distribution",
    "samples": "a column in each of several samples",
    "actions": "several actions",
}
_KIND_ADVICE = {
    "distribution": "Draw from it with '~', or take its mean(…), var(…) or quantile(…).",
    "action": "Pick among actions with 'if … then … else …', best(…) or mix(…).",
    "samples": "Pick one sample, as in y[0], or reduce each, as in mean(y).",
    "actions": "Pick one, as in arm[0], or with best(arm = …) or mix(arm = …).",
}


def _constant(frame: Frame, node: Node) -> Array:
    return node.detail.value


def constant(value: Any, span: Span) -> Node:
    array = np.asarray(value)
    is_text = array.dtype.kind == "U"
    array = array if is_text or array.dtype == bool else array.astype(float)
    return Node(_constant, (), span, Constant(array), array.shape, kind="text" if is_text else "number")


def fold(node: Node) -> Node:
    """Evaluates now what depends on nothing."""
    if node.leaves or node.draws or "rng" in node.traits or node.kind != "number":
        return node
    frame = Frame()
    with np.errstate(all="ignore"):
        return dataclasses.replace(constant(widen(frame[node], node.shape), node.span), present=node.present)


def describe_type(node: Node) -> str:
    if node.kind in _KIND_WORDS:
        return _KIND_WORDS[node.kind]
    sizes = " × ".join(map(str, node.shape))
    each = ["a number", f"a vector of {sizes}", f"a {sizes} matrix"][min(2, len(node.shape))]
    return each if node.rows is None else f"{each} for each row"


def numbers(*nodes: Node) -> None:
    for node in nodes:
        if node.kind != "number":
            problem = f"expected a number, and this is {describe_type(node)}"
            raise node.span.error(problem, _KIND_ADVICE.get(node.kind, ""))


def joint_rows(nodes: Sequence[Node], span: Span) -> tuple[Block | None, frozenset[str]]:
    """The rows that `nodes` share. Rows of different blocks pair by position, which needs their order."""
    blocks = list(dict.fromkeys(node.rows for node in nodes if node.rows is not None))
    if len({block.count for block in blocks}) > 1:
        counts = " and ".join(str(block.count) for block in blocks)
        raise span.error(f"columns of {counts} rows cannot be paired", "Reduce each first, as in mean(y).")
    return (blocks[0] if blocks else None), (ORDERED if len(blocks) > 1 else frozenset())


def joint_shape(shapes: Sequence[tuple[int, ...]], span: Span) -> tuple[int, ...]:
    try:
        return np.broadcast_shapes(*shapes) if any(shapes) else ()
    except ValueError:
        sizes = " and ".join(" × ".join(map(str, shape)) for shape in dict.fromkeys(shapes) if shape)
        raise span.error(f"the lengths {sizes} do not match") from None


def _elementwise(frame: Frame, node: Node) -> Array:
    function, *options = node.detail
    return np.asarray(function(*(frame.lifted(a, node.rows, len(node.shape)) for a in node.args), *options))


def raw(function: Callable[..., Any], args: Sequence[Node], span: Span, *options: Any) -> Node:
    """`function` on each element, with no regard to what is missing."""
    rows, traits = joint_rows(args, span)
    shape = joint_shape([arg.shape for arg in args], span)
    return Node(_elementwise, tuple(args), span, (function, *options), shape, rows, own_traits=traits)


def all_present(nodes: Sequence[Node | None], span: Span) -> Node | None:
    """Where all of the given masks hold."""
    masks = list(dict.fromkeys(node for node in nodes if node is not None))
    if len(masks) <= 1:
        return masks[0] if masks else None
    return fold(raw(logic.both, masks, span))


def with_presence(node: Node, present: Node | None) -> Node:
    return fold(node if present is node.present else dataclasses.replace(node, present=present))


def elementwise(function: Callable[..., Any], args: Sequence[Node], span: Span, *options: Any) -> Node:
    numbers(*args)
    return with_presence(raw(function, args, span, *options), all_present([a.present for a in args], span))


def function_of(node: Node) -> Any:
    """The function that an elementwise node applies, or None for any other node."""
    return node.detail[0] if node.op is _elementwise else None


def is_comparison(node: Node) -> bool:
    return function_of(node) in logic.COMPARISONS.values()


def add_terms(*terms_then_signs: Any) -> Array:
    *terms, signs = terms_then_signs
    return signed_sum([numeric(term) for term in terms], signs)


def multiply_factors(*factors_then_powers: Any) -> Array:
    first, *factors, powers = factors_then_powers
    result = numeric(first)
    for factor, power in zip(factors, powers[1:], strict=True):
        result = result * factor if power > 0 else result / factor
    return result


def power(base: Array, exponent: Array) -> Array:
    # NumPy has fast paths for squares and roots, but only for a Python number.
    result = numeric(base) ** (float(exponent) if exponent.ndim == 0 else numeric(exponent))
    return logic.tainted(result, base, exponent)


def absolute(value: Array) -> Array:
    return np.abs(numeric(value))


def _extreme(pick: np.ufunc, values: Sequence[Array]) -> Array:
    result = values[0]
    for value in values[1:]:
        watch(result, value)
        result = pick(result, value)
    return result


def lowest(*values: Array) -> Array:
    return _extreme(np.minimum, values)


def highest(*values: Array) -> Array:
    return _extreme(np.maximum, values)


def first(value: Array, *others: Array) -> Array:
    return np.broadcast_arrays(value, *others)[0]


def add(terms: Sequence[Node], signs: Sequence[int], span: Span) -> Node:
    return elementwise(add_terms, terms, span, tuple(signs))


def signed_terms(node: Node, sign: int) -> list[tuple[Node, int]]:
    if function_of(node) is not add_terms:
        return [(node, sign)]
    return [(term, sign * own) for term, own in zip(node.args, node.detail[1], strict=True)]


def compare(symbol: str, left: Node, right: Node, span: Span) -> Node:
    function = logic.COMPARISONS[symbol]
    if left.kind == right.kind == "text" and function in (logic.equal, logic.unequal):
        joint_shape([left.shape, right.shape], span)
        return constant((left.detail.value == right.detail.value) == (function is logic.equal), span)
    numbers(left, right)
    if any(sign < 0 for side in (left, right) for _, sign in signed_terms(side, 1)[1:]):
        # What cancels on one side still sets the scale of the rounding.
        terms, signs = zip(*signed_terms(left, 1), *signed_terms(right, -1), strict=True)
        left, right = add(terms, signs, span), constant(0, span)
    return elementwise(function, [left, right], span)


def connect(function: Callable[..., Array], args: Sequence[Node], span: Span) -> Node:
    """`and` or `or`. One operand that settles the matter makes up for others that are missing."""
    node = elementwise(function, args, span)
    if node.present is None:
        return node
    settles = logic.negate if function is logic.both else logic.truth
    decisive = [all_present([arg.present, raw(settles, [arg], span)], span) or arg for arg in args]
    return with_presence(node, fold(raw(logic.either, [node.present, *decisive], span)))


def choose_between(condition: Node, yes: Node, no: Node, span: Span) -> Node:
    numbers(condition, yes, no)
    taken = None
    if yes.present is not None or no.present is not None:
        masks = [branch.present or constant(True, span) for branch in (yes, no)]
        taken = fold(raw(logic.select, [condition, *masks], span))
    node = raw(logic.select, [condition, yes, no], span)
    return with_presence(node, all_present([condition.present, taken], span))


def only_when(node: Node, condition: Node, span: Span) -> Node:
    numbers(node, condition)
    mask = all_present([node.present, condition.present, fold(raw(logic.truth, [condition], span))], span)
    lines_up = condition.shape in ((), node.shape) and condition.rows in (None, node.rows)
    return with_presence(raw(first, [node] if lines_up else [node, condition], span), mask)


def presence(node: Node, span: Span) -> Node:
    """observed(node)."""
    return fold(raw(first, [node.present or constant(True, span), node], span))


def _product(frame: Frame, node: Node) -> Array:
    left, right = (numeric(frame.lifted(arg, node.rows, len(arg.shape))) for arg in node.args)
    ranks = [len(arg.shape) for arg in node.args]
    result, scale = (_contract(a, b, *ranks) for a, b in ((left, right), (np.abs(left), np.abs(right))))
    # The sum of the terms' sizes stands in for the largest, which would need every term held at once.
    return snap(result, [scale / node.args[0].shape[-1]])


def _contract(left: Array, right: Array, left_rank: int, right_rank: int) -> Array:
    if right.ndim == right_rank:
        return left @ right
    if left_rank == right_rank == 1:
        return np.einsum("...i,...i->...", left, right)
    if left_rank == 1:
        return (left[..., None, :] @ right)[..., 0, :]
    if right_rank == 1:
        return right @ left.T if left.ndim == 2 else (left @ right[..., None])[..., 0]
    return left @ right


def is_matrix_product(node: Node) -> bool:
    return node.op is _product


def matrix_product(left: Node, right: Node, present: Node | None, span: Span) -> Node:
    numbers(left, right)
    if not (1 <= len(left.shape) <= 2 and 1 <= len(right.shape) <= 2 and left.shape[-1] == right.shape[0]):
        problem = f"'@' cannot multiply {describe_type(left)} by {describe_type(right)}"
        raise span.error(problem, "The inner lengths must match; numbers are multiplied with '*'.")
    rows, traits = joint_rows([left, right], span)
    shape = left.shape[:-1] + right.shape[1:]
    return fold(Node(_product, (left, right), span, None, shape, rows, present=present, own_traits=traits))
