"""The enclosure rules of the language's own operations."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from sdtframe.errors import describe
from sdtframe.graph import actions, arithmetic, calls, distributions, logic, reductions, variables, vectors
from sdtframe.graph.boxes import is_enclosed, place_of
from sdtframe.graph.frame import Frame, widen
from sdtframe.graph.node import Node
from sdtframe.numerics.arrays import numeric
from sdtframe.numerics.enclosure import NoEnclosure, ranges, within
from sdtframe.numerics.enclosure.number import variables_of
from sdtframe.numerics.rounding import difference, exceeds, snap, whole
from sdtframe.plugin.enclosed import EnclosedDistribution, EnclosedMixture
from sdtframe.plugin.operation import declare, encloses, rules_of

# These only move their arguments about, or are written in arithmetic that enclosures have.
for _own in (
    variables._variable,
    vectors._stack,
    vectors._take,
    vectors._same_array,
    reductions._column_of_rows,
    reductions._column_of_elements,
    actions._mix,
    actions._from_vector,
    actions._probability,
    arithmetic.add_terms,
    arithmetic.multiply_factors,
    arithmetic.absolute,
    arithmetic.first,
    np.subtract,
):
    declare(_own, enclosure=_own)

declare(arithmetic.power, enclosure=np.power)
declare(arithmetic.lowest, enclosure=lambda *values: functools.reduce(np.minimum, values))
declare(arithmetic.highest, enclosure=lambda *values: functools.reduce(np.maximum, values))
declare(logic.select, enclosure=np.where)
declare(logic.negate, enclosure=np.logical_not)
declare(logic.both, enclosure=lambda *values: functools.reduce(np.logical_and, values))
declare(logic.either, enclosure=lambda *values: functools.reduce(np.logical_or, values))
declare(logic.truth, enclosure=lambda value: np.logical_not(np.logical_not(value)))

# Each comparison is an outcome of "left above right", of "right above left", or of both; 1 where it must hold.
_OUTCOMES: dict[Any, tuple[int, int]] = {
    logic.greater: (1, 0),
    logic.less: (0, 1),
    logic.at_most: (-1, 0),
    logic.at_least: (0, -1),
    logic.equal: (-1, -1),
}


def _sides(node: Node) -> list[Hashable]:
    left, right = (arg.key for arg in node.args)
    return [place_of(node, (left, right)), place_of(node, (right, left))]


def _comparison(frame: Frame, node: Node, operands: Sequence[Any]) -> Any:
    function, branches = arithmetic.function_of(node), variables_of(*operands).branches
    outcomes, places, truths = _OUTCOMES.get(function, _OUTCOMES[logic.equal]), _sides(node), []
    axis = 0
    if places[0] is None:
        name, axis = frame.points.place_among_samples(node)
        places = [name and (name, side) for side in range(2)]
    for outcome, place, pair in zip(outcomes, places, (operands, operands[::-1]), strict=True):
        if outcome:
            with branches.at(place, axis):
                truths.append(exceeds(*pair) if outcome > 0 else ~exceeds(*pair))
    one, other = (branches.outcome((place, 0)) for place in places)
    if one is not None and other is not None:
        branches.empty |= ((one > 0) & (other > 0)).any(1)
    result = functools.reduce(np.logical_and, truths)
    return ~result if function is logic.unequal else result


def conjuncts(condition: Node) -> list[Node]:
    """Conditions that hold in every element just when this one does. |x| ≤ c makes two, which have no kink."""
    function, span = arithmetic.function_of(condition), condition.span
    parts = list(condition.args) if function in (logic.both, logic.truth) else []
    if (inner := reductions.reduced(condition, "min")) is not None and _is_truth(inner):
        parts = [inner]
    if function in (logic.less, logic.at_most, logic.greater, logic.at_least) and condition.present is None:
        lesser = int(function in (logic.greater, logic.at_least))
        for side, extreme, method in (
            (lesser, arithmetic.highest, "max"),
            (1 - lesser, arithmetic.lowest, "min"),
        ):
            term, other = condition.args[side], condition.args[1 - side]
            branches = list(term.args) if arithmetic.function_of(term) is extreme else []
            if side == lesser and arithmetic.function_of(term) is arithmetic.absolute:
                branches = [term.args[0], arithmetic.add(term.args, [-1], span)]
            if not (term.shape or other.shape) and (inner := reductions.reduced(term, method)) is not None:
                branches = [inner]
            pairs = ([other, own] if side else [own, other] for own in branches)
            parts = parts or [arithmetic.elementwise(function, pair, span) for pair in pairs]
    return [own for part in parts for own in conjuncts(part)] or [condition]


def required_outcomes(condition: Node) -> dict[Hashable, int]:
    """The outcomes without which a comparison cannot hold in every element."""
    if (outcomes := _OUTCOMES.get(arithmetic.function_of(condition))) is None:
        return {}
    return {(place, 0): own for place, own in zip(_sides(condition), outcomes, strict=True) if own}


def _is_truth(node: Node) -> bool:
    return arithmetic.function_of(node) is logic.truth


@encloses(arithmetic._elementwise)
def _elementwise(frame: Frame, node: Node) -> Any:
    function, *options = node.detail
    operands = [frame.lifted(arg, node.rows, len(node.shape)) for arg in node.args]
    if not any(map(is_enclosed, operands)):  # only where it is missing varies
        return node.op(frame, node)
    if arithmetic.is_comparison(node):
        return _comparison(frame, node, operands)
    if (rule := rules_of(function).enclosure) is None:
        raise NoEnclosure("this has no rule for ranges of states")
    return rule(*map(numeric, operands), *options)


@encloses(arithmetic._product)
def _product(frame: Frame, node: Node) -> Any:
    (left, right), ranks = node.args, [len(arg.shape) for arg in node.args]
    a, b = (numeric(frame.lifted(arg, node.rows, len(arg.shape))) for arg in (left, right))
    a, b = widen(a, left.shape), widen(b, right.shape)
    a, b = a[..., None, :] if ranks[0] == 1 else a, b[..., None] if ranks[1] == 1 else b
    terms: Any = a[..., None] * b[..., None, :, :]
    total = snap(terms.sum(-2), [np.asarray(np.maximum(-terms.low, terms.high).mean(-2))])
    return total.reshape(total.shape[:-2] + node.shape)


@encloses(vectors._gather)
def _gather(frame: Frame, node: Node) -> Any:
    source, position = node.args
    rank, axis = len(source.shape), node.detail
    values = numeric(widen(frame.lifted(source, node.rows, rank), source.shape))
    wanted = whole(frame.lifted(position, node.rows, rank))
    places = np.arange(values.shape[axis]).reshape(-1, *(1,) * (-1 - axis))
    with variables_of(values, wanted).branches.at(None):
        return (values * (wanted == places)).sum(axis)


@encloses(reductions._mask)
def _mask(frame: Frame, node: Node) -> Any:
    raise NoEnclosure("which rows are missing must not vary continuously")


@encloses(reductions._reduce)
def _reduce(frame: Frame, node: Node) -> Any:
    method, options = node.detail
    data = frame[node.args[0]]
    if is_enclosed(data) and method == "median" and data.weights is None:
        ranked, middle = np.sort(data.values, -1), (data.values.shape[-1] - 1) / 2
        return widen((ranked[..., math.floor(middle)] + ranked[..., math.ceil(middle)]) / 2, node.shape)
    if not is_enclosed(data) or method not in ("count", "sum", "mean", "var", "sd", "min", "max"):
        raise NoEnclosure(f"{method} has no rule for ranges of states")
    values: Any = data.values
    count = data.count()
    weights = np.ones(()) if data.weights is None else data.weights
    if method in ("min", "max"):
        values = np.where(weights > 0, values, np.inf if method == "min" else -np.inf)
        if _is_truth(node.args[0].args[0]):  # all(…) and any(…) have no kinks to branch on
            ends = (getattr(end, method)(-1) for end in ranges(values))
            result = values.variables.between(*ends, values.model.spread.sum(-1))
        else:
            result = getattr(values, method)(-1)
    else:
        terms = values * weights
        # Terms of one sign cannot cancel, however large one is.
        opposed = np.minimum(*(np.maximum(end, 0).sum(-1) for end in (terms.high, -terms.low)))
        size = np.minimum(values.magnitude.max(-1), 2 * opposed)
        result = snap(terms.sum(-1), [size]) if method != "count" else count
        if method not in ("count", "sum"):
            result = result / count
        if method in ("var", "sd"):
            result = (difference(values, result[..., None]) ** 2 * weights).sum(-1) / (count - 1)
            result = np.sqrt(result) if method == "sd" else result
    if "default" in options and (short := count < reductions.FEWEST_ROWS[method]).any():
        result = np.where(short, frame.lifted(node.args[-1], node.rows, len(node.shape)), result)
    return widen(result, node.shape)


@encloses(actions._best)
def _best(frame: Frame, node: Node) -> Any:
    scores = [frame.filled(arg) for arg in node.args]
    leading: list[Any] = [
        functools.reduce(
            operator.and_, (~exceeds(other, own) for other in scores if other is not own), np.True_
        )
        for own in scores
    ]
    tied = within(sum(1.0 * lead for lead in leading), 1, np.inf)
    return actions.placed(node, [within(lead / tied, 0, 1) for lead in leading])


@encloses(actions._either)
def _either(frame: Frame, node: Node) -> Any:
    condition, yes, no = node.args
    holds = frame.filled(condition)
    return tuple(np.where(holds, numeric(a), numeric(b)) for a, b in zip(frame[yes], frame[no], strict=True))


def enclosed_distribution(frame: Frame, node: Node) -> EnclosedDistribution:
    """A distribution node as something that takes enclosures, whether or not its own parameters vary."""
    return frame.once(f"enclosed {node.key}", lambda: rules_of(node.op).enclosure(frame, node))  # type: ignore[misc]


@encloses(distributions._construct)
def _construct(frame: Frame, node: Node) -> EnclosedDistribution:
    kind = node.detail.kind
    if (rule := rules_of(kind).enclosure) is None:
        raise NoEnclosure(f"the distribution '{kind.name or kind.__name__}' declares no enclosure", node.span)
    distribution = rule(**distributions.parameters(frame, node))
    distribution.name, distribution.multivariate = kind.name, kind.multivariate
    return distribution


@encloses(distributions._mixture)
def _mixture(frame: Frame, node: Node) -> EnclosedMixture:
    weights, *parts = node.args
    own = [enclosed_distribution(frame, part) for part in parts]
    return EnclosedMixture(numeric(frame.lifted(weights, node.rows, len(node.shape) + 1)), own)


@encloses(distributions._summary)
def _summary(frame: Frame, node: Node) -> Any:
    level = [numeric(frame.lifted(arg, node.rows, len(node.shape))) for arg in node.args[1:]]
    return widen(getattr(enclosed_distribution(frame, node.args[0]), node.detail)(*level), node.shape)


@encloses(calls.broadcasting, calls.sample_by_sample)
def _call(frame: Frame, node: Node) -> Any:
    call: calls.Call = node.detail
    rule: Callable[..., Any] | None = rules_of(call.offer.function).enclosure
    if rule is None or (node.op is calls.sample_by_sample and any(arg.core for arg in node.args)):
        raise NoEnclosure(f"the plugin '{call.offer.name}' declares no enclosure")
    values = [
        enclosed_distribution(frame, arg) if arg.kind == "distribution" else value
        for arg, value in zip(node.args, calls.broadcast_arguments(frame, node), strict=True)
    ]
    try:
        return widen(numeric(call.invoke(values, function=rule)), node.shape)
    except Exception as error:
        raise node.span.error(f"the enclosure of {call.offer.name} failed: {describe(error)}") from error
