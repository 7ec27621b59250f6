"""The mean and variance of a function of one row, over boxes of states: each is a risk of its own."""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np

from sdtframe.experiment.statistics import moments
from sdtframe.experiment.statistics.broken_lines import line_moments
from sdtframe.graph import arithmetic, logic, variables
from sdtframe.graph.boxes import Boxes
from sdtframe.graph.frame import Frame
from sdtframe.graph.node import Block, Node
from sdtframe.model.tasks import Integrand, Statistic
from sdtframe.numerics.arrays import Array
from sdtframe.numerics.enclosure import Enclosure, NoEnclosure, Variables, stack, within
from sdtframe.numerics.enclosure.taylor import Taylor, apportioned
from sdtframe.plugin.operation import encloses
from sdtframe.risk.enclosure.far_tails import with_far_tails
from sdtframe.risk.enclosure.integrated import IntegratedRisk
from sdtframe.risk.enclosure.located import located_risk

_ACCURACY = 1e-8  # relative to the root mean square
_ORDER = 7
_WORK_PER_BOX = (0, 1e5, 1e7)  # a first guess, by the number of nested integrals


def work_per_box(answer: Node, points: Array) -> float:
    """Of the moments that an answer reads."""
    return sum(_WORK_PER_BOX[own or 0] for own in moments.nested_integrals(answer, points))


def _expected(node: Node, boxes: Boxes, accuracy: Array) -> Enclosure:
    """An integral needs variables that the search has not, and its error is then laid to those of the state."""
    outer, free = boxes.variables, len(boxes.free)
    row = variables.variable("a row", "hidden", Block("one row", None), node, node.span, ())
    branches = outer.branches.of(np.arange(len(boxes)))
    inner = boxes.in_terms_of(Variables(free, 1, branches))
    integrand = Integrand("a row", Statistic(None), row)
    risk = with_far_tails(located_risk(integrand, inner) or IntegratedRisk(integrand, inner), inner)
    order = max(outer.order, _ORDER * bool(risk.integrals))
    inner = boxes.in_terms_of(Variables(free + risk.integrals, order, branches, outer.meter))
    found = risk(inner, "risk", accuracy)
    own = found.model.truncated(outer.order)
    error = np.zeros((outer.count + 1, len(boxes)))
    error[:free], error[-1] = own.error[:free], own.error[-1]
    error += apportioned(own.error[free:-1].sum(0), error)
    return Enclosure(outer, Taylor(outer.order, own.monomials, own.terms, error), found.low, found.high)[
        :, None
    ]


@encloses(moments._moments)
def _moments(frame: Frame, node: Node) -> Any:
    boxes: Boxes = frame.points
    if node.key not in boxes.known:
        found = _in_closed_form(node.detail.written, boxes)
        boxes.known[node.key] = _integrated(node.detail.function, boxes) if found is None else found
    return boxes.known[node.key]


def _in_closed_form(function: Node, boxes: Boxes) -> Any:
    """None if there is none, or if it loses digits, as where the cuts are far closer than the spread."""
    try:
        both = line_moments(function, boxes)
    except NoEnclosure:
        return None
    both = boxes.variables.enclose(both).spanning((2, len(boxes), 1))
    mean, variance = both[0], within(both[1] - both[0] ** 2, 0, np.inf)
    sharp = (variance.model.error[-1] <= _ACCURACY / 10 * variance.high) & (variance.high < np.inf)
    return stack([np.ones(()), mean, variance], -1) if sharp.all() else None


def _integrated(function: Node, boxes: Boxes) -> Any:
    """The chance that it is not missing, and its mean and variance given that."""
    span = function.span
    value, chance = dataclasses.replace(function, present=None), np.ones(())
    if function.present is not None:
        value = arithmetic.raw(logic.select, [function.present, value, arithmetic.constant(0, span)], span)
        chance = within(_expected(function.present, boxes, np.full(len(boxes), _ACCURACY / 100)), 0, 1)
    square = arithmetic.raw(arithmetic.multiply_factors, [value, value], span, (1, 1))
    size = _expected(square, boxes, np.full(len(boxes), np.inf)).high[:, 0]
    mean, second = (
        _expected(own, boxes, _ACCURACY * scale) / chance
        for own, scale in ((value, np.sqrt(size)), (square, size))
    )
    return stack([chance, mean, within(second - mean * mean, 0, np.inf)], -1)
