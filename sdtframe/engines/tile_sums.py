"""One job of the exact engine: the summed features on a run of tiles, and the tables kept between jobs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from sdtframe.engines.lattice import Cells, Lattice
from sdtframe.engines.tiles import Expectation, Laws, Tabulated, Tile, cell_frame, private_nodes, tabulate
from sdtframe.model.tasks import Score
from sdtframe.numerics.arrays import Array, as_slice

CACHE_BYTES = 300 * 2**20

Place = tuple[str, Tile]  # a score's key, and a tile


class Tables:
    """Tabulated answers; those unused for longest go first."""

    def __init__(self) -> None:
        self.kept: dict[Place, Tabulated] = {}
        self.bytes = 0

    def recall(self, place: Place) -> Tabulated | None:
        if (table := self.kept.pop(place, None)) is not None:
            self.kept[place] = table
        return table

    def keep(self, place: Place, table: Tabulated) -> None:
        self.kept[place] = table
        self.bytes += table.nbytes
        while self.bytes > CACHE_BYTES:
            self.bytes -= self.kept.pop(next(iter(self.kept))).nbytes


@dataclass
class TileWork:
    lattices: Sequence[Lattice]
    scores: Sequence[Score]
    centres: Sequence[Array]
    laws: Laws
    wanted: Sequence[Array] | None  # the laws that each score is wanted at; None for all
    touching: dict[
        Tile, Array
    ]  # the laws that each tile matters to; with none, it is only checked for failures
    room: int  # bytes of new tables to hand back

    def needs(self, tile: Tile) -> list[tuple[int, Array | None, Array | slice]]:
        """Each score that needs the tile, with the rows of `touching` and of its own sums that it adds to."""
        rows = self.touching[tile]
        if 0 < len(rows) == len(self.laws.points):
            wanted: Sequence[Array | None] = self.wanted or [None] * len(self.scores)
            return [(index, own, slice(None)) for index, own in enumerate(wanted) if own is None or len(own)]
        if self.wanted is None or not len(rows):
            return [(index, None, rows) for index in range(len(self.scores))]
        place = np.full(len(self.laws.points), -1)
        place[rows] = np.arange(len(rows))
        places = ((index, place[wanted]) for index, wanted in enumerate(self.wanted))
        return [
            (index, own[inside], inside) for index, own in places if len(inside := (own >= 0).nonzero()[0])
        ]


@dataclass
class TileSums:
    mass: Array
    features: dict[int, Array] = field(default_factory=dict)  # by score: wanted law × feature
    tables: dict[Place, Tabulated] = field(default_factory=dict)
    failing: dict[int, list[list[Cells]]] = field(default_factory=dict)


def sum_tiles(work: TileWork, tables: dict[Place, Tabulated]) -> TileSums:
    factors = [lattice.factor for lattice in work.lattices]
    result, room = TileSums(np.zeros(len(work.laws.points))), work.room
    private: list[list[str]] = []
    for tile, rows in work.touching.items():
        cells = [lattice.cells(own) for lattice, own in zip(work.lattices, tile, strict=True)]
        expectation = Expectation(cells, work.laws[rows]) if len(rows) else None
        if expectation is not None:
            result.mass[rows] += expectation.mass
        frame = None
        # All scores on a small tile are one matrix product, rather than a thin one each.
        together = work.wanted is None and len(cells) == 1 and len(cells[0]) * len(work.scores) <= 2**22
        waiting: dict[int, Tabulated] = {}
        for index, chosen, into in work.needs(tile):
            score = work.scores[index]
            if (table := tables.get((score.key, tile))) is None:
                frame = frame or score.task.enter(cell_frame(factors, cells))
                private = private or private_nodes(work.scores)
                table = tabulate(frame, cells, score, work.centres[index])
                for key in private[index]:
                    frame.values.pop(key, None)
                if table.failing:
                    result.failing.setdefault(index, []).extend(table.failing)
                if table.nbytes <= room:
                    result.tables[score.key, tile], room = table, room - table.nbytes
            if expectation is not None and score.separable:
                if index not in result.features:
                    count = len(result.mass if work.wanted is None else work.wanted[index])
                    result.features[index] = np.zeros((count, len(table.constant)))
                if together:
                    waiting[index] = table
                else:
                    result.features[index][into] += expectation.of(table, chosen)
        if waiting and expectation is not None:
            everywhere = as_slice(rows)
            for index, part in zip(waiting, expectation.of_many(list(waiting.values())), strict=True):
                result.features[index][everywhere] += part
    return result
