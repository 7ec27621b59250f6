"""The kinds of row as a tree of splits in two, which makes their counts nested binomials.

The tree follows the draws of a row: seen or not, then a success or not. So the share that a split sends one way is
as a rule a draw's own parameter, and not a quotient of probabilities, which is undefined where both are 0.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from sdtframe.experiment.enclosed import atom_chances
from sdtframe.experiment.finite import Cells, Factor
from sdtframe.experiment.interpolant import Share
from sdtframe.graph.atoms import Atoms, Step
from sdtframe.graph.boxes import Boxes
from sdtframe.numerics.arrays import Array
from sdtframe.numerics.enclosure import Enclosure, within

_MOST_PATHS = 2000  # with more, all kinds hang from the root


@dataclass
class _Fork:
    level: int  # 0 for the root, whose chances are those of histories; then the steps after it, and their settings
    kinds: Array  # branch × kind of row: those that it leads to
    weights: Array  # branch × history or setting: the chances that add up to its own

    def chances(self, tables: list[Enclosure]) -> Enclosure:
        """branch × box."""
        table, weights = tables[self.level], self.weights
        if (weights.sum(1) == 1).all():
            return table[weights.argmax(1)]
        return table.summed(lambda own: weights @ own)


def _forks(steps: list[Step], count: int) -> tuple[int, list[_Fork]]:
    """How many steps the root takes at once, and the forks with every parent before its children.

    From the last step back, histories whose futures are alike become one node. Paths that meet in any other way end the tree.
    """
    node, kinds = np.arange(count), np.eye(count, dtype=bool)
    forks: list[_Fork] = []
    for done in reversed(range(1, len(steps) + 1)):
        step = steps[done - 1]
        if done == 1:
            break
        target = np.repeat(node, np.diff(step.starts, append=len(step.source)))
        futures = np.zeros((step.source.max() + 1, len(kinds), len(step.bound[step.draw])))
        np.add.at(futures, (step.source, target, step.setting), 1)
        futures, before = np.unique(futures, axis=0, return_inverse=True)
        reached: Any = futures.any(2)
        if (reached.sum(0) > 1).any():
            break
        forks[:0] = (
            _Fork(done, kinds[own], weights[own]) for own, weights in zip(reached, futures, strict=True)
        )
        node, kinds = before.ravel(), reached @ kinds
    for fork in forks:
        fork.level -= done
    return done, [_Fork(0, kinds, 1.0 * (np.arange(len(kinds))[:, None] == node)), *forks]


class Splits:
    """`first` runs split × kind of row, and marks those that the split counts. The rows that reach a split are all of
    them or an earlier count, less other earlier counts: `earlier` holds those signs."""

    def __init__(self, factor: Factor, whole: Boxes) -> None:
        self.factor, atoms, count = factor, factor.atoms, len(factor.atoms)
        self.steps, forks = 0, [_Fork(0, np.eye(count, dtype=bool), np.eye(count))]
        if isinstance(atoms, Atoms) and len(atoms.steps) > 1 and atoms.whole and atoms.paths <= _MOST_PATHS:
            self.steps, forks = _forks(atoms.steps, count)
        self.forks, tables = [fork for fork in forks if len(fork.kinds) > 1], self._tables(whole)
        self.earlier: list[tuple[int, ...]] = []
        first: list[Array] = []
        signs: dict[bytes, Any] = {np.ones(count, bool).tobytes(): np.zeros(count, int)}
        for fork in self.forks:
            # A branch whose chance reads few coordinates goes first, which keeps the later shares simple.
            order = np.argsort((fork.chances(tables).model.spread[:-1] > 0).any(2).sum(0), kind="stable")
            fork.kinds, fork.weights = fork.kinds[order], fork.weights[order]
            for branch, kinds in enumerate(fork.kinds[:-1]):
                among, own = signs[fork.kinds[branch:].any(0).tobytes()], np.arange(count) == len(first)
                signs[kinds.tobytes()], signs[fork.kinds[branch + 1 :].any(0).tobytes()] = (
                    1 * own,
                    among - own,
                )
                self.earlier.append(tuple(among[: len(first)].tolist()))
                first.append(kinds)
        self.first = np.array(first, int).reshape(-1, count)

    def _tables(self, boxes: Boxes) -> list[Enclosure]:
        if not self.steps:
            return [atom_chances(self.factor, boxes).swapaxes(0, 1)]
        atoms: Any = self.factor.atoms
        tables = atoms.enclosed_tables(boxes)
        tables[: self.steps] = [atoms.forward(tables[: self.steps])]
        return [boxes.variables.enclose(own).spanning((len(own), len(boxes))) for own in tables]

    def places(self, cells: Cells) -> list[Array]:
        """For each split, the count of each cell."""
        return list(self.first @ cells.counts.T.astype(int))

    def ranges(self, whole: Boxes) -> list[Share]:
        pairs = zip(self.earlier, self.shares(whole), strict=True)
        return [
            Share.within(self.factor.rows, earlier, own.low.min(), own.high.max()) for earlier, own in pairs
        ]

    def shares(self, boxes: Boxes) -> list[Enclosure]:
        """For each split, the chance that a row which reaches it is counted."""
        tables, shares = self._tables(boxes), []
        for chances in (fork.chances(tables) for fork in self.forks):
            shares += [chances[0], *(chances[k] / chances[k:].sum(0) for k in range(1, len(chances) - 1))]
        return [within(share, 0, 1) for share in shares]
