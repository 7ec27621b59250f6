"""Where the state only shifts one or two normal draws: the rule is integrated once, for all states.

In units that make the draws independent with variance 1, their range is cut into cells. A comparison that a cell
leaves undecided splits it into polygons, on each of which the answer's features are polynomials with a known error.
Gauss's rule gives their expectations at Chebyshev nodes of the location. At a complex location u + iv an expectation is
at most exp(v² / 2) times the largest feature, so the series through those nodes stands in for it everywhere.
"""

from __future__ import annotations

import math
from collections.abc import Hashable
from typing import Any

import numpy as np

from sdtframe.experiment.interpolant import ELLIPSES
from sdtframe.graph import enumeration
from sdtframe.graph.boxes import Boxes
from sdtframe.graph.distributions import kind_of, parameters
from sdtframe.graph.frame import Frame, widen
from sdtframe.graph.node import Node, draws_of
from sdtframe.graph.parts import Parts
from sdtframe.model.tasks import Integrand
from sdtframe.numerics import chebyshev
from sdtframe.numerics.arrays import Array, chunks, product
from sdtframe.numerics.caching import cached_property
from sdtframe.numerics.enclosure import Branches, Enclosure, Variables, ranges, stack, within
from sdtframe.numerics.enclosure.series import enclosed_series
from sdtframe.numerics.enclosure.taylor import BASE, exponents, times
from sdtframe.numerics.polygons import gauss_rule
from sdtframe.numerics.rounding import TOLERANCE
from sdtframe.plugin.operation import rules_of
from sdtframe.risk.enclosure.integrated import IntegratedRisk, laid_out
from sdtframe.risk.moments import states_computed_with

_WIDEST = {1: 300, 2: 40}  # range of a location, in standard deviations, by the number of draws
_NEAR, _FAR = 9, np.array([12.0, 16, 22, 29, 37])  # beyond that range: cells of width 1, and then these edges
_ORDER = 8
_ERROR = 1e-14  # of Gauss's rule and of the series, relative to the features
_CELL_ERROR = 2e-12  # relative to the features, above which a cell is cut
_MOST_CELLS, _MOST_PASSES = 12_000, 40
_CRAMER = 0.4335  # the normal density's kth derivative is at most this × √k! × exp(−x² / 4)
_NUMBERS_AT_ONCE = 2**18


def _root(draw: Node) -> Array | None:
    """The matrix from a draw's scores to its distance from its location, if it is normal and nothing else varies."""
    law, kind = draw.args[0], kind_of(draw)
    if not (rules := rules_of(kind)).gaussian or law.draws or draw.present is not None:
        return None
    given = dict(zip(law.detail.parameters, law.args, strict=True))
    if not all(node.is_constant for name, node in given.items() if name != rules.location):
        return None
    size, frame = (
        math.prod(draw.full_shape),
        Frame(bound={given[rules.location]: np.zeros(given[rules.location].shape)}),
    )
    return frame[law].from_score(np.eye(size).reshape(size, 1, 1, *draw.full_shape)).reshape(size, size).T


def located_risk(integrand: Integrand, whole: Boxes) -> LocatedRisk | None:
    draws = draws_of(integrand.variables)
    if not 0 < enumeration.integrals(draws) <= max(_WIDEST):
        return None
    if not integrand.separable or any(map(states_computed_with, integrand.variables)):
        return None
    roots = [own for own in map(_root, draws) if own is not None]
    if len(roots) < len(draws):
        return None
    if not np.linalg.det(root := roots[0] if len(roots) == 1 else np.diag(np.ravel(roots))):
        return None
    risk = LocatedRisk(integrand, whole, root)
    return risk if (risk.high - risk.low <= _WIDEST[len(root)]).all() else None


class LocatedRisk(IntegratedRisk):
    """With one draw, boxes that need more digits than the series has are integrated one by one."""

    def __init__(self, integrand: Integrand, whole: Boxes, root: Array) -> None:
        super().__init__(integrand, whole)
        self.root, self.count = root, len(root)
        self.integrals *= self.count == 1
        low, high = ranges(self._locations(whole))
        # Cells and nodes are laid about the middle of the range, lest an offset cost their places digits.
        self.origin = (low.min(0) + high.max(0)) / 2
        self.high = (high.max(0) - low.min(0)) / 2 + 1e-9 + 1e-14 * np.abs(self.origin)
        self.low, middle = -self.high, (root @ self.origin)[:, None]
        answer = self.task.enter(Frame(bound=self._bound(list(middle))))[integrand.answer]
        self.centre = np.asarray(np.nan_to_num(np.mean(answer), posinf=0, neginf=0))

    def _bound(self, values: list[Any]) -> dict[Node, Any]:
        return dict(zip(self.draws, laid_out(self.draws, values), strict=True))

    def _locations(self, boxes: Boxes) -> Enclosure:
        """box × draw, in standard units."""
        frame, parts = Frame(boxes), []
        for draw in self.draws:
            own = parameters(frame, draw.args[0])[rules_of(kind_of(draw)).location or ""]
            parts.append(boxes.variables.enclose(own).spanning((len(boxes), 1, *draw.full_shape)))
        joined: Any = np.concatenate([part.reshape(len(boxes), -1) for part in parts], 1)
        inverse = np.linalg.inv(self.root).T
        return (
            (joined[..., None] * inverse).sum(1) if np.triu(inverse, 1).any() else joined * inverse.diagonal()
        )

    def work_per_box(self, terms: int) -> float:
        return terms * (self.steps + 8) + self._series[0].size / 4

    def __call__(self, boxes: Boxes, measure: str, accuracy: Array) -> Enclosure:
        frame, (series, error) = self.entered(Frame(boxes), measure), self._series
        places = within((self._locations(boxes) - self.origin) / self.high, -1, 1)
        found = enclosed_series(
            series[None], np.zeros(len(boxes), int), [places[:, k] for k in range(self.count)]
        )
        expected = found.nudged(error, found.low - error, found.high + error)
        value = self.from_features(frame, expected, self.centre, measure)
        if self.integrals and not (value.model.error[-1] <= 2 * accuracy).all():
            return super().__call__(boxes, measure, accuracy)
        return value

    @cached_property
    def _series(self) -> tuple[Array, Array]:
        """feature × the degree in each location, and each feature's error."""
        degrees = [
            chebyshev.degree_for((length / 2 * np.sinh(ELLIPSES)) ** 2 / 2, ELLIPSES, _ERROR)
            for length in self.high - self.low
        ]
        nodes = [
            a + (b - a) * (1 + chebyshev.nodes(m)) / 2
            for a, b, m in zip(self.low, self.high, degrees, strict=True)
        ]
        cells, scale, spent = self._first_cells(), None, 0
        switches: dict[Hashable, range] = {}
        values: Any = 0.0
        missed: Any = 0.0
        largest: Any = 0.0
        for passes in range(1, _MOST_PASSES + 1):
            branches = Branches(switches, cells.assumed, {})
            features = self._features(cells.boxes(Variables(self.count, _ORDER), range(self.count), branches))
            planes, doubt = self._planes(branches)
            most, size = self._most_chance(cells)[:, None] * ~branches.empty[:, None], features.magnitude
            polynomial = np.abs(features.model.terms).sum(0)
            whole = times(most, size)
            error = times(most, features.model.slack + times(doubt[:, None], size + polynomial))
            error[(cells.high - cells.low).max(1) > 1 + 1e-9] = np.inf  # too wide for Gauss's rule
            if scale is None:
                scale = np.nan_to_num(times(most, np.abs(features.model.terms[0])), posinf=0).max(0) + 1e-300
            dropped = (
                (whole / scale).max(1) <= np.maximum(_ERROR / 100, (error / scale).max(1))
            ) | branches.empty
            error = np.where(dropped[:, None], whole, error)
            curable = ((error - times(most * ~dropped[:, None], features.model.error[-1])) / scale).max(1)
            spent += len(cells)
            room = (_MOST_CELLS - spent) // 8 * (passes < _MOST_PASSES)
            open_ = np.zeros(len(cells), bool)
            open_[np.argsort(-curable)[: max(0, room)]] = True
            open_ &= ~(curable <= _CELL_ERROR)
            used = ~open_ & ~dropped
            ties = (
                2
                * TOLERANCE
                * np.sign(np.abs(planes[..., 1:]).sum((1, 2)))[:, None]
                * times(most, size + polynomial)
            )
            missed = missed + error[~open_].sum(0) + ties[used].sum(0)
            if used.any():
                values = values + self._integrals(cells[used], features[used], planes[used], nodes)
                largest = np.maximum(largest, polynomial[used].max(0))
            if not open_.any():
                break
            undecided = branches.undecided()[open_]
            undecided &= (undecided.sum(1) <= 3)[:, None]
            cells, source = cells[open_].knowing(undecided.shape[1]).branched(undecided.copy())
            halvings = np.where(undecided[source].any(1), 0, 1 + self.count // 2 + 2 * (self.count == 1))
            cells = cells.cut(range(self.count), (cells.high - cells.low).T, halvings)
        values = np.broadcast_to(values, (len(missed), *map(len, nodes)))
        for _ in degrees:
            values = chebyshev.series_through(np.moveaxis(values, 1, -1))
        # Gauss's rule errs in each cell, and the sum of exp(−x² / 4) over the cells is below 5 for each draw.
        growth = 2 * math.prod(5 * chebyshev.lebesgue(degree) for degree in degrees)
        return values, missed + _ERROR * (growth + sum(degrees)) * largest

    def _first_cells(self) -> Parts:
        edges = []
        for low, high in zip(self.low, self.high, strict=True):
            near = np.linspace(low - _NEAR, high + _NEAR, math.ceil(high - low) + 2 * _NEAR + 1)
            edges.append(np.concatenate([low - _FAR[::-1], near, high + _FAR]))
        low, high = product([own[:-1] for own in edges]), product([own[1:] for own in edges])
        return Parts.of(low, high, np.zeros(len(low), int))

    def _most_chance(self, cells: Parts) -> Array:
        """Each cell's area times its highest density in any state."""
        distance = np.maximum(np.maximum(cells.low - self.high, self.low - cells.high), 0)
        return ((cells.high - cells.low) * np.exp(-(distance**2) / 2) / math.sqrt(2 * math.pi)).prod(1)

    def _features(self, cells: Boxes) -> Enclosure:
        """cell × feature."""
        cells.samples, cells.of_draws = self.integrand.key, True
        standard = cells.take(range(self.count), 1) + self.origin
        values = [sum(standard[:, k] * row[k] for k in row.nonzero()[0]) for row in self.root]
        frame, shape = self.task.enter(Frame(cells, self._bound(values))), self.integrand.feature_shape
        features = self.task.features(frame, self.integrand.answer, self.centre)
        every = [
            cells.variables.enclose(widen(own, shape)).spanning((len(cells), *shape)) for own in features
        ]
        return stack(every, 1).reshape(len(cells), -1)

    def _planes(self, branches: Branches) -> tuple[Array, Array]:
        """cell × plane × 3, and the share of each cell that the planes may put on the wrong side."""
        planes, doubt = [np.tile([1.0, 0, 0], (len(branches.empty), 1, 1))], np.zeros(len(branches.empty))
        for limit, binds in branches.limits.values():
            terms, none = (
                dict(zip(limit.model.monomials, limit.model.terms, strict=True)),
                np.zeros(binds.shape),
            )
            plane = np.stack([terms.get(monomial, none) for monomial in (0, 1, BASE)], -1)
            share = (limit.model.by_degree[2:].sum(0) + limit.model.slack) / np.abs(plane[..., 1:]).max(-1)
            doubt += np.where(binds, np.fmin(share, 1), 0).sum(1)
            planes.append(np.where((binds & (share < 1))[..., None], plane, [1.0, 0, 0]))
        return np.concatenate(planes, 1), doubt

    def _integrals(self, cells: Parts, features: Enclosure, planes: Array, nodes: list[Array]) -> Array:
        """feature × node of each location: the sum over the cells of polynomial × density."""
        powers = exponents(features.model.monomials, self.count)
        middle, radius = (cells.low + cells.high).T / 2, (cells.high - cells.low).T / 2
        # The density's Taylor series about the middle of a cell, to the degree that the rule integrates exactly.
        reach, degree = np.linalg.norm(radius, axis=0).max(), 0
        while _CRAMER * reach**degree / math.sqrt(math.factorial(degree)) > _ERROR:
            degree += 1
        count = (powers.sum(1).max() + degree) // 2 + 1
        cell, points, shares = gauss_rule(planes, count, count if self.count == 2 else 1)
        total = np.zeros((features.shape[1], *map(len, nodes)))
        for part in chunks(len(cell), _NUMBERS_AT_ONCE / shares.shape[1] / sum(map(len, nodes))):
            own, at = cell[part], points[: self.count, part]
            ladders = (
                np.polynomial.polynomial.polyvander(t, k.max())[..., k]
                for t, k in zip(at, powers.T, strict=True)
            )
            heights = math.prod(ladders) @ features.model.terms[:, own].swapaxes(0, 1)
            heights *= (shares[part] * (2 * radius[:, own]).prod(0)[:, None])[..., None]
            x = (middle[:, own, None] + radius[:, own, None] * at).reshape(self.count, -1, 1)
            first, *second = (
                np.exp(-np.minimum((u - centres) ** 2, 400) / 2) / math.sqrt(2 * math.pi)
                for u, centres in zip(x, nodes, strict=True)
            )
            heights = heights.reshape(len(first), -1).T
            total += (heights[:, None] * first.T) @ second[0] if second else heights @ first
        return total
