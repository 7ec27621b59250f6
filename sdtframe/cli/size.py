"""sdt size"""

from __future__ import annotations

import argparse
import math
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from sdtframe.cli import options as shared
from sdtframe.errors import SdtError
from sdtframe.graph.variables import shown
from sdtframe.plugin.offers import Command
from sdtframe.report.constraints import constraint_cells
from sdtframe.report.formats import format_rows, rounded_outwards, with_error
from sdtframe.report.verdicts import how_computed

if TYPE_CHECKING:
    from sdtframe.study.size import Question, Row

_NUMBER_WIDTH = 12


def _targets(text: str) -> list[float]:
    try:
        return [float(part) for part in text.split(",")]
    except ValueError:
        raise argparse.ArgumentTypeError(f"expected numbers such as 0.05,0.01, and found {text!r}") from None


def _configure(parser: argparse.ArgumentParser) -> None:
    shared.add_model(parser)
    parser.add_argument(
        "--over", default="n", metavar="NAME", help="the design or constant to vary (default: n)"
    )
    parser.add_argument(
        "--below",
        action="extend",
        type=_targets,
        metavar="TARGET[,…]",
        help="the highest value allowed; optional under constraints",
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


def _readable(row: Row, question: Question) -> dict[str, str]:
    answer, entry, over = row.answer, row.answer.entry, row.over
    cells = {"predictor": entry.label} | {name: shown(value) for name, value in row.design.items()}
    cells |= {"target": shown(row.target)} if len(question.targets) > 1 else {}
    value, about = with_error(entry.value, entry.se), "about " * answer.approximate
    if math.isnan(entry.value):
        value = (
            f"at least {rounded_outwards(entry.lower, up=False)}"
            if entry.lower > -math.inf
            else "not searched"
        )
    met, swept = answer.size is not None, answer.size is not None and not answer.approximate
    cells[f"first {over}"] = f"{about}{answer.size}" if met else "not met"
    cells[question.title or "value"] = value if met else f"{value} at {over} = {answer.checked_to}"
    cells["stays met from"] = str("not found" if answer.stays is None else answer.stays) * swept
    cells["all sizes tried"] = f"{answer.checked_from} to {answer.checked_to}" * swept
    if not math.isnan(entry.value):
        return cells | constraint_cells(entry) | {"computed": how_computed(entry)}
    cells |= {"eligible": "unknown" if entry.eligible else "no"} if entry.worst else {}
    cells |= {own.name.replace("_", " "): own.standing.replace("open", "") for own in entry.worst}
    return cells | {"computed": f"{entry.method}, in single states"}


def _table_lines(question: Question) -> Iterator[str]:
    """Later rows are not known yet, so the columns are as wide as what they may hold."""
    known = {"predictor": question.labels} | {
        name: list(map(shown, own)) for name, own in question.others.items()
    }
    widths = {name: max(map(len, own)) for name, own in known.items()}
    for count, row in enumerate(question.rows()):
        cells = _readable(row, question)
        if not count:
            widths = {
                name: max(len(name), len(cell), widths.get(name, _NUMBER_WIDTH))
                for name, cell in cells.items()
            }
            yield _heading(question)
        padded = {name.ljust(widths.get(name, 0)): cell for name, cell in cells.items()}
        yield "".join(format_rows([padded]).splitlines(keepends=True)[bool(count) :])


def _heading(question: Question) -> str:
    first, *others = question.targets
    target = (
        []
        if first is None
        else [f"{question.title or 'value'} of at most {'the target' if others else shown(first)}"]
    )
    kept = ["the constraints kept"] * bool(question.model.first.subject_to)
    return f"{question.use.label}: the smallest {question.over} with {' and '.join(target + kept)}\n\n"


def _lines(question: Question, style: str) -> Iterator[str]:
    """Each row as soon as it is known; JSON and LaTeX have to be closed, and so come whole."""
    rows: list[dict[str, Any]] = []
    whole, written = style in ("json", "latex"), 0
    try:
        for row in question.rows():
            rows.append(row.columns if style in ("csv", "json") else _readable(row, question))
            lines = [] if whole else format_rows(rows, style).splitlines(keepends=True)
            yield "".join(lines[written:])
            written = len(lines)
    except (SdtError, KeyboardInterrupt):
        yield format_rows(rows, style) * (whole and bool(rows))
        raise
    yield format_rows(rows, style) * whole


def _run(options: argparse.Namespace) -> None:
    from sdtframe.study.single_criterion import Options
    from sdtframe.study.size import Question

    model = shared.load_model(options)
    if options.below is None and not model.first.subject_to:
        raise SdtError(
            "give a target, as in --below 0.01, or put a constraint in the model with 'subject to'"
        )
    with shared.connected(options) as client:
        settings = Options(**shared.run_arguments(options, client))
        question = Question(
            model, options.over, options.below, options.criterion, options.start, options.up_to, settings
        )
        for text in _table_lines(question) if options.format == "table" else _lines(question, options.format):
            sys.stdout.write(text)
            sys.stdout.flush()


COMMAND = Command(
    "size", "Find the smallest sample size at which each predictor meets a target.", _configure, _run
)
