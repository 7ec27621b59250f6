"""A text file as a grid of cells. CleverCSV works out the separator (van den Burg et al., 2019)."""

from __future__ import annotations

import csv
import io
import re
from pathlib import Path

import pandas as pd

from sdtframe.data.layout import HEAD_ROWS
from sdtframe.data.numbers import NUMBER, TEXT, is_number
from sdtframe.errors import SdtError

_SEPARATORS = ",;\t| "
_NO_SEPARATOR = "\x1f"  # for a file of one column
_SAMPLE_CHARACTERS = 30_000  # CleverCSV is slow, so it gets fewer lines of a wide file
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]


def read_text(file: Path, encoding: str | None, decimal: str | None) -> tuple[pd.DataFrame, str]:
    """The cells, with a row for each record, blank ones too; and the separator."""
    text = _decoded(file, encoding)
    if declared := re.match(r'"?sep=(.)"?\r?\n', text):  # Excel's convention
        text = "\n" + text[declared.end() :]
    lines = [line for line in text[:1_000_000].splitlines()[:HEAD_ROWS] if line.strip()]
    separator = declared[1] if declared else _separator(lines, decimal)
    if separator == _NO_SEPARATOR:  # how CSV writers tell an empty cell from a blank line
        text = re.sub(r'(?m)^""(?=\r?$)', "NA", text)
    spaces = separator == " "
    head = [line.strip() for line in lines] if spaces else lines
    records = list(csv.reader([line + "\n" for line in head], delimiter=separator, skipinitialspace=True))
    try:
        cells = pd.read_csv(
            io.BytesIO(text.encode()),
            sep=r"\s+" if spaces else separator,
            header=None,
            names=range(max(map(len, records), default=1)),
            dtype=TEXT,
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=True,
        ).fillna("")
    except pd.errors.ParserError as error:
        raise SdtError(f"{file} is not a table: {str(error).split('C error: ')[-1].strip()}") from error
    if _has_row_names(head, records, separator):
        cells.iloc[int((cells != "").any(axis=1).argmax())] = ["", *records[0]]
    return cells, separator


def _decoded(file: Path, encoding: str | None) -> str:
    from charset_normalizer import from_bytes

    data = file.read_bytes()
    if encoding:
        text = data.decode(encoding).removeprefix("\ufeff")
    else:
        readings = from_bytes(data, cp_isolation=_ENCODINGS, threshold=100, preemptive_behaviour=False)
        # It is utf_8, where it is valid.
        text = str(max(readings, key=lambda reading: reading.encoding, default=""))
    if not data.strip():
        raise SdtError(f"{file} is empty")
    if not text.strip() or "\0" in text:
        raise SdtError(f"{file} is not a text table in {encoding or ', '.join(_ENCODINGS)}")
    return text


def _separator(lines: list[str], decimal: str | None) -> str:
    import clevercsv

    enough = max(8, _SAMPLE_CHARACTERS // max(map(len, lines), default=1))
    dialect = clevercsv.Detector().detect("\n".join(lines[:enough]), delimiters=_SEPARATORS)
    separator = dialect and dialect.delimiter
    if not separator:
        return _NO_SEPARATOR
    # A comma or a space also stands inside a number. Lines such as 0,5 are one column, unless a header
    # has several names and the lines split as it does.
    numbers = [line for line in map(str.strip, lines) if is_number(line)]
    words = [line for line in lines if not is_number(line.strip())]
    if 2 * len(numbers) < len(lines):
        return separator
    split = [line for line in numbers if separator in line]
    if not words:
        one = decimal == "," and all(re.fullmatch(NUMBER[","], line) for line in numbers)
        return _NO_SEPARATOR if one or len(split) < len(numbers) else separator
    return separator if split and any(separator in line for line in words) else _NO_SEPARATOR


def _has_row_names(lines: list[str], records: list[list[str]], separator: str) -> bool:
    """R's write.table starts each row with a name of its own, and gives the header no cell for it.

    A decimal comma also lengthens rows, so beside commas the names must be quoted, as R quotes them.
    """
    header, *rows = records or [[]]
    if not rows or any(len(row) != len(header) + 1 for row in rows) or not any(row[-1] for row in rows):
        return False
    names = [row[0] for row in rows]
    quoted = all(line.startswith('"') for line in lines)
    plain = separator != "," and all(name.isdigit() or not is_number(name) for name in names)
    return len(set(names)) == len(names) and (quoted or plain) and not any(map(is_number, header))
