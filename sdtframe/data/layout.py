"""Finds the table in a grid of cells: its header, and the rows that are not data."""

from __future__ import annotations

import re
from collections import Counter
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd

from sdtframe.data.columns import column_faults, column_key, holds_numbers, source_of
from sdtframe.data.numbers import AMOUNT, MISSING, as_text, is_amount, is_missing, is_number, matches
from sdtframe.errors import SdtError

HEAD_ROWS = 200  # the separator and the header are looked for in these

_YEAR = re.compile("(?:1[89]|20)[0-9]{2}")
_SENTENCE = re.compile(r"[*†#(©].*|.*: .*|.*:|(?:notes?|sources?)\b.*|(?:\S+ +){5}.*", re.I | re.S)

Head = dict[int, list[str]]


def table_in(cells: pd.DataFrame, wanted: list[str], separator: str | None, file: Path) -> pd.DataFrame:
    """The rows under the header, with the `attrs` named, notes and blank_at_end."""
    cells = cells.set_axis(pd.RangeIndex(1, len(cells) + 1))
    text = cells.apply(as_text)
    used = text != ""
    filled = text.loc[used.any(axis=1), used.any(axis=0)]
    if filled.empty:
        raise SdtError(f"{file} has no rows of data")
    top = filled.head(HEAD_ROWS)
    head = dict(zip(top.index, top.to_numpy().tolist(), strict=True))
    start, named = _header(head, wanted, file)
    names = dict(zip(filled.columns, head[start] if named else [""] * filled.shape[1], strict=True))
    rows = filled.loc[start + named :].index
    if rows.empty:
        raise SdtError(f"{file} has no rows of data")
    columns = [column for column, name in names.items() if name or used.loc[start + named :, column].any()]
    if named and separator:
        last = max(column for column, name in names.items() if name)
        beyond = used.loc[used.index > start, used.columns > last]
        if (spilled := beyond.any(axis=1)).any():
            raise SdtError(
                f"{file}, row {spilled.idxmax()}: more cells than the header in row {start} has names. "
                f"Name every column, and put quotes around a value that holds {separator!r}."
            )
    if len(columns) == 1:  # with one column, a blank row is how a missing value is saved
        rows = pd.RangeIndex(start + named, rows[-1] + 1)
    labels = [names[column] or f"column{position}" for position, column in enumerate(columns, 1)]
    table = (text if separator else cells).loc[rows, columns].set_axis(labels, axis=1)
    table.attrs.update(named=named, notes=_notes(text.loc[rows, columns]), blank_at_end=len(cells) - rows[-1])
    return table


def _header(head: Head, wanted: list[str], file: Path) -> tuple[int, bool]:
    """The table's first row, and whether it holds names rather than data."""
    for row, cells in head.items():
        if wanted and set(wanted) <= set(map(column_key, cells)):
            return row, True
    start = _below_titles(head)
    below = [cells for row, cells in head.items() if row > start]
    if (named := _holds_names(head[start], below)) is None:
        shown = ", ".join(head[start][:4]) + ", …" * (len(head[start]) > 4)
        raise SdtError(
            f"{file}, row {start}: '{shown}' may be the header or the first row of data. "
            "Give the file a header whose names start with a letter."
        )
    above = [cell for cell in head.get(start - 1, []) if cell]
    if not named and len(above) > 1 and not any(map(_is_value, above)) and not above[0].startswith("#"):
        return start - 1, True  # a header with too few names, and no title
    return start, named


def _is_value(cell: str) -> bool:
    return bool(is_amount(cell)) or cell.casefold() in MISSING


def _below_titles(head: Head) -> int:
    """A title is a comment, or has fewer cells than the table, or stands apart above another row of words."""
    filled = {row: [cell for cell in cells if cell] for row, cells in head.items()}
    counts = Counter(map(len, filled.values()))
    usual = max(counts, key=lambda count: (counts[count], count))
    for row, cells in filled.items():
        if all(map(_is_value, cells)):
            return row
        corner = not head[row][0]  # a matrix's header has none above the rows' labels
        if len(cells) + corner < usual or cells[0].startswith("#") and len(cells[0]) > 1:
            continue
        later = [filled[each] for each in filled if each > row]
        apart = row + 1 not in filled or usual == 1
        has_numbers = any(is_number(cell) for each in later for cell in each)
        if not (apart and has_numbers and not any(map(_is_value, later[0]))):
            return row
    return next(iter(head))


def _holds_names(first: list[str], below: list[list[str]]) -> bool | None:
    """None where it cannot be told. Whole numbers are the hard case, since years and codes name columns too."""
    places = [at for at, cell in enumerate(first) if is_amount(cell)]
    numbers = [first[at] for at in places]
    under = [[row[at] for row in below if is_amount(row[at])] for at in range(len(first))]
    words = [at for at, cell in enumerate(first) if not _is_value(cell)]
    if not numbers or any(2 * len(under[at]) > len(below) for at in words):  # words above numbers
        return True
    if not all(map(str.isdigit, numbers)):
        return False
    if not first[0] and all(first[1:]) and all(row[0] for row in below) and len(first) > 1:
        return True  # an empty corner above the rows' labels
    steps = {int(b) - int(a) for a, b in pairwise(numbers)}
    years = all(map(_YEAR.fullmatch, numbers))
    years = years and not any(all(map(_YEAR.fullmatch, under[at])) for at in places)
    if years and len(steps) == 1 and (steps <= {1, -1} or len(numbers) > 2 and steps != {0}):
        return True
    fractions = all(any(not cell.lstrip("-").isdigit() for cell in under[at]) for at in places)
    counting = numbers[:3] == ["0", "1", "2"] and steps == {1}
    return None if words or years or counting or (steps and min(steps) > 0 and fractions) else False


def _notes(text: pd.DataFrame) -> list[int]:
    """The rows that hold a remark and no data. Each would otherwise pass for a unit with missing values.

    One is a lone text in a column of numbers. Or it comes after the last number, and stands apart or reads
    as a sentence.
    """
    if text.shape[1] == 1:
        return []  # its words are no numbers, which is an error of its own
    text = text.set_axis(range(text.shape[1]), axis=1)
    filled = (text != "").sum(axis=1)
    if filled.min() == text.shape[1]:
        return []
    lone = text.loc[filled == 1]
    top, bottom = text.head(HEAD_ROWS).drop(index=lone.index, errors="ignore"), text.tail(HEAD_ROWS)
    numeric = [at for at in range(text.shape[1]) if matches(top[at], AMOUNT).any()]
    numeric = [at for at in numeric if np.all(matches(top[at], AMOUNT) | is_missing(top[at]))]
    notes = {row for at in numeric for row in lone.index[~matches(lone[at], AMOUNT) & ~is_missing(lone[at])]}
    sentences = [at for at in text if any(map(_SENTENCE.fullmatch, top[at].iloc[:-1]))]
    last: list[int] = []
    for row, *cells in reversed(list(bottom.itertuples())):
        if not numeric or any(cells[at] and _is_value(cells[at]) for at in numeric):
            break
        last.append(row)
        odd = (
            at in numeric or at not in sentences and _SENTENCE.fullmatch(c) for at, c in enumerate(cells) if c
        )
        apart = row in lone.index and list(text.index[1:][np.diff(text.index) > 1][:1]) == [row]
        if apart or (any(odd) and not all(cells)):
            notes.update(last)
    return sorted(map(int, notes))


def refuse_total(table: pd.DataFrame) -> None:
    totals = ("total", "totals", "grand total", "sum")
    if len(table) < 3 or not any(column_key(cell).rstrip(":") in totals for cell in table.iloc[-1]):
        return
    for column in (table.iloc[:, [at]] for at in range(table.shape[1])):
        if holds_numbers(column, column.columns[0]):
            values = column_faults(column, column.columns[0])[0]
            if np.isclose(np.nansum(values[:-1]), values[-1], rtol=1e-3):
                raise SdtError(
                    f"{source_of(table)}, row {table.index[-1]}: this is the total of the rows above. Delete it."
                )
