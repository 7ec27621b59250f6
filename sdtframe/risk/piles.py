"""Whether the loss tells apart the values of a draw that floats do not.

A beta(1, 0.1) has 2.5% of its mass within rounding of 1, and a gamma of shape 0.003 has 13% below 1e-300. Every engine
piles that mass on one float. A mean or a median does not mind. A logarithm, a quotient or a root of the distance from
that end does, and so does a comparison of two values in the pile.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from sdtframe.graph import actions, arithmetic, enumeration, stages
from sdtframe.graph.calls import Call, picks
from sdtframe.graph.distributions import kind_of
from sdtframe.graph.frame import Frame
from sdtframe.graph.node import Node, walk
from sdtframe.graph.quotients import divisors
from sdtframe.graph.scored_stages import sliding_draws
from sdtframe.graph.singular import declared_zero
from sdtframe.model.problem import Problem
from sdtframe.model.tasks import Integrand
from sdtframe.numerics.arrays import Array
from sdtframe.numerics.tails.growth import FARTHEST, Growth
from sdtframe.plugin.operation import rules_of
from sdtframe.risk.reach import AllStates, key_of, nodes_of
from sdtframe.risk.tails import Bounded, draws_behind

# By end: the last values that floats resolve. The mass between them stands for that beyond, and no atom at the end counts.
_SHELLS = {0.0: (1e-300, 1e-250), 1.0: (1 - 2.0**-45, 1 - 2.0**-53)}
_LARGEST_MASS = 1e-6
_TIED = 1e-12


class Piles:
    """Those of one design."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self._draws: dict[tuple[str, int], list[Node]] = {}
        self._minded: dict[tuple[object, ...], bool] = {}

    def matter(self, integrand: Integrand, points: Array) -> bool:
        """In one of these states."""
        if (key := key_of(integrand)) not in self._draws:
            self._draws[key] = list(filter(_may_pile, stages.single_draws(draws_behind(integrand))))
        for end in _SHELLS if self._draws[key] else ():
            piled = [draw for draw in self._draws[key] if _piles(draw, end, points)]
            if piled and (case := (key, end, *piled)) not in self._minded:
                with np.errstate(all="ignore"):
                    self._minded[case] = _InPile(integrand, self.problem, piled, end).is_minded()
            if piled and self._minded[case]:
                return True
        return False


def _may_pile(draw: Node) -> bool:
    """Only a distribution that follows from the state alone is looked at."""
    law = draw.args[0]
    if enumeration.is_discrete(draw) or rules_of(kind_of(draw)).gaussian or law.draws:
        return False
    nodes = walk([law], through_variables=True)
    has_cdf = all(kind_of(node).offers("cdf") for node in nodes if node.kind == "distribution")
    return has_cdf and not any(map(stages.is_start, nodes))


def _piles(draw: Node, end: float, points: Array) -> bool:
    law = draw.args[0]
    shell = np.reshape(_SHELLS[end], (2, 1, 1, *(1,) * law.core))
    first, last = Frame(points)[law].cdf(shell)
    return bool((last - first > _LARGEST_MASS).any())


class _InPile(Bounded):
    """Ranges, given that the `piled` draws all lie at that end."""

    def __init__(self, integrand: Integrand, problem: Problem, piled: Sequence[Node], end: float) -> None:
        super().__init__(integrand, Frame(AllStates(problem)), FARTHEST)
        self.piled, self.ends = piled, sorted([end, _SHELLS[end][0]])
        self._behind = draws_behind(integrand)

    def _compute(self, node: Node) -> Growth:
        if stages.is_start(node):
            return Growth(-np.inf, np.inf)
        return Growth(self.ends[0], self.ends[1]) if node in self.piled else super()._compute(node)

    def _follows(self, node: Node) -> bool:
        task = self.integrand.task
        given = [self.integrand.answer, getattr(task, "target", node)] if "placeholder" in node.roles else []
        return any(sliding_draws(own, self._behind).intersection(self.piled) for own in (node, *given))

    def is_minded(self) -> bool:
        for node in nodes_of(self.integrand):
            if picks(node) and self._follows(node.args[0]):
                return True
            if arithmetic.is_comparison(node) or actions.is_best(node):
                pairs = itertools.combinations(node.args, 2) if any(map(self._follows, node.args)) else ()
                if any(np.abs((self[a] - self[b]).ends).max() < _TIED for a, b in pairs):
                    return True
            if any(self._follows(own) and self._may_vanish(own, by) for own, by in self._steep_at_zero(node)):
                return True
        return False

    def _may_vanish(self, node: Node, shift: float) -> bool:
        return bool(np.any((self[node] + shift).inverse.level == np.inf))

    def _steep_at_zero(self, node: Node) -> Iterator[tuple[Node, float]]:
        """Parts of `node`, each with a shift: where their sum is 0, `node` is steeper than a square root."""
        yield from ((own, 0) for own in divisors(node))
        if (zero := declared_zero(node, "log_of", self.integrand.answer)) is not None:
            yield zero, 0
        if (
            isinstance(node.detail, Call)
            and (shift := rules_of(node.detail.offer.function).log_after) is not None
        ):
            yield node.args[0], shift
        if arithmetic.function_of(node) is arithmetic.power and np.any(self[node.args[1]].ends[0] < 0.5):
            yield node.args[0], 0
