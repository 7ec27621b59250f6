"""Maps the unit cube onto the feasible states, with the weight that a prior gives each.

Coordinates are placed one at a time. Each line is cut exactly where a constraint, a jump in the
loss or the best decision changes, so what is left to integrate is continuous, however thin the set.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from sdtframe.errors import SdtError
from sdtframe.graph import variables
from sdtframe.graph.distributions import kind_of
from sdtframe.graph.frame import Frame, widen
from sdtframe.graph.node import Draw, Node
from sdtframe.model.blocks import POPULATION
from sdtframe.model.problem import Unknown
from sdtframe.numerics.arrays import Array, distinct_rows
from sdtframe.numerics.minimise import minimise
from sdtframe.numerics.roots import bisect
from sdtframe.plugin.distribution import Distribution
from sdtframe.states import constraints
from sdtframe.states.space import Space

_PROBES = 33
_WIDEST = 32  # stretches of a line that are looked at to lay out the nodes of all


class PriorMap:
    def __init__(self, space: Space, prior: dict[str, Node]) -> None:
        self.space = space
        self.draws = {
            u.name: variables.draw(Draw(u.name, POPULATION, 0), prior[u.name], u.shape, u.span)
            for u in space.unknowns
            if u.name in prior
        }
        self.cuts: dict[int, Array] = {}  # by coordinate; each stretch between them gets nodes of its own
        self.cut_at_zero: set[int] = set()  # coordinates
        self.owner = [unknown for unknown in space.unknowns for _ in unknown.lower]
        self.margins = list(dict.fromkeys(margin for piece in space.pieces for margin in piece))
        for unknown in space.unknowns:
            draw = self.draws.get(unknown.name)
            if draw is not None and unknown.values is None and kind_of(draw).offers("support"):
                raise draw.args[0].span.error(
                    f"a discrete prior needs a finite state: write state {unknown.name} in {{…}}"
                )
        if all(
            any(margin.equality and margin.coordinates & set(space.free) for margin in piece)
            for piece in space.pieces
        ):
            raise space.problem.constraints[0].span.error(
                "a prior cannot be renormalised on an equality: the set has probability 0",
                "Define one unknown from the others with 'let', or use the family simplex.",
            )

    @property
    def by_quadrature(self) -> bool:
        """Otherwise states can only be sampled."""
        kinds = [kind_of(draw) for name, draw in self.draws.items()]
        invertible = all(
            k.offers("support") or k.offers("cdf") and k.offers("quantile") and not k.multivariate
            for k in kinds
        )
        finite = math.prod(len(values) for values in self.space.values.values())
        return invertible and not self.space.regions and len(self.space.free) <= 4 and finite <= 2e6

    def _distribution(self, unknown: Unknown, points: Array) -> Distribution:
        return variables.checked_distribution(Frame(points), self.draws[unknown.name])

    def _apply(self, method: str, column: int, points: Array, x: Array) -> Array:
        """A method of the prior of one coordinate, given the earlier ones."""
        unknown = self.owner[column]
        lifted = x.reshape(-1, 1, *(1,) * len(unknown.shape))
        result = widen(
            getattr(self._distribution(unknown, points), method)(lifted), (len(x), 1, *unknown.shape)
        )
        return result.reshape(len(x), -1)[:, column - unknown.columns.start]

    def place(self, shares: Array) -> tuple[Array, Array, Array]:
        """States, their weights, and the row of `shares` that each comes from."""
        space = self.space
        points, weight, source = (
            np.tile(space.lower, (len(shares), 1)),
            np.ones(len(shares)),
            np.arange(len(shares)),
        )
        independent = [
            k for k in space.values if not getattr(self.draws.get(self.owner[k].name), "coordinates", ())
        ]
        placed: set[int] = set()
        for column in [*independent, *(k for k in range(len(space.lower)) if k not in independent)]:
            placed.add(column)
            if column in space.free:
                rows, low, high = self._intervals(points, column, placed)
                points, weight, source = points[rows], weight[rows], source[rows]
                share = shares[source, np.searchsorted(space.free, column)]
                points[:, column], mass = self._within(column, points, low, high, share)
            else:
                values = space.values.get(column, space.lower[[column]])
                points, weight, source = (
                    np.repeat(part, len(values), 0) for part in (points, weight, source)
                )
                points[:, column] = np.resize(values, len(points))
                weighted = self.owner[column].name in self.draws and column in space.values
                mass = (
                    self._apply("density", column, points, points[:, column])
                    if weighted
                    else np.ones(len(points))
                )
                if not np.isfinite(mass).all():
                    raise (
                        self.draws[self.owner[column].name]
                        .args[0]
                        .span.error("this prior is infinite at one of the state's values")
                    )
            decided = [node for node in space.problem.constraints if node.coordinates <= placed]
            kept = (mass > 0) & space.satisfied(points, decided)
            points, weight, source = points[kept], (weight * mass)[kept], source[kept]
            if not len(points):
                break
        return points, weight, source

    def along(self, index: int, shares: Array) -> Array:
        """share × stretch: where the shares of one free coordinate fall, on a few lines through the states."""
        space, column = self.space, self.space.free[index]
        through = self.place(np.array([[0.05], [0.5], [0.95]]).repeat(len(space.free), 1))[0]
        through = (
            through[np.unique(np.linspace(0, len(through) - 1, 3).astype(int))] if len(through) else through
        )
        if not len(through):
            return space.lower[column] + shares[:, None] * space.width[index]
        later = set(space.free[index + 1 :].tolist())
        rows, low, high = self._intervals(through, column, set(range(len(space.lower))) - later)
        own = np.unique(np.column_stack([low, high]), axis=0, return_index=True)[1]
        own = np.tile(own[np.argsort(low[own] - high[own], kind="stable")[:_WIDEST]], len(shares))
        each = np.repeat(shares, len(own) // len(shares))
        return self._within(column, through[rows[own]], low[own], high[own], each)[0].reshape(len(shares), -1)

    def density(self, points: Array) -> Array:
        """Up to a constant; NaN if the prior does not give one."""
        density = np.ones(len(points))
        for unknown in (unknown for unknown in self.space.unknowns if unknown.name in self.draws):
            law = self._distribution(unknown, points)
            if not (law.offers("density") or law.offers("support")):
                return density * np.nan
            density = density * law.density(unknown.of(points)[:, None]).reshape(len(points), -1).prod(1)
        return density

    def _within(
        self, column: int, points: Array, low: Array, high: Array, share: Array
    ) -> tuple[Array, Array]:
        if self.owner[column].name not in self.draws:
            return low + share * (high - low), high - low
        from scipy.special import ndtri

        # Each tail is measured from its own end, or the upper one would lose its digits.
        below, to_end = (self._apply("cdf", column, points, x) for x in (low, high))
        from_start, above = (self._apply("survival", column, points, x) for x in (low, high))
        mass = np.where(below > 0.5, from_start - above, to_end - below)
        # Quantiles are steep at both ends; this substitution flattens them.
        lower, upper = (
            tail + mass * own**3 * (10 - 15 * own + 6 * own**2)
            for tail, own in ((below, share), (above, 1 - share))
        )
        score = np.where(lower < upper, 1, -1) * ndtri(np.clip(np.minimum(lower, upper), 1e-300, 1))
        x = np.clip(self._apply("from_score", column, points, score), low, high)
        return x, mass * 30 * (share * (1 - share)) ** 2

    def _intervals(self, points: Array, column: int, placed: set[int]) -> tuple[Array, Array, Array]:
        """Rows of `points`, and the ends of each stretch of the line through them on which nothing changes."""
        space = self.space
        first, inverse = distinct_rows(points)
        lines, low, high = points[first], space.lower[column], space.upper[column]
        own = [m for m in self.margins if column in m.coordinates and m.coordinates <= placed]
        decided = [
            node
            for node in space.problem.constraints
            if column in node.coordinates and node.coordinates <= placed
        ]

        def at(rows: Array, x: Array) -> Array:
            moved = lines[rows]
            moved[:, column] = x
            return moved

        def labels(moved: Array) -> Array:
            inside, regime = space.satisfied(moved, decided), np.zeros(len(moved))
            if len(placed) == len(space.lower) and (feasible := space.feasible(moved)).any():
                regime[feasible] = space.problem.task.regime(moved[feasible])
            return np.column_stack(
                [inside, regime, *([constraints.measure(own, moved)[0] > 0] if own else [])]
            )

        def depth(margin: constraints.Margin, x: Array, wanted: Array) -> Array:
            return (
                constraints.measure([margin], at(np.tile(everyone, len(x)), x.ravel()))[0]
                .max(1)
                .reshape(wanted.shape)
            )

        everyone = np.arange(len(lines))
        probes = np.tile(np.linspace(low, high, _PROBES), (len(lines), 1))
        starts = probes.T[::2, :, None]
        for margin in own[:8]:  # a margin may dip below 0 between two probes
            probes = np.hstack([probes, minimise(partial(depth, margin), starts, low, high).point])
        rows, cuts = _changes(np.sort(probes), lambda rows, x: labels(at(rows, x)))
        fixed = [
            low,
            high,
            *self.cuts.get(column, ()),
            *[0.0] * bool(column in self.cut_at_zero and low < 0 < high),
        ]
        rows, cuts = (
            np.append(rows, np.repeat(everyone, len(fixed))),
            np.append(cuts, np.tile(fixed, len(lines))),
        )
        order = np.lexsort([cuts, rows])
        rows, cuts = rows[order], cuts[order]
        real = np.flatnonzero(
            (np.diff(rows) == 0)
            & (np.diff(cuts) > 1e-10 * np.minimum(np.abs(cuts[1:]) + 1e-5 * (high - low), high - low))
        )
        real = real[space.satisfied(at(rows[real], (cuts[real] + cuts[real + 1]) / 2), decided)]
        counts = np.bincount(rows[real], minlength=len(lines))
        repeated = np.repeat(np.arange(len(points)), counts[inverse])
        offset = np.arange(len(repeated)) - np.searchsorted(repeated, repeated)
        chosen = real[(counts.cumsum() - counts)[inverse[repeated]] + offset]
        return repeated, cuts[chosen], cuts[chosen + 1]

    def sample(self, count: int) -> tuple[Array, Array]:
        """Feasible states and their weights, drawn independently from the prior."""
        space, rng = self.space, np.random.default_rng(0)
        points, weight = np.tile(space.lower, (count, 1)), np.ones(count)
        for unknown in space.unknowns:
            size = (count, len(unknown.lower))
            if unknown.region is not None:
                points[:, unknown.columns] = unknown.region.sample(rng, count)
            elif unknown.values is not None:
                points[:, unknown.columns] = rng.choice(unknown.values, size)
            elif unknown.name not in self.draws:
                points[:, unknown.columns] = rng.uniform(unknown.lower, unknown.upper, size)
            if unknown.name in self.draws:
                distribution = self._distribution(unknown, points)
                if unknown.region is None and unknown.values is None:
                    points[:, unknown.columns] = np.reshape(
                        distribution.sample(rng, (count, 1, *unknown.shape)), size
                    )
                else:
                    weight *= distribution.density(unknown.of(points)[:, None]).reshape(count, -1).prod(1)
        kept = (points >= space.lower).all(1) & (points <= space.upper).all(1) & (weight > 0)
        kept[kept] = space.feasible(points[kept])
        return points[kept], weight[kept]


def _changes(probes: Array, labels: Callable[[Array, Array], Array]) -> tuple[Array, Array]:
    """Each line and place at which one of the labels changes."""
    seen = labels(np.repeat(np.arange(len(probes)), probes.shape[1]), probes.ravel()).reshape(
        *probes.shape, -1
    )
    rows, cell, label = np.nonzero(seen[:, 1:] != seen[:, :-1])
    if not len(rows):
        return rows, np.zeros(0)

    def unchanged(x: Array) -> Array:
        return labels(rows, x)[np.arange(len(rows)), label] == seen[rows, cell, label]

    return rows, bisect(unchanged, probes[rows, cell + 1], probes[rows, cell], 50)[1]


def no_weight(name: str) -> SdtError:
    return SdtError(
        f"the prior '{name}' gives the feasible states no probability, or too little to integrate over. "
        "Move the prior, or state the set with a family such as ball or simplex."
    )
