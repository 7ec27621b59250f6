"""Explains why an answer was unusable on one sample."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from sdtframe.errors import PredictorFailure, Span, describe
from sdtframe.graph import actions, arithmetic, logic, reductions
from sdtframe.graph.frame import Frame, core_shape, pick, widen
from sdtframe.graph.node import Block, Node, walk
from sdtframe.graph.variables import assignments, shown, state_words
from sdtframe.model.problem import Problem
from sdtframe.model.tasks import Integrand
from sdtframe.numerics.arrays import Array

_MOST_ROWS_KEPT = 10_000_000


@dataclass
class Scene:
    """All that an answer read when it failed: enough to evaluate it again."""

    integrand: Integrand
    point: Array
    bound: dict[Node, Array]
    counts: dict[Block, Array]


@dataclass
class Evidence:
    subject: str
    reason: str
    advice: str
    span: Span
    point: Array
    sample: dict[str, tuple[Array, Array | None]]  # name → values, and how many rows hold each
    scene: Scene


class Failed(Exception):
    """Carries Evidence from a worker to the evaluator, which knows the names of the states."""

    def for_user(self, problem: Problem) -> PredictorFailure:
        evidence: Evidence = self.args[0]
        state = problem.describe(evidence.point)
        facts = {"state": state, "design": problem.design}
        lines = [f"  {title}: {assignments(items)}" for title, items in facts.items() if items]
        lines += [f"  sample: {name} = {_sample_words(*column)}" for name, column in evidence.sample.items()]
        problem_words = f"the {evidence.subject} fails on a sample that can occur: {evidence.reason}"
        error = PredictorFailure(
            evidence.span.message(problem_words, "\n".join([*lines, evidence.advice]).rstrip())
        )
        name = label_of(evidence.subject) or evidence.subject.split("'")[1]
        error.predictor, error.state, error.design = name, state, problem.design
        error.scene = evidence.scene
        error.sample = {
            name: values if counts is None else np.repeat(values, counts, 0)
            for name, (values, counts) in evidence.sample.items()
            if counts is None or counts.sum() <= _MOST_ROWS_KEPT
        }
        return error


def label_of(subject: str) -> str | None:
    """Of the predictor or oracle that an integrand is about, if it is about one."""
    return match[1] if (match := re.search(r"(?:predictor|oracle) '(.*)'$", subject)) else None


def _sample_words(values: Array, counts: Array | None) -> str:
    if counts is not None and counts.sum() > 24:
        words = ", ".join(
            f"{count} rows of {shown(value)}" for value, count in zip(values, counts, strict=True) if count
        )
    else:
        words = shown(values if counts is None else np.repeat(values, counts, 0))
    return words.replace("nan", "missing")


def failure(frame: Frame, integrand: Integrand, bad: Array) -> Failed:
    """`bad` marks samples…, state and member; the first marked one is explained.

    Where the answer is usable, the fault is the loss's, and that is raised as an error in the model.
    """
    index = tuple(int(at) for at in np.argwhere(np.atleast_2d(bad))[0])
    losses = [part for part in integrand.task.inputs if part.kind == "loss"]
    if losses and not pick(np.asarray(integrand.task.unusable(frame, integrand.answer)), index, 0):
        answer = shown(_Diagnosis(frame, index)._value(integrand.answer))
        where = state_words(
            frame,
            walk([*integrand.task.inputs, *integrand.variables], through_variables=True),
            index[-2] % len(frame.points),
        )
        raise losses[0].span.error(
            f"this loss is undefined, or infinite for the benchmark too, when the answer is {answer}{where}",
            "It may divide by 0 there. Narrow the range of the states, or guard the loss with if or max.",
        )
    sample = {}
    for variable in integrand.variables:
        if not variable.detail.name.startswith("observed("):
            counts = frame.counts.get(variable.rows) if variable.rows else None
            values = pick(widen(frame.filled(variable), core_shape(frame, variable)), index, variable.core)
            sample[variable.detail.name] = (
                np.array(values),
                None if counts is None else pick(counts, index, 1).astype(int),
            )
    node, reason, advice = _Diagnosis(frame, index).cause(integrand)
    point = frame.points[index[-2] % len(frame.points)]
    bound = {
        leaf: np.array(pick(widen(frame[leaf], core_shape(frame, leaf)), index, leaf.core))[None, None, None]
        for own in integrand.answer.leaves
        for leaf in filter(None, (own, own.present))
    }
    rows = {block: pick(counts, index, 1)[None, None, None] for block, counts in frame.counts.items()}
    scene = Scene(integrand, point, bound, rows)
    return Failed(Evidence(integrand.subject, reason, advice, node.span, point, sample, scene))


class _Diagnosis:
    def __init__(self, frame: Frame, index: tuple[int, ...]) -> None:
        self.frame, self.index = frame, index

    def _value(self, node: Node, filled: bool = False) -> Array:
        if node.kind == "action":
            return np.array([pick(share, self.index, 0) for share in self.frame[node]], float)
        whole = self.frame.filled(node) if filled else self.frame[node]
        value = pick(widen(whole, core_shape(self.frame, node)), self.index, node.core)
        if node.rows in self.frame.counts:
            value = value[pick(self.frame.counts[node.rows], self.index, 1) > 0]
        return value

    def _undefined(self, node: Node) -> bool:
        if node.kind in ("number", "action"):
            return not np.isfinite(self._value(node)).all()
        return any(map(self._undefined, node.args))

    def cause(self, integrand: Integrand) -> tuple[Node, str, str]:
        node = integrand.answer
        if not self._undefined(node):
            if np.isnan(self._value(node, filled=True)).any():
                return node, "its answer is missing", "Answer in that case too: if observed(y) then … else …"
            return node, f"it gave {shown(self._value(node))}, and must give {integrand.task.requirement}", ""
        while True:
            errors = self.frame.errors.get(node.key)
            if errors is not None and isinstance(error := pick(errors, self.index, 0), Exception):
                return node, f"{node.detail.offer.name} raised {describe(error)}", ""
            if (short := reductions.lacks_rows(self.frame, node)) is not None and pick(
                short, self.index, node.core
            ).any():
                return (
                    node,
                    f"there are too few observed rows for {node.detail[0]}",
                    "Say what it is then, with default = …",
                )
            inner = next(filter(self._undefined, self._taken(node)), None)
            if inner is None:
                value = "undefined" if np.isnan(self._value(node)).any() else "infinite"
                return node, f"this is {value}", "Answer in that case too, with if … then … else …"
            node = inner

    def _taken(self, node: Node) -> tuple[Node, ...]:
        if node.variable:
            return ()
        if actions.is_conditional(node) or (arithmetic.function_of(node) is logic.select and not node.core):
            condition: Any = self._value(node.args[0])
            return (node.args[0], node.args[1 if condition else 2])
        return node.args
