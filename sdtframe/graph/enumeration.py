"""Exact expectations over draws: sums over the discrete ones and integrals over the others."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from sdtframe.graph.distributions import kind_of
from sdtframe.graph.frame import Frame, core_shape, widen
from sdtframe.graph.node import Block, Node
from sdtframe.graph.variables import checked_distribution
from sdtframe.numerics.arrays import Array, distinct_rows, numeric, product, weigh
from sdtframe.numerics.quadrature import normal_expectation

MOST_PATHS = 300_000
MOST_INTEGRALS = 2


def is_discrete(draw: Node) -> bool:
    return kind_of(draw).offers("support")


def integrals(draws: Sequence[Node]) -> float:
    """How many nested integrals the draws need; infinite if one of them can only be sampled."""
    continuous = [draw for draw in draws if not is_discrete(draw)]
    if not all(kind_of(draw).integrable() for draw in continuous):
        return math.inf
    return sum(math.prod(draw.full_shape) for draw in continuous)


def likelihood(frame: Frame, draw: Node, value: Array, possible: Array | bool = True) -> Array:
    """The density or probability of a whole value of a draw, given what it depends on."""
    distribution = checked_distribution(frame, draw, possible)
    own = core_shape(frame, draw)[: draw.core - distribution.multivariate]
    return widen(distribution.density(value), own).prod(tuple(range(-len(own), 0)))


def _outcomes(frame: Frame, draw: Node, most: float) -> Array | None:
    """Every value of a discrete draw, one a row; None if there are more than `most`."""
    values = frame[draw.args[0]].support()[0]
    shape = core_shape(frame, draw)
    if values.ndim != 1 or math.prod(shape) * math.log(max(1, len(values))) > math.log(most):
        return None
    combinations = product([values] * math.prod(shape))
    return combinations.reshape(len(combinations), *shape)


def expect_over(
    frame: Frame, draws: Sequence[Node], function: Callable[[Frame], Array], vector: bool = False
) -> Array:
    """E function(frame with `draws` bound). With `vector`, the result has one axis after the member."""
    nested = integrals(draws) > 1

    def over(
        frame: Frame, remaining: Sequence[Node], possible: Array | bool, outer: tuple[int, ...]
    ) -> Array:
        if not remaining:
            frame.possible = possible
            return function(frame)
        draw, *rest = remaining
        if is_discrete(draw):
            outcomes = _outcomes(frame, draw, MOST_PATHS)
            if outcomes is None:
                raise draw.span.error("this draw has too many values to sum over")
            total = np.zeros(())
            for value in outcomes:
                weight = likelihood(frame, draw, value, possible)
                if weight.any():
                    inner = over(frame.child({draw: value}), rest, possible & (weight > 0), outer)
                    total = total + weigh(weight[..., None] if vector else weight, inner)
            return total
        distribution = checked_distribution(frame, draw, possible)

        def with_scores(scores: list[Array]) -> Array:
            if len(scores) < math.prod(draw.full_shape):
                outermost = nested and not scores and integrals(remaining) > 1
                return normal_expectation(
                    lambda score: with_scores([*scores, score]),
                    vector=vector,
                    tolerance=1e-8 if outermost else 1e-9 if nested else 1e-10,
                    panels=8 if nested else 24,
                )
            stacked = np.stack(np.broadcast_arrays(*scores), -1) if scores else np.zeros(0)
            value = distribution.from_score(stacked.reshape(stacked.shape[:-1] + draw.full_shape))
            # The result must span every axis of the draws so far, or the next scores would line up wrongly.
            batch = np.broadcast_shapes(value.shape[: value.ndim - draw.core], outer)
            result = np.asarray(over(frame.child({draw: value}), rest, possible, batch))
            batch += (1,) * vector
            return np.broadcast_to(result, np.broadcast_shapes(result.shape, batch))

        return with_scores([])

    return over(frame, draws, True, (1, 1))


@dataclass
class Atoms:
    """The distinct values that some variables of one row can take together, in any state."""

    values: dict[Node, Array]  # for each variable: atom × elements
    _paths: dict[Node, Array]  # for each draw behind them: path × 1 × 1 × [row] × elements
    _atom_of_path: Array  # ascending
    _block: Block

    def __len__(self) -> int:
        return int(self._atom_of_path[-1]) + 1

    @property
    def paths(self) -> int:
        return len(self._atom_of_path)

    def probabilities(self, points: Array) -> Array:
        """state × atom."""
        frame = _one_row(points, self._paths, self._block)
        weight = np.ones((self.paths, len(points), 1))
        for draw, value in self._paths.items():
            weight = weigh(weight, likelihood(frame, draw, value, weight > 0))
        starts = np.flatnonzero(np.diff(self._atom_of_path, prepend=-1))
        table = np.add.reduceat(weight[..., 0], starts).T
        total = table.sum(1, keepdims=True)
        if not (np.abs(total - 1) < 1e-7).all():
            raise next(iter(self._paths)).span.error(
                "the values that this block can take change with the state in a way that cannot be listed",
                "Run it with the method 'simulate'.",
            )
        return np.ascontiguousarray(table / total)


def _one_row(points: Array, bound: dict[Node, Array], block: Block) -> Frame:
    return Frame(points, bound, {} if block.count is None else {block: np.ones(1)})


def list_atoms(variables: Sequence[Node], draws: Sequence[Node], reference: Array) -> Atoms | None:
    """None unless the variables take few values, and the same ones in all of the `reference` states."""
    block = variables[0].detail.block
    if not all(is_discrete(draw) and draw.detail.block == block for draw in draws):
        return None
    paths: dict[Node, Array] = {}
    count = 1
    for draw in draws:
        frame = _one_row(reference if count < 1000 else reference[:4], paths, block)
        outcomes = _outcomes(frame, draw, MOST_PATHS / count)
        if outcomes is None:
            return None
        outcomes = outcomes[:, None, None]
        if not draw.coordinates and not draw.args[0].draws:  # what can never happen is no atom
            outcomes = outcomes[likelihood(frame, draw, outcomes).ravel() > 0]
        paths = {known: np.repeat(value, len(outcomes), 0) for known, value in paths.items()}
        paths[draw] = np.concatenate([outcomes] * count)
        count *= len(outcomes)
    frame = _one_row(reference[:2], paths, block)
    columns = {}
    for variable in {*variables, *(v.present for v in variables if v.present is not None)}:
        value = numeric(frame[variable])
        if variable.present is not None:  # all missing values are one atom
            value = np.where(
                frame.lifted(variable.present, variable.rows, len(variable.shape)) == 1, value, 0
            )
        if value.ndim - variable.core >= 2 and value.shape[-variable.core - 2] > 1:
            return None
        columns[variable] = np.broadcast_to(value, (count, 1, 1, *core_shape(frame, variable)))
    ordered = sorted(columns, key=lambda variable: variable.detail.name)
    first, atom = distinct_rows(np.hstack([columns[variable].reshape(count, -1) for variable in ordered]))
    order = np.argsort(atom, kind="stable")
    values = {v: columns[v][first].reshape(len(first), *v.shape) for v in ordered}
    return Atoms(values, {draw: value[order] for draw, value in paths.items()}, atom[order], block)
