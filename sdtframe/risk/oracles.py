"""Tunes the interval parameters of an oracle to its lowest risk in each state."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection

import numpy as np

from sdtframe.graph import actions, enumeration, logic
from sdtframe.graph.arithmetic import function_of, is_comparison
from sdtframe.graph.node import Node, draws_of, walk
from sdtframe.model.problem import Rule
from sdtframe.model.tasks import Integrand
from sdtframe.numerics.arrays import Array, chunks
from sdtframe.numerics.minimise import Minimum, candidates, minimise
from sdtframe.risk.engine import Effort
from sdtframe.risk.evaluator import Evaluator

_STREAM = 9  # of its own, or the choice would flatter the estimate
_STATES_AT_ONCE = 2**16
_CANDIDATES, _CANDIDATES_FOR_STEPS, _JUMPS = 15, 255, 8
# Relative to the risk: well below what a search of the states, or the noise of simulation, would notice.
_EXACT_TOLERANCE, _SIMULATED_TOLERANCE = 1e-10, 1e-4


def may_have_steps(integrand: Integrand, fixed: Collection[Node] = ()) -> bool:
    """Its exact risk is a sum over samples of something that compares, so it may jump as a parameter moves.

    `fixed` holds parts of the answer that no parameter enters.
    """
    nodes = walk([integrand.answer, *integrand.task.inputs])
    tests = [node for node in nodes if is_comparison(node) or actions.is_best(node)]
    tests += [
        node.args[0] for node in nodes if actions.is_conditional(node) or function_of(node) is logic.select
    ]
    return any(map(enumeration.is_discrete, draws_of(integrand.variables))) and any(
        node.roles & {"placeholder", "visible", "hidden"} and node not in fixed for node in tests
    )


def evaluations(evaluator: Evaluator, rule: Rule, integrand: Integrand) -> int:
    """Of the risk in each state, roughly."""
    return (500 if _has_steps(evaluator, integrand) else 50) * len(rule.intervals) ** 2


def _has_steps(evaluator: Evaluator, integrand: Integrand) -> bool:
    return evaluator.is_exact(integrand) and may_have_steps(integrand)


def best_parameters(
    evaluator: Evaluator, rule: Rule, integrand: Integrand, states: Array, effort: Effort
) -> Minimum:
    """The oracle reads its parameters as further columns of the state."""
    effort = dataclasses.replace(effort, stream=_STREAM)

    def regret(parameters: Array, wanted: Array) -> Array:
        points = np.hstack([states[wanted.nonzero()[1]], parameters[wanted]])
        parts = chunks(len(points), _STATES_AT_ONCE)
        values = np.zeros(wanted.shape)
        values[wanted] = np.concatenate(
            [evaluator.evaluate(points[part], [integrand], None, effort)[0].value[:, 0] for part in parts]
        )
        return values

    low, high = np.array(list(rule.intervals.values())).T
    steps = _has_steps(evaluator, integrand)
    starts = candidates(low, high, (_CANDIDATES_FOR_STEPS if steps else _CANDIDATES) * len(low))
    tolerance = _EXACT_TOLERANCE if evaluator.is_exact(integrand) else _SIMULATED_TOLERANCE
    starts = starts[:, None].repeat(len(states), 1)
    return minimise(
        regret,
        starts,
        low,
        high,
        tolerance=tolerance,
        resolution=100 * tolerance,
        steps=_JUMPS * steps,
        floor=0,
    )
