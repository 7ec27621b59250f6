"""Checks `subject to` and `interval` statements."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from sdtframe.errors import suggest
from sdtframe.graph import arithmetic, logic, vectors
from sdtframe.graph.arithmetic import describe_type
from sdtframe.graph.node import Node
from sdtframe.language.syntax import Syntax
from sdtframe.model.expressions import Scope
from sdtframe.model.problem import Constraint, Report

COVERAGE = "coverage"
_SIGNS = {"<=": 1, "≤": 1, ">=": -1, "≥": -1}


def _one_number(scope: Scope, syntax: Syntax, what: str) -> float:
    node = scope.fixed(syntax, what)
    if node.kind != "number" or node.shape:
        raise syntax.span.error(f"{what} must be one number, and this is {describe_type(node)}")
    return float(node.value)


def check_constraint(scope: Scope, statement: Syntax, of_state: Callable[[Syntax, str], Node]) -> Constraint:
    name, comparison, bound, condition = statement.children
    if comparison.text not in _SIGNS:
        raise comparison.span.error(
            "a constraint takes '<=' or '>='", "For an equality, write one constraint with each."
        )
    where = None
    if condition is not None:
        where = of_state(condition, "the condition of a constraint")
        arithmetic.numbers(where)
    value = _one_number(scope, bound, "the bound of a constraint")
    label = " ".join(statement.text.split()[2:])
    return Constraint(name.text, _SIGNS[comparison.text], value, where, label, name.span)


def check_interval(scope: Scope, statement: Syntax) -> tuple[Node, Report, Constraint]:
    """What is to be covered, the report of whether it is, and the constraint on that."""
    body, level = statement.children
    (target,) = scope.nodes(body)
    if target.kind != "number" or target.core:
        raise body.span.error(f"an interval is for one number, and this is {describe_type(target)}")
    if not 0 < (wanted := _one_number(scope, level, "the level")) <= 1:
        raise level.span.error("the level must be above 0 and at most 1", "For 95%, write 0.95.")

    def covers(answer: Node) -> list[Node]:
        lower, upper = (vectors.take(answer, np.asarray(end), 0, answer.span) for end in (0, 1))
        sides = [
            arithmetic.elementwise(logic.at_most, pair, body.span)
            for pair in ([lower, target], [target, upper])
        ]
        return [arithmetic.connect(logic.both, sides, body.span)]

    label = f"{COVERAGE} >= {' '.join(level.text.split())}"
    return target, Report(COVERAGE, covers), Constraint(COVERAGE, -1, wanted, None, label, statement.span)


def named(constraints: Sequence[Constraint], reports: Sequence[Report]) -> list[Constraint]:
    """With the name under which the worst value of each is shown."""
    known, seen = ["risk", "regret", *(report.name for report in reports)], Counter[str]()
    result: list[Constraint] = []
    for constraint in constraints:
        if (measure := constraint.measure) not in known:
            advice = suggest(measure, known, f"Add a line such as: report {measure} = …")
            raise constraint.span.error(f"'{measure}' is not a report, nor risk or regret", advice)
        seen[measure] += 1
        name = f"worst_{measure}" + f"_{seen[measure]}" * (seen[measure] > 1)
        if any(other.name == name for other in result):
            raise constraint.span.error(f"two constraints would be shown as '{name}'", "Rename one report.")
        result.append(replace(constraint, name=name))
    return result
