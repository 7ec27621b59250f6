"""The exact engine for an affine answer under squared loss, which needs only means and variances.

Split the draws in two. The discrete ones that decide which rows are missing, or that enter in any
other way than affinely, sort the rows into kinds. Given the counts C of those kinds, the other
draws are independent, and the answer is

    A(C) + Σ_k G_k(C) · x̄_k,

where x̄_k is the mean of one draw over the C_k rows of one kind. With μ_k and σ²_k the moments of
that draw, the answer has mean E[A + Σ G_k μ_k] and variance Var[A + Σ G_k μ_k] + Σ σ²_k E[G_k² / C_k].
Those expectations are sums over counts, so this engine is the counts engine with a task of its own.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sdtframe.experiment.finite import Factor, factorise
from sdtframe.graph import enumeration, variables
from sdtframe.graph.distributions import kind_of
from sdtframe.graph.frame import Frame, lift, widen
from sdtframe.graph.linearity import affine_draws
from sdtframe.graph.node import Draw, Node, draws_of, leaves_of, walk
from sdtframe.model.problem import Problem
from sdtframe.model.tasks import Guess, Integrand, Task
from sdtframe.numerics.arrays import Array, chunks, numeric, weigh
from sdtframe.numerics.enclosure import within
from sdtframe.plugin.operation import declare
from sdtframe.risk.counts import cost
from sdtframe.risk.counts.engine import CountsEngine
from sdtframe.risk.engine import Effort, Estimate, Request
from sdtframe.runtime.jobs import Run

_STEP = 2.0**100  # exact for an affine function, and so long that A costs the slope no digit
_MOST_SLOPES = 200
_MOST_TABULATED = 40  # slopes; the table has a row for each pair of them
_NUMBERS_AT_ONCE = 2**21
_QUICK_SECONDS = 0.02  # a larger table is quick enough to sum, but its proof is not


def reads_two_moments(task: Task) -> bool:
    """Whether the loss declares itself quadratic. Its features are then the answer's distance from a centre, squared and not."""
    if not isinstance(task, Guess) or not task.has_features or np.isfinite(task.kind.answers).any():
        return False
    return task.kind.quadratic


def _has_moments(draw: Node) -> bool:
    kind = kind_of(draw)
    return not kind.multivariate and (kind.offers("support") or kind.offers("mean") and kind.offers("var"))


def states_computed_with(answer: Node) -> list[Node]:
    """The states that enter the answer by another way than the distribution of a draw."""
    seen: set[Node] = set()

    def visit(node: Node) -> None:
        if node not in seen and not isinstance(node.detail, Draw):
            seen.add(node)
            for part in node.parts:
                visit(part)

    visit(answer)
    return leaves_of([node for node in seen if node.variable], "state")


@dataclass(frozen=True)
class Split:
    affine: tuple[Node, ...]
    listed: tuple[Node, ...]  # for each other draw, a variable that holds it


def split(integrand: Integrand) -> Split | None:
    """None unless moments are enough for this integrand."""
    answer, draws = integrand.answer, draws_of(integrand.variables)
    if not reads_two_moments(integrand.task) or leaves_of(integrand.task.inputs, "visible", "hidden"):
        return None
    if any(node.own_traits & {"order", "rng"} for node in walk([answer], through_variables=True)):
        return None
    affine = affine_draws(answer, [draw for draw in draws if _has_moments(draw)])
    others = [draw for draw in draws if draw not in affine]
    if not affine.intersection(draws) or not all(map(enumeration.is_discrete, others)):
        return None
    listed = (variables.variable(d.detail.name, "hidden", d.detail.block, d, d.span, d.shape) for d in others)
    return Split(tuple(draw for draw in draws if draw in affine), tuple(listed))


def _with_states(frame: Frame, node: Node) -> Array:
    return frame[node.args[0]]


declare(_with_states, enclosure=_with_states)


class _Moments(Task):
    """`task`, averaged over the affine draws. In a frame that it has entered, those are all 0."""

    def __init__(self, task: Guess, parts: Split, factors: Sequence[Factor]) -> None:
        self.task, self.parts, self.factors = task, parts, factors
        self.target, self.inputs, self.population = task.target, task.inputs, task.population
        kinds = {factor.block: len(factor.atoms) for factor in factors}
        self.shapes = [d.shape if d.rows is None else (kinds.get(d.rows, 1), *d.shape) for d in parts.affine]
        self.slopes = sum(map(math.prod, self.shapes))
        self.counts = {
            d.rows: numeric([d.rows.count]) for d in parts.affine if d.rows and d.rows not in kinds
        }
        # Moments that hang on a single draw differ from sample to sample, so no table can leave them out.
        parents = draws_of(draw.args[0] for draw in parts.affine)
        self.has_features = self.slopes <= _MOST_TABULATED and all(draw.rows for draw in parents)

    def _frame(self, frame: Frame, values: Sequence[Array]) -> Frame:
        """With nothing evaluated yet, since all may hang on `values`."""
        bound = {v.args[0]: frame[v] for v in self.parts.listed if v.key in frame.values}
        bound |= {v: frame[v] for v in self.parts.listed if v.key in frame.values}
        bound |= dict(zip(self.parts.affine, values, strict=True))
        return self.task.enter(Frame(frame.points, bound, frame.counts | self.counts))

    def enter(self, frame: Frame) -> Frame:
        return self._frame(frame, [np.zeros(shape) for shape in self.shapes])

    def unusable(self, frame: Frame, answer: Node) -> Array:
        return self.task.unusable(frame, answer)

    def oracle_risk(self, frame: Frame) -> Array:
        return self.task.oracle_risk(frame)

    def _value(self, frame: Frame, answer: Node) -> Array:
        return widen(lift(frame.filled(answer), answer, None, len(self.target.shape)), self.target.shape)

    def _slopes(self, frame: Frame, answer: Node, at_zero: Array) -> Iterator[tuple[slice, Array]]:
        """G_k for some k at a time, along one more axis in front."""
        edges, batch = np.cumsum([0, *map(math.prod, self.shapes)]), (1,) * (len(self.factors) + 2)
        for part in chunks(self.slopes, _NUMBERS_AT_ONCE / (at_zero.size * max(map(math.prod, self.shapes)))):
            steps = _STEP * np.eye(self.slopes)[part]
            values = [
                steps[:, start:stop].reshape(len(steps), *batch, *shape)
                for start, stop, shape in zip(edges, edges[1:], self.shapes, strict=False)
            ]
            moved = (self._value(self._frame(frame, values), answer) - at_zero) / _STEP
            shape = (len(steps), *batch, *(1,) * self.target.core)
            yield part, np.broadcast_to(moved, np.broadcast_shapes(moved.shape, shape))

    def _by_slope(self, arrays: Sequence[Any]) -> Array:
        """From one array for each affine draw, one that is laid out like the answer, with a last axis for k."""
        tail = (1,) * self.target.core
        wide = [widen(numeric(array), shape) for array, shape in zip(arrays, self.shapes, strict=True)]
        flat = [
            a.reshape(*a.shape[: a.ndim - len(s)], *tail, -1) for a, s in zip(wide, self.shapes, strict=True)
        ]
        shape = np.broadcast_shapes(*(array.shape[:-1] for array in flat))
        return np.concatenate([np.broadcast_to(array, (*shape, array.shape[-1])) for array in flat], -1)

    def _rows(self, frame: Frame) -> Array:
        """C_k, or 1 where that is 0 and G_k with it."""
        return self._by_slope(
            [
                1 if d.rows is None else np.maximum(frame.counts[d.rows], 1)[(..., *(None,) * len(d.shape))]
                for d in self.parts.affine
            ]
        )

    def _moments(self, frame: Frame) -> tuple[Array, Array]:
        laws = [variables.checked_distribution(frame, draw) for draw in self.parts.affine]
        means, spreads = [law.mean() for law in laws], [law.var() for law in laws]
        if frame.encloses:  # an infinite variance is then an unbounded range
            return self._by_slope(means), self._by_slope(spreads)
        finite = [np.isfinite(mean + spread) for mean, spread in zip(means, spreads, strict=True)]
        return (
            self._by_slope([np.where(ok, mean, 0) for ok, mean in zip(finite, means, strict=True)]),
            self._by_slope(
                [np.where(ok, spread, np.inf) for ok, spread in zip(finite, spreads, strict=True)]
            ),
        )

    def regret(self, frame: Frame, answer: Node) -> Array:
        mean = at_zero = self._value(frame, answer)
        spread = np.zeros(())
        rows, (means, spreads) = self._rows(frame), self._moments(frame)
        for part, slopes in self._slopes(frame, answer, at_zero):
            slope = np.moveaxis(slopes, 0, -1)
            mean = mean + (slope * means[..., part]).sum(-1)
            spread = spread + weigh(slope**2 / rows[..., part], spreads[..., part]).sum(-1)
        return self.task.regret_from(frame, [np.zeros(()), spread], mean)

    def features(self, frame: Frame, answer: Node, centre: Array) -> list[Array]:
        """With H = (A − centre, G_1, …): each H_i, each G_k² / C_k, and each H_i H_j for i ≤ j."""
        at_zero = self._value(frame, answer)
        terms = [at_zero - centre, *(own for _, some in self._slopes(frame, answer, at_zero) for own in some)]
        rows = self._rows(frame)
        spreads = [slope**2 / rows[..., k] for k, slope in enumerate(terms[1:])]
        return [*terms, *spreads, *(a * b for k, a in enumerate(terms) for b in terms[k:])]

    def regret_from(self, frame: Frame, expected: list[Array], centre: Array) -> Array:
        def by_kind() -> tuple[Array, Array]:
            atoms = {
                v: values
                for f in self.factors
                if f.block.count is not None
                for v, values in f.atoms.values.items()
            }
            ones = {f.block: np.ones(len(f.atoms)) for f in self.factors if f.block.count is not None}
            return self._moments(self.enter(Frame(frame.points, atoms, ones)))

        means, spreads = frame.once("moments", by_kind)
        count, (left, right) = self.slopes + 1, np.triu_indices(self.slopes + 1)
        weights = np.stack(
            np.broadcast_arrays(1.0, *(means[..., k] for k in range(self.slopes)), expected[0])[:-1], -1
        )
        table = np.stack(expected, -1)
        first = (table[..., :count] * weights).sum(-1)
        products = (
            table[..., 2 * count - 1 :] * weights[..., left] * weights[..., right] * (1 + (left < right))
        )
        # Without counts the mean does not vary, and this difference would be nothing but rounding.
        spread = within(products.sum(-1) - first**2, 0, np.inf) if self.factors else np.zeros(())
        spread = spread + weigh(table[..., count : 2 * count - 1], spreads).sum(-1)
        if frame.encloses:
            return self.task.regret_from(frame, [np.zeros(()), spread], centre + first)
        # Where the variance cancelled nearly all its digits, NaN asks for a direct sum instead.
        noise = np.abs(products).sum(-1) if self.factors else np.zeros(())
        regret, blurred = (
            self.task.regret_from(frame, [np.zeros(()), own], centre + first)
            for own in (spread, spread + 1e-7 * noise)
        )
        return np.where(blurred <= 2 * regret, regret, np.nan)


class MomentsEngine(CountsEngine):
    def __init__(self, task: Guess, parts: Split, factors: list[Factor]) -> None:
        super().__init__(factors)
        self.task = _Moments(task, parts, factors)
        self.description = "uses means and variances" + f", and {self.description}" * bool(factors)
        self._integrands: dict[tuple[str, str], Integrand] = {}

    def own(self, integrand: Integrand) -> Integrand:
        if integrand.task is self.task:
            return integrand
        if (key := (integrand.subject, integrand.key)) not in self._integrands:
            answer = integrand.answer
            if states := states_computed_with(answer):
                answer = dataclasses.replace(answer, op=_with_states, args=(answer, *states), detail=None)
            self._integrands[key] = Integrand(integrand.subject, self.task, answer)
        return self._integrands[key]

    def _passes(self, integrand: Integrand) -> float:
        """How many times the work of an ordinary table one of its own is."""
        return (self.task.slopes + 2) ** 2 / 4 if self.own(integrand).separable else 2 * self.task.slopes + 2

    def total_seconds(self, integrand: Integrand, states: float) -> float:
        return self._passes(integrand) * cost.total_seconds(self.factors, self.own(integrand), states)

    def seconds(self, integrand: Integrand, effort: Effort) -> float:
        each = super().seconds(self.own(integrand), effort)
        return each + self._passes(integrand) * max(each - 1e-6, 5e-8)

    def estimate(self, request: Request, run: Run) -> list[Estimate]:
        return super().estimate(
            dataclasses.replace(request, integrands=list(map(self.own, request.integrands))), run
        )

    def quantiles(self, request: Request, levels: Array, run: Run) -> list[Estimate]:
        raise NotImplementedError("no plan for quantiles names this engine")


class Moments:
    """The engines of one problem: one for each way of splitting the draws."""

    def __init__(self, problem: Problem, states: float) -> None:
        self.problem, self.states = problem, states
        self.engines: dict[Split, MomentsEngine | None] = {}

    def engine(
        self, integrand: Integrand, plain: list[Factor] | None, most_seconds: float
    ) -> MomentsEngine | None:
        """None where moments are not enough, or where a sum over the counts of `plain` is quick anyway."""
        rival = math.inf if plain is None else cost.total_seconds(plain, integrand, self.states)
        if rival <= _QUICK_SECONDS or self.problem.needs_quantiles or (parts := split(integrand)) is None:
            return None
        if parts not in self.engines:
            assert isinstance(integrand.task, Guess)
            factors = factorise(parts.listed, self.problem.reference)
            few = factors is not None and sum(factor.log_cells for factor in factors) < math.log(1e10)
            self.engines[parts] = MomentsEngine(integrand.task, parts, factors or []) if few else None
        engine = self.engines[parts]
        if engine is None or engine.task.slopes > _MOST_SLOPES:
            return None
        return engine if engine.total_seconds(integrand, self.states) <= min(rival, most_seconds) else None
