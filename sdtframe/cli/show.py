"""sdt show"""

from __future__ import annotations

import argparse

from sdtframe.cli import options as shared
from sdtframe.cube.storage import load_cube
from sdtframe.plugin.offers import Command


def _configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("cube", metavar="CUBE.nc", help="or CUBE.zarr, written by sdt run --out")
    shared.add_criteria(parser)
    shared.add_plugins(parser)
    shared.add_format(parser)


def _run(options: argparse.Namespace) -> None:
    shared.print_verdicts(
        shared.verdicts_of(load_cube(options.cube), options.criterion, options.plugin), options.format
    )


COMMAND = Command("show", "Apply criteria to a saved cube.", _configure, _run)
