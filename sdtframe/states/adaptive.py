"""The draws of a sample that follows its own data, each with what it reads on a few pilot samples."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from sdtframe.graph.frame import Frame, widen
from sdtframe.graph.frontier import frontier
from sdtframe.graph.node import Node, draws_of, walk
from sdtframe.graph.stages import Chain, Running, chain_of, is_start
from sdtframe.graph.varying import Pilot
from sdtframe.numerics.arrays import Array

_PILOT_STAGES = 8  # spread over all stages, and run as if they followed one another

Setting = tuple[Node, dict[Node, Array], int]  # a draw, the data that it reads, and how often it is made


def settings(variables: Sequence[Node], anchor: Array) -> Iterator[Setting]:
    pilot = Frame(anchor[None], randomness=Pilot())
    for draw in draws_of(variables):
        if (chain := chain_of(draw)) is not None:
            yield from _within(chain, pilot)
        else:
            times = 1 if draw.rows is None else draw.full_shape[0]
            yield draw, {node: _first_row(pilot[node], node) for node in _data(draw)}, times


def _data(draw: Node) -> list[Node]:
    """The largest expressions of the data alone that the distribution of `draw` reads."""
    law = draw.args[0]
    return frontier(
        [law], {*law.draws, *(leaf for leaf in walk([law], through_variables=True) if is_start(leaf))}
    )


def _first_row(value: Array, node: Node) -> Array:
    if node.rows is None or value.ndim < node.core:
        return value
    return value.take([0], -node.core)


def _within(chain: Chain, pilot: Frame) -> Iterator[Setting]:
    running = Running(pilot, chain, np.random.default_rng(0), Pilot.batch_shape)
    read = {draw: _data(draw) for draw in chain.draws if draw.coordinates}
    met: dict[Node, list[list[Array]]] = {draw: [] for draw in read}
    for frame in running.stages(np.unique(np.linspace(1, chain.typical, _PILOT_STAGES).astype(int)).tolist()):
        for draw in (
            draw for draw in read if draw.key in frame.values and not any(n.rows for n in read[draw])
        ):
            met[draw].append([widen(frame[node], (len(frame.points), 1, *node.shape)) for node in read[draw]])
    for draw, values in met.items():
        if values:
            columns = (np.concatenate(column)[:, None] for column in zip(*values, strict=True))
            yield draw, dict(zip(read[draw], columns, strict=True)), chain.typical
