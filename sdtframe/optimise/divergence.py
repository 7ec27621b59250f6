"""Tells whether a maximum, or an integral against a prior, is infinite because the model divides by a function of the state.

Such a denominator may be 0 on a surface of states. The integral diverges if, on the way there, risk times the
prior's density grows at least as fast as 1 / distance. It need not: the risk or the density may vanish too.
For the maximum, any growth like a power will do. So will the slower growth of a logarithm, if the leading term of
the loss shows that no cap ends it, and the risk shows that the samples concerned keep their probability.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np

from sdtframe.graph import algebra, arithmetic
from sdtframe.graph.node import Node, walk
from sdtframe.graph.quotients import denominators, divisors
from sdtframe.graph.singular import declared_zero
from sdtframe.numerics.arrays import Array
from sdtframe.numerics.minimise import minimise
from sdtframe.numerics.tails.leading import Leading
from sdtframe.plugin.operation import rules_of
from sdtframe.risk.engine import Effort
from sdtframe.risk.function import Goal, RiskFunction, state_values
from sdtframe.risk.runaways import limit_of_loss
from sdtframe.states.priors import PriorMap
from sdtframe.states.space import Space

# Shares of the way from a pole to an ordinary state: so small that only the leading power of the distance
# shows, and so large that rounding leaves a state near 1 six digits of it.
_DISTANCES = 2.0 ** -np.array([24, 28, 32])
# The share by which risk × density × distance may fall from one to the next, and count as level.
_LEVEL = 1e-3
_STEADY = 1.5  # the least growth from one distance to the next that counts: that of a sixth root
_SLOWING = 0.8  # the least share of one rise that the next may be; log log 1/x keeps 0.87
_NOISE = 1e-9  # of a value
_RAYS = 16  # from each ordinary state, for each denominator


def approaches(space: Space, nodes: list[Node], ordinary: Array) -> Array:
    """way × distance × coordinate: feasible states ever closer to a zero of a denominator in `nodes`."""
    return _ways(space, denominators(nodes), ordinary)


def _ways(space: Space, zeros: list[Node], ordinary: Array) -> Array:
    ways = [np.zeros((0, len(_DISTANCES), len(space.lower)))]
    for node in zeros:
        if (
            node.roles == {"state"}
            and not node.draws
            and (columns := sorted(node.coordinates & set(space.free.tolist())))
        ):
            ways.append(_towards_zeros(node, *_rays(space, columns, ordinary)))
    if not len(every := np.concatenate(ways)):
        return every
    return every[space.contains(every.reshape(-1, every.shape[2])).reshape(every.shape[:2]).all(1)]


def diverges(values: Callable[[Array], Array], prior: PriorMap, ways: Array) -> Array:
    """For each of the integrands, of which `values` gives a row at each state."""
    points = ways.reshape(-1, ways.shape[2])
    mass = (values(points) * prior.density(points)[:, None]).reshape(*ways.shape[:2], -1) * _DISTANCES[
        :, None
    ]
    return ((mass[:, 1:] >= (1 - _LEVEL) * mass[:, :-1]) & (mass[:, :-1] > 0)).all(1).any(0)


def is_unbounded(space: Space, risk: RiskFunction, goal: Goal, effort: Effort, states: Array) -> bool:
    """Whether a goal grows without bound on the way from some of `states` to a zero that is itself left out."""
    integrand, ordinary = (
        risk.integrand(goal.rule),
        states[(np.array([0.23, 0.51, 0.82]) * len(states)).astype(int)],
    )
    meant = {"answer": integrand.answer, "outcome": getattr(integrand.task, "target", None)}

    def spelt_out(node: Node) -> Node:
        if "placeholder" not in node.roles:
            return node
        return meant.get(node.variable.name) or node if node.variable else algebra.rebuilt(node, spelt_out)

    def along(ways: Array) -> Array:
        if not len(ways):
            return np.zeros(ways.shape[:2])
        points = ways.reshape(-1, ways.shape[2])
        return risk.values([goal], np.zeros(len(points), int), points, effort)[0].reshape(ways.shape[:2])

    nodes = [*space.problem.loss_nodes(), goal.rule.answer]
    values = along(approaches(space, nodes, ordinary))
    if ((values[:, 1:] >= _STEADY * values[:, :-1]) & (values[:, :-1] > 0)).all(1).any():
        return True
    for zero, pole in _slow_poles(nodes, integrand.answer):
        ways = _ways(space, [spelt_out(zero)], ordinary)
        first, second = np.diff(values := along(ways)).T
        rising = (first > _NOISE * np.abs(values[:, 0])) & (second >= _SLOWING * first)
        if pole is not None and pole.kind == "loss":  # nothing comes after it
            if (rising & (second >= (1 - _LEVEL) * first)).any():
                return True
            continue
        for way in ways[rising]:
            own = pole or zero
            side = float(np.sign(state_values(spelt_out(own), way[-1:]).sum()))
            term = Leading(side, logs=1.0) if pole else Leading(side, power=-1.0)
            end = way[-1] + (way[-1] - way[-2]) * _DISTANCES[-1] / (_DISTANCES[-2] - _DISTANCES[-1])
            if limit_of_loss(integrand, end, {own: term, spelt_out(own): term}) == goal.sign * np.inf:
                return True
    return False


def _slow_poles(nodes: list[Node], answer: Node) -> Iterator[tuple[Node, Node | None]]:
    """What may be 0 under a logarithm or a quotient; and with it the function, where that only declares its pole."""
    zeros = denominators(nodes)
    for node in walk(nodes, through_variables=True):
        offer = getattr(node.detail, "offer", None)
        if offer and (after := rules_of(offer.function).log_after) is not None:
            one, span = arithmetic.constant(after or -1, node.span), node.span
            if after:
                yield arithmetic.add([node.args[0], one], [1, 1], span), node
            else:
                zeros += divisors(arithmetic.elementwise(arithmetic.power, [node.args[0], one], span))
        elif zero := declared_zero(node, "log_of", answer):
            yield zero, node
    yield from ((zero, None) for zero in dict.fromkeys(zeros))


def _rays(space: Space, columns: list[int], ordinary: Array) -> tuple[Array, Array]:
    """Starts and moves that end on the box: along each axis, or within a family away from and towards its vertices."""
    starts, moves = [], []
    for start in ordinary:
        directions = list(np.eye(len(start))[columns[:_RAYS]])
        for unknown in (own for own in space.regions if own.columns.start <= columns[-1]):
            assert unknown.region is not None
            for vertex in unknown.region.vertices(np.random.default_rng(0), _RAYS):
                directions.append(np.zeros(len(start)))
                directions[-1][unknown.columns] = start[unknown.columns] - vertex
        for direction in (sign * own for own in directions if own.any() for sign in (1, -1)):
            ends = np.where(direction > 0, space.upper, space.lower)
            room = np.where(direction != 0, (ends - start) / direction, np.inf)
            starts.append(start)
            moves.append(np.where(room == room.min(), ends - start, room.min() * direction))
    return np.array(starts), np.array(moves)


def _towards_zeros(node: Node, starts: Array, moves: Array) -> Array:
    def at(shares: Array) -> Array:
        """… × ray × element of the denominator."""
        points = starts + shares * moves
        return state_values(node, points.reshape(-1, starts.shape[1])).reshape(*points.shape[:-1], -1)

    tried = np.linspace(0, 1, 17)[:, None, None].repeat(len(starts), 1)
    nearest = minimise(lambda shares, wanted: np.abs(at(shares)).min(-1), tried, 0, 1, floor=0)
    before, after = (at(np.clip(nearest.point + side * _DISTANCES[-1], 0, 1)) for side in (-1, 1))
    zero = (nearest.value == 0) | (before * after < 0).any(-1)
    shares = nearest.point[:, None] * (1 - _DISTANCES[:, None])
    return (starts[:, None] + shares * moves[:, None])[zero]
