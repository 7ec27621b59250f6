"""Options that several subcommands share."""

from __future__ import annotations

import argparse
import json
import re
import sys
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import sdtframe
from sdtframe import limits
from sdtframe.errors import SdtError
from sdtframe.model.criteria import parse_criterion
from sdtframe.model.data import TableFile
from sdtframe.model.model import Model, load
from sdtframe.plugin.registry import Registry
from sdtframe.report.formats import FORMATS
from sdtframe.risk.evaluator import METHODS
from sdtframe.runtime.workers import connect
from sdtframe.study.verdict import quiet_verdicts

if TYPE_CHECKING:
    import xarray as xr


def add_plugins(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--plugin", action="append", default=[], metavar="FILE", help="a Python file of plugins"
    )


def add_table_options(parser: argparse.ArgumentParser) -> None:
    """The `decimal` and `encoding` of `read_table`."""
    parser.add_argument(
        "--decimal",
        choices=(".", ","),
        metavar="MARK",
        help="the decimal mark, where a table leaves it in doubt",
    )
    parser.add_argument("--encoding", help="of a table that is not in UTF-8, UTF-16 or Windows-1252")


def add_model(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a .sdt file")
    parser.add_argument(
        "--set", action="append", default=[], metavar="NAME=V[,V…]", help="override a const or a design"
    )
    parser.add_argument(
        "--data", action="append", default=[], metavar="NAME=FILE", help="bind a table to a data statement"
    )
    add_table_options(parser)
    parser.add_argument(
        "--rule",
        action="append",
        default=[],
        metavar="NAME=FILE",
        help="a rule from sdt solve, as a predictor",
    )
    add_plugins(parser)


def add_method(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--method", choices=METHODS, default="auto", help="default: exact wherever that is practical"
    )
    parser.add_argument(
        "--draws",
        type=int,
        metavar="N",
        help="simulated samples in each state (default: 2000; fewer where they are dear)",
    )
    parser.add_argument("--seed", type=int, default=0, metavar="S", help="of the simulation (default: 0)")


def add_workers(parser: argparse.ArgumentParser) -> None:
    """Where the work is done, and where it is kept."""
    where = parser.add_mutually_exclusive_group()
    where.add_argument("--workers", type=int, metavar="N", help="cores to use (default: all)")
    where.add_argument(
        "--scheduler", metavar="ADDRESS", help="a dask scheduler to run on, or its scheduler file"
    )
    which = parser.add_mutually_exclusive_group()
    which.add_argument(
        "--checkpoint", metavar="FOLDER", help="keep finished work here (default: in your cache)"
    )
    which.add_argument(
        "--no-checkpoint",
        dest="checkpoint",
        action="store_const",
        const=False,
        help="neither keep nor reuse finished work",
    )


def add_criteria(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--criterion",
        action="append",
        default=[],
        metavar="NAME[(ARGS)]",
        help="as in a model (default: the model's own)",
    )


def add_format(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--format", choices=FORMATS, default="table")


def add_digits(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--digits",
        type=int,
        choices=range(16),
        metavar="N",
        help="decimals, in the formats that are for reading",
    )


def pairs(option: str, given: Sequence[str]) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for text in given:
        name, _, value = (part.strip() for part in text.partition("="))
        if not name or not value:
            raise SdtError(f"{option} {text}: write {option} NAME=VALUE")
        if name in pairs:
            raise SdtError(f"{option} gives '{name}' twice. Write several values as {name}=1,2.")
        pairs[name] = value
    return pairs


def _values(name: str, text: str) -> Any:
    if text.startswith("[["):
        try:
            return json.loads(text)
        except (ValueError, RecursionError):
            raise SdtError(f"--set {name}: write a matrix as [[1, 0], [0, 1]]") from None
    values: list[Any] = []
    for item in (item.strip() for item in text.strip("[]{}").removesuffix(",").split(",")):
        if re.fullmatch(r"0\d+", item):
            raise SdtError(
                f"--set {name}={text}: commas separate values. Write 1000 and 0.05, not 1,000 and 0,05."
            )
        if ends := re.fullmatch(r"(-?\d{1,15})\.\.(-?\d{1,15})", item):
            values += range(int(ends[1]), int(ends[2]) + 1)[: limits.ELEMENTS + 1]
        else:
            values.append({"true": 1, "false": 0}.get(item, item.strip("\"'")))
    return values


def load_model(options: argparse.Namespace) -> Model:
    overrides = {name: _values(name, text) for name, text in pairs("--set", options.set).items()}
    rules = {name: sdtframe.load_rule(path) for name, path in pairs("--rule", options.rule).items()}
    offers = [rule.predictor(name) for name, rule in rules.items()]
    data = {
        name: TableFile(path, options.decimal, options.encoding)
        for name, path in pairs("--data", options.data).items()
    }
    with warnings.catch_warnings(record=True, action="always", category=UserWarning) as remarks:
        model = load(options.model, overrides, [*options.plugin, *offers], data)
        for name, rule in rules.items():
            model = rule.added_to(model, name)
    print_warnings(remark.message for remark in remarks)
    options.registry = model.registry  # for the record of a failure
    return model


@contextmanager
def connected(options: argparse.Namespace) -> Iterator[Any]:
    """The client that --scheduler asks for, or None."""
    if options.scheduler is None:
        yield None
        return
    with connect(options.scheduler) as client:
        yield client


def run_arguments(options: argparse.Namespace, client: Any) -> dict[str, Any]:
    """The keywords that `evaluate`, `solve`, `size` and `best_design` share."""
    given = {name: getattr(options, name) for name in ("draws", "seed", "method", "workers", "checkpoint")}
    return {name: value for name, value in given.items() if value is not None} | {
        "client": client,
        "progress": True,
    }


def input_files(options: argparse.Namespace) -> set[Path]:
    """What `load_model` reads, which no output may replace."""
    tables = pairs("--data", options.data).values()
    workbooks = (table.rpartition("#")[0] for table in tables if "#" in table)
    paths = (options.model, *options.plugin, *tables, *workbooks, *pairs("--rule", options.rule).values())
    return {Path(path).resolve() for path in paths}


def verdicts_of(cube: xr.Dataset, criteria: Sequence[str], plugins: list[str]) -> list[xr.Dataset]:
    """Under `criteria` as typed, or else those that the run was made for."""
    return quiet_verdicts(cube, plugins, [parse_criterion(text, Registry(plugins)) for text in criteria])


def print_warnings(messages: Iterable[object]) -> None:
    for message in messages:
        print(f"warning: {message}", file=sys.stderr)
