"""Measures many members of one predictor in one pass.

An engine spends about a millisecond on each integrand, however small. So a family's parameters become further
unknowns of the problem, and a member at a state is one more state. That serves wherever it is exact and no dearer.
Where it is not, or anything fails, the members are left to be measured one by one, and a failure names its own.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence

import numpy as np

from sdtframe.errors import SdtError
from sdtframe.experiment.joint import Experiment, cell_frame
from sdtframe.graph import variables
from sdtframe.graph.frame import Frame, widen
from sdtframe.graph.node import leaves_of
from sdtframe.model.problem import Rule, Unknown, box
from sdtframe.model.tasks import Integrand
from sdtframe.numerics.arrays import Array, chunks, numeric
from sdtframe.risk.counts.engine import CountsEngine, finish
from sdtframe.risk.engine import Effort, Estimate
from sdtframe.risk.evaluator import Evaluator

_MEMBER_SECONDS = 5e-4  # what measuring one member apart costs, besides its states
_MOST_CELLS = 2**15  # of a table; a larger one costs far more than that
_NUMBERS_AT_ONCE = 2**16


class Members:
    """Those of the family of `example`, on the problem of `outer`."""

    def __init__(self, outer: Evaluator, example: Rule) -> None:
        self.outer, self.example = outer, outer.problem.integrand(example)
        self.names = list(example.family.ranges) if example.family else []
        try:
            self.opened = self._opened(example) if outer.is_exact(self.example) else None
        except SdtError:  # something needs a parameter as a plain number
            self.opened = None

    def _opened(self, example: Rule) -> tuple[Evaluator, Integrand] | None:
        problem, family, span = self.outer.problem, example.family, example.answer.span
        assert family is not None
        unknowns, nodes = list(problem.unknowns), {}
        for column, (name, (low, high, values)) in enumerate(family.ranges.items(), len(box(unknowns)[0])):
            unknowns.append(
                Unknown(name, span, (), slice(column, column + 1), *numeric([[low], [high]]), values)
            )
            nodes[name] = variables.state(name, np.asarray(column), span)
        rule = dataclasses.replace(example, answer=family.answer(nodes), intervals={}, family=None)
        if rule.answer.traits & {"opaque", "plugin rows", "rng"}:
            return None
        problem = dataclasses.replace(problem, unknowns=unknowns, rules=[rule])
        evaluator, integrand = Evaluator(problem, self.outer.method, self.outer.run), problem.integrand(rule)
        return (evaluator, integrand) if evaluator.is_exact(integrand) else None

    def measure(
        self,
        points: Array,
        rules: Sequence[Rule],
        picks: Sequence[Array] | None,
        effort: Effort,
        levels: Array | None,
    ) -> list[Estimate] | None:
        """As `RiskFunction.measure`, or None."""
        if self.opened is None:
            return None
        parameters = numeric([[rule.parameters[name] for name in self.names] for rule in rules])
        try:
            if (
                picks is None
                and levels is None
                and (table := self._tabulated(points, parameters)) is not None
            ):
                errors = np.zeros(table.shape)
                return [Estimate(*own) for own in zip(table, errors, strict=True)]
            return self._as_states(points, parameters, picks, effort, levels)
        except SdtError:
            self.opened = None
            return None

    def _as_states(
        self,
        points: Array,
        parameters: Array,
        picks: Sequence[Array] | None,
        effort: Effort,
        levels: Array | None,
    ) -> list[Estimate] | None:
        assert self.opened is not None
        evaluator, integrand = self.opened
        picks = [np.arange(len(points))] * len(parameters) if picks is None else picks
        counts = list(map(len, picks))
        dearer = evaluator.seconds(integrand, effort) - self.outer.seconds(self.example, effort)
        if dearer * sum(counts) > _MEMBER_SECONDS * (len(parameters) - 1):
            return None
        states = np.hstack([points[np.concatenate(picks)], parameters.repeat(counts, 0)])
        (found,) = evaluator.evaluate(states, [integrand], None, effort, levels)
        if found.unsettled:  # it may be so for one member only
            return None
        return [Estimate.exact(own) for own in np.split(found.value, np.cumsum(counts[:-1]))]

    def _tabulated(self, points: Array, parameters: Array) -> Array | None:
        """member × state × measure on a small finite sample, where no answer reads the state itself.

        The answers of all members on all samples are one table, and their expectations one matrix product.
        """
        assert self.opened is not None
        plan = self.opened[0].plan(self.opened[1])
        engine, integrand, task = plan.engine, plan.integrand, plan.integrand.task
        if (
            type(engine) is not CountsEngine
            or plan.replaced
            or engine.log_cells > math.log(_MOST_CELLS)
            or any(len(lattice.boxes) > 1 for lattice in engine.lattices)
            or not self.example.separable
            or max(engine.coordinates, default=-1) >= points.shape[1]
            or any(min(leaf.coordinates) < points.shape[1] for leaf in leaves_of([integrand.answer], "state"))
        ):
            return None
        cells = [lattice.cells(0) for lattice in engine.lattices]
        samples, sizes, tail = (
            Experiment(cells, engine.laws(points)),
            tuple(map(len, cells)),
            integrand.feature_shape,
        )
        values = np.empty((len(parameters), len(points), 2))
        for part in chunks(len(parameters), _NUMBERS_AT_ONCE / max(math.prod(sizes + tail), len(points))):
            count = part.stop - part.start
            members = np.hstack([points[:1].repeat(count, 0), parameters[part]])
            frame = task.enter(cell_frame(engine.factors, cells, members))
            if task.unusable(frame, integrand.answer).any():
                return None
            centres = _nearest_zero(frame, integrand, (*sizes, count, *tail))
            features = [
                widen(own, (*sizes, count, *tail)) for own in task.features(frame, integrand.answer, centres)
            ]
            table = np.moveaxis(np.stack(features, len(sizes) + 1).reshape(*sizes, -1), -1, 0)
            expected = samples.expect(table) / samples.mass[:, None]
            # Each member's states follow one another.
            expected = (
                expected.reshape(len(points), count, -1).swapaxes(0, 1).reshape(count * len(points), -1)
            )
            frame = task.enter(Frame(np.tile(points, (count, 1))))
            values[part] = finish(integrand, frame, expected, centres.repeat(len(points), 0)).reshape(
                count, -1, 2
            )
        # A loss marks with NaN the states where its features have lost too many digits.
        return None if np.isnan(values).any() else values


def _nearest_zero(frame: Frame, integrand: Integrand, shape: tuple[int, ...]) -> Array:
    """member × 1 × elements: each member's answer that is nearest to zero. Its squares are taken about that."""
    answer, count = integrand.answer, len(frame.points)
    if answer.kind != "number":
        return np.zeros((count, 1))
    elements = integrand.feature_shape[1:]
    answers = widen(frame.lifted(answer, None, len(elements)), shape).reshape(
        -1, *shape[-len(elements) - 2 :]
    )
    answers = numeric(answers).swapaxes(1, 2).reshape(-1, count, 1, *elements)
    return np.take_along_axis(answers, np.abs(answers).argmin(0)[None], 0)[0]
