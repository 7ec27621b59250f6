"""The distribution of the one continuous number of a stage, from those of its independent parts.

The parts are the carried number and the continuous draws. They may be combined by sums, products, `min` and `max`,
and each part or combination may pass through any continuous function, as long as no part is combined with itself.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from sdtframe.experiment.stages import pieces
from sdtframe.experiment.stages.outcomes import Unlisted
from sdtframe.experiment.stages.panels import Drawn, Highest, Law, Panels, Sum, fitted, mapped
from sdtframe.graph import arithmetic, logic
from sdtframe.graph.distributions import kind_of
from sdtframe.graph.enumeration import is_discrete
from sdtframe.graph.frame import Frame, widen
from sdtframe.graph.frontier import reached
from sdtframe.graph.linearity import affine_arguments
from sdtframe.graph.node import Block, Draw, Node
from sdtframe.graph.variables import checked_distribution
from sdtframe.graph.varying import varies
from sdtframe.numerics.arrays import Array, numeric

SEVERAL = "its stages carry or compare more than one continuous number"


@dataclass
class Given:
    """All that is known as a stage begins, in some states."""

    points: Array
    cutoff: float
    bound: dict[Node, Array] = field(default_factory=dict)  # the stage and the discrete values
    lines: dict[Node, tuple[Any, float]] = field(
        default_factory=dict
    )  # each carried number is offset + slope × z
    before: Any = None  # the distribution of that z
    memory: dict[Any, Any] = field(
        default_factory=dict
    )  # of what the next stage may have in common with this one

    def once(self, part: Any, node: Node, compute: Callable[[], Any]) -> Any:
        """Something that follows from what `node` reads of the discrete values."""
        if (reads := self.memory.get(node)) is None:
            reads = self.memory[node] = [
                own for own in reached([node], self.bound.__contains__) if own in self.bound
            ]
        if (key := (part, node, *(self.bound[own].tobytes() for own in reads))) not in self.memory:
            self.memory[key] = compute()
        return self.memory[key]


class Reader:
    """Reads expressions in which the carried numbers in `moving` are continuous, and all follow from one."""

    def __init__(self, moving: Collection[Node]) -> None:
        self.moving = moving

    def sources(self, nodes: Sequence[Node], beyond: Node | None = None) -> set[Node | None]:
        """The continuous draws behind them, and None for the carried number; but not what lies behind `beyond`."""
        every = (node for node in reached(nodes, lambda node: node == beyond) if node != beyond)
        drawn = (n for n in every if n in self.moving or (isinstance(n.detail, Draw) and not is_discrete(n)))
        return {None if node in self.moving else node for node in drawn}

    def passes(self, nodes: Sequence[Node]) -> list[Node]:
        """The single numbers through each of which alone `nodes` read what is continuous, innermost first."""
        single = (node for node in reached(nodes, lambda _: False) if node.kind == "number" and not node.core)
        every = self.sources(nodes)
        whole = (node for node in single if node.draws >= every - {None} and self.sources([node]) == every)
        return [node for node in whole if every and not self.sources(nodes, node)]

    def apart(self, parts: Sequence[set[Any]]) -> None:
        if any(one & other for one, other in itertools.combinations(parts, 2)):
            raise Unlisted(SEVERAL)


class Affine:
    """A number that is affine in what is carried, in normal draws, and in `others`, which are all independent."""

    def __init__(self, node: Node, reader: Reader) -> None:
        self.node, self.carried, self.normals, self.others = node, list[Node](), list[Node](), list[Node]()
        reached([node], lambda _: False, functools.partial(self._within, reader))
        self.normals.sort(key=lambda draw: draw.detail.order)
        reader.apart(
            [{None} if self.carried else set(), {*self.normals}, *(reader.sources([n]) for n in self.others)]
        )
        self.parts = [_part(other, reader) for other in self.others]
        self.moves = [None in reader.sources([other]) for other in self.others]

    def _within(self, reader: Reader, node: Node) -> Sequence[Node]:
        """The arguments to read on in, unless `node` is one of the terms."""
        moving = [bool(reader.sources([arg])) for arg in node.args]
        if not reader.sources([node]):
            return ()
        if (
            node.present is not None
            or "order" in node.own_traits
            or varies(node.rows)
            or 0 in node.full_shape
        ):
            raise Unlisted("its stages carry a continuous number, and read rows one by one or missing values")
        if node in reader.moving:
            self.carried.append(node)
        elif isinstance(node.detail, Draw) and pieces.is_normal(node):
            named = dict(zip(node.args[0].detail.parameters, node.args[0].args, strict=True))
            if reader.sources([named["sd"]]):
                raise Unlisted("the spread of a draw of its stages follows a continuous number")
            self.normals.append(node)
            return [named["mean"]]
        elif isinstance(node.detail, Draw) or (arithmetic.function_of(node) is logic.select and moving[0]):
            self.others.append(node)
        elif set(np.flatnonzero(moving)) <= set(affine_arguments(node, moving)):
            return node.args
        else:
            self.others.append(node)
        return ()

    def coefficients(self, given: Given) -> tuple[Array, Array, Array, Array]:
        """By state: it is centre + slope × z + sd × a normal score + Σ weight × each element of the others."""
        centre, slopes, sd = given.once("line", self.node, lambda: self._probed(given))
        slope = 0 * centre
        for node, own in zip(self.carried, slopes, strict=False):
            centre, slope = centre + own * given.lines[node][0], slope + own * given.lines[node][1]
        return centre, slope, sd, slopes[len(self.carried) :]

    def _probed(self, given: Given) -> tuple[Array, Array, Array]:
        terms, draws, points = [*self.carried, *self.others], self.normals, given.points
        edges = np.cumsum([0, *(own.size for own in (*terms, *draws))])
        steps = np.eye(1 + edges[-1])[:, 1:]
        units = (
            steps[:, first:last].reshape(-1, 1, 1, *own.shape)
            for own, first, last in zip((*terms, *draws), edges, edges[1:], strict=False)
        )
        # Rows are alike, so one of them stands for each in turn, beside all the others.
        counts: dict[Block, Array] = {d.rows: numeric([d.full_shape[0] - 1, 1]) for d in draws if d.rows}
        frame = Frame(points, given.bound | {own: next(units) for own in terms}, counts)
        for draw, scores in zip(draws, units, strict=True):
            own = np.stack([0 * scores, scores], 3) if draw.rows else scores
            frame.values[draw.key] = checked_distribution(frame, draw).from_score(own)
        centre, *moved = widen(frame[self.node], (len(steps), len(points), 1))[..., 0]
        slopes, spreads = np.split(np.reshape(moved, (-1, len(points))) - centre, [edges[len(terms)]])
        copies = np.repeat([d.full_shape[0] if d.rows else 1 for d in draws], [d.size for d in draws])
        return centre, slopes, np.sqrt(copies @ spreads**2)

    def law(self, given: Given) -> Law:
        centre, slope, sd, weights = self.coefficients(given)
        tables = [given.before] if self.carried else []
        for node, part, moves in zip(self.others, self.parts, self.moves, strict=True):
            tables += part(given) if moves else given.once("law", node, functools.partial(part, given))
        if self.normals:
            tables.append(_normal(len(centre), given.cutoff))
        slopes = [*[slope] * bool(self.carried), *weights, *[sd] * bool(self.normals)]
        terms = [table.affine(0 * centre, own) for table, own in zip(tables, slopes, strict=True)]
        # What is drawn is added up first, since the next stage may draw the same.
        drawn = terms[bool(self.carried) :]
        if len(drawn) > 1:
            add = functools.partial(_added, drawn, given.cutoff)
            drawn = [add() if any(self.moves) else given.once("sum", self.node, add)]
        first, *rest = [*terms[: bool(self.carried)], *drawn] or [Panels.atom(0 * centre, 1 + 0 * centre)]
        first = first.affine(centre, 1 + 0 * centre)
        return Sum(first, rest[0]) if rest else first

    def panels(self, given: Given) -> Panels:
        law = self.law(given)
        return law if isinstance(law, Panels) else fitted(law, given.cutoff)


def _added(terms: Sequence[Panels], cutoff: float) -> Panels:
    def add(a: Panels, b: Panels) -> Panels:
        for one, other in ((a, b), (b, a)):
            if one.low.shape[1] == 1 and (one.low == one.high).all():  # a single value only shifts the other
                return other.affine(one.low[:, 0], 1 + 0 * one.total).times(one.total)
        return fitted(Sum(a, b), cutoff)

    return functools.reduce(add, terms)


class _StandardNormal(Law):
    def __init__(self, states: int, cutoff: float) -> None:
        self.centre = self.atoms = np.zeros(states)
        self.span, self.total = (
            (self.centre - (2 * cutoff) ** 0.5, self.centre + (2 * cutoff) ** 0.5),
            self.centre + 1,
        )
        self.kinks = self.centre[:, None], np.full((states, 1), np.inf)

    def tail(self, y: Array, own: Array, upper: bool) -> Array:
        from scipy.special import ndtr

        return ndtr(-y if upper else y)


@functools.lru_cache(8)
def _normal(states: int, cutoff: float) -> Panels:
    return fitted(_StandardNormal(states, cutoff), cutoff)


Part = Callable[[Given], list[Panels]]  # the distribution of each element


def _part(node: Node, reader: Reader) -> Part:
    if isinstance(node.detail, Draw):
        kind = kind_of(node)
        if reader.sources(node.args):
            raise Unlisted(
                f"'{node.detail.name}' is not normal, and its distribution follows a continuous number"
            )
        plain = not (node.rows or kind.ranks) and all(arg.kind == "number" for arg in node.args[0].args)
        if not (plain and kind.offers("cdf") and kind.offers("quantile")):
            raise Unlisted(
                f"its stages carry a continuous number, and '{node.detail.name}' cannot be tabulated"
            )
        return functools.partial(_drawn, node)
    function, moving = arithmetic.function_of(node), [arg for arg in node.args if reader.sources([arg])]
    if inner := [own for own in reader.passes([node]) if own != node]:
        between = reached([node], inner[-1].__eq__)
        if any(pieces.jumps(own) and reader.sources([own]) for own in between if own != inner[-1]):
            raise Unlisted("what its stages carry jumps with a continuous draw")
        return functools.partial(_mapped, node, Affine(inner[-1], reader))
    if node.core or function not in (arithmetic.multiply_factors, arithmetic.highest, arithmetic.lowest):
        raise Unlisted(SEVERAL)
    reader.apart([reader.sources([arg]) for arg in moving])
    if function is arithmetic.multiply_factors:
        return functools.partial(_product, node, [Affine(arg, reader) for arg in moving])
    return functools.partial(
        _extreme, function is arithmetic.highest, [Affine(arg, reader) for arg in node.args]
    )


def _drawn(draw: Node, given: Given) -> list[Panels]:
    frame, states, law = Frame(given.points, given.bound), len(given.points), draw.args[0]
    checked_distribution(frame, draw)
    values = (
        widen(numeric(frame.lifted(a, None, len(draw.shape))), (states, 1, *draw.shape)) for a in law.args
    )
    table = np.stack([value.reshape(states, -1).T for value in values], 1)  # element × parameter × state

    def at(parameters: Array, own: Array) -> Any:
        return law.detail.kind(**dict(zip(law.detail.parameters, parameters[:, own], strict=True)))

    distinct, place = np.unique(table, axis=0, return_inverse=True)
    laws = [fitted(Drawn(functools.partial(at, own), states, given.cutoff), given.cutoff) for own in distinct]
    return [laws[k] for k in place]


def _mapped(node: Node, inner: Affine, given: Given) -> list[Panels]:
    def function(z: Array, own: Array) -> Array:
        frame = Frame(given.points[own], given.bound | {inner.node: z.T[..., None]})
        return widen(numeric(frame[node]), (*z.T.shape, 1))[..., 0].T

    result = mapped(inner.panels(given), function, given.cutoff)
    return [result if result.atoms.any() else fitted(result, given.cutoff)]


def _product(node: Node, factors: Sequence[Affine], given: Given) -> list[Panels]:
    """Through the sum of their logarithms."""
    powers, ones, logs = dict(zip(node.args, node.detail[1], strict=True)), np.ones(len(given.points)), []
    for factor in factors:
        if ((own := factor.panels(given)).low < 0).any():
            raise Unlisted("its stages multiply continuous numbers that may be negative")
        logs.append(
            mapped(own, lambda z, _: np.log(z), given.cutoff).affine(0 * ones, powers[factor.node] * ones)
        )
    frame = Frame(given.points, given.bound | {factor.node: np.ones(()) for factor in factors})
    product = mapped(_added(logs, given.cutoff), lambda z, _: np.exp(z), given.cutoff)
    return [product.affine(0 * ones, widen(frame[node], (len(ones), 1))[:, 0])]


def _extreme(highest: bool, entrants: Sequence[Affine], given: Given) -> list[Panels]:
    tables = [own if highest else own.mirrored for own in (entrant.panels(given) for entrant in entrants)]
    result = functools.reduce(lambda a, b: fitted(Highest(a, b), given.cutoff), tables)
    return [result if highest else result.mirrored]
