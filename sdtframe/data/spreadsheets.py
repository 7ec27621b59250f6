"""A sheet of a workbook as a grid of cells."""

from __future__ import annotations

import re
import warnings
import zipfile
from pathlib import Path
from typing import Any

import pandas as pd

from sdtframe.data.columns import column_key
from sdtframe.data.layout import HEAD_ROWS
from sdtframe.errors import SdtError, suggest

SPREADSHEETS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")

Rows = list[list[Any]]


def read_sheet(file: Path, name: str, wanted: list[str]) -> pd.DataFrame:
    """Numbers and dates stay what they are. An error, such as #REF!, is its text, and never an empty cell."""
    from python_calamine import CellError, load_workbook

    with file.open("rb") as stream, load_workbook(stream) as book:
        sheets = {
            title: book.get_sheet_by_name(title, load_merged_cells=False).to_python(
                False, preserve_errors=True, empty_as_none=True
            )
            for title in book.sheet_names
        }
    title = _chosen(file, {title: rows for title, rows in sheets.items() if rows}, name, wanted)
    rows: Rows = sheets[title]
    if file.suffix.lower() in (".xlsx", ".xlsm"):
        _add_what_excel_shows(file, title, rows)

    def plain(cell: Any) -> Any:
        if isinstance(cell, CellError):
            return cell.value
        return int(cell) if isinstance(cell, float) and cell.is_integer() and abs(cell) < 2**53 else cell

    return pd.DataFrame([[plain(cell) for cell in row] for row in rows], dtype=object)


def _chosen(file: Path, sheets: dict[str, Rows], name: str, wanted: list[str]) -> str:
    """The named sheet, or else the only one with the wanted columns, or else the only one with numbers."""
    if not sheets:
        raise SdtError(f"{file} is empty")
    if name:
        for title in sheets:
            if column_key(title) == column_key(name):
                return title
        raise SdtError(f"{file} has no sheet '{name}' with data. {suggest(name, sheets)}")
    tops = {title: [cell for row in rows[:HEAD_ROWS] for cell in row] for title, rows in sheets.items()}
    headed = [title for title, top in tops.items() if wanted and set(wanted) <= set(map(column_key, top))]
    numeric = [title for title, top in tops.items() if any(type(cell) in (int, float) for cell in top)]
    if len(fitting := headed or numeric or list(sheets)) == 1:
        return fitting[0]
    example = f"{file}#{next(iter(sheets))}"
    raise SdtError(f"{file} has several sheets: {', '.join(sheets)}. Name one, as in {example}")


def _add_what_excel_shows(file: Path, title: str, rows: Rows) -> None:
    """Calamine reads values alone. So it misses a formula that was never computed, and a code's leading zeros."""
    import openpyxl

    with zipfile.ZipFile(file) as archive:  # a writer that computes nothing stores 0, and sets this flag
        never_computed = b'fullCalcOnLoad="1"' in archive.read("xl/workbook.xml")
    with warnings.catch_warnings(), file.open("rb") as stream:
        warnings.simplefilter("ignore")  # about styles and extensions, which it would lose on saving
        sheet = openpyxl.load_workbook(stream, read_only=True)[title]
        sheet.reset_dimensions()
        for cell in (cell for cells in sheet.iter_rows() for cell in cells if cell.value is not None):
            rows += [[] for _ in range(cell.row - len(rows))]
            row, at = rows[cell.row - 1], cell.column - 1
            row += [None] * (cell.column - len(row))
            if cell.data_type == "f" and (row[at] is None or (never_computed and row[at] in (0, ""))):
                row[at] = f"{getattr(cell.value, 'text', cell.value)} (a formula saved without its value)"
            elif re.fullmatch("00+", cell.number_format) and re.fullmatch(r"\d+\.0", repr(row[at])):
                row[at] = f"{row[at]:0{len(cell.number_format)}.0f}"
