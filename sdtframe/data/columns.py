"""The numbers in a table's columns, and what is wrong with them by row."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from sdtframe.data.numbers import (
    AMOUNT,
    as_text,
    is_missing,
    is_text,
    marks_shown,
    matches,
    other_mark,
    parsed,
)
from sdtframe.errors import SdtError, suggest
from sdtframe.numerics.arrays import Array

_SHOWN_ROWS = 10
_NO_NUMBER, _MARK_IN_DOUBT, _INFINITE, _ABSENT, _NOT_POSITIVE, _NOTE = range(1, 7)
_WORDING = {
    _NO_NUMBER: "is {!r}, which is not a number",
    _MARK_IN_DOUBT: "is {!r}, whose decimal mark is in doubt. Use one mark and no thousands separator, or --decimal",
    _INFINITE: "is infinite",
    _ABSENT: "is missing",
    _NOT_POSITIVE: "is {}, but must be positive",
    _NOTE: "is empty, and the row looks like a note. Delete the row, or write NA for a missing value",
}


def column_key(name: object) -> str:
    """What two spellings of one column's name have in common."""
    return " ".join(str(name).replace("_", " ").split()).casefold()


def source_of(table: pd.DataFrame) -> str:
    return str(table.attrs.get("source", "the table"))


def find_column(table: pd.DataFrame, name: str) -> Any:
    """The label of the one column called `name`, in any letter case."""
    source = source_of(table)
    labels = [label for label in table.columns if label == name]
    labels = labels or [label for label in table.columns if column_key(label) == column_key(name)]
    if len(labels) > 1:
        raise SdtError(f"{source} has {len(labels)} columns called '{name}'. Rename all but one.")
    if not labels:
        names = [str(label) for label in table.columns]
        listing = f"Its columns are: {', '.join(names[:20])}{', …' if len(names) > 20 else ''}."
        raise SdtError(f"{source} has no column '{name}'. {suggest(name, names, listing)}")
    return labels[0]


def _is_plain(text: pd.Series, attrs: dict[Any, Any]) -> bool:
    """The usual case, which one pass settles: numbers as a program writes them, in a file of decimal points."""
    mark = attrs.get("decimal") or attrs.get("shown_decimal") or attrs.get("usual_decimal", ".")
    return mark == "." and bool(matches(text, r"-?[0-9]+\.?[0-9]*(?:[eE][-+]?[0-9]+)?").all())


def _read_cells(column: pd.Series, attrs: dict[Any, Any]) -> tuple[Array, Array]:
    """The values, and the reason why a cell has none.

    The decimal mark is the one that the user gave, or else that the column's own numbers show, or else that
    the file's other columns show. With none of these, a number that depends on it is in doubt.
    """
    if pd.api.types.is_numeric_dtype(column):
        values = column.to_numpy(dtype=float, na_value=np.nan, copy=True)
        return values, np.where(np.isnan(values), _ABSENT, 0)
    if column.dtype != object and _is_plain(as_text(column), attrs):
        return as_text(column).astype("Float64").to_numpy(dtype=float, copy=True), np.zeros(len(column), int)
    stored = np.zeros(len(column), bool)  # a spreadsheet's numbers stand among its texts, and have no mark
    if column.dtype == object:
        stored = np.array([isinstance(cell, int | float) and cell == cell for cell in column], bool)
    text = as_text(column).mask(stored, "0")
    mark = attrs.get("decimal")
    if mark is None:
        shown = marks_shown(text)
        mark = (
            max(shown, key=shown.__getitem__) if shown["."] != shown[","] else attrs.get("shown_decimal", ".")
        )
    usual = mark or attrs["usual_decimal"]
    values, reasons = parsed(text, usual), np.zeros(len(text), int)
    values[stored] = column[stored].to_numpy(dtype=float) if stored.any() else 0
    odd = np.isnan(values)
    if mark is None:
        odd |= text.str.contains(other_mark(usual), regex=False).to_numpy(dtype=bool)
    rest = text[odd].str.lower()
    truth = rest.isin(["true", "false"]).to_numpy(dtype=bool)
    values[odd] = np.where(truth, (rest == "true").to_numpy(dtype=bool), np.nan)
    causes = [truth, is_missing(rest), np.isfinite(parsed(rest, other_mark(usual)))]
    reasons[odd] = np.select(causes, [0, _ABSENT, _MARK_IN_DOUBT], _NO_NUMBER)
    return values, reasons


def column_faults(
    table: pd.DataFrame, name: str, *, missing: bool = False, positive: bool = False
) -> tuple[Array, pd.Series]:
    """The column as floats, and what is wrong with it by row. A row at fault is NaN."""
    label = find_column(table, name)
    column = table[label]
    values, reasons = _read_cells(column, table.attrs)
    reasons[(reasons == _ABSENT) & table.index.isin(table.attrs.get("notes", []))] = _NOTE
    reasons[(reasons == _ABSENT) & missing] = 0
    reasons[(values <= 0) & positive] = _NOT_POSITIVE
    reasons[np.isinf(values)] = _INFINITE
    bad = reasons > 0
    values[bad] = np.nan
    texts = [
        f"{label} {_WORDING[why].format(cell)}" for why, cell in zip(reasons[bad], column[bad], strict=True)
    ]
    return values, pd.Series(texts, index=table.index[bad], dtype=object)


def as_numbers(column: pd.Series, attrs: dict[Any, Any]) -> Array | None:
    """None unless the column holds only numbers and missing values. A zip code or a long key is no number."""
    text = as_text(column)
    if not matches(text, "(?s).*[0-9].*").any() and not is_missing(text).all():
        return None
    values, reasons = _read_cells(column, attrs)
    if not np.isin(reasons, (0, _ABSENT)).all() or matches(text, "(?:0[0-9]+|[0-9]{16,})").any():
        return None
    whole = np.all(values == values.round()) and np.abs(values).max() <= 1e15
    return values.astype(np.int64) if whole and not text.str.contains("[.,eE]").any() else values


def describe_faults(table: pd.DataFrame, faults: Sequence[pd.Series]) -> str:
    """The first faults from `column_faults`, one a line; empty if there are none."""
    found = pd.concat(faults).sort_index(kind="stable")
    lines = [f"{source_of(table)}, row {row}: {text}" for row, text in found.head(_SHOWN_ROWS).items()]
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
        raise SdtError(f"{source_of(table)} has no columns of numbers")
    if message := describe_faults(table, [faults for _, faults in found]):
        raise SdtError(message)
    return np.column_stack([values for values, _ in found])


def holds_numbers(table: pd.DataFrame, name: str) -> bool:
    """Whether most of the column's filled cells are meant as numbers, as $500 and #REF! are."""
    column = table[find_column(table, name)]
    if not is_text(column):
        return pd.api.types.is_numeric_dtype(column)
    text = as_text(column).str.lower()
    numbers = matches(text, f"(?:{AMOUNT}|true|false|#.*[!?]|=.*)")
    return bool(2 * numbers.sum() >= max(1, np.sum(~is_missing(text))))


def row_labels(table: pd.DataFrame) -> list[str] | None:
    """The first column, if it labels the rows of a matrix: it holds words, or has no name."""
    first = table.iloc[:, 0]
    unnamed = table.attrs.get("named") and table.columns[0] == "column1"
    words = is_text(first) and not holds_numbers(table.iloc[:, :1], table.columns[0])
    return [str(label) for label in first] if table.shape[1] > 1 and (unnamed or words) else None
