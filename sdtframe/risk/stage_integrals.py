"""The exact engine for stages that carry one continuous number.

experiment/stages/walk.py gives the distribution of that number z where a chain stops. A loss that reads z only
through comparisons is constant between their zeros, so its mean is a short sum of probabilities. Any other loss is
integrated by adaptive quadrature.
"""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sdtframe.errors import ModelError
from sdtframe.experiment.stages import pieces
from sdtframe.experiment.stages.fitting import fitted
from sdtframe.experiment.stages.outcomes import Unlisted
from sdtframe.experiment.stages.panels import Meter, Noiseless, Panels
from sdtframe.experiment.stages.pieces import Form
from sdtframe.experiment.stages.walk import DEEPEST_CUTOFF, Ending, Place, Walk, Work
from sdtframe.graph import stages
from sdtframe.graph.frame import Frame, widen
from sdtframe.graph.frontier import Known, substituted
from sdtframe.graph.node import Node
from sdtframe.model.tasks import Integrand
from sdtframe.numerics.arrays import Array, chunks, numeric, weigh
from sdtframe.numerics.quadrature import doubting, normal_expectation
from sdtframe.numerics.tails.growth import FARTHEST
from sdtframe.risk.engine import (
    Effort,
    Estimate,
    Request,
    distinct_laws,
    measures,
    python_seconds,
    weighted_quantiles,
)
from sdtframe.risk.failures import failure
from sdtframe.runtime.jobs import Job, Run

# Mass below exp(−cutoff) is dropped: far less where the loss is not constant in the tails, and may grow there.
CUTOFF, _CUTOFF_OF_ANY_LOSS = 40.0, 120.0
_SPARE = 7.5  # of a cutoff, since a pass drops that much of each of its components
_QUADRATURE_NODES = 700  # a guess, for one ending
_TRIED_STATES, _TRIED_PANELS = 3, 300  # a run allows more panels, since its states may need some more
_INSET = 1e-10  # of a panel, whose very ends may lie on a cut or a pole
# An outermost panel with less than this mass may hold no more of the loss.
_FAINT_MASS, _FAINT_SHARE = (
    1e-9,
    1e-6,
)
_LARGEST_ERROR = 1e-5  # of a probability that is trusted; the bound is about 100 times what rounding does
_JOB_SECONDS, _MOST_STATES = 0.1, 256

Turning = list[tuple[Node, bool]]


def _steps(walk: Walk, integrand: Integrand) -> Turning | None:
    """The comparisons through which alone the loss reads z, if they read nothing but the sample."""
    given = {part: walk.forms.get(node, Form.FIXED) for part, node in walk.ends.items()}
    roots = [integrand.answer, *integrand.task.inputs]
    found, known = pieces.forms(roots, given | _members(roots)), Known(given)
    turning = pieces.turning(found, given)
    if any(found[root] > Form.STEPS for root in roots) or not all(node in known for node in turning):
        return None
    # Most tests decide by the comparisons that stop them, and those have their cuts already.
    names = {leaf: walk.ends[leaf.args[0]] for n in turning for leaf in n.leaves if leaf.args[0] in walk.ends}
    new = (
        n
        for n, own in zip(turning, substituted(turning, names), strict=True)
        if own not in dict(walk.turning)
    )
    return [(node, pieces.is_straight(node, found)) for node in new]


def _members(roots: Sequence[Node]) -> dict[Node, Form]:
    """The population's own draws are the task's to average over."""
    leaves = (leaf for root in roots for leaf in root.leaves if leaf.detail.role in ("population", "new"))
    return {leaf: Form.OTHER if any(map(stages.chain_of, leaf.draws)) else Form.FIXED for leaf in leaves}


@dataclass
class StageIntegrals:
    walk: Walk
    work: Work  # of a run in the reference states
    endings: int

    method = "exact"
    description = "integrates over one continuous number, stage by stage"

    def __post_init__(self) -> None:
        self._steps: dict[str, Turning | None] = {}

    @classmethod
    def of(cls, end: Node, read: Collection[int], reference: Array, work: Work) -> StageIntegrals | str:
        """Or why there is none. `work` says what a run may take."""
        points = distinct_laws(reference, sorted(end.coordinates))[0]
        try:
            with np.errstate(all="ignore"):
                try:
                    return cls._tried(Walk.of(end, read), points, dataclasses.replace(work, tables=Meter()))
                except Noiseless:
                    return cls._tried(Walk.of(end, read, tabulated=True), points, work)
        except Unlisted as reason:
            return str(reason)

    @classmethod
    def _tried(cls, walk: Walk, points: Array, work: Work) -> StageIntegrals:
        # What is steered may fail only far out, so it is tried as far as any loss reads it.
        cutoff = _CUTOFF_OF_ANY_LOSS if walk.before or walk.after else CUTOFF
        for some in (points, *points[:, None]):
            with contextlib.suppress(ModelError):  # a reference state need not be feasible
                if not walk.is_normal:  # what fails in some state does so early
                    walk.endings(
                        some, cutoff, dataclasses.replace(work, most_stages=2, tables=Meter(_TRIED_PANELS))
                    )
                some = (
                    some
                    if walk.is_normal
                    else some[np.unique(np.linspace(0, len(some) - 1, _TRIED_STATES, dtype=int))]
                )
                return cls(walk, work, len(walk.endings(some, cutoff, work)[0]))
        return cls(walk, Work(passes=1), 1)  # a run will say what is wrong, if it is so in a feasible state

    def steps(self, integrand: Integrand) -> Turning | None:
        if integrand.key not in self._steps:
            self._steps[integrand.key] = _steps(self.walk, integrand)
        return self._steps[integrand.key]

    def reaches(self, integrand: Integrand) -> tuple[float, float] | None:
        # The number of stages errs only in proportion to the mass that is dropped.
        task, answer = integrand.task, integrand.answer
        is_stage = (
            answer.variable and answer.args and self.walk.ends.get(answer.args[0]) == self.walk.chain.stage
        )
        if is_stage and not task.inputs:
            return None
        usual = CUTOFF if self.steps(integrand) is not None else _CUTOFF_OF_ANY_LOSS
        if self.walk.is_normal:
            return _reach(usual), FARTHEST
        return _reach(min(usual, DEEPEST_CUTOFF)), _reach(DEEPEST_CUTOFF)

    def seconds(self, integrand: Integrand, effort: Effort) -> float:
        each = self.work.seconds(100) / 100
        if self.steps(integrand) is not None:
            return each
        if not self.walk.is_normal:
            return 4 * each + self.endings * _QUADRATURE_NODES * (
                1e-6 + 10 * python_seconds(integrand.answer)
            )
        nodes = (self.work.densities / self.work.passes) ** 0.5 + 20
        return 2 * each + self.endings * _QUADRATURE_NODES * (5e-9 * nodes + python_seconds(integrand.answer))

    def estimate(self, request: Request, run: Run) -> list[Estimate]:
        return self._each(request, None, run)

    def quantiles(self, request: Request, levels: Array, run: Run) -> list[Estimate]:
        if any(self.steps(own) is None for own in request.integrands):
            raise NotImplementedError("no plan for these quantiles names this engine")
        return self._each(request, levels, run)

    def _each(self, request: Request, levels: Array | None, run: Run) -> list[Estimate]:
        """Integrands that are wanted at the same states share the recursion."""
        together: dict[tuple[bytes, bool], list[int]] = {}
        for index, integrand in enumerate(request.integrands):
            together.setdefault((request.rows(index).tobytes(), self.steps(integrand) is None), []).append(
                index
            )
        jobs: list[Job] = []
        plans = []
        for indices in together.values():
            own = [(request.integrands[k], self.steps(request.integrands[k])) for k in indices]
            read = self.walk.coordinates.union(*(integrand.coordinates for integrand, _ in own))
            points, inverse = distinct_laws(request.points[request.rows(indices[0])], sorted(read))
            each = sum(self.seconds(integrand, request.effort) for integrand, _ in own)
            parts = chunks(len(points), np.clip(_JOB_SECONDS / each, 32, _MOST_STATES))
            plans.append((indices, slice(len(jobs), len(jobs) + len(parts)), inverse))
            holds_gil = any("opaque" in integrand.answer.traits for integrand, _ in own)
            jobs += [
                Job(
                    _measure,
                    (self.walk, own, points[p], levels, request.effort.reach),
                    each * len(points[p]),
                    holds_gil,
                    portable=True,
                )
                for p in parts
            ]
        results, found = run(jobs), {}
        for indices, span, inverse in plans:
            values, unsettled = zip(*results[span], strict=True)
            for index, value, doubt in zip(
                indices, np.concatenate(values, 1), np.any(unsettled, 0), strict=True
            ):
                found[index] = Estimate(value[inverse], np.zeros(value[inverse].shape), unsettled=bool(doubt))
        return [found[index] for index in range(len(request.integrands))]


def _reach(cutoff: float) -> int:
    return math.floor(math.sqrt(2 * (cutoff - _SPARE)))


def _measure(
    walk: Walk,
    integrands: Sequence[tuple[Integrand, Turning | None]],
    points: Array,
    levels: Array | None,
    reach: float,
) -> tuple[Array, list[bool]]:
    """integrand × state × measure [× level], and for each integrand whether an integral failed to converge."""
    try:
        usual = _CUTOFF_OF_ANY_LOSS if integrands[0][1] is None else CUTOFF
        endings, work = walk.endings(points, max(usual, reach**2 / 2 + _SPARE))
        on_panels = integrands[0][1] is None and not walk.is_normal
        stopped = [own for ending in endings for own in _stopped(walk, ending)] if on_panels else []
    except Unlisted as reason:
        problem = f"these stages cannot be integrated over: {reason}"
        raise walk.chain.stage.span.error(problem, "Run the model with the method 'simulate'.") from None
    # Tables have no bound on their error, but it is at least the mass that they lost.
    lost = 0.0 if walk.is_normal else float(np.abs(ends_of(walk, [], endings)[0].sum(0) - 1).max())
    values, unsettled = [], []
    for integrand, steps in integrands:
        with doubting() as doubts:
            doubtful = False
            if steps is not None:
                value = _summed(walk, integrand, steps, endings, points, levels)
            elif on_panels:
                value, size, outermost = np.sum(
                    [_on_panels(walk, integrand, *own, points) for own in stopped], 0
                )
                doubtful = bool((outermost > _FAINT_SHARE * size).any())
            else:
                value = _over_endings(functools.partial(_integrated, walk, integrand, points), endings)
        values.append(value)
        unsettled.append(doubtful or bool(doubts) or lost + walk.error(work, steps or []) > _LARGEST_ERROR)
    return np.array(values), unsettled


def _losses(frame: Frame, integrand: Integrand, possible: Array) -> Array:
    frame, task = integrand.task.enter(frame), integrand.task
    bad, regret = task.unusable(frame, integrand.answer), task.regret(frame, integrand.answer)
    if (bad := (bad | np.isnan(regret)) & possible).any():
        raise failure(frame, integrand, bad)
    return measures(regret, task.oracle_risk(frame))


def _cells(walk: Walk, steps: Turning, ending: Ending) -> tuple[Array, Array, list[Array]]:
    """The cuts; the pieces on which the chain stops; and on each of those, what it ends with."""
    scanned = ending.scanned or (() if all(own for _, own in steps) else ending.law.scanned(ending.cutoff))
    key = ending.place, ending.cuts.tobytes(), *(node.key for node, _ in steps), scanned
    if (found := walk.memory.get(key)) is None:
        cuts, kept, inner = walk.cut(ending.place, ending.cuts, steps, scanned)
        frame, shape = walk.frame(ending.place, inner[0, :, None, None]), (len(kept), 1, 1)
        stops = widen(stages.decided(frame, walk.stop), shape).ravel()
        values = [widen(numeric(frame[part]), (*shape, *part.shape))[stops] for part in walk.ends]
        found = walk.memory[key] = cuts, kept[stops], values
    return found


def ends_of(walk: Walk, steps: Turning, endings: Sequence[Ending]) -> tuple[Array, dict[Node, Array]]:
    """The probability of each piece on which the chain stops (piece × state), and values that it ends with there."""
    cells = [_cells(walk, steps, ending) for ending in endings]
    chances = np.vstack([e.between(cuts)[stops] for e, (cuts, stops, _) in zip(endings, cells, strict=True)])
    values = map(np.concatenate, zip(*(values for _, _, values in cells), strict=True))
    return chances, dict(zip(walk.ends, values, strict=True))


def _summed(
    walk: Walk,
    integrand: Integrand,
    steps: Turning,
    endings: Sequence[Ending],
    points: Array,
    levels: Array | None,
) -> Array:
    chances, values = ends_of(walk, steps, endings)
    frame = Frame(points, values)
    losses = widen(_losses(frame, integrand, chances[..., None] > 0), (*chances.shape, 1, 2))[:, :, 0]
    if levels is None:
        # Dividing by the mass cancels the error that all the probabilities of a state share.
        return weigh(chances[..., None], losses).sum(0) / chances.sum(0)[:, None]
    by_state = zip(losses.transpose(1, 2, 0), chances.T, strict=True)
    return np.array(
        [[weighted_quantiles(own, weights, levels) for own in both] for both, weights in by_state]
    )


def _over_endings(integral: Callable[[Ending, Any], Array], endings: Sequence[Ending]) -> Array:
    """One that does not settle by itself may be a mere sliver, as where a rule's bound is the stopping boundary."""
    settled, again = [], []
    for ending in endings:
        with doubting() as doubts:
            part = integral(ending, 0.0)
        again += [ending] * bool(doubts)
        settled += [part] * (not doubts)
    whole = np.abs(settled).sum(0)[:, None] if settled else 0.0
    return np.sum([*settled, *(integral(ending, whole) for ending in again)], 0)


def _integrated(walk: Walk, integrand: Integrand, points: Array, ending: Ending, whole: Any) -> Array:
    centre, spread = ending.law.moments()

    def weighted(score: Array) -> Array:
        z = centre[:, None] + spread[:, None] * score
        flat, scores = (widen(own, z.shape).reshape(-1, len(points)) for own in (z, score))
        ratio = ending.law.density(flat, scores**2 / 2) * (spread * np.sqrt(2 * np.pi))
        frame = walk.frame(ending.place, z, points)
        weight = ratio.reshape(z.shape) * stages.decided(frame, walk.stop)
        return weigh(weight[..., None], _losses(frame, integrand, weight > 0))

    ends = np.abs(np.array(ending.law.reach(ending.cutoff)) - centre) / spread
    reach = ends.max(initial=0, where=np.isfinite(ends))
    return normal_expectation(weighted, vector=True, tolerance=1e-9, reach=reach, whole=whole)[:, 0]


def _stopped(walk: Walk, ending: Ending) -> list[tuple[Place, Panels]]:
    """The distribution of z on each piece where the chain stops."""
    cuts, stops, _ = _cells(walk, [], ending)
    if len(ending.scanned) == 1:
        return [(ending.place, Panels.atom(ending.scanned[0] + 0 * ending.law.total, ending.law.total))]
    edges = [-np.inf, *cuts.tolist(), np.inf]
    return [
        (ending.place, fitted(ending.law, ending.cutoff, edges[k], edges[k + 1], graded=True)) for k in stops
    ]


def _on_panels(walk: Walk, integrand: Integrand, place: Place, panels: Panels, points: Array) -> Array:
    """The integral, that of its size, and the part of this that is in doubt: each state × measure.

    That comes from the very ends of panels, and from a faint outermost one, which stands
    for all that lies beyond, as up to a pole, and is taken at its middle.
    """
    from scipy.special import ndtr

    mass, low, high = (own.T[..., None] for own in (panels.mass, panels.low, panels.high))
    faint = (np.abs(mass) < _FAINT_MASS) & ((low == low.min(0)) | (high == high.max(0)))
    possible, inset = mass != 0, np.where(faint, 0.5, _INSET)

    def weighted(score: Array) -> Array:
        share = np.clip(ndtr(score), inset, 1 - inset) + 0 * mass
        density = panels.density(share[..., 0].swapaxes(-1, -2)).swapaxes(-1, -2)[..., None]
        frame = walk.frame(place, np.where(low < high, low * (1 - share) + high * share, low), points)
        return weigh(np.where(faint, mass, density)[..., None], _losses(frame, integrand, possible))

    parts = normal_expectation(weighted, vector=True, tolerance=1e-8, panels=6)[:, :, 0]
    beside = _INSET * np.abs(weighted(np.reshape([-np.inf, np.inf], (2, 1, 1, 1)))).sum(0)[:, :, 0]
    return np.array([parts.sum(0), np.abs(parts).sum(0), np.where(faint, np.abs(parts), beside).sum(0)])
