"""sdt show"""

from __future__ import annotations

import argparse

from sdtframe.cli import options as shared
from sdtframe.cli.verdicts import add_output, checked_output, print_cube
from sdtframe.cube.storage import load_cube
from sdtframe.plugin.offers import Command


def _configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("cube", metavar="CUBE.nc", help="or CUBE.zarr, written by sdt run --out")
    shared.add_criteria(parser)
    shared.add_plugins(parser)
    add_output(parser)


def _run(options: argparse.Namespace) -> None:
    checked_output(options)
    print_cube(load_cube(options.cube), options.criterion, options)


COMMAND = Command("show", "Apply criteria to a saved cube.", _configure, _run)
