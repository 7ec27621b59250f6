"""The loss on samples so far out that no sum or integral reaches them.

The graph is run on the numbers of `numerics/tails`, by the formulas that operations declare for enclosures.
Here growths bound what those samples add to a risk; `runaways.py` follows leading terms in the same way.
"""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import functools
import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self

import numpy as np

from sdtframe import limits
from sdtframe.errors import SdtError
from sdtframe.graph import arithmetic, enumeration, logic, reductions, stages, vectors
from sdtframe.graph.calls import Call
from sdtframe.graph.distributions import kind_of, summary_of
from sdtframe.graph.enclosures import enclosed_distribution
from sdtframe.graph.frame import Frame
from sdtframe.graph.logic import LARGER_SIDE
from sdtframe.graph.node import Draw, Node, draws_of
from sdtframe.graph.quotients import factors_of, power_of, swapped, terms_of
from sdtframe.graph.varying import varies
from sdtframe.model.tasks import Choose, Guess, Integrand
from sdtframe.numerics.arrays import Array, numeric
from sdtframe.numerics.enclosure import NoEnclosure, Variables, ranges, within
from sdtframe.numerics.tails.growth import FARTHEST, UNBOUNDED, Growth, Rate
from sdtframe.plugin.distribution import Certain
from sdtframe.plugin.loss import PlainLoss
from sdtframe.plugin.operation import rules_of

_MOST_GUARDS = 6  # that are followed, one inside another: each doubles the work
_MOST_STAGES = 64  # of a chain, that are followed one by one
# A formula that needs more than elementwise functions fails in one of these ways.
NO_RULE = (NoEnclosure, ArithmeticError, SdtError, AttributeError, LookupError, TypeError, ValueError)
_OPERATORS: dict[Any, Callable[..., Any]] = {
    arithmetic.absolute: np.abs,
    arithmetic.first: lambda value, *others: value,
    arithmetic.lowest: lambda *values: functools.reduce(np.minimum, values),
    arithmetic.highest: lambda *values: functools.reduce(np.maximum, values),
    np.subtract: np.subtract,
}


class Tail:
    """Evaluates each node once. One number stands for all its rows and elements."""

    number: Any

    def __init__(self, integrand: Integrand, frame: Frame) -> None:
        self.integrand, self.frame = integrand, frame
        self.values: dict[Node, Any] = {}
        self.outer = self  # outside every branch and stage

    def __getitem__(self, node: Node) -> Any:
        if node not in self.values:
            self.values[node] = self._compute(node)
        return self.values[node]

    def _is_fixed(self, node: Node) -> bool:
        """No sample changes it, so the frame has its value."""
        return not node.draws and all(
            leaf.detail.role == "state"
            or leaf.key in self.frame.values
            or (leaf.args and self._is_fixed(leaf.args[0]))
            for leaf in node.leaves
        )

    def _in_stage(self, chain: stages.Chain, stage: Any, carried: Sequence[Any]) -> Self:
        own = copy.copy(self)
        own.values = {node: self[node] for node in chain.inputs} | dict(
            zip(chain.carried, carried, strict=True)
        )
        if isinstance(stage, int):
            own.frame = self.frame.child({chain.stage: numeric(stage)})
        own.values[chain.stage] = self.number.of(stage)
        return own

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
        if (place := stages.place_in_end(node)) is not None:
            return self.outer[args[0]][place]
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


class Bounded(Tail):
    """On states, or boxes of them. What has no rule is unbounded, which a comparison or a cap further on may mend."""

    number, guards = Growth, 0

    def __init__(self, integrand: Integrand, frame: Frame, reach: Any) -> None:
        super().__init__(integrand, frame)
        self.reach, self.assumed = reach, dict[Node, Growth]()

    def _compute(self, node: Node) -> Any:
        if stages.chain_of(node):
            return [functools.reduce(Growth.either, own) for own in zip(*self._ends(node), strict=True)]
        for rule in (self._bound, self._by_ranges):
            with contextlib.suppress(*NO_RULE):
                return rule(node)
        return _anything()

    def _by_ranges(self, node: Node) -> Growth:
        """The enclosure of a function of single numbers, over all that they can be."""
        if node.core or any(arg.core or arg.kind != "number" for arg in node.args):
            return _anything()
        rule: Any = rules_of(node.detail.offer.function).enclosure
        values = [a.value if a.is_constant else Variables(1, 1).between(*self[a].ends) for a in node.args]
        return Growth(*ranges(node.detail.invoke(values, function=rule))) if rule else _anything()

    def _bound(self, node: Node) -> Growth:
        function, args = arithmetic.function_of(node), node.args
        if node.is_constant:
            return Growth.of(node.detail.value)
        if function in logic.CONDITIONS or any(arg.kind == "action" for arg in args):
            return Growth(0.0, 1.0)
        if node.kind == "number" and self._is_fixed(node):
            return self._by_box(self.frame[node], node)
        if isinstance(node.detail, Draw):
            if enumeration.is_discrete(node):
                return self._count(args[0])
            return self._quantile(args[0], Growth.score(self.reach))
        if function is logic.select:
            return self._given(args[0], True)[args[1]].either(self._given(args[0], False)[args[2]])
        if function is arithmetic.multiply_factors:
            plain = super()._compute(node)
            is_tame = not np.any(plain.most.gauss) and np.all(plain.most.level < np.inf)
            return plain if is_tame else plain.lesser(self._product(factors_of(node)))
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

    def _product(self, factors: Counter[Node]) -> Growth:
        """A weight over a sum of weights is at most 1, however steep they are, as in a posterior mean."""
        for total in (node for node, power in factors.items() if power == -1 and terms_of(node)):
            terms = terms_of(total)
            for k, (term, times) in enumerate(terms):
                if times > 0 and any(factors[own] > 0 for own in factors_of(term) if own.draws):
                    others = sum(self[own] * (n - (j == k)) for j, (own, n) in enumerate(terms))
                    if np.all(self[term].never_negative & Growth.of(others).never_negative):
                        return self._product(swapped(factors, total, term)) * Growth(0.0, 1.0)
            # Beside another vector, an element of a sum would pass for that vector's own.
            for above in (node for node, power in factors.items() if power == 1 and terms_of(node)):
                if reductions.method_of(above) and any(node.core for node in factors):
                    continue
                return Growth.of(
                    sum(self._product(swapped(factors, above, own)) * n for own, n in terms_of(above))
                )
        return Growth.of(math.prod(self[node] ** power for node, power in factors.items()))

    def _by_box(self, value: Any, node: Node) -> Growth:
        low, high = (np.broadcast_to(end, np.shape(value)) for end in ranges(value))
        own = tuple(range(1, low.ndim)) if low.ndim > node.core else None
        return Growth(low.min(own), high.max(own))

    def _count(self, law: Node) -> Growth:
        from scipy.special import log_ndtr

        if rule := rules_of(kind_of(law)).tails:
            # Chernoff's bound is concave in y, so beyond the reach it rises no faster than the square of the score.
            most = Growth.of(rule(Growth(*[-log_ndtr(-self.reach)] * 2), **self._parameters(law))[1])
            return Growth(0.0, 0.0, rise=most.most * Rate(0.0, 2.0))
        if not self._is_fixed(law):
            return Growth.of(self._argument(law).values())
        if law.coordinates and self.frame.encloses:
            return Growth.of(enclosed_distribution(self.frame, law).values())
        return Growth.of(self.frame[law].support()[0])

    def _reduced(self, method: str, column: Node) -> Growth:
        values, source, rows = self[column], column.args[0], reductions.rows_reduced(column)
        if method in ("count", "sum"):
            count = Growth.of(source.size if rows is None else rows.count)
            if varies(rows):
                count = self[next(leaf for leaf in source.leaves if leaf.rows == rows).args[1]]
            count = count if source.present is None else Growth.of(0).up_to(count)
            return count if method == "count" else count * values
        if method in ("var", "sd"):
            return Growth.of(0).up_to((2 * values**2) ** (1 if method == "var" else 0.5))
        return values.up_to(values)

    def _within(self, score: Any, least: Any, most: Any) -> Any:
        return least.up_to(most)

    def _given(self, condition: Node, holds: bool) -> Bounded:
        """In a branch that is taken only where one side of a comparison is the larger."""
        function = arithmetic.function_of(condition)
        if function is (logic.both if holds else logic.either) or function is logic.truth:
            return functools.reduce(lambda own, part: own._given(part, holds), condition.args, self)
        if function not in LARGER_SIDE or condition.core or self.guards == _MOST_GUARDS:
            return self
        larger, smaller = condition.args[:: 1 if LARGER_SIDE[function] != holds else -1]
        known = {
            larger: np.maximum(self[larger], self[smaller]),
            smaller: np.minimum(self[larger], self[smaller]),
        }
        known = dict(self._kept_from_zero(larger, known[larger].inverse)) | known
        if (power := power_of(smaller)) > 0:
            size = abs(known[smaller]) ** (1 / power)
            known[smaller.args[0]] = np.clip(self[smaller.args[0]], -size, size)
        branch = copy.copy(self)
        branch.guards, branch.assumed = self.guards + 1, self.assumed | known
        branch.values = {
            node: own for node, own in self.values.items() if node.depth <= condition.depth
        } | branch.assumed
        return branch

    def _kept_from_zero(self, node: Node, inverse: Rate) -> Iterator[tuple[Node, Growth]]:
        """The factors of `node`, given that 1 / |node| is at most `inverse`: as a mean is, if its t statistic is large."""
        factors: list[tuple[Node, float]] = []
        if arithmetic.function_of(node) is arithmetic.multiply_factors:
            factors = list(zip(node.args, node.detail[1], strict=True))
        elif node.variable and len(node.args) == 1 or power_of(node):
            factors = [(node.args[0], power_of(node) or 1)]
        for k, (factor, power) in enumerate(factors):
            if power > 0 and not (factor.core or self._is_fixed(factor)) and np.any(inverse.level < np.inf):
                others = ((self[own] ** times).most for own, times in factors[:k] + factors[k + 1 :])
                own = copy.copy(self[factor])
                own.inverse = own.inverse.lesser(math.prod(others, start=inverse) ** (1 / power))
                yield from [(factor, own), *self._kept_from_zero(factor, own.inverse)]

    def _ends(self, end: Node) -> Iterator[list[Growth]]:
        """For each exit of each stage, the carried values and the stage."""
        chain: stages.Chain = end.args[0].detail.chain
        carried, (fewest, most) = [self[node] for node in chain.start], self[chain.count].ends
        if np.min(fewest) < 1:
            yield [*carried, Growth.of(0)]
        last = int(min(np.max(most), _MOST_STAGES))
        every: list[Any] = [*range(1, last + 1)]
        if np.max(most) > last:
            every.append(Growth.of(last + 1).up_to(self[chain.count]))
        for stage in every:
            if not isinstance(stage, int):  # the later stages begin with whatever can go on from anywhere
                carried = self._ever(chain, Growth.of(1).up_to(stage), carried)
            *ends, carried = self._exits(chain, stage, carried)
            # Of a long chain, the last stage that is followed still shows a growth that the later ones hide.
            if chain.may_stop or not isinstance(stage, int) or stage >= min(np.min(fewest), last):
                yield from ([*own, Growth.of(stage)] for own in ends)

    def _ever(self, chain: stages.Chain, stage: Growth, carried: list[Growth]) -> list[Growth]:
        """What any number of further stages may carry. A value that no stage can turn negative keeps its sign."""
        positive = [bool(np.all(own.never_negative)) for own in carried]
        while True:
            *_, after = self._exits(
                chain, stage, [abs(_anything()) if own else _anything() for own in positive]
            )
            kept = [
                was and bool(np.all(own.never_negative)) for was, own in zip(positive, after, strict=True)
            ]
            if kept == positive:
                return list(map(Growth.either, carried, after))
            positive = kept

    def _exits(self, chain: stages.Chain, stage: Any, carried: list[Growth]) -> Iterator[list[Growth]]:
        """The carried values at each exit of a stage, and then those that go on."""
        own = self._in_stage(chain, stage, carried)
        for way in chain.exits:
            yield [own[node] for node in way.values]
            own = own._given(way.condition, False)
        yield [own[node] for node in way.values]

    def sizes(self, near_zero: bool) -> list[Rate]:
        """One for each way in which the last chain of stages can end: a mean over the stages needs their number."""
        end = next((draw for draw in reversed(draws_behind(self.integrand)) if stages.chain_of(draw)), None)
        if end is None:
            return [self._size()]
        # Most losses are bounded whatever is carried, which spares following the stages.
        chain, before = end.args[0].detail.chain, self.values
        self.values = {end: [*(_anything() for _ in chain.carried), Growth(0.0, self[chain.count].ends[1])]}
        if np.isfinite((size := self._size()).level).all():
            return [size]
        self.values, sizes = before, []
        for own in list(self._ends(end)):
            self.values = before | {
                end: own if near_zero else [Growth(g.low, g.high, g.fall, g.rise) for g in own]
            }
            sizes.append(self._size())
        return sizes

    def _size(self) -> Rate:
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
        return functools.reduce(Rate.__add__, (Growth.of(part).most for part in parts)) * Rate(math.log(2))


class _AsEnclosed(Bounded):
    """An enclosure of a draw loses its distance from 1 in the far tail. So no proof is begun that would need it."""

    def _within(self, score: Any, least: Any, most: Any) -> Any:
        return dataclasses.replace(least.up_to(most), odds=UNBOUNDED.odds)


def _anything() -> Growth:
    """A new one each time, so that the product of two is no square."""
    return copy.copy(UNBOUNDED)


def draws_behind(integrand: Integrand) -> list[Node]:
    task = integrand.task
    return draws_of([integrand.answer, *task.inputs, getattr(task, "target", integrand.answer)])


def scores_in(integrand: Integrand) -> int:
    """How many numbers one sample draws."""

    def scores(draw: Node) -> int:
        if chain := stages.chain_of(draw):
            count = chain.count.value if chain.count.is_constant else limits.STAGES
            return count * sum(map(scores, chain.draws))
        return draw.size * limits.ROWS if varies(draw.rows) else math.prod(draw.full_shape)

    return sum(map(scores, draws_behind(integrand)))


def growth_of_loss(integrand: Integrand, frame: Frame, reach: Any, near_zero: bool = True) -> list[Rate]:
    """On each sample, one of these is at least its size. Their fields broadcast against `reach` and the states.

    Without `near_zero`, nothing is taken as known of how close to 0 the values come with which stages end.
    """
    return _sizes(Bounded(integrand, frame, reach), near_zero)


def _sizes(bounds: Bounded, near_zero: bool = True) -> list[Rate]:
    try:
        return bounds.sizes(near_zero)
    except NO_RULE:
        return [Rate(np.inf)]


def far_tails(integrand: Integrand, frame: Frame) -> Array:
    """By box: the most that the samples with a normal score beyond ±37 add to the risk, or take from it."""
    with np.errstate(all="ignore"):
        sizes, scores = _sizes(_AsEnclosed(integrand, frame, FARTHEST)), scores_in(integrand)
        return np.broadcast_to(sum(own.beyond(scores, FARTHEST) for own in sizes), len(frame.points))


def is_endless(draw: Node) -> bool:
    return bool(rules_of(kind_of(draw)).tails) or not enumeration.is_discrete(draw)


def is_heavy(integrand: Integrand, draw: Node, frame: Frame) -> bool:
    """In some of the states it may grow faster than every power of its normal score."""
    with np.errstate(all="ignore"):
        return bool(np.any(Bounded(integrand, frame, FARTHEST)[draw].most.gauss > 0))
