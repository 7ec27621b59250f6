"""A chain that carries one continuous number, such as the running total of a group-sequential test.

At each stage all that is continuous passes through one number z. The stage's comparisons cut the line of z into
pieces, on each of which the chain stops, or goes on with fixed discrete values.

If z is normal given the stage before, Gauss–Legendre nodes on the pieces that go on make the next z a mixture of
normals: the recursion of Armitage, McPherson and Rowe (1969). Nothing jumps within a piece, so the error falls
geometrically with the nodes, and has a bound. Any other z is tabulated on panels, or if it is normal
only once the carried number is known, integrated by nystrom.py. Their errors are estimated. An atom of z, as where a
stage adds no noise, is followed apart from the rest, as a discrete value is. Where no one number will do, plane.py
settles the comparisons first, and z is the next carried number.
"""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
import math
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sdtframe.experiment.stages import following, pieces
from sdtframe.experiment.stages.exits import in_first_stage, in_next_stage, one_exit
from sdtframe.experiment.stages.fitting import fitted
from sdtframe.experiment.stages.increments import SEVERAL, STEP, Affine, Given, Reader
from sdtframe.experiment.stages.mixtures import Normals, legendre, nodes_needed
from sdtframe.experiment.stages.nystrom import LongTailed
from sdtframe.experiment.stages.outcomes import Unlisted
from sdtframe.experiment.stages.panels import ROUNDING, Meter, Mixture, Noiseless, Panels, meter
from sdtframe.experiment.stages.pieces import Form
from sdtframe.experiment.stages.plane import TwoNumbers
from sdtframe.experiment.stages.sides import settled_sooner, through_one_number
from sdtframe.experiment.stages.steering import Branch, Steering, branches, followed
from sdtframe.graph import enumeration, stages
from sdtframe.graph.frame import NO_STATE, Frame, widen
from sdtframe.graph.frontier import Known, frontier, reached, substituted
from sdtframe.graph.node import Node, draws_of, walk
from sdtframe.graph.ties import tolerance_in
from sdtframe.numerics.arrays import Array, numeric
from sdtframe.numerics.caching import cached_property
from sdtframe.numerics.rounding import LAST_PLACES
from sdtframe.runtime.jobs import Lasting

_MOST_NODES = 1500  # on one piece
_WIDER_IF_SHARED = 1.5  # states share their nodes, if the range of them all is no wider than this beside one
_ROUNDING = 1e-13  # allowed to each pass, in a proof
DEEPEST_CUTOFF = 69.0  # on panels: nothing is left of their accuracy there
_TOO_SMALL = "in some state the noise of a stage is too small beside what it carries"

Arrivals = Iterator[tuple[Branch, Any]]  # the discrete values, and the part of the next z that has them
Values = tuple[tuple[float, ...], ...]  # of some nodes, each flattened
# A stage; the discrete values that its comparisons and next values read; and about the size of z.
Place = tuple[int, Values, float]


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
        return all(
            math.isclose(slope, own, rel_tol=ROUNDING)
            and math.isclose(offset, start, rel_tol=ROUNDING, abs_tol=ROUNDING * abs(slope * self.high))
            for offset, slope, start, own in zip(
                self.offset, self.slope, other.offset, other.slope, strict=True
            )
        )


@dataclass(frozen=True)
class Ending:
    """The distribution of z at one place where the chain may stop."""

    place: Place
    law: Any  # Normals, or a Mixture of what is tabulated
    cutoff: float
    scanned: tuple[
        float, ...
    ]  # where its cuts were looked for, unless all were solved; of an atom, its place
    cuts: Array
    _masses: dict[bytes, Array] = dataclasses.field(default_factory=dict)

    def between(self, cuts: Array) -> Array:
        if (key := cuts.tobytes()) not in self._masses:
            self._masses[key] = self.law.between(cuts)
        return self._masses[key]


@dataclass
class Work:
    """What a run took, and what it may."""

    most_seconds: float = math.inf
    states: float = 1000  # that may take so long
    most_stages: float = math.inf
    passes: int = 0  # of the interpreter
    densities: int = 0  # in one state
    tables: Meter = dataclasses.field(default_factory=Meter)
    tried: int = 1  # the states that `tables` counts over
    whole: bool = False  # it follows every branch however improbable, and keeps `separation`
    dropped: bool = False  # it did not
    error: float = 0.0  # of normals: a bound on that of the mean of a function that is at most 1 in size
    # The size of z in standard deviations of a step, summed over the passes: rounding z by a share moves so much mass.
    condition: float = 0.0
    # By stage: the largest squared distance between the means in the first state and the last, in standard deviations.
    separation: dict[int, float] = dataclasses.field(default_factory=dict)

    def note(self, stage: int, mean: Array, sd: Array) -> None:
        self.error += _ROUNDING
        if self.whole:
            self.separation[stage] = max(self.separation.get(stage, 0), ((mean[-1] - mean[0]) / sd[0]) ** 2)

    def seconds(self, states: float) -> float:
        each = 5e-9 * self.densities + (2.5e-7 * self.tables.pairs + 6e-6 * self.tables.panels) / self.tried
        return 3e-4 * (self.passes + self.tables.rounds / 2) * (1 + states / 30) + each * states


def _rounded(values: Array) -> tuple[float, ...]:
    """So that the same sum in another order is the same number."""
    return tuple(float(f"{value:.14g}") for value in values.ravel().tolist())


def _flat(frame: Frame, nodes: Sequence[Node]) -> Values:
    return tuple(_rounded(widen(numeric(frame[node]), node.shape)) for node in nodes)


def _bound(nodes: Sequence[Node], values: Values) -> dict[Node, Array]:
    return {node: np.reshape(value, node.shape) for node, value in zip(nodes, values, strict=True)}


def _step(z: Node, reader: Reader, steers: bool, tabulated: bool) -> tuple[Affine, bool]:
    """z by its parts, and whether the carried number is then taken as known, which must leave z normal, or affine in one draw."""

    def given_carried() -> Affine | None:
        with contextlib.suppress(Unlisted):
            return Affine(z, Reader(()))
        return None

    if steers and not tabulated and (step := given_carried()) and not step.others:
        return step, True
    try:
        return Affine(reader.regrouped(z), reader), False
    except Unlisted:
        if (step := given_carried()) and (step.lone_draw or not (tabulated or step.others)):
            return step, True
        raise


class Walk(Lasting):
    """Building one raises Unlisted unless the chain is of this kind."""

    @classmethod
    def of(cls, end: Node, read: Collection[int], tabulated: bool = False) -> Walk:
        """In the first way that suits it."""
        try:
            return cls(end, read, tabulated)
        except Unlisted:
            for way in ("rewritten", "in the plane"):
                with contextlib.suppress(Unlisted):
                    return cls(end, read, tabulated, way)
            raise

    def __init__(
        self, end: Node, read: Collection[int], tabulated: bool = False, way: str = "as written"
    ) -> None:
        """`read` holds the places of what is read after the block. Only if it is `tabulated` may z have atoms."""
        chain = self.chain = end.args[0].detail.chain
        self.coordinates = end.coordinates
        self.stop, values = one_exit(chain, read, way != "as written")
        last = values.pop(-1)
        live, self.values = list(values), list(values.values())
        carried = [chain.carried[k] for k in live]
        if not chain.count.is_constant or not chain.count.value or any(node.draws for node in chain.inputs):
            raise Unlisted("its stages carry a continuous number, and read earlier blocks")
        self.starts = {node: chain.start[k] for node, k in zip(carried, live, strict=True)}
        self._sort(carried)
        if way == "rewritten":
            last = self._rewrite(carried, last)
        roots, parts = [self.stop, *self.values, *{last} - {chain.stage}], stages.parts_of(end)
        self.ends = dict(zip((parts[k] for k in (*live, -1)), (*self.values[: len(live)], last), strict=True))
        self.next = dict(zip(carried, self.values, strict=True))
        reader, known = Reader(self.moving), {chain.stage, *self.fixed, *self.discrete_draws}
        # A discrete draw that follows this stage's noise must read it through z, and so comes after it.
        follows = {d: reader.sources([own.args[0] for own in d.draws]) for d in self.discrete_draws}
        late = [draw for draw, own in follows.items() if own - {None}]
        self.early = [draw for draw in self.discrete_draws if draw not in late]
        if any("rng" in node.traits for node in walk(roots, through_variables=True)):
            raise Unlisted("its sampling calls a random plugin")
        self.plane: TwoNumbers | None = None
        if way == "in the plane":
            if len(self.moving) != 1 or any(follows.values()):
                raise Unlisted(SEVERAL)
            z = self.next[self.moving[0]]
            others = [root for root in dict.fromkeys(roots) if root != z and root not in Known(known)]
            self.plane = TwoNumbers(self.moving[0], z, others, known)
            known.update(others)
        passes = [self.plane.z] if self.plane else reader.passes([*roots, *(draw.args[0] for draw in late)])
        self.z, given = self._pivot(passes, known)
        self.read, self.forms = frontier(roots, known, beyond=[self.z]), pieces.forms(roots, given)
        self.turning = [(n, pieces.is_straight(n, self.forms)) for n in pieces.turning(self.forms, given)]
        self.is_straight = all(straight for _, straight in self.turning)
        self.remembers = bool(self.plane) or None in reader.sources([self.z])
        random = [self.starts[node] for node in self.moving if self.starts[node].draws]
        if len(random) > 1 or any(self.starts[node] not in Known(()) for node in self.fixed):
            raise Unlisted(SEVERAL)
        if any(enumeration.is_discrete(d) or d.args[0].draws for start in random for d in start.draws):
            raise Unlisted("its stages start from draws that are discrete, or that follow others")
        self.start = Affine(random[0], Reader(())) if random else None
        fixed, steers = [chain.stage, *self.fixed], any(follows[draw] for draw in self.early)
        if not self.z.draws.isdisjoint(late):
            raise Unlisted(SEVERAL)
        tabulated = tabulated or bool(late or self.plane or (self.start and self.start.others))
        self.step, self.is_given = (
            (self.plane.law, False) if self.plane else _step(self.z, reader, steers, tabulated)
        )
        tabulated |= bool(self.step.others)
        self.is_normal, self.is_steered = not (tabulated or self.is_given), self.is_given and not tabulated
        steers |= self.is_given
        self.before = Steering(self.early, [self.z] * self.is_given, self.moving, fixed) if steers else None
        self.after = Steering(late, [], [self.z], [*fixed, *self.early]) if late else None

    def _rewrite(self, carried: list[Node], last: Node) -> Node:
        """Makes the stage read one number if it can, and may add to `carried`. `last` is the stage that it ends with."""
        chain, reader = self.chain, Reader(self.moving)
        roots = through_one_number([self.stop, last, *self.values], reader)
        outcomes = settled_sooner(chain, roots, reader)
        self.stop, last, *values = substituted(roots, outcomes)
        values += in_next_stage(chain, [*outcomes], dict(zip(carried, values, strict=True)))
        self.stop, last, *self.values = through_one_number([self.stop, last, *values], reader)
        self.starts |= zip(outcomes.values(), in_first_stage(chain, [*outcomes]), strict=True)
        carried += outcomes.values()
        self._sort(carried)
        return last

    def _sort(self, carried: Sequence[Node]) -> None:
        """Finds the discrete draws, each after those that it follows, and which carried values are continuous."""
        draws = (own for own in draws_of([self.stop, *self.values]) if own.detail.block == self.chain.block)
        self.discrete_draws = sorted(filter(enumeration.is_discrete, draws), key=lambda own: len(own.draws))
        before = self._continuous(carried, {node for node in carried if self.starts[node].draws})
        self.moving = [node for node in carried if before.get(node)]
        self.fixed = [node for node in carried if node in before and not before[node]]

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
        return {
            node: Form.AFFINE if node in moving else Form.FIXED for node in laws if node in carried
        } | found

    def _pivot(self, passes: Sequence[Node], known: set[Node]) -> tuple[Node, dict[Node, Form]]:
        """The first in which what is carried on is piecewise affine, whatever the state; and the forms to start from."""
        reason, roots = SEVERAL, [self.stop, *self.values]
        for z in passes if not any(node.shape for node in self.moving) else ():
            found = pieces.forms(roots, given := {z: Form.AFFINE} | dict.fromkeys(known, Form.FIXED))
            if not all(root in Known({*known, z}) for root in roots):
                reason = "what its stages carry moves with the state"
            elif all(found[self.next[node]] < Form.OTHER for node in self.moving):
                return z, given
        raise Unlisted(reason)

    @property
    def least_seconds(self) -> float:
        """In one state, as far as can be told without a trial."""
        each = (
            TwoNumbers.SECONDS if self.plane else following.SECONDS * (self.is_given and not self.is_steered)
        )
        return each * (self.chain.typical - 1)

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

    def error(self, work: Work, turning: Sequence[tuple[Node, bool]]) -> float:
        """Of a probability. It counts the rounding of z, and what the comparisons with it forgive."""
        forgiven = (tolerance_in(node) or 0 for node, _ in (*self.turning, *turning))
        return work.error + work.condition * max([LAST_PLACES, *forgiven])

    @cached_property
    def memory(self) -> dict[Any, Any]:
        """Of what no state changes."""
        return {}

    @cached_property
    def _latest(self) -> dict[Any, tuple[list[Ending], Work]]:
        return {}

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_latest"}

    def endings(self, points: Array, cutoff: float, work: Work | None = None) -> tuple[list[Ending], Work]:
        """Mass below exp(−cutoff) is dropped. Reports and proofs ask for the states at which the risk was found."""
        cutoff = cutoff if self.is_normal else min(cutoff, DEEPEST_CUTOFF)
        if work is not None:
            work.tried, token = len(points), meter.set(work.tables)
            try:
                return list(self._endings(points, cutoff, work)), work
            finally:
                meter.reset(token)
        if (found := self._latest.get(key := (points.tobytes(), cutoff))) is None:
            found = self.endings(points, cutoff, Work())
            # Beside the newest, the one with most states is kept: that is the grid's.
            self._latest = dict(sorted(self._latest.items(), key=lambda own: len(own[0][0]))[-1:]) | {
                key: found
            }
        return found

    def frame(self, place: Place, z: Array, points: Any = NO_STATE) -> Frame:
        """With the values that the chain would end with. `z` is laid out for the frame."""
        bound = _bound(self.read, place[1]) | {self.chain.stage: numeric(place[0]), self.z: z}
        frame = Frame(points, bound)
        frame.values |= {part.key: widen(frame[node], part.shape) for part, node in self.ends.items()}
        return frame

    def cut(
        self, place: Place, cuts: Array, turning: Sequence[tuple[Node, bool]], scanned: Sequence[float]
    ) -> tuple[Array, Array, Array]:
        """With more cuts; the pieces that matter; and 2 × such piece, two points within each.

        Nothing is known of the comparisons beyond a range that is `scanned`, and no mass that matters lies there.
        """
        if len(scanned) == 1:
            return cuts, np.zeros(1, int), np.full((2, 1), scanned[0])
        cuts = np.union1d(cuts, [scanned[0], scanned[-1]]) if scanned else cuts
        for node, straight in turning:
            at: Callable[[Array], Frame] = lambda z: self.frame(place, z[:, None, None], pieces.states_for(z))  # noqa: E731
            cuts = pieces.with_cuts(cuts, node, at, None if straight else scanned, place[2])
        first, last = np.searchsorted(cuts, [scanned[0], scanned[-1]]) + 1 if scanned else (0, len(cuts) + 1)
        return cuts, np.arange(first, last), pieces.inner_points(cuts, place[2])[:, first:last]

    def _pieces(self, place: Place, scanned: tuple[float, ...]) -> tuple[Array, bool, list[_Piece], float]:
        """The cuts; whether any piece stops; those that go on; and the `_shift`."""
        key = place, scanned
        if key in self.memory:
            return self.memory[key]
        cuts, kept, inner = self.cut(place, np.zeros(0), self.turning, scanned)
        frame = self.frame(place, inner[..., None, None])

        def table(node: Node) -> Array:
            return widen(numeric(frame[node]), (*inner.shape, 1, 1, *node.shape)).reshape(*inner.shape, -1)

        stops = widen(stages.decided(frame, self.stop), (*inner.shape, 1, 1))[0].ravel()
        discrete = [table(self.next[node])[0] for node in self.fixed]
        moving = np.array([table(self.next[node])[..., 0] for node in self.moving]).reshape(-1, *inner.shape)
        # Two cuts may all but meet.
        slope = np.nan_to_num((moving[:, 1] - moving[:, 0]) / (inner[1] - inner[0]))
        lines, edges = (
            np.array([moving[:, 0] - slope * inner[0], slope]),
            [-math.inf, *cuts.tolist(), math.inf],
        )
        going: list[_Piece] = []
        for k in np.flatnonzero(~stops):
            own = tuple(_rounded(values[k]) for values in discrete)
            offsets, slopes = (tuple(line[:, k].tolist()) for line in lines)
            piece = _Piece(edges[kept[k]], edges[kept[k] + 1], own, offsets, slopes)
            if going and going[-1].goes_on_as(piece):
                piece = dataclasses.replace(piece, low=going.pop().low)
            going.append(piece)
        self.memory[key] = cuts, bool(stops.any()), going, self._shift(place)
        return self.memory[key]

    def _shift(self, place: Place) -> float:
        """The most that is added to z in a carried value, whose rounding is then that of so large a z."""
        shifted = [node for node in self.values if self.forms[node] == Form.AFFINE and node != self.z]
        frame = self.frame(place, np.reshape([0, STEP], (2, 1, 1)))
        lines = (widen(frame[node], (2, 1, 1, *node.shape)) for node in shifted)
        return max((np.abs(STEP * a / (b - a))[a != b].max(initial=0) for a, b in lines), default=0.0)

    def _first(self, given: Given, work: Work) -> tuple[Any, _Piece]:
        frame, ones = Frame(given.points), np.ones((1, len(given.points)))
        normal = self.is_normal or self.is_steered
        law: Any = Normals(ones, 0 * ones, ones) if normal else Panels.atom(0 * ones[0], ones[0])
        if self.start and normal:
            mean, _, sd, _ = self.start.coefficients(given)
            law = Normals(ones, mean[None], _spread(sd)[None])
            work.note(0, mean, sd)
            work.condition += float((np.abs(mean) / sd).max())
        elif self.start:
            law = self.start.law(given).continuous(given.cutoff)
        starts = [self.starts[node] for node in self.moving]
        offset = [0.0 if own.draws else widen(numeric(frame[own]), (ones.size, 1))[:, 0] for own in starts]
        discrete, slope = (
            _flat(frame, [self.starts[n] for n in self.fixed]),
            (1.0 * bool(s.draws) for s in starts),
        )
        return law, _Piece(-math.inf, math.inf, discrete, tuple(offset), tuple(slope))

    def _endings(self, points: Array, cutoff: float, work: Work) -> Iterator[Ending]:
        if self.least_seconds * work.states > work.most_seconds:
            raise Unlisted("its stages are too many to integrate over")
        given = Given(points, cutoff)
        going, unit, ended = [self._first(given, work)], 0.0, False
        step = self._normals if self.is_normal else self._steered if self.is_steered else self._tabulated
        for stage in itertools.count(1):
            arriving: dict[tuple[Values, tuple[float, ...]], list[Any]] = {}
            for given.before, piece in going:
                given.lines = dict(zip(self.moving, zip(piece.offset, piece.slope, strict=True), strict=True))
                given.bound = _bound(self.fixed, piece.discrete) | {self.chain.stage: numeric(stage)}
                for bound, after in step(given, piece, work):
                    if work.whole and not after.total.any():
                        raise Unlisted("some of its paths are too improbable to follow")
                    if work.whole or after.total.max() > math.exp(-cutoff):
                        atom = _rounded(_place(after)) if isinstance(after, Panels) else ()
                        arriving.setdefault((self._read(bound), atom), []).append(after)
                    else:
                        work.dropped = True
            if not (arriving or ended):  # rounding has left no width to the range that holds the mass
                raise Unlisted(_TOO_SMALL)
            if not arriving or stage > work.most_stages:
                return
            if work.seconds(work.states) > work.most_seconds:
                raise Unlisted("its stages are too many to integrate over")
            going = []
            for (values, atom), parts in arriving.items():
                law = onward_law = type(parts[0]).joined(parts)
                if self.is_steered:
                    law = LongTailed(law, cutoff)
                    work.condition += law.condition
                scanned = tuple(_place(parts[0])) if atom else () if self.is_straight else law.scanned(cutoff)
                unit = unit or (0.0 if atom else pieces.unit_for(law.size))
                cuts, stops, onward, shift = self._pieces(place := (stage, values, unit or 1.0), scanned)
                work.condition += shift / place[2]
                going += [(onward_law, piece) for piece in onward]
                ended |= stops
                if stops:
                    yield Ending(place, law, cutoff, scanned, cuts)

    def _read(self, bound: dict[Node, Array]) -> Values:
        if (key := tuple(value.tobytes() for value in bound.values())) not in self.memory:
            self.memory[key] = _flat(Frame(bound=bound), self.read)
        return self.memory[key]

    def _normals(self, given: Given, piece: _Piece, work: Work) -> Arrivals:
        for bound, chance in branches(given.points, given.bound, self.early):
            given.bound = bound
            centre, slope, sd, _ = self.step.coefficients(given)
            after = _carried_on(given.before, piece, centre, slope, _spread(sd), given.cutoff, work)
            after.mass[:] *= chance
            work.note(int(given.bound[self.chain.stage]), centre, sd)
            work.passes += 1
            work.densities += len(after.mass) * len(given.before.mass)
            yield bound, after

    def _steered(self, given: Given, piece: _Piece, work: Work) -> Arrivals:
        assert self.before
        work.passes += 1
        return iter(self.before.normals(given, self.step, piece.low, piece.high))

    def _held(self, given: Given, piece: _Piece) -> Iterator[tuple[Branch, Panels, Array]]:
        """Each outcome of the early draws, the part of the last z that goes on with it by one piece, and a weight."""
        law = given.before
        if not any(piece.slope) or not (self.remembers or self.before):
            far = 1 + 2 * np.abs(law.span).max()
            ends = np.array([piece.low, piece.high]).clip(-far, far)
            law = Panels.atom(0 * law.total, law.between(ends)[1])
        elif not self.before:
            law = fitted(law, given.cutoff, piece.low, piece.high)
        if self.before:
            parts = self.before.tables(given, given.lines, law, piece.low, piece.high)
            return ((bound, own, np.ones(())) for bound, own in parts if own.total.any())
        return ((bound, law, chance) for bound, chance in branches(given.points, given.bound, self.early))

    def _tabulated(self, given: Given, piece: _Piece, work: Work) -> Arrivals:
        """An atom comes as Panels, and all else as a Mixture."""
        for branch, before, chance in self._held(given, piece):
            given.bound, given.before = branch, before
            if self.plane:
                work.passes += 2 + len(self.plane.turning)
                work.condition += max(self.plane.condition(given), given.condition)
                yield from self.plane.parts(given, chance)
                continue
            law, atoms = followed(given, self.step) if self.is_given else self.step.law(given), list[Panels]()
            if isinstance(law, Panels) and not given.flattened:
                law, atoms = law.split(given.cutoff)
            work.passes += 2
            work.condition += max(law.continuous(given.cutoff).condition, given.condition)
            weight = chance * (np.ones_like(law.total) if self.remembers else given.before.total)
            for part in (law, *atoms):
                if not self.after:
                    outcomes: Sequence[tuple[Branch, Any]] = [(given.bound, part)]
                else:
                    outcomes = (
                        self.after.tables(given, {self.z: (0.0, 1.0)}, part) if part.total.any() else []
                    )
                for bound, own in outcomes:
                    yield bound, Mixture([(own, weight)]) if part is law else own.times(weight)


def _place(atom: Panels) -> Array:
    """As an array of one number."""
    places = atom.low[atom.total > 0, 0]
    if len(set(_rounded(places))) > 1:
        raise Noiseless
    return places[:1]


def _spread(sd: Array) -> Array:
    if not (sd > 0).all():
        raise Noiseless
    return sd


def _carried_on(
    before: Normals, piece: _Piece, centre: Array, slope: Array, sd: Array, cutoff: float, work: Work
) -> Normals:
    """The next z, which is centre + slope × z + sd × noise, on the samples whose z falls in `piece`."""
    if not slope.any():
        work.condition += float((np.abs(centre) / sd).max())
        return Normals(before.between(np.array([piece.low, piece.high]))[1:2], centre[None], sd[None])
    low, high = before.reach(cutoff)
    low, high = np.maximum(low, piece.low), np.minimum(high, piece.high)
    inside = high > low
    width, hull = (
        np.where(inside, high - low, 0),
        (low.min(initial=np.inf, where=inside), high.max(initial=-np.inf, where=inside)),
    )
    alike = (sd == sd[0]).all() and (slope == slope[0]).all()
    if shared := alike and inside.any() and hull[1] - hull[0] <= _WIDER_IF_SHARED * width.max():
        low, width = hull[0], hull[1] - hull[0]
    else:
        low = np.where(inside, low, 0)
    # The integrand is a product of two normal curves in z: the density, and the chance of what comes next.
    sharpness = np.hypot(1 / before.sd.min(0), slope / sd)
    deviations = float((width * sharpness).max())
    if (count := nodes_needed(deviations)) > _MOST_NODES:
        raise Unlisted(_TOO_SMALL)
    nodes, weights = legendre(count if count < 64 else -(-count // 32) * 32)
    z = low + width * nodes
    work.condition += float(((np.abs(centre) + np.abs(slope) * (np.abs(low) + width)) / sd).max())
    work.error += before.error(width, deviations, len(nodes)) + 2 * len(before.mass) * math.exp(-cutoff)
    mass = (before.density_in_all(z[:, 0]) if shared else before.density(z)) * (width * weights)
    parts = (slope[0] * z[:, 0], centre) if shared else None
    return Normals(mass, centre + slope * z, np.broadcast_to(sd, mass.shape), mean_parts=parts)
