"""Rows of values in each output format. Text stays text in all of them."""

from __future__ import annotations

import csv
import io
import json
import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

FORMATS = ("table", "csv", "json", "markdown", "latex")

_LATEX = {
    **{character: "\\" + character for character in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
    "±": r"$\pm$",
    "…": r"\ldots{}",
    "∞": r"$\infty$",
}


def with_error(value: float, se: float = 0.0) -> str:
    """Six digits for an exact value; for an estimate, the digits that its standard error supports."""
    if math.isnan(value):
        return ""
    if math.isinf(value):
        return "infinite" if value > 0 else "-infinite"
    if not se > 0:
        return f"{value + 0:.6g}"
    decimals = 1 - math.floor(math.log10(se))
    if not -3 <= decimals <= 9:
        digits = min(12, max(1, decimals + math.floor(math.log10(abs(value))))) if value else 1
        return f"{value:.{digits}e} ± {se:.1e}"
    return " ± ".join(f"{round(number, decimals) + 0:.{max(0, decimals)}f}" for number in (value, se))


def format_rows(rows: Sequence[Mapping[str, Any]], style: str = "table") -> str:
    """`style` is one of FORMATS. csv and json keep full precision; the others are for reading."""
    columns = list(dict.fromkeys(column for row in rows for column in row))
    table = [[_plain(row.get(column)) for column in columns] for row in rows]
    if style == "json":
        records = [
            {column: _for_json(cell) for column, cell in zip(columns, row, strict=True)} for row in table
        ]
        return json.dumps(records, indent=2, ensure_ascii=False, allow_nan=False) + "\n"
    if style == "csv":
        stream = io.StringIO()
        csv.writer(stream, lineterminator="\n").writerows([map(_for_csv, row) for row in (columns, *table)])
        return stream.getvalue()
    lines = [columns, *([_readable(cell) for cell in row] for row in table)]
    if style == "latex":
        head, *body = (
            " & ".join("".join(_LATEX.get(c, c) for c in cell) for cell in line) + r" \\" for line in lines
        )
        return "\n".join(
            [
                rf"\begin{{tabular}}{{{'l' * len(columns)}}}",
                r"\hline",
                head,
                r"\hline",
                *body,
                r"\hline",
                "\\end{tabular}\n",
            ]
        )
    if style == "markdown":
        # An underscore within a word is no emphasis, and labels are full of them.
        lines = [
            [re.sub(r"([\\`*|<>\[\]&$~]|(?<![^\W_])_|_(?![^\W_]))", r"\\\1", cell) for cell in line]
            for line in lines
        ]
        return "".join(f"| {' | '.join(line)} |\n" for line in (lines[0], ["---"] * len(columns), *lines[1:]))
    widths = [max(len(line[k]) for line in lines) for k in range(len(columns))]
    return "".join("  ".join(map(str.ljust, line, widths)).rstrip() + "\n" for line in lines)


def _plain(cell: Any) -> Any:
    cell = cell.item() if hasattr(cell, "item") else cell
    return None if isinstance(cell, float) and math.isnan(cell) else cell


def _for_json(cell: Any) -> Any:
    return str(cell) if isinstance(cell, float) and math.isinf(cell) else cell


def _for_csv(cell: Any) -> Any:
    """A spreadsheet would run text that starts like a formula."""
    return "'" + cell if isinstance(cell, str) and cell.startswith(("=", "+", "-", "@", "\t", "\r")) else cell


def _readable(cell: Any) -> str:
    text = "" if cell is None else with_error(cell) if isinstance(cell, float) else str(cell)
    return "".join(character if character.isprintable() else " " for character in text)
