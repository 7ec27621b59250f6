"""The answers of the best possible rule and of the model's predictors, side by side on the same samples."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from sdtframe.experiment.statistics import formulas
from sdtframe.graph import algebra, reductions
from sdtframe.graph.node import Node, leaves_of
from sdtframe.model.tasks import Choose
from sdtframe.numerics.arrays import Array
from sdtframe.optimal import bins
from sdtframe.optimal.samples import Decisions, SampleSpace
from sdtframe.optimal.table import RuleTable

BEST_POSSIBLE = "best possible"
_SHOWN_SCORES = np.array([-3.0, 3.0])  # of the states in the prior: the range of a continuous number
_SHOWN_POINTS = 600, 150  # along one continuous number, and along each of two


@dataclass(frozen=True, eq=False)
class Rivals:
    """The answers of a design's predictors, and the states in whose neighbourhood they are worth a look."""

    samples: SampleSpace
    answers: Mapping[str, Node]
    states: Array
    arguments: Sequence[Node]  # of the best rule

    def tables(self, best: RuleTable) -> dict[str, RuleTable]:
        """By label. A predictor that is random, or reads more than the best rule sees, has none."""
        samples, whole = self.samples, bins.uncut(self.samples)
        ends = (whole.quantiles(line, self.states, _SHOWN_SCORES) for line in samples.lines)
        count = _SHOWN_POINTS[len(samples.lines) - 1]
        decisions = Decisions(samples, [np.linspace(own.min(), own.max(), count + 1) for own in ends])
        answers = {BEST_POSSIBLE: samples.answer(best, self.arguments)}
        for label, answer in self.answers.items():
            answer = self._of_statistics(answer)
            seen = {*samples.problem.variables, *(variable.present for variable in samples.problem.variables)}
            if not answer.traits & {"rng", "order"} and set(leaves_of([answer], "visible")) <= seen:
                answers[label] = answer
        tables = {label: _tabulated(decisions, answer) for label, answer in answers.items()}
        if samples.total is not None:
            can_stop = samples.total.stops.joint(self.states, decisions.edges[0]).any(2).ravel()
            for table in tables.values():
                table.answers[~can_stop] = np.nan
        return tables

    def _of_statistics(self, answer: Node) -> Node:
        """With the statistics that stand for rows in place of the reductions that they give."""
        named = {variable.detail.name: variable for variable in self.samples.problem.variables}

        def change(node: Node) -> Node | None:
            method = reductions.method_of(node)
            rows = None if method is None else reductions.reduced(node, method)
            if rows is None or rows.variable is None or f"mean({(name := rows.variable.name)})" not in named:
                return None
            count, mean = rows.full_shape[0], algebra.of(named[f"mean({name})"])
            known = {"mean": mean, "sum": mean * count, "count": mean.like(count)}
            if (spread := named.get(f"var({name})")) is not None:
                known |= {"var": algebra.of(spread), "sd": algebra.of(spread) ** 0.5}
            return known[method].node if method in known else None

        return (
            algebra.rewrite(formulas.written_out(answer), change)
            if any("(" in name for name in named)
            else answer
        )


def _tabulated(decisions: Decisions, answer: Node) -> RuleTable:
    task, samples = decisions.task, decisions.samples
    shape = (len(task.actions),) if isinstance(task, Choose) else samples.answer_shape
    values = np.full((decisions.index.size, *shape), np.nan)
    for region, cases, valid in zip(decisions.tiling.regions, decisions.cases, decisions.valid, strict=True):
        frame = task.enter(decisions.tiling.frame(region, samples.problem.reference[:1]))
        if isinstance(task, Choose):
            own = np.stack(np.broadcast_arrays(*frame[answer]), -1)
        else:
            own = frame.lifted(answer, samples.target_rows, len(shape))
        members = 1 if task.population is None else task.population.members
        rows = () if samples.target_rows is None else (cases.shape[1] // members,)
        own = np.broadcast_to(own, (*region.sizes, 1, members, *rows, *shape)).reshape(*cases.shape, *shape)
        values[cases[valid]] = own[valid]
    return RuleTable(decisions.index, values, smooth=True)
