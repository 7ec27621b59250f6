"""The one reader of users' data files.

A table's index is the row number that a spreadsheet shows for the file, so every message can name a row.
"""

from __future__ import annotations

import os
from collections.abc import Iterable
from importlib.util import find_spec
from pathlib import Path

import pandas as pd

from sdtframe.data.columns import as_numbers, column_key
from sdtframe.data.layout import refuse_total, table_in
from sdtframe.data.numbers import TEXT, as_text, is_text, marks_shown
from sdtframe.data.spreadsheets import SPREADSHEETS, read_sheet
from sdtframe.data.text import read_text
from sdtframe.errors import SdtError, describe

PARQUET = (".parquet", ".pq")

_ROWS_FOR_MARK = 1000  # a column that leaves its decimal mark open follows this many rows of the others


def read_table(
    path: str | os.PathLike[str],
    *,
    columns: Iterable[str] = (),
    decimal: str | None = None,
    encoding: str | None = None,
    keep_others: bool = False,
) -> pd.DataFrame:
    """Reads CSV, TSV, Excel, Stata or Parquet, by the file's ending; `book.xlsx#Name` picks a sheet.

    `columns` are names that the header should have, which settles where it is under a title. Columns
    that hold only numbers and missing values become numeric; `numeric_columns` explains any other.
    With `keep_others`, only `columns` are converted, and the others stay as the file has them.
    """
    workbook, _, sheet = os.fspath(path).rpartition("#")
    file, sheet = (Path(workbook), sheet) if workbook.lower().endswith(SPREADSHEETS) else (Path(path), "")
    if decimal not in (None, ".", ","):
        raise SdtError(f"the decimal mark must be '.' or ',', not {decimal!r}")
    suffix, wanted, separator = file.suffix.lower(), [column_key(name) for name in columns], None
    try:
        if suffix in (".dta", *PARQUET):
            table = _stored_table(file, keep_others)
        elif suffix in SPREADSHEETS:
            table = table_in(read_sheet(file, sheet, wanted), wanted, None, file)
            table = _by_stored_type(table, keep_others)
        else:
            cells, separator = read_text(file, encoding, decimal)
            table = table_in(cells, wanted, separator, file)
    except SdtError:
        raise
    except OSError as error:
        raise SdtError(f"cannot read {file}: {error.strerror or error}") from error
    except Exception as error:  # each format's library has errors of its own for a damaged file
        raise SdtError(f"cannot read {file}: {describe(error).strip()}") from error
    if table.empty:
        raise SdtError(f"{file} has no rows of data")
    table.index.name = "row"
    texts = {at: table.iloc[:, at] for at in range(table.shape[1]) if is_text(table.iloc[:, at])}
    table.attrs.update(
        source=str(file),
        decimal=decimal,
        shown_decimal=_shown_mark(texts.values()),
        usual_decimal="," if separator == ";" else ".",
    )
    refuse_total(table)
    for at, column in texts.items():
        if keep_others and column_key(column.name) not in wanted:
            continue
        if (values := as_numbers(column, table.attrs)) is not None:
            table.isetitem(at, values)
        elif column.dtype == object and suffix in SPREADSHEETS and not any(type(c) is float for c in column):
            table.isetitem(at, as_text(column).array)
    return table


def need_parquet(path: str | os.PathLike[str]) -> None:
    if find_spec("pyarrow") is None:
        raise SdtError(f"{path} is a Parquet file, which needs: pip install 'sdtframe[parquet]'")


def _stored_table(file: Path, keep_others: bool) -> pd.DataFrame:
    """Stata and Parquet files know their names and types. Nullable types keep whole numbers whole beside gaps."""
    if file.suffix.lower() == ".dta":
        table = pd.read_stata(file, convert_categoricals=False)
        table = table.convert_dtypes() if keep_others else table
    else:
        need_parquet(file)
        table = (
            pd.read_parquet(file, dtype_backend="numpy_nullable") if keep_others else pd.read_parquet(file)
        )
    table = table.reset_index(drop=table.index.names == [None] and table.index.dtype.kind == "i")
    table.index, table.columns = pd.RangeIndex(1, len(table) + 1), table.columns.map(str)
    table.attrs = {"named": True}
    return table


def _by_stored_type(table: pd.DataFrame, keep_others: bool) -> pd.DataFrame:
    """Gives each column of a sheet the type that its cells share. One of mixed cells keeps each as it is."""
    for at in range(table.shape[1]):
        column = table.iloc[:, at]
        kinds = set(map(type, column.dropna()))
        if kinds <= {str}:
            table.isetitem(at, as_text(column).astype(TEXT).array)
        elif kinds <= {int, float} or (keep_others and len(kinds) == 1):
            table.isetitem(at, (column.convert_dtypes() if keep_others else pd.to_numeric(column)).array)
    return table


def _shown_mark(columns: Iterable[pd.Series]) -> str | None:
    """The decimal mark, if some texts are numbers under it alone, and none under the other alone."""
    cells = [
        cell for column in columns for cell in column.head(_ROWS_FOR_MARK).tolist() if isinstance(cell, str)
    ]
    shown = [mark for mark, count in marks_shown(as_text(pd.Series(cells, dtype=TEXT))).items() if count]
    return shown[0] if len(shown) == 1 else None
