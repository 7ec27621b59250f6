"""Integrates risk against a prior, on nodes of its own that owe nothing to the grid."""

from __future__ import annotations

import copy
import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.polynomial import legendre

from sdtframe.cube.findings import Summary
from sdtframe.model.problem import reference_states
from sdtframe.numerics.arrays import Array, product, weigh
from sdtframe.numerics.bound import Bound
from sdtframe.optimise import divergence
from sdtframe.optimise.breakpoints import breakpoints
from sdtframe.optimise.narrow_regions import Missed, missed
from sdtframe.optimise.paired import noise_of, standard_error
from sdtframe.optimise.race import doubtful
from sdtframe.optimise.zoom import may_jump
from sdtframe.risk.engine import MEASURES, REPLICATES, Effort
from sdtframe.risk.function import Goal, RiskFunction
from sdtframe.states import resolution
from sdtframe.states.priors import PriorMap, no_weight
from sdtframe.states.space import Space

_TOLERANCE = 1e-8
_CERTIFIED = 1e-6
_EXACT_ORDER = {0: 1, 1: 16, 2: 12, 3: 9, 4: 7}  # Gauss nodes on each axis of a cell, by dimension
_NOISY_ORDER = {0: 1, 1: 8, 2: 6, 3: 5, 4: 5}
_SECONDS = 6.0  # of estimated work for each rule
_MOST_NODES = 300_000
_APART = 1.5  # standard errors between the first nodes, so that no peak falls between them
_GRADED = 4  # the factor by which a box may be longer than that allows, or than its neighbour
_BOXES_FOR_JUMPS = 128  # to begin with, where the risk may have jumps that cannot be listed
_ATTEMPTS = 3  # each with cuts around the narrow regions that the last one missed
_SAMPLED_CELLS = 3  # along each axis, in which sampled states are checked for such regions
_MOST_WITNESSES = 32  # states of those regions, at which the risk is then measured
_NEAR_END = 2.0 ** -np.arange(7, 50)
_SHARES = np.concatenate([[0], _NEAR_END[::-1], np.linspace(0, 1, 65)[1:-1], 1 - _NEAR_END, [1]])
_BESIDE_FACE = 0.01  # where a box is probed, as a share of the way from a face to the nearest node
_DOMINANT = 0.1  # the share of the variance from one sampled state, above which its error means nothing


@dataclass
class Integral:
    points: Array
    weights: Array  # sum to 1
    summaries: list[Summary]


def integrate(
    risk: RiskFunction,
    goals: Sequence[Goal],
    prior: PriorMap,
    name: str,
    lengths: Array | None,
    effort: Effort,
) -> Integral:
    integrand = _Integrand(risk, goals, dataclasses.replace(effort, tails=True, replicates=True))
    each = max(risk.seconds(rule, integrand.effort) for goal in goals for rule in goal.rules)
    budget = min(_MOST_NODES, _SECONDS / each, 3e7 / integrand.width)
    nodes = [*prior.space.problem.loss_nodes(), *(rule.answer for rule in integrand.rules.values())]
    if prior.by_quadrature:
        prior = copy.copy(prior)  # its cuts suit these goals only
        if (cuts := _jumps(prior.space, risk, goals, effort)) is not None:
            prior.cuts = dict.fromkeys(prior.space.free.tolist(), cuts)
        else:  # small boxes, in which a jump shows as an error that halving then closes in on
            space, order = prior.space, _EXACT_ORDER[len(prior.space.free)]
            even = (
                _APART * order * _BOXES_FOR_JUMPS ** (1 / len(space.free)) * np.diff(resolution.lines(space))
            )
            lengths = np.maximum(even / space.width[:, None], 0 if lengths is None else lengths)
        # A cell of the audit is wider than the widest gap between Gauss's nodes.
        cells = 2 * (_NOISY_ORDER if integrand.noisy else _EXACT_ORDER)[len(prior.space.free)] // 3
        for _ in range(_ATTEMPTS):
            points, weights, total, error = _cubature(integrand, prior, lengths, budget)
            if not (unseen := missed(prior, nodes, points, cells)).edges:
                break
            prior.cuts = prior.cuts | {
                k: np.union1d(prior.cuts.get(k, own), own) for k, own in unseen.edges.items()
            }
            if math.prod(len(own) + 1 for own in prior.cuts.values()) * cells ** len(unseen.edges) > budget:
                break
        dominated, partial = np.zeros(len(goals), bool), np.full(len(goals), unseen.possible)
    else:
        count = int(np.clip(budget / 4, 256, 20_000))
        points, weights, total, error, dominated = _monte_carlo(integrand, prior, count)
        unseen = missed(prior, nodes, points, _SAMPLED_CELLS)
        partial = (
            _unsampled(integrand, prior, unseen, points, total[:, 0] / weights.sum()) > error / weights.sum()
        )
    if not weights.sum() > 0:
        raise no_weight(name)
    ordinary = points[np.searchsorted(weights.cumsum(), np.array([0.23, 0.51, 0.82]) * weights.sum())]
    infinite = np.zeros(len(goals), bool)
    if len(ways := divergence.approaches(prior.space, nodes, ordinary)):
        infinite = divergence.diverges(lambda states: integrand(states)[..., 0], prior, ways)
    summaries = []
    for index, (row, uncertainty) in enumerate(
        zip(total / weights.sum(), error / weights.sum(), strict=True)
    ):
        value, doubt, noise = row[0], row[1], row[2:] if integrand.noisy else np.zeros(REPLICATES)
        if infinite[index] or value == np.inf:
            summaries.append(Summary(Bound(np.inf, "estimated")))
            continue
        settled = not uncertainty > _CERTIFIED * abs(value)
        se = math.hypot(standard_error(noise), 0 if settled else uncertainty)
        trusted = risk.evaluator.problem.task.bounded or not doubt > 0.05 * abs(value)
        trusted &= not (partial[index] or (len(ways) and dominated[index]))
        sampled = integrand.noisy or not prior.by_quadrature
        bound = Bound(float(value), "simulated" if sampled else "estimated", se=se)
        summaries.append(Summary(bound, noise, trusted))
    return Integral(points, weights / weights.sum(), summaries)


def _unsampled(integrand: _Integrand, prior: PriorMap, unseen: Missed, points: Array, mean: Array) -> Array:
    """By goal: roughly how far the regions that no sampled state fell in would move the mean."""
    if not len(unseen.points):
        return np.zeros(len(mean))
    few = slice(None, None, math.ceil(len(unseen.points) / _MOST_WITNESSES))
    rarity = np.fmin(prior.density(unseen.points[few]) / np.median(prior.density(points)), 1)
    shares = unseen.volumes[few] * rarity * (unseen.volumes.sum() / unseen.volumes[few].sum())
    return shares @ np.abs(integrand(unseen.points[few])[..., 0] - mean)


def _jumps(space: Space, risk: RiskFunction, goals: Sequence[Goal], effort: Effort) -> Array | None:
    """Where an exact risk jumps along the state's one interval; None if it may jump, and that is not known."""
    places = [np.zeros(0)]
    for goal in goals if len(space.free) else ():
        if risk.is_exact(*goal.rules) and may_jump(risk, goal):
            if (
                own := breakpoints(space, risk, goal, effort, reference_states(space.problem.unknowns)[-1])
            ) is None:
                return None
            places.append(own)
    return np.unique(np.concatenate(places))


class _Integrand:
    def __init__(self, risk: RiskFunction, goals: Sequence[Goal], effort: Effort) -> None:
        self.risk, self.goals, self.effort = risk, goals, effort
        self.rules = {id(rule): rule for goal in goals for rule in goal.rules}
        self.noisy = not risk.is_exact(*self.rules.values())
        self.fields = 2 + REPLICATES * self.noisy
        self.width = len(goals) * self.fields

    def __call__(self, points: Array) -> Array:
        """state × goal × (value, the part of it that is in doubt, the noise of each replicate)."""
        result = np.zeros((len(points), len(self.goals), self.fields))
        if not len(points):
            return result
        estimates = dict(
            zip(
                self.rules,
                self.risk.measure(points, list(self.rules.values()), None, self.effort),
                strict=True,
            )
        )
        for index, goal in enumerate(self.goals):
            own, measure = (
                [estimates[id(rule)] for rule in goal.rules],
                MEASURES.index(goal.objective.measure),
            )
            value = goal.combine(own)[0]
            result[:, index, 0] = value = np.maximum(value, 0) if goal.objective.against == "best" else value
            if self.noisy:
                result[:, index, 1], result[:, index, 2:] = (
                    np.abs(value) * doubtful(own[0]),
                    noise_of(own[0], measure),
                )
                if goal.rivals:
                    best = np.argmin([e.value[:, measure] for e in own[1:]], axis=0)
                    result[:, index, 2:] -= np.array([noise_of(e, measure) for e in own[1:]])[
                        best, np.arange(len(points))
                    ]
                    result[value == 0, index, 2:] = 0
        return result


@dataclass
class _Cell:
    low: Array
    high: Array
    points: Array
    weights: Array
    total: Array  # goal × field
    error: Array  # axis × (goal…, mass)


def _cubature(
    integrand: _Integrand, prior: PriorMap, lengths: Array | None, budget: float
) -> tuple[Array, Array, Array, Array]:
    """Gauss–Legendre on boxes of the unit cube, halving the worst along its roughest axis."""
    dimension = len(prior.space.free)
    order = (_NOISY_ORDER if integrand.noisy else _EXACT_ORDER)[dimension]
    edges = _first_edges(prior, lengths, _APART * order, budget / 3 / order**dimension)
    cells = _measure(
        integrand, prior, order, *(product([own[end] for own in edges]) for end in np.s_[:-1, 1:])
    )
    spent = sum(len(cell.points) for cell in cells)
    for _ in range(60):
        total, mass = sum(cell.total for cell in cells), sum(cell.weights.sum() for cell in cells)
        size = np.abs(np.append(np.asarray(total)[:, 0], mass))
        noise = (
            np.append(np.asarray(total)[:, 2:].std(1) / np.sqrt(REPLICATES), 1e-4 * mass)
            if integrand.noisy
            else 0
        )
        excess = np.nan_to_num(
            [cell.error / (_TOLERANCE * size + 0.2 * noise + 1e-300) for cell in cells], posinf=0
        )
        if (
            not dimension
            or spent > budget
            or (mass > 0 and excess.sum((0, 1)).max() <= 1)
            or (mass == 0 and len(cells) > 500)
        ):
            break
        worst = excess.max(2) if mass > 0 else np.array([cell.high - cell.low for cell in cells])
        ranked = np.argsort(-worst.sum(1), kind="stable")[
            : max(1, int((budget - spent) / (2 * order**dimension)))
        ]
        chosen = ranked[worst.sum(1)[ranked] >= worst.sum(1).max() / 8]
        low, high = (np.array([getattr(cells[k], end) for k in chosen]) for end in ("low", "high"))
        cut = np.eye(dimension, dtype=bool)[worst[chosen].argmax(1)]
        middle = (low + high) / 2
        halves = _measure(
            integrand,
            prior,
            order,
            np.vstack([low, np.where(cut, middle, low)]),
            np.vstack([np.where(cut, middle, high), high]),
        )
        spent += max(len(halves) * order**dimension, sum(len(cell.points) for cell in halves))
        cells = [cell for k, cell in enumerate(cells) if k not in set(chosen)] + halves
    points, weights = (
        np.concatenate([getattr(cell, field) for cell in cells]) for field in ("points", "weights")
    )
    total, error = np.sum([cell.total for cell in cells], 0), np.sum([cell.error for cell in cells], (0, 1))
    return points, weights, total, error[:-1] + error[-1] * np.abs(total[:, 0]) / weights.sum()


def _first_edges(prior: PriorMap, lengths: Array | None, cell: float, affordable: float) -> list[Array]:
    """Of the first boxes, on each axis of the unit cube. None holds more than `cell` standard errors, if that is
    affordable. Otherwise they shrink towards 0 and towards the ends of each stretch, where the best decision changes."""
    space = prior.space
    if lengths is None or not len(space.free) or lengths.sum(1).max() <= cell:
        return [np.array([0.0, 1.0])] * len(space.free)
    wide = lengths.sum(1) > _GRADED * cell * max(affordable, 1) ** (1 / len(space.free))
    prior.cut_at_zero = set(space.free[wide].tolist())
    needed = []
    for index, line in enumerate(resolution.lines(space)):
        reach = np.interp(prior.along(index, _SHARES), line, np.append(0, lengths[index].cumsum() / cell))
        needed.append(np.append(0, np.abs(np.diff(reach, axis=0)).max(1, initial=0).cumsum()))
    parts = np.ceil([own[-1] + 1e-9 for own in needed])
    while parts.prod() > affordable and parts.max() > 1:
        parts = np.ceil(parts * 0.7 - 0.4)
    edges = []
    for own, count in zip(needed, parts.astype(int), strict=True):
        graded = np.zeros(0)
        if (coarser := own[-1] / count) > _GRADED and count > 3:
            count = count // 2
            rungs = np.geomspace(
                1, coarser, min(count, math.ceil(math.log(coarser, _GRADED))), endpoint=False
            )
            graded = np.interp(np.append(rungs, own[-1] - rungs), own, _SHARES)
        inner = np.interp(np.linspace(0, own[-1], count + 1)[1:-1], own, _SHARES)
        edges.append(np.unique(np.concatenate([[0, 1], inner, graded])))
    return edges


def _measure(integrand: _Integrand, prior: PriorMap, order: int, lows: Array, highs: Array) -> list[_Cell]:
    count, dimension = lows.shape
    nodes, node_weights = legendre.leggauss(order)
    rule, sizes = product([node_weights / 2] * dimension).prod(1), (highs - lows).prod(1)
    # A kink or a jump between a face and the outermost nodes shows only in a probe beside that face.
    outer, middle = np.array([-1, 1]) * (1 - _BESIDE_FACE * (1 - nodes[-1])), order // 2
    probes = np.where(np.eye(dimension, dtype=bool)[:, None], outer[:, None], nodes[middle])
    unit = (np.vstack([product([nodes] * dimension), probes.reshape(2 * dimension, dimension)]) + 1) / 2
    points, weight, source = prior.place(
        (lows[:, None] + unit * (highs - lows)[:, None]).reshape(count * len(unit), dimension)
    )
    weight = weight * sizes.repeat(len(unit))[source]
    values = weigh(weight[:, None, None], integrand(points))
    heights = np.zeros((count * len(unit), values.shape[1] + 1))
    np.add.at(heights, source, np.column_stack([values[..., 0], weight]))
    heights, probed = np.split(heights.reshape(count, len(unit), -1), [len(rule)], 1)
    shape = (count, *(order,) * dimension, heights.shape[-1])
    # The highest Legendre coefficients along an axis, and how fast they fall, tell the error of the rule.
    basis = legendre.legvander(np.append(nodes, outer), order - 1) * np.sqrt(2 * np.arange(order) + 1)
    errors = np.zeros((count, dimension, shape[-1]))
    for axis in range(dimension):
        along = np.moveaxis((heights * rule[:, None]).reshape(shape), axis + 1, 1)
        coefficients = np.abs(basis[:order].T[-4:] @ along.reshape(count, order, -1, shape[-1]).sum(2))
        last, before = coefficients[:, 2:].sum(1), coefficients[:, :2].sum(1)
        errors[:, axis] = last * np.minimum(1, last / (before + 1e-300)) ** (order / 5)
        line = heights.reshape(shape)[:, *(slice(None) if k == axis else middle for k in range(dimension))]
        series = (basis[:order].T * node_weights / 2) @ line
        miss = np.abs(basis[order:] @ series - probed[:, 2 * axis : 2 * axis + 2])
        unexplained = miss - np.abs(basis[order:, -2:]) @ np.abs(series[:, -2:])
        errors[:, axis] += np.where(unexplained > 0, unexplained, 0).sum(1) * (1 - nodes[-1]) / 2
    kept = source % len(unit) < len(rule)
    share, edges = rule[source[kept] % len(unit)], source[kept].searchsorted(np.arange(count + 1) * len(unit))
    points, weight, values = points[kept], weight[kept] * share, values[kept] * share[:, None, None]
    rows = [slice(start, stop) for start, stop in zip(edges, edges[1:], strict=False)]
    return [
        _Cell(lows[k], highs[k], points[own], weight[own], values[own].sum(0), errors[k])
        for k, own in enumerate(rows)
    ]


def _monte_carlo(integrand: _Integrand, prior: PriorMap, count: int) -> tuple[Array, ...]:
    points, weights = prior.sample(count)
    if len(points) < count / 2:
        points, weights = prior.sample(
            int(min(2e7 / len(prior.space.lower), count * count / (1 + len(points))))
        )
    points, weights = points[:count], weights[:count] * (len(points) >= 30)
    values = integrand(points)
    total = np.tensordot(weights, values, 1)
    deviations = weights[:, None] * (values[..., 0] - total[:, 0] / weights.sum())
    variance = (deviations**2).sum(0)
    return points, weights, total, np.sqrt(variance), (deviations**2).max(0, initial=0) > _DOMINANT * variance
