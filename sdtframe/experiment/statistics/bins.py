"""Where the answer only compares a continuous draw with some cuts, all that matters is between which it falls.

The draw becomes a discrete one, with a value for each stretch between the cuts and one for each cut, and its
distribution function gives the probabilities. That saves an integral. The cuts may be set by other draws.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable
from typing import Any

import numpy as np

from sdtframe.experiment.statistics import order
from sdtframe.experiment.statistics.draws import Setting, draw_from, free_draws, replaced
from sdtframe.graph import actions, algebra, arithmetic, enumeration, logic, vectors
from sdtframe.graph.algebra import Expression, Forms
from sdtframe.graph.distributions import Family, kind_of
from sdtframe.graph.frame import Frame
from sdtframe.graph.node import Node, draws_of
from sdtframe.numerics.arrays import Array
from sdtframe.numerics.rounding import difference
from sdtframe.plugin.distribution import Distribution
from sdtframe.plugin.operation import rules_of

Cuts = frozenset[Node] | None  # None where no finite set is known
_MOST_CUTS = 200
_FEW_STATES = 30  # two integrals around the bins may take a second in each


class Binned(Distribution):
    """Where a draw from `whole` falls: 0 below the first of the increasing `cuts`, 1 on it, 2 below the next, …"""

    def __init__(self, whole: Distribution, cuts: Array) -> None:
        self.whole, self.cuts = whole, cuts
        vars(self).update(name=whole.name, requirement=whole.requirement)

    def valid(self) -> Any:
        return self.whole.valid()

    def support_size(self) -> float:
        return 2 * self.cuts.shape[-1] + 1

    def support(self) -> tuple[Array, Array]:
        if "_table" not in vars(self):
            self._table = self._probabilities()
        return np.arange(float(self.support_size())), self._table

    def _probabilities(self) -> Array:
        columns, atom = [], rules_of(type(self.whole)).atom
        assert atom is not None
        at_most, above = np.zeros(()), np.ones(())  # at the cut before
        for cut, repeated in zip(
            *(np.moveaxis(x, -1, 0) for x in (self.cuts, repeats(self.cuts))), strict=True
        ):
            lower, upper = self.whole.cdf(cut), self.whole.survival(cut)
            tie = atom(self.whole, cut) * ~repeated
            # A difference of the smaller tails keeps the more digits.
            columns += [np.where(lower < above, lower - at_most, above - upper) - tie, tie]
            at_most, above = lower, upper
        return np.maximum(np.stack(np.broadcast_arrays(*columns, above), -1), 0)


def repeats(cuts: Array) -> Array:
    """Which of the increasing cuts equal the one before."""
    return np.insert(difference(cuts[..., 1:], cuts[..., :-1]) == 0, 0, False, -1)


def _binned(frame: Frame, node: Node) -> Binned:
    whole, cuts = node.args
    return Binned(frame[whole], frame[cuts])


def _in_order(frame: Frame, node: Node) -> Array:
    """A cut that is not finite cuts nothing, and one more cut does no harm."""
    return np.sort(np.nan_to_num(frame[node.args[0]], posinf=0, neginf=0), -1)


def _values_between(frame: Frame, node: Node) -> Array:
    """The cuts, with a value before, between and after them."""
    cuts = frame[node.args[0]]
    reach = 1 + 2 * np.abs(cuts).max(-1, keepdims=True)
    doubled = np.repeat(np.concatenate([-2 * reach, cuts, 2 * reach], -1), 2, -1)[..., 1:-1]
    return (doubled[..., 1:] + doubled[..., :-1]) / 2


def _union(sets: Iterable[Cuts]) -> Cuts:
    found: frozenset[Node] = frozenset()
    for own in sets:
        if own is None or len(found := found | own) > _MOST_CUTS:
            return None
    return found


class _Steps:
    """Finds the values of one draw at which expressions change."""

    def __init__(self, draw: Node, answer: Node) -> None:
        self.draw, self.forms = draw, Forms(self._moves)
        self.steps: dict[Node, Cuts] = {}  # between these, a node does not move with the draw
        self._crossings: dict[tuple[Node, Node], Cuts] = {}
        for node in filter(self._moves, algebra.above_draws(answer)):
            self.steps[node] = None if node == draw else self._steps(node)

    def _moves(self, node: Node) -> bool:
        return self.draw in node.draws

    def _of(self, node: Node) -> Cuts:
        return self.steps.get(node) if self._moves(node) else frozenset()

    def _steps(self, node: Node) -> Cuts:
        compares = arithmetic.is_comparison(node) or actions.is_best(node)
        if compares and len(node.parts) == 2 and not node.shape:
            for side, other in (node.args, node.args[::-1]):
                if not self._moves(other) and side.present is other.present is None:
                    return self.crossings(side, algebra.of(other))
        return _union(map(self._of, node.parts))

    def crossings(self, node: Node, level: Expression) -> Cuts:
        """Between these, `node` stays on one side of `level`."""
        if (key := (node, level.node)) not in self._crossings:
            steps = self._of(node)
            self._crossings[key] = self._solve(node, level) if steps is None else steps
        return self._crossings[key]

    def _solve(self, node: Node, level: Expression) -> Cuts:
        if node == self.draw:
            return frozenset([level.node])
        form, function = self.forms[node], arithmetic.function_of(node)
        if node not in form.terms:
            if len(form.terms) != 1:
                return None
            ((term, slope),) = form.terms.items()
            return self.crossings(term, (level - form.offset) / slope)
        if (score := order.crossing(node, level)) is not None and not self._moves(node.args[0]):
            return self.crossings(node.args[1], score)
        if function is logic.select:
            return _union([self._of(node.args[0]), *(self.crossings(arg, level) for arg in node.args[1:])])
        if function is arithmetic.multiply_factors:  # with the draw in a denominator
            pairs = list(zip(node.args, node.detail[1], strict=True))
            if len(moving := [arg for arg in node.args if self._moves(arg)]) != 1:
                return None
            root = 1 / level
            for arg, power in pairs:
                root = root if arg in moving else root * arg if power > 0 else root / arg
            return _union(self.crossings(moving[0], own) for own in (root, level.like(0)))
        power = algebra.of(node.args[1]).constant if function is arithmetic.power else None
        if function is not arithmetic.absolute and not power:
            return None
        root = abs(level) ** (1 / power) if power else level
        # A whole power above 0 is defined and continuous at 0 too.
        roots = [root, -root, *[level.like(0)] * bool(power and (power < 0 or power % 1))]
        return _union(self.crossings(node.args[0], own) for own in roots)


def cuts_of(node: Node, draw: Node) -> Cuts:
    """The single numbers between which `node` does not move with the draw, if that can be binned."""
    found = None if rules_of(kind_of(draw)).atom is None else _Steps(draw, node).steps.get(node)
    return found if found and not any(cut.core or cut.present for cut in found) else None


def binned_law(draw: Node, found: frozenset[Node]) -> tuple[Node, Node, Node]:
    """With the cuts in order, and a value in each bin."""
    law, span = draw.args[0], draw.span
    cuts = vectors.stack(sorted(found, key=lambda cut: cut.key), span)
    cuts = arithmetic.fold(Node(_in_order, (cuts,), span, None, cuts.shape))
    values = arithmetic.fold(Node(_values_between, (cuts,), span, None, (2 * cuts.size + 1,)))
    return dataclasses.replace(law, op=_binned, args=(law, cuts), detail=Family(Binned)), cuts, values


def _with_bins(answer: Node, draw: Node, fixed: bool) -> Node:
    if not (found := cuts_of(answer, draw)) or (fixed and not all(cut.is_constant for cut in found)):
        return answer
    law, _, values = binned_law(draw, found)
    place = draw_from(law, f"the range of {draw.detail.name}", [draw], draw.rows)
    return replaced(answer, {draw: vectors.gather(values, place, 0, draw.span)})


def binned(answer: Node, kept: frozenset[Node]) -> Node:
    """At fixed cuts."""
    for draw in free_draws(answer, kept):
        answer = _with_bins(answer, draw, fixed=True)
    return answer


def binned_given_others(answer: Node, setting: Setting) -> Node:
    """Saves one of several integrals, and leaves the others with no jump."""
    most = enumeration.MOST_INTEGRALS + (setting.states <= _FEW_STATES)
    if 1 < enumeration.integrals(draws_of([answer])) <= most:
        for draw in reversed(free_draws(answer, setting.kept)):
            if draw.rows is None and (new := _with_bins(answer, draw, fixed=False)) is not answer:
                return new
    return answer
