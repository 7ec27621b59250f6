"""The draws of a run with learners, when none are asked for: few for the search, then as many as the ranking needs.

A fit costs far more than a draw of a formula, and each state that changes the sample needs fits of its own.
"""

from __future__ import annotations

import dataclasses

import numpy as np

from sdtframe.graph.node import Node, walk
from sdtframe.model.problem import Problem, Rule
from sdtframe.numerics.arrays import Array, distinct_rows
from sdtframe.risk.engine import Effort
from sdtframe.risk.evaluator import Evaluator
from sdtframe.study import goals
from sdtframe.study.parts import is_focused

_GRID_FITS, _BATCHED_GRID_FITS = 512, 4096  # of one learner; a batch of samples at once is cheaper
_LEAST_DRAWS, _LEAST_TUNING_DRAWS = 4, 128


def _learners(rule: Rule) -> list[Node]:
    return [
        node for node in walk([rule.answer]) if getattr(getattr(node.detail, "offer", None), "features", None)
    ]


def starting_effort(problem: Problem, evaluator: Evaluator, grid: Array, effort: Effort) -> Effort:
    """It stays frugal only if learners are simulated. Quantiles, constraints and dominance have no ranking to settle."""
    learners = [
        node
        for rule in problem.rules
        if not evaluator.is_exact(problem.integrand(rule))
        for node in _learners(rule)
    ]
    plain = dataclasses.replace(effort, frugal=False)
    if not learners or problem.needs_quantiles or problem.subject_to:
        return plain
    if any(is_focused(own) or own.against == "each" for own in goals.objectives(problem, problem.criteria)):
        return plain
    sampled = sorted(frozenset().union(*(variable.coordinates for variable in problem.variables)))
    draws = _BATCHED_GRID_FITS / len(grid)
    if any("opaque" in node.own_traits for node in learners):
        draws = min(draws, _GRID_FITS / len(distinct_rows(grid[:, sampled])[0]))
    least = _LEAST_TUNING_DRAWS if any(rule.intervals for rule in problem.rules) else _LEAST_DRAWS
    return dataclasses.replace(effort, draws=min(effort.draws, max(least, 2 ** int(np.log2(draws)))))
