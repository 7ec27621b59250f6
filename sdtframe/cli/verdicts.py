"""How `sdt run` and `sdt show` print what a cube says."""

from __future__ import annotations

import argparse
import json
import re
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from sdtframe.cli import options as shared
from sdtframe.errors import SdtError
from sdtframe.report.formats import format_rows
from sdtframe.report.layouts import format_wide, readable_state_rows
from sdtframe.report.verdicts import cautions, format_verdicts, verdict_rows
from sdtframe.study.revisit import state_rows

if TYPE_CHECKING:
    import xarray as xr


def add_output(parser: argparse.ArgumentParser) -> None:
    shared.add_format(parser)
    shared.add_digits(parser)
    parser.add_argument(
        "--wide", action="store_true", help="a row for each design, and a column for each predictor"
    )
    parser.add_argument(
        "--state",
        action="append",
        default=[],
        metavar="NAME=V[,NAME=V…]",
        help="also give risk, regret and the reports in this state; may be repeated",
    )


def checked_output(options: argparse.Namespace) -> list[dict[str, Any]]:
    """The states that --state names. It is called before a run too, so that a slip costs none."""
    if options.wide and options.format in ("csv", "json"):
        raise SdtError(
            f"--wide is for reading, and {options.format} keeps a row for each predictor and design"
        )
    return [
        {
            name: _numbers(name, value)
            for name, value in shared.pairs("--state", re.split(r",(?![^\[]*\])", text)).items()
        }
        for text in options.state
    ]


def _numbers(name: str, text: str) -> Any:
    try:
        return json.loads(text) if text.startswith("[") else float(text)
    except ValueError:
        raise SdtError(f"--state {name}={text}: write a number, or a vector as [0.1, 0.9]") from None


def print_cube(cube: xr.Dataset, criteria: Sequence[str], options: argparse.Namespace) -> None:
    verdicts, style, digits = (
        shared.verdicts_of(cube, criteria, options.plugin),
        options.format,
        options.digits,
    )
    named: list[dict[str, Any]] = []
    try:
        named = [row for state in checked_output(options) for row in state_rows(cube, state, options.plugin)]
    finally:  # a state that is not the model's does not cost the verdict
        if named and style in ("csv", "json"):
            rows = [
                *verdict_rows(verdicts, style == "json"),
                *({"criterion": "state"} | row for row in named),
            ]
            sys.stdout.write(format_rows(rows, style))
        else:
            sys.stdout.write(
                (format_wide if options.wide else format_verdicts)(verdicts, style, digits=digits)
            )
            sys.stdout.write("\n" + format_rows(readable_state_rows(named, digits), style) if named else "")
        if style != "table" or options.wide:  # the plain table holds its cautions
            shared.print_warnings(cautions(verdicts))
