"""A chain of stages as one draw, whose value is where the chain ends: the carried values, and the last stage.

The lines of a stage are one expression graph, with a leaf for `stage` and for each carried value as it stood when
the stage began. It is evaluated once a stage, so the graph does not grow with the number of stages. This file can
simulate a chain; experiment/stages/ lists its ends.
"""

from __future__ import annotations

import dataclasses
import hashlib
import math
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sdtframe import limits
from sdtframe.errors import Span
from sdtframe.graph import variables
from sdtframe.graph.distributions import Family
from sdtframe.graph.frame import Frame, core_shape, widen
from sdtframe.graph.node import Block, Draw, Node, Role, Variable, draws_of, walk
from sdtframe.graph.varying import checked_count
from sdtframe.numerics.arrays import Array, numeric
from sdtframe.numerics.caching import cached_property
from sdtframe.plugin.distribution import Distribution


@dataclass(frozen=True)
class Exit:
    """A place in a stage where the chain ends if `condition` holds, with the carried values as they stand there."""

    condition: Node
    values: tuple[Node, ...]


@dataclass(frozen=True, eq=False)
class Chain:
    """The last exit is the end of a stage: what does not leave by it carries those values to the next."""

    block: Block
    count: Node  # of stages, at most
    stage: Node
    carried: tuple[Node, ...]
    start: tuple[Node, ...]
    exits: tuple[Exit, ...]
    typical: int  # a guess at the number of stages that are run
    # By place: equals of the last exit's values that keep more digits, and that only a simulation can carry.
    finer: Mapping[int, Node] = dataclasses.field(default_factory=dict)

    @cached_property
    def roots(self) -> list[Node]:
        return [node for way in self.exits for node in (way.condition, *way.values)]

    @cached_property
    def draws(self) -> list[Node]:
        """Those of one stage, in order."""
        return [draw for draw in draws_of(self.roots) if draw.detail.block == self.block]

    @cached_property
    def body(self) -> list[Node]:
        """What is evaluated anew at each stage, parts before the whole."""
        changing = {self.stage, *self.carried, *self.draws}
        for node in (every := walk(self.roots, through_variables=True)):
            if "rng" in node.own_traits or not changing.isdisjoint(node.parts):
                changing.add(node)
        return [node for node in every if node in changing]

    @cached_property
    def inputs(self) -> list[Node]:
        """What a stage reads of the state and of earlier blocks."""
        body, found = set(self.body), list[Node]()

        def visit(node: Node) -> None:
            if node.kind != "number":
                for part in node.parts:
                    visit(part)
            elif node not in body and not node.is_constant:
                found.extend(filter(None, (node, node.present)))

        for read in (*self.roots, *(part for node in self.body for part in node.parts)):
            visit(read)
        return list(dict.fromkeys(found))

    def needed(self, wanted: Iterable[int]) -> list[int]:
        """The places of the carried values that stopping, or those that are `wanted`, follow from."""
        live: list[int] = []
        more = [k for k in wanted if k < len(self.carried)]
        while True:
            roots = (node for way in self.exits for node in (way.condition, *(way.values[k] for k in more)))
            read = set(walk(roots, through_variables=True))
            live, more = more, [k for k, node in enumerate(self.carried) if k in more or node in read]
            if len(more) == len(live):
                return more

    @property
    def may_stop(self) -> bool:
        """Before its count is reached."""
        return len(self.exits) > 1 or self.exits[0].condition.args != (self.stage, self.count)

    @property
    def width(self) -> int:
        return sum(node.size for node in self.carried) + 1

    @property
    def passes(self) -> int:
        """About how many numbers are computed for one sample."""
        return self.typical * sum(math.prod(node.full_shape) for node in self.body if not node.variable)


def _unbound(frame: Frame, node: Node) -> Any:
    raise LookupError(f"{node.detail.name} has a value only within a stage")


def at_start(name: str, role: Role, block: Block, shape: tuple[int, ...], span: Span) -> Node:
    """A value as it stands when a stage begins."""
    return Node(_unbound, (), span, Variable(name, role, block), shape)


def is_start(node: Node) -> bool:
    return node.op is _unbound


class End(Distribution):
    """Of a vector that holds each carried value, flattened, and then the number of stages that were run."""

    name = "stages"
    multivariate = True

    def __init__(self, frame: Frame, chain: Chain) -> None:
        self.frame, self.chain = frame, chain

    def sample(self, rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
        return Running(self.frame, self.chain, rng, shape[:-1]).to_the_end()


class Running:
    """The samples that have not stopped, each under its own state. In a frame they lie along the state axis."""

    def __init__(self, outer: Frame, chain: Chain, rng: np.random.Generator, batch: tuple[int, ...]) -> None:
        self.chain, self.batch, self.ends = chain, batch, np.empty((chain.width, math.prod(batch)))
        self.seed, self.stage = int(rng.integers(2**63)), 0
        self.rows = np.arange(math.prod(batch))
        self.points = np.broadcast_to(outer.points[: batch[-2]], (*batch[:-1], outer.points.shape[1]))
        self.points = self.points.reshape(len(self.rows), -1)
        pairs = [*zip(chain.inputs, chain.inputs, strict=True), *zip(chain.carried, chain.start, strict=True)]
        self.known = {own: self.flat(outer[node], core_shape(outer, node)) for own, node in pairs}
        blocks = outer.counts.keys() & {node.rows for node in chain.inputs if node.rows}
        self.counts = {block: self.flat(outer.counts[block], (outer.height(block),)) for block in blocks}
        self.count = self.flat(checked_count(outer[chain.count], chain.count, "stages", limits.STAGES))
        self._leave(self.count[:, 0] == 0, [self.known[node] for node in chain.carried])

    def flat(self, value: Array, core: tuple[int, ...] = ()) -> Array:
        return np.broadcast_to(value, (*self.batch, *core)).reshape(math.prod(self.batch), 1, *core)

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return len(self.rows), 1

    def generator(self, name: str) -> np.random.Generator:
        return np.random.Generator(np.random.SFC64([self.seed, self.stage, zlib.crc32(name.encode())]))

    def noise(self, node: Node, kind: str) -> Array:
        """A sample has the same in every state, whichever others have stopped."""
        rng, shape = self.generator(node.detail.name), (math.prod(self.batch[:-2]), 1, *node.shape)
        noise = rng.standard_normal(shape) if kind == "normal" else rng.random(shape)
        return noise[self.rows // self.batch[-2]]

    def draw(self, node: Node, distribution: Distribution, states: int) -> Array:
        if distribution.noise is None:
            rng = self.generator(node.detail.name)
            return np.asarray(distribution.sample(rng, (*self.batch_shape, *node.shape)))
        return distribution.transform(distribution.prepare(self.noise(node, distribution.noise)))

    def to_the_end(self) -> Array:
        for _ in self.stages(range(1, limits.STAGES + 1)):
            pass
        return np.moveaxis(self.ends.reshape(-1, *self.batch), 0, -1)

    def frame(self) -> Frame:
        return Frame(self.points, self.known | {self.chain.stage: numeric(self.stage)}, self.counts, self)

    def stages(self, numbers: Iterable[int]) -> Iterator[Frame]:
        """Runs them, and yields the frame at each exit."""
        chain = self.chain
        for self.stage in numbers:
            for way in chain.exits:
                if not len(self.rows):
                    return
                frame = self.frame()
                stops = widen(decided(frame, way.condition), self.batch_shape)[:, 0]
                finer = chain.finer if way is chain.exits[-1] else {}
                nodes = (finer.get(place, node) for place, node in enumerate(way.values))
                values = [widen(frame[node], (*self.batch_shape, *node.shape)) for node in nodes]
                yield frame
                drawn = {draw: frame[draw] for draw in chain.draws if draw.key in frame.values}
                self.known |= {d: widen(value, (*self.batch_shape, *d.shape)) for d, value in drawn.items()}
                if way is chain.exits[-1]:
                    self.known = {node: value for node, value in self.known.items() if node not in drawn}
                    self.known.update(zip(chain.carried, values, strict=True))
                self._leave(stops, values)

    def _leave(self, stops: Array, values: Sequence[Array]) -> None:
        if not stops.any():
            return
        ended, kept = np.flatnonzero(stops), np.flatnonzero(~stops)
        columns = [value[ended].reshape(len(ended), -1) for value in values]
        self.ends[:, self.rows[ended]] = np.hstack([*columns, np.full((len(ended), 1), self.stage)]).T
        self.rows, self.points = self.rows[kept], self.points[kept]
        self.known = {node: value[kept] for node, value in self.known.items()}
        self.counts = {block: value[kept] for block, value in self.counts.items()}


def decided(frame: Frame, condition: Node) -> Array:
    """Where the chain stops."""
    value = np.asarray(frame[condition])
    if value.dtype != bool and np.isnan(value).any():
        raise condition.span.error(
            "whether to stop is undefined on a sample that can occur",
            "Decide that case too, as in: stop when seen > 0 and wins / seen > 0.9",
        )
    return value.astype(bool, copy=False)


@dataclass(frozen=True)
class _Stages(Family):
    chain: Chain = dataclasses.field(kw_only=True)

    @property
    def token(self) -> str:
        nodes = (self.chain.count, *self.chain.carried, *self.chain.start, *self.chain.roots)
        return hashlib.blake2b(" ".join(node.key for node in nodes).encode()).hexdigest()


def _law(frame: Frame, node: Node) -> End:
    return End(frame, node.detail.chain)


def _part(frame: Frame, node: Node) -> Array:
    end, first = frame[node.args[0]], node.detail[1]
    return end[..., first : first + node.size].reshape(end.shape[:-1] + node.shape)


def ends(chain: Chain, order: int, span: Span) -> list[Node]:
    """Each carried value when the chain has ended, and then `stage`."""
    read = tuple(dict.fromkeys([chain.count, *chain.start, *chain.inputs]))
    law = Node(_law, read, span, _Stages(End, chain=chain), (chain.width,), kind="distribution")
    end = variables.draw(Draw("the end", chain.block, order), law, law.shape, span)
    return parts_of(end)


def parts_of(end: Node) -> list[Node]:
    shapes = [*(node.shape for node in end.args[0].detail.chain.carried), ()]
    firsts = np.cumsum([0, *map(math.prod, shapes)]).tolist()
    return [Node(_part, (end,), end.span, (k, firsts[k]), shape) for k, shape in enumerate(shapes)]


def place_in_end(node: Node) -> int | None:
    """If `node` is one of those that `ends` gives."""
    return node.detail[0] if node.op is _part else None


def chain_of(node: Node) -> Chain | None:
    """If `node` is the draw of a chain's end."""
    detail = node.args[0].detail if isinstance(node.detail, Draw) else None
    return detail.chain if isinstance(detail, _Stages) else None


def single_draws(draws: Iterable[Node]) -> list[Node]:
    """With the draws of one stage in place of each chain's end."""
    groups = (chain.draws if (chain := chain_of(draw)) else [draw] for draw in draws)
    return [draw for group in groups for draw in group]


def parts_read(end: Node, nodes: Iterable[Node]) -> dict[int, Node]:
    """The parts of a chain's end behind `nodes`, by their place in what `ends` gives."""
    every = walk(nodes, through_variables=True)
    return {node.detail[0]: node for node in every if node.op is _part and node.args[0] == end}


def is_adaptive(variable: Node) -> bool:
    """It comes from a chain, or its block follows the rows of another or has a count that follows the data."""
    return any(
        chain_of(node) is not None
        or (node.variable and len(node.args) > 1)
        or (node.variable and any(leaf.rows not in (None, node.rows) for a in node.args for leaf in a.leaves))
        for node in walk([variable], through_variables=True)
    )
