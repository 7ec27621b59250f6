"""A chain that carries one continuous number, such as the running total of a group-sequential test.

At each stage all that is continuous passes through one number z, which given the stage before is normal. The
stage's comparisons cut the line of z into pieces, on each of which the chain stops, or goes on with fixed discrete
values. Gauss–Legendre nodes on the pieces that go on make the next z a mixture of normals: the recursion of
Armitage, McPherson and Rowe (1969). Nothing jumps within a piece, so the error falls geometrically with the nodes.
"""

from __future__ import annotations

import dataclasses
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sdtframe.experiment.stages import pieces
from sdtframe.experiment.stages.mixtures import Normals, legendre, nodes_needed
from sdtframe.experiment.stages.outcomes import Unlisted, too_many
from sdtframe.experiment.stages.pieces import Form
from sdtframe.graph import arithmetic, enumeration, logic, stages
from sdtframe.graph.frame import Frame, widen
from sdtframe.graph.frontier import Known, frontier, reached
from sdtframe.graph.node import Block, Node, draws_of, walk
from sdtframe.graph.stages import Chain
from sdtframe.graph.variables import checked_distribution
from sdtframe.graph.varying import varies
from sdtframe.numerics.arrays import Array, numeric
from sdtframe.numerics.caching import cached_property
from sdtframe.runtime.jobs import Lasting

_MOST_NODES = 1500  # on one piece
_ROUNDING = 1e-13  # allowed to each pass, in a proof
_MOST_OUTCOMES = 64  # of a discrete draw
_SEVERAL = "its stages carry or compare more than one continuous number"

Values = tuple[tuple[float, ...], ...]  # of some nodes, each flattened
Place = tuple[int, Values]  # a stage, and the discrete values that its comparisons and next values read


@dataclass(frozen=True)
class _Piece:
    """From `low` to `high`, the discrete values are fixed, and the continuous ones are offset + slope × z."""

    low: float
    high: float
    discrete: Values
    offset: tuple[Any, ...]
    slope: tuple[float, ...]

    def goes_on_as(self, other: _Piece) -> bool:
        """The cut between the two changes nothing."""
        if self.high != other.low or self.discrete != other.discrete:
            return False
        pairs = zip((*self.offset, *self.slope), (*other.offset, *other.slope), strict=True)
        return all(math.isclose(a, b, rel_tol=1e-12, abs_tol=1e-13 * abs(self.high)) for a, b in pairs)


@dataclass(frozen=True)
class Ending:
    """The distribution of z at one place, and the pieces of its line on which the chain stops."""

    place: Place
    normals: Normals
    scanned: tuple[float, float]  # holds all of the mass that matters
    cuts: Array


@dataclass
class Work:
    """What a run took, and what it may."""

    most_seconds: float = math.inf
    passes: int = 0  # of the interpreter
    densities: int = 0  # in one state
    bounded: bool = False  # it follows every branch however improbable, and keeps the next two
    error: float = 0.0  # a bound on that of the mean of a function that is at most 1 in size
    # By stage: the largest squared distance between the means in the first state and the last, in standard deviations.
    separation: dict[int, float] = dataclasses.field(default_factory=dict)

    def note(self, stage: int, mean: Array, sd: Array) -> None:
        if self.bounded:
            self.separation[stage] = max(self.separation.get(stage, 0), ((mean[-1] - mean[0]) / sd[0]) ** 2)
            self.error += _ROUNDING

    def seconds(self, states: float) -> float:
        return 3e-4 * self.passes * (1 + states / 30) + 5e-9 * self.densities * states


def _rounded(values: Array) -> tuple[float, ...]:
    """So that the same sum in another order is the same number."""
    return tuple(float(f"{value:.14g}") for value in values.ravel().tolist())


def _flat(frame: Frame, nodes: Sequence[Node]) -> Values:
    return tuple(_rounded(widen(numeric(frame[node]), node.shape)) for node in nodes)


def _bound(nodes: Sequence[Node], values: Values) -> dict[Node, Array]:
    return {node: np.reshape(value, node.shape) for node, value in zip(nodes, values, strict=True)}


def _one_exit(chain: Chain, live: Sequence[int]) -> tuple[Node, list[Node]]:
    """Whether the chain stops within a stage, and the values as they stand when it does or the stage ends."""
    condition, values = chain.exits[-1].condition, [chain.exits[-1].values[k] for k in live]
    for way in reversed(chain.exits[:-1]):
        values = [
            own if own == later else arithmetic.choose_between(way.condition, own, later, own.span)
            for own, later in zip((way.values[k] for k in live), values, strict=True)
        ]
        condition = arithmetic.connect(logic.either, [way.condition, condition], way.condition.span)
    return condition, values


def _linear(
    points: Array, bound: dict[Node, Array], node: Node, moving: Sequence[Node], draws: Sequence[Node]
) -> Any:
    """Of a node that is affine in `moving` and in normal `draws`: its mean at 0, its slopes, and its sd, by state."""
    steps = np.eye(1 + sum(own.size for own in (*moving, *draws)))[:, None, None, 1:]
    units = iter(np.split(steps, np.cumsum([own.size for own in (*moving, *draws)]), -1))
    # Rows are alike, so one of them stands for each in turn, beside all the others.
    counts: dict[Block, Array] = {d.rows: numeric([d.full_shape[0] - 1, 1]) for d in draws if d.rows}
    frame = Frame(points, bound | {own: next(units)[..., 0] for own in moving}, counts)
    for draw in draws:
        scores = next(units).reshape(len(steps), 1, 1, *draw.shape)
        scores = np.stack([0 * scores, scores], 3) if draw.rows else scores
        frame.values[draw.key] = checked_distribution(frame, draw).from_score(scores)
    centre, *moved = widen(frame[node], (len(steps), len(points), 1))[..., 0]
    changes = np.reshape(moved, (-1, len(points))) - centre
    copies = np.repeat([d.full_shape[0] if d.rows else 1 for d in draws], [d.size for d in draws])
    return centre, changes[: len(moving)], np.sqrt(copies @ changes[len(moving) :] ** 2)


class Walk(Lasting):
    """Building one raises Unlisted unless the chain is of this kind."""

    def __init__(self, end: Node, live: Sequence[int]) -> None:
        """`live` holds the places of the carried values that matter."""
        chain = self.chain = end.args[0].detail.chain
        self.coordinates = end.coordinates
        self.stop, self.values = _one_exit(chain, live)
        parts = stages.parts_of(end)
        self.ends = {parts[k]: value for k, value in zip(live, self.values, strict=True)} | {
            parts[-1]: chain.stage
        }
        roots, carried = [self.stop, *self.values], [chain.carried[k] for k in live]
        if not chain.count.is_constant or not chain.count.value or any(node.draws for node in chain.inputs):
            raise Unlisted("its stages carry a continuous number, and read earlier blocks")
        draws = [draw for draw in draws_of(roots) if draw.detail.block == chain.block]
        self.discrete_draws = [draw for draw in draws if enumeration.is_discrete(draw)]
        self.normal_draws = [draw for draw in draws if draw not in self.discrete_draws]
        starts = {node: chain.start[k] for node, k in zip(carried, live, strict=True)}
        before = self._continuous(carried, {node for node in carried if starts[node].draws})
        self.z = self._pivot(roots, before)
        behind = reached(roots, self.z.__eq__)
        self.moving = [node for node in carried if before.get(node) and node in before]
        self.fixed = [node for node in carried if node in before and not before[node]]
        known = {chain.stage, *self.fixed, *self.discrete_draws}
        if not all(root in Known({*known, self.z}) for root in roots) or any(
            "rng" in n.traits for n in behind
        ):
            raise Unlisted("what its stages carry moves with the state")
        self.read = frontier(roots, known, beyond=[self.z])
        self.forms = pieces.forms(roots, given := {self.z: Form.AFFINE} | dict.fromkeys(known, Form.FIXED))
        self.turning = pieces.turning(self.forms, given)
        self.next = dict(zip(carried, self.values, strict=True))
        if any(node.shape or self.forms[self.next[node]] == Form.OTHER for node in self.moving):
            raise Unlisted(_SEVERAL)
        self.starts = starts
        self._check_start()

    def _continuous(self, carried: Sequence[Node], moving: set[Node]) -> dict[Node, Form]:
        """The forms within a stage, once it is settled which carried values are continuous."""
        while True:
            given = dict.fromkeys(self.discrete_draws, Form.FIXED) | dict.fromkeys(moving, Form.AFFINE)
            found = pieces.forms([self.stop, *self.values], given)
            more = {old for old, new in zip(carried, self.values, strict=True) if found[new] > Form.STEPS}
            if more <= moving:
                break
            moving |= more
        laws = reached([draw.args[0] for draw in self.discrete_draws], self.discrete_draws.__contains__)
        if not {*moving, *self.normal_draws}.isdisjoint(laws):
            raise Unlisted("a discrete draw of its stages follows a continuous number")
        return found | {node: Form.FIXED for node in laws if node in carried}

    def _pivot(self, roots: Sequence[Node], found: dict[Node, Form]) -> Node:
        """The last affine number through which alone the stage reads what is continuous."""
        if not all(map(pieces.is_normal, self.normal_draws)):
            raise Unlisted("its stages carry a continuous number, and their draws are not normal")
        sources = {*self.normal_draws, *(node for node in self.chain.carried if found.get(node))}
        affine = [
            node for node in found if found[node] == Form.AFFINE and node.kind == "number" and not node.core
        ]
        for node in reversed(affine):
            if node.draws and sources.isdisjoint(set(reached(roots, node.__eq__)) - {node}):
                return node
        raise Unlisted(_SEVERAL)

    def _check_start(self) -> None:
        random = [self.starts[node] for node in self.moving if self.starts[node].draws]
        if len(random) > 1 or any(self.starts[node] not in Known(()) for node in self.fixed):
            raise Unlisted(_SEVERAL)
        for start in random:
            found = pieces.forms([start], {})
            plain = not any("order" in node.traits or varies(node.rows) for node in found)
            apart = not any(draw.args[0].draws or 0 in draw.full_shape for draw in start.draws)
            if found[start] != Form.AFFINE or not plain or not apart:
                raise Unlisted("its stages start from a value that is not normal")

    @property
    def is_straight(self) -> bool:
        """Every cut is the zero of an affine function."""
        return all(straight for _, straight in self._turning)

    def is_affine_in(self, column: int) -> bool:
        """That coordinate of the state only shifts the means of the normal draws, in proportion."""
        roots = [self.z, *(self.starts[node] for node in self.moving)]
        states = (
            n for n in walk(roots, through_variables=True) if n.variable and column in n.variable.columns
        )
        given = dict.fromkeys([*states, *self.moving], Form.AFFINE) | dict.fromkeys(
            self.discrete_draws, Form.FIXED
        )
        found = pieces.forms(roots, given)
        plain = all(found[root] in (Form.FIXED, Form.AFFINE) for root in roots)
        return plain and not any(column in draw.coordinates for draw in self.discrete_draws)

    @cached_property
    def memory(self) -> dict[Any, Any]:
        """Of what no state changes."""
        return {}

    @cached_property
    def _latest(self) -> dict[Any, list[Ending]]:
        return {}

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_latest"}

    def endings(self, points: Array, cutoff: float, work: Work) -> list[Ending]:
        """Mass below exp(−cutoff) is dropped. The reports of a run are asked for at the states of its risk."""
        if work.bounded:
            return list(self._endings(points, cutoff, work))
        if (found := self._latest.get(key := (points.tobytes(), cutoff))) is None:
            found = list(self._endings(points, cutoff, work))
            self._latest = {key: found}
        return found

    def frame(self, place: Place, z: Array, points: Array | None = None) -> Frame:
        """With the values that the chain would end with. `z` is laid out for the frame."""
        bound = _bound(self.read, place[1]) | {self.chain.stage: numeric(place[0]), self.z: z}
        frame = Frame(bound=bound) if points is None else Frame(points, bound)
        frame.values |= {part.key: widen(frame[node], part.shape) for part, node in self.ends.items()}
        return frame

    def cut(
        self, place: Place, cuts: Array, turning: Sequence[tuple[Node, bool]], scanned: tuple[float, float]
    ) -> Array:
        for node, straight in turning:
            at: Callable[[Array], Frame] = lambda z: self.frame(place, z[:, None, None])  # noqa: E731
            cuts = pieces.with_cuts(cuts, node, at, None if straight else scanned)
        return cuts

    @cached_property
    def _turning(self) -> list[tuple[Node, bool]]:
        return [(node, pieces.is_straight(node, self.forms)) for node in self.turning]

    def _pieces(self, place: Place, scanned: tuple[float, float]) -> tuple[Array, bool, list[_Piece]]:
        """The cuts, whether any piece stops, and those that go on."""
        key = place, None if self.is_straight else scanned
        if key in self.memory:
            return self.memory[key]
        cuts = self.cut(place, np.zeros(0), self._turning, scanned)
        inner = pieces.inner_points(cuts)
        frame = self.frame(place, inner[..., None, None])

        def table(node: Node) -> Array:
            return widen(numeric(frame[node]), (*inner.shape, 1, 1, *node.shape)).reshape(*inner.shape, -1)

        stops = widen(stages.decided(frame, self.stop), (*inner.shape, 1, 1))[0].ravel()
        discrete = [table(self.next[node])[0] for node in self.fixed]
        moving = np.array([table(self.next[node])[..., 0] for node in self.moving]).reshape(-1, *inner.shape)
        slope = (moving[:, 1] - moving[:, 0]) / (inner[1] - inner[0])
        lines, edges = (
            np.array([moving[:, 0] - slope * inner[0], slope]),
            [-math.inf, *cuts.tolist(), math.inf],
        )
        going: list[_Piece] = []
        for k in np.flatnonzero(~stops):
            own = tuple(_rounded(values[k]) for values in discrete)
            offsets, slopes = (_rounded(line[:, k]) for line in lines)
            piece = _Piece(edges[k], edges[k + 1], own, offsets, slopes)
            if going and going[-1].goes_on_as(piece):
                piece = dataclasses.replace(piece, low=going.pop().low)
            going.append(piece)
        self.memory[key] = cuts, bool(stops.any()), going
        return self.memory[key]

    def _first(self, points: Array) -> tuple[Normals, _Piece]:
        ones, frame = np.ones((1, len(points))), Frame(points)
        normals, offset, slope = Normals(ones, 0 * ones, ones), [], []
        for start in (self.starts[node] for node in self.moving):
            if start.draws:
                mean, _, sd = _linear(points, {}, start, [], draws_of([start]))
                normals = Normals(ones, mean[None], _spread(sd)[None])
            offset.append(0.0 if start.draws else widen(numeric(frame[start]), (len(points), 1))[:, 0])
            slope.append(float(bool(start.draws)))
        discrete = _flat(frame, [self.starts[node] for node in self.fixed])
        return normals, _Piece(-math.inf, math.inf, discrete, tuple(offset), tuple(slope))

    def _branches(
        self, points: Array, bound: dict[Node, Array], done: int = 0
    ) -> Iterator[tuple[Any, Array]]:
        """Each outcome of the discrete draws, with its probability by state."""
        if done == len(self.discrete_draws):
            yield bound, np.ones(())
            return
        draw, frame = self.discrete_draws[done], Frame(points, bound)
        if (outcomes := enumeration.outcomes_of(frame, draw, _MOST_OUTCOMES)) is None:
            raise too_many()
        for value in outcomes:
            if (
                chance := widen(enumeration.chance(frame.child({draw: value}), draw), (len(points), 1))
            ).any():
                for own, rest in self._branches(points, bound | {draw: value}, done + 1):
                    yield own, chance[:, 0] * rest

    def _endings(self, points: Array, cutoff: float, work: Work) -> Iterator[Ending]:
        going = [self._first(points)]
        work.note(0, going[0][0].mean[0], going[0][0].sd[0])
        for stage in itertools.count(1):
            arriving: dict[Values, list[Normals]] = {}
            for before, piece in going:
                start = _bound(self.fixed, piece.discrete) | {self.chain.stage: numeric(stage)}
                for bound, chance in self._branches(points, start):
                    centre, slopes, sd = _linear(points, bound, self.z, self.moving, self.normal_draws)
                    centre = centre + sum(
                        own * offset for own, offset in zip(slopes, piece.offset, strict=True)
                    )
                    after = _carried_on(
                        before, piece, centre, piece.slope @ slopes, _spread(sd), cutoff, work
                    )
                    work.note(stage, centre, sd)
                    after.mass[:] *= chance
                    work.passes, work.densities = (
                        work.passes + 1,
                        work.densities + len(after.mass) * len(before.mass),
                    )
                    if work.bounded and not after.mass.any():
                        raise Unlisted("some of its paths are too improbable to follow")
                    if work.bounded or after.mass.sum(0).max() > math.exp(-cutoff):
                        arriving.setdefault(_flat(Frame(bound=bound), self.read), []).append(after)
            if not arriving:
                return
            if work.seconds(1000) > work.most_seconds:
                raise Unlisted("its stages are too many to integrate over")
            going = []
            for values, parts in arriving.items():
                normals = Normals.joined(parts)
                scanned = _rounded_out(*normals.reach(cutoff))
                cuts, stops, onward = self._pieces((stage, values), scanned)
                going += [(normals, piece) for piece in onward]
                if stops:
                    yield Ending((stage, values), normals, scanned, cuts)


def _spread(sd: Array) -> Array:
    if not (sd > 0).all():
        raise Unlisted("in some state a stage adds no noise to what it carries")
    return sd


def _rounded_out(low: Array, high: Array) -> tuple[float, float]:
    """A range that holds those of all states, and that like ones share."""
    unit = 2.0 ** math.ceil(math.log2((high.max() - low.min()) / 4))
    return unit * math.floor(low.min() / unit), unit * math.ceil(high.max() / unit)


def _carried_on(
    before: Normals, piece: _Piece, centre: Array, slope: Array, sd: Array, cutoff: float, work: Work
) -> Normals:
    """The next z, which is centre + slope × z + sd × noise, on the samples whose z falls in `piece`."""
    if not slope.any():
        return Normals(before.between(np.array([piece.low, piece.high]))[1:2], centre[None], sd[None])
    low, high = before.reach(cutoff)
    low, high = np.maximum(low, piece.low), np.minimum(high, piece.high)
    width, low = np.where(high > low, high - low, 0), np.where(high > low, low, 0)
    # The integrand is a product of two normal curves in z: the density, and the chance of what comes next.
    sharpness = np.hypot(1 / before.sd.min(0), slope / sd)
    if (count := nodes_needed((width * sharpness).max())) > _MOST_NODES:
        raise Unlisted("in some state the noise of a stage is too small beside the range of what it carries")
    nodes, weights = legendre(count if count < 64 else -(-count // 32) * 32)
    z = low + width * nodes
    if work.bounded:
        work.error += before.error(width, sharpness, len(nodes)) + 2 * len(before.mass) * math.exp(-cutoff)
    return Normals(before.density(z) * (width * weights), centre + slope * z, np.broadcast_to(sd, z.shape))
