"""sdt apply"""

from __future__ import annotations

import argparse
import hashlib
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from sdtframe.cli import options as shared
from sdtframe.errors import SdtError, suggest
from sdtframe.graph.frame import Frame, core_shape, widen
from sdtframe.graph.node import Node, leaves_of
from sdtframe.graph.variables import shown
from sdtframe.model.problem import Problem, Rule
from sdtframe.model.tasks import Choose, Integrand, Statistic
from sdtframe.numerics.arrays import Array, distinct_rows
from sdtframe.plugin.distribution import Distribution
from sdtframe.plugin.offers import Command
from sdtframe.report.formats import format_rows, with_error
from sdtframe.report.verdicts import Entry, cautions, entries, how_computed
from sdtframe.risk.failures import failure
from sdtframe.study.failed import despite_failure
from sdtframe.study.run import evaluate
from sdtframe.study.verdict import reduce

if TYPE_CHECKING:
    from sdtframe.model.observed import ObservedSample

CRITERION = "minimax_regret"

Answers = list[tuple[dict[str, Any], Any]]  # what each answer is for, and the answer


def _configure(parser: argparse.ArgumentParser) -> None:
    shared.add_model(parser)
    parser.add_argument("file", metavar="FILE", help="the sample: a column for each variable that is seen")
    parser.add_argument(
        "--column", action="append", default=[], metavar="NAME=COLUMN", help="where a variable is in FILE"
    )
    parser.add_argument(
        "--new", action="append", default=[], metavar="NAME=V[,V…]", help="given covariates to predict at"
    )
    shared.add_method(parser)
    shared.add_workers(parser)
    shared.add_format(parser)


class _Seeded:
    """Random numbers for predictors that take `rng`. The sample itself is never drawn."""

    batch_shape: tuple[int, ...] = (1, 1)

    def __init__(self, seed: int) -> None:
        self.seed = seed

    def draw(self, node: Node, distribution: Distribution, states: int) -> Array:
        raise node.span.error("a predictor needs this draw, which the observed sample does not give")

    def generator(self, name: str) -> np.random.Generator:
        return np.random.default_rng([self.seed, *hashlib.blake2b(name.encode(), digest_size=8).digest()])


def _new_members(problem: Problem, given: dict[str, str]) -> dict[Node, Array]:
    """The covariates to predict at, one member a row: those of --new, or else all that can occur."""
    leaves = _given_leaves(problem)
    by_name = {leaf.detail.name.removeprefix("new."): leaf for leaf in leaves}
    for name in given.keys() - by_name.keys():
        raise SdtError(f"--new {name}: no predictor reads new.{name}. {suggest(name, by_name)}".strip())
    if not leaves:
        return {}
    assert problem.task.population is not None
    if not given and (listed := problem.task.population.bindings()):
        values = {leaf: listed[leaf.args[0]] for leaf in leaves}
        first = distinct_rows(np.column_stack([each.reshape(len(each), -1) for each in values.values()]))[0]
        return {leaf: each[np.sort(first)] for leaf, each in values.items()}
    values = {}
    for name, leaf in by_name.items():
        try:
            values[leaf] = np.array(given[name].split(","), float).reshape(-1, *leaf.shape)
        except (KeyError, ValueError):
            each = f"{leaf.size} numbers" if leaf.shape else "a number"
            raise SdtError(
                f"say where to predict: --new {name}=V[,V…], with {each} for each member"
            ) from None
    count = max(map(len, values.values()))
    if any(len(each) not in (1, count) for each in values.values()):
        raise SdtError("each --new must give one member, or the same number of members")
    return {leaf: np.broadcast_to(each, (count, *leaf.shape)) for leaf, each in values.items()}


def _answers(problem: Problem, rule: Rule, answer: Node, frame: Frame, sample: ObservedSample) -> Answers:
    task = problem.task
    if (bad := task.unusable(frame, answer)).any():
        blind = Statistic(None)  # so that explaining the failure asks for no hidden variable
        blind.requirement = task.requirement
        evidence = failure(frame, Integrand(rule.label, blind, answer), bad).args[0]
        words = f"the predictor '{rule.label}' fails on {sample.source}: {evidence.reason}"
        raise evidence.span.error(words, evidence.advice)
    members = {leaf.detail.name: frame[leaf][0] for leaf in _given_leaves(problem)}
    count = max(map(len, members.values()), default=1)

    def who(member: int) -> dict[str, Any]:
        return {name: shown(v[member]) if v.ndim > 1 else float(v[member]) for name, v in members.items()}

    if isinstance(task, Choose):

        def chosen(member: int) -> str:
            shares = (float(widen(share, (count,)).ravel()[member]) for share in frame[answer])
            taken = {action: share for action, share in zip(task.actions, shares, strict=True) if share > 0}
            mixed = ", ".join(f"{action} = {share:.6g}" for action, share in taken.items())
            return next(iter(taken)) if len(taken) == 1 else f"mix({mixed})"

        return [(who(member), chosen(member)) for member in range(count)]
    values = widen(frame.filled(answer), (count, *core_shape(frame, answer)))
    values = values.reshape(count, *core_shape(frame, answer))

    def labelled() -> Iterator[tuple[dict[str, Any], float]]:
        for member, *position in np.ndindex(values.shape):
            where = who(member)
            value = float(values[(member, *position)])
            if answer.rows is not None:
                where["row"] = sample.table.index[position.pop(0)]
            if position:
                where["element"] = position[0] if len(position) == 1 else str(position)
            yield where, value

    return list(labelled())


def _given_leaves(problem: Problem) -> list[Node]:
    return leaves_of([rule.answer for rule in problem.rules if not rule.is_oracle], "new")


def _print(results: list[tuple[Entry, Answers]], criterion: str, style: str) -> None:
    rows = []
    for entry, answers in results:
        if style in ("csv", "json"):
            label = entry.label
            verdict: dict[str, Any] = {"max_regret": entry.value, "se": entry.se, "best": entry.best}
            verdict |= entry.grounds
        else:
            label = entry.label + "".join(f" [{name} = {value:.6g}]" for name, value in entry.tuned.items())
            verdict = {criterion: with_error(entry.value, entry.se), "best": "yes" * entry.best}
            verdict["computed"] = how_computed(entry)
        rows += [
            {"predictor": label, **entry.design, **where, "answer": answer, **verdict}
            for where, answer in answers
        ]
    sys.stdout.write(format_rows(rows, style))


def _run(options: argparse.Namespace) -> None:
    from sdtframe.data.tables import read_table
    from sdtframe.model.observed import ObservedSample

    model, columns = shared.load_model(options), shared.pairs("--column", options.column)
    model.refuse_intervals()
    table = read_table(
        options.file, columns=columns.values(), decimal=options.decimal, encoding=options.encoding
    )
    sample = ObservedSample(model, table, columns)
    model = sample.resized(model)

    frames = {}
    with np.errstate(all="ignore"):
        # Before the long part, so that a fault in the sample shows at once.
        for _, problem in model.problems():
            members = _new_members(problem, shared.pairs("--new", options.new))
            bound = sample.bindings(problem) | {leaf: values[None] for leaf, values in members.items()}
            frames[tuple(problem.design[name] for name in model.designs)] = (
                problem,
                Frame(
                    problem.reference[:1], bound, sample.counts(problem, bound), _Seeded(abs(options.seed))
                ),
            )

    stated = [use for use in model.first.criteria if use.offer.name == CRITERION]
    with shared.connected(options) as client:
        arguments = shared.run_arguments(options, client)
        arguments["criteria"] = [] if stated else [CRITERION]
        cube, failed = despite_failure(lambda: evaluate(model, **arguments))
    verdict = reduce(cube, CRITERION, plugins=options.plugin)

    results = []
    for entry in entries(verdict):
        if entry.is_oracle:
            continue
        problem, frame = frames[tuple(entry.design[name] for name in model.designs)]
        rule = next(rule for rule in problem.rules if rule.label == entry.label)
        with np.errstate(all="ignore"):
            answer = rule.at(entry.details).answer
            results.append((entry, _answers(problem, rule, answer, frame, sample)))
    against = stated[0].arguments.get("against") if stated else None
    _print(results, "maximum regret" + f" against {against}" * bool(against), options.format)
    print(sample.summary(), file=sys.stderr)
    shared.print_warnings([*sample.cautions.values(), *cautions([verdict])])
    if failed is not None:
        raise failed


COMMAND = Command(
    "apply",
    "Apply a model's predictors to an observed sample, beside their maximum regret.",
    _configure,
    _run,
)
