"""What can be said of a run's work before it starts: its grid is counted, and what follows is only named.

Only simulation gets a time, since a small share of the draws tells the pace of the rest. Exact sums share their
tables in ways that no sample of them shows.
"""

from __future__ import annotations

import dataclasses
import math
import time
from collections.abc import Iterable

from sdtframe.graph.node import coordinates_of
from sdtframe.model.problem import Rule
from sdtframe.numerics.arrays import Array, distinct_rows
from sdtframe.risk.engine import Effort, python_seconds
from sdtframe.risk.simulation.engine import SimulationEngine
from sdtframe.runtime.progress import duration
from sdtframe.study.study import Study

WORTH_TELLING = 3.0  # seconds; of a shorter run, the grid is a small part
_PILOT_SECONDS = 0.5


class Outlook:
    """Of the designs that have been added."""

    def __init__(self) -> None:
        self.cells = self.draws = 0
        self.steps: dict[str, bool] = {}  # of the rest of a run, and whether this one takes them
        self.guess = (
            0.0  # the seconds of simulation, by the engine's own count; NaN if any cannot be foreseen
        )
        self._dearest: tuple[float, Study, list[Rule]] | None = None  # of the simulations

    def add(self, study: Study) -> None:
        rules, objectives = study.rules, [*study.objectives, *study.focused]
        simulated = [rule for rule in rules if not study.risk.is_exact(rule)]
        searches = bool(study.problem.subject_to) or any(own.summary != "mean" for own in objectives)
        steps = {
            "tunes parameters": any(rule.intervals for rule in rules),
            "searches for the worst states": searches,
            "tries to prove them": searches and len(simulated) < len(rules),
            "integrates against the prior": any(own.summary == "mean" for own in objectives),
        }
        self.steps = {step: taken or self.steps.get(step, False) for step, taken in steps.items()}
        self.cells += len(study.grid.points) * len(rules)
        self.draws = max(self.draws, study.effort.for_cells.draws * bool(simulated))
        self.guess += (own := _guess(study, simulated, study.grid.points, study.effort.for_cells))
        if own > (self._dearest[0] if self._dearest else 0):
            self._dearest = own, study, simulated

    def seconds(self) -> float | None:
        """Of the grid's simulated cells on one core, if that may be long and can be foreseen."""
        if self._dearest is None or not self.guess >= WORTH_TELLING:
            return None
        whole, study, rules = self._dearest
        draws = min(
            study.effort.for_cells.draws,
            max(Effort.draws, int(study.effort.for_cells.draws * _PILOT_SECONDS / whole)),
        )
        effort = dataclasses.replace(study.effort.for_cells, draws=draws)
        points = study.grid.points[
            :: max(1, round(whole * draws / study.effort.for_cells.draws / _PILOT_SECONDS))
        ]
        study.risk.measure(points[:1], rules, None, dataclasses.replace(effort, draws=2), None)  # loads code
        began = time.process_time()
        study.risk.measure(points, rules, None, effort, None)
        pace = (time.process_time() - began) / _guess(study, rules, points, effort)
        return None if study.failures else pace * self.guess

    def text(self, timed: bool) -> str:
        text = f"A run evaluates {self.cells:,} cell{'s' * (self.cells > 1)} on the grid"
        text += f", with {self.draws:,} draws for each that is simulated" * bool(self.draws)
        if timed and (seconds := self.seconds() or 0) >= WORTH_TELLING:
            text += f". Those alone take roughly {duration(float(f'{seconds:.1g}'))} of one core"
        if not (steps := [step for step, taken in self.steps.items() if taken]):
            return text + "."
        listed = " and ".join(filter(None, [", ".join(steps[:-1]), steps[-1]]))
        return f"{text}.\nIt also {listed}. The time for that cannot be known in advance."


def _guess(study: Study, rules: Iterable[Rule], points: Array, effort: Effort) -> float:
    """NaN where the work adapts to what it meets, as an oracle's does, or is a plugin's."""
    total = 0.0
    for rule in rules:
        plan = study.risk.evaluator.plan(study.risk.integrand(rule))
        engine, integrand = plan.engine, plan.integrand
        if (
            not isinstance(engine, SimulationEngine)
            or (rule.is_oracle and rule.intervals)
            or python_seconds(integrand.answer)
            or "plugin rows" in integrand.answer.traits
        ):
            return math.nan
        sampled = coordinates_of(integrand.variables)
        total += len(distinct_rows(points[:, sampled])[0]) * engine.seconds(integrand, effort)
    return total
