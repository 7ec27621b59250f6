"""The total of rows whose values lie on a lattice, by convolution."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from sdtframe.experiment.statistics.draws import Setting, draw_from, parameters
from sdtframe.graph import algebra, arithmetic, distributions, variables
from sdtframe.graph.algebra import Expression
from sdtframe.graph.atoms import Atoms, list_atoms
from sdtframe.graph.enumeration import MOST_PATHS, POSSIBLE
from sdtframe.graph.frame import Frame
from sdtframe.graph.node import Node, draws_of, leaves_of, walk
from sdtframe.numerics.arrays import Array, distinct_rows
from sdtframe.numerics.rounding import TOLERANCE
from sdtframe.plugin.distribution import Distribution, Pick

_MOST_PRODUCTS = 1e11  # in the convolutions of all states: about half a minute
_FEWEST_STATES = 100  # a plan and a proof convolve too
_WINDOW = 38  # × a row's range × √rows: by Hoeffding's inequality, what lies outside is too small for a float
_SHORT = 1000  # the longest vector of probabilities that is written out as a formula


def _power(row: Array, count: int, tidy: Callable[[Array], Array]) -> Array:
    """The `count`-fold convolution, by repeated squaring. Every term is positive, so small values keep their digits."""
    total, start = np.ones(1), 0
    for bit in bin(count)[2:]:
        total, start = np.convolve(total, total), 2 * start
        total = tidy(np.convolve(total, row) if bit == "1" else total)
        first, last = np.flatnonzero(total)[[0, -1]]
        total, start = total[first : last + 1], start + first
    whole = np.zeros(count * (len(row) - 1) + 1)
    whole[start : start + len(total)] = total
    return whole


@functools.lru_cache(maxsize=16)
def _reachable(pattern: tuple[bool, ...], count: int) -> Array:
    """Which totals can occur, however improbable."""
    steps, totals = np.flatnonzero(pattern), np.arange(count * (len(pattern) - 1) + 1)
    if len(steps) == steps[-1] - steps[0] + 1:
        return (totals >= count * steps[0]) & (totals <= count * steps[-1])
    return _power(np.array(pattern, float), count, np.sign) > 0


class Total(Distribution):
    """The sum of `count` independent draws from categorical(probs)."""

    name, ranks, requirement = Pick.name, Pick.ranks, Pick.requirement

    def __init__(self, probs: Array, count: Array) -> None:
        self.row, self.count = Pick(probs), int(count)

    def valid(self) -> Array:
        return self.row.valid()

    def support_size(self) -> float:
        return self.count * (self.row.probs.shape[-1] - 1) + 1

    def _convolved(self, row: Array) -> Array:
        if not np.isfinite(row).all():
            return np.full(int(self.support_size()), np.nan)
        table = _power(row, self.count, lambda total: np.where(total > POSSIBLE, total, 0))
        return np.maximum(table, POSSIBLE * _reachable(tuple((row > 0).tolist()), self.count))

    def support(self) -> tuple[Array, Array]:
        if "_table" not in vars(self):
            rows = self.row.support()[1]
            first, same = distinct_rows(flat := rows.reshape(-1, rows.shape[-1]))
            self._table = np.array(list(map(self._convolved, flat[first])))[same].reshape(
                *rows.shape[:-1], -1
            )
        return np.arange(float(self.support_size())), self._table


class Successes(Total):
    """A Total of rows that are 0 or 1."""

    def trials(self) -> tuple[Array, Array]:
        return np.asarray(float(self.count)), self.row.support()[1][..., 1]


def _products(reach: int, count: float) -> float:
    """In the convolutions of one state."""
    return (reach * min(count, _WINDOW * math.sqrt(count))) ** 2 / 3


def convolving_seconds(answer: Node) -> float:
    """A guess at the work, in one state, on the totals that an answer reads."""
    laws = (parameters(d) for d in draws_of([answer]) if d.coordinates and distributions.kind_of(d) is Total)
    return sum(
        3e-4 + 3e-10 * _products(law["probs"].node.size - 1, law["count"].constant or 0) for law in laws
    )


def _lattice(values: Array, most: float) -> tuple[float, Array] | None:
    """A step, and how many of them each value lies above the lowest; None if that would exceed `most`."""
    reach, steps = values.max() - values.min(), 1
    if not 0 < reach < np.inf:
        return None
    shares = (values - values.min()) / reach
    for share in np.unique(shares):
        steps = math.lcm(steps, Fraction(share).limit_denominator(max(1, int(most))).denominator)
        if steps > most:
            return None
    places = np.rint(shares * steps)
    fits = np.abs(values.min() + places * (reach / steps) - values) <= TOLERANCE / 100 * np.abs(values).max()
    return (reach / steps, places.astype(int)) if fits.all() else None


@dataclass(frozen=True)
class _Places:
    atoms: Atoms
    places: Array  # of each atom on the lattice
    token: str


def _chances(frame: Frame, node: Node) -> Array:
    chances = np.zeros((node.size, len(frame.points)))
    np.add.at(chances, node.detail.places, node.detail.atoms.probabilities(frame.points).T)
    return chances.T[:, None]


def _row_chances(row: Node, atoms: Atoms, places: Array) -> Node:
    """The probability of each point of the lattice, as a vector that varies with the state."""
    size, first = int(places.max()) + 1, atoms.steps[0]
    if len(atoms.steps) == 1 and distributions.kind_of(first.draw) is Pick:
        probs = parameters(first.draw)["probs"].node
        if probs.size * size <= _SHORT**2:
            moves = np.zeros((probs.size, size))
            categories = first.bound[first.draw].ravel().astype(int)[first.setting]
            moves[categories, np.repeat(places, np.diff(first.starts, append=len(categories)))] = 1
            if np.array_equal(moves, np.eye(size)):
                return probs
            return arithmetic.matrix_product(probs, arithmetic.constant(moves, row.span), None, row.span)
    states = leaves_of([node for node in walk([row], through_variables=True) if node.variable], "state")
    return arithmetic.fold(Node(_chances, tuple(states), row.span, _Places(atoms, places, row.key), (size,)))


def total(function: Node, name: str, setting: Setting) -> Expression | None:
    """The sum over the rows of a function of one row, if its values lie on a lattice that is short enough."""
    block, draws = function.rows, draws_of([function])
    assert block is not None and block.count
    row = variables.variable(name, "hidden", block, function, function.span, ())
    if (atoms := list_atoms([row], draws, setting.reference)) is None:
        return None
    values, count = atoms.values[row], block.count
    if values.min() == values.max() and np.isfinite(values[0]):
        return algebra.of(row).like(count * values[0])
    if (found := _lattice(values, max(1, MOST_PATHS / count))) is None:
        return None
    step, places = found
    reach = int(places.max())
    if reach > 1 and max(setting.states, _FEWEST_STATES) * _products(reach, count) > _MOST_PRODUCTS:
        return None
    arguments = {"probs": _row_chances(row, atoms, places), "count": arithmetic.constant(count, row.span)}
    law = distributions.construct(Total if reach > 1 else Successes, arguments, draws[0].args[0].span)
    label = name if (step, values.min()) == (1, 0) else f"({name} - {count * values.min():g}) / {step:g}"
    return algebra.of(draw_from(law, label, draws)) * step + count * values.min()
