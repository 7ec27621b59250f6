"""The loss on samples so far out that no float holds their probability.

The graph is run on the numbers of `numerics/tails`, by the formulas that operations declare for enclosures.
Growths bound what those samples add to a risk. Leading terms show where they make it infinite.
"""

from __future__ import annotations

import contextlib
import copy
import functools
import math
from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np

from sdtframe.errors import SdtError
from sdtframe.experiment.statistics.order import OrderedScore
from sdtframe.graph import arithmetic, enumeration, logic, reductions, vectors
from sdtframe.graph.calls import Call
from sdtframe.graph.distributions import kind_of, summary_of
from sdtframe.graph.enclosures import enclosed_distribution
from sdtframe.graph.frame import Frame
from sdtframe.graph.node import Draw, Node, draws_of, walk
from sdtframe.graph.stages import is_adaptive
from sdtframe.graph.varying import varies
from sdtframe.model.tasks import Choose, Guess, Integrand, Statistic
from sdtframe.numerics.arrays import Array, numeric
from sdtframe.numerics.enclosure import NoEnclosure, Variables, ranges, within
from sdtframe.numerics.tails.growth import UNBOUNDED, Growth
from sdtframe.numerics.tails.leading import Leading
from sdtframe.plugin.distribution import Certain
from sdtframe.plugin.loss import PlainLoss
from sdtframe.plugin.operation import declare, rules_of

_TYPICAL = 0.137  # a score; no round number, at which a rule may be undefined
_ROUNDING = 1e-9
_MOST_GUARDS = 6  # that are followed, one inside another: each doubles the work
# A formula that needs more than elementwise functions fails in one of these ways.
_NO_RULE = (NoEnclosure, ArithmeticError, SdtError, AttributeError, LookupError, TypeError, ValueError)
_CONDITIONS = (*logic.COMPARISONS.values(), logic.both, logic.either, logic.negate, logic.truth)
_LARGER_SIDE = {logic.greater: 0, logic.at_least: 0, logic.less: 1, logic.at_most: 1}
_OPERATORS: dict[Any, Callable[..., Any]] = {
    arithmetic.absolute: np.abs,
    arithmetic.first: lambda value, *others: value,
    arithmetic.lowest: lambda *values: functools.reduce(np.minimum, values),
    arithmetic.highest: lambda *values: functools.reduce(np.maximum, values),
    np.subtract: np.subtract,
}

declare(
    OrderedScore,
    tails=lambda y, rank, count, above: (-(end := np.sqrt(2 * (y + np.log(count)))), end),
)


class _Tail:
    """Evaluates each node once. One number stands for all its rows and elements."""

    number: Any

    def __init__(self, integrand: Integrand, frame: Frame) -> None:
        self.integrand, self.frame = integrand, frame
        self.values: dict[Node, Any] = {}

    def __getitem__(self, node: Node) -> Any:
        if node not in self.values:
            self.values[node] = self._compute(node)
        return self.values[node]

    def _argument(self, node: Node) -> Any:
        if node.kind == "distribution":
            rule: Any = rules_of(kind_of(node)).enclosure
            return rule(**self._parameters(node))
        return node.detail.value if node.is_constant else self[node]

    def _compute(self, node: Node) -> Any:
        """What the two kinds of number have in common."""
        function, args = arithmetic.function_of(node), node.args
        if node.variable and node.variable.role == "placeholder":
            task: Any = self.integrand.task
            return self[self.integrand.answer if node.variable.name == "answer" else task.target]
        if node.variable:
            return self[args[0]]
        if node.kind == "column" or vectors.is_selection(node):
            return copy.copy(self[args[0]])  # so that the product of two elements is no square
        if function is arithmetic.add_terms:
            return sum(
                self[a] if sign > 0 else -self[a] for a, sign in zip(args, node.detail[1], strict=True)
            )
        if function is arithmetic.multiply_factors:
            factors = (
                self[a] ** (power * times)
                for (a, power), times in Counter(zip(args, node.detail[1], strict=True)).items()
            )
            return functools.reduce(np.multiply, factors)
        if function is arithmetic.power:
            return self[args[0]] ** self._argument(args[1])
        if function in _OPERATORS:
            return _OPERATORS[function](*(self[arg] for arg in args))
        if summary_of(node) == "from_score":
            return self._quantile(args[0], self[args[1]])
        if isinstance(call := node.detail, Call) and (rule := rules_of(call.offer.function).enclosure):
            return self.number.of(call.invoke(list(map(self._argument, args)), function=rule))
        raise NoEnclosure("this has no rule for the far tails")

    def _parameters(self, node: Node) -> dict[str, Any]:
        return dict(zip(node.detail.parameters, map(self._argument, node.args), strict=True))

    def _quantile(self, law: Node, score: Any) -> Any:
        from scipy.special import log_ndtr

        if (rule := rules_of(kind_of(law)).tails) is None:
            return self._argument(law).from_score(score)
        return self._within(
            score, *map(self.number.of, rule(-log_ndtr(-abs(score)), **self._parameters(law)))
        )

    def _within(self, score: Any, least: Any, most: Any) -> Any:
        raise NotImplementedError

    def _loss(self, task: Guess) -> Any:
        use, node = task.loss.detail, task.loss
        if use.offer is None:
            return self[node.args[0]]
        answer, outcome = within(self[self.integrand.answer], *task.kind.answers), self[task.target]
        given, plain = self._parameters(node), use.kind is PlainLoss
        rule: Any = rules_of(use.offer.function if plain else use.kind).enclosure
        return rule(answer, outcome, **given) if plain else rule(**given).expected(answer, Certain(outcome))


class _Bounded(_Tail):
    """On boxes of states. What has no rule is unbounded, which a comparison or a cap further on may mend."""

    number, guards = Growth, 0

    def _compute(self, node: Node) -> Growth:
        for rule in (self._bound, self._by_ranges):
            with contextlib.suppress(*_NO_RULE):
                return rule(node)
        return UNBOUNDED

    def _by_ranges(self, node: Node) -> Growth:
        """The enclosure of a function of single numbers, over all that they can be."""
        if any(arg.core or arg.kind != "number" for arg in node.args):
            return UNBOUNDED
        rule: Any = rules_of(node.detail.offer.function).enclosure
        values = [a.value if a.is_constant else Variables(1, 1).between(*self[a].ends) for a in node.args]
        return Growth(*ranges(node.detail.invoke(values, function=rule))) if rule else UNBOUNDED

    def _bound(self, node: Node) -> Growth:
        function, args = arithmetic.function_of(node), node.args
        if node.is_constant:
            return Growth.of(node.detail.value)
        if function in _CONDITIONS or any(arg.kind == "action" for arg in args):
            return Growth(0.0, 1.0)
        if node.kind == "number" and not node.draws and node.roles <= {"state"}:
            return self._by_box(self.frame[node], node)
        if isinstance(node.detail, Draw):
            if enumeration.is_discrete(node):
                return Growth.of(self._listed(args[0]))
            return self._quantile(args[0], Growth.score())
        if function is logic.select:
            return self._given(args[0], True)[args[1]].either(self._given(args[0], False)[args[2]])
        if vectors.is_list(node):
            return functools.reduce(Growth.either, (self[arg] for arg in args))
        if arithmetic.is_matrix_product(node):
            return self[args[0]] * copy.copy(self[args[1]]) * args[1].shape[0]
        if method := reductions.method_of(node):
            return functools.reduce(
                Growth.either, (self[arg] for arg in args[1:]), self._reduced(method, args[0])
            )
        if isinstance(call := node.detail, Call) and (rule := rules_of(call.offer.function).growth):
            length = max(math.prod(arg.full_shape) for arg in args)
            values = [
                arg.value if arg.is_constant and not arg.shape else copy.copy(self[arg]) for arg in args
            ]
            return Growth.of(call.invoke(values, function=functools.partial(rule, length)))
        return super()._compute(node)

    def _by_box(self, value: Any, node: Node) -> Growth:
        low, high = (np.broadcast_to(end, np.shape(value)) for end in ranges(value))
        own = tuple(range(1, low.ndim)) if low.ndim > node.core else None
        return Growth(low.min(own), high.max(own))

    def _listed(self, law: Node) -> Array:
        if not law.coordinates and not law.draws:
            return self.frame[law].support()[0]
        if not law.draws:
            return enclosed_distribution(self.frame, law).values()
        return self._argument(law).values()

    def _reduced(self, method: str, column: Node) -> Growth:
        values, source = self[column], column.args[0]
        count = Growth.of(np.array([0, 1]) * math.prod(source.full_shape))
        if method in ("count", "sum"):
            whole = source.present is None and source.rows is None
            return (Growth.of(source.size) if whole else count) * (1 if method == "count" else values)
        if method in ("var", "sd"):
            return Growth.of(0).up_to((2 * values**2) ** (1 if method == "var" else 0.5))
        return values.up_to(values)

    def _within(self, score: Any, least: Any, most: Any) -> Any:
        return least.up_to(most)

    def _given(self, condition: Node, holds: bool) -> _Bounded:
        """In a branch that is taken only where one side of a comparison is the larger."""
        function = arithmetic.function_of(condition)
        if function is (logic.both if holds else logic.either) or function is logic.truth:
            return functools.reduce(lambda own, part: own._given(part, holds), condition.args, self)
        if function not in _LARGER_SIDE or condition.core or self.guards == _MOST_GUARDS:
            return self
        larger, smaller = condition.args[:: 1 if _LARGER_SIDE[function] != holds else -1]
        known = {
            larger: np.maximum(self[larger], self[smaller]),
            smaller: np.minimum(self[larger], self[smaller]),
        }
        power = 1.0 if arithmetic.function_of(larger) is arithmetic.absolute else 0.0
        if arithmetic.function_of(larger) is arithmetic.power and larger.args[1].is_constant:
            power = larger.args[1].value
        if power > 0:
            known[larger.args[0]] = inner = copy.copy(self[larger.args[0]])
            inner.inverse = inner.inverse.lesser(known[larger].inverse ** (1 / power))
        branch = copy.copy(self)
        branch.guards += 1
        branch.values = {
            node: own for node, own in self.values.items() if node.depth <= condition.depth
        } | known
        return branch

    def size(self) -> Growth:
        """At least that of the loss, and of the regret."""
        task = self.integrand.task
        parts = [self[node] for node in (task.cost, *getattr(task, "losses", ())) if node is not None]
        if isinstance(task, Guess):
            rule = rules_of(task.kind).growth
            ends = (self[node] for node in (self.integrand.answer, task.target))
            parts.append(
                rule(task.target.size, *ends, **self._parameters(task.loss)) if rule else self._loss(task)
            )
        elif not isinstance(task, Choose):
            parts.append(self[self.integrand.answer])
        return Growth.of(2 * sum(abs(Growth.of(part)) for part in parts))


def far_tails(integrand: Integrand, frame: Frame) -> Array:
    """By box: the most that the samples with a normal score beyond ±37 add to the risk, or take from it."""
    draws = draws_of(
        [integrand.answer, *integrand.task.inputs, getattr(integrand.task, "target", integrand.answer)]
    )
    try:
        with np.errstate(all="ignore"):
            size = _Bounded(integrand, frame).size()
            most = size.most.beyond(sum(math.prod(draw.full_shape) for draw in draws))
    except _NO_RULE:
        most = np.inf
    return np.broadcast_to(most, len(frame.points))


class _Limit(_Tail):
    """In one state, as the nodes in `moving` go their ways and each other draw keeps a typical score."""

    number = Leading

    def __init__(self, integrand: Integrand, state: Array, moving: dict[Node, Leading]) -> None:
        super().__init__(integrand, Frame(state[None]))
        self.moving = moving

    def _compute(self, node: Node) -> Leading:
        function, args = arithmetic.function_of(node), node.args
        if node.present is not None or "rng" in node.own_traits or (node.rows and varies(node.rows)):
            raise NoEnclosure("this has no rule for the far tails")
        if isinstance(node.detail, Draw):
            if node in self.moving:
                return self._quantile(args[0], self.moving[node])
            if not args[0].draws:
                return Leading.of(self.frame[args[0]].from_score(np.full(node.full_shape, _TYPICAL)))
            return self._quantile(args[0], Leading.of(_TYPICAL))
        if node in self.moving:
            return self.moving[node]
        fixed = node.kind == "number" and node.roles <= {"state"} and not node.draws
        if fixed and self.moving.keys().isdisjoint(walk([node])):
            return Leading.of(numeric(self.frame[node]))
        if function in _LARGER_SIDE:
            larger, smaller = args[:: 1 - 2 * _LARGER_SIDE[function]]
            margin = self[larger] - self[smaller]
            return margin > 0 if margin.side else margin._refuse()
        if function is logic.select:
            return self[args[1] if self[args[0]].sign().side else args[2]]
        if (method := reductions.method_of(node)) in ("mean", "sum", "median", "min", "max"):
            source = args[0].args[0]
            count = source.size if reductions.rows_reduced(args[0]) is None else source.full_shape[0]
            return self[args[0]] * (count if method == "sum" else 1)
        return super()._compute(node)

    def _within(self, score: Any, least: Any, most: Any) -> Any:
        return (least if score.side < 0 else most) if math.isinf(score.limit) else score._refuse()

    def loss(self) -> Leading:
        """Of no known size, where an operation has no rule."""
        task = self.integrand.task
        try:
            with np.errstate(all="ignore"):
                if isinstance(task, Choose):  # which action is taken is not followed
                    return Leading.of(sum(abs(self[loss]) for loss in task.losses))
                if isinstance(task, Guess | Statistic):
                    loss = self._loss(task) if isinstance(task, Guess) else self[self.integrand.answer]
                    return Leading.of(loss) + (0 if task.cost is None else self[task.cost])
        except _NO_RULE:
            pass
        return Leading(0)


def _may_be_exponential(node: Node) -> bool:
    if node.kind == "loss":
        return node.detail.offer is not None and not (node.detail.kind.power_law or node.detail.kind.bounded)
    if not (node.draws or "placeholder" in node.roles):
        return False
    if isinstance(node.detail, Call):
        rules = rules_of(node.detail.offer.function)
        return rules.increasing and not rules.concave if node.detail.is_bundled else bool(rules.enclosure)
    return arithmetic.function_of(node) is arithmetic.power and not node.args[1].is_constant


def runaway_draws(integrand: Integrand) -> list[Node]:
    """The draws of the answer that may have no end, unless the loss is only algebraic in them: its tails then show their course."""
    nodes = walk([integrand.answer, *integrand.task.inputs], through_variables=True)
    if not any(map(_may_be_exponential, nodes)) or any(map(is_adaptive, integrand.variables)):
        return []
    own = integrand.answer.draws.difference(draws_of(integrand.task.inputs))
    return [
        d
        for d in draws_of(integrand.variables)
        if d in own and (rules_of(kind_of(d)).tails or not enumeration.is_discrete(d))
    ]


def runaway(integrand: Integrand, draws: list[Node], state: Array) -> float:
    """±∞ if the loss outgrows the fall of the density as the scores of a draw go to ±∞ together, and otherwise 0."""
    total = 0.0
    for draw in draws:
        for side in (1, -1):
            loss = _Limit(integrand, state, {draw: Leading(side, power=1.0)}).loss()
            if loss.side and loss.order > (2, 0, math.prod(draw.full_shape) / 2 + _ROUNDING, math.inf):
                total += loss.limit
    return total


def limit_of_loss(integrand: Integrand, state: Array, moving: dict[Node, Leading]) -> float:
    """For a typical sample, as some parts of the model go their ways. NaN if it is not known."""
    return _Limit(integrand, state, moving).loss().limit
