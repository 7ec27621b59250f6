"""Statistical decision theory, computed: judge predictors across every sample and every population."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from sdtframe.cube.storage import check_cube_path, load_cube, save_cube
from sdtframe.cube.summaries import average, cells, competitors, worst
from sdtframe.errors import ModelError, PredictorFailure, SdtError
from sdtframe.graph.algebra import Expression, Law
from sdtframe.model.model import Model, load, parse
from sdtframe.numerics.caching import cached_property
from sdtframe.numerics.enclosure import Enclosure, NoEnclosure, from_derivative, monotone, ranges, within
from sdtframe.numerics.kernels import compiled
from sdtframe.numerics.quadrature import normal_expectation
from sdtframe.numerics.rounding import clipped, difference, exceeds, whole
from sdtframe.numerics.special import beta_logit
from sdtframe.plugin.column import Column
from sdtframe.plugin.distribution import Certain, Distribution, Pick
from sdtframe.plugin.enclosed import EnclosedDistribution, EnclosedLoss
from sdtframe.plugin.hookspecs import hookimpl
from sdtframe.plugin.loss import LossFunction
from sdtframe.plugin.offers import Command, Criterion, Function, Loss, Objective, Predictor, StateFamily
from sdtframe.plugin.operation import declare, encloses
from sdtframe.plugin.region import Region
from sdtframe.plugin.simulator import Simulator
from sdtframe.report.formats import FORMATS, format_rows, with_error
from sdtframe.report.frames import tidy
from sdtframe.report.layouts import format_wide
from sdtframe.report.notebook import summary
from sdtframe.report.verdicts import format_verdicts
from sdtframe.study.external import ExternalStudy
from sdtframe.study.replay import replay
from sdtframe.study.revisit import at_state
from sdtframe.study.run import evaluate
from sdtframe.study.verdict import reduce

if TYPE_CHECKING:
    from sdtframe import plot as plot
    from sdtframe import testing as testing
    from sdtframe.cli.options import add_table_options, add_workers, connected
    from sdtframe.data.columns import (
        column_faults,
        describe_faults,
        find_column,
        holds_numbers,
        numeric_columns,
        row_labels,
    )
    from sdtframe.data.tables import read_table
    from sdtframe.data.writing import write_beside, write_table
    from sdtframe.optimal.rule import OptimalRule, load_rule
    from sdtframe.plot.page import write_report as write_report
    from sdtframe.study.design import best_design
    from sdtframe.study.size import size
    from sdtframe.study.solution import Solution
    from sdtframe.study.solve import solve

# Names whose modules import heavy libraries, and are loaded on first use.
_LAZY = {
    "OptimalRule": "sdtframe.optimal.rule",
    "Solution": "sdtframe.study.solution",
    **dict.fromkeys(["add_table_options", "add_workers", "connected"], "sdtframe.cli.options"),
    "best_design": "sdtframe.study.design",
    "load_rule": "sdtframe.optimal.rule",
    "size": "sdtframe.study.size",
    "solve": "sdtframe.study.solve",
    "write_report": "sdtframe.plot.page",  # like `plot`, not in __all__: it needs an extra
    "read_table": "sdtframe.data.tables",
    **dict.fromkeys(["write_beside", "write_table"], "sdtframe.data.writing"),
    **dict.fromkeys(
        ["column_faults", "describe_faults", "find_column", "holds_numbers", "numeric_columns", "row_labels"],
        "sdtframe.data.columns",
    ),
}

__all__ = [
    "FORMATS",
    "Certain",
    "Column",
    "Command",
    "Criterion",
    "Distribution",
    "EnclosedDistribution",
    "EnclosedLoss",
    "Enclosure",
    "ExternalStudy",
    "Expression",
    "Function",
    "Law",
    "Loss",
    "LossFunction",
    "Model",
    "ModelError",
    "NoEnclosure",
    "Objective",
    "OptimalRule",
    "Pick",
    "Predictor",
    "PredictorFailure",
    "Region",
    "SdtError",
    "Simulator",
    "Solution",
    "StateFamily",
    "add_table_options",
    "add_workers",
    "at_state",
    "average",
    "best_design",
    "beta_logit",
    "cached_property",
    "cells",
    "check_cube_path",
    "column_faults",
    "competitors",
    "clipped",
    "compiled",
    "connected",
    "declare",
    "describe_faults",
    "difference",
    "encloses",
    "evaluate",
    "exceeds",
    "find_column",
    "format_rows",
    "format_verdicts",
    "format_wide",
    "holds_numbers",
    "hookimpl",
    "load",
    "load_cube",
    "load_rule",
    "from_derivative",
    "monotone",
    "normal_expectation",
    "numeric_columns",
    "parse",
    "ranges",
    "read_table",
    "reduce",
    "replay",
    "row_labels",
    "save_cube",
    "size",
    "solve",
    "summary",
    "tidy",
    "whole",
    "within",
    "with_error",
    "worst",
    "write_beside",
    "write_table",
]


def __getattr__(name: str) -> Any:
    if name in ("plot", "testing"):
        return importlib.import_module(f"sdtframe.{name}")
    if name not in _LAZY:
        raise AttributeError(f"module 'sdtframe' has no attribute {name!r}")
    return getattr(importlib.import_module(_LAZY[name]), name)
