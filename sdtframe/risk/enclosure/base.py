"""What every enclosure of a risk has in common."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

import sdtframe.graph.enclosures  # noqa: F401  (declares the rules)
from sdtframe.graph.boxes import Boxes
from sdtframe.graph.frame import Frame
from sdtframe.graph.node import Node, leaves_of, walk
from sdtframe.model.tasks import Guess, Integrand
from sdtframe.numerics.arrays import Array
from sdtframe.numerics.enclosure import Enclosure

_UNLISTED = 1e-300  # an endless support is listed down to about this probability


def largest_parts(nodes: Iterable[Node], wanted: Callable[[Node], Any]) -> Iterator[Node]:
    """The numbers and actions within `nodes` that are `wanted`, and are no part of another such."""
    seen: set[Node] = set()
    pending = list(nodes)
    while pending:
        if (node := pending.pop()) not in seen:
            seen.add(node)
            if node.kind in ("number", "action") and wanted(node):
                yield node
                pending += filter(None, [node.present])
            else:
                pending += node.parts


def each_share(value: Any, change: Callable[[Array], Any]) -> Any:
    """Changes a number, or the probability of each action."""
    return tuple(map(change, value)) if isinstance(value, tuple) else change(value)


def with_unlisted(mean: Enclosure, largest: Array) -> Enclosure:
    """Allows for the samples too improbable to list, where a loss has grown so large that they may count."""
    error = np.where(largest > _UNLISTED**-0.5, _UNLISTED * largest, 0)
    return mean.nudged(error, mean.low - error, mean.high + error) if error.any() else mean


class EnclosedRisk:
    """One integrand's expectation over boxes. By itself it serves where no sample is left to average over."""

    integrals = 0  # variables that it needs after those of the state
    integrates = False  # the engine's own values are only estimated
    foreseen = 0.0  # work on boxes that is likely to be needed, where that can be told before the setup
    setup = 0.0  # the work that is still to do before the first box

    def __init__(self, integrand: Integrand) -> None:
        self.integrand, self.task = integrand, integrand.task
        roots = [integrand.answer, *self.task.inputs]
        self.steps = 3 + sum(
            node.size
            for node in walk(roots, through_variables=True)
            if not node.roles <= {"visible", "hidden"}
        )
        self._of_state = list(largest_parts(roots, lambda node: node.roles == {"state"} and not node.draws))
        self._benchmark_reads_sample = bool(leaves_of(self.task.inputs, "visible", "hidden"))
        # Then regret is computed as risk less the benchmark's, and risk needs no benchmark.
        self.by_difference = isinstance(self.task, Guess) and not (
            self.task.has_features or self._benchmark_reads_sample
        )

    def work_per_box(self, terms: int) -> float:
        """A first guess, for polynomials of so many terms."""
        return 3 * self.steps * (terms + 6) * (1 + getattr(self.task, "slopes", 0))

    def __call__(self, boxes: Boxes, measure: str, accuracy: Array) -> Enclosure:
        """Regret or risk in each box. An integral may stop once its own error is below `accuracy`."""
        return self.loss(self.entered(Frame(boxes), measure), measure)

    def entered(self, frame: Frame, measure: str) -> Frame:
        """The frame, with all that is of the state alone evaluated: its comparisons are ones to branch on."""
        frame = self.task.enter(frame)
        for node in self._of_state:
            frame[node]
        smooth = isinstance(self.task, Guess) and self.task.kind.quadratic
        if not (self._benchmark_reads_sample or smooth or (self.by_difference and measure == "risk")):
            with frame.points.variables.branches.at("benchmark"):
                self.task.lowest(frame)
        return frame

    def loss(self, frame: Frame, measure: str) -> Enclosure:
        """(samples…, box), in a frame that has been entered."""
        boxes: Boxes = frame.points
        return boxes.enclose(getattr(self.task, measure)(frame, self.integrand.answer))

    def from_features(self, frame: Frame, expected: Any, centre: Array, measure: str) -> Enclosure:
        """From the expected features (box × feature), in a frame that has been entered."""
        boxes: Boxes = frame.points
        expected = expected.reshape(len(boxes), -1, *self.integrand.feature_shape)
        regret = self.task.regret_from(frame, [expected[:, k] for k in range(expected.shape[1])], centre)
        return boxes.enclose(regret + self.task.oracle_risk(frame) if measure == "risk" else regret)
