"""sdt report"""

from __future__ import annotations

import argparse

from sdtframe.cli import options as shared
from sdtframe.cli.plot import add_figure_options, opened_cube, solution_of
from sdtframe.errors import SdtError
from sdtframe.plugin.offers import Command


def _configure(parser: argparse.ArgumentParser) -> None:
    add_figure_options(parser, "FILE.html")
    shared.add_criteria(parser)


def _run(options: argparse.Namespace) -> None:
    from sdtframe.plot.page import write_report

    if not options.out.lower().endswith((".html", ".htm")):
        raise SdtError(f"cannot write {options.out}: a report's name ends in .html")
    cube, plugins = opened_cube(options), options.plugin
    verdicts = shared.verdicts_of(cube, options.criterion, plugins)
    bound = solution_of(cube, verdicts[0], plugins) if options.bound else None
    write_report(cube, options.out, verdicts, bound=bound, refine=not options.coarse, plugins=plugins)


COMMAND = Command("report", "Write one self-contained HTML page about a saved cube.", _configure, _run)
