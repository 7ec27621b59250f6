"""The rule of one design: an answer for every case."""

from __future__ import annotations

import dataclasses
import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sdtframe.graph.variables import shown
from sdtframe.numerics.arrays import Array
from sdtframe.optimal.layout import SampleIndex, SeenPart

_SHORT_RUN = 24  # bins


@dataclass(frozen=True, eq=False)
class RuleTable:
    """`answers` is case × (elements of the answer, or the probability of each action).

    Along a continuous draw the answers are steps, or if `smooth` the values of a curve at the centres.
    Through only two centres, the curve is a straight line without end.
    """

    layout: SampleIndex
    answers: Array
    smooth: bool = False

    @property
    def digest(self) -> str:
        edges = [part.edges for part in self.layout.parts if part.edges is not None]
        return hashlib.blake2b(
            b"".join(a.tobytes() for a in (self.answers, *edges)), digest_size=8
        ).hexdigest()

    @property
    def steps(self) -> dict[int, Array]:
        """For each continuous argument, where the answer may change. Those come first, one to a part."""
        parts = enumerate(() if self.smooth else self.layout.parts)
        return {position: part.edges[1:-1] for position, part in parts if part.edges is not None}

    @property
    def is_straight(self) -> bool:
        return self.smooth and self.layout.size == 2

    @property
    def straight_line(self) -> tuple[int, float, float]:
        """Which continuous number it follows, its intercept and its slope."""
        line = self.layout.shape.index(2)
        (left, right), (low, high) = self.layout.parts[line].centres.tolist(), self.answers.tolist()
        return line, (low * right - high * left) / (right - left), (high - low) / (right - left)

    def look_up(self, *arguments: Any) -> Array:
        """NaN for a sample that the table does not list."""
        case = self.layout.locate(arguments)
        if self.is_straight:
            line, intercept, slope = self.straight_line
            x = self.layout.parts[line].value(self.layout.split(arguments)[line])
            return np.where(case < 0, np.nan, intercept + slope * x)
        found = self._curve(case, arguments) if self.smooth else self.answers[case]
        return np.where((case < 0).reshape(case.shape + (1,) * (self.answers.ndim - 1)), np.nan, found)

    def _curve(self, case: Array, arguments: Sequence[Any]) -> Array:
        """The cubic through the four nearest centres, within the range of the answers, and constant beyond the last."""
        line = self.layout.parts[0]
        centres, stride = line.centres, self.layout.size // line.size
        x = np.clip(line.value(self.layout.split(arguments)[0]), centres[0], centres[-1])
        x = x if self.layout.own_row is None else x[..., None]
        first = np.clip(np.searchsorted(centres, x) - 2, 0, len(centres) - 4)
        knots, start = [centres[first + k] for k in range(4)], first * stride + case % stride
        total = np.zeros(())
        for k, knot in enumerate(knots):
            share = np.ones(())
            for other in knots[:k] + knots[k + 1 :]:
                share = share * (x - other) / (knot - other)
            total = (
                total
                + share.reshape(share.shape + (1,) * (self.answers.ndim - 1))
                * self.answers[start + k * stride]
            )
        return np.clip(total, self.answers.min(), self.answers.max())

    def in_few_steps(self, cutting: bool) -> RuleTable:
        """Joins equal steps along a continuous draw. With `cutting`, a short random stretch between two actions becomes a cut."""
        line = self.layout.parts[0]
        assert line.edges is not None
        edges, rows = line.edges.copy(), self.answers.reshape(line.size, -1).copy()
        if (
            cutting
            and line.size == self.layout.size
            and (self.answers.ndim == 1 or np.allclose(rows.sum(1), 1))
        ):
            pure = np.flatnonzero(((rows == 0) | (rows == 1)).all(1))
            for left, right in zip(pure[:-1][np.diff(pure) > 1], pure[1:][np.diff(pure) > 1], strict=True):
                towards = rows[right] - rows[left]
                if right - left <= _SHORT_RUN and towards.any():
                    inner = slice(left + 1, right)
                    moved = (rows[inner] - rows[left]) @ towards / (towards @ towards)
                    if np.allclose(rows[inner], rows[left] + np.outer(moved, towards), atol=1e-6):
                        edges[right] -= moved @ np.diff(edges)[inner]
                        rows[inner] = rows[left]
        starts = np.flatnonzero(np.append(True, (rows[1:] != rows[:-1]).any(1)))
        line = dataclasses.replace(line, edges=np.append(edges[starts], edges[-1]))
        layout = dataclasses.replace(self.layout, parts=(line, *self.layout.parts[1:]))
        return RuleTable(layout, rows[starts].reshape(-1, *self.answers.shape[1:]))

    def columns(self, actions: Sequence[str]) -> dict[str, Array]:
        """One entry a case: what is seen, then the answer."""
        seen, answers = self.sides(actions)
        return seen | answers

    def sides(self, actions: Sequence[str]) -> tuple[dict[str, Array], dict[str, Array]]:
        layout = self.layout
        columns: dict[str, Array] = {}
        positions = np.unravel_index(np.arange(layout.size), layout.shape) if layout.shape else ()
        kept = np.ones(layout.size, bool)
        for part, position in zip(layout.parts, positions, strict=False):
            columns |= {name: values[position] for name, values in self._seen(part, bool(actions)).items()}
        if layout.own_row is not None:
            part = layout.parts[layout.own_row]
            columns |= {
                f"own {n}": v[positions[-1]] for n, v in zip(part.elements, part.atoms.T, strict=True)
            }
            kept = part.counts()[positions[layout.own_row], positions[-1]] > 0
        shape = self.answers.shape[1:]
        names = [f"P({action})" for action in actions] or [
            "answer" + "".join(f"[{k}]" for k in position) for position in np.ndindex(shape)
        ]
        answers = dict(zip(names, self.answers.reshape(layout.size, -1)[kept].T, strict=True))
        return {name: values[kept] for name, values in columns.items()}, answers

    def _seen(self, part: SeenPart, chooses: bool) -> dict[str, Array]:
        if part.edges is not None:
            (name,), cuts = part.elements, part.edges[1:-1]
            steps = {f"{name} above": np.append(-np.inf, cuts), f"{name} up to": np.append(cuts, np.inf)}
            middle = {name: part.centres}
            return middle if self.smooth else steps if chooses else middle | steps
        if part.rows is None:
            return dict(zip(part.elements, part.atoms.T, strict=True))
        labels = [
            ", ".join(
                f"{name} missing" if np.isnan(value) else f"{name} = {shown(value)}"
                for name, value in zip(part.elements, atom, strict=True)
            )
            for atom in part.atoms
        ]
        return {f"count({label})": own for label, own in zip(labels, part.counts().T, strict=True)}
