"""A block whose number of rows follows the data of earlier blocks.

A batch of samples has as many rows as its longest, and `Frame.counts` gives weight 0 to those that a sample lacks.
"""

from __future__ import annotations

import contextlib
import dataclasses
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

import numpy as np

from sdtframe import limits
from sdtframe.errors import ModelError
from sdtframe.graph.arithmetic import constant
from sdtframe.graph.frame import Frame, core_shape, widen
from sdtframe.graph.frontier import substituted
from sdtframe.graph.node import Block, Draw, Node, draws_of, walk
from sdtframe.graph.variables import checked_distribution, shown
from sdtframe.numerics.arrays import Array, numeric
from sdtframe.numerics.rounding import whole
from sdtframe.plugin.distribution import Distribution

_FIRST_ROWS = (
    32  # noise is drawn in stretches that double from here, so that a row's is the same in any batch
)
_PILOT_SAMPLES, _PILOT_STATES, _PILOT_NUMBERS = 16, 6, 50_000


@dataclass(frozen=True)
class VaryingBlock(Block):
    """`count` is only typical of the larger samples: it guides guesses at work and memory, and nothing else."""


def varies(block: Block | None) -> bool:
    return isinstance(block, VaryingBlock)


def without_positions(node: Node) -> Node:
    """`node`, unless it takes varying rows by position. A plugin may read them in order, and give one answer."""
    if "order" in node.traits and any(varies(leaf.rows) for leaf in node.leaves):
        for part in (part for part in walk([node]) if "order" in part.own_traits):
            reduces = "plugin rows" in part.own_traits and part.rows is None
            if not reduces and any(varies(own.rows) for own in (part, *part.args)):
                raise part.span.error(
                    "the number of these rows follows the data, so they cannot be indexed or paired with others",
                    "Reduce them, as in mean(y) or count(y).",
                )
    return node


def checked_count(value: Array, node: Node, what: str, most: int) -> Array:
    count = whole(value)
    good = (count >= 0) & (count <= most) & (count == np.floor(count))
    if not good.all():
        raise node.span.error(
            f"the number of {what} must be a whole number from 0 to {most:,}, "
            f"and it is {shown(count[~good][0]).replace('nan', 'undefined')} on a sample that can occur",
            "Use round, floor or ceil, and min or max.",
        )
    return count


def _lay_out(frame: Frame, block: Block, count: Node) -> None:
    if block in frame.counts:
        return
    rows = checked_count(frame[count], count, "rows", limits.ROWS)
    if rows.size * rows.max() > 4 * limits.SAMPLE_NUMBERS:
        raise count.span.error(
            f"this asks for {rows.max():,.0f} rows on some samples, which is too many to simulate",
            "Put a ceiling on it, with min(…).",
        )
    frame.counts[block] = numeric(np.arange(max(1, rows.max())) < rows[..., None])


@runtime_checkable
class Forcing(Protocol):
    """Randomness that steers some samples to rare values."""

    def in_rows(
        self, node: Node, distribution: Distribution, noise: Callable[[str], Array], count: Array, height: int
    ) -> Array | None:
        """A draw with `height` rows, of which each sample has `count`; None if it is left alone."""


class _Noise(Distribution):
    def __init__(self, kind: Any) -> None:
        self.noise = kind

    def transform(self, noise: Array) -> Array:
        return noise


def _stretches(node: Node, height: int) -> Iterator[Node]:
    start = 0
    while start < height:
        detail, rows = node.detail, max(_FIRST_ROWS, start)
        yield dataclasses.replace(
            node,
            detail=dataclasses.replace(detail, name=f"{detail.name} from row {start}"),
            rows=Block(detail.block.name, rows),
        )
        start += rows


def _row_draw(frame: Frame, node: Node) -> Array:
    randomness, block = frame.randomness, node.detail.block
    assert randomness is not None, "an engine left a draw unbound"
    _lay_out(frame, block, node.args[1])
    distribution = checked_distribution(frame, node, frame.counts[block][..., 0] > 0)
    height = frame.height(block)

    def noise(kind: str) -> Array:
        stretches = [randomness.draw(own, _Noise(kind), 1) for own in _stretches(node, height)]
        return np.concatenate(stretches, -node.core).take(range(height), -node.core)

    if isinstance(randomness, Forcing):
        count = frame.counts[block].sum(-1)
        if (forced := randomness.in_rows(node, distribution, noise, count, height)) is not None:
            return forced
    if distribution.noise is None:
        batch = (*randomness.batch_shape[:-2], len(frame.points) if node.coordinates else 1, 1)
        rng = randomness.generator(f"{block.name}: {node.detail.name}")
        return np.asarray(distribution.sample(rng, (*batch, *core_shape(frame, node))))
    return distribution.transform(distribution.prepare(noise(distribution.noise)))


def _row_variable(frame: Frame, node: Node) -> Array:
    definition, count = node.args
    _lay_out(frame, node.detail.block, count)
    return widen(frame.lifted(definition, node.rows, len(node.shape)), core_shape(frame, node))


def counted(node: Node, count: Node) -> Node:
    """A draw or variable of a varying block, with the number of its rows as a second argument."""
    if isinstance(node.detail, Draw):
        return dataclasses.replace(node, op=_row_draw, args=(node.args[0], count))
    present = node.present and counted(node.present, count)
    return dataclasses.replace(node, op=_row_variable, args=(node.args[0], count), present=present)


def uncounted(variables: Sequence[Node]) -> list[Node]:
    """Those of one block, for a frame that says itself how many rows there are."""
    block, one = variables[0].rows, constant(1, variables[0].span)
    own = (node for node in walk(variables, through_variables=True) if node.rows == block)
    rows = [node for node in own if node.op in (_row_draw, _row_variable)]
    return substituted(
        variables, dict.fromkeys(rows, lambda n: dataclasses.replace(n, args=(n.args[0], one)))
    )


class Pilot:
    """A few whole samples in one state, for guesses that guide the work."""

    batch_shape = (_PILOT_SAMPLES, 1, 1)

    def generator(self, name: str) -> np.random.Generator:
        return np.random.default_rng(list(name.encode()))

    def draw(self, node: Node, distribution: Distribution, states: int) -> Array:
        rng = self.generator(f"{node.detail.block.name}: {node.detail.name}")
        return np.asarray(distribution.sample(rng, (*self.batch_shape, *node.full_shape)))


def typical_count(count: Node, reference: Array) -> int:
    """The largest that a pilot meets; after an earlier block that is too large for one, the size of that."""
    earlier = max([1, *(math.prod(draw.full_shape) for draw in draws_of([count]))])
    largest = 1.0 if earlier <= _PILOT_NUMBERS else earlier
    for point in reference[: _PILOT_STATES if earlier <= _PILOT_NUMBERS else 0]:
        with contextlib.suppress(ModelError):  # a reference state need not be feasible
            values = numeric(Frame(point[None], randomness=Pilot())[count])
            largest = max(largest, values[np.isfinite(values)].max(initial=1))
    return math.ceil(min(largest, limits.ROWS))
