"""sdt design"""

from __future__ import annotations

import argparse
import itertools
import sys
import warnings
from collections.abc import Sequence
from typing import Any

from sdtframe.cli import options as shared
from sdtframe.cube.entries import Entry
from sdtframe.graph.variables import assignments, shown
from sdtframe.plugin.offers import Command
from sdtframe.report.constraints import constraint_cautions, constraint_cells, eligibility_lines, rounded
from sdtframe.report.formats import Strong, format_rows, with_error
from sdtframe.report.verdicts import how_computed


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
    parser.add_argument(
        "--prove", action="store_true", help="study every eligible design, and prove each maximum"
    )
    shared.add_format(parser)
    shared.add_digits(parser)


def _cells(entry: Entry, names: Sequence[str], title: str, digits: int | None) -> dict[str, Any]:
    """A row for reading."""
    row = {name: shown(entry.design[name]) for name in names} | {"predictor": entry.label}
    row |= {name: shown(rounded(value, 6)) for name, value in entry.tuned.items()}
    computed = how_computed(entry) if entry.evidence or entry.failed else "ruled out"
    row |= {title: with_error(entry.value, entry.se, digits), "computed": computed}
    return row | constraint_cells(entry, digits)


def _ending(group: list[Entry], over: Sequence[str]) -> str:
    best = [f"{e.label} at {assignments({k: e.design[k] for k in over})}" for e in group if e.best]
    if not any(entry.eligible for entry in group):
        return "No winner: nothing keeps the constraints."
    if not best:
        return "No winner: an estimate cannot be trusted."
    listed = "; ".join(best[:4]) + f" and {len(best) - 4} more" * (len(best) > 4)
    return f"{'Best' if len(best) == 1 else 'Tie'}: {listed}"


def _for_people(entries: list[Entry], attrs: dict[Any, Any], digits: int | None) -> str:
    from sdtframe.study.design import LEADERS

    title, over = attrs["title"] or "value", attrs["over"]
    blocks = [f"{attrs['criterion']}: {title}, lower is better\n"]
    for known, members in itertools.groupby(
        entries, lambda e: {name: e.design[name] for name in attrs["known"]}
    ):
        group = list(members)
        first, broken = group[:LEADERS], sum(entry.eligibility == "violated" for entry in group[LEADERS:])
        rows = [{"": "*" * entry.best} | _cells(entry, over, title, digits) for entry in first]
        lines = format_rows(rows).splitlines()
        if more := len(group) - len(first):
            of_them = f" ({broken:,} of them break a constraint)" * bool(broken)
            lines.append(f"   … and {more:,} more{of_them}, which --format csv lists")
        for entry in first:
            place = assignments({name: entry.design[name] for name in over})
            lines += [f"At {place}: {line}" for line in eligibility_lines(entry)]
        lines.append(_ending(group, over))
        blocks.append(f"{assignments(known)}\n" * bool(known) + "".join(f"  {line}\n" for line in lines))
    return "\n".join(blocks)


def _run(options: argparse.Namespace) -> None:
    from sdtframe.study.design import ranked_designs
    from sdtframe.study.single_criterion import Options

    model = shared.load_model(options)
    over = options.over and [name.strip() for name in options.over.split(",")]
    with shared.connected(options) as client, warnings.catch_warnings(record=True) as cautions:
        settings = Options(**shared.run_arguments(options, client), prove=options.prove)
        table, entries, failures = ranked_designs(
            model, over, options.criterion, options.best_possible, options.tolerance, settings
        )
    if options.format == "table":
        sys.stdout.write(_for_people(entries, table.attrs, options.digits))
    elif options.format in ("csv", "json"):
        rows: list[Any] = table.to_dict("records")
        sys.stdout.write(format_rows(rows, options.format))
    else:
        title = table.attrs["title"] or "value"
        rows = [_cells(entry, list(model.designs), title, options.digits) for entry in entries]
        for row in itertools.compress(rows, table["best"]):
            row |= {key: Strong(row[key]) for key in ("predictor", title)}
        sys.stdout.write(format_rows(rows, options.format))
    shared.print_warnings(caution.message for caution in cautions)
    shared.print_warnings(constraint_cautions([entry for entry in entries if entry.best]))
    if failures:
        raise failures[0]


COMMAND = Command("design", "Choose the best design and predictor together.", _configure, _run)
