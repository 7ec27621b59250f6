"""Finds the states in which risk is infinite because the answer divides by something that can be 0.

If a denominator D is smooth in the continuous draws and takes both signs, then P(|D| < ε) is at least a multiple
of ε. So a loss that grows like 1 / |D|, or faster, has no expectation: 1 / mean(y) under squared or absolute loss.
No sum over nodes or draws shows that, since the samples concerned may be very rare. Three things establish it:

1. From the quotient to the loss every operation is algebraic or declared increasing, as sqrt and exp are, so
   near D = 0 the loss settles into one rate of growth.
2. Two possible samples give D opposite signs. Between them lies one with D = 0.
3. There, with D set ever smaller, it grows like 1 / |D| or faster: no guard, cap or weight of 0 intervenes. Real samples
   nearby show the same growth, so the numerator does not vanish along with D, as in sin(x) / x.

A sum of squares never changes its sign. If it reads k continuous numbers and is 0 in some sample, the samples within
r of that one have a probability of order rᵏ. So there the loss must grow like 1 / rᵏ: James and Stein's does for k = 2.

A loss that outgrows the fall of a density has its pole at infinity. `FarTails` establishes those.
"""

from __future__ import annotations

import dataclasses
import math
from collections import defaultdict
from collections.abc import Callable, Sequence

import numpy as np

from sdtframe.graph import enumeration, scored_stages, stages
from sdtframe.graph.frame import Frame, core_shape, widen
from sdtframe.graph.node import Block, Node, draws_of, walk
from sdtframe.graph.quotients import denominators
from sdtframe.graph.signs import never_negative
from sdtframe.graph.singular import declared_zero
from sdtframe.model.tasks import Integrand
from sdtframe.numerics.arrays import Array, chunks, numeric
from sdtframe.numerics.minimise import minimise
from sdtframe.numerics.roots import bisect
from sdtframe.risk.denominators import candidates, continuous_draws, may_touch_zero
from sdtframe.risk.engine import MEASURES, Estimate, Request, distinct_laws
from sdtframe.risk.piles import Piles
from sdtframe.risk.reach import FarTails, key_of
from sdtframe.risk.vanishing import Doubts

_PATHS = 32  # straight lines through the normal scores of the draws, along which a change of sign is sought
_ROWS = 12  # distinct rows of a sample, where their order does not matter
_FAR = 4.0 ** np.arange(21)  # places on a path, on either side
_FAR_FOR_PARENTS = 16  # for draws that set the distribution of others
_TINY = np.array([1e-75, 1e-150])  # denominators, beyond any cap that a model would write
_NEAR = 16.0 ** -np.arange(3, 10)  # distances from the zero along a path
_SLACK = 0.9  # for the terms of lower order, at those distances
_NUMBERS_AT_ONCE = 2**12


class Poles:
    """Those of one design. Its reference states, feasible or not, show which denominators matter."""

    def __init__(self, tails: FarTails) -> None:
        self.reference, self.tails, self._doubts = tails.problem.reference, tails, Doubts(tails.problem)
        self._piles = Piles(tails.problem)
        self._found: dict[tuple[str, int], list[tuple[Node, type[_Paths]]]] = {}
        # By integrand, the denominators whose change of sign was followed to the loss.
        self._crossed = defaultdict[tuple[str, int], set[Node]](set)

    def beside(
        self,
        integrands: Sequence[Integrand],
        request: Request,
        estimate: Callable[[Request], list[Estimate]],
        simulated: bool,
    ) -> list[Estimate]:
        """The estimates for a request, whose integrands stand for `integrands`. Only finite ones are asked for."""
        rows = [request.rows(index) for index in range(len(integrands))]
        if any(map(self._matter, integrands)):
            known = [
                self.infinities(own, request.points[at]) for own, at in zip(integrands, rows, strict=True)
            ]
            rest = dataclasses.replace(
                request, picks=[at[own == 0] for at, own in zip(rows, known, strict=True)]
            )
            asked = [index for index, own in enumerate(known) if (own == 0).any()]
            found = dict(zip(asked, estimate(rest.only(asked)) if asked else [], strict=True))
            estimates = [_filled(found.get(index), own) for index, own in enumerate(known)]
        else:
            estimates = estimate(request)
        for integrand, at, own in zip(integrands, rows, estimates, strict=True):
            own.unsettled |= self._piles.matter(integrand, request.points[at])
            if self._doubts.arise(integrand, simulated, self._crossed[key_of(integrand)]):
                finite = request.points[at][np.isfinite(own.value).all(1)]
                own.unsettled |= bool(len(finite)) and self._doubts.remain(integrand, simulated, finite)
        return estimates

    def infinities(self, integrand: Integrand, points: Array) -> Array:
        """By state: ±∞, NaN for an expectation that has both, and 0 where no pole was found."""
        if not self._matter(integrand):
            return np.zeros(len(points))
        states, inverse = distinct_laws(points, sorted(integrand.coordinates))
        found = self.tails.infinities(integrand, states)
        for denominator, kind in self._denominators(integrand):
            for paths in kind.attempts:
                rows = np.flatnonzero(found == 0)
                for part in chunks(len(rows), _NUMBERS_AT_ONCE / _numbers(integrand)):
                    found[rows[part]] = kind(integrand, denominator, states[rows[part]], paths).infinities()
        return found[inverse]

    def _matter(self, integrand: Integrand) -> bool:
        return bool(self._denominators(integrand) or self.tails.may_run_away(integrand))

    def _denominators(self, integrand: Integrand) -> list[tuple[Node, type[_Paths]]]:
        if (key := key_of(integrand)) not in self._found:
            kinds = ((own, self._way_to_zero(integrand, own)) for own in candidates(integrand))
            self._found[key] = [(own, kind) for own, kind in kinds if kind is not None]
        return self._found[key]

    def _way_to_zero(self, integrand: Integrand, denominator: Node) -> type[_Paths] | None:
        """None for a denominator that does not matter."""
        states = distinct_laws(self.reference, sorted(integrand.coordinates))[0]
        few = states[: max(2, _NUMBERS_AT_ONCE // _numbers(integrand))]
        if not never_negative(denominator):
            paths = _Paths(integrand, denominator, few, slice(None))
            if paths.crosses.any() and (paths.infinities() != 0).any():
                return _Paths
            if (
                _own_poles(denominator)
                and _Cleared(integrand, denominator, few, slice(None)).infinities().any()
            ):
                return _Cleared
            if paths.crosses.any():
                self._crossed[key_of(integrand)].add(denominator)
                return None
            if (paths.signs > 0).any() and (paths.signs < 0).any():  # so in states between these
                return _Paths
        touches = (
            may_touch_zero(denominator)
            and _Rays(integrand, denominator, few, *_Rays.attempts).infinities().any()
        )
        return _Rays if touches else None


def _filled(finite: Estimate | None, known: Array) -> Estimate:
    value = np.repeat(known[:, None], len(MEASURES), 1)
    if finite is None:
        return Estimate.exact(value)
    whole = finite[np.maximum((known == 0).cumsum() - 1, 0)]
    for field in vars(whole).values():
        if isinstance(field, np.ndarray):
            field[known != 0] = 0
    whole.value, whole.unsettled = whole.value + value, finite.unsettled
    return whole


def _counts(integrand: Integrand) -> dict[Block, Array]:
    """For each long block, how often each of a few rows occurs."""
    nodes = walk([integrand.answer, *integrand.task.inputs], through_variables=True)
    if any("order" in node.own_traits for node in nodes):
        return {}
    blocks = {
        draw.rows for draw in draws_of(integrand.variables) if draw.rows and (draw.rows.count or 0) > _ROWS
    }
    return {block: numeric(np.diff(np.linspace(0, block.count or 0, _ROWS + 1).round())) for block in blocks}


def _numbers(integrand: Integrand) -> int:
    """In one sample."""
    return sum(map(math.prod, _shapes(integrand, _counts(integrand)).values()))


def _shapes(integrand: Integrand, counts: dict[Block, Array]) -> dict[Node, tuple[int, ...]]:
    """Of the scores of each draw. Those of a chain have the stages on their first axis."""
    shapes: dict[Node, tuple[int, ...]] = {}
    for draw in draws_of(integrand.variables):
        if chain := stages.chain_of(draw):
            shapes |= {own: (chain.count.value, *own.shape) for own in chain.draws}
        else:
            shapes[draw] = core_shape(Frame(counts=counts), draw)
    return shapes


class _Paths:
    """Samples along straight lines through the scores of the continuous draws. Arrays run … × path × state."""

    # The first moves all draws together, and mostly suffices.
    attempts: tuple[slice, ...] = np.s_[:1, 1:8, 8:]

    def __init__(self, integrand: Integrand, denominator: Node, states: Array, paths: slice) -> None:
        self.integrand, self.denominator, self.states = integrand, denominator, states
        self.counts = _counts(integrand)
        self.shapes = _shapes(integrand, self.counts)
        self.lines: dict[Node, tuple[Array, Array]] = {}
        draws, rng = draws_of(integrand.variables), np.random.default_rng(0)
        for draw, shape in self.shapes.items():
            start, own = rng.standard_normal((2, _PATHS, 1, 1, *shape))
            # Its rows move together or apart, and each draw may outweigh the others by orders of magnitude.
            together, size = rng.standard_normal((2, _PATHS, 1, 1, *(1,) * len(shape)))
            direction = (together + own / 2) * 100.0**size
            direction[0] = 1 + own[0] / 8
            self.lines[draw] = start[paths], direction[paths] * (not enumeration.is_discrete(draw))
        longest = np.max([np.abs(own).reshape(len(own), -1).max(1) for _, own in self.lines.values()], 0)
        for _, direction in self.lines.values():
            direction /= longest.reshape(-1, *(1,) * (direction.ndim - 1))
        follows = any(draw.args[0].draws or stages.chain_of(draw) for draw in draws)
        far = _FAR[_FAR <= _FAR_FOR_PARENTS] if follows else _FAR
        self.places = np.concatenate([-far[::-1], [0], far])
        self.shape = len(range(_PATHS)[paths]), len(states)
        self.signs = np.sign(self._denominator(self.places[:, None, None] + np.zeros(self.shape)))
        self.crosses = self.signs[1:] * self.signs[:-1] < 0  # place × path × state × element

    def _samples(self, places: Array) -> tuple[dict[Node, Array], Array]:
        """The values of the draws, and where those are possible."""
        bound: dict[Node, Array] = {}
        possible = np.ones(places.shape, bool)
        scores = {
            draw: start + places.reshape(*places.shape, *(1,) * (1 + len(self.shapes[draw]))) * direction
            for draw, (start, direction) in self.lines.items()
        }
        for draw in draws_of(self.integrand.variables):
            frame = Frame(self.states, bound, self.counts)
            if chain := stages.chain_of(draw):
                value = scored_stages.end_at(frame, chain, scores, (*places.shape, 1))
                good = np.isfinite(value)
            else:
                law = frame[draw.args[0]]
                value = widen(numeric(law.from_score(scores[draw])), scores[draw].shape)
                valid = np.asarray(law.valid())
                good = np.isfinite(value) & (valid[..., None] if law.multivariate else valid)
            bound[draw], possible = value, possible & good.reshape(*places.shape, -1).all(-1)
        return bound, possible

    def _frame(self, bound: dict[Node, Array]) -> Frame:
        return self.integrand.task.enter(Frame(self.states, bound, self.counts))

    def _denominator(self, places: Array) -> Array:
        """With members, rows and elements on one last axis; NaN for samples that cannot occur."""
        bound, possible = self._samples(places)
        frame = self._frame(bound)
        value = (self._whole(frame, places) * self._turned(frame)).reshape(*places.shape, -1)
        return np.where(possible[..., None] & np.isfinite(value), value, np.nan)

    def _turned(self, frame: Frame) -> Array:
        """±1: the denominator is followed with this sign."""
        return np.ones(())

    def _whole(self, frame: Frame, places: Array) -> Array:
        value = frame.filled(self.denominator)
        shape = (*places.shape, 1, *core_shape(frame, self.denominator))
        return np.broadcast_to(value, np.broadcast_shapes(value.shape, shape))

    def infinities(self) -> Array:
        """As for `Poles.infinities`."""
        if not self.crosses.any():
            return np.zeros(len(self.states))
        middle = np.abs(self.places[1:] + self.places[:-1])[:, None, None]
        step = np.where(self.crosses.any(-1), middle, np.inf).argmin(0)
        at = (step, *np.indices(self.shape))
        element, found = self.crosses[at].argmax(-1)[..., None], self.crosses[at].any(-1)
        sign = np.take_along_axis(self.signs[at], element, -1)

        def unchanged(places: Array) -> Array:
            return (np.take_along_axis(self._denominator(places), element, -1) * sign > 0)[..., 0]

        zero = bisect(unchanged, self.places[step + 1], self.places[step])[1]
        sides = np.array([-1, 1])[:, None, None]
        near = self._loss(zero + _NEAR[:, None, None, None] * sides * np.maximum(np.abs(zero), 1))
        grows = np.abs(near[1:]) >= _SLACK * np.abs(near[:-1]) * (_NEAR[0] / _NEAR[1])
        grows &= near[:-1] != 0
        limit = self._loss(zero + np.zeros((len(_TINY), 2, 1, 1)), element, -sides * sign[..., 0])
        infinite = (np.abs(limit[1]) >= _SLACK * np.abs(limit[0]) * (_TINY[0] / _TINY[1])) & (limit[0] != 0)
        infinite &= found & (grows[1:] & grows[:-1]).any(0)
        above, below = ((infinite & (side * limit[1] > 0)).any((0, 1)) for side in (1, -1))
        return np.where(above, np.inf, 0) + np.where(below, -np.inf, 0)

    def _loss(self, places: Array, element: Array | None = None, sign: Array | None = None) -> Array:
        """With `element`, that one of the denominator is set to each of the tiny values, with a `sign`."""
        bound = self._samples(places)[0]
        if element is not None:
            whole, turned = self._whole(frame := self._frame(bound), places), self._turned(frame)
            flat = (whole * turned).reshape(*places.shape, -1)
            tiny = (_TINY[:, None, None, None] * sign)[..., None]
            flat = np.where(np.arange(flat.shape[-1]) == element, tiny, flat)
            bound[self.denominator] = flat.reshape(whole.shape) * turned
            for node in walk([self.integrand.answer, *self.integrand.task.inputs], through_variables=True):
                if declared_zero(node, "divides_by") == self.denominator:
                    bound[node] = self._frame(bound)[node] * whole / bound[self.denominator]
        regret = self.integrand.task.regret(self._frame(bound), self.integrand.answer)
        return np.broadcast_to(regret, (*places.shape, 1))[..., 0]


def _own_poles(denominator: Node) -> list[Node]:
    return [own for own in denominators([denominator]) if own.draws and not never_negative(own)]


class _Cleared(_Paths):
    """For a denominator with poles, as a harmonic mean's: these change its sign too, and may hide the zeros between them.

    Multiplied by the signs of its own divisors, it changes its sign only at its zeros.
    """

    def _turned(self, frame: Frame) -> Array:
        turned, core = np.ones(()), core_shape(frame, self.denominator)
        for divisor in _own_poles(self.denominator):
            sign = np.where(frame.filled(divisor) < 0, -1, 1)
            if (own := core_shape(frame, divisor)) != core:
                sign = widen(sign, own).prod(tuple(range(-len(own), 0)))[(..., *(None,) * len(core))]
            turned = turned * sign
        return turned


class _Rays(_Paths):
    """Lines through the sample at which a denominator that keeps its sign is lowest."""

    attempts = (slice(1, 4),)

    def infinities(self) -> Array:
        moving, lines, found = (
            continuous_draws(self.denominator),
            dict(self.lines),
            np.zeros(len(self.states)),
        )
        edges = np.cumsum([0, *(math.prod(draw.full_shape) for draw in moving)])
        origin, first = np.zeros((len(_TINY), *self.shape)), np.zeros((1, 1, 1), int)

        def tiny_enough(places: Array) -> Array:
            """No guard intervenes: a sum of squares is of the order r², so r⁻ᵏ takes at least this power of it."""
            limit = np.abs(self._loss(places[:, None], first, np.ones((1, 1, 1))))[:, 0]
            return (limit[0] > 0) & (limit[1] >= _SLACK * limit[0] * (_TINY[0] / _TINY[1]) ** (edges[-1] / 2))

        def start_at(scores: Array) -> None:
            """`scores` run … × state × number. The other draws keep the value that they have on the first path."""
            self.lines = {draw: (start[:1], 0 * direction[:1]) for draw, (start, direction) in lines.items()}
            for draw, own in zip(moving, np.split(scores, edges[1:-1], -1), strict=True):
                shape = (*scores.shape[:-2], 1, len(self.states), 1, *draw.full_shape)
                self.lines[draw] = own.reshape(shape), lines[draw][1][: 1 if scores.ndim > 2 else None]

        def size(scores: Array, wanted: Array) -> Array:
            start_at(scores)
            return np.abs(self._denominator(np.zeros((len(scores), 1, len(self.states)))))[:, 0, :, 0]

        if not tiny_enough(origin).any():
            return found
        lowest = minimise(size, np.zeros((1, len(found), edges[-1])), tolerance=1e-3, floor=0)
        start_at(lowest.point)
        places = _NEAR[:3, None, None] + origin[0]
        near = self._loss(places)
        grows = np.abs(near[1:]) >= _SLACK * np.abs(near[:-1]) * (_NEAR[0] / _NEAR[1]) ** edges[-1]
        infinite = (grows & (near[:-1] != 0)).all((0, 1)) & tiny_enough(origin + _NEAR[0]).all(0)
        # The zero must be a single sample: one that is only approached, at the end of a support, is of another order.
        around = np.abs(self._denominator(np.array([places[-1], -places[-1]]))[..., 0]).min((0, 1))
        infinite &= lowest.value < _NEAR[0] * around
        return np.where(infinite, np.copysign(np.inf, near[-1, 0]), found)
