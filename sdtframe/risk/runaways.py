"""Leading terms of the loss as draws go to infinity, which show where they make a risk infinite."""

from __future__ import annotations

import itertools
import math
from collections.abc import Container, Iterator
from typing import Any

import numpy as np

from sdtframe.graph import arithmetic, logic, reductions, stages
from sdtframe.graph.frame import Frame
from sdtframe.graph.logic import LARGER_SIDE
from sdtframe.graph.node import Draw, Node, draws_of, walk
from sdtframe.graph.varying import varies
from sdtframe.model.tasks import Choose, Guess, Integrand, Statistic
from sdtframe.numerics.arrays import Array, numeric
from sdtframe.numerics.enclosure import NoEnclosure
from sdtframe.numerics.tails.leading import Leading
from sdtframe.risk.tails import NO_RULE, Tail, is_endless

_TYPICAL = 0.137  # a score; no round number, at which a rule may be undefined
_ROUNDING = 1e-9
_FEW_STAGES = 16  # a longer chain is not followed, since that is done state by state


class _Limit(Tail):
    """In one state, as the nodes in `moving` go their ways and each other draw keeps a typical score.

    The draws of a chain move only in the stages that are `chosen`.
    """

    number = Leading
    outer: _Limit

    def __init__(
        self, integrand: Integrand, state: Array, moving: dict[Node, Leading], chosen: Container[int] = ()
    ) -> None:
        super().__init__(integrand, Frame(state[None]))
        self.moving, self.chosen, self.scores = moving, chosen, 0

    def _end(self, chain: stages.Chain) -> list[Leading]:
        carried = [self[node] for node in chain.start]
        for stage in range(1, _stages_followed(chain) + 1):
            own = self._in_stage(chain, stage, carried)
            own.moving = self.moving if stage in self.chosen else {}
            for way in chain.exits:
                carried = [own[node] for node in way.values]
                if own[way.condition].sign().side:
                    return [*carried, Leading.of(stage)]
        raise NoEnclosure("this has no rule for the far tails")

    def _compute(self, node: Node) -> Any:
        function, args = arithmetic.function_of(node), node.args
        if node.present is not None or "rng" in node.own_traits or (node.rows and varies(node.rows)):
            raise NoEnclosure("this has no rule for the far tails")
        if chain := stages.chain_of(node):
            return self._end(chain)
        if isinstance(node.detail, Draw):
            if node in self.moving:
                self.outer.scores += math.prod(node.full_shape)
                return self._quantile(args[0], self.moving[node])
            if self._is_fixed(args[0]):
                return Leading.of(self.frame[args[0]].from_score(np.full(node.full_shape, _TYPICAL)))
            return self._quantile(args[0], Leading.of(_TYPICAL))
        if node in self.moving:
            return self.moving[node]
        if node.kind == "number" and self._stays(node):
            return Leading.of(numeric(self.frame[node]))
        if function in LARGER_SIDE:
            larger, smaller = args[:: 1 - 2 * LARGER_SIDE[function]]
            margin = self[larger] - self[smaller]
            return margin > 0 if margin.side else margin._refuse()
        if function in logic.CONNECTIVES:
            return Leading.of(function(*(numeric(self[arg].sign().side) for arg in args)))
        if function is logic.select:
            return self[args[1] if self[args[0]].sign().side else args[2]]
        if (method := reductions.method_of(node)) in ("mean", "sum", "median", "min", "max"):
            source = args[0].args[0]
            count = source.size if reductions.rows_reduced(args[0]) is None else source.full_shape[0]
            return self[args[0]] * (count if method == "sum" else 1)
        return super()._compute(node)

    def _argument(self, node: Node) -> Any:
        """A plain number where it is one, so that it can be an exponent."""
        plain = node.kind == "number" and not node.core and self._stays(node)
        return numeric(self.frame[node]).reshape(()) if plain else super()._argument(node)

    def _stays(self, node: Node) -> bool:
        return self._is_fixed(node) and self.moving.keys().isdisjoint(walk([node], through_variables=True))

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
        except NO_RULE:
            pass
        return Leading(0)


def _stages_followed(chain: stages.Chain) -> int:
    return chain.count.value if chain.count.is_constant and chain.count.value <= _FEW_STAGES else 0


def can_be_followed(integrand: Integrand) -> bool:
    """By leading terms."""
    return all(map(_stages_followed, filter(None, map(stages.chain_of, draws_of(integrand.variables)))))


def _escapes(integrand: Integrand, state: Array) -> Iterator[list[tuple[Leading, float]]]:
    """For each draw and side, the loss as its scores go to ±∞ together, and the rate at which their density falls.

    A chain's draw goes in the first stage, in the last, or in all."""
    task = integrand.task
    # What the benchmark's loss reads may cancel from the regret.
    shared = draws_of(node for node in task.inputs if node != task.cost)
    for source in (draw for draw in draws_of(integrand.variables) if draw not in shared):
        chain = stages.chain_of(source)
        last = _stages_followed(chain) if chain else 1
        ways = dict.fromkeys([range(1, 2), range(last, last + 1), range(1, last + 1)])
        for draw, side in itertools.product(filter(is_endless, stages.single_draws([source])), (1, -1)):
            limits = (_Limit(integrand, state, {draw: Leading(side, power=1.0)}, own) for own in ways)
            yield [(limit.loss(), limit.scores / 2) for limit in limits]


def runaway(integrand: Integrand, state: Array) -> float:
    """±∞ if the loss outgrows the fall of the density as the scores of a draw go to ±∞ together, and otherwise 0."""
    total = 0.0
    for ways in _escapes(integrand, state):
        steep = (loss for loss, fall in ways if loss.side and loss.order > (2, 0, fall + _ROUNDING, math.inf))
        total += next((loss.limit for loss in steep), 0.0)
    return total


def may_keep_pace(integrand: Integrand, state: Array) -> bool:
    """The loss is not known to rise more slowly than the density falls."""
    escapes = itertools.chain.from_iterable(_escapes(integrand, state))
    moved = ((loss, fall) for loss, fall in escapes if fall and not loss.is_zero)
    return any(not loss.side or loss.order > (2, 0, fall - _ROUNDING) for loss, fall in moved)


def limit_of_loss(integrand: Integrand, state: Array, moving: dict[Node, Leading]) -> float:
    """For a typical sample, as some parts of the model go their ways. NaN if it is not known."""
    return _Limit(integrand, state, moving).loss().limit
