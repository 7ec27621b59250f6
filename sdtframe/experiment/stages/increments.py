"""The distribution of the one continuous number of a stage, from those of its independent parts.

The parts are the carried number and the continuous draws. They may be combined by sums, products, `min` and `max`,
and each part or combination may pass through any continuous function, as long as those combined share no source.
"""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from sdtframe.experiment.stages import pieces
from sdtframe.experiment.stages.fitting import UNDEFINED, fitted, mapped, stretched, tidied
from sdtframe.experiment.stages.outcomes import Unlisted
from sdtframe.experiment.stages.panels import Drawn, Highest, Law, Panels, Sum
from sdtframe.experiment.stages.pieces import Form
from sdtframe.graph import arithmetic, logic
from sdtframe.graph.distributions import kind_of
from sdtframe.graph.enumeration import is_discrete
from sdtframe.graph.frame import Frame, widen
from sdtframe.graph.frontier import reached, substituted
from sdtframe.graph.linearity import affine_arguments
from sdtframe.graph.node import Block, Draw, Node
from sdtframe.graph.variables import checked_distribution
from sdtframe.graph.varying import varies
from sdtframe.numerics.arrays import Array, numeric
from sdtframe.plugin.distribution import Distribution

SEVERAL = "its stages carry or compare more than one continuous number"
STEP = 2.0**200  # of a probe of what is affine: so long that no offset costs the slope a digit


@dataclass
class Given:
    """All that is known as a stage begins, in some states."""

    points: Array
    cutoff: float
    bound: dict[Node, Array] = field(default_factory=dict)  # the stage and the discrete values
    # Each carried number is offset + slope × z.
    lines: dict[Node, tuple[Any, float]] = field(default_factory=dict)
    before: Any = None  # the distribution of that z
    flattened: bool = False  # a function has made an atom, whose edge is only known roughly
    # The largest shift so far, in deviations of what it moved: that may now be an atom.
    condition: float = 0.0
    # Of what the next stage may have in common with this one.
    memory: dict[Any, Any] = field(default_factory=dict)

    def once(self, part: Any, node: Node, compute: Callable[[], Any]) -> Any:
        """Something that follows from what `node` reads of the discrete values."""
        if (reads := self.memory.get(node)) is None:
            reads = self.memory[node] = [
                own for own in reached([node], self.bound.__contains__) if own in self.bound
            ]
        if (key := (part, node, *(self.bound[own].tobytes() for own in reads))) not in self.memory:
            self.memory[key] = compute()
        return self.memory[key]


class Within(Distribution):
    """`whole`, given that it falls in one of the bins that `statistics.bins` makes of the `cuts`."""

    def __init__(self, whole: Distribution, cuts: Array, place: Array) -> None:
        self.ends = np.r_[-np.inf, np.repeat(cuts, 2), np.inf][int(place.item()) :][:2]


class Reader:
    """Reads expressions in which the carried numbers in `moving` are continuous, and all follow from one."""

    def __init__(self, moving: Collection[Node]) -> None:
        self.moving = moving

    def sources(self, nodes: Sequence[Node], beyond: Node | None = None) -> set[Node | None]:
        """The continuous draws behind them, and None for the carried number; but not what lies behind `beyond`.

        A discrete draw is known on each branch, whatever it follows.
        """

        def stops(node: Node) -> bool:
            return node.key == passed or (isinstance(node.detail, Draw) and is_discrete(node))

        passed = beyond and beyond.key
        ends = (node for node in reached(nodes, stops) if node.variable or isinstance(node.detail, Draw))
        drawn = (node for node in ends if (not node.variable or node in self.moving) and not stops(node))
        return {None if node in self.moving else node for node in drawn}

    def passes(self, nodes: Sequence[Node]) -> list[Node]:
        """The single numbers through each of which alone `nodes` read what is continuous, innermost first."""
        single = (node for node in reached(nodes, lambda _: False) if node.kind == "number" and not node.core)
        every = self.sources(nodes)
        whole = (node for node in single if node.draws >= every - {None} and self.sources([node]) == every)
        return [node for node in whole if every and not self.sources(nodes, node)]

    def regrouped(self, node: Node) -> Node:
        """With brackets around the terms or factors that share a source, as in t + (log(x) - x)."""

        def regroup(node: Node) -> Node:
            function, groups = arithmetic.function_of(node), list[tuple[set[Any], list[int]]]()
            for k, arg in enumerate(node.args):
                own = self.sources([arg])
                joined = [group for group in groups if group[0] & own]
                groups = [group for group in groups if not group[0] & own]
                groups.append((own.union(*(g[0] for g in joined)), [k, *(j for g in joined for j in g[1])]))
            if len(groups) == len(node.args) or sum(bool(own) for own, _ in groups) < 2:
                return node
            one = arithmetic.constant(float(function is arithmetic.multiply_factors), node.span)

            def combined(args: Sequence[Node], signs: Sequence[int]) -> Node:
                return arithmetic.raw(function, [one, *args], node.span, (1, *signs))

            parts = [
                combined([node.args[k] for k in own], [node.detail[1][k] for k in own]) for _, own in groups
            ]
            return combined(parts, [1] * len(parts))

        shares = (own for own in reached([node], lambda _: False) if self.sources([own]))
        (node,) = substituted([node], dict.fromkeys(shares, self._by_odds))
        every = reached([node], lambda _: False)
        lists = (
            n
            for n in every
            if arithmetic.function_of(n) in (arithmetic.add_terms, arithmetic.multiply_factors)
        )
        return substituted([node], dict.fromkeys((n for n in lists if n.present is None), regroup))[0]

    def _by_odds(self, node: Node) -> Node:
        """a / (a + b) as 1 / (1 + b / a), which reads a once: so Bayes's rule multiplies independent parts."""
        if arithmetic.function_of(node) is not arithmetic.multiply_factors or node.core or node.present:
            return node
        factors, span = _factors(node), node.span
        if len(below := [own for own, power in factors if power < 0]) != 1 or len(self.sources(below)) < 2:
            return node
        above, terms = [own for own in factors if own[1] > 0], arithmetic.signed_terms(below[0], 1)
        same = [
            k for k, (own, sign) in enumerate(terms) if sign > 0 and Counter(_factors(own)) == Counter(above)
        ]
        if not same or not (others := terms[: same[0]] + terms[same[0] + 1 :]):
            return node
        one, (first, sign) = arithmetic.constant(1.0, span), others[0]

        def product(factors: Sequence[tuple[Node, int]]) -> Node:
            args, powers = zip((one, 1), *factors, strict=True)
            return arithmetic.raw(arithmetic.multiply_factors, args, span, powers)

        rest = (
            first
            if len(others) == 1 and sign > 0
            else arithmetic.add([n for n, _ in others], [s for _, s in others], span)
        )
        odds = product([*_factors(rest), *((own, -1) for own, _ in above)])
        return product([(arithmetic.add([one, odds], [1, 1], span), -1)])

    def bends(self, node: Node) -> bool:
        """Its arguments all follow from one number, and it is not affine in that."""
        inner = self.passes([node])[:1] if sum(bool(self.sources([arg])) for arg in node.args) > 1 else []
        return any(
            pieces.forms([node], {own: Form.AFFINE})[node] > Form.AFFINE for own in inner if own != node
        )

    def apart(self, parts: Sequence[set[Any]]) -> None:
        if any(one & other for one, other in itertools.combinations(parts, 2)):
            raise Unlisted(SEVERAL)


def _factors(node: Node, power: int = 1) -> list[tuple[Node, int]]:
    """Each with its power, through brackets and names."""
    if node.variable and len(node.args) == 1 and not (node.present or isinstance(node.args[0].detail, Draw)):
        return _factors(node.args[0], power)
    if arithmetic.function_of(node) is not arithmetic.multiply_factors:
        return [(node, power)]
    return [own for arg, k in zip(node.args, node.detail[1], strict=True) for own in _factors(arg, power * k)]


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
                raise Unlisted("the spread of a draw of its stages follows a number that is not normal")
            self.normals.append(node)
            return [named["mean"]]
        elif isinstance(node.detail, Draw) or (arithmetic.function_of(node) is logic.select and moving[0]):
            self.others.append(node)
        elif set(np.flatnonzero(moving)) <= set(affine_arguments(node, moving)) and not reader.bends(node):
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
        if self.carried and not np.isfinite(centre).all():
            raise Unlisted(UNDEFINED)
        return centre, slope, sd, slopes[len(self.carried) :]

    def _probed(self, given: Given) -> tuple[Array, Array, Array]:
        terms, draws, points = [*self.carried, *self.others], self.normals, given.points
        edges = np.cumsum([0, *(own.size for own in (*terms, *draws))])
        steps = STEP * np.eye(1 + edges[-1])[:, 1:]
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
        rises = (np.reshape(moved, (-1, len(points))) - centre) / STEP
        slopes, spreads = np.split(rises, [edges[len(terms)]])
        copies = np.repeat([d.full_shape[0] if d.rows else 1 for d in draws], [d.size for d in draws])
        return centre, slopes, np.sqrt(copies @ spreads**2)

    def law(self, given: Given) -> Law:
        centre, slope, sd, weights = self.coefficients(given)
        tables = [given.before] if self.carried else []
        for node, part, moves in zip(self.others, self.parts, self.moves, strict=True):
            tables += part(given) if moves else given.once("law", node, functools.partial(part, given))
        if self.normals:
            tables.append(given.once("score", self.node, functools.partial(_score, self.normals[0], given)))
        slopes = [*[slope] * bool(self.carried), *weights, *[sd] * bool(self.normals)]
        terms = [table.affine(0 * centre, own) for table, own in zip(tables, slopes, strict=True)]
        # What is drawn is added up first, since the next stage may draw the same.
        drawn = terms[bool(self.carried) :]
        if len(drawn) > 1:
            add = functools.partial(_added, drawn, given.cutoff)
            drawn = [add() if any(self.moves) else given.once("sum", self.node, add)]
        first, *rest = [*terms[: bool(self.carried)], *drawn] or [Panels.atom(0 * centre, 1 + 0 * centre)]
        first = first.affine(centre, 1 + 0 * centre)
        conditions = filter(None, (own.condition_at(centre) for own in terms))
        given.condition = max(given.condition, min(conditions, default=0))
        if rest and first.atoms.any() and rest[0].atoms.any():
            return _added([first, *rest], given.cutoff)
        return Sum(first, rest[0]) if rest else first

    @property
    def lone_draw(self) -> Node | None:
        """A draw whose distribution is all that it needs: its one other term, or any of its normals if it has none."""
        if not self.others:
            return self.normals[0] if self.normals else None
        draw, *more = self.others
        plain = isinstance(draw.detail, Draw) and kind_of(draw) is not Within
        return draw if plain and not (more or self.normals or draw.shape) else None

    def panels(self, given: Given) -> Panels:
        law = self.law(given)
        return law if isinstance(law, Panels) else fitted(law, given.cutoff)


def _added(terms: Sequence[Panels], cutoff: float) -> Panels:
    def add(a: Panels, b: Panels) -> Panels:
        for one, other in ((a, b), (b, a)):
            if one.is_atom:  # a single value only shifts the other
                return other.affine(one.low[:, 0], 1 + 0 * one.total).times(one.total)
        if not (a.atoms.any() and b.atoms.any()):
            return fitted(Sum(a, b), cutoff)
        smooth, atoms = a.split(cutoff)
        return tidied([add(part, b) for part in (smooth, *atoms) if part.total.any()], cutoff)

    return functools.reduce(add, terms)


Part = Callable[[Given], list[Panels]]  # the distribution of each element


def _part(node: Node, reader: Reader) -> Part:
    if isinstance(node.detail, Draw) and kind_of(node) is Within:
        whole = _part(dataclasses.replace(node, args=node.args[0].args[:1]), reader)
        return functools.partial(_within, node.args[0], whole)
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
    inner = [own for own in reader.passes([node]) if own != node]
    if inner and node.core:  # its elements all follow one number, and so are not independent
        raise Unlisted(SEVERAL)
    # Broken lines are taken by themselves, since the atoms that they leave are then known exactly.
    lines = [own for k, own in enumerate(inner) if any(_turns_of_line(own, z) for z in inner[:k])]
    inner = [own for own in inner if _turns_of_line(node, own)] or lines[::-1] or inner
    # A vector may be a function of one draw, element by element.
    drawn = [own for own in reader.sources([node]) if own is not None and own.core]
    for source in inner[:1] or (drawn if node.shape and reader.sources([node]) == set(drawn[:1]) else []):
        between = [own for own in reached([node], source.__eq__) if own != source and reader.sources([own])]
        turning = _turns_of_line(node, source)
        if not turning and any(map(pieces.jumps, between)):
            raise Unlisted("what its stages carry jumps with a continuous draw")
        if inner:
            return functools.partial(
                _mapped, node, source, turning, functools.partial(_alone, Affine(source, reader))
            )
        if all(
            own.shape == source.shape and (own.variable or arithmetic.function_of(own) or own in turning)
            for own in between
        ):
            return functools.partial(_mapped, node, source, turning, _part(source, reader))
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


def _within(law: Node, whole: Part, given: Given) -> list[Panels]:
    (table,) = given.once("whole", law.args[0], functools.partial(whole, given))
    part = fitted(table, given.cutoff, *Frame(given.points, given.bound)[law].ends)
    return [part.times(np.where(part.total > 0, 1 / part.total, 0))]


def standard(normal: Node) -> Any:
    return kind_of(normal)(mean=np.zeros(()), sd=np.ones(()))  # type: ignore[call-arg]


def _score(draw: Node, given: Given) -> Panels:
    return fitted(Drawn(lambda own: standard(draw), len(given.points), given.cutoff), given.cutoff)


def _alone(number: Affine, given: Given) -> list[Panels]:
    return [number.panels(given)]


def _mapped(node: Node, source: Node, turning: Sequence[Node], part: Part, given: Given) -> list[Panels]:
    def function(element: int, z: Array, own: Array) -> Array:
        batch = *z.T.shape, 1
        value = widen(z.T.reshape(*batch, *(1,) * len(node.shape)), node.shape)
        value = numeric(Frame(given.points[own], given.bound | {source: value})[node])
        return widen(value, (*batch, *node.shape)).reshape(*z.T.shape, node.size)[..., element].T

    def stateless(z: Array) -> Frame:
        return Frame(
            bound=given.bound | {source: widen(z.reshape(-1, *(1,) * (2 + source.core)), source.shape)}
        )

    tables, cuts = part(given), np.zeros(0)
    if turning:
        unit = pieces.unit_for(tables[0].size + tables[0].atoms)
        for turn in turning:
            cuts = pieces.with_cuts(cuts, turn, stateless, None, unit)
        inner = pieces.inner_points(cuts, unit)
        return [
            stretched(own, functools.partial(function, k), cuts, inner, given.cutoff)
            for k, own in enumerate(tables)
        ]
    results = [mapped(own, functools.partial(function, k), given.cutoff) for k, own in enumerate(tables)]
    given.flattened |= any(
        (new.atoms > old.atoms * (1 + 1e-9)).any() for old, new in zip(tables, results, strict=True)
    )
    return [own if own.atoms.any() else fitted(own, given.cutoff) for own in results]


def _turns_of_line(node: Node, source: Node) -> list[Node]:
    """Where `node` jumps or bends, if it is affine in `source` in between and no state moves those places; else none."""
    given = dict.fromkeys(filter(is_discrete, node.draws), Form.FIXED) | {source: Form.AFFINE}
    found = pieces.forms([node], given)
    turning = pieces.turning(found, given)
    moved = any(own.variable and own.variable.columns for own in reached(turning, given.__contains__))
    plain = all(form < Form.OTHER and own.present is None for own, form in found.items())
    return turning if plain and not moved else []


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
    never = -np.inf if highest else np.inf  # as a running extreme starts
    entrants = [own for own in entrants if not np.all(given.lines.get(own.node, (0,))[0] == never)]
    tables = [own if highest else own.mirrored for own in (entrant.panels(given) for entrant in entrants)]
    result = functools.reduce(functools.partial(_highest, given.cutoff), tables)
    return [result if highest else result.mirrored]


def _highest(cutoff: float, first: Panels, second: Panels) -> Panels:
    (a, a_atoms), (b, b_atoms), every = first.split(cutoff), second.split(cutoff), np.arange(len(first.low))
    parts = [fitted(Highest(a, b), cutoff)]
    for atom, other in (*((atom, b) for atom in a_atoms), *((atom, a) for atom in b_atoms)):
        parts.append(fitted(other, cutoff, atom.centre).times(atom.total))
        parts.append(atom.times(other.tail(atom.low, every, False)[:, 0]))
    pairs = itertools.product(a_atoms, b_atoms)
    return Panels.joined(
        parts + [Panels.atom(np.maximum(p.centre, q.centre), p.total * q.total) for p, q in pairs]
    )
