"""sdt solve"""

from __future__ import annotations

import argparse
import sys
from pathlib import Path

from sdtframe.cli import options as shared
from sdtframe.errors import SdtError
from sdtframe.files import check_writable
from sdtframe.plugin.offers import Command


def _configure(parser: argparse.ArgumentParser) -> None:
    shared.add_model(parser)
    parser.add_argument(
        "--criterion",
        help="minimax_regret, minimax, bayes or bayes_regret (default: the first of these, or the model's own "
        "if it has subject to, where or measure)",
    )
    parser.add_argument("--prior", metavar="NAME", help="a named prior, for a Bayes criterion")
    parser.add_argument(
        "--tolerance",
        type=float,
        default=1e-4,
        metavar="GAP",
        help="between the bounds, relative (default: 1e-4)",
    )
    parser.add_argument("--no-compare", action="store_true", help="do not judge the model's own predictors")
    parser.add_argument("--out", metavar="RULE.json", help="save the rule, for --rule")
    parser.add_argument("--table", metavar="FILE.csv", help="write the rule's answer to every sample")
    parser.add_argument(
        "--plot", metavar="FILE.pdf|svg|png", help="draw the rule beside the predictors, with its prior"
    )
    shared.add_method(parser)
    shared.add_workers(parser)
    shared.add_format(parser)


def _check_outputs(options: argparse.Namespace) -> None:
    from sdtframe.optimal.rule import RULE_FILE

    outputs = [("--out", options.out, (".json",))] if options.out is not None else []
    if options.table is not None:
        from sdtframe.data.writing import WRITABLE

        outputs.append(("--table", options.table, WRITABLE))  # type: ignore[arg-type]
    for option, path, endings in outputs:
        if Path(path).suffix.lower() not in endings:
            raise SdtError(f"{option} {path}: the name must end in {' or '.join(endings)}")
        if Path(path).resolve() in shared.input_files(options):
            raise SdtError(f"{option} {path} would overwrite an input")
        check_writable(path, RULE_FILE if option == "--out" else None)
    if options.plot is not None:
        from sdtframe import plot

        plot.check_path(options.plot)


def _run(options: argparse.Namespace) -> None:
    from sdtframe.report.solutions import cautions, format_solution
    from sdtframe.study.single_criterion import Options
    from sdtframe.study.solve import solution_of

    model = shared.load_model(options)
    _check_outputs(options)
    with shared.connected(options) as client:
        settings = Options(**shared.run_arguments(options, client))
        solution, failures = solution_of(
            model, options.criterion, options.tolerance, options.prior, not options.no_compare, settings
        )
    sys.stdout.write(format_solution(solution, options.format))
    if options.format != "table":
        shared.print_warnings(cautions(solution))
    if options.out is not None:
        solution.rule.save(options.out)
    if options.table is not None:
        from sdtframe.data.writing import write_table

        write_table(solution.rule.table(), options.table)
    if options.plot is not None:
        from sdtframe import plot

        plot.save(figure := plot.rule(solution), options.plot)
        print(vars(figure)["caption"], file=sys.stderr)
    if failures:
        raise failures[0]


COMMAND = Command(
    "solve", "Find the best possible rule, and how far each predictor is from it.", _configure, _run
)
