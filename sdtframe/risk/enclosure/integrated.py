"""Where the sample holds one or two continuous numbers: an integral with a true bound on its error.

Their range is cut into cells. On each, density × loss is enclosed as a polynomial in the state and the draws
together, and the draws are integrated out. Cells that are to blame for much of the error are cut again, so
they close in on every jump, kink and pole.

There are two ways to lay the cells. In normal scores, a loss that moves with the draws stays put, and wide
boxes are no trouble. In the draws' own values, a threshold of the rule stays put.
"""

from __future__ import annotations

import contextlib
import dataclasses
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sdtframe.graph import enumeration
from sdtframe.graph.boxes import Boxes
from sdtframe.graph.distributions import kind_of
from sdtframe.graph.enclosures import enclosed_distribution
from sdtframe.graph.frame import Frame, widen
from sdtframe.graph.node import Node, draws_of
from sdtframe.model.tasks import Integrand
from sdtframe.numerics.arrays import Array, chunks, product
from sdtframe.numerics.enclosure import Enclosure, NoEnclosure, ranges, stack, within
from sdtframe.numerics.enclosure.taylor import ROUNDING, either, exponents, times
from sdtframe.plugin.enclosed import EnclosedDistribution
from sdtframe.risk.enclosure.base import EnclosedRisk

# The first cells, in normal scores. Beyond 37 lies a probability of 1e-299, which `far_tails` accounts for.
_HALF = np.array([0.6, 1.2, 1.8, 2.4, 3, 3.7, 4.5, 5.5, 7, 10, 16, 26, 37])
_EDGES = np.concatenate([-_HALF[::-1], [0], _HALF])
_FEW_EDGES = np.flatnonzero(np.isin(np.abs(_EDGES), [0, 2.4, 7, 37]))
_SHARE = 1 / 32  # of the accuracy, for one cell
_MOST_PASSES, _MOST_CELLS = 24, 2**13  # of one box
_NUMBERS_AT_ONCE = 2**18


@dataclass
class _Cells:
    box: Array  # ascending
    low: Array  # cell × draw
    high: Array
    most: Array  # that its probability can be

    def __getitem__(self, rows: Any) -> _Cells:
        return _Cells(self.box[rows], self.low[rows], self.high[rows], self.most[rows])

    def cut(self, axis: Array, parts: int) -> _Cells:
        own = self[np.repeat(np.arange(len(self.box)), parts)]
        rows, axis, part = (
            np.arange(len(own.box)),
            np.repeat(axis, parts),
            np.tile(np.arange(parts), len(axis)),
        )
        low, high = own.low[rows, axis], own.high[rows, axis]
        for end, k in ((own.low, part), (own.high, part + 1)):
            end[rows, axis] = np.where(k == parts, high, low + (high - low) * (k / parts))
        return own


class IntegratedRisk(EnclosedRisk):
    def __init__(self, integrand: Integrand, whole: Boxes) -> None:
        super().__init__(integrand)
        self.draws = draws_of(integrand.variables)
        self.continuous = [draw for draw in self.draws if not enumeration.is_discrete(draw)]
        self.integrals = int(enumeration.integrals(self.draws))
        self.integrates = bool(self.integrals)
        self.by_score = True  # is worth trying on narrow boxes; and likewise:
        self.by_value = not any(draw.args[0].draws or kind_of(draw).multivariate for draw in self.continuous)
        self.independent = self.by_value
        # Between its jumps, the loss does not move with the draws.
        self.stepwise = bool(self.integrals) and self._is_stepwise(self._anywhere(whole))

    def _anywhere(self, whole: Boxes) -> Enclosure:
        """The loss on one cell. Which variables its polynomial has follows from the operations, and not from the cell."""
        variables = dataclasses.replace(whole.variables, count=whole.variables.count + self.integrals)
        boxes = whole.in_terms_of(variables)
        return self._loss(
            boxes, "risk", _grid(np.zeros((2, 1, self.integrals)), 1.0, np.zeros(1, int)), False
        )[0]

    def work_per_box(self, terms: int) -> float:
        return 3 * (self.steps + 6) * terms * len(_FEW_EDGES if self.stepwise else _EDGES) ** self.integrals

    def __call__(self, boxes: Boxes, measure: str, accuracy: Array) -> Enclosure:
        from scipy.special import ndtr

        frame, everyone = self.entered(Frame(boxes), measure), np.arange(len(boxes))
        if (
            self.by_difference and measure == "regret"
        ):  # so the benchmark is enclosed once, and not on each cell
            return self(boxes, "risk", accuracy) - boxes.enclose(self.task.oracle_risk(frame))
        if not self.integrals:
            return boxes.enclose(self._over(frame, self.draws, [], False, measure))
        used = _FEW_EDGES if self.stepwise else np.arange(len(_EDGES))
        edges = _EDGES[used]
        scores = np.broadcast_to(edges[:, None, None], (len(edges), len(boxes), self.integrals))
        if not self.by_value:
            return self._integral(boxes, measure, accuracy, _grid(scores, 1.0, everyone), False)
        low, high = self._quantiles(frame)
        # In values, the cells of a box must span the draws of all its states.
        middle = len(_HALF)
        narrow = (high[middle] - low[middle] < low[middle + 3] - high[middle - 3]).all(-1)
        passes = np.where(narrow & (not self.by_score), 1, _MOST_PASSES)
        total = self._integral(boxes, measure, accuracy, _grid(scores, 1.0, everyone), False, passes)
        if not (rows := np.flatnonzero(narrow & (total.model.slack > 2 * accuracy))).size:
            return total
        low, high = low[used], high[used]
        values = np.where(scores < 0, low, np.where(scores > 0, high, low / 2 + high / 2))
        tails = ndtr(-np.minimum(np.abs(edges[:-1]), np.abs(edges[1:])))
        try:
            cells = _grid(
                values[:, rows], np.where(tails < 0.5, tails, 1)[:, None, None], np.arange(len(rows))
            )
            other = self._integral(boxes.part(rows), measure, accuracy[rows], cells, True)
        except NoEnclosure:  # of a density
            self.by_value = False
            return total
        ratio = np.median(other.model.slack / total.model.slack[rows])
        self.by_score, self.by_value = self.by_score and not ratio < 0.05, not (self.by_score and ratio > 20)
        place = np.maximum(np.searchsorted(rows, everyone, "right") - 1, 0)
        other, has = other[place], rows[place] == everyone
        model = either(has & (other.model.slack < total.model.slack), other.model, total.model)
        low, high = np.where(has, other.low, -np.inf), np.where(has, other.high, np.inf)
        return within(Enclosure(boxes.variables, model, total.low, total.high), low, high)

    def _quantiles(self, frame: Frame) -> tuple[Array, Array]:
        """edge × box × draw: the least and the most that the value at each score can be."""
        ends = []
        for draw in self.continuous:
            scores = _EDGES.reshape(-1, 1, 1, *(1,) * draw.core)
            own = np.array(ranges(enclosed_distribution(frame, draw.args[0]).from_score(scores)))
            shape = (2, len(_EDGES), len(frame.points), 1, *draw.full_shape)
            ends.append(np.broadcast_to(own, shape).reshape(*shape[:3], -1))
        low, high = np.concatenate(ends, -1)
        return low, high

    def _integral(
        self,
        boxes: Boxes,
        measure: str,
        accuracy: Array,
        cells: _Cells,
        by_value: bool,
        passes: Any = _MOST_PASSES,
    ) -> Enclosure:
        own = slice(boxes.variables.count - self.integrals, -1)
        passes, kept, owners = np.broadcast_to(passes, len(boxes)), [], []
        for done in range(1, _MOST_PASSES + 1):
            parts = chunks(len(cells.box), _NUMBERS_AT_ONCE / boxes.variables.terms)
            found: Any = np.concatenate([self._on(boxes, measure, cells[part], by_value) for part in parts])
            blame, of_state = found.model.error[own], found.model.error[: own.start].sum(0)
            error = blame.sum(0)
            open_ = (error > _SHARE * accuracy[cells.box]) & ((error > of_state / 2) | np.isinf(error))
            open_ &= (done < passes[cells.box]) & (np.bincount(cells.box, open_, len(boxes)) < _MOST_CELLS)[
                cells.box
            ]
            if not np.isfinite(error.sum()):  # an unbounded loss is worth pursuing only in a few cells
                open_ &= (np.bincount(cells.box, np.isinf(error), len(boxes)) < 4)[cells.box]
            kept.append(found[~open_])
            owners.append(cells.box[~open_])
            if not open_.any():
                break
            cells = cells[open_].cut(blame[:, open_].argmax(0), int(np.clip(1500 / open_.sum(), 3, 32)))
        box = np.concatenate(owners)
        order = np.argsort(box, kind="stable")
        starts = np.searchsorted(box[order], np.arange(len(boxes)))
        every: Any = np.concatenate(kept)
        total = every[order].summed(lambda array: np.add.reduceat(array, starts, 1))
        return Enclosure(boxes.variables, total.model, total.low, total.high)

    def _loss(
        self, boxes: Boxes, measure: str, cells: _Cells, by_value: bool
    ) -> tuple[Enclosure, Frame, list[Enclosure]]:
        """On each cell, with its frame and its variables of integration."""
        part = boxes.part(cells.box)
        first = part.variables.count - self.integrals
        runs = [
            part.variables.variable(first + k, cells.low[:, k], cells.high[:, k])
            for k in range(self.integrals)
        ]
        frame = self.entered(Frame(part), measure)
        return part.enclose(self._over(frame, self.draws, runs, by_value, measure)), frame, runs

    def _is_stepwise(self, loss: Enclosure) -> bool:
        return not exponents(loss.model.monomials, loss.model.count)[:, -self.integrals :].any()

    def _product(self, frame: Frame, each: Callable[..., Any], *values: list[Any]) -> Any:
        """Over all continuous numbers, of each(its distribution, its own of `values`)."""
        result: Any = 1.0
        for draw, *own in zip(self.continuous, *(laid_out(self.continuous, v) for v in values), strict=True):
            factor = widen(each(enclosed_distribution(frame, draw.args[0]), *own), draw.full_shape)
            result = factor.prod(tuple(range(-draw.core, 0)))[..., 0] * result
        return result

    def _chances(self, frame: Frame, cells: _Cells, by_value: bool) -> Any:
        """Of the cells, from distribution functions; None where those have no polynomial."""
        from scipy.special import ndtr

        if not by_value:
            side = np.where(cells.low > 0, -1, 1)
            return np.abs(ndtr(side * cells.high) - ndtr(side * cells.low)).prod(1)
        with contextlib.suppress(NoEnclosure):
            chance = self._product(frame, _chance_between, list(cells.low.T), list(cells.high.T))
            if not isinstance(chance, Enclosure) or len(chance.model.monomials) > 1:
                return within(chance, 0, cells.most)
        return None

    def _on(self, boxes: Boxes, measure: str, cells: _Cells, by_value: bool) -> Enclosure:
        """The integral over each cell."""
        loss, frame, runs = self._loss(boxes, measure, cells, by_value)
        if self._is_stepwise(loss) and (chance := self._chances(frame, cells, by_value)) is not None:
            return loss * chance
        if by_value:
            weight = self._product(frame, lambda law, x: law.density(x), runs)
        elif self.independent:
            weight = self._product(frame, lambda law, score: _on_cell(law, score)[1], runs)
        else:
            weight = np.exp(-0.5 * sum(run * run for run in runs)) / (2 * math.pi) ** (len(runs) / 2)
        both = loss * (weight * (cells.high - cells.low).prod(1))
        indices = range(loss.model.count - self.integrals, loss.model.count)
        low = np.maximum(both.low, times(cells.most, np.minimum(loss.low, 0)))
        high = np.minimum(both.high, times(cells.most, np.maximum(loss.high, 0)))
        return loss.variables.tightest(both.model.averaged(indices), low, high, lambda: both.model.spread)

    def _over(
        self, frame: Frame, draws: Sequence[Node], runs: list[Enclosure], by_value: bool, measure: str
    ) -> Any:
        if not draws:
            return getattr(self.task, measure)(frame, self.integrand.answer)
        draw, *rest = draws
        if enumeration.is_discrete(draw):
            return enumeration.enclosed_sum(
                frame, [draw], lambda own: self._over(own, rest, runs, by_value, measure)
            )
        (value,) = laid_out([draw], runs)
        if not by_value:
            law = enclosed_distribution(frame, draw.args[0])
            value = _on_cell(law, value)[0] if self.independent else law.from_score(value)
        return self._over(
            frame.child({draw: value}), rest, runs[math.prod(draw.full_shape) :], by_value, measure
        )


def _chance_between(law: Any, low: Array, high: Array) -> Any:
    """In the upper tail both values of the distribution function round to 1, and their difference to 0."""
    upper = law.cdf(high)
    chance, margin = upper - law.cdf(low), ROUNDING * ranges(upper)[1]
    return chance + upper.variables.between(-margin, margin) if isinstance(upper, Enclosure) else chance


def _on_cell(law: Any, score: Enclosure) -> tuple[Any, Any]:
    own = law.on_cell(score) if isinstance(law, EnclosedDistribution) else None
    return own or (law.from_score(score), np.exp(-0.5 * (score * score)) / math.sqrt(2 * math.pi))


def laid_out(draws: Sequence[Node], runs: list[Any]) -> list[Any]:
    """The variables of integration, laid out like the draws."""
    edges = np.cumsum([0, *(math.prod(draw.full_shape) for draw in draws)])
    return [
        stack(runs[start:stop], -1).reshape(-1, 1, *draw.full_shape)
        for draw, start, stop in zip(draws, edges, edges[1:], strict=False)
    ]


def _grid(edges: Array, most: Any, boxes: Array) -> _Cells:
    """From edge × box × draw, and the most probability of each stretch between edges."""
    count = edges.shape[2]
    places = product([np.arange(len(edges) - 1)] * count).astype(int)
    index = (np.tile(places, (len(boxes), 1)), np.repeat(boxes, len(places))[:, None], np.arange(count))
    chance = np.broadcast_to(most, edges[1:].shape)[index].prod(1)
    return _Cells(index[1][:, 0], edges[:-1][index], edges[1:][index], chance)
