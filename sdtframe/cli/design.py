"""sdt design"""

from __future__ import annotations

import argparse
import itertools
import math
import sys
import warnings
from typing import Any

from sdtframe.cli import options as shared
from sdtframe.graph.variables import assignments
from sdtframe.plugin.offers import Command
from sdtframe.report.formats import format_rows, with_error

_MOST_SHOWN = 10


def _configure(parser: argparse.ArgumentParser) -> None:
    shared.add_model(parser)
    parser.add_argument("--over", metavar="NAME[,NAME…]", help="the designs to choose (default: all)")
    parser.add_argument("--criterion", help="default: the model's first")
    parser.add_argument(
        "--best-possible",
        action="store_true",
        help="give each design its best possible rule, not the predictors",
    )
    parser.add_argument(
        "--tolerance", type=float, default=1e-4, metavar="GAP", help="of that rule (default: 1e-4)"
    )
    shared.add_method(parser)
    shared.add_workers(parser)
    shared.add_format(parser)


def _for_people(rows: list[dict[str, Any]], attrs: dict[Any, Any]) -> str:

    title = attrs["title"] or "value"
    blocks = [f"{attrs['criterion']}: {title}, lower is better\n"]
    for known, members in itertools.groupby(rows, lambda row: {name: row[name] for name in attrs["known"]}):
        group = list(members)
        shown = [
            {"": "*" * row["best"], **{name: row[name] for name in (*attrs["over"], "predictor")}}
            | {
                k.removeprefix("parameter_"): v
                for k, v in row.items()
                if k.startswith("parameter_") and not math.isnan(v)
            }
            | {title: with_error(row["value"], row["se"])}
            for row in group[:_MOST_SHOWN]
        ]
        best = [
            f"{row['predictor']} at {assignments({k: row[k] for k in attrs['over']})}"
            for row in group
            if row["best"]
        ]
        ending = "; ".join(best[:4]) + f" and {len(best) - 4} more" * (len(best) > 4)
        lines = format_rows(shown).splitlines()
        lines += [f"   … and {len(group) - len(shown)} more, which --format csv lists"] * (
            len(shown) < len(group)
        )
        lines.append(
            f"{'Best' if len(best) == 1 else 'Tie'}: {ending}"
            if best
            else "No winner: an estimate cannot be trusted."
        )
        blocks.append(f"{assignments(known)}\n" * bool(known) + "".join(f"  {line}\n" for line in lines))
    return "\n".join(blocks)


def _run(options: argparse.Namespace) -> None:
    from sdtframe.study.design import best_design

    model = shared.load_model(options)
    with shared.connected(options) as client, warnings.catch_warnings(record=True) as cautions:
        table = best_design(
            model,
            options.over and [name.strip() for name in options.over.split(",")],
            criterion=options.criterion,
            best_possible=options.best_possible,
            tolerance=options.tolerance,
            **shared.run_arguments(options, client),
        )
    rows: list[Any] = table.to_dict("records")
    sys.stdout.write(
        _for_people(rows, table.attrs) if options.format == "table" else format_rows(rows, options.format)
    )
    shared.print_warnings(caution.message for caution in cautions)


COMMAND = Command("design", "Choose the best design and predictor together.", _configure, _run)
