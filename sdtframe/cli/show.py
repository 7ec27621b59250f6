"""sdt show"""

from __future__ import annotations

import argparse
from typing import Any

import numpy as np

from sdtframe.cli import options as shared
from sdtframe.cube.storage import load_cube
from sdtframe.language.parser import parse_statements
from sdtframe.model.arguments import bind_named
from sdtframe.model.calls import check_call
from sdtframe.model.checker import named_criterion
from sdtframe.model.expressions import Context, Scope
from sdtframe.plugin.offers import Command
from sdtframe.plugin.registry import Registry


def _configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("cube", metavar="CUBE.nc", help="or CUBE.zarr, written by sdt run --out")
    parser.add_argument(
        "--criterion",
        action="append",
        default=[],
        metavar="NAME[(ARGS)]",
        help="as in a model (default: the model's own)",
    )
    shared.add_plugins(parser)
    shared.add_format(parser)


def parse_criterion(text: str, registry: Registry) -> tuple[str, dict[str, Any]]:
    body = parse_statements(f"criterion {text}", "--criterion")[0].children[0]
    offer, scope = named_criterion(registry, body), Scope(Context(registry, check_call, {}), {})
    arguments = bind_named(body, offer.signature())
    return offer.name, {
        key: np.asarray(scope.fixed(value, "an argument").value).tolist() for key, value in arguments.items()
    }


def _run(options: argparse.Namespace) -> None:
    registry = Registry(options.plugin)
    shared.print_verdicts(
        load_cube(options.cube), options, [parse_criterion(text, registry) for text in options.criterion]
    )


COMMAND = Command("show", "Apply criteria to a saved cube.", _configure, _run)
