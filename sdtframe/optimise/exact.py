"""The maxima of exact goals. A proof finds the highest peak, and a short climb reaches its top.

Where no proof closes, every promising peak of a fine scan is climbed instead.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import NoReturn

import numpy as np

from sdtframe.numerics.arrays import Array
from sdtframe.numerics.enclosure import NoEnclosure
from sdtframe.optimise.climb import LEAST_GAIN, climb
from sdtframe.optimise.peaks import Peaks
from sdtframe.optimise.prove import Proof, groups, is_sound, prove
from sdtframe.optimise.scan import Scan
from sdtframe.optimise.zoom import may_jump, zoom
from sdtframe.risk.engine import Effort
from sdtframe.risk.function import Goal, RiskFunction
from sdtframe.states.space import Space

_ZOOM_SECONDS = 0.5
# Of many goals that are proved one by one, the lowest decide the ranking. The others share this much work.
_LEADERS, _WORK_AFTER_LEADERS = 8, 5e7
_NEAR_THE_TOP = 0.01  # the first radius of a climb after a proof, in spacings of the scan

# Gives each goal's promising states, the best first.
Scanner = Callable[[Sequence[Goal]], tuple[Scan, list[Array]]]


def refuse(goal: Goal, error: NoEnclosure) -> NoReturn:
    problem = f"the maximum for '{goal.rule.label}' cannot be proved: {error}"
    raise (error.span or goal.rule.answer.span).error(problem, "Run it without --prove.") from None


class ExactSearch:
    """`peaks` holds, by position, a state of the `grid` for those goals whose proof needs no better start."""

    def __init__(
        self,
        space: Space,
        risk: RiskFunction,
        goals: Sequence[Goal],
        effort: Effort,
        grid: Scan,
        scanner: Scanner,
        peaks: dict[int, Peaks],
    ) -> None:
        self.space, self.risk, self.goals, self.effort = space, risk, goals, effort
        self.scan, self.scanner, self.peaks = grid, scanner, peaks
        # With no interval among the unknowns, the grid leaves nothing to explore for these.
        self.seen = set(peaks)
        self.starts: dict[int, Array] = {}  # of the goals that have been scanned; those not yet climbed
        self._exactly = dataclasses.replace(effort, draws=0)

    def values(self, owner: Array, points: Array) -> Array:
        return self.risk.values(self.goals, owner, points, self._exactly)[0]

    def run(self, gap: float) -> list[Peaks]:
        space, risk, goals, every = self.space, self.risk, self.goals, range(len(self.goals))
        proving = self.effort.proof != "none"
        wanted = [k for k in every if proving or (len(space.free) and may_jump(risk, goals[k]))]
        if any(
            margin.equality for piece in space.pieces for margin in piece
        ):  # no state that a proof tries is on it
            self._explore(wanted)
        elif blind := [k for k in wanted if k not in self.peaks]:
            self._scan(blind)
            self._climb({k: self.starts[k][:1] for k in blind}, radius=0)
        left, wanted = (
            set(every),
            [k for k in wanted if len(self.peaks[k].points) and is_sound(risk, goals[k])],
        )
        together = [[wanted[k] for k in group] for group in groups(risk, [goals[k] for k in wanted])]
        together.sort(key=lambda indices: min(goals[k].sign * self.peaks[k].value[0] for k in indices))
        spent = 0.0
        for place, indices in enumerate(together):
            if spent > _WORK_AFTER_LEADERS and self.effort.proof != "exhaustive":
                break
            own, finish = [goals[k] for k in indices], functools.partial(self._finish, indices)
            try:
                proofs = prove(space, risk, own, self.effort, self._best(indices), gap, finish)
            except NoEnclosure as error:
                if self.effort.proof == "exhaustive":
                    refuse(own[0], error)
                continue
            left.difference_update(indices)
            spent += proofs[0].work * (place >= _LEADERS)
            for k, proof in zip(indices, proofs, strict=True):
                self.peaks[k].points[0] = proof.point
                self.peaks[k].value[0], self.peaks[k].lower, self.peaks[k].upper = (
                    proof.value,
                    proof.lower,
                    proof.upper,
                )
        self._explore(sorted(left))
        self._zoom(sorted(left))
        return [self.peaks[k] for k in every]

    def _best(self, indices: list[int]) -> list[Proof]:
        return [Proof(float(self.peaks[k].value[0]), self.peaks[k].points[0]) for k in indices]

    def _finish(self, indices: list[int], proofs: list[Proof], close: Array) -> list[Proof]:
        """The best states, once a proof has found some and has shown which are `close` to the maximum."""
        found, open_ = dict(zip(indices, proofs, strict=True)), np.array(indices)[~close].tolist()
        for k, own in found.items():
            self.peaks[k] = Peaks.ranked(own.point[None].copy(), np.array([own.value])).before(self.peaks[k])
        proved = np.array(indices)[close].tolist()
        rough = [k for k in proved if not found[k].rise <= LEAST_GAIN * abs(found[k].value)]
        if len(self.space.free):
            self._climb({k: found[k].point[None] for k in rough}, _NEAR_THE_TOP)
        self._explore(open_)
        self._zoom(open_)
        return self._best(indices)

    def _scan(self, indices: list[int]) -> None:
        if fresh := [k for k in indices if k not in self.starts]:
            self.scan, starts = self.scanner([self.goals[k] for k in fresh])
            self.starts.update(zip(fresh, starts, strict=True))

    def _explore(self, indices: list[int]) -> None:
        """Climbs from the best state so far, and from every promising one."""
        indices = [k for k in indices if len(self.space.free) or k not in self.seen]
        self._scan(indices)
        best = {k: [self.peaks[k].points[:1]] if k in self.peaks else [] for k in indices}
        self._climb({k: np.vstack([*best[k], self.starts[k]]) for k in indices})
        self.starts |= {k: self.starts[k][:0] for k in indices}

    def _zoom(self, indices: list[int]) -> None:
        """Takes a closer look at the goals that may jump."""
        for k in indices if len(self.space.free) else ():
            goal, peaks = self.goals[k], self.peaks[k]
            if np.isfinite(peaks.value[:1]).any() and may_jump(self.risk, goal):
                each = sum(self.risk.seconds(rule, self.effort) for rule in goal.rules) * goal.passes

                def values(points: Array, k: int = k) -> Array:
                    return self.values(np.full(len(points), k), points)

                value, point = zoom(self.space, values, peaks.value[0], peaks.points[0], _ZOOM_SECONDS / each)
                self._climb({k: point[None]} if value > peaks.value[0] else {})

    def _climb(self, starts: dict[int, Array], radius: float = 0.5) -> None:
        """With no radius, it only measures the starts."""
        if not starts:
            return
        space, points, counts = self.space, np.vstack([*starts.values()]), list(map(len, starts.values()))
        owner, value = np.repeat([*starts], counts), np.zeros(0)
        if radius and (len(space.free) or not self.scan.complete):
            found = climb(
                space,
                self.scan,
                self.values,
                owner,
                points,
                crossing=radius > _NEAR_THE_TOP,
                first_radius=radius,
            )
            points, value = found.points, found.value
        elif len(points):  # or every state has been seen
            value = self.values(owner, points)
        edges = np.cumsum(counts)[:-1]
        for k, *own in zip(starts, np.split(points, edges), np.split(value, edges), strict=True):
            self.peaks[k] = (
                Peaks.ranked(*own).before(self.peaks[k]) if k in self.peaks else Peaks.ranked(*own)
            )
