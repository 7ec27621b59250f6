"""Checks a model once for many designs.

A design that only enters arithmetic, as a threshold does, can be read like a state: as one more column of the
matrix of states. One graph then serves for all its values. A design that sets a size cannot be left open so.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sdtframe.graph import variables
from sdtframe.graph.node import Node
from sdtframe.language.syntax import Syntax
from sdtframe.model.checker import Checker
from sdtframe.model.model import Model
from sdtframe.model.problem import Problem, Unknown, box


@dataclass(frozen=True)
class OpenProblem:
    problem: Problem  # its last unknowns are the open designs, and its rules the model's predictors
    states: Problem  # its own unknowns and requirements alone, with no rules
    requirements: list[Node]  # on the open designs alone


class _Checker(Checker):
    def __init__(self, model: Model, fixed: Mapping[str, Any], names: Sequence[str]) -> None:
        # As oracles, since a predictor may not read the matrix of states; loading the model has checked that.
        statements = [
            replace(statement, kind="oracle") if statement.kind == "predictor" else statement
            for statement in model.statements
            if statement.kind != "oracle"
        ]
        super().__init__(statements, model.file, model.registry, model.settings, fixed, model.designs)
        self.columns = {name: k for k, name in enumerate(names, len(box(model.first.unknowns)[0]))}
        self.opened: dict[str, Unknown] = {}

    def _sweep(self, name: Syntax, values: list[Any]) -> None:
        if (column := self.columns.get(name.text)) is None:
            super()._sweep(name, values)
            return
        own = np.unique(np.array(values, float))
        self.opened[name.text] = Unknown(
            name.text, name.span, (), slice(column, column + 1), own[:1], own[-1:], own
        )
        self._define(name, variables.state(name.text, np.asarray(column), name.span), "design")


def open_problem(model: Model, fixed: Mapping[str, Any], names: Sequence[str]) -> OpenProblem | None:
    """The model at the `fixed` designs, with those in `names` open; None if a `require` rules them all out.

    Raises ModelError if one of `names` must be known in advance, or says which states count.
    """
    checker = _Checker(model, fixed, names)
    with np.errstate(all="ignore"):
        problem = checker.check()
    if problem is None:
        return None
    columns = set(checker.columns.values())
    requirements = [node for node in problem.constraints if node.coordinates <= columns]
    on_states = [node for node in problem.constraints if node not in requirements]
    for node in (*on_states, *(own.where for own in problem.subject_to if own.where is not None)):
        if node.coordinates & columns:
            raise node.span.error("this condition on the state varies with the design")
    states = replace(problem, constraints=on_states, rules=[])
    unknowns = [*problem.unknowns, *(checker.opened[name] for name in names)]
    return OpenProblem(replace(problem, unknowns=unknowns), states, requirements)
