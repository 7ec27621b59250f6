"""The one reader of users' data files, and the numbers in their columns.

A table's index is the row number that a spreadsheet shows for the file, so every message can name a row.
"""

from __future__ import annotations

import csv
import io
import itertools
import os
import re
import warnings
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from sdtframe.errors import SdtError, describe, suggest
from sdtframe.files import replacing
from sdtframe.numerics.arrays import Array

WRITABLE = (".csv", ".tsv", ".dta", ".parquet")

_TEXT = pd.StringDtype("pyarrow")
_HEAD_ROWS = 200
_SHOWN_ROWS = 10
_SPREADSHEETS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_MISSING = ("", ".", "-", "na", "n/a", "#n/a", "nan", "null")
_GROUPING = " \u00a0\u202f'\u2019"


def _number_pattern(decimal: str) -> str:
    group = f"[{_GROUPING}{',' if decimal == '.' else '.'}]"
    whole = f"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:{group}[0-9]{{3}})+)"
    return f"[-+\u2212]?(?:{whole}(?:[{decimal}][0-9]*)?|[{decimal}][0-9]+)(?:[eE][-+\u2212]?[0-9]+)?"


_NUMBER = {decimal: _number_pattern(decimal) for decimal in ".,"}
_ANY_NUMBER = re.compile("|".join(_NUMBER.values()))
_CODE = "0[0-9]+|[0-9]{16,}"  # a zip code or a long key would not survive as a number


def read_table(
    path: str | os.PathLike[str],
    *,
    columns: Iterable[str] = (),
    decimal: str | None = None,
    encoding: str | None = None,
) -> pd.DataFrame:
    """Reads CSV, TSV, Excel, Stata or Parquet, by the file's ending; `book.xlsx#Name` picks a sheet.

    `columns` are names that the header should have, which settles where it is under a title. Columns
    that hold only numbers and missing values become numeric; `numeric_columns` explains any other.
    """
    workbook, _, sheet = os.fspath(path).rpartition("#")
    file, sheet = (Path(workbook), sheet) if workbook.lower().endswith(_SPREADSHEETS) else (Path(path), "")
    if decimal not in (None, ".", ","):
        raise SdtError(f"the decimal mark must be '.' or ',', not {decimal!r}")
    suffix, delimiter, named = file.suffix.lower(), None, True
    try:
        if suffix in (".dta", ".parquet", ".pq"):
            table = (
                pd.read_stata(file, convert_categoricals=False) if suffix == ".dta" else pd.read_parquet(file)
            )
            table = table.reset_index(drop=table.index.names == [None] and table.index.dtype.kind == "i")
            table.index, table.columns = pd.RangeIndex(1, len(table) + 1), table.columns.map(str)
        else:
            wanted = [column_key(name) for name in columns]
            spreadsheet = suffix in _SPREADSHEETS
            cells, delimiter = (_sheet(file, sheet, wanted), None) if spreadsheet else _text(file, encoding)
            table, named = _below_header(cells, wanted, delimiter, file)
    except SdtError:
        raise
    except OSError as error:
        raise SdtError(f"cannot read {file}: {error.strerror or error}") from error
    except Exception as error:  # each format's library has errors of its own for a damaged file
        raise SdtError(f"cannot read {file}: {describe(error).strip()}") from error
    if table.empty:
        raise SdtError(f"{file} has no rows of data")
    table.index.name = "row"
    table = _with_numbers(table, decimal, delimiter)
    table.attrs.update(source=str(file), named=named)
    _refuse_total(table)
    return table


def _sheet(file: Path, name: str, wanted: list[str]) -> pd.DataFrame:
    """The named sheet, or else the only one with the wanted columns, or else the only one with numbers."""
    with warnings.catch_warnings():
        # pandas cannot pass this option, which loads only the ranges of merged cells and changes no value.
        warnings.filterwarnings("ignore", ".*load_merged_cells", DeprecationWarning)
        book = pd.read_excel(
            file, sheet_name=None, header=None, dtype=object, na_filter=False, engine="calamine"
        )
    filled = {title: cells for title, cells in book.items() if not cells.empty}
    if not filled:
        raise SdtError(f"{file} is empty")
    tops = {title: cells.head(_HEAD_ROWS).to_numpy().ravel() for title, cells in filled.items()}
    headed = [title for title, top in tops.items() if wanted and set(wanted) <= set(map(column_key, top))]
    numeric = [title for title, top in tops.items() if any(type(cell) in (int, float) for cell in top)]
    if not name and len(headed or numeric) == 1:
        name = (headed or numeric)[0]
    if not name and len(filled) > 1:
        example = f"{file}#{next(iter(filled))}"
        raise SdtError(f"{file} has several sheets: {', '.join(filled)}. Name one, as in {example}")
    matches = [cells for title, cells in filled.items() if not name or column_key(title) == column_key(name)]
    if not matches:
        raise SdtError(f"{file} has no sheet '{name}' with data. {suggest(name, filled)}")
    return matches[0].map(_cell_text).astype(_TEXT)


def _cell_text(cell: Any) -> str:
    """A number never gets exactly three decimals, so its point cannot pass for a thousands separator."""
    text = str(cell)
    return text + "0" if isinstance(cell, float) and text[-4:-3] == "." and "e" not in text else text


def _text(file: Path, encoding: str | None) -> tuple[pd.DataFrame, str]:
    from charset_normalizer import from_bytes

    data = file.read_bytes()
    codecs = [encoding] if encoding else ["utf_8", "utf_16", "cp1252"]
    readings = from_bytes(data, cp_isolation=codecs, threshold=100, preemptive_behaviour=False)
    text = str(max(readings, key=lambda reading: reading.encoding, default=""))  # utf_8, where it is valid
    if not text.strip() or "\0" in text:
        raise SdtError(
            f"{file} is empty" if not data.strip() else f"{file} is not a text table in {', '.join(codecs)}"
        )
    declared = re.match(r'"?sep=(.)"?\r?\n', text)
    if declared:
        text = "\n" + text[declared.end() :]
    lines = list(itertools.islice(io.StringIO(text[:10_000_000], newline=""), _HEAD_ROWS))
    heads = {mark: list(csv.reader(lines, delimiter=mark)) for mark in (declared[1] if declared else ";\t|,")}
    delimiter = max(heads, key=lambda mark: _fitness(heads[mark], mark))
    width = max(map(len, heads[delimiter]))
    try:
        cells = pd.read_csv(
            io.BytesIO(text.rstrip("\r\n").encode()),
            sep=delimiter,
            header=None,
            names=range(width),
            dtype=_TEXT,
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=True,
        )
    except pd.errors.ParserError as error:
        raise SdtError(f"{file} is not a table: {str(error).split('C error: ')[-1].strip()}") from error
    return cells, delimiter


def _fitness(records: list[list[str]], delimiter: str) -> float:
    """The share of rows with the usual number of cells. Commas also stand in numbers, so they count less."""
    rows = [row for row in records if any(row)]
    width, count = Counter(map(len, reversed(rows))).most_common(1)[0] if rows else (1, 0)
    if width == 1:
        return 0.01 if delimiter == ";" else 0.0
    if delimiter != ",":
        return count / len(rows)
    one_column = len(rows[0]) == 1 and all(
        re.fullmatch(_NUMBER[","], ",".join(row)) for row in rows if row[1:]
    )
    return 0.0 if one_column else 0.49 * count / len(rows)


def column_key(name: object) -> str:
    """What two spellings of one column's name have in common."""
    return " ".join(str(name).replace("_", " ").split()).casefold()


def _header_row(head: dict[int, list[str]], wanted: list[str]) -> tuple[int, bool]:
    """The first row that is not a title, and whether it holds names rather than data."""
    if wanted:
        for row, cells in head.items():
            if set(wanted) <= set(map(column_key, cells)):
                return row, True
    filled = {row: [cell for cell in cells if cell] for row, cells in head.items()}
    counts = Counter(map(len, filled.values()))
    usual = max(counts, key=lambda count: (counts[count], count))
    for row, cells in filled.items():
        numbers = [cell for cell in cells if _ANY_NUMBER.fullmatch(cell)]
        corner = not head[row][0]  # a matrix's header has none above the rows' labels
        only_numbers = numbers and all(cell in numbers or cell.casefold() in _MISSING for cell in cells)
        if only_numbers and not (
            corner and len(cells) == len(head[row]) - 1 and all(map(str.isdigit, cells))
        ):
            return row, False
        if len(cells) + corner < usual or cells[0].startswith("#") and len(cells[0]) > 1:
            continue
        if not all(map(str.isdigit, numbers)):
            return row, False
        following = next((filled[later] for later in filled if later > row), [])
        title = row + 1 not in filled or usual == 1
        if (
            title
            and following
            and not any(_ANY_NUMBER.fullmatch(c) or c.casefold() in _MISSING for c in following)
        ):
            later = [cell for each in filled if each > row for cell in filled[each]]
            if any(map(_ANY_NUMBER.fullmatch, later)):
                continue
        return row, True
    return next(iter(head)), True


def _below_header(
    cells: pd.DataFrame, wanted: list[str], delimiter: str | None, file: Path
) -> tuple[pd.DataFrame, bool]:
    cells = (
        cells.fillna("").set_axis(pd.RangeIndex(1, len(cells) + 1)).apply(lambda column: column.str.strip())
    )
    used = cells != ""
    every_row, cells = cells, cells.loc[used.any(axis=1), used.any(axis=0)]
    if cells.empty:
        return cells, False
    top = cells.head(_HEAD_ROWS)
    head = dict(zip(top.index, top.to_numpy().tolist(), strict=True))
    start, named = _header_row(head, wanted)
    names = dict(zip(cells.columns, head[start] if named else [""] * cells.shape[1], strict=True))
    body = cells.loc[start + named :]
    body = body.loc[:, [bool(name) or bool((body[column] != "").any()) for column, name in names.items()]]
    if named and delimiter:
        last = max(column for column, name in names.items() if name)
        spilled = (body.loc[:, last + 1 :] != "").any(axis=1)
        if spilled.any():
            raise SdtError(
                f"{file}, row {spilled.idxmax()}: more cells than the header in row {start} has names. "
                f"Name every column, and put quotes around a value that holds {delimiter!r}."
            )
    if body.shape[1] == 1:  # with one column, a blank row is how a missing value is saved
        body = every_row.loc[start + named :, body.columns]
    labels = [names[column] or f"column{position}" for position, column in enumerate(body.columns, 1)]
    return body.set_axis(labels, axis=1), named


def _is_text(column: pd.Series) -> bool:
    return pd.api.types.is_string_dtype(column.dtype) or isinstance(column.dtype, pd.CategoricalDtype)


def _as_text(column: pd.Series) -> pd.Series:
    return column.astype(_TEXT).fillna("").str.strip()


def _parsed(text: pd.Series, decimal: str) -> Array:
    """NaN where the text is no number."""
    digits = text.where(text.str.fullmatch(f"(?:{_NUMBER[decimal]})"))
    digits = digits.str.replace(f"[+{_GROUPING}{',' if decimal == '.' else '.'}]", "", regex=True)
    digits = digits.str.replace(",", ".").str.replace("\u2212", "-")
    return digits.astype("float64[pyarrow]").to_numpy(dtype=float, na_value=np.nan)


def _is_missing(text: pd.Series) -> Array:
    return text.str.lower().isin(_MISSING).to_numpy(dtype=bool)


def _with_numbers(table: pd.DataFrame, decimal: str | None, delimiter: str | None) -> pd.DataFrame:
    """Converts the columns of numbers. All share one decimal mark, which the unambiguous ones reveal."""
    texts = {at: _as_text(table.iloc[:, at]) for at in range(table.shape[1]) if _is_text(table.iloc[:, at])}
    missing = {at: _is_missing(text) for at, text in texts.items()}
    fits = {
        at: {mark: text.str.fullmatch(f"(?:{_NUMBER[mark]})") for mark in ".,"} for at, text in texts.items()
    }
    numeric = [at for at, fit in fits.items() if np.mean(fit["."] | fit[","] | missing[at]) > 0.5]
    if decimal is None:
        points = sum(int((fits[at]["."] & ~fits[at][","]).sum()) for at in numeric)
        commas = sum(int((fits[at][","] & ~fits[at]["."]).sum()) for at in numeric)
        decimal = "." if points > commas else "," if commas > points else None
    usual = "," if delimiter == ";" else "."
    table = table.copy()
    for at in numeric:
        text, mark = texts[at], decimal or usual
        in_doubt = decimal is None and text.str.contains("." if usual == "," else ",", regex=False).any()
        if in_doubt or not np.all(fits[at][mark] | missing[at]) or text.str.fullmatch(f"(?:{_CODE})").any():
            continue
        values = _parsed(text, mark)
        whole = not text.str.contains(f"[{mark}eE]").any() and not np.any(np.abs(values) > 1e15)
        table.isetitem(at, values.astype(np.int64) if whole and not missing[at].any() else values)
    table.attrs.update(decimal=decimal, usual_decimal=usual)
    return table


def _refuse_total(table: pd.DataFrame) -> None:
    if not any(
        column_key(cell).rstrip(":") in ("total", "totals", "grand total", "sum") for cell in table.iloc[-1]
    ):
        return
    numbers = table.select_dtypes("number")
    if len(table) > 2 and np.isclose(numbers.iloc[:-1].sum(), numbers.iloc[-1], rtol=1e-3).any():
        raise SdtError(
            f"{_source(table)}, row {table.index[-1]}: this is the total of the rows above. Delete it."
        )


def _source(table: pd.DataFrame) -> str:
    return str(table.attrs.get("source", "the table"))


def find_column(table: pd.DataFrame, name: str) -> Any:
    """The label of the one column called `name`, in any letter case."""
    source = _source(table)
    labels = [label for label in table.columns if label == name]
    labels = labels or [label for label in table.columns if column_key(label) == column_key(name)]
    if len(labels) > 1:
        raise SdtError(f"{source} has {len(labels)} columns called '{name}'. Rename all but one.")
    if not labels:
        names = [str(label) for label in table.columns]
        listing = f"Its columns are: {', '.join(names[:20])}{', …' if len(names) > 20 else ''}."
        raise SdtError(f"{source} has no column '{name}'. {suggest(name, names, listing)}")
    return labels[0]


def column_faults(
    table: pd.DataFrame, name: str, *, missing: bool = False, positive: bool = False
) -> tuple[Array, pd.Series]:
    """The column as floats, and what is wrong with it by row. A row at fault is NaN."""
    label = find_column(table, name)
    column = table[label]
    reasons = np.zeros(len(column), dtype=np.int8)
    if pd.api.types.is_numeric_dtype(column):
        values = column.to_numpy(dtype=float, na_value=np.nan, copy=True)
        absent = np.isnan(values)
    else:
        column, decimal = _as_text(column), table.attrs.get("decimal", ".")
        usual = table.attrs.get("usual_decimal", ".")
        values, absent = _parsed(column, decimal or usual).copy(), _is_missing(column)
        for word, number in (("true", 1), ("false", 0)):
            values[(column.str.lower() == word).to_numpy(dtype=bool)] = number
        other = _parsed(column, "," if (decimal or usual) == "." else ".")
        reasons[np.isnan(values) & ~absent] = 1
        reasons[np.isfinite(other) & (np.isnan(values) | ((values != other) & (decimal is None)))] = 2
    reasons[np.isinf(values)] = 3
    reasons[absent & (not missing)] = 4
    reasons[(reasons == 0) & (values <= 0) & positive] = 5
    wording = {
        1: "is {!r}, which is not a number",
        2: "is {!r}, whose decimal mark is in doubt. Use one mark and no thousands separator, or --decimal",
        3: "is infinite",
        4: "is missing",
        5: "is {}, but must be positive",
    }
    bad = reasons > 0
    values[bad] = np.nan
    texts = [
        f"{label} {wording[why].format(cell)}" for why, cell in zip(reasons[bad], column[bad], strict=True)
    ]
    return values, pd.Series(texts, index=table.index[bad], dtype=object)


def describe_faults(table: pd.DataFrame, faults: Sequence[pd.Series]) -> str:
    """The first faults from `column_faults`, one a line; empty if there are none."""
    found = pd.concat(faults).sort_index(kind="stable")
    lines = [f"{_source(table)}, row {row}: {text}" for row, text in found.head(_SHOWN_ROWS).items()]
    if len(found) > _SHOWN_ROWS:
        rest = found.index[_SHOWN_ROWS:].unique()
        rows = ", ".join(map(str, rest[:50])) + ", …" * (len(rest) > 50)
        lines.append(f"and {len(found) - _SHOWN_ROWS:,} more, in rows {rows}")
    return "\n".join(lines)


def numeric_columns(
    table: pd.DataFrame, names: Iterable[str], *, missing: bool = False, positive: bool = False
) -> Array:
    """The named columns as a rows × columns array, or an error that names the rows at fault.

    With `missing`, an empty cell is NaN rather than a fault.
    """
    found = [column_faults(table, name, missing=missing, positive=positive) for name in names]
    if not found:
        raise SdtError(f"{_source(table)} has no columns of numbers")
    if message := describe_faults(table, [faults for _, faults in found]):
        raise SdtError(message)
    return np.column_stack([values for values, _ in found])


def holds_numbers(table: pd.DataFrame, name: str) -> bool:
    """Whether most of the column's filled cells are numbers."""
    column = table[find_column(table, name)]
    if not _is_text(column):
        return pd.api.types.is_numeric_dtype(column)
    text = _as_text(column).str.lower()
    numbers = text.str.fullmatch(f"(?:{_ANY_NUMBER.pattern}|true|false)")
    return bool(2 * numbers.sum() >= max(1, np.sum(~_is_missing(text))))


def row_labels(table: pd.DataFrame) -> list[str] | None:
    """The first column, if it labels the rows of a matrix: it holds words, or has no name."""
    first = table.iloc[:, 0]
    unnamed = table.attrs.get("named") and table.columns[0] == "column1"
    words = _is_text(first) and not holds_numbers(table.iloc[:, :1], table.columns[0])
    return [str(label) for label in first] if table.shape[1] > 1 and (unnamed or words) else None


def write_table(table: pd.DataFrame, path: str | os.PathLike[str]) -> None:
    """Writes CSV, TSV, Stata or Parquet, by the file's ending. A failure leaves an older file as it was."""
    file = Path(path)
    suffix = file.suffix.lower()
    if suffix not in WRITABLE:
        raise SdtError(f"cannot write {file}: its name must end in one of {', '.join(WRITABLE)}")
    table = table.copy()
    table.attrs = {}
    try:
        with replacing(file) as draft:
            if suffix == ".parquet":
                table.to_parquet(draft, index=False)
            elif suffix == ".dta":
                table.to_stata(draft, write_index=False, version=118)
            else:
                _without_formulas(table).to_csv(draft, index=False, sep="\t" if suffix == ".tsv" else ",")
    except (ValueError, TypeError, NotImplementedError) as error:
        raise SdtError(f"cannot write {file}: {error}") from error


def _without_formulas(table: pd.DataFrame) -> pd.DataFrame:
    """Puts an apostrophe before text that a spreadsheet would run."""

    def guarded(text: pd.Series) -> pd.Series:
        formula = text.str.match("[-+=@].") & ~text.str.fullmatch(f"(?:{_ANY_NUMBER.pattern})")
        return text.mask(formula, "'" + text)

    for at in range(table.shape[1]):
        if _is_text(table.iloc[:, at]):
            table.isetitem(at, guarded(table.iloc[:, at].astype(_TEXT).fillna("")).array)
    return table.set_axis(list(guarded(pd.Series(table.columns, dtype=_TEXT))), axis=1)
