"""sdt size"""

from __future__ import annotations

import argparse
import sys
from typing import Any

from sdtframe.cli import options as shared
from sdtframe.plugin.offers import Command
from sdtframe.report.formats import format_rows, with_error


def _configure(parser: argparse.ArgumentParser) -> None:
    shared.add_model(parser)
    parser.add_argument(
        "--over", default="n", metavar="NAME", help="the design or constant to vary (default: n)"
    )
    parser.add_argument(
        "--below", type=float, required=True, metavar="TARGET", help="the highest value allowed"
    )
    parser.add_argument("--criterion", help="default: the model's first")
    parser.add_argument(
        "--from", dest="start", type=int, default=1, metavar="N", help="the smallest size (default: 1)"
    )
    parser.add_argument(
        "--up-to", type=int, default=100_000, metavar="N", help="the largest size (default: 100000)"
    )
    shared.add_method(parser)
    shared.add_workers(parser)
    shared.add_format(parser)


def _readable(row: dict[str, Any], over: str, title: str) -> dict[str, Any]:
    n, value, se, stays, low, high = (
        row.pop(k) for k in (over, "value", "se", "stays", "checked_from", "checked_to")
    )
    if n is None:
        return row | {f"first {over}": "not met", title: f"{with_error(value, se)} at {over} = {high}"}
    row |= {f"first {over}": f"about {n}" if se else n, title: with_error(value, se)}
    return (
        row
        if se
        else row
        | {"stays met from": "not found" if stays is None else stays, "all sizes tried": f"{low} to {high}"}
    )


def _run(options: argparse.Namespace) -> None:
    from sdtframe.study.size import size

    model = shared.load_model(options)
    with shared.connected(options) as client:
        table = size(
            model,
            options.over,
            options.below,
            criterion=options.criterion,
            start=options.start,
            up_to=options.up_to,
            **shared.run_arguments(options, client),
        )
    rows: list[Any] = table.to_dict("records")
    title = table.attrs["title"] or "value"
    if options.format not in ("csv", "json"):
        rows = [_readable(row, options.over, title) for row in rows]
    if options.format == "table":
        print(
            f"{table.attrs['criterion']}: the smallest {options.over} with {title} of at most {options.below:g}\n"
        )
    sys.stdout.write(format_rows(rows, options.format))


COMMAND = Command(
    "size", "Find the smallest sample size at which each predictor meets a target.", _configure, _run
)
