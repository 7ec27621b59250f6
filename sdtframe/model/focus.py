"""A problem cut down to one measure and part of its states.

A report is the risk of another task, whose loss is the report's expression, and a condition is one more
`require`. So whatever finds the largest risk finds a test's size, or an interval's lowest coverage.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

import numpy as np

from sdtframe.errors import SdtError, suggest
from sdtframe.graph import arithmetic, logic, variables
from sdtframe.graph.arithmetic import function_of
from sdtframe.graph.node import Node
from sdtframe.model.problem import Family, Problem, Report, Rule, box
from sdtframe.model.tasks import Integrand, Statistic

LOSS_MEASURES = ("regret", "risk")
# Whether `state ? constant` bounds the state from below, and from above.
_SIDES = {
    logic.at_most: (False, True),
    logic.less: (False, True),
    logic.at_least: (True, False),
    logic.greater: (True, False),
    logic.equal: (True, True),
}


def split_measure(measure: str, reports: Collection[str]) -> tuple[str, str | None]:
    """The name of a report, and of one of its elements if the measure is like "actions[treat]"."""
    name, _, element = str(measure).partition("[")
    if name not in reports:
        advice = suggest(name, [*LOSS_MEASURES, *reports])
        raise SdtError(f"the measure '{measure}' is not a report, nor risk or regret. {advice}".strip())
    return name, element.removesuffix("]") or None


def element_of(name: str, element: str | None, labels: Sequence[object]) -> int:
    """The position of `element` among the `labels` of a report's elements."""
    known = list(map(str, labels))
    if element is None and len(known) == 1:
        return 0
    if element not in known:
        problem = f"has {len(known)} elements" if element is None else f"has no element '{element}'"
        raise SdtError(
            f"the report '{name}' {problem}, and a measure is one number, such as {name}[{known[-1]}]"
        )
    return known.index(element)


def report_named(problem: Problem, measure: str) -> Report:
    reports = {report.name: report for report in problem.reports}
    return reports[split_measure(measure, reports)[0]]


def can_measure(problem: Problem, measure: str) -> bool:
    try:
        measured(problem, measure, problem.rules)
    except SdtError:
        return False
    return True


def measured(problem: Problem, measure: str, rules: Sequence[Rule]) -> list[Rule]:
    """Each rule with the report's expression for its answer; as it is, if the measure is risk or regret."""
    if measure in LOSS_MEASURES:
        return list(rules)
    report, result = report_named(problem, measure), []
    for rule in rules:
        if lacking := ", ".join(sorted(report.parameters - {*rule.parameters, *rule.intervals})):
            raise SdtError(f"the report '{measure}' reads a parameter that '{rule.label}' lacks: {lacking}")
        family = None if report.variance else _reported(rule.family, report, measure)
        if family is not None and not rule.is_checked:
            result.append(rule.within(family))
            continue
        node = _element(report, measure, problem.report_nodes(report, rule))
        if report.variance:
            result.append(_variance(problem, rule, node))
        elif rule.is_oracle and rule.intervals:
            result.append(replace(rule, answer=node, tuned_by=problem.integrand(rule)))
        else:
            result.append(replace(rule, answer=node, intervals={}).within(None if rule.intervals else family))
    return result


def _element(report: Report, measure: str, nodes: Sequence[Node]) -> Node:
    return nodes[element_of(*split_measure(measure, [report.name]), report.labels or range(len(nodes)))]


def _reported(family: Family | None, report: Report, measure: str) -> Family | None:
    if family is None or not report.parameters <= family.ranges.keys():
        return None

    def answer(values: dict[str, Node]) -> Node:
        read = [{name: values[name] for name in report.parameters}] * bool(report.parameters)
        return _element(report, measure, report.nodes(family.answer(values), *read))

    return family.reported.setdefault(measure, Family(family.ranges, answer, family.span))


def squared(node: Node, column: int | None = None) -> Node:
    """The square of `node`, or of its distance from a mean that is in a further `column` of the states."""
    if column is not None:
        mean = variables.state("mean", np.asarray(column), node.span)
        node = arithmetic.elementwise(np.subtract, [node, mean], node.span)
    return arithmetic.elementwise(arithmetic.multiply_factors, [node, node], node.span, (1, 1))


def _variance(problem: Problem, rule: Rule, node: Node) -> Rule:
    """A variance is the squared error of an oracle that knows the mean."""
    if rule.is_oracle and rule.intervals:
        raise SdtError(f"the variance of '{rule.label}', which is tuned in each state, cannot be a measure")
    square = squared(node, len(box(problem.unknowns)[0]))
    centre = Integrand(problem.integrand(rule).subject, Statistic(problem.task.population), node)
    return replace(rule, is_oracle=True, answer=square, intervals={"mean": (-np.inf, np.inf)}, centre=centre)


def focus(problem: Problem, measure: str, where: Node | None = None) -> Problem:
    """The problem whose risk is `measure`, or whose regret is, on the states that meet `where`."""
    rules, task = measured(problem, measure, problem.rules), problem.task
    if measure not in LOSS_MEASURES:
        report = report_named(problem, measure)
        per_member = report.per_member or any("new" in rule.answer.roles for rule in rules)
        task = Statistic(problem.task.population if per_member else None, measure)
        task.bounded = all(_is_probability(rule.answer) for rule in rules)
    problem = replace(problem, task=task, rules=rules, reports=[], criteria=[], subject_to=[])
    for condition in _conjuncts(where) if where is not None else ():
        problem = _narrowed(problem, condition)
    return problem


def _is_probability(node: Node) -> bool:
    """It is a condition, or the chance of an action."""
    conditions = (logic.both, logic.either, logic.negate, *logic.COMPARISONS.values())
    return function_of(node) in conditions or [arg.kind for arg in node.args] == ["action"]


def _conjuncts(node: Node) -> Iterator[Node]:
    if function_of(node) is logic.both and not node.shape:
        for part in node.args:
            yield from _conjuncts(part)
    else:
        yield node


def _narrowed(problem: Problem, condition: Node) -> Problem:
    """A comparison of one unknown with a number moves the ends of its range: so p == 0.2 is met exactly."""
    required = replace(problem, constraints=[*problem.constraints, condition])
    if (function := function_of(condition)) not in _SIDES or condition.shape or condition.present is not None:
        return required
    (state, number), (below, above) = condition.args, _SIDES[function]
    if state.is_constant:
        state, number, below, above = number, state, above, below
    if state.variable is None or not number.is_constant:
        return required
    (column,) = state.variable.columns
    place, unknown = next((k, u) for k, u in enumerate(problem.unknowns) if column < u.columns.stop)
    # Fixing an unknown would tell a Bayesian about those on which its prior depends.
    informs = any(
        prior[unknown.name].coordinates for prior in problem.priors.values() if unknown.name in prior
    )
    lower, upper, element = unknown.lower.copy(), unknown.upper.copy(), column - unknown.columns.start
    if below:
        lower[element] = max(lower[element], number.value)
    if above:
        upper[element] = min(upper[element], number.value)
    if unknown.values is not None or unknown.region is not None or not lower[element] <= upper[element]:
        return required
    if informs and lower[element] == upper[element]:
        return required
    unknowns = list(problem.unknowns)
    unknowns[place] = replace(unknown, lower=lower, upper=upper)
    return replace(required if function in (logic.less, logic.greater) else problem, unknowns=unknowns)
