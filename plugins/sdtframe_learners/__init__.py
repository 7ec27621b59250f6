"""Learners, an audit of their validation, and state spaces of functions. See docs/learning.md."""

import sdtframe

from . import bridge, native
from .audit import audited, pick
from .bridge import from_estimator
from .comparison.command import COMMAND
from .comparison.figure import plot_comparison
from .comparison.study import compare
from .comparison.summary import summarise
from .function_spaces import BoundedVariation, Compositional, Lipschitz, compose, interpolate
from .rows import Cutoff, LossArguments, class_cutoff, learn

__all__ = [
    "Cutoff",
    "LossArguments",
    "audited",
    "class_cutoff",
    "compare",
    "from_estimator",
    "learn",
    "plot_comparison",
    "summarise",
]


@sdtframe.hookimpl
def sdt_predictors() -> list[sdtframe.Predictor]:
    unordered = (native.least_squares, native.kernel_regression, native.nearest_neighbours)
    learners = [
        *(sdtframe.Predictor(f, features="features", batched=True, order_invariant=True) for f in unordered),
        sdtframe.Predictor(native.maximum_score, features="features", batched=True),
        sdtframe.Predictor(bridge.sklearn, features="features", check=bridge.check_call),
    ]
    return [offer for learner in learners for offer in audited(learner)]


@sdtframe.hookimpl
def sdt_functions() -> list[sdtframe.Function]:
    return [
        sdtframe.Function(pick, ranks={"claims": 1, "answers": 1}),
        sdtframe.Function(interpolate, ranks={"values": 1}),
        sdtframe.Function(compose, ranks={"weights": 1, "x": 1, "layers": 1}),
    ]


@sdtframe.hookimpl
def sdt_commands() -> list[sdtframe.Command]:
    return [COMMAND]


@sdtframe.hookimpl
def sdt_state_families() -> list[sdtframe.StateFamily]:
    return [
        sdtframe.StateFamily(Lipschitz, "lipschitz"),
        sdtframe.StateFamily(BoundedVariation, "bounded_variation"),
        sdtframe.StateFamily(Compositional, "compositional"),
    ]
