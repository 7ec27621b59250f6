"""Continuous draws that are only compared, as in Thompson sampling: which is highest is one discrete draw.

Of independent draws with distribution functions F, the j-th is the highest with probability E Π_{i≠j} F_i(X_j).
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sdtframe.experiment.stages.outcomes import Unlisted
from sdtframe.graph import arithmetic, logic, vectors
from sdtframe.graph.calls import Call
from sdtframe.graph.distributions import Family, defined_where_valid, kind_of
from sdtframe.graph.enumeration import is_discrete
from sdtframe.graph.frame import Frame, widen
from sdtframe.graph.node import Draw, Node, walk
from sdtframe.numerics.arrays import Array, chunks, distinct_rows, numeric
from sdtframe.plugin.distribution import Pick

_REACH = 7.5  # in normal scores: 6e-14 lies beyond
# Halving the step of the trapezoid rule squares its error where all is smooth, and quarters it at a kink.
_SETTLED, _FIRST_STEP, _FINEST_STEP = 3e-8, 0.5, 2.0**-12
_LOSER_FIRST = {logic.greater: (1, 0), logic.at_least: (1, 0), logic.less: (0, 1), logic.at_most: (0, 1)}


@dataclass(frozen=True)
class _Entrants:
    """Many distributions of one kind, by their parameters."""

    family: Family
    parameters: Array  # distinct setting × parameter
    setting: Array

    def laws(self, settings: Array) -> Any:
        columns = self.parameters[settings].T[..., None]
        return self.family.kind(**dict(zip(self.family.parameters, columns, strict=True)))


def _wins(entrants: Sequence[_Entrants], winner: int) -> Array:
    own = entrants[winner]

    def summed(rows: Array, scores: Array) -> Array:
        settings, place = np.unique(own.setting[rows], return_inverse=True)
        drawn, beaten = own.laws(settings).from_score(scores)[place], np.ones(())
        for other in (other for other in entrants if other is not own):
            beaten = beaten * other.laws(other.setting[rows]).cdf(drawn)
        return beaten @ (np.exp(-(scores**2) / 2) / np.sqrt(2 * np.pi))

    def in_parts(rows: Array, scores: Array) -> Array:
        return np.concatenate([summed(rows[part], scores) for part in chunks(len(rows), 2**20 / len(scores))])

    rows, step = np.arange(len(own.setting)), _FIRST_STEP
    result = step * in_parts(rows, np.arange(-_REACH, _REACH + step, step))
    while len(rows):
        if step < _FINEST_STEP:
            raise Unlisted("the chance that one of its draws exceeds another cannot be integrated")
        finer = (result[rows] + step * in_parts(rows, np.arange(step / 2 - _REACH, _REACH, step))) / 2
        unsettled = np.abs(finer - result[rows]) > _SETTLED
        result[rows], rows, step = finer, rows[unsettled], step / 2
    return result


def _highest(frame: Frame, node: Node) -> Pick:
    values = [[numeric(frame.lifted(arg, None, len(law.shape))) for arg in law.args] for law in node.args]
    pairs = list(zip(node.args, values, strict=True))
    batch = np.broadcast_shapes(
        *(v.shape[: max(0, v.ndim - len(law.shape))] for law, own in pairs for v in own)
    )
    entrants = []
    for law, own in pairs:
        table = np.stack([widen(value, (*batch, *law.shape)).reshape(-1, law.size) for value in own], -1)
        for settings in table.swapaxes(0, 1):
            first, setting = distinct_rows(settings)
            entrants.append(_Entrants(law.detail, settings[first], setting))
    wins = np.column_stack([_wins(entrants, k) for k in range(len(entrants) - 1)]).clip(0, 1)
    chances = np.column_stack([wins, (1 - wins.sum(1)).clip(0)])
    for one in entrants:
        chances = defined_where_valid(chances, one.laws(one.setting))
    return Pick(chances.reshape(*batch, len(entrants)))


def _against(frame: Frame, node: Node) -> Pick:
    """0 for the first of a draw and a threshold being the higher, and 1 for the second."""
    law, threshold = (frame[arg] for arg in sorted(node.args, key=lambda arg: arg.kind != "distribution"))
    below = defined_where_valid(law.cdf(numeric(threshold)), law)
    above = law.survival(numeric(threshold)) if law.offers("survival") else 1 - below
    sides = [above, below] if node.args[0].kind == "distribution" else [below, above]
    return Pick(np.stack(np.broadcast_arrays(*sides), -1))


def _bare(node: Node) -> Node | None:
    """The continuous draw that `node` is a name for."""
    while node.variable and node.args and node.args[0].shape == node.shape:
        node = node.args[0]
    if not isinstance(node.detail, Draw) or node.rows or node.present is not None or is_discrete(node):
        return None
    kind = kind_of(node)
    return node if kind.offers("cdf") and kind.integrable() and not kind.ranks else None


def _sides(node: Node) -> list[Node]:
    """What `node` tells the highest of, by its position."""
    if (order := _LOSER_FIRST.get(arithmetic.function_of(node))) and not node.core:
        return [node.args[k] for k in order]
    if isinstance(node.detail, Call) and node.detail.offer.name == "argmax" and not node.core:
        return list(node.args[0].args) if vectors.is_list(node.args[0]) else [node.args[0]]
    return []


def _read_elsewhere(draws: Sequence[Node], contest: Node, targets: Sequence[Node]) -> bool:
    seen, waiting = {contest}, list(targets)
    while waiting:
        if (node := waiting.pop()) not in seen:
            seen.add(node)
            waiting += node.parts
    within = (part for arg in contest.args for part in _sides_behind(arg))
    return not seen.isdisjoint(draws) or any(not part.draws.isdisjoint(draws) for part in within)


def _sides_behind(side: Node) -> list[Node]:
    """What must be known before a contest: the distributions of its draws, and its thresholds."""
    if vectors.is_list(side):
        return [part for item in side.args for part in _sides_behind(item)]
    return [side if (draw := _bare(side)) is None else draw.args[0]]


def contests(targets: Sequence[Node]) -> dict[Node, Node]:
    """For each comparison or argmax that is the only use of its continuous draws, a draw of its value."""
    found = {}
    for node in walk(targets, through_variables=True):
        draws = [draw for draw in map(_bare, _sides(node)) if draw is not None]
        laws = [law for side in _sides(node) for law in _sides_behind(side)]
        op: Callable[..., Pick] = _highest if len(draws) == len(laws) else _against
        if not draws or len(set(draws)) < len(draws) or _read_elsewhere(draws, node, targets):
            continue
        if sum(law.size for law in laws) >= 2 and (op is _highest or len(laws) == 2):
            law = Node(op, tuple(laws), node.span, Family(Pick), kind="distribution")
            last = max(node.draws, key=lambda draw: draw.detail.order)
            found[node] = Node(last.op, (law,), node.span, last.detail)
    return found
