"""Offers the planner integrands that are equal to a given one, but read statistics in place of rows."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Iterator

import numpy as np

from sdtframe.experiment.stages.totals import through_totals
from sdtframe.experiment.statistics import Setting, by_statistics, equal_answers, formulas
from sdtframe.graph.boxes import Boxes
from sdtframe.graph.frame import Frame
from sdtframe.graph.node import Node, draws_of, leaves_of
from sdtframe.graph.stages import chain_of, is_adaptive
from sdtframe.model.problem import Problem, box
from sdtframe.model.tasks import Integrand
from sdtframe.numerics.enclosure import NoEnclosure, Variables, ranges
from sdtframe.risk.moments import reads_two_moments


def _is_positive(problem: Problem, node: Node) -> bool:
    """Whether interval arithmetic shows a function of the state to be above 0 on the whole box of states."""
    lower, upper = box(problem.unknowns)
    if node.draws or max(node.coordinates, default=-1) >= len(lower):
        return False
    free = sorted(node.coordinates)
    try:
        with np.errstate(all="ignore"):
            value = Frame(Boxes(Variables(len(free), 1), free, lower[None], upper[None]))[node]
    except NoEnclosure:
        return False
    return bool((ranges(value)[0] > 0).all())


def _through_totals(integrand: Integrand) -> Integrand | None:
    """For a sample that follows its own data. Of the task, only the cost may read it."""
    task = copy.copy(integrand.task)
    costs = [] if task.cost is None else [task.cost]
    task.inputs, task.cost, task.tabulated = task.inputs[: len(task.inputs) - len(costs)], None, ()
    if leaves_of(task.inputs, "visible", "hidden") or any(map(chain_of, draws_of(integrand.variables))):
        return None
    if (new := through_totals([formulas.written_out(integrand.answer), *costs])) is None:
        return None
    task.charge(new[1] if costs else None)
    return Integrand(integrand.subject, task, new[0])


def _setting(problem: Problem, integrand: Integrand, states: float) -> Setting:
    population = problem.task.population  # a report may ask it for the outcome's distribution
    kept = draws_of([*integrand.task.inputs, *(population.reads if population else ())])
    return Setting(frozenset(kept), problem.reference, states, lambda node: _is_positive(problem, node))


def as_written(problem: Problem, integrand: Integrand) -> Integrand:
    """An equal that draws statistics in place of rows, but keeps the comparisons that guard its arithmetic."""
    if integrand.draws_members or any(map(is_adaptive, integrand.variables)):
        return integrand
    return dataclasses.replace(
        integrand, answer=by_statistics(integrand.answer, _setting(problem, integrand, 1))
    )


def equals(problem: Problem, integrand: Integrand, states: float) -> Iterator[Integrand]:
    """The cheapest kind first. About `states` states will be visited."""
    if integrand.draws_members:
        return
    if any(map(is_adaptive, integrand.variables)):
        if (plain := _through_totals(integrand)) is not None:
            yield from equals(problem, plain, states)
            yield plain
        return
    moments = reads_two_moments(integrand.task) and not problem.needs_quantiles
    for answer in equal_answers(integrand.answer, _setting(problem, integrand, states), moments):
        yield dataclasses.replace(integrand, answer=answer)
