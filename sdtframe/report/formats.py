"""Rows of values in each output format. Text stays text in all of them."""

from __future__ import annotations

import csv
import decimal
import html
import io
import json
import math
import re
import unicodedata
from collections.abc import Mapping, Sequence
from typing import Any

from sdtframe.errors import SdtError, suggest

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
    "−": "$-$",
    "≤": r"$\le$",
    "≥": r"$\ge$",
    '"': r"\texttt{\char34}",
    **{chr(0x2080 + digit): f"$_{digit}$" for digit in range(10)},
    # pdfLaTeX reads no Greek in text, and states are often called θ. Unicode spells λ "lamda".
    **{
        letter: "$\\" + unicodedata.name(letter).split()[-1].replace("LAMDA", "LAMBDA").capitalize() + "$"
        for letter in "ΓΔΘΛΞΠΣΥΦΨΩ"
    },
    **{
        letter: "$\\" + unicodedata.name(letter).split()[-1].replace("LAMDA", "LAMBDA").lower() + "$"
        for letter in "αβγδεζηθικλμνξπρστυφχψω"
    },
}
_NUMBER = re.compile(r"-?(infinite|[\d.,]+(e[-+]\d+)?)( ± \S+)?%?")


class Strong(str):
    """A cell that Markdown, LaTeX and HTML print in bold."""


def with_error(value: float, se: float = 0.0, digits: int | None = None) -> str:
    """Six digits for an exact value, and for an estimate those that its standard error supports; or `digits` decimals."""
    if math.isnan(value):
        return ""
    if math.isinf(value):
        return "infinite" if value > 0 else "-infinite"
    if digits is not None and not math.isinf(se):
        # An error is rounded up, so that it never reads as 0.
        error = f" ± {math.ceil(round(se * 10**digits, 9)) / 10**digits:.{digits}f}" if se > 0 else ""
        return f"{round(value, digits) + 0:.{digits}f}{error}"
    if not se > 0:
        return f"{value + 0:.6g}"
    if math.isinf(se):
        return f"{value + 0:.2g} ± ∞"
    decimals = 1 - math.floor(math.log10(se))
    if not -3 <= decimals <= 9:
        places = min(12, max(1, decimals + math.floor(math.log10(abs(value))))) if value else 1
        return f"{value:.{places}e} ± {se:.1e}"
    return " ± ".join(f"{round(number, decimals) + 0:.{max(0, decimals)}f}" for number in (value, se))


def rounded_outwards(bound: float, up: bool) -> str:
    """Six digits, rounded so that what is printed is still a bound."""
    digits = decimal.Context(6, decimal.ROUND_CEILING if up else decimal.ROUND_FLOOR)
    return with_error(float(digits.create_decimal(repr(float(bound)))))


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
    if style not in FORMATS:
        raise SdtError(f"unknown format {style!r}. {suggest(str(style), FORMATS)}")
    lines, numeric = _lines(rows)
    if style == "latex":
        head, *body = (" & ".join(map(_for_latex, line)) + r" \\" for line in lines)
        opening = rf"\begin{{tabular}}{{{''.join('lr'[right] for right in numeric) or 'l'}}}"
        return "\n".join([opening, r"\hline", head, r"\hline", *body, r"\hline", "\\end{tabular}\n"])
    if style == "markdown":
        names, *cells = ([_for_markdown(cell) for cell in line] for line in lines)
        rule = ["---" + ":" * right for right in numeric]
        return "".join(f"| {' | '.join(line)} |\n" for line in (names, rule, *cells))
    widths = [max(len(line[k]) for line in lines) for k in range(len(columns))]
    return "".join("  ".join(map(str.ljust, line, widths)).rstrip() + "\n" for line in lines)


def html_table(rows: Sequence[Mapping[str, Any]]) -> str:
    (names, *lines), numeric = _lines(rows)

    def row(tag: str, line: list[str]) -> str:
        texts = (
            f"<strong>{html.escape(c)}</strong>" if isinstance(c, Strong) else html.escape(c) for c in line
        )
        sides = ("right" if right else "left" for right in numeric)
        cells = (
            f'<{tag} style="text-align:{side}">{text}</{tag}>'
            for side, text in zip(sides, texts, strict=True)
        )
        return f"<tr>{''.join(cells)}</tr>\n"

    return f"<table><thead>{row('th', names)}</thead><tbody>{''.join(row('td', x) for x in lines)}</tbody></table>"


def _lines(rows: Sequence[Mapping[str, Any]]) -> tuple[list[list[str]], list[bool]]:
    """The heading and each row as text, and which columns hold numbers."""
    columns = list(dict.fromkeys(column for row in rows for column in row))
    lines = [[_readable(_plain(row.get(column))) for column in columns] for row in rows]
    numeric = [
        any(cells) and all(_NUMBER.fullmatch(cell) for cell in cells if cell)
        for cells in zip(*lines, strict=True)
    ]
    return [[_readable(column) for column in columns], *lines], numeric


def _for_latex(cell: str) -> str:
    text = "".join(_LATEX.get(character, character) for character in cell)
    if _NUMBER.fullmatch(cell):
        text = re.sub(r"e\+?(-?)0*(\d+)", r"$\\times10^{\1\2}$", re.sub("^-", "$-$", text))
    return rf"\textbf{{{text}}}" if isinstance(cell, Strong) else text


def _for_markdown(cell: str) -> str:
    # An underscore within a word is no emphasis, and labels are full of them.
    text = re.sub(r"([\\`*|<>\[\]&$~]|(?<![^\W_])_|_(?![^\W_]))", r"\\\1", cell)
    return f"**{text}**" if isinstance(cell, Strong) else text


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
    text = "".join(character if character.isprintable() else " " for character in text)
    return Strong(text) if isinstance(cell, Strong) else text
