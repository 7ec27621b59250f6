"""The `sdt` command. Each subcommand is a module with a COMMAND; plugins add theirs through a hook."""

from __future__ import annotations

import argparse
import gc
import importlib.metadata
import io
import os
import sys
from collections.abc import Sequence
from contextlib import nullcontext

from sdtframe.cli import (
    apply,
    check,
    checkpoints,
    design,
    new,
    plot,
    plugins,
    replay,
    report,
    run,
    show,
    size,
    solve,
)
from sdtframe.cube.storage import is_zarr
from sdtframe.errors import SdtError, refusing_exit
from sdtframe.plugin import sources
from sdtframe.plugin.registry import Registry
from sdtframe.runtime import interrupts
from sdtframe.runtime.checkpoints import telling_of_reuse

COMMANDS = [
    new.COMMAND,
    run.COMMAND,
    check.COMMAND,
    show.COMMAND,
    plot.COMMAND,
    report.COMMAND,
    solve.COMMAND,
    size.COMMAND,
    design.COMMAND,
    apply.COMMAND,
    replay.COMMAND,
    checkpoints.COMMAND,
    plugins.COMMAND,
]


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="sdt", description="Judge predictors across every sample and every population."
    )
    parser.add_argument(
        "--version", action="version", version=f"sdtframe {importlib.metadata.version('sdtframe')}"
    )
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    for command in (*COMMANDS, *Registry().commands.values()):
        if command.name in subparsers.choices:
            raise SdtError(f"a plugin offers the command '{command.name}', which sdt already has")
        subparser = subparsers.add_parser(command.name, help=command.help, description=command.help)
        command.configure(subparser)
        subparser.set_defaults(command=command)
    return parser


def program() -> int:
    """`main`, as the whole process. The collector would spend a third of a second on what the imports make."""
    gc.set_threshold(100_000)
    interrupts.end_on_interrupt()
    status = main(whole_process=True)
    gc.freeze()
    return status


class _NoDaskArrays:
    """Not a None in `sys.modules`, which SciPy would take for the module."""

    def find_spec(self, name: str, path: object, target: object = None) -> None:
        if name == "dask.array":
            raise ModuleNotFoundError(f"this command leaves out {name}", name=name)


def _leave_out_dask_arrays(options: argparse.Namespace) -> None:
    """xarray imports them if it can, which takes a fifth of a small run. Only Zarr cubes and foreign code use them."""
    installed = (entry.module for entry, _ in sources.installed_plugins(tuple(sys.path)))
    foreign = any(map(vars(options).get, ("plugin", "scheduler"))) or not all(
        map(sources.is_bundled, installed)
    )
    lazy = any(isinstance(value, str) and is_zarr(value) for value in vars(options).values())
    if not (foreign or lazy or options.command is replay.COMMAND):
        sys.meta_path.insert(0, _NoDaskArrays())


def main(arguments: Sequence[str] | None = None, *, whole_process: bool = False) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    try:
        options = _parser().parse_args(arguments)
        if whole_process and options.command in COMMANDS:
            _leave_out_dask_arrays(options)
        # A plugin's own command may well end with sys.exit().
        with refusing_exit() if options.command in COMMANDS else nullcontext(), telling_of_reuse():
            replay.run_and_record(options)
        sys.stdout.flush()
    except SdtError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    except MemoryError:
        print("error: out of memory. Use a smaller grid, or fewer designs or predictors.", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        return interrupts.STATUS
    except BrokenPipeError:  # the reader, such as head, has all it wants
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return 0
