"""One job of the exact engine: the summed features on a run of tiles, and the tables kept between jobs."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from sdtframe.experiment.finite import Cells, Lattice
from sdtframe.experiment.joint import Experiment, Laws, Tile, cell_frame
from sdtframe.model.tasks import Integrand
from sdtframe.numerics.arrays import Array, as_slice
from sdtframe.risk.counts.tiles import Tabulated, averaged, averaged_together, private_nodes, tabulate

CACHE_BYTES = 300 * 2**20

Place = tuple[str, Tile]  # an integrand's key, and a tile


class Tables:
    """Tabulated answers; those unused for longest go first."""

    def __init__(self) -> None:
        self.kept: dict[Place, Tabulated] = {}
        self.counts: Counter[str] = Counter()  # of tiles, by integrand
        self.bytes = 0

    def recall(self, place: Place) -> Tabulated | None:
        if (table := self.kept.pop(place, None)) is not None:
            self.kept[place] = table
        return table

    def keep(self, place: Place, table: Tabulated) -> None:
        self.counts[place[0]] += place not in self.kept
        self.kept[place] = table
        self.bytes += table.nbytes
        while self.bytes > CACHE_BYTES:
            oldest = next(iter(self.kept))
            self.bytes -= self.kept.pop(oldest).nbytes
            self.counts[oldest[0]] -= 1


@dataclass
class TileWork:
    lattices: Sequence[Lattice]
    integrands: Sequence[Integrand]
    centres: Sequence[Array]
    laws: Laws
    wanted: Sequence[Array] | None  # the laws that each integrand is wanted at; None for all
    # The laws that each tile matters to; with none, it is only checked for failures.
    touching: dict[Tile, Array]
    room: int  # bytes of new tables to hand back

    def needs(self, tile: Tile) -> list[tuple[int, Array | None, Array | slice]]:
        """Each integrand that needs the tile, with the rows of `touching` and of its own sums that it adds to."""
        rows = self.touching[tile]
        if 0 < len(rows) == len(self.laws.points):
            wanted: Sequence[Array | None] = self.wanted or [None] * len(self.integrands)
            return [(index, own, slice(None)) for index, own in enumerate(wanted) if own is None or len(own)]
        if self.wanted is None or not len(rows):
            return [(index, None, rows) for index in range(len(self.integrands))]
        place = np.full(len(self.laws.points), -1)
        place[rows] = np.arange(len(rows))
        places = ((index, place[wanted]) for index, wanted in enumerate(self.wanted))
        return [
            (index, own[inside], inside) for index, own in places if len(inside := (own >= 0).nonzero()[0])
        ]


@dataclass
class TileSums:
    mass: Array
    features: dict[int, Array] = field(default_factory=dict)  # by integrand: wanted law × feature
    tables: dict[Place, Tabulated] = field(default_factory=dict)
    failing: dict[int, list[list[Cells]]] = field(default_factory=dict)


def sum_tiles(work: TileWork, tables: dict[Place, Tabulated]) -> TileSums:
    factors = [lattice.factor for lattice in work.lattices]
    result, room = TileSums(np.zeros(len(work.laws.points))), work.room
    private: list[list[str]] = []
    for tile, rows in work.touching.items():
        cells = [lattice.cells(own) for lattice, own in zip(work.lattices, tile, strict=True)]
        samples = Experiment(cells, work.laws[rows]) if len(rows) else None
        if samples is not None:
            result.mass[rows] += samples.mass
        frame = None
        # All integrands on a small tile are one matrix product, rather than a thin one each.
        together = work.wanted is None and len(cells) == 1 and len(cells[0]) * len(work.integrands) <= 2**22
        waiting: dict[int, Tabulated] = {}
        for index, chosen, into in work.needs(tile):
            integrand = work.integrands[index]
            if (table := tables.get((integrand.key, tile))) is None:
                frame = frame or integrand.task.enter(cell_frame(factors, cells))
                private = private or private_nodes(work.integrands)
                table = tabulate(frame, cells, integrand, work.centres[index])
                for key in private[index]:
                    frame.values.pop(key, None)
                if table.failing:
                    result.failing.setdefault(index, []).extend(table.failing)
                if table.nbytes <= room:
                    result.tables[integrand.key, tile], room = table, room - table.nbytes
            if samples is not None and integrand.separable:
                if index not in result.features:
                    count = len(result.mass if work.wanted is None else work.wanted[index])
                    result.features[index] = np.zeros((count, len(table.constant)))
                if together:
                    waiting[index] = table
                else:
                    result.features[index][into] += averaged(samples, table, chosen)
        if waiting and samples is not None:
            everywhere = as_slice(rows)
            for index, part in zip(waiting, averaged_together(samples, list(waiting.values())), strict=True):
                result.features[index][everywhere] += part
    return result
