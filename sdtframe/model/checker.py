"""Checks the statements of a model in order, at one design."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from sdtframe import limits
from sdtframe.errors import ModelError, SdtError, Span, suggest
from sdtframe.graph import actions, arithmetic, distributions, groups, variables, vectors
from sdtframe.graph.arithmetic import constant, describe_type
from sdtframe.graph.node import Block, Node
from sdtframe.graph.varying import VaryingBlock, varies
from sdtframe.language.syntax import Syntax
from sdtframe.model import classes, losses, repeats, resampling, stages
from sdtframe.model.arguments import bind_named
from sdtframe.model.blocks import POPULATION, BlockChecker, Rows
from sdtframe.model.calls import check_call
from sdtframe.model.constraints import check_constraint, check_interval, named
from sdtframe.model.costs import check_cost
from sdtframe.model.criteria import named_criterion
from sdtframe.model.expressions import Context, Scope
from sdtframe.model.fallback import RATE, rate_report
from sdtframe.model.focus import measured
from sdtframe.model.names import Names
from sdtframe.model.population import Members, Population
from sdtframe.model.problem import (
    DEFAULT_PRIOR,
    Constraint,
    CriterionUse,
    Problem,
    Report,
    Rule,
    Unknown,
    reference_states,
)
from sdtframe.model.reports import check_report
from sdtframe.model.rules import check_rules
from sdtframe.model.settings import Settings
from sdtframe.model.tasks import Choose, Guess, Interval, Task
from sdtframe.model.unknowns import check_unknown, finite_set, interval, is_interval
from sdtframe.numerics.arrays import Array
from sdtframe.plugin.registry import Registry

DEFAULT_CRITERION = "minimax_regret"
# These need the task, which is complete only at the end of the file; each keeps the scope of its own line.
_DEFERRED = ("predictor", "oracle", "report", "loss", "loss_expression")


class Checker:
    """After `check`, `designs` holds the values of every design, whether or not this one is allowed."""

    def __init__(
        self,
        statements: Sequence[Syntax],
        file: str,
        registry: Registry,
        settings: Settings,
        design: Mapping[str, Any],
        designs: Mapping[str, list[Any]],
    ) -> None:
        self.statements, self.file, self.settings = statements, file, settings
        self.design = dict(design)
        self.names = Names(statements)
        self.scope = Scope(Context(registry, check_call, self.names.defined_on, statements=statements), {})
        self.blocks = BlockChecker(self._declare_row)
        self.designs = dict(designs)  # as far as an earlier check has found them
        self.complete = bool(designs)
        self.intervals: dict[str, tuple[float, float]] = {}  # of the designs that range over one
        self.excluded_by: Span | None = None
        self.unknowns: list[Unknown] = []
        self.constraints: list[Node] = []
        self.priors: dict[str, dict[str, Node]] = {}
        self.samples: list[Rows] = []
        self.population: Rows | None = None
        self.task_statement: Syntax | None = None
        self.target: Node | None = None
        self.cost: Node | None = None
        self.choice: Choose | None = None
        self.reports: list[Report] = []
        self.subject_to: list[Constraint] = []
        self.criteria: list[CriterionUse] = []
        self.deferred: list[tuple[Syntax, Scope]] = []

    def check(self) -> Problem | None:
        """None if a `require` rules the design out; what else is wrong with such a design does not matter."""
        failure = None
        for statement in self.statements:
            if self.excluded_by and self.complete:
                break
            if failure and statement.kind not in ("const", "design", "let", "require"):
                continue
            try:
                if statement.kind in _DEFERRED:
                    self.deferred.append((statement, self.scope.with_names({})))
                else:
                    getattr(self, f"_{statement.kind}")(statement, *statement.children)
            except ModelError as error:
                failure = failure or error
        if self.excluded_by:
            return None
        if failure:
            raise failure
        return self._problem()

    def _define(self, name: Syntax, node: Node, kind: str, source: Syntax | None = None) -> None:
        self.names.declare(name, kind, source)
        self.scope.names[name.text] = node

    def _const(self, statement: Syntax, name: Syntax, body: Syntax) -> None:
        node = self.scope.fixed(body, "a constant")
        if (swept := self.settings.sweep(name.text, node)) is not None:
            self._sweep(name, swept)
        else:
            self._define(name, self.settings.constant(name.text, node), "const", body)

    def _data(self, statement: Syntax, name: Syntax) -> None:
        table = self.settings.table(name)
        self._define(name, constant(table.values, name.span), "data")
        self.scope.context.columns[name.text] = table.columns

    def _design(self, statement: Syntax, name: Syntax, domain: Syntax) -> None:
        if name.text in self.designs:
            self._sweep(name, self.designs[name.text])
            return
        self.names.refuse_designs(domain, "the values of a design")
        if not is_interval(domain):
            written = finite_set(self.scope, domain)
        else:
            low, high = map(float, interval(self.scope, domain))
            written = [constant(value, domain.span) for value in ((low + high) / 2, low, high)]
            if low < high and name.text not in self.settings.overrides:
                self.intervals[name.text] = low, high
        self._sweep(name, self.settings.design(name.text, written))

    def _sweep(self, name: Syntax, values: list[Any]) -> None:
        self.designs[name.text] = values
        self._define(name, constant(self.design.setdefault(name.text, values[0]), name.span), "design")

    def _state(self, statement: Syntax, name: Syntax, size: Syntax | None, *_: Syntax) -> None:
        if size is not None:
            self.names.refuse_designs(size, "the length of a state")
        unknown = check_unknown(self.scope, statement, self._unknown_count())
        columns = np.arange(unknown.columns.start, unknown.columns.stop).reshape(unknown.shape)
        ends = zip(unknown.lower, unknown.upper, strict=True) if unknown.values is None else ()
        self._define(name, variables.state(name.text, columns, name.span, ends), "state")
        self.unknowns.append(unknown)

    def _unknown_count(self) -> int:
        return self.unknowns[-1].columns.stop if self.unknowns else 0

    def _require(self, statement: Syntax, body: Syntax) -> None:
        node = self._of_state(body, "require")
        arithmetic.numbers(node)
        if not node.is_constant:
            self.constraints.append(node)
        elif not np.all(node.detail.value != 0) or np.isnan(node.detail.value).any():
            self.excluded_by = self.excluded_by or body.span

    def _of_state(self, body: Syntax, what: str) -> Node:
        (node,) = self.scope.nodes(body)
        if node.roles - {"state"} or "rng" in node.traits:
            raise body.span.error(
                f"{what} cannot depend on the sample", "It may use states, designs and constants."
            )
        return node

    def _let(self, statement: Syntax, name: Syntax, body: Syntax) -> None:
        self._define(name, repeats.named(self.scope, body), "let", body)

    def _prior(self, statement: Syntax, label: Syntax | None, name: Syntax, body: Syntax) -> None:
        unknowns = {unknown.name: unknown for unknown in self.unknowns}
        if name.text not in unknowns:
            raise name.span.error(
                f"'{name.text}' is not a state", suggest(name.text, unknowns, "Define it above.")
            )
        unknown, node = unknowns[name.text], self._of_state(body, "a prior")
        if node.kind != "distribution":
            raise body.span.error(f"a prior is a distribution, and this is {describe_type(node)}")
        if (
            node.shape not in ((), unknown.shape)
            or distributions.kind_of(node).multivariate
            and not unknown.shape
        ):
            raise body.span.error(f"this distribution does not have the length of '{name.text}'")
        if any(coordinate >= unknown.columns.start for coordinate in node.coordinates):
            raise body.span.error(f"the prior of '{name.text}' may depend only on states declared before it")
        prior = self.priors.setdefault(DEFAULT_PRIOR if label is None else label.text, {})
        if name.text in prior:
            raise name.span.error(
                f"'{name.text}' already has a prior", f"Name each one: prior other: {name.text} ~ …"
            )
        prior[name.text] = node

    def _declare_row(self, name: Syntax, hidden: bool, in_population: bool) -> None:
        if self.names.declare_row(name, hidden, in_population):
            self.scope.context.unusable[name.text] = (
                "Several sample blocks have a hidden variable of that name."
            )

    def _sample(self, statement: Syntax, count: Syntax | None, repeat: Syntax | None, *lines: Syntax) -> None:
        def block(scope: Scope, position: int | None = None) -> dict[str, Node]:
            own, suffix = self._block(scope, count), "" if position is None else f"[{position}]"
            self.samples.append(self.blocks.check(own, lines, scope, not position, suffix))
            return self.samples[-1].variables

        if repeat is None:
            defined = block(self.scope)
        else:
            blocks = [
                block(scope, position) for position, scope in enumerate(self._repeated(*repeat.children))
            ]
            join = vectors.stack if count is None else groups.group
            defined = {
                name: join([own[name] for own in blocks], node.span) for name, node in blocks[0].items()
            }
            self.scope.context.repeats = True
        self._publish(defined)

    def _publish(self, defined: dict[str, Node]) -> None:
        self.scope.names.update(defined)
        for name in defined.keys() & self.scope.context.unusable.keys():
            del self.scope.names[name]

    def _reference(self) -> Array:
        return reference_states(self.unknowns)

    def _block(self, scope: Scope, count: Syntax | None) -> Block:
        name = f"sample {len(self.samples) + 1}"
        if count is None:
            return Block(name, None)
        node, rows = stages.check_count(scope, count, "the number of rows", limits.ROWS, self._reference)
        if node.is_constant:
            return Block(name, rows)
        self.blocks.counts[block := VaryingBlock(name, rows)] = node
        return block

    def _stages(self, statement: Syntax, *_: Syntax) -> None:
        if not any(sample.staged for sample in self.samples):  # after a second block, it counts that one's
            self.names.declare(Syntax("NAME", statement.span, stages.STAGE), "visible")
        block = Block(f"sample {len(self.samples) + 1}", None)
        self.samples.append(stages.check_stages(self.blocks, block, statement, self.scope, self._reference))
        self._publish(self.samples[-1].variables)

    def _cost(self, statement: Syntax, body: Syntax) -> None:
        self.cost = check_cost(self.scope, body, self.cost)

    def _repeated(self, name: Syntax, domain: Syntax) -> list[Scope]:
        if name.text in self.scope.names:
            raise name.span.error(f"'{name.text}' is already defined", "Give the counter another name.")
        members = self.scope.members(domain)
        if not members or any(m.shape or m.value != k for k, m in enumerate(members)):
            raise domain.span.error("samples are numbered from 0, in order", "For five of them, write 0..4.")
        if len(members) > limits.REPEATS:
            raise domain.span.error(f"a sample may be repeated {limits.REPEATS} times at most")
        return [self.scope.with_names({name.text: member}) for member in members]

    def _population(self, statement: Syntax, *lines: Syntax) -> None:
        if self.population is not None:
            problem = (
                f"the population must come before {self.task_statement.kind}"
                if self.task_statement
                else "there is already a population"
            )
            raise statement.span.error(problem)
        self.population = self.blocks.check(POPULATION, lines, self.scope)
        for name in self.population.variables.keys() - self.scope.names.keys():
            advice = (
                f"It belongs to the population. Under 'predict … given {name}', a predictor sees new.{name}."
            )
            self.scope.context.unusable.setdefault(name, advice)

    def _set_task(self, statement: Syntax) -> None:
        if self.task_statement is not None:
            line = self.task_statement.span.line
            raise statement.span.error(
                f"the task is already set on line {line}",
                "A model has one predict, estimate, interval or choose.",
            )
        self.task_statement = statement

    def _fresh_row(self, statement: Syntax) -> Rows:
        needs, advice = (
            f"{statement.kind} needs a population",
            "Add a population { … } block above, saying who is predicted.",
        )
        if len(self.samples) != 1:
            raise statement.span.error(f"{needs}: the model has {len(self.samples)} sample blocks", advice)
        (sample,) = self.samples
        if sample.staged:
            raise statement.span.error(f"{needs}: the sample comes in stages", advice)
        if any(variable.present is not None for variable in sample.variables.values()):
            problem = f"{needs}: the sample has missing values, and they may not be missing at random"
            raise statement.span.error(problem, advice)
        return self.blocks.check(POPULATION, sample.lines, sample.scope, declare=False)

    def _member_variable(self, population: Rows, name: Syntax) -> Node:
        if name.text not in population.variables:
            advice = suggest(name.text, population.variables)
            if self.names.kinds.get(name.text) == "state":
                advice = f"For a state, write 'estimate {name.text}'."
            raise name.span.error(f"the population has no variable '{name.text}'", advice)
        if population.variables[name.text].present is not None:
            raise name.span.error(
                f"'{name.text}' can be missing in the population", "Remove its 'when' there."
            )
        return population.variables[name.text]

    def _give(self, population: Rows, names: Sequence[Syntax]) -> None:
        for name in names:
            variable = self._member_variable(population, name)
            if variable == self.target or variable in population.hidden:
                raise name.span.error(
                    f"'{name.text}' cannot be given: it is {'the outcome' if variable == self.target else 'hidden'}"
                )
            self.scope.context.given[name.text] = variables.variable(
                f"new.{name.text}", "new", POPULATION, variable, name.span, variable.shape
            )

    def _predict(self, statement: Syntax, outcome: Syntax, given: Syntax | None) -> None:
        self._set_task(statement)
        self.population = self.population or self._fresh_row(statement)
        self.target = self._member_variable(self.population, outcome)
        self.scope.context.outcome = self.target
        self._give(self.population, given.children if given else ())

    def _estimate(self, statement: Syntax, body: Syntax) -> None:
        self._set_task(statement)
        (self.target,) = self.scope.nodes(body)
        arithmetic.numbers(self.target)
        if varies(self.target.rows):
            problem = "what is estimated has rows whose number follows the data"
            raise body.span.error(problem, "Estimate a reduction of them, such as their mean.")
        if 0 in self.target.full_shape:
            raise body.span.error("there is nothing to estimate: this has no elements")

    def _interval(self, statement: Syntax, *_: Syntax) -> None:
        self._set_task(statement)
        self.target, coverage, constraint = check_interval(self.scope, statement)
        self.names.declare_report(Syntax("NAME", statement.span, coverage.name))
        self.reports.append(coverage)
        self.subject_to.append(constraint)

    def _subject(self, statement: Syntax, *_: Syntax) -> None:
        self.subject_to.append(check_constraint(self.scope, statement, self._of_state))

    def _choose(self, statement: Syntax, given: Syntax | None, *lines: Syntax) -> None:
        self._set_task(statement)
        context, members = self.scope.context, None
        if given is not None:
            self.population = self.population or self._fresh_row(statement)
            self._give(self.population, given.children)
            covariates = [new.args[0] for new in context.given.values()]
            members = Members(covariates, reference_states(self.unknowns))
        by_line = [self._costs(self.scope.with_names(context.given), *line.children) for line in lines]
        count, position = sum(map(len, by_line)), itertools.count()
        if count < 2:
            raise statement.span.error("choose needs at least two actions")
        for line, costs in zip(lines, by_line, strict=True):
            name, size = line.children[:2]
            own = [actions.action(next(position), count, line.span) for _ in costs]
            context.named_actions[name.text] = own[0] if size is None else groups.group(own, line.span)
            self._define(name, context.named_actions[name.text], "action")
        self.choice = Choose({label: cost for costs in by_line for label, cost in costs.items()}, members)
        context.actions = self.choice.actions

    @staticmethod
    def _costs(
        scope: Scope, name: Syntax, size: Syntax | None, sense: Syntax, body: Syntax
    ) -> dict[str, Node]:
        """The loss of each action on one line of `choose`."""
        (node,) = scope.nodes(body)
        if size is not None:
            length = scope.integer(size.children[0], "the number of actions", 1, limits.REPEATS)
            each = vectors.elements(node, length, f"the {sense.text} of '{name.text}'")
            costs = {f"{name.text}[{k}]": one for k, one in enumerate(each)}
        elif node.kind != "number" or node.core:
            numbered = node.kind == "number" and node.rows is None and len(node.shape) == 1
            raise body.span.error(
                f"the {sense.text} of an action must be one number, and this is {describe_type(node)}",
                f"For one action an element, write {name.text}[{node.size}]: …" if numbered else "",
            )
        else:
            costs = {name.text: node}
        if sense.kind == "LOSS":
            return costs
        minus = constant(-1, body.span)
        return {
            label: arithmetic.elementwise(arithmetic.multiply_factors, [minus, one], body.span, (1, 1))
            for label, one in costs.items()
        }

    def _criterion(self, statement: Syntax, body: Syntax) -> None:
        offer = named_criterion(self.scope.context.registry, body)
        arguments = {}
        for key, value in bind_named(body, offer.signature()).items():
            self.names.refuse_designs(value, "an argument of a criterion")
            node = self._of_state(value, "a criterion")
            if not node.is_constant:
                arithmetic.numbers(node)
            arguments[key] = np.asarray(node.value).tolist() if node.is_constant else node
        self.criteria.append(CriterionUse(offer, arguments, " ".join(body.text.split()), body.span))

    def _task(self) -> Task:
        stated = [(s, scope) for s, scope in self.deferred if s.kind.startswith("loss")]
        if self.task_statement is None:
            raise SdtError(
                f"{self.file}: the model has no task. Add a line with predict, estimate, interval or choose."
            )
        if len(stated) > (self.choice is None):
            problem = (
                "under choose, each action has its own loss" if self.choice else "the loss is already set"
            )
            raise stated[-1][0].span.error(problem, "Remove this line.")
        if self.choice is not None:
            return self.choice
        assert self.target is not None
        if self.task_statement.kind == "interval":
            if stated:
                raise stated[0][0].span.error("the loss of an interval is its length", "Remove this line.")
            return Interval(self.target)
        span = self.task_statement.span
        default = Syntax("loss", span, "", (None, Syntax("NAME", span, losses.DEFAULT_LOSS)))
        statement, scope = stated[0] if stated else (default, self.scope)
        if self.task_statement.kind == "estimate":
            return classes.guess(self.target, losses.check_loss(scope, statement, self.target, None), None)
        assert self.population is not None
        given = [new.args[0] for new in self.scope.context.given.values()]
        population = Population(self.target, given, self.population.hidden, reference_states(self.unknowns))
        covariates = self.scope.context.given
        loss = losses.check_loss(
            scope.with_names(covariates), statement, self.target, self.target.detail.name
        )
        return classes.guess(self.target, loss, population)

    def _problem(self) -> Problem:
        task = self._task()
        task.charge(self.cost)
        rules: list[Rule] = []
        reports = self.reports
        for statement, scope in self.deferred:
            if statement.kind in ("predictor", "oracle"):
                self.names.declare_label(statement.children[0])
                rules += check_rules(scope, statement, task, self._unknown_count())
                if len(rules) > limits.PREDICTORS:
                    raise statement.span.error(f"a model may have {limits.PREDICTORS:,} predictors at most")
            elif statement.kind == "report":
                self.names.declare_report(statement.children[0])
                reports.append(check_report(scope, statement, task))
        if RATE not in (report.name for report in reports) and (rates := rate_report(rules)):
            self.names.declare_report(Syntax("NAME", rules[0].answer.span, RATE))
            reports += rates
        held_out = None
        if isinstance(task, Guess) and any(rule.can_memorise for rule in rules):
            resampled = [sample for sample in self.samples if any(map(self.names.reads_data, sample.lines))]
            held_out = resampling.held_out(task, resampled, reference_states(self.unknowns))
        known = self.scope.context.registry.criteria
        criteria = self.criteria or [CriterionUse(known[DEFAULT_CRITERION], {}, DEFAULT_CRITERION)]
        sampled = [variable for sample in self.samples for variable in sample.variables.values()]
        problem = Problem(
            self.design, self.unknowns, self.constraints, self.priors, task, rules, reports, criteria, sampled
        )
        problem.held_out = held_out
        for report, rule in itertools.product(reports, rules):
            problem.report_nodes(report, rule)
        problem.subject_to = named(self.subject_to, reports)
        for constraint in problem.subject_to:
            try:
                measured(problem, constraint.measure, rules)
            except SdtError as error:
                raise constraint.span.error(str(error)) from None
        return problem
