"""A task as numbers: for each state, what a wrong answer costs.

Regret is either Σ weight × (answer − value)², or Σ weight × Σ probability of an action × its value.
Both are read off the loss by calling it, so the solver knows no loss by name.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from sdtframe.graph.frame import Frame, core_shape
from sdtframe.model.tasks import Choose, Guess, Task
from sdtframe.numerics.arrays import Array, weigh

_PROBES = (-1e4, -37.0, -1.0, -0.03, 0.011, 0.4, 6.0, 900.0)  # in steps from the best answer


@dataclass
class Stakes:
    """`weight` is (samples…, state, member, [rows], elements…). `value` has an action axis in front."""

    weight: Array
    value: Array


def is_quadratic(task: Task) -> bool:
    return isinstance(task, Guess) and not task.kind.classifies


def answer_shape(task: Task) -> tuple[int, ...]:
    return task.target.shape if isinstance(task, Guess) else ()


def stakes_of(task: Task, frame: Frame) -> Stakes:
    """`frame` has been entered by the task."""
    if isinstance(task, Choose):
        weights = np.ones(()) if task.population is None else task.population.weights(frame)
        return _spread(weights, task.gaps(frame), (len(frame.points), 1))
    assert isinstance(task, Guess)
    target, population = task.target, task.population
    if task.kind.joint:
        raise _unsolvable(task)
    task.oracle_risk(frame)  # reports a loss that does not suit the outcome
    loss, outcome = frame[task.loss], task.outcome(frame)
    lowest = loss.lowest(outcome)
    core = core_shape(frame, target)
    share = np.full((1,) * len(core), 1 / math.prod(target.full_shape))
    if target.rows is not None and target.rows in frame.counts:
        counts = frame.counts[target.rows]
        share = share * counts.reshape(counts.shape + (1,) * len(target.shape))
    if population is not None and population.members > 1:
        members = population.weights(frame)
        share = share * members.reshape(members.shape + (1,) * len(core))
    tail = (len(frame.points), 1 if population is None else population.members, *core)

    def regret(answer: Array | float) -> Array:
        return np.asarray(loss.regret(np.asarray(answer, float), outcome, lowest), float)

    def check(found: Array, expected: Array, size: Array) -> None:
        if not ((np.abs(found - expected) <= 1e-7 * size + 1e-9 * np.abs(lowest)) | (share == 0)).all():
            raise _unsolvable(task)

    if task.kind.classifies:
        no, yes = regret(0), regret(1)
        for chance in (0.2, 0.7):
            check(regret(chance), no + chance * (yes - no), no + yes)
        return _spread(share, [no, yes], tail)
    if np.isfinite(task.kind.answers).any():
        raise _unsolvable(task)
    best = np.asarray(outcome.mean(), float)
    step = np.maximum(1, np.abs(best))
    curvature = regret(best + step) / step**2
    for probe in _PROBES:
        check(regret(best + probe * step), curvature * (probe * step) ** 2, curvature * (probe * step) ** 2)
    return _spread(weigh(share, curvature), [best], tail)


def _spread(weight: Array, values: list[Array], tail: tuple[int, ...]) -> Stakes:
    shape = np.broadcast_shapes(weight.shape, tail, *(np.shape(value) for value in values))
    return Stakes(np.broadcast_to(weight, shape), np.nan_to_num([np.broadcast_to(v, shape) for v in values]))


def _unsolvable(task: Guess) -> Exception:
    return task.loss.span.error(
        "the best possible rule cannot be found under this loss",
        "It can under squared loss, misclassification and choose.",
    )
