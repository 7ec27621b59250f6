"""The risk at many sample sizes, from one check of the model.

The size is left open, as if it were data, so that one expression graph serves every size. Where each block counts
the successes of its trials, the expectation is a sum over the counts near their means, with the sizes on one more axis.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sdtframe import limits
from sdtframe.errors import SdtError
from sdtframe.experiment.finite import count_reach
from sdtframe.graph import variables, varying
from sdtframe.graph.arithmetic import constant
from sdtframe.graph.atoms import Atoms, list_atoms
from sdtframe.graph.distributions import kind_of
from sdtframe.graph.frame import Frame, widen
from sdtframe.graph.node import Block, Draw, Node, draws_of, walk
from sdtframe.language.syntax import Syntax
from sdtframe.model.checker import Checker
from sdtframe.model.model import Model
from sdtframe.model.tasks import Integrand
from sdtframe.numerics.arrays import Array, chunks, numeric, weigh
from sdtframe.numerics.rounding import whole

_CUTOFF = 25.0  # tails of probability below exp(−cutoff) are dropped
_CELLS_AT_ONCE, _MOST_CELLS = 2**16, 2**23
_CELL_SECONDS = 1.5e-8
_STEEPEST = 800.0  # log odds at which the other counts have no probability left


class _Checker(Checker):
    def __init__(self, model: Model, design: Mapping[str, Any], over: str) -> None:
        super().__init__(model.statements, model.file, model.registry, model.settings, design, model.designs)
        self.over = over
        self.requirements: list[Node] = []

    def _sweep(self, name: Syntax, values: list[Any]) -> None:
        if name.text != self.over:
            super()._sweep(name, values)
            return
        some = constant(self.design[name.text], name.span)
        self.size = variables.variable(name.text, "visible", Block("the size", None), some, name.span, ())
        self._define(name, self.size, "design")

    def _require(self, statement: Syntax, body: Syntax) -> None:
        if (node := self.scope.number(body)).leaves == {getattr(self, "size", None)} and not node.core:
            self.requirements.append(node)
        else:
            super()._require(statement, body)


class OpenSize:
    """A model at `design`, with `over` open. Raises SdtError if something needs its value in advance."""

    def __init__(self, model: Model, design: Mapping[str, Any], over: str) -> None:
        checker = _Checker(model, design, over)
        with np.errstate(all="ignore"):
            problem = checker.check()
        self.counts, self.requirements, self.size = checker.blocks.counts, checker.requirements, checker.size
        if problem is None or any(count.leaves != {self.size} for count in self.counts.values()):
            raise SdtError("the number of rows follows more than the size")
        if any(sample.staged for sample in checker.samples):
            raise SdtError("the sample comes in stages")
        self.problem = problem

    def at(self, node: Node, sizes: Array) -> Array:
        with np.errstate(all="ignore"):
            return whole(
                widen(Frame(bound={self.size: numeric(sizes)[:, None, None]})[node], (len(sizes), 1, 1))
            ).ravel()

    def allows(self, sizes: Array) -> Array:
        good = np.ones(len(sizes), bool)
        for rows in (self.at(count, sizes) for count in self.counts.values()):
            good &= (rows >= 0) & (rows <= limits.ROWS) & (rows % 1 == 0)
        for node in self.requirements:
            good &= np.nan_to_num(self.at(node, sizes)) != 0
        return good


@dataclass(frozen=True)
class _Trials:
    """A block with two kinds of row, or a binomial draw. `count` reads only the size."""

    count: Node
    block: Block | None = None
    atoms: Atoms | None = None
    kinds: Mapping[Node, Array] | None = None
    draw: Node | None = None

    def chance(self, points: Array) -> Array:
        if self.atoms is not None:
            return self.atoms.probabilities(points)[:, 1]
        assert self.draw is not None
        return widen(variables.checked_distribution(Frame(points), self.draw).trials()[1], (len(points), 1))[
            :, 0
        ]


def _trials(opened: OpenSize, integrand: Integrand) -> list[_Trials] | None:
    found, read = [], [variable for variable in integrand.variables if variable != opened.size]
    for block in dict.fromkeys(variable.rows for variable in read if variable.rows):
        own = [variable for variable in read if variable.rows == block]
        own += [v.present for v in own if v.present is not None and v.present not in own]
        alone = varying.uncounted(own)
        if any(
            node.variable and node.rows != block and node.args for node in walk(alone, through_variables=True)
        ):
            return None
        shown = [variable for variable in alone if variable not in {other.present for other in alone}]
        if (atoms := list_atoms(shown, draws_of(shown), opened.problem.reference)) is None or len(atoms) != 2:
            return None
        kinds = {variable: atoms.values[same] for variable, same in zip(own, alone, strict=True)}
        found.append(
            _Trials(opened.counts.get(block) or constant(block.count, own[0].span), block, atoms, kinds)
        )
    for draw in dict.fromkeys(variable.args[0] for variable in read if not variable.rows):
        if not isinstance(draw.detail, Draw) or draw.shape or kind_of(draw).name != "binomial":
            return None
        named = dict(zip(draw.args[0].detail.parameters, draw.args[0].args, strict=True))
        if named["n"].leaves - {opened.size} or named["p"].roles - {"state"}:
            return None
        found.append(_Trials(named["n"], draw=draw))
    return found


class AcrossSizes:
    def __init__(self, opened: OpenSize, integrand: Integrand, trials: list[_Trials]) -> None:
        self.opened, self.integrand, self.trials = opened, integrand, trials

    @classmethod
    def of(cls, opened: OpenSize, integrand: Integrand) -> AcrossSizes | None:
        traits = frozenset().union(*(node.traits for node in (integrand.answer, *integrand.task.inputs)))
        if (
            traits & {"order", "rng", "opaque", "plugin rows"}
            or integrand.task.population is not None
            and (integrand.draws_members or integrand.task.population.reads)
        ):
            return None
        trials = _trials(opened, integrand)
        return None if trials is None else cls(opened, integrand, trials)

    def _windows(self, points: Array, sizes: Array) -> list[Array]:
        """For each block, by size: its rows, the chance of a success, and how far their count may stray."""
        pairs: list[Any] = [(self.opened.at(own.count, sizes), own.chance(points)) for own in self.trials]
        return [
            np.array(np.broadcast_arrays(rows, chance, np.minimum(count_reach(rows, chance, _CUTOFF), rows)))
            for rows, chance in pairs
        ]

    def seconds(self, points: Array, size: int) -> float:
        """In each of the states, at one size."""
        return len(points) * _CELL_SECONDS * _cells(self._windows(points, np.full(len(points), size))) + 2e-5

    def values(self, points: Array, sizes: Array, measure: str) -> Array:
        """In one state, or in one for each size. NaN where a sample fails or is infinite, or the samples are too many."""
        result, windows = np.full(len(sizes), np.nan), self._windows(points, sizes)
        if (cells := _cells(windows)) <= _MOST_CELLS:
            for part in chunks(len(sizes), _CELLS_AT_ONCE / cells):
                own = points[part] if len(points) > 1 else points
                result[part] = self._summed(
                    own, sizes[part], [window[:, part] for window in windows], measure
                )
        return np.where(np.isfinite(result), result, np.nan)

    def _summed(self, points: Array, sizes: Array, windows: Sequence[Array], measure: str) -> Array:
        """The sizes lie along the axis of states, so values run counts… × size × member."""
        axes, weights = len(self.trials), []
        bound, counts = {self.opened.size: numeric(sizes)[:, None]}, {}
        for axis, (own, window) in enumerate(zip(self.trials, windows, strict=True)):
            k, weight = _binomial_window(*window)
            weights.append(weight)
            shape = (-1, *[1] * (axes - axis - 1), len(sizes), 1)
            if own.draw is not None:
                bound[own.draw] = k.reshape(shape)
            else:
                bound |= own.kinds or {}
                counts[own.block] = np.moveaxis(np.stack([window[0] - k, k]).reshape(2, *shape), 0, -1)
        task, answer = self.integrand.task, self.integrand.answer
        frame = task.enter(Frame(points, bound, counts))  # type: ignore[arg-type]
        bad, loss = np.atleast_1d(task.unusable(frame, answer)), getattr(task, measure)(frame, answer)
        loss = np.where(bad.any(-1, keepdims=True), np.nan, loss) if bad.any() else loss
        loss = widen(loss, (*map(len, weights), len(sizes), 1))[..., 0]
        for weight in reversed(weights):
            total = np.einsum("...ks,ks->...s", loss, weight)
            loss = total if np.isfinite(total).all() else weigh(weight, loss).sum(-2)
        return loss


def _cells(windows: Sequence[Array]) -> float:
    """The most samples that a size has in its windows."""
    return math.prod(np.minimum(rows + 1, 2 * reach + 2).max() for rows, _, reach in windows)


def _binomial_window(rows: Array, chance: Array, reach: Array) -> tuple[Array, Array]:
    """count × size: the counts within `reach` of their mean, and their probabilities.

    Each is the last times (rows − k) / (k + 1) times the odds, which needs no factorial.
    """
    steps = (
        np.maximum(np.floor(rows * chance - reach), 0)
        + np.arange(min(rows.max() + 1, 2 * reach.max() + 2))[:, None]
    )
    k, logs = np.minimum(steps, rows), np.zeros(steps.shape)
    odds = np.clip(np.log(chance) - np.log1p(-chance), -_STEEPEST, _STEEPEST)
    np.cumsum(np.log((rows - k[:-1]) / (k[:-1] + 1)) + odds, 0, out=logs[1:])
    weight = np.exp(logs - logs.max(0)) / (rows % 1 == 0)
    return k, weight / weight.sum(0)
