"""Measures many members of one predictor in one pass.

An engine spends about a millisecond on each integrand, however small. So a family's parameters become further
unknowns of the problem, and a member at a state is one more state. That serves wherever it is exact and no dearer.
Where it is not, or anything fails, the members are left to be measured one by one, and a failure names its own.
"""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, cast

import numpy as np

from sdtframe.errors import SdtError
from sdtframe.experiment.finite import Cells
from sdtframe.experiment.joint import Experiment, cell_frame
from sdtframe.experiment.statistics.moments import rests_on_closed_forms
from sdtframe.graph import variables
from sdtframe.graph.frame import Frame, widen
from sdtframe.graph.node import leaves_of
from sdtframe.model.problem import Rule, Unknown, box
from sdtframe.model.tasks import Integrand
from sdtframe.numerics.arrays import Array, chunks, numeric
from sdtframe.numerics.caching import cached_property
from sdtframe.risk.counts.engine import CountsEngine, finish
from sdtframe.risk.engine import Effort, Estimate
from sdtframe.risk.evaluator import Evaluator
from sdtframe.risk.moments import MomentsEngine
from sdtframe.risk.plan import Plan

_MEMBER_SECONDS = 5e-4  # what measuring one member apart costs, besides its states
_MOST_CELLS = 2**15  # of a table; a larger one costs far more than that
_MOST_SECONDS = 1e-2  # and so do sums that take longer, which the engine shares out among workers
_FEW_STATES = 256  # tuning comes back to so many with each round of candidates
_NUMBERS_AT_ONCE = 2**16


class Members:
    """Those of the family of `example`, on the problem of `outer`. `integrand` gives that of a member."""

    def __init__(self, outer: Evaluator, example: Rule, integrand: Callable[[Rule], Integrand]) -> None:
        family = example.family
        assert family is not None
        self.outer, self.example, self.integrand = outer, integrand(example), integrand
        self.names, self.usable = list(family.ranges), outer.is_exact(self.example)
        self._samples: Experiment | None = None
        unknowns, nodes = list(outer.problem.unknowns), {}
        for column, (name, (low, high, values)) in enumerate(family.ranges.items(), len(box(unknowns)[0])):
            ends = numeric([[low], [high]])
            unknowns.append(
                Unknown(name, family.span, (), slice(column, column + 1), ends[0], ends[1], values)
            )
            nodes[name] = variables.state(name, np.asarray(column), family.span)
        try:
            rule = dataclasses.replace(example, answer=family.answer(nodes))
        except SdtError:  # something needs a parameter as a plain number
            self.usable = False
            return
        problem = dataclasses.replace(outer.problem, unknowns=unknowns, rules=[rule])
        self.evaluator, self.opened = Evaluator(problem, outer.method, outer.run), problem.integrand(rule)
        self.evaluator.planner.stages.listings = outer.planner.stages.listings
        self.usable &= not rule.answer.traits & {"opaque", "plugin rows", "rng"}
        self.parameters = list(nodes.values())

    def measure(
        self,
        points: Array,
        rules: Sequence[Rule],
        picks: Sequence[Array] | None,
        effort: Effort,
        levels: Array | None,
    ) -> list[Estimate] | None:
        """As `RiskFunction.measure`, or None."""
        if not self.usable:
            return None
        rows = np.tile(np.arange(len(points)), len(rules)) if picks is None else np.concatenate(picks)
        counts = [len(points)] * len(rules) if picks is None else list(map(len, picks))
        try:
            if levels is None and self._engine is not None:
                seconds = self.outer.seconds(self.example, effort) * max(counts)
                values = (
                    None if seconds > _MOST_SECONDS else self._from_tables(self._engine, points, rules, picks)
                )
            else:
                values = self._as_states(points[rows], rules, counts, effort, levels)
        except SdtError:
            self.usable, values = False, None
        if values is None:
            return None
        errors, edges = np.zeros(values.shape), itertools.accumulate(counts, initial=0)
        return [Estimate(values[start:stop], errors[start:stop]) for start, stop in itertools.pairwise(edges)]

    @cached_property
    def formula(self) -> Plan | None:
        """Of all members, if their risks are one formula in the state and the parameters: one proof serves them all."""
        with contextlib.suppress(SdtError):
            if self.usable and _sums_over_nothing(self.outer.plan(self.example)):
                plan, points = self.evaluator.plan(self.opened), self.evaluator.problem.reference
                if _sums_over_nothing(plan) and rests_on_closed_forms(plan.integrand.answer, points):
                    return plan
        return None

    @property
    def are_alike(self) -> bool:
        """Every member is exact, and about as dear as the example."""
        return self.usable and bool(self._engine or self.formula)

    def columns(self, rules: Sequence[Rule]) -> Array:
        return numeric([[rule.parameters[name] for name in self.names] for rule in rules])

    def _as_states(
        self, points: Array, rules: Sequence[Rule], counts: list[int], effort: Effort, levels: Array | None
    ) -> Array | None:
        """The values at `points`, of which each member has so many in turn."""
        evaluator, opened = self.evaluator, self.opened
        dearer = evaluator.seconds(opened, effort) - self.outer.seconds(self.example, effort)
        if not evaluator.is_exact(opened) or dearer * len(points) > _MEMBER_SECONDS * (len(rules) - 1):
            return None
        states = np.hstack([points, self.columns(rules).repeat(counts, 0)])
        (found,) = evaluator.evaluate(states, [opened], None, effort, levels)
        return None if found.unsettled else found.value  # it may be so for one member only

    @cached_property
    def _engine(self) -> CountsEngine | None:
        """The members' own, if it sums over one small table and no answer reads the state itself."""
        plan, opened = self.outer.plan(self.example), self.opened
        engine = plan.engine
        suits = (
            type(engine) is CountsEngine
            and plan.integrand == self.example
            and self.example.separable
            and not self.evaluator.tails.may_be_steep(opened)
            and engine.log_cells <= math.log(_MOST_CELLS)
            and all(len(lattice.boxes) == 1 for lattice in engine.lattices)
            and (opened.variables, opened.feature_shape)
            == (self.example.variables, self.example.feature_shape)
            and opened.task is self.example.task
            and "order" not in opened.answer.traits
            and set(leaves_of([opened.answer], "state")) <= set(self.parameters)
        )
        return cast(CountsEngine, engine) if suits else None

    def _from_tables(
        self, engine: CountsEngine, points: Array, rules: Sequence[Rule], picks: Sequence[Array] | None
    ) -> Array | None:
        """In all states, the expectations of many members are one matrix product."""
        cells, values = [lattice.cells(0) for lattice in engine.lattices], []
        if (samples := self._samples) is None or not np.array_equal(samples.laws.points, points):
            samples = Experiment(cells, engine.laws(points.copy()))
            self._samples = samples if len(points) <= _FEW_STATES else None
        widest = max(math.exp(engine.log_cells), len(points) * (picks is None))
        for part in chunks(len(rules), _NUMBERS_AT_ONCE / widest / math.prod(self.example.feature_shape)):
            centres, tables = zip(*self._tables(engine, cells, rules[part], points[0]), strict=True)
            if picks is None:
                own = [np.arange(len(points))] * len(tables)
                sums = samples.expect(np.concatenate(tables))
                sums = sums.reshape(len(points), len(tables), -1).swapaxes(0, 1).reshape(-1, len(tables[0]))
            else:
                own = list(picks[part])
                sums = np.concatenate(list(map(samples.expect, tables, own)))
            rows, centre = np.concatenate(own), np.repeat(centres, list(map(len, own)), 0)
            frame = self.example.task.enter(Frame(points[rows]))
            values.append(finish(self.example, frame, sums / samples.mass[rows, None], centre[:, None]))
        # A loss marks with NaN the states where its features have lost too many digits.
        return None if np.isnan(found := np.concatenate(values)).any() else found

    def _tables(
        self, engine: CountsEngine, cells: Sequence[Cells], rules: Sequence[Rule], point: Array
    ) -> list[tuple[Array, Array]]:
        """Each member's centre, and its feature × cells. The engine keeps those of checked members, for proofs too."""
        integrands = [self.integrand(rule) if rule.is_checked else None for rule in rules]
        found: list[Any] = [own and engine.adopted(own) for own in integrands]
        if missing := [index for index, own in enumerate(found) if own is None]:
            # Members run along a sample axis of their own, the first, so that NumPy's inner loops are over cells.
            columns = self.columns([rules[k] for k in missing]).T
            bound = dict(zip(self.parameters, columns[(..., *(None,) * (len(cells) + 2))], strict=True))
            frame = self.opened.task.enter(cell_frame(engine.factors, cells, point[None]).child(bound))
            tabulated = _tabulate(frame, self.opened, (len(missing), *map(len, cells)))
            for index, centre, reach, table in zip(missing, *tabulated, strict=True):
                found[index] = centre, table
                if (own := integrands[index]) is not None and own.variables == self.example.variables:
                    self.outer.planner.follow(own, self.outer.plan(self.example))
                    engine.adopt(own, centre, reach, table)
        return found


def _sums_over_nothing(plan: Plan) -> bool:
    return isinstance(plan.engine, MomentsEngine) and not plan.engine.factors


def _tabulate(frame: Frame, opened: Integrand, sizes: tuple[int, ...]) -> tuple[Array, Array, Array]:
    """By member: its answer nearest to zero, how far the others are from that, and feature × cells.

    `sizes` are those of the sample axes, of which the first runs over the members.
    """
    task, answer, (count, *cells), elements = opened.task, opened.answer, sizes, opened.feature_shape[1:]
    if task.unusable(frame, answer).any():
        raise SdtError("a member fails on some sample")
    shape, centres, reach = (*sizes, 1, *opened.feature_shape), np.zeros(count), np.ones(count)
    if answer.kind == "number":
        answers = numeric(widen(frame.lifted(answer, None, len(elements)), shape))
        answers = answers.reshape(count, -1, *elements)
        nearest = np.take_along_axis(answers, np.abs(answers).argmin(1)[:, None], 1)
        centres, reach = nearest[:, 0], np.abs(answers - nearest).reshape(count, -1).max(1, initial=1)
    centre = centres.reshape(count, *(1,) * (len(cells) + 2), *centres.shape[1:])
    features = (widen(own, shape) for own in task.features(frame, answer, centre))
    tables = [own.reshape(count, math.prod(cells), -1).swapaxes(1, 2) for own in features]
    return centres, reach, np.concatenate(tables, 1, dtype=float).reshape(count, -1, *cells)
