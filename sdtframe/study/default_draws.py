"""The draws of a run, when none are asked for.

A fit costs far more than a draw of a formula, and each state that changes the sample needs fits of its own. So
learners and other dear predictors get few draws for the search, then as many as their ranking needs. And where a
verdict is searched for and estimated afresh, a dear grid gets fewer draws than that estimate.
"""

from __future__ import annotations

import dataclasses
import math

import numpy as np

from sdtframe.graph.node import Node, coordinates_of, walk
from sdtframe.model.problem import Problem, Rule
from sdtframe.numerics.arrays import Array, distinct_rows
from sdtframe.risk.engine import LEARNER_SECONDS, Effort, declared_seconds, python_seconds
from sdtframe.risk.function import RiskFunction
from sdtframe.study import goals
from sdtframe.study.parts import is_focused

_GRID_FITS, _BATCHED_GRID_FITS = 512, 4096  # of one learner; a batch of samples at once is cheaper
_LEAST_DRAWS, _LEAST_TUNING_DRAWS = 4, 128
_FEW_DRAWS = Effort.draws // 8  # errors are then under three times the usual ones
_GRID_SECONDS = 1.0  # of estimated work on one predictor's cells
_GRID_CALLS = 2048  # of Python that takes one sample at a time, and may take any time over it


def _learners(rule: Rule) -> list[Node]:
    return [
        node for node in walk([rule.answer]) if getattr(getattr(node.detail, "offer", None), "features", None)
    ]


def _is_dear(rule: Rule) -> bool:
    """A sample takes as long as a learner's fit. What a plugin does with each row is no more than a guess."""
    fits = any("opaque" in node.own_traits for node in _learners(rule))
    return fits or declared_seconds(rule.answer) >= LEARNER_SECONDS


def steady_draws(problem: Problem) -> int:
    """For values that have no ranking to settle, such as one that is held against a bound or a target."""
    return _FEW_DRAWS if any(map(_is_dear, problem.rules)) else Effort.draws


def starting_effort(risk: RiskFunction, grid: Array) -> Effort:
    """It stays frugal only if dear predictors are simulated, and are ranked by their losses alone."""
    problem, evaluator, effort = risk.evaluator.problem, risk.evaluator, risk.effort
    rules = [rule for rule in problem.rules if not risk.is_exact(rule)]
    plain = dataclasses.replace(effort, frugal=False)
    if not rules:
        return plain
    objectives = [goals.objectives(problem, [use]) for use in problem.criteria]
    unranked = any(is_focused(own) or own.against == "each" for some in objectives for own in some)
    if unranked or problem.needs_quantiles or problem.subject_to:
        return dataclasses.replace(plain, draws=steady_draws(dataclasses.replace(problem, rules=rules)))
    sampled = coordinates_of(problem.variables)
    laws = len(distinct_rows(grid[:, sampled])[0])
    if learners := [node for rule in rules for node in _learners(rule)]:
        draws = _BATCHED_GRID_FITS / len(grid)
        if any("opaque" in node.own_traits for node in learners):
            draws = min(draws, _GRID_FITS / laws)
        least = _LEAST_TUNING_DRAWS if any(rule.intervals for rule in problem.rules) else _LEAST_DRAWS
        return dataclasses.replace(effort, draws=min(effort.draws, max(least, 2 ** int(np.log2(draws)))))
    if any(map(_is_dear, rules)):
        return dataclasses.replace(effort, draws=_FEW_DRAWS // 2)
    if problem.reports or not all(some and all(own.search for own in some) for some in objectives):
        return plain  # the cells are what is asked for
    seconds = laws * max(evaluator.seconds(problem.integrand(rule), plain) for rule in rules)
    calls = laws * plain.draws * any(python_seconds(rule.answer) for rule in rules)
    halvings = max(0, math.ceil(math.log2(max(seconds / _GRID_SECONDS, calls / _GRID_CALLS))))
    return dataclasses.replace(plain, cell_draws=max(_FEW_DRAWS, plain.draws >> halvings) * bool(halvings))
