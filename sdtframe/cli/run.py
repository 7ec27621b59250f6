"""sdt run"""

from __future__ import annotations

import argparse
import functools
from pathlib import Path

from sdtframe.cli import options as shared
from sdtframe.cli.verdicts import add_output, checked_output, print_cube
from sdtframe.cube.storage import check_cube_path, is_zarr, save_cube
from sdtframe.errors import SdtError
from sdtframe.plugin.offers import Command
from sdtframe.study.failed import despite_failure
from sdtframe.study.run import evaluate


def _configure(parser: argparse.ArgumentParser) -> None:
    shared.add_model(parser)
    shared.add_method(parser)
    parser.add_argument(
        "--precision",
        type=float,
        metavar="SE",
        help="add draws until each value has at most this standard error",
    )
    parser.add_argument(
        "--prove",
        action="store_true",
        help="spend whatever a proof of each maximum takes, or say what prevents one",
    )
    shared.add_workers(parser)
    parser.add_argument(
        "--out", metavar="CUBE.nc", help="save the cube; one named CUBE.zarr may be larger than memory"
    )
    add_output(parser)


def _run(options: argparse.Namespace) -> None:
    model = shared.load_model(options)
    checked_output(options)
    if options.out is not None:
        if Path(options.out).resolve() in shared.input_files(options) or options.out.endswith(".sdt"):
            raise SdtError(f"--out {options.out} would overwrite an input. Name a .nc file.")
        check_cube_path(options.out)
    streams = options.out is not None and is_zarr(options.out)
    with shared.connected(options) as client:
        run = functools.partial(
            evaluate,
            model,
            precision=options.precision,
            prove=options.prove,
            out=options.out if streams else None,
            **shared.run_arguments(options, client),
        )
        cube, failure = despite_failure(run)
    try:
        if options.out is not None and not streams:
            save_cube(cube, options.out)
    finally:  # the verdict is worth having even if the disk is full
        print_cube(cube, (), options)
    if failure is not None:
        raise failure


COMMAND = Command("run", "Evaluate a model, and print the verdict.", _configure, _run)
