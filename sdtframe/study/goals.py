"""From the criteria of a model to what a run must search for and integrate."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

import numpy as np

from sdtframe.cube.objectives import argument_name, objective_key, objectives_of, weights_key
from sdtframe.errors import SdtError, suggest
from sdtframe.graph.node import Node
from sdtframe.model.focus import LOSS_MEASURES, measured
from sdtframe.model.problem import DEFAULT_PRIOR, CriterionUse, Problem, Rule
from sdtframe.numerics.arrays import Array
from sdtframe.plugin.offers import Objective
from sdtframe.risk.function import Goal, state_values

_MOST_CELLS = 64


def objectives(problem: Problem, criteria: Sequence[CriterionUse]) -> list[Objective]:
    """With "each" prior written out, and every name checked."""
    found: list[Objective] = []
    labels, priors = [rule.label for rule in problem.rules], list(problem.priors) or [DEFAULT_PRIOR]
    for use in criteria:
        try:
            for objective in objectives_of(use.offer, use.arguments):
                if objective.against not in (None, "best", "each", *labels):
                    raise SdtError(
                        f"there is no predictor '{objective.against}'. {suggest(str(objective.against), ['best', *labels])}"
                    )
                if objective.prior not in (None, "each", DEFAULT_PRIOR, *priors):
                    raise SdtError(
                        f"there is no prior '{objective.prior}'. {suggest(str(objective.prior), priors)}"
                    )
                if objective.within is not None and not isinstance(objective.within, Node):
                    raise SdtError("events must be conditions on the state, such as [p < 0.2]")
                if objective.where is not None and not isinstance(objective.where, Node):
                    raise SdtError("where must be a condition on the state, such as p <= 0.2")
                if objective.measure not in LOSS_MEASURES and objective.level is not None:
                    raise SdtError('a quantile is of "risk" or "regret"')
                if objective.within is not None and (
                    objective.where is not None or objective.measure not in LOSS_MEASURES
                ):
                    raise SdtError("events go with neither a report nor where")
                measured(problem, objective.measure, problem.rules)
                names = (
                    [None]
                    if objective.summary != "mean"
                    else priors
                    if objective.prior == "each"
                    else [objective.prior or DEFAULT_PRIOR]
                )
                found += [dataclasses.replace(objective, prior=name) for name in names]
        except SdtError as error:
            if use.span is None:
                raise
            raise use.span.error(str(error)) from None
    return list(dict.fromkeys(found))


def goals(objective: Objective, rule: Rule, rules: Sequence[Rule], states: Array) -> list[Goal]:
    """`states` show which values `within` takes."""
    if objective.against == "each":
        others = (other for other in rules if not other.is_oracle and other.label != rule.label)
        return [
            goal
            for other in others
            for goal in goals(dataclasses.replace(objective, against=other.label), rule, rules, states)
        ]
    rivals = tuple(other for other in rules if other.label == objective.against) if objective.against else ()
    if objective.against == "best":
        rivals = tuple(other for other in rules if not other.is_oracle and other.label != rule.label) or (
            rule,
        )
    if objective.within is None:
        return [Goal(rule, objective, rivals)]
    cells = np.unique(state_values(objective.within, states), axis=0)
    if len(cells) > _MOST_CELLS:
        raise objective.within.span.error(f"these events cut the states into more than {_MOST_CELLS} parts")
    return [Goal(rule, objective, rivals, tuple(cell)) for cell in cells.tolist()]


def key_of(goal: Goal, rules: Sequence[Rule]) -> str:
    objective = goal.objective
    within, where = map(_variable, (objective.within, objective.where))
    competitors = [rule.label for rule in rules if not rule.is_oracle] if objective.against == "best" else []
    return objective_key(dataclasses.replace(objective, within=within, where=where), competitors, goal.cell)


def _variable(argument: Node | None) -> str | None:
    return None if argument is None else argument_name(argument.key)


def weights_name(objective: Objective) -> str:
    return weights_key(objective.prior or DEFAULT_PRIOR, _variable(objective.where))


def levels(wanted: Sequence[Objective]) -> Array:
    return np.unique([objective.level for objective in wanted if objective.level is not None])


def argument_values(problem: Problem, points: Array) -> dict[str, Array]:
    """The arguments of criteria that vary with the state, under their names in the cube."""
    nodes = (a for use in problem.criteria for a in use.arguments.values() if isinstance(a, Node))
    return {argument_name(node.key): state_values(node, points) for node in nodes}


def stored_arguments(arguments: dict[str, object]) -> dict[str, object]:
    """As a cube stores them: one that varies with the state is the name of a variable."""
    return {
        key: {"variable": argument_name(value.key)} if isinstance(value, Node) else value
        for key, value in arguments.items()
    }
