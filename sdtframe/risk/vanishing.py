"""Whether the loss is shown to stay clear of the poles of its quotients.

`poles.py` establishes that some risks are infinite. Where it finds nothing, the risk is not thereby finite: a pole may be
too faint or too far out for any node of an integral to feel it. So finiteness needs a reason of its own: each quotient
of continuous draws has a bound, or a cap, guard or comparison lies between it and the loss.

That is too much to ask of simulated rules: James and Stein's and least squares divide by what can be 0, at a finite risk.
So a simulation is doubted only for a divisor that is known to take either sign, where `poles.py` has not seen its zero.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, Self

import numpy as np

from sdtframe.graph import arithmetic, enumeration, logic, stages
from sdtframe.graph.calls import Call
from sdtframe.graph.frame import Frame
from sdtframe.graph.logic import LARGER_SIDE
from sdtframe.graph.node import Node
from sdtframe.graph.quotients import divisors, joined, sizes_of, terms_of
from sdtframe.graph.scored_stages import has_sharp_range, slides
from sdtframe.model.problem import Problem
from sdtframe.model.tasks import Integrand
from sdtframe.numerics.arrays import Array
from sdtframe.numerics.tails.growth import FARTHEST, Growth
from sdtframe.risk import statistics
from sdtframe.risk.reach import AllStates, endless_draws, is_declared, key_of, nodes_of
from sdtframe.risk.tails import NO_RULE, Bounded, draws_behind

Quotients = Mapping[Node, list[Node]]  # each with its divisors

_SMALL = 1e-30
_CLEAR = 1e-8  # relative: the two sides of a comparison are further apart than any tie
_ON_TRUTHS: dict[Any, Any] = {
    logic.both: lambda *truths: math.prod(truths),
    logic.either: lambda *truths: 1 - math.prod(1 - truth for truth in truths),
    logic.negate: lambda truth: 1 - truth,
    logic.truth: lambda truth: truth,
}


class Doubts:
    """Those of one design."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self._divided: dict[tuple[tuple[str, int], bool], list[tuple[Integrand, Quotients]]] = {}

    def arise(self, integrand: Integrand, simulated: bool, seen: Collection[Node]) -> bool:
        """Over all states, no reason is known for its risk to be finite. The zeros of `seen` were looked at."""
        if (key := (key_of(integrand), simulated)) not in self._divided:
            self._divided[key] = self._uncleared(integrand, simulated, seen)
        return bool(self._divided[key])

    def remain(self, integrand: Integrand, simulated: bool, points: Array) -> bool:
        """Those that arose, in one of these states."""
        forms = self._divided[key_of(integrand), simulated]
        return bool(np.all([_may_meet_pole(*form, Frame(points), simulated) for form in forms], 0).any())

    def _uncleared(
        self, integrand: Integrand, simulated: bool, seen: Collection[Node]
    ) -> list[tuple[Integrand, Quotients]]:
        """It and its equals; none if a bound over all states clears one of them of poles."""
        if integrand.task.bounded or all(map(enumeration.is_discrete, endless_draws(integrand))):
            return []
        forms = []
        for form in (own for own in self._forms_of(integrand) if is_declared(own, integrand)):
            quotients = _sliding_quotients(form, simulated and form is integrand, seen)
            if not (
                quotients and _may_meet_pole(form, quotients, Frame(AllStates(self.problem)), simulated).any()
            ):
                return []
            forms.append((form, quotients))
        return forms

    def _forms_of(self, integrand: Integrand) -> Iterator[Integrand]:
        """It, and equals through statistics, whose distance from 0 is known more closely than that of rows."""
        yield integrand
        yield statistics.as_written(self.problem, integrand)
        yield from statistics.equals(self.problem, integrand, 1)


def _sliding_quotients(integrand: Integrand, sharp: bool, seen: Collection[Node]) -> Quotients:
    """Those whose divisors may come as close to 0 as one likes without reaching it, as no count does.

    If `sharp`, only the divisors whose ranges are known closely, and whose zeros were not `seen`.
    """
    draws = draws_behind(integrand)

    def may_slide(divisor: Node) -> bool:
        if sharp:  # in stages, the change of sign that was seen may be a pole of some increment
            is_open = divisor not in seen or any(map(stages.chain_of, draws))
            return is_open and has_sharp_range(divisor, draws)
        return "placeholder" in divisor.roles or slides(divisor, draws)

    return {node: own for node in nodes_of(integrand) if (own := list(filter(may_slide, divisors(node))))}


class _BesidePoles(Bounded):
    """Marks a quotient that may have a pole as steep. The mark lasts for as long as no bound takes its place.

    If `simulated`, only a divisor that can take either sign counts. With `small`, that divisor is close to 0 in the
    row, element or stage at hand. The others of those may be anything, so whatever reads them is widened again.
    """

    def __init__(
        self,
        integrand: Integrand,
        frame: Frame,
        quotients: Quotients,
        simulated: bool,
        small: Node | None = None,
    ) -> None:
        super().__init__(integrand, frame, FARTHEST)
        self.quotients, self.simulated, self.small = quotients, simulated, small
        self.plain = Bounded(integrand, frame, FARTHEST)

    def _in_stage(self, chain: stages.Chain, stage: Any, carried: Sequence[Any]) -> Self:
        own = super()._in_stage(chain, stage, carried)
        if self.small is not None:
            own.plain = self.plain._in_stage(chain, stage, carried)
        return own

    def _exits(self, chain: stages.Chain, stage: Any, carried: list[Growth]) -> Iterator[list[Growth]]:
        exits = super()._exits(chain, stage, carried)
        if self.small is None:
            return exits
        pairs = zip(exits, self.plain._exits(chain, stage, carried), strict=True)
        return (list(map(Growth.either, *pair)) for pair in pairs)

    def _may_vanish(self, divisor: Node) -> Array:
        own = self[divisor]
        return (own.inverse.level == np.inf) & ~(self.simulated & (own.never_negative | own.never_positive))

    def _compute(self, node: Node) -> Growth:
        if node == self.small:
            return Growth(-_SMALL, _SMALL)
        if (decided := self._decided(node)) is not None:
            return decided
        own = super()._compute(node)
        if node in self.quotients:
            unbounded = map(self._may_vanish, self.quotients[node])
            sizes = sizes_of(node)
            cancels = np.False_ if node in sizes else self._cancels(sizes)
            return own.steep(functools.reduce(np.logical_or, unbounded) & ~cancels)
        elementwise = node.variable or arithmetic.function_of(node)
        if self.small and not elementwise and isinstance(own, Growth) and any(arg.core for arg in node.args):
            own = own.either(self.plain[node])
        # A difference such as 1 − exp(x) is 0 only by rounding.
        rounds = isinstance(node.detail, Call) or arithmetic.function_of(node) is arithmetic.add_terms
        if rounds and node.draws and isinstance(own, Growth) and np.any(own.most.is_zero):
            exact = all(arg.kind == "number" and np.all(self[arg].most.is_zero) for arg in node.args)
            return own if exact else own + Growth(-_SMALL, _SMALL)
        return own

    def _decided(self, node: Node) -> Growth | None:
        """A condition or a choice, where the ranges may settle it."""
        function, args = arithmetic.function_of(node), node.args
        if function in LARGER_SIDE and all(arg.kind == "number" for arg in args):
            larger, smaller = args[:: 1 - 2 * LARGER_SIDE[function]]
            least, most = (self[larger] - self[smaller]).ends
            margin = _CLEAR * (1 + np.fmin(*(np.exp(self[arg].most.level) for arg in args)))
            return Growth(1.0 * (least > margin), 1.0 - (most < -margin))
        if function in _ON_TRUTHS and all(arithmetic.function_of(arg) in logic.CONDITIONS for arg in args):
            return _ON_TRUTHS[function](*(self[arg] for arg in args))
        if function is logic.select and arithmetic.function_of(args[0]) in logic.CONDITIONS:
            least, most = self[args[0]].ends
            return self[args[1]] if np.all(least == 1) else self[args[2]] if np.all(most == 0) else None
        return None

    def _cancels(self, sizes: dict[Node, float]) -> np.bool_:
        """Whatever may be 0 stands as often above the line as below. A sum of like signs is at least each term."""
        for node, power in sizes.items():
            if power < 0 and np.any(self[node].inverse.level == np.inf):
                terms, rest = terms_of(node), joined(sizes, {node: -power})
                return np.bool_(
                    all(times > 0 and np.all(self[term].never_negative) for term, times in terms)
                    and any(self._cancels(joined(rest, sizes_of(term, power))) for term, _ in terms)
                )
        return np.True_

    def is_steep(self) -> Array:
        try:
            steep = functools.reduce(np.logical_or, (size.gauss == np.inf for size in self.sizes(True)))
        except NO_RULE:
            steep = np.True_
        return np.broadcast_to(steep, len(self.frame.points))


def _may_meet_pole(integrand: Integrand, quotients: Quotients, frame: Frame, simulated: bool) -> Array:
    """By state, or box of states."""

    def is_steep(quotients: Quotients, small: Node | None = None) -> Array:
        with np.errstate(all="ignore"):
            return _BesidePoles(integrand, frame, quotients, simulated, small).is_steep()

    if not (doubt := is_steep(quotients)).any():
        return doubt
    beside = []  # a guard or a factor of 0 may cover a zero
    for divisor in dict.fromkeys(divisor for own in quotients.values() for divisor in own):
        its = {node: [divisor] for node, own in quotients.items() if divisor in own}
        matters = doubt if its == quotients else is_steep(its)
        beside.append(matters & is_steep(its, divisor) if matters.any() else matters)
    return doubt & np.any(beside, 0)
